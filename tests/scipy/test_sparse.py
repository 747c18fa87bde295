"""Sparse matrices as the state of compiled functions, and what has no rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg

import ndflow as nf

X = np.array([0.5, 0.7, 1.1, -0.3])
BANDS = sparse.diags([-1.0, 3.0, -1.5], [-1, 0, 1], (4, 4), format="csr")


def scattered(seed, format):
    return sparse.random_array((20, 4), density=0.3 + seed / 40, format=format, rng=seed)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_changing_patterns_take_two_recordings(format):
    def loss(x, a, scale):
        return np.sum(np.sin(scale * a @ x)) + (a.T @ np.ones(20)) @ x + a.sum() * x[0]

    compiled = nf.function(nf.value_and_grad(loss), strict=True)
    for seed in range(8):
        a, scale = scattered(seed, format), 1.0 + seed
        value, gradient = compiled(X, a, scale)
        assert_allclose(value, loss(X, a, scale))
        assert_allclose(gradient, scale * np.cos(scale * a @ X) @ a + a.sum(0) + a.sum() * np.eye(4)[0])
    assert compiled.experimental_get_tracing_count() <= 2


def test_changes_to_a_captured_matrix_are_seen():
    class Model:
        a = BANDS.copy()

    model = Model()
    compiled = nf.function(lambda x: model.a @ x, strict=True)
    for change in range(4):
        assert_allclose(compiled(X), model.a @ X)
        model.a.data[change] += 1
        model.a.indices[1] = 1 + change % 3
    assert compiled.experimental_get_tracing_count() == 1
    assert type(model.a) is sparse.csr_matrix


def test_writes_reach_the_callers_matrix():
    def scaled(a, x):
        a *= 2
        a.data[0] = x[0]
        return a @ x

    compiled, ours, theirs = nf.function(scaled, strict=True), BANDS.copy(), BANDS.copy()
    for _ in range(3):
        assert_allclose(compiled(ours, X), scaled(theirs, X))
        assert_allclose(ours.data, theirs.data)


def changed_in_place(a, x):
    a.setdiag(a.diagonal() + 1)
    return a @ x


@pytest.mark.parametrize(
    "function",
    [
        changed_in_place,
        lambda a, x: linalg.expm_multiply(a, x),
        lambda a, x: linalg.eigs(a, 1, v0=np.ones(4), return_eigenvectors=False).real * x,
        lambda a, x: (a + a).nnz * x,
        lambda a, x: (a - a).data.size * x,
        lambda a, x: a.tolil()[1:, :].tocsr() @ x,
        lambda a, x: sparse.diags(x) @ a,
    ],
)
def test_what_has_no_rule_runs_in_scipy(function):
    compiled, ours, theirs = nf.function(function), BANDS.copy(), BANDS.copy()
    with pytest.warns(nf.CompileWarning):
        for scale in (1, 2, 3):
            found, expected = compiled(ours, scale * X), function(theirs, scale * X)
            if sparse.issparse(expected):
                assert type(found) is type(expected)
                found, expected = found.toarray(), expected.toarray()
            assert_allclose(found, expected)


def test_a_gradient_that_needs_a_method_with_no_rule_names_it():
    with pytest.raises(nf.NoGradientError, match=r"csr_matrix\.max"):
        nf.grad(lambda x: sparse.diags(x, format="csr").max())(X)

    def logged(x):
        a = sparse.diags(x, format="csr")
        assert a.nnz == 4 and a.max() > 1 and "4 stored" in repr(a)
        return a.sum()

    assert_allclose(nf.grad(logged)(X), 1)


def test_matrices_with_no_gradient_stay_scipys():
    def loss(x):
        a = sparse.diags(np.arange(4.0)) + sparse.eye(4)
        assert type(a).__module__.startswith("scipy")
        return np.sum(a @ x)

    assert_allclose(nf.grad(loss)(X), [1, 2, 3, 4])


def test_bare_tape_and_compiled_loop():
    x = nf.Variable(X)
    with nf.GradientTape() as tape:
        y = np.sum(BANDS @ x)
    assert_allclose(tape.gradient(y, x), BANDS.sum(0).A1)

    def smoothed(x):
        return nf.scan(lambda u, _: u + BANDS @ u / 9, np.arange(8), x)[-1].sum()

    expected = np.linalg.matrix_power(np.eye(4) + BANDS.toarray() / 9, 8).sum(0)
    compiled = nf.function(nf.grad(smoothed), strict=True)
    for _ in range(2):
        assert_allclose(compiled(X), expected)


def test_an_index_outside_the_matrix_is_an_error():
    compiled = nf.function(lambda v, at: sparse.coo_array((v, (at, at)), shape=(4, 4)) @ X, strict=True)
    assert_allclose(compiled(X, np.arange(4)), X * X)
    with pytest.raises(ValueError, match="outside an axis"):
        compiled(X, np.arange(4) * 10**6)


def test_a_solution_and_its_gradient_share_one_factorisation(monkeypatch):
    calls, factorise = [], linalg.splu
    gradient = nf.function(nf.grad(lambda k: linalg.spsolve(BANDS + sparse.diags(k), X).sum()), strict=True)
    gradient(X)
    monkeypatch.setattr(
        linalg, "splu", lambda *args, **options: calls.append(1) or factorise(*args, **options)
    )
    a = (BANDS + sparse.diags(2 * X)).toarray()
    assert_allclose(gradient(2 * X), -np.linalg.solve(a.T, np.ones(4)) * np.linalg.solve(a, X))
    assert len(calls) == 1


def test_singular_and_unconverged_systems_are_reported():
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(
            nf.grad(lambda k: linalg.spsolve(sparse.diags(k, format="csr"), X).sum())(0 * X)
        ).all()
    with pytest.raises(nf.NoGradientError, match="did not converge"):
        nf.grad(lambda b: linalg.cg(BANDS @ BANDS.T, b, maxiter=1)[0].sum())(X)

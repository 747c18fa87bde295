"""The second shape that a function sees gets a plan for every size, and no pattern of sizes thrashes."""

import numpy as np
import pytest

import ndflow as nf
from benchmarks.generation import make_model, next_logits
from ndflow._jit import structured
from tests.frontend.ast.comparing import assert_alike

RNG = np.random.default_rng(0)
CUBE, W = RNG.random((3, 40, 8)), RNG.random((8, 8))


@pytest.fixture(autouse=True)
def _no_size_gets_hot(monkeypatch):
    monkeypatch.setattr(structured, "_MIN_COMPILE_COST", 1e9)


def check_sizes(function, make, sizes=(5, 7, 6, 12, 2, 1)):
    compiled = nf.jit(function, strict=True)
    for size in sizes:
        arguments, reference_arguments = make(size), make(size)
        assert_alike((compiled(*arguments), arguments), (function(*reference_arguments), reference_arguments))
    assert compiled.experimental_get_tracing_count() == 2
    return compiled


def test_a_transformer_generates_with_two_recordings():
    model = make_model(RNG, width=8, depth=1)
    check_sizes(next_logits, lambda n: (model, np.arange(n)), (*range(3, 40), 1))


def test_a_thousand_sizes_take_two_recordings():
    data = RNG.random(1000)
    check_sizes(lambda x: np.sum(np.exp(x - x.mean())), lambda n: (data[:n],), RNG.permutation(1000) + 1)


def many_forms(m, w):
    n = len(m)
    return (
        m[:, :4].reshape(n, 2, 2) * 2,
        np.einsum("ij,jk,lk->il", m, w, m),
        np.mgrid[:n, 1 : 2 * n : 2],
        (m @ m.T)[np.diag_indices(n)],
        np.cov(m, rowvar=False, bias=True),
        np.fft.fftfreq(n),
    )


def test_ordinary_forms_need_no_call_of_python():
    compiled = check_sizes(many_forms, lambda n: (CUBE[0, :n].copy(), W))
    assert "host calls: none" in compiled.explain(CUBE[0, :9].copy(), W).text


LAYOUTS = {
    "a slice of a buffer": lambda n: CUBE.copy()[:, :n],
    "Fortran order": lambda n: np.asfortranarray(CUBE[:, :n]),
    "slices of new buffers": lambda n: CUBE[:, : n + 1].copy()[:, 1:, ::-2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_plan_serves_arrays_that_are_not_in_c_order(layout):
    def attend(keys):
        keys[0] *= 2
        return np.exp(keys @ keys[:, -1, :, None]).sum(axis=1), keys.reshape(3, -1) + 1

    check_sizes(attend, lambda n: (LAYOUTS[layout](n),), (5, 7, 6, 12, 2))


def cleared_rows(x):
    x[:, :, :2].reshape(-1, 2)[::2] = 0


def cleared_start(x):
    x.transpose(1, 0, 2).reshape(x.shape[1], -1)[0] = 0


def read_after_a_write(x):
    flat = x[:, :3].ravel()
    x[0] = -1
    return flat.sum()


@pytest.mark.parametrize("function", [cleared_rows, cleared_start, read_after_a_write])
def test_a_reshape_is_a_view_at_just_the_sizes_where_numpys_is(function):
    check_sizes(function, lambda n: (CUBE[:, :n].copy(),), (5, 7, 6, 3, 2, 1, 9))


def test_a_copy_that_nothing_could_tell_from_a_view_serves_every_size():
    def merged(x):
        return x.transpose(1, 0, 2).reshape(x.shape[1], 24) @ np.ones(24)

    general = check_sizes(merged, lambda n: (CUBE[:, :n].copy(),))._executables[-1]
    assert type(general.plan.kernel.run(general.match((CUBE[:, :1].copy(),), None))) is list


def test_gradients_and_batches_follow():
    def loss(w, x):
        return np.sum(np.tril(np.tanh(x @ w @ x.T)))

    def both(w, x):
        return np.asarray(nf.grad(loss)(w, x)), np.asarray(nf.vmap(lambda row: np.tanh(w @ row).sum())(x))

    check_sizes(both, lambda n: (W / 20, CUBE[0, :n].copy()))


def test_more_signatures_than_the_cache_holds_are_not_recorded_again_and_again():
    compiled = nf.jit(lambda x, label: x + len(label))
    for length in RNG.integers(0, 300, 6000):
        assert compiled(np.float64(1), "x" * length) == 1 + length
    assert compiled.experimental_get_tracing_count() <= 80

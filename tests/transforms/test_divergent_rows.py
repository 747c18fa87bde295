"""Rows that take different paths through Python give what a loop over them gives."""

import contextlib
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import ndflow as nf
import ndflow.numpy as tnp

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")

TABLE = np.arange(5.0)


def factorize_or_zero(x):
    try:
        return np.linalg.cholesky(np.eye(2) * x)[0, 0]
    except np.linalg.LinAlgError:
        return 0.0


def factorize_suppressed(x):
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(np.eye(2) * x)[1, 1]
    return -1


def factorize_with_jitter(x):
    jitter = 0.0
    while True:
        try:
            return np.linalg.cholesky(np.eye(2) * (x + jitter))[0, 0]
        except Exception:
            jitter += 1.0


def take_root_or_nan(x):
    try:
        return math.sqrt(x)
    except ValueError:
        return math.nan


def take_logarithm_strictly(x):
    try:
        with np.errstate(invalid="raise"):
            return np.log(x)
    except FloatingPointError:
        return 0.0


def look_up_or_default(x):
    try:
        return TABLE[(x * x).astype(int)]
    except IndexError:
        return -1.0


def scan_with_handler(x):
    return nf.scan(lambda total, step: total + factorize_or_zero(x + step), np.arange(3.0), 0.0)[-1]


FUNCTIONS = {
    **{
        function.__name__: function
        for function in (
            *(factorize_or_zero, factorize_suppressed, factorize_with_jitter, take_root_or_nan),
            *(take_logarithm_strictly, look_up_or_default, scan_with_handler),
        )
    },
    "int_or_float": lambda x: 1 if x > 0 else 0.5,
    "bool_or_int": lambda x: True if x > 0 else 2,
    "float32_or_float": lambda x: np.float32(x) if x > 0 else 0.1,
    "float_or_complex": lambda x: x if x > 0 else 1j,
    "opaque_call": lambda x: optimize.newton(lambda t, target: t**3 - target, 1.0, args=(float(x),)),
}
BATCHERS = {
    "vmap": nf.vmap,
    "jit_of_vmap": lambda function: nf.jit(nf.vmap(function)),
    "vmap_of_jit": lambda function: nf.vmap(nf.jit(function)),
    "nested_vmap": lambda function: lambda xs: nf.vmap(nf.vmap(function))(xs.reshape(2, 2)).ravel(),
    "jit_of_map_fn": lambda function: nf.jit(lambda xs: nf.map_fn(function, xs)),
}


@pytest.mark.parametrize("batcher", BATCHERS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_match_a_loop(name, batcher):
    function = FUNCTIONS[name]
    batched = BATCHERS[batcher](function)
    for xs in np.array([[1, 2, 0.5, 1.5], [4, -1.5, 9, 2], [-2.5, 1, 1, -0.5], [2, 1, 1.5, 0.5]]):
        expected, actual = np.array([function(x) for x in xs]), np.asarray(batched(xs))
        assert actual.dtype == expected.dtype
        assert_allclose(actual, expected, rtol=1e-9)


def test_gradient_goes_through_the_rows_that_raise_nothing():
    xs, expected = np.array([4.0, -1, 16]), [0.25, 0, 0.125]
    assert_allclose(nf.grad(lambda xs: nf.vmap(factorize_or_zero)(xs).sum())(xs), expected)
    assert_allclose(nf.vmap(nf.grad(factorize_or_zero))(xs), expected)


def test_body_handles_its_error_in_a_trace_that_cannot_be_undone():
    @nf.jit
    def shift_and_factorize(xs):
        xs += 1
        return nf.map_fn(factorize_or_zero, xs)

    assert_allclose(nf.grad(lambda xs: shift_and_factorize(xs).sum())(np.array([3.0, -8])), [0.25, 0])


def test_rows_before_an_unhandled_error_keep_their_effects():
    log = []

    def factorize(row):
        row += 1
        try:
            return np.linalg.cholesky(np.diag(row))
        finally:
            log.append(1)

    rows = np.array([[1.0], [-5.0], [2.0]])
    with pytest.raises(np.linalg.LinAlgError):
        nf.vmap(factorize)(rows)
    assert (log, rows.ravel().tolist()) == ([1, 1], [2, -4, 2])


def shift_then_branch(row):
    row += 1
    return row[1] ** 2 if row[0] > 1 else -row[1]


@pytest.mark.parametrize("batcher", ["vmap", "jit_of_vmap", "vmap_of_jit"])
def test_write_before_a_branch_happens_once(batcher):
    batched = BATCHERS[batcher](shift_then_branch)
    for seed in range(3):
        rows = np.random.default_rng(seed).uniform(-1, 1, (4, 2))
        expected_rows = rows.copy()
        assert_allclose(batched(rows), [shift_then_branch(row) for row in expected_rows])
        assert_array_equal(rows, expected_rows)


def test_gradient_of_a_write_before_a_branch():
    gradient = nf.grad(lambda rows: nf.vmap(shift_then_branch)(rows).sum())(np.array([[1.0, 2], [-1, 5]]))
    assert_allclose(gradient, [[0, 6], [0, -1]])


@pytest.mark.parametrize("decorate", [lambda function: function, nf.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("make_zeros", [np.zeros, tnp.zeros], ids=["numpy", "ndflow"])
def test_rows_write_to_a_shared_array_in_order(make_zeros, decorate):
    def accumulate(row, total):
        total += row
        return total.sum()

    batched = decorate(nf.vmap(accumulate, in_axes=(0, None)))
    for seed in range(3):
        rows, total = np.random.default_rng(seed).random((4, 2)), make_zeros(2)
        assert_allclose(batched(rows, total), rows.sum(1).cumsum())
        assert_allclose(total, rows.sum(0))


def test_draws_before_a_branch_are_not_repeated():
    def perturb(x, generator):
        noisy = x + generator.normal()
        return noisy if noisy > 0 else generator.random()

    xs, generator, reference = np.linspace(-1, 1, 6), np.random.default_rng(1), np.random.default_rng(1)
    assert_allclose(nf.vmap(perturb, in_axes=(0, None))(xs, generator), [perturb(x, reference) for x in xs])
    assert generator.random() == reference.random()


def test_out_axes_apply_to_rows_that_ran_in_a_loop():
    rows = np.array([[1.0, 2], [-3, 4]])
    magnitudes, constant = nf.vmap(lambda row: (row if row[0] > 0 else -row, 7), out_axes=(1, None))(rows)
    assert (magnitudes.tolist(), constant) == ([[1, 3], [2, -4]], 7)
    with pytest.raises(ValueError, match="out_axes"):
        nf.vmap(lambda row: row if row[0] > 0 else -row, out_axes=None)(rows)

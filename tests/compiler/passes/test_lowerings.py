"""Each way in which an operation can be lowered, at sizes that reach vectors, tails and threads."""

import traceback

import numpy as np
import pytest

import ndflow as nf
from ndflow.backends.cpu.plan import compile_program
from ndflow.core.array import shared
from tests.compiler.passes.plans import compile_and_check, trace_program

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.complex128])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((37, 2), (2, 19)),
        ((1, 300), (300, 70)),
        ((300, 70), (70, 1)),
        ((61, 33), (33, 70)),
        ((130, 40), (40, 2)),
        ((3, 1, 20, 17), (4, 17, 9)),
        ((9, 420), (420, 420)),
        ((5, 0), (0, 3)),
    ],
)
def test_products_of_every_shape_and_layout(left, right, dtype):
    a, b = (rng.uniform(1, 9, shape).astype(dtype) for shape in (left, right))
    compile_and_check(np.matmul, a, b, rtol=1e-5)
    compile_and_check(np.matmul, np.asfortranarray(a), np.asfortranarray(b), rtol=1e-5)


@pytest.mark.parametrize("exponent", [2, 3, 5, -2, 0.5, 1.5, -0.5, -1.5, 2.5, 7.3])
def test_literal_powers_keep_numpys_special_values(exponent):
    x = np.array([0.0, -0.0, 1.7, -1.7, 1e-20, 1e20, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        compile_and_check(lambda x: (x**exponent, x ** np.full(9, exponent)), x, rtol=1e-15)


@pytest.mark.parametrize("shape", [(3000, 3), (3, 3000), (40, 50, 60)])
def test_reductions_and_scans_along_every_axis(shape):
    x = rng.standard_normal(shape)
    x.flat[17] = np.nan
    for axis in range(len(shape)):
        compile_and_check(
            lambda x, axis=axis: (x.max(axis), x.argmin(axis), abs(x).cumsum(axis), (x > 0).sum(axis)), x
        )


def test_a_ufunc_with_no_kernel_runs_numpys_loop_between_kernels():
    plan = compile_and_check(lambda x: np.arcsinh(x[::2, 1:] * 2) + np.cbrt(x[1::2, :-1]), rng.random((8, 9)))
    assert "arcsinh" in plan.describe()
    assert "host calls: none" in plan.describe()


@pytest.mark.parametrize("dtype", [">f8", np.longdouble])
def test_dtypes_that_kernels_lack_are_left_to_numpy(dtype):
    def update(x):
        x[1:] += x[:-1]
        return x.sum() * 2

    compile_and_check(update, rng.random(20).astype(dtype))


def test_a_bad_index_raises_from_the_users_line_and_keeps_the_order_of_writes():
    def place(out, x, where):
        out[0] = 1
        out[1:] = x[where]
        out[0] = 2

    compiled, x = nf.function(place, strict=True), np.arange(5.0)
    compiled(np.zeros(41), x, np.zeros(40, int))
    out = np.zeros(41)
    with pytest.raises(IndexError, match="out of bounds") as raised:
        compiled(out, x, np.r_[np.ones(39, int), 5])
    assert out.tolist() == [1] + [0] * 40
    assert "out[1:] = x[where]" in [frame.line for frame in traceback.extract_tb(raised.tb)]
    assert compiled.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("bad", [4, -5, 2**62])
def test_an_index_read_from_data_is_checked_before_anything_is_written(bad):
    def by_scalar(a, where):
        a[where[0]] += 1

    def by_array(a, where):
        a[where] = 1

    for function in (by_scalar, by_array):
        compiled, memory = nf.function(function, strict=True), np.zeros(12)
        compiled(np.zeros(4), np.array([0, 1]))
        with pytest.raises(IndexError):
            compiled(memory[4:8], np.array([bad, 1]))
        assert not memory.any()


def test_a_negative_integer_power_raises():
    power = nf.function(lambda x, y: x**y, strict=True)
    power(np.arange(3), np.arange(3))
    with pytest.raises(ValueError, match="negative"):
        power(np.arange(3), np.arange(3) - 1)


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@pytest.mark.parametrize(("size", "taps", "dtype"), [(300, 31, float), (9, 40, complex), (12, 12, int)])
def test_a_short_filter_is_a_kernel(mode, size, taps, dtype):
    rng = np.random.default_rng(size)
    signal, weights = (10 * rng.random(2 * size)).astype(dtype), (10 * rng.random(taps)).astype(dtype)
    plan = compile_and_check(
        lambda x, w: (np.convolve(x[::2], w, mode), np.correlate(w, x, mode)), signal, weights
    )
    assert "host calls: none" in plan.describe()


def test_an_infinite_tap_does_not_meet_the_padding():
    compile_and_check(np.convolve, np.ones(30), np.array([1.0] * 9 + [np.inf]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "k", "n"), [(13, 700, 256), (40, 300, 533), (7, 2000, 70)])
def test_a_wide_product_goes_by_strips(m, k, n, dtype):
    rng = np.random.default_rng(m)
    a, b = rng.integers(-9, 9, (k, m)).astype(dtype), rng.integers(-9, 9, (k, n)).astype(dtype)
    plan = compile_and_check(lambda a, b: (a.T @ b, a.T.copy() @ b.T.copy().T), a, b, rtol=0)
    assert "NumPy's own loops: none" in plan.describe()


def test_a_stack_of_rows_times_one_matrix_is_one_product():
    rng = np.random.default_rng(0)
    plan = compile_and_check(np.matmul, rng.random((5, 6, 1, 20)), rng.random((20, 30)))
    assert plan.launches == 1
    assert "register tiles" in plan.describe()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("limit", [2, 0, -1, 1e-30, 1e30, np.inf, np.nan])
def test_a_modulus_compares_as_numpy_compares_it(dtype, limit):
    circle = np.exp(1j * np.linspace(0, 6, 200))
    odd = [complex(np.inf, np.nan), complex(np.nan, 1), 0, 1e-30j, 1e30, 1e38 + 1e38j]
    z = np.concatenate([circle, 2 * circle, 3 * circle, odd]).astype(dtype)

    def compared(z):
        return np.abs(z) <= limit, np.abs(z) > limit, np.abs(z) == limit

    exact = compile_and_check(np.abs, z, rtol=1e-6).run([shared(z)])[0].numpy()
    found = compile_program(trace_program(compared, z)).run([shared(z)])
    for ours, theirs in zip(found, (exact <= limit, exact > limit, exact == limit), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs)


def test_a_mask_that_is_written_out_twice_needs_no_guard():
    def rooted(x):
        x[(x > 0.2) & (x < 0.8)] = x[(x > 0.2) & (x < 0.8)] ** 0.5

    def shifted(x):
        x[x > 0] = x[x > -1] + 1

    x = np.random.default_rng(0).random(1000)
    compile_and_check(rooted, x)
    assert "guards on data: none" in str(nf.function(rooted).explain(x))
    assert "guards on data: none" not in str(nf.function(shifted).explain(x))


def test_numpys_loops_give_their_own_bits_when_threads_share_them():
    compile_and_check(
        lambda x: (np.fft.rfft2(x), np.arcsin(x), np.sqrt(x - 1j)), rng.random((203, 150)), rtol=0
    )

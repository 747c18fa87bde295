"""Where NumPy 2.5 and 2.6 differ, ndflow gives the installed release's result or exception."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.versions import HAS_NUMPY_2_6
from tests.modes import MODES
from tests.numpy.table import compare, public_type

FLOATS = np.array([1, 2, 4], np.float32)
BYTES = np.array([1, 2, 4], np.uint8)
#: float64 cannot tell these apart.
LARGE = np.array([1, 2, 4], np.uint64) + 2**62
COMPLEX = np.array([0, complex(-0.0, 0), 2j])

requires_numpy_2_6 = pytest.mark.skipif(not HAS_NUMPY_2_6, reason="new in NumPy 2.6")

CALLS = {
    "outer with a Python float": (lambda xp, a: (xp.add.outer(0.1, a), xp.add.outer(a, 0.1)), FLOATS),
    "outer with an int out of bounds": (lambda xp, a: xp.add.outer(a, 300), BYTES),
    "at with an int out of bounds": (lambda xp, a: xp.add.at(a, [0], -1), BYTES),
    "at with an int beside uint64": (lambda xp, a: xp.add.at(a, [0, 0], 1), LARGE),
    "choose by uint64": (lambda xp, a: xp.choose(a % 2, [1.0, 2.0]), LARGE),
    "reciprocal of complex zero": (lambda xp, a: (xp.reciprocal(a), a**-1), COMPLEX),
    "power of a complex scalar zero": (lambda xp, a: abs(a[0] ** -1), COMPLEX),
    "i0 of infinity": (lambda xp, a: xp.i0(a * np.inf), FLOATS),
    "linspace between infinities": (lambda xp, a: xp.linspace(a * np.inf, np.inf, 3, retstep=True), FLOATS),
    "complex arange without a step": (lambda xp, a: a[0] + xp.arange(3 + 3j), FLOATS),
    "unwrap of steps that overflow": (lambda xp, a: xp.unwrap(a, period=6.0), np.int8([80, -96, 100])),
    "unwrap with a wide discont": (
        lambda xp, a: xp.unwrap(a * 3, discont=np.float64(3 + 1e-8), period=4),
        FLOATS,
    ),
    "digitize with a NaN edge": (lambda xp, a: xp.digitize(a, a * np.array([1, 1, np.nan])), FLOATS),
    "einsum that only casts": (lambda xp, a: xp.einsum("i->i", a, dtype="float64") + 0, FLOATS),
    "pinv of integers": (lambda xp, a: xp.linalg.pinv(xp.diag(a), rtol=None), BYTES),
    "isdtype of scalar types": (
        lambda xp, a: a * xp.isdtype(a.dtype, (xp.int8, xp.float32)) * xp.isdtype(xp.int8, "integral"),
        FLOATS,
    ),
}
#: NumPy 2.5 gives an inaccurate result or an accidental exception for these. ndflow gives 2.6's on both.
CORRECTED_CALLS = {
    "i0 close to overflow": (lambda xp, a: xp.i0(a + 709.0), BYTES),
    "gradient over large coordinates": (
        lambda xp, a: (xp.gradient(FLOATS, a), xp.gradient(FLOATS, a[::-1].astype("int64") - 2**62 - 3)),
        LARGE,
    ),
    "intersect1d of mixed signedness": (lambda xp, a: xp.intersect1d(a, a[1:].astype("int64")), LARGE),
    "quantile at a float16 level": (lambda xp, a: xp.quantile(a, np.float16(0.3)), np.arange(5000.0)),
    "require one long name": (lambda xp, a: xp.require(a[::-1], requirements="C_CONTIGUOUS"), FLOATS),
    "tensorsolve with a negative axis": (lambda xp, a: xp.linalg.tensorsolve(xp.diag(a), a, [-2]), FLOATS),
    "rfftn over no axes": (lambda xp, a: xp.fft.rfftn(a, axes=()), FLOATS),
    "irfftn over no axes": (lambda xp, a: xp.fft.irfftn(a, axes=()), FLOATS),
}
SCALAR_CASTS = {
    "add": lambda xp, a, scalar, casting: xp.add(a, scalar, casting=casting),
    "copyto": lambda xp, a, scalar, casting: xp.copyto(a, scalar, casting=casting),
    "concatenate": lambda xp, a, scalar, casting: xp.concatenate([a, scalar], axis=None, casting=casting),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_call_follows_the_installed_release(name, mode):
    function, operand = CALLS[name]
    compare(function, [operand], mode)


@requires_numpy_2_6
@pytest.mark.parametrize("name", CORRECTED_CALLS)
def test_call_has_the_corrected_result(name):
    function, operand = CORRECTED_CALLS[name]
    compare(function, [operand], "composed")


@pytest.mark.parametrize("casting", ["no", "equiv", "safe"])
@pytest.mark.parametrize("name", SCALAR_CASTS)
def test_casting_applies_to_python_scalars(name, casting):
    for dtype in ("uint8", "int64", "float32", "float64"):
        for scalar in (True, 1, 1.0):
            compare(
                lambda xp, a, scalar=scalar: SCALAR_CASTS[name](xp, a, scalar, casting),
                [BYTES.astype(dtype)],
                "composed",
            )


def test_linspace_between_equal_ends_has_a_gradient():
    assert_allclose(nf.grad(lambda ends: np.linspace(ends[0], ends[1], 5)[1])(np.ones(2)), [0.75, 0.25])


LOOP_BODIES = [
    lambda x, count: np.choose(BYTES % 2, [BYTES, 100 * count]).sum() / 1000,
    lambda x, count: np.concatenate([BYTES, 100 * count], axis=None).sum() / 1000,
    lambda x, count: np.add.outer(BYTES, 100 * count).sum() / 1000,
    lambda x, count: np.add(x, count, casting="no")[0],
    lambda x, count: abs(np.reciprocal(x * 0j))[count],
    lambda x, count: np.sort(x, descending=True)[count],
    pytest.param(lambda x, count: np.top_k(x, count)[0].sum(), marks=requires_numpy_2_6),
    pytest.param(lambda x, count: np.partition(x * count, 2, descending=True)[1], marks=requires_numpy_2_6),
    pytest.param(lambda x, count: np.minmax(x[:count])[0] + np.minmax(x)[1], marks=requires_numpy_2_6),
]


@pytest.mark.parametrize("body", LOOP_BODIES)
def test_data_dependent_loop_follows_the_installed_release(body):
    def accumulate(x):
        total, count = 0.0, 0
        while count < 4 * x[0]:
            count += 1
            total += body(x, count)
        return total

    compiled = nf.jit(accumulate, strict=True)
    for first in (0.1, 0.4, 0.3, 0.9):
        x = np.array([first, 0.5, 0.7, 0.2, 0.6])
        with np.errstate(all="ignore"):
            try:
                expected = accumulate(x)
            except (OverflowError, TypeError) as error:
                with pytest.raises(public_type(error)):
                    compiled(x)
            else:
                assert_allclose(compiled(x), expected)


def test_an_array_matches_a_sequence_pattern():
    def multiply_pair(x):
        match x:
            case [first, second]:
                return first * second
            case _:
                return x.sum()

    pair = np.array([2.0, 3.0])
    compiled = nf.jit(multiply_pair)
    assert multiply_pair(tnp.asarray(pair)) == multiply_pair(nf.Variable(pair)) == 6
    assert [compiled(pair), compiled(pair), compiled(np.ones(3))] == [6, 6, 3]
    assert_array_equal(nf.grad(multiply_pair)(pair), [3, 2])

"""C repeats what Python decided about float operands, and the outcome is still NumPy's."""

import gc
import itertools
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.array import Array
from ndflow.primitives.pointwise import rows
from ndflow.runtime import _native
from tests.modes import composing

DECIDED = [ufunc for ufunc, row in rows.items() if row.decision and hasattr(np, ufunc.__name__)]
SPECIAL = [0.0, -0.0, 1.0, -1.5, 0.3, 1e-42, 1e-310, 3e38, 1e308, np.inf, -np.inf, np.nan]
NUMBERS = [*SPECIAL, 1e39, 1e-60, 3, -(2**31), 2**24 + 1, 2**53 + 2**29 + 1, 10**400, True, 2j]


def outcome(function, *values):
    """All that a caller can see: the type, layout and bits of the result, or the error; and the warnings."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        try:
            result = function(*values)
        except (OverflowError, TypeError, ValueError) as error:
            return type(error)
    data = result._data if type(result) is Array else result
    bits = np.where(np.isnan(data), np.nan, data).astype(data.dtype).tobytes()
    return type(data), data.dtype, data.shape, data.strides, bits, [str(each.message) for each in caught]


def ours(values):
    return [_native.wrap(x) if isinstance(x, (np.ndarray, np.generic)) else x for x in values]


def special(dtype):
    with np.errstate(all="ignore"):
        return np.array(SPECIAL).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ufunc", DECIDED, ids=lambda ufunc: ufunc.__name__)
def test_every_loop_gives_numpys_bits_and_warnings(ufunc, dtype):
    x = special(dtype)
    cases = [(x,), *[(x[at : at + 1],) for at in range(len(x))]]
    if ufunc.nin == 2:
        pairs = (np.repeat(x, len(x)), np.tile(x, len(x)))
        cases = [pairs, *[case for y in (*NUMBERS, *x) for case in ((x, y), (y, x))]]
    for values in cases:
        assert outcome(getattr(tnp, ufunc.__name__), *ours(values)) == outcome(ufunc, *values), values


def test_operands_of_every_layout_and_dtype():
    square = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
    unaligned = np.frombuffer(b"." + square.tobytes(), np.float32, offset=1).reshape(4, 4)
    operands = [
        *(square, square.T, square[::-1], square[0], square[:, :1], square[:1], square[None], square[:0]),
        *(square[0, 1, ...], square[0, 1], np.broadcast_to(square[0, 1], (4, 4)), square.ravel(), unaligned),
        *(square.astype(">f4"), square.astype(float), square.astype(int), np.float64(0.1), 0.1),
    ]
    for values in itertools.product(operands[:-1], operands):
        for function in (lambda x, y: x / y, lambda x, y: y - x, lambda x, y: -x):
            assert outcome(function, *ours(values)) == outcome(function, *values), values


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_are_converted_as_numpy_does_under_a_transform(dtype):
    x = special(dtype)
    for number in NUMBERS:
        with composing():
            found = outcome(lambda x, y: y - x, *ours([x]), number)
        expected = outcome(lambda x, y: y - x, x, number)
        assert found == expected, number


def test_errstate_may_raise_or_ignore():
    x = tnp.zeros(3, np.float32)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide by zero"):
        1 / x
    with np.errstate(divide="ignore"), warnings.catch_warnings(action="error"):
        assert_array_equal((1 / x).numpy(), np.full(3, np.inf, np.float32), strict=True)


def test_a_promotion_mode_is_still_asked():
    x = tnp.ones(2, np.float32)
    with nf.promotion("off"), composing(), pytest.raises(TypeError):
        x + tnp.ones(2)


def test_the_primitive_is_bound_with_no_python_in_between():
    x, variable, calls = tnp.ones((2, 2)), nf.Variable(np.ones((2, 2))), []
    exp = tnp.exp
    with composing():
        sys.setprofile(
            lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None
        )
        try:
            exp(1 - x * variable)
        finally:
            sys.setprofile(None)
    assert calls == ["process"] * 6


def test_no_reference_is_lost_or_kept():
    x, number = tnp.ones(3), 2.5
    watched = (x, x._data, number, x.dtype, rows[np.add])

    def run():
        for _ in range(200):
            tnp.add(-x, number) + x
            with composing():
                tnp.add(-x, number) + x
        gc.collect()
        return list(map(sys.getrefcount, watched))

    assert run() == run()


def test_slices_of_slices_do_not_keep_each_other():
    x = tnp.arange(1000.0)
    rest, expected = x[:], np.arange(1000.0)
    for key in [slice(1, None), slice(None, -2), slice(-900, 2000)] * 30:
        rest, expected = rest[key], expected[key]
    assert rest._parent is x
    with nf.GradientTape() as tape:
        tape.watch(x)
        total = rest.sum()
    assert_array_equal(tape.gradient(total, x).numpy(), np.isin(np.arange(1000.0), expected))

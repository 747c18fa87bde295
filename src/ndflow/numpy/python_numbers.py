"""Results that NumPy returns as Python numbers, such as a single draw or the bool of `allclose`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.ir.proxies.arrays import ArrayProxy
from ndflow.ir.proxies.numbers import make_number
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import PYTHON_SCALARS, WeakArray, as_array, is_weak, typed
from ndflow.semantics.operators import ARITHMETIC, BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, Operator

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_SHIFTS = (np.left_shift, np.right_shift)


class PythonNumber(WeakArray):
    """A scalar that a transform follows. With other Python numbers it has Python's types and errors."""

    __slots__ = ()

    def __repr__(self) -> str:
        data = read(self, Use.DISPLAY)
        return repr(data if data.ndim else data.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return as_python_number(round(as_array(_promote_bool(self)), ndigits))

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if is_weak(other) else divmod(self.array, other)

    def __rdivmod__(self, other: Any) -> Any:
        return (other // self, other % self) if is_weak(other) else divmod(other, self.array)


def as_python_number(x: Any) -> Any:
    """A scalar of dtype bool, int64, float64 or complex128 as a Python number. Anything else is unchanged."""
    if type(x) not in (Array, ArrayProxy) or not x._is_scalar or x.dtype not in (bool, int, float, complex):
        return x
    if type(x) is ArrayProxy:
        return make_number(x.builder, x.term, True)
    return x._data.item() if x._literal else PythonNumber.of(x)


def as_python_bool(x: Array) -> Any:
    """A real bool where its value can be read, which a trace then guards, so that `is True` holds too."""
    return bool(x) if x._backing is None else as_python_number(x)


def _promote_bool(number: Any) -> Any:
    if type(number) is bool:
        return int(number)
    return as_python_number(as_array(number, np.dtype(int))) if typed(number)[1] is bool else number


def _get_operand(number: Any) -> Any:
    return number if type(number) in PYTHON_SCALARS else as_array(number)


def _fits_int64(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """A sufficient condition for an operation on int64 to give what Python gives for ints."""

    def is_within(value: Any, bit_count: int) -> Any:
        return (value >= -(2**bit_count)) & (value <= 2**bit_count)

    if ufunc is np.power:
        is_small = (is_within(left, 15) & (right <= 4)) | (is_within(left, 1) & (right <= 62))
        return (right >= 0) & (is_small | is_within(left, 0))
    if ufunc in _SHIFTS:
        return is_within(left, 31) & (right >= 0) & (right <= 31)
    bit_count = 31 if ufunc is np.multiply else 53
    return is_within(left, bit_count) & is_within(right, bit_count)


def _is_known_false(condition: Any) -> bool:
    """The rows of a batch and the iterations of a loop body have no single value to test."""
    return getattr(condition, "_backing", None) is None and not condition


def _compute_in_python(op: Operator, *numbers: Any) -> Any:
    return op.function(*[x if type(x) in PYTHON_SCALARS else as_array(x).item() for x in numbers])


def _make_binary_method(op: Operator, is_reflected: bool) -> Callable[..., Any]:
    name, is_arithmetic = op.reflected if is_reflected else op.forward, op not in COMPARISONS.values()

    def method(self: PythonNumber, other: Any) -> Any:
        if not is_weak(other):
            return getattr(Array, name)(self, other)
        if is_arithmetic and op.ufunc not in _BITWISE:
            self, other = _promote_bool(self), _promote_bool(other)
        numbers = (other, self) if is_reflected else (self, other)
        left, right = map(_get_operand, numbers)
        are_integers = all(typed(number)[1] is int for number in numbers)
        if is_arithmetic and are_integers and _is_known_false(_fits_int64(op.ufunc, left, right)):
            return _compute_in_python(op, *numbers)
        if op.ufunc in _DIVISIONS and (is_nonzero := right != 0) is not True:
            ensure(as_array(is_nonzero), error=ZeroDivisionError, message="division by zero")
        with np.errstate(all="ignore"):
            result = getattr(Array, name)(self, other)
        # Python raises or gives a complex number where NumPy's power is not finite.
        if op.ufunc is np.power and not are_integers and _is_known_false(np.isfinite(result)):
            return _compute_in_python(op, *numbers)
        return as_python_number(result)

    return method


def _make_unary_method(op: Operator) -> Callable[..., Any]:
    return lambda self: as_python_number(op.function(as_array(_promote_bool(self))))


for _op in BINARY_OPERATORS.values():
    if _op.ufunc is not np.matmul:
        setattr(PythonNumber, _op.in_place or _op.forward, _make_binary_method(_op, False))
        if _op in ARITHMETIC.values():
            setattr(PythonNumber, _op.reflected, _make_binary_method(_op, True))
for _op in UNARY_OPERATORS.values():
    setattr(PythonNumber, _op.forward, _make_unary_method(_op))

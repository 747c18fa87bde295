"""Python floats that a transform follows: what `float(x)`, `x.item()` and `math.exp(x)` give."""

from __future__ import annotations

import importlib.util
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import FLOAT64
from ndflow.core.promotion import NUMPY
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import WeakScalar, as_array, is_weak
from ndflow.primitives.creation import element, full
from ndflow.primitives.host import HostFunction, host_call
from ndflow.primitives.pointwise import where
from ndflow.semantics.complex_arithmetic import MIXED_OPERATORS
from ndflow.semantics.math_functions import MATH_FUNCTIONS, OWN_UFUNCS, MathFunction, call_ufunc
from ndflow.semantics.operators import FLOAT_ARITHMETIC, Operator, install_operator_methods
from ndflow.transforms.autodiff.reverse import only_tapes_are_active

_IN_SCIPY = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


class _ArrayNamespace:
    """The `xp` of a `MathFunction`: ndflow's ufuncs."""

    def lgamma(self, x: Array) -> Array:
        # SciPy overflows where 1 / x does, and keeps the sign of an infinity.
        result = where(abs(x) < sys.float_info.min, -self.log(abs(x)), self.gammaln(x))
        return element(where(self.isinf(x), math.inf, result))

    def __getattr__(self, name: str) -> Any:
        if name in _IN_SCIPY.values():
            ufunc = getattr(importlib.import_module("scipy.special"), name)
        else:
            ufunc = OWN_UFUNCS.get(name) or getattr(np, name)
        setattr(self, name, ufunc_for(ufunc))
        return ufunc_for(ufunc)


_XP = _ArrayNamespace()


class TracedFloat(WeakScalar):
    """It has Python's arithmetic and errors, and its number is a float64 scalar of ndflow's."""

    __slots__ = ()
    __array_priority__ = 50.0

    def _number(self, use: Use) -> float:
        return float(read(self.array, use))

    def __float__(self) -> float:
        return self._number(Use.NUMBER)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __hash__(self) -> int:
        return hash(self._number(Use.DECISION))

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, specification: str) -> str:
        shown = read(self.array, Use.DISPLAY)
        return format(float(shown), specification) if type(shown) is np.float64 else str(shown)

    def __copy__(self) -> TracedFloat:
        return self

    def __deepcopy__(self, memo: Any) -> TracedFloat:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return float, (self._number(Use.NUMBER),)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.array) if digits is None else round(self._number(Use.DECISION), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __getattr__(self, name: str) -> Any:
        getattr(float, name)
        return getattr(self._number(Use.NUMBER if name == "hex" else Use.DECISION), name)

    @property
    def real(self) -> TracedFloat:
        return self

    def as_integer_ratio(self) -> tuple[int, int]:
        return self._number(Use.NUMBER).as_integer_ratio()

    def conjugate(self) -> TracedFloat:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if scopes.interpreter.get() is None and isinstance(self, _ConcreteFloat):
            return getattr(ufunc, method)(
                *[float(x) if type(x) is _ConcreteFloat else x for x in inputs], **kwargs
            )
        replacement = ufunc_for(ufunc)
        return (replacement if method == "__call__" else getattr(replacement, method))(*inputs, **kwargs)


class _AbstractFloat(TracedFloat):
    """No subclass of float, since C code reads the value of one of those without asking."""

    __slots__ = ("array",)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._number(Use.NUMBER), dtype)


class _ConcreteFloat(TracedFloat, float):  # type: ignore[misc]
    """Under tapes alone it is a float as well, so that one which the user keeps serves as any other."""

    __slots__ = ("array",)

    def __new__(cls, value: Any = 0.0) -> Any:
        """For a library that makes a result of its argument's type."""
        return float(value)


def traced_float(x: Array) -> Any:
    """The float for a real array of one element."""
    x = as_array(x, FLOAT64)
    x = x if x._is_scalar else element(x.reshape(()))
    created: Any = (
        float.__new__(_ConcreteFloat, x._data)
        if x._backing is None and only_tapes_are_active()
        else _AbstractFloat()
    )
    created.array = x
    return created


def _is_real(value: Any) -> bool:
    if issubclass(type(value), Array):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return issubclass(type(value), (int, float, WeakScalar, np.floating, np.integer))


def apply_definition(function: Callable[..., Any], definition: MathFunction, *numbers: Any) -> Any:
    """What a function of Python's gives for real numbers, found by the definition that repeats it."""
    with scopes.setting(scopes.policy, NUMPY):
        operands = [as_array(item, FLOAT64) for item in numbers]
        if all(x._backing is None for x in operands):
            is_special = function is operator.pow and type(numbers[1]) is not int and not operands[0] > 0
            try:
                value = function(*[float(read(x, Use.DECISION) if is_special else x._data) for x in operands])
            except (ArithmeticError, ValueError):
                # The caller may catch this, and then what follows holds for these values only.
                for x in operands:
                    read(x, Use.DECISION)
                raise
            if type(value) is complex:
                return function(*map(float, operands))
            if scopes.interpreter.get() is None:
                return value
        with np.errstate(all="ignore"):
            result = definition.compute(_XP, *operands)
            if definition.list_checks is not None and not only_tapes_are_active():
                for condition, error, message in definition.list_checks(_XP, result, *operands):
                    ensure(~condition, error=error, message=message)
    return traced_float(result) if result.dtype == FLOAT64 else bool(result)


def call_math_function(function: Callable[..., Any], *args: Any) -> Any:
    """A function of `math` on traced numbers, or `NotImplemented` if it has no such form."""
    definition = MATH_FUNCTIONS.get(function)
    if definition is None or len(args) not in definition.argument_counts or not all(map(_is_real, args)):
        return NotImplemented
    if function.__name__ in _IN_SCIPY and importlib.util.find_spec("scipy") is None:
        return NotImplemented
    return apply_definition(function, definition, *args)


class _ExactSum(HostFunction):
    """`math.fsum` of a vector."""

    is_pure = True

    def __init__(self) -> None:
        super().__init__("math.fsum", lambda terms: (np.float64(math.fsum(terms)),))

    def pullback(self, g: Any, out: Any, operands: Any, expected: Any) -> list[Array | None]:
        return [g[0] * full(operands[0].shape, FLOAT64, 1)]


def sum_exactly(terms: list[Any]) -> Any:
    """`math.fsum` of floats, some of which are traced."""
    return traced_float(host_call(as_array(terms, FLOAT64), call=_ExactSum())[0])


def _apply_mixed(mixed: Callable[..., Any], real: Array, number: complex) -> Array:
    """One of `MIXED_OPERATORS`, on a real scalar and a Python complex number."""
    result = full((), np.dtype(complex), 0)
    with np.errstate(all="ignore"):
        result.real, result.imag = mixed(real, *map(np.float64, (number.real, number.imag)))
    return element(result)


def _make_binary_method(op: Operator, is_reflected: bool) -> Callable[..., Any]:
    function, definition = op.function, FLOAT_ARITHMETIC.get(op)
    mixed = MIXED_OPERATORS.get((function, is_reflected))

    def method(self: TracedFloat, other: Any) -> Any:
        cls = type(other)
        if issubclass(cls, Array) or not (is_weak(other) or issubclass(cls, (int, float, np.generic))):
            return NotImplemented
        if issubclass(cls, np.generic) or cls is complex:
            if cls is complex and mixed is not None:
                result = _apply_mixed(mixed, self.array, other)
            else:
                own, other = self.array if cls is complex else self, as_array(other)
                result = function(other, own) if is_reflected else function(own, other)
            return result._data if scopes.interpreter.get() is None else result
        if definition is None:
            return bool(function(self.array, as_array(other, FLOAT64)))
        return apply_definition(function, definition, *((other, self) if is_reflected else (self, other)))

    return method


def _make_unary_method(function: Any, ufunc: str | None) -> Callable[..., Any]:
    if ufunc is None:
        return lambda self: function(self.array)
    definition = MathFunction(call_ufunc(ufunc), (1,))
    return lambda self: apply_definition(function, definition, self)


install_operator_methods(TracedFloat, float, _make_binary_method)
for _function, _ufunc in (
    *((operator.neg, "negative"), (operator.pos, "positive"), (abs, "absolute")),
    *[(item, None) for item in (int, math.floor, math.ceil, math.trunc)],
):
    setattr(TracedFloat, f"__{_function.__name__}__", _make_unary_method(_function, _ufunc))

"""Python floats as run-time values.

While a call is traced, the code gets a proxy for each float that it reads. Arithmetic among Python
numbers goes into the guard program, which repeats it in Python's own way before each replay. A float
becomes an input of the program when it meets an array, and is guarded by value when Python needs it.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ndflow.core.array import Array
from ndflow.frontend.tracing.tracer import CallTracer
from ndflow.ir.guards import GuardOpcode, GuardProgram
from ndflow.numpy.lookalikes import Lookalike
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import WeakScalar, as_array
from ndflow.runtime._native import wrap
from ndflow.semantics.operators import Operator, install_operator_methods


class NumberTracer:
    """Appends the arithmetic on the dynamic numbers of one trace to its guard program."""

    def __init__(self, guards: GuardProgram, call_tracer: CallTracer) -> None:
        self.guards = guards
        self.call_tracer = call_tracer
        self._thread: int | None = threading.get_ident()
        self._known: dict[Any, Any] = {}
        self._specialized: set[int] = set()

    def close(self) -> None:
        """From now on a proxy that someone kept is just its value."""
        self._thread = None
        self._known = {}
        del self.guards, self.call_tracer

    def is_tracing(self) -> bool:
        """Whether arithmetic is being traced. In other threads and in opaque code it is not."""
        return self._thread == threading.get_ident() and self.call_tracer.is_recording

    def specialize(self, number: DynamicNumber) -> Any:
        if self._thread is not None and number.register not in self._specialized:
            self._specialized.add(number.register)
            self.guards.check(GuardOpcode.EQUAL, number.register, number.value)
        return number.value

    def specialize_identity(self, number: DynamicNumber) -> Any:
        if self._thread is not None:
            self.guards.check(GuardOpcode.IS, number.register, number.value)
        return number.value

    def _get_register(self, number: Any) -> int:
        if issubclass(type(number), DynamicNumber) and number.number_tracer is self:
            return number.register
        number = concretize_number(number)
        key = repr(number)
        if key not in self._known:
            self._known[key] = self.guards.constant(number, "a float")
        return self._known[key]

    def compare_identity(self, left: Any, right: Any) -> bool:
        """Return `left is right` for the objects that two numbers represent, and guard the result."""
        values = [item.value if issubclass(type(item), DynamicNumber) else item for item in (left, right)]
        is_same = values[0] is values[1]
        if self.is_tracing() and left is not right:
            first, second = (
                item.register if getattr(item, "number_tracer", None) is self else self.guards.constant(value)
                for item, value in zip((left, right), values, strict=True)
            )
            self.guards.check(GuardOpcode.SAME, first, is_same, second)
        return is_same

    def compute(
        self, function: Callable[..., Any], *numbers: Any, for_int: Callable[..., Any] | None = None
    ) -> Any:
        """`for_int(value, register, number_tracer)` makes a proxy for an int, which is else guarded."""
        if not self.is_tracing():
            return function(*map(concretize_number, numbers))
        registers = [self._get_register(number) for number in numbers]
        key = (function, for_int is None, *registers)
        if key not in self._known:
            try:
                value = function(
                    *[item.value if issubclass(type(item), DynamicNumber) else item for item in numbers]
                )
            except (ArithmeticError, ValueError):
                # The caller may catch this, and then what follows holds for these values only.
                return function(*map(concretize_number, numbers))
            register = self.guards.compute(function, *registers)
            if type(value) is float:
                self.guards.check(GuardOpcode.TYPE, register, float)
                value = DynamicFloat(value, register, self)
            elif type(value) is int and for_int is not None:
                self.guards.check(GuardOpcode.TYPE, register, int)
                value = for_int(value, register, self)
            else:
                self.guards.check(GuardOpcode.EQUAL, register, value)
            self._known[key] = value
        return self._known[key]


def concretize_number(value: Any) -> Any:
    """The Python number for a proxy, which the trace then depends on. Anything else as it is."""
    return value.number_tracer.specialize(value) if issubclass(type(value), DynamicNumber) else value


class DynamicNumber:
    """The proxy of a Python number that a register of the guard program holds."""

    __slots__ = ()
    value: Any
    register: int
    number_tracer: NumberTracer

    def __float__(self) -> float:
        return float(concretize_number(self))

    def __hash__(self) -> int:
        return hash(concretize_number(self))

    def __repr__(self) -> str:
        return repr(concretize_number(self))

    def __format__(self, specification: str) -> str:
        return format(concretize_number(self), specification)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.value), (concretize_number(self),)


class DynamicFloat(DynamicNumber, WeakScalar):
    """No subclass of float, since C code reads the value of one of those without asking."""

    __slots__ = ("_array", "number_tracer", "register", "value")
    __array_priority__ = 50.0

    def __init__(self, value: float, register: int, number_tracer: NumberTracer) -> None:
        self.value, self.register, self.number_tracer = value, register, number_tracer
        self._array: Array | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    @property
    def array(self) -> Array:  # type: ignore[override]
        if not self.number_tracer.is_tracing():
            return as_array(np.float64(concretize_number(self)))
        if self._array is None:
            self._array = wrap(np.float64(self.value))
            self.number_tracer.call_tracer.offer_input(self._array, self.register)
        return self._array

    def __getattr__(self, name: str) -> Any:
        getattr(float, name)
        return self if name == "real" else getattr(concretize_number(self), name)

    def __round__(self, digits: int | None = None) -> Any:
        return self.number_tracer.compute(round, self, *([] if digits is None else [digits]))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(concretize_number(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if not self.number_tracer.is_tracing():
            return getattr(ufunc, method)(*map(concretize_number, inputs), **kwargs)
        replacement = ufunc_for(ufunc)
        return (replacement if method == "__call__" else getattr(replacement, method))(*inputs, **kwargs)


def _make_binary_method(op: Operator, is_reflected: bool) -> Callable[..., Any]:
    function = op.function

    def method(self: DynamicFloat, other: Any) -> Any:
        cls = type(other)
        if cls in (float, int, bool, DynamicFloat):
            return self.number_tracer.compute(function, *((other, self) if is_reflected else (self, other)))
        if issubclass(cls, (Array, DynamicNumber, WeakScalar, Lookalike)):
            return NotImplemented
        if self.number_tracer.is_tracing() and (issubclass(cls, (np.number, np.bool_)) or cls is np.ndarray):
            return function(as_array(other), self) if is_reflected else function(self, as_array(other))
        if other is None or cls is str:
            return NotImplemented
        return (
            function(other, concretize_number(self))
            if is_reflected
            else function(concretize_number(self), other)
        )

    return method


def _make_unary_method(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: self.number_tracer.compute(function, self)


install_operator_methods(DynamicFloat, float, _make_binary_method)
for _function in (operator.neg, operator.pos, abs, bool, int, math.floor, math.ceil, math.trunc):
    setattr(DynamicFloat, f"__{_function.__name__}__", _make_unary_method(_function))

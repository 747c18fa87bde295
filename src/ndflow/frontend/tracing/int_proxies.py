"""Counters, such as `self.steps += 1`, as run-time values.

An int selects a trace, so one that each call changes would have to be traced each time. It gets a
proxy instead, whose arithmetic the guard program repeats. Whatever else the code does with it needs its
value, which is then guarded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.frontend.tracing.float_proxies import DynamicNumber, NumberTracer, concretize_number
from ndflow.runtime._native import wrap
from ndflow.semantics.operators import UNARY_OPERATORS, Operator, install_operator_methods

#: With an array of floats, these give the same for an int as for its float.
_FLOAT_EQUIVALENT_METHODS = ("__add__", "__sub__", "__mul__", "__truediv__")


class DynamicInt(DynamicNumber):
    __slots__ = ("number_tracer", "register", "value")
    _stands_for_a_value = True

    def __init__(self, value: int, register: int, number_tracer: NumberTracer) -> None:
        self.value, self.register, self.number_tracer = value, register, number_tracer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __index__(self) -> int:
        return concretize_number(self)

    def __bool__(self) -> bool:
        return self.number_tracer.compute(bool, self)

    def to_operand_for(self, other: Any, method: str) -> Any:
        """What to use in an operator whose other operand is no Python number."""
        has_floats = issubclass(type(other), (Array, np.ndarray, np.generic)) and other.dtype.kind in "fc"
        return (
            self.number_tracer.compute(float, self)
            if has_floats and method in _FLOAT_EQUIVALENT_METHODS
            else concretize_number(self)
        )

    def as_index(self) -> Any:
        """An input of the program, for the subscript of an array."""
        number_tracer = self.number_tracer
        if not number_tracer.is_tracing() or abs(self.value) >= 2**62:
            return concretize_number(self)
        register, array = number_tracer.guards.compute(np.intp, self.register), wrap(np.intp(self.value))
        number_tracer.guards.check_array(register, array)
        number_tracer.call_tracer.offer_input(array, register)
        return array


def _make_binary_method(op: Operator, is_reflected: bool) -> Callable[..., Any]:
    function = op.function

    def method(self: DynamicInt, other: Any) -> Any:
        if type(other) in (int, float, bool) or issubclass(type(other), DynamicNumber):
            return self.number_tracer.compute(
                function, *((other, self) if is_reflected else (self, other)), for_int=DynamicInt
            )
        return (
            function(other, concretize_number(self))
            if is_reflected
            else function(concretize_number(self), other)
        )

    return method


def _make_unary_method(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: self.number_tracer.compute(function, self, for_int=DynamicInt)


install_operator_methods(DynamicInt, int, _make_binary_method)
for _op in UNARY_OPERATORS.values():
    setattr(DynamicInt, _op.forward, _make_unary_method(_op.function))

"""The proxies by which the tracer represents guarded values.

Every read of the state that existed before the call goes through `visit`. So an object that has no source
was created by the call.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import deque
from types import FunctionType
from typing import Any

import numpy as np

from ndflow.core import saving
from ndflow.core.array import Array, shared
from ndflow.frontend.guard_builder import (
    STATIC_TYPES,
    GuardBuilder,
    ValueKind,
    classify_value,
    is_extended_value,
)
from ndflow.frontend.tracing.float_proxies import DynamicFloat, DynamicNumber, NumberTracer
from ndflow.frontend.tracing.int_proxies import DynamicInt
from ndflow.frontend.tracing.kinds import get_instance_dict, is_on_host, is_record, is_value_class, make_tuple
from ndflow.frontend.tracing.tracer import CallTracer
from ndflow.ir.guards import GuardOpcode, GuardProgram
from ndflow.numpy.lookalikes import lookalike_class
from ndflow.primitives.conversion import WeakScalar, foreign_array
from ndflow.runtime._native import wrap
from ndflow.semantics.language import FrozenDict
from ndflow.transforms.autodiff.tape import GradientTape
from ndflow.transforms.conversion.libraries import is_convertible, is_ndflow_class
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.conversion.operators import is_plain_array
from ndflow.transforms.custom import operations as custom_operations

_MAX_READS = 100_000
#: In a longer list or tuple, floats are static data that selects a trace, not inputs.
MAX_FLOAT_ITEMS = 256


class ProxyBuilder(GuardBuilder):
    """Its `sources` also hold the identity of each proxy, with the object that the proxy represents."""

    def __init__(self, guards: GuardProgram, call_tracer: CallTracer, counter_keys: set[Any]) -> None:
        super().__init__(guards, _MAX_READS)
        self.call_tracer = call_tracer
        self.number_tracer = NumberTracer(guards, call_tracer)
        self.arrays: list[Array] = []
        #: The names and keys of the ints that the function has been seen to change, in any of its calls.
        self.counter_keys = counter_keys
        #: The attributes, globals and cells that the code so far assigns to.
        self.assigned: set[str] = set()
        #: By name and then by the identity of their owner, the attributes whose load runs no code.
        self.loaded: dict[Any, dict[int, Any]] = {}
        self.reaches_tape = False
        self._aliases: list[Any] = []

    def close(self) -> None:
        """Release the user's objects, which would otherwise wait for the cycle collector."""
        self.number_tracer.close()
        self.call_tracer.close()
        self.release_objects()
        for table in (self.loaded, self.arrays, self._aliases):
            table.clear()

    def exceed_limit(self, cause: str, remedy: str) -> None:
        if self.call_tracer.fallback_reason is None:
            self.call_tracer.fall_back(cause, remedy)

    def add_alias(self, copy: Any, original: Any) -> Any:
        """Make `copy` a proxy of `original`, which has a source."""
        self.sources[id(copy)] = self.sources[id(original)]
        self._aliases.append(copy)
        return copy

    def get_original(self, value: Any) -> Any:
        return self.sources.get(id(value), (value,))[0]

    def constant(self, value: Any, name: str = "") -> Any:
        """The proxy for a value that every call finds, as it does a module that the code imports."""
        if id(value) in self.sources:
            return self.proxies.get(id(value), value)
        return self.visit(value, self.guards.constant(value, name), is_data=True)

    def guard_constants(self, values: tuple[Any, ...], register: int, name: str) -> None:
        """Give a source to the keys or set items `values`, which are guarded by equality in `register`."""
        if any(map(is_extended_value, values)):
            # Equal values can have different attributes.
            self.guards.check(
                GuardOpcode.EQUAL, self.guards.compute(_collect_ids, register), _collect_ids(values)
            )
        self._visit_constants(values, name)

    def _visit_constants(self, values: tuple[Any, ...], name: str) -> None:
        for value in values:
            if type(value) is tuple:
                self._visit_constants(value, name)
            elif not issubclass(type(value), STATIC_TYPES) or is_extended_value(value):
                self.visit(value, self.guards.constant(value, name))

    def visit(self, value: Any, register: int, is_data: bool = False, counts: bool = False) -> Any:
        """Guard `value` and return its proxy. `is_data` makes a float static, `counts` an int dynamic."""
        if not self.call_tracer.is_observing:
            return shared(np.asarray(value)) if is_plain_array(value) else value
        kind, cls = classify_value(value), type(value)
        if (cls is float and not is_data) or (cls is int and counts) or issubclass(cls, TracedFloat):
            kind = ValueKind.DYNAMIC
        elif issubclass(cls, (DynamicNumber, WeakScalar)):
            kind = ValueKind.DEFINITION
        elif issubclass(cls, np.generic):
            is_input = is_plain_array(np.asarray(value)) and not is_data
            kind = ValueKind.NUMPY_SCALAR if is_input else ValueKind.STATIC
        elif kind is ValueKind.OBJECT or (issubclass(cls, np.ndarray) and not is_plain_array(value)):
            kind = _classify_object(value)
        return self.guard_value(kind, value, register)

    def make_proxy(self, kind: ValueKind, value: Any, register: int) -> Any:
        cls, guards, proxy = type(value), self.guards, value
        match kind:
            case ValueKind.DYNAMIC if cls in (float, int):
                return (DynamicFloat if cls is float else DynamicInt)(value, register, self.number_tracer)
            case ValueKind.DYNAMIC:
                array = self.visit(value.array, guards.attribute(register, "array"))
                proxy = value if array is value.array else array
                self.sources[id(proxy)] = (value, register)
            case ValueKind.STATIC if cls is frozenset:
                self.guard_constants(tuple(value), register, "an item")
            case ValueKind.ARRAY | ValueKind.NUMPY_SCALAR:
                return self._make_array_proxy(value, register)
            case ValueKind.TUPLE:
                is_data = len(value) > MAX_FLOAT_ITEMS
                items = [self.visit(item, guards.item(register, i), is_data) for i, item in enumerate(value)]
                # A constant of the code may be this very tuple, so only a copy can have a source.
                proxy = value if all(map(operator.is_, items, value)) else make_tuple(cls, items)
            case ValueKind.OBJECT if cls is FrozenDict:
                self.guard_constants(keys := self.guard_keys(value, register), register, "a key")
                proxy = FrozenDict({key: self.visit(value[key], guards.item(register, key)) for key in keys})
            case ValueKind.OBJECT if (lookalike := self._make_lookalike(value, register)) is not None:
                proxy = lookalike
            case ValueKind.OBJECT | ValueKind.OPAQUE if (
                not is_record(cls) and foreign_array(value) is not None
            ):
                self.call_tracer.leave_for_device()
            case ValueKind.OPAQUE:
                self.reaches_tape |= cls is GradientTape
                self._guard_wrapped(value)
        if proxy is not value:
            self.sources[id(proxy)] = (value, register)
            self._aliases.append(proxy)
        return proxy

    def _guard_wrapped(self, wrapper: Any) -> None:
        """What one of ndflow's transforms holds, it passes to converted code with no read to show for it."""
        if type(wrapper) is FunctionType:
            is_transform = str(wrapper.__globals__.get("__name__")).startswith("ndflow")
            # Each replay runs the code of a custom operation again, on the state as it is then.
            is_opaque = wrapper.__globals__ is vars(custom_operations)
            parts = []
            for cell in wrapper.__closure__ or () if is_transform and not is_opaque else ():
                with contextlib.suppress(ValueError):  # it is empty
                    parts.append(cell.cell_contents)
        elif is_ndflow_class(type(wrapper)):
            parts = [getattr(wrapper, "func", None), *(get_instance_dict(wrapper) or {}).values()]
        else:
            return
        for part in filter(callable, parts):
            self.constant(part)

    def _make_lookalike(self, value: Any, register: int) -> Any:
        """For a sparse matrix or its kin: an object like it, whose arrays each call fetches."""
        cls, guards = lookalike_class(type(value)), self.guards
        if cls is None or cls is type(value):
            return None
        created = cls.guarded(
            value,
            guards.name_of(register),
            lambda getter: self._make_array_proxy(getter(value), guards.compute(getter, register)),
            lambda getter: guards.check(GuardOpcode.EQUAL, guards.compute(getter, register), getter(value)),
        )
        if created is not None:
            created._original = value
        elif callable(value):
            self.guard_identity(value)
        return created

    def _make_array_proxy(self, value: Any, register: int) -> Array:
        if isinstance(value, Array):
            if not (is_on_host(value) or self.call_tracer.on_device):
                self.call_tracer.leave_for_device()
            array = value
            # What an earlier tape has to copy before a write is no part of this call.
            if array._root._pins:
                self.call_tracer.call_untraced(saving.preserve, array._root)
        else:
            array = wrap(value) if isinstance(value, np.generic) else shared(np.asarray(value))
        self.guards.check_array(register, value)
        self.sources[id(array)] = (value, register)
        self.arrays.append(array)
        self.call_tracer.offer_input(array, register, is_lasting=not self.guards.starts_at_argument(register))
        return array


def _collect_ids(values: Any) -> frozenset[int]:
    return frozenset([id(value) for value in values if is_extended_value(value)])


def _classify_object(value: Any) -> ValueKind:
    cls = type(value)
    if cls is FunctionType:
        return ValueKind.OBJECT if is_convertible(value) else ValueKind.OPAQUE
    has_parts = issubclass(cls, (list, dict, set, deque)) or cls is functools.partial or is_record(cls)
    if has_parts or lookalike_class(cls) not in (None, cls):
        return ValueKind.OBJECT
    if is_value_class(cls):
        return ValueKind.VALUE_OBJECT
    return ValueKind.OPAQUE if callable(value) or is_ndflow_class(cls) else ValueKind.OBJECT

"""Which guards identify which kind of Python value. A front end adds only the proxy that represents it."""

from __future__ import annotations

import abc
import enum
import functools
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.primitive import Primitive
from ndflow.ir.guards import ABSENT, GuardOpcode, GuardProgram
from ndflow.runtime._native import Forwarder
from ndflow.semantics.language import FrozenDict, Sentinel
from ndflow.transforms.conversion.libraries import is_ndflow_class, is_numpy_generator

#: How deep tuples may nest in the guarded state, and containers of any kind in a result.
MAX_DEPTH = 100
#: Immutable, and guarded by equality.
STATIC_TYPES = (type(None), int, str, bytes, complex, float, range, slice, frozenset, np.dtype, np.generic)
_DEFINITION_TYPES = (
    *(type, ModuleType, np.ufunc, Forwarder, Primitive, enum.Enum, Sentinel),
    *(MemberDescriptorType, GetSetDescriptorType, staticmethod, classmethod, property),
    *(functools.cached_property, functools.partialmethod),
    *map(type, (np.s_, np.r_, np.c_, np.mgrid, np.ogrid)),
)
#: The attributes in which equal values can differ: a zero's sign, a range's bounds, a time's unit.
_UNCOMPARED_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    complex: ("real", "imag"),
    range: ("start", "stop", "step"),
    **dict.fromkeys((np.datetime64, np.timedelta64), ("dtype",)),
}
#: For each base class: the function that returns an instance's value and runs no method of a subclass.
_VALUE_GETTERS: dict[type, Callable[[Any], Any]] = {
    int: int.__int__,
    float: float.__float__,
    complex: complex.__repr__,
    str: str.__str__,
    bytes: bytes.__bytes__,
    frozenset: frozenset.copy,
    # A row of a structured array is a view.
    np.void: lambda row: (row.dtype, row.tobytes()),
}


class ValueKind(enum.Enum):
    #: A class, a module, a ufunc or a descriptor, guarded by identity.
    DEFINITION = enum.auto()
    #: An immutable value, guarded by equality.
    STATIC = enum.auto()
    #: A number or a string that is an input of the program, guarded by type.
    DYNAMIC = enum.auto()
    #: Guarded by dtype.
    NUMPY_SCALAR = enum.auto()
    #: Guarded by type, length and items.
    TUPLE = enum.auto()

    # The remaining kinds have an identity that matters, so a second path to one gets an alias guard.

    #: Guarded by dtype, shape and strides.
    ARRAY = enum.auto()
    #: An object that the front end does not inspect, such as a library's function, guarded by identity.
    OPAQUE = enum.auto()
    #: An immutable object of a library, such as a path, guarded by equality.
    VALUE_OBJECT = enum.auto()
    #: Guarded by type, and each part when it is read, so one that each call creates anew still matches.
    BOUND_METHOD, GENERATOR, OBJECT = enum.auto(), enum.auto(), enum.auto()


_KINDS_WITHOUT_IDENTITY = (
    ValueKind.DEFINITION,
    ValueKind.STATIC,
    ValueKind.DYNAMIC,
    ValueKind.NUMPY_SCALAR,
    ValueKind.TUPLE,
)


def classify_value(value: Any) -> ValueKind:
    """The kind that the type of `value` implies. A front end may refine `STATIC` and `OBJECT`."""
    cls = type(value)
    if value is ABSENT or issubclass(cls, _DEFINITION_TYPES):
        return ValueKind.DEFINITION
    if issubclass(cls, (np.number, np.bool_)):
        return ValueKind.NUMPY_SCALAR
    if issubclass(cls, STATIC_TYPES):
        return ValueKind.STATIC
    if issubclass(cls, tuple):
        return ValueKind.TUPLE
    if issubclass(cls, (Array, np.ndarray)):
        return ValueKind.ARRAY
    is_built_in = cls is BuiltinFunctionType
    if cls is MethodType or (is_built_in and not isinstance(value.__self__, (ModuleType, type, type(None)))):
        return ValueKind.BOUND_METHOD
    return ValueKind.GENERATOR if is_numpy_generator(value) else ValueKind.OBJECT


def is_extended_value(value: Any) -> bool:
    """Whether `value` is a number, string or tuple of a subclass whose instances can have attributes."""
    cls = type(value)
    if not issubclass(cls, (tuple, *_VALUE_GETTERS)) or issubclass(cls, enum.Enum) or is_ndflow_class(cls):
        return False
    return bool(cls.__dictoffset__) or any(vars(base).get("__slots__") for base in cls.__mro__)


def _find_value_getter(value: Any) -> Callable[[Any], Any] | None:
    """The function that returns an immutable snapshot of `value`, if `value` itself is mutable."""
    if type(value) is np.void or is_extended_value(value):
        return next(getter for base, getter in _VALUE_GETTERS.items() if isinstance(value, base))
    return None


def get_stored_attribute(owner: Any, name: str, default: Any = ABSENT) -> Any:
    """What an `ATTRIBUTE` step of a guard program fetches."""
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):
        return default


class GuardBuilder(abc.ABC):
    """Appends to `guards` the checks for each value that one capture or one trace reads."""

    def __init__(self, guards: GuardProgram, max_read_count: int) -> None:
        self.guards = guards
        #: By identity, each object that existed before the call: the object, and the register that holds it.
        self.sources: dict[int, tuple[Any, int]] = {}
        self.proxies: dict[int, Any] = {}
        self._identity_registers: set[int] = set()
        self._closure_registers: dict[int, int] = {}
        #: By identity, each object that is guarded by value, and the registers in which it was found.
        self._value_registers: dict[int, tuple[Any, list[int]]] = {}
        #: The collector lists young objects in allocation order, so those after this one are the call's.
        self.allocation_marker: list[Any] = []
        self._max_read_count, self._read_count, self._depth = max_read_count, 0, 0

    @abc.abstractmethod
    def make_proxy(self, kind: ValueKind, value: Any, register: int) -> Any:
        """The proxy of a guarded value. For an array it picks the dynamic sizes and calls `check_array`."""

    @abc.abstractmethod
    def exceed_limit(self, cause: str, remedy: str) -> None:
        """Give up compiling. It need not raise."""

    def check_read_limit(self, count: int, register: int) -> None:
        """Call `exceed_limit` unless `count` more values may be read from `register`."""
        if self._read_count + count > self._max_read_count:
            name = self.guards.name_of(register)
            self.exceed_limit(
                f"it reads more than {self._max_read_count:,} Python values, in {name}",
                "Keep bulk data in arrays, and pass the function only what it needs.",
            )

    def guard_value(self, kind: ValueKind, value: Any, register: int) -> Any:
        """Guard that `register` holds a value like `value`, and return its proxy."""
        self._read_count += 1
        self.check_read_limit(0, register)
        if kind in _KINDS_WITHOUT_IDENTITY and not is_extended_value(value):
            if kind in (ValueKind.STATIC, ValueKind.TUPLE):
                self._value_registers.setdefault(id(value), (value, []))[1].append(register)
            return self._guard_new_value(kind, value, register)
        return self.guard_once(value, register, functools.partial(self._guard_new_value, kind))

    def guard_once(self, value: Any, register: int, make_proxy: Callable[[Any, int], Any]) -> Any:
        """An object has one proxy, so two paths that reach it must reach one object in later calls too."""
        if id(value) in self.sources:
            self.guard_aliasing(register, self.sources[id(value)][1], is_same=True)
            return self.proxies.get(id(value), value)
        self.sources[id(value)] = (value, register)
        try:
            self.proxies[id(value)] = make_proxy(value, register)
        except Exception:
            del self.sources[id(value)]
            raise
        return self.proxies[id(value)]

    def _guard_new_value(self, kind: ValueKind, value: Any, register: int) -> Any:
        guards = self.guards
        if kind in (ValueKind.DEFINITION, ValueKind.OPAQUE):
            self._identity_registers.add(register)
            guards.check(GuardOpcode.IS, register, value)
        elif kind is ValueKind.STATIC and (get_value := _find_value_getter(value)) is not None:
            guards.check(GuardOpcode.TYPE, register, type(value))
            guards.check(GuardOpcode.EQUAL, guards.compute(get_value, register), get_value(value))
        elif kind in (ValueKind.STATIC, ValueKind.VALUE_OBJECT):
            guards.check(GuardOpcode.EQUAL, register, value)
            for name in _UNCOMPARED_ATTRIBUTES.get(type(value), ()):
                guards.check(GuardOpcode.EQUAL, guards.attribute(register, name), getattr(value, name))
        elif kind not in (ValueKind.ARRAY, ValueKind.NUMPY_SCALAR):
            guards.check(GuardOpcode.TYPE, register, type(value))
        if kind is ValueKind.TUPLE:
            return self._guard_tuple(value, register)
        if kind is ValueKind.BOUND_METHOD and type(value) is BuiltinFunctionType:
            guards.check(GuardOpcode.EQUAL, guards.attribute(register, "__name__"), value.__name__)
        return self.make_proxy(kind, value, register)

    def _guard_tuple(self, value: tuple[Any, ...], register: int) -> Any:
        if self._depth >= MAX_DEPTH:
            name = self.guards.name_of(register)
            self.exceed_limit(f"{name} is nested more than {MAX_DEPTH} deep", "Flatten the structure.")
            return value
        self.guards.check(GuardOpcode.LENGTH, register, number=len(value))
        self.check_read_limit(len(value), register)
        self._depth += 1
        try:
            return self.make_proxy(ValueKind.TUPLE, value, register)
        finally:
            self._depth -= 1

    def guard_aliasing(self, first: int, second: int, is_same: bool) -> None:
        """Guard whether two registers hold one object."""
        if first != second:
            self.guards.check(GuardOpcode.SAME, first, is_same, second)

    def guard_identity(self, value: Any) -> Any:
        """Guard which object `value` is, if it has a source, and return the user's own."""
        original, register = self.sources.get(id(value), (value, None))
        if register is not None and register not in self._identity_registers:
            self._identity_registers.add(register)
            self.guards.check(GuardOpcode.IS, register, original)
        return original

    def guard_value_identity(self, value: Any) -> None:
        """Guard which object a string, number or tuple is, which its guard by value leaves open."""
        for register in self._value_registers.pop(id(value), (value, ()))[1]:
            self.guards.check(GuardOpcode.IS, register, value)

    def release_objects(self) -> None:
        """Drop the references to the user's objects, which would otherwise wait for the cycle collector."""
        for table in (self.sources, self.proxies, self._value_registers):
            table.clear()

    def guard_keys(self, mapping: Any, register: int) -> tuple[Any, ...]:
        """Guard and return the keys of a dict or a frozendict, in order."""
        if type(mapping) is FrozenDict:
            mapping, register = dict(mapping), self.guards.compute(dict, register)
        self.guards.check(GuardOpcode.KEYS, register, keys := tuple(dict.keys(mapping)))
        return keys

    def guard_function(self, function: FunctionType, register: int) -> None:
        for name in ("__code__", "__globals__"):
            part_register = self.guards.attribute(register, name, f".{name}")
            self.guards.check(GuardOpcode.IS, part_register, getattr(function, name))

    def fetch_cell(self, function_register: int, index: int) -> int:
        """The register of a cell of a function. The guard on its code implies that the cell exists."""
        if function_register not in self._closure_registers:
            self._closure_registers[function_register] = self.guards.attribute(
                function_register, "__closure__"
            )
        return self.guards.item(self._closure_registers[function_register], index)

    def fetch_namespace(self, namespace: dict[str, Any]) -> int:
        """The register of a module's globals. If a path reached them first, it must always reach them."""
        if id(namespace) not in self.sources:
            self.sources[id(namespace)] = (namespace, register := self.guards.constant(namespace))
            self._identity_registers.add(register)
        self.guard_identity(namespace)
        return self.sources[id(namespace)][1]

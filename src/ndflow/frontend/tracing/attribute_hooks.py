"""The names, attributes and values of converted code while it is traced.

An operation on an object that was there before the call goes to that object's overlay.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import operator
import threading
from collections.abc import Callable
from types import (
    CellType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.parameters import is_opened
from ndflow.frontend.guard_builder import STATIC_TYPES
from ndflow.frontend.tracing.copies import ContainerCopier
from ndflow.frontend.tracing.float_proxies import DynamicFloat, DynamicNumber, concretize_number
from ndflow.frontend.tracing.int_proxies import DynamicInt
from ndflow.frontend.tracing.kinds import get_instance_dict, is_record, is_value_class
from ndflow.frontend.tracing.output_specs import DynamicString
from ndflow.frontend.tracing.overlays import MappingOverlay
from ndflow.frontend.tracing.side_effects import SideEffectLog
from ndflow.frontend.tracing.state import GuardedState
from ndflow.frontend.tracing.tracer import TraceAborted
from ndflow.ir.guards import ABSENT
from ndflow.primitives.conversion import WeakArray, WeakScalar, as_array
from ndflow.semantics.language import FrozenDict, resolve_lazy_import, resolve_module_attribute
from ndflow.semantics.operators import COMPARISONS
from ndflow.transforms.conversion.callees import CONTAINERS, Conversion, identity
from ndflow.transforms.conversion.libraries import is_convertible, is_ndflow_class
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.conversion.operators import (
    BUILT_IN_TYPES,
    MISSING,
    SIMPLE_TYPES,
    is_plain_array,
    is_stored_or_method,
)
from ndflow.transforms.ownership import namespace_of, owns_class

#: The functions and constants of these packages are guarded by identity, and get no proxy.
_DEFINITION_PACKAGES = ("numpy", "ndflow", "math", "cmath", "operator", "itertools", "functools")
#: The assignable attributes of a class that `type` defines descriptors for.
_CLASS_DESCRIPTIONS = ("__name__", "__qualname__", "__module__", "__doc__")
SEQUENCES = (tuple, FrozenDict, *CONTAINERS)


def get_python_type(value: Any) -> type | None:
    """The type that the proxy of a run-time number or string represents. None for any other `value`."""
    if issubclass(type(value), (WeakScalar, WeakArray)):
        return value.python_type
    return value.__class__ if type(value) in (DynamicInt, DynamicString) else None


class _ComparisonProxy:
    """One of the user's objects as C code compares it, with its own methods running converted."""

    def __init__(self, scope: TracingAttributeHooks, value: Any) -> None:
        self.scope, self.value = scope, value

    def __hash__(self) -> int:
        return hash(self.scope.prepare_key(self.value))

    def compare(self, other: Any, symbol: str) -> Any:
        other = other.value if type(other) is _ComparisonProxy else other
        if symbol == "==" and self.scope.is_identical(self.value, other, False):
            return True
        return self.scope.prepare_condition(self.scope.binary(self.value, other, symbol))


for _symbol, _op in COMPARISONS.items():
    setattr(_ComparisonProxy, _op.forward, functools.partialmethod(_ComparisonProxy.compare, symbol=_symbol))


class TracingAttributeHooks(Conversion):
    def __init__(self, state: GuardedState, side_effects: SideEffectLog) -> None:
        super().__init__()
        self.state, self.side_effects, self.call_tracer = state, side_effects, state.call_tracer
        #: The code may handle an exception.
        self.catches = False
        #: The dataclasses whose instances one of ndflow's functions was given whole.
        self.unopened: set[type] = set()

    @property
    def is_tracing(self) -> bool:
        return self.call_tracer.is_observing

    def check_internal_error(self, value: Any) -> Any:
        if self.call_tracer.is_aborted:
            raise TraceAborted
        return super().check_internal_error(value)

    def is_tracked(self, array: Array) -> bool:
        return (self.is_tracing and not array._literal) or super().is_tracked(array)

    def call_in_guards(self, function: Callable[..., Any], *args: Any) -> Any:
        """The result of a call that only reads, which the guards make again before each replay."""
        if not self.is_tracing:
            return function(*args)
        guards, value = self.state.guards, function(*map(self.state.get_original, args))
        if args and id(args[0]) in self.state.sources:
            rest = args[1:]
            register = guards.compute(
                lambda first: function(first, *rest), self.state.sources[id(args[0])][1]
            )
        else:
            register = guards.compute(
                operator.call, guards.constant(functools.partial(function, *args), "a call")
            )
        return self.state.visit(value, register)

    def is_foreign(self, value: Any) -> bool:
        """Whether this is a library's object whose contents may differ from call to call."""
        cls = type(value)
        if issubclass(cls, np.ndarray) and not is_plain_array(value) and cls is not np.matrix:
            return id(value) in self.state.sources or cls is not np.ndarray or value.dtype.kind in "OV"
        if id(value) not in self.state.sources or issubclass(cls, (*SEQUENCES, Array)) or callable(value):
            return False
        return not (is_record(cls) or is_value_class(cls) or is_ndflow_class(cls) or cls is object)

    def _is_unfollowed(self, value: Any) -> bool:
        return (self.is_tracing and self.is_foreign(value)) or id(value) in self.tainted

    def find_rule(self, value: Any) -> Any:
        rule = super().find_rule(value)
        if rule is not None:
            self.state.guard_identity(value)
        return rule

    def concretize(self, value: Any) -> Any:
        return value.concretize() if type(value) is DynamicString else concretize_number(value)

    def specialize(self, value: Any) -> None:
        """Make the trace depend on all that C code could find in a value."""
        cls = type(value)
        if issubclass(cls, (Array, TracedFloat)):
            read(as_array(value), Use.DECISION)
        elif issubclass(cls, SEQUENCES) or is_record(cls):
            ContainerCopier(self.state, self._specialize_leaf, lambda _: True, makes_proxies=True)(value)
        else:
            self._specialize_leaf(value)

    def _specialize_leaf(self, value: Any) -> Any:
        if issubclass(type(value), (Array, TracedFloat)):
            self.specialize(value)
        elif self.is_foreign(value) or is_record(type(value)):
            self.reject_inspection(value)
        elif not is_value_class(type(value)):
            self.state.guard_identity(value)
        return self.concretize(value)

    def reject_inspection(self, value: Any) -> None:
        known = self.state.sources.get(id(value))
        name = "a value" if known is None else self.state.guards.name_of(known[1])
        self.call_tracer.fall_back(
            f"{name} is a {type(value).__name__}, whose contents may change unseen",
            "Pass its data as arrays of numbers, or use it outside the compiled function.",
        )

    def read_contents(self, value: Any) -> Any:
        overlay = self.state.get_overlay(value)
        return (
            self.state.get_original(value)
            if overlay is None and isinstance(value, CONTAINERS)
            else (value if overlay is None else overlay.materialize())
        )

    def prepare_mapping(self, value: Any) -> Any:
        if isinstance(value, dict) and not self.defines(value, "__iter__"):
            return self.read_contents(value)
        if not hasattr(type(value), "keys"):
            return value
        keys = self.prepare_iterable(self.resolve_callee(self.load_attribute(value, "keys"))())
        return {key: self.load_item(value, key) for key in keys}

    def prepare_comparand(self, value: Any) -> Any:
        return value if type(value) in SIMPLE_TYPES else self._make_copier(self._wrap_comparand)(value)

    def _make_copier(self, leaf: Callable[[Any], Any]) -> ContainerCopier:
        return ContainerCopier(self.state, leaf, makes_proxies=True)

    def _wrap_comparand(self, value: Any) -> Any:
        if type(value) is DynamicFloat and value != value:
            # Containers test identity before equality, which matters for NaN alone.
            return value.number_tracer.specialize_identity(value)
        if issubclass(type(value), (Array, WeakScalar, DynamicNumber)):
            return value
        if any(self.defines(value, op.forward) for op in COMPARISONS.values()):
            return _ComparisonProxy(self, value)
        if self.is_foreign(value) and type(value).__eq__ is not object.__eq__:
            self.reject_inspection(value)
        return (
            self.concretize(value)
            if is_value_class(type(value)) or type(value) is DynamicString
            else self.state.guard_identity(value)
        )

    def prepare_key(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, (*STATIC_TYPES, DynamicNumber)):
            return self.concretize(value)
        if issubclass(cls, tuple):
            return self._make_copier(self.prepare_key)(value)
        if self.defines(value, "__hash__"):
            self.specialize(value)
            return self.state.get_original(value)
        return value if issubclass(cls, Array) or is_value_class(cls) else self.state.guard_identity(value)

    def prepare_keys(self, container: Any) -> Any:
        if type(container) is set:
            return set(map(self.prepare_key, container))
        return {self.prepare_key(key): value for key, value in container.items()}

    def convert_arguments(self, value: Any) -> Any:
        return value if type(value) in SIMPLE_TYPES else self.make_argument_copier()(value)

    def make_argument_copier(self, is_numerical: bool = True) -> ContainerCopier:
        def opens(value: Any) -> bool:
            if hasattr(type(value), "__dataclass_fields__") and not is_opened(type(value)):
                self.unopened.add(type(value))
            return is_opened(type(value))

        return ContainerCopier(
            self.state, self._as_operand if is_numerical else identity, opens, makes_proxies=True
        )

    def _as_operand(self, value: Any) -> Any:
        cls = type(value)
        if cls is DynamicInt or cls is DynamicString:
            return self.concretize(value)
        if cls in BUILT_IN_TYPES or issubclass(cls, (Array, WeakScalar)):
            return value
        for name in ("__array__", "__index__", "__float__"):
            if self.defines(value, name):
                return self.convert_arguments(self.bind_special(value, name)())
        if self.defines(value, "__getitem__") and self.defines(value, "__len__"):
            return self.convert_arguments(list(self.prepare_iterable(value)))
        if self.is_foreign(value) and self.find_rule(value) is None:
            if any(hasattr(cls, name) for name in ("__getitem__", "__array__", "__next__")) and not hasattr(
                cls, "read"
            ):
                self.reject_inspection(value)
            self.state.guard_identity(value)
        return value

    # Names

    def load_global(self, namespace: dict[str, Any], name: str) -> Any:
        resolve_lazy_import(namespace, name)
        if not self.is_tracing:
            value = namespace.get(name, ABSENT)
        elif (value := self.state.get_global_overlay(namespace).load(name)) is ABSENT:
            value = self.state.get_global_overlay(_get_built_ins(namespace)).load_definition(name)
        return load_built_in(namespace, name) if value is ABSENT else value

    def store_global(self, new: Any, namespace: dict[str, Any], name: str) -> None:
        if self.is_tracing:
            self.state.get_global_overlay(namespace).put(name, new)
        else:
            namespace[name] = self.side_effects.convert_for_store(new)

    def delete_global(self, namespace: dict[str, Any], name: str) -> None:
        self.load_global(namespace, name)
        self.store_global(ABSENT, namespace, name) if self.is_tracing else namespace.pop(name)

    def load_cell(self, cell: CellType, name: str) -> Any:
        overlay = self.state.get_cell_overlay(cell)
        if overlay is None:
            return load_cell(cell, name)
        value = overlay.load(name)
        return load_cell(CellType(), name) if value is ABSENT else value

    def store_cell(self, new: Any, cell: CellType, name: str) -> None:
        if (overlay := self.state.get_cell_overlay(cell)) is not None:
            overlay.put(name, new)
        elif new is ABSENT:
            del cell.cell_contents
        else:
            cell.cell_contents = self._convert_for_store(new)

    def delete_cell(self, cell: CellType, name: str) -> None:
        self.load_cell(cell, name)
        self.store_cell(ABSENT, cell, name)

    def _convert_for_store(self, new: Any) -> Any:
        """Once the trace is dropped, stores reach the user's objects at once."""
        return new if self.is_tracing else self.side_effects.convert_for_store(new)

    def import_from(self, module: Any, name: str) -> Any:
        return self.load_attribute(module, name)

    # Attributes

    def lookup(self, cls: type, name: str, start: int = 0) -> Any:
        for base in cls.__mro__[start:]:
            if base in self.state.made_classes:
                if name in vars(base):
                    return vars(base)[name]
            elif self.is_tracing and owns_class(base):
                if (member := self.state.get_class_overlay(base).load(name)) is not ABSENT:
                    return member
            elif (member := base.__dict__.get(name, MISSING)) is not MISSING:
                is_data = self.is_tracing and isinstance(member, (*CONTAINERS, np.ndarray))
                return self.state.constant(member, name) if is_data else member
        return MISSING

    def load_attribute(self, value: Any, name: str) -> Any:
        cls = type(value)
        if cls is Array or (cls is MethodType and id(value) not in self.state.sources):
            return getattr(value, name)
        if not self.state.has_source(value) or not is_stored_or_method(cls, name) or issubclass(cls, Array):
            return self._load_attribute(value, name)
        found = self.state.loaded.setdefault(name, {})
        if id(value) not in found:
            found[id(value)] = self._load_attribute(value, name)
        return found[id(value)]

    def _load_attribute(self, value: Any, name: str) -> Any:
        cls = type(value)
        if (python_type := get_python_type(value)) is not None:
            getattr(python_type(), name)  # raises for an attribute that only the proxy has
            if name == "__class__":
                return python_type
            if cls is DynamicString or cls is DynamicInt:
                return getattr(self.concretize(value), name)
        if issubclass(cls, enum.Enum) and self.is_tracing:
            is_value = name == "value" and self.lookup(cls, name) is vars(enum.Enum)[name]
            return self.look_up_attribute(value, "_value_" if is_value else name)
        if issubclass(cls, type) and self.is_tracing and owns_class(value):
            if name == "__dict__":
                return MappingProxyType(self.state.get_class_overlay(value).materialize())
            if name in _CLASS_DESCRIPTIONS and value not in self.state.made_classes:
                return self.call_in_guards(getattr, value, name)
        if issubclass(cls, ModuleType):
            return self._load_module_attribute(value, name)
        if self.is_tracing and self.is_foreign(value) and issubclass(cls, np.ndarray):
            self.reject_inspection(value)
        if not self.state.has_source(value):
            return super().load_attribute(
                value if issubclass(cls, Array) else self.state.get_original(value), name
            )
        if issubclass(cls, Array) and name in (get_instance_dict(value) or ()) and name[0] != "_":
            return self.load_instance_attribute(value, name)
        if (
            issubclass(cls, (Array, tuple, FrozenDict))
            or (is_ndflow_class(cls) and not callable(value))
            or is_value_class(cls)
        ):
            return super().load_attribute(value, name)
        if not issubclass(cls, threading.local):
            try:
                return self.look_up_attribute(value, name)
            except AttributeError:
                if is_record(cls) or issubclass(cls, CONTAINERS):
                    raise
        found = self.call_in_guards(getattr, value, name, ABSENT)
        return getattr(value, name) if found is ABSENT else found

    def look_up_attribute(self, value: Any, name: str) -> Any:
        try:
            return super().look_up_attribute(value, name)
        except AttributeError:
            # A class can gain `name` and keep its attribute count, which is all that `lookup` guards.
            classes = (value if issubclass(type(value), type) else type(value)).__mro__
            for base in filter(owns_class, classes) if self.is_tracing else ():
                if base not in self.state.made_classes:
                    self.state.get_class_overlay(base).guard_keys()
            raise

    def _load_module_attribute(self, module: ModuleType, name: str) -> Any:
        namespace = namespace_of(module)
        if not self.is_tracing:
            return getattr(module, name)
        resolve_module_attribute(module, namespace, name)
        overlay = self.state.get_global_overlay(namespace)
        if name != "__dict__" and str(namespace.get("__name__")).partition(".")[0] in _DEFINITION_PACKAGES:
            if name not in namespace:
                hasattr(module, name)  # the module's `__getattr__` may add it to `namespace`
            return getattr(module, name) if (value := overlay.load_definition(name)) is ABSENT else value
        if (value := namespace if name == "__dict__" else overlay.load(name)) is not ABSENT:
            return value
        if is_convertible(lazy := overlay.load("__getattr__")):
            return self.resolve_callee(lazy)(name)
        return self.call_in_guards(getattr, module, name) if hasattr(module, name) else getattr(module, name)

    def load_instance_attribute(self, value: Any, name: str) -> Any:
        overlay = self.state.get_attribute_overlay(value) if self._has_guarded_attributes(value) else None
        if overlay is None:
            return super().load_instance_attribute(value, name)
        is_enum_value = name == "_value_" and issubclass(type(value), enum.Enum)
        found = overlay.load_definition(name) if is_enum_value else overlay.load(name)
        return MISSING if found is ABSENT else found

    def _has_guarded_attributes(self, value: Any) -> bool:
        return self.state.has_source(value) or (self.is_tracing and issubclass(type(value), enum.Enum))

    def load_missing_attribute(self, value: Any, name: str) -> Any:
        # The object itself may still have what the call has deleted.
        raise AttributeError(
            f"{type(value).__name__!r} object has no attribute {name!r}", name=name, obj=value
        )

    def bind_member(self, member: Any, instance: Any, cls: type) -> Any:
        kind = type(member)
        has_attributes = not issubclass(cls, Array) and (cls.__dictoffset__ or not issubclass(cls, tuple))
        if not (has_attributes and self._has_guarded_attributes(instance)):
            return super().bind_member(member, instance, cls)
        if kind in (MemberDescriptorType, GetSetDescriptorType) and member.__name__ != "__class__":
            if (
                member.__name__ == "__dict__"
                and (overlay := self.state.get_attribute_overlay(instance)) is not None
            ):
                return overlay.container
            found = self.state.get_slot_overlay(instance).load(member.__name__)
            return self.load_missing_attribute(instance, member.__name__) if found is ABSENT else found
        if issubclass(kind, property) and member.fget is not None and not is_convertible(member.fget):
            if (overlay := self.state.get_attribute_overlay(instance)) is not None and overlay.is_changed:
                self.reject_inspection(instance)
            return self.call_in_guards(member.fget, instance)
        return super().bind_member(member, instance, cls)

    def delete_attribute(self, value: Any, name: str) -> None:
        self.store_attribute(MISSING, value, name)

    def store_instance_attribute(self, new: Any, value: Any, name: str, store: Callable[..., None]) -> None:
        cls, state = type(value), self.state
        overlay: MappingOverlay | None = None
        if not self.is_tracing:
            return super().store_instance_attribute(
                self._convert_for_store(new), state.get_original(value), name, store
            )
        if issubclass(cls, type) and value in state.made_classes:
            return super().store_instance_attribute(new, value, name, store)
        if issubclass(cls, type) and owns_class(value):
            overlay = state.get_class_overlay(value)
        elif issubclass(cls, (ModuleType, enum.Enum)):
            overlay = state.get_attribute_overlay(value)
        elif not (state.has_source(value) or issubclass(cls, type)) or issubclass(cls, Array):
            return super().store_instance_attribute(
                self.convert_arguments(new) if cls is Array else new, value, name, store
            )
        elif type(self.lookup(cls, name)) is MemberDescriptorType and is_record(cls):
            overlay = state.get_slot_overlay(value)
        elif (is_record(cls) or callable(value)) and not issubclass(cls, type):
            overlay = (
                None
                if hasattr(type(self.lookup(cls, name)), "__set__")
                else state.get_attribute_overlay(value)
            )
        if overlay is None or (new is MISSING and overlay.load(name) is ABSENT):
            return super().store_instance_attribute(
                new, value, name, self._wrap_opaque_method(store, value, name)
            )
        return overlay.put(name, ABSENT if new is MISSING else new)


def _get_built_ins(namespace: dict[str, Any]) -> dict[str, Any]:
    built_ins = namespace["__builtins__"]
    return built_ins if isinstance(built_ins, dict) else vars(built_ins)


def load_built_in(namespace: dict[str, Any], name: str) -> Any:
    value = _get_built_ins(namespace).get(name, ABSENT)
    if value is ABSENT:
        raise NameError(f"name {name!r} is not defined", name=name)
    return value


def load_cell(cell: CellType, name: str) -> Any:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    raise NameError(
        f"cannot access free variable {name!r} where it is not associated with a value", name=name
    )

"""The subscripts, operators and strings of converted code while it is traced."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.frontend.tracing.attribute_hooks import SEQUENCES, TracingAttributeHooks, get_python_type
from ndflow.frontend.tracing.copies import read_fields
from ndflow.frontend.tracing.float_proxies import DynamicNumber, concretize_number
from ndflow.frontend.tracing.int_proxies import DynamicInt
from ndflow.frontend.tracing.kinds import is_record
from ndflow.frontend.tracing.output_specs import DynamicString
from ndflow.frontend.tracing.overlays import CollectionOverlay, MappingOverlay
from ndflow.ir.guards import ABSENT
from ndflow.semantics.language import FrozenDict
from ndflow.semantics.operators import COMPARISONS, Operator
from ndflow.transforms.conversion.callees import CONTAINERS, apply_format, identity
from ndflow.transforms.conversion.libraries import get_full_name, is_ndflow_class, numpy_counterpart
from ndflow.transforms.conversion.operators import MISSING, SIMPLE_TYPES, is_plain_array
from ndflow.transforms.ownership import owns_class


class TracingOperatorHooks(TracingAttributeHooks):
    def _convert_index(self, key: Any) -> Any:
        if type(key) is tuple:
            return tuple(map(self._convert_index, key))
        if type(key) is slice:
            return slice(
                concretize_number(key.start), concretize_number(key.stop), concretize_number(key.step)
            )
        return key.as_index() if type(key) is DynamicInt else self.convert_arguments(key)

    def load_item(self, container: Any, key: Any) -> Any:
        cls = type(container)
        if issubclass(cls, Array) or is_plain_array(container):
            return super().load_item(container, self._convert_index(key))
        if cls is DynamicString:
            return container.concretize()[key]
        if cls is FrozenDict:
            return container[self.prepare_key(key)]
        if self.defines(container, "__getitem__"):
            return super().load_item(container, key)
        if issubclass(cls, CONTAINERS):
            return self.load_container_item(container, key)
        if container is os.environ:
            found = self.call_in_guards(os.environ.get, self.concretize(key))
            return container[key] if found is None else found
        if numpy_counterpart(container) is None:
            key = self.convert_arguments(key)
        return super().load_item(container, key)

    def load_container_item(self, container: Any, key: Any) -> Any:
        """What the `__getitem__` of a built-in container gives."""
        overlay, container = self.state.get_overlay(container), self.state.get_original(container)
        if not isinstance(container, dict):
            key = operator.index(self.convert_arguments(key)) if type(key) is not slice else key
            if overlay is None:
                return (list if isinstance(container, list) else type(container)).__getitem__(container, key)
            return overlay.materialize()[key] if type(key) is slice else overlay.item(key)
        key = self.prepare_key(key)
        if (
            found := dict.get(container, key, ABSENT) if overlay is None else overlay.load(key)
        ) is not ABSENT:
            return found
        if isinstance(container, defaultdict) and not self.defines(container, "__missing__"):
            if (factory := self.load_attribute(container, "default_factory")) is not None:
                self.store_item(found := self.resolve_callee(factory)(), container, key)
                return found
        elif hasattr(type(container), "__missing__"):
            return self.bind_special(container, "__missing__")(key)
        raise KeyError(key)

    def store_item(self, new: Any, container: Any, key: Any) -> None:
        cls = type(container)
        if issubclass(cls, CONTAINERS) and not self.defines(
            container, "__delitem__" if new is MISSING else "__setitem__"
        ):
            return self.store_container_item(new, container, key)
        if issubclass(cls, (Array, np.ndarray)):
            new, key = self.convert_arguments(new), self._convert_index(key)
        elif is_ndflow_class(cls):
            new, key = self.convert_arguments((new, key))
        if self.is_tracing and issubclass(cls, np.ndarray) and not is_plain_array(container):
            self.reject_inspection(container)
        return super().store_item(new, container, key)

    def delete_item(self, container: Any, key: Any) -> None:
        self.store_item(MISSING, container, key)

    def store_container_item(self, new: Any, container: Any, key: Any) -> Any:
        overlay, container = self.state.get_overlay(container), self.state.get_original(container)
        if isinstance(container, dict):
            key = self.prepare_key(key)
            if (
                new is MISSING
                and (dict.get(container, key, ABSENT) if overlay is None else overlay.load(key)) is ABSENT
            ):
                raise KeyError(key)
            value = ABSENT if new is MISSING else new
            if overlay is None:
                return MappingOverlay.store(container, key, self._convert_for_store(value))
            return overlay.put(key, value)
        items = container if overlay is None else overlay.materialize()
        base: Any = deque if isinstance(items, deque) else list if isinstance(items, list) else operator
        if new is MISSING:
            return base.__delitem__(items, key)
        new = self.prepare_iterable(new) if type(key) is slice else new
        return base.__setitem__(items, key, self._convert_for_store(new) if overlay is None else new)

    def get_length(self, value: Any) -> Any:
        if type(value) in (Array, tuple):
            return len(value)
        overlay = self.state.get_overlay(value)
        if overlay is not None:
            return overlay.get_length() if type(overlay) is CollectionOverlay else len(overlay.materialize())
        if self._is_unfollowed(value):
            return self._wrap_opaque_method(len, value, "__len__")(value)
        return len(self.concretize(value) if type(value) is DynamicString else self.read_contents(value))

    def contains(self, item: Any, container: Any, is_inverted: bool) -> bool:
        if not self.defines(container, "__contains__"):
            if isinstance(container, dict):
                overlay, key = self.state.get_overlay(container), self.prepare_key(item)
                found = (
                    dict.get(self.read_contents(container), key, ABSENT)
                    if overlay is None
                    else overlay.load(key)
                )
                return (found is not ABSENT) != is_inverted
            if isinstance(container, (set, frozenset, FrozenDict)):
                return (self.prepare_key(item) in self.read_contents(container)) != is_inverted
            if container is os.environ:
                return (self.call_in_guards(os.environ.get, self.concretize(item)) is not None) != is_inverted
            if self._is_unfollowed(container):
                return (
                    self._wrap_opaque_method(operator.contains, container, "__contains__")(container, item)
                    != is_inverted
                )
            item = self.concretize(item) if type(container) is range else item
        return super().contains(item, container, is_inverted)

    def prepare_condition(self, value: Any) -> Any:
        cls = type(value)
        if cls in SIMPLE_TYPES:
            return value
        if self.defines(value, "__bool__"):
            return self.bind_special(value, "__bool__")()
        if not hasattr(cls, "__bool__") and self.defines(value, "__len__"):
            return self.bind_special(value, "__len__")()
        if type(overlay := self.state.get_overlay(value)) is CollectionOverlay:
            return not overlay.is_empty()
        if self._is_unfollowed(value) and (hasattr(cls, "__bool__") or hasattr(cls, "__len__")):
            return self._wrap_opaque_method(bool, value, "__bool__")(value)
        return self.concretize(value) if cls is DynamicString else self.read_contents(value)

    def prepare_iterable(self, value: Any) -> Any:
        if type(value) is DynamicString:
            return value.concretize()
        if isinstance(value, CONTAINERS) and not self.defines(value, "__iter__"):
            return self.read_contents(value)
        if self.is_tracing and self.is_foreign(value) and not self.defines(value, "__iter__"):
            self.reject_inspection(value)
        return super().prepare_iterable(value)

    def prepare_subject(self, value: Any) -> Any:
        if is_record(type(value)) and self.state.has_source(value) and not isinstance(value, SEQUENCES):
            read_fields(self.state, value)
            return self._make_copier(identity).copy_shallow(value, identity)
        if self.is_tracing and self.is_foreign(value):
            self.reject_inspection(value)
        return self.read_contents(self.concretize(value))

    def prepare_manager(self, value: Any) -> Any:
        self.catches |= type(value) is contextlib.suppress or (
            owns_class(type(value)) and self.defines(value, "__exit__")
        )
        if self.is_tracing and self.is_foreign(value):
            self.call_tracer.fall_back(
                f"it enters a {get_full_name(type(value))}, which ndflow cannot follow",
                "Put the `with` statement around the call.",
            )
        return super().prepare_manager(value)

    # Operators

    def is_identical(self, left: Any, right: Any, is_inverted: bool) -> bool:
        if type(left) is bool or type(right) is bool:
            left, right = (bool(x) if get_python_type(x) is bool else x for x in (left, right))
        known = self.state.sources
        a, b = known.get(id(left)), known.get(id(right))
        if a is not None and b is not None:
            self.state.guard_aliasing(a[1], b[1], a[0] is b[0])
            return (a[0] is b[0]) != is_inverted
        if issubclass(type(left), DynamicNumber) or issubclass(type(right), DynamicNumber):
            return self._is_same_number(left, right) != is_inverted
        if type(left) is type(right) and self.is_tracing and _may_be_identical(left, right):
            self.state.guard_value_identity(left)
            self.state.guard_value_identity(right)
        if type(left) is type(right) and callable(left):
            left, right = self.state.guard_identity(left), self.state.guard_identity(right)
        return super().is_identical(left, right, is_inverted)

    def _is_same_number(self, left: Any, right: Any) -> bool:
        """`left is right`, where at least one is a run-time number."""
        if not (_is_number(left) and _is_number(right) and left.__class__ is right.__class__):
            return False
        for operand in (left, right) if self.is_tracing else ():
            self.state.guard_value_identity(operand)
        return self.state.number_tracer.compare_identity(left, right)

    def built_in_binary(self, left: Any, right: Any, op: Operator) -> Any:
        a, b, name = left, right, op.forward
        if isinstance(a, str) and (
            name == "__mod__" or (name == "__add__" and DynamicString in (type(a), type(b)))
        ):
            return self.format_text(op.function, a, b)
        if not (_is_number(a) and _is_number(b)):
            a, b = [
                x.to_operand_for(other, name)
                if type(x) is DynamicInt
                else x.concretize()
                if type(x) is DynamicString
                else x
                for x, other in ((a, b), (b, a))
            ]
        if type(a) in SIMPLE_TYPES and type(b) in SIMPLE_TYPES:
            return op.function(a, b)
        has_arrays = any(issubclass(type(item), (Array, np.ndarray)) for item in (a, b))
        if has_arrays and not (op.in_place and isinstance(a, CONTAINERS)):
            result = super().built_in_binary(
                operand := self.convert_arguments(a), self.convert_arguments(b), op
            )
            return left if result is operand and op.in_place else result
        if op in COMPARISONS.values():
            if name in ("__eq__", "__ne__") and type(a).__eq__ is type(b).__eq__ is object.__eq__:
                return self.is_identical(a, b, name == "__ne__")
            return super().built_in_binary(self.prepare_comparand(a), self.prepare_comparand(b), op)
        if op.in_place and isinstance(a, CONTAINERS) and hasattr(a, op.in_place):
            self.resolve_callee(getattr(a, op.in_place))(b)
            return left
        if isinstance(a, CONTAINERS) or isinstance(b, CONTAINERS):
            a, b = [
                self._make_copier(identity).copy_shallow(x, identity) if isinstance(x, CONTAINERS) else x
                for x in (a, b)
            ]
        return super().built_in_binary(a, b, op)

    # Strings

    def format_text(self, function: Callable[..., Any], *values: Any) -> Any:
        if not self.is_tracing:
            return super().format_text(function, *self._make_copier(self.concretize)(values))
        return self.record_text(self.side_effects.format_text(function, values, self.specialize), values)

    def format_value(self, value: Any, specification: str, conversion: Callable[[Any], str] | None) -> Any:
        if type(value) in (str, int) and type(specification) is str:
            return super().format_value(value, specification, conversion)
        if conversion is None and self.defines(value, "__format__"):
            return self.bind_special(value, "__format__")(specification)
        if conversion is str or (conversion is None and type(value).__format__ is object.__format__):
            name = "__repr__" if type(value).__str__ is object.__str__ else "__str__"
        else:
            name = "__repr__" if conversion is repr else ""
        if self.defines(value, name) and not specification:
            return self.bind_special(value, name)()
        return self.format_text(functools.partial(apply_format, conversion=conversion), value, specification)

    def join_strings(self, parts: tuple[str, ...]) -> str:
        return (
            self.format_text(_join_strings, *parts) if DynamicString in map(type, parts) else "".join(parts)
        )


def _join_strings(*parts: str) -> str:
    return "".join(parts)


def _may_be_identical(left: Any, right: Any) -> bool:
    """Whether guards by value leave `left is right` open, for two operands of one type."""
    cls = type(left)
    if cls in (int, str, bytes):
        return left == right
    return cls in (float, complex, frozenset, range, slice) or issubclass(cls, tuple)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, bool) or issubclass(type(value), DynamicNumber)

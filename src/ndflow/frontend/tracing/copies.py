"""Copies of the user's containers for code that is not converted, and so would not report what it reads."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

from ndflow.frontend.guard_builder import MAX_DEPTH
from ndflow.frontend.tracing.kinds import is_record, list_slots, make_tuple
from ndflow.frontend.tracing.output_specs import can_be_built, get_parts
from ndflow.frontend.tracing.overlays import MappingOverlay, get_dict_items, replace_contents
from ndflow.frontend.tracing.state import GuardedState
from ndflow.ir.guards import ABSENT
from ndflow.semantics.language import FrozenDict
from ndflow.transforms.conversion.callees import CONTAINERS
from ndflow.transforms.conversion.opaque import map_container
from ndflow.transforms.ownership import owns_class


def read_fields(state: GuardedState, value: Any) -> dict[str, Any]:
    """Every attribute of an object, as the traced code would find it."""
    if not state.has_source(value):
        return (
            (get_parts(value) or {}) if not isinstance(value, CONTAINERS) else getattr(value, "__dict__", {})
        )
    overlay = state.get_attribute_overlay(value)
    slots = {name: state.get_slot_overlay(value).load(name) for name in list_slots(type(value))}
    return (overlay.materialize() if overlay else {}) | {
        name: item for name, item in slots.items() if item is not ABSENT
    }


def _flatten_items(container: Any) -> list[Any]:
    return (
        [part for pair in get_dict_items(container) for part in pair]
        if isinstance(container, dict)
        else [*container]
    )


class ContainerCopier:
    """Copies nested containers, and the objects whose class `opens`, with `leaf` applied to the rest.

    If `makes_proxies`, a copy is a proxy of its original, and what needs no change is not copied.
    """

    def __init__(
        self,
        state: GuardedState,
        leaf: Callable[[Any], Any],
        opens: Callable[[Any], bool] = lambda _: False,
        makes_proxies: bool = False,
    ) -> None:
        self._state, self._leaf, self._opens, self._makes_proxies = state, leaf, opens, makes_proxies
        self._made: dict[int, Any] = {}
        #: Each container that was copied, its copy, and the items that the copy began with.
        self._exports: list[tuple[Any, Any, list[Any]]] = []

    def __call__(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if cls is FrozenDict:
            return map_container(lambda item: self(item, depth + 1), value)
        is_object = not issubclass(cls, (tuple, *CONTAINERS))
        if is_object and not (is_record(cls) and self._opens(value) and can_be_built(cls)):
            return self._leaf(value)
        if depth > MAX_DEPTH:
            self._state.call_tracer.fall_back(
                f"it reads a {cls.__name__} nested over {MAX_DEPTH} deep", "Flatten it."
            )
            return value
        if issubclass(cls, tuple):
            items = [self(item, depth + 1) for item in tuple.__iter__(value)]
            if cls.__dictoffset__ and (fields := self._read_tuple_attributes(value)):
                created = make_tuple(cls, items)
                vars(created).update({name: self(item, depth + 1) for name, item in fields.items()})
                return created
            return value if all(map(operator.is_, items, value)) else make_tuple(cls, items)
        key = id(self._state.get_original(value))
        if key not in self._made:
            self._made[key] = value
            self._made[key] = self.copy_shallow(value, lambda part: self(part, depth + 1))
        elif self._made[key] is value and not self._makes_proxies:
            # Its copy is unfinished, so the copy would hold the original.
            self._state.call_tracer.fall_back(
                f"it copies or shows a {cls.__name__} that holds itself", "Do that outside the function."
            )
        return self._made[key]

    def _read_tuple_attributes(self, value: Any) -> dict[str, Any]:
        return read_fields(self._state, value) if self._state.has_source(value) else vars(value)

    def copy_shallow(self, value: Any, function: Callable[[Any], Any]) -> Any:
        state, has_source = self._state, self._state.has_source(value)
        value = state.get_original(value)
        cls, overlay = type(value), state.get_overlay(value)
        is_container = issubclass(cls, CONTAINERS)
        contents = () if not is_container else value if overlay is None else overlay.materialize()
        fields = read_fields(state, value) if not is_container or owns_class(cls) else {}
        before = [
            *(_flatten_items(contents)[1::2] if isinstance(contents, dict) else contents),
            *fields.values(),
        ]
        after = before if isinstance(contents, set) else list(map(function, before))
        if self._makes_proxies and not has_source and all(map(operator.is_, before, after)):
            return value
        created = _allocate_instance(cls)
        items = after[: len(after) - len(fields)]
        if isinstance(created, dict):
            for key, item in zip(_flatten_items(contents)[::2], items, strict=True):
                MappingOverlay.store(created, key, item)
            if isinstance(created, defaultdict):
                created.default_factory = value.default_factory
        elif isinstance(created, deque):
            deque.__init__(created, items, contents.maxlen)  # type: ignore[union-attr]
        elif is_container:
            replace_contents(created, None, items)
        for name, item in zip(fields, after[len(items) :], strict=True):
            object.__setattr__(created, name, item)
        if is_container:
            self._exports.append((value, created, _flatten_items(created)))
        return state.add_alias(created, value) if self._makes_proxies and has_source else created

    def write_back(self) -> None:
        """Repeat on the originals what has been done to the copies of containers."""
        for original, created, before in self._exports:
            if len(after := _flatten_items(created)) == len(before) and all(map(operator.is_, after, before)):
                continue
            if (overlay := self._state.get_overlay(original)) is not None:
                overlay.assign(created)
            elif isinstance(original, dict):
                original.clear()
                original.update(created)
            else:
                replace_contents(original, None, after)


def _allocate_instance(cls: Any) -> Any:
    base: Any = next(item for item in cls.__mro__ if not owns_class(item) and "__new__" in vars(item))
    return (dict if base is OrderedDict else base).__new__(cls)

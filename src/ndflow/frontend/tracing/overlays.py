"""Overlays: the user's mutable containers, as a traced call sees them.

A read is fetched and guarded when it is first made. A write stays in the overlay, where later reads find it,
and reaches the user's object only when the call is over.
"""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ndflow.core.array import Array
from ndflow.frontend.guard_builder import ValueKind, classify_value, get_stored_attribute
from ndflow.frontend.tracing.kinds import is_record
from ndflow.frontend.tracing.proxy_builder import MAX_FLOAT_ITEMS, ProxyBuilder
from ndflow.ir.guards import ABSENT, GuardOpcode
from ndflow.semantics.language import FrozenDict
from ndflow.transforms.conversion.opaque import is_users_callable

_BASES = frozenset({list, dict, set, deque, OrderedDict})


class Mutation(NamedTuple):
    """`apply(container, key, value)` makes it. The value is as the traced code has it."""

    apply: Callable[[Any, Any, Any], None]
    container: Any
    register: int
    key: Any
    value: Any
    old: Any = None


def _get_base_class(container: Any) -> Any:
    """A subclass may give its own meaning to a method, and that has run already."""
    cls = type(container)
    return cls if cls in _BASES else next(item for item in cls.__mro__ if item in _BASES)


def get_dict_items(container: Any) -> Any:
    """The pairs of a dict. An `OrderedDict` keeps their order apart from the dict that it is."""
    return _get_base_class(container).items(container)


def call_method(container: Any, name: str, args: Any) -> None:
    getattr(_get_base_class(container), name)(container, *args)


def replace_contents(container: Any, key: None, items: Any) -> None:
    base = _get_base_class(container)
    base.clear(container)
    (base.update if base is set else base.extend)(container, items)


class MappingOverlay:
    """A dict, such as the globals or the attributes of an object. Subclasses are the other keyed kinds."""

    def __init__(self, state: ProxyBuilder, container: Any, register: int, text: str = "") -> None:
        self.state, self.container, self.register = state, container, register
        #: What the code has for each key that it has read or written.
        self._seen: dict[Any, Any] = {}
        #: The keys that it has written, in order, each with whether it was deleted on the way.
        self._written: dict[Any, bool] = {}
        self._shadow: dict[Any, Any] | None = None
        self._text = text

    def get_original(self, key: Any) -> Any:
        return dict.get(self.container, key, ABSENT)

    def fetch(self, key: Any) -> int:
        return self.state.guards.item(self.register, key, self._text and self._text.format(key))

    @staticmethod
    def store(container: Any, key: Any, value: Any) -> None:
        if value is not ABSENT:
            _get_base_class(container).__setitem__(container, key, value)
        elif dict.__contains__(container, key):
            _get_base_class(container).__delitem__(container, key)

    def load(self, key: Any) -> Any:
        if key not in self._seen:
            value = self.get_original(key)
            counts = key in self.state.counter_keys or (bool(self._text) and key in self.state.assigned)
            self._seen[key] = self.state.visit(value, self.fetch(key), counts=counts)
        return self._seen[key]

    def load_definition(self, key: Any) -> Any:
        """`load` for a key that rarely changes: a library's function or a constant gets no proxy."""
        if key not in self._seen and _is_definition(value := self.get_original(key)):
            self.state.guards.check(GuardOpcode.IS, self.fetch(key), value)
            self._seen[key] = value
        return self.load(key)

    def put(self, key: Any, value: Any) -> None:
        """`value` is `ABSENT` for a deletion."""
        if type(self._seen.get(key)) is int and type(value) is int and value != self._seen[key]:
            self.state.counter_keys.add(key)
        self.state.loaded.pop(key, None)
        is_new = self._seen.get(key) is ABSENT
        was_deleted = self._written.pop(key, False) if is_new else self._written.get(key, False)
        self._seen[key], self._written[key] = value, was_deleted or value is ABSENT
        if self._shadow is not None:
            MappingOverlay.store(self._shadow, key, value)

    @property
    def is_changed(self) -> bool:
        return bool(self._written)

    def guard_keys(self) -> tuple[Any, ...]:
        guards, keys = self.state.guards, self.state.guard_keys(self.container, self.register)
        if isinstance(self.container, OrderedDict):
            keys = _get_key_order(self.container)
            guards.check(GuardOpcode.EQUAL, guards.compute(_get_key_order, self.register), keys)
        return keys

    def materialize(self) -> dict[Any, Any]:
        """A dict with what the code would find. It follows later writes."""
        if self._shadow is None:
            state, keys = self.state, self.guard_keys()
            state.check_read_limit(len(keys), self.register)
            state.guard_constants(keys, self.register, "a key")
            shadow = {key: self.load(key) for key in keys if not self._written.get(key)}
            shadow |= {key: self._seen[key] for key in self._written if self._seen[key] is not ABSENT}
            self._shadow = (
                state.add_alias(shadow, self.container) if id(self.container) in state.sources else shadow
            )
        return self._shadow

    def assign(self, contents: dict[Any, Any]) -> None:
        """Take over what a library has done to a copy."""
        shadow = self.materialize()
        is_in_order = all(map(operator.is_, contents, [key for key in shadow if key in contents]))
        for key in [key for key in shadow if key not in contents or not is_in_order]:
            self.put(key, ABSENT)
        for key, value in get_dict_items(contents):
            if shadow.get(key, ABSENT) is not value:
                self.put(key, value)

    def list_mutations(self) -> Iterator[Mutation]:
        for key, was_deleted in self._written.items():
            value = self._seen[key]
            if was_deleted and value is not ABSENT:
                yield Mutation(self.store, self.container, self.register, key, ABSENT)
            yield Mutation(self.store, self.container, self.register, key, value, self.get_original(key))


def _is_definition(value: Any) -> bool:
    """Whether the identity of `value` determines all that traced code can read from it."""
    cls = type(value)
    has_parts = issubclass(cls, (*_BASES, tuple, FrozenDict, np.ndarray, Array, functools.partial))
    return not (has_parts or is_record(cls) or is_users_callable(value)) and (
        callable(value) or classify_value(value) is not ValueKind.OBJECT
    )


def _get_key_order(ordered: Any) -> tuple[Any, ...]:
    return tuple(OrderedDict.keys(ordered))


class AttributeOverlay(MappingOverlay):
    """The slots of an object, the contents of a cell, or the parts of a function."""

    def get_original(self, key: Any) -> Any:
        return get_stored_attribute(self.container, key)

    def fetch(self, key: Any) -> int:
        return self.state.guards.attribute(self.register, key, self._text.format(key))

    @staticmethod
    def store(container: Any, key: Any, value: Any) -> None:
        if value is not ABSENT:
            object.__setattr__(container, key, value)
        elif hasattr(container, key):
            object.__delattr__(container, key)


class CellOverlay(AttributeOverlay):
    """Its one key is the variable's name."""

    def get_original(self, key: Any) -> Any:
        return super().get_original("cell_contents")

    def fetch(self, key: Any) -> int:
        guards = self.state.guards
        return guards.alias(guards.attribute(self.register, "cell_contents"), key)

    @staticmethod
    def store(container: Any, key: Any, value: Any) -> None:
        if value is ABSENT:
            del container.cell_contents
        else:
            container.cell_contents = value


class ClassOverlay(MappingOverlay):
    """The attributes of one class, without those that it inherits."""

    def __init__(self, state: ProxyBuilder, cls: type) -> None:
        super().__init__(state, cls, state.guards.constant(cls), ".{}")
        self._namespace = state.guards.constant(vars(cls), cls.__name__)
        self._keys: tuple[Any, ...] | None = None
        # This one check stands for every name that the class lacks.
        state.guards.check(GuardOpcode.LENGTH, self._namespace, number=len(vars(cls)))

    def get_original(self, key: Any) -> Any:
        return vars(self.container).get(key, ABSENT)

    def fetch(self, key: Any) -> int:
        return self.state.guards.item(self._namespace, key, f".{key}")

    def guard_keys(self) -> tuple[Any, ...]:
        if self._keys is None:
            guards, self._keys = self.state.guards, tuple(vars(self.container))
            guards.check(GuardOpcode.EQUAL, guards.compute(tuple, self._namespace), self._keys)
        return self._keys

    def load(self, key: Any) -> Any:
        return super().load(key) if key in self._seen or key in vars(self.container) else ABSENT

    @staticmethod
    def store(container: Any, key: Any, value: Any) -> None:
        if value is not ABSENT:
            type.__setattr__(container, key, value)
        elif key in vars(container):
            type.__delattr__(container, key)


class CollectionOverlay:
    """A list, deque or set. Code that only adds to it, or looks at an end, does not depend on its length."""

    def __init__(self, state: ProxyBuilder, container: Any, register: int) -> None:
        self.state, self.container, self.register = state, container, register
        self._added: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._before: list[Any] = []
        self._shadow: Any = None
        self._base = _get_base_class(container)
        self._length = self._base.__len__(container)

    def add(self, value: Any) -> None:
        if self._shadow is None:
            self._added.append(value)
        else:
            call_method(self._shadow, "add" if self._base is set else "append", (value,))

    def item(self, index: int) -> Any:
        if self._shadow is None and self._base is list:
            if -len(self._added) <= index < 0:
                return self._added[index]
            original = index + len(self._added) if index < 0 else index
            if -self._length <= original < self._length:
                return self._original(original)
        return self.materialize()[index]

    def _original(self, index: int, is_data: bool = False) -> Any:
        if index not in self._seen:
            value = self._base.__getitem__(self.container, index)
            fetched = self.state.guards.item(self.register, index)
            self._seen[index] = self.state.visit(value, fetched, is_data=is_data)
        return self._seen[index]

    def get_length(self) -> Any:
        """An int, or a counter if the code makes it grow."""
        if self._shadow is not None or self._base is not list:
            return len(self.materialize())
        guards, counts = self.state.guards, bool(self._added) or self.name in self.state.counter_keys
        length = self.state.visit(self._length, guards.compute(list.__len__, self.register), counts=counts)
        return length + len(self._added) if self._added else length

    def is_empty(self) -> bool:
        if self._shadow is not None or self._base is not list:
            return not self.materialize()
        if not self._added:
            first = self.state.guards.compute(_is_empty, self.register)
            self.state.guards.check(GuardOpcode.IS, first, not self._length)
        return not (self._added or self._length)

    @property
    def name(self) -> str:
        return self.state.guards.name_of(self.register)

    @property
    def is_changed(self) -> bool:
        if self._shadow is None:
            return bool(self._added)
        return len(self._shadow) != len(self._before) or any(map(operator.is_not, self._shadow, self._before))

    def materialize(self) -> Any:
        """One of the same kind with what the code would find. The code's changes are made to that."""
        if self._shadow is None:
            state = self.state
            state.check_read_limit(self._length, self.register)
            if self._base is set:
                shadow: Any = set.copy(self.container)
                state.guards.check(
                    GuardOpcode.EQUAL, state.guards.compute(frozenset, self.register), frozenset(shadow)
                )
                state.guard_constants(tuple(shadow), self.register, "an item")
            else:
                state.guards.check(GuardOpcode.LENGTH, self.register, number=self._length)
                is_data = self._length > MAX_FLOAT_ITEMS
                shadow = [self._original(index, is_data) for index in range(self._length)]
            if self._base is deque:
                register = state.guards.attribute(self.register, "maxlen", ".maxlen")
                shadow = deque(shadow, state.visit(get_stored_attribute(self.container, "maxlen"), register))
            self._before, self._shadow = list(shadow), state.add_alias(shadow, self.container)
            for value in self._added:
                self.add(value)
        return self._shadow

    def assign(self, contents: Any) -> None:
        replace_contents(self.materialize(), None, list(contents))

    def list_mutations(self) -> Iterator[Mutation]:
        if self._shadow is not None and self.is_changed:
            old = list(self._base.__iter__(self.container))
            yield Mutation(replace_contents, self.container, self.register, None, list(self._shadow), old)
        elif self._shadow is None and self._added:
            self.state.counter_keys.add(self.name)
            for value in self._added:
                name = "add" if self._base is set else "append"
                yield Mutation(call_method, self.container, self.register, name, (value,))


def _is_empty(items: list[Any]) -> bool:
    return not list.__len__(items)

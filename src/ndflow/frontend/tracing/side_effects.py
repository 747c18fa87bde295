"""What a traced call does besides computing: its stores, and what it prints, warns of and logs.

They wait until the call is over, so that it can be aborted. Each replay repeats them once its program has
run, so no guard can fail after one of them.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.placeholders import NO_DATA
from ndflow.frontend.guard_builder import is_extended_value
from ndflow.frontend.tracing.cache_entries import CacheEntry
from ndflow.frontend.tracing.copies import ContainerCopier
from ndflow.frontend.tracing.float_proxies import DynamicNumber
from ndflow.frontend.tracing.kinds import is_record
from ndflow.frontend.tracing.output_specs import (
    CallSpec,
    ConstantSpec,
    DynamicString,
    OutputSpec,
    SpecBuilder,
    as_numpy,
    is_static,
    stays_numpy,
)
from ndflow.frontend.tracing.overlays import MappingOverlay, Mutation, call_method
from ndflow.frontend.tracing.state import GuardedState
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import copy
from ndflow.transforms.batching.batcher import Rows
from ndflow.transforms.conversion.libraries import is_convertible
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.conversion.opaque import is_container, map_container
from ndflow.transforms.conversion.operators import is_plain_array
from ndflow.transforms.conversion.reachability import find_reachable

#: How deep proxies are looked for in a value that is stored before the call is over.
_MAX_PROXY_DEPTH = 4


class StoreSpec(NamedTuple):
    """A change to the guarded state that each replay repeats."""

    store: Callable[[Any, Any, Any], None]
    register: int
    key: Any
    spec: OutputSpec


def _has_own_text(value: Any) -> bool:
    cls = type(value)
    return cls.__repr__ is not object.__repr__ or cls.__str__ is not object.__str__


def _has_converted_text(cls: type) -> bool:
    return is_convertible(cls.__repr__) or is_convertible(cls.__str__)


class SideEffectLog:
    def __init__(self, state: GuardedState, gives_numpy: bool) -> None:
        self._state, self.gives_numpy = state, gives_numpy
        self.spec_builder = SpecBuilder(state)
        #: What each replay shows.
        self.displays: list[CallSpec] = []
        self.cache_hits: list[CacheEntry] = []
        #: Each object that a replay shows by reference, with its `repr` when the code showed it.
        self._shown_objects: list[tuple[Any, str]] = []
        self._pending_displays: list[Callable[[], Any]] = []
        self._ready: list[Mutation] | None = None

    def is_plain(self) -> bool:
        """Whether the caller is to have NumPy's own arrays."""
        given = [item for item, _ in self._state.sources.values()]
        return self.gives_numpy and self._state.call_tracer.call_untraced(stays_numpy, given)

    def _snapshot(self, values: tuple[Any, ...]) -> tuple[Any, OutputSpec, list[Any]]:
        """The values as they are now, how a replay makes them, and those of their parts that may vary."""
        state, varying = self._state, []

        def leaf(value: Any) -> Any:
            cls = type(value)
            if issubclass(cls, (Array, TracedFloat)):
                array = as_array(value)
                while type(array._backing) is Rows and state.call_tracer.get_variable(array) is None:
                    value = array = array._backing.array
                if array._backing is NO_DATA:
                    return ConstantSpec(read(array, Use.DISPLAY))
                value = value if array._is_scalar else copy(array)
            elif issubclass(cls, enum.Enum) and _has_converted_text(cls):
                self._reject_display(cls)
            elif not (issubclass(cls, (DynamicNumber, DynamicString)) or state.has_source(value)):
                return value if is_static(value) else self._make_constant_spec(value)
            elif is_record(cls) and not _has_own_text(value):
                return state.guard_identity(value)
            elif is_record(cls) and (_has_converted_text(cls) or not is_extended_value(value)):
                self._reject_display(cls)
            varying.append(value)
            return value

        copied = ContainerCopier(state, leaf, _has_own_text)(values)
        self.spec_builder.plain = True
        settled, spec = self.spec_builder.build_spec(copied, None, is_result=False)
        return settled, spec, varying

    def _reject_display(self, cls: type) -> None:
        """A replay would format the object after the call's stores, and so show its later state."""
        self._state.call_tracer.fall_back(
            f"it shows a {cls.__name__}, which cannot be copied", "Show its attributes instead."
        )

    def _make_constant_spec(self, value: Any) -> ConstantSpec:
        """A library's object that the call has made, such as an exception. It may show its arrays."""
        shown = self._state.call_tracer.displayed
        shown.clear()
        self._shown_objects.append((value, repr(value)))
        while shown:
            read(shown.pop(), Use.DECISION)
        return ConstantSpec(value)

    def format_text(
        self, function: Callable[..., Any], values: tuple[Any, ...], specialize: Callable[[Any], Any]
    ) -> Any:
        """The string that a function makes of values. `specialize` makes the trace depend on one of them."""
        settled, spec, varying = self._snapshot(values)
        characters = function(*settled)
        if not varying:
            return characters

        def specialize_all() -> None:
            while varying:
                specialize(varying.pop())

        if type(characters) is not str:
            specialize_all()
            return characters
        created = DynamicString(characters)
        created.spec, created.specialize = CallSpec(function, spec), specialize_all
        return created

    def display(self, function: Callable[..., Any], values: tuple[Any, ...]) -> None:
        settled, spec, _ = self._snapshot(values)
        self._pending_displays.append(lambda: function(*settled))
        self.displays.append(CallSpec(function, spec))

    def record_cache_hit(self, entry: CacheEntry) -> None:
        self._pending_displays.append(entry.count_hit)
        self.cache_hits.append(entry)

    def _flush_displays(self) -> None:
        while self._pending_displays:
            self._state.call_tracer.call_untraced(self._pending_displays.pop(0))

    def _list_mutations(self) -> list[Mutation]:
        return [
            change for overlay in list(self._state.overlays.values()) for change in overlay.list_mutations()
        ]

    def convert_for_store(self, value: Any, depth: int = 0) -> Any:
        """What to put into the user's object at once, in place of a proxy."""
        cls = type(value)
        if issubclass(cls, Array):
            is_alone = scopes.interpreter.get() in (None, self._state.call_tracer)
            return as_numpy(value) if is_alone and self.is_plain() else value
        if id(value) in self._state.sources or not is_container(cls) or depth > _MAX_PROXY_DEPTH:
            number = value.value if issubclass(cls, DynamicNumber) else value
            return value.get_characters() if cls is DynamicString else self._state.get_original(number)
        stored = map_container(lambda item: self.convert_for_store(item, depth + 1), value)
        if cls is list and stored is not value:
            value[:] = stored
        elif cls is dict and stored is not value:
            value.update(stored)
        return value if cls in (list, dict) else stored

    def _copy_containers(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if id(value) in self._state.sources or not is_container(cls) or depth > _MAX_PROXY_DEPTH:
            return value
        return map_container(
            lambda item: self._copy_containers(item, depth + 1),
            value.copy() if cls in (list, dict) else value,
        )

    def reject_visible_stores(self, operation: Any) -> None:
        """Fall back if the custom `operation` may read a pending store, which a replay makes after it."""
        if not self._state.call_tracer.is_recording or not (mutations := self._list_mutations()):
            return
        reachable = find_reachable([operation])
        functions = [item for item in reachable.values() if is_convertible(item)]
        namespaces = {(id(item.__globals__), name) for item in functions for name in item.__code__.co_names}
        if any(id(x.container) in reachable or (id(x.container), x.key) in namespaces for x in mutations):
            self._state.call_tracer.fall_back(
                "it changes an object that a custom operation then reads",
                "Pass the value to the operation as an argument.",
            )

    def apply_stores_early(self) -> None:
        """Make the assignments so far, for code that is about to look at the user's objects."""
        for overlay in [item for item in self._state.overlays.values() if isinstance(item, MappingOverlay)]:
            for apply, container, _, key, value, old in list(overlay.list_mutations()):
                self._state.call_tracer.undo_log.add_step(
                    functools.partial(apply, container, key, overlay.get_original(key))
                )
                # The code goes on using its own containers, so they have to keep their proxies.
                stored = self.convert_for_store(self._copy_containers(value))
                apply(container, key, as_numpy(stored) if is_plain_array(old) else stored)

    def publish(self) -> None:
        """Bring the user's objects and the output up to date, before code runs that cannot be undone."""
        if self._state.call_tracer.is_observing:
            self.apply_stores_early()
            self._flush_displays()
        else:
            self.commit()

    def settled(self) -> list[StoreSpec]:
        """Take the proxies out of what the call has stored. Returns the stores for a replay."""
        if self._ready is not None:
            return []
        self.spec_builder.plain, self._ready = self.is_plain(), []
        for value, text in self._shown_objects if self._state.call_tracer.is_observing else ():
            if repr(value) != text:
                self.spec_builder.reject_value(
                    value, f"it changes a {type(value).__name__} after showing it", "Show a copy of it."
                )
        stores = []
        for change in self._list_mutations():
            apply, _, register, key, value, old = change
            if apply is not call_method:
                self.spec_builder.check_key(key)
            settled, spec = self.spec_builder.build_spec(value, old, is_result=False)
            self._ready.append(change._replace(value=settled))
            stores.append(StoreSpec(apply, register, key, spec))
        return stores

    def commit(self) -> None:
        """Make the stores, and show what has waited."""
        self.settled()
        ready, self._ready = self._ready or [], []
        for change in ready:
            change.apply(change.container, change.key, change.value)
        self._flush_displays()

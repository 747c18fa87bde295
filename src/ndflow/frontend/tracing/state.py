"""The state that existed before a traced call: the overlay of each container that the call has used."""

from __future__ import annotations

import enum
from collections import deque
from types import CellType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ndflow.frontend.tracing.kinds import get_instance_dict
from ndflow.frontend.tracing.overlays import (
    AttributeOverlay,
    CellOverlay,
    ClassOverlay,
    CollectionOverlay,
    MappingOverlay,
)
from ndflow.frontend.tracing.proxy_builder import ProxyBuilder
from ndflow.frontend.tracing.tracer import CallTracer
from ndflow.ir.guards import GuardProgram
from ndflow.transforms.ownership import namespace_of

if TYPE_CHECKING:
    from ndflow.numpy.random._streams import SeededStream


class GuardedState(ProxyBuilder):
    def __init__(self, guards: GuardProgram, call_tracer: CallTracer, counter_keys: set[Any]) -> None:
        super().__init__(guards, call_tracer, counter_keys)
        self.overlays: dict[tuple[int, type], Any] = {}
        #: By the register of each random generator that the call draws from, the stream that represents it.
        self.streams: dict[int, SeededStream] = {}
        self.made_classes: set[type] = set()
        self._guarded_functions: set[int] = set()

    def close(self) -> None:
        super().close()
        self.overlays.clear()

    def _ensure_overlay(self, kind: Any, value: Any, *text: str) -> Any:
        original, register = self.sources[id(value)]
        key = (id(original), kind)
        if key not in self.overlays:
            self.overlays[key] = kind(self, original, register, *text)
        return self.overlays[key]

    def has_source(self, value: Any) -> bool:
        """Whether reads and writes of this object have to go through its overlay."""
        return id(value) in self.sources and self.call_tracer.is_observing

    def get_overlay(self, container: Any) -> Any:
        """The overlay of a dict, list, deque or set that has a source. None for anything else."""
        if not self.has_source(container):
            return None
        cls = type(container)
        if issubclass(cls, dict):
            return self._ensure_overlay(MappingOverlay, container)
        return (
            self._ensure_overlay(CollectionOverlay, container)
            if issubclass(cls, (list, deque, set))
            else None
        )

    def get_slot_overlay(self, value: Any) -> AttributeOverlay:
        return self._ensure_overlay(AttributeOverlay, value, ".{}")

    def get_attribute_overlay(self, value: Any) -> MappingOverlay | None:
        """The overlay of the `__dict__` of a module, an enum member, or an object that has a source."""
        if issubclass(type(value), (ModuleType, enum.Enum)):
            return self.get_global_overlay(namespace_of(value))
        original, register = self.sources[id(value)]
        if (attributes := get_instance_dict(original)) is None:
            return None
        if id(attributes) not in self.sources:
            self.sources[id(attributes)] = (attributes, self.guards.attribute(register, "__dict__"))
        return self._ensure_overlay(MappingOverlay, attributes, ".{}")

    def get_global_overlay(self, namespace: dict[str, Any]) -> MappingOverlay:
        self.fetch_namespace(namespace)
        return self._ensure_overlay(MappingOverlay, namespace, ".{}")

    def get_class_overlay(self, cls: type) -> ClassOverlay:
        if (id(cls), ClassOverlay) not in self.overlays:
            self.overlays[id(cls), ClassOverlay] = ClassOverlay(self, cls)
        return self.overlays[id(cls), ClassOverlay]

    def get_cell_overlay(self, cell: CellType) -> CellOverlay | None:
        return self._ensure_overlay(CellOverlay, cell, "{}") if self.has_source(cell) else None

    def guard_callee(self, function: FunctionType) -> None:
        """Guard the code, globals and cells of a function with a source."""
        register = self.sources[id(function)][1]
        if register not in self._guarded_functions:
            self._guarded_functions.add(register)
            self.guard_function(function, register)
            for index, cell in enumerate(function.__closure__ or ()):
                self.guard_once(cell, self.fetch_cell(register, index), lambda cell, _: cell)

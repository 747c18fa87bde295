"""The objects and data that hold differentiated numbers in a form that no tape can follow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.transforms.autodiff.reverse import is_tape_recording
from ndflow.transforms.conversion.opaque import walk_reachable
from ndflow.transforms.conversion.reachability import find_reachable, find_tracked, is_third_party_class
from ndflow.transforms.conversion.serialization import SerializedValues


class TaintTracker:
    """Whatever is done with a tainted value is an opaque call."""

    def __init__(self) -> None:
        #: By identity, the objects that an opaque call made from differentiated values, each with an array
        #: that depends on those values. While it is empty nothing is tainted, which the fast paths rely on.
        self.tainted: dict[int, tuple[Any, Array]] = {}
        self._serialized = SerializedValues()
        self._has_written_buffers = False

    def taint(self, value: Any, source: Array) -> None:
        self.tainted[id(value)] = (value, source)

    def _disable_fast_paths(self, source: Array) -> None:
        self.taint(self._serialized, source)

    def is_tainted(self, value: Any) -> bool:
        return bool(self.tainted) and (id(value) in self.tainted or self.holds_written_buffer(value))

    def has_tainted(self, value: Any) -> bool:
        """Whether `value` is tainted or is serialized data, or is a container that holds either."""
        if not self.tainted:
            return False
        items = [item for item in walk_reachable(value, {}) if type(item) is not Array]
        return any(map(self.is_tainted, items)) or bool(self._serialized.find_sources(items))

    def holds_written_buffer(self, value: Any) -> bool:
        """Whether `value` is a library's object over memory that a differentiated value was written to."""
        if not (self._has_written_buffers and is_third_party_class(type(value))):
            return False
        return bool(find_tracked([x for x in find_reachable([value]).values() if isinstance(x, np.ndarray)]))

    def find_taint_sources(self, values: Iterable[Any], name: str = "") -> list[Array]:
        """The arrays behind those of `values` that are tainted or that the callable `name` can parse."""
        if not self.tainted:
            return []
        values = list(values)
        found = [self.tainted[id(value)][1] for value in values if id(value) in self.tainted]
        return found + self._serialized.find_sources(values, name)

    def find_sources(self, roots: Iterable[Any]) -> list[Array]:
        """The tracked arrays whose numbers can be reached from `roots`."""
        if not is_tape_recording():
            return []
        reachable = find_reachable(roots).values()
        return find_tracked(reachable) + self.find_taint_sources(reachable)

    def record_written_buffer(self, array: Array) -> None:
        """A differentiated value was written to `array`, whose memory is NumPy's."""
        self._has_written_buffers = True
        self._disable_fast_paths(array)

    def record_data(self, data: Any, sources: Sequence[Array]) -> None:
        self._serialized.record_data(data, sources)
        self._disable_fast_paths(sources[0])

    def record_call(self, name: str, arguments: Iterable[Any], sources: Sequence[Array]) -> None:
        self._serialized.record_call(name, arguments, sources)
        self._disable_fast_paths(sources[0])

    def record_text[T](self, text: T, values: Any) -> T:
        """Return `text`, which is a string or bytes that was formatted from `values`."""
        if isinstance(text, (str, bytes)) and (sources := self.find_sources([values])):
            self.record_data(text, sources)
        return text

    def record_output(self, name: str, file: Any, values: Any) -> None:
        """The callable `name` has written `values` to `file`, which is a path or a file object."""
        if sources := self.find_sources([values]):
            self.record_call(name, [file], sources)
            if hasattr(file, "write"):
                self.taint(file, sources[0])

    def call_serializer(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of ndflow's that returns text, or writes to the file in its first argument."""
        result = function(*args, **kwargs)
        if result is None:
            file = args[0] if args else kwargs.get("file", kwargs.get("fname"))
            self.record_output("numpy.save", file, (args, kwargs))
        return self.record_text(result, (args, kwargs))

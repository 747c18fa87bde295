"""Differentiated numbers that were written to text, bytes, a file or a queue, and may be read back.

Writing is harmless, as logging must be. A later call that is given such data has no derivative rule. Text is
recognized by the numbers in it, since slicing, splitting and concatenation keep those and not its identity.
"""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.errors import user_site
from ndflow.transforms.conversion.reachability import find_tracked

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
#: The digits in a name such as "float64" or "3d" are not parsed as a number.
_DELIMITED_NUMBER = re.compile(rf"(?<![\w.]){_NUMBER.pattern}(?![a-ik-zA-Z\d])")
#: NumPy and SciPy append these to a path.
_SUFFIXES = ("", ".npy", ".npz", ".mat")
#: Libraries whose results come from another thread or process, which may have been sent anything.
_MESSAGE_LIBRARIES = ("queue.", "_queue.", "multiprocessing.", "subprocess.", "socket.", "_socket.")


def _list_paths(value: Any) -> list[str]:
    """The existing files that a string, a path or a file object names."""
    name: Any = getattr(value, "name", None) if issubclass(type(value), io.IOBase) else value
    if not issubclass(type(name), (str, os.PathLike)) or not isinstance(path := os.fspath(name), str):
        return []
    return [os.path.realpath(path + suffix) for suffix in _SUFFIXES if os.path.isfile(path + suffix)]


class SerializedValues:
    """For each channel, the tracked arrays whose numbers went into it."""

    def __init__(self) -> None:
        #: Most text is only printed, so it is not parsed until a string is looked up.
        self._unparsed: list[tuple[str, Sequence[Array]]] = []
        self._by_number: dict[float, list[Array]] = {}
        self._by_path: dict[str, list[Array]] = {}
        self._in_bytes: list[Array] = []
        self._in_messages: list[Array] = []

    def record_data(self, data: Any, sources: Sequence[Array]) -> None:
        """`data` is a string or bytes that was computed from `sources`."""
        if issubclass(type(data), str):
            self._unparsed.append((str.__str__(data), sources))
        else:
            self._in_bytes += sources

    def record_call(self, name: str, arguments: Iterable[Any], sources: Sequence[Array]) -> None:
        """The callable `name` has had `sources`, and may have written them to a file among `arguments`."""
        if name.startswith(_MESSAGE_LIBRARIES):
            self._in_messages += sources
        for argument in arguments:
            if issubclass(type(argument), (bytearray, memoryview)):
                self._in_bytes += sources
            for path in _list_paths(argument):
                self._by_path.setdefault(path, []).extend(sources)

    def find_sources(self, values: Iterable[Any], name: str = "") -> list[Array]:
        """The arrays that the callable `name` could read back from `values`, and that a tape still tracks."""
        found = list(self._in_messages) if name.startswith(_MESSAGE_LIBRARIES) else []
        for value in values:
            cls = type(value)
            if issubclass(cls, np.ndarray) and value.dtype.kind in "UT":
                found += self._match_text(" ".join(value.ravel().tolist()))
            elif issubclass(cls, str):
                found += self._match_text(value)
            elif issubclass(cls, (bytes, bytearray, memoryview)):
                found += self._in_bytes
            for path in _list_paths(value) if self._by_path else ():
                found += self._by_path.get(path, ())
        return find_tracked({id(array): array for array in found}.values())

    def _match_text(self, text: str) -> list[Array]:
        numbers = set(map(float, _DELIMITED_NUMBER.findall(text)))
        if not numbers or any(text is constant for constant in user_site().code.co_consts):
            return []
        while self._unparsed:
            written, sources = self._unparsed.pop()
            for number in set(map(float, _NUMBER.findall(written))):
                self._by_number.setdefault(number, []).extend(sources)
        return [array for number in numbers for array in self._by_number.get(number, ())]

"""What it takes to undo a traced call. Its stores wait for its end, so only arrays and draws need it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import Params
from ndflow.core.generators import rewinder
from ndflow.core.primitive import Primitive
from ndflow.transforms import replay

#: A call that writes to more than this is not undone, since a copy might not fit into memory.
_MAX_BYTES = 1 << 26


class UndoLog:
    def __init__(self, is_dry: bool) -> None:
        self.is_possible = True
        self.is_dry = is_dry
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._bytes = 0
        self._drawn: set[Any] = set()
        modules = [sys.modules.get(name) for name in ("random", "numpy.random") if is_dry]
        self._rewinders: list[Callable[[], Any]] = [rewinder(item) for item in modules if item]

    def disable(self) -> None:
        """Something has happened that cannot be taken back."""
        if not self.is_dry:
            self.is_possible, self._copies, self._rewinders = False, {}, []

    def add_step(self, step: Callable[[], Any]) -> None:
        self._rewinders.append(step)

    def before_write(self, root: Array, is_watched: bool) -> None:
        """`is_watched` says that a transform around the call sees the write."""
        if root._serial in self._copies or not self.is_possible:
            return
        self._bytes += root._data.nbytes
        if is_watched or root._backing is not None or self._bytes > _MAX_BYTES:
            self.disable()
        if self.is_possible and root._backing is None and root._data.flags.writeable:
            self._copies[root._serial] = (root._data, root._data.copy())

    def before_calls(self, primitive: Primitive, params: Params) -> bool:
        """Return whether the Python callbacks of an operation are all of a kind that can be made again."""
        inner = replay.all_instructions(params["body"]) if "body" in params else ()
        is_repeatable = True
        for call in filter(None, [params.get("call"), *[item.params.get("call") for item in inner]]):
            stream = getattr(call, "stream", None)
            if stream is not None and stream not in self._drawn and self.is_possible:
                self._drawn.add(stream)
                self._rewinders += filter(None, [call.checkpoint()])
            is_repeatable &= call.is_pure or call.is_repeatable or stream is not None
        if not is_repeatable:
            self.disable()
        return is_repeatable

    def run(self) -> None:
        for data, before in reversed(self._copies.values()):
            np.copyto(data, before)
        for rewind in reversed(self._rewinders):
            rewind()

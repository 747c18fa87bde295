"""Values kept for a backward pass: held by reference, and copied only if their storage is written."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from ndflow.core.array import Array
from ndflow.runtime._native import next_serial, unpin

_lock = threading.RLock()
# A WeakSet would run Python code for each tape that comes and goes.
_keepers: set[weakref.ref[Keeper]] = set()
# It spares each saved value a call of `__init__`.
_new = object.__new__


class Saved:
    """The value that an array had when it was saved."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


class Unsettled(Protocol):
    """What has pinned some arrays with `pin`, and has yet to choose which of them to save."""

    arrays: tuple[Array, ...]

    def settle(self, save: Callable[[Array], Saved]) -> None: ...


class Keeper:
    """The saved values of one tape."""

    def __init__(self, copy: Callable[[Array], Array]) -> None:
        self._copy = copy
        self.first_serial = next_serial()
        #: By the serial of a storage: its root, and what is saved from it.
        self._pinned: dict[int, tuple[Array, list[Saved]]] = {}
        self.unsettled: list[Unsettled] = []
        _keepers.add(weakref.ref(self, _keepers.discard))

    def save(self, array: Array) -> Saved:
        """Keep the value of an array that only ndflow can write."""
        saved = _new(Saved)
        saved.array = array
        if not array._is_scalar:
            root = array._root
            pinned = self._pinned.get(root._serial)
            if pinned is None:
                self._pinned[root._serial] = (root, [saved])
                with _lock:
                    root._pins += 1
            else:
                pinned[1].append(saved)
        return saved

    def settle(self) -> None:
        # An item leaves the list only when it is safe, so an interruption or another thread loses nothing.
        with _lock:
            while self.unsettled:
                arrays = self.unsettled[-1].arrays
                if arrays:
                    self.unsettled[-1].settle(self.save)
                self.unsettled.pop()
                unpin(arrays)

    def preserve(self, root: Array) -> None:
        if self.unsettled:
            self.settle()
        pinned = self._pinned.pop(root._serial, None)
        if pinned is not None:
            with _lock:
                root._pins -= 1
            copies: dict[int, Array] = {}
            for saved in pinned[1]:
                serial = saved.array._serial
                if serial not in copies:
                    copies[serial] = self._copy(saved.array)
                saved.array = copies[serial]

    def release(self) -> None:
        while self.unsettled:
            unpin(self.unsettled.pop().arrays)
        if self._pinned:
            pinned, self._pinned = self._pinned, {}
            with _lock:
                for root, _ in pinned.values():
                    root._pins -= 1

    __del__ = release


def preserve(root: Array, among: Callable[[Keeper], bool] | None = None) -> None:
    """Copy the saved regions of a storage that is about to change, for all keepers or the chosen ones."""
    for reference in _keepers.copy():
        if (keeper := reference()) is not None and (among is None or among(keeper)):
            keeper.preserve(root)

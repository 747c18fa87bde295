"""Dicts and sets whose keys are only known at run time, in the subset of Python that can be captured.

Like the prelude, this module is interpreted and never run.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ndflow.frontend.ast.prelude import deoptimize, raise_unsupported

_MASK = (1 << 30) - 1


def _hash(key: Any) -> int:
    """Equal numbers of different types hash alike."""
    if isinstance(key, tuple):
        mixed = 0
        for part in key:
            mixed = (mixed * 1000003 + _hash(part)) & _MASK
        return mixed
    if isinstance(key, str):
        return ord(key[0]) if len(key) else 0
    if key is None:
        return 0
    if isinstance(key, (float, np.floating)):
        if not abs(float(key)) < 1e18:
            # Python finds a NaN by its identity.
            deoptimize()
        return (_hash(int(key)) + int(float(key) % 1 * _MASK)) & _MASK
    return (int(key) ^ (int(key) >> 30)) & _MASK


class HashTable:
    """Entries are stored in insertion order. `slots` finds them by open addressing."""

    def __init__(self, kind: type, factory: Any = None) -> None:
        self.kind, self.factory, self.count = kind, factory, 0
        self.names: list[Any] = []
        self.contents: list[Any] = []
        self.present: list[bool] = []
        self.slots = np.full(8, -1)

    def _find_slot(self, key: Any) -> int:
        slots = self.slots
        slot = (_hash(key) * 2654435761 >> 20) & (len(slots) - 1)
        while slots[slot] >= 0 and not (self.present[slots[slot]] and self.names[slots[slot]] == key):
            slot = (slot + 1) & (len(slots) - 1)
        return slot

    def _rehash(self) -> None:
        live_count = 0
        for index in range(len(self.names)):
            if self.present[index]:
                self.names[live_count], self.contents[live_count] = self.names[index], self.contents[index]
                self.present[live_count], live_count = True, live_count + 1
        while len(self.names) > live_count:
            self.names.pop(), self.contents.pop(), self.present.pop()
        size = 8
        while size < 4 * live_count:
            size *= 2
        self.slots = slots = np.full(size, -1)
        for index in range(live_count):
            slot = (_hash(self.names[index]) * 2654435761 >> 20) & (size - 1)
            while slots[slot] >= 0:
                slot = (slot + 1) & (size - 1)
            slots[slot] = index

    def __len__(self) -> int:
        return self.count

    def __contains__(self, key: Any) -> bool:
        return bool(self.slots[self._find_slot(key)] >= 0)

    def __setitem__(self, key: Any, value: Any) -> None:
        slot = self._find_slot(key)
        if self.slots[slot] >= 0:
            self.contents[self.slots[slot]] = value
            return
        self.slots[slot], self.count = len(self.names), self.count + 1
        self.names.append(key)
        self.contents.append(value)
        self.present.append(True)
        if 2 * len(self.names) > len(self.slots):
            self._rehash()

    def __getitem__(self, key: Any) -> Any:
        index = self.slots[self._find_slot(key)]
        if index >= 0:
            return self.contents[index]
        if self.kind is Counter:
            return 0
        if self.factory is None:
            raise KeyError(key)
        self[key] = value = self.factory()
        return value

    def get(self, key: Any, default: Any = None) -> Any:
        index = self.slots[self._find_slot(key)]
        return self.contents[index] if index >= 0 else default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = ...) -> Any:
        index = self.slots[self._find_slot(key)]
        if index < 0:
            if default is ...:
                raise KeyError(key)
            return default
        self.present[index], self.count = False, self.count - 1
        return self.contents[index]

    def add(self, key: Any) -> None:
        self[key] = None

    def remove(self, key: Any) -> None:
        self.pop(key)

    def discard(self, key: Any) -> None:
        self.pop(key, None)

    def update(self, other: Any) -> None:
        for item in other:
            if self.kind is set:
                self[item] = None
            elif isinstance(other, dict):
                self[item] = other[item] + self[item] if self.kind is Counter else other[item]
            elif self.kind is Counter:
                self[item] += 1
            else:
                if len(item) != 2:
                    deoptimize()
                self[item[0]] = item[1]

    def iterate_entries(self) -> Any:
        """In the order of insertion."""
        count = self.count
        for index in range(len(self.names)):
            if self.present[index]:
                yield self.names[index], self.contents[index]
                if self.count != count:
                    raise RuntimeError("dictionary changed size during iteration")

    def items(self) -> Any:
        if self.kind is set:
            raise_unsupported("it depends on the order of a set")
        return self.iterate_entries()

    def keys(self) -> Any:
        return (key for key, _ in self.items())

    def values(self) -> Any:
        return (value for _, value in self.items())

    def __iter__(self) -> Any:
        return self.keys()


def fill_table(table: HashTable, items: Any = ()) -> HashTable:
    table.update(items)
    return table


def iterate_unordered(table: HashTable) -> Any:
    return (key for key, _ in table.iterate_entries())

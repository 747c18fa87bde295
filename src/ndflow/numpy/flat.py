"""`x.flat`: an array read and written as if it had one axis."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import flattened
from ndflow.numpy.putting import flat_region, values_for
from ndflow.numpy.repeating import cycled
from ndflow.primitives.conversion import foreign_converters
from ndflow.primitives.creation import copy
from ndflow.primitives.views import reshaped


class flatiter:
    """The elements of an array in C order: an iterator that can also be indexed and assigned to."""

    __module__ = "ndflow.numpy"

    def __init__(self, base: Array) -> None:
        self.base = base
        #: The position of the next element.
        self.index = 0

    def _place(self, position: int) -> tuple[int, ...]:
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of bounds for size {len(self)}")
        return tuple(map(int, np.unravel_index(position % len(self), self.base.shape)))

    @property
    def coords(self) -> tuple[int, ...]:
        """The index in the array of the next element."""
        if self.index >= len(self) and self.base.ndim:
            return (len(self.base), *(0,) * (self.base.ndim - 1))
        return self._place(self.index)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> flatiter:
        return self

    def __next__(self) -> Array:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, key: Any) -> Array:
        if type(key) is int:
            return self.base[self._place(key)]
        chosen = flattened(self.base)[key]
        return copy(chosen) if chosen._root is self.base._root else chosen

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is int:
            self.base[self._place(key)] = value
            return
        values = values_for(self.base, value)
        with flat_region(self.base) as flat:
            if values.size == 1:
                flat[key] = reshaped(values, ())
            elif values.size:
                region = flat[key]
                flat[key] = reshaped(cycled(values, region.size), region.shape)

    def copy(self) -> Array:
        """The elements as a new vector."""
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.base.ravel(), dtype, copy=copy)

    def _compared(self, compare: Any, other: Any) -> Array:
        return compare(flattened(self.base), other)


for _name in ("lt", "le", "eq", "ne", "gt", "ge"):
    setattr(flatiter, f"__{_name}__", functools.partialmethod(flatiter._compared, getattr(operator, _name)))

foreign_converters.append(lambda value: value.base.ravel() if type(value) is flatiter else None)

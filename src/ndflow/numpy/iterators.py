"""Iterators over the elements of arrays, which yield scalars that transforms can follow."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.errors import NotComposable
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.rearranging import broadcast_arrays
from ndflow.numpy.registry import stand_in
from ndflow.primitives.conversion import as_array


class ndenumerate:
    """An iterator over each index of an array, with the element there."""

    __module__ = "ndflow.numpy"

    def __init__(self, arr: ArrayLike) -> None:
        try:
            self._array: Any = as_array(arr)
        except NotComposable:
            self._array = np.asarray(arr)
        self._places = np.ndindex(self._array.shape)

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], Array]]:
        return self

    def __next__(self) -> tuple[tuple[int, ...], Array]:
        place = next(self._places)
        return place, self._array[place]


class broadcast:
    """The shape that some arrays broadcast to, and an iterator over their elements side by side."""

    __module__ = "ndflow.numpy"

    def __init__(self, *arrays: ArrayLike) -> None:
        self.iters = tuple(view.flat for view in broadcast_arrays(*arrays))
        self.shape = self.iters[0].base.shape if arrays else ()
        self.size, self.numiter = math.prod(self.shape), len(arrays)
        self.ndim = self.nd = len(self.shape)
        self.index = 0

    def reset(self) -> None:
        """Go back to the first elements."""
        self.index = 0

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        return self

    def __next__(self) -> tuple[Array, ...]:
        if self.index >= self.size:
            raise StopIteration
        self.index += 1
        return tuple(each[self.index - 1] for each in self.iters)


stand_in(np.broadcast, broadcast)
stand_in(np.ndenumerate, ndenumerate)

"""Grids of coordinates, and the objects that build arrays from subscripts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, INDEX
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import common_dtype
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.numpy.arguments import ArrayLike, DTypeLike, flattened
from ndflow.numpy.creation import numeric_dtype, sizes_of
from ndflow.numpy.host_calls import call_on_host
from ndflow.numpy.joining import concatenate
from ndflow.numpy.ranges import arange, linspace
from ndflow.numpy.registry import implements, stand_in
from ndflow.numpy.selecting import nonzero
from ndflow.primitives.conversion import as_array, typed
from ndflow.primitives.creation import cast, convert, empty, iota
from ndflow.primitives.joining import stacked
from ndflow.primitives.views import expanded, stretched


def _crossed(vectors: Sequence[Array], axes: Sequence[int] | None = None) -> list[Array]:
    """Each vector along an axis of its own."""
    count = len(vectors)
    return [
        expanded(vector, [other for other in range(count) if other != axis])
        for vector, axis in zip(vectors, axes or range(count), strict=True)
    ]


def _dense(vectors: Sequence[Array]) -> Array:
    """Every combination of the vectors' values, with the vectors on the first axis."""
    shape = tuple(vector.size for vector in vectors)
    grid = stacked([stretched(each, shape) for each in _crossed(vectors)])
    return grid if grid._data.flags.c_contiguous else cast(grid, dtype=grid.dtype, order=None)


@implements(np.meshgrid)
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    """For each vector, its coordinate at every point of the grid that the vectors span."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    vectors, axes = [flattened(as_array(x)) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = _crossed(vectors, axes)
    if not sparse:
        grids = [stretched(grid, tuple(vectors[axis].size for axis in axes)) for grid in grids]
    if copy:
        return tuple(cast(grid, dtype=grid.dtype, order=None) for grid in grids)
    return tuple(grids)


@implements(np.indices)
def indices(dimensions: Any, dtype: DTypeLike = int, sparse: bool = False) -> Any:
    """For each axis of a shape, the position on that axis of every element."""
    dtype = numeric_dtype(dtype)
    vectors = [convert(iota(size=size), dtype) for size in sizes_of(tuple(dimensions))]
    return tuple(_crossed(vectors)) if sparse else _dense(vectors) if vectors else empty((0,), dtype)


@implements(np.fromfunction, forward=False)
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, like: Any = None, **kwargs: Any
) -> Any:
    """A function of the arrays of positions in a shape."""
    return function(*indices(shape, dtype), **kwargs)


@implements(np.ix_)
def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """The key that selects every combination of some positions on each axis."""
    vectors = []
    for given in args:
        vector = as_array(given)
        if vector.ndim != 1:
            raise ValueError(f"ix_ takes vectors, not an array with {vector.ndim} axes")
        if not vector.size and not hasattr(given, "dtype"):
            vector = convert(vector, INDEX)
        vectors.append(nonzero(vector)[0] if vector.dtype == BOOL else vector)
    return tuple(_crossed(vectors))


def _bounds(entry: slice) -> tuple[Any, Any, Any]:
    return 0 if entry.start is None else entry.start, entry.stop, 1 if entry.step is None else entry.step


def _range_of(entry: slice) -> Array:
    """The numbers that a slice spells. An imaginary step counts them, and includes the stop."""
    start, stop, step = _bounds(entry)
    if isinstance(step, (complex, np.complexfloating)):
        return linspace(start, stop, int(abs(complex(step))))
    return arange(start, stop, step)


class _Grid:
    """Indexed by slices, it gives the grid that their ranges span. An imaginary step is a count of points."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _range_of(key)
        bounds = [_bounds(entry) for entry in key]
        if not is_known(key) and all(isinstance(x, (int, UnknownSize)) for each in bounds for x in each):
            ranges = [arange(*each) for each in bounds]
            return tuple(_crossed(ranges)) if self.sparse else _dense(ranges)
        numbers = [abs(bound) if np.iscomplexobj(bound) else bound for each in bounds for bound in each]
        dtype = np.result_type(0, *numbers)
        vectors = []
        for start, stop, step in bounds:
            if np.iscomplexobj(step):
                count = int(abs(step))
                step = 1 if count == 1 else (stop - start) / (count - 1)
            else:
                count = int(np.ceil((stop - start) / step))
            vectors.append(arange(count, dtype=dtype) * step + start)
        return tuple(_crossed(vectors)) if self.sparse else _dense(vectors)


class _Joiner:
    """Indexed by arrays, numbers and slices, it joins them.

    A leading string "axis,ndmin,place" names the axis, the least number of axes of a piece, and where
    among those the piece's own axes go.
    """

    def __init__(self, original: Any, *settings: int) -> None:
        self._original = original
        self._settings = settings

    def __getitem__(self, key: Any) -> Array:
        try:
            return self._joined(list(key) if isinstance(key, tuple) else [key])
        except NotComposable:
            return call_on_host(self._original.__getitem__, (key,), {})

    def _joined(self, entries: list[Any]) -> Array:
        settings = self._settings
        if entries and isinstance(entries[0], str):
            if entries[0] in ("r", "c"):
                raise NotComposable("the result is a numpy.matrix")
            given = [int(word) for word in entries.pop(0).split(",")]
            settings = (*given, *settings[len(given) :])
        if any(isinstance(entry, str) for entry in entries):
            raise ValueError("a string of settings has to come first")
        axis, ndmin, place = settings[:3]
        pairs = [typed(_range_of(entry) if isinstance(entry, slice) else entry) for entry in entries]
        dtype = common_dtype(*[typing for _, typing in pairs])
        pieces = []
        for value, _ in pairs:
            piece = as_array(value, dtype)
            extra = max(ndmin - piece.ndim, 0)
            first = min(place if place >= 0 else place + extra + 1, extra)
            pieces.append(expanded(piece, [*range(first), *range(first + piece.ndim, piece.ndim + extra)]))
        return concatenate(pieces, axis)


mgrid = stand_in(np.mgrid, _Grid(sparse=False))
ogrid = stand_in(np.ogrid, _Grid(sparse=True))
r_ = stand_in(np.r_, _Joiner(np.r_, 0, 1, -1))
c_ = stand_in(np.c_, _Joiner(np.c_, -1, 2, 0))

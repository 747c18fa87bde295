"""The view primitives, and the rearrangements that rules build from them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ndflow.core.array import Array, Shape
from ndflow.core.dispatch import bind, with_shortcut
from ndflow.core.dtypes import DType
from ndflow.core.layout import inverse
from ndflow.core.primitive import ViewPrimitive, registry
from ndflow.core.sizes import UnknownSize, is_known, nominal_shape, same_shape
from ndflow.primitives.creation import cast, copy, full, iota
from ndflow.runtime._native import THREADED_ELEMENTS

EVERYTHING = slice(None)


class _RunTime:
    def __repr__(self) -> str:
        return "RUN_TIME"


#: In a key, an integer that the next operand gives.
RUN_TIME = _RunTime()


class _View(ViewPrimitive):
    def __call__(self, x: Array, *indices: Array, **params: Any) -> Array:
        # A scalar has no storage to share.
        return bind(self, (copy(x) if x._is_scalar else x, *indices), params)


class _Index(_View):
    """Basic indexing. The key holds ints, slices, None, `RUN_TIME` and exactly one Ellipsis."""

    def evaluate(self, x: Any, *indices: Any, key: tuple[Any, ...]) -> Any:
        if indices:
            given = iter(indices)
            key = tuple([int(next(given)) if entry is RUN_TIME else entry for entry in key])
        return x[key]

    def preview(self, data: Any, *, key: tuple[Any, ...]) -> Any:  # type: ignore[override]
        return data[tuple([0 if entry is RUN_TIME else entry for entry in key])]

    def batch(self, size: int, operands: Any, batched: Any, *, key: tuple[Any, ...]) -> Array:
        return self(*operands, key=(EVERYTHING, *key))

    def covers(self, params: dict[str, Any]) -> bool:
        return all(entry is None or entry is ... or entry == EVERYTHING for entry in params["key"])

    def collect(self, g: Array, shape: Shape, /, *, key: tuple[Any, ...]) -> Array:
        if None not in key:
            return g
        return index(g, key=tuple([0 if entry is None else entry for entry in key]))


class _Transpose(_View):
    def evaluate(self, x: Any, *, axes: tuple[int, ...]) -> Any:
        return x.transpose(axes)

    def batch(self, size: int, operands: Any, batched: Any, *, axes: tuple[int, ...]) -> Array:
        return self(*operands, axes=(0, *[axis + 1 for axis in axes]))

    def covers(self, params: dict[str, Any]) -> bool:
        return True

    def collect(self, g: Array, shape: Shape, /, *, axes: tuple[int, ...]) -> Array:
        return self(g, axes=inverse(axes))


class _Reshape(_View):
    """A reshape in C order that needs no copy. `shape` holds no -1."""

    def evaluate(self, x: Any, *, shape: Shape) -> Any:
        return x.reshape(shape, copy=False)

    def batch(self, size: int, operands: Any, batched: Any, *, shape: Shape) -> Array:
        return self(*operands, shape=(size, *shape))

    def covers(self, params: dict[str, Any]) -> bool:
        return True

    def collect(self, g: Array, parent: Shape, /, *, shape: Shape) -> Array:
        return reshaped(g, parent)


class _Broadcast(_View):
    def evaluate(self, x: Any, *, shape: Shape) -> Any:
        if x.ndim or x.dtype.kind != "f" or min(shape, default=0) <= 0:
            return np.broadcast_to(x, shape)
        # The gradient of every full sum comes this way, and broadcast_to is slow.
        view = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
        view.flags.writeable = False
        return view

    def batch(self, size: int, operands: Any, batched: Any, *, shape: Shape) -> Array:
        return self(with_row_rank(operands[0], len(shape)), shape=(size, *shape))

    def repeats(self, params: dict[str, Any]) -> bool:
        return True

    def collect(self, g: Array, parent: Shape, /, *, shape: Shape) -> Array:
        return summed_to(g, parent)


def compute_broadcast_moves(parent: Shape, shape: Shape) -> tuple[Shape, ...]:
    """The `moves` with which `restride` broadcasts an array of shape `parent` to `shape`."""
    return tuple(
        tuple(int(axis == source and parent[source] == size) for source in range(len(parent)))
        for axis, size in enumerate(shape, len(parent) - len(shape))
    )


def _is_broadcast(parent: Shape, shape: Shape, moves: tuple[Shape, ...]) -> bool:
    if len(parent) > len(shape) or not is_known((*parent, *shape)):
        return False
    fits = all(old in (1, new) for old, new in zip(parent[::-1], shape[::-1], strict=False))
    return fits and moves == compute_broadcast_moves(parent, shape)


class _Restride(_View):
    """A view whose axis `j` advances along the parent's axes by the integers in `moves[j]`.

    It starts at the parent's first element. A diagonal has the move (1, 1), and the windows of a
    vector have the moves (1,) and (1,). The caller keeps the view inside the parent.
    """

    def evaluate(self, x: Any, *, shape: Shape, moves: tuple[Shape, ...], writeable: bool) -> Any:
        strides = [
            sum(count * stride for count, stride in zip(move, x.strides, strict=True)) for move in moves
        ]
        # as_strided knows only NumPy's own dtypes.
        plain = x.view(np.uint16) if x.dtype.kind == "V" else x
        return as_strided(plain, shape, strides, writeable=writeable).view(x.dtype)

    def batch(
        self,
        size: int,
        operands: Any,
        batched: Any,
        *,
        shape: Shape,
        moves: tuple[Shape, ...],
        writeable: bool,
    ) -> Array:
        (x,) = operands
        moves = ((1,) + (0,) * (x.ndim - 1), *[(0, *move) for move in moves])
        return self(x, shape=(size, *shape), moves=moves, writeable=writeable)

    def repeats(self, params: dict[str, Any]) -> bool:
        moves = params["moves"]
        # A gradient cannot be added through a read-only view either.
        if not params["writeable"]:
            return True
        return not all(map(any, moves)) or any(sum(map(bool, axis)) > 1 for axis in zip(*moves, strict=True))

    def collect(
        self, g: Array, parent: Shape, /, *, shape: Shape, moves: tuple[Shape, ...], writeable: bool
    ) -> Array:
        if _is_broadcast(parent, shape, moves):
            return summed_to(g, parent)
        counters = [expanded(iota(size=size), range(1, len(shape) - j)) for j, size in enumerate(shape)]
        start = broadcast(full((), np.dtype(np.int64), 0), shape=shape)
        indices = [
            sum(
                (move[axis] * counter for move, counter in zip(moves, counters, strict=True) if move[axis]),
                start,
            )
            for axis in range(len(parent))
        ]
        total = full(parent, g.dtype, 0)
        registry["scatter"](total, g, *indices, combine=np.add)
        return total


class _Part(_View):
    """The real or the imaginary parts of a complex array."""

    def evaluate(self, x: Any, *, imaginary: bool) -> Any:
        return x.imag if imaginary else x.real

    def batch(self, size: int, operands: Any, batched: Any, *, imaginary: bool) -> Array:
        return self(*operands, imaginary=imaginary)


class _Reinterpret(_View):
    """The same bytes as another dtype."""

    def evaluate(self, x: Any, *, dtype: DType) -> Any:
        return x.view(dtype)

    def batch(self, size: int, operands: Any, batched: Any, *, dtype: DType) -> Array:
        return self(*operands, dtype=dtype)


index = _Index("index")
transpose = _Transpose("transpose")
reshape = _Reshape("reshape")
broadcast = _Broadcast("broadcast")
restride = _Restride("restride")
part = _Part("part")
reinterpret = _Reinterpret("reinterpret")


def run_time_axes(key: tuple[Any, ...], ndim: int) -> list[int]:
    """The axes of the parent that the `RUN_TIME` entries of a key select on."""
    skipped = ndim - sum(entry is not None for entry in key) + 1
    axes, axis = [], 0
    for entry in key:
        if entry is RUN_TIME:
            axes.append(axis)
        axis += skipped if entry is ... else entry is not None
    return axes


def reshaped(x: Array, shape: Shape, is_seen: bool = False) -> Array:
    """A view in the new shape (which holds no -1) where the strides allow one, or else a copy.

    If the user gets the result it `is_seen`, and which of the two it is may matter.
    """
    if hasattr(x, "_reshaped") and (result := x._reshaped(shape, is_seen)) is not None:
        return result
    if not x._data.flags.c_contiguous:
        try:
            x._data.reshape(nominal_shape(shape), copy=False)
        except ValueError:
            x = cast(x, dtype=x.dtype, order=None)
    return reshape(x, shape=shape)


def along(x: Array, axis: int, entry: Any) -> Array:
    """The view that an int or a slice selects on one (non-negative) axis."""
    return index(x, key=(*(EVERYTHING,) * axis, entry, ...))


def expanded(x: Array, axes: Sequence[int]) -> Array:
    """With new axes of size 1 at these (non-negative) positions of the result."""
    if not axes:
        return x
    return index(x, key=(*[None if axis in axes else EVERYTHING for axis in range(max(axes) + 1)], ...))


def moved(x: Array, source: int, destination: int) -> Array:
    """With one (non-negative) axis in another place."""
    if source == destination:
        return x
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(x, axes=tuple(axes))


def swapped(x: Array) -> Array:
    """With the last two axes exchanged."""
    last = x.ndim - 1
    return bind(transpose, (x,), {"axes": (*range(last - 1), last, last - 1)})


def stretched(x: Array, shape: Shape) -> Array:
    """The array itself if it has this shape, or else broadcast to it."""
    return x if same_shape(x.shape, shape) else broadcast(x, shape=shape)


@lru_cache(maxsize=16)
def _ones(count: int, dtype: DType) -> Any:
    return np.ones(count, dtype)


def _add_rows(data: Any, axes: int) -> Any:
    # NumPy's sum calls its inner loop once a row, where a product with ones is one call of BLAS.
    is_matrix = data.ndim == 2 and axes == 1 and data.flags.c_contiguous and data.dtype.char in "fd"
    if is_matrix and data.shape[1] > 1 and 0 < data.size < THREADED_ELEMENTS:
        return _ones(len(data), data.dtype).dot(data)
    return np.add.reduce(data, tuple(range(axes)), data.dtype.type)


_sum_of_rows = with_shortcut(
    _add_rows,
    lambda g, axes: registry["reduce"](g, combine=np.add, axes=tuple(range(axes)), keepdims=False),
    2,
)


def summed_to(g: Array, shape: Shape) -> Array:
    """Undo broadcasting: sum over the axes that `shape` lacks or has as 1."""
    if g.ndim > len(shape):
        g = _sum_of_rows(g, g.ndim - len(shape))
    if same_shape(g.shape, shape):
        return g
    reduce = registry["reduce"]
    for axis, size in enumerate(shape):
        if isinstance(size, UnknownSize) and not size.is_same(g.shape[axis]):
            # It may turn out to be 1, and then the axis was stretched.
            parts = (*g.shape[:axis], g.shape[axis] // size.at_least(1), size, *g.shape[axis + 1 :])
            g = reduce(reshaped(g, parts), combine=np.add, axes=(axis,), keepdims=False)
    axes = tuple([axis for axis, size in enumerate(shape) if size == 1 and g.shape[axis] != 1])
    return reduce(g, combine=np.add, axes=axes, keepdims=True) if axes else g


def with_row_rank(x: Array, ndim: int) -> Array:
    """A batched array whose rows have leading axes of size 1 added, up to `ndim` axes."""
    return expanded(x, range(1, ndim + 2 - x.ndim))


def aligned(operands: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """Operands that broadcast together row by row, made to broadcast together as they are."""
    ndim = max(x.ndim - has_rows for x, has_rows in zip(operands, batched, strict=True))
    return [with_row_rank(x, ndim) if has_rows else x for x, has_rows in zip(operands, batched, strict=True)]


def all_batched(size: int, operands: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The operands, with a leading axis of rows broadcast onto those that have none."""
    return [
        x if has_rows else broadcast(x, shape=(size, *x.shape))
        for x, has_rows in zip(operands, batched, strict=True)
    ]

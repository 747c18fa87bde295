"""Views whose elements overlap."""

from __future__ import annotations

from typing import Any

from numpy.lib import stride_tricks

from ndflow.core.array import Array, Shape
from ndflow.core.errors import NotComposable
from ndflow.core.layout import dense_strides, is_dense
from ndflow.core.placeholders import NO_DATA
from ndflow.core.views import path_of
from ndflow.numpy.arguments import ArrayLike, Axes, axis_of, shape_of
from ndflow.numpy.creation import asarray, sizes_of
from ndflow.numpy.rearranging import flip, ravel
from ndflow.numpy.registry import implements
from ndflow.primitives.views import restride
from ndflow.runtime._native import address

__all__ = ["as_strided", "sliding_window_view"]


def _move(ndim: int, axis: int) -> Shape:
    return tuple(int(each == axis) for each in range(ndim))


# NumPy hides where these views come from, so they are never left to it.
@implements(stride_tricks.sliding_window_view, forward=False)
def sliding_window_view(
    x: ArrayLike, window_shape: Any, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """A view of every window of a shape. The axes of a window come last."""
    x, window = asarray(x), sizes_of(window_shape)
    axes = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in shape_of(axis)]
    if len(axes) != len(window):
        raise ValueError(f"a window of shape {window} cannot slide along {len(axes)} axes")
    counts = list(x.shape)
    for each, size in zip(axes, window, strict=True):
        if size > counts[each]:
            raise ValueError(f"a window of shape {window} does not fit in shape {x.shape}")
        counts[each] -= size - 1
    moves = tuple(_move(x.ndim, each) for each in (*range(x.ndim), *axes))
    return restride(x, shape=(*counts, *window), moves=moves, writeable=writeable)


def _moves_within(x: Array, shape: Shape, strides: Shape) -> tuple[Shape, ...] | None:
    """The strides as steps along the array's own axes, if that keeps the view inside the array."""
    moves = []
    for size, stride in zip(shape, strides, strict=True):
        move, left = [0] * x.ndim, stride if size > 1 else 0
        for axis in sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])):
            if x.shape[axis] > 1 and x.strides[axis] * left > 0:
                move[axis], left = divmod(left, x.strides[axis])
        if left:
            return None
        moves.append(tuple(move))
    for axis, limit in enumerate(x.shape):
        if sum(move[axis] * (size - 1) for move, size in zip(moves, shape, strict=True)) >= limit:
            return None
    return tuple(moves)


def _memory_from(x: Array, start: int) -> Array | None:
    """The storage as a vector that begins `start` bytes after the array does, if it can be had."""
    is_fixed = not any(step.indices for _, step in path_of(x))
    whole = x._root if is_fixed and x._root.dtype == x.dtype and is_dense(x._root._data) else x
    first, rest = divmod(address(x._data) - address(whole._data) + start, x.itemsize)
    return ravel(whole, "K")[first:] if is_dense(whole._data) and first >= 0 and not rest else None


@implements(stride_tricks.as_strided, forward=False)
def as_strided(
    x: ArrayLike,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Array:
    """A view with any shape and strides in bytes. Its bounds are checked whatever `check_bounds` says."""
    x = asarray(x)
    shape = x.shape if shape is None else sizes_of(shape)
    if strides is None:
        strides = dense_strides(shape, x.itemsize) if x._data.flags.c_contiguous else x.strides
    strides = shape_of(strides)
    if len(shape) != len(strides):
        raise ValueError(f"shape {shape} and strides {strides} differ in length")
    if 0 in shape:
        return restride(x, shape=shape, moves=((0,) * x.ndim,) * len(shape), writeable=writeable)
    if (moves := _moves_within(x, shape, strides)) is not None:
        return restride(x, shape=shape, moves=moves, writeable=writeable)
    backwards = [axis for axis, stride in enumerate(strides) if stride < 0]
    memory = _memory_from(x, sum(strides[axis] * (shape[axis] - 1) for axis in backwards))
    if memory is None or (moves := _moves_within(memory, shape, tuple(map(abs, strides)))) is None:
        if x._root._backing is NO_DATA:
            raise NotComposable("as_strided reaches outside an array whose storage is not known")
        raise ValueError(f"shape {shape} with strides {strides} leaves the elements of the array's storage")
    view = restride(memory, shape=shape, moves=moves, writeable=writeable)
    return flip(view, backwards) if backwards else view

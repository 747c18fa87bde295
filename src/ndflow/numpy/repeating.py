"""Copies of an array with elements repeated, rotated, added or left out."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, INDEX
from ndflow.numpy.arguments import (
    ArrayLike,
    Axes,
    axes_of,
    axis_of,
    flattened,
    shape_of,
    with_axis,
    with_own_axis,
)
from ndflow.numpy.creation import array, sizes_of
from ndflow.numpy.rearranging import moveaxis
from ndflow.numpy.registry import function_for, implements
from ndflow.numpy.selecting import COUNT_CASTING, index_array
from ndflow.numpy.subscripts import taken
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, holds_arrays
from ndflow.primitives.creation import cast, constant, convert, copy, empty, full, iota
from ndflow.primitives.host import nonzero
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import where
from ndflow.primitives.reduction import cumulative, reduce
from ndflow.primitives.views import EVERYTHING, along, expanded, reshape, reshaped, stretched
from ndflow.primitives.writing import scatter


def is_static(value: Any) -> bool:
    """Whether a value is written out in Python numbers, so that it is known without reading an array."""
    return not holds_arrays([value])


def _spread_out(
    x: Array, new_axes: tuple[int, ...], counts: tuple[int, ...], shape: tuple[int, ...]
) -> Array:
    """A copy in `shape` of the array repeated along new axes."""
    view = expanded(x, new_axes)
    sizes = dict(enumerate(view.shape)) | dict(zip(new_axes, counts, strict=True))
    return reshape(cast(stretched(view, tuple(sizes.values())), dtype=x.dtype, order=None), shape=shape)


@implements(np.tile)
def tile(A: ArrayLike, reps: Any) -> Array:
    """The whole array repeated along each axis."""
    x, counts = as_array(A), sizes_of(reps)
    x = expanded(x, range(len(counts) - x.ndim))
    counts = (1,) * (x.ndim - len(counts)) + counts
    if all(count == 1 for count in counts):
        return copy(x)
    return _spread_out(x, tuple(range(0, 2 * x.ndim, 2)), counts, tuple(map(operator.mul, counts, x.shape)))


def _running_total(counts: Array) -> Array:
    return cumulative(convert(counts, INDEX), combine=np.add, axis=0)


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Each element, or each slice along an axis, repeated in place."""
    x, axis = with_axis(a, axis)
    size = x.shape[axis]
    if type(repeats) is not int and is_static(repeats) and np.size(repeats) != 1:
        return taken(x, constant(value=np.repeat(np.arange(size), repeats)), axis)
    counts: Any = np.asarray(repeats, INDEX) if is_static(repeats) else index_array(repeats, COUNT_CASTING)
    if counts.ndim > 1 or counts.size not in (1, size):
        raise ValueError(f"counts of shape {counts.shape} do not fit an axis of size {size}")
    if counts.size == 1:
        (count,) = sizes_of(int(counts.reshape(())))
        return _spread_out(x, (axis + 1,), (count,), (*x.shape[:axis], size * count, *x.shape[axis + 1 :]))
    ensure(counts >= 0, error=ValueError, message="an element cannot be repeated a negative number of times")
    (total,) = sizes_of(reduce(counts, combine=np.add, axes=(0,), keepdims=False))
    # The source advances by one wherever a run of repeats ends.
    advances = full((total + 1,), INDEX, 0)
    scatter(advances, as_array(1), _running_total(counts), combine=np.add)
    return taken(x, _running_total(advances)[:total], axis)


def _rolled(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if isinstance(shift, Array):
        return taken(x, (iota(size=size) - shift) % max(size, 1), axis)
    cut = -shift % (size or 1)
    return concatenate(along(x, axis, slice(cut, None)), along(x, axis, slice(cut)), axis=axis)


@implements(np.roll)
def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """The elements moved along axes, with those that pass the end coming back at the start."""
    x = as_array(a)
    if axis is None:
        return reshaped(roll(flattened(x), shift, 0), x.shape)
    amounts = np.asarray(shift) if is_static(shift) else convert(as_array(shift), INDEX)
    if amounts.ndim > 1:
        raise ValueError("shift is a number or a sequence of numbers")
    shifts = [each if isinstance(each, Array) else int(each) for each in amounts.reshape(-1)]
    axes = [axis_of(each, x.ndim) for each in shape_of(axis)]
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    for turn in range(count):
        x = _rolled(x, shifts[turn % len(shifts)], axes[turn % len(axes)])
    return x if count else copy(x)


def cycled(values: Array, count: int) -> Array:
    """A vector of `count` elements that runs through the values, which are not empty, again and again."""
    flat = flattened(values)
    return flat[:count] if count <= flat.size else tile(flat, -(-count // flat.size))[:count]


@implements(np.resize)
def resize(a: ArrayLike, new_shape: Any) -> Array:
    """A copy in any shape, which repeats the elements or leaves out the last."""
    x, shape = as_array(a), sizes_of(new_shape)
    return reshape(copy(cycled(x, math.prod(shape))), shape=shape) if x.size else full(shape, x.dtype, 0)


def _unmarked(size: int, marked: Any, count: int | None) -> Array:
    """The positions of an axis that a key leaves out. Knowing their `count` keeps the shape free of data."""
    stays = full((size,), BOOL, True)
    stays[marked] = False
    if count is None:
        return nonzero(stays)[0]
    positions = empty((count + 1,), INDEX)
    positions[where(stays, _running_total(stays) - 1, count)] = iota(size=size)
    return positions[:count]


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    """A copy without some positions of an axis."""
    x, axis = with_own_axis(arr, axis)
    size = x.shape[axis]
    if isinstance(obj, slice) or is_static(obj):
        return taken(x, constant(value=np.delete(np.arange(size), obj)), axis)
    marked = as_array(obj)
    if marked.dtype == BOOL and marked.shape != (size,):
        raise ValueError(f"a mask of shape {marked.shape} does not fit an axis of size {size}")
    is_single = marked.size == 1 and marked.dtype != BOOL and size > 0
    return taken(x, _unmarked(size, marked, size - 1 if is_single else None), axis)


def _insertion_points(obj: Any, size: int) -> Array:
    if isinstance(obj, slice):
        return constant(value=np.arange(size)[obj])
    points = as_array(obj)
    if points.dtype == BOOL:
        if points.ndim != 1:
            raise ValueError("a mask of places to insert at has one axis")
        return constant(value=np.flatnonzero(obj)) if is_static(obj) else nonzero(points)[0]
    if points.ndim > 1:
        raise ValueError("the places to insert at are a scalar or a vector")
    if points.dtype.kind not in "iu" and (points.size or isinstance(obj, (Array, np.ndarray))):
        raise (TypeError if points.size == 1 else IndexError)("the places to insert at are integers")
    points = convert(points, INDEX)
    ensure((-size <= points) & (points <= size), error=IndexError, message="cannot insert outside the axis")
    return where(points < 0, points + size, points)


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """A copy with values put before some positions of an axis."""
    x, axis = with_own_axis(arr, axis)
    size = x.shape[axis]
    points = _insertion_points(obj, size)
    if points.size == 1:
        values = array(values, x.dtype, copy=None, ndmin=x.ndim)
        values = values if points.ndim else moveaxis(values, 0, axis)
        places = flattened(points) + iota(size=values.shape[axis])
    else:
        # Each value is pushed along by those that go in before it.
        places = points + function_for(np.argsort)(function_for(np.argsort)(points, stable=True))
    total, before = size + places.size, (EVERYTHING,) * axis
    result = empty((*x.shape[:axis], total, *x.shape[axis + 1 :]), x.dtype)
    result[(*before, places)] = values
    result[(*before, _unmarked(total, places, size))] = x
    return result


@implements(np.trim_zeros, forward=False)
def trim_zeros(filt: Any, trim: str = "fb", axis: Axes = None) -> Any:
    """A view without the zeros at the front ("f") or the back ("b") of each axis."""
    x, trim = as_array(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim is 'f', 'b' or 'fb', not {trim!r}")
    key = [EVERYTHING] * x.ndim
    for each in axes_of(axis, x.ndim):
        (found,) = nonzero((x != 0).any(tuple(other for other in range(x.ndim) if other != each)))
        if found.size:
            key[each] = slice(
                int(found[0]) if "f" in trim else None, int(found[-1]) + 1 if "b" in trim else None
            )
        else:
            key[each] = slice(0)
    if isinstance(filt, (list, tuple)) and x.ndim == 1:
        return filt[key[0]]
    return x[tuple(key)] if key else x

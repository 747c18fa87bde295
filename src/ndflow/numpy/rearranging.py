"""The same elements in another shape or order of axes: views, wherever NumPy makes views."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape
from ndflow.core.dtypes import INDEX
from ndflow.core.sizes import is_known, smaller
from ndflow.ir.proxies.arrays import ArrayProxy
from ndflow.numpy.arguments import ArrayLike, Axes, axes_of, axis_of, flattened, order_for, shape_of
from ndflow.numpy.creation import asanyarray, sizes_of
from ndflow.numpy.python_numbers import as_python_number
from ndflow.numpy.registry import implements
from ndflow.primitives import views
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import cast, convert, element, full
from ndflow.primitives.pointwise import broadcast_shape
from ndflow.primitives.views import EVERYTHING, expanded, index, moved, part, reshaped, restride

_REVERSED = slice(None, None, -1)


def _as_given(view: Array, source: Array) -> Array:
    """A scalar again, if a scalar was rearranged into no axes."""
    return element(view) if source._is_scalar and not view.ndim else view


def resolved_shape(shape: Any, size: int) -> Shape:
    """The shape with its unknown (negative) size worked out, checked against the number of elements."""
    sizes = shape_of(shape)
    unknown = [axis for axis, each in enumerate(sizes) if isinstance(each, int) and each < 0]
    if len(unknown) > 1:
        raise ValueError(f"only one size of {sizes} can be left unknown")
    known = math.prod(each for axis, each in enumerate(sizes) if axis not in unknown)
    if (known == 0 or size % known != 0) if unknown else known != size:
        raise ValueError(f"cannot reshape {size} elements into shape {sizes}")
    return tuple(size // known if axis in unknown else each for axis, each in enumerate(sizes))


def _reversed_axes(x: Array) -> Array:
    return views.transpose(x, axes=tuple(reversed(range(x.ndim))))


@implements(np.reshape)
def reshape(a: ArrayLike, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Array:
    """The elements in another shape: a view if the strides allow one, or else a copy."""
    x = as_array(a)
    sizes = x.shape if shape is None else resolved_shape(shape, x.size)
    if order in ("K", "k"):
        raise ValueError("reshape has no order 'K'")
    if order_for(order or "C", 2, x) is not None:
        return _as_given(_reversed_axes(reshape(_reversed_axes(x), sizes[::-1], copy=copy)), x)
    if copy:
        return _as_given(views.reshape(cast(x, dtype=x.dtype, order=None), shape=sizes), x)
    return _as_given(reshaped(x, sizes, is_seen=True) if copy is None else views.reshape(x, shape=sizes), x)


def _in_order(x: Array, order: str | None) -> Array:
    axes = order_for(order or "C", x.ndim, x)
    return x if axes is None else views.transpose(x, axes=axes)


@implements(np.ravel)
def ravel(a: ArrayLike, order: str | None = "C") -> Array:
    """The elements on one axis: a view if they are contiguous in that order, or else a copy."""
    x = _in_order(as_array(a), order)
    if hasattr(x, "_reshaped") and (result := x._reshaped((x.size,), True, must_be_dense=True)) is not None:
        return result
    return views.reshape(x, shape=(x.size,)) if x._data.flags.c_contiguous else flatten(x)


def flatten(x: Array, order: str | None = "C") -> Array:
    return flattened(cast(_in_order(x, order), dtype=x.dtype, order=None))


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Any = None) -> Array:
    """A view with the axes reversed, or in the order given."""
    x = as_array(a)
    if axes is None:
        return _as_given(_reversed_axes(x), x)
    if len(shape_of(axes)) != x.ndim:
        raise ValueError(f"the axes {axes} are no permutation of an array's {x.ndim}")
    return _as_given(views.transpose(x, axes=axes_of(shape_of(axes), x.ndim)), x)


@implements(np.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Array:
    """A view with the last two axes exchanged."""
    x = as_array(x)
    if x.ndim < 2:
        raise ValueError(f"a matrix has at least two axes, and this array has {x.ndim}")
    return views.swapped(x)


@implements(np.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """A view with two axes exchanged."""
    x = as_array(a)
    first, second = axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    axes = list(range(x.ndim))
    axes[first], axes[second] = second, first
    return views.transpose(x, axes=tuple(axes))


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    """A view with some axes in new places, and the others in their old order."""
    x = as_array(a)
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"{len(sources)} axes cannot move to {len(destinations)} places")
    arrivals = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return transpose(x, [arrivals[place] if place in arrivals else next(others) for place in range(x.ndim)])


@implements(np.rollaxis)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """A view with one axis moved to lie before the axis `start`."""
    x = as_array(a)
    axis = axis_of(axis, x.ndim)
    place = start if start == x.ndim else axis_of(start, x.ndim)
    return index(moved(x, axis, place - (axis < place)), key=(...,))


@implements(np.squeeze)
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """A view without the axes of size 1, or without those named."""
    x = as_array(a)
    if axis is None:
        axes = tuple(each for each, size in enumerate(x.shape) if size == 1)
    else:
        axes = () if not x.ndim and axis in (0, -1) else axes_of(axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"only an axis of size 1 can be squeezed, and the shape is {x.shape}")
    if not axes:
        return x
    return index(x, key=(*[0 if each in axes else EVERYTHING for each in range(x.ndim)], ...))


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: Any) -> Array:
    """A view with new axes of size 1 at these places."""
    x = as_array(a)
    axes = tuple(axis) if isinstance(axis, (tuple, list)) else (axis,)
    return expanded(x, axes_of(axes, x.ndim + len(axes))) if axes else index(x, key=(...,))


def _at_least(arrays: Any, new_axes: list[tuple[int, ...]]) -> Any:
    """`new_axes[n]` are added to an array that has `n` axes."""
    results = [expanded(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in map(as_array, arrays)]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.atleast_1d)
def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis."""
    return _at_least(arys, [(0,)])


@implements(np.atleast_2d)
def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes. A vector becomes a row."""
    return _at_least(arys, [(0, 1), (0,)])


@implements(np.atleast_3d)
def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three axes. A vector lies along the middle one."""
    return _at_least(arys, [(0, 1, 2), (0, 2), (2,)])


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Array:
    """A read-only view that repeats the array to fill a shape."""
    return views.broadcast(as_array(array), shape=sizes_of(shape))


def _broadcast_writeable(x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`. On the host and at known sizes the view is writeable if `x` is."""
    is_on_host = type(x) is ArrayProxy or x._backing is None
    if not is_on_host or not is_known((*x.shape, *shape)) or x.shape == shape:
        return views.stretched(x, shape)
    moves = views.compute_broadcast_moves(x.shape, shape)
    return restride(x, shape=shape, moves=moves, writeable=x._data.flags.writeable)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Array, ...]:
    """Views of the arguments, all in the shape that they broadcast to."""
    arrays = [asanyarray(each) for each in args]
    shape = broadcast_shape(*[as_array(x).shape for x in arrays])
    return tuple(_broadcast_writeable(x, shape) for x in arrays)


@implements(np.flip)
def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """A view with the order of elements reversed on some axes, or on all."""
    x = as_array(m)
    axes = axes_of(axis, x.ndim)
    return x[tuple(_REVERSED if each in axes else EVERYTHING for each in range(x.ndim))]


def _flipped(m: ArrayLike, axis: int) -> Array:
    x = as_array(m)
    if x.ndim <= axis:
        raise ValueError(f"this flip needs at least {axis + 1} axes, and the array has {x.ndim}")
    return views.along(x, axis, _REVERSED)


@implements(np.flipud)
def flipud(m: ArrayLike) -> Array:
    """A view with the rows in reverse order."""
    return _flipped(m, 0)


@implements(np.fliplr)
def fliplr(m: ArrayLike) -> Array:
    """A view with the columns in reverse order."""
    return _flipped(m, 1)


@implements(np.rot90)
def rot90(m: ArrayLike, k: int = 1, axes: Any = (0, 1)) -> Array:
    """A view turned by `k` right angles, from the first of two axes towards the second."""
    x = as_array(m)
    if len(axes) != 2:
        raise ValueError(f"a rotation takes two axes, not {len(axes)}")
    first, second = axes_of(tuple(axes), x.ndim)
    turns = int(k % 4)
    flipped = flip(x, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def diagonal_view(x: Array, offset: int, first: int, second: int) -> Array:
    """The diagonal of two (non-negative) axes, as the last axis of a view."""
    if offset:
        x = views.along(x, second if offset > 0 else first, slice(abs(offset), None))
    kept = [axis for axis in range(x.ndim) if axis not in (first, second)]
    groups = [*[(axis,) for axis in kept], (first, second)]
    return restride(
        x,
        shape=(*[x.shape[axis] for axis in kept], smaller(x.shape[first], x.shape[second])),
        moves=tuple(tuple(int(axis in group) for axis in range(x.ndim)) for group in groups),
        writeable=True,
    )


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view of the diagonal of two axes, which becomes the last axis."""
    x = as_array(a)
    if x.ndim < 2:
        raise ValueError(f"a diagonal needs at least two axes, and the array has {x.ndim}")
    first, second = axes_of((axis1, axis2), x.ndim)
    view = diagonal_view(x, operator.index(offset), first, second)
    return views.broadcast(view, shape=view.shape)


def _convert_part(result: Array, val: ArrayLike) -> Any:
    """A part of a Python number `val` is a Python number too, and an int if `val` is a bool."""
    if not is_weak(val):
        return result
    return as_python_number(convert(result, INDEX) if result.dtype == bool else result)


@implements(np.real)
def real(val: ArrayLike) -> Array:
    """The real parts: a view, or the array itself if it is not complex."""
    x = as_array(val)
    result = _as_given(part(x, imaginary=False), x) if x.dtype.kind == "c" else x
    return _convert_part(result, val)


@implements(np.imag)
def imag(val: ArrayLike) -> Array:
    """The imaginary parts: a view, or read-only zeros if the array is not complex."""
    x = as_array(val)
    if x.dtype.kind == "c":
        return _convert_part(_as_given(part(x, imaginary=True), x), val)
    return _convert_part(_as_given(views.broadcast(full((), x.dtype, 0), shape=x.shape), x), val)

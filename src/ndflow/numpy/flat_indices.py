"""From the coordinates of elements to their positions in the flattened array, and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import INDEX
from ndflow.numpy.arguments import ArrayLike, order_for, shape_of
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.selecting import index_array, within
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array


def _element_strides(shape: tuple[int, ...], order: str) -> list[int]:
    if order in ("A", "K"):
        raise ValueError(f"flat indices have order 'C' or 'F', not {order!r}")
    if math.prod(shape) > np.iinfo(INDEX).max:
        raise ValueError(f"an array of shape {shape} has more elements than an index can count")
    is_fortran = order_for(order, 2) is not None
    return [math.prod(shape[:axis] if is_fortran else shape[axis + 1 :]) for axis in range(len(shape))]


def _integers(value: ArrayLike) -> Array:
    return scalar_if_single(index_array(as_array(value)))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    """The positions in a flattened array of the elements with these coordinates."""
    shape = shape_of(dims)
    modes = mode if isinstance(mode, (tuple, list)) else [mode] * len(shape)
    if not len(multi_index) == len(modes) == len(shape):
        raise ValueError(f"a shape with {len(shape)} axes needs as many coordinates and modes")
    coordinates = list(as_array(multi_index) if isinstance(multi_index, np.ndarray) else multi_index)
    total = as_array(0)
    for axis, stride in enumerate(_element_strides(shape, order)):
        position = within(_integers(coordinates[axis]), shape[axis], modes[axis])
        inside = (position >= 0) & (position < shape[axis])
        ensure(inside, error=ValueError, message=f"a coordinate lies outside axis {axis} of shape {shape}")
        total = total + position * stride
    return total


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Array, ...]:
    """The coordinates of the elements at these positions of a flattened array."""
    positions, sizes = _integers(indices), shape_of(shape)
    strides = _element_strides(sizes, order)
    if positions.ndim and not sizes:
        raise ValueError("an array with no axes takes a single index")
    inside = (positions >= 0) & (positions < math.prod(sizes))
    ensure(inside, error=ValueError, message=f"an index lies outside an array of shape {sizes}")
    return tuple(
        positions // max(stride, 1) % max(size, 1) for stride, size in zip(strides, sizes, strict=True)
    )

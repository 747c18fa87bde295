"""The order of an array's axes in memory, which decides whether `reshape` makes a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Shape
from ndflow.runtime._native import pooled

#: The axes from outermost to innermost, or None for C order.
Order = tuple[int, ...] | None


def order_of(shape: Shape, strides: Sequence[int]) -> Order:
    moving = [axis for axis, size in enumerate(shape) if size != 1 and strides[axis]]
    if len(moving) < 2:
        return None
    ranked = sorted(moving, key=lambda axis: -abs(strides[axis]))
    if ranked == moving:
        return None
    order = list(range(len(shape)))
    for position, axis in zip(moving, ranked, strict=True):
        order[position] = axis
    return tuple(order)


def fortran_order(ndim: int) -> Order:
    return tuple(reversed(range(ndim))) if ndim > 1 else None


def with_leading_axis(order: Order) -> Order:
    return None if order is None else (0, *(axis + 1 for axis in order))


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def dense_strides(shape: Shape, itemsize: int, order: Order = None) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def same_strides(shape: Shape, first: Sequence[int], second: Sequence[int]) -> bool:
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))


def is_dense(data: Any) -> bool:
    """Whether the elements fill a block of memory upwards, in some order of the axes."""
    if data.flags.c_contiguous or data.flags.f_contiguous:
        return True
    order = order_of(data.shape, data.strides)
    return same_strides(data.shape, data.strides, dense_strides(data.shape, data.itemsize, order))


def allocate(shape: Shape, dtype: np.dtype[Any], order: Order = None, zeroed: bool = False) -> Any:
    make: Any = np.zeros if zeroed else np.empty
    if order is None:
        return pooled(make, shape, dtype)
    if order == fortran_order(len(shape)):
        return pooled(make, shape, dtype, "F")
    return pooled(make, [shape[axis] for axis in order], dtype).transpose(inverse(order))

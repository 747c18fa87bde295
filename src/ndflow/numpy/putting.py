"""Functions that write into their first argument."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, INDEX
from ndflow.core.sizes import smaller
from ndflow.numpy.arguments import (
    EXACT_CASTINGS,
    ArrayLike,
    axis_of,
    cast_to,
    check_cast,
    destination_of,
    flattened,
)
from ndflow.numpy.registry import implements
from ndflow.numpy.repeating import cycled
from ndflow.numpy.selecting import along_axis_key, index_array, within
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, is_weak, typed
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import where as select
from ndflow.primitives.reduction import cumulative
from ndflow.primitives.views import reshape, reshaped, restride
from ndflow.primitives.writing import gather, write


@contextlib.contextmanager
def flat_region(x: Array) -> Iterator[Array]:
    """A vector to write to, in place of the array. If it cannot be a view, it is written back."""
    flat = flattened(x)
    yield flat
    if flat._root is not x._root:
        write(x, reshape(flat, shape=x.shape), combine=None)


def values_for(x: Array, values: ArrayLike) -> Array:
    """The values in the dtype of the array that they are written to."""
    if is_weak(values) or isinstance(values, (list, tuple)):
        return as_array(values, x.dtype)
    return cast_to(as_array(values), x.dtype)


@implements(np.put)
def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write values, over and over if there are too few, at positions of the flattened array."""
    x = destination_of(a)
    positions, values = within(flattened(index_array(ind)), x.size, mode), values_for(x, v)
    if positions.size and not x.size:
        raise IndexError("an empty array has no position to write at")
    if values.size:
        with flat_region(x) as flat:
            flat[positions] = cycled(values, positions.size)


@implements(np.put_along_axis)
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write to each line along an axis where the same line of `indices` points."""
    x = destination_of(arr)
    if axis is None:
        with flat_region(x) as flat:
            flat[along_axis_key(flat, indices, 0)] = values
    else:
        x[along_axis_key(x, indices, axis_of(axis, x.ndim))] = values


def _mask_for(x: Array, mask: ArrayLike) -> Array:
    chosen = convert(as_array(mask), BOOL)
    if chosen.size != x.size:
        raise ValueError(f"a mask of {chosen.size} elements does not fit an array of {x.size}")
    return reshaped(chosen, x.shape)


def _safe_values(x: Array, values: ArrayLike) -> Array:
    if getattr(values, "ndim", 0):
        check_cast(values.dtype, x.dtype, "safe", "values")
    return values_for(x, values)


@implements(np.putmask)
def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where the mask holds, write the value at the same position of `values`, repeated as needed."""
    x = destination_of(a)
    chosen, source = _mask_for(x, mask), _safe_values(x, values)
    if source.size:
        write(x, select(chosen, reshaped(cycled(source, x.size), x.shape), x), combine=None)


@implements(np.place)
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    """Write the values one after another, over and over, to the places where the mask holds."""
    x = destination_of(arr)
    chosen, source = _mask_for(x, mask), flattened(_safe_values(x, vals))
    if not source.size:
        ensure(~chosen, error=ValueError, message="there are no values to place")
        return
    turns = cumulative(convert(flattened(chosen), INDEX), combine=np.add, axis=0) - 1
    write(x, select(chosen, reshaped(gather(source, turns % source.size), x.shape), x), combine=None)


@implements(np.copyto)
def copyto(dst: Array, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    """Write one array, broadcast, to another, or to the places of it where a mask holds."""
    x = destination_of(dst)
    source, typing = typed(src)
    if is_weak(source):
        if casting in EXACT_CASTINGS:
            np.copyto(np.empty(0, x.dtype), typing(0), casting)  # type: ignore[operator]
        source = as_array(source, x.dtype if np.result_type(x.dtype, typing(0)) == x.dtype else None)  # type: ignore[operator]
    check_cast(source.dtype, x.dtype, casting, "copyto")
    source = cast_to(source, x.dtype)
    if where is not True:
        mask = as_array(where)
        if hasattr(where, "dtype"):
            check_cast(mask.dtype, BOOL, "safe", "where")
        source = select(mask, source, x)
    x[...] = source


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    """Write to the main diagonal. With `wrap` it starts again below, in a tall matrix."""
    x = destination_of(a)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"an array of shape {x.shape} has no main diagonal")
    values = values_for(x, val)
    if not values.size:
        return
    if wrap and x.ndim == 2:
        x.flat[:: x.shape[1] + 1] = values
    else:
        main = restride(x, shape=(smaller(*x.shape[:2]),), moves=((1,) * x.ndim,), writeable=True)
        write(main, cycled(values, main.size) if values.ndim else values, combine=None)

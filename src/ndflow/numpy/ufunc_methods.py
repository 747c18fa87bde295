"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for any ufunc."""

from __future__ import annotations

import operator
from functools import cache
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, INDEX, DType, is_numeric, kind
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import loop_dtypes
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import (
    NO_VALUE,
    ArrayLike,
    Axes,
    DTypeLike,
    axes_of,
    cast_to,
    deliver,
    destination_of,
)
from ndflow.numpy.host_calls import call_on_host
from ndflow.numpy.subscripts import setitem
from ndflow.numpy.ufuncs import methods, ufunc_for
from ndflow.primitives import reduction
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, is_weak, typed
from ndflow.primitives.creation import convert, copy, full
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import broadcast_shape, pointwise_for
from ndflow.primitives.pointwise import where as select
from ndflow.primitives.views import along, expanded, moved, stretched
from ndflow.primitives.writing import gather, write

# On booleans, these name the operation that the loop really performs.
_ON_BOOLEANS: dict[np.ufunc, np.ufunc] = {np.add: np.logical_or, np.multiply: np.logical_and}


@cache
def _is_reorderable(ufunc: np.ufunc, dtype: DType) -> bool:
    try:
        ufunc.reduce(np.ones((1, 1), dtype), axis=None, dtype=dtype.type)
    except ValueError:
        return False
    return True


@cache
def _accumulator(ufunc: np.ufunc, given: DType, asked: DType | None, stored: DType | None) -> DType:
    """The dtype of the running result, with NumPy's error if the ufunc cannot reduce."""
    dtype = ufunc.reduce(np.ones((1, 1), given if asked is None else asked), dtype=asked).dtype
    if asked is None and stored is not None and stored != dtype:
        dtype = ufunc.resolve_dtypes((stored, given, None), reduction=True, casting="unsafe")[0]
    if not is_numeric(dtype):
        raise NotComposable(f"ndflow computes on numbers, not on dtype {dtype}")
    return dtype


def _operand(ufunc: np.ufunc, array: ArrayLike, dtype: DTypeLike, out: Any) -> tuple[Array, Any]:
    """The array in the dtype that accumulates, and `out` without the tuple that may hold it."""
    x = as_array(array)
    if isinstance(out, tuple):
        if len(out) != 1:
            raise ValueError(f"a reduction has one output, but out holds {len(out)}")
        (out,) = out
    stored = None if out is None or out is ... else destination_of(out).dtype
    asked = None if dtype is None else np.dtype(dtype)
    return cast_to(x, _accumulator(ufunc, x.dtype, asked, stored)), out


def deliver_reduction(result: Array, out: Any) -> Array:
    if out is ...:
        return copy(result) if result._is_scalar else result
    return deliver(result, out, "unsafe")


def reduced_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """The axes of a reduction, in ascending order. An array with no axes accepts 0 and -1."""
    if axis is not None and not isinstance(axis, tuple):
        if isinstance(axis, bool):
            raise TypeError("an axis is an integer, not a boolean")
        axis = operator.index(axis)  # type: ignore[arg-type]
        if not ndim and axis in (0, -1):
            return ()
    return tuple(sorted(axes_of(axis, ndim)))


def selection_mask(where: Any, shape: tuple[int, ...]) -> Array | None:
    """The `where` of a reduction over an array of this shape, or None if it selects everything."""
    if where is True or where is NO_VALUE:
        return None
    mask = as_array(where, None if hasattr(where, "dtype") else BOOL)
    if mask.dtype != BOOL:
        raise TypeError(f"where must be boolean, not {mask.dtype}")
    if broadcast_shape(mask.shape, shape) != shape:
        raise ValueError(f"where has shape {mask.shape}, which does not fit an array of shape {shape}")
    return mask


def _with_first(x: Array, first: Array, axis: int) -> Array:
    return concatenate(stretched(first, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), x, axis=axis)


def _as_sum(ufunc: np.ufunc, x: Array, axis: int) -> tuple[np.ufunc, Array]:
    """A chain of subtractions as a sum, which has a kernel and a gradient."""
    if ufunc is not np.subtract or not x.shape[axis]:
        return ufunc, x
    return np.add, concatenate(along(x, axis, slice(1)), -along(x, axis, slice(1, None)), axis=axis)


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Array:
    x, out = _operand(ufunc, array, dtype, out)
    axes, mask = reduced_axes(axis, x.ndim), selection_mask(where, x.shape)
    keepdims = keepdims is not NO_VALUE and bool(keepdims)
    start = None if initial is NO_VALUE or initial is None else as_array(initial, x.dtype)
    if start is not None and start.ndim:
        raise ValueError("initial must be a scalar")
    empty_axes = [axis for axis in axes if x.shape[axis] == 0] if 0 in x.shape else ()
    lacks_identity = ufunc.identity is None or initial is None
    if start is None and lacks_identity and (mask is not None or empty_axes):
        raise ValueError(f"the {ufunc.__name__} of what may be no elements needs an initial value")

    if not _is_reorderable(ufunc, x.dtype):
        if mask is not None or len(axes) != 1:
            raise NotComposable(f"{ufunc.__name__} depends on the order of its operands")
        ufunc, x = _as_sum(ufunc, x if start is None else _with_first(x, start, axes[0]), axes[0])
        start = None
    elif mask is not None:
        # The ufuncs that can be reordered and have no identity are extremes, which may repeat an element.
        neutral = start if ufunc.identity is None else np.asarray(ufunc.identity).astype(x.dtype)[()]
        x = select(mask, x, neutral)
    if start is not None and empty_axes and ufunc.identity is None:
        x = stretched(start, tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))

    combine = _ON_BOOLEANS.get(ufunc, ufunc) if x.dtype == BOOL else ufunc
    result = reduction.reduce(x, combine=combine, axes=axes, keepdims=keepdims)
    return deliver_reduction(result if start is None else pointwise_for(ufunc)(start, result), out)


def _one_axis(axis: Any, x: Array, name: str) -> int:
    if not x.ndim:
        raise TypeError(f"{name} needs an array with at least one axis")
    axes = reduced_axes(axis, x.ndim)
    if len(axes) != 1:
        raise ValueError(f"{name} runs along exactly one axis")
    return axes[0]


def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: Any = None
) -> Array:
    x, out = _operand(ufunc, array, dtype, out)
    axis = _one_axis(axis, x, "accumulate")
    ufunc, x = _as_sum(ufunc, x, axis)
    return deliver_reduction(reduction.cumulative(x, combine=ufunc, axis=axis), out)


def _reduce_ranges(ufunc: np.ufunc, x: Array, starts: Array, stops: Array) -> Array:
    """Each start's row combined with those after it up to its stop. Ranges may overlap.

    Neighbouring rows are paired again and again, and a range takes at most one block from either end at
    each size of block, so nothing cancels and the work is about that of one pass.
    """
    combine, trailing = pointwise_for(ufunc), range(1, x.ndim)
    result, low, high = gather(x, starts), starts + 1, stops
    while x.shape[0]:
        for takes, block in ((low & 1, low), (high & 1, high - 1)):
            takes = (takes == 1) & (low < high)
            joined = combine(result, gather(x, select(takes, block, 0)))
            result = select(expanded(takes, trailing), joined, result)
        low, high = (low + 1) >> 1, high >> 1
        x = combine(x[: x.shape[0] - 1 : 2], x[1::2])
    return result


def reduceat(
    ufunc: np.ufunc,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike = None,
    out: Any = None,
) -> Array:
    x, out = _operand(ufunc, array, dtype, out)
    if not _is_reorderable(ufunc, x.dtype):
        raise NotComposable(f"{ufunc.__name__} depends on the order of its operands")
    axis = _one_axis(axis, x, "reduceat")
    starts = as_array(indices, None if hasattr(indices, "dtype") else INDEX)
    if not np.can_cast(starts.dtype, INDEX):
        raise TypeError(f"reduceat takes integer indices, not {starts.dtype}")
    if starts.ndim != 1:
        raise ValueError("reduceat takes a vector of indices")
    starts, size = convert(starts, INDEX), x.shape[axis]
    ensure(
        (starts >= 0) & (starts < size),
        error=IndexError,
        message=f"reduceat: an index is outside [0, {size})",
    )
    stops = concatenate(starts, full((1,), INDEX, size), axis=0)[1:]
    return deliver_reduction(moved(_reduce_ranges(ufunc, moved(x, axis, 0), starts, stops), 0, axis), out)


def _convert_operand(value: ArrayLike) -> Any:
    """An operand of `outer` or `at`. A Python scalar stays weak in NumPy 2.6, and becomes an array in 2.5."""
    return value if HAS_NUMPY_2_6 and is_weak(value) else as_array(value)


def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Any:
    if ufunc.nin != 2 or ufunc.signature is not None:
        raise NotComposable("outer needs a pointwise ufunc of two inputs")
    a, b = _convert_operand(a), _convert_operand(b)
    if not is_weak(a) and not is_weak(b):
        a = expanded(a, range(a.ndim, a.ndim + b.ndim))
    return ufunc_for(ufunc)._composition(a, b, **options)


def at(ufunc: np.ufunc, a: ArrayLike, indices: Any, b: ArrayLike = None, /) -> None:
    x = destination_of(a)
    values = () if b is None else (_convert_operand(b),)
    if values and ufunc.nin == 2 and ufunc.nout == 1 and ufunc.signature is None:
        working = loop_dtypes(ufunc, (x.dtype, typed(values[0])[1]))
        # A comparison accepts a Python int that the array's dtype cannot hold.
        if is_weak(values[0]) and not (working[1].kind in "iu" and working[2] == BOOL):
            values = (as_array(values[0], working[1]),)
        are_integers = x.dtype.kind in "iu" and working[2].kind in "iu"
        wraps_alike = ufunc in (np.add, np.subtract, np.multiply) and are_integers
        rounds_alike = kind(x.dtype) in "fc" and all(kind(each) == kind(x.dtype) for each in working)
        if working == (x.dtype,) * 3 or wraps_alike or rounds_alike:
            return setitem(x, indices, as_array(values[0], x.dtype), combine=ufunc)

    def applied(target: Any, *rest: Any) -> Any:
        target = target.copy()  # a host call may not write to its operands
        ufunc.at(target, *rest)
        return target

    applied.__name__, applied.__module__ = f"{ufunc.__name__}.at", "numpy"
    write(x, call_on_host(applied, (x, indices, *values), {}), combine=None)


methods.update(reduce=reduce, accumulate=accumulate, reduceat=reduceat, outer=outer, at=at)

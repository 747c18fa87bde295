"""Means and variances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT32, FLOAT64, INDEX, is_inexact
from ndflow.core.errors import warn_user
from ndflow.core.layout import inverse
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, Axes, DTypeLike, axes_of, cast_to, deliver
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.ufunc_methods import reduce, selection_mask
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, promoted
from ndflow.primitives.creation import convert, copy, full
from ndflow.primitives.elementary import maximum
from ndflow.primitives.pointwise import where as select
from ndflow.primitives.roots import root_of, squared_magnitude
from ndflow.primitives.views import expanded, stretched, transpose


def _count(x: Array, axis: Axes, keepdims: bool, where: Any) -> Any:
    """How many elements a reduction takes in: an int, or an array if there is a mask."""
    mask = selection_mask(where, x.shape)
    if mask is None:
        return math.prod([x.shape[each] for each in axes_of(axis, x.ndim)])
    return reduce(np.add, stretched(mask, x.shape), axis, INDEX, keepdims=keepdims)


def divided(total: Array, count: Any) -> Array:
    """The quotient in the total's dtype, though that may be too narrow to hold the count."""
    if is_inexact(total.dtype):
        wide = total if total.itemsize > 2 else convert(total, FLOAT32)
        return convert(
            wide / (convert(count, wide.dtype) if isinstance(count, Array) else count), total.dtype
        )
    return convert(total / count, total.dtype)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = NO_VALUE,
    *,
    where: Any = NO_VALUE,
) -> Array:
    """The arithmetic mean over the axes."""
    x = as_array(a)
    count = _count(x, axis, keepdims, where)
    if type(count) is int and count == 0:
        warn_user("Mean of empty slice", RuntimeWarning)
    is_half = dtype is None and x.dtype == np.float16
    if dtype is None:
        dtype = FLOAT32 if is_half else None if is_inexact(x.dtype) else FLOAT64
    result = divided(reduce(np.add, x, axis, dtype, None, keepdims, where=where), count)
    return deliver(convert(result, x.dtype) if is_half and out is None else result, out, "unsafe")


def lost_freedom(ddof: Any, correction: Any) -> Any:
    if correction is NO_VALUE:
        return ddof
    if ddof != 0:
        raise ValueError("ddof and correction mean the same, so give only one")
    return correction


def variance(
    x: Array, axis: Axes, dtype: DTypeLike, ddof: Any, keepdims: bool, where: Any, centre: Any
) -> Array:
    if dtype is None and not is_inexact(x.dtype):
        dtype = FLOAT64
    if centre is NO_VALUE or centre is None:
        centre = divided(
            reduce(np.add, x, axis, dtype, None, True, where=where), _count(x, axis, True, where)
        )
    deviations = x - centre
    if (mask := selection_mask(where, x.shape)) is not None:
        deviations = select(mask, deviations, 0)
    freedom = _count(x, axis, keepdims, where) - ddof
    if isinstance(freedom, (int, float)):
        if freedom <= 0:
            warn_user("Degrees of freedom <= 0 for slice", RuntimeWarning)
        freedom = max(freedom, 0)
    else:
        freedom = maximum(freedom, 0)
    return divided(reduce(np.add, squared_magnitude(deviations), axis, dtype, None, keepdims), freedom)


def deviation(spread: Array) -> Array:
    return cast_to(root_of(spread), spread.dtype)


@implements(np.var)
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = NO_VALUE,
    *,
    where: Any = NO_VALUE,
    mean: Any = NO_VALUE,
    correction: float = NO_VALUE,
) -> Array:
    """The mean squared distance from the mean, with `ddof` taken off the count."""
    spread = variance(as_array(a), axis, dtype, lost_freedom(ddof, correction), keepdims, where, mean)
    return deliver(spread, out, "unsafe")


@implements(np.std)
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = NO_VALUE,
    *,
    where: Any = NO_VALUE,
    mean: Any = NO_VALUE,
    correction: float = NO_VALUE,
) -> Array:
    """The square root of the variance. Where that is zero, so is the gradient."""
    spread = variance(as_array(a), axis, dtype, lost_freedom(ddof, correction), keepdims, where, mean)
    if spread.ndim and not is_inexact(spread.dtype):
        raise TypeError(f"a standard deviation cannot be held in dtype {spread.dtype}")
    return deliver(deviation(spread), out)


def aligned_weights(weights: Array, x: Array, axis: Axes) -> Array:
    """Weights that have the array's shape, or that of the reduced axes, made to broadcast with it."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("weights of another shape than the array's need an axis")
    axes = axes_of(axis, x.ndim)
    if weights.shape != tuple([x.shape[each] for each in axes]):
        raise ValueError(f"weights of shape {weights.shape} do not fit axes {axes} of shape {x.shape}")
    weights = transpose(weights, axes=inverse(axes))
    return expanded(weights, [each for each in range(x.ndim) if each not in axes])


@implements(np.average, promotes=("a", "weights"))
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = NO_VALUE,
) -> Any:
    """The weighted mean over the axes; with `returned`, the total weight too."""
    x = as_array(a)
    axis = None if axis is None else axes_of(axis, x.ndim)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        if not returned:
            return result
        return result, scalar_if_single(full(result.shape, result.dtype, x.size / result.size))
    weights = aligned_weights(as_array(weights), x, axis)
    x, weights = promoted(x if is_inexact(x.dtype) else convert(x, FLOAT64), weights)
    total = reduce(np.add, weights, axis, keepdims=keepdims)
    ensure(total != 0, error=ZeroDivisionError, message="the weights of an average add up to zero")
    result = reduce(np.add, x * weights, axis, keepdims=keepdims) / total
    if not returned:
        return result
    return result, total if total.shape == result.shape else copy(stretched(total, result.shape))

"""Medians, quantiles and percentiles: one sort, and then a choice of ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape
from ndflow.core.dtypes import FLOAT64, INDEX, is_inexact
from ndflow.core.errors import NotComposable
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy import reductions
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, Axes, axes_of, deliver
from ndflow.numpy.moments import aligned_weights, mean
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implement_variant, implements
from ndflow.numpy.skipping_nans import may_hold_nan
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import convert, copy, iota
from ndflow.primitives.elementary import ceil, floor, isnan, maximum, minimum, rint
from ndflow.primitives.joining import stacked
from ndflow.primitives.pointwise import where
from ndflow.primitives.sorting import in_order, permuted, stable_order
from ndflow.primitives.views import expanded, reshaped, stretched, transpose
from ndflow.primitives.writing import gather

#: From the number of elements and the quantile, a position among the sorted elements.
Position = Callable[[Any, Array], Array]


def _plotting_position(alpha: float, beta: float) -> Position:
    return lambda count, q: count * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(count: Any, q: Array) -> Array:
    position = count * q - 1 - 0.5
    below = floor(position)
    return below + ((position != below) | (below % 2 != 1))


# The definitions are those of Hyndman and Fan, "Sample quantiles in statistical packages" (1996).
_PICKING: dict[str, Position] = {
    "inverted_cdf": lambda count, q: ceil(count * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda count, q: floor((count - 1) * q),
    "higher": lambda count, q: ceil((count - 1) * q),
    "nearest": lambda count, q: rint((count - 1) * q),
}
_INTERPOLATING: dict[str, Position] = {
    "linear": lambda count, q: (count - 1) * q,
    "midpoint": lambda count, q: 0.5 * (floor((count - 1) * q) + ceil((count - 1) * q)),
    "averaged_inverted_cdf": lambda count, q: count * q - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _lines(x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Shape]:
    """A matrix with one row for each element of the reduction's result, and the shape of that result."""
    axes = axes_of(axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    turned = transpose(x, axes=(*kept, *axes))
    shape = turned.shape[: len(kept)]
    lines = reshaped(turned, (math.prod(shape), math.prod(turned.shape[len(kept) :])))
    if keepdims is not NO_VALUE and keepdims:
        shape = tuple([1 if each in axes else size for each, size in enumerate(x.shape)])
    return lines, shape


def _at_rank(ordered: Array, rank: Array, count: Any) -> Array:
    """From each row, the element of this rank, or the nearest among the first `count`."""
    return gather(ordered, iota(size=len(ordered)), maximum(minimum(convert(rank, INDEX), count - 1), 0))


def _count(ordered: Array, skips_nan: bool) -> Any:
    return reductions.sum(~isnan(ordered), 1) if skips_nan else ordered.shape[1]


def _finished(result: Array, ordered: Array, skips_nan: bool, shape: Shape, out: Any) -> Array:
    if not skips_nan and may_hold_nan(ordered) and ordered.shape[1]:
        largest = ordered[:, -1]
        result = where(isnan(largest), convert(largest, result.dtype), result)
    return deliver(scalar_if_single(reshaped(result, shape)), out, "unsafe")


def _median(a: ArrayLike, axis: Axes, out: Any, keepdims: bool, skips_nan: bool) -> Array:
    lines, shape = _lines(as_array(a), axis, keepdims)
    ordered, size = in_order(lines, 1), lines.shape[1]
    if not (skips_nan and size and may_hold_nan(lines)):
        middle = ordered[:, (size - 1) // 2 : size // 2 + 1]
        return _finished(mean(middle, 1), ordered, False, shape, out)
    count = _count(ordered, True)
    lower, upper = (_at_rank(ordered, rank, count) for rank in ((count - 1) >> 1, count >> 1))
    middle = where(count & 1, lower, mean(stacked([lower, upper]), 0))
    if lines.dtype.kind == "c":
        middle = where(count == 0, lines[:, -1], middle)
    return _finished(middle, ordered, True, shape, out)


@implements(np.median)
def median(
    a: ArrayLike, axis: Axes = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle element over the axes, or the mean of the middle two."""
    return _median(a, axis, out, keepdims, False)


@implements(np.nanmedian)
def nanmedian(
    a: ArrayLike, axis: Axes = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = NO_VALUE
) -> Array:
    """The median of what is not NaN."""
    return _median(a, axis, out, keepdims, True)


def _by_method(ordered: Array, count: Any, q: Array, method: str, q_is_weak: bool) -> Array:
    is_widened = HAS_NUMPY_2_6 and q.dtype == np.float16
    q = convert(q, FLOAT64) if is_widened else q
    size = convert(count, q.dtype) if isinstance(count, Array) and is_inexact(q.dtype) else count
    position = (_PICKING.get(method) or _INTERPOLATING[method])(size, q)
    if method in _PICKING or (method == "linear" and not is_inexact(position.dtype)):
        return _at_rank(ordered, position, count)
    below = floor(position)
    share = position - below
    if method == "averaged_inverted_cdf":
        share = convert(where(share == 0, 0.5, 1.0), share.dtype)
    if is_widened:
        share = convert(share, np.dtype(np.float16))
    if q_is_weak:
        share = convert(share, ordered.dtype if is_inexact(ordered.dtype) else FLOAT64)
    lower, upper = _at_rank(ordered, below, count), _at_rank(ordered, below + 1, count)
    # Starting from the nearer end makes both ends exact.
    gap = upper - lower
    return where(share < 0.5, lower + gap * share, upper - gap * (1 - share))


def _by_weight(ordered: Array, weights: Array, q: Array, skips_nan: bool) -> Array:
    ensure(~(weights < 0), error=ValueError, message="the weights of a quantile cannot be negative")
    running = reductions.cumsum(where(isnan(ordered), 0, weights) if skips_nan else weights, 1, FLOAT64)
    count, total = _count(ordered, skips_nan), running[:, -1]
    is_usable = (np.isfinite(total) & (total > 0)) | (count == 0)
    ensure(is_usable, error=ValueError, message="the weights of a quantile need a finite, positive total")
    reached = running / expanded(where(total > 0, total, 1), (1,))
    reached = convert(reached, q.dtype) if is_inexact(q.dtype) else reached
    falls_short = (reached < expanded(q, (q.ndim,))) | (reached == 0)
    return _at_rank(ordered, reductions.sum(falls_short, -1), count)


def _define_quantile(original: Any, whole: int, doc: str, ignores_nan: bool = False) -> Callable[..., Array]:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = NO_VALUE if ignores_nan else False,
        *,
        weights: ArrayLike = None,
    ) -> Array:
        x, levels = as_array(a), as_array(q)
        if x.dtype.kind == "c":
            raise TypeError("complex numbers have no quantiles")
        if method not in _PICKING and method not in _INTERPOLATING:
            raise ValueError(
                f"unknown method {method!r}: choose one of {', '.join([*_INTERPOLATING, *_PICKING])}"
            )
        if weights is not None and method != "inverted_cdf":
            raise ValueError("only the method 'inverted_cdf' takes weights")
        if levels.ndim > 2:
            raise ValueError(f"q has too many axes: its shape is {levels.shape}")
        if not x.size:
            raise NotComposable("no elements have no ranks")
        levels = levels if whole == 1 else levels / whole
        ensure((levels >= 0) & (levels <= 1), error=ValueError, message=f"q must lie between 0 and {whole}")

        lines, shape = _lines(x, axis, keepdims)
        columns, skips_nan = expanded(levels, (levels.ndim,)), ignores_nan and may_hold_nan(x)
        if weights is None:
            ordered = in_order(lines, 1)
            result = _by_method(ordered, _count(ordered, skips_nan), columns, method, is_weak(q))
        else:
            weights, _ = _lines(stretched(aligned_weights(as_array(weights), x, axis), x.shape), axis, False)
            order = stable_order(lines, 1)
            ordered = permuted(lines, order, 1)
            result = _by_weight(ordered, permuted(weights, order, 1), columns, skips_nan)
        result = _finished(result, ordered, skips_nan, levels.shape + shape, out)
        # With weights, NumPy gives a 0-d array in place of a scalar, unless the result is NaN.
        return copy(result) if weights is not None and result._is_scalar else result

    return implement_variant(quantile, doc, original)


quantile = _define_quantile(np.quantile, 1, "The value below which the fraction `q` of the elements lies.")
percentile = _define_quantile(np.percentile, 100, "The value below which `q` percent of the elements lie.")
nanquantile = _define_quantile(np.nanquantile, 1, "The quantiles of what is not NaN.", ignores_nan=True)
nanpercentile = _define_quantile(
    np.nanpercentile, 100, "The percentiles of what is not NaN.", ignores_nan=True
)

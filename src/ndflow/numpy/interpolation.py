"""`interp`: the broken line through some points."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64
from ndflow.numpy.arguments import ArrayLike, check_cast
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.rounding import complex_from
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.primitives.elementary import absolute, isnan, maximum, minimum
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import where
from ndflow.primitives.sorting import search, stable_order
from ndflow.primitives.views import part
from ndflow.primitives.writing import gather


def _as_float64(values: ArrayLike) -> Array:
    array = as_array(values)
    check_cast(array.dtype, FLOAT64, "safe", "interp")
    return convert(array, FLOAT64)


def _on_segments(x: Array, knots: Array, heights: Array) -> Array:
    """The broken line through the knots, continued beyond its ends."""
    if heights.dtype.kind == "c":
        # An infinite part must not make the other part NaN, as a complex product would.
        real, imaginary = (_on_segments(x, knots, part(heights, imaginary=flag)) for flag in (False, True))
        return complex_from(real, where(isnan(x), 0, imaginary))
    widths = knots[1:] - knots[:-1]
    slopes = (heights[1:] - heights[:-1]) / where(widths == 0, 1, widths)
    before = maximum(search(knots, x, right=True) - 1, 0)
    segment = minimum(before, knots.size - 2)
    slope, start, end = gather(slopes, segment), gather(heights, before), gather(heights, segment + 1)
    knot = gather(knots, before)
    value = slope * (x - knot) + start
    # From an infinite height only the segment's other end gives an answer.
    retried = where((x == knot) | (start == end), start, slope * (x - gather(knots, segment + 1)) + end)
    return where(isnan(x), x, where(isnan(value), retried, value))


@implements(np.interp)
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """The broken line through the points (`xp`, `fp`), at each `x`."""
    points, knots, heights = _as_float64(x), _as_float64(xp), as_array(fp)
    heights = convert(heights, np.dtype(np.complex128) if heights.dtype.kind == "c" else FLOAT64)
    if knots.ndim != 1 or knots.shape != heights.shape or (points.size and not knots.size):
        raise ValueError(
            f"xp and fp are vectors of one length, not of shapes {knots.shape} and {heights.shape}"
        )
    if not knots.size:
        return convert(+points, heights.dtype)
    if period is not None:
        period = absolute(_as_float64(period))
        ensure(period != 0, error=ValueError, message="the period of interp cannot be zero")
        points, knots, left, right = points % period, knots % period, None, None
        order = stable_order(knots, 0)
        knots, heights = gather(knots, order), gather(heights, order)
        knots = concatenate(knots[-1:] - period, knots, knots[:1] + period, axis=0)
        heights = concatenate(heights[-1:], heights, heights[:1], axis=0)
    with np.errstate(all="ignore"):
        inside = _on_segments(points, knots, heights) if knots.size > 1 else heights[0]
    left = heights[0] if left is None else as_array(left, heights.dtype)
    right = heights[-1] if right is None else as_array(right, heights.dtype)
    return scalar_if_single(where(points < knots[0], left, where(points > knots[-1], right, inside)))

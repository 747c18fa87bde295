"""The functions of `scipy.integrate` that take samples. The others are in `ndflow.solvers`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.pointwise import where
from ndflow.scipy.operands import axes_of, inexact, moved, padded
from ndflow.scipy.registry import require, rule


def _samples(y: ArrayLike, x: ArrayLike, dx: Any, axis: int) -> tuple[Any, Any]:
    """The heights and the widths between them, along the last axis. Without `x` there is one width."""
    y = inexact(y)
    (axis,) = axes_of(axis, y.ndim)
    require(y.shape[axis])
    if x is None:
        require(not np.ndim(dx))
        return moved(y, axis, -1), dx if is_weak(dx) else as_array(dx)
    x = as_array(x)
    require(x.ndim in (1, y.ndim) and x.dtype.kind in "fic")
    x = moved(x, axis, -1) if x.ndim > 1 else x
    require(x.shape[-1] == y.shape[axis])
    return moved(y, axis, -1), x[..., 1:] - x[..., :-1]


def _trapezoids(y: Any, widths: Any) -> Array:
    return widths * (y[..., 1:] + y[..., :-1]) / 2.0


@rule(integrate.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y, widths = _samples(y, x, dx, axis)
    return xp.sum(_trapezoids(y, widths), -1, y.dtype)


@rule(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: ArrayLike, x: ArrayLike = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    require(initial is None or (is_weak(initial) and initial == 0))
    totals = xp.cumsum(_trapezoids(*_samples(y, x, dx, axis)), -1)
    return moved(totals if initial is None else padded(totals, -1, (1, 0)), -1, axis)


def _ratio(top: Any, bottom: Any) -> Any:
    """Zero where samples coincide."""
    return where(bottom == 0, 0, top / where(bottom == 0, 1, bottom))


@rule(integrate.simpson)
def simpson(y: ArrayLike, x: ArrayLike = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    y = inexact(y)
    dtype = np.result_type(y.dtype, *[as_array(v).dtype for v in (x, dx) if v is not None and not is_weak(v)])
    y, widths = _samples(
        as_array(y, dtype), x if x is None else as_array(x, dtype), as_array(dx, dtype), axis
    )
    if (count := y.shape[-1]) < 3:
        return xp.sum(_trapezoids(y, widths), -1)
    # Each two intervals lie under one parabola.
    stop = count - 1 + count % 2
    left, middle, right = y[..., 0 : stop - 2 : 2], y[..., 1:stop:2], y[..., 2:stop:2]
    if x is None:
        total, before, last = xp.sum(left + 4.0 * middle + right, -1) * (widths / 3.0), widths, widths
    else:
        first, second = widths[..., 0 : stop - 1 : 2], widths[..., 1 : stop - 1 : 2]
        both = first + second
        heights = left * (2 - _ratio(second, first)) + right * (2 - _ratio(first, second))
        total = xp.sum(both / 6 * (heights + middle * both * _ratio(both, first * second)), -1)
        before, last = widths[..., -2], widths[..., -1]
    if stop == count:
        return total
    # An interval that is left over lies under the parabola through the last three samples.
    rest = y[..., -1] * _ratio(2 * last + 3 * before, before + last) + y[..., -2] * _ratio(
        last + 3 * before, before
    )
    return total + last / 6 * (rest - y[..., -3] * _ratio(last**2, before * (before + last)))

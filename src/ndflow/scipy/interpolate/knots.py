"""What the interpolants share: finding a point among the knots, and the order of a result's axes."""

from __future__ import annotations

from typing import Any

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.scipy.operands import axes_of, moved
from ndflow.scipy.registry import require


def interval_of(knots: Array, x: Array, side: str = "right") -> Array:
    """The interval that holds each point, or else the nearest."""
    return xp.clip(xp.searchsorted(knots, x, side) - 1, 0, len(knots) - 2)


def spread(x: Any, rank: int) -> Any:
    """With `rank` further axes of one element, to meet the axes that each value has."""
    return x[(..., *[None] * rank)] if rank else x


def as_rows(y: Array, knots: Array, axis: int) -> Array:
    """The values with a row for each knot."""
    y = moved(y, axes_of(axis, y.ndim)[0], 0)
    require(knots.ndim == 1 and len(knots) == len(y) > 1 and y.size)
    return y


def in_place_of_axis(values: Any, rank: int, axis: int) -> Array:
    """The first `rank` axes, which are the points', go where the data had the knots'."""
    return moved(xp.asarray(values), range(rank), range(axis, axis + rank))

"""`RegularGridInterpolator` and `interpn`, for the methods "linear" and "nearest"."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.pointwise import where
from ndflow.scipy.interpolate.knots import interval_of, spread
from ndflow.scipy.objects import Facade, named, present
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import adapters, composed_rule, require, rule

_METHODS = ("linear", "nearest")


def _coordinates(xi: Any, count: int) -> list[Any]:
    """An array for each axis of the grid, from a tuple of them or from points in rows."""
    if isinstance(xi, tuple) and len(xi) > 1:
        require(len(xi) == count)
        return list(xp.broadcast_arrays(*map(doubles, xi)))
    points = doubles(xi[0] if isinstance(xi, tuple) and xi else xi)
    require(points.ndim and points.size and (points.shape[-1] if points.ndim > 1 else count) == count)
    require(points.size % count == 0)
    return list(xp.moveaxis(points.reshape(-1, count) if points.ndim == 1 else points, -1, 0))


def _neighbours(knots: Any, x: Any, method: str) -> list[tuple[Any, Any]]:
    """Along one axis, which may descend: the knots that count, and their weights."""
    descends = knots[0] > knots[-1]
    rising = where(descends, knots[::-1], knots)
    at = interval_of(rising, x)
    share = (x - rising[at]) / (rising[at + 1] - rising[at])
    pairs = [(at, 1 - share), (at + 1, share)] if method == "linear" else [(at + (share > 0.5), 1.0)]
    return [(where(descends, len(knots) - 1 - place, place), weight) for place, weight in pairs]


def _interpolated(state: Any, xi: Any, method: str) -> Array:
    grid, values, refuses, fill = state
    require(method in _METHODS)
    coordinates, rank = _coordinates(xi, len(grid)), values.ndim - len(grid)
    terms = []
    for corner in itertools.product(*map(functools.partial(_neighbours, method=method), grid, coordinates)):
        places, weights = zip(*corner, strict=True)
        terms.append(values[places] * spread(as_array(functools.reduce(operator.mul, weights)), rank))
    total = functools.reduce(operator.add, terms)
    within = [
        (x >= xp.minimum(knots[0], knots[-1])) & (x <= xp.maximum(knots[0], knots[-1]))
        for knots, x in zip(grid, coordinates, strict=True)
    ]
    is_inside = functools.reduce(operator.and_, within)
    if refuses:
        ensure(is_inside, error=ValueError, message="a point lies outside the interpolator's grid")
    elif fill is not None:
        total = where(spread(is_inside, rank), total, doubles(fill))
    return where(spread(functools.reduce(operator.or_, map(xp.isnan, coordinates)), rank), np.nan, total)


def _state(points: Any, values: ArrayLike, method: str, refuses: bool, fill: Any) -> tuple[Any, ...]:
    grid, values = tuple(doubles(knots).copy() for knots in points), as_array(values)
    require(method in _METHODS and values.dtype.char in "dlq" and (fill is None or not np.ndim(fill)))
    require(grid and [knots.shape for knots in grid] == [(size,) for size in values.shape[: len(grid)]])
    require(min(map(len, grid)) > 1)
    for steps in map(xp.diff, grid):
        is_ordered = xp.all(steps > 0) | xp.all(steps < 0)
        ensure(
            is_ordered, error=ValueError, message="the points of a grid must strictly rise or strictly fall"
        )
    return grid, doubles(values), refuses, fill


def _interpolator(make: Callable[[], Any], default: str, state: Callable[[], Any]) -> Facade:
    def by_scipy(state: Any, xi: Any, method: Any = None, **options: Any) -> Any:
        grid, values, refuses, fill = state
        return interpolate.RegularGridInterpolator(grid, values, default, refuses, fill)(
            xi, method, **options
        )

    def body(state: Any, xi: Any, method: Any = None) -> Array:
        return _interpolated(state, xi, method or default)

    call = composed_rule(named("interpolate.RegularGridInterpolator", by_scipy), body)
    return Facade(
        interpolate.RegularGridInterpolator,
        make,
        __call__=lambda *args, **kwargs: call(state(), *args, **kwargs),
    )


@rule(interpolate.RegularGridInterpolator)
def RegularGridInterpolator(
    points: Any,
    values: ArrayLike,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Facade:
    state = _state(points, values, method, bounds_error, fill_value)
    make = functools.partial(
        interpolate.RegularGridInterpolator, *state[:2], method, bounds_error, fill_value
    )
    return _interpolator(make, method, lambda: state)


@rule(interpolate.interpn)
def interpn(
    points: Any,
    values: ArrayLike,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Array:
    return _interpolated(_state(points, values, method, bounds_error, fill_value), xi, method)


def _adapted(real: Any) -> Facade | None:
    if real.method not in _METHODS or real.values.dtype != float or min(map(len, real.grid)) < 2:
        return None

    def now() -> Any:
        fill = None if real.fill_value is None else np.asarray(real.fill_value)
        return tuple(real.grid), real.values, real.bounds_error, fill

    return _interpolator(
        lambda: real, real.method, lambda: present("interpolate.RegularGridInterpolator", now)
    )


adapters[interpolate.RegularGridInterpolator] = _adapted

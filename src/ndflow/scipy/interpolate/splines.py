"""Piecewise polynomials, and the cubic splines among them."""

from __future__ import annotations

import functools
import math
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
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import where
from ndflow.scipy.interpolate.knots import as_rows, in_place_of_axis, interval_of, spread
from ndflow.scipy.linalg.systems import solve_banded
from ndflow.scipy.objects import Facade, present
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import adapters, require, rule

#: The knots, and the coefficients from the highest power down, with an axis for the intervals after that.
Pieces = tuple[Any, Any]

_CONDITIONS = {"natural": (2, 0.0), "clamped": (1, 0.0)}


def _derived(coefficients: Any, order: int) -> Any:
    degree = len(coefficients) - 1
    if order > degree:
        return xp.zeros_like(coefficients[:1])
    powers = range(degree, order - 1, -1)
    return xp.stack([math.perm(power, order) * coefficients[degree - power] for power in powers])


def _horner(coefficients: Any, pieces: Any, offsets: Any) -> Any:
    total, offsets = coefficients[0][pieces], spread(offsets, coefficients.ndim - 2)
    for each in coefficients[1:]:
        total = total * offsets + each[pieces]
    return total


def _integrated(knots: Any, coefficients: Any) -> Any:
    raised = xp.stack([each / (len(coefficients) - at) for at, each in enumerate(coefficients)])
    widths = xp.diff(knots)
    areas = _horner(raised, slice(None), widths) * spread(widths, raised.ndim - 2)
    return xp.concatenate([raised, xp.cumulative_sum(areas[:-1], axis=0, include_initial=True)[None]])


def evaluated(pieces: Pieces, x: Any, order: int = 0, extrapolate: Any = True) -> Any:
    knots, coefficients = pieces
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    at = interval_of(knots, x)
    values = _horner(_derived(coefficients, order) if order else coefficients, at, x - knots[at])
    is_known = x == x if extrapolate else (x >= knots[0]) & (x <= knots[-1])
    return where(spread(is_known, coefficients.ndim - 2), values, np.nan)


def _piecewise(
    cls: type, make: Callable[[], Any], pieces: Callable[[], Pieces], axis: int, default: Any, **members: Any
) -> Facade:
    def call(x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> Array:
        if (order := operator.index(nu)) < 0:
            raise ValueError(f"the order of a derivative cannot be negative, as {order} is")
        x = doubles(x)
        values = evaluated(pieces(), x, order, default if extrapolate is None else extrapolate)
        return in_place_of_axis(values, x.ndim, axis)

    def derivative(nu: int = 1) -> Facade:
        knots, coefficients = pieces()
        coefficients = _derived(coefficients, nu) if nu > 0 else coefficients
        for _ in range(-nu):
            coefficients = _integrated(knots, coefficients)
        # An integral of a periodic function need not be periodic.
        beyond = False if nu < 0 and default == "periodic" else default
        return _known(cls, (knots, coefficients), axis, beyond)

    def integrate(a: Any, b: Any, extrapolate: bool | None = None) -> Array:
        (knots, coefficients), beyond = pieces(), default if extrapolate is None else extrapolate
        whole, ends, turns = (knots, _integrated(knots, coefficients)), doubles([a, b]), 0
        if beyond == "periodic":
            counts = (ends - knots[0]) // (knots[-1] - knots[0])
            turns = (counts[1] - counts[0]) * evaluated(whole, knots[-1])
        first, last = evaluated(whole, ends, 0, beyond)
        return last - first + turns

    methods = {
        "derivative": derivative,
        "antiderivative": lambda nu=1: derivative(-nu),
        "integrate": integrate,
    }
    return Facade(cls, make, __call__=call, **methods, **members)


def _known(cls: Any, pieces: Pieces, axis: int, default: Any) -> Facade:
    make = functools.partial(cls.construct_fast, pieces[1], pieces[0], default, axis)
    return _piecewise(cls, make, lambda: pieces, axis, default, x=pieces[0], c=pieces[1])


def _hermite(x: Any, y: Any, slopes: Any) -> Pieces:
    """The cubics with these heights and slopes at the knots."""
    widths = spread(xp.diff(x), y.ndim - 1)
    chords = xp.diff(y, axis=0) / widths
    bend = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    return x, xp.stack([bend / widths, (chords - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]])


def _end_equation(condition: Any, widths: Any, chords: Any, side: int) -> tuple[Any, Any, Any]:
    """The weights of the slopes at an end and next to it, and their sum. The arrays start at that end."""
    if condition == "not-a-knot":
        if len(widths) == 1:
            return 1.0, 0.0, chords[0]
        both = widths[0] + widths[1]
        return (
            widths[1],
            both,
            ((widths[0] + 2 * both) * widths[1] * chords[0] + widths[0] ** 2 * chords[1]) / both,
        )
    require(isinstance(condition, (tuple, list)) and len(condition) == 2 and condition[0] in (1, 2))
    value = as_array(condition[1])
    require(value.shape == chords.shape[1:] and np.can_cast(value.dtype, chords.dtype))
    return (
        (1.0, 0.0, value) if condition[0] == 1 else (2.0, 1.0, 3 * chords[0] + side * widths[0] * value / 2)
    )


def _solved(below: Any, middle: Any, above: Any, sums: Any) -> Any:
    bands = xp.stack([xp.pad(above, (1, 0)), middle, xp.pad(below, (0, 1))])
    return solve_banded((1, 1), bands, sums.reshape(len(sums), -1), check_finite=False).reshape(sums.shape)


def _periodic_slopes(widths: Any, chords: Any) -> Any:
    """The system is cyclic. Without its last unknown, which follows from the rest, it is tridiagonal."""
    require(len(widths) > 2)
    earlier, rank = xp.roll(widths, 1), chords.ndim - 1
    sums = 3 * (spread(widths, rank) * xp.roll(chords, 1, 0) + spread(earlier, rank) * chords)
    middle, corner = 2 * (earlier + widths), xp.zeros(len(widths) - 1)
    corner[0], corner[-1] = widths[0], earlier[-2]
    own, coupled = (_solved(widths[1:-1], middle[:-1], earlier[:-2], each) for each in (sums[:-1], corner))
    last = sums[-1] - earlier[-1] * own[0] - widths[-1] * own[-1]
    last = last / (middle[-1] - earlier[-1] * coupled[0] - widths[-1] * coupled[-1])
    slopes = own - spread(coupled, rank) * last
    return xp.concatenate([slopes, last[None], slopes[:1]])


def cubic_spline(x: Any, y: Any, conditions: Any = "not-a-knot") -> Pieces:
    """`y` has a row for each knot."""
    widths, rank = xp.diff(x), y.ndim - 1
    chords = xp.diff(y, axis=0) / spread(widths, rank)
    if isinstance(conditions, str) and conditions == "periodic":
        is_closed = xp.isclose(y[0], y[-1], 1e-15, 1e-15)
        ensure(is_closed, error=ValueError, message="a periodic spline needs equal first and last values")
        return _hermite(x, y, _periodic_slopes(widths, chords))
    pair = [conditions] * 2 if isinstance(conditions, str) else list(conditions)
    require(len(pair) == 2)
    for at, each in enumerate(pair):
        if isinstance(each, str) and each in _CONDITIONS:
            pair[at] = (_CONDITIONS[each][0], xp.zeros(y.shape[1:]))
    if len(x) == 3 and all(isinstance(each, str) and each == "not-a-knot" for each in pair):
        # Both conditions are then the same one, and the spline is a parabola.
        first, last = (1.0, 1.0, 2 * chords[0]), (1.0, 1.0, 2 * chords[1])
    else:
        first = _end_equation(pair[0], widths, chords, -1)
        last = _end_equation(pair[1], widths[::-1], chords[::-1], 1)
    inner = 3 * (spread(widths[1:], rank) * chords[:-1] + spread(widths[:-1], rank) * chords[1:])
    slopes = _solved(
        xp.hstack([widths[1:], last[1]]),
        xp.hstack([first[0], 2 * (widths[:-1] + widths[1:]), last[0]]),
        xp.hstack([first[1], widths[:-1]]),
        xp.concatenate([first[2][None], inner, last[2][None]]),
    )
    return _hermite(x, y, slopes)


def _table(x: ArrayLike, y: ArrayLike, axis: int) -> tuple[Any, Any]:
    x, y = doubles(x), as_array(y)
    y = as_rows(convert(y, np.dtype(complex)) if y.dtype.kind == "c" else doubles(y), x, axis)
    for each in (x, y):
        ensure(xp.isfinite(each), error=ValueError, message="the data of a spline must be finite")
    ensure(x[1:] > x[:-1], error=ValueError, message="the knots of a spline must increase strictly")
    return x, y


@rule(interpolate.CubicSpline)
def CubicSpline(
    x: ArrayLike, y: ArrayLike, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Facade:
    knots, rows = _table(x, y, axis)
    if extrapolate is None:
        extrapolate = "periodic" if isinstance(bc_type, str) and bc_type == "periodic" else True
    pieces = cubic_spline(knots.copy(), rows, bc_type)
    return _known(interpolate.CubicSpline, pieces, axis % rows.ndim, extrapolate)


@rule(interpolate.CubicHermiteSpline)
def CubicHermiteSpline(
    x: ArrayLike, y: ArrayLike, dydx: ArrayLike, axis: int = 0, extrapolate: Any = None
) -> Facade:
    (knots, rows), (_, slopes) = _table(x, y, axis), _table(x, dydx, axis)
    require(rows.shape == slopes.shape)
    pieces, beyond = _hermite(knots.copy(), rows, slopes), extrapolate is None or extrapolate
    return _known(interpolate.CubicHermiteSpline, pieces, axis % rows.ndim, beyond)


def _adapted(real: Any) -> Facade | None:
    if real.x[0] > real.x[-1]:
        return None

    def pieces() -> Pieces:
        return present(f"interpolate.{type(real).__name__}", lambda: (real.x, real.c, real.extrapolate))[:2]

    return _piecewise(type(real), lambda: real, pieces, real.axis, real.extrapolate)


for _name in ("PPoly", "CubicSpline", "CubicHermiteSpline", "PchipInterpolator", "Akima1DInterpolator"):
    adapters[getattr(interpolate, _name)] = _adapted

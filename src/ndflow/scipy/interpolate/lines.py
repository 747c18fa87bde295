"""`interp1d`."""

from __future__ import annotations

import functools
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
from ndflow.scipy.interpolate.knots import as_rows, in_place_of_axis, interval_of, spread
from ndflow.scipy.interpolate.splines import cubic_spline, evaluated
from ndflow.scipy.objects import Facade, present
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import adapters, require, rule

_KINDS = ("linear", "nearest", "nearest-up", "previous", "next", "cubic")


def _is_extrapolated(fill: Any) -> bool:
    return isinstance(fill, str) and fill == "extrapolate"


def _fills(fill: Any) -> tuple[Any, ...]:
    return fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)


def _values(kind: str, knots: Any, y: Any, x: Any, fill: Any) -> Any:
    rank = y.ndim - 1
    if kind == "cubic":
        return evaluated(cubic_spline(knots, y), x)
    if kind == "linear" and not rank and not _is_extrapolated(fill):
        return xp.interp(x, knots, y)
    if kind == "linear":
        at = interval_of(knots, x, "left")
        slopes = (y[at + 1] - y[at]) / spread(knots[at + 1] - knots[at], rank)
        return slopes * spread(x - knots[at], rank) + y[at]
    if kind.startswith("nearest"):
        return y[xp.searchsorted(knots[1:] / 2 + knots[:-1] / 2, x, "left" if kind == "nearest" else "right")]
    at = xp.searchsorted(knots, x, "right") - 1 if kind == "previous" else xp.searchsorted(knots, x)
    is_known = ((at >= 0) & (at < len(knots))) | (x != x)
    return where(spread(is_known, rank), y[xp.clip(at, 0, len(knots) - 1)], np.nan)


def _line(make: Callable[[], Any], kind: str, axis: int, state: Callable[[], Any], **members: Any) -> Facade:
    """`state` gives the sorted knots, the values in rows, whether to refuse points outside, and the fill."""

    def call(x: ArrayLike) -> Array:
        (knots, y, refuses, fill), x = state(), doubles(x)
        values, outside = _values(kind, doubles(knots), y, x, fill), (x < knots[0], x > knots[-1])
        if refuses:
            ensure(
                ~(outside[0] | outside[1]), error=ValueError, message="a point lies outside interp1d's range"
            )
        elif not _is_extrapolated(fill):
            for is_beyond, value in zip(outside, _fills(fill), strict=True):
                values = where(spread(is_beyond, y.ndim - 1), doubles(value), values)
        return in_place_of_axis(values, x.ndim, axis)

    return Facade(interpolate.interp1d, make, __call__=call, **members)


@rule(interpolate.interp1d)
def interp1d(
    x: ArrayLike,
    y: ArrayLike,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Facade:
    knots, y, is_extrapolated = doubles(x), as_array(y), _is_extrapolated(fill_value)
    require(kind in _KINDS and y.dtype.char in "dlq" and not (bounds_error and is_extrapolated))
    rows = as_rows(doubles(y), knots, axis)
    require(is_extrapolated or all(np.shape(each) in ((), rows.shape[1:]) for each in _fills(fill_value)))
    require(kind != "cubic" or len(knots) > 3)
    order = xp.arange(len(knots)) if assume_sorted else xp.argsort(knots, kind="stable")
    state = (
        knots[order],
        rows[order],
        not is_extrapolated if bounds_error is None else bounds_error,
        fill_value,
    )
    if kind == "cubic":
        ensure(~(xp.diff(state[0]) <= 0), error=ValueError, message="the knots of a spline must be distinct")
    make = functools.partial(
        interpolate.interp1d, x, y, kind, axis, copy, bounds_error, fill_value, assume_sorted
    )
    return _line(make, kind, axis % y.ndim, lambda: state, x=state[0], y=xp.moveaxis(state[1], 0, axis))


def _adapted(real: Any) -> Facade | None:
    is_cubic = getattr(getattr(real, "_spline", None), "k", None) == 3
    kind = "cubic" if is_cubic else getattr(real, "_kind", None)
    if kind not in _KINDS or real.y.dtype != float:
        return None

    def now() -> Any:
        fills = (
            real.fill_value
            if _is_extrapolated(real.fill_value)
            else tuple(map(np.asarray, _fills(real.fill_value)))
        )
        return real.x, np.moveaxis(real.y, real.axis, 0), bool(real.bounds_error), fills

    return _line(lambda: real, kind, real.axis, lambda: present("interpolate.interp1d", now))


adapters[interpolate.interp1d] = _adapted

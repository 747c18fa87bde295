"""`map_coordinates`, for the nearest pixel and for linear interpolation."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from scipy import ndimage

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.core.dtypes import INDEX
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import where
from ndflow.scipy.ndimage.filters import image_rule
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import require

_MODES = ("constant", "grid-constant", "nearest", "reflect", "grid-mirror", "mirror", "grid-wrap", "wrap")


def _inside(pixel: Any, size: int, mode: str) -> Any:
    """The pixel that stands for one beyond the edge."""
    if mode == "grid-wrap":
        return pixel % size
    if mode in ("reflect", "grid-mirror", "mirror") and size > 1:
        period = 2 * size - 2 * (mode == "mirror")
        pixel = pixel % period
        return where(pixel < size, pixel, period - pixel - (mode != "mirror"))
    return xp.clip(pixel, 0, size - 1)


def _folded(place: Any, size: int, mode: str) -> Any:
    """A coordinate, moved to within half a pixel of the image. Which way a tie rounds depends on this."""
    if mode == "wrap" and size > 1:
        turns = where(place < 0, xp.floor(-place / (size - 1)) + 1, -xp.floor(place / (size - 1)))
        return where((place < 0) | (place > size - 1), place + turns * (size - 1), place)
    if mode in ("reflect", "grid-mirror", "mirror") and size > 1:
        margin = 0.0 if mode == "mirror" else 0.5
        span = size - 1 + 2 * margin
        phase = (place + margin) % (2 * span)
        turned = where(phase < span + (1 - 2 * margin) * (place > 0), phase, 2 * span - phase) - margin
        return where((place < 0) | (place > size - 1), turned, place)
    return place


def _neighbours(place: Any, size: int, order: int, mode: str) -> list[tuple[Any, Any, Any]]:
    """Along one axis: the pixels that count, their weights, and whether each lies in the image."""
    place = _folded(where(xp.isfinite(place), place, 0), size, mode)
    first = xp.floor(place if order else place + 0.5)
    weights = [1 - (place - first), place - first] if order else [1.0]
    pixel = convert(xp.clip(first, -(2.0**62), 2.0**62), INDEX)
    return [
        (_inside(pixel + step, size, mode), weight, (pixel + step >= 0) & (pixel + step < size))
        for step, weight in enumerate(weights)
    ]


@image_rule(ndimage.map_coordinates)
def map_coordinates(
    x: Array,
    dtype: Any,
    coordinates: ArrayLike,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    places, fill = doubles(coordinates), doubles(cval)
    require(
        order in (0, 1) and mode in _MODES and places.ndim > 1 and len(places) == x.ndim and not fill.ndim
    )
    axes = [_neighbours(place, size, order, mode) for place, size in zip(places, x.shape, strict=True)]
    terms = []
    for corner in itertools.product(*axes):
        pixels, weights, are_inside = zip(*corner, strict=True)
        value = x[pixels]
        if mode == "grid-constant":
            value = where(functools.reduce(operator.and_, are_inside), value, fill)
        terms.append(functools.reduce(operator.mul, weights, value))
    total = functools.reduce(operator.add, terms)
    if mode != "constant":
        return where(functools.reduce(operator.and_, map(xp.isfinite, places)), total, xp.nan)
    within = [(place >= 0) & (place <= size - 1) for place, size in zip(places, x.shape, strict=True)]
    return where(functools.reduce(operator.and_, within), total, fill)

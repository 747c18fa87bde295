"""Counting values into bins."""

from __future__ import annotations

import builtins
import math
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, FLOAT64, INDEX, DType, is_inexact
from ndflow.core.errors import NotComposable, NoValueError, warn_user
from ndflow.numpy import reductions
from ndflow.numpy.arguments import ArrayLike, flattened
from ndflow.numpy.registry import implements
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, is_weak, promoted
from ndflow.primitives.creation import convert, full, iota
from ndflow.primitives.elementary import minimum
from ndflow.primitives.pointwise import where
from ndflow.primitives.sorting import search
from ndflow.primitives.views import expanded, moved, reshaped
from ndflow.primitives.writing import gather, scatter

_BLOCK = 1 << 19


def _totals(places: Array, weights: Array | None, size: int) -> Array:
    amounts = as_array(1, INDEX) if weights is None else weights
    totals = full((size,), amounts.dtype, 0)
    scatter(totals, amounts, places, combine=np.add)
    return totals


def _real_weights(weights: ArrayLike, count: int) -> Array | None:
    if weights is None:
        return None
    array = as_array(weights)
    if not np.can_cast(array.dtype, FLOAT64):
        raise TypeError(f"weights of dtype {array.dtype} do not fit in float64")
    if array.shape != (count,):
        raise ValueError(f"{count} values need as many weights, not an array of shape {array.shape}")
    return convert(array, FLOAT64)


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Array:
    """How often each whole number from 0 occurs. Under `vmap`, `minlength` must cover them all."""
    places, size = as_array(x), operator.index(minlength)
    if places.ndim != 1 or size < 0:
        raise ValueError("bincount takes a vector, and a minlength that is not negative")
    if not places.size and (isinstance(x, (list, tuple)) or places.dtype.kind in "biu"):
        return full((size,), INDEX, 0)
    if places.dtype.kind not in "biu":
        raise TypeError(f"bincount counts integers, not {places.dtype}")
    places = convert(places, INDEX)
    ensure(places >= 0, error=ValueError, message="bincount cannot count negative numbers")
    try:
        size = operator.index(reductions.max(places, initial=size - 1)) + 1
    except NoValueError:
        if not size:
            raise
        message = f"bincount needs a fixed length here, and a value is not below minlength={size}"
        ensure(places < size, error=ValueError, message=message)
    return _totals(places, _real_weights(weights, places.size), size)


def _equal_edges(x: Array, count: int, limits: Any) -> Array:
    """The edges of bins of one width between the limits, or else between the extremes of the values."""
    if count < 1:
        raise ValueError(f"a histogram needs at least one bin, not {count}")
    if limits is None:
        limits = (reductions.min(x), reductions.max(x)) if x.size else (0, 1)
    first, last = promoted(*limits)
    if not is_inexact(first.dtype):
        first, last = convert(first, FLOAT64), convert(last, FLOAT64)
    is_valid = np.isfinite(first) & np.isfinite(last) & (first <= last)
    ensure(is_valid, error=ValueError, message="the range of a histogram must be finite, and must not fall")
    margin = convert(first == last, first.dtype) * 0.5
    first, last = first - margin, last + margin
    steps = iota(size=count + 1)
    return where(steps == count, last, convert(steps, first.dtype) * ((last - first) / count) + first)


def _given_edges(bins: Array) -> Array:
    if bins.ndim != 1:
        raise ValueError(f"the edges of bins form a vector, not an array of shape {bins.shape}")
    ensure(~(bins[:-1] > bins[1:]), error=ValueError, message="the edges of bins must not fall")
    return bins


def _bin_count(bins: Any) -> int | None:
    """The number of bins, or None if their edges are given."""
    if isinstance(bins, str):
        raise NotComposable("an estimated number of bins depends on the data")
    is_sequence = isinstance(bins, (list, tuple, range)) or getattr(bins, "ndim", 0) > 0
    return None if is_sequence else operator.index(bins)


def _edge_dtype(x: Array, limits: Any) -> DType:
    typings = [
        0.0 if is_weak(limit) else as_array(limit).dtype for limit in (() if limits is None else limits)
    ]
    dtype = np.result_type(x.dtype, *typings)
    return dtype if is_inexact(dtype) else FLOAT64


def _samples(a: ArrayLike, weights: ArrayLike) -> tuple[Array, Array | None]:
    x = as_array(a)
    if x.dtype.kind in "cV":
        raise NotComposable(f"NumPy has rules of its own for a histogram of {x.dtype}")
    if x.dtype == BOOL:
        warn_user("a histogram counts booleans as uint8", RuntimeWarning)
        x = convert(x, np.dtype(np.uint8))
    if weights is not None and (weights := as_array(weights)).shape != x.shape:
        raise ValueError(f"the weights have shape {weights.shape}, but the values have shape {x.shape}")
    return flattened(x), None if weights is None else flattened(weights)


def _edges(x: Array, bins: Any, limits: Any) -> Array:
    count = _bin_count(bins)
    if count is None:
        return _given_edges(as_array(bins))
    edges = convert(_equal_edges(x, count, limits), _edge_dtype(x, limits))
    ensure(edges[:-1] < edges[1:], error=ValueError, message=f"the range is too narrow for {count} bins")
    return edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Array:
    """The edges that `histogram` would use."""
    return _edges(_samples(a, weights)[0], bins, range)


def _bin_of(x: Array, edges: Array, are_equal: bool) -> tuple[Array, Array]:
    """Each value's bin, and whether it is in one at all. The last bin includes its upper edge."""
    x, edges = promoted(x, edges)
    last = edges.size - 2
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    if not are_equal:
        return minimum(search(edges, x, right=True) - 1, last), is_inside
    x = where(is_inside, x, edges[0])
    values, bounds = convert(x, FLOAT64), convert(edges, FLOAT64)
    guess = minimum(convert((values - bounds[0]) / (bounds[-1] - bounds[0]) * (last + 1), INDEX), last)
    # Rounding can put a value that is beside an edge on its other side.
    return minimum(guess - (x < gather(edges, guess)) + (x >= gather(edges, guess + 1)), last), is_inside


def _blocks(size: Any) -> list[Any]:
    """Keys that take a long vector in pieces, which bounds the temporaries as NumPy's own blocks do."""
    if type(size) is not int or size <= _BLOCK:
        return [...]
    return [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]


@implements(np.histogram)
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Array, Array]:
    """The number (or weight) of the values in each bin, and the bins' edges."""
    x, weights = _samples(a, weights)
    edges = _edges(x, bins, range)
    if edges.size < 2:
        raise NotComposable("there is no bin to count in")
    dtype = INDEX if weights is None else weights.dtype
    totals = full((edges.size,), np.result_type(dtype, FLOAT64) if is_inexact(dtype) else dtype, 0)
    for block in _blocks(x.shape[0]):
        places, is_inside = _bin_of(x[block], edges, are_equal=_bin_count(bins) is not None)
        amounts = as_array(1 if weights is None else weights[block], totals.dtype)
        scatter(totals, amounts, where(is_inside, places, edges.size - 1), combine=np.add)
    counts = convert(totals[:-1], dtype)
    if density:
        counts = counts / convert(edges[1:] - edges[:-1], FLOAT64) / reductions.sum(counts)
    return counts, edges


def _coordinates(sample: Any) -> list[Array]:
    """One vector for each axis of the histogram. A matrix has them as columns, and a sequence as items."""
    points = as_array(sample)
    if points.ndim > 2:
        raise ValueError(f"a sample has at most two axes, not shape {points.shape}")
    if points.ndim < 2:
        return [flattened(points)]
    return list(points if isinstance(sample, (list, tuple)) else moved(points, 1, 0))


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Array, list[Array]]:
    """The number (or weight) of the points in each cell of a grid, and the edges along each of its axes."""
    columns = _coordinates(sample)
    ndim = len(columns)
    bins = bins if _bin_count(bins) is None else [bins] * ndim
    limits = [None] * ndim if range is None else range
    if len(bins) != ndim or len(limits) != ndim:
        raise ValueError(f"bins and range need one entry for each of {ndim} coordinates")
    cells, is_inside, all_edges = as_array(0), as_array(True), []
    for x, choice, bounds in zip(columns, bins, limits, strict=True):
        count = _bin_count(choice)
        edges = _given_edges(as_array(choice)) if count is None else _equal_edges(x, count, bounds)
        places, is_between = _bin_of(x, edges, are_equal=False)
        cells, is_inside = cells * (edges.size - 1) + places, is_inside & is_between
        all_edges.append(edges)
    shape = tuple([edges.size - 1 for edges in all_edges])
    size = math.prod(shape)
    totals = _totals(where(is_inside, cells, size), _real_weights(weights, cells.size), size + 1)
    counts = convert(reshaped(totals[:-1], shape), FLOAT64)
    if density:
        total = reductions.sum(counts)
        for axis, edges in enumerate(all_edges):
            counts = counts / expanded(edges[1:] - edges[:-1], builtins.range(1, ndim - axis))
        counts = counts / total
    return counts, all_edges


@implements(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, Array, Array]:
    """The number (or weight) of the points in each cell of a plane, and the edges along x and y."""
    if len(x) != len(y):
        raise ValueError(f"x and y differ in length: {len(x)} and {len(y)}")
    if _bin_count(bins) is None and len(bins) > 2:
        bins = [as_array(bins)] * 2
    counts, (x_edges, y_edges) = histogramdd([x, y], bins, range, density, weights)
    return counts, x_edges, y_edges

"""Distinct elements, and arrays as sets. Only `isin` has a shape that does not depend on the data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, INDEX
from ndflow.core.errors import NotComposable
from ndflow.numpy import reductions
from ndflow.numpy.arguments import ArrayLike, axis_of, flattened
from ndflow.numpy.registry import implements
from ndflow.numpy.sorting import order_by
from ndflow.numpy.subscripts import taken
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, promoted
from ndflow.primitives.creation import copy, empty, full
from ndflow.primitives.elementary import isnan, minimum
from ndflow.primitives.host import nonzero
from ndflow.primitives.joining import concatenate
from ndflow.primitives.sorting import in_order, search, stable_order
from ndflow.primitives.views import expanded, moved, reshaped
from ndflow.primitives.writing import gather, scatter

#: Up to this many candidates, comparing with each is faster than a search.
_FEW_CANDIDATES = 16

# NumPy does not export the classes of these results.
_WithAll: Any = type(np.unique_all([0.0]))
_WithCounts: Any = type(np.unique_counts([0.0]))
_WithInverse: Any = type(np.unique_inverse([0.0]))


def _opens_run(differs: Array, size: int) -> Array:
    """Which of `size` sorted items is the first of its kind, given which differ from the one before."""
    return concatenate(full((min(size, 1),), BOOL, True), differs, axis=0)


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements or slices in order; if asked, with first places, ranks and counts."""
    x = as_array(ar)
    if not (sorted or return_index or return_inverse or return_counts or x.dtype.kind == "f"):
        raise NotComposable("only NumPy knows the order of its hash table")
    along = 0 if axis is None else axis_of(axis, x.ndim)
    order: Any
    if axis is None or x.ndim == 1:
        items = flattened(x)
        order = stable_order(items, 0) if return_index or return_inverse else None
        ordered = in_order(items, 0) if order is None else gather(items, order)
        differs = ordered[1:] != ordered[:-1]
        if equal_nan and x.dtype.kind in "fc":
            differs = differs & ~isnan(ordered[:-1])
    else:
        items = moved(x, along, 0)
        rows = reshaped(items, (len(items), math.prod(items.shape[1:])))
        if not rows.shape[1]:
            raise NotComposable("empty slices have no key to sort by")
        order = order_by(list(moved(rows, 1, 0))[::-1], 0)
        ordered = gather(items, order)
        differs = reductions.any(ordered[1:] != ordered[:-1], tuple(range(1, x.ndim)))

    opens = _opens_run(differs, len(items))
    (starts,) = nonzero(opens)
    results = [taken(moved(ordered, 0, along), starts, along)]
    if return_index:
        results.append(gather(order, starts))
    if return_inverse:
        ranks = empty(opens.shape, INDEX)
        scatter(ranks, reductions.cumsum(opens) - 1, order, combine=None)
        results.append(reshaped(ranks, x.shape) if axis is None else ranks)
    if return_counts:
        results.append(concatenate(starts, full((1,), INDEX, len(items)), axis=0)[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.unique_all)
def unique_all(x: ArrayLike) -> Any:
    """The distinct values with their first places, each element's rank among them, and their counts."""
    return _WithAll(*unique(x, True, True, True, equal_nan=False))


@implements(np.unique_counts)
def unique_counts(x: ArrayLike) -> Any:
    """The distinct values, and how often each occurs."""
    return _WithCounts(*unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: ArrayLike) -> Any:
    """The distinct values, and each element's rank among them."""
    return _WithInverse(*unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_values)
def unique_values(x: ArrayLike) -> Array:
    """The distinct values, in no promised order."""
    if as_array(x).dtype.kind != "f":
        raise NotComposable("only NumPy knows the order of its hash table")
    return unique(x, equal_nan=False)


def _require_exact_promotion(first: Array, second: Array) -> None:
    kinds = {first.dtype.kind, second.dtype.kind}
    if kinds == {"i", "u"} and np.result_type(first.dtype, second.dtype).kind == "f":
        raise NotComposable("no dtype holds both kinds of 64-bit integer")


@implements(np.isin, promotes=("element", "test_elements"))
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    """Whether each element occurs among the test elements."""
    x, candidates = as_array(element), flattened(as_array(test_elements))
    np.isin(np.zeros(1, x.dtype), np.zeros(1, candidates.dtype), kind=kind)
    if kind == "table" and candidates.dtype.kind == "i" and candidates.size:
        with np.errstate(over="ignore"):
            span = reductions.max(candidates) - reductions.min(candidates)
        ensure(
            span >= 0,
            error=RuntimeError,
            message="with kind='table', the range of test_elements must fit its dtype",
        )
    if candidates.size <= _FEW_CANDIDATES:
        found = reductions.any(expanded(candidates, range(1, x.ndim + 1)) == x, 0)
    else:
        _require_exact_promotion(x, candidates)
        values, table = promoted(x, candidates)
        table = in_order(table, 0)
        found = gather(table, minimum(search(table, values, right=False), table.size - 1)) == values
    found = ~found if invert else found
    return found if found.ndim else copy(found)


def _joined(first: ArrayLike, second: ArrayLike) -> Array:
    return concatenate(*map(flattened, promoted(as_array(first), as_array(second))), axis=0)


@implements(np.union1d, promotes=("ar1", "ar2"))
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    """The values that are in either array, in order."""
    return unique(_joined(ar1, ar2))


@implements(np.intersect1d, promotes=("ar1", "ar2"))
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The values that are in both arrays, in order; if asked, with their first places in each."""
    first, second = as_array(ar1), as_array(ar2)
    _require_exact_promotion(first, second)
    if not assume_unique:
        (first, first_places), (second, second_places) = unique(first, True), unique(second, True)
    both = _joined(first, second)
    order = stable_order(both, 0)
    ordered = gather(both, order)
    (pairs,) = nonzero(ordered[1:] == ordered[:-1])
    common = gather(ordered, pairs)
    if not return_indices:
        return common
    in_first, in_second = gather(order, pairs), gather(order, pairs + 1) - first.size
    if assume_unique:
        return common, in_first, in_second
    return common, gather(first_places, in_first), gather(second_places, in_second)


@implements(np.setdiff1d, promotes=("ar1", "ar2"))
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The values of the first array that the second lacks."""
    values = flattened(as_array(ar1)) if assume_unique else unique(ar1)
    return gather(values, *nonzero(isin(values, ar2, invert=True)))


@implements(np.setxor1d, promotes=("ar1", "ar2"))
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The values that are in exactly one of the arrays, in order."""
    ordered = in_order(_joined(ar1, ar2) if assume_unique else _joined(unique(ar1), unique(ar2)), 0)
    opens = _opens_run(ordered[1:] != ordered[:-1], ordered.size)
    return gather(ordered, *nonzero(opens & concatenate(opens[1:], opens[:1], axis=0)))

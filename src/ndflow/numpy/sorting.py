"""Sorting, partitioning and searching."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64, INDEX
from ndflow.core.errors import NotComposable
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, axis_of, drop_omitted, with_axis, with_own_axis
from ndflow.numpy.reductions import all as all_of
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.primitives import sorting
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, promoted
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import where
from ndflow.primitives.sorting import Ranks, permuted, reverse_ordering, search, stable_order
from ndflow.primitives.views import along
from ndflow.primitives.writing import gather


def _parse_sort_options(x: Array, kind: Any, order: Any, stable: Any, descending: Any) -> tuple[bool, bool]:
    """Whether the sort is stable, and whether it is descending."""
    options = drop_omitted(kind=kind, order=order, stable=stable, descending=descending)
    # NumPy validates the options, so that its errors are the ones raised.
    np.empty(0, x.dtype).sort(**options)
    is_stable = bool(stable) or (kind is not None and kind[:1].lower() in ("s", "m"))
    return is_stable, bool(options.get("descending"))


def _parse_partition_options(x: Array, axis: int, kth: Any, kind: Any, order: Any, descending: Any) -> Ranks:
    options = drop_omitted(kind=kind, order=order, descending=descending)
    np.empty(1).partition(0, **options)
    size = x.shape[axis] if x.size else 0
    if isinstance(kth, Array):
        kth = np.array(list(kth), kth.dtype) if kth.ndim == 1 else kth.__index__()
    ranks = np.array(kth)
    if ranks.dtype.kind not in "iu":
        raise (ValueError if ranks.dtype == bool else TypeError)("kth must hold integers")
    if ranks.ndim > 1:
        raise ValueError("kth has at most one axis")
    if size and ((ranks < -size) | (ranks >= size)).any():
        raise ValueError(f"kth={ranks} is outside an axis of size {size}")
    return Ranks(tuple(ranks.ravel().tolist()), is_reversed=bool(options.get("descending")))


@implements(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = NO_VALUE,
) -> Array:
    """A copy in order along an axis, with NaN last."""
    x, axis = with_own_axis(a, axis)
    stable, descends = _parse_sort_options(x, kind, order, stable, descending)
    ordered = sorting.sort(reverse_ordering(x) if descends else x, axis=axis, stable=stable, ranks=None)
    return reverse_ordering(ordered) if descends else ordered


@implements(np.argsort)
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = NO_VALUE,
) -> Array:
    """The indices that put an axis in order."""
    x, axis = with_axis(a, axis)
    stable, descends = _parse_sort_options(x, kind, order, stable, descending)
    if descends:  # NumPy's descending sort keeps ties in order on a short axis, unlike its ascending one
        return stable_order(reverse_ordering(x), axis)
    return sorting.argsort(x, axis=axis, stable=stable, ranks=None)


@implements(np.partition)
def partition(
    a: ArrayLike,
    kth: Any,
    axis: int | None = -1,
    kind: Any = NO_VALUE,
    order: Any = None,
    descending: bool | None = NO_VALUE,
) -> Array:
    """A copy with its `kth` elements at their sorted indices, and the others on the correct side of each."""
    x, axis = with_own_axis(a, axis)
    ranks = _parse_partition_options(x, axis, kth, kind, order, descending)
    result = sorting.sort(
        reverse_ordering(x) if ranks.is_reversed else x, axis=axis, stable=False, ranks=ranks
    )
    return reverse_ordering(result) if ranks.is_reversed else result


@implements(np.argpartition)
def argpartition(
    a: ArrayLike,
    kth: Any,
    axis: int | None = -1,
    kind: Any = NO_VALUE,
    order: Any = None,
    descending: bool | None = NO_VALUE,
) -> Array:
    """The indices that partition an axis around its `kth` elements."""
    x, axis = with_axis(a, axis)
    ranks = _parse_partition_options(x, axis, kth, kind, order, descending)
    return sorting.argsort(
        reverse_ordering(x) if ranks.is_reversed else x, axis=axis, stable=False, ranks=ranks
    )


def top_k(
    a: ArrayLike, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along an axis, and their indices. NaN is selected last."""
    if k < 0:
        raise ValueError(f"top_k requires a non-negative k, not {k}")
    if mode not in ("largest", "smallest"):
        raise ValueError(f"top_k requires mode 'largest' or 'smallest', not {mode!r}")
    x, axis = with_own_axis(a, axis)
    count, descending = operator.index(k), mode == "largest"
    kth = count - 1 if count else np.empty(0, INDEX)
    indices = along(argpartition(x, kth, axis, descending=descending), axis, slice(count))
    if sorted:
        indices = permuted(indices, argsort(permuted(x, indices, axis), axis, descending=descending), axis)
    return permuted(x, indices, axis), indices


if HAS_NUMPY_2_6:
    top_k = implements(getattr(np, "top_k"))(top_k)  # noqa: B009 (the stubs of NumPy 2.5 lack it)


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Array:
    """Sorted by real and then imaginary part, as complex numbers."""
    x = sort(a)
    return convert(x, np.sort_complex(np.empty(0, x.dtype)).dtype)


def order_by(keys: list[Array], axis: int) -> Array:
    """The stable order by the last key, then by the one before it, and so on."""
    order = stable_order(keys[0], axis)
    for key in keys[1:]:
        order = permuted(order, stable_order(permuted(key, order, axis), axis), axis)
    return order


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    """The indices that sort by several keys, of which the last decides first."""
    if not isinstance(keys, (list, tuple)):
        keys = as_array(keys)
    arrays = [as_array(key) for key in keys]
    if not arrays:
        raise TypeError("lexsort needs at least one key")
    if any(key.shape != arrays[0].shape for key in arrays):
        raise ValueError("the keys of lexsort must all have one shape")
    if not arrays[0].ndim:
        raise NotComposable("keys with no axes have nothing to sort")
    return order_by(arrays, axis_of(axis, arrays[0].ndim))


@implements(np.searchsorted, promotes=("a", "v"))
def searchsorted(a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: ArrayLike = None) -> Array:
    """Where each value would go in a sorted vector, before (or after) its equals."""
    np.empty(0).searchsorted(0.0, side)
    table, values = promoted(as_array(a), as_array(v))
    if table.ndim != 1:
        raise ValueError(f"searchsorted looks in a vector, not in an array of shape {table.shape}")
    if sorter is not None:
        order = as_array(sorter)
        if order.dtype.kind not in "iu" or order.ndim != 1:
            raise TypeError("sorter must be a vector of integers")
        if order.shape != table.shape:
            raise ValueError("sorter must be as long as the array that it sorts")
        ensure(
            (order >= 0) & (order < table.size), error=ValueError, message="sorter points outside the array"
        )
        table = gather(table, convert(order, INDEX))
    return search(table, values, right=side == "right")


@implements(np.digitize, promotes=("x", "bins"))
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The number of the bin that each value falls in, for edges that rise or fall."""
    values, edges = promoted(as_array(x), as_array(bins))
    if values.dtype.kind == "c":
        raise TypeError("digitize takes real numbers")
    if edges.ndim != 1:
        raise ValueError("the bins of digitize are a vector of edges")
    # NumPy 2.5 finds the direction in float64, where large integers can tie.
    doubles = edges if HAS_NUMPY_2_6 else convert(edges, FLOAT64)
    before, after = doubles[:-1], doubles[1:]
    rises, descends = before <= after, before >= after
    if not HAS_NUMPY_2_6:  # 2.5 accepts NaN among the edges
        rises, descends = rises | np.isnan(after), ~(before < after)
    falls = ~all_of(rises)
    ensure(~falls | descends, error=ValueError, message="the bins must only rise or only fall")
    found = search(where(falls, edges[::-1], edges), values, right=not right)
    return scalar_if_single(where(falls, edges.size - found, found))

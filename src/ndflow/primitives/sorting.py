"""Sorting along an axis, and searching in what is sorted. NaN is larger than every number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import INDEX
from ndflow.core.primitive import RESULT, Primitive
from ndflow.primitives.creation import empty, iota
from ndflow.primitives.views import all_batched, expanded
from ndflow.primitives.writing import gather, scatter


class Ranks(NamedTuple):
    """The parameter `ranks` of a partition. A full sort has None."""

    #: The indices that must hold what a full sort would put there.
    kth: tuple[int, ...]
    #: Whether the operand is `reverse_ordering` of an array that is partitioned with `descending=True`.
    #: NumPy has another algorithm for that, which arranges the elements between the `kth` differently.
    is_reversed: bool = False


def reverse_ordering(x: Any) -> Any:
    """Values that compare in the opposite order, with NaN still last. It is its own inverse."""
    return ~x if x.dtype.kind in "biu" else -x


def places_along(positions: Array, axis: int) -> list[Array]:
    """Indices for every axis, which vary by `positions` on one and stay in place on the others."""
    ndim = positions.ndim
    return [
        positions if each == axis else expanded(iota(size=size), range(1, ndim - each))
        for each, size in enumerate(positions.shape)
    ]


def permuted(x: Array, order: Array, axis: int) -> Array:
    """The elements of each line along an axis, in that line's `order`."""
    return gather(x, *places_along(order, axis))


class _Ordering(Primitive):
    """A full, stable sort is a right answer whatever `stable` and `ranks` say; they only allow less work."""

    def batch(self, size: int, operands: Any, batched: Any, *, axis: int, **params: Any) -> Array:
        return self(*operands, axis=axis + 1, **params)


class _Sort(_Ordering):
    def evaluate(self, x: Any, *, axis: int, stable: bool, ranks: Ranks | None) -> Any:
        if ranks is None:
            return np.sort(x, axis, stable=stable)
        kth = np.array(ranks.kth, INDEX)
        if ranks.is_reversed:
            options: Any = {"descending": True}  # which NumPy 2.5 lacks
            return reverse_ordering(np.partition(reverse_ordering(x), kth, axis, **options))
        return np.partition(x, kth, axis)

    def infer(self, x: Any, **params: Any) -> Spec:
        return Spec(x.shape, x.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (0,) if params["ranks"] is None else (0, RESULT)

    def pullback(
        self, g: Array, out: Any, operands: Any, wanted: Any, *, axis: int, stable: bool, ranks: Ranks | None
    ) -> list[Array]:
        if ranks is not None:
            g = permuted(g, stable_order(out, axis), axis)
        spread = empty(g.shape, g.dtype)
        scatter(spread, g, *places_along(stable_order(operands[0], axis), axis), combine=None)
        return [spread]


class _ArgSort(_Ordering):
    differentiable = False

    def evaluate(self, x: Any, *, axis: int, stable: bool, ranks: Ranks | None) -> Any:
        if ranks is None:
            return x.argsort(axis, stable=stable)
        kth = np.array(ranks.kth, INDEX)
        if ranks.is_reversed:
            return reverse_ordering(x).argpartition(kth, axis, descending=True)
        return x.argpartition(kth, axis)

    def infer(self, x: Any, **params: Any) -> Spec:
        return Spec(x.shape, INDEX)


class _Search(Primitive):
    """How many entries of a sorted table are below each value, or with `right` not above it.

    The table's last axis is searched. Any others are also the leading axes of the values.
    """

    differentiable = False

    def evaluate(self, table: Any, values: Any, *, right: bool) -> Any:
        side = "right" if right else "left"
        if table.ndim == 1:
            return table.searchsorted(values, side)
        found = np.empty(values.shape, INDEX)
        for row in np.ndindex(table.shape[:-1]):
            found[row] = table[row].searchsorted(values[row], side)
        return found

    def infer(self, table: Any, values: Any, *, right: bool) -> Spec:
        return Spec(values.shape, INDEX)

    def batch(self, size: int, operands: Any, batched: Any, *, right: bool) -> Array:
        if batched[0] or operands[0].ndim > 1:
            operands = all_batched(size, operands, batched)
        return self(*operands, right=right)


sort = _Sort("sort")
argsort = _ArgSort("argsort")
search = _Search("search")


def in_order(x: Array, axis: int) -> Array:
    return sort(x, axis=axis, stable=False, ranks=None)


def stable_order(x: Array, axis: int) -> Array:
    return argsort(x, axis=axis, stable=True, ranks=None)

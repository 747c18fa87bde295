"""Writes to a view, and reads and writes through arrays of indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec, literal
from ndflow.core.dtypes import INDEX
from ndflow.core.primitive import Primitive
from ndflow.primitives.creation import convert, copy, empty, full, iota
from ndflow.primitives.pointwise import EXTREMES, broadcast_shape, where
from ndflow.primitives.views import aligned, expanded, reshape, with_row_rank


def _zero(like: Array) -> Array:
    return literal(like.dtype.type(0))


def _check_destination(destination: Array, source: Any, shape: Shape) -> None:
    if not destination._data.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if broadcast_shape(source.shape, shape) != shape:
        raise ValueError(f"a value of shape {source.shape} cannot be written to a region of shape {shape}")


class _Writer(Primitive):
    """It writes its second operand into its first, or combines the two by the ufunc `combine`."""

    multiple = True
    writes = True

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return range(2, len(wanted))


class _Write(_Writer):
    """The source is broadcast, and is read before anything is written. `combine` may add or subtract."""

    def evaluate(self, destination: Any, source: Any, *, combine: np.ufunc | None) -> tuple[()]:
        if combine is None:
            destination[...] = source
        else:
            combine(destination, source, out=destination)
        return ()

    def infer(self, destination: Array, source: Any, *, combine: np.ufunc | None) -> tuple[()]:
        _check_destination(destination, source, destination.shape)
        return ()

    def batch(self, size: int, operands: Any, batched: Any, *, combine: np.ufunc | None) -> tuple[()]:
        return self(*aligned(operands, batched), combine=combine)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any, *, combine: Any) -> list[Array | None]:
        taken = None if not wanted[1] else -g if combine is np.subtract else copy(g)
        if combine is None:
            write(g, _zero(g), combine=None)
        return [None, taken]


def indexed_shape(x: Any, indices: Sequence[Any]) -> Shape:
    try:
        selection = broadcast_shape(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(f"the index arrays do not fit each other: {error}") from None
    return (*selection, *x.shape[len(indices) :])


def _with_row_numbers(size: int, indices: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """Indices into a batched array that keep each row to itself."""
    return aligned([iota(size=size), *indices], [True, *batched])


class _Gather(Primitive):
    """`x[indices]`, with one int64 array for each leading axis."""

    def evaluate(self, x: Any, *indices: Any) -> Any:
        if any(index.ndim for index in indices):
            return x[indices]
        return x[indices].copy()

    def infer(self, x: Any, *indices: Any) -> Spec:
        return Spec(indexed_shape(x, indices), x.dtype)

    def batch(self, size: int, operands: Any, batched: Any) -> Array:
        x, *indices = operands
        return self(
            x,
            *(_with_row_numbers(size, indices, batched[1:]) if batched[0] else aligned(indices, batched[1:])),
        )

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return range(1, len(wanted))

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Any]:
        return [Scattered(g, operands[1:]), *[None] * (len(operands) - 1)]


class Scattered:
    """A gradient that is zero but at some indices. Adding it costs those elements, not the array."""

    def __init__(self, values: Array, indices: Sequence[Array]) -> None:
        self.values = values
        self.indices = indices

    def add_into(self, destination: Array) -> None:
        scatter(destination, self.values, *self.indices, combine=np.add)

    def dense(self, shape: Shape) -> Array:
        total = full(shape, self.values.dtype, 0)
        self.add_into(total)
        return total


class _Scatter(_Writer):
    """`x[indices] = source`, where the last of repeated indices wins, or `combine.at(x, indices, source)`."""

    def __call__(self, destination: Array, source: Array, *indices: Array, combine: np.ufunc | None) -> Any:
        # The tape saves operands after the write, so a source that the rule reads must be out of its way.
        if combine in EXTREMES and source._root is destination._root:
            source = copy(source)
        return super().__call__(destination, source, *indices, combine=combine)

    def label(self, params: dict[str, Any]) -> str:
        return self.name if params["combine"] is None else f"{params['combine'].__name__}.at"

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return range(0 if params["combine"] in EXTREMES else 2, len(wanted))

    def evaluate(self, destination: Any, source: Any, *indices: Any, combine: np.ufunc | None) -> tuple[()]:
        if not destination.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if np.may_share_memory(destination, source):
            source = source.copy()
        if combine is None:
            # NumPy walks the indices in the order of their memory, and that decides which write is last.
            destination[tuple([np.asarray(index, order="C") for index in indices])] = source
        else:
            combine.at(destination, indices, np.broadcast_to(source, indexed_shape(destination, indices)))
        return ()

    def infer(self, destination: Array, source: Any, *indices: Any, combine: np.ufunc | None) -> tuple[()]:
        _check_destination(destination, source, indexed_shape(destination, indices))
        return ()

    def batch(self, size: int, operands: Any, batched: Any, *, combine: np.ufunc | None) -> tuple[()]:
        destination, source, *indices = operands
        indices = _with_row_numbers(size, indices, batched[2:])
        if batched[1]:
            source = with_row_rank(source, len(indexed_shape(destination, indices)) - 1)
        return self(destination, source, *indices, combine=combine)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any, *, combine: Any) -> list[Array | None]:
        indices = operands[2:]
        if combine in EXTREMES:
            return [None, _taken_by_extremes(g, *operands), *[None] * len(indices)]
        if combine not in (None, np.add, np.subtract):
            raise NotImplementedError
        taken = gather(g, *indices) if wanted[1] else None
        if taken is not None and combine is np.subtract:
            taken = -taken
        if combine is None:
            if taken is not None and any(index.ndim for index in indices):
                won = _winners(g.shape[: len(indices)], indices)
                taken = where(expanded(won, range(won.ndim, taken.ndim)), taken, 0)
            self(g, _zero(g), *indices, combine=None)
        return [None, taken, *[None] * len(indices)]


def _taken_by_extremes(g: Array, result: Array, source: Array, *indices: Array) -> Array:
    """The values that the destination now holds share its gradient, and what it held before loses it."""
    holds = gather(result, *indices) == source
    holders = Scattered(convert(holds, g.dtype), indices).dense(g.shape)
    taken = where(holds, gather(g, *indices) / gather(holders, *indices), 0)
    write(g, where(holders > 0, 0, g), combine=None)
    return taken


def _winners(shape: Shape, indices: Sequence[Array]) -> Array:
    """Which of the writes at these indices no later one replaces."""
    selection = broadcast_shape(*[index.shape for index in indices])
    turns = reshape(iota(size=math.prod(selection)), shape=selection)
    last_turn = empty(shape, INDEX)
    scatter(last_turn, turns, *indices, combine=None)
    return gather(last_turn, *indices) == turns


write = _Write("write")
gather = _Gather("gather")
scatter = _Scatter("scatter")

#: A write that tapes do not see.
assign = _Write("assign")
assign.differentiable = False

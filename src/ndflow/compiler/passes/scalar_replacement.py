"""Scalar replacement: forwards the stores of a serial loop to the loads in the same or the next iteration.

    for i in range(1, n):                   last = x[0]
        x[i] = f(x[i - 1])         =>       for i in range(1, n):
        y[i] = g(x[i])                          x[i] = last = f(last); y[i] = g(last)

The stores stay.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ndflow.compiler.kernel_ir import MemRef
from ndflow.compiler.llvm.kernel import LoopNest


class AffineAccess(NamedTuple):
    """The addresses of an operand in the innermost loop. Accesses with different `memory` are disjoint."""

    memory: Hashable
    #: Offsets are comparable only between accesses with the same origin.
    origin: Hashable
    offset: int
    stride: int
    size: int

    @classmethod
    def from_ref(cls, ref: MemRef, stride: int) -> AffineAccess:
        origin = (ref.buffer, ref.strides[:-1])
        return cls(ref.buffer.owner, origin, ref.offset, stride, ref.dtype.itemsize)

    def get_bounds(self, iteration_count: int) -> tuple[int, int]:
        reach = self.stride * (iteration_count - 1)
        return self.offset + min(reach, 0), self.offset + max(reach, 0) + self.size


def _test_dependence(store: AffineAccess, load: AffineAccess, lag: int, iteration_count: int) -> bool | None:
    """Whether `store`, `lag` iterations earlier, writes the element of `load`; None if that is unknown."""
    if store.memory != load.memory:
        return False
    if store.origin != load.origin:
        return None
    if store.stride != load.stride:
        (low, high), (other_low, other_high) = (
            store.get_bounds(iteration_count),
            load.get_bounds(iteration_count),
        )
        return False if high <= other_low or other_high <= low else None
    distance = load.offset + lag * load.stride - store.offset
    if not -load.size < distance < store.size:
        return False
    return True if not distance and store.size == load.size else None


def forward_stores(nest: LoopNest, accesses: Sequence[AffineAccess], iteration_count: int) -> LoopNest:
    nodes, carried = list(nest.nodes), []
    writes = [index for index, node in enumerate(nodes) if node.op in ("store", "scatter")]
    for index, load in enumerate(nest.nodes):
        if load.op != "load":
            continue
        latest_first = [(write_index, 0) for write_index in reversed(writes) if write_index < index] + [
            (write_index, 1) for write_index in reversed(writes)
        ]
        for write_index, lag in latest_first:
            write, (value, *_) = nest.nodes[write_index], nest.nodes[write_index].inputs
            store, load_access = accesses[write.operand], accesses[load.operand]
            depends = _test_dependence(
                store if write.op == "store" else store._replace(origin=None),
                load_access,
                lag,
                iteration_count,
            )
            if depends and nest.nodes[value].dtype == write.dtype == load.dtype:
                if lag:
                    carried.append((index, value))
                else:
                    nodes[index] = load._replace(op="cast", inputs=(value,), operand=-1)
            if depends is not False:
                break
    return nest._replace(nodes=tuple(nodes), carried=tuple(carried))

"""Loop interchange, coalescing and strip mining for one kernel, and the cost model that guides them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndflow.compiler.geometry import coalesce_axes, permute_axes
from ndflow.compiler.kernel_ir import BufferKind, MemRef
from ndflow.compiler.llvm.kernel import Node
from ndflow.core.array import Shape

# A rough model of the machine. Costs are in cycles for one vector, of `VECTOR_BYTES`.
VECTOR_BYTES = 64
NANOSECONDS_PER_CYCLE = 0.4
_CYCLES = {"divide": 14, "reciprocal": 14, "sqrt": 22, "gather": 12, "scatter": 16, "load": 1.5, "store": 2.5}
_CYCLES["reduce"] = 2
_CYCLES |= dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "expit"), 14)
_CYCLES |= dict.fromkeys(
    ("sin", "cos", "tan", "tanh", "erf", "arctan", "arctan2", "hypot", "sinh", "cosh"), 28
)
_CYCLES |= dict.fromkeys(("power", "logaddexp", "remainder", "floor_divide", "fmod"), 70)
_CYCLES_PER_ROW = 6
_CYCLES_PER_LANE_REDUCTION = 30
#: In order of preference.
_BLOCK_LENGTHS = (256, *range(240, 63, -16), *range(255, 47, -1))


def count_cycles(nodes: Sequence[Node]) -> float:
    return sum([_CYCLES.get(node.op, 200 if node.op.startswith("scipy.") else 0.7) for node in nodes])


def estimate_cycles(
    shape: Shape, axis: int, refs: Sequence[MemRef], reductions: Sequence[int], arithmetic: float, lanes: int
) -> float:
    """Return the cycles per element when `axis` is vectorized."""
    size, memory = shape[axis], 0.0
    for ref in refs:
        stride = abs(ref.strides[axis])
        if stride and ref.strides[axis] != ref.dtype.itemsize and ref.buffer.kind is not BufferKind.IOTA:
            memory += min(lanes, size) * (1.0 if stride < VECTOR_BYTES else 3.0)
    lane_reductions = sum([not refs[index].strides[axis] for index in reductions])
    reduction_cycles = lane_reductions * _CYCLES_PER_LANE_REDUCTION
    return (math.ceil(size / lanes) * (arithmetic + memory) + _CYCLES_PER_ROW + reduction_cycles) / size


def order_loops(
    shape: Shape, refs: list[MemRef], reductions: Sequence[int], arithmetic: float, lanes: int
) -> tuple[Shape, list[MemRef]]:
    """Sort the loops into memory order, coalesce them, and move the best one to vectorize innermost."""
    votes = [0.0] * len(shape)
    for index, ref in enumerate(refs):
        axes = sorted(
            [axis for axis, stride in enumerate(ref.strides) if stride],
            key=lambda axis: abs(ref.strides[axis]),
        )
        if index not in reductions and ref.buffer.kind is not BufferKind.IOTA:
            weight = math.prod([shape[axis] for axis in axes])
            for rank, axis in enumerate(axes):
                votes[axis] += weight * (len(axes) - rank)
    order = sorted(range(len(shape)), key=votes.__getitem__)
    shape, refs = coalesce_axes(*permute_axes(shape, refs, order))
    if len(shape) == 1:
        return shape, refs
    # Leaving the order of memory costs cache misses that the model does not count.
    costs = [
        estimate_cycles(shape, axis, refs, reductions, arithmetic, lanes)
        * (1 if axis == len(shape) - 1 else 1.3)
        for axis in range(len(shape))
    ]
    inner = costs.index(min(costs))
    shape, refs = permute_axes(shape, refs, [*[axis for axis in range(len(shape)) if axis != inner], inner])
    return (shape, refs) if inner else _strip_mine(shape, refs)


def _strip_mine(shape: Shape, refs: list[MemRef]) -> tuple[Shape, list[MemRef]]:
    """Split the innermost loop into blocks, and make the loop over blocks outermost, as it is in memory.

    Each block is then finished while it is in cache, by the thread that has the same rows in other kernels.
    """
    size = shape[-1]
    if size < 4 * _BLOCK_LENGTHS[0] or not (length := next((n for n in _BLOCK_LENGTHS if size % n == 0), 0)):
        return shape, refs
    blocked = [ref.with_strides((length * ref.strides[-1], *ref.strides)) for ref in refs]
    return (size // length, *shape[:-1], length), blocked

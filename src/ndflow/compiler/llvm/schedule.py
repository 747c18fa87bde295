"""Decides in which loop each node of a nest runs, and how the innermost loop is cut into vectors."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from ndflow.compiler.llvm.casts import DTYPES, INTEGERS, PARTS, itemsize, memory_dtype, register_dtype
from ndflow.compiler.llvm.elements import supports
from ndflow.compiler.llvm.kernel import LoopNest, Node
from ndflow.compiler.llvm.reductions import Accumulator, accumulator
from ndflow.compiler.llvm.target import Target
from ndflow.ir.analysis.cost import estimate_ufunc_cost

COMBINING = ("accumulate", "reduce")
WRITES = ("store", "scatter", *COMBINING)
_MEMORY_INPUTS = {
    "load": 0,
    "position": 0,
    "gather": 1,
    "store": 1,
    "scatter": 2,
    "accumulate": 1,
    "reduce": 1,
}

# A body of fewer instructions takes two registers at a time, which hides the loop's own cost.
_SMALL_BODY = 16
# A body of more is written once, under a mask: that halves the time to compile it and costs little to run.
_LARGE_BODY = 40


class Level(IntEnum):
    """How often a node's value changes. Below LANE it is a scalar, computed outside the innermost loop."""

    KERNEL = 0
    ROW = 1
    LANE = 2


class Schedule(NamedTuple):
    levels: list[Level]
    accumulators: dict[int, Accumulator]
    lanes: int
    always_masked: bool


def make_schedule(nest: LoopNest, target: Target) -> Schedule:
    for number in range(len(nest.nodes)):
        _check_node(nest, number)
    levels = _find_levels(nest)
    accumulators = {
        number: accumulator(node.combine, nest.operands[node.operand].dtype, nest.plain_sums or nest.band > 0)
        for number, node in enumerate(nest.nodes)
        if node.op in COMBINING and (nest.band or nest.operands[node.operand].stepping == "zero")
    }
    if nest.rank == 0 or nest.serial or any(held.needs_order for held in accumulators.values()):
        return Schedule(levels, accumulators, 1, False)

    body = [node for node, level in zip(nest.nodes, levels, strict=True) if level == Level.LANE]
    scattered = [node for node in body if _is_scattered(nest, node, levels)]
    size = sum(estimate_ufunc_cost(node.op) * (3 if node.dtype in PARTS else 1) for node in body)
    # An index or a wide total beside a costly float32 function must not halve that function's vectors.
    costly = [node for node in body if estimate_ufunc_cost(node.op) > 1 and node.dtype not in INTEGERS]
    widest = max((itemsize(register_dtype(node.dtype)) for node in costly or body), default=8)
    lanes = target.vector_bytes // widest
    # LLVM masks narrow elements with a branch for each lane, which is slow to compile, unless they lie
    # side by side and the target has AVX-512.
    masked_by_branches = any(
        itemsize(memory_dtype(node.dtype)) < 4 and (node in scattered or not target.has_avx512)
        for node in body
        if node.op in _MEMORY_INPUTS
    )
    if scattered or masked_by_branches:
        lanes = min(lanes, 16)
    elif size <= _SMALL_BODY:
        lanes = min(2 * lanes, 64)
    masks_are_free = target.has_avx512 and not masked_by_branches
    lanes = min(lanes, nest.row_lanes or lanes)
    is_strided = any(nest.operands[node.operand].stepping == "strided" for node in scattered)
    return Schedule(levels, accumulators, lanes, masks_are_free and size > _LARGE_BODY and not is_strided)


def _find_levels(nest: LoopNest) -> list[Level]:
    if nest.rank == 0:
        return [Level.LANE] * len(nest.nodes)
    rows_change = nest.serial
    levels: list[Level] = []
    for node in nest.nodes:
        level = max((levels[number] for number in node.inputs), default=Level.KERNEL)
        if node.op in _MEMORY_INPUTS:
            stepping = nest.operands[node.operand].stepping
            if node.op in WRITES:
                level = Level.LANE
                # A later load may be of the element that this writes.
                rows_change |= stepping == "zero" and node.op not in COMBINING
            elif stepping == "zero" and (node.op == "position" or not rows_change):
                level = max(level, Level.ROW)
            elif stepping != "uniform":
                level = Level.LANE
        levels.append(level)
    return levels


def _is_scattered(nest: LoopNest, node: Node, levels: list[Level]) -> bool:
    """Whether each lane has an address of its own."""
    if node.op not in _MEMORY_INPUTS or node.op == "position":
        return False
    if node.op in ("gather", "scatter") and levels[node.inputs[-1]] == Level.LANE:
        return True
    stepping = nest.operands[node.operand].stepping
    return stepping == "strided" or (stepping != "unit" and node.op not in COMBINING)


def _check_node(nest: LoopNest, number: int) -> None:
    node = nest.nodes[number]
    if not all(0 <= earlier < number and nest.nodes[earlier].op not in WRITES for earlier in node.inputs):
        raise ValueError(f"node {number} ({node.op}) takes an input that is not an earlier value")
    dtypes = tuple(nest.nodes[earlier].dtype for earlier in node.inputs)
    if node.op not in _MEMORY_INPUTS:
        valid = supports(node.op, dtypes, node.dtype)
    elif not 0 <= node.operand < len(nest.operands):
        raise ValueError(f"node {number} ({node.op}) names an operand that the nest does not have")
    else:
        dtype, stepping = nest.operands[node.operand]
        valid = DTYPES.issuperset((dtype, node.dtype)) and len(dtypes) == _MEMORY_INPUTS[node.op]
        if node.op in ("gather", "scatter"):
            valid = valid and dtypes[-1] == "int64"
        if node.op in COMBINING:
            steppings = ("zero",) if node.op == "reduce" else ("zero", "unit", "strided")
            valid = valid and stepping in steppings and supports(f"reduce:{node.combine}", (dtype,), dtype)
    if not valid:
        raise ValueError(f"node {number} has no generated code: {node} with inputs of {dtypes}")

"""Turns each fused group into a launch, with those that initialize and finish its reductions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.schedule.kernel_bodies import KernelBody
from ndflow.backends.cpu.schedule.loop_order import (
    NANOSECONDS_PER_CYCLE,
    VECTOR_BYTES,
    count_cycles,
    estimate_cycles,
    order_loops,
)
from ndflow.compiler.chunking import choose_chunk_size
from ndflow.compiler.geometry import permute_axes
from ndflow.compiler.kernel_ir import (
    Buffer,
    BufferKind,
    ConstantPool,
    FusedGroup,
    Launch,
    MemRef,
    Statement,
    Step,
    allocate_scratch,
    get_reads,
    get_writes,
)
from ndflow.compiler.llvm.kernel import LoopNest, Operand, Stepping
from ndflow.compiler.passes.scalar_replacement import AffineAccess, forward_stores
from ndflow.core.array import Shape
from ndflow.core.dtypes import FLOAT64, DType, kernel_dtype, kind

#: Up to this many terms, NumPy's pairwise sum is no more accurate than a vectorized one.
_MAX_PLAIN_SUM_TERMS = 128
#: Short rows get a kernel of their own only if there are this many of them.
_MIN_SHORT_ROWS = 64
_ROWS_PER_BAND, _SHORT_ROWS_PER_BAND = 8, 64
_WRITES = ("store", "scatter", "reduce")


def _get_identity(combine: str, dtype: DType) -> Any:
    if combine in ("fmax", "fmin") and kind(dtype) == "f":
        return dtype.type(np.nan)
    if combine in ("maximum", "minimum", "fmax", "fmin"):
        limits = (-np.inf, np.inf) if kind(dtype) == "f" else (False, True)
        if dtype.kind in "iu":
            limits = (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(limits[combine in ("minimum", "fmin")])
    return np.array(getattr(np, combine).identity).astype(dtype)[()]


def _choose_row_lanes(shape: Shape, lanes: int) -> int:
    is_short = len(shape) > 1 and shape[-1] <= lanes and math.prod(shape[:-1]) >= _MIN_SHORT_ROWS
    return 1 << (shape[-1] - 1).bit_length() if is_short else 0


def _choose_band(reductions: Sequence[Statement], reduced: Sequence[bool], row_lanes: int) -> int:
    """Return the unroll-and-jam factor for a reduction over the rows, or 0 if it does not apply."""
    is_ordered = any(
        kind(statement.target.dtype) in "fc"
        and (statement.combine == "multiply" or statement.target.dtype.itemsize < 4)
        for statement in reductions
    )
    if is_ordered or list(reduced[-2:]) != [True, False]:
        return 0
    return _SHORT_ROWS_PER_BAND if row_lanes else _ROWS_PER_BAND


def _get_stepping(ref: MemRef, is_written: bool) -> Stepping:
    strides = ref.strides
    if not strides or not (is_written or any(strides)):
        return "uniform"
    return "zero" if not strides[-1] else "unit" if strides[-1] == ref.dtype.itemsize else "strided"


def _build_operands(
    shape: Shape, refs: Sequence[MemRef], written: Collection[int], strides_by_chunk: dict[int, int]
) -> tuple[tuple[Operand, ...], list[int | MemRef]]:
    kernel_arguments: list[int | MemRef] = list(shape)
    operands = []
    for index, ref in enumerate(refs):
        stepping = _get_stepping(ref, index in written)
        if ref.buffer.kind is BufferKind.IOTA:
            stepping = "strided" if stepping == "unit" else stepping
            ref = ref._replace(offset=ref.offset // 8).with_strides([stride // 8 for stride in ref.strides])
        operands.append(Operand(kernel_dtype(ref.dtype), stepping))
        kernel_arguments.append(ref)
        if stepping != "uniform":
            kernel_arguments += ref.strides
        if index in strides_by_chunk:
            kernel_arguments.append(strides_by_chunk[index])
    return tuple(operands), kernel_arguments


class _LaunchBuilder:
    def __init__(self, constants: ConstantPool) -> None:
        self._constants = constants
        self._kernels: dict[LoopNest, LoopNest] = {}

    def build(
        self, statements: Sequence[Statement], live_out: Collection[Buffer], is_parallel: bool = True
    ) -> list[Launch]:
        body, last = KernelBody(statements, live_out), statements[-1]
        shape, refs, nodes = last.shape, body.refs, body.nodes
        if not any(node.op in _WRITES for node in nodes) and not body.failures:
            return []
        reductions = [node.operand for node in nodes if node.op == "reduce"]
        is_ordered = last.is_ordered
        lanes = 1 if last.serial else VECTOR_BYTES // max([ref.dtype.itemsize for ref in refs])
        cycles = count_cycles(nodes)
        cost, chunk, held = cycles * NANOSECONDS_PER_CYCLE, 0, 1
        prologue: list[Launch] = []
        epilogue: list[Launch] = []
        strides_by_chunk = dict.fromkeys(reductions, 0)
        if shape:
            if len(shape) > 1 and not is_ordered:
                shape, refs = order_loops(shape, refs, reductions, cycles, lanes)
            element_cycles = estimate_cycles(shape, -1, refs, reductions, cycles, lanes)
            cost = math.prod(shape) * element_cycles * NANOSECONDS_PER_CYCLE
            if is_parallel and not is_ordered:
                chunk = choose_chunk_size(shape[0], cost, VECTOR_BYTES if len(shape) == 1 else 1)
        band, plain_sums, row_lanes = 0, False, 0 if is_ordered else _choose_row_lanes(shape, lanes)
        if reductions:
            reduced = [not stride for stride in refs[reductions[0]].strides]
            held = next(
                (count for count, is_reduced in enumerate(reversed(reduced)) if not is_reduced), len(shape)
            )
            reducing = [statement for statement in statements if statement.op == "reduce"]
            band = _choose_band(reducing, reduced, row_lanes)
            has_sums = any(
                statement.combine == "add" and kind(statement.target.dtype) in "fc" for statement in reducing
            )
            plain_sums = has_sums and held > 0 and math.prod(shape[-held:]) <= _MAX_PLAIN_SUM_TERMS
            if chunk and reduced[0]:
                chunk = self._choose_reduction_chunk(shape, reduced, chunk)
            for index, node in enumerate(nodes):
                if node.op != "reduce":
                    continue
                if chunk and reduced[0]:
                    target = refs[node.operand]
                    partial, combining = self._build_partials(
                        shape, target, math.ceil(shape[0] / chunk), node.combine, last
                    )
                    epilogue += combining
                    refs[node.operand] = partial.with_strides(partial.strides[1:])
                    strides_by_chunk[node.operand] = partial.strides[0]
                if held < sum(reduced):
                    nodes[index] = node._replace(op="accumulate")
                    prologue += self._build_initializer(refs[node.operand], node.combine, last)

        written = {node.operand for node in nodes if node.op in _WRITES or node.op == "accumulate"}
        operands, kernel_arguments = _build_operands(shape, refs, written, strides_by_chunk)
        serial, held = last.serial and bool(shape), max(held, 1)
        kernel = LoopNest(len(shape), operands, tuple(nodes), held, serial, band, plain_sums, row_lanes)
        if kernel.serial and last.op == "recur":
            kernel = forward_stores(
                kernel, [AffineAccess.from_ref(ref, ref.strides[-1]) for ref in refs], shape[-1]
            )
        is_regular = not body.failures and not any(node.op in ("gather", "scatter") for node in nodes)
        launch = Launch(
            [ref for index, ref in enumerate(refs) if index not in written],
            [refs[index] for index in written],
            cost=cost,
            kernel=self._kernels.setdefault(kernel, kernel),
            kernel_arguments=kernel_arguments,
            extent=shape[0] if shape else 1,
            chunk=chunk,
            failures=body.failures or None,
            shapes=[shape] * len(refs) if shape and is_regular else (),
            site=last.site,
        )
        if prologue and epilogue:
            launch.prologue, launch.epilogue = prologue, epilogue
            return [launch]
        return [*prologue, launch, *epilogue]

    @staticmethod
    def _choose_reduction_chunk(shape: Shape, reduced: Sequence[bool], chunk: int) -> int:
        """Enlarge `chunk` until combining the partial results is cheap relative to computing them."""
        terms = math.prod(
            [size for size, is_reduced in zip(shape[1:], reduced[1:], strict=True) if is_reduced]
        )
        chunk = max(chunk, math.ceil(32 / terms))
        return chunk if chunk < shape[0] else 0

    def _build_partials(
        self, shape: Shape, target: MemRef, chunks: int, combine: str, like: Statement
    ) -> tuple[MemRef, list[Launch]]:
        """Return the partial results, with the chunk's stride first, and the launches that combine them."""
        kept = [axis for axis, stride in enumerate(target.strides) if stride]
        sizes, (final,) = permute_axes(shape, [target], kept)
        is_narrow_sum = combine == "add" and kind(target.dtype) == "f" and not kept
        partial = allocate_scratch((chunks, *sizes), FLOAT64 if is_narrow_sum else target.dtype)
        final = final.with_strides((0, *final.strides))
        statement = Statement("reduce", (chunks, *sizes), final, [partial], like.site, combine)
        strides = [partial.strides[1 + kept.index(axis)] if axis in kept else 0 for axis in range(len(shape))]
        combining = self.build([statement], (), is_parallel=False)
        return partial.with_strides((partial.strides[0], *strides)), combining

    def _build_initializer(self, target: MemRef, combine: str, like: Statement) -> list[Launch]:
        """Fill the buffer of a reduction that accumulates in memory with its identity."""
        dtype, buffer = target.dtype, target.buffer
        flat = MemRef(buffer, 0, (dtype.itemsize,), dtype)
        start = self._constants.scalar(_get_identity(combine, dtype), 1)
        fill = Statement("cast", (buffer.size // dtype.itemsize,), flat, [start], like.site)
        return self.build([fill], (buffer,))


def build_launches(groups: Sequence[FusedGroup], constants: ConstantPool) -> list[Step]:
    """Replace each list of statements by its launches."""
    users: Counter[Buffer] = Counter()
    for group in groups:
        ops = group if isinstance(group, list) else [group]
        users.update({r.buffer.owner for op in ops for r in (*get_writes(op), *get_reads(op))})
    builder, steps = _LaunchBuilder(constants), list[Step]()
    for group in groups:
        if isinstance(group, list):
            targets = {statement.target.buffer.owner for statement in group}
            live_out = {
                buffer for buffer in targets if buffer.kind is not BufferKind.SCRATCH or users[buffer] > 1
            }
            steps += builder.build(group, live_out)
        else:
            steps.append(group)
    return steps

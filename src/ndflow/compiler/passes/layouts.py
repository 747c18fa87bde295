"""Layout optimization: transposes an array for the intervals in which it is accessed with a large stride.

    a[:, 1] -= r * a[:, 0]              t = copy(a.T)
    a[:, 2] -= r * a[:, 0]       =>     t[1] -= r * t[0]; t[2] -= r * t[0]; ...
    ...                                 a.T[...] = t

Each use of an array has a cost in both layouts, and so has each transposition. The shortest path through
the uses determines where the layout changes.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.compiler.geometry import compose_access, count_elements, order_by_stride, squeeze_axes
from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Buffer,
    BufferKind,
    KernelOp,
    MemRef,
    Statement,
    allocate_scratch,
    exposes_inputs,
    get_reads,
    get_writes,
)
from ndflow.core.array import Shape
from ndflow.core.errors import Site
from ndflow.core.layout import dense_strides

#: The most memory that a plan spends on transposed copies.
MAX_BYTES = 32 << 20
_MIN_ELEMENTS = 1024
_MIN_ROW_LENGTH = 8
# Costs are in elements that are read or written with a stride.
_TRANSPOSE_COST = 1.5
_TRANSPOSED_ALLOCATION_COST = 0.5


class _BufferUse(NamedTuple):
    op_index: int
    #: The array must be in its original buffer between two uses whose epochs differ.
    epoch: int


def _get_nonunit_stride(shape: Shape, ref: MemRef) -> int:
    """Return the smallest stride of `ref`, or 0 if it can be traversed contiguously."""
    strides = [abs(a) for a, size in zip(ref.strides, shape, strict=True) if a and size >= _MIN_ROW_LENGTH]
    smallest = min(strides, default=0)
    is_packed = smallest <= ref.dtype.itemsize or ref.dtype.itemsize in ref.strides
    return 0 if is_packed else smallest


def _find_candidates(ops: Sequence[KernelOp]) -> dict[Buffer, int]:
    """Return the buffers that are often traversed along an outer axis, with the stride of that axis."""
    votes: Counter[tuple[Buffer, int]] = Counter()
    for op in ops:
        if isinstance(op, Statement) and op.shape:
            for ref in (op.target, *op.sources):
                full_view = ref.buffer.full_view
                if full_view and len(full_view.shape) > 1 and (stride := _get_nonunit_stride(op.shape, ref)):
                    votes[ref.buffer, stride] += math.prod(op.shape)
    chosen: dict[Buffer, int] = {}
    for (buffer, stride), count in votes.most_common():
        assert buffer.full_view is not None
        size = math.prod(buffer.full_view.shape)
        if count > _TRANSPOSE_COST * size and size >= _MIN_ELEMENTS and buffer.size <= MAX_BYTES:
            shape, (original,) = squeeze_axes(buffer.full_view.shape, [buffer.full_view.ref])
            if stride in original.strides and shape[original.strides.index(stride)] >= _MIN_ROW_LENGTH:
                chosen.setdefault(buffer, stride)
    return chosen


def _find_uses(
    ops: Sequence[KernelOp], buffers: dict[Buffer, int]
) -> tuple[dict[Buffer, list[_BufferUse]], bool]:
    """Return the uses of each of `buffers`, and whether `ops` contain control flow."""
    uses: dict[Buffer, list[_BufferUse]] = defaultdict(list)
    jump_count = exposure_count = 0
    for index, op in enumerate(ops):
        exposes = exposes_inputs(op)
        exposure_count += exposes
        for owner in {r.buffer.owner for r in (*get_reads(op), *get_writes(op))} & buffers.keys():
            epoch = jump_count + exposure_count * (owner.kind is BufferKind.INPUT)
            uses[owner].append(_BufferUse(index, epoch))
        exposure_count += exposes
        jump_count += type(op) in (BlockBegin, BlockEnd)
    return uses, jump_count > 0


class _TransposedBuffer:
    def __init__(self, buffer: Buffer, stride: int) -> None:
        assert buffer.full_view is not None
        self.buffer = buffer
        self.shape, (self.original,) = squeeze_axes(buffer.full_view.shape, [buffer.full_view.ref])
        inner = self.original.strides.index(stride)
        order = (*[axis for axis in order_by_stride(self.original.strides) if axis != inner], inner)
        strides = dense_strides(self.shape, self.original.dtype.itemsize, order)
        self.transposed = allocate_scratch(self.shape, self.original.dtype, strides)
        self._remapped: dict[tuple[Shape, MemRef], MemRef | None] = {}

    def remap(self, shape: Shape, ref: MemRef) -> MemRef | None:
        """Return the same elements in the transposed buffer, or None if they are not strided there."""
        if ref.buffer.owner is not self.buffer:
            return ref
        if (shape, ref) not in self._remapped:
            composed = compose_access(self.shape, (self.original, self.transposed), shape, ref)
            self._remapped[shape, ref] = composed and composed[1]  # type: ignore[assignment]
        return self._remapped[shape, ref]

    def copy_in(self, site: Site) -> Statement:
        return Statement("cast", self.shape, self.transposed, [self.original], site)

    def copy_out(self, statements: Sequence[Statement]) -> list[Statement]:
        """Return the copies that write the results of `statements` back to the original buffer."""
        written = {(s.shape, s.target): s.site for s in statements if s.target.buffer is self.buffer}
        # Another thread may be writing the elements of an input that the program does not write.
        if written and (self.buffer.kind is not BufferKind.INPUT or self._covers_buffer(written)):
            return [Statement("cast", self.shape, self.original, [self.transposed], statements[-1].site)]
        return [
            Statement("cast", shape, ref, [self.remap(shape, ref)], site)  # type: ignore[list-item]
            for (shape, ref), site in written.items()
        ]

    def _covers_buffer(self, parts: Iterable[tuple[Shape, MemRef]]) -> bool:
        itemsize = self.original.dtype.itemsize
        marks = np.zeros(self.buffer.size // itemsize, bool)
        for shape, (_, offset, strides, _) in parts:
            element_strides = [stride // itemsize for stride in strides]
            np.ndarray(shape, bool, marks, offset // itemsize, element_strides).fill(True)
        return bool(marks.all())

    def estimate_costs(self, op: KernelOp) -> tuple[float, float]:
        """Return the cost of `op` in the original layout and in the transposed one."""
        if not isinstance(op, Statement) or op.failure is not None or op.is_ordered:
            return 0, math.inf
        fixed = op.target if op.op == "reduce" else op.table
        if fixed is not None and fixed.buffer.owner is self.buffer:
            return 0, math.inf
        original_cost = transposed_cost = 0
        for ref in (op.target, *op.sources):
            if ref.buffer.owner is self.buffer:
                if (remapped := self.remap(op.shape, ref)) is None:
                    return 0, math.inf
                count = count_elements(op.shape, ref)
                is_strided = _get_nonunit_stride(op.shape, ref) > 0
                original_cost += count * is_strided
                # An access that is contiguous in the original layout is strided in the transposed one.
                transposed_cost += count * (
                    count > 1 and (not is_strided or _get_nonunit_stride(op.shape, remapped) > 0)
                )
        return original_cost, transposed_cost


def _choose_intervals(
    array: _TransposedBuffer, ops: Sequence[KernelOp], uses: list[_BufferUse], has_jumps: bool
) -> list[tuple[int, int]]:
    """Return the first and the last use of each transposed interval, as indices into `uses`."""
    size, kind = math.prod(array.shape), array.buffer.kind
    copy_in_cost = _TRANSPOSE_COST * size
    is_written = [any(r.buffer.owner is array.buffer for r in get_writes(ops[index])) for index, _ in uses]
    copy_out_cost = copy_in_cost if any(is_written[1:]) else 0
    # The shortest path so far that ends in each layout: its cost, and its intervals as a linked list.
    original: tuple[float, Any] = (0, ())
    transposed, start = (math.inf, original[1]), 0
    for use_index, (index, epoch) in enumerate(uses):
        if transposed[0] + copy_out_cost < original[0]:
            original = (transposed[0] + copy_out_cost, (transposed[1], start, use_index - 1))
        is_new = not use_index and not has_jumps and kind is not BufferKind.INPUT
        entry_cost = original[0] + (_TRANSPOSED_ALLOCATION_COST * size if is_new else copy_in_cost)
        if entry_cost < transposed[0] or epoch != uses[use_index - 1].epoch:
            transposed, start = (entry_cost, original[1]), use_index
        original_cost, transposed_cost = array.estimate_costs(ops[index])
        original = (original[0] + original_cost, original[1])
        transposed = (transposed[0] + transposed_cost, transposed[1])
    exit_cost = 0 if kind is BufferKind.SCRATCH and not has_jumps else copy_out_cost
    path = (transposed[1], start, len(uses) - 1) if transposed[0] + exit_cost < original[0] else original[1]
    intervals = []
    while path:
        path, first, last = path
        intervals.append((first, last))
    return intervals


def optimize_layouts(ops: list[KernelOp]) -> list[KernelOp]:
    candidates = _find_candidates(ops)
    if not candidates:
        return ops
    uses, has_jumps = _find_uses(ops, candidates)
    before: dict[int, list[Statement]] = defaultdict(list)
    after: dict[int, list[Statement]] = defaultdict(list)
    budget = MAX_BYTES
    for buffer, stride in candidates.items():
        if buffer.size > budget:
            continue
        array, buffer_uses, is_copied = _TransposedBuffer(buffer, stride), uses[buffer], False
        for first, last in _choose_intervals(array, ops, buffer_uses, has_jumps):
            statements: list[Any] = [ops[index] for index, _ in buffer_uses[first : last + 1]]
            if first or has_jumps or buffer.kind is BufferKind.INPUT:
                before[buffer_uses[first].op_index].append(array.copy_in(statements[0].site))
                is_copied = True
            if last + 1 < len(buffer_uses) or has_jumps or buffer.kind is not BufferKind.SCRATCH:
                after[buffer_uses[last].op_index] += array.copy_out(statements)
                is_copied = True
            for statement in statements:
                statement.replace_refs(functools.partial(array.remap, statement.shape))
        budget -= buffer.size * is_copied
    return [x for index, op in enumerate(ops) for x in (*before.get(index, ()), op, *after.get(index, ()))]

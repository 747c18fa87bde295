"""Double buffering: a stencil writes to a back buffer, so that no temporary has to be copied back.

    t = f(u); u[1:-1] = t               v[:1] = u[:1]; v[-1:] = u[-1:]; v[1:-1] = f(u)
    t = f(u); u[1:-1] = t        =>     u[1:-1] = f(v)

Each such write swaps the front and back buffers. Swaps come in pairs, with no op between them that needs
the array in its original buffer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ndflow.compiler.geometry import order_by_stride, permute_axes, squeeze_axes
from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Buffer,
    BufferKind,
    FusedGroup,
    MemRef,
    Statement,
    exposes_inputs,
    get_reads,
)
from ndflow.core.array import Shape

_MIN_ELEMENTS = 1024
#: The fraction of its buffer that the write must cover. The rest may have to be copied.
_MIN_COVERAGE = 0.7
_LAUNCH_COST = 64
#: With this many swaps, copying the whole array once costs less than compiling kernels for its boundary.
_MIN_SWAPS_FOR_FULL_COPY = 8
_IRREGULAR = ("reduce", "scatter", "recur")


def _is_large_block(write: Statement) -> bool:
    target, count = write.target, math.prod(write.shape)
    full_view = target.buffer.full_view
    return (
        count >= _MIN_ELEMENTS
        and full_view is not None
        and full_view.ref.dtype == target.dtype
        and count * target.dtype.itemsize >= _MIN_COVERAGE * target.buffer.size
        and all(stride > 0 and not stride % target.dtype.itemsize for stride in target.strides)
        and all(size >= 0 for _, size, _ in _find_gaps(write))
    )


def _find_gaps(write: Statement) -> Iterator[tuple[int, int, int]]:
    """For each axis of the write, innermost first: where its first gap starts, its bytes, and the axis."""
    reach = write.target.dtype.itemsize
    for axis in reversed(order_by_stride(write.target.strides)):
        stride = write.target.strides[axis]
        yield reach, stride - reach, axis
        reach += stride * (write.shape[axis] - 1)


def _copy_complement(write: Statement, source: Buffer) -> Iterator[Statement]:
    """Yield copies from `source` of all the elements of the target buffer that `write` does not cover."""
    target, itemsize = write.target, write.target.dtype.itemsize
    end = (
        target.offset + itemsize + sum(a * (n - 1) for a, n in zip(target.strides, write.shape, strict=True))
    )
    pieces: list[tuple[Shape, MemRef]] = [
        ((target.offset // itemsize,), target._replace(offset=0, strides=(itemsize,))),
        (((target.buffer.size - end) // itemsize,), target._replace(offset=end, strides=(itemsize,))),
    ]
    order = order_by_stride(target.strides)
    for start, size, axis in _find_gaps(write):
        (*outer, count), (ref,) = permute_axes(write.shape, [target], order[: order.index(axis) + 1])
        pieces.append(
            ((*outer, count - 1, size // itemsize), ref.shift(start).with_strides((*ref.strides, itemsize)))
        )
    for shape, ref in pieces:
        if 0 not in shape:
            shape, (ref,) = squeeze_axes(shape, [ref])
            yield Statement("cast", shape, ref, [ref._replace(buffer=source)], write.site)


def _can_fuse_by_swap(first: list[Statement], second: list[Statement]) -> bool:
    """Whether two groups could be one, if the last write of the second went to another buffer."""
    write = second[-1]
    if first[-1].shape != write.shape or not _is_large_block(write):
        return False
    if any(s.op in _IRREGULAR or s.failure is not None for s in (*first, *second)):
        return False
    buffer = write.target.buffer
    produced = {s.target.buffer.owner: s.target for s in first}
    read = {ref.buffer.owner for s in first for ref in get_reads(s)}
    later = [s.target.buffer.owner for s in second[:-1]]
    if buffer not in read or buffer in produced or any(b in read or b in produced for b in later):
        return False
    if len({s.target for s in first}) > len(produced):
        return False
    if any(s.table is not None and s.table.buffer.owner in produced for s in second):
        return False
    forwarded = [source for s in second for source in s.sources if source.buffer.owner in produced]
    return bool(forwarded) and all(source == produced[source.buffer.owner] for source in forwarded)


def _find_swaps(groups: Sequence[FusedGroup]) -> list[tuple[Buffer, list[int]]]:
    """For each interval in which a buffer may be swapped: the groups whose last write can swap it."""
    intervals: list[tuple[Buffer, list[int]]] = []
    current: dict[Buffer, list[int]] = {}
    latest = -1
    for index, group in enumerate(groups):
        members = group if isinstance(group, list) else [group]
        for op in members if current else ():
            if type(op) in (BlockBegin, BlockEnd):
                current.clear()
            elif exposes_inputs(op):
                current = {
                    buffer: swaps for buffer, swaps in current.items() if buffer.kind is not BufferKind.INPUT
                }
            if isinstance(op, Statement):
                pinned = [r for r in (op.target, *get_reads(op)) if r.buffer.kind is BufferKind.DYNAMIC_VIEW]
                pinned += [op.target] * (op.op in _IRREGULAR)
            else:
                pinned = [*op.reads, *op.writes]
            for ref in pinned:
                current.pop(ref.buffer.owner, None)
        previous = groups[index - 1] if index > latest + 1 else None
        if isinstance(group, list) and isinstance(previous, list) and _can_fuse_by_swap(previous, group):
            buffer, latest = group[-1].target.buffer, index
            reads = [ref for statement in (*previous, *group) for ref in get_reads(statement)]
            if any(ref.buffer.kind is BufferKind.DYNAMIC_VIEW for ref in reads):
                continue
            if buffer not in current:
                intervals.append((buffer, current.setdefault(buffer, [])))
            current[buffer].append(index)
    return intervals


class _DoubleBuffer:
    """An array whose current contents are in `front_buffer`."""

    def __init__(self, buffer: Buffer, swap_count: int) -> None:
        self._swap_count = swap_count
        self.front_buffer, self.back_buffer = buffer, Buffer(BufferKind.SCRATCH, buffer.size, buffer.dtype)
        #: The writes that the back buffer lacks; None while it is uninitialized.
        self.stale: dict[tuple[Shape, MemRef], None] | None = None

    def record_write(self, write: Statement) -> None:
        if self.stale is not None:
            self.stale[write.shape, write.target] = None

    def swap(self, write: Statement) -> list[Statement]:
        """Redirect `write` to the back buffer and swap. Return the copies that update the rest of it."""
        front_buffer, back_buffer, block = self.front_buffer, self.back_buffer, (write.shape, write.target)
        write.target = write.target._replace(buffer=back_buffer)
        copies = list(_copy_complement(write, front_buffer))
        if self.stale is None and self._swap_count >= _MIN_SWAPS_FOR_FULL_COPY:
            itemsize = write.target.dtype.itemsize
            everything = write.target._replace(offset=0, strides=(itemsize,))
            source = everything._replace(buffer=front_buffer)
            copies = [Statement("cast", (front_buffer.size // itemsize,), everything, [source], write.site)]
        elif self.stale is not None:
            exact = [
                Statement("cast", shape, ref._replace(buffer=back_buffer), [ref], write.site)
                for shape, ref in self.stale
                if (shape, ref) != block
            ]
            # Another thread may be writing the elements of an input that the program does not write.
            if back_buffer.kind is BufferKind.INPUT or _estimate_cost(exact) < _estimate_cost(copies):
                copies = exact
        self.front_buffer, self.back_buffer = back_buffer, front_buffer
        self.stale = {(write.shape, write.target): None}
        return copies


def _estimate_cost(copies: Sequence[Statement]) -> int:
    return sum([_LAUNCH_COST + math.prod(copy.shape) for copy in copies])


def double_buffer_stencils(groups: Sequence[FusedGroup]) -> Sequence[FusedGroup]:
    swaps_at: dict[int, _DoubleBuffer] = {}
    for buffer, swaps in _find_swaps(groups):
        swaps_at |= dict.fromkeys(swaps[: len(swaps) // 2 * 2], _DoubleBuffer(buffer, len(swaps)))
    if not swaps_at:
        return groups

    result: list[FusedGroup] = []
    latest: dict[Buffer, _DoubleBuffer] = {}

    def redirect(ref: MemRef) -> MemRef:
        double_buffer = latest.get(ref.buffer)
        return ref if double_buffer is None else ref._replace(buffer=double_buffer.front_buffer)

    for index, group in enumerate(groups):
        if not isinstance(group, list):
            result.append(group)
            continue
        swapped = swaps_at.get(index)
        if swapped is not None:
            latest[group[-1].target.buffer] = swapped
        for statement in group:
            double_buffer = latest.get(statement.target.buffer)
            statement.replace_refs(redirect)
            if double_buffer is not None and double_buffer is not swapped:
                double_buffer.record_write(statement)
        if swapped is not None:
            first: Any = result.pop()
            result += [[copy] for copy in swapped.swap(group[-1])]
            group = first + group
        result.append(group)
    return result

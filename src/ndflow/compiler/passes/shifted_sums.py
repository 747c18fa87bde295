"""Merges in-place additions to shifted slices of one buffer, which is the gradient of a stencil.

    g[2:] += t                  g[-2:] += t[-2:]; g[:2] += t[:2]
    g[:-2] += t        =>       g[2:-2] = g[2:-2] + t[:-2] + t[2:]

The interior box takes one pass over memory, and each term's boundary takes small launches. Each element
gets its terms in the original order. A term may be a multiple of `t`, and the first may be a fill.

The box is the intersection of the terms. Many terms on several axes leave many boundaries, so `t` is then
copied into a zero-padded buffer, and the box is as large as a term.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ndflow.compiler.geometry import allocate_like, order_by_stride, squeeze_axes
from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    BufferKind,
    ConstantPool,
    KernelOp,
    MemRef,
    Statement,
    get_reads,
    get_versions,
    get_writes,
)
from ndflow.compiler.passes.dead_stores import eliminate_dead_stores
from ndflow.core.array import Shape

_MIN_ELEMENTS = 8192
_MAX_TERMS = 16
_MIN_PADDED_TERMS = 4
#: The boundary may be at most this fraction of each axis.
_MAX_BOUNDARY_FRACTION = 0.125


def _delinearize(strides: Sequence[int], distance: int) -> list[int] | None:
    shift = [0] * len(strides)
    for axis in order_by_stride(strides):
        shift[axis] = round(distance / strides[axis])
        distance -= shift[axis] * strides[axis]
    return None if distance else shift


def _start_at(ref: MemRef, start: Sequence[int]) -> MemRef:
    return ref.shift(sum(index * stride for index, stride in zip(start, ref.strides, strict=True)))


def _find_shifts(terms: Sequence[Statement]) -> list[list[int]] | None:
    """Return the start index of each term, or None unless they are close together on one grid."""
    shape, first = terms[0].shape, terms[0].target
    shifts = [
        shift for term in terms if (shift := _delinearize(first.strides, term.target.offset - first.offset))
    ]
    if len(shifts) < len(terms):
        return None
    spreads = [max(offsets) - min(offsets) for offsets in zip(*shifts, strict=True)]
    # No row of one term may run into the next row of another.
    reach = first.dtype.itemsize
    for axis in reversed(order_by_stride(first.strides)):
        if first.strides[axis] < reach or spreads[axis] > shape[axis] * _MAX_BOUNDARY_FRACTION:
            return None
        reach = first.strides[axis] * (shape[axis] + spreads[axis])
    return shifts


class _SumMerger:
    def __init__(self, constants: ConstantPool) -> None:
        self._constants = constants
        #: Buffers whose padding is known to hold zeros.
        self.padded_buffers: dict[object, MemRef] = {}

    def _find_scaling(self, shape: Shape, ref: MemRef) -> Statement | None:
        """Return the definition of `ref` if it scales one array by constants and maps zero to zero."""
        buffer = ref.buffer
        if buffer.definition is None or buffer.version != 1:
            return None
        producer, versions = buffer.definition
        scalars = [self._constants.get_scalar(x) for x in producer.sources if not any(x.strides)]
        keeps_zeros = producer.op in ("negative", "zero_safe_multiply") or (
            producer.op == "multiply" and all(x is not None and np.isfinite(x) for x in scalars)
        )
        scales_one_array = keeps_zeros and len(scalars) + 1 == len(versions)
        if not scales_one_array or (producer.shape, producer.target) != (shape, ref):
            return None
        return producer if versions == get_versions(producer.sources) else None

    def find_origin(self, term: Statement) -> MemRef:
        """The array that a term adds a multiple of."""
        ref = term.sources[1]
        while (producer := self._find_scaling(term.shape, ref)) is not None:
            ref = next(source for source in producer.sources if any(source.strides))
        return ref

    def _restrict(
        self,
        statement: Statement,
        start: Sequence[int],
        shape: Shape,
        refs: list[MemRef],
        padded: dict[MemRef, MemRef],
    ) -> list[Statement]:
        """Restrict `statement`, and the statements that scale its sources, to a box of its elements.

        `refs` holds the new target, and optionally the new first source.
        """
        result = []
        for source in statement.sources[len(refs) - 1 :]:
            producer = self._find_scaling(statement.shape, source)
            if producer is None:
                refs.append(_start_at(padded.get(source, source), start))
            else:
                refs.append(allocate_like(shape, source.dtype, source.strides))
                result += self._restrict(producer, start, shape, refs[-1:], padded)
        shape, (target, *sources) = squeeze_axes(shape, refs)
        return [*result, Statement(statement.op, shape, target, sources, statement.site)]

    def _emit_boundary(
        self, term: Statement, start: Sequence[int], box: Shape, padded: dict[MemRef, MemRef]
    ) -> Iterator[Statement]:
        """The term outside a box, as slabs that do not overlap."""
        low = [max(i, 0) for i in start]
        inner = [min(a + n, size) - b for a, n, size, b in zip(start, box, term.shape, low, strict=True)]
        for axis, size in enumerate(term.shape):
            for first, last in ((0, low[axis]), (low[axis] + inner[axis], size)):
                if first < last:
                    corner = (*low[:axis], first, *(0,) * (len(box) - axis - 1))
                    shape = (*inner[:axis], last - first, *term.shape[axis + 1 :])
                    yield from self._restrict(term, corner, shape, [_start_at(term.target, corner)], padded)

    def _pad_origin(self, term: Statement, widths: Shape) -> tuple[MemRef, list[Statement]]:
        """Return a zero-padded copy of the origin of `term`, and the statements that produce it."""
        key, statements = (term.shape, widths, term.target.strides, term.target.dtype), []
        if key not in self.padded_buffers:
            shape = tuple([size + 2 * width for size, width in zip(term.shape, widths, strict=True)])
            padded = allocate_like(shape, term.target.dtype, term.target.strides)
            zero = self._constants.scalar(padded.dtype.type(0), len(shape))
            statements.append(Statement("cast", shape, padded, [zero], term.site))
            self.padded_buffers[key] = _start_at(padded, widths)
        interior = self.padded_buffers[key]
        statements.append(Statement("cast", term.shape, interior, [self.find_origin(term)], term.site))
        return interior, statements

    def merge(self, terms: list[Statement]) -> Sequence[Statement]:
        shifts = _find_shifts(terms) if len(terms) > 1 else None
        if shifts is None:
            return terms
        shape, first, by_axis = terms[0].shape, terms[0].target, list(zip(*shifts, strict=True))
        origins = {self.find_origin(term) for term in terms if not term.is_fill}
        result: list[Statement] = []
        padded: dict[MemRef, MemRef] = {}
        if len(shape) > 1 and len(terms) >= _MIN_PADDED_TERMS and len(origins) == 1:
            # Any box but a term's own may hold elements of an input that the program does not write.
            is_fixed = terms[0].is_fill or first.buffer.owner.kind is BufferKind.INPUT
            corner = shifts[0] if is_fixed else [statistics.median_low(offsets) for offsets in by_axis]
            widths = tuple(
                max(abs(i - base) for i in axis) for axis, base in zip(by_axis, corner, strict=True)
            )
            box, (padded[origins.pop()], result) = shape, self._pad_origin(terms[-1], widths)
        else:
            corner = [max(offsets) for offsets in by_axis]
            box = tuple(size - max(axis) + min(axis) for size, axis in zip(shape, by_axis, strict=True))
        starts = [[base - offset for base, offset in zip(corner, shift, strict=True)] for shift in shifts]
        total = interior = _start_at(first, corner)
        for term, start in zip(terms, starts, strict=True):
            if term.is_fill:
                total = term.sources[0]
                continue
            target = interior if term is terms[-1] else allocate_like(box, first.dtype, first.strides)
            result += self._restrict(term, start, box, [target, total], padded)
            total = target
        # The boundaries read the padded copy too, so that the origin need not be materialized.
        for term, start in zip(terms, starts, strict=True):
            result += self._emit_boundary(term, start, box, padded)
        return result


def merge_shifted_sums(ops: Sequence[KernelOp], constants: ConstantPool) -> list[KernelOp]:
    merger = _SumMerger(constants)
    candidates = {
        op
        for op in ops
        if isinstance(op, Statement)
        and op.op == "add"
        and op.sources[0] == op.target
        and math.prod(op.shape) >= _MIN_ELEMENTS
        and not op.covers_buffer
        and op.target.buffer.owner not in (op.sources[1].buffer.owner, merger.find_origin(op).buffer.owner)
    }
    if not candidates:
        return list(ops)
    readers = Counter(ref.buffer for op in ops for ref in get_reads(op))
    # A term that nothing else reads is better left to fuse with what computes it.
    terms = {op for op in candidates if readers[merger.find_origin(op).buffer] > 1}
    result: list[KernelOp] = []
    pending: list[Statement] = []
    for op in ops:
        term = op if isinstance(op, Statement) and op in terms else None
        if pending and not (_can_merge(pending, term) if term else _can_hoist(pending, op)):
            result += merger.merge(pending)
            pending = []
        if type(op) in (BlockBegin, BlockEnd):
            merger.padded_buffers.clear()
        if term is None:
            result.append(op)
            continue
        last = result[-1] if result and not pending else None
        if isinstance(last, Statement) and last.is_fill and _can_merge([last], term):
            pending.append(last)
            result.pop()
        pending.append(term)
    return eliminate_dead_stores([*result, *merger.merge(pending)])


def _can_merge(pending: list[Statement], term: Statement) -> bool:
    first, target = pending[0].target, term.target
    return (
        len(pending) < _MAX_TERMS
        and term.shape == pending[0].shape
        and target._replace(offset=first.offset) == first
    )


def _can_hoist(pending: list[Statement], op: KernelOp) -> bool:
    """Whether `op` can run before the `pending` additions."""
    if not isinstance(op, Statement) or op.failure is not None:
        return False
    used = {ref.buffer.owner for term in pending for ref in (term.target, *term.sources)}
    reads_total = any(ref.buffer.owner is pending[0].target.buffer.owner for ref in get_reads(op))
    return not reads_total and used.isdisjoint(ref.buffer.owner for ref in get_writes(op))

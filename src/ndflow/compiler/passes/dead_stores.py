"""Dead-store elimination: removes ops whose results are never read, by a backward liveness analysis.

t = exp(x)
g[1:] = 0
g[1:] = x     =>     g[1:] = x
"""

from __future__ import annotations

from collections.abc import Sequence

from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Buffer,
    BufferKind,
    KernelOp,
    MemRef,
    Statement,
    get_reads,
)
from ndflow.core.array import Shape


def _find_block_reads(ops: Sequence[KernelOp]) -> dict[BlockBegin, set[Buffer]]:
    reads: dict[BlockBegin, set[Buffer]] = {}
    open_blocks: list[set[Buffer]] = []
    for op in ops:
        if type(op) is BlockBegin:
            open_blocks.append(reads.setdefault(op, set()))
        if open_blocks:
            open_blocks[-1].update(ref.buffer.owner for ref in get_reads(op))
        if type(op) is BlockEnd:
            inner = open_blocks.pop()
            if open_blocks:
                open_blocks[-1] |= inner
    return reads


def eliminate_dead_stores(ops: Sequence[KernelOp]) -> list[KernelOp]:
    block_reads = _find_block_reads(ops)
    live: set[Buffer] = set()
    #: For each buffer, a ref that is written before anything reads the buffer again.
    overwritten: dict[Buffer, tuple[MemRef, Shape]] = {}
    live_after_blocks: list[set[Buffer]] = []
    kept = []
    for op in reversed(ops):
        if isinstance(op, Statement):
            owner = op.target.buffer.owner
            if op.failure is None:
                if owner.kind is BufferKind.SCRATCH and owner not in live:
                    continue
                if op.op != "scatter" and overwritten.get(owner) == (op.target, op.shape):
                    continue
            if not op.is_ordered:
                overwritten[owner] = (op.target, op.shape)
                if op.covers_buffer:
                    live.discard(owner)
        else:
            is_live = any(
                r.buffer.owner.kind is not BufferKind.SCRATCH or r.buffer.owner in live for r in op.writes
            )
            if not (is_live or op.has_effect):
                continue
            if type(op) is BlockEnd:
                live_after_blocks.append(set(live))
                if op.begin.repeats:
                    # The next iteration reads these, but recomputes the body's own temporaries.
                    live |= {
                        buffer for buffer in block_reads[op.begin] if buffer.created_at < op.begin.created_at
                    }
            elif type(op) is BlockBegin:
                live |= live_after_blocks.pop()
        # A store before an error or a jump must be observable after it.
        if op.failure is not None or (not isinstance(op, Statement) and op.has_effect):
            overwritten.clear()
        for ref in get_reads(op):
            live.add(ref.buffer.owner)
            overwritten.pop(ref.buffer.owner, None)
        kept.append(op)
    kept.reverse()
    return kept

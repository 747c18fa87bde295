"""Sinks a fill that follows a copy of the same memory, which is how the gradient of a write starts.

    t = copy(g[1:]); g[1:] = 0              u = multiply(g[1:], x)
    u = multiply(t, x)              =>      g[1:] = add(0, u)
    g[1:] = add(g[1:], u)

Until the fill, readers of the copy can read its source. The copy is a dead store if no reader remains.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ndflow.compiler.geometry import find_copy_source
from ndflow.compiler.kernel_ir import Buffer, BufferKind, KernelOp, Statement, get_reads

_MAX_PENDING = 4


class _PendingFill(NamedTuple):
    copy: Statement
    fill: Statement

    def try_hoist(self, statement: Statement) -> bool:
        """Rewrite `statement` to run before the fill, and return whether that is possible."""
        fill, copy_buffer = self.fill, self.copy.target.buffer
        owner, shape = fill.target.buffer.owner, statement.shape
        if statement.is_ordered or statement.target.buffer.owner is copy_buffer:
            return False
        aliases = [r for r in (statement.target, *get_reads(statement)) if r.buffer.owner is owner]
        if aliases and not (self.is_overwritten_by(statement) and all(r == fill.target for r in aliases)):
            return False
        sources = []
        for source in statement.sources:
            if source.buffer.owner is owner:
                source = fill.sources[0]
            elif source.buffer is copy_buffer:
                found = find_copy_source(self.copy, shape, source)
                source = found if not aliases or found == fill.target else source
            sources.append(source)
        if sources != statement.sources:
            statement.sources, statement.target.buffer.owner.definition = sources, None
        return True

    def is_overwritten_by(self, statement: Statement) -> bool:
        is_plain = statement.op != "reduce" and statement.table is None
        return is_plain and (statement.shape, statement.target) == (self.fill.shape, self.fill.target)


def _fills_copy_source(copy: KernelOp, fill: Statement) -> bool:
    return (
        fill.is_fill
        and isinstance(copy, Statement)
        and copy.is_copy
        and (copy.shape, copy.sources[0]) == (fill.shape, fill.target)
        and copy.target.buffer.kind is BufferKind.SCRATCH
        and copy.target.buffer is not fill.target.buffer.owner
    )


def sink_fills(ops: Sequence[KernelOp]) -> list[KernelOp]:
    result: list[KernelOp] = []
    pending: dict[Buffer, _PendingFill] = {}
    for op in ops:
        if not isinstance(op, Statement) or op.failure is not None:
            result += [entry.fill for entry in pending.values()]
            pending.clear()
            result.append(op)
            continue
        copy = result[-1] if result and _fills_copy_source(result[-1], op) else None
        for owner, entry in list(pending.items()):
            if not entry.try_hoist(op):
                result.append(pending.pop(owner).fill)
            elif entry.is_overwritten_by(op):
                del pending[owner]
        if isinstance(copy, Statement) and copy is result[-1] and len(pending) < _MAX_PENDING:
            pending[op.target.buffer.owner] = _PendingFill(copy, op)
        else:
            result.append(op)
    return [*result, *[entry.fill for entry in pending.values()]]

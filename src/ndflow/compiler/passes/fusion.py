"""Loop fusion: partitions statements into groups, each of which becomes one loop nest.

    t = multiply(a, b)
    u = exp(t)            =>     group: s = reduce(exp(multiply(a, b)))
    s = reduce(u)

The pass runs backwards. A statement sinks into the first group that reads its result (vertical fusion) or
has the same loops (horizontal fusion), unless an op in between writes its sources, or the group would get a
loop-carried dependence. A write to part of a buffer ends a group, so each iteration of an unrolled loop
gets the same kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndflow.compiler.geometry import compose_access, has_conflict, is_dense
from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Buffer,
    BufferKind,
    FusedGroup,
    KernelOp,
    MemRef,
    Statement,
    get_reads,
    get_writes,
)

#: Past this size a group ends where its last statement recurs, so that the pieces of a long unrolled loop
#: are identical. Past three times this size it ends anywhere.
_TARGET_GROUP_SIZE = 40
#: Independent statements share loops only if these are long, and the statements are near each other.
_MIN_SIBLING_ELEMENTS = 2048
_MAX_SIBLING_DISTANCE = 64
_LARGE_BYTES = 1 << 15
#: Cheaper to run unvectorized in a serial loop than to store and reload.
_CHEAP_SCALAR_OPS = {"check", "add", "subtract", "multiply", "cast"}


class _Group:
    """Statements that share their loops, last first, or one step that fuses with nothing."""

    def __init__(self, position: float, last: KernelOp) -> None:
        self.position = position
        self.step = None if isinstance(last, Statement) else last
        self.statements: list[Statement] = []
        self.reads: dict[Buffer, list[MemRef | None]] = {}
        #: None stands for anywhere in the buffer.
        self.writes: dict[Buffer, list[MemRef | None]] = {}
        self.reduced: tuple[bool, ...] | None = None
        self.is_serial = False
        self.is_closed = self.step is not None
        if isinstance(last, Statement):
            self.shape = last.shape
            self.is_closed, self.is_serial = last.op == "recur", last.serial
            self.add(last)

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)
        target, op = statement.target, statement.op
        for source in statement.sources:
            self.reads.setdefault(source.buffer.owner, []).append(source)
        if statement.table is not None:
            self.reads.setdefault(statement.table.buffer.owner, []).append(None)
        self.writes.setdefault(target.buffer.owner, []).append(
            None if op in ("scatter", "reduce") else target
        )
        if op == "reduce":
            self.reduced = _get_reduced_axes(statement)

    def uses(self, buffer: Buffer) -> bool:
        return buffer in self.reads or buffer in self.writes

    def conflicts(
        self, buffer: Buffer, access: MemRef | None, others: dict[Buffer, list[MemRef | None]]
    ) -> bool:
        return any(
            access is None or other is None or has_conflict(self.shape, other, access)
            for other in others.get(buffer, ())
        )

    def overwrites_sources(self, statement: Statement) -> bool:
        writes = self.writes
        for source in statement.sources:
            if source.buffer.owner in writes and self.conflicts(source.buffer.owner, source, writes):
                return True
        return statement.table is not None and statement.table.buffer.owner in writes


def _get_reduced_axes(statement: Statement) -> tuple[bool, ...]:
    return tuple([not stride for stride in statement.target.strides])


def _get_innermost_axis(statement: Statement) -> int:
    steps = zip(statement.sources[0].strides, statement.shape, strict=True)
    distances = [abs(stride) if stride and size > 1 else math.inf for stride, size in steps]
    return distances.index(min(distances)) if distances else 0


def _extends_lifetimes(statement: Statement) -> bool:
    """Whether sinking `statement` keeps more than one large temporary live."""
    buffers = {source.buffer.owner for source in statement.sources}
    return sum(buffer.kind is BufferKind.SCRATCH and buffer.size >= _LARGE_BYTES for buffer in buffers) > 1


def _reindex_producer(statement: Statement, group: _Group) -> Statement | None:
    """Return `statement` in the loops of `group`, if that reads each element of its result once."""
    access = group.reads.get(statement.target.buffer.owner, (None,))[0]
    if access is None:
        return None
    if access == statement.target and group.shape == statement.shape:
        return statement
    if math.prod(group.shape) != math.prod(statement.shape) or not is_dense(group.shape, access):
        return None
    composed = compose_access(statement.shape, [statement.target, *get_reads(statement)], group.shape, access)
    if composed is None:
        return None
    table = statement.table and composed.pop()
    return Statement(
        statement.op, group.shape, composed[0], composed[1:], statement.site, "", table, statement.failure
    )


class _Fuser:
    def __init__(self) -> None:
        self.groups: list[_Group] = []
        self.position = 0
        self.next_use: dict[Buffer, _Group] = {}
        self.next_write: dict[Buffer, _Group] = {}
        self.latest_by_shape: dict[tuple[int, ...], _Group] = {}
        # No op crosses a jump, and errors keep their order with the writes that the caller can observe.
        self.next_jump = self.next_failure = self.next_visible_write = math.inf

    def _find_sink_limit(self, statement: Statement) -> float:
        """The last position that the statement can sink to."""
        target = statement.target.buffer.owner
        limit, next_write = self.next_jump, self.next_write
        if (user := self.next_use.get(target)) is not None and user.position < limit:
            limit = user.position
        for ref in get_reads(statement):
            if (writer := next_write.get(ref.buffer.owner)) is not None and writer.position < limit:
                limit = writer.position
        if statement.failure is not None:
            limit = min(limit, self.next_visible_write - 0.1, self.next_failure)
        return min(limit, self.next_failure - 0.1) if target.kind is BufferKind.INPUT else limit

    def _accepts(self, group: _Group, statement: Statement) -> bool:
        if group.is_closed or group.position > self._find_sink_limit(statement):
            return False
        if group.is_serial and statement.op not in _CHEAP_SCALAR_OPS:
            return False
        if group.position - self.position > _MAX_SIBLING_DISTANCE and _extends_lifetimes(statement):
            return False
        size, last = len(group.statements), group.statements[0]
        if size < _TARGET_GROUP_SIZE:
            return True
        return size < 3 * _TARGET_GROUP_SIZE and (last.op, last.site) != (statement.op, statement.site)

    def _find_consumer(self, statement: Statement) -> tuple[_Group, Statement] | None:
        owner = statement.target.buffer.owner
        group = self.next_use.get(owner)
        if group is None or statement.op == "reduce" or not self._accepts(group, statement):
            return None
        reindexed = _reindex_producer(statement, group)
        if reindexed is None or group.conflicts(owner, reindexed.target, group.reads):
            return None
        if owner in group.writes and group.conflicts(owner, reindexed.target, group.writes):
            return None
        if group.overwrites_sources(reindexed):
            return self._find_consumer(statement) if self._split_off_last(group, reindexed) else None
        return group, reindexed

    def _split_off_last(self, group: _Group, statement: Statement) -> bool:
        """Give a stencil's store its own group, so that all of its arithmetic can fuse in `group`."""
        last, *rest = group.statements
        written = last.target.buffer.owner
        if not rest or len(group.writes[written]) > 1:
            return False
        if any(
            r.buffer.owner in group.writes and r.buffer.owner is not written for r in get_reads(statement)
        ):
            return False
        store_group = _Group(group.position, last)
        self.groups.append(store_group)
        group.__init__(group.position - 0.01, rest[0])  # type: ignore[misc]
        for member in rest[1:]:
            group.add(member)
        for buffer in (*store_group.reads, written):
            if self.next_use.get(buffer) is group and not group.uses(buffer):
                self.next_use[buffer] = store_group
        if self.next_write.get(written) is group:
            self.next_write[written] = store_group
        self._record_uses(group, *rest)
        return True

    def _find_sibling(self, statement: Statement) -> tuple[_Group, Statement] | None:
        group = self.latest_by_shape.get(statement.shape)
        if group is None or group.position - self.position > _MAX_SIBLING_DISTANCE:
            return None
        if math.prod(statement.shape) < _MIN_SIBLING_ELEMENTS or group.uses(statement.target.buffer.owner):
            return None
        if group.statements[0].op == "scatter" or not self._accepts(group, statement):
            return None
        if statement.op == "reduce" and group.reduced is not None:
            # `a @ x` and `y @ a` reduce the same axis of their terms, but along different matrix axes.
            other = next(member for member in group.statements if member.op == "reduce")
            is_parallel = _get_innermost_axis(other) == _get_innermost_axis(statement)
            is_profitable = group.reduced == _get_reduced_axes(statement) and is_parallel
        else:
            is_profitable = any(
                0 not in source.strides and source in group.reads.get(source.buffer.owner, ())
                for source in statement.sources
            )
        return (group, statement) if is_profitable and not group.overwrites_sources(statement) else None

    def _record_uses(self, group: _Group, *members: KernelOp) -> None:
        position, next_use, next_write = group.position, self.next_use, self.next_write
        for op in members:
            for ref in get_reads(op):
                owner = ref.buffer.owner
                if owner not in next_use or next_use[owner].position > position:
                    next_use[owner] = group
            for ref in get_writes(op):
                owner = ref.buffer.owner
                next_use[owner] = next_write[owner] = group
                if owner.kind is BufferKind.INPUT:
                    self.next_visible_write = min(self.next_visible_write, position)
            if op.failure is not None or (group.step is not None and group.step.has_effect):
                self.next_failure = min(self.next_failure, position)

    def assign_group(self, position: int, op: KernelOp) -> None:
        self.position, found = position, None
        if isinstance(op, Statement) and not op.is_ordered and op.covers_buffer:
            found = self._find_consumer(op) or self._find_sibling(op)
        if found is not None:
            group, op = found
            group.add(op)
        else:
            group = _Group(position, op)
            self.groups.append(group)
            if isinstance(op, Statement):
                self.latest_by_shape[op.shape] = group
            elif isinstance(op, (BlockBegin, BlockEnd)):
                self.next_jump = position
        self._record_uses(group, op)


def fuse_statements(ops: Sequence[KernelOp]) -> list[FusedGroup]:
    """Return the groups of statements and the other steps, in execution order."""
    fuser = _Fuser()
    for position in range(len(ops) - 1, -1, -1):
        fuser.assign_group(position, ops[position])
    fuser.groups.sort(key=lambda group: group.position)
    return [group.step or group.statements[::-1] for group in fuser.groups]

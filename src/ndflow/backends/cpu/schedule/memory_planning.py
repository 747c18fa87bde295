"""Gives each scratch buffer an offset in one arena. Buffers that are never live together share bytes."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Sequence

from ndflow.compiler.kernel_ir import BlockBegin, BlockEnd, Buffer, BufferKind, Step

_ALIGNMENT = 64
_SCALAR_BYTES = 16


def _find_lifetimes(steps: Sequence[Step], kind: BufferKind) -> dict[Buffer, list[int]]:
    """The first and the last step that need each buffer."""
    lifetimes: dict[Buffer, list[int]] = {}
    blocks: list[tuple[int, set[Buffer]]] = []
    for index, step in enumerate(steps):
        if type(step) is BlockBegin:
            blocks.append((index, set()))
        for ref in (*step.reads, *step.writes):
            owner = ref.buffer.owner
            if owner.kind is kind:
                lifetimes.setdefault(owner, [index, index])[1] = index
                if blocks:
                    blocks[-1][1].add(owner)
        if type(step) is BlockEnd:
            start, used = blocks.pop()
            for owner in used:
                # A buffer that is not local to the block is live through every iteration.
                if owner.created_at < step.begin.created_at:
                    lifetimes[owner] = [min(lifetimes[owner][0], start), index]
            if blocks:
                blocks[-1][1].update(used)
    return lifetimes


class _Arena:
    def __init__(self, start: int) -> None:
        self.end = start
        self._gaps: list[tuple[int, int]] = []  # (start, end), in order

    def allocate(self, size: int) -> int:
        gaps = self._gaps
        fitting = [(end - start, index) for index, (start, end) in enumerate(gaps) if end - start >= size]
        if fitting:
            gap_size, index = min(fitting)
            start, end = gaps[index]
            gaps[index : index + 1] = [(start + size, end)] if gap_size > size else []
            return start
        start = gaps.pop()[0] if gaps and gaps[-1][1] == self.end else self.end
        self.end = start + size
        return start

    def free(self, start: int, size: int) -> None:
        gaps, end = self._gaps, start + size
        index = bisect.bisect(gaps, (start, end))
        if index < len(gaps) and gaps[index][0] == end:
            end = gaps.pop(index)[1]
        if index and gaps[index - 1][1] == start:
            index -= 1
            start = gaps.pop(index)[0]
        gaps.insert(index, (start, end))


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def assign_offsets(steps: Sequence[Step], kind: BufferKind = BufferKind.SCRATCH) -> tuple[int, int]:
    """Returns the size of the arena in bytes, and the number of buffers in it."""
    lifetimes = _find_lifetimes(steps, kind)
    events = [(2 * first, buffer) for buffer, (first, _) in lifetimes.items()]
    events += [(2 * last + 1, buffer) for buffer, (_, last) in lifetimes.items()]
    events.sort(key=operator.itemgetter(0))

    # Scalars would fragment the arena, so they get fixed-size entries at its start.
    scalar_count, free_offsets = 0, list[int]()
    for time, buffer in events:
        if buffer.size > _SCALAR_BYTES:
            continue
        if time % 2:
            free_offsets.append(buffer.offset)
        else:
            buffer.offset, scalar_count = (
                (free_offsets.pop(), scalar_count)
                if free_offsets
                else (scalar_count * _SCALAR_BYTES, scalar_count + 1)
            )

    arena = _Arena(_round_up(scalar_count * _SCALAR_BYTES, _ALIGNMENT))
    for time, buffer in events:
        if buffer.size <= _SCALAR_BYTES:
            continue
        if time % 2:
            arena.free(buffer.offset, _round_up(buffer.size, _ALIGNMENT))
        else:
            buffer.offset = arena.allocate(_round_up(buffer.size, _ALIGNMENT))
    return arena.end, len(lifetimes)

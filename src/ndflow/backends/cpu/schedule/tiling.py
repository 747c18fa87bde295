"""Loop tiling across launches: runs them one tile of rows at a time, where no row depends on another.

    top = max(x, rows)               for each tile of rows, on any thread:
    e = exp(x - top)         =>          top = ...; e = ...; y = ...
    y = e / sum(e, rows)

A tile stays in cache from launch to launch, threads synchronize only once, and a temporary that nothing
else uses shrinks to the size of a tile. A row is any index of the launches' outermost loop, so a sweep of
many small launches along another axis runs in parallel too. A reduction over the rows accumulates partial
results, which are initialized before the tiled loop and combined after it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ndflow.backends.cpu.schedule.memory_planning import assign_offsets
from ndflow.compiler.kernel_ir import Buffer, BufferKind, Launch, MemRef, Step
from ndflow.core.array import Shape

_MIN_ROWS = 4
_TILE_BYTES = 1 << 18
_LANES = 16
_MIN_NANOSECONDS = 8000
_MIN_TILE_NANOSECONDS = 150
#: The runtime checks for signals only between steps.
_MAX_NANOSECONDS = 1e8
#: A group of up to this many launches is planned again when the next one has fewer, longer rows.
_MAX_REPLANNED = 16


class _Footprint(NamedTuple):
    """The bytes of one buffer that row 0 touches. Row `i` touches the same, `i * stride` further on."""

    stride: int
    low: int
    high: int
    #: Divides the distance between any two of the pieces, each of which fits within one stride; else 1.
    period: int
    start: int
    is_written: bool

    @property
    def is_slab(self) -> bool:
        return self.high - self.low <= self.stride

    def has_disjoint_rows(self, rows: int) -> bool:
        return self.stride > 0 and (self.is_slab or self.period >= rows * self.stride)

    def union(self, other: _Footprint) -> _Footprint:
        return _Footprint(
            self.stride if self.stride == other.stride else 0,
            min(self.low, other.low),
            max(self.high, other.high),
            math.gcd(self.period, other.period, self.start - other.start),
            self.start,
            self.is_written or other.is_written,
        )


def _compute_footprint(ref: MemRef, shape: Shape, rows: int, is_written: bool) -> _Footprint:
    indices_per_row = shape[0] // rows
    stride = ref.strides[0] * indices_per_row
    low = high = ref.offset
    period, piece = 0, ref.dtype.itemsize
    for size, step in zip((indices_per_row, *shape[1:]), ref.strides, strict=True):
        reach = step * (size - 1)
        low, high = low + min(reach, 0), high + max(reach, 0)
        if 0 <= step < stride:
            piece += reach
        elif reach:
            period = math.gcd(period, step)
    return _Footprint(
        stride, low, high + ref.dtype.itemsize, period if piece <= stride else 1, ref.offset, is_written
    )


class _TileGroup:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        #: The most chunks that its partial results have room for.
        self.chunks = rows
        #: The buffers that wait for partial results to be combined.
        self.pending_results: set[Buffer] = set()
        self.launches: list[Launch] = []
        self.footprints: dict[Buffer, _Footprint] = {}
        self.cost = 0.0

    def try_add(self, launch: Launch) -> bool:
        if launch.shapes[0][0] % self.rows or self.cost > _MAX_NANOSECONDS:
            return False
        changed: dict[Buffer, _Footprint] = {}
        refs = (*launch.reads, *launch.writes)
        partials = [ref.buffer for start in launch.prologue for ref in start.writes]
        for index, (ref, shape) in enumerate(zip(refs, launch.shapes, strict=True)):
            buffer = ref.buffer
            if buffer.owner in self.pending_results:
                return False
            if buffer.kind is BufferKind.CONSTANTS or buffer.kind is BufferKind.IOTA or buffer in partials:
                continue
            footprint = _compute_footprint(ref, shape, self.rows, index >= len(launch.reads))
            if (earlier := changed.get(buffer) or self.footprints.get(buffer)) is not None:
                footprint = earlier.union(footprint)
            if buffer.kind is BufferKind.DYNAMIC_VIEW or (
                footprint.is_written and not footprint.has_disjoint_rows(self.rows)
            ):
                return False
            changed[buffer] = footprint
        self.footprints.update(changed)
        self.launches.append(launch)
        self.cost += launch.cost
        if partials:
            self.chunks = min(self.chunks, math.ceil(launch.extent / launch.chunk))
            self.pending_results.update(
                ref.buffer.owner for member in launch.epilogue for ref in member.writes
            )
        return True

    def extend(self, launch: Launch) -> _TileGroup | None:
        if self.try_add(launch):
            return self
        rows = math.gcd(self.rows, launch.shapes[0][0])
        if rows == self.rows or rows < _MIN_ROWS or len(self.launches) > _MAX_REPLANNED:
            return None
        coarser = _TileGroup(rows)
        return coarser if all(map(coarser.try_add, (*self.launches, launch))) else None

    def _get_iteration_ratio(self, launch: Launch) -> tuple[int, int]:
        """Return a number of the kernel's outermost iterations, and the number of rows that they cover."""
        count, per = launch.iteration_ratio
        return launch.shapes[0][0] // self.rows * count, per

    def _choose_tile_rows(self) -> int:
        multiple = math.lcm(
            *{per // math.gcd(count, per) for count, per in map(self._get_iteration_ratio, self.launches)}
        )
        if (
            multiple == 1
            and self.rows >= 4 * _LANES
            and any(item.shapes[0] == (self.rows,) for item in self.launches)
        ):
            multiple = _LANES
        widths = [
            min(item.stride, item.high - item.low) for item in self.footprints.values() if item.stride > 0
        ]
        # In a long group few of the buffers are live at any one time.
        width = sum(sorted(widths)[-6:])
        min_rows = _MIN_TILE_NANOSECONDS * len(self.launches) * self.rows / self.cost
        tile_count = math.ceil(self.rows / max(min_rows, _TILE_BYTES / width, 1))
        if tile_count == 1 and min_rows <= self.rows / 2:
            tile_count = 2
        tile_count += tile_count % 2 * (tile_count > 1)
        return math.ceil(self.rows / tile_count / multiple) * multiple

    def build_steps(self, end: int, uses: dict[Buffer, list[int]]) -> Sequence[Step]:
        """Return a tiled loop if that is profitable, or else the launches. They end before step `end`."""
        is_profitable = len(self.launches) > 1 and self.cost >= _MIN_NANOSECONDS
        tile_rows = self._choose_tile_rows() if is_profitable else self.rows
        if tile_rows >= self.rows:
            return [member for launch in self.launches for member in _expand_launch(launch)]
        tile_buffers = {
            buffer: footprint.stride
            for buffer, footprint in self.footprints.items()
            if buffer.kind is BufferKind.SCRATCH
            and end - len(self.launches) <= uses[buffer][0]
            and uses[buffer][1] < end
            and 0 <= footprint.low < footprint.high <= footprint.stride
        }
        for buffer, stride in tile_buffers.items():
            buffer.kind, buffer.size = BufferKind.TILE_LOCAL, tile_rows * stride
        tile_bytes, _ = assign_offsets(self.launches, BufferKind.TILE_LOCAL)
        return [
            *[member for launch in self.launches for member in launch.prologue],
            TiledLoop(
                [ref for launch in self.launches for ref in launch.reads],
                [ref for launch in self.launches for ref in launch.writes],
                cost=self.cost,
                launches=[(launch, *self._get_iteration_ratio(launch)) for launch in self.launches],
                rows=self.rows,
                tile_rows=tile_rows,
                chunk=tile_rows * math.ceil(self.rows / tile_rows / self.chunks),
                tile_buffers=tile_buffers,
                tile_bytes=tile_bytes,
            ),
            *[member for launch in self.launches for member in launch.epilogue],
        ]


def _expand_launch(step: Step) -> Sequence[Step]:
    return (*step.prologue, step, *step.epilogue) if type(step) is Launch and step.epilogue else (step,)


def tile_launches(steps: Sequence[Step]) -> list[Step]:
    uses: dict[Buffer, list[int]] = {}
    for index, step in enumerate(steps):
        for member in _expand_launch(step):
            for ref in (*member.reads, *member.writes):
                uses.setdefault(ref.buffer.owner, [index, index])[1] = index
    result: list[Step] = []
    group: _TileGroup | None = None
    for index, step in enumerate(steps):
        launch = step if type(step) is Launch and step.shapes and step.shapes[0][0] >= _MIN_ROWS else None
        if group and launch and (extended_group := group.extend(launch)):
            group = extended_group
            continue
        if group:
            result += group.build_steps(index, uses)
        group = _TileGroup(launch.shapes[0][0]) if launch else None
        if not (group and launch and group.try_add(launch)):
            group = None
            result += _expand_launch(step)
    return [*result, *group.build_steps(len(steps), uses)] if group else result


@dataclass(eq=False, kw_only=True)
class TiledLoop(Step):
    """Launches that all run on one tile of rows before the next tile."""

    #: Each with the iterations of its outermost loop, and the rows, that correspond.
    launches: list[tuple[Launch, int, int]]
    rows: int
    tile_rows: int
    #: The rows that a thread takes at a time, tile by tile.
    chunk: int
    #: The tile-local buffers, with the bytes per row of each.
    tile_buffers: dict[Buffer, int]
    tile_bytes: int


def list_launches(steps: Sequence[Step]) -> list[Launch]:
    """Return the launches in order, including those inside tiled loops."""
    launches = []
    for step in steps:
        if type(step) is Launch:
            launches.append(step)
        elif type(step) is TiledLoop:
            launches += [launch for launch, _, _ in step.launches]
    return launches

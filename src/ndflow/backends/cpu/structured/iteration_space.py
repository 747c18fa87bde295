"""The loops over an array's elements: their order, the axis in the vector lanes, and threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ndflow.backends.cpu.structured.function import Index, StructuredFunction
from ndflow.backends.cpu.structured.lazy_arrays import IRREGULAR, ArrayRead, Lanes, LazyArray, MultiIndex
from ndflow.compiler.llvm.ir import Value
from ndflow.compiler.llvm.memory import first_lanes
from ndflow.ir import structured as ir
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.structured import is_same
from ndflow.runtime._native import is_sharing_forced

#: Loops over up to this many elements are unrolled, so that those stay in registers.
_MAX_UNROLLED_ELEMENTS = 16
#: The least work for which threads are profitable, as in `share_out` of `runtime/parallel_for.c`.
_MIN_PARALLEL_NANOSECONDS = 12_000
_INSTRUCTIONS_PER_NANOSECOND = 16
#: A body that costs more is emitted once, with a mask, and not again without one.
_MAX_DUPLICATED_COST = 24


def get_max_size(size: ir.Scalar) -> int:
    return size if type(size) is int else (size.bounds or (0, MAX_SIZE))[1]


def is_small_shape(shape: Sequence[ir.Scalar]) -> bool:
    return ir.Value not in map(type, shape) and math.prod(shape) <= _MAX_UNROLLED_ELEMENTS


class IterationSpace:
    """`source` holds all that the loops read and write. They are nested in the order of `axes`."""

    def __init__(self, f: StructuredFunction, source: LazyArray, barred: Sequence[int] = ()) -> None:
        self.f, self.source, self.shape = f, source, source.shape
        self.sizes: list[Index] = list(map(f.index, source.shape))
        self.width = max(2, min(32, f.target.vector_bytes // min(source.widest, 8)))
        self.axes = [axis for axis, size in enumerate(source.shape) if not is_same(size, 1)]
        if len(self.axes) > 1 and self._count_strided(self.axes[0]) < self._count_strided(self.axes[-1]):
            self.axes.reverse()
        candidates = [
            axis for axis in reversed(self.axes) if axis not in barred and get_max_size(self.shape[axis]) > 1
        ]
        self.vector_axis: int | None = None
        if candidates and source.has_vector_code and not is_small_shape(self.shape):
            self.vector_axis = min(candidates, key=self._estimate_axis_cost)
            self.axes.sort(key=lambda axis: axis == self.vector_axis)

    def _get_stride(self, read: ArrayRead, axis: int) -> Any:
        own = read.axes[axis]
        return (
            0
            if own is None
            else None
            if own == IRREGULAR
            else self.f.copies.get(read.view, read.view).strides[own]
        )

    def _count_strided(self, axis: int) -> int:
        """How many of the accesses are not contiguous along an axis."""
        return sum(
            not (is_same(x, 0) or is_same(x, 1))
            for x in [self._get_stride(read, axis) for read in self.source.reads]
        )

    def _estimate_axis_cost(self, axis: int) -> float:
        return (2 + self.source.cost) / min(
            get_max_size(self.shape[axis]), self.width
        ) + 2 * self._count_strided(axis)

    def drop_unprofitable_vectorization(self) -> None:
        """Gathering the lanes of cheap work, only to scatter them again, gains nothing."""
        if self.vector_axis is not None and 3 * self._count_strided(self.vector_axis) >= self.source.cost:
            self.vector_axis = None

    def collapse_axes(self, allowed: Sequence[int]) -> None:
        """Let the innermost loop run on through those around it, where all of the memory does."""
        inner = self.axes[-1] if self.axes else -1
        span: Any = None

        def follows(read: ArrayRead, outer: int) -> bool:
            step, stride = self._get_stride(read, inner), self._get_stride(read, outer)
            if type(step) is int and (type(span) is int or step in (0, 1)):
                return is_same(stride, span if step == 1 else step and step * span)
            return False

        while len(self.axes) > 1 and not self.source.needs_positions and not is_small_shape(self.shape):
            span, outer = self.shape[inner] if span is None else span, self.axes[-2]
            if not {inner, outer} <= set(allowed) or not all(
                follows(read, outer) for read in self.source.reads
            ):
                return
            self.sizes[inner] = self.f.product(self.sizes[inner], self.sizes[outer])
            del self.axes[-2]
            if type(span) is not int or type(self.shape[outer]) is not int:
                return
            span *= self.shape[outer]

    def _emit_vector_loop(self, begin: Index, end: Index, body: Callable[[Lanes], Any]) -> None:
        f, width = self.f, self.width
        count = end - begin if isinstance(end, Value) or isinstance(begin, int) else f.integer(end) - begin

        def masked(start: Index) -> None:
            body(Lanes(start, width, first_lanes(f.integer(end) - start, width)))

        def loop(length: Value, step: Callable[[Index], Any]) -> None:
            f.emit_if(
                length > 0,
                lambda: f.count(length, width, [], lambda position, _: (step(f.add(begin, position)), ())[1]),
            )

        is_whole = isinstance(count, int) and count % width == 0
        is_once = self.source.cost > _MAX_DUPLICATED_COST and f.target.has_avx512
        if not is_whole and (is_once or (isinstance(count, int) and count < width)):
            loop(f.integer(count), masked)
            return
        whole = f.integer(count) & -width
        loop(whole, lambda start: body(Lanes(start, width)))
        if not is_whole:
            f.emit_if(whole.differs(count), lambda: masked(f.add(begin, whole)))

    def emit_loops(
        self, axes: Sequence[int], index: MultiIndex, body: Callable[[MultiIndex], Any], part: Any = None
    ) -> None:
        """Nested loops over some axes, at `index` on the others. `part` limits the outermost."""
        if not axes:
            body(index)
            return
        f, (axis, *inner) = self.f, axes
        begin, end = part or (0, self.sizes[axis])

        def step(position: Any) -> None:
            self.emit_loops(inner, [*index[:axis], position, *index[axis + 1 :]], body)

        if axis == self.vector_axis:
            self._emit_vector_loop(begin, end, step)
        elif part is None:
            f.emit_for(
                end
                if is_small_shape([self.shape[axis] for axis in axes]) and self.is_cheap()
                else f.integer(end),
                step,
            )
        else:
            f.emit_for(end - begin, lambda offset: step(f.add(begin, offset)))

    def is_cheap(self) -> bool:
        return self.vector_axis is None or self.source.cost <= 4

    def is_worth_parallelizing(self) -> bool:
        """Whether it may be long enough for threads. One that is deep in loops seldom is."""
        f, work = self.f, math.prod(map(get_max_size, self.shape)) * self.source.cost
        is_nested = f.loop_depth > len(self.axes)
        is_long = work >= _MIN_PARALLEL_NANOSECONDS * _INSTRUCTIONS_PER_NANOSECOND or (
            is_sharing_forced() and not is_small_shape(self.shape)
        )
        return is_long and not (is_nested or f.is_parallel or self.source.can_fail)

    def emit_parallel_for(self, axis: int, body: Callable[..., Any]) -> Value:
        f = self.f
        work = f.product(self.source.cost, *[self.sizes[axis] for axis in self.axes])
        nanoseconds = f.integer(work).binary("udiv", _INSTRUCTIONS_PER_NANOSECOND)
        return f.emit_parallel_for(
            self.sizes[axis], nanoseconds, self.width if axis == self.vector_axis else 1, body
        )

    def emit_independent_loops(self, axes: Sequence[int], body: Callable[[MultiIndex], Any]) -> None:
        """The loops over some axes whose iterations do not depend on each other."""
        start = [0] * len(self.shape)
        self.spend_fuel()
        if axes and self.is_worth_parallelizing():
            self.emit_parallel_for(
                axes[0], lambda begin, end, _: self.emit_loops(axes, start, body, (begin, end))
            )
        else:
            self.emit_loops(axes, start, body)

    def spend_fuel(self) -> None:
        if not is_small_shape(self.shape):
            self.f.spend_fuel(self.f.product(*[self.sizes[axis] for axis in self.axes]))


def for_each_index(
    f: StructuredFunction, shape: Sequence[ir.Scalar], body: Callable[[MultiIndex], Any]
) -> None:
    """One element at a time, in C order."""
    space = IterationSpace(f, LazyArray("bool", tuple(shape), lambda index: (), has_vector_code=False))
    space.spend_fuel()
    space.emit_loops(space.axes, [0] * len(shape), body)

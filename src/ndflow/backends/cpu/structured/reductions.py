"""Reductions, thin matrix products and scans, as inline loops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.structured import scalars
from ndflow.backends.cpu.structured.function import StructuredFunction
from ndflow.backends.cpu.structured.iteration_space import IterationSpace, for_each_index, get_max_size
from ndflow.backends.cpu.structured.lazy_arrays import LazyArray, MultiIndex, find_lanes, splat, store_element
from ndflow.compiler.llvm import elements
from ndflow.compiler.llvm.casts import FLOATS, HALVES, PARTS, cast, itemsize
from ndflow.compiler.llvm.ir import Element, Value, select
from ndflow.compiler.llvm.reductions import Accumulator
from ndflow.ir import structured as ir
from ndflow.ir.structured import View, numpy_dtype

#: NumPy adds fewer terms than this one after the other.
_MIN_REORDERED = 8
#: As in `share_out` of `runtime/parallel_for.c`.
_MAX_CHUNKS = 64

#: Takes an index in the source, and the result there.
ResultSink = Callable[[MultiIndex, Element], None]


def make_result_sink(f: StructuredFunction, result: Any, kept: Sequence[int | None]) -> ResultSink:
    """`kept` gives the source's axis for each of the result's, or None."""

    def sink(index: MultiIndex, element: Element) -> None:
        if type(result) is View:
            store_element(f, result, [0 if axis is None else index[axis] for axis in kept], element)
        else:
            f.scalars[result] = element

    return sink


def _make_space(
    f: StructuredFunction, source: LazyArray, axes: Sequence[int], barred: Sequence[int]
) -> IterationSpace:
    """Cheap terms get several registers of lanes, so that one step need not wait for the last."""
    space = IterationSpace(f, source, barred)
    if (axis := space.vector_axis) is not None:
        factor = 1 if source.cost > 16 else 2 if axis in axes else 4
        while factor > 1 and space.width < min(32, get_max_size(source.shape[axis])):
            space.width, factor = 2 * space.width, factor // 2
    return space


def _reduce_in_order(
    f: StructuredFunction, source: LazyArray, axes: Sequence[int], ufunc: Any, sink: ResultSink
) -> None:
    """For a ufunc that has no vector code, or whose order matters."""
    space, dtype = IterationSpace(f, source._replace(has_vector_code=False)), source.dtype
    inner = sorted(set(axes) & set(space.axes))

    def fold(outer: MultiIndex) -> None:
        identity = ufunc.identity
        first = (
            source.compute(outer)
            if identity is None
            else f.element(ir.make_constant(np.array(identity).astype(dtype)[()]))
        )
        get, put = f.registers(first)

        def combine(index: MultiIndex) -> None:
            is_later = (
                f.integer(functools.reduce(f.add, [int(identity is not None), *[index[x] for x in inner]]))
                > 0
            )
            f.emit_if(
                is_later,
                lambda: put(
                    scalars.apply(
                        f, ufunc.__name__, (get(), source.compute(index)), [dtype] * 2, dtype, ufunc
                    )
                ),
            )

        space.emit_loops(inner, outer, combine)
        sink(outer, get())

    space.spend_fuel()
    space.emit_loops([axis for axis in space.axes if axis not in axes], [0] * len(source.shape), fold)


def emit_reduction(
    f: StructuredFunction,
    source: LazyArray,
    axes: Sequence[int],
    ufunc: Any,
    sink: ResultSink,
    widens: bool = True,
) -> None:
    """A long sum of floats is kept in float64 if it `widens`."""
    dtype, name = source.dtype, ufunc.__name__
    if ufunc is not getattr(np, name, None) or not elements.supports(f"reduce:{name}", (dtype,), dtype):
        _reduce_in_order(f, source, axes, ufunc, sink)
        return
    is_inexact = dtype in FLOATS or dtype in PARTS
    is_short = math.prod([get_max_size(source.shape[axis]) for axis in axes]) < _MIN_REORDERED
    working = "float32" if dtype in HALVES else dtype
    if name == "add" and is_inexact and widens and not is_short:
        working = "complex128" if dtype in PARTS else "float64"
    total = Accumulator(name, working)
    source = source._replace(cost=source.cost + 1, widest=max(source.widest, itemsize(working)))
    space = _make_space(f, source, axes, axes if total.needs_order or is_short else ())
    space.collapse_axes(axes)
    inner = [axis for axis in space.axes if axis in axes]
    outer = [axis for axis in space.axes if axis not in axes]
    is_across = space.vector_axis in inner
    width = 1 if space.vector_axis is None else space.width

    def fold(start: MultiIndex, part: Any = None) -> Element:
        get, put = f.registers(total.start(f, width))

        def add(index: MultiIndex) -> None:
            lanes = find_lanes(index) if is_across else None
            put(
                total.update(
                    get(), splat(cast(source.compute(index), dtype, working), width), lanes and lanes.mask
                )
            )

        space.emit_loops(inner, start, add, part)
        return total.finish(get(), None) if is_across else total.by_lane(get())

    start = [0] * len(source.shape)
    if outer or not inner or total.needs_order or not space.is_worth_parallelizing():
        space.emit_independent_loops(outer, lambda index: sink(index, cast(fold(index), working, dtype)))
        return
    space.spend_fuel()
    partials = f.stack(_MAX_CHUNKS * itemsize(working))
    count = space.emit_parallel_for(
        inner[0],
        lambda begin, end, position: f.write(
            f.offset_by(partials, working, position), working, fold(start, (begin, end))
        ),
    )
    get, put = f.registers(total.start(f, 1))
    f.emit_for(
        count,
        lambda position: put(
            total.update(get(), f.read(f.offset_by(partials, working, position), working), None)
        ),
    )
    sink(start, cast(get(), working, dtype))


def emit_arg_reduction(
    f: StructuredFunction, source: LazyArray, axis: int, is_max: bool, sink: ResultSink
) -> None:
    dtype, relation = source.dtype, "greater" if is_max else "less"
    has_code = source.has_vector_code and elements.supports(relation, (dtype, dtype), "bool")
    space = IterationSpace(
        f, source._replace(cost=source.cost + 4, widest=8, has_vector_code=has_code), [axis]
    )
    space.drop_unprofitable_vectorization()
    width = 1 if space.vector_axis is None else space.width

    def is_nan(element: Element) -> Value:
        return scalars.apply(f, "isnan", (element,), [dtype], "bool")[0]

    def search(outer: MultiIndex) -> None:
        get, put = f.registers((*splat(source.compute(outer), width), f.constant("int64", 0, width)))

        def compare(index: MultiIndex) -> None:
            old, new = get(), splat(source.compute(index), width)
            (wins,) = scalars.apply(f, relation, (new, old[:-1]), [dtype] * 2, "bool")
            wins |= is_nan(new) & ~is_nan(old[:-1])
            found = (*new, f.integer(index[axis]).splat(width))
            if width == 1 and get_max_size(source.shape[axis]) > _MIN_REORDERED:
                f.emit_if(wins, lambda: put(found), rare=True)
            else:
                put([select(wins, *pair) for pair in zip(found, old, strict=True)])

        space.emit_loops([axis], outer, compare)
        sink(outer, get()[-1:])

    space.emit_independent_loops([other for other in space.axes if other != axis], search)


def emit_scan(f: StructuredFunction, source: LazyArray, axis: int, ufunc: Any, result: View) -> None:
    dtype = source.dtype

    def line(outer: MultiIndex) -> None:
        get, put = f.registers(f.element(ir.make_constant(numpy_dtype(dtype).type(0))))

        def step(inner: MultiIndex) -> None:
            index = [*outer[:axis], *inner, *outer[axis:]]
            new = source.compute(index)
            combine = functools.partial(
                scalars.apply, f, ufunc.__name__, (get(), new), [dtype] * 2, dtype, ufunc
            )
            put(f.when(f.integer(inner[0]) > 0, combine, new))
            store_element(f, result, index, get())

        for_each_index(f, [source.shape[axis]], step)

    for_each_index(f, source.shape[:axis] + source.shape[axis + 1 :], line)

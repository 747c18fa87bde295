"""The elements of arrays, in memory or still to be computed, one at a time or a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndflow.backends.cpu.structured.function import Index, StructuredFunction
from ndflow.compiler.llvm import memory
from ndflow.compiler.llvm.casts import itemsize
from ndflow.compiler.llvm.ir import Element, Value, select
from ndflow.ir import structured as ir
from ndflow.ir.structured import View, are_same_sizes, get_dtype, is_same

#: In a `ArrayRead`, for an axis whose positions come from data.
IRREGULAR = -1


class Lanes(NamedTuple):
    """Consecutive positions on one axis. The first is always in use."""

    start: Index
    width: int
    mask: Value | None = None
    #: True at run time where the axis has size 1 and is broadcast, so that all lanes are at `start`.
    is_broadcast: Value | None = None


#: A position for each axis. At most one is `Lanes`.
MultiIndex = Sequence[Any]


class ArrayRead(NamedTuple):
    view: View
    #: For each axis of the source: that of the view, or None if it does not move there.
    axes: tuple[int | None, ...]


class LazyArray(NamedTuple):
    """An array as the code that computes an element.

    `compute` gives a scalar wherever the elements do not change along the lanes.
    """

    dtype: str
    shape: tuple[ir.Scalar, ...]
    compute: Callable[[MultiIndex], Element]
    reads: Sequence[ArrayRead] = ()
    can_fail: bool = False
    #: About how many instructions an element takes, and the bytes of the widest value on the way.
    cost: int = 1
    widest: int = 1
    has_vector_code: bool = True
    #: It needs each position for more than an address, so that axes cannot be merged.
    needs_positions: bool = False


def combine_sources(
    dtype: str, shape: Sequence[ir.Scalar], compute: Any, parts: Sequence[LazyArray], cost: int = 1
) -> LazyArray:
    """A source that is computed from others of its shape."""
    return LazyArray(
        dtype,
        tuple(shape),
        compute,
        [read for source in parts for read in source.reads],
        any(source.can_fail for source in parts),
        cost + sum(source.cost for source in parts),
        max([itemsize(dtype), *[source.widest for source in parts]]),
        all(source.has_vector_code for source in parts),
        any(source.needs_positions for source in parts),
    )


def find_lanes(index: MultiIndex) -> Lanes | None:
    return next((position for position in index if type(position) is Lanes), None)


def splat(element: Element, width: int) -> Element:
    return tuple(part.splat(width) for part in element)


def shift_position(f: StructuredFunction, position: Any, offset: Index) -> Any:
    if type(position) is Lanes:
        return position._replace(start=f.add(position.start, offset))
    return f.add(position, offset)


def emit_positions(f: StructuredFunction, position: Any) -> Value:
    """A position on an axis as a number, or as one for each lane."""
    if type(position) is not Lanes:
        return f.integer(position)
    steps = f.vector("int64", range(position.width))
    steps = steps if position.is_broadcast is None else select(position.is_broadcast, 0, steps)
    return f.integer(position.start).splat(position.width) + steps


def _locate_strided(f: StructuredFunction, start: Value, view: View, stride: ir.Scalar, lanes: Lanes) -> Any:
    """The addresses of lanes that are not side by side."""
    step = f.integer(f.product(f.index(stride), itemsize(view.dtype)))
    step = step if lanes.is_broadcast is None else select(lanes.is_broadcast, 0, step)
    if lanes.mask is None and lanes.width <= 16:
        return memory.Spaced(start, step, lanes.width)
    return start + f.vector("int64", range(lanes.width)) * step.splat(lanes.width)


def _locate(f: StructuredFunction, view: View, index: MultiIndex) -> tuple[Value, Lanes | None, ir.Scalar]:
    """The address of the first element, the lanes if any, and the stride between them."""
    start = f.compute_address(
        view, [position.start if type(position) is Lanes else position for position in index]
    )
    axis = next((position for position, entry in enumerate(index) if type(entry) is Lanes), None)
    return (start, None, 0) if axis is None else (start, index[axis], view.strides[axis])


def load_element(f: StructuredFunction, view: View, index: MultiIndex) -> Element:
    start, lanes, stride = _locate(f, view, index)
    if lanes is None or is_same(stride, 0):
        return f.read(start, view.dtype, f.get_alias_metadata(view))
    if not is_same(stride, 1):
        return memory.read(
            _locate_strided(f, start, view, stride, lanes), view.dtype, lanes.width, lanes.mask
        )
    if lanes.is_broadcast is None:
        return memory.read(start, view.dtype, lanes.width, lanes.mask)
    first = splat(f.read(start, view.dtype, f.get_alias_metadata(view)), lanes.width)
    return tuple(
        f.when(~lanes.is_broadcast, lambda: memory.read(start, view.dtype, lanes.width, lanes.mask), first)
    )


def store_element(f: StructuredFunction, view: View, index: MultiIndex, element: Element) -> None:
    start, lanes, stride = _locate(f, view, index)
    if lanes is None:
        f.write(start, view.dtype, element, f.get_alias_metadata(view))
    else:
        address = start if is_same(stride, 1) else _locate_strided(f, start, view, stride, lanes)
        memory.write(address, view.dtype, splat(element, lanes.width), lanes.mask)


def wrap_operand(f: StructuredFunction, term: Any) -> LazyArray:
    """An array or a scalar."""
    dtype = get_dtype(term)
    if type(term) is not View:
        return LazyArray(dtype, (), lambda index: f.element(term), cost=0)
    reads = [ArrayRead(term, tuple(range(len(term.shape))))]
    return LazyArray(
        dtype,
        term.shape,
        lambda index: load_element(f, f.copies.get(term, term), index),
        reads,
        widest=itemsize(dtype),
    )


def permute_axes(
    source: LazyArray, shape: Sequence[ir.Scalar], axes: Sequence[int | None], compute: Any = None
) -> LazyArray:
    """A source on other axes. `axes` gives, for each of its own, the new one, or None if it has size 1."""
    inverse = [axes.index(axis) if axis in axes else None for axis in range(len(shape))]
    reads = [
        ArrayRead(view, tuple(None if axis is None else own[axis] for axis in inverse))
        for view, own in source.reads
    ]
    compute = compute or source.compute
    return source._replace(
        shape=tuple(shape),
        compute=lambda index: compute([0 if x is None else index[x] for x in axes]),
        reads=reads,
    )


def broadcast_source(f: StructuredFunction, source: LazyArray, shape: Sequence[ir.Scalar]) -> LazyArray:
    """Broadcast to a shape. A size that is only known at run time may turn out to be 1."""
    if are_same_sizes(source.shape, shape):
        return source
    skipped = len(shape) - len(source.shape)
    axes = [None if is_same(size, 1) else skipped + offset for offset, size in enumerate(source.shape)]
    units = [
        f.scalars[size][0].equals(1)
        if type(size) is ir.Value and size is not shape[skipped + offset]
        else None
        for offset, size in enumerate(source.shape)
    ]

    def limited(position: Any, is_unit: Value | None) -> Any:
        if is_unit is None:
            return position
        if type(position) is not Lanes:
            return select(is_unit, 0, f.integer(position))
        is_broadcast = is_unit if position.is_broadcast is None else is_unit | position.is_broadcast
        return position._replace(start=limited(position.start, is_unit), is_broadcast=is_broadcast)

    wide = permute_axes(source, shape, axes, lambda index: source.compute(list(map(limited, index, units))))
    return wide._replace(needs_positions=source.needs_positions or any(units))

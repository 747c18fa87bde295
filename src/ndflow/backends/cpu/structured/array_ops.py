"""Lowers array ops to inline loops: those that are small, or whose shapes are only known at run time.

A pointwise result with one reader is never stored. The reader computes each element where it needs it.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.structured import library, scalars
from ndflow.backends.cpu.structured.function import ArrayPointers, Index, StructuredFunction
from ndflow.backends.cpu.structured.iteration_space import (
    IterationSpace,
    for_each_index,
    is_small_shape,
)
from ndflow.backends.cpu.structured.lazy_arrays import (
    IRREGULAR,
    ArrayRead,
    LazyArray,
    MultiIndex,
    broadcast_source,
    combine_sources,
    emit_positions,
    find_lanes,
    load_element,
    permute_axes,
    shift_position,
    splat,
    store_element,
    wrap_operand,
)
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm import memory
from ndflow.compiler.llvm.casts import itemsize
from ndflow.compiler.llvm.ir import Element, Value, select
from ndflow.ir import structured as ir
from ndflow.ir.analysis.control_flow import is_exit_check
from ndflow.ir.analysis.cost import estimate_ufunc_cost
from ndflow.ir.ops import READ_ONLY, can_fail
from ndflow.ir.structured import Op, Origin, Statement, View, are_same_sizes, get_dtype, is_same
from ndflow.runtime._native import address

_MAX_UNROLLED_POWER = 6

_ELEMENTWISE = ("pointwise", "where", "cast", "stop_array_gradient", "fill", "iota", "gather")
#: For an operation that reads some operands once for each element: the first of those.
_FIRST_STREAMED = dict.fromkeys(
    (
        "pointwise",
        "where",
        "cast",
        "stop_array_gradient",
        "reduce",
        "arg_reduce",
        "concatenate",
        "cumulative",
    ),
    0,
)
_FIRST_STREAMED |= {"nonzero": 0, "gather": 1, "write": 1}


def _get_small_exponent(op: Op) -> int | None:
    exponent = op.operands[-1]
    is_power = op.primitive.name == "power" and not isinstance(exponent, (ir.Value, View))
    return int(exponent.real) if is_power and exponent in range(1, _MAX_UNROLLED_POWER + 1) else None


def _needs_ufunc_loop(op: Op) -> bool:
    if op.name != "pointwise" or _get_small_exponent(op):
        return False
    ufunc, (result,), dtypes = op.primitive.ufunc, op.results, list(map(get_dtype, op.operands))
    if scalars.has_vector_code(ufunc.__name__, dtypes, result.dtype, ufunc):
        return False
    return not is_small_shape(result.shape) and library.has_loop(ufunc, op)


def _is_broadcast(sizes: Sequence[ir.Scalar], shape: Sequence[ir.Scalar]) -> bool:
    return len(sizes) < len(shape) or any(
        is_same(a, 1) and not is_same(b, 1) for a, b in zip(sizes, shape, strict=False)
    )


def find_fused_results(body: Sequence[Statement], uses: Counter[Any]) -> set[View]:
    """The results that their one reader computes. Nothing writes between the two."""
    candidates: set[View] = set()
    found = set()
    for statement in body:
        if type(statement) is Op and statement.name in _FIRST_STREAMED and not _needs_ufunc_loop(statement):
            shape = getattr(
                (statement.operands if statement.name == "write" else statement.results)[0], "shape", ()
            )
            for x in statement.operands[_FIRST_STREAMED[statement.name] :]:
                # What is broadcast would be computed repeatedly.
                is_repeated = statement.name in (*_ELEMENTWISE, "write") and _is_broadcast(
                    getattr(x, "shape", ()), shape
                )
                if type(x) is View and x in candidates and not is_repeated:
                    found.add(x)
        if type(statement) is Op and statement.name in _ELEMENTWISE and type(statement.results[0]) is View:
            is_empty = statement.params.get("value", 0) is None
            if uses[statement.results[0]] == 1 and not _needs_ufunc_loop(statement) and not is_empty:
                candidates.add(statement.results[0])
        elif is_exit_check(statement):
            pass
        elif not (type(statement) is Op and (statement.name in READ_ONLY or statement.name == "retire")):
            candidates.clear()
    return found


@register_lowering(*_ELEMENTWISE)
def _lower_elementwise(f: StructuredFunction, op: Op) -> None:
    if _needs_ufunc_loop(op):
        library.call_ufunc(f, op, op.primitive.ufunc)
    elif op.name == "fill" and op.params["value"] is None:
        f.allocate(op.results[0])
    elif op.results[0] in f.fused:
        f.pending[op.results[0]] = _compute_elements(f, op)
    else:
        store_result(f, op.results[0], _compute_elements(f, op))


# Reading and storing


def read_operand(f: StructuredFunction, term: Any, shape: Sequence[ir.Scalar] | None = None) -> LazyArray:
    source = f.pending.pop(term) if type(term) is View and term in f.pending else wrap_operand(f, term)
    return source if shape is None else broadcast_source(f, source, shape)


def store_elements(
    f: StructuredFunction, view: View, source: LazyArray, axis: int = 0, start: Index = 0
) -> None:
    """Store all of a source, from a position on one axis. It reads nothing that this changes."""
    rank = len(source.shape)
    target = LazyArray(view.dtype, source.shape, source.compute, [ArrayRead(view, tuple(range(rank)))])
    space = IterationSpace(
        f, combine_sources(view.dtype, source.shape, source.compute, [source, target], cost=0)
    )
    space.drop_unprofitable_vectorization()
    space.collapse_axes(range(rank))

    def store(index: MultiIndex) -> None:
        store_element(
            f,
            view,
            [shift_position(f, x, start) if position == axis else x for position, x in enumerate(index)],
            source.compute(index),
        )

    space.emit_independent_loops(space.axes, store)


def store_result(f: StructuredFunction, result: Any, source: LazyArray) -> None:
    if type(result) is View:
        f.allocate(result)
        store_elements(f, result, source)
    else:
        f.scalars[result] = source.compute(())


def _bind_index(f: StructuredFunction, index: Index) -> ir.Scalar:
    """A size or a stride as a value of the program."""
    if isinstance(index, int):
        return index
    f.scalars[value := ir.Value("int64")] = (index,)
    return value


def make_scratch_view(
    f: StructuredFunction, dtype: str, shape: Sequence[ir.Scalar], is_reversed: bool = False
) -> View:
    """An array with no memory yet, in C order or in the reverse."""
    inner = [shape[:axis] if is_reversed else shape[axis + 1 :] for axis in range(len(shape))]
    strides = [x[0] if len(x) == 1 else _bind_index(f, f.product(*map(f.index, x))) for x in inner]
    return View(dtype, shape, strides, Origin.FRESH)


def materialize(f: StructuredFunction, source: LazyArray) -> View:
    store_result(f, view := make_scratch_view(f, source.dtype, source.shape), source)
    return view


# Element by element


def _check_index(
    f: StructuredFunction, op: Op, index: Value, size: ir.Scalar, axis: int, mask: Value | None
) -> Value:
    extent = f.integer(f.index(size))
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    host = f.linkage.program.failure(op.site, IndexError, message)
    if index.lanes == 1:
        wrapped = scalars.wrap_index(f, index, extent)
        f.emit_if(wrapped.compare("uge", extent), lambda: f.fail(host, index, extent), rare=True)
        return wrapped
    wrapped = select(index < 0, index + extent.splat(index.lanes), index)
    outside = wrapped.compare("uge", extent.splat(index.lanes))
    outside = outside if mask is None else outside & mask

    def report(lane: Index) -> None:
        f.emit_if(outside.lane(lane), lambda: f.fail(host, index.lane(lane), extent))

    f.emit_if(outside.any(), lambda: f.emit_for(f.integer(index.lanes), report), rare=True)
    return wrapped


def _resolve_indices(
    f: StructuredFunction, op: Op, x: View, indices: Sequence[LazyArray], index: MultiIndex
) -> list[Value]:
    """The positions that arrays of indices select, for an `index` on their own axes."""
    mask = (lanes := find_lanes(index)) and lanes.mask
    return [
        _check_index(f, op, source.compute(index)[0], x.shape[axis], axis, mask)
        for axis, source in enumerate(indices)
    ]


def _gather_elements(f: StructuredFunction, op: Op) -> LazyArray:
    (x, *terms), (result,) = op.operands, op.results
    shape = getattr(result, "shape", ())
    rank = len(shape) - len(x.shape) + len(terms)
    indices = [read_operand(f, term, shape[:rank]) for term in terms]

    def compute(index: MultiIndex) -> Element:
        chosen, lanes = _resolve_indices(f, op, x, indices, index[:rank]), find_lanes(index)
        if lanes is None or all(value.lanes == 1 for value in chosen):
            return load_element(f, x, [*chosen, *index[rank:]])
        offsets = f.constant("int64", 0, lanes.width)
        for position, stride in zip(chosen, x.strides, strict=False):
            step = f.integer(f.product(f.index(stride), itemsize(x.dtype)))
            offsets += position.splat(lanes.width) * step.splat(lanes.width)
        start = f.compute_address(x, [*[0] * len(chosen), *index[rank:]])
        return memory.read(start + offsets, x.dtype, lanes.width, lanes.mask)

    table = LazyArray(
        x.dtype, shape, compute, [ArrayRead(x, (*[IRREGULAR] * rank, *range(len(terms), len(x.shape))))]
    )
    parts = [table, *[permute_axes(source, shape, range(rank)) for source in indices]]
    return combine_sources(x.dtype, shape, compute, parts, cost=2)._replace(
        can_fail=True, needs_positions=True
    )


def map_elements(
    f: StructuredFunction,
    name: str,
    sources: Sequence[LazyArray],
    dtype: str,
    ufunc: Any = None,
    failure: int = -1,
) -> LazyArray:
    """A function of sources of one shape."""
    dtypes = [source.dtype for source in sources]

    def compute(index: MultiIndex) -> Element:
        found = {
            id(part): part.compute(index) for part in {id(source): source for source in sources}.values()
        }
        width, lanes = max(element[0].lanes for element in found.values()), find_lanes(index)
        f.active, f.failure = lanes.mask if lanes and width > 1 else None, failure
        element = scalars.apply(f, name, [splat(found[id(x)], width) for x in sources], dtypes, dtype, ufunc)
        f.active = None
        return element

    cost = 6 if name in ("divide", "sqrt") else estimate_ufunc_cost(name)
    result = combine_sources(
        dtype, sources[0].shape, compute, list({id(x): x for x in sources}.values()), cost
    )
    has_code = result.has_vector_code and scalars.has_vector_code(name, dtypes, dtype, ufunc)
    return result._replace(has_vector_code=has_code, can_fail=result.can_fail or failure >= 0)


def _unroll_power(f: StructuredFunction, base: LazyArray, exponent: int) -> LazyArray:
    dtype = base.dtype

    def multiply(a: Element, b: Element) -> Element:
        return scalars.apply(f, "multiply", (a, b), [dtype] * 2, dtype)

    def compute(index: MultiIndex) -> Element:
        return functools.reduce(multiply, [base.compute(index)] * exponent)

    return base._replace(compute=compute, cost=base.cost + exponent)


def _compute_elements(f: StructuredFunction, op: Op) -> LazyArray:
    (result,) = op.results
    dtype, shape = result.dtype, getattr(result, "shape", ())
    if op.name == "fill":
        return read_operand(f, ir.make_constant(op.params["value"]), shape)
    if op.name == "iota":
        return LazyArray(
            dtype, shape, lambda index: (emit_positions(f, index[0]),), widest=8, needs_positions=True
        )
    if op.name == "gather":
        return _gather_elements(f, op)
    sources = [read_operand(f, operand, shape) for operand in op.operands]
    if op.name == "stop_array_gradient":
        return sources[0]
    if op.name != "pointwise":
        return map_elements(f, op.name, sources, dtype)
    if exponent := _get_small_exponent(op):
        return _unroll_power(f, sources[0], exponent)
    message = "Integers to negative integer powers are not allowed."
    failure = f.linkage.program.failure(op.site, ValueError, message) if can_fail(op) else -1
    return map_elements(f, op.primitive.ufunc.__name__, sources, dtype, op.primitive.ufunc, failure)


@register_lowering("constant")
def _lower_constant(f: StructuredFunction, op: Op) -> None:
    (result,), value = op.results, op.params["value"]
    if is_small_shape(result.shape):
        f.allocate(result)
        for index in np.ndindex(value.shape):
            store_element(f, result, index, f.element(ir.make_constant(value[index])))
        return
    table, value = make_scratch_view(f, result.dtype, result.shape), np.ascontiguousarray(value)
    f.arrays[table] = ArrayPointers(f.null, f.link_address(address(value), value))
    store_result(f, result, read_operand(f, table))


@register_lowering("concatenate")
def _lower_concatenate(f: StructuredFunction, op: Op) -> None:
    (result,), axis = op.results, op.params["axis"]
    f.allocate(result)
    start: Index = 0
    for source in [read_operand(f, operand) for operand in op.operands]:
        store_elements(f, result, source._replace(needs_positions=True), axis, start)
        start = f.add(start, f.index(source.shape[axis]))


# Writes


def _is_same_view(f: StructuredFunction, first: View, second: View) -> bool:
    if not (are_same_sizes(first.shape, second.shape) and are_same_sizes(first.strides, second.strides)):
        return False
    (a, i), (b, j) = (f.view_parents.get(view, (view, 0)) for view in (first, second))
    is_alike = first.dtype == second.dtype and is_same(i, j)
    return is_alike and (a is b or (a is not first and _is_same_view(f, a, b)))


def _test_overlap(f: StructuredFunction, destination: View, view: View) -> Value:
    """Whether writing one in order might change an element of the other before it is read."""
    meets = f.spans_overlap(destination, view)
    if not are_same_sizes(view.strides, destination.strides) or view.dtype != destination.dtype:
        return meets
    distance = f.as_integer(f.arrays[view].address) - f.as_integer(f.arrays[destination].address)
    if len(view.shape) == 1 and not is_same(view.strides[0], 1):
        step = abs(f.integer(f.product(f.index(view.strides[0]), itemsize(view.dtype)))).at_least(1)
        meets &= distance.binary("srem", step).equals(0)
    return meets & distance.differs(0) if are_same_sizes(view.shape, destination.shape) else meets


@register_lowering("write")
def _lower_write(f: StructuredFunction, op: Op) -> None:
    destination, combine = op.operands[0], op.params["combine"]
    dtype, shape = destination.dtype, destination.shape
    source = read_operand(f, op.operands[1], shape)
    aligned_axes = tuple(None if is_same(size, 1) else axis for axis, size in enumerate(shape))
    hazards = {
        ArrayRead(view, tuple(None if x is None else own for x, own in zip(aligned_axes, axes, strict=True)))
        for view, axes in source.reads
        if f.linkage.aliases.may_alias(view, destination)
    }
    hazards = {x for x in hazards if x.axes != aligned_axes or not _is_same_view(f, x.view, destination)}
    ordered = [other for other in dict.fromkeys(view for view, _ in source.reads) if other in dict(hazards)]
    if combine is not None:
        source = map_elements(f, combine.__name__, [read_operand(f, destination), source], dtype, combine)
    if source.can_fail or (hazards and is_small_shape(shape)):
        store_elements(f, destination, read_operand(f, materialize(f, source)))
        return
    overlaps = []
    for view in ordered:
        if any(axes != aligned_axes for other, axes in hazards if other is view):
            # It is broadcast, and so small.
            f.copies[view] = materialize(f, read_operand(f, view))
        else:
            overlaps.append(_test_overlap(f, destination, view))
    if overlaps:
        _write_through_scratch(f, destination, source, functools.reduce(Value.__or__, overlaps))
    else:
        store_elements(f, destination, source)
    f.copies.clear()


def _write_through_scratch(
    f: StructuredFunction, destination: View, source: LazyArray, is_needed: Value
) -> None:
    """The same loops write to the destination or to scratch memory, which is then copied."""
    shape = destination.shape
    scratch = make_scratch_view(f, destination.dtype, shape, is_reversed=is_same(destination.strides[0], 1))
    strides = [
        own
        if is_same(own, other)
        else _bind_index(f, select(is_needed, *[f.integer(f.index(x)) for x in (other, own)]))
        for own, other in zip(destination.strides, scratch.strides, strict=True)
    ]
    target = View(destination.dtype, shape, strides, Origin.FRESH)
    (start,) = f.when(
        is_needed,
        lambda: [f.allocate_memory(target.dtype, list(map(f.index, shape))).address],
        [f.arrays[destination].address],
    )
    f.arrays[target] = f.arrays[scratch] = ArrayPointers(f.null, start)
    store_elements(f, target, source)
    f.emit_if(is_needed, lambda: store_elements(f, destination, read_operand(f, scratch)))


@register_lowering("accumulate")
def _lower_accumulate(f: StructuredFunction, op: Op) -> None:
    """Add into a view that may name an element more than once."""
    target = op.operands[0]
    total = map_elements(
        f, "add", [read_operand(f, target), read_operand(f, op.operands[1], target.shape)], target.dtype
    )
    for_each_index(f, target.shape, lambda index: store_element(f, target, index, total.compute(index)))


@register_lowering("scatter")
def _lower_scatter(f: StructuredFunction, op: Op) -> None:
    (x, given, *terms), shape, combine = op.operands, op.params["shape"], op.params["combine"]
    rank = len(shape) - len(x.shape) + len(terms)
    source, *indices = [
        read_operand(f, materialize(f, size))
        if any(f.linkage.aliases.may_alias(y, x) for y, _ in size.reads)
        else size
        for size in (
            read_operand(f, given, shape),
            *[read_operand(f, term, shape[:rank]) for term in terms],
        )
    ]

    def assign(outer: MultiIndex) -> None:
        row = View(x.dtype, x.shape[len(terms) :], x.strides[len(terms) :], x)
        f.arrays[row] = ArrayPointers(
            f.null, f.compute_address(x, _resolve_indices(f, op, x, indices, outer))
        )
        reads = [ArrayRead(view, axes[rank:]) for view, axes in source.reads]
        part = source._replace(
            shape=row.shape, compute=lambda inner: source.compute([*outer, *inner]), reads=reads
        )
        if combine is not None:
            part = map_elements(f, combine.__name__, [read_operand(f, row), part], x.dtype, combine)
        f.loop_depth += 2
        store_elements(f, row, part)
        f.loop_depth -= 2

    # NumPy checks every index before it writes.
    for_each_index(f, shape[:rank], lambda index: _resolve_indices(f, op, x, indices, index))
    for_each_index(f, shape[:rank], assign)

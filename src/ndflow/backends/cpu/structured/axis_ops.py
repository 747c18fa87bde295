"""Lowers the array ops that work along an axis to inline loops: reductions, products, searches and sorts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ndflow.backends.cpu.structured import library, reductions, scalars
from ndflow.backends.cpu.structured.array_ops import (
    make_scratch_view,
    map_elements,
    materialize,
    read_operand,
    store_elements,
    store_result,
)
from ndflow.backends.cpu.structured.function import ArrayPointers, StructuredFunction
from ndflow.backends.cpu.structured.iteration_space import (
    for_each_index,
    get_max_size,
)
from ndflow.backends.cpu.structured.lazy_arrays import (
    LazyArray,
    MultiIndex,
    permute_axes,
    store_element,
)
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm.casts import HALVES, cast
from ndflow.compiler.llvm.ir import Element, Value, select
from ndflow.ir.structured import Op, View, is_same

#: Up to this many multiplications, a matrix product is computed inline, and not by BLAS.
_MAX_INLINE_PRODUCTS = 1024


def _allocate_reduction(
    f: StructuredFunction, op: Op, kept: Sequence[int | None]
) -> Callable[[MultiIndex, Element], None]:
    if type(result := op.results[0]) is View:
        f.allocate(result)
    return reductions.make_result_sink(f, result, kept)


@register_lowering("reduce")
def _lower_reduce(f: StructuredFunction, op: Op) -> None:
    source, axes = read_operand(f, op.operands[0]), op.params["axes"]
    kept = [
        None if x in axes else x for x in range(len(source.shape)) if op.params["keepdims"] or x not in axes
    ]
    reductions.emit_reduction(f, source, axes, op.params["combine"], _allocate_reduction(f, op, kept))


@register_lowering("arg_reduce")
def _lower_arg_reduce(f: StructuredFunction, op: Op) -> None:
    source, axis = read_operand(f, op.operands[0]), op.params["axis"]
    sink = _allocate_reduction(f, op, [other for other in range(len(source.shape)) if other != axis])
    reductions.emit_arg_reduction(f, source, axis, op.params["combine"] is np.maximum, sink)


@register_lowering("cumulative")
def _lower_cumulative(f: StructuredFunction, op: Op) -> None:
    source = read_operand(f, op.operands[0])
    f.allocate(op.results[0])
    reductions.emit_scan(f, source, op.params["axis"], op.params["combine"], op.results[0])


@register_lowering("matmul")
def _lower_matmul(f: StructuredFunction, op: Op) -> None:
    (a, b), (result,) = op.operands, op.results
    dtype, stack, (m, n), k = result.dtype, result.shape[:-2], result.shape[-2:], a.shape[-1]
    is_thin = (
        is_same(m, 1) or is_same(n, 1) or math.prod(map(get_max_size, (m, n, k))) <= _MAX_INLINE_PRODUCTS
    )
    if not is_thin and dtype[0] in "fc" and dtype not in HALVES:
        library.call_ufunc(f, op, np.matmul)
        return
    rank, wide = len(stack), "float32" if dtype in HALVES else dtype
    factors = [
        permute_axes(read_operand(f, x, (*stack, *x.shape[-2:])), (*stack, m, n, k), [*range(rank), *own])
        for x, own in ((a, (rank, rank + 2)), (b, (rank + 2, rank + 1)))
    ]
    terms = map_elements(f, "multiply", [source._replace(dtype=wide) for source in factors], wide)
    sink = _allocate_reduction(f, op, range(rank + 2))
    reductions.emit_reduction(
        f, terms, [rank + 2], np.add, lambda index, total: sink(index, cast(total, wide, dtype)), widens=False
    )


# Searching and sorting


@register_lowering("nonzero")
def _lower_nonzero(f: StructuredFunction, op: Op) -> None:
    mask, (count, *found) = read_operand(f, op.operands[0]), op.results
    get, put = f.registers((f.integer(0),))
    for result in found:
        f.allocate(result)

    def store_indices(index: MultiIndex) -> None:
        # Storing every index, and advancing only after a true element, needs no branch.
        for output, position in zip(found, index, strict=True):
            store_element(f, output, get(), (f.integer(position),))
        put((get()[0] + mask.compute(index)[0].to("int64"),))

    for_each_index(f, mask.shape, store_indices)
    f.scalars[count] = get()


@register_lowering("search")
def _lower_search(f: StructuredFunction, op: Op) -> None:
    table, values = (read_operand(f, operand) for operand in op.operands)
    dtypes = [table.dtype] * 2

    def precedes(a: Element, b: Element) -> Value:
        (is_less,), (a_is_nan,), (b_is_nan,) = (
            scalars.apply(f, "less", (a, b), dtypes, "bool"),
            *[scalars.apply(f, "isnan", (key,), dtypes[:1], "bool") for key in (a, b)],
        )
        return is_less | (b_is_nan & ~a_is_nan)

    def search(index: MultiIndex) -> Element:
        value, size = values.compute(index), f.integer(f.index(table.shape[-1]))

        def halve(ends: list[Value]) -> tuple[list[Value], Value]:
            middle = (ends[0] + ends[1]) >> 1
            entry = table.compute([*index[: len(table.shape) - 1], middle])
            goes_up = ~precedes(value, entry) if op.params["right"] else precedes(entry, value)
            low, high = select(goes_up, middle + 1, ends[0]), select(goes_up, ends[1], middle)
            return [low, high], low < high

        return tuple(f.when(size > 0, lambda: f.repeat([size.like(0), size], halve)[:1], [size.like(0)]))

    found = LazyArray(
        "int64", tuple(values.shape), search, cost=40, has_vector_code=False, needs_positions=True
    )
    store_result(f, op.results[0], found)


def _slice_axis(f: StructuredFunction, view: View, axis: int, outer: MultiIndex) -> View:
    line = View(view.dtype, view.shape[axis : axis + 1], view.strides[axis : axis + 1], view)
    f.arrays[line] = ArrayPointers(f.null, f.compute_address(view, [*outer[:axis], 0, *outer[axis:]]))
    return line


def _lower_sort(f: StructuredFunction, op: Op) -> None:
    (x,), (result,), axis = op.operands, op.results, op.params["params"]["axis"]
    f.allocate(result)

    def sort(outer: MultiIndex) -> None:
        operand_line, result_line = _slice_axis(f, x, axis, outer), _slice_axis(f, result, axis, outer)
        buffer = (
            result_line
            if is_same(result_line.strides[0], 1)
            else make_scratch_view(f, result_line.dtype, result_line.shape)
        )
        if buffer is not result_line:
            f.allocate(buffer)
        if op.primitive.name == "sort":
            store_elements(f, buffer, read_operand(f, operand_line))
            library.sort_line(f, op, buffer, None)
        else:
            library.sort_line(
                f,
                op,
                operand_line
                if is_same(operand_line.strides[0], 1)
                else materialize(f, read_operand(f, operand_line)),
                buffer,
            )
        if buffer is not result_line:
            store_elements(f, result_line, read_operand(f, buffer))

    f.loop_depth += 2
    for_each_index(f, x.shape[:axis] + x.shape[axis + 1 :], sort)
    f.loop_depth -= 2


@register_lowering("evaluate")
def _lower_evaluate(f: StructuredFunction, op: Op) -> None:
    if library.needs_python(op):
        library.call_python(f, op)
    elif found := library.find_gufunc(op):
        library.call_ufunc(f, op, *found)
    else:
        _lower_sort(f, op)

"""Calls of NumPy's own C loops on arrays of any size: ufuncs, BLAS, LAPACK and sorting."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.structured import scalars
from ndflow.backends.cpu.structured.function import ArrayPointers, Index, StructuredFunction
from ndflow.backends.cpu.structured.iteration_space import for_each_index
from ndflow.backends.cpu.structured.lazy_arrays import MultiIndex
from ndflow.compiler.llvm.casts import itemsize
from ndflow.compiler.llvm.ir import Element, Value
from ndflow.compiler.lowering.library import parse_core_axes
from ndflow.ir import structured as ir
from ndflow.ir.structured import Op, View, get_dtype, is_same, numpy_dtype
from ndflow.primitives.threaded import inner_loop


def has_loop(ufunc: np.ufunc, op: Op) -> bool:
    dtypes = tuple(numpy_dtype(get_dtype(term)) for term in (*op.operands, *op.results))
    return inner_loop(ufunc, dtypes) is not None


def _get_byte_strides(
    f: StructuredFunction, term: Any, outer: Sequence[ir.Scalar], rank: int
) -> tuple[Value, list[Index]]:
    """Where an operand starts, and its strides in bytes. All but its last `rank` axes are broadcast."""
    dtype = get_dtype(term)
    if type(term) is not View:
        buffer = f.stack(itemsize(dtype))
        if type(term) is not ir.Value or term in f.scalars:
            f.write(buffer, dtype, f.element(term))
        return buffer, [0] * len(outer)
    steps = [f.product(f.index(stride), itemsize(dtype)) for stride in term.strides]
    leading = len(steps) - rank
    for axis, (size, expected) in enumerate(
        zip(term.shape[:leading], outer[len(outer) - leading :], strict=True)
    ):
        if not is_same(size, expected):
            moves = f.scalars[size][0].differs(1).to("int64") if type(size) is ir.Value else int(size != 1)
            steps[axis] = f.product(steps[axis], moves)
    return f.arrays[term].address, [*[0] * (len(outer) - leading), *steps]


def call_ufunc(f: StructuredFunction, op: Op, ufunc: np.ufunc, error: Exception | None = None) -> None:
    """`error` is raised if the loop signals an invalid operation."""
    terms = [*op.operands, *op.results]
    core = parse_core_axes(ufunc)
    shapes = [getattr(term, "shape", ()) for term in terms]
    outer, sizes = shapes[-1][: len(shapes[-1]) - len(core[-1])], dict[str, Index]()
    for shape, names in zip(shapes, core, strict=True):
        sizes.update(zip(names, map(f.index, shape[len(shape) - len(names) :]), strict=True))
    for result in op.results:
        if type(result) is View:
            f.allocate(result)
    accesses = [
        _get_byte_strides(f, term, outer, len(names)) for term, names in zip(terms, core, strict=True)
    ]
    counts = [f.index(outer[-1]) if outer else 1, *sizes.values()]
    steps = [strides[len(outer) - 1] if outer else 0 for _, strides in accesses]
    steps += [step for _, strides in accesses for step in strides[len(outer) :]]

    def row(index: MultiIndex) -> None:
        offsets = [functools.reduce(f.add, [0, *map(f.product, index, strides)]) for _, strides in accesses]
        starts = [
            f.offset_by(start, "uint8", position)
            for (start, _), position in zip(accesses, offsets, strict=True)
        ]
        f.spend_fuel(f.product(*counts))
        dtypes = list(map(get_dtype, terms))
        is_invalid = scalars.call_inner_loop(
            f, ufunc, dtypes, starts, counts, steps, checks=error is not None
        )
        if error is not None:
            callback = f.linkage.program.failure(op.site, type(error), str(error))
            f.emit_if(is_invalid.differs(0), lambda: f.fail(callback), rare=True)

    for_each_index(f, outer[:-1], row)
    for result, (start, _) in zip(op.results, accesses[len(op.operands) :], strict=True):
        if type(result) is not View:
            f.scalars[result] = f.read(start, result.dtype)


def find_gufunc(op: Op) -> Any:
    """NumPy's loop for an "evaluate" operation and the error that it may signal, or None."""
    found = op.primitive.gufunc(op.params["params"]) if hasattr(op.primitive, "gufunc") else None
    return found if found is not None and has_loop(found[0], op) else None


def needs_python(op: Op) -> bool:
    if op.name != "evaluate" or find_gufunc(op):
        return False
    is_sort = op.primitive.name in ("sort", "argsort") and op.params["params"]["ranks"] is None
    return not is_sort or op.operands[0].dtype == "bfloat16"


def sort_line(f: StructuredFunction, op: Op, values: View, order: View | None) -> None:
    """Sort a vector in place, or else the positions in `order` by it."""
    dtype = numpy_dtype(values.dtype)
    positions = f.null if order is None else f.arrays[order].address
    count, is_stable = (
        f.integer(f.index(values.shape[0])),
        f.integer(int(bool(op.params["params"]["stable"]))),
    )
    f.spend_fuel(f.product(count, 8))
    arguments = f.link_address(id(dtype), dtype), f.arrays[values].address, positions, count, is_stable
    f.check(f.helper("sort_line", "int64", f.frame, *arguments))


def call_python(f: StructuredFunction, op: Op) -> None:
    arguments: list[tuple[str, Element]] = []
    op.params["calls_python"] = True
    for term in op.operands:
        if type(term) is View:
            arguments += zip((ir.REFERENCE, ir.ADDRESS), [(view,) for view in f.arrays[term]], strict=True)
            arguments += [("int64", f.element(size)) for size in term.shape + term.strides]
        else:
            arguments.append((get_dtype(term), f.element(term)))
    layouts = [
        [ir.REFERENCE, ir.ADDRESS, *["int64"] * len(x.shape)] if type(x) is View else [x.dtype]
        for x in op.results
    ]
    words = iter(f.call_python(op.params["host"], arguments, [slot for layout in layouts for slot in layout]))
    for result, layout in zip(op.results, layouts, strict=True):
        strides = [next(words) for _ in layout]
        if type(result) is View:
            f.arrays[result] = ArrayPointers(strides[0][0], strides[1][0])
        else:
            f.scalars[result] = strides[0]

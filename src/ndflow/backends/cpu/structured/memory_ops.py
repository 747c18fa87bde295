"""Lowers the ops that name memory, and the loads and stores of single elements."""

from __future__ import annotations

from ndflow.backends.cpu.structured.function import ArrayPointers, StructuredFunction
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm.ir import Element, Value
from ndflow.ir.structured import ADDRESS, REFERENCE, Op, numpy_dtype

register_lowering("get")(lambda f, op: [f.load_variable(op.params["cell"])])
register_lowering("allocate")(lambda f, op: f.allocate(op.results[0]))


def _locate_element(f: StructuredFunction, op: Op) -> Value:
    view, offset = op.operands[:2]
    return f.offset_by(f.arrays[view].address, view.dtype, f.index(offset))


@register_lowering("load")
def _lower_load(f: StructuredFunction, op: Op) -> list[Element]:
    return [f.read(_locate_element(f, op), op.operands[0].dtype, f.get_alias_metadata(op.operands[0]))]


@register_lowering("store")
def _lower_store(f: StructuredFunction, op: Op) -> None:
    view, _, value = op.operands
    f.write(_locate_element(f, op), view.dtype, f.element(value), f.get_alias_metadata(view))


@register_lowering("view")
def _lower_view(f: StructuredFunction, op: Op) -> None:
    (parent, offset), (view,) = op.operands, op.results
    reference, address = f.arrays[parent]
    f.arrays[view] = ArrayPointers(reference, f.offset_by(address, view.dtype, f.index(offset), inside=False))
    f.view_parents[view] = parent, offset


@register_lowering("pack")
def _lower_pack(f: StructuredFunction, op: Op) -> None:
    (reference,), (address,) = f.load_slots(op.operands, (REFERENCE, ADDRESS))
    f.arrays[op.results[0]] = ArrayPointers(reference, address)


@register_lowering("unpack")
def _lower_unpack(f: StructuredFunction, op: Op) -> list[Element]:
    (view,) = op.operands
    if not op.params.get("may_repeat"):
        return [(pointer,) for pointer in f.arrays[view]]
    # A copy saved for a gradient shares the storage that this op saved last, if their contents are equal.
    holder, size = (
        f.make_owner_variable(),
        f.product(numpy_dtype(view.dtype).itemsize, *map(f.index, view.shape)),
    )
    arguments = f.get(holder, "pointer"), f.arrays[view].reference, f.integer(size)
    f.set(holder, storage := f.helper("either_copy", "pointer", f.frame, *arguments))
    return [(storage,)] * 2

"""Lowers the tape and shadow ops of a gradient, which `transforms/autodiff/structured/reverse` emits."""

from __future__ import annotations

from ndflow.backends.cpu.structured.function import RUNTIME_MEMORY, ArrayPointers, StructuredFunction
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm.ir import Element
from ndflow.ir.structured import REFERENCE, Op, count_words


@register_lowering("begin_gradient")
def _lower_begin_gradient(f: StructuredFunction, op: Op) -> None:
    f.helper("clear_shadows", "", f.frame)
    for variable, field in zip(f.tape_pointers, ("stack", "stack_end"), strict=True):
        f.set(variable, f.get(f.locate_field(field), "pointer"))


@register_lowering("push")
def _lower_push(f: StructuredFunction, op: Op) -> None:
    slots, (top, limit) = op.params["slots"], f.tape_pointers
    elements = f.load_slots(op.operands, slots)

    def grow() -> None:
        arguments = f.frame, f.get(top, "pointer"), f.integer(8 * count_words(slots))
        f.set(top, f.check_not_null(f.helper("grow_stack", "pointer", *arguments, attributes="cold")))
        f.set(limit, f.get(f.locate_field("stack_end"), "pointer"))

    after = f.offset_by(f.get(top, "pointer"), "int64", count_words(slots), inside=False)
    f.emit_if(after.compare("ugt", f.get(limit, "pointer")), grow, rare=True)
    f.write_words(address := f.get(top, "pointer"), slots, elements)
    f.set(top, f.offset_by(address, "int64", count_words(slots)))
    for slot, element in zip(slots, elements, strict=True):
        if slot == REFERENCE:
            f.check(f.helper("tape_reference", "int64", f.frame, element[0], attributes=RUNTIME_MEMORY))


@register_lowering("pop")
def _lower_pop(f: StructuredFunction, op: Op) -> list[Element]:
    slots, top = [result.dtype for result in op.results], f.tape_pointers[0]
    f.set(top, address := f.offset_by(f.get(top, "pointer"), "int64", -count_words(slots)))
    for _ in range(slots.count(REFERENCE)):
        f.helper("untape_reference", "", f.frame, attributes=RUNTIME_MEMORY)
    return f.receive_results(address, slots)


@register_lowering("enrol")
def _lower_enrol(f: StructuredFunction, op: Op) -> None:
    f.check(f.helper("enrol", "int64", f.frame, f.arrays[op.operands[0]].reference))


@register_lowering("identify", "locate")
def _lower_storage_lookup(f: StructuredFunction, op: Op) -> list[Element]:
    pointers = f.arrays[op.operands[0]]
    return [(f.helper(op.name, "int64", f.frame, *pointers, attributes="memory(read) willreturn"),)]


@register_lowering("shadow")
def _lower_shadow(f: StructuredFunction, op: Op) -> None:
    number = f.load_operands(op)[0]
    block = f.check_not_null(f.helper("shadow_of", "pointer", f.frame, number, attributes=RUNTIME_MEMORY))
    f.arrays[op.results[0]] = ArrayPointers(block, f.offset_by(block, "uint8", f.index(op.operands[1])))


@register_lowering("retire")
def _lower_retire(f: StructuredFunction, op: Op) -> None:
    f.own_reference(f.helper("retire", "pointer", f.frame, *f.load_operands(op), attributes=RUNTIME_MEMORY))


@register_lowering("limit_tape", "enrolled", "rewind_tape", "end_replays")
def _lower_runtime_call(f: StructuredFunction, op: Op) -> list[Element]:
    """One call of the function of the op's name in `runtime/tapes.c`."""
    return [(f.helper(op.name, "int64" * len(op.results), f.frame, *f.load_operands(op)),)] * len(op.results)


@register_lowering("tape_is_full")
def _lower_tape_is_full(f: StructuredFunction, op: Op) -> list[Element]:
    # Calls that LLVM assumes to touch only the runtime's memory change these.
    start, taped, limit = (
        f.emit("int64", 1, f"load volatile i64, {f.locate_field(name)}")
        for name in ("stack", "taped_bytes", "tape_limit")
    )
    return [(f.as_integer(f.get(f.tape_pointers[0], "pointer")) - start + taped > limit,)]


@register_lowering("drop_iteration")
def _lower_drop_iteration(f: StructuredFunction, op: Op) -> list[Element]:
    top = f.tape_pointers[0]
    f.set(slot := f.stack(8), f.get(top, "pointer"))
    result = f.helper(op.name, "int64", f.frame, slot, *f.load_operands(op))
    f.set(top, f.get(slot, "pointer"))
    return [(result,)]


@register_lowering("mark_tape")
def _lower_mark_tape(f: StructuredFunction, op: Op) -> None:
    f.helper(op.name, "", f.frame, f.get(f.tape_pointers[0], "pointer"))


@register_lowering("copy_storage")
def _lower_copy_storage(f: StructuredFunction, op: Op) -> list[Element]:
    f.check(f.helper(op.name, "int64", f.frame, *f.load_operands(op), slot := f.stack(8)))
    return f.receive_results(slot, [REFERENCE])


@register_lowering("restore_storage")
def _lower_restore_storage(f: StructuredFunction, op: Op) -> None:
    f.check(f.helper(op.name, "int64", f.frame, *f.load_operands(op)))

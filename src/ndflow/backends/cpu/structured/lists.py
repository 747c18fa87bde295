"""Lists in memory. Each starts with the fields of `List` in `runtime/frames.h`."""

from __future__ import annotations

from collections.abc import Sequence

from ndflow.backends.cpu.structured.function import HEADER, Index, StructuredFunction
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm.ir import Element, Value
from ndflow.ir.structured import REFERENCE, Op, count_words


class _ListHeader:
    def __init__(self, f: StructuredFunction, op: Op) -> None:
        self.f, self.slots = f, op.params.get("slots", ())
        self.reference = f.element(op.operands[0], REFERENCE)[0]
        self.items, self.length, self.capacity = (
            f.offset_by(self.reference, "int64", position) for position in range(3)
        )

    def locate_item(self, position: Index) -> Value:
        f = self.f
        return f.offset_by(
            f.get(self.items, "pointer", HEADER), "int64", f.product(position, count_words(self.slots))
        )

    def update_refcounts(self, helper: str, elements: Sequence[Element]) -> None:
        """Retain or release the references in an item."""
        for slot, element in zip(self.slots, elements, strict=True):
            if slot == REFERENCE:
                self.f.helper(helper, "", *[self.f.frame] * (helper == "release"), element[0])


@register_lowering("new_list")
def _lower_new_list(f: StructuredFunction, op: Op) -> list[Element]:
    slots = op.params["slots"]
    references = sum(
        1 << count_words(slots[:position]) for position, slot in enumerate(slots) if slot == REFERENCE
    )
    return [(f.renew_block("new_list", count_words(slots), references),)]


@register_lowering("length")
def _lower_length(f: StructuredFunction, op: Op) -> list[Element]:
    return [(f.get(_ListHeader(f, op).length, "int64", HEADER),)]


@register_lowering("item")
def _lower_item(f: StructuredFunction, op: Op) -> list[Element]:
    return f.read_words(_ListHeader(f, op).locate_item(f.index(op.operands[1])), op.params["slots"])


@register_lowering("drop")
def _lower_drop(f: StructuredFunction, op: Op) -> None:
    header = _ListHeader(f, op)
    length = f.get(header.length, "int64", HEADER)
    old = f.read_words(header.locate_item(0 if op.params["first"] else length - 1), header.slots)
    if op.params["first"]:
        f.set(header.items, header.locate_item(1), HEADER)
        f.set(header.capacity, f.get(header.capacity, "int64", HEADER) - 1, HEADER)
    f.set(header.length, length - 1, HEADER)
    header.update_refcounts("release", old)


@register_lowering("append", "set_item")
def lower_item_store(f: StructuredFunction, op: Op) -> None:
    header, slots = _ListHeader(f, op), op.params["slots"]
    new = f.load_slots(op.operands[len(op.operands) - len(slots) :], slots)
    header.update_refcounts("retain", new)
    if op.name == "append":
        length = f.get(header.length, "int64", HEADER)
        is_full = length.equals(f.get(header.capacity, "int64", HEADER))
        f.emit_if(is_full, lambda: f.check(f.helper("grow", "int64", f.frame, header.reference)), rare=True)
        f.set(header.length, length + 1, HEADER)
        address = header.locate_item(length)
    else:
        address = header.locate_item(f.index(op.operands[1]))
        header.update_refcounts("release", f.read_words(address, slots))
    f.write_words(address, slots, new)

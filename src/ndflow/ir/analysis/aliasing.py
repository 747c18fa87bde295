"""Which arrays may share memory, found by following references through variables, lists and routines."""

from __future__ import annotations

from typing import Any

from ndflow.ir.ops import WRITING
from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    MutableVariable,
    Op,
    Origin,
    StructuredProgram,
    Value,
    View,
)

#: Stands for every list, and for the arguments and results of every routine.
_HEAP = object()


class AliasAnalysis:
    def __init__(self, program: StructuredProgram) -> None:
        self._inputs_overlap = program.inputs_overlap
        self._flows: dict[Any, set[Any]] = {}
        self._positions: dict[View, int] = {}
        self._roots: dict[View, None] = {}
        self._targets: set[View] = set()
        self._origins: dict[Any, frozenset[Any]] = {}
        for position, statement in enumerate(program.statements()):
            if type(statement) is Assign:
                for variable, operand in zip(statement.cells, statement.operands, strict=True):
                    self._add_flow(variable, operand)
            elif type(statement) is Op:
                self._visit_op(statement, position)
        self._classes = self._partition()

    def _add_flow(self, target: Any, *sources: Any) -> None:
        references = [source for source in sources if getattr(source, "dtype", REFERENCE) == REFERENCE]
        self._flows.setdefault(target, set()).update(node for node in references if type(node) is not int)

    def _visit_op(self, op: Op, position: int) -> None:
        name, operands, results = op.name, op.operands, op.results
        self._positions.update({result: position for result in results if type(result) is View})
        self._roots.update(dict.fromkeys(term.root for term in (*operands, *results) if type(term) is View))
        if name == "shadow":
            self._flows[results[0]] = {("shadows", op.params["family"])}
        elif name in WRITING:
            self._targets.add(operands[0].root)
        elif name == "unpack":
            self._flows[results[0]] = {operands[0].root}
        elif name in ("get", "select") or (name == "pack" and results[0].origin is Origin.UNKNOWN):
            self._add_flow(results[0], *operands or [op.params["cell"]])
        elif name == "pop":
            for result, variable in zip(results, op.params["cells"], strict=True):
                self._add_flow(result, variable)
        elif name in ("append", "set_item", "call", "return", "item"):
            stored = operands[1:] if name in ("append", "set_item", "item") else operands
            self._add_flow(_HEAP, *[node for node in stored if type(node) is Value])
            for result in (*results, *(op.params["routine"].parameters if name == "call" else ())):
                self._add_flow(result, _HEAP)

    def origins(self, view: View | MutableVariable) -> frozenset[Any]:
        """The inputs, and the allocation sites, which its memory may come from."""
        root = getattr(view, "root", view)
        if root not in self._origins:
            pending, seen = [root], {root}
            for node in pending:
                pending += (found := self._flows.get(node, set()) - seen)
                seen |= found
            ends = [origin for origin in seen if origin not in self._flows]
            self._origins[root] = frozenset(
                Origin.INPUT if self._inputs_overlap and _is_input(node) else node for node in ends
            )
        return self._origins[root]

    def may_alias(self, first: View, second: View) -> bool:
        if first.root is second.root:
            return True
        older, newer = sorted((first.root, second.root), key=lambda root: self._positions.get(root, 1 << 60))
        return newer.origin is not Origin.FRESH and not self.origins(older).isdisjoint(self.origins(newer))

    def written_inputs(self) -> set[View]:
        """It needs a program whose inputs are taken to lie apart."""
        return {origin for root in self._targets for origin in self.origins(root) if _is_input(origin)}

    def _partition(self) -> dict[Any, int]:
        groups: dict[Any, list[Any]] = {}
        for root in self._roots:
            own: list[Any] = []
            for origin in self.origins(root):
                if (other := groups.setdefault(origin, [origin])) is not own:
                    own, other = sorted((own, other), key=len, reverse=True)
                    own += other
                    groups.update(dict.fromkeys(other, own))
        # Numbered in the order of the text, so that a program always compiles to the same module.
        numbers: dict[int, int] = {}
        for root in self._roots:
            for origin in self.origins(root):
                numbers.setdefault(id(groups[origin]), len(numbers))
        return {origin: numbers[id(group)] for origin, group in groups.items()}

    def class_of(self, view: View | MutableVariable) -> int | None:
        """Arrays of different classes never share memory."""
        return next((self._classes[origin] for origin in self.origins(view) if origin in self._classes), None)


def _is_input(origin: Any) -> bool:
    return type(origin) is View and origin.origin is Origin.INPUT

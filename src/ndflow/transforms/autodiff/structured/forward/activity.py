"""Activity analysis: a term has a tangent if it depends on a source, and a target depends on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import WRITING
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    MutableVariable,
    Op,
    Origin,
    Statement,
    StructuredProgram,
    Subroutine,
    Value,
    View,
    get_operands,
    walk,
)
from ndflow.transforms.autodiff.structured.operations import (
    LIST_WRITES,
    OPAQUE,
    describe_opaque,
    is_differentiable,
    is_inexact,
    propagate_activity,
    stops_gradient,
)


def is_pointer(term: Any) -> bool:
    return type(term) in (Value, MutableVariable) and term.dtype in (REFERENCE, ADDRESS)


class MemoryGroups:
    """Groups the storages, lists and pointers that may alias, and finds the copies between scalars."""

    def __init__(self, body: list[Statement]) -> None:
        program = StructuredProgram(body=body)
        self.statements = list(program.statements())
        self.ops = [statement for statement in self.statements if type(statement) is Op]
        self.definitions = {result: op for op in self.ops for result in op.results}
        #: Variables that represent the results of each routine.
        self.returned: dict[Subroutine, list[MutableVariable]] = {}
        self._parents: dict[Any, Any] = {}
        moves = [move for statement in self.statements for move in self._find_moves(statement)]
        inside = set(self.definitions)
        for routine in program.routines():
            inside.update(routine.parameters)
            for statement in walk(routine.body):
                if type(statement) is Op and statement.name == "return":
                    moves += zip(statement.operands, self.returned[routine], strict=True)
        #: Pairs of a term, and one that its numbers are copied to.
        self.copies = []
        for inputs, outputs in moves:
            if all(is_pointer(x) or type(x) in (View, tuple) for x in (inputs, outputs)):
                self._parents[self.find_group(inputs)] = self.find_group(outputs)
            else:
                self.copies.append((inputs, outputs))
        used = dict.fromkeys(x for statement in self.statements for x in get_operands(statement))
        #: The arrays and pointers that the statements use and do not define.
        self.free_terms = [x for x in used if (type(x) is View or is_pointer(x)) and x not in inside]

    def find_group(self, term: Any) -> Any:
        root = start = term.root if type(term) is View else term
        while self._parents.get(root, root) != root:
            root = self._parents[root]
        self._parents[start] = root
        return root

    def _find_moves(self, statement: Statement) -> Iterator[tuple[Any, Any]]:
        if type(statement) is Assign:
            yield from zip(statement.operands, statement.cells, strict=True)
        if type(statement) is not Op:
            return
        name, params = statement.name, statement.params
        operands, results = statement.operands, statement.results
        if name in ("pack", "unpack", "select"):
            yield from ((x, y) for x in operands[name == "select" :] for y in results)
        elif name in ("get", "pop"):
            yield from zip(params.get("cells") or [params["cell"]], results, strict=True)
        elif name == "push":
            for x in operands:
                if (definition := self.definitions.get(x)) is not None and definition.name == "get":
                    yield x, definition.params["cell"]
                elif is_pointer(x) or (type(x) is Value and is_inexact(x.dtype)):
                    raise Unsupported("a gradient saves a value that forward mode cannot follow")
        elif name == "item":
            yield from ((operands[0], y) for y in results)
        elif name in ("append", "set_item"):
            yield from ((x, operands[0]) for x in operands[1:])
        elif name == "shadow":
            yield ("shadows", params["family"]), results[0]
        elif name == "call":
            returned = self.returned.setdefault(
                params["routine"], [MutableVariable(y.dtype) for y in results]
            )
            yield from zip(operands, params["routine"].parameters, strict=True)
            yield from zip(returned, results, strict=True)

    def find_written_groups(self) -> set[Any]:
        """The groups that the statements write to."""
        return {self.find_group(op.operands[0]) for op in self.ops if op.name in (*WRITING, *LIST_WRITES)}


class ForwardActivity(MemoryGroups):
    def __init__(self, body: list[Statement], sources: Sequence[Any], targets: Sequence[Any]) -> None:
        super().__init__(body)
        flows = [*[([x], [y]) for x, y in self.copies], *map(self._get_flow, self.ops)]
        self._varied, self._active = propagate_activity(flows, sources, targets, self._get_nodes)
        self.free_terms += [x for x in targets if type(x) is View and x not in self.definitions]
        self._check_supported(sources)

    def _get_nodes(self, terms: Iterable[Any]) -> list[Any]:
        return [self.find_group(x) for x in terms if is_pointer(x) or is_differentiable(x)]

    def is_active(self, term: Any) -> bool:
        return not self._active.isdisjoint(self._get_nodes([term]))

    def _get_flow(self, op: Op) -> tuple[Sequence[Any], Sequence[Any]]:
        """The terms from which `op` computes, and the terms that it computes."""
        if op.name in ("call", "select", "item") or stops_gradient(op):
            return (), ()
        return (op.operands[1:], op.operands[:1]) if op.name in WRITING else (op.operands, op.results)

    def _check_supported(self, sources: Sequence[Any]) -> None:
        for op in self.ops:
            if op.params.get("writes"):
                raise Unsupported("a differentiated function has Python write to an array")
            is_varied = op.name in OPAQUE and not self._varied.isdisjoint(self._get_nodes(op.operands))
            if is_varied and any(map(self.is_active, op.results)):
                raise Unsupported(f"a derivative goes through {describe_opaque(op)}")
        if any(is_pointer(x) and self.is_active(x) for x in self.free_terms):
            raise Unsupported("a derivative goes through a list that is made outside the function")
        others = {x.root for x in self.free_terms if type(x) is View and is_inexact(x.dtype)} - set(sources)
        is_written = any(
            self.is_active(root) and self.find_group(root) in self.find_written_groups() for root in others
        )
        may_share = any(map(is_pointer, self.free_terms)) or (
            len(others) > 1 and any(root.origin is Origin.UNKNOWN for root in others)
        )
        if is_written and may_share:
            raise Unsupported("a differentiated function writes to an array that may have another name")

"""The analyses of the primal that reverse mode needs: basic blocks, activity, and which writes to undo."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import ARITHMETIC, WRITING
from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    Block,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Origin,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_bodies,
    get_operands,
    get_uses,
    walk,
)
from ndflow.transforms.autodiff.structured.operations import (
    LIST_WRITES,
    OPAQUE,
    describe_opaque,
    get_params,
    get_primitive,
    is_differentiable,
    is_inexact,
    propagate_activity,
    stops_gradient,
)

#: The one node for the floats in all lists.
LIST_CONTENTS = object()
LIST_OPS = ("new_list", "item", *LIST_WRITES)
#: The estimate of an unknown size or iteration count, for comparing two ways to save values.
_ASSUMED_SIZE = 1000


def estimate_size(view: Any) -> int:
    sizes = getattr(view, "shape", ())
    return math.prod(
        x if type(x) is int else min(x.bounds[1] if x.bounds else _ASSUMED_SIZE, _ASSUMED_SIZE) for x in sizes
    )


@dataclass(eq=False)
class BasicBlock:
    """Statements that all execute, in order, if the first does. An inactive branch or loop counts as one."""

    loops: tuple[Loop, ...]
    #: Every path through the region executes it exactly once.
    is_top_level: bool
    statements: list[Statement] = field(default_factory=list)


class ReverseAnalysis:
    def __init__(
        self, body: list[Statement], sources: Sequence[Any], target: Any, live_arrays: Sequence[Any]
    ) -> None:
        """The arrays in `live_arrays` are read after `body`."""
        self.body, self.target = body, target
        self.statements = list(walk(body))
        self.ops = [statement for statement in self.statements if type(statement) is Op]
        self.aliases = AliasAnalysis(StructuredProgram(body=body))
        self.definitions = {result: op for op in self.ops for result in op.results}
        #: Each jump's number, in the order of the text.
        self.jumps = {
            statement: index for index, statement in enumerate(self.statements) if type(statement) is Jump
        }
        self.incoming: dict[Block | Loop, list[Jump]] = defaultdict(list)
        for jump in self.jumps:
            self.incoming[jump.target].append(jump)
        self._exits: dict[Any, list[Jump]] = {}
        roots = {x.root: None for op in self.ops for x in (*op.operands, *op.results) if type(x) is View}
        self.outer_roots = [root for root in roots if root not in self.definitions]
        self.written = {self.node(op.operands[0]) for op in self.ops if op.name in WRITING}
        if any(self.node(root) in self.written for root in self.outer_roots if root not in sources):
            self.written |= {self.node(root) for root in self.outer_roots if root not in sources}
        #: The storages that arrays loaded from variables and lists may alias.
        self.carried = {self.node(op.results[0]) for op in self.ops if op.name == "pack"}
        self.active = self._find_active(sources, target)
        self.block_of: dict[Any, BasicBlock] = {}
        self.parts: dict[int, list[Any]] = {}
        self._partition(body, (), True)
        self.nonlocal_roots = self._find_nonlocal_roots()
        self._invariant: dict[Any, bool] = {}
        self.restored = self._choose_restored(sources, live_arrays)

    def node(self, term: Any) -> Any:
        """The node of `term` in the activity graph: itself, or for an array its alias class."""
        if type(term) is not View:
            return term if type(term) in (Value, MutableVariable) else None
        number = self.aliases.class_of(term)
        return term.root if number is None else ("storage", number)

    def get_storage_node(self, variable: MutableVariable) -> Any:
        """The node of the arrays that `variable` may refer to."""
        return "storage", self.aliases.class_of(variable)

    def is_active(self, term: Any) -> bool:
        return is_differentiable(term) and self.node(term) in self.active

    def _get_flow(self, op: Op) -> tuple[Iterable[Any], Iterable[Any]]:
        """The terms from which `op` computes, and the terms that it computes."""
        if op.name == "get":
            return [op.params["cell"]], op.results
        if op.name in ("view", "pack", "unpack") or stops_gradient(op):
            return (), ()
        if op.name == "host":
            return self._get_callback_flow(op)
        if op.name in LIST_OPS:
            return ([LIST_CONTENTS], op.results) if op.name == "item" else (op.operands, [LIST_CONTENTS])
        return (op.operands[1:], op.operands[:1]) if op.name in WRITING else (op.operands, op.results)

    def _find_active(self, sources: Sequence[Any], target: Any) -> set[Any]:
        flows = [self._get_flow(op) for op in self.ops]
        for assignment in [statement for statement in self.statements if type(statement) is Assign]:
            flows += [
                ([x], [variable]) for variable, x in zip(assignment.cells, assignment.operands, strict=True)
            ]
        varied, active = propagate_activity(flows, sources, [target], self._get_inexact_nodes)
        for op in [other_op for other_op in self.ops if other_op.name in OPAQUE]:
            inputs, outputs = map(self._get_inexact_nodes, self._get_flow(op))
            if varied.intersection(inputs) and active.intersection(outputs):
                raise Unsupported(f"a gradient goes through {describe_opaque(op)}")
        return active

    def _get_callback_flow(self, op: Op) -> tuple[Iterable[Any], Iterable[Any]]:
        """A Python callback takes and returns arrays and lists as references."""
        inputs = [*op.operands, *[other_op.operands[0] for other_op in self._find_unpacks(op.operands)]]
        references = [used for used in inputs if type(used) is Value and used.dtype == REFERENCE]
        if len(references) > len(self._find_unpacks(references)):
            # A list may hold floats, and any array that was put in one.
            inputs += [LIST_CONTENTS, *[x.operands[0] for x in self.ops if x.name == "unpack"]]
        outputs = [
            *op.results,
            *[x.results[0] for x in self.ops if x.name == "pack" and x.operands[0] in op.results],
        ]
        return inputs, outputs

    def _find_unpacks(self, operands: Sequence[Any]) -> list[Op]:
        references = [x for x in operands if type(x) is Value and x.dtype == REFERENCE]
        definitions = map(self.definitions.get, references)
        return [op for op in definitions if op is not None and op.name == "unpack"]

    def _get_inexact_nodes(self, terms: Iterable[Any]) -> list[Any]:
        return [
            x if x is LIST_CONTENTS else self.node(x)
            for x in terms
            if x is LIST_CONTENTS or is_differentiable(x)
        ]

    def find_exits(self, statement: Statement) -> list[Jump]:
        """The jumps that leave a statement."""
        if type(statement) is Jump:
            return [statement]
        if not get_bodies(statement):
            return []
        if statement not in self._exits:
            inner = [
                jump for body in get_bodies(statement) for child in body for jump in self.find_exits(child)
            ]
            self._exits[statement] = [jump for jump in inner if jump.target is not statement]
        return self._exits[statement]

    def needs_adjoint(self, statement: Statement) -> bool:
        """Whether the backward pass has a step for `statement`, not counting its inner statements."""
        if type(statement) is Assign:
            return any(map(self.is_active, statement.cells))
        if type(statement) is not Op:
            return False
        if statement.name in LIST_OPS and LIST_CONTENTS in self.active:
            return any(map(is_inexact, statement.params["slots"]))
        changed = statement.operands[:1] if statement.name in WRITING else statement.results
        return any(
            self.is_active(used) or (type(used) is View and self.node(used) in self.active)
            for used in changed
        )

    def _partition(self, body: list[Statement], loops: tuple[Loop, ...], is_top: bool) -> None:
        """Split `body` into basic blocks, and the statements whose control flow must be retraced."""
        while unused := {x for x in body if type(x) is Block and x not in self.incoming}:
            body[:] = [inner for x in body for inner in (get_bodies(x)[0] if x in unused else [x])]
        parts = self.parts[id(body)] = []
        for statement in body:
            if self.find_exits(statement) or (
                get_bodies(statement) and any(map(self.needs_adjoint, walk([statement])))
            ):
                parts.append(statement)
                for inner in get_bodies(statement):
                    self._partition(inner, (*loops, statement) if type(statement) is Loop else loops, False)
                continue
            # Such an assignment may free an array that the basic block before it has to save.
            frees = type(statement) is Assign and any(
                variable.dtype == REFERENCE for variable in statement.cells
            )
            if frees or not parts or type(parts[-1]) is not BasicBlock:
                parts.append(BasicBlock(loops, is_top))
            parts[-1].statements.append(statement)
            self.block_of.update(dict.fromkeys(walk([statement]), parts[-1]))

    def is_available(self, term: Any) -> bool:
        """Whether the backward pass can use `term` itself, since every path defines it exactly once."""
        return (
            type(term) not in (Value, View)
            or term not in self.definitions
            or self.block_of[self.definitions[term]].is_top_level
        )

    def _find_nonlocal_roots(self) -> set[View]:
        """The storages that are used outside the basic block that allocates them."""
        roots = {self.target.root} if type(self.target) is View else set()
        for statement, basic_block in self.block_of.items():
            for root in [operand.root for operand in get_operands(statement) if type(operand) is View]:
                if root not in self.definitions or self.block_of[self.definitions[root]] is not basic_block:
                    roots.add(root)
        return roots

    def find_saved_terms(self, op: Op) -> list[Any]:
        """The operands and results of `op` whose values its derivative rule reads."""
        primitive = get_primitive(op)
        if primitive is None or not self.needs_adjoint(op):
            return []
        positions = primitive.saves(list(map(self.is_active, op.operands)), get_params(op))
        return [x for i in positions for x in (op.results if i < 0 else op.operands[i : i + 1])]

    def _is_invariant(self, term: Any, loop: Loop) -> bool:
        """Whether a number or a view is the same in each iteration."""
        op = self.definitions.get(term) if type(term) in (Value, View) else None
        if op is None or op not in self.block_of or loop not in self.block_of[op].loops:
            return True
        if (term, loop) not in self._invariant:
            is_pure = op.name == "view" or op.name in ARITHMETIC
            inputs = [used for used in get_uses(op) if used is not term]
            self._invariant[term, loop] = is_pure and all(self._is_invariant(x, loop) for x in inputs)
        return self._invariant[term, loop]

    def may_repeat(self, view: Any, op: Op) -> bool:
        """Whether `op` reads the same `view` in each iteration of its loop, while the writes move on.

        An example is `a[k]` in `a[i] -= f * a[k]`. Successive copies are then compared, and shared if equal.
        """
        loops = self.block_of[op].loops
        if type(view) is not View or not loops or not self._is_invariant(view, loops[-1]):
            return False
        writes = [x for x in self.ops if x.name in WRITING and loops[-1] in self.block_of[x].loops]
        return not any(
            other_op.name != "store" and self._is_invariant(other_op.operands[0], loops[-1])
            for other_op in writes
            if self.node(other_op.operands[0]) == self.node(view)
        )

    def _choose_restored(self, sources: Sequence[Any], live_arrays: Sequence[Any]) -> set[Any]:
        """The storages whose writes the backward pass undoes, as that costs less than saving what is read."""
        reads, writes = Counter[Any](), Counter[Any]()
        for op in self.ops:
            iterations = math.prod(
                min(x.iterations[1] if x.iterations else _ASSUMED_SIZE, _ASSUMED_SIZE)
                for x in self.block_of[op].loops
            )
            if op.name in WRITING:
                writes[self.node(op.operands[0])] += iterations * (
                    1 if op.name == "store" else estimate_size(op.operands[0])
                )
            for used in self.find_saved_terms(op):
                definition = self.definitions.get(used) if type(used) is Value else None
                read = (
                    definition.operands[0] if definition is not None and definition.name == "load" else used
                )
                reads[self.node(read)] += (
                    iterations * estimate_size(used) // (3 if self.may_repeat(used, op) else 1)
                )
        visible = [root for root in self.outer_roots if root not in sources] + list(live_arrays)
        visible += [op.operands[0] for op in self.ops if op.name == "scatter"]
        visible += [
            x.operands[0] for op in self.ops if op.name == "host" for x in self._find_unpacks(op.operands)
        ]
        return {node for node in self.written & self.active if writes[node] < reads[node]} - set(
            map(self.node, visible)
        )

    def check_supported(self) -> None:
        if any(op.params.get("writes") for op in self.ops):
            # What it writes is not known here, so neither is what has to be saved.
            raise Unsupported("a differentiated function has Python write to an array")
        has_outer_lists = any(
            type(used) is Value and used.dtype == REFERENCE and used not in self.definitions
            for statement in self.statements
            for used in get_uses(statement)
        )
        holds_floats = any(
            is_inexact(slot) or slot == REFERENCE
            for op in self.ops
            if op.name in LIST_OPS
            for slot in op.params["slots"]
        )
        if has_outer_lists and holds_floats and (LIST_CONTENTS in self.active or self.carried & self.active):
            raise Unsupported("a gradient goes through lists, and one of them is made outside the function")
        for root in self.outer_roots:
            if (
                self.node(root) in self.active
                and root.origin is Origin.UNKNOWN
                and self.node(root) in self.written
            ):
                raise Unsupported(
                    "a differentiated function writes to an array that a loop around it carries"
                )


def find_jumps(analysis: ReverseAnalysis, body: Sequence[Statement]) -> list[Jump]:
    return [jump for statement in body for jump in analysis.find_exits(statement)]

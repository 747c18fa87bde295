"""Dependence analysis: whether the iterations of a counted loop may run in any order, or all at once.

It checks the loop's exits and effects itself, its variables with `reductions`, and its arrays with
`footprints`. A client adds its own tests of profitability, and of what it can lower.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.analysis.control_flow import (
    find_counter_variable,
    find_raising_statements,
    get_sole_branch,
    is_noop,
)
from ndflow.ir.analysis.footprints import Footprints, MemoryAccess
from ndflow.ir.analysis.loops import find_exit_targets, split_at_exit_test
from ndflow.ir.analysis.reductions import ReductionVariable, find_reductions
from ndflow.ir.analysis.use_def import StorageUseDef, UseDef
from ndflow.ir.builder import Builder
from ndflow.ir.ops import ARITHMETIC, WRITING, Effect, select_ops
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    Block,
    If,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Scalar,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_uses,
    walk,
)

MEMORY_DEPENDENCE = "an iteration may use an element that another one writes"
VARIABLE_DEPENDENCE = "a variable takes its value from the iteration before"
REFERENCE_DEPENDENCE = "it carries an array or a list from iteration to iteration"

_OPAQUE_OPS, _STATEFUL_OPS = select_ops(Effect.OPAQUE), select_ops(Effect.STATEFUL)
_CONTROL_OPS = {"return", "trying"}
_LIST_OPS = {"length", "item", "set_item", "append", "drop"}
_SHADOW_OPS = {"enrol", "identify", "locate"}
#: Any other stateful op is taken to use a gradient's tape.
_TAPELESS_OPS = {*_CONTROL_OPS, *_LIST_OPS, "new_list", "row", "text"}


class SerialLoopError(Exception):
    """Its message says why a loop's iterations have to run in order."""


@dataclass
class IndependentLoop:
    """A loop whose iterations are independent if `condition` holds and no two `disjoint_pairs` overlap."""

    loop: Loop
    exit_test: Block
    #: The arm of `exit_test` that runs after the last iteration.
    exit_arm: list[Statement]
    counter: MutableVariable
    reductions: list[ReductionVariable] = field(default_factory=list)
    #: What the last iteration defines for the code after the loop.
    live_out: list[Value | View] = field(default_factory=list)
    #: Each runs at most once an iteration, on a list from outside the loop.
    appends: list[Op] = field(default_factory=list)
    #: For each array from outside the loop that it writes, all the accesses to it.
    written_arrays: dict[View, list[MemoryAccess]] = field(default_factory=dict)
    #: Those that each iteration overwrites before it reads them, so that it can have its own copy.
    private_arrays: list[View] = field(default_factory=list)
    disjoint_pairs: list[tuple[View, View]] = field(default_factory=list)
    condition: Scalar = True
    #: Statements that compute `condition` in front of the loop.
    preheader: list[Statement] = field(default_factory=list)

    @property
    def iteration(self) -> list[Statement]:
        """The loop's body, without the exit test and the back edge."""
        return [statement for statement in self.loop.body[:-1] if statement is not self.exit_test]


def _find_unconditional(body: Sequence[Statement]) -> Iterator[Statement]:
    """The statements that run whenever `body` does, and the inner loops that only an empty range skips."""
    for statement in body:
        yield statement
        if type(statement) is Block and statement.body and type(loop := statement.body[-1]) is Loop:
            exits = [x for x in walk(loop.body) if type(x) is Jump and x.target is statement]
            tests = [x for x in walk(statement.body[:-1]) if type(x) is If]
            if len(exits) == 1 and len(tests) == (loop.iterations is None or loop.iterations[0] < 1):
                yield loop
        if find_exit_targets([statement]):
            return


def _match_counted_loop(loop: Loop) -> IndependentLoop:
    if loop.counter is None:
        raise SerialLoopError("its iterations are not counted beforehand")
    work, rest = split_at_exit_test(loop)
    branch = get_sole_branch(rest[0]) if rest else None
    if (
        branch is None
        or find_exit_targets(work)
        or find_exit_targets(branch.then) != find_exit_targets([loop])
    ):
        raise SerialLoopError("it may be left early")
    is_simple = all(type(x) is Assign or (type(x) is Op and x.name in ARITHMETIC) for x in rest[1:-1])
    if (counter := find_counter_variable(loop)) is None or not is_simple or not is_noop(branch.otherwise):
        raise SerialLoopError(REFERENCE_DEPENDENCE)
    return IndependentLoop(loop, rest[0], branch.then, counter)


def _check_effects(result: IndependentLoop, footprints: Footprints) -> None:
    statements, definitions = list(walk(result.iteration)), footprints.definitions
    error_paths, names = set(find_raising_statements(result.iteration)), {op.name for op in footprints.ops}
    repeated = {x for statement in statements if type(statement) is Loop for x in walk(statement.body)}
    uses_tape = names & _STATEFUL_OPS - _TAPELESS_OPS or names & {*_SHADOW_OPS, "shadow"}
    if uses_tape and "begin_gradient" not in names:
        raise SerialLoopError("a gradient saves its values in order")
    list_reads = list[Op]()
    for op in [op for op in footprints.ops if op not in error_paths]:
        if op.name in _OPAQUE_OPS or op.name in _CONTROL_OPS:
            causes = {"draw": "draws random numbers", "call": "calls a function that calls itself"}
            raise SerialLoopError(f"it {causes.get(op.name, 'calls Python')}")
        if op.name in _LIST_OPS and op.operands[0] not in definitions:
            if op.name in ("set_item", "drop") or (op.name == "append" and op in repeated):
                raise SerialLoopError("it changes a list by more than one append in an iteration")
            if REFERENCE in op.params.get("slots", ()):
                raise SerialLoopError("it uses a list of arrays")
            (result.appends if op.name == "append" else list_reads).append(op)
    if result.appends and list_reads:
        raise SerialLoopError("it reads a list that it may append to")
    for statement in set(statements).difference(error_paths, list_reads, result.appends):
        if any(
            type(x) is Value and x.dtype == REFERENCE and x not in definitions for x in get_uses(statement)
        ):
            raise SerialLoopError("a variable of an iteration holds a list from outside the loop")


def _count_assignments(statements: Iterator[Statement]) -> Counter[MutableVariable]:
    return Counter(x for statement in statements if type(statement) is Assign for x in statement.cells)


class DependenceAnalysis:
    def __init__(self, program: StructuredProgram, aliases: AliasAnalysis | None) -> None:
        """`aliases` is None for a program that has passed `check_moves`, in which no storages alias."""
        self._aliases = aliases
        self._use_def = StorageUseDef(program) if aliases is None else UseDef(program)
        self._assignment_counts = _count_assignments(program.statements())

    def analyze_loop(self, loop: Loop) -> IndependentLoop:
        """Raises `SerialLoopError` if an iteration may depend on another. It does not change the program.

        An "evaluate" op counts as a pure function of its operands.
        """
        result, builder = _match_counted_loop(loop), Builder(loop.site)
        footprints = Footprints(loop, result.iteration, builder)
        _check_effects(result, footprints)
        self._check_variables(result, footprints)
        self._check_arrays(result, footprints)
        result.preheader = builder.block
        return result

    def _check_variables(self, result: IndependentLoop, footprints: Footprints) -> None:
        iteration = result.iteration
        assigned = _count_assignments(walk(iteration))
        read = {op.params["cell"]: None for op in footprints.ops if op.name == "get"}
        carried = [x for x in read if self._assignment_counts[x] > assigned[x] and x is not result.counter]
        result.live_out = self._use_def.find_live_out([*walk(iteration), result.exit_test.body[0]])
        if (
            MutableVariable in map(type, result.live_out)
            or any(variable.dtype in (REFERENCE, ADDRESS) for variable in carried)
            or (reductions := find_reductions(iteration, carried)) is None
        ):
            raise SerialLoopError(VARIABLE_DEPENDENCE)
        result.reductions = reductions

    def _is_local(self, base: View, footprints: Footprints) -> bool:
        """Whether each iteration allocates `base`. Shadows belong to a gradient within the iteration."""
        origins = () if self._aliases is None else self._aliases.origins(base)
        return all(type(x) is tuple or x in footprints.definitions for x in (base, *origins))

    def _may_alias(self, first: View, second: View) -> bool:
        return first.root is second.root if self._aliases is None else self._aliases.may_alias(first, second)

    def _is_injective(self, base: View, footprints: Footprints) -> Scalar:
        """Whether different indices of `base` are different elements."""
        if not isinstance(self._use_def, StorageUseDef):
            return footprints.has_injective_strides(base)
        path = self._use_def.get_view_path(base)
        return not any("params" in op.params and op.primitive.repeats(op.params["params"]) for op in path)

    def _check_arrays(self, result: IndependentLoop, footprints: Footprints) -> None:
        builder, get_base = footprints.builder, footprints.get_base
        ops = [op for op in footprints.ops if op.name not in ("view", "pack")]
        bases = {get_base(x): None for op in ops for x in op.operands if type(x) is View}
        shared = [base for base in bases if not self._is_local(base, footprints)]
        written = {get_base(op.operands[0]): None for op in ops if op.name in WRITING}
        shadowed = {get_base(op.operands[0]) for op in ops if op.name in _SHADOW_OPS}
        conditions, unconditional = [], list(_find_unconditional(result.iteration))
        for base in [base for base in shared if base in written or base in shadowed]:
            others = [other for other in shared if other is not base and self._may_alias(other, base)]
            if base in shadowed or any(view in footprints.definitions for view in (base, *others)):
                raise SerialLoopError("a variable of an iteration may hold an array that the loop writes")
            result.disjoint_pairs += [(base, other) for other in others]
            accesses = result.written_arrays[base] = footprints.find_accesses(base)
            if (condition := footprints.are_disjoint(accesses)) is not False:
                condition = builder.all_of(condition, self._is_injective(base, footprints))
            if condition is False:
                condition = footprints.is_privatizable(accesses, unconditional)
                result.private_arrays.append(base)
            conditions.append(condition)
        result.condition = builder.all_of(*conditions, *footprints.assumptions)
        if result.condition is False:
            raise SerialLoopError(MEMORY_DEPENDENCE)

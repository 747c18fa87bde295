"""Reduction variables: loop-carried values to which each iteration contributes independently.

    total += f(i)              a sum: an iteration starts from zero, and the parts are added in order
    top = max(top, f(i))       an extremum: an iteration may start from any earlier value
    if f(i): found = True      a flag: it only ever changes to one constant

The tag of `total = 0`, which turns from an int into a float, is a flag that the body reads. Such a loop can
run in parallel once its flags have converged, so the arms for their earlier values are ignored.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ndflow.ir.structured import (
    Assign,
    If,
    Loop,
    MutableVariable,
    Op,
    Statement,
    Value,
    get_bodies,
    get_uses,
    is_same,
)

_SUM_DTYPES = ("int64", "float32", "float64", "complex64", "complex128")
#: Sums in these may be reassociated. In single precision that would change more than the last bits.
_REASSOCIABLE_DTYPES = ("int64", "float64", "complex128")


class ReductionKind(enum.Enum):
    SUM = enum.auto()
    EXTREMUM = enum.auto()
    FLAG = enum.auto()
    #: A flag that has to have its constant before the loop runs in parallel.
    CONVERGED_FLAG = enum.auto()
    INVARIANT = enum.auto()


class ReductionVariable(NamedTuple):
    variable: MutableVariable
    kind: ReductionKind
    #: A flag's constant, an extremum's ufunc or comparison, or whether an iteration adds more than one float.
    detail: Any = None


def _get_function(statement: Statement) -> str:
    is_scalar = type(statement) is Op and statement.name in ("apply", "exact")
    return statement.params["function"] if is_scalar else ""  # type: ignore[union-attr]


def _find_data_flow(statement: Statement) -> Iterator[tuple[Any, Sequence[Any]]]:
    """Each value or variable that `statement` defines, with the operands that may flow into it."""
    if type(statement) is Assign:
        yield from [(variable, [x]) for variable, x in zip(statement.cells, statement.operands, strict=True)]
    elif type(statement) is Op and statement.name == "get":
        yield statement.results[0], [statement.params["cell"]]
    elif type(statement) is Op and statement.name == "select":
        yield statement.results[0], statement.operands[1:]
    elif _get_function(statement):
        yield statement.results[0], statement.operands  # type: ignore[union-attr]


class _DataFlowGraph:
    def __init__(self, body: Sequence[Statement], converged: dict[Any, Any]) -> None:
        self._constants = converged
        self.definitions: dict[Value, Op] = {}
        #: Each statement that can run, and whether an inner loop repeats it.
        self.statements = dict(self._walk_reachable(body, False))
        self._successors: dict[Any, list[Any]] = defaultdict(list)
        self._predecessors: dict[Any, list[Any]] = defaultdict(list)
        for statement in self.statements:
            for target, sources in _find_data_flow(statement):
                for source in [term for term in sources if type(term) in (Value, MutableVariable)]:
                    self._successors[source].append(target)
                    self._predecessors[target].append(source)

    def _evaluate_condition(self, condition: Value) -> bool | None:
        op = self.definitions.get(condition)
        if op is not None and _get_function(op) == "equal" and type(op.operands[1]) is int:
            known = self._constants.get(op.operands[0])
            return None if known is None else bool(known == op.operands[1])
        return self._constants.get(condition)

    def _walk_reachable(
        self, body: Sequence[Statement], is_repeated: bool
    ) -> Iterator[tuple[Statement, bool]]:
        for statement in body:
            yield statement, is_repeated
            arms = get_bodies(statement)
            if type(statement) is Op:
                self.definitions.update(dict.fromkeys(statement.results, statement))
            elif (
                type(statement) is If and (truth := self._evaluate_condition(statement.condition)) is not None
            ):
                arms = [arms[not truth]]
            for inner in arms:
                yield from self._walk_reachable(inner, is_repeated or type(statement) is Loop)

    def find_cycle(self, variable: MutableVariable) -> set[Any]:
        """The values and variables on the paths from `variable` back to itself."""

        def find_reachable(edges: dict[Any, list[Any]]) -> set[Any]:
            pending, found = [variable], {variable}
            for term in pending:
                pending += (new := set(edges.get(term, ())) - found)
                found |= new
            return found

        return find_reachable(self._successors) & find_reachable(self._predecessors)

    def propagate_constants(
        self, constants: dict[Any, Any], carried: Sequence[MutableVariable]
    ) -> dict[Any, Any]:
        """`constants`, and every other value or variable that can only hold one of those constants."""
        found, pending = dict(constants), list(constants)
        for term in pending:
            pending += (
                new := [x for x in self._successors.get(term, ()) if x not in found and x not in carried]
            )
            found.update(dict.fromkeys(new, found[term]))
        is_changed = True
        while is_changed:
            is_changed = False
            for statement in self.statements:
                for target, sources in _find_data_flow(statement):
                    if target in found and target not in constants:
                        values = [found.get(x) if type(x) in (Value, MutableVariable) else x for x in sources]
                        if _get_function(statement) or any(x != found[target] for x in values):
                            del found[target]
                            is_changed = True
        return found

    def find_updates(self, cycle: set[Any]) -> Iterator[tuple[Statement, Sequence[Any], list[bool]]]:
        """Each statement that defines a member of `cycle`, its sources, and which are members."""
        for statement in self.statements:
            for target, sources in _find_data_flow(statement):
                if target in cycle:
                    yield (
                        statement,
                        sources,
                        [type(x) in (Value, MutableVariable) and x in cycle for x in sources],
                    )

    def find_other_users(self, cycle: set[Any]) -> list[Statement]:
        """The statements that use a value of `cycle` for anything else."""
        found = []
        for statement in self.statements:
            passed = [x for target, sources in _find_data_flow(statement) if target in cycle for x in sources]
            if sum(x in cycle for x in get_uses(statement)) > sum(
                type(x) is Value and x in cycle for x in passed
            ):
                found.append(statement)
        return found


def _match_flag(body: _DataFlowGraph, variable: MutableVariable, cycle: set[Any]) -> ReductionVariable | None:
    constants = set()
    for statement, sources, in_cycle in body.find_updates(cycle):
        others = [x for x, is_in_cycle in zip(sources, in_cycle, strict=True) if not is_in_cycle]
        if _get_function(statement) in ("logical_and", "logical_or"):
            constants.add(_get_function(statement) == "logical_or")
        elif (
            _get_function(statement)
            or Value in map(type, others)
            or (others and variable.dtype not in ("bool", "int64"))
        ):
            return None
        else:
            constants.update(others)
    if len(constants) != 1:
        return None if constants else ReductionVariable(variable, ReductionKind.INVARIANT)
    return ReductionVariable(
        variable,
        ReductionKind.CONVERGED_FLAG if body.find_other_users(cycle) else ReductionKind.FLAG,
        *constants,
    )


def _match_sum(body: _DataFlowGraph, variable: MutableVariable, cycle: set[Any]) -> ReductionVariable | None:
    additions = 0
    for statement, _, in_cycle in body.find_updates(cycle):
        function = _get_function(statement)
        if (function == "add" and sum(in_cycle) == 1) or (
            function == "subtract" and in_cycle == [True, False]
        ):
            additions += 1 + body.statements[statement]
        elif function or not all(in_cycle):
            return None
    if variable.dtype not in (_REASSOCIABLE_DTYPES if additions > 1 else _SUM_DTYPES) or {
        x.dtype for x in cycle
    } != {variable.dtype}:
        return None
    if any(getattr(user, "name", "") != "overflows" for user in body.find_other_users(cycle)):
        return None
    return ReductionVariable(variable, ReductionKind.SUM, additions > 1 and variable.dtype != "int64")


def _match_extremum(
    body: _DataFlowGraph, variable: MutableVariable, cycle: set[Any], flags: dict[Any, Any]
) -> ReductionVariable | None:
    functions, tests = set(), dict[Any, Statement]()
    for statement, sources, in_cycle in body.find_updates(cycle):
        if _get_function(statement) in ("maximum", "minimum") and sum(in_cycle) == 1:
            functions.add(_get_function(statement))
        elif getattr(statement, "name", "") == "select" and in_cycle == [False, True]:
            test = body.definitions.get(statement.operands[0])  # type: ignore[union-attr]
            if test is None or _get_function(test) not in ("greater", "less"):
                return None
            if all(map(is_same, test.operands, sources)):
                functions.add(_get_function(test))
            elif all(map(is_same, test.operands[::-1], sources)):
                functions.add("less" if _get_function(test) == "greater" else "greater")
            else:
                return None
            tests[test.results[0]] = test
        elif _get_function(statement) or not all(in_cycle):
            return None
    if len(functions) != 1 or {x.dtype for x in cycle} != {variable.dtype} or "complex" in variable.dtype:
        return None
    for statement in body.statements:
        # From an earlier value a test holds more often, but only if it holds at some time. That suits a flag.
        if not tests.keys().isdisjoint(get_uses(statement)):
            if getattr(statement, "name", "") != "select":
                return None
            (result,), yes = statement.results, statement.operands[1]  # type: ignore[union-attr]
            if result not in cycle and not (result in flags and type(yes) is not Value):
                return None
    return (
        ReductionVariable(variable, ReductionKind.EXTREMUM, *functions)
        if set(body.find_other_users(cycle)) <= set(tests.values())
        else None
    )


def find_reductions(
    statements: Sequence[Statement], variables: Sequence[MutableVariable]
) -> list[ReductionVariable] | None:
    """None if one of the loop-carried `variables` is not a reduction."""
    body, found = _DataFlowGraph(statements, {}), dict[MutableVariable, ReductionVariable | None]()
    flags, converged = dict[Any, Any](), dict[Any, Any]()
    for variable in variables:
        if len((cycle := body.find_cycle(variable)).intersection(variables)) > 1:
            return None  # Values rotate between variables.
        found[variable] = flag = _match_flag(body, variable, cycle)
        if flag is not None:
            (converged if flag.kind is ReductionKind.CONVERGED_FLAG else flags).update(
                dict.fromkeys(cycle, flag.detail)
            )
    body = _DataFlowGraph(statements, body.propagate_constants(converged, variables)) if converged else body
    for variable in [term for term in variables if found[term] is None]:
        cycle = body.find_cycle(variable)
        found[variable] = _match_sum(body, variable, cycle) or _match_extremum(
            body, variable, cycle, flags | converged
        )
    reductions = [term for term in found.values() if term is not None]
    return reductions if len(reductions) == len(variables) else None

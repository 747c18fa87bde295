"""The branches, loops and exits of a structured program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ndflow.ir.ops import ARITHMETIC, WRITING, Effect, select_ops
from ndflow.ir.structured import (
    Assign,
    Block,
    Exit,
    If,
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
    get_uses,
    walk,
)

_DEOPTIMIZING, _OPAQUE = select_ops(Effect.MAY_DEOPTIMIZE), select_ops(Effect.OPAQUE)


def may_deoptimize(statement: Statement) -> bool:
    if type(statement) is Op:
        return statement.name in _DEOPTIMIZING or bool(statement.params.get("may_deoptimize"))
    return statement is Exit.DEOPTIMIZED


def deoptimizes_after_effects(program: StructuredProgram) -> bool:
    """Whether it may deoptimize after it has written to an array or drawn from a generator."""
    if any(
        type(statement) is Op and statement.name == "trying" and statement.operands[0]
        for statement in program.statements()
    ):
        return True
    has_changed = False
    for statement in program.body:
        inner = list(walk([statement]))
        has_changed |= any(
            type(statement) is Op
            and (
                statement.name in _OPAQUE
                or (statement.name in WRITING and statement.operands[0].origin is not Origin.FRESH)
            )
            for statement in inner
        )
        if has_changed and any(map(may_deoptimize, inner)):
            return True
    return False


def _always_exits(body: Sequence[Statement]) -> bool:
    """Whether every path through it fails."""
    return not any(type(statement) is Jump for statement in walk(body))


def is_exit_check(statement: Statement) -> bool:
    """Whether it is a check whose failure ends the run, and reaches no exception handler."""
    return type(statement) is If and statement.is_check and _always_exits(statement.then)


def get_sole_branch(statement: Statement) -> If | None:
    """The branch that is all of a block, as the test at the end of an iteration is."""
    only = statement.body[0] if type(statement) is Block and len(statement.body) == 1 else None
    return only if type(only) is If else None


def is_noop(body: Sequence[Statement]) -> bool:
    return not any(type(statement) in (Op, Assign) for statement in walk(body))


def find_counter_variable(loop: Loop) -> MutableVariable | None:
    """The variable from which a `for` loop reads the number of its iteration."""
    gets = (statement for statement in loop.body if type(statement) is Op and statement.name == "get")
    return next((op.params["cell"] for op in gets if op.results[0] is loop.counter), None)


def find_raising_statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """The statements after which a run always raises."""
    for statement in reversed(body) if body and body[-1] is Exit.RAISED else ():
        inside = set(walk([statement]))
        if any(type(x) is Jump and x.target not in inside for x in inside):
            break
        yield from inside
    for statement in body:
        for inner in get_bodies(statement):
            yield from find_raising_statements(inner)


def branches_on_data(program: StructuredProgram, foreign: bool = False) -> bool:
    """Whether which statements run depends on more than constants and loop counters.

    With `foreign` it is part of a program, and what it does not define itself counts as data.
    """
    statements = list(program.statements())
    tainted: set[Value | View | MutableVariable] = set(program.inputs)
    if foreign:
        defined = {result for statement in statements for result in getattr(statement, "results", ())}
        tainted.update(x for statement in statements for x in get_uses(statement) if x not in defined)
    count = -1
    while count != len(tainted):
        count = len(tainted)
        for statement in statements:
            if type(statement) is Assign:
                tainted.update(
                    variable
                    for variable, x in zip(statement.cells, statement.operands, strict=True)
                    if type(x) is Value and x in tainted
                )
            elif type(statement) is Op and statement.name == "get":
                tainted.update(statement.results if statement.params["cell"] in tainted else ())
            elif type(statement) is Op and (
                statement.name not in ARITHMETIC or not tainted.isdisjoint(get_uses(statement))
            ):
                tainted.update(statement.results if statement.name != "length" else ())
    return any(
        type(statement) is If
        and not statement.is_case
        and statement.condition in tainted
        and not _always_exits(statement.then)
        and not _always_exits(statement.otherwise)
        for statement in walk(program.body)
    )

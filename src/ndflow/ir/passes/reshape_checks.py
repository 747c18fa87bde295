"""Drops the checks that a reshape's copy is one in NumPy too, where nothing could tell it from a view.

y = x[:, :n].reshape(-1)    # a view if n is the whole row, so that size deoptimizes
y[0] = 1                    # but without this write, or one to x, a copy serves every size
"""

from __future__ import annotations

from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.ops import WRITING
from ndflow.ir.passes.runner import structured_pass
from ndflow.ir.structured import (
    Op,
    Origin,
    Statement,
    StructuredProgram,
    View,
    get_bodies,
    get_operands,
    walk,
)


def _is_copy_observable(later: list[Statement], aliases: AliasAnalysis, source: View, copy: View) -> bool:
    """Whether later code writes to a copy, writes to its source and may then read it, or is given both."""
    if copy.escapes and (source.root.origin is not Origin.FRESH or source.root.escapes):
        return True
    writes = [
        (position, statement.operands[0])
        for position, statement in enumerate(later)
        if type(statement) is Op and statement.name in WRITING
    ]
    if any(aliases.may_alias(target, copy) for _, target in writes):
        return True
    first = next((position for position, target in writes if aliases.may_alias(target, source)), None)
    if first is None:
        return False
    # A loop comes back to the statements before the write.
    looped = [
        statement for loop in later[:first] if later[first] in walk([loop]) for statement in walk([loop])
    ]
    read = [x for statement in (*looped, *later[first:]) for x in get_operands(statement) if type(x) is View]
    return copy.escapes or any(aliases.may_alias(view, copy) for view in read)


@structured_pass
def eliminate_reshape_checks(program: StructuredProgram) -> None:
    if not program.reshape_copies:
        return
    aliases, copies = AliasAnalysis(program), dict[Statement, tuple[View, View]]()
    copies.update({guard: (source, copy) for guard, source, copy in program.reshape_copies})
    statements = list(program.statements())
    redundant = {
        guard
        for position, guard in enumerate(statements)
        if guard in copies
        # One that is kept in a variable or a list may meet any write, on a later iteration or in a routine.
        and not _is_copy_observable(
            statements[0 if copies[guard][1].escapes else position :], aliases, *copies[guard]
        )
        and not any(type(statement) is Op and statement.name == "call" for statement in statements)
    }
    for body in (
        *program.bodies(),
        *[inner for statement in statements for inner in get_bodies(statement)],
    ):
        body[:] = [statement for statement in body if statement not in redundant]

"""Makes every join of control flow an explicit jump, since the backward pass retraces only jumps.

Before:  if c: A  else: B
After:   block b: (if c: A; jump b  else: B; jump b)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import OP_TABLE, Effect
from ndflow.ir.structured import Assign, Block, If, Jump, Loop, Op, Statement, get_bodies, walk


def falls_through(body: Sequence[Statement]) -> bool:
    """Whether control can reach the end of `body`."""
    match body[-1] if body else None:
        case If() as branch:
            return falls_through(branch.then) or falls_through(branch.otherwise)
        case Block() as block:
            is_target = any(type(inner) is Jump and inner.target is block for inner in walk(block.body))
            return is_target or falls_through(block.body)
        case Op() as op:
            return op.name != "return" and Effect.RAISES not in OP_TABLE[op.name].effects
        case last:
            return last is None or type(last) is Assign


def make_jumps_explicit(body: list[Statement]) -> None:
    jump_counts = Counter(statement.target for statement in walk(body) if type(statement) is Jump)

    def terminate(arm: list[Statement], end: Block) -> None:
        if falls_through(arm):
            arm.append(Jump(end))

    def rewrite(statements: list[Statement]) -> None:
        for index, statement in enumerate(statements):
            for inner in get_bodies(statement):
                rewrite(inner)
            if type(statement) is If and not statement.is_check and falls_through([statement]):
                statements[index] = end = Block([statement])
                terminate(statement.then, end)
                terminate(statement.otherwise, end)
            elif type(statement) is Block and jump_counts[statement]:
                terminate(statement.body, statement)
            elif type(statement) is Loop:
                last = statement.body[-1]
                if jump_counts[statement] > (type(last) is Jump and last.target is statement):
                    raise Unsupported("a differentiated loop has a back edge that is not its last statement")

    rewrite(body)

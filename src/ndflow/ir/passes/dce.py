"""Dead-code elimination: removes each op that has no side effect and whose results have no use.

y = exp(x)
z = y + 1          ->    return x
return x
"""

from __future__ import annotations

from ndflow.ir.analysis.use_def import UseDef
from ndflow.ir.ops import Effect, can_fail, select_ops
from ndflow.ir.passes.runner import structured_pass
from ndflow.ir.structured import Op, Statement, StructuredProgram, get_bodies

_BENIGN = Effect.PURE | Effect.NAMES_MEMORY | Effect.READS | Effect.ALLOCATES | Effect.LOOPS
_REMOVABLE = select_ops(_BENIGN, none_of=~_BENIGN)


def _is_removable(op: Op) -> bool:
    return (op.name in _REMOVABLE or op.name == "text") and not can_fail(op)


@structured_pass
def eliminate_dead_code(program: StructuredProgram) -> None:
    use_def = UseDef(program)
    use_counts = use_def.use_counts

    def sweep(body: list[Statement]) -> None:
        live: list[Statement] = []
        for statement in reversed(body):
            for inner in reversed(get_bodies(statement)):
                sweep(inner)
            is_unused = type(statement) is Op and not any(use_counts[x] for x in statement.results)
            if is_unused and _is_removable(statement):  # type: ignore[arg-type]
                use_counts.subtract(use_def.get_uses(statement))
            else:
                live.append(statement)
        body[:] = reversed(live)

    for body in reversed(program.bodies()):
        sweep(body)

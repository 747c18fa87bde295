"""Chooses the loops that run on several threads: those that are independent, and long enough to gain."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ndflow.backends.cpu.structured import library
from ndflow.backends.cpu.structured.iteration_space import get_max_size, is_small_shape
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.analysis.control_flow import find_raising_statements
from ndflow.ir.analysis.cost import estimate_ufunc_cost
from ndflow.ir.analysis.dependence import DependenceAnalysis, IndependentLoop, SerialLoopError
from ndflow.ir.ops import NAMING, Effect, can_fail, select_ops
from ndflow.ir.passes.runner import structured_pass
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Exit,
    Loop,
    Op,
    Origin,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_bodies,
    walk,
)
from ndflow.runtime._native import is_sharing_forced

#: A loop with fewer operations than this, or with fewer iterations, is not parallelized.
_MIN_WORK, _MIN_ITERATIONS = 100_000, 8
_RAISING_OPS = select_ops(Effect.OPAQUE | Effect.RAISES)


class ParallelLoop(NamedTuple):
    analysis: IndependentLoop
    can_fail: bool
    #: The arrays in which the writes of later iterations have to be undone when an iteration fails.
    rollback_arrays: list[View]


def _estimate_work(body: Sequence[Statement]) -> float:
    """An approximate upper bound on the number of operations that `body` runs."""
    total = 0.0
    for x in body:
        if type(x) is Loop:
            total += (math.inf if x.iterations is None else x.iterations[1]) * _estimate_work(x.body)
        elif type(x) is not Op:
            total += sum(map(_estimate_work, get_bodies(x)))
        elif x.name not in NAMING:
            terms = [] if x.name in ("load", "store") else (*x.operands, *x.results)
            size = max(
                [math.prod(map(get_max_size, term.shape)) for term in terms if type(term) is View], default=1
            )
            total += size * (estimate_ufunc_cost(x.params["function"]) if x.name == "apply" else 1)
    return total


def _is_cheap(statement: Statement) -> bool:
    """Whether `statement` is neither a loop nor an op on a long array."""
    if type(statement) is not Op or statement.name in NAMING | {"load", "store"}:
        return type(statement) is not Loop
    return all(is_small_shape(x.shape) for x in (*statement.operands, *statement.results) if type(x) is View)


def _is_profitable(loop: Loop, is_nested: bool) -> bool:
    if loop.counter is None or loop.iterations is None or is_sharing_forced():
        return loop.counter is not None
    if is_nested and type(loop.count) is Value and all(map(_is_cheap, walk(loop.body))):
        return False
    return loop.iterations[1] >= _MIN_ITERATIONS and _estimate_work([loop]) >= _MIN_WORK


def _exposes_arrays(program: StructuredProgram) -> bool:
    """Whether Python may see, after an error, the arrays that `program` allocates."""
    return bool(program.epilogue) or any(
        type(op) is Op
        and op.name == "host"
        and REFERENCE in op.params["slots"]
        and program.python_callbacks[op.params["host"]][1] is not None
        and any(type(x) is Value and x.dtype == ADDRESS for x in op.operands)
        for op in program.statements()
    )


def _plan_threads(
    program: StructuredProgram, aliases: AliasAnalysis, analysis: IndependentLoop
) -> ParallelLoop:
    statements, error_paths = list(walk(analysis.iteration)), set(find_raising_statements(analysis.iteration))
    ops = [op for op in statements if type(op) is Op]
    if any(library.needs_python(op) for op in ops if op not in error_paths):
        raise SerialLoopError("it calls Python")
    if any(type(x) is View or x.dtype in (REFERENCE, ADDRESS) for x in analysis.live_out):
        raise SerialLoopError("an array of its last iteration is used after it")
    may_overflow = any(reduction.variable.dtype == "int64" for reduction in analysis.reductions)
    may_raise = Exit in map(type, statements) or any(op.name in _RAISING_OPS or can_fail(op) for op in ops)
    if not (may_overflow or may_raise):
        return ParallelLoop(analysis, False, [])
    rollback_arrays = []
    for base, accesses in analysis.written_arrays.items():
        is_read = any(
            not x.is_write or (x.op.name != "store" and x.op.params.get("combine", True)) for x in accesses
        )
        is_fresh = all(getattr(x, "origin", None) is Origin.FRESH for x in aliases.origins(base))
        if base not in analysis.private_arrays and (is_read or not is_fresh or _exposes_arrays(program)):
            rollback_arrays.append(base)
    return ParallelLoop(analysis, True, rollback_arrays)


@structured_pass
def plan_parallel_loops(program: StructuredProgram, aliases: AliasAnalysis) -> dict[Loop, ParallelLoop | str]:
    """For each loop that may be long enough for threads, its plan or the reason why it is serial.

    The run-time test of independence is inserted in front of each parallel loop.
    """
    plans: dict[Loop, ParallelLoop | str] = {}
    get_dependences = functools.cache(lambda: DependenceAnalysis(program, aliases))

    def visit(body: list[Statement], is_nested: bool) -> None:
        for statement in list(body):
            if type(statement) is Loop and _is_profitable(statement, is_nested):
                try:
                    analysis = get_dependences().analyze_loop(statement)
                    plans[statement] = _plan_threads(program, aliases, analysis)
                    body[body.index(statement) : body.index(statement)] = analysis.preheader
                    continue
                except SerialLoopError as error:
                    plans[statement] = str(error)
            for inner in get_bodies(statement):
                visit(inner, is_nested or type(statement) is Loop)

    visit(program.body, False)
    return plans

"""Unrolls a time loop whose iterations do the same array ops, so that one outlined region runs several.

A stencil that writes the array that it reads needs a temporary and a copy. Over several iterations the region
can alternate between two buffers instead.

    loop:                          loop:
        u[1:-1] += f(u)    =>          u[1:-1] += f(u)
        u[-1] = u[-2]                  u[-1] = u[-2]
                                       while more than 8 iterations are left: table(u)

The first iteration has made the checks and the values that do not vary, and the last leaves what is used
later.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.analysis.control_flow import find_counter_variable, get_sole_branch, is_exit_check, is_noop
from ndflow.ir.analysis.cost import is_heavy
from ndflow.ir.builder import Builder
from ndflow.ir.ops import ARITHMETIC, WRITING
from ndflow.ir.structured import (
    Assign,
    Block,
    If,
    Jump,
    Loop,
    Op,
    View,
    get_dtype,
    get_uses,
    numpy_dtype,
    walk,
)
from ndflow.primitives import creation, writing
from ndflow.primitives.pointwise import rows

UNROLL_FACTOR = 8
_MIN_ITERATIONS = 2 * UNROLL_FACTOR + 2
_EXACT_UFUNCS = ("add", "subtract", "multiply", "divide", "negative")


def _convert_to_array_ops(op: Op) -> list[Op]:
    """Equivalent ops that can be outlined, if `op` works on an element at a constant offset."""
    if op.name == "apply" and (name := op.params["function"]) in _EXACT_UFUNCS:
        is_float = {get_dtype(x) for x in (*op.operands, *op.results)} in ({"float32"}, {"float64"})
        return [
            Op("pointwise", op.operands, op.results, {}, op.site, rows[getattr(np, name)]) if is_float else op
        ]
    if op.name not in ("load", "store"):
        return [op]
    parent, offset = op.operands[:2]
    view = Op("view", (parent, offset), [element := View(parent.dtype, (), (), parent)], {}, op.site)
    if op.name == "store":
        return [view, Op("write", (element, op.operands[2]), (), {"combine": None}, op.site, writing.write)]
    params = {"dtype": numpy_dtype(parent.dtype), "order": None}
    return [view, Op("cast", (element,), op.results, params, op.site, creation.cast)]


def find_stencil_ops(loop: Loop, aliases: AliasAnalysis) -> list[Op]:
    """What each iteration does to arrays, if all do the same, only that, and with a stencil."""
    if (
        loop.counter is None
        or loop.iterations is None
        or loop.iterations[1] < _MIN_ITERATIONS
        or len(loop.body) < 4
    ):
        return []
    *iteration, test, step, _ = loop.body
    branch, counter = get_sole_branch(test), find_counter_variable(loop)
    if branch is None or not is_noop(branch.otherwise):
        return []
    if type(step) is not Assign or list(step.cells) != [counter]:
        return []
    written = [x.operands[0] for x in iteration if type(x) is Op and x.name in WRITING]
    counting, varying, work = {loop.counter}, set[Any](), list[Op]()
    for statement in iteration:
        used = {x for inner in walk([statement]) for x in get_uses(inner)}
        if type(statement) is not Op:
            if not is_exit_check(statement) or used & (counting | varying):
                return []
        elif used & counting:
            if statement.name not in ARITHMETIC:
                return []
            counting.update(statement.results)
        elif statement.name == "get" and statement.params["cell"] is counter:
            counting.update(statement.results)
        elif used & varying or not _is_invariant(statement, written, aliases):
            varying.update(statement.results)
            work += _convert_to_array_ops(statement)
    definitions = {x: op for op in work for x in op.results}
    writes = [op for op in work if op.name == "write" and is_heavy(op)]
    return work if any(_reads_neighbours(op.operands[0], op, definitions, set()) for op in writes) else []


def _is_invariant(op: Op, written: list[View], aliases: AliasAnalysis) -> bool:
    """Whether it gives the same in each iteration if its operands are the same, and does nothing else."""
    if op.name == "load":
        return not any(aliases.may_alias(op.operands[0], target) for target in written)
    return op.name in ARITHMETIC or op.name in ("view", "pack", "get")


def _reads_neighbours(target: View, op: Op, definitions: dict[Any, Op], seen: set[Any]) -> bool:
    for origin in [x for x in op.operands if type(x) is View and x is not target and x not in seen]:
        seen.add(origin)
        if origin.root is target.root or (
            origin in definitions and _reads_neighbours(target, definitions[origin], definitions, seen)
        ):
            return True
    return False


def insert_unrolled_loop(loop: Loop, outlined: Op) -> None:
    """After each iteration, run `outlined` for as long as that leaves at least one iteration."""
    step: Any = loop.body[-2]
    assert loop.count is not None
    (counter,), builder, inner, end = step.cells, Builder(loop.site), Loop(loop.site), Block()
    following: Any = builder.add(builder.get(counter), UNROLL_FACTOR)
    is_over: Any = builder.compare("less_equal", loop.count, following)
    inner.body = [
        *builder.block,
        If(is_over, [Jump(end)], [outlined, Assign([counter], [following]), Jump(inner)]),
    ]
    end.body.append(inner)
    loop.body.insert(-1, end)

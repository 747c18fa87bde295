"""Loops that wait for a signal handler or another thread to change the caller's state.

The caller's state is read once, by the guards. That is not enough for the exit test of a loop, so a bool that
such a test reads is loaded again after each poll for signals. A loop that waits for anything else runs in
Python.
"""

from __future__ import annotations

import ast
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from ndflow.core.errors import Site
from ndflow.frontend.ast import callbacks
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.expressions import branch
from ndflow.frontend.ast.values import UNBOUND
from ndflow.frontend.guard_builder import get_stored_attribute
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.ops import ARITHMETIC, WRITING
from ndflow.ir.proxies.numbers import make_number, to_bool
from ndflow.ir.structured import (
    If,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Statement,
    get_bodies,
    get_uses,
    walk,
)
from ndflow.semantics.language import FrozenDict


def _is_exit_test(ctx: Context, node: ast.If | ast.While) -> bool:
    """Whether the test of `node` can end a loop of the current function."""
    if isinstance(node, ast.While):
        return True
    return bool(ctx.frame.loops) and any(
        isinstance(statement, (ast.Break, ast.Return, ast.Raise)) for statement in (*node.body, *node.orelse)
    )


def branch_on_test(
    ctx: Context, node: ast.If | ast.While, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> None:
    """Branch on the test of `node`, during which `ctx.is_in_exit_test` holds if it can end a loop."""

    def call_with_flag(is_in_exit_test: bool, function: Callable[[], Any]) -> None:
        previous, ctx.is_in_exit_test = ctx.is_in_exit_test, is_in_exit_test
        try:
            function()
        finally:
            ctx.is_in_exit_test = previous

    arms = [functools.partial(call_with_flag, ctx.is_in_exit_test, arm) for arm in (then, otherwise)]
    call_with_flag(_is_exit_test(ctx, node), lambda: branch(ctx, node.test, *arms))


def _read_flag(key: Any, holder: Any) -> bool:
    if isinstance(holder, (dict, FrozenDict, list, deque)):
        return bool(holder[key])
    return bool(getattr(holder, key) if isinstance(holder, type) else get_stored_attribute(holder, key))


def reload_if_polled(ctx: Context, holder: Any, key: Any, value: Any) -> Any:
    """The current value of the member `key` of `holder`, which was last known as `value`."""
    if not ctx.open_loops or ctx.is_transformed() or ctx.routines:
        return value
    if not callable(value) and type(value) is not ModuleType and value is not UNBOUND:
        ctx.polling_loops.update(ctx.open_loops)
    if type(value) is not bool or not ctx.is_in_exit_test:
        return value
    if (holder, key) in ctx.state:
        ctx.stale_flag_bodies.append(ctx.open_loops[-1].body)
        return value
    ctx.requires_capture = True
    # Variables start as zero, so a call that has not polled makes no callback.
    last_count, is_changed = MutableVariable("int64"), MutableVariable("bool")
    poll_count = ctx.fresh("poll_count", "int64")

    def reload_flag() -> None:
        function, spec = functools.partial(_read_flag, key), callbacks.infer_result_spec(True)
        (flag,) = callbacks.call(ctx, function, (holder,), result_specs=[spec], is_bare=True)
        ctx.block[-1].params["may_deoptimize"] = False  # type: ignore[union-attr]
        ctx.assign(
            [last_count, is_changed], [poll_count, ctx.compare("not_equal", to_bool(ctx, flag), value)]
        )

    effects = ctx.effects
    ctx.emit_if(ctx.compare("not_equal", poll_count, ctx.get(last_count)), reload_flag)
    ctx.effects = effects
    return make_number(ctx, ctx.compare("not_equal", ctx.get(is_changed), value), True)


def _find_exit_conditions(
    body: Sequence[Statement], inner: set[Statement], conditions: Any = ()
) -> Iterator[Any]:
    """For each jump to a target outside `inner`, the conditions of the branches that enclose it."""
    for statement in body:
        if type(statement) is Jump and statement.target not in inner:
            yield conditions
        enclosing = (*conditions, statement.condition) if type(statement) is If else conditions
        for nested in get_bodies(statement):
            yield from _find_exit_conditions(nested, inner, enclosing)


def _find_variant_values(ctx: Context, loop: Loop) -> set[Any]:
    """The values that the loop itself may change from one iteration to the next."""
    ops = [statement for statement in walk(loop.body) if type(statement) is Op]
    aliases, variant = functools.cache(lambda: AliasAnalysis(ctx.program)), set[Any]()
    may_write_anywhere = any(op.name == "call" or op.params.get("writes") for op in ops)
    for op in ops:
        is_invariant = op.name in ARITHMETIC or op.name == "view"
        if op.name == "load" and op.operands[0].root in ctx.externals.arrays and not may_write_anywhere:
            targets = [other.operands[0] for other in ops if other.name in WRITING]
            is_invariant = not any(aliases().may_alias(target, op.operands[0]) for target in targets)
            is_invariant = is_invariant and not ctx.externals.find_overlapping()
        if not is_invariant or not variant.isdisjoint(get_uses(op)):
            variant.update(op.results)
    return variant


def _waits_for_other_code(ctx: Context, loop: Loop) -> bool:
    """Whether the exit of `loop` depends on state that it neither writes nor loads again."""
    inner = set(walk([loop]))
    if not any(type(statement) is Jump and statement.target is loop for statement in inner):
        return False
    if any(body is loop.body for body in ctx.stale_flag_bodies):
        return True
    if loop.counter is not None:
        return False
    if not (exits := list(_find_exit_conditions(loop.body, inner))):
        return loop in ctx.polling_loops
    variant = _find_variant_values(ctx, loop)
    return all(conditions and variant.isdisjoint(conditions) for conditions in exits)


def find_waiting_loop(ctx: Context) -> Site | None:
    """The site of a loop that has to run in Python, since only Python would see the change that ends it."""
    loops = [statement for statement in ctx.program.statements() if type(statement) is Loop]
    return next((loop.site for loop in loops if _waits_for_other_code(ctx, loop)), None)

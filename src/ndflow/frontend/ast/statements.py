"""The handlers of statements."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ndflow.frontend.ast import (
    attributes,
    callbacks,
    escapes,
    for_loops,
    names,
    operators,
    polling,
    prelude,
    subscripts,
)
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.expressions import OPERATORS, assign, branch, evaluate, load_attribute, make_closure
from ndflow.frontend.ast.flow import Label
from ndflow.frontend.ast.values import UNBOUND, is_constant, narrow
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy
from ndflow.ir.structured import Exit, Loop


@functools.singledispatch
def _execute(node: ast.stmt, ctx: Context) -> None:
    if not isinstance(node, (ast.Pass, ast.Global, ast.Nonlocal)):
        raise Unsupported(f"it has a statement of the kind {type(node).__name__}")


def execute(ctx: Context, body: Sequence[ast.stmt]) -> None:
    outer, is_in_exit_test = (ctx.node, ctx.site), ctx.is_in_exit_test
    for node in body:
        # Of a function that an exit test calls, only the result belongs to the test.
        ctx.is_in_exit_test = is_in_exit_test and isinstance(node, ast.Return)
        ctx.check_budget()
        ctx.enter(node)
        _execute.dispatch(type(node))(node, ctx)
        _drop_dead_variables(ctx, node)
        escapes.check_logged_are_dead(ctx)
    ctx.node, ctx.site = outer


def _drop_dead_variables(ctx: Context, node: ast.stmt, at_header: bool = False) -> None:
    scope = ctx.frame.scope
    live = (scope.liveness.live_at_header if at_header else scope.liveness.live_after)[node]
    for name in scope.locals - live:
        ctx.state.pop((ctx.frame, name), None)


@_execute.register(ast.Expr)
def _execute_expression(node: ast.Expr, ctx: Context) -> None:
    evaluate(ctx, node.value)


@_execute.register(ast.Assign)
def _execute_assign(node: ast.Assign, ctx: Context) -> None:
    value = evaluate(ctx, node.value)
    for target in node.targets:
        assign(ctx, target, value)


@_execute.register(ast.AnnAssign)
def _execute_annotated_assign(node: ast.AnnAssign, ctx: Context) -> None:
    if node.value is not None:
        assign(ctx, node.target, evaluate(ctx, node.value))


@_execute.register(ast.AugAssign)
def _execute_augmented_assign(node: ast.AugAssign, ctx: Context) -> None:
    target = node.target

    def apply_operator(old: Any) -> Any:
        return operators.apply_binary(
            ctx, OPERATORS[type(node.op)], old, evaluate(ctx, node.value), in_place=True
        )

    if isinstance(target, ast.Name):
        names.store(ctx, target.id, apply_operator(names.load(ctx, target.id)))
    elif isinstance(target, ast.Attribute):
        owner, name = evaluate(ctx, target.value), names.mangle_name(ctx, target.attr)
        old = load_attribute(ctx, owner, name)
        new = apply_operator(old)
        if new is not old or not attributes.is_redundant_store(ctx, owner, name, old):
            ctx.fork_cases(lambda: attributes.set_attribute(ctx, owner, name, new))
    else:
        container, key = evaluate(ctx, target.value), evaluate(ctx, target.slice)
        old = ctx.fork_cases(lambda: subscripts.get_item(ctx, container, key))
        new = apply_operator(old)

        def store() -> None:
            # A view has been changed in place already.
            is_array = type(narrow(ctx, container)) is ArrayProxy
            if not (
                new is old
                and type(old) is ArrayProxy
                and is_array
                and subscripts.is_basic_index(ctx, narrow(ctx, key))
            ):
                subscripts.set_item(ctx, container, key, new)

        ctx.fork_cases(store)


@_execute.register(ast.Delete)
def _execute_delete(node: ast.Delete, ctx: Context) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name) and target.id in ctx.frame.names:
            names.load(ctx, target.id)
            names.store(ctx, target.id, UNBOUND)
        elif isinstance(target, ast.Subscript):
            ctx.call(prelude.delete, (evaluate(ctx, target.value), evaluate(ctx, target.slice)), {})
        else:
            raise Unsupported("it deletes a global or an attribute")


@_execute.register(ast.If)
def _execute_if(node: ast.If, ctx: Context) -> None:
    def execute_arm(body: Sequence[ast.stmt]) -> None:
        execute(ctx, body)
        _drop_dead_variables(ctx, node)

    polling.branch_on_test(ctx, node, lambda: execute_arm(node.body), lambda: execute_arm(node.orelse))


def _execute_loop_body(ctx: Context, node: ast.For | ast.While, end: Label) -> None:
    frame = ctx.frame

    def body(next_iteration: Label) -> None:
        frame.loops.append((end, next_iteration))
        try:
            execute(ctx, node.body)
        finally:
            frame.loops.pop()
        _drop_dead_variables(ctx, node, at_header=True)

    ctx.with_label(body)


@_execute.register(ast.For)
def _execute_for(node: ast.For, ctx: Context) -> None:
    iterable = evaluate(ctx, node.iter)

    def emit_loop(end: Label) -> None:
        def iteration(item: Any) -> None:
            assign(ctx, node.target, item)
            _execute_loop_body(ctx, node, end)

        _drop_dead_variables(ctx, node, at_header=True)
        for_loops.iterate(ctx, iterable, ctx.bind_location(iteration))
        execute(ctx, node.orelse)
        _drop_dead_variables(ctx, node)

    ctx.with_label(emit_loop)


@_execute.register(ast.While)
def _execute_while(node: ast.While, ctx: Context) -> None:
    location, site = ctx.get_location(), ctx.site

    def emit_loop(end: Label) -> None:
        def finish() -> NoReturn:
            execute(ctx, node.orelse)
            _drop_dead_variables(ctx, node)
            ctx.jump(end)

        _drop_dead_variables(ctx, node, at_header=True)
        ctx.emit_loop(
            location,
            Loop(site),
            lambda: polling.branch_on_test(ctx, node, lambda: _execute_loop_body(ctx, node, end), finish),
        )

    ctx.with_label(emit_loop)


@_execute.register(ast.Break)
@_execute.register(ast.Continue)
def _execute_loop_exit(node: ast.stmt, ctx: Context) -> None:
    _drop_dead_variables(ctx, node)
    ctx.jump(ctx.frame.loops[-1][isinstance(node, ast.Continue)])


@_execute.register(ast.Return)
def _execute_return(node: ast.Return, ctx: Context) -> None:
    ctx.finish_call(node.value and evaluate(ctx, node.value))


@_execute.register(ast.FunctionDef)
def _execute_function_def(node: ast.FunctionDef, ctx: Context) -> None:
    decorators = [evaluate(ctx, expression) for expression in node.decorator_list]
    function: Any = make_closure(ctx, node)
    for decorator in reversed(decorators):
        function = ctx.call(decorator, (function,), {})
    names.store(ctx, node.name, function)


def _raise_new(
    ctx: Context, cls: Any, arguments: Sequence[ast.expr], keywords: Sequence[ast.keyword] = ()
) -> NoReturn:
    if not (isinstance(cls, type) and issubclass(cls, Exception)) or not all(item.arg for item in keywords):
        raise Unsupported("it raises something other than a new exception")
    args, kwargs = (
        [evaluate(ctx, item) for item in arguments],
        {str(x.arg): evaluate(ctx, x.value) for x in keywords},
    )
    callbacks.raise_exception(ctx, cls, args, kwargs)


@_execute.register(ast.Raise)
def _execute_raise(node: ast.Raise, ctx: Context) -> None:
    if node.exc is None or node.cause is not None:
        raise Unsupported("it raises an exception again, or from another")
    if isinstance(node.exc, ast.Call):
        _raise_new(ctx, evaluate(ctx, node.exc.func), node.exc.args, node.exc.keywords)
    _raise_new(ctx, evaluate(ctx, node.exc), ())


@_execute.register(ast.Assert)
def _execute_assert(node: ast.Assert, ctx: Context) -> None:
    if __debug__:
        branch(
            ctx,
            node.test,
            lambda: None,
            lambda: _raise_new(ctx, AssertionError, [node.msg] if node.msg else ()),
        )


def _uses_exception(handler: ast.ExceptHandler) -> bool:
    return any(
        (isinstance(node, ast.Name) and node.id == handler.name)
        or (isinstance(node, ast.Raise) and (node.exc is None or node.cause is not None))
        for node in ast.walk(handler)
    )


@_execute.register(ast.Try)
def _execute_try(node: ast.Try, ctx: Context) -> None:
    """An exception that passes through `finally`, or that a handler inspects, deoptimizes."""
    exits = (ast.Return, ast.Break, ast.Continue)
    if ctx.frame.consumer is not None or (
        node.finalbody and any(isinstance(x, exits) for x in ast.walk(node))
    ):
        raise Unsupported("it has try in a generator, or leaves through a finally clause")
    caught = [
        BaseException if handler.type is None else evaluate(ctx, handler.type) for handler in node.handlers
    ]
    if not is_constant(tuple(caught)):
        raise Unsupported("what it catches is only known at run time")
    saved_handlers, frame = ctx.handlers, ctx.frame
    deoptimize = functools.partial(ctx.leave, Exit.DEOPTIMIZED)
    outer: list[Any] = [*saved_handlers, (BaseException, deoptimize)] if node.finalbody else saved_handlers

    def emit_protected(index: int, end: Label, handlers: list[Any]) -> None:
        """The body, inside one block for each handler. That block's end is where its handler starts."""
        if index == len(caught):
            ctx.handlers = [*outer, *reversed(handlers)]
            try:
                execute(ctx, node.body)
            finally:
                ctx.handlers = outer
            execute(ctx, node.orelse)
        elif _uses_exception(node.handlers[index]):
            emit_protected(index + 1, end, [*handlers, (caught[index], deoptimize)])
        else:
            ctx.with_label(
                lambda start: emit_protected(
                    index + 1, end, [*handlers, (caught[index], lambda: ctx.jump(start))]
                )
            )
            ctx.frame = frame
            execute(ctx, node.handlers[index].body)
        ctx.jump(end)

    try:
        ctx.with_label(lambda end: emit_protected(0, end, []))
    finally:
        ctx.handlers = saved_handlers
    if not saved_handlers:
        ctx.emit("trying", (False,))
    execute(ctx, node.finalbody)


def _lower_pattern(subject: ast.expr, pattern: ast.pattern) -> ast.expr:
    if isinstance(pattern, ast.MatchOr):
        return ast.BoolOp(
            ast.Or(), [_lower_pattern(subject, alternative) for alternative in pattern.patterns]
        )
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(subject, [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchSingleton):
        return ast.Compare(subject, [ast.Is()], [ast.Constant(pattern.value)])
    if isinstance(pattern, ast.MatchAs) and pattern.name is None:
        return ast.Constant(True)
    raise Unsupported("it matches a pattern that is no constant")


@_execute.register(ast.Match)
def _execute_match(node: ast.Match, ctx: Context) -> None:
    subject = ast.Constant(evaluate(ctx, node.subject))

    def execute_arm(body: Sequence[ast.stmt]) -> None:
        execute(ctx, body)
        _drop_dead_variables(ctx, node)

    def match_cases(cases: Sequence[ast.match_case]) -> None:
        if cases:
            test = ast.BoolOp(
                ast.And(), [_lower_pattern(subject, cases[0].pattern), *filter(None, [cases[0].guard])]
            )
            branch(ctx, test, lambda: execute_arm(cases[0].body), lambda: match_cases(cases[1:]))
        _drop_dead_variables(ctx, node)

    match_cases(node.cases)


@_execute.register(ast.With)
def _execute_with(node: ast.With, ctx: Context) -> None:
    for item in node.items:
        call = item.context_expr
        if (
            not isinstance(call, ast.Call)
            or item.optional_vars
            or evaluate(ctx, call.func) is not np.errstate
        ):
            raise Unsupported("it has a with statement")
        if call.args or any(
            evaluate(ctx, keyword.value) not in ("ignore", "warn") for keyword in call.keywords
        ):
            raise Unsupported("it asks np.errstate to raise or to call")
    execute(ctx, node.body)


@_execute.register(ast.Import)
@_execute.register(ast.ImportFrom)
def _execute_import(node: Any, ctx: Context) -> None:
    for alias in node.names:
        name = node.module if isinstance(node, ast.ImportFrom) else alias.name
        if name not in sys.modules or getattr(node, "level", None):
            raise Unsupported(f"it imports {name}")
        if isinstance(node, ast.ImportFrom):
            names.store(ctx, alias.asname or alias.name, load_attribute(ctx, sys.modules[name], alias.name))
        else:
            top = name.partition(".")[0]
            names.store(ctx, alias.asname or top, sys.modules[name if alias.asname else top])

"""The handlers of expressions and of assignment targets."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ndflow.frontend.ast import attributes, callbacks, for_loops, lists, names, operators, subscripts
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.liveness import find_assigned_names
from ndflow.frontend.ast.values import (
    CallFrame,
    Closure,
    Contents,
    External,
    Instance,
    LazyIterator,
    StaticDict,
    TaggedUnion,
    is_constant,
    narrow,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.numbers import make_number
from ndflow.ir.structured import Scalar
from ndflow.semantics.operators import ARITHMETIC, COMPARISONS, UNARY_OPERATORS

OPERATORS: dict[Any, Callable[..., Any]] = {
    op.node_type: op.function
    for op in (*ARITHMETIC.values(), *COMPARISONS.values(), *UNARY_OPERATORS.values())
}


@functools.singledispatch
def _evaluate(node: ast.expr, ctx: Context) -> Any:
    raise Unsupported(f"it has an expression of the kind {type(node).__name__}")


def evaluate(ctx: Context, node: ast.expr) -> Any:
    outer = ctx.enter(node)
    value = _evaluate.dispatch(type(node))(node, ctx)
    ctx.node, ctx.site = outer
    return value


def evaluate_condition(ctx: Context, node: ast.expr) -> Scalar:
    """The truth value of `node`, which avoids merging the values of `and` and `or`."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return ctx.negate(evaluate_condition(ctx, node.operand))
    if not isinstance(node, ast.BoolOp):
        return operators.evaluate_truth(ctx, evaluate(ctx, node))

    def evaluate_rest(values: Sequence[ast.expr]) -> Scalar:
        first = evaluate_condition(ctx, values[0])
        if len(values) == 1:
            return first
        if isinstance(node.op, ast.And):
            return ctx.branch_on_truth(first, lambda: evaluate_rest(values[1:]), lambda: False)
        return ctx.branch_on_truth(first, lambda: True, lambda: evaluate_rest(values[1:]))

    return evaluate_rest(node.values)


def branch(ctx: Context, node: ast.expr, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Branch on `node` with short-circuit jumps, so that each arm can assume the conditions before it."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return branch(ctx, node.operand, otherwise, then)
    if not isinstance(node, ast.BoolOp):
        return ctx.branch(evaluate_condition(ctx, node), then, otherwise)
    is_and = isinstance(node.op, ast.And)
    all_passed, short_circuited = (then, otherwise) if is_and else (otherwise, then)

    def emit_branch(end: Any) -> Any:
        def emit_tests(short_circuit: Any) -> None:
            for operand in node.values:
                condition = evaluate_condition(ctx, operand)
                ctx.exit_if(ctx.negate(condition) if is_and else condition, lambda: ctx.jump(short_circuit))
            ctx.jump(end, all_passed())

        ctx.with_label(emit_tests)
        return short_circuited()

    return ctx.with_label(emit_branch)


@_evaluate.register(ast.Constant)
def _evaluate_constant(node: ast.Constant, ctx: Context) -> Any:
    return node.value


@_evaluate.register(ast.Name)
def _evaluate_name(node: ast.Name, ctx: Context) -> Any:
    return names.load(ctx, node.id)


def load_attribute(ctx: Context, owner: Any, name: str) -> Any:
    is_object = type(owner) in (Instance, External)
    subject = repr(attributes.get_class(owner).__name__) if is_object else "this"
    message = f"{subject} object has no attribute {name!r}"
    return ctx.fork_cases(
        lambda: ctx.require_bound(
            attributes.get_attribute(ctx, owner, names.mangle_name(ctx, name)), AttributeError, message
        )
    )


@_evaluate.register(ast.Attribute)
def _evaluate_attribute(node: ast.Attribute, ctx: Context) -> Any:
    return load_attribute(ctx, evaluate(ctx, node.value), node.attr)


@_evaluate.register(ast.Subscript)
def _evaluate_subscript(node: ast.Subscript, ctx: Context) -> Any:
    container, key = evaluate(ctx, node.value), evaluate(ctx, node.slice)
    return ctx.fork_cases(lambda: subscripts.get_item(ctx, container, key))


@_evaluate.register(ast.Slice)
def _evaluate_slice(node: ast.Slice, ctx: Context) -> Any:
    return slice(*[part and evaluate(ctx, part) for part in (node.lower, node.upper, node.step)])


@_evaluate.register(ast.BinOp)
def _evaluate_binary(node: ast.BinOp, ctx: Context) -> Any:
    return operators.apply_binary(
        ctx, OPERATORS[type(node.op)], evaluate(ctx, node.left), evaluate(ctx, node.right)
    )


@_evaluate.register(ast.UnaryOp)
def _evaluate_unary(node: ast.UnaryOp, ctx: Context) -> Any:
    if isinstance(node.op, ast.Not):
        return make_number(ctx, evaluate_condition(ctx, node), True)
    value = evaluate(ctx, node.operand)
    return ctx.fork_cases(lambda: operators.apply_unary(ctx, OPERATORS[type(node.op)], value))


@_evaluate.register(ast.BoolOp)
def _evaluate_boolean(node: ast.BoolOp, ctx: Context) -> Any:
    def evaluate_rest(values: Sequence[ast.expr]) -> Any:
        first = evaluate(ctx, values[0])
        if len(values) == 1:
            return first
        arms = (lambda: evaluate_rest(values[1:]), lambda: first)
        return ctx.branch(
            operators.evaluate_truth(ctx, first), *(arms if isinstance(node.op, ast.And) else arms[::-1])
        )

    return evaluate_rest(node.values)


def _apply_comparison(ctx: Context, op: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(op, (ast.Is, ast.IsNot)):
        condition = operators.is_identical(ctx, a, b)
    elif isinstance(op, (ast.In, ast.NotIn)):
        condition = operators.evaluate_truth(
            ctx, ctx.fork_cases(lambda: make_number(ctx, operators.contains(ctx, a, b), True))
        )
    else:
        return operators.apply_binary(ctx, OPERATORS[type(op)], a, b)
    return make_number(
        ctx, ctx.negate(condition) if isinstance(op, (ast.IsNot, ast.NotIn)) else condition, True
    )


@_evaluate.register(ast.Compare)
def _evaluate_comparison(node: ast.Compare, ctx: Context) -> Any:
    def evaluate_rest(left: Any, index: int) -> Any:
        right = evaluate(ctx, node.comparators[index])
        result = _apply_comparison(ctx, node.ops[index], left, right)
        if index + 1 == len(node.ops):
            return result
        return ctx.branch(
            operators.evaluate_truth(ctx, result), lambda: evaluate_rest(right, index + 1), lambda: result
        )

    return evaluate_rest(evaluate(ctx, node.left), 0)


@_evaluate.register(ast.IfExp)
def _evaluate_conditional(node: ast.IfExp, ctx: Context) -> Any:
    return branch(ctx, node.test, lambda: evaluate(ctx, node.body), lambda: evaluate(ctx, node.orelse))


@_evaluate.register(ast.NamedExpr)
def _evaluate_named(node: ast.NamedExpr, ctx: Context) -> Any:
    value = evaluate(ctx, node.value)
    assign(ctx, node.target, value)
    return value


def _evaluate_elements(ctx: Context, nodes: Sequence[ast.expr]) -> list[Any]:
    values: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            value = evaluate(ctx, node.value)
            values += ctx.fork_cases(lambda value=value: tuple(for_loops.unpack(ctx, narrow(ctx, value))))  # type: ignore[misc]
        else:
            values.append(evaluate(ctx, node))
    return values


@_evaluate.register(ast.Tuple)
def _evaluate_tuple(node: ast.Tuple, ctx: Context) -> Any:
    return tuple(_evaluate_elements(ctx, node.elts))


@_evaluate.register(ast.List)
def _evaluate_list(node: ast.List, ctx: Context) -> Any:
    return lists.make_list(ctx, _evaluate_elements(ctx, node.elts))


@_evaluate.register(ast.Set)
def _evaluate_set(node: ast.Set, ctx: Context) -> Any:
    is_only_searched, items = (
        isinstance(ctx.parent_node, ast.Compare),
        tuple(_evaluate_elements(ctx, node.elts)),
    )
    return frozenset(items) if is_only_searched and is_constant(items) else ctx.make_hash_table(set, items)


def make_dict(ctx: Context, pairs: Sequence[tuple[Any, Any]]) -> Any:
    if ctx.get_location() in ctx.inference.tables:
        return ctx.make_hash_table(dict, tuple(pairs))
    result = StaticDict(ctx.get_location())
    ctx.state[result, None], ctx.state[result, "items"] = True, Contents()
    for key, value in pairs:
        subscripts.set_item(ctx, result, key, value)
    return result


@_evaluate.register(ast.Dict)
def _evaluate_dict(node: ast.Dict, ctx: Context) -> Any:
    pairs: list[tuple[Any, Any]] = []
    for key, value in zip(node.keys, node.values, strict=True):
        pairs += (
            [(evaluate(ctx, key), evaluate(ctx, value))] if key else ctx.get_dict_items(evaluate(ctx, value))
        )
    return make_dict(ctx, pairs)


@_evaluate.register(ast.Call)
def _evaluate_call(node: ast.Call, ctx: Context) -> Any:
    is_method = isinstance(node.func, ast.Attribute)
    callee: Any = node.func
    function = evaluate(ctx, callee.value if is_method else callee)
    # The method of a union is looked up for each alternative, since bound methods cannot be merged.
    is_late = is_method and type(function) is TaggedUnion
    function = load_attribute(ctx, function, callee.attr) if is_method and not is_late else function
    args, kwargs = _evaluate_elements(ctx, node.args), {}
    for keyword in node.keywords:
        value = evaluate(ctx, keyword.value)
        for name, argument in [(keyword.arg, value)] if keyword.arg else ctx.get_dict_items(value):
            if name in kwargs:
                ctx.fail(TypeError, f"got multiple values for keyword argument {name!r}")
            kwargs[name] = argument
    is_direct = type(ctx.frame.home) is External
    if is_late:
        return ctx.fork_cases(
            lambda: ctx.call(load_attribute(ctx, narrow(ctx, function), callee.attr), args, kwargs, is_direct)
        )
    return ctx.call(function, args, kwargs, is_direct)


def make_closure(ctx: Context, node: ast.FunctionDef | ast.Lambda) -> Closure:
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    defaults = tuple([evaluate(ctx, default) for default in node.args.defaults])
    return Closure(
        node, ctx.frame, defaults, {arg.arg: evaluate(ctx, default) for arg, default in pairs if default}
    )


@_evaluate.register(ast.Lambda)
def _evaluate_lambda(node: ast.Lambda, ctx: Context) -> Any:
    return make_closure(ctx, node)


def _produce_element(ctx: Context, node: Any, consume: Callable[[Any], None], unroll_limit: int) -> None:
    """Pass to `consume` the item of one iteration of a comprehension, or all the items that it unpacks."""
    if isinstance(node, ast.DictComp):
        key = evaluate(ctx, node.key)
        for pair in ctx.get_dict_items(key) if node.value is None else [(key, evaluate(ctx, node.value))]:
            consume(pair)
    elif isinstance(node.elt, ast.Starred):
        for_loops.iterate(ctx, evaluate(ctx, node.elt.value), consume, unroll_limit)
    else:
        consume(evaluate(ctx, node.elt))


def _make_generator(ctx: Context, node: Any) -> LazyIterator:
    outer, first = ctx.frame, evaluate(ctx, node.generators[0].iter)
    targets = find_assigned_names([generator.target for generator in node.generators])
    frame = CallFrame(ctx.get_location(), targets, outer.scope, outer.home, outer)

    def emit_clause(index: int, consume: Callable[[Any], None], unroll_limit: int) -> None:
        generator = node.generators[index]

        def iteration(item: Any) -> None:
            with ctx.in_frame(frame, generator):
                assign(ctx, generator.target, item)
                apply_filters(generator.ifs)
                ctx.forget(
                    frame, find_assigned_names([generator.target for generator in node.generators[:index]])
                )

        def apply_filters(tests: Sequence[ast.expr]) -> None:
            if tests:
                branch(ctx, tests[0], lambda: apply_filters(tests[1:]), lambda: None)
            elif index + 1 < len(node.generators):
                emit_clause(index + 1, consume, unroll_limit)
            else:
                _produce_element(ctx, node, consume, unroll_limit)

        with ctx.in_frame(frame, generator):
            for_loops.iterate(ctx, evaluate(ctx, generator.iter) if index else first, iteration, unroll_limit)

    def iterate(consume: Callable[[Any], None], unroll_limit: int) -> None:
        ctx.state[frame, None] = True
        emit_clause(0, ctx.bind_location(consume), unroll_limit)
        ctx.forget(frame)

    if any(isinstance(child, ast.Lambda) for child in ast.walk(node)) and not isinstance(
        node, ast.GeneratorExp
    ):
        raise Unsupported("a comprehension makes functions")
    return LazyIterator(iterate, ctx.loop_depth)


@_evaluate.register(ast.GeneratorExp)
def _evaluate_generator(node: ast.GeneratorExp, ctx: Context) -> Any:
    return _make_generator(ctx, node)


@_evaluate.register(ast.ListComp)
def _evaluate_list_comprehension(node: ast.ListComp, ctx: Context) -> Any:
    items, result = _make_generator(ctx, node), lists.make_list(ctx, ())
    items.iterate(lambda item: lists.append(ctx, result, item), for_loops.UNROLL_LIMIT)
    return result


@_evaluate.register(ast.DictComp)
def _evaluate_dict_comprehension(node: ast.DictComp, ctx: Context) -> Any:
    pairs, result = _make_generator(ctx, node), make_dict(ctx, ())
    pairs.iterate(lambda pair: subscripts.set_item(ctx, result, *pair), for_loops.UNROLL_LIMIT)
    return result


@_evaluate.register(ast.SetComp)
def _evaluate_set_comprehension(node: ast.SetComp, ctx: Context) -> Any:
    return ctx.make_hash_table(set, _make_generator(ctx, node))


@_evaluate.register(ast.YieldFrom)
def _evaluate_yield_from(node: ast.YieldFrom, ctx: Context) -> None:
    for_loops.iterate(ctx, evaluate(ctx, node.value), ctx.frame.consumer)


@_evaluate.register(ast.Yield)
def _evaluate_yield(node: ast.Yield, ctx: Context) -> None:
    ctx.frame.consumer(node.value and evaluate(ctx, node.value))


def _format_parts(*parts: Any) -> str:
    converters: dict[int, Any] = {-1: lambda value: value, ord("s"): str, ord("r"): repr, ord("a"): ascii}
    return "".join(
        part if type(part) is str else format(converters[part[1]](part[0]), part[2]) for part in parts
    )


@_evaluate.register(ast.JoinedStr)
def _evaluate_fstring(node: ast.JoinedStr, ctx: Context) -> Any:
    parts = tuple(
        (
            evaluate(ctx, part.value),
            part.conversion,
            evaluate(ctx, part.format_spec) if part.format_spec else "",
        )
        if isinstance(part, ast.FormattedValue)
        else evaluate(ctx, part)
        for part in node.values
    )
    return (
        ctx.fold_constant(lambda: _format_parts(*parts))
        if is_constant(parts)
        else callbacks.format_string(ctx, _format_parts, parts)
    )


def assign(ctx: Context, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        names.store(ctx, target.id, value)
        return
    outer = ctx.enter(target)
    if isinstance(target, ast.Attribute):
        owner = evaluate(ctx, target.value)
        ctx.fork_cases(
            lambda: attributes.set_attribute(ctx, owner, names.mangle_name(ctx, target.attr), value)
        )
    elif isinstance(target, ast.Subscript):
        container, key = evaluate(ctx, target.value), evaluate(ctx, target.slice)
        ctx.fork_cases(lambda: subscripts.set_item(ctx, container, key, value))
    else:
        assert isinstance(target, (ast.Tuple, ast.List))
        targets = list(target.elts)
        star = next(
            (index for index, element in enumerate(targets) if isinstance(element, ast.Starred)), None
        )
        count = len(targets) if star is None else None
        items = list(ctx.fork_cases(lambda: tuple(for_loops.unpack(ctx, narrow(ctx, value), count))))
        if star is not None:
            if len(items) < len(targets) - 1:
                ctx.fail(ValueError, "not enough values to unpack")
            rest = slice(star, len(items) - (len(targets) - star - 1))
            targets[star], items[rest] = targets[star].value, [lists.make_list(ctx, items[rest])]  # type: ignore[attr-defined]
        for element, item in zip(targets, items, strict=True):
            assign(ctx, element, item)
    ctx.node, ctx.site = outer

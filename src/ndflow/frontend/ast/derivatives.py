"""`grad`, `jvp`, `jacobian` and related transforms, where the function has loops or branches of its own.

The function is captured once, and a pass of `transforms/autodiff/structured/` differentiates its statements.
This module handles the Python values around that: argnums, trees and auxiliary results.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.frontend.ast import lists, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.flow import State
from ndflow.frontend.ast.trees import (
    as_array,
    get_leaves,
    get_structure,
    leaf_to_term,
    map_leaves,
    replace_leaves,
    term_to_leaf,
)
from ndflow.frontend.ast.values import DynamicList, TaggedUnion, is_constant, is_tuple, narrow
from ndflow.ir.analysis import cost
from ndflow.ir.analysis.control_flow import branches_on_data
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy
from ndflow.ir.proxies.numbers import get_kind, is_number, make_number, split_number
from ndflow.ir.structured import (
    REFERENCE,
    Op,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_dtype,
    get_uses,
    walk,
)
from ndflow.primitives import creation
from ndflow.transforms.autodiff import functional
from ndflow.transforms.autodiff.structured.jacobians import differentiate_jacobian
from ndflow.transforms.autodiff.structured.passes import (
    Derivative,
    Primal,
    differentiate_forward,
    differentiate_reverse,
)

#: A derivative's trace has a few operations for each of the function's.
_GROWTH = 3


def reject_if_traceable(ctx: Context, body: list[Statement], growth: int, batches: bool = False) -> None:
    """A trace of short code with static control flow is transformed better, as it fuses across steps.

    A transform that `batches` gains so much that it is worth tracing again for each size.
    """
    program = StructuredProgram(ctx.program.inputs, [*ctx.block, *body])
    if ctx.has_explicit_control and not ctx.insists and cost.repeats_heavy_work(program):
        raise Unsupported("a trace is faster")
    is_forced = (
        ctx.insists or ctx.requires_capture or (ctx.externals.is_general and not batches) or ctx.loop_depth
    )
    if (
        not is_forced
        and not branches_on_data(program, foreign=True)
        and not cost.exceeds_unroll_limit(program, growth)
    ):
        raise Unsupported("a trace is faster")


def _copy_source(ctx: Context, leaf: Any) -> Any:
    if type(leaf) is ArrayProxy and leaf.dtype.kind in "fc":
        return creation.cast(leaf, dtype=leaf.dtype, order=creation.layout_of(leaf))
    if not is_number(leaf) or get_kind(leaf) not in "fc":
        raise Unsupported(f"{ctx.describe_value(leaf)} is an argument to differentiate")
    value = split_number(leaf)[0]
    return make_number(ctx, ctx.fresh("select", get_dtype(value), True, value, value), False)


def _copy_result(ctx: Context, leaf: Any) -> Any:
    """A copy, since `leaf` may be a view of an array that is written later."""
    leaf = ctx.fork_cases(lambda: as_array(ctx, leaf))
    if type(leaf) is TaggedUnion:
        leaf = as_array(ctx, _promote_alternatives(ctx, leaf))
    return creation.copy(leaf) if type(leaf) is ArrayProxy else leaf


def _promote_alternatives(ctx: Context, leaf: TaggedUnion) -> Any:
    if type(promoted := ctx.call(prelude.widen_to_float, (leaf,), {})) is TaggedUnion:
        raise Unsupported("the type of a differentiated function's result depends on data")
    return promoted


def _emit_derivative(ctx: Context, derivative: Derivative) -> list[Any]:
    """Append the derivative to the current block, and return its terms as Python values."""
    ctx.block += derivative.program.body
    ctx.requires_capture = True
    return [term_to_leaf(ctx, term) for term in derivative.terms]


def _emit_jacobian(ctx: Context, primal: Primal, targets: Sequence[Any]) -> list[Any]:
    options = {"allow_reverse": not ctx.is_differentiating, "allow_checkpoints": not ctx.open_derivatives}
    return _emit_derivative(ctx, differentiate_jacobian(primal, targets, **options))


def _stores_in_outer_object(ctx: Context, entry_state: State) -> bool:
    """Whether a variable, a container or an object that is in `entry_state` has changed since."""
    return any(
        (owner, None) in entry_state and value is not entry_state.get((owner, name)) and not is_number(value)
        for (owner, name), value in ctx.state.items()
    )


def _stores_array_in_outer_list(body: list[Statement]) -> bool:
    """Whether `body` may store a reference in a list in memory that exists before it."""
    ops = [statement for statement in walk(body) if type(statement) is Op]
    defined = {result for op in ops for result in op.results}
    uses_outer_reference = any(
        type(operand) is Value and operand.dtype == REFERENCE and operand not in defined
        for statement in walk(body)
        for operand in get_uses(statement)
    )
    return uses_outer_reference and any(
        op.name in ("append", "set_item") and REFERENCE in op.params["slots"] for op in ops
    )


def _capture_primal(
    ctx: Context,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any,
    has_aux: Any,
) -> tuple[Primal, Any, Any, Any]:
    """Capture a call on copies of the `argnums` arguments. Returns it, the copies, its value and its aux."""
    if ctx.externals.find_overlapping():
        raise Unsupported("a derivative is taken of arrays that overlap")
    try:
        indices = functional.positions_of(argnums, len(args))
    except (TypeError, ValueError) as error:
        raise Unsupported(str(error)) from None
    prologue, sources = ctx.emit_detached(
        lambda: tuple(map_leaves(ctx, lambda x: _copy_source(ctx, x), args[index]) for index in indices)
    )
    arguments = list(args)
    for argument_index, source in zip(indices, sources, strict=True):
        # Containers of its own, so that an assignment to one replaces no source.
        arguments[argument_index] = map_leaves(ctx, lambda leaf: leaf, source)
    terms = list(map(leaf_to_term, get_leaves(ctx, sources)))
    if ctx.handlers or ctx.routines:
        raise Unsupported("a derivative is taken inside try, or inside a function that calls itself")
    entry_facts, entry_state, store_count = dict(ctx.known), dict(ctx.state), ctx.externals.store_count
    ctx.open_derivatives += 1
    try:
        body, result = ctx.emit_detached(lambda: ctx.call(function, arguments, kwargs))
    finally:
        ctx.open_derivatives -= 1
    if has_aux and not (is_tuple(result) and len(result) == 2):
        raise Unsupported("a function with has_aux returns no pair")
    value, aux = result if has_aux else (result, None)
    if value is None:
        raise Unsupported("a differentiated function returns None")
    primal = Primal(ctx, prologue, body, terms, entry_facts)
    primal.all_arrays_are_live = (
        ctx.externals.store_count != store_count
        or _stores_in_outer_object(ctx, entry_state)
        or _stores_array_in_outer_list(body)
    )
    for leaf in get_leaves(ctx, aux):
        if type(leaf) is ArrayProxy:
            primal.live_arrays.append(leaf.term)
        elif not (is_number(leaf) or is_constant(leaf)):
            primal.all_arrays_are_live = True
            primal.lists_are_live |= type(leaf) is DynamicList
    return primal, sources if isinstance(argnums, tuple) else sources[0], value, aux


@contextlib.contextmanager
def _in_reverse_mode(ctx: Context) -> Iterator[None]:
    """While a function is captured for reverse mode, the gradients inside it use forward mode."""
    outer, ctx.is_differentiating = ctx.is_differentiating, True
    try:
        yield
    finally:
        ctx.is_differentiating = outer


def value_and_grad(
    ctx: Context,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any = 0,
    has_aux: Any = False,
) -> Any:
    with _in_reverse_mode(ctx):
        primal, sources, result, aux = _capture_primal(ctx, function, args, kwargs, argnums, has_aux)

    def sum_result() -> tuple[Any, Any]:
        value = ctx.fork_cases(lambda: as_array(ctx, result))
        if type(value) is TaggedUnion:
            return value, ctx.call(prelude.sum_elements, (value,), {})
        value = _copy_result(ctx, value)
        return value, value if is_number(value) else ctx.call(np.sum, (value,), {})

    value, total = primal.extend_body(sum_result)
    if get_kind(total) != "f":
        raise Unsupported("a differentiated function returns no real number")
    reject_if_traceable(ctx, primal.prologue + primal.body, _GROWTH)
    if primal.is_reversible() and not ctx.is_differentiating:
        derivative = differentiate_reverse(
            primal, leaf_to_term(total), allow_checkpoints=not ctx.open_derivatives
        )
        gradients = _emit_derivative(ctx, derivative)
    else:
        gradients = _emit_jacobian(ctx, primal, [leaf_to_term(total)])
    return (value, aux) if has_aux else value, replace_leaves(ctx, sources, gradients)


def grad(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any], **options: Any) -> Any:
    value, gradients = value_and_grad(ctx, function, args, kwargs, **options)
    return (gradients, value[1]) if options.get("has_aux") else gradients


def _copy_results(ctx: Context, primal: Primal, value: Any) -> tuple[Any, list[Any]]:
    """A tree of copies of the leaves of `value`, and their terms."""
    value = primal.extend_body(lambda: map_leaves(ctx, lambda leaf: _copy_result(ctx, leaf), value))
    return value, list(map(leaf_to_term, get_leaves(ctx, value)))


def jacobian(
    ctx: Context,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any = 0,
    has_aux: Any = False,
) -> Any:
    primal, sources, value, aux = _capture_primal(ctx, function, args, kwargs, argnums, has_aux)
    value, targets = _copy_results(ctx, primal, value)
    reject_if_traceable(ctx, primal.prologue + primal.body, _GROWTH, batches=True)
    blocks = iter(_emit_jacobian(ctx, primal, targets))
    rows = [replace_leaves(ctx, sources, blocks) for _ in targets]
    jacobians = replace_leaves(ctx, value, rows)
    return (jacobians, aux) if has_aux else jacobians


def hessian(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any], **options: Any) -> Any:
    first = ctx.intrinsic(lambda ctx, *arguments: jacobian(ctx, function, arguments, kwargs, **options))
    return jacobian(ctx, first, args, {}, **options)


def _check_tangent(ctx: Context, tangent: Any, source: Any) -> Any:
    """The term of `tangent`. If it does not match `source`, the call runs in Python, which raises."""
    if not (is_number(tangent) or type(tangent) is ArrayProxy):
        raise Unsupported(f"a tangent is {ctx.describe_value(tangent)}")
    term = leaf_to_term(tangent)
    sizes, expected = (getattr(used, "shape", ()) if type(used) is View else () for used in (term, source))
    if len(sizes) != len(expected) or ("complex" in get_dtype(term) and "complex" not in source.dtype):
        raise Unsupported("a tangent does not have the rank or the dtype of its value")
    for size, other in zip(sizes, expected, strict=True):
        if (differs := ctx.compare("not_equal", size, other)) is True:
            raise Unsupported("a tangent does not have the shape of its value")
        ctx.deoptimize_if(differs)
    return term


def jvp(ctx: Context, f: Any, primals: Any, tangents: Any) -> Any:
    if not ctx.reads_transforms:
        raise Unsupported("it calls jvp")
    args, tangent_tree = (lists.get_static_items(ctx, narrow(ctx, tree)) for tree in (primals, tangents))
    if args is None or tangent_tree is None:
        raise Unsupported("the primals or tangents of jvp are no tuples")
    args, tangent_tree = (
        map_leaves(ctx, lambda leaf: narrow(ctx, leaf), tuple(tree)) for tree in (args, tangent_tree)
    )
    if get_structure(ctx, args) != get_structure(ctx, tangent_tree):
        raise Unsupported("the tangents of jvp are not nested as its primals are")
    directions = get_leaves(ctx, tangent_tree)
    primal, _, value, _ = _capture_primal(ctx, f, args, {}, tuple(range(len(args))), False)
    value, targets = _copy_results(ctx, primal, value)
    reject_if_traceable(ctx, primal.prologue + primal.body, _GROWTH)
    pairs = zip(directions, primal.sources, strict=True)
    seeds = primal.extend_prologue(
        lambda: [_check_tangent(ctx, tangent, source) for tangent, source in pairs]
    )
    return value, replace_leaves(
        ctx, value, _emit_derivative(ctx, differentiate_forward(primal, seeds, targets))
    )


def hvp(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Forward mode over reverse."""
    if len(args) < 2:
        raise Unsupported("the function that hvp gives is not passed x and v by position")
    gradient = ctx.intrinsic(lambda ctx, x: grad(ctx, function, (x, *args[2:]), kwargs))
    return jvp(ctx, gradient, (args[0],), (args[1],))[1]

"""Transforms and explicit control flow in a captured function: `vmap`, `cond` and `while_loop`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.frontend.ast import derivatives, lists, operators, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.trees import as_array, leaf_to_term, map_leaves
from ndflow.frontend.ast.values import TaggedUnion, is_constant, is_tuple, narrow
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, stop_scalar_gradient
from ndflow.ir.proxies.numbers import get_kind, is_number, make_number, split_number
from ndflow.ir.structured import Origin, Statement, Value, View, get_dtype, walk
from ndflow.primitives import creation
from ndflow.transforms.autodiff import functional
from ndflow.transforms.batching import mapping


@dataclasses.dataclass(eq=False)
class TransformedFunction:
    """The function that a transform returns."""

    rule: Callable[..., Any]
    function: Any
    options: dict[str, Any]


def _vmap(
    ctx: Context,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
) -> Any:
    """A loop over the rows, since each may take its own branches and iterations."""
    axes = tuple(in_axes) if isinstance(in_axes, (tuple, list)) else (in_axes,) * len(args)
    if (
        kwargs
        or len(axes) != len(args)
        or type(out_axes) is not int
        or not {int, type(None)} >= set(map(type, axes))
    ):
        raise Unsupported("vmap is given keywords, or nested axes")
    mapped: list[Any] = []

    def move_axis_first(leaf: Any, axis: int) -> Any:
        if type(leaf) is not ArrayProxy or not -leaf.ndim <= axis < leaf.ndim:
            raise Unsupported(f"vmap maps over {ctx.describe_value(leaf)}")
        mapped.append(ctx.call(np.moveaxis, (leaf, axis, 0), {}))
        return mapped[-1]

    arguments = [
        x if axis is None else map_leaves(ctx, functools.partial(move_axis_first, axis=axis), x)
        for x, axis in zip(args, axes, strict=True)
    ]
    if not mapped:
        raise Unsupported("vmap has nothing to map over")
    count = mapped[0].term.shape[0]
    ctx.deoptimize_if(
        ctx.any_of(
            ctx.compare("equal", count, 0),
            *[ctx.compare("not_equal", x.term.shape[0], count) for x in mapped],
        )
    )

    def call_on_row(ctx: Context, row: Any) -> Any:
        rows = [
            x if axis is None else map_leaves(ctx, lambda leaf: ctx.call(prelude.get_row, (leaf, row), {}), x)
            for x, axis in zip(arguments, axes, strict=True)
        ]
        result = ctx.call(function, rows, {})
        leaves: list[Any] = []
        structure[:] = [map_leaves(ctx, lambda leaf: (leaves.append(leaf), len(leaves) - 1)[1], result)]  # type: ignore[func-returns-value]
        if not is_constant(structure[0]):
            raise Unsupported("a function that vmap is given returns a list or a dict")
        promoted = [_promote_row(ctx, leaf) if type(leaf) is TaggedUnion else (leaf,) for leaf in leaves]
        leaf_counts[:] = [len(leaves)]
        return (*[value for value, *_ in promoted], *[flag for _, *flags in promoted for flag in flags])

    structure: list[Any] = []
    leaf_counts: list[int] = []
    # One row alone shows the shapes of the results, and whether a batched trace would do.
    mark, effects = ctx.take_snapshot(), ctx.effects
    body, models = ctx.emit_detached(
        lambda: call_on_row(ctx, make_number(ctx, ctx.fresh("select", "int64", True, 0, 0), True))
    )
    derivatives.reject_if_traceable(ctx, body, 1, batches=True)
    layouts = [_get_row_layout(ctx, model, body) for model in models]
    ctx.roll_back(mark)
    ctx.effects = effects + 1
    results = tuple(ctx.call(np.empty, ((mapped[0].shape[0], *shape), dtype), {}) for shape, dtype in layouts)
    with _annotate_row_errors(ctx, call_on_row) as annotated:
        ctx.call(prelude.map_rows, (ctx.intrinsic(annotated), mapped[0].shape[0], results), {})
    for has_widest_dtype in results[leaf_counts[0] :]:
        ctx.deoptimize_if(
            ctx.negate(operators.evaluate_truth(ctx, ctx.call(np.any, (has_widest_dtype,), {})))
        )
    ctx.requires_capture = True
    return map_leaves(
        ctx, lambda index: ctx.call(np.moveaxis, (results[index], 0, out_axes), {}), structure[0]
    )


@contextlib.contextmanager
def _annotate_row_errors(
    ctx: Context, call_on_row: Callable[[Context, Any], Any]
) -> Iterator[Callable[[Context, Any], Any]]:
    """An exception that leaves the outermost batch gets a note with its row."""

    def call_annotated(ctx: Context, row: Any) -> Any:
        ctx.emit("row", (split_number(row)[0],))
        return call_on_row(ctx, row)

    if ctx.is_batching or ctx.handlers:
        yield call_on_row
        return
    ctx.is_batching = True
    try:
        yield call_annotated
    finally:
        ctx.is_batching = False
    ctx.emit("row", (-1,))


def _promote_row(ctx: Context, result: TaggedUnion) -> tuple[Any, Any]:
    """`result` in the common dtype of its alternatives, and whether it had that dtype.

    The batch has that dtype only if one of its rows does.
    """
    if not all(is_number(item) or type(item) is ArrayProxy for item in result.alternatives):
        raise Unsupported("the type of a row's result depends on data")

    def get_own_dtype(item: Any) -> str:
        return item.term.dtype if type(item) is ArrayProxy else get_dtype(split_number(item)[0])

    dtype = np.result_type(*map(get_own_dtype, result.alternatives))

    def promote() -> tuple[Any, Any]:
        item = narrow(ctx, result)
        if type(item) is ArrayProxy:
            return ctx.call(np.asarray, (item, dtype), {}), item.dtype == dtype
        value = make_number(ctx, ctx.cast(split_number(item)[0], dtype.name), False)
        return value, get_own_dtype(item) == dtype.name

    return ctx.fork_cases(promote)


def _get_row_layout(ctx: Context, value: Any, body: list[Statement]) -> tuple[tuple[Any, ...], Any]:
    value = as_array(ctx, value)
    if type(value) is not ArrayProxy:
        return (), np.dtype(get_dtype(split_number(value)[0]))
    inside = {result for statement in walk(body) for result in getattr(statement, "results", ())}
    if any(type(size) is Value and size in inside for size in value.term.shape):
        raise Unsupported("the shape of a row's result depends on data")
    return value.shape, value.dtype


def _to_condition(ctx: Context, value: Any) -> Any:
    if not is_number(value := narrow(ctx, value)) and (type(value) is not ArrayProxy or value.ndim):
        raise Unsupported(f"a condition is {ctx.describe_value(value)}")
    return operators.evaluate_truth(ctx, value)


def cond(ctx: Context, pred: Any, true_fn: Any, false_fn: Any) -> Any:
    """Branches whose results differ in type are left to the tracer, which promotes them."""
    _note_explicit_control(ctx)

    def call_branch(function: Any) -> Any:
        return map_leaves(ctx, lambda leaf: as_array(ctx, leaf), ctx.call(function, (), {}))

    result = ctx.branch(_to_condition(ctx, pred), lambda: call_branch(true_fn), lambda: call_branch(false_fn))
    return map_leaves(ctx, lambda leaf: as_array(ctx, _require_one_type(leaf)), result)


def _get_rank(value: Any) -> int:
    return value.ndim if type(value) is ArrayProxy else -1


def _require_one_type(value: Any) -> Any:
    if type(value) is TaggedUnion:
        raise Unsupported("cond or while_loop gives values of different types")
    return value


def _note_explicit_control(ctx: Context) -> None:
    if not ctx.reads_transforms:
        raise Unsupported("it calls cond or while_loop")
    ctx.has_explicit_control = True


def while_loop(ctx: Context, cond: Any, body: Any, loop_vars: Any, *, maximum_iterations: Any = None) -> Any:
    _note_explicit_control(ctx)
    if not is_tuple(loop_vars) or not (maximum_iterations is None or is_number(maximum_iterations)):
        raise Unsupported("the variables of while_loop are no tuple, or its limit is no number")
    if maximum_iterations is not None and get_kind(maximum_iterations) != "i":
        raise Unsupported("maximum_iterations is no integer")

    def copy_leaf(leaf: Any) -> Any:
        return creation.copy(leaf) if type(leaf := as_array(ctx, leaf)) is ArrayProxy else leaf

    def carry(ctx: Context, old: Any, body: Any) -> Any:
        start = len(ctx.block)
        result = ctx.call(body, old, {})
        result = (result,) if len(old) == 1 and not (is_tuple(result) and len(result) == 1) else result
        if not is_tuple(result) or len(result) != len(old):
            raise Unsupported("the body of while_loop returns no tuple of its variables")
        owned = {
            x
            for op in ctx.block[start:]
            for x in getattr(op, "results", ())
            if type(x) is View and x.origin is Origin.FRESH
        }
        owned = {x.root for x in owned if x.root in owned} | {
            x.term.root for x in old if type(x) is ArrayProxy
        }
        return tuple(make_unaliased(new, before, owned) for new, before in zip(result, old, strict=True))

    def make_unaliased(new: Any, old: Any, owned: set[View]) -> Any:
        """No two variables share memory, and none shares the caller's."""
        new = as_array(ctx, _require_one_type(new))
        if get_dtype(leaf_to_term(new)) != get_dtype(leaf_to_term(old)) or _get_rank(new) != _get_rank(old):
            raise Unsupported("a variable of while_loop changes its type")
        if type(new) is not ArrayProxy or (new.term.root in owned and new.term.writeable):
            owned.discard(getattr(leaf_to_term(new), "root", None))
            return new
        return creation.copy(new)

    test = ctx.intrinsic(
        lambda ctx, *variables: make_number(ctx, _to_condition(ctx, ctx.call(cond, variables, {})), True)
    )
    arguments = (test, body, tuple(map(copy_leaf, loop_vars)), maximum_iterations, ctx.intrinsic(carry))
    return ctx.call(prelude.repeat_while, arguments, {})


def stop_gradient(ctx: Context, x: Any) -> Any:
    def stop_leaf(leaf: Any) -> Any:
        leaf = as_array(ctx, leaf)
        if type(leaf) is not ArrayProxy:
            return make_number(ctx, stop_scalar_gradient(ctx, leaf_to_term(leaf)), False)
        return creation.stop_gradient(leaf)

    return ctx.fork_cases(lambda: map_leaves(ctx, stop_leaf, x))


RULES: dict[Any, Callable[..., Any]] = {
    functional.grad: derivatives.grad,
    functional.value_and_grad: derivatives.value_and_grad,
    functional.jacobian: derivatives.jacobian,
    functional.hessian: derivatives.hessian,
    functional.hvp: derivatives.hvp,
    mapping.vmap: _vmap,
}


def apply_transform(
    ctx: Context, transform: Any, function: Any, *args: Any, **kwargs: Any
) -> TransformedFunction:
    names = list(inspect.signature(transform).parameters)[1:]
    options = dict(zip(names, args, strict=False), **kwargs)
    options = {name: lists.get_static_items(ctx, x) if lists.is_list(x) else x for name, x in options.items()}
    if not is_constant(tuple(options.values())) or not options.keys() <= set(names):
        raise Unsupported(f"the options of {transform.__name__} are only known at run time")
    return TransformedFunction(RULES[transform], function, options)


def call(ctx: Context, callee: TransformedFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not ctx.reads_transforms:
        raise Unsupported("it calls a transformed function")
    return callee.rule(
        ctx, callee.function, [narrow(ctx, argument) for argument in args], kwargs, **callee.options
    )

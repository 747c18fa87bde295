"""NumPy's functions, methods and operators: by their compositions, or else as Python callbacks."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.errors import NotComposable, NoValueError
from ndflow.frontend.ast import callbacks, lists, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.for_loops import get_range_bounds
from ndflow.frontend.ast.types import make_tuple
from ndflow.frontend.ast.values import DynamicList, DynamicRange, TaggedUnion, is_constant, is_tuple, narrow
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, guard_copy, to_proxy
from ndflow.ir.proxies.numbers import (
    WIDE,
    NumberProxy,
    call_ufunc_on_numbers,
    is_number,
    make_integer,
    make_number,
    split_number,
)
from ndflow.ir.proxies.views import compute_same_layout_condition
from ndflow.ir.structured import Exit, get_dtype, numpy_dtype

#: They return their argument, or a view of it, for some arguments. A Python callback would return a copy.
_MAY_SHARE = """array asarray asanyarray ascontiguousarray asfortranarray astype reshape ravel squeeze view
    split array_split hsplit vsplit real imag diagonal einsum require atleast_1d atleast_2d atleast_3d"""
#: They return their first argument if it has the requested dtype and order, and otherwise a copy.
_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "astype", "require")
_LAYOUT_DEPENDENT = (*_CONVERSIONS, "reshape", "ravel", "flatten")


def _find_dtypes(ctx: Context, value: Any) -> Iterator[str]:
    """The dtypes of the arrays and NumPy scalars in nested tuples and lists."""
    if type(value) is ArrayProxy:
        yield value.term.dtype
    elif is_number(value) and type(value) is not int:
        yield get_dtype(split_number(value)[0])
    elif type(value) is TaggedUnion or is_tuple(value) or lists.is_list(value):
        for item in (
            value.alternatives if type(value) is TaggedUnion else lists.get_static_items(ctx, value) or ()
        ):
            yield from _find_dtypes(ctx, item)


def _find_item_dtypes(type_: Any) -> list[Any]:
    if hasattr(type_, "layout"):
        return _find_item_dtypes(type_.layout.root.item)
    parts = getattr(type_, "alternatives", None) or getattr(type_, "items", None)
    if parts is not None:
        return [dtype for part in parts for dtype in _find_item_dtypes(part)]
    if type_ is not None and not hasattr(type_, "dtype"):
        raise Unsupported("an array is made from a list of other things than numbers")
    return [] if type_ is None else [numpy_dtype(type_.dtype)]


def convert_sequences(ctx: Context, value: Any) -> Any:
    """Replace each list in memory and each run-time range in `value` by an array."""
    if type(value) is DynamicRange:
        return ctx.call(np.arange, [make_integer(ctx, item) for item in get_range_bounds(ctx, value)], {})
    if type(value) is TaggedUnion and any(type(item) is DynamicList for item in value.alternatives):
        return ctx.fork_cases(lambda: convert_sequences(ctx, narrow(ctx, value)))
    if not lists.is_list(value) and not is_tuple(value):
        return value
    if (items := lists.get_static_items(ctx, value)) is not None:
        converted = [convert_sequences(ctx, item) for item in items]
        return make_tuple(type(value), converted) if is_tuple(value) else _ListItems(converted)
    list_ = lists.resolve_list(ctx, value)
    dtypes = _find_item_dtypes(list_.layout.root.item)
    array = ctx.call(
        prelude.stack_list, (list_, np.result_type(*dtypes or [float]), len(set(dtypes)) > 1), {}
    )
    if type(array) is TaggedUnion:
        return TaggedUnion(array.tag, list(map(_restore_empty_list, array.alternatives)))
    return _restore_empty_list(array)


def _restore_empty_list(array: ArrayProxy) -> Any:
    """NumPy accepts `[]` as indices, but not the float64 array that `np.array([])` returns."""
    return _ListItems() if array.term.shape == (0,) and array.dtype == np.float64 else array


class _ListItems(tuple[Any, ...]):
    """The items of a list, which a composition receives as a list."""

    __slots__ = ()


def to_operand(ctx: Context, value: Any, is_wide: bool = False) -> Any:
    """Convert `value` for a composition. If `is_wide`, Python and NumPy scalars promote alike."""
    value = narrow(ctx, value)
    if isinstance(value, NumberProxy):
        scalar, python = split_number(value)
        if is_wide and get_dtype(scalar) == "int64":
            return make_integer(ctx, scalar)
        if get_dtype(scalar) == "bool" or (is_wide and python is not True) or not ctx.decide(python):
            return to_proxy(ctx, scalar)
        return make_number(ctx, scalar, True)
    if type(value) is slice:
        return slice(*[to_operand(ctx, part, True) for part in (value.start, value.stop, value.step)])
    if is_tuple(value):
        items = [to_operand(ctx, item, is_wide) for item in value]
        return items if type(value) is _ListItems else make_tuple(type(value), items)
    if type(value) is ArrayProxy or is_constant(value):
        return value
    raise Unsupported(f"one of NumPy's functions is given {ctx.describe_value(value)}")


def _from_result(ctx: Context, value: Any) -> Any:
    if issubclass(type(value), Array):
        term = ctx.tracer.term_of(value)
        return (
            make_number(ctx, term, False)
            if value._is_scalar
            else value
            if type(value) is ArrayProxy
            else to_proxy(ctx, term)
        )
    if isinstance(value, tuple):
        return make_tuple(type(value), [_from_result(ctx, item) for item in value])
    if type(value) is list:
        return lists.make_list(ctx, [_from_result(ctx, item) for item in value])
    if isinstance(value, NumberProxy) or is_constant(value):
        return value
    raise Unsupported(f"one of NumPy's functions returns a {type(value).__name__}")


class _Rejected(Unsupported):
    """A composition raises whatever the data. Its argument is the error."""


def call_composition(
    ctx: Context,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    may_reject: bool = False,
) -> Any:
    """Capture a composition. Its exceptions are raised at run time, or as `_Rejected` if `may_reject`."""
    depth = ctx.depth
    args, kwargs = (
        convert_sequences(ctx, tuple(args)),
        {name: convert_sequences(ctx, value) for name, value in (kwargs or {}).items()},
    )
    # A mask alone is promoted to the dtype of the other operand.
    is_wide = all(dtype in WIDE or dtype == "bool" for dtype in _find_dtypes(ctx, (*args, *kwargs.values())))
    is_wide = is_wide and kwargs.get("dtype") is None

    def attempt() -> Any:
        arguments = (
            to_operand(ctx, args, is_wide),
            {name: to_operand(ctx, value, is_wide) for name, value in kwargs.items()},
        )
        try:
            with warnings.catch_warnings(action="error"):
                result = function(*arguments[0], **arguments[1])
        except (ValueError, IndexError, ArithmeticError) as error:
            if may_reject and ctx.depth == depth:
                raise _Rejected(error) from None
            ctx.fail_as(error)
        except (TypeError, AttributeError, Warning) as error:
            is_plain = isinstance(error, TypeError) and not isinstance(error, (NotComposable, NoValueError))
            if is_plain and "cannot cast" in str(error).lower():
                # NumPy's own error has a class of its own.
                ctx.leave(Exit.DEOPTIMIZED)
            raise Unsupported(str(error)) from None
        return _from_result(ctx, result)

    return ctx.fork_cases(attempt)


def call(
    ctx: Context,
    original: Any,
    implementation: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """`original` is NumPy's own function, and `implementation` its composition."""
    if isinstance(original, np.ufunc) and (original.nout, original.signature, original.nin) == (
        1,
        None,
        len(args),
    ):
        operands = tuple([narrow(ctx, item) for item in args])
        if not kwargs and all(map(is_number, operands)):
            try:
                return call_ufunc_on_numbers(ctx, original, operands)
            except TypeError as error:
                ctx.fail(TypeError, str(error))
    snapshot = ctx.take_snapshot()
    try:
        if getattr(original, "__name__", "") in _LAYOUT_DEPENDENT:
            return ctx.fork_cases(lambda: _call_layout_dependent(ctx, original, implementation, args, kwargs))
        return call_composition(ctx, implementation, args, kwargs, may_reject=True)
    except Unsupported as unsupported:
        ctx.roll_back(snapshot)
        return ctx.fork_cases(functools.partial(_call_as_callback, ctx, original, args, kwargs, unsupported))


def _returns_contiguous_argument(
    ctx: Context, function: Any, source: ArrayProxy, args: Sequence[Any], kwargs: dict[str, Any]
) -> bool:
    """Whether `function` shares the memory of a first argument that is contiguous in every order."""
    sample = np.ones((1,) * source.ndim, source.dtype)
    options = {name: callbacks.make_sample(ctx, value) for name, value in kwargs.items()}
    return np.may_share_memory(function(sample, *callbacks.make_sample(ctx, tuple(args)), **options), sample)


def _call_layout_dependent(
    ctx: Context,
    original: Any,
    implementation: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """A composition reads the flags of a layout that may be less contiguous than the run-time one."""
    if not args and any(type(narrow(ctx, value)) is ArrayProxy for value in kwargs.values()):
        raise Unsupported(f"{original.__name__} is given its array by keyword")
    source = narrow(ctx, args[0]) if args else None
    result = call_composition(ctx, implementation, args, kwargs, may_reject=True)
    if type(source) is not ArrayProxy or type(result) is not ArrayProxy or not source.ndim:
        return result
    view, options = source.term, [x for x in (*args[1:], *kwargs.values()) if type(x) is str]
    if not view.is_static and {"A", "a"} & set(options) and not source._data.flags.forc:
        raise Unsupported("order='A' is applied to an array whose contiguity is only known at run time")
    is_copy = result.term.root is not view.root and result.dtype == source.dtype
    if (
        is_copy
        and original.__name__ in _CONVERSIONS
        and _returns_contiguous_argument(ctx, original, source, args[1:], kwargs)
    ):
        copy = result.term.root
        guard_copy(ctx, compute_same_layout_condition(ctx, view, copy), view, copy)
    return result


def _find_sizes(value: Any) -> Iterator[int]:
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from _find_sizes(item)
    yield from value.shape if isinstance(value, np.ndarray) else ()


def _run_on_samples(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NumPy's result for samples of the arguments. Their unknown sizes may have to equal a known one."""
    lengths = [callbacks.SAMPLE_LENGTH]
    for length in lengths:
        values = callbacks.make_sample(ctx, (*args, *kwargs.values()), length)
        lengths += sorted(set(_find_sizes(values)) - set(lengths))
        arguments = [item for item in values if isinstance(item, np.ndarray)]
        before = [item.copy() for item in arguments]
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                example = function(
                    *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
                )
        except Exception:
            continue
        results = [
            item
            for item in (example if isinstance(example, tuple) else (example,))
            if isinstance(item, np.ndarray)
        ]
        is_shared = any(np.may_share_memory(result, item) for result in results for item in arguments)
        if example is None or is_shared or not all(map(np.array_equal, arguments, before)):
            raise Unsupported(f"{function.__name__} has no compiled form, and works on its arguments' memory")
        return example
    return None


def _call_as_callback(
    ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any], fallback_reason: Unsupported
) -> Any:
    """Call NumPy's function at run time, if a trial shows that it only returns new arrays and numbers."""
    try:
        example = _run_on_samples(ctx, function, args, kwargs)
    except Unsupported:
        raise fallback_reason from None
    if example is None and type(fallback_reason) is _Rejected:
        ctx.fail_as(fallback_reason.args[0])
    overwrites = any("overwrite" in name or name in ("out", "output") for name in kwargs)
    if example is None or overwrites or function.__name__ in _MAY_SHARE.split():
        raise fallback_reason
    return callbacks.call_like(ctx, function, args, kwargs, example)

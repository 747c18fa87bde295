"""Python callbacks: for side effects, for the result, and for what has no compiled form."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ndflow.core.dtypes import kernel_dtype
from ndflow.core.errors import Site, call_at
from ndflow.core.trees import flatten
from ndflow.frontend.ast import escapes, hashing, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.types import DeferredCall, NeedsMemory, erase_dynamic_sizes, infer_type, make_tuple
from ndflow.frontend.ast.values import (
    CodePoint,
    CodePointArray,
    DynamicList,
    Instance,
    PythonObject,
    StaticDict,
    StaticList,
    is_constant,
    is_tuple,
    narrow,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, add_array_parameters, emit_pack, to_proxy
from ndflow.ir.proxies.numbers import NumberProxy, make_number, make_sample_number
from ndflow.ir.structured import (
    CAPSULE,
    NUMPY_SCALAR,
    OBJECT,
    PYTHON_DTYPES,
    PYTHON_SCALAR,
    REFERENCE,
    EffectKind,
    Exit,
    Origin,
    Value,
    View,
    dtype_name,
    numpy_dtype,
)
from ndflow.transforms.conversion.rewriting import CAN_CONVERT

#: A dtype, and a rank or one of the kinds that `boxing.c` knows.
ResultSpec = tuple[Any, int]

SAMPLE_LENGTH = 3
APPEND_METHODS = (list.append, collections.deque.append)


def _box_collection(cls: type, *items: Any) -> Any:
    return cls(items)


def _box_hash_table(kind: type, factory: Any, keys: Any, values: Any, present: Any) -> Any:
    result = kind() if factory is None or kind is collections.Counter else kind(factory)
    pairs = itertools.compress(zip(keys, values, strict=True), present)
    result.update([key for key, _ in pairs] if kind is set else dict(pairs))
    return result


def _box_instance(cls: type, *attributes: tuple[str, Any]) -> Any:
    result: Any = object.__new__(cls)
    for name, value in attributes:
        object.__setattr__(result, name, value)
    return result


def prepare_for_boxing(
    ctx: Context, value: Any, is_retained: bool = False, ancestors: tuple[Any, ...] = ()
) -> Any:
    """Replace the lists, dicts and objects in `value` by deferred constructors of their current contents.

    If the value `is_retained` by Python, later mutations would have to reach it.
    """
    cls = type(value)
    if is_tuple(value):
        return make_tuple(cls, [prepare_for_boxing(ctx, item, is_retained, ancestors) for item in value])
    if cls not in (StaticList, StaticDict, Instance):
        return ctx.imported_lists.get(value, value) if cls is DynamicList else value
    if is_retained and cls is StaticList:
        raise NeedsMemory([value])
    if is_retained or value in ancestors or getattr(value, "cls", None) is prelude.Cursor:
        raise Unsupported("an object that it makes is stored outside it, or holds itself")
    if cls is Instance and value.cls is hashing.HashTable:
        kind, *parts = (
            ctx.state[value, name] for name in ("kind", "factory", "names", "contents", "present")
        )
        return DeferredCall(
            [
                functools.partial(_box_hash_table, kind),
                *prepare_for_boxing(ctx, tuple(parts), is_retained, (*ancestors, value)),
            ]
        )
    if cls is Instance:
        constructor = functools.partial(_box_instance, value.cls)
        items = [(name, item) for (owner, name), item in ctx.state.items() if owner is value and name]
    else:
        constructor, items = functools.partial(_box_collection, value.cls), ctx.state[value, "items"]
    return DeferredCall(
        [constructor, *[prepare_for_boxing(ctx, item, is_retained, (*ancestors, value)) for item in items]]
    )


def _call_at_site(site: Site, function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    positional_count = len(values) - len(names)
    return call_at(
        site, function, values[:positional_count], dict(zip(names, values[positional_count:], strict=True))
    )


def call(
    ctx: Context,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    result_specs: Sequence[ResultSpec] | None = (),
    effect: EffectKind = EffectKind.NONE,
    is_bare: bool = False,
) -> list[Any]:
    """Call `function` at run time. It returns one value for each of `result_specs`, in a sequence if several.

    If `result_specs` is None, its result is the program's. A result of another type deoptimizes.
    A call that `is_bare` has no Python frame around it to name the user's line.
    """
    kwargs = kwargs or {}
    ctx.mark_fallible()
    target = function if is_bare else functools.partial(_call_at_site, ctx.site, function, tuple(kwargs))
    arguments = DeferredCall([target, *prepare_for_boxing(ctx, (*args, *kwargs.values()))])
    layout = erase_dynamic_sizes(infer_type(ctx, arguments))
    words: list[Value] = []
    received = []
    for dtype, kind in result_specs or ():
        if kind >= 0:
            received.append(add_array_parameters(kind, words))
        else:
            words.append(
                Value(REFERENCE if kind == OBJECT else "int64" if kind == CAPSULE else dtype_name(dtype))
            )
            received.append(words[-1:])
    callback_index = ctx.program.add_callback(
        layout.recipe(), result_specs if result_specs is None else tuple(result_specs), effect
    )
    ctx.emit(
        "host",
        layout.flatten(ctx, arguments),
        words,
        host=callback_index,
        slots=layout.slots(),
        may_deoptimize=bool(result_specs),
    )
    ctx.effects += 1
    results = []
    for (dtype, kind), (first, *rest) in zip(result_specs or (), received, strict=True):
        if kind >= 0:
            view = View(dtype_name(dtype), rest[1:], ctx.dense_strides(rest[1:]), Origin.UNKNOWN)
            results.append(to_proxy(ctx, emit_pack(ctx, view, first, rest[0])))
        else:
            results.append(
                PythonObject(dtype, first)
                if kind == OBJECT
                else make_number(ctx, first, kind != NUMPY_SCALAR)
            )
    return results


def _raise_new(cls: type[BaseException], /, *args: Any, **kwargs: Any) -> NoReturn:
    raise cls(*args, **kwargs)


def raise_exception(
    ctx: Context, cls: type[BaseException], args: Sequence[Any], kwargs: dict[str, Any] | None = None
) -> NoReturn:
    """Raise `cls(*args, **kwargs)` at run time, or jump to its handler."""
    ctx.handle(cls)
    call(ctx, functools.partial(_raise_new, cls), args, kwargs)
    ctx.leave(Exit.RAISED)


def _copy_arrays(value: Any) -> Any:
    if type(value) in (list, collections.deque):
        return type(value)(map(_copy_arrays, value))
    if isinstance(value, tuple) and not is_constant(value):
        return make_tuple(type(value), list(map(_copy_arrays, value)))
    if type(value) is dict:
        return {key: _copy_arrays(item) for key, item in value.items()}
    return value.copy() if type(value) is np.ndarray else value


def _defer_effect(
    site: Site, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Callable[[], Any]:
    if function is print:
        args = tuple(map(str, args))
    elif function not in APPEND_METHODS:
        args, kwargs = _copy_arrays((args, kwargs))
    return functools.partial(call_at, site, function, args, kwargs)


def emit_effect(
    ctx: Context, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    """The callback returns a thunk, which `frames.c` defers for as long as the call may deoptimize."""
    is_skippable = ctx.is_direct_call and not (ctx.indirect_depth or ctx.routines) and CAN_CONVERT
    kind = EffectKind.SKIPPABLE if is_skippable else EffectKind.IRREVOCABLE
    kind = EffectKind.UNDOABLE if function in APPEND_METHODS else kind
    call(ctx, functools.partial(_defer_effect, ctx.site, function), args, kwargs, effect=kind)


def make_sample(ctx: Context, value: Any, length: int = SAMPLE_LENGTH) -> Any:
    """A concrete value of the same type as `value`, from which to infer a pure function's result types.

    Each size that is only known at run time is `length`.
    """
    value = narrow(ctx, value)
    cls = type(value)
    if cls is ArrayProxy:
        shape = [size if type(size) is int else length for size in value.term.shape]
        data = np.ones(shape, value.dtype)
        if value.dtype.kind in "fc":
            data += np.random.default_rng(0).random(shape).astype(value.dtype)
        return data
    if cls in (CodePointArray, CodePoint) or (cls is PythonObject and value.cls is str):
        return "1"
    if isinstance(value, NumberProxy):
        return make_sample_number(ctx, value)
    if is_tuple(value) or cls is slice:
        parts = (value.start, value.stop, value.step) if cls is slice else value
        return make_tuple(cls, [make_sample(ctx, item, length) for item in parts])
    if cls is StaticList:
        return [make_sample(ctx, item, length) for item in ctx.state[value, "items"]]
    if cls is DynamicList and (item := value.layout.root.item) is not None:
        slots = [Value(slot) for slot in item.slots()]
        snapshot = ctx.take_snapshot()
        try:
            return [make_sample(ctx, item.rebuild(ctx, iter(slots)), length)] * length
        finally:
            ctx.roll_back(snapshot)
    if not is_constant(value):
        raise Unsupported(f"a function with no compiled form is given a {cls.__name__.lower()}")
    return value


def infer_result_spec(result: Any) -> ResultSpec:
    if type(result) is str:
        return str, OBJECT
    if type(result) in PYTHON_DTYPES:
        return numpy_dtype(PYTHON_DTYPES[type(result)]), PYTHON_SCALAR
    if (type(result) is np.ndarray or isinstance(result, np.generic)) and kernel_dtype(result.dtype):
        return result.dtype, result.ndim if type(result) is np.ndarray else NUMPY_SCALAR
    raise Unsupported(f"a function with no compiled form returns a {type(result).__name__}")


def _call_and_flatten(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with np.errstate(all="ignore"):
        leaves = flatten(function(*args, **kwargs))[0]
    return leaves[0] if len(leaves) == 1 else leaves


def call_like(
    ctx: Context, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], example: Any
) -> Any:
    """Call a function at run time whose results have the types of `model`."""
    leaves, structure = flatten(example)
    if "[" in str(structure) or "{" in str(structure):
        raise Unsupported("a function with no compiled form returns a list or a dict")
    result_specs = list(map(infer_result_spec, leaves))
    return structure.unflatten(
        call(ctx, functools.partial(_call_and_flatten, function), args, kwargs, result_specs)
    )


def format_string(
    ctx: Context, function: Callable[..., str], args: Sequence[Any], kwargs: dict[str, Any] | None = None
) -> Any:
    """The string that `function` formats from run-time values."""
    escapes.record_inspected(ctx, [*args, *(kwargs or {}).values()])
    return call(ctx, function, args, kwargs, [(str, OBJECT)])[0]

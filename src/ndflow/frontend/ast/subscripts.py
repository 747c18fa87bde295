"""`x[key]` and `x[key] = value`, for arrays, tuples, lists, dicts and the user's own classes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import operators
from ndflow.frontend.ast import callbacks, escapes, for_loops, lists, numpy_calls, prelude, strings
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.types import NeedsMemory
from ndflow.frontend.ast.values import (
    UNBOUND,
    CodePoint,
    CodePointArray,
    DynamicRange,
    External,
    FlatIterator,
    StaticDict,
    is_constant,
    is_tuple,
    narrow,
)
from ndflow.ir.checked_builder import NeedsConstant, Unsupported
from ndflow.ir.proxies import views
from ndflow.ir.proxies.arrays import ArrayProxy, load_element
from ndflow.ir.proxies.numbers import (
    NumberProxy,
    cast_checked,
    get_kind,
    is_number,
    make_integer,
    make_number,
    split_number,
    to_index,
    truncate_to_int,
)
from ndflow.ir.structured import Scalar, View, get_dtype, numpy_dtype
from ndflow.numpy.namespace import counterpart
from ndflow.numpy.subscripts import raises_on_overflow

_MAX_SEARCHED = 64


def _normalize_index(ctx: Context, key: Any) -> list[Any]:
    """The entries of an array index, with every integer converted to a Python int."""
    entries = []
    for entry in [narrow(ctx, part) for part in (key if type(key) is tuple else (key,))]:
        if type(entry) is slice:
            bounds = [narrow(ctx, bound) for bound in (entry.start, entry.stop, entry.step)]
            if not all(bound is None or _is_integer(bound) or type(bound) is bool for bound in bounds):
                if any(type(bound) is ArrayProxy for bound in bounds):
                    raise Unsupported("an array is a bound of a slice")
                ctx.fail(TypeError, "slice indices must be integers or None")
            entry = slice(
                *[bound if bound is None else make_integer(ctx, to_index(ctx, bound)) for bound in bounds]
            )
        elif _is_integer(entry):
            entry = make_integer(ctx, to_index(ctx, entry))
        elif is_number(entry) and get_kind(entry) != "b":
            ctx.fail(
                IndexError,
                "only integers, slices, an ellipsis, None and arrays of integers or booleans are indices",
            )
        entries.append(entry)
    return entries


def _is_integer(value: Any) -> bool:
    return is_number(value) and get_kind(value) == "i"


def is_basic_index(ctx: Context, key: Any) -> bool:
    """Whether an array's key gives a view or an element."""
    return all(
        _is_integer(part) or part is None or part is ... or type(part) is slice
        for part in _normalize_index(ctx, key)
    )


def _resolve_element(ctx: Context, view: View, entries: list[Any]) -> list[Scalar] | None:
    """The bounds-checked indices, if `entries` select a single element."""
    if len(entries) != len(view.shape) or not all(map(_is_integer, entries)):
        return None
    return [
        views.check_axis_index(ctx, view, axis, split_number(entry)[0]) for axis, entry in enumerate(entries)
    ]


def cast_element(ctx: Context, value: Any, dtype: str) -> Scalar:
    """Convert the number `value` to `dtype`, as assignment to an array element does."""
    if not isinstance(value, NumberProxy):
        element = np.zeros(1, dtype)
        if get_kind(value) == "c" and element.dtype.kind != "c":
            raise Unsupported("a complex number is assigned to a real array")
        try:
            with np.errstate(all="ignore"):
                element[0] = value
        except (OverflowError, ValueError) as error:
            ctx.fail_as(error)
        return split_number(element[0])[0]
    scalar, python = split_number(value)
    source = get_dtype(scalar)
    if "complex" in source and "complex" not in dtype and dtype != "bool":
        raise Unsupported("a complex number is assigned to a real array")
    if "int" not in dtype or source in (dtype, "bool"):
        return ctx.cast(scalar, dtype)
    is_checked = raises_on_overflow(numpy_dtype(source), numpy_dtype(dtype)) or python
    if "float" in source and ctx.decide(is_checked):
        ctx.requires_capture = True
        scalar = truncate_to_int(
            ctx, scalar, lambda: ctx.fail(OverflowError, "Python int too large to convert to C long")
        )
    elif source == "uint64" and is_checked is True:
        scalar = to_index(ctx, value)
    elif "int" in source and is_checked is True:
        scalar = ctx.cast(scalar, "int64")
    return cast_checked(ctx, scalar, dtype, is_checked)


def _require_constant_key(key: Any) -> Any:
    if not is_constant(key):
        raise NeedsConstant("the key of a dict is only known at run time")
    return key


def _search_linearly(ctx: Context, pairs: Sequence[tuple[Any, Any]], key: Any) -> Any:
    """A short dict's value for a key that is only known at run time."""

    def compare(end: Any) -> Any:
        for candidate, value in pairs:
            is_found = ctx.call(prelude.contains, ((candidate,), key), {})
            ctx.exit_if(split_number(is_found)[0], lambda value=value: ctx.jump(end, value))  # type: ignore[misc]
        return UNBOUND

    return ctx.with_label(compare)


def lookup(ctx: Context, mapping: Any, key: Any) -> Any:
    """A dict's value, or `UNBOUND`."""
    if is_constant(key):
        return (
            dict(ctx.state[mapping, "items"]).get(key, UNBOUND)
            if type(mapping) is StaticDict
            else ctx.load_member(mapping, key)
        )
    if type(mapping) is External and len(mapping.value) > _MAX_SEARCHED:
        raise NeedsConstant(f"{mapping.location} is a large dict, and its key is only known at run time")
    pairs = ctx.get_dict_items(mapping)
    if ctx.unrollable_depth and not lists.are_numeric([value for _, value in pairs]):
        raise NeedsConstant("the key of a dict is only known at run time")
    return _search_linearly(ctx, pairs, key)


def _slice_sequence(ctx: Context, sequence: Any, key: slice) -> Any:
    (key,) = _normalize_index(ctx, key)
    items = None if type(sequence) in (DynamicRange, range) else lists.get_static_items(ctx, sequence)
    if items is not None and is_constant(key):
        return tuple(items[key]) if is_tuple(sequence) else lists.make_list(ctx, items[key])
    if is_tuple(sequence):
        raise NeedsConstant("a tuple is sliced by bounds that are only known at run time")
    source = for_loops.as_indexed(ctx, sequence)
    assert source is not None
    first, count, step = views.resolve_slice(ctx, key, source.length())
    if lists.is_list(sequence):
        return ctx.call(
            prelude.list_slice, (sequence, *[make_integer(ctx, part) for part in (first, count, step)]), {}
        )
    start, _, stride = for_loops.get_range_bounds(ctx, sequence)
    start, stride = ctx.add(start, ctx.multiply(first, stride)), ctx.multiply(stride, step)
    return DynamicRange(start, ctx.add(start, ctx.multiply(count, stride)), stride)


def get_item(ctx: Context, container: Any, key: Any) -> Any:
    container, key = narrow(ctx, container), narrow(ctx, key)
    if type(container) is ArrayProxy:
        entries = _normalize_index(ctx, key)
        if (indices := _resolve_element(ctx, container.term, entries)) is not None:
            return make_number(ctx, load_element(ctx, container.term, indices), False)
        return numpy_calls.call_composition(ctx, operators["getitem"], (container, tuple(entries)))
    lists.check_tuple_protocol(container)
    if is_constant(container) and is_constant(key) and not isinstance(container, type):
        return ctx.fold_constant(lambda: container[key])
    if type(container) is FlatIterator and _is_integer(key):
        return get_item(ctx, container[0], ctx.call(prelude.unravel_flat_index, (container[0], key), {}))
    if type(container) in (str, CodePointArray) and type(key) is not str:
        found = get_item(
            ctx, (strings.to_code_points(ctx, container) if type(container) is str else container)[0], key
        )
        return (
            CodePointArray((found,))
            if type(key) is slice
            else CodePoint((make_integer(ctx, to_index(ctx, found)),))
        )
    if strings.is_string(container):
        return callbacks.format_string(ctx, operator.getitem, (container, key))
    if is_tuple(container) or lists.is_list(container) or type(container) in (DynamicRange, range):
        if type(key) is slice:
            return _slice_sequence(ctx, container, key)
        if not is_number(key) or get_kind(key) not in "ib":
            ctx.fail(TypeError, "the indices of a sequence must be integers or slices")
        if type(container) not in (DynamicRange, range):
            return lists.get_item(ctx, container, to_index(ctx, key))
        source = for_loops.as_indexed(ctx, container)
        assert source is not None
        return source.item(
            ctx.position(to_index(ctx, key), source.length(), "range object index out of range")
        )
    if type(container) is StaticDict or ctx.is_dict(container):
        return ctx.check_bound(
            lookup(ctx, container, key), lambda: callbacks.raise_exception(ctx, KeyError, (key,))
        )
    if container is None or (is_number(container) and split_number(container)[1] is True):
        ctx.fail(TypeError, "this object is not subscriptable")
    if is_number(container) and is_number(key):
        ctx.fail(
            TypeError if ctx.decide(split_number(container)[1]) else IndexError,
            "invalid index to scalar variable.",
        )
    if container in (np.r_, np.c_, np.mgrid, np.ogrid, np.s_):
        implementation = counterpart(container)
        return (
            key
            if container is np.s_
            else numpy_calls.call_composition(ctx, implementation.__getitem__, (key,))
        )
    return ctx.call_special_method(container, "__getitem__", key)


def set_item(ctx: Context, container: Any, key: Any, value: Any) -> None:
    container, key = narrow(ctx, container), narrow(ctx, key)
    if type(container) is ArrayProxy:
        view, entries, value = container.term, _normalize_index(ctx, key), narrow(ctx, value)
        if not view.writeable:
            raise Unsupported("it writes to an array that may be read-only")
        if is_number(value) and (indices := _resolve_element(ctx, view, entries)) is not None:
            element = cast_element(ctx, value, view.dtype)
            ctx.emit("store", (view, ctx.dot(indices, view.strides), element), key=indices)
            ctx.effects += 1
            return
        if is_number(value) and is_basic_index(ctx, key):
            value = make_number(ctx, cast_element(ctx, value, view.dtype), False)
        numpy_calls.call_composition(ctx, operators["setitem"], (container, tuple(entries), value))
    elif lists.is_list(container) and type(key) is not slice:
        lists.set_item(ctx, container, to_index(ctx, key), value)
    elif lists.is_list(container):
        length = lists.get_length(ctx, lists.resolve_list(ctx, container, will_mutate=True))
        first, count, step = views.resolve_slice(ctx, _normalize_index(ctx, key)[0], length)
        if step != 1:
            raise Unsupported("it assigns to a slice of a list with a step")
        ctx.call(
            prelude.list_splice, (container, make_integer(ctx, first), make_integer(ctx, count), value), {}
        )
    elif type(container) is FlatIterator and _is_integer(key):
        set_item(ctx, container[0], ctx.call(prelude.unravel_flat_index, (container[0], key), {}), value)
    elif (type(container) is StaticDict or ctx.is_dict(container)) and ctx.call(
        type, (container,), {}
    ) is not dict:
        ctx.fail(TypeError, "'frozendict' object does not support item assignment")
    elif type(container) is StaticDict:
        if not is_constant(key) and not (ctx.unrollable_depth and not lists.are_numeric([value])):
            raise NeedsMemory([container])
        pairs = {**dict(ctx.state[container, "items"]), _require_constant_key(key): value}
        lists.set_static(ctx, container, list(pairs.items()))  # type: ignore[arg-type]
    elif ctx.is_dict(container):
        escapes.store_in_order(ctx, container, _require_constant_key(key), value)
    elif container is None or is_number(container) or is_tuple(container):
        ctx.fail(TypeError, "this object does not support item assignment")
    else:
        ctx.call_special_method(container, "__setitem__", key, value)

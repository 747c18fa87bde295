"""Iteration over each kind of iterable: one loop in the program, or an unrolled sequence."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndflow.frontend.ast import lists, prelude, strings
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.flow import Label
from ndflow.frontend.ast.values import (
    CallFrame,
    CodePoint,
    CodePointArray,
    DynamicList,
    DynamicRange,
    External,
    FlatIterator,
    Instance,
    LazyIterator,
    StaticDict,
    is_tuple,
    narrow,
)
from ndflow.ir.builder import INT64, MAX_SIZE
from ndflow.ir.checked_builder import NeedsConstant, RestartCapture, Unsupported
from ndflow.ir.proxies import views
from ndflow.ir.proxies.arrays import ArrayProxy, load_element, to_proxy
from ndflow.ir.proxies.numbers import is_number, make_integer, make_number, to_index
from ndflow.ir.structured import Loop, Scalar, Value

#: The most iterations that are unrolled for a tuple of numbers, or for a comprehension.
UNROLL_LIMIT = 8
#: The most that are unrolled because the body needs constants.
_MAX_UNROLLED = 64

Body = Callable[[Any], None]


class IndexedIterable(NamedTuple):
    """An iterable that supports random access."""

    length: Callable[[], Scalar]
    item: Callable[[Scalar], Any]
    #: Its length may change while it is iterated over.
    may_resize: bool = False
    #: Up to this length its iterations are unrolled.
    unroll_limit: int = 1


def get_range_bounds(ctx: Context, value: DynamicRange | range) -> tuple[Scalar, Scalar, Scalar]:
    return tuple(
        bound if type(bound) is Value else to_index(ctx, bound)
        for bound in (value.start, value.stop, value.step)
    )  # type: ignore[return-value]


def _index_range(ctx: Context, value: DynamicRange | range) -> IndexedIterable:
    start, stop, step = get_range_bounds(ctx, value)
    count = len(value) if type(value) is range else views.compute_range_length(ctx, start, stop, step)

    def item(index: Scalar) -> Any:
        element = ctx.add(start, ctx.multiply(index, step))
        (first, last), ends, signs = ctx.bounds(start), ctx.bounds(stop), ctx.bounds(step)
        low = first if signs[0] > 0 else min(first, ends[0] + 1)
        return make_integer(ctx, ctx.narrow(element, low, last if signs[1] < 0 else max(last, ends[1] - 1)))

    return IndexedIterable(lambda: count, item)


def get_row(ctx: Context, array: ArrayProxy, index: Scalar) -> Any:
    view = array.term
    if len(view.shape) == 1:
        return make_number(ctx, load_element(ctx, view, (index,)), False)
    offset, key = ctx.multiply(index, view.strides[0]), [index, *[(0, 1) for _ in view.shape[1:]]]
    return to_proxy(ctx, views.emit_view(ctx, view, view.shape[1:], view.strides[1:], offset, key=key))


def _consume(ctx: Context, iterator: LazyIterator) -> LazyIterator:
    if iterator.view:
        return iterator
    if iterator.is_consumed or iterator.loop_depth != ctx.loop_depth:
        raise Unsupported("an iterator is used more than once")
    iterator.is_consumed = True
    return iterator


def as_indexed(ctx: Context, value: Any) -> IndexedIterable | None:
    """Random access to `value`, or None for an iterator that only yields its items in order."""
    cls = type(value)
    if cls is DynamicRange or cls is range:
        return _index_range(ctx, value)
    if cls is ArrayProxy:
        if not value.ndim:
            ctx.fail(TypeError, "iteration over a 0-d array")
        return IndexedIterable(lambda: value.term.shape[0], functools.partial(get_row, ctx, value))
    if cls is LazyIterator:
        return None if value.sequence is None else _consume(ctx, value).sequence
    if cls is FlatIterator:
        return IndexedIterable(
            lambda: ctx.product(value[0].term.shape),
            lambda index: ctx.call(operator.getitem, (value, make_integer(ctx, index)), {}),
        )
    if cls is CodePointArray or (cls is str and len(value) > UNROLL_LIMIT):
        (codes,) = strings.to_code_points(ctx, value) if cls is str else value
        return IndexedIterable(
            lambda: codes.term.shape[0],
            lambda index: CodePoint((make_integer(ctx, to_index(ctx, get_row(ctx, codes, index))),)),
        )
    if cls is CodePoint:
        value = (value,)
    elif cls in (str, bytes):
        value = tuple(value)
    elif cls is StaticDict or ctx.is_dict(value):
        value = tuple(key for key, _ in ctx.get_dict_items(value))
    if value is None or is_number(value):
        ctx.fail(TypeError, "this object is not iterable")
    if not is_tuple(value) and not lists.is_list(value):
        raise Unsupported(f"it iterates over {ctx.describe_value(value)}")
    items = lists.get_static_items(ctx, value)
    unroll_limit = (
        1
        if items is None
        else UNROLL_LIMIT
        if lists.are_numeric(items) and len(items) <= _MAX_UNROLLED
        else MAX_SIZE
    )
    may_resize = lists.is_list(value)
    return IndexedIterable(
        lambda: lists.get_length(ctx, value),
        lambda index: lists.get_item_unchecked(ctx, value, index),
        may_resize,
        unroll_limit,
    )


def resolve_iterable(ctx: Context, value: Any) -> Any:
    """The result of `__iter__` for a user-defined object. Any other `value` is returned unchanged."""
    is_object = type(value) in (Instance, External) and not lists.is_list(value) and not ctx.is_dict(value)
    return ctx.call_special_method(value, "__iter__") if is_object else value


def iterate(ctx: Context, iterable: Any, body: Body, unroll_limit: int = 1) -> None:
    """Emit `body(item)` for the items of `iterable`. `body` exits the loop by jumping."""
    location = ctx.get_location()

    def iterate() -> None:
        value = resolve_iterable(ctx, narrow(ctx, iterable))
        if (sequence := as_indexed(ctx, value)) is None:
            _consume(ctx, value).iterate(body, unroll_limit)
            return
        count = sequence.length()
        should_unroll = type(count) is int and (
            count <= max(unroll_limit, sequence.unroll_limit) or location in ctx.inference.unrolled
        )
        _unroll(ctx, sequence, body) if should_unroll else _emit_loop(ctx, location, sequence, count, body)

    ctx.fork_cases(iterate)


def _unroll(ctx: Context, sequence: IndexedIterable, body: Body) -> None:
    index = 0
    while index < sequence.length():
        ctx.check_budget()
        body(sequence.item(index))
        index += 1


def _emit_loop(ctx: Context, location: Any, sequence: IndexedIterable, count: Scalar, body: Body) -> None:
    """The loop is rotated, so that the code after a non-empty loop sees the values of its last iteration."""
    counter = CallFrame(location, frozenset(), None, None, None)
    iterations = (0, MAX_SIZE) if sequence.may_resize else ctx.bounds(count)
    loop = Loop(ctx.site, None if sequence.may_resize else count, None if sequence.may_resize else iterations)
    can_unroll = type(count) is int and count <= _MAX_UNROLLED

    def iteration(end: Label) -> None:
        index = ctx.narrow(to_index(ctx, ctx.state[counter, "position"]), 0, iterations[1] - 1)
        loop.counter = None if sequence.may_resize else index
        body(sequence.item(index))
        next_index = ctx.narrow(ctx.add(index, 1), 1, iterations[1])
        ctx.state[counter, "position"] = make_integer(ctx, next_index)
        is_last = ctx.compare("less_equal", sequence.length() if sequence.may_resize else count, next_index)
        ctx.exit_if(is_last, lambda: exit_loop(end))

    def exit_loop(end: Label) -> None:
        ctx.forget(counter)
        ctx.jump(end)

    def emit_loop(end: Label) -> None:
        ctx.exit_if(ctx.compare("less_equal", count, 0), lambda: ctx.jump(end))
        start = ctx.fresh("select", "int64", True, 0, 0)
        start.bounds = (0, min(iterations[1], INT64[1]))
        ctx.state[counter, None], ctx.state[counter, "position"] = True, make_integer(ctx, start)
        ctx.emit_loop(location, loop, lambda: iteration(end), counters=[(counter, "position")])

    ctx.unrollable_depth += can_unroll
    try:
        ctx.with_label(emit_loop)
    except NeedsConstant:
        if not can_unroll:
            raise
        ctx.inference.unrolled.add(location)
        raise RestartCapture from None
    finally:
        ctx.unrollable_depth -= can_unroll


def make_iterator(ctx: Context, sequence: IndexedIterable) -> LazyIterator:
    return LazyIterator(None, ctx.loop_depth, sequence)


def make_zip(ctx: Context, *iterables: Any, strict: bool = False) -> LazyIterator:
    resolved = [resolve_iterable(ctx, narrow(ctx, part)) for part in iterables]
    sequences = [as_indexed(ctx, value) for value in resolved]
    parts = [part for part in sequences if part is not None]
    if len(parts) < len(sequences) or not parts:
        raise Unsupported("zip is given a generator")
    if strict and not all(
        ctx.decide(ctx.compare("equal", parts[0].length(), part.length())) for part in parts
    ):
        raise Unsupported("zip is given sequences whose lengths may differ, and strict=True")
    return make_iterator(
        ctx,
        IndexedIterable(
            lambda: functools.reduce(ctx.smaller, [part.length() for part in parts]),
            lambda index: tuple([part.item(index) for part in parts]),
            any(part.may_resize for part in parts),
            max(part.unroll_limit for part in parts),
        ),
    )


def make_enumerate(ctx: Context, iterable: Any, start: Any = 0) -> LazyIterator:
    iterable, first = resolve_iterable(ctx, narrow(ctx, iterable)), to_index(ctx, narrow(ctx, start))
    sequence = as_indexed(ctx, iterable)
    if sequence is None:
        return ctx.call(prelude.enumerate_items, (iterable, make_integer(ctx, first)), {})
    return make_iterator(
        ctx,
        sequence._replace(
            item=lambda index: (make_integer(ctx, ctx.add(index, first)), sequence.item(index))
        ),
    )


def make_reversed(ctx: Context, iterable: Any) -> LazyIterator:
    iterable = narrow(ctx, iterable)
    sequence = None if type(iterable) is LazyIterator else as_indexed(ctx, iterable)
    if sequence is None:
        raise Unsupported("reversed is given an iterator")
    count = sequence.length()

    def item(offset: Scalar) -> Any:
        index = ctx.narrow(ctx.subtract(ctx.subtract(count, 1), offset), 0, ctx.bounds(count)[1] - 1)
        if sequence.may_resize:
            # Python stops where the list has shrunk under it.
            ctx.deoptimize_if(ctx.compare("less_equal", sequence.length(), index))
        return sequence.item(index)

    return make_iterator(ctx, IndexedIterable(lambda: count, item, False, sequence.unroll_limit))


def unpack(ctx: Context, value: Any, count: int | None = None) -> Sequence[Any]:
    """The items of an iterable whose length is fixed, or has to be `count`."""
    if type(value) is LazyIterator and value.sequence is None:
        value = ctx.call(list, (value,), {})
    sequence = as_indexed(ctx, value)
    assert sequence is not None
    length = sequence.length()
    if count is not None:
        too_few = "not enough values to unpack (expected {}, got {})"
        ctx.fail_if(ctx.compare("less", length, count), ValueError, too_few, count, length)
        has_length = is_tuple(value) or lists.is_list(value)
        too_many = f"too many values to unpack (expected {{}}{', got {}' * has_length})"
        ctx.fail_if(ctx.compare("greater", length, count), ValueError, too_many, count, length)
        if type(differs := ctx.compare("not_equal", length, count)) is Value:
            ctx.assume(differs, False)
    elif type(length) is Value or length > _MAX_UNROLLED * 4:
        error = NeedsConstant if type(value) is DynamicList else Unsupported
        raise error("something whose length is only known at run time is unpacked, or made a tuple")
    return [sequence.item(index) for index in range(length if count is None else count)]

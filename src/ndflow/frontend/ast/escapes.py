"""Keeps Python from observing that containers are copied in and out, and that stores are deferred.

Each check raises `Unsupported`, adds a guard or deoptimizes where the difference could become visible.
"""

from __future__ import annotations

import inspect
import itertools
import logging
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.types import ListType
from ndflow.frontend.ast.values import (
    UNBOUND,
    BoundMethod,
    DynamicList,
    External,
    Instance,
    ListLayout,
    StaticDict,
    StaticList,
    TaggedUnion,
    get_alternatives,
    is_tuple,
)
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.guards import GuardOpcode
from ndflow.ir.structured import Scalar


def _find_objects(ctx: Context, values: Iterable[Any], ancestors: tuple[Any, ...] = ()) -> Iterator[Any]:
    """The mutable objects that `values` reach, once for each path to them."""
    for value in values:
        if is_tuple(value):
            yield from _find_objects(ctx, value, ancestors)
        elif type(value) in (TaggedUnion, BoundMethod):
            yield from _find_objects(
                ctx, value.alternatives if type(value) is TaggedUnion else [value.owner], ancestors
            )
        elif type(value) in (DynamicList, External):
            yield value
        elif type(value) in (StaticList, StaticDict, Instance) and value not in ancestors:
            yield value
            contents = [item for (owner, _), item in ctx.state.items() if owner is value]
            yield from _find_objects(ctx, contents, (*ancestors, value))


def _find_item_layouts(layout: ListLayout) -> list[ListLayout]:
    """The layouts of the lists nested in those of `layout`, at any depth."""
    found: list[ListLayout] = []
    pending = [layout.root]
    while pending:
        item_type = pending.pop().item
        for leaf in [] if item_type is None else item_type.find_leaves():
            if type(leaf) is ListType and leaf.layout.root not in found:
                found.append(leaf.layout.root)
                pending.append(leaf.layout.root)
    return found


def _find_copied(ctx: Context, values: Iterable[Any]) -> set[Any]:
    """What boxing `values` would copy. A list in memory is represented by its layout."""
    found: set[Any] = set()
    for value in _find_objects(ctx, values):
        if type(value) is DynamicList:
            found.update([value.layout.root, *_find_item_layouts(value.layout)])
        elif type(value) is not External:
            found.add(value)
    return found


def _check_not_imported(ctx: Context, copied: set[Any]) -> None:
    if any(copied.intersection(_find_item_layouts(rows.layout)) for rows in ctx.imported_lists):
        raise Unsupported("it returns or stores a row of one of the caller's lists of lists")


def record_logged(ctx: Context, item: Any) -> None:
    """Note that a copy of `item` is appended to one of the caller's lists."""
    copied = _find_copied(ctx, [item])
    _check_not_imported(ctx, copied)
    ctx.logged_objects |= copied


def check_logged_are_dead(ctx: Context) -> None:
    """After a statement, no variable may still reach the original of a logged copy."""
    logged, ctx.logged_objects = ctx.logged_objects, set()
    roots = [
        value
        for (owner, _), value in (ctx.state.items() if logged else ())
        if type(owner) not in (StaticList, StaticDict, Instance)
    ]
    if logged & _find_copied(ctx, roots):
        raise Unsupported("it appends an object to one of the caller's lists, and goes on using the object")


def check_result_identity(ctx: Context, result: Any) -> None:
    """An object that is returned or stored more than once would reach Python as several objects."""
    stored = [value for (owner, _), value in ctx.state.items() if type(owner) is External]
    _check_not_imported(ctx, _find_copied(ctx, [result, *stored]))
    objects = [value for value in _find_objects(ctx, [result, *stored]) if type(value) is not External]
    lists = [value for value in objects if type(value) is DynamicList]
    nested = {layout for value in lists for layout in _find_item_layouts(value.layout)}
    identities = {value.reference if type(value) is DynamicList else value for value in objects}
    if len(identities) < len(objects) or any(value.layout.root in nested for value in lists):
        raise Unsupported("it returns or stores one list, dict or object more than once")
    for first, second in itertools.combinations(lists, 2):
        if first.layout.root is second.layout.root:
            ctx.deoptimize_if(ctx.pure("same", "bool", first.reference, second.reference))


def _has_format_method(cls: type) -> bool:
    """Whether formatting an instance runs a method that the user wrote, which may read any global."""
    methods = [inspect.unwrap(getattr(cls, name)) for name in ("__repr__", "__str__", "__format__")]
    return any(
        type(method) is FunctionType and not method.__code__.co_qualname.startswith("__create_fn__.")
        for method in methods
    )


def _may_read_externals(value: Any) -> bool:
    if type(value) is External:
        return not isinstance(value.value, (FunctionType, logging.Logger))
    return type(value) is Instance and _has_format_method(value.cls)


def record_inspected(ctx: Context, args: Iterable[Any]) -> None:
    """Note that a Python callback may read the contents of `args`."""
    ctx.inspects_externals |= any(map(_may_read_externals, _find_objects(ctx, args)))


def check_inspected_are_unchanged(ctx: Context, indirect_arrays: set[Any]) -> None:
    """Callbacks do not see writes in program order. `indirect_arrays` are the inputs that objects hold."""
    if ctx.inspects_externals and (
        ctx.externals.store_count
        or ctx.changed_lists
        or indirect_arrays & AliasAnalysis(ctx.program).written_inputs()
    ):
        raise Unsupported("it formats or logs one of the caller's objects, and changes the caller's state")


def _has_row(rows: Iterable[Any], candidate: Any) -> bool:
    return any(row is candidate for row in rows)


def guard_rows_are_unchanged(ctx: Context, rows: External) -> None:
    """The rows of `rows` were copied at the start, so none may be a list that changes by another name."""
    guards = ctx.externals.guards
    for changed in sorted(ctx.changed_lists, key=lambda external: external.register):
        if _has_row(rows.value, changed.value):
            raise Unsupported(f"it changes {changed.location}, which is a row of {rows.location}")
        guards.check(GuardOpcode.IS, guards.compute(_has_row, rows.register, changed.register), False)


def _is_unbound(ctx: Context, value: Any) -> Scalar:
    if type(value) is not TaggedUnion:
        return value is UNBOUND
    return ctx.any_of(*[condition for condition, item in get_alternatives(ctx, value) if item is UNBOUND])


def store_in_order(ctx: Context, holder: External, key: Any, value: Any) -> None:
    """The epilogue inserts keys in the order of capture, so a run with another order deoptimizes."""
    keys = ctx.stored_keys.setdefault(holder, {})
    index = keys.setdefault(key, len(keys))
    for later in list(keys)[index + 1 :]:
        if (holder, later) in ctx.state:
            is_new = _is_unbound(ctx, ctx.load_member(holder, key))
            if is_new is not False and holder.initial(later) is UNBOUND:
                is_inserted = ctx.negate(_is_unbound(ctx, ctx.state[holder, later]))
                ctx.deoptimize_if(ctx.all_of(is_new, is_inserted))
    ctx.externals.store(holder, key, value)

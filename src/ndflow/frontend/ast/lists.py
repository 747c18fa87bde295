"""Lists and deques: symbolic items while the length is static, and otherwise a buffer in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.frontend.ast import callbacks, escapes, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.types import ListType, NeedsMemory, Type, infer_type, join_types, widen_for_storage
from ndflow.frontend.ast.values import Contents, DynamicList, External, ListLayout, StaticList, is_tuple
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import NeedsConstant, RestartCapture, Unsupported
from ndflow.ir.guards import GuardOpcode
from ndflow.ir.proxies.numbers import is_number
from ndflow.ir.structured import REFERENCE, If, MutableVariable, Scalar, Value, count_words

#: A longer list is stored in memory, where that is possible.
MAX_STATIC_LENGTH = 32
_MAX_WORDS = 64
_OUT_OF_RANGE = "list index out of range"


def is_list(value: Any) -> bool:
    return type(value) in (StaticList, DynamicList) or (
        type(value) is External and type(value.value) in (list, deque)
    )


def get_class(value: Any) -> type:
    return (
        value.cls
        if type(value) is StaticList
        else value.layout.cls
        if type(value) is DynamicList
        else type(value.value)
    )


def make_list(ctx: Context, items: Sequence[Any], cls: type = list) -> StaticList | DynamicList:
    location = ctx.get_location()
    if location not in ctx.inference.layouts:
        result = StaticList(location, cls)
        ctx.state[result, None], ctx.state[result, "items"] = True, Contents(items)
        return result
    layout = ctx.inference.layouts[location].root
    for item in items:
        _widen_item_type(ctx, layout, item)
    slots = _get_item_slots(layout)
    list_ = DynamicList(layout, ctx.fresh("new_list", REFERENCE, slots=slots))
    for item in items:
        ctx.emit("append", (list_.reference, *layout.item.flatten(ctx, item)), slots=slots)
    return list_


def _get_item_slots(layout: ListLayout) -> list[str]:
    return [] if layout.item is None else layout.item.slots()


def _widen_item_type(ctx: Context, layout: ListLayout, item: Any) -> None:
    """Widen the item type of `layout` to hold `item`, and restart if it changed."""
    found = widen_for_storage(infer_type(ctx, item))
    widened = found if layout.item is None else widen_for_storage(join_types(layout.item, found))
    if count_words(widened.slots()) > _MAX_WORDS:
        raise Unsupported("an item of a list has too many parts")
    if widened != layout.item:
        layout.item = widened
        raise RestartCapture


def materialize(ctx: Context, lists: Sequence[Any]) -> None:
    """Record that the lists or dicts from these allocation sites need memory."""
    for item in lists:
        if type(item) is StaticList:
            ctx.inference.layouts.setdefault(item.location, ListLayout(item.cls))
        else:
            ctx.inference.tables.add(item.location)


def _to_arrays(items: Any) -> Any:
    """A list of numbers of one type as an array, or a list of such lists or tuples as two. Else None."""
    kinds = set(map(type, items))
    if kinds <= {float} or kinds == {int} or kinds == {bool} or kinds == {np.float64}:
        return kinds.pop() if kinds else float, np.array(items)
    if kinds in ({list}, {tuple}) and len(set(map(id, items))) == len(items):
        inner = _to_arrays([item for row in items for item in row])
        if inner is not None and len(inner) == 2:
            return (*inner, kinds.pop(), np.array([len(row) for row in items]))
    return None


def _copy_back(target: Any, items: Any) -> None:
    target.clear()
    target.extend(items)


def _import_list(ctx: Context, external: External) -> DynamicList | None:
    """A copy in memory of one of the user's lists, which is made at the start and written back at the end."""
    guards, parts = ctx.externals.guards, _to_arrays(external.value)
    if parts is None or (parts[2:3] == (tuple,) and len(set(parts[3])) > 1):
        return None
    register = guards.compute(_to_arrays, external.register)
    guards.check(GuardOpcode.LENGTH, register, number=len(parts))
    with ctx.in_prologue(("list", external.location)):
        arguments = [
            ctx.externals.take(part, guards.item(register, index)) for index, part in enumerate(parts)
        ]
        if parts[2:3] == (tuple,):
            guards.check(GuardOpcode.EQUAL, guards.compute(set, guards.item(register, 3)), set(parts[3]))
            arguments.append(int(parts[3][0]))
        ctx.inference.layouts.setdefault(ctx.get_location(), ListLayout(type(external.value)))
        list_ = make_list(ctx, (), type(external.value))
        ctx.call(
            prelude.fill_with_numbers if len(parts) == 2 else prelude.fill_with_rows, (list_, *arguments), {}
        )
        assert type(list_) is DynamicList
        # The epilogue may be reached before this code is.
        ctx.assign([variable := MutableVariable(REFERENCE)], [list_.reference])
        external.read["cell"] = variable
    list_.layout.is_changed = False
    if len(parts) > 2 and parts[2] is list:
        list_.layout.item.layout.root.is_changed = False
    ctx.imported_lists[list_] = external
    return list_


def copy_back(ctx: Context) -> None:
    for list_, external in list(ctx.imported_lists.items()):
        rows = getattr(list_.layout.root.item, "layout", None)
        if rows is not None and (rows.root.is_changed or list_.layout.root.is_changed):
            raise Unsupported("it changes the rows of a list of lists that it is given")
        if list_.layout.root.is_changed:
            ctx.changed_lists.add(external)
            outer, known, reference = ctx.block, dict(ctx.known), ctx.get(external.read["cell"])
            outer.append(
                branch := If(ctx.pure("same", "bool", reference, ctx.get(MutableVariable(REFERENCE))), [], [])
            )
            ctx.block = branch.otherwise
            callbacks.call(ctx, _copy_back, (external, DynamicList(list_.layout, reference)))
            ctx.block, ctx.known = outer, known
    for list_, external in ctx.imported_lists.items():
        if type(list_.layout.root.item) is ListType:
            escapes.guard_rows_are_unchanged(ctx, external)


def _restart_with_copy(ctx: Context, external: External) -> None:
    if external.location in ctx.inference.copied_lists:
        raise Unsupported(
            f"it reads and changes {external.location}, a list of other things than like numbers"
        )
    ctx.inference.copied_lists.add(external.location)
    raise RestartCapture


def resolve_list(ctx: Context, value: Any, will_mutate: bool = False) -> Any:
    """The list to operate on. An external list becomes a tuple of its items, or a copy in memory."""
    if type(value) is not External:
        return value
    if "contents" not in value.read:
        is_long = len(value.value) > MAX_STATIC_LENGTH or ctx.externals.varies(
            value.register, len(value.value)
        )
        list_ = _import_list(ctx, value) if is_long or value.location in ctx.inference.copied_lists else None
        if list_ is None:
            ctx.externals.guards.check(GuardOpcode.LENGTH, value.register, number=len(value.value))
            list_ = tuple(value.initial(index) for index in range(len(value.value)))  # type: ignore[assignment]
        value.read["contents"] = list_
    is_logged = value in ctx.changed_lists and value.location not in ctx.inference.copied_lists
    if is_logged or (type(value.read["contents"]) is tuple and (will_mutate or value in ctx.changed_lists)):
        _restart_with_copy(ctx, value)
    if type(contents := value.read["contents"]) is tuple:
        return tuple(ctx.load_member(value, index) for index in range(len(contents)))
    return contents


def check_tuple_protocol(value: Any) -> None:
    """A subclass of tuple is modelled as its items only if it inherits the methods that access them."""
    if is_tuple(value) and (cls := type(value)) is not tuple:
        for name in ("__getitem__", "__iter__", "__len__", "__reversed__"):
            if getattr(cls, name, None) is not getattr(tuple, name, None):
                raise Unsupported(f"{cls.__name__} is a tuple with its own {name}")


def get_static_items(ctx: Context, value: Any) -> Sequence[Any] | None:
    """The items of a list or a tuple, if their number is known."""
    check_tuple_protocol(value)
    value = resolve_list(ctx, value) if is_list(value) else value
    return value if is_tuple(value) else ctx.state[value, "items"] if type(value) is StaticList else None


def get_length(ctx: Context, value: Any) -> Scalar:
    if (items := get_static_items(ctx, value)) is not None:
        return len(items)
    count = ctx.fresh("length", "int64", resolve_list(ctx, value).reference)
    count.bounds = (0, MAX_SIZE)
    return count


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if is_tuple(value) else is_number(value)


def are_numeric(items: Sequence[Any]) -> bool:
    """Whether they are numbers, or tuples of numbers."""
    return all(map(_is_numeric, items))


def select_item(ctx: Context, items: Sequence[Any], index: Scalar) -> Any:
    """The item at `index`, which has been bounds-checked."""
    if type(index) is not Value:
        return items[index]
    if not items:
        ctx.fail(IndexError, _OUT_OF_RANGE)
    if not are_numeric(items) and ctx.unrollable_depth:
        raise NeedsConstant("a tuple or a list is indexed by a number that is only known at run time")
    common: Type = infer_type(ctx, items[0])
    for item in items[1:]:
        common = join_types(common, infer_type(ctx, item))
    scalars = common.flatten(ctx, items[-1])
    for item_index, item in enumerate(items[:-1]):
        condition = ctx.compare("equal", index, item_index)
        triples = zip(common.flatten(ctx, item), scalars, common.slots(), strict=True)
        scalars = [ctx.select(condition, candidate, other, slot) for candidate, other, slot in triples]
    return common.rebuild(ctx, iter(_retain_scalars(ctx, scalars, common.slots())))


def _retain_scalars(ctx: Context, scalars: Sequence[Scalar], slots: Sequence[str]) -> list[Value]:
    """The same scalars, with their references kept alive until this code runs again."""
    variables = list(map(MutableVariable, slots))
    ctx.assign(variables, scalars)
    return list(map(ctx.get, variables))


def _load_item(ctx: Context, list_: DynamicList, index: Scalar) -> Any:
    item = list_.layout.root.item
    if item is None:
        ctx.fail(IndexError, _OUT_OF_RANGE)
    slots = item.slots()
    scalars = ctx.emit("item", (list_.reference, index), list(map(Value, slots)), slots=slots).results
    return item.rebuild(ctx, iter(_retain_scalars(ctx, scalars, slots) if REFERENCE in slots else scalars))


def get_item_unchecked(ctx: Context, value: Any, index: Scalar) -> Any:
    """The item at `index`, which is known to be in bounds."""
    if (items := get_static_items(ctx, value)) is None:
        return _load_item(ctx, resolve_list(ctx, value), index)
    if (
        type(index) is Value
        and type(value) is StaticList
        and (len(items) > 8 or not (are_numeric(items) or ctx.unrollable_depth))
    ):
        raise NeedsMemory([value])
    if (
        type(index) is Value
        and type(value) is External
        and len(items) > 8
        and value.location not in ctx.inference.copied_lists
    ):
        _restart_with_copy(ctx, value)
    return select_item(ctx, items, index)


def get_item(ctx: Context, value: Any, index: Scalar) -> Any:
    message = f"{'tuple' if is_tuple(value) else get_class(value).__name__} index out of range"
    return get_item_unchecked(ctx, value, ctx.position(index, get_length(ctx, value), message))


def _prepare_mutation(ctx: Context, list_: DynamicList, *items: Any) -> dict[str, Any]:
    layout = list_.layout.root
    for item in items:
        _widen_item_type(ctx, layout, item)
    layout.is_changed = True
    ctx.effects += 1
    return {"slots": _get_item_slots(layout)}


def set_static(ctx: Context, list_: StaticList, items: Sequence[Any]) -> None:
    ctx.state[list_, "items"] = Contents(items)
    ctx.effects += 1


def set_item(ctx: Context, value: Any, index: Scalar, item: Any) -> None:
    if (
        type(value) is External
        and type(items := resolve_list(ctx, value)) is tuple
        and not are_numeric(items)
    ):
        if type(offset := ctx.position(index, len(items), "list assignment index out of range")) is Value:
            raise NeedsConstant(
                f"{value.location} is assigned to at a position that is only known at run time"
            )
        ctx.externals.store(value, offset, item)
        return
    list_ = resolve_list(ctx, value, will_mutate=True)
    offset = ctx.position(index, get_length(ctx, list_), "list assignment index out of range")
    if type(list_) is DynamicList:
        params = _prepare_mutation(ctx, list_, item)
        ctx.emit("set_item", (list_.reference, offset, *list_.layout.root.item.flatten(ctx, item)), **params)
    elif type(offset) is Value:
        raise NeedsMemory([list_])
    else:
        items = ctx.state[list_, "items"]
        set_static(ctx, list_, (*items[:offset], item, *items[offset + 1 :]))


def append(ctx: Context, value: Any, item: Any) -> None:
    if (
        type(value) is External
        and "contents" not in value.read
        and value.location not in ctx.inference.copied_lists
    ):
        # A log: Python's own list gets the item at once.
        ctx.changed_lists.add(value)
        ctx.externals.logs[value.register] = None
        ctx.emit_effect(type(value.value).append, (value, item), {})
        return
    list_ = resolve_list(ctx, value, will_mutate=True)
    if type(list_) is StaticList:
        set_static(ctx, list_, (*ctx.state[list_, "items"], item))
    else:
        params = _prepare_mutation(ctx, list_, item)
        ctx.emit("append", (list_.reference, *list_.layout.root.item.flatten(ctx, item)), **params)


def pop(ctx: Context, value: Any, first: bool = False) -> Any:
    """Take the last item, or the first."""
    list_ = resolve_list(ctx, value, will_mutate=True)
    count = get_length(ctx, list_)
    message = "pop from empty list" if get_class(value) is list else "pop from an empty deque"
    ctx.fail_if(ctx.compare("equal", count, 0), IndexError, message)
    item = get_item_unchecked(ctx, list_, 0 if first else ctx.subtract(count, 1))
    if type(list_) is StaticList:
        items = ctx.state[list_, "items"]
        set_static(ctx, list_, items[1:] if first else items[:-1])
    else:
        ctx.emit("drop", (list_.reference,), first=first, **_prepare_mutation(ctx, list_))
    return item

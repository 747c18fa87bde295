"""The types of symbolic values, and their layout as scalars in variables, lists and callback arguments."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ndflow.frontend.ast.values import (
    UNBOUND,
    CodePoint,
    CodePointArray,
    Contents,
    DynamicList,
    DynamicRange,
    External,
    FlatIterator,
    ListLayout,
    PythonObject,
    RandomStream,
    StaticList,
    TaggedUnion,
    is_constant,
)
from ndflow.ir.builder import INT64, MAX_COUNTER, MAX_SIZE
from ndflow.ir.checked_builder import CheckedBuilder, RestartCapture, Unsupported
from ndflow.ir.proxies import views
from ndflow.ir.proxies.arrays import ArrayProxy, emit_pack, emit_unpack, make_array_spec, to_proxy
from ndflow.ir.proxies.numbers import NumberProxy, is_number, make_number, split_number, zero_of
from ndflow.ir.structured import (
    ADDRESS,
    INTEGER_SPEC,
    REFERENCE,
    Bounds,
    BoxingSpec,
    Origin,
    Scalar,
    Value,
    View,
    count_words,
    get_dtype,
    is_same,
    make_call_spec,
    numpy_dtype,
)

_MAX_ALTERNATIVES = 8
#: Replaces a size or a stride that was a value of an earlier pass. It merges with any other.
_STALE_SIZE = object()


class NeedsMemory(BaseException):
    """A list's length or identity, or a dict's keys, depend on the path."""

    def __init__(self, lists: Sequence[Any]) -> None:
        self.lists = lists


def is_same_value(first: Any, second: Any) -> bool:
    """Whether `first` and `second`, a variable's values on two paths, are the same."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(is_same_value, first, second))
    if isinstance(first, NumberProxy):
        return first.value is second.value and first.python is second.python
    return is_constant(first) and first == second and repr(first) == repr(second)


class Type:
    """Two types of one `kind` join into one. Others join into an `TaggedUnionType`."""

    kind: Any

    def slots(self) -> list[str]:
        """The dtypes of the scalars that hold a value."""
        raise NotImplementedError

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        raise NotImplementedError

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        raise NotImplementedError

    def recipe(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def merge(self, other: Any, widen: bool) -> Type:
        return self

    def map_leaves(self, transform: Callable[[Type], Type]) -> Type:
        """Apply `transform` to each component type that has no components of its own."""
        return transform(self)

    def find_leaves(self) -> list[Type]:
        leaves: list[Type] = []
        self.map_leaves(lambda leaf: leaves.append(leaf) or leaf)  # type: ignore[func-returns-value]
        return leaves


@dataclass(frozen=True, eq=False)
class ConstantType(Type):
    """A single object, which needs no scalars."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantType) and is_same_value(self.value, other.value)

    @property
    def kind(self) -> Any:
        if is_number(self.value):
            return "number", get_dtype(self.value)
        return "constant", repr(self.value) if is_constant(self.value) else id(self.value)

    def slots(self) -> list[str]:
        return []

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        return []

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        return self.value

    def recipe(self) -> tuple[Any, ...]:
        if type(self.value) is External:
            return int(BoxingSpec.REGISTER), self.value.register
        if not is_constant(self.value) and self.value is not UNBOUND:
            raise Unsupported(f"a {type(self.value).__name__.lower()} that it makes is handed to Python")
        return int(BoxingSpec.CONSTANT), self.value

    def to_number_type(self) -> NumberType:
        value, python = split_number(self.value)
        return NumberType(get_dtype(value), python, (value, value) if type(value) is int else INT64)

    def merge(self, other: Any, widen: bool) -> Type:
        return self if self == other else self.to_number_type().merge(other, widen)


@dataclass(frozen=True)
class NumberType(Type):
    dtype: str
    #: Whether it is a Python number. None if a run-time flag decides.
    python: bool | None
    bounds: Bounds

    @property
    def kind(self) -> Any:
        return "number", self.dtype

    def slots(self) -> list[str]:
        return [self.dtype] + ["bool"] * (self.python is None)

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        return list(split_number(value))[: 1 + (self.python is None)]

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        value = next(scalars)
        if self.dtype == "int64" and type(value) is Value:
            value.bounds = self.bounds
        return make_number(builder, value, next(scalars) if self.python is None else self.python)

    def recipe(self) -> tuple[Any, ...]:
        return int(BoxingSpec.SCALAR), numpy_dtype(self.dtype), 2 if self.python is None else int(self.python)

    def merge(self, other: Any, widen: bool) -> Type:
        other = other.to_number_type() if type(other) is ConstantType else other
        low, high = min(self.bounds[0], other.bounds[0]), max(self.bounds[1], other.bounds[1])
        if widen and low < self.bounds[0]:
            low = next(limit for limit in (0, -1, -MAX_COUNTER, INT64[0]) if limit <= max(low, INT64[0]))
        if widen and high > self.bounds[1]:
            high = MAX_COUNTER if high <= MAX_COUNTER else INT64[1]
        return NumberType(self.dtype, self.python if self.python == other.python else None, (low, high))


def _merge_sizes(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        b if a is _STALE_SIZE else a if b is _STALE_SIZE or is_same(a, b) else None
        for a, b in zip(first, second, strict=True)
    )


@dataclass(frozen=True)
class ArrayType(Type):
    """A size or a stride is None where it differs between the arrays."""

    dtype: str
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    #: All the arrays are C-contiguous, so the strides follow from the shape.
    is_dense: bool
    writeable: bool

    @property
    def kind(self) -> Any:
        return "array", self.dtype, len(self.shape)

    def _get_layout(self) -> tuple[Any, ...]:
        return self.shape if self.is_dense else self.shape + self.strides

    def slots(self) -> list[str]:
        return [REFERENCE, ADDRESS] + ["int64" for entry in self._get_layout() if entry is None]

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        view = value.term
        pairs = zip(self._get_layout(), view.shape + view.strides, strict=False)
        return emit_unpack(builder, view) + [actual for entry, actual in pairs if entry is None]

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        reference, address, ndim = next(scalars), next(scalars), len(self.shape)
        layout = [next(scalars) if entry is None else entry for entry in self._get_layout()]
        for static_size, size in zip(self.shape, layout, strict=False):
            if static_size is None and type(size) is Value:
                size.bounds = (0, MAX_SIZE)
        strides = builder.dense_strides(layout) if self.is_dense else layout[ndim:]
        view = View(self.dtype, layout[:ndim], strides, Origin.UNKNOWN)
        view.writeable = self.writeable
        return to_proxy(builder, emit_pack(builder, view, reference, address))

    def recipe(self) -> tuple[Any, ...]:
        return make_array_spec(
            self.dtype, self.shape, None if self.is_dense else self.strides, self.writeable
        )

    def merge(self, other: Any, widen: bool) -> Type:
        shape, strides = _merge_sizes(self.shape, other.shape), _merge_sizes(self.strides, other.strides)
        flags = self.is_dense and other.is_dense, self.writeable and other.writeable
        return ArrayType(self.dtype, shape, strides, *flags)

    def replace_dynamic_sizes(self, replacement: Any) -> ArrayType:
        shape, strides = (
            tuple(replacement if type(entry) is Value else entry for entry in entries)
            for entries in (self.shape, self.strides)
        )
        return dataclasses.replace(self, shape=shape, strides=strides)


def make_tuple(cls: type, items: Sequence[Any]) -> Any:
    return slice(*items) if cls is slice else tuple.__new__(cls, items)


def _box_tuple(cls: type, *items: Any) -> Any:
    return make_tuple(cls, items)


_BOXING_FUNCTIONS: dict[type, Any] = {
    CodePoint: chr,
    CodePointArray: lambda codes: codes.tobytes().decode("utf-32-le", "surrogatepass"),
    FlatIterator: operator.attrgetter("flat"),
}


def _get_components(value: Any) -> Sequence[Any]:
    return (value.start, value.stop, value.step) if type(value) is slice else value


@dataclass(frozen=True)
class TupleType(Type):
    """A tuple, a named tuple or a slice."""

    cls: type
    items: tuple[Type, ...]

    @property
    def kind(self) -> Any:
        return self.cls, len(self.items)

    def slots(self) -> list[str]:
        return [slot for item in self.items for slot in item.slots()]

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        pairs = zip(self.items, _get_components(value), strict=True)
        return [scalar for item, part in pairs for scalar in item.flatten(builder, part)]

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        return make_tuple(self.cls, [item.rebuild(builder, scalars) for item in self.items])

    def recipe(self) -> tuple[Any, ...]:
        if issubclass(self.cls, DeferredCall):
            return make_call_spec(self.items[0].value, [item.recipe() for item in self.items[1:]])  # type: ignore[attr-defined]
        if self.cls in _BOXING_FUNCTIONS:
            return make_call_spec(_BOXING_FUNCTIONS[self.cls], [self.items[0].recipe()])
        if issubclass(self.cls, RandomStream):
            return make_call_spec(
                operator.getitem,
                [make_call_spec(None, [x.recipe() for x in self.items]), ConstantType(0).recipe()],
            )
        constructor = None if self.cls is tuple else functools.partial(_box_tuple, self.cls)
        return make_call_spec(constructor, [item.recipe() for item in self.items])

    def merge(self, other: Any, widen: bool) -> Type:
        return TupleType(
            self.cls, tuple(join_types(a, b, widen) for a, b in zip(self.items, other.items, strict=True))
        )

    def map_leaves(self, transform: Callable[[Type], Type]) -> Type:
        return TupleType(self.cls, tuple(item.map_leaves(transform) for item in self.items))


class DeferredCall(tuple[Any, ...]):
    """A constructor and its arguments, which are called when the value is boxed."""

    __slots__ = ()


@dataclass(frozen=True)
class ListType(Type):
    layout: ListLayout

    @property
    def kind(self) -> Any:
        return "list", self.layout.cls

    def slots(self) -> list[str]:
        return [REFERENCE]

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        return [value.reference]

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        return DynamicList(self.layout.root, next(scalars))

    def recipe(self) -> tuple[Any, ...]:
        layout = self.layout.root
        recipe = (int(BoxingSpec.LIST), (layout.item or ConstantType(None)).recipe())
        return recipe if layout.cls is list else make_call_spec(layout.cls, [recipe])

    def merge(self, other: Any, widen: bool) -> Type:
        first, second = self.layout.root, other.layout.root
        if first is not second:
            second.parent = first
            first.item = (
                join_types(first.item, second.item)
                if first.item and second.item
                else first.item or second.item
            )
            raise RestartCapture
        return self


@dataclass(frozen=True)
class PythonObjectType(Type):
    cls: type

    @property
    def kind(self) -> Any:
        return "opaque", self.cls

    def slots(self) -> list[str]:
        return [REFERENCE]

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        return [value.reference]

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        return PythonObject(self.cls, next(scalars))

    def recipe(self) -> tuple[Any, ...]:
        return (int(BoxingSpec.OBJECT),)


@dataclass(frozen=True)
class RangeType(Type):
    kind = "range"

    def slots(self) -> list[str]:
        return ["int64"] * 3

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        return [value.start, value.stop, value.step]

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        return DynamicRange(next(scalars), next(scalars), next(scalars))

    def recipe(self) -> tuple[Any, ...]:
        return make_call_spec(range, [INTEGER_SPEC] * 3)


@dataclass(frozen=True)
class TaggedUnionType(Type):
    """A tag, followed by the scalars of every alternative. Those of the inactive ones are zero."""

    alternatives: tuple[Type, ...]

    def slots(self) -> list[str]:
        return ["int64"] + [slot for entry in self.alternatives for slot in entry.slots()]

    def flatten(self, builder: CheckedBuilder, value: Any) -> list[Scalar]:
        kinds = [entry.kind for entry in self.alternatives]
        options = value.alternatives if type(value) is TaggedUnion else [value]
        indices = [kinds.index(infer_type(builder, entry).kind) for entry in options]
        tag: Scalar = indices[-1]
        for actual, index in enumerate(indices[:-1]):
            tag = builder.select(builder.compare("equal", value.tag, actual), index, tag)
        scalars = [value.tag if type(value) is TaggedUnion and indices == list(range(len(indices))) else tag]
        for index, entry in enumerate(self.alternatives):
            is_present = index in indices
            scalars += (
                entry.flatten(builder, options[indices.index(index)])
                if is_present
                else map(zero_of, entry.slots())
            )
        return scalars

    def rebuild(self, builder: CheckedBuilder, scalars: Iterator[Scalar]) -> Any:
        tag, values = next(scalars), [entry.rebuild(builder, scalars) for entry in self.alternatives]
        if type(tag) is not Value:
            return values[tag]
        tag.bounds = (0, len(values) - 1)
        return TaggedUnion(tag, values)

    def recipe(self) -> tuple[Any, ...]:
        return int(BoxingSpec.EITHER), tuple(
            (alternative.recipe(), count_words(alternative.slots())) for alternative in self.alternatives
        )

    def map_leaves(self, transform: Callable[[Type], Type]) -> Type:
        return TaggedUnionType(tuple(alternative.map_leaves(transform) for alternative in self.alternatives))


def infer_type(builder: CheckedBuilder, value: Any) -> Type:
    """The narrowest type of a value."""
    cls = type(value)
    if isinstance(value, NumberProxy):
        scalar, python = split_number(value)
        bounds = builder.bounds(scalar) if get_dtype(scalar) == "int64" else INT64
        return NumberType(get_dtype(scalar), python if type(python) is bool else None, bounds)
    if cls is ArrayProxy:
        view = value.term
        return ArrayType(view.dtype, view.shape, view.strides, views.is_dense(builder, view), view.writeable)
    if issubclass(cls, (tuple, slice)):
        return TupleType(cls, tuple(infer_type(builder, item) for item in _get_components(value)))
    if cls is DynamicRange:
        return RangeType()
    if cls is TaggedUnion:
        return TaggedUnionType(tuple(infer_type(builder, alternative) for alternative in value.alternatives))
    if cls is DynamicList:
        return ListType(value.layout.root)
    return PythonObjectType(value.cls) if cls is PythonObject else ConstantType(value)


def join_types(first: Type, second: Type, widen: bool = False) -> Type:
    """The least upper bound of two types. `widen` extends bounds in large steps, so that loops converge."""
    alternatives = {option.kind: option for option in getattr(first, "alternatives", (first,))}
    for option in getattr(second, "alternatives", (second,)):
        earlier = alternatives.get(option.kind)
        alternatives[option.kind] = option if earlier is None else earlier.merge(option, widen)
    if len(alternatives) == 1:
        return next(iter(alternatives.values()))
    objects = [option.value for option in alternatives.values() if type(option) is ConstantType]
    if lists := [option for option in objects if type(option) is StaticList]:
        raise NeedsMemory(lists)
    if not all(
        is_constant(option) or option is UNBOUND or getattr(option, "is_persistent", False)
        for option in objects
    ):
        raise Unsupported("a variable holds one object or another, which it made, by the path taken")
    if len(alternatives) > _MAX_ALTERNATIVES or Contents in [
        getattr(option, "cls", None) for option in alternatives.values()
    ]:
        raise Unsupported("a variable keeps changing its type or its keys")
    # A size that one alternative knows may not exist on the paths of the others.
    return erase_dynamic_sizes(TaggedUnionType(tuple(alternatives.values())))


def mark_sizes_stale(type_: Type) -> Type:
    """The part of a loop variable's type that stays valid when the enclosing code is interpreted again."""
    return type_.map_leaves(
        lambda leaf: leaf.replace_dynamic_sizes(_STALE_SIZE) if type(leaf) is ArrayType else leaf
    )


def erase_dynamic_sizes(type_: Type) -> Type:
    """A type that refers to no value of the program."""
    return type_.map_leaves(
        lambda leaf: leaf.replace_dynamic_sizes(None) if type(leaf) is ArrayType else leaf
    )


def erase_stale_sizes(type_: Type) -> Type:
    def clear_sizes(leaf: Type) -> Type:
        if not isinstance(leaf, ArrayType):
            return leaf
        shape, strides = (
            tuple(None if x is _STALE_SIZE else x for x in xs) for xs in (leaf.shape, leaf.strides)
        )
        return dataclasses.replace(leaf, shape=shape, strides=strides)

    return type_.map_leaves(clear_sizes)


def widen_for_storage(type_: Type) -> Type:
    """A type for the items of a list, which survives restarts and is wide enough to need few of them."""

    def widen_leaf(leaf: Any) -> Type:
        if type(leaf) is ConstantType and type(leaf.value) is StaticList:
            raise NeedsMemory([leaf.value])
        if type(leaf) is ConstantType and is_number(leaf.value):
            leaf = leaf.to_number_type()
        if type(leaf) is ConstantType and not is_constant(leaf.value):
            raise Unsupported("an object is kept in a list whose length varies, or stored outside")
        if type(leaf) is NumberType:
            is_small = leaf.bounds[0] >= -MAX_COUNTER and leaf.bounds[1] <= MAX_COUNTER
            return NumberType(leaf.dtype, leaf.python, (-MAX_COUNTER, MAX_COUNTER) if is_small else INT64)
        return leaf

    return erase_dynamic_sizes(type_).map_leaves(widen_leaf)

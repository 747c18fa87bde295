"""The symbolic values that represent Python's objects during capture, other than numbers and arrays."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, ModuleType, UnionType
from typing import Any

import numpy as np

from ndflow.ir.checked_builder import CheckedBuilder
from ndflow.ir.structured import Scalar, Value
from ndflow.semantics.language import PlaceholderType, Sentinel


class _Unbound:
    def __repr__(self) -> str:
        return "unbound"


#: The value of a variable or an attribute before it is assigned.
UNBOUND = _Unbound()

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented))
_CONSTRUCTION_METHODS = ("__new__", "__new_member__", "__init__", "__annotate_func__")
_CONSTANT_BASES = (
    np.generic,
    np.dtype,
    np.finfo,
    np.iinfo,
    np.ufunc,
    type,
    UnionType,
    ModuleType,
    BuiltinFunctionType,
    PlaceholderType,
    Sentinel,
)


def _has_special_methods(enumeration: type) -> bool:
    """Whether operators or formatting run the user's code, which constant folding must not do."""
    return any(
        name.startswith("__") and type(method) is FunctionType and name not in _CONSTRUCTION_METHODS
        for base in enumeration.__mro__
        if base.__module__ != "enum"
        for name, method in vars(base).items()
        if getattr(method, "__module__", None) != "enum"
    )


def is_constant(value: Any) -> bool:
    """Whether `value` is the actual Python object, and is immutable."""
    cls = type(value)
    if issubclass(cls, tuple):
        return cls is not Contents and not issubclass(cls, Aggregate) and all(map(is_constant, value))
    if cls is slice:
        return is_constant((value.start, value.stop, value.step))
    if cls is frozenset:
        return all(map(is_constant, value))
    if issubclass(cls, enum.Enum):
        return not _has_special_methods(cls)
    return cls in _IMMUTABLE or issubclass(cls, _CONSTANT_BASES)


class MutableObject:
    """A mutable object, whose members are in the interpreter's state under the keys `(owner, name)`.

    The key `(owner, None)` says that it exists on the current path. `location` is its allocation site.
    """

    location: Any
    #: It exists on every path.
    is_persistent = False

    def initial(self, name: Any) -> Any:
        """The value of the member `name`, if the state has no entry for it."""
        return UNBOUND


class Contents(tuple[Any, ...]):
    """The contents of a `StaticList` or a `StaticDict`."""

    __slots__ = ()


@dataclass(eq=False)
class StaticList(MutableObject):
    """A list or a deque whose length is known everywhere, so that it needs no memory."""

    location: Any
    cls: type = list


@dataclass(eq=False)
class StaticDict(MutableObject):
    """A dict or a frozendict whose keys are constants. Its items are pairs."""

    location: Any
    cls: type = dict


@dataclass(eq=False)
class Instance(MutableObject):
    """An object that the function creates."""

    location: Any
    cls: type


@dataclass(eq=False)
class External(MutableObject):
    """An object that exists before the call, and that a guard register holds."""

    value: Any
    register: int
    location: Any
    #: The members that have been loaded, by name.
    read: dict[Any, Any] = field(default_factory=dict)
    load: Any = None
    is_namespace: bool = False
    is_persistent = True

    def initial(self, name: Any) -> Any:
        return self.load(self, name)


class ListLayout:
    """A union-find set of the lists that may reach one variable, and so share an item type."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        #: The type of their items; None while none has been added.
        self.item: Any = None
        self.is_changed = False
        self.parent: ListLayout | None = None

    @property
    def root(self) -> ListLayout:
        return self if self.parent is None else self.parent.root


@dataclass(eq=False)
class DynamicList:
    """A list or a deque in memory."""

    layout: ListLayout
    reference: Scalar


@dataclass(eq=False)
class PythonObject:
    """A Python object that a callback returned, and that only other callbacks can inspect."""

    cls: type
    reference: Scalar


@dataclass(eq=False)
class TaggedUnion:
    """One of several values of different types, by a run-time tag."""

    tag: Value
    alternatives: Sequence[Any]


@dataclass(eq=False)
class BoundMethod:
    """A function bound to its first argument. For a modelled built-in method, `function` is its name."""

    function: Any
    owner: Any


class Aggregate(tuple[Any, ...]):
    """Represents something other than a tuple, as the tuple of its components."""

    __slots__ = ()


class CodePointArray(Aggregate):
    """A string, as an array of code points."""

    __slots__ = ()


class CodePoint(Aggregate):
    """A string of length 1, as its code point."""

    __slots__ = ()


class FlatIterator(Aggregate):
    """The `flat` of an array."""

    __slots__ = ()


class RandomStream(Aggregate):
    """One of NumPy's generators, and the address of its bit generator."""

    __slots__ = ()


class LegacyRandomStream(RandomStream):
    """A `RandomState`, the address of its bit generator, and its own address."""

    __slots__ = ()


def is_tuple(value: Any) -> bool:
    return issubclass(type(value), tuple) and not isinstance(value, Aggregate)


@dataclass(eq=False)
class DynamicRange:
    """A range whose bounds are int64 scalars."""

    start: Scalar
    stop: Scalar
    step: Scalar


@dataclass(eq=False)
class LazyIterator:
    """An iterator. `iterate(body, unroll_limit)` emits `body(item)`. Some are indexable, as `sequence`."""

    iterate: Any
    #: The loop depth at its creation. It can be consumed once, and only at that depth.
    loop_depth: int
    sequence: Any = None
    is_consumed: bool = False
    #: "keys", "values" or "items" for a view of a dict, which has a length and can be iterated again.
    view: str = ""


@dataclass(eq=False)
class CallFrame(MutableObject):
    """One call of a function, or one comprehension."""

    location: Any
    names: frozenset[str]
    scope: Any
    #: The function, the user's or the prelude's, whose globals and cells it sees.
    home: Any
    #: The frame that it was defined in.
    parent: CallFrame | None
    #: The label of `return`, and for each enclosing loop the labels of `break` and `continue`.
    end: Any = None
    loops: list[tuple[Any, Any]] = field(default_factory=list)
    #: In a generator: the function that receives each yielded item.
    consumer: Any = None
    #: Its first argument, for `super`.
    first_argument: Any = None


@dataclass(eq=False)
class SuperProxy:
    """The result of `super()`: `owner`, as seen by the classes after `cls` in its MRO."""

    cls: type
    owner: Any


@dataclass(eq=False)
class Closure:
    """A function that the function defines."""

    definition: Any
    frame: CallFrame
    defaults: tuple[Any, ...]
    keyword_defaults: dict[str, Any]

    @property
    def is_persistent(self) -> bool:
        return is_constant((*self.defaults, *self.keyword_defaults.values()))


def get_alternatives(builder: CheckedBuilder, value: TaggedUnion) -> list[tuple[Scalar, Any]]:
    """The alternatives that this path has not ruled out, each with its condition."""
    pairs = [
        (builder.compare("equal", value.tag, tag), alternative)
        for tag, alternative in enumerate(value.alternatives)
    ]
    return [pair for pair in pairs if pair[0] is True] or [pair for pair in pairs if pair[0] is not False]


def narrow(builder: CheckedBuilder, value: Any) -> Any:
    """Narrow a union to one alternative. If several are possible, the calling operation is forked."""
    if type(value) is not TaggedUnion:
        return value
    *others, last = get_alternatives(builder, value) or [(True, value.alternatives[-1])]
    return next((alternative for condition, alternative in others if builder.decide(condition)), last[1])

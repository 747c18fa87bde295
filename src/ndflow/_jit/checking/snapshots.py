"""The state of everything that a call can reach, saved so that it can be compared and restored."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import io
import itertools
import logging
import operator
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.generators import rewinder
from ndflow.frontend.tracing.kinds import get_instance_dict, list_slots
from ndflow.transforms.conversion.libraries import is_ndflow_class
from ndflow.transforms.conversion.reachability import list_names
from ndflow.transforms.ownership import namespace_of, owns_class, owns_namespace

#: Each value with the text that extends its parent's path, such as `[0]` or `.weights`.
Children = list[tuple[str, Any]]

ATOMIC_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})
#: The value of a name that is not bound.
UNBOUND = type("Unbound", (), {"__repr__": lambda self: "unbound"})()

#: Using one of these is an effect that no snapshot can undo.
_EFFECTFUL_TYPES = (io.IOBase, Iterator, logging.Logger, logging.LoggerAdapter, type(functools.cache(abs)))
_EFFECTFUL_MODULES = ("logging", "ndflow.transforms.custom.operations")
#: The attributes through which an immutable object reaches other objects.
_READ_ONLY_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
}


@dataclass
class ObjectState:
    """One object at one time. `data` is a copy of an array's elements, or the state of a generator."""

    value: Any
    path: str
    children: Children = field(default_factory=list)
    data: Any = None
    restorers: list[Callable[[], Any]] = field(default_factory=list)


def get_numpy_array(value: Any) -> np.ndarray[Any, Any] | None:
    """The plain NumPy array over the memory of `value`, if it is an array on the host."""
    if issubclass(type(value), Array) and value._backing is None:
        value = value._data
    if type(value) is np.ndarray:
        return value
    return np.ndarray.view(value, np.ndarray) if issubclass(type(value), np.ndarray) else None


def is_same_data(first: Any, second: Any) -> bool:
    """Whether the `data` of two states are equal in every bit."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(is_same_data(first[x], second[x]) for x in first)
    if isinstance(first, (np.ndarray, np.generic)):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    return bool(first == second)


def _restore_array(array: np.ndarray[Any, Any], saved: np.ndarray[Any, Any]) -> None:
    if array.flags.writeable and array.shape == saved.shape and not is_same_data(array, saved):
        np.copyto(array, saved)


def _list_items(container: Any, base: Any) -> list[Any]:
    return list(base.items(container) if issubclass(base, dict) else base.__iter__(container))


def _restore_items(container: Any, base: Any, items: list[Any]) -> None:
    """Uses the methods of the built-in class `base`, since a subclass's own may have effects."""
    current = _list_items(container, base)
    flatten = itertools.chain.from_iterable if issubclass(base, dict) else iter
    if len(current) == len(items) and all(map(operator.is_, flatten(current), flatten(items))):
        return
    base.clear(container)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


def _restore_binding(read: Callable[[], Any], write: Any, delete: Any, saved: Any) -> None:
    if read() is not saved:
        delete() if saved is UNBOUND else write(saved)


def _read_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


@functools.lru_cache(maxsize=4096)
def _list_global_names(code: CodeType) -> tuple[str, ...]:
    nested = [name for x in code.co_consts if isinstance(x, CodeType) for name in _list_global_names(x)]
    instructions = dis.get_instructions(code)
    return (*[x.argval for x in instructions if x.opname.endswith(("_GLOBAL", "LOAD_NAME"))], *nested)


def _label_entries(entries: Iterable[tuple[Any, Any]]) -> Children:
    children: Children = []
    for index, (key, value) in enumerate(entries):
        if type(key) in (str, int):
            children.append((f"[{key!r}]", value))
        else:
            children += [(f".keys()[{index}]", key), (f".values()[{index}]", value)]
    return children


def _read_attributes(value: Any) -> dict[str, Any]:
    """A library's private attributes are left out, since they hold its caches."""
    attributes = dict(get_instance_dict(value) or {})
    for name in list_slots(type(value)):
        with contextlib.suppress(AttributeError):
            attributes[name] = object.__getattribute__(value, name)
    if owns_class(type(value)):
        return attributes
    return {name: item for name, item in attributes.items() if str(name)[:1] != "_" or name == "_mask"}


def _restore_attributes(value: Any, saved: dict[str, Any]) -> None:
    current, slots = _read_attributes(value), list_slots(type(value))
    namespace: Any = get_instance_dict(value)
    for name in current.keys() - saved.keys():
        object.__delattr__(value, name) if name in slots else namespace.pop(name)
    for name, item in saved.items():
        if current.get(name, UNBOUND) is not item:
            object.__setattr__(value, name, item) if name in slots else namespace.update({name: item})


class Snapshot:
    """Saves `roots`, what they refer to, and the globals and cells that the user's functions among them name.

    It runs none of the user's code.
    """

    def __init__(
        self, roots: Children, earlier: Snapshot | None = None, stops_at_effects: bool = False
    ) -> None:
        """The objects of an `earlier` snapshot are saved too, even if `roots` no longer reach them."""
        self.roots = roots
        #: By `id`, for each object that is not atomic.
        self.states: dict[int, ObjectState] = {}
        #: Global variables and class attributes, by their full names.
        self.variables: dict[str, Any] = {}
        #: Whether it reaches a file, an iterator, a logger or the like.
        self.reaches_effects = False
        self._restorers: list[Callable[[], Any]] = []
        #: The names in the code seen so far, and those that `print` uses. They select attributes to follow.
        self._names = {"write", "flush"}
        #: By name, the attributes of modules and classes that are saved once some code uses that name.
        self._deferred: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._saved_globals: set[tuple[int, str]] = set()
        self._cell_count, self._stops_at_effects = 0, stops_at_effects
        self._pending = collections.deque(roots)
        self._visit_pending()
        if earlier is not None:
            self._pending.extend((state.path, state.value) for state in earlier.states.values())
            self._visit_pending()

    def restore(self) -> None:
        for restore in [*self._restorers, *[x for state in self.states.values() for x in state.restorers]]:
            restore()

    def _visit_pending(self) -> None:
        while self._pending and not (self._stops_at_effects and self.reaches_effects):
            path, value = self._pending.popleft()
            if type(value) not in ATOMIC_TYPES and id(value) not in self.states:
                state = self.states[id(value)] = ObjectState(value, path)
                self._save_object(state)
                self._pending.extend(
                    (path + label, x) for label, x in state.children if type(x) not in ATOMIC_TYPES
                )

    def _call_if_named(self, name: str, save: Callable[[], None]) -> None:
        save() if name in self._names else self._deferred[name].append(save)

    def _add_variable(self, path: str, read: Callable[[], Any], write: Any, delete: Any) -> None:
        value = self.variables[path] = read()
        self._restorers.append(functools.partial(_restore_binding, read, write, delete, value))
        self._pending.append((path, value))

    def _save_global(self, namespace: dict[str, Any], name: str) -> None:
        if not name.startswith(("__", "@")) and (id(namespace), name) not in self._saved_globals:
            self._saved_globals.add((id(namespace), name))
            self._add_variable(
                f"{namespace.get('__name__')}.{name}",
                lambda: namespace.get(name, UNBOUND),
                functools.partial(namespace.__setitem__, name),
                functools.partial(namespace.pop, name),
            )

    def _enter_namespace(self, namespace: dict[str, Any]) -> bool:
        """Returns whether these are the globals of the user's code."""
        self.reaches_effects |= namespace.get("__name__") in _EFFECTFUL_MODULES
        return owns_namespace(namespace)

    def _save_object(self, state: ObjectState) -> None:
        value, cls = state.value, type(state.value)
        self.reaches_effects |= issubclass(cls, _EFFECTFUL_TYPES)
        for base, names in _READ_ONLY_ATTRIBUTES.items():
            if issubclass(cls, base):
                state.children = [(f".{name}", getattr(value, name)) for name in names]
                return
        if cls is FunctionType:
            self._save_function(value)
        elif issubclass(cls, ModuleType):
            namespace = namespace_of(value)
            for name in list(namespace) if self._enter_namespace(namespace) else ():
                self._call_if_named(name, functools.partial(self._save_global, namespace, name))
        elif issubclass(cls, type):
            self._save_class(value)
        elif issubclass(cls, (np.random.Generator, np.random.RandomState, random.Random)):
            self._save_generator(state)
        elif issubclass(cls, (Array, np.ndarray)):
            self._save_array(state)
        elif is_ndflow_class(cls):
            self._pending.append((state.path, (get_instance_dict(value) or {}).get("__wrapped__")))
        elif str(cls.__module__).startswith("pandas") and hasattr(cls, "to_numpy"):
            state.data = np.array(value)
            state.children = [(f".{x}", getattr(value, x)) for x in ("index", "columns") if hasattr(cls, x)]
        elif not issubclass(cls, _EFFECTFUL_TYPES) or owns_class(cls):
            self._save_items(state)
            self._save_attributes(state)

    def _save_function(self, function: FunctionType) -> None:
        code, is_owned = function.__code__, self._enter_namespace(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            path = f"{code.co_qualname}.<closure>.{name}"
            if is_owned:
                self._cell_count += 1
                path += f"#{self._cell_count}" * (path in self.variables)
                self._add_variable(
                    path,
                    functools.partial(_read_cell, cell),
                    functools.partial(setattr, cell, "cell_contents"),
                    functools.partial(delattr, cell, "cell_contents"),
                )
            elif callable(contents := _read_cell(cell)):
                self._pending.append((path, contents))
        if is_owned:
            for name in _list_global_names(code):
                self._save_global(function.__globals__, name)
            for name in list_names(code):
                self._names.add(name)
                for save in self._deferred.pop(name, ()):
                    save()
            for name in ("__defaults__", "__kwdefaults__", "__dict__"):
                self._pending.append((f"{code.co_qualname}.{name}", getattr(function, name)))

    def _save_class(self, cls: type) -> None:
        if not owns_class(cls):
            return
        self._pending.extend((base.__qualname__, base) for base in cls.__bases__)
        for name, value in list(vars(cls).items()):
            save = functools.partial(self._save_class_attribute, cls, name)
            if not (name.startswith("_") and name.endswith("_")):
                self._call_if_named(name, save)
            elif type(value) is FunctionType:
                save()

    def _save_class_attribute(self, cls: type, name: str) -> None:
        self._add_variable(
            f"{cls.__module__}.{cls.__qualname__}.{name}",
            functools.partial(vars(cls).get, name, UNBOUND),
            functools.partial(type.__setattr__, cls, name),
            None,
        )

    def _save_generator(self, state: ObjectState) -> None:
        if issubclass(type(state.value), random.SystemRandom):
            self.reaches_effects = True
        else:
            restore: Any = rewinder(state.value)
            state.data, state.restorers = restore.args[-1], [restore]

    def _save_array(self, state: ObjectState) -> None:
        value, array = state.value, get_numpy_array(state.value)
        if array is not None:
            state.data = array.copy()
            state.restorers.append(functools.partial(_restore_array, array, state.data))
            if array.dtype == object:
                state.children = [(f".flat[{index}]", item) for index, item in enumerate(array.flat)]
        if not issubclass(type(value), Array):
            self._save_attributes(state)
        elif value._backing is not None:
            self.reaches_effects, state.data = True, np.array(value)
        elif array is None:
            state.data = value._data

    def _save_items(self, state: ObjectState) -> None:
        value = state.value
        bases = (collections.OrderedDict, dict, list, collections.deque, set, bytearray, tuple, frozenset)
        base: Any = next((base for base in bases if issubclass(type(value), base)), None)
        if base is None:
            return
        items = _list_items(value, base)
        if issubclass(base, dict):
            state.children = _label_entries(items)
        elif base in (set, frozenset):
            state.data = frozenset(item for item in items if type(item) in ATOMIC_TYPES and item == item)
            state.children = [(".__len__()", len(items))]
        else:
            state.children = [(f"[{index}]", item) for index, item in enumerate(items)]
        if base not in (tuple, frozenset):
            state.restorers.append(functools.partial(_restore_items, value, base, items))

    def _save_attributes(self, state: ObjectState) -> None:
        cls, attributes = type(state.value), _read_attributes(state.value)
        state.children += [(f".{name}", attributes[name]) for name in sorted(attributes, key=str)]
        state.restorers.append(functools.partial(_restore_attributes, state.value, attributes))
        self._pending.append((cls.__qualname__, cls))


def list_global_generators() -> Children:
    """The generators behind the functions of `numpy.random` and `random`."""
    return [
        ("np.random", np.random.mtrand._rand),
        ("random", random.random.__self__),  # type: ignore[attr-defined]
    ]

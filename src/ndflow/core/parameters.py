"""Trees of parameters: the containers of `trees`, and dataclasses too.

What a transform differentiates, maps over or carries is opened this far. Its other arguments are opened only
as `trees` does, so that an object among them keeps its identity. The functions here mirror those of `trees`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import threading
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from ndflow.core import trees
from ndflow.core.array import Array
from ndflow.core.trees import NAMESPACES, optree_library, sketch
from ndflow.runtime._native import Forwarder

if TYPE_CHECKING:
    from optree import PyTreeSpec

__all__ = ["flatten", "is_opened", "map_leaves", "opened", "register", "sketch", "spread"]

_NAMESPACE = NAMESPACES[1]
#: A field that holds one of these belongs to the structure, and is no leaf.
_SETTINGS = (
    *(str, bytes, enum.Enum, type, np.dtype),
    *(FunctionType, BuiltinFunctionType, MethodType, functools.partial, np.ufunc, Forwarder),
)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__")

_opened: set[type] = set()
_lock = threading.Lock()


def is_opened(cls: type) -> bool:
    """Whether instances have been taken apart, so that an attribute may be read which no code names."""
    return cls in _opened


def _attributes(instance: Any) -> dict[str, Any]:
    cls = type(instance)
    found = {}
    for field in dataclasses.fields(cls):
        is_stored = type(getattr(cls, field.name, None)) is MemberDescriptorType
        if is_stored or field.name in getattr(instance, "__dict__", ()):
            with contextlib.suppress(AttributeError):  # an empty slot
                found[field.name] = object.__getattribute__(instance, field.name)
    for name, value in getattr(instance, "__dict__", {}).items():
        # A cached value would be stale beside new leaves.
        if not isinstance(getattr(cls, name, None), functools.cached_property):
            found.setdefault(name, value)
    return found


def _fields_of(instance: Any) -> tuple[list[Any], Any]:
    marked = {field.name for field in dataclasses.fields(instance) if field.metadata.get("static")}
    values = _attributes(instance)
    settings = {
        name: value for name, value in values.items() if name in marked or issubclass(type(value), _SETTINGS)
    }
    children = [value for name, value in values.items() if name not in settings]
    return children, (tuple(values), tuple(settings.items()))


def _from_fields(cls: type, layout: Any, children: Any) -> Any:
    # No constructor runs: a gradient, or a tree of axes, need not pass the checks that parameters do.
    instance: Any = object.__new__(cls)
    names, settings, remaining = layout[0], dict(layout[1]), iter(children)
    for name in names:
        object.__setattr__(instance, name, settings[name] if name in settings else next(remaining))
    return instance


def _enter(cls: type, take_apart: Any, put_together: Any, namespaces: tuple[str, ...]) -> None:
    optree = optree_library()
    if take_apart is None:
        take_apart, put_together = _fields_of, functools.partial(_from_fields, cls)
    for namespace in namespaces:
        with contextlib.suppress(ValueError):  # it was not there
            optree.unregister_pytree_node(cls, namespace=namespace)
        optree.register_pytree_node(cls, take_apart, put_together, namespace=namespace)
    _opened.add(cls)


def register(cls: type, take_apart: Any, put_together: Any) -> None:
    """Make a class a container in every tree. With no functions, it is opened by its dataclass fields."""
    with _lock:
        _enter(cls, take_apart, put_together, NAMESPACES)


def _is_new_dataclass(cls: type) -> bool:
    return (
        hasattr(cls, "__dataclass_fields__")
        and cls not in _opened
        and cls.__module__.partition(".")[0] != "ndflow"
        and not any(hasattr(cls, name) for name in _ARRAY_PROTOCOLS)
        and not issubclass(cls, (BaseException, dict, list, tuple))
    )


def flatten(tree: Any, none_is_leaf: bool = False) -> tuple[list[Any], PyTreeSpec]:
    """The leaves, and the structure whose `unflatten` puts leaves back."""
    while True:
        known = len(_opened)
        leaves, structure = optree_library().tree_flatten(
            tree, none_is_leaf=none_is_leaf, namespace=_NAMESPACE
        )
        for cls in filter(_is_new_dataclass, set(map(type, leaves))):
            with _lock:
                if cls not in _opened:
                    _enter(cls, None, None, (_NAMESPACE,))
        if len(_opened) == known:
            return leaves, structure


def opened(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    return trees.opened(tree, flatten)


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, Array) and not others:
        return function(tree)
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves, *map(structure.flatten_up_to, others)))


def spread(prefix: Any, tree: Any) -> list[Any]:
    """One entry for each leaf of `tree`, from a structure that may stop short of them. None is an entry."""
    entries, structure = flatten(prefix, none_is_leaf=True)
    return [
        entry
        for entry, branch in zip(entries, structure.flatten_up_to(tree), strict=True)
        for _ in flatten(branch)[0]
    ]


class _Whole:
    def __init__(self, value: Any) -> None:
        self.value = value


def kept_whole(prefix: Any, tree: Any) -> Any:
    """The tree with each object under a None of `prefix` hidden in a leaf, until `restored` is called."""
    entries, structure = flatten(prefix, none_is_leaf=True)
    return structure.unflatten(
        [
            trees.map_leaves(_Whole, branch) if entry is None else branch
            for entry, branch in zip(entries, structure.flatten_up_to(tree), strict=True)
        ]
    )


def restored(leaf: Any) -> Any:
    return leaf.value if type(leaf) is _Whole else leaf

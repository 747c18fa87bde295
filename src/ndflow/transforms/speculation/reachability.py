"""Finds the objects that a call can reach from its function and its arguments."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.transforms.conversion.libraries import is_convertible, is_ndflow_class
from ndflow.transforms.conversion.reachability import list_names
from ndflow.transforms.ownership import namespace_of, owns_class

_IMMUTABLE_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, np.float64, CodeType})


def _list_referents(value: Any) -> Iterable[Any]:
    cls = type(value)
    if cls is FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    if issubclass(cls, type):
        return (*vars(value).values(), *value.__bases__) if owns_class(value) else ()
    if issubclass(cls, np.ndarray):
        return value.base, *(value.flat if value.dtype == object else ())
    if issubclass(cls, Array):
        return (value._data,) if cls is Array else ()
    if cls is FrameType:
        return ()
    if is_ndflow_class(cls) and not issubclass(cls, (tuple, list, dict)):
        # The other attributes of a tape or a compiled function are large, and private.
        return filter(callable, getattr(value, "__dict__", {}).values())
    # An instance's `__dict__` is created on demand, and is no referent before that.
    attributes = (
        [object.__getattribute__(value, "__dict__")] if owns_class(cls) and cls.__dictoffset__ else []
    )
    return *attributes, *gc.get_referents(value)


def find_reachable(roots: Iterable[Any]) -> dict[int, Any]:
    """The reachable objects by identity. Of a module it follows the names that reachable code contains."""
    found: dict[int, Any] = {}
    pending, names, namespaces = list(roots), set[str](), list[dict[str, Any]]()
    while pending:
        while pending:
            value = pending.pop()
            if id(value) in found:
                continue
            found[id(value)] = value
            if issubclass(type(value), ModuleType):
                namespaces.append(namespace := namespace_of(value))
                found[id(namespace)] = namespace
                continue
            if is_convertible(value):
                own_names, namespace = set(list_names(value.__code__)), value.__globals__
                names |= own_names
                found[id(namespace)] = namespace
                pending += [namespace[name] for name in own_names if name in namespace]
                pending += [sys.modules[name] for name in value.__code__.co_names if name in sys.modules]
            pending += [item for item in _list_referents(value) if type(item) not in _IMMUTABLE_TYPES]
        members = [namespace[name] for namespace in namespaces for name in names if name in namespace]
        pending = [member for member in members if id(member) not in found]
    return found

"""The kinds of Python values that the front end tells apart."""

from __future__ import annotations

import enum
import queue
import random
import threading
from types import CodeType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.transforms.batching.batcher import Rows
from ndflow.transforms.conversion.callees import Conversion
from ndflow.transforms.conversion.libraries import is_convertible
from ndflow.transforms.conversion.opaque import walk_reachable
from ndflow.transforms.ownership import owns_class

_MAX_SEARCHED = 500

#: Their state is not in their attributes, whatever a subclass adds.
_STATEFUL_TYPES = (random.Random, queue.Queue, queue.SimpleQueue, threading.local)
_VALUE_MODULES = ("pathlib", "datetime", "fractions", "re", "uuid", "typing")


def is_on_host(array: Array) -> bool:
    """Whether the numbers are in host memory, perhaps as the rows of a batch."""
    while type(array._backing) is Rows:
        array = array._backing.array
    return array._backing is None


def is_record(cls: type) -> bool:
    """Whether instances are known by their type and attributes, and not by identity."""
    if issubclass(cls, (enum.Enum, type, np.ndarray, *_STATEFUL_TYPES)):
        return False
    is_namespace = cls is SimpleNamespace or (cls.__module__, cls.__name__) == ("argparse", "Namespace")
    return is_namespace or owns_class(cls)


def is_value_class(cls: type) -> bool:
    """Whether a library's class has instances that never change, such as paths, dates and fractions."""
    is_compared = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
    return is_compared and cls.__module__.partition(".")[0] in _VALUE_MODULES


def may_call_numpy_method(*starts: Any) -> bool:
    """Whether code within reach of these functions and objects says `.numpy`, which NumPy's arrays lack."""
    pending, seen = list(starts), set[int]()
    for item in pending:
        cls = type(item)
        if id(item) in seen or len(seen) > _MAX_SEARCHED:
            continue
        seen.add(id(item))
        if cls is MethodType:
            pending += [item.__func__, item.__self__]
        elif is_convertible(item):
            codes = [item.__code__]
            for code in codes:
                codes += [inner for inner in code.co_consts if type(inner) is CodeType]
                if "numpy" in code.co_names and "numpy" in Conversion.hook_set.convert(code).loaded:
                    return True
                pending += [item.__globals__[name] for name in code.co_names if name in item.__globals__]
            pending += [x for x in walk_reachable(item, {}) if callable(x)]
        elif owns_class(owner := item if issubclass(cls, type) else cls):
            pending += [
                member for base in filter(owns_class, owner.__mro__) for member in vars(base).values()
            ]
    return False


def list_slots(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, value in vars(base).items()
        if type(value) is MemberDescriptorType
    ]


def get_instance_dict(value: Any) -> dict[str, Any] | None:
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def make_tuple(cls: type, items: list[Any]) -> Any:
    """A tuple of the same class, made without the constructor of a class written in Python."""
    is_subclassable = cls.__flags__ & (1 << 10)  # which a structure sequence of C's is not
    return tuple.__new__(cls, items) if is_subclassable else cls(items)

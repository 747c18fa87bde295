"""What unconverted code can reach from its callee and arguments, and which of that is differentiated."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import is_inexact
from ndflow.numpy.lookalikes import is_lookalike
from ndflow.transforms.autodiff.reverse import tracked_form
from ndflow.transforms.conversion.libraries import is_ndflow_class
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.ownership import namespace_of, owns_class, owns_namespace

#: A data frame holds its values three objects deep. Beyond that lie a library's registries and caches.
MAX_LIBRARY_DEPTH = 3
_ATOMIC_TYPES = frozenset({type(None), bool, int, CodeType})
#: The modules of the containers, iterators and wrappers, which do not count towards that depth.
_CONTAINER_MODULES = frozenset({"builtins", "collections", "functools", "itertools", "types", "dataclasses"})


def is_third_party_class(cls: type) -> bool:
    """Whether instances belong to a library other than the standard one, and may hide arrays."""
    if cls in (np.ndarray, np.memmap) or issubclass(cls, (np.generic, np.dtype, np.ufunc, type)):
        return False
    is_standard = str(cls.__module__).partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or is_ndflow_class(cls) or owns_class(cls))


def list_names(code: CodeType) -> Iterator[str]:
    """The names of globals and attributes in `code`, and the strings that `getattr` may be given."""
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from list_names(constant)
        elif type(constant) is str:
            yield constant


def _list_globals(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    """The globals that the user's `code` names, and the attributes that it names of the user's modules."""
    if not owns_namespace(namespace):
        return []
    names = set(list_names(code))
    found = [namespace[name] for name in names if name in namespace]
    for members in [namespace_of(item) for item in found if type(item) is ModuleType]:
        if owns_namespace(members):
            found += [members[name] for name in names if name in members]
    return found


def _list_referents(value: Any) -> Iterable[Any]:
    cls = type(value)
    if issubclass(cls, (Array, TracedFloat, ModuleType, np.generic)):
        return ()
    if issubclass(cls, type):
        return [*vars(value).values(), *value.__bases__] if owns_class(value) else ()
    if is_lookalike(value):
        return value._arrays()
    is_function = cls is FunctionType
    if str(value.__globals__.get("__name__") if is_function else cls.__module__).startswith("ndflow"):
        # A transform's wrapper also refers to tapes and caches.
        return [getattr(value, "__dict__", {}).get("__wrapped__")]
    if is_function:
        defaults = value.__defaults__, value.__kwdefaults__
        return [*defaults, *(value.__closure__ or ()), *_list_globals(value.__code__, value.__globals__)]
    if cls is GeneratorType and (frame := value.gi_frame) is not None:
        return [*gc.get_referents(value), *_list_globals(value.gi_code, frame.f_globals)]
    if issubclass(cls, np.ndarray) and value.dtype == object:
        return list(np.asarray(value).flat)
    if owns_class(cls) and cls.__dictoffset__:
        return [object.__getattribute__(value, "__dict__"), *gc.get_referents(value)]
    return gc.get_referents(value)


def find_reachable(
    roots: Iterable[Any], max_library_depth: int = MAX_LIBRARY_DEPTH, excluded: Iterable[Any] = ()
) -> dict[int, Any]:
    """By identity, the objects that `roots` refer to, through at most `max_library_depth` library objects."""
    found = {id(item): item for item in excluded}
    pending = deque([(root, 0) for root in roots])
    while pending:
        value, depth = pending.popleft()
        cls = type(value)
        if cls in _ATOMIC_TYPES or id(value) in found:
            continue
        found[id(value)] = value
        if cls is float or cls is str:
            continue
        if not (cls is np.ndarray or str(cls.__module__) in _CONTAINER_MODULES or is_ndflow_class(cls)):
            depth += not (owns_class(cls) or issubclass(cls, type))
        if depth <= max_library_depth:
            pending.extend([(referent, depth) for referent in _list_referents(value)])
    return found


def find_tracked(values: Iterable[Any]) -> list[Array]:
    """The tracked arrays behind those of `values` that are arrays, traced floats or written NumPy arrays."""
    found = []
    for value in values:
        cls = type(value)
        if issubclass(cls, TracedFloat):
            value = value.array
        elif not issubclass(cls, (Array, np.ndarray)) or not is_inexact(value.dtype):
            continue
        if (tracked := tracked_form(value)) is not None:
            found.append(tracked)
    return found

"""Checks that a guard identifies each mutable Python object to which a finished plan holds a reference.

A replay uses the object that the plan holds, whichever object the undecorated function would find.

| The object | Result |
|---|---|
| has a source | its source gets an identity guard |
| was made by the call | accepted, and what it holds is checked |
| existed before the call, and has no source | the plan is rejected |
"""

from __future__ import annotations

import functools
import gc
import random
from collections import deque
from collections.abc import Iterable
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.collector import find_newer_ids
from ndflow.core.dispatch import Interpreter
from ndflow.core.program import Program
from ndflow.frontend.guard_builder import GuardBuilder, ValueKind, classify_value
from ndflow.semantics.language import FrozenDict
from ndflow.transforms.conversion.libraries import is_ndflow_class, is_numpy_generator
from ndflow.transforms.conversion.operators import OperatorHooks
from ndflow.transforms.ownership import owns_class

_MUTABLE_TYPES = (list, dict, set, deque, bytearray, random.Random)
#: Immutable holders of other objects.
_HOLDER_TYPES = (tuple, frozenset, FrozenDict, MethodType, BuiltinFunctionType, functools.partial)
#: The front end's own state, which a closure may reference but no replay reads, and the program's arrays.
_SKIPPED_TYPES = (GuardBuilder, Interpreter, OperatorHooks, Array)


def _is_mutable(value: Any) -> bool:
    return issubclass(type(value), _MUTABLE_TYPES) or owns_class(type(value)) or is_numpy_generator(value)


def _is_process_state(value: Any) -> bool:
    """Whether `value` is a module's globals or NumPy's global generator, which every call finds."""
    if type(value) is dict:
        return "__builtins__" in value
    return is_numpy_generator(value) and value is np.random.mtrand._rand


def _list_parts(value: Any) -> Iterable[Any]:
    cls = type(value)
    if cls is FunctionType:
        return (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
    if issubclass(cls, functools.partial):
        return (value.func, *value.args, *value.keywords.values())
    return _list_parameters(value) if issubclass(cls, Program) else gc.get_referents(value)


def _list_parameters(program: Program) -> list[Any]:
    """The callbacks and nested programs of `program`. Its other parameters are static data."""
    return [
        parameter
        for instruction in program.instructions
        if instruction.primitive.has_effect or "body" in instruction.params
        for parameter in instruction.params.values()
    ]


class _Allocations:
    """The objects that were allocated after `marker`. They are listed on first use."""

    def __init__(self, marker: Any) -> None:
        self._marker = marker

    @functools.cached_property
    def _ids(self) -> set[int]:
        return find_newer_ids(self._marker)

    def __contains__(self, value: Any) -> bool:
        # The collector knows no age for an untracked object, nor for any object after a collection.
        return not gc.is_tracked(value) or not self._ids or id(value) in self._ids


def verify_plan(builder: GuardBuilder, roots: Iterable[Any], rebound: Iterable[Any] = ()) -> str | None:
    """Guard the objects that are reachable from `roots`. Return the cause of a fallback, or None.

    Each replay refills the objects in `rebound` from the guards' registers, so their contents are skipped.
    """
    allocations, pending = _Allocations(builder.allocation_marker), list(roots)
    visited = set(map(id, rebound))
    # The fields of ndflow's own objects. A copy of a callback shares them with an older program.
    internal: set[int] = set()
    for value in pending:
        cls = type(value)
        if id(value) in visited or issubclass(cls, _SKIPPED_TYPES):
            continue
        visited.add(id(value))
        if classify_value(value) in (ValueKind.DEFINITION, ValueKind.STATIC, ValueKind.ARRAY):
            continue
        if id(value) in builder.sources and cls is not CellType and not issubclass(cls, tuple):
            builder.guard_identity(value)
        elif id(value) in internal and cls in (list, dict):
            pending += (parts := _list_parts(value))
            internal.update(map(id, parts))
        elif issubclass(cls, (*_HOLDER_TYPES, Program)):
            pending += _list_parts(value)
        elif not (_is_mutable(value) or cls in (FunctionType, CellType) or is_ndflow_class(cls)):
            continue
        elif id(value) not in builder.sources and value in allocations:
            pending += (parts := _list_parts(value))
            internal.update(map(id, parts) if is_ndflow_class(cls) else ())
        elif _is_mutable(value) and not _is_process_state(value):
            return f"its compiled code would keep a {cls.__name__} that no guard identifies"
    return None

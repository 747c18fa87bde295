"""Lets a worker compile a function once, though each of its tasks unpickles that function anew.

A function that came by name is the same object each time, so the earlier compiled function serves again.

cloudpickle sends a script's function by value instead: each task has a new function, with new globals, that
no earlier executable's guards accept. So the process keeps one *clone* of it, which has the same code, and is
given the task's globals before it is called. The clone's guards then see what has changed, as they do in any
call. Where the clone could behave differently, the task's own function runs.
"""

from __future__ import annotations

import dis
import functools
import operator
import sys
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.runtime._native import Forwarder
from ndflow.transforms.pickling import Portable, Transformed

MAX_CLONES = 32

_DATA = (np.ndarray, Array, float, int, complex, str, bytes, type(None), np.generic, np.dtype, slice, range)
_REFLECTIVE = frozenset(("globals", "eval", "exec", "__globals__", "__closure__"))


class _CannotShare(Exception):
    pass


def _is_pickled_by_value(value: Any) -> bool:
    if isinstance(value, Portable):
        return not value._is_found_by_name()
    if type(value) is not FunctionType:
        return False
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    return getattr(module, "__dict__", None) is not value.__globals__


def _is_data(value: Any, depth: int = 8) -> bool:
    """Whether it surely leads to none of the task's functions, which could assign to the task's globals."""
    if isinstance(value, _DATA):
        return not (isinstance(value, np.ndarray) and value.dtype.hasobject)
    if type(value) in (tuple, list, dict):
        items = (*value, *value.values()) if type(value) is dict else value
        return depth > 0 and all(_is_data(item, depth - 1) for item in items)
    if isinstance(value, BuiltinFunctionType):
        return _is_data(value.__self__, depth)
    if isinstance(value, type):
        return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
    is_code = isinstance(value, (FunctionType, Portable, ModuleType, np.ufunc, Forwarder, type(np.sum)))
    return is_code and not _is_pickled_by_value(value)


@functools.lru_cache(maxsize=1024)
def _find_loaded_globals(code: CodeType, outer_cells: tuple[str, ...]) -> tuple[str, ...]:
    names = set()
    for instruction in dis.get_instructions(code):
        assigns_cell = (
            instruction.opname in ("STORE_DEREF", "DELETE_DEREF") and instruction.argval in outer_cells
        )
        if assigns_cell or instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            raise _CannotShare
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(instruction.argval)
    if not _REFLECTIVE.isdisjoint(code.co_names):
        raise _CannotShare
    inner = [_find_loaded_globals(item, outer_cells) for item in code.co_consts if isinstance(item, CodeType)]
    return tuple(sorted(names.union(*inner)))


def _read_variables(function: FunctionType) -> dict[tuple[str, Any], Any]:
    """What a function reads besides its arguments, by kind and name."""
    code, namespace = function.__code__, function.__globals__
    if vars(function).keys() - {"__wrapped__"}:
        raise _CannotShare
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # it is empty
        raise _CannotShare from None
    kinds: dict[str, dict[Any, Any]] = {
        "global": {
            name: namespace[name]
            for name in _find_loaded_globals(code, code.co_freevars)
            if name in namespace
        },
        "cell": dict(enumerate(cells)),
        "default": dict(enumerate(function.__defaults__ or ())),
        "keyword": function.__kwdefaults__ or {},
        "attribute": vars(function),
    }
    return {(kind, name): value for kind, values in kinds.items() for name, value in values.items()}


def _assign_variables(function: FunctionType, variables: dict[tuple[str, Any], Any]) -> None:
    def select_kind(selected_kind: str) -> dict[Any, Any]:
        return {name: value for (kind, name), value in variables.items() if kind == selected_kind}

    function.__globals__.update(select_kind("global"))
    for cell, value in zip(function.__closure__ or (), select_kind("cell").values(), strict=True):
        cell.cell_contents = value
    function.__defaults__, function.__kwdefaults__ = (
        (*select_kind("default").values(),) or None,
        select_kind("keyword") or None,
    )
    vars(function).update(select_kind("attribute"))


class _Snapshot:
    """The functions pickled with a compiled one, and a key that is equal where one clone serves both."""

    def __init__(self, compiled: Portable) -> None:
        self.functions: list[Any] = []
        self.variables: dict[FunctionType, dict[tuple[str, Any], Any]] = {}
        self.key = self._describe_code(compiled)

    def is_current(self) -> bool:
        return all(
            (current := _read_variables(function)).keys() == recorded.keys()
            and all(map(operator.is_, current.values(), recorded.values()))
            for function, recorded in self.variables.items()
        )

    def _describe_code(self, value: Any) -> Hashable:
        if value in self.functions:
            return self.functions.index(value)
        self.functions.append(value)
        if isinstance(value, Portable):
            transform, function, options = value._recipe
            return transform, self._describe_option(function), self._describe_option(options)
        variables = self.variables[value] = _read_variables(value)
        described = [(name, self._describe_variable(item)) for name, item in variables.items()]
        return value.__code__, value.__code__.co_filename, *described

    def _describe_variable(self, value: Any) -> Hashable:
        if _is_pickled_by_value(value):
            return self._describe_code(value)
        if not _is_data(value):
            raise _CannotShare
        return None

    def _describe_option(self, value: Any) -> Any:
        if _is_pickled_by_value(value):
            return self._describe_code(value)
        if type(value) in (tuple, list, dict):
            items = value.items() if type(value) is dict else enumerate(value)
            return type(value), *[(name, self._describe_option(item)) for name, item in items]
        if not (_is_data(value) or type(value).__module__ == "ndflow") or type(value).__hash__ is None:
            raise _CannotShare
        return type(value), value


@dataclass
class _Clone:
    #: In the order of a snapshot's, so the compiled function comes first.
    functions: list[Any] = field(default_factory=list)
    loaded_snapshot: _Snapshot | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def load_snapshot(self, snapshot: _Snapshot) -> None:
        clones = dict(zip(map(id, snapshot.functions), self.functions, strict=False))

        def get_clone_of(value: Any) -> Any:
            if id(value) not in clones and any(value is item for item in snapshot.functions):
                clones[id(value)] = _copy_function(value, get_clone_of)
            return clones.get(id(value), value)

        self.functions = [get_clone_of(item) for item in snapshot.functions]
        for function, variables in snapshot.variables.items():
            _assign_variables(
                get_clone_of(function), {name: get_clone_of(value) for name, value in variables.items()}
            )
        self.loaded_snapshot = snapshot


def _copy_function(value: Any, get_clone_of: Callable[[Any], Any]) -> Any:
    if isinstance(value, Portable):
        transform, function, options = value._recipe
        return transform(
            get_clone_of(function), **{name: get_clone_of(item) for name, item in options.items()}
        )
    names = ("__name__", "__file__", "__package__", "__builtins__")
    namespace = {name: value.__globals__[name] for name in names if name in value.__globals__}
    cells = tuple(CellType() for _ in value.__closure__ or ())
    copy = FunctionType(value.__code__, namespace, value.__name__, value.__defaults__, cells)
    copy.__qualname__, copy.__kwdefaults__ = value.__qualname__, value.__kwdefaults__
    vars(copy).update(vars(value))
    return copy


@functools.lru_cache(maxsize=MAX_CLONES)
def _get_clone(key: Hashable) -> _Clone:
    return _Clone()


class _UnpickledFunction(Transformed):
    """A compiled function that came by value. `func` is the task's own."""

    _snapshot: _Snapshot | None = None

    def _call_on_clone(self, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A tape may run the function's code again later, when the clone has another task's state.
        if (
            scopes.interpreter.get() is None
            and _is_data((args, kwargs))
            and (snapshot := self._get_snapshot())
        ):
            clone = _get_clone(snapshot.key)
            if clone.lock.acquire(blocking=False):
                try:
                    if clone.loaded_snapshot is not snapshot:
                        clone.load_snapshot(snapshot)
                    return action(clone.functions[0], *args, **kwargs)
                finally:
                    clone.lock.release()
        return action(self.func, *args, **kwargs)

    def _get_snapshot(self) -> _Snapshot | None:
        """Not done on arrival, since a function that refers to itself gets its globals after that."""
        try:
            if self._snapshot is None or not self._snapshot.is_current():
                self._snapshot = _Snapshot(self.func)  # type: ignore[arg-type]
        except (_CannotShare, RecursionError):
            return None
        return self._snapshot

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_on_clone(operator.call, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.func, name)
        if name.startswith("_") or not isinstance(getattr(type(self.func), name, None), FunctionType):
            return attribute
        return functools.partial(self._call_on_clone, getattr(type(self.func), name))


def reuse_compiled(compiled: Any) -> Any:
    """The object that replaces a compiled function that has just been unpickled."""
    function = compiled
    while isinstance(function, Portable) and _is_pickled_by_value(function):
        if any(map(_is_pickled_by_value, function._recipe.options.values())):
            break
        function = function._recipe.function
    if _is_pickled_by_value(function):
        received = _UnpickledFunction(compiled)
        functools.update_wrapper(received, compiled.__wrapped__, updated=())
        received._recipe = compiled._recipe
        return received
    try:
        clone = _get_clone(_Snapshot(compiled).key)
    except _CannotShare:
        return compiled
    clone.functions = clone.functions or [compiled]
    return clone.functions[0]

"""A call that ndflow cannot follow. It gets NumPy's own values, and its result has no derivative rule.

So a gradient that needs the result raises, with the callee's name, and one that does not is unharmed.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import io
import operator
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from ndflow.core.array import Array, shared
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import is_inexact, is_numeric
from ndflow.core.errors import NoGradientError, user_site
from ndflow.numpy.lookalikes import is_lookalike
from ndflow.primitives.conversion import WeakArray, WeakScalar, as_array
from ndflow.primitives.host import HostFunction, host_call
from ndflow.semantics.language import FrozenDict
from ndflow.transforms.autodiff.escapes import capture_reads, report_reads
from ndflow.transforms.autodiff.reverse import is_tape_recording, only_tapes_are_active, tracked_form
from ndflow.transforms.conversion.libraries import (
    FRAMEWORKS,
    WORKER_LIBRARIES,
    get_public_name,
    is_convertible,
    is_ndflow_class,
)
from ndflow.transforms.conversion.numbers import TracedFloat, traced_float
from ndflow.transforms.conversion.reachability import find_reachable, find_tracked
from ndflow.transforms.conversion.scope import current
from ndflow.transforms.ownership import owns_class

_MAX_DEPTH = 20
#: What holds no number that a gradient could need.
_INERT_TYPES = (
    type(None),
    int,
    str,
    bytes,
    range,
    slice,
    type,
    ModuleType,
    FunctionType,
    np.dtype,
    enum.Enum,
)
#: The ends of the names of NumPy's functions and methods that write their first argument.
_IN_PLACE = (
    *(".copyto", ".put", ".putmask", ".place", ".put_along_axis", ".fill_diagonal", ".fill", ".at"),
    *[f".__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv", "ipow", "imod", "imatmul")],
)
#: In place of an array's earlier contents: the callee writes it.
_WRITTEN = object()


def _is_plain_tuple(cls: type) -> bool:
    return cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__)


def _is_buffer(value: Any) -> bool:
    return type(value) is np.ndarray and is_inexact(value.dtype) and value.flags.writeable


def map_container(function: Callable[[Any], Any], value: Any) -> Any:
    """A tuple, list or dict with a function applied to its items. It is the same object if none changes."""
    cls = type(value)
    is_mapping = cls is dict or cls is FrozenDict
    old = list(value.values()) if is_mapping else value
    new = list(map(function, old))
    if all(map(operator.is_, old, new)):
        return value
    if is_mapping:
        return cls(zip(value, new, strict=True))
    return new if cls is list else tuple.__new__(cls, new)


def is_container(cls: type) -> bool:
    return cls is list or cls is dict or cls is FrozenDict or _is_plain_tuple(cls)


def is_users_callable(value: Any) -> bool:
    while type(value) in (MethodType, functools.partial):
        value = value.__func__ if type(value) is MethodType else value.func
    return is_convertible(value)


def walk_reachable(value: Any, seen: dict[int, Any], depth: int = 0) -> Iterator[Any]:
    """What a function could get at through its cells and defaults, or an object through its attributes."""
    cls = type(value)
    if id(value) in seen or depth > _MAX_DEPTH:
        return
    seen[id(value)] = value
    yield value
    parts: Any = ()
    if cls is FunctionType:
        parts = list(value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                parts.append(cell.cell_contents)
    elif cls is MethodType:
        parts = (value.__func__, value.__self__)
    elif issubclass(cls, functools.partial):
        parts = (value.func, value.args, value.keywords)
    elif issubclass(cls, (dict, FrozenDict)):
        parts = value.values()
    elif issubclass(cls, (list, tuple)):
        parts = value
    elif owns_class(cls):
        parts = getattr(value, "__dict__", {}).values()
    for part in list(parts):
        yield from walk_reachable(part, seen, depth + 1)


class OpaqueCall:
    """One call. `sources` are the differentiated arrays that it has seen."""

    def __init__(self, scope: Any, name: str) -> None:
        self._scope, self._name = scope, name
        self.sources: list[Array] = []
        #: What it could write to: as converted code has it, as the callee does, and as it was before.
        self._exports: list[tuple[Any, Any, Any]] = []
        self._objects: list[Any] = []
        self._exported_arrays: dict[int, tuple[Any, Any]] = {}
        #: What the callee has in place of the user's functions, and those of them that it ran unconverted.
        self._callbacks: list[Any] = []
        self._unconverted: list[Any] = []
        #: By identity, the user's objects that the callee could reach before the call.
        self._reachable: dict[int, Any] = {}

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any, exports: bool = True) -> Any:
        """Without `exports` the callee gets its arguments as they are, and is only watched."""
        scope = self._scope
        if self._name.startswith(FRAMEWORKS) or not only_tapes_are_active():
            exports = False
            if not self._name.startswith("inspect."):
                args = map_container(scope.defer_conversion, args)
        roots, is_hidden = [function, *args, *kwargs.values()], False
        if exports:
            args, kwargs = self._export_value(args), map_container(self._export_value, kwargs)
            roots = [function, *args, *kwargs.values()]
            if is_tape_recording():
                is_hidden = self._add_hidden_sources(roots)
            if self.sources and self._name.startswith(("threading.Thread", "_thread.start")):
                self._reject_worker()
            if self.sources:
                self._reachable = find_reachable(roots, 0, self._callbacks)
                self._copy_writable(args, kwargs)
        else:
            self.sources += scope.find_taint_sources(roots, self._name)
        with capture_reads() as reads:
            result = function(*args, **kwargs)
        is_hidden |= bool(self._unconverted) and self._add_hidden_sources(self._unconverted)
        self.sources += reads
        if self.sources:
            self.sources = [self._mark_without_rule(as_array(0.0))]
            scope.record_call(self._name, [*roots, *self._objects], self.sources)
            for item in self._objects:
                scope.taint(item, self.sources[0])
        if self._reachable:
            self._mark_stores(roots)
        for given, plain, before in self._exports:
            self._write_back(given, plain, before)
        return self.import_result(result, bool(reads) or is_hidden) if self.sources else result

    def _add_hidden_sources(self, roots: list[Any]) -> bool:
        """Add the differentiated values that the callee can reach though they were not exported.

        Returns whether it can take the numbers of one with no tape noticing.
        """
        reachable = find_reachable(roots, excluded=self._callbacks).values()
        tracked = find_tracked(reachable)
        self._objects += [item for item in reachable if issubclass(type(item), io.IOBase)]
        # The user's constants are no serialized data, so only the arguments themselves are looked up.
        self.sources += tracked + self._scope.find_taint_sources(walk_reachable(roots[1:], {}), self._name)
        self.sources += [self._scope.tainted[id(x)][1] for x in reachable if id(x) in self._scope.tainted]
        if tracked and self._name.startswith(WORKER_LIBRARIES):
            self._reject_worker()
        return bool(tracked) and bool(find_tracked([x for x in reachable if not issubclass(type(x), Array)]))

    def _copy_writable(self, args: Any, kwargs: Any) -> None:
        """Keep the contents of each array that the callee can write, in order to detect a write."""
        exported = {id(plain) for _, plain, _ in self._exports}
        buffers = [x for x in self._reachable.values() if _is_buffer(x) and id(x) not in exported]
        self._exports += [(shared(buffer), buffer, None) for buffer in buffers]
        # A write may leave the numbers as they were, and still make them depend on the sources.
        written = set(map(id, self._find_destinations(args, kwargs)))
        self._exports = [
            (given, plain, _WRITTEN if id(plain) in written else plain.copy())
            for given, plain, _ in self._exports
        ]

    def _mark_stores(self, roots: list[Any]) -> None:
        """Take the rule from each number that the callee has stored in the user's containers and objects."""
        before = self._reachable

        def is_new(value: Any) -> bool:
            return issubclass(type(value), (float, complex, np.inexact)) and id(value) not in before

        for holder in find_reachable(roots, 0, self._callbacks).values():
            cls = type(holder)
            if cls is list or cls is dict:
                for key, item in list(enumerate(holder) if cls is list else holder.items()):
                    if is_new(item) or (type(item) is tuple and id(item) not in before):
                        holder[key] = self.import_result(item)
            elif cls is CellType:
                with contextlib.suppress(ValueError):  # it is empty
                    if is_new(holder.cell_contents):
                        holder.cell_contents = self.import_result(holder.cell_contents)
            elif id(holder) not in before and _is_buffer(holder):
                self._write_back(shared(holder), holder, _WRITTEN)

    def _find_destinations(self, args: Any, kwargs: Any) -> list[Any]:
        """The arrays that the callee is known to write, by NumPy's and SciPy's conventions."""
        outputs = [kwargs.get("out"), kwargs.get("output"), *args[: self._name.endswith(_IN_PLACE)]]
        return [item for item in walk_reachable(outputs, {}) if type(item) is np.ndarray]

    def _export_value(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if cls in (FunctionType, MethodType, functools.partial) and is_users_callable(value):
            return self._wrap_callback(value)
        if issubclass(cls, _INERT_TYPES) or cls is float or depth > _MAX_DEPTH:
            return self._scope.concretize(value)
        if is_container(cls):
            plain = map_container(lambda item: self._export_value(item, depth + 1), value)
            if plain is not value and cls in (list, dict):
                self._exports.append((value, plain, plain.copy()))
            return plain
        if issubclass(cls, (Array, TracedFloat)) or (cls is np.ndarray and is_numeric(value.dtype)):
            plain = self._export_array(value)
            self._exported_arrays[id(plain)] = (value, plain)
            return plain
        if is_lookalike(value):
            return value._plain(self._export_array)
        if id(value) in self._scope.tainted:
            self.sources.append(self._scope.tainted[id(value)][1])
        elif not (owns_class(cls) or is_ndflow_class(cls) or issubclass(cls, np.generic)):
            self._objects.append(value)
        return self._scope.concretize(value)

    def _export_array(self, value: Any) -> Any:
        array = as_array(value)
        if array._backing is not None:
            return value
        if (tracked := tracked_form(array)) is None:
            data = value if type(value) is np.ndarray else read(array, Use.MEMORY)
        else:
            self.sources.append(tracked)
            data = read(tracked, Use.DISPLAY).copy()
        if type(data) is np.ndarray and is_inexact(data.dtype):
            self._exports.append((array, data, None))
        return data.item() if issubclass(type(value), (WeakScalar, WeakArray)) else data

    def _reject_worker(self) -> NoReturn:
        raise NoGradientError(
            f"{get_public_name(self._name)} hands a differentiated array to another thread or process "
            f"(called at {user_site()}), and no gradient comes back from there.\n"
            "Do the work in this thread, or pass the array through ndflow.stop_gradient."
        )

    def _wrap_callback(self, function: Any) -> Any:
        if self._name.startswith(WORKER_LIBRARIES):
            return function

        @functools.wraps(function)
        def callback(*args: Any, **kwargs: Any) -> Any:
            if current.get() is not self._scope:
                self._unconverted.append(function)
                return function(*args, **kwargs)
            result = self._scope.resolve_callee(function)(*args, **kwargs)
            # The library may keep it, and call it during another of its calls.
            inner = OpaqueCall(self._scope, self._name)
            result = inner._export_value(result)
            report_reads(inner.sources)
            return result

        self._callbacks.append(callback)
        return callback

    def _write_back(self, given: Any, plain: Any, before: Any) -> None:
        """Repeat what the callee did to a copy, or to memory that no tape was watching."""
        if type(plain) is np.ndarray:
            if before is _WRITTEN or (before is not None and plain.tobytes() != before.tobytes()):
                given[...] = self._mark_without_rule(shared(plain))
        elif type(plain) is list:
            if list(map(id, plain)) != list(map(id, before)):
                given[:] = map(self._restore_value, plain)
        elif [(key, id(item)) for key, item in plain.items()] != [(key, id(x)) for key, x in before.items()]:
            given.clear()
            given.update({key: self._restore_value(item) for key, item in plain.items()})

    def _restore_value(self, value: Any) -> Any:
        if id(value) in self._exported_arrays:
            return self._exported_arrays[id(value)][0]
        return self.import_result(value) if self.sources else value

    def _mark_without_rule(self, value: Array) -> Array:
        call = HostFunction(get_public_name(self._name), lambda data, *sources: [data])
        return host_call(value, *self.sources, call=call)[0]

    def import_result(self, value: Any, marks_arrays: bool = False, depth: int = 0) -> Any:
        """A result, with each of its floats depending on the sources by an operation that has no rule."""
        cls = type(value)
        if issubclass(cls, (str, bytes, bytearray)):
            self._scope.record_data(value, self.sources)
        if issubclass(cls, _INERT_TYPES) and (
            cls is not FunctionType or is_convertible(value) or not value.__closure__
        ):
            return value
        if is_container(cls) and depth < _MAX_DEPTH:
            return map_container(lambda item: self.import_result(item, marks_arrays, depth + 1), value)
        if cls is float:
            return traced_float(self._mark_without_rule(as_array(np.float64(value))))
        if issubclass(cls, (Array, WeakScalar)):
            if issubclass(cls, TracedFloat) and marks_arrays:
                return traced_float(self._mark_without_rule(value.array))
            if not issubclass(cls, Array) or not is_inexact(value.dtype):
                return value
            return self._mark_without_rule(value) if marks_arrays or tracked_form(value) is None else value
        if cls is complex or ((issubclass(cls, np.generic) or cls is np.ndarray) and is_numeric(value.dtype)):
            array = as_array(value)
            return self._mark_without_rule(array) if is_inexact(array.dtype) else value
        if owns_class(cls) and id(value) not in self._reachable and depth < _MAX_DEPTH:
            self._reachable[id(value)] = value
            attributes = getattr(value, "__dict__", {})
            for name, item in list(attributes.items()):
                if id(item) not in self._reachable:
                    attributes[name] = self.import_result(item, marks_arrays, depth + 1)
        if not issubclass(cls, np.generic):
            self._scope.taint(value, self.sources[0])
        return value

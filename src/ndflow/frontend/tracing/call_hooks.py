"""The calls of converted code while it is traced. One that a replay could not repeat ends the trace."""

from __future__ import annotations

import builtins
import contextvars
import copy
import dis
import functools
import logging
import operator
import os
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ndflow.core import scopes, trees
from ndflow.core.array import Array
from ndflow.core.errors import caller_at, user_site
from ndflow.frontend.guard_builder import STATIC_TYPES
from ndflow.frontend.tracing.attribute_hooks import get_python_type, load_built_in, load_cell
from ndflow.frontend.tracing.cache_entries import CacheEntry
from ndflow.frontend.tracing.container_hooks import TracingContainerHooks
from ndflow.frontend.tracing.copies import ContainerCopier
from ndflow.frontend.tracing.float_proxies import DynamicFloat, DynamicNumber
from ndflow.frontend.tracing.int_proxies import DynamicInt
from ndflow.frontend.tracing.kinds import is_record
from ndflow.frontend.tracing.side_effects import SideEffectLog
from ndflow.frontend.tracing.signatures import guard_signature
from ndflow.frontend.tracing.state import GuardedState
from ndflow.ir.guards import ABSENT, GuardOpcode
from ndflow.primitives.conversion import WeakScalar
from ndflow.primitives.creation import constant
from ndflow.semantics.language import resolve_lazy_import
from ndflow.semantics.operators import BINARY_OPERATORS
from ndflow.semantics.purity import is_table_function
from ndflow.transforms.conversion.callees import CONTAINERS, DEFAULT_HOOKS, apply_format, identity, make_hook
from ndflow.transforms.conversion.libraries import get_full_name, is_convertible, is_numpy_export
from ndflow.transforms.conversion.numbers import TracedFloat
from ndflow.transforms.conversion.opaque import is_container, map_container, walk_reachable
from ndflow.transforms.conversion.operators import SIMPLE_TYPES, is_plain_array
from ndflow.transforms.conversion.rewriting import ConvertedCode, HookSet
from ndflow.transforms.conversion.scope import unconverted
from ndflow.transforms.custom import operations as custom_operations
from ndflow.transforms.ownership import owns_class

#: These see names that no hook reports.
_FRAME_INSPECTORS = frozenset(map(id, (locals, dir, breakpoint, sys._getframe)))
#: These only keep their arguments.
_WRAPPER_TYPES = (functools.partial, types.SimpleNamespace, types.MethodType, slice, property, staticmethod)
#: These move their arguments about, and take no float's value unasked.
_CONTAINER_MODULES = (
    "collections",
    "_collections",
    "itertools",
    "functools",
    "_functools",
    "dataclasses",
    "typing",
    "inspect",
)
_ORDERING_MODULES = ("heapq", "_heapq", "bisect", "_bisect")
#: These change nothing, and the guards can make them again.
_READ_ONLY_CALLS = frozenset(
    map(get_full_name, (os.getenv, logging.Logger.isEnabledFor, contextvars.ContextVar.get, weakref.ref))
)
#: These have an effect only on warnings from inside the block.
_WARNING_FILTER_CALLS = tuple(
    map(get_full_name, (warnings.catch_warnings, warnings.simplefilter, warnings.filterwarnings))
)
#: For NumPy's functions that change or show a setting: the one that shows it, and the one that changes it.
_SETTINGS: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("seterr", "geterr"), (np.geterr, np.seterr)),
    **dict.fromkeys(("set_printoptions", "get_printoptions"), (np.get_printoptions, np.set_printoptions)),
}
_OTHER_SETTINGS = ("printoptions", "seterrcall", "geterrcall", "setbufsize", "getbufsize", "frompyfunc")
#: The starts of the names of those opaque calls that a trace usually compiles.
MAY_COMPILE = (
    *_READ_ONLY_CALLS,
    *_WARNING_FILTER_CALLS,
    "scipy.constants.",
    "scipy.signal.windows.",
    "scipy.special.",
    "numpy.testing.",
)
_UNWRAPPED_DECORATORS = ("singledispatch.<locals>.wrapper", "errstate.__call__.<locals>.inner")
#: As many as a step of a guard program takes.
_MAX_OPERANDS = 2


class TracingConversion(TracingContainerHooks):
    def __init__(self, state: GuardedState, side_effects: SideEffectLog) -> None:
        super().__init__(state, side_effects)
        #: The code calls a method that NumPy's arrays lack.
        self.needs_arrays = False
        self._filters = self._has_set = False
        #: The code of the functions that the call could have made itself.
        self._nested: set[int] = set()
        self._numpy_callees: dict[int, Any] = {}

    def close(self) -> None:
        self._numpy_callees.clear()
        self.state.close()

    def convert_code(self, function: FunctionType) -> ConvertedCode:
        found = super().convert_code(function)
        self.catches |= found.catches
        self.needs_arrays |= "numpy" in found.loaded
        self.state.assigned |= found.assigned
        self._register_nested_code(function.__code__)
        return found

    def copy_function(self, function: FunctionType) -> FunctionType:
        created, state = super().copy_function(function), self.state
        if (
            self.is_tracing
            and id(function) not in state.sources
            and id(function.__code__) not in self._nested
        ):
            state.constant(function, function.__name__)
        if state.has_source(function):
            state.guard_callee(function)
            if function.__defaults__:
                created.__defaults__ = state.get_slot_overlay(function).load("__defaults__")
            if function.__kwdefaults__:
                created.__kwdefaults__ = dict(
                    self.read_contents(state.get_slot_overlay(function).load("__kwdefaults__"))
                )
        return created

    def resolve_callee(self, function: Any) -> Any:
        if function is builtins.__build_class__:
            return self._build_class
        if function is hasattr:
            return functools.partial(_has_attribute, super().resolve_callee(function))
        if id(function) in _FRAME_INSPECTORS:
            self.wrap_reflective(function)
        if (
            type(function) is types.MethodType
            and function.__self__ is os.environ
            and function.__name__ == "get"
        ):
            return self.wrap_opaque(os.getenv, "os.getenv")
        if self.tainted or not self.is_tracing or not is_numpy_export(function):
            return super().resolve_callee(function)
        if id(function) not in self._numpy_callees:
            self._numpy_callees[id(function)] = super().resolve_callee(function)
        return self._numpy_callees[id(function)]

    def _resolve_function(self, function: FunctionType) -> Any:
        if self.is_tracing and function.__code__.co_qualname in _UNWRAPPED_DECORATORS:
            # The wrappers of `singledispatch` and `errstate` are unwrapped, and no hook reads their cells.
            self.state.guard_identity(function)
            if (registry := vars(function).get("registry")) is not None:
                guards = self.state.guards
                register = guards.compute(dict, guards.constant(registry, f"{function.__name__}.registry"))
                guards.check(GuardOpcode.EQUAL, register, dict(registry))
        return super()._resolve_function(function)

    def wrap_generator(self, generator: Any) -> Any:
        """A generator that existed before the call is an input: each replay binds its own to the stream."""
        if not self.state.has_source(generator):
            return super().wrap_generator(generator)
        # NumPy's random module is slow to import.
        from ndflow.numpy.random._generators import wrap_stream
        from ndflow.numpy.random._streams import SeededStream

        register, streams = self.state.sources[id(generator)][1], self.state.streams
        if register not in streams:
            streams[register] = SeededStream(isinstance(generator, np.random.RandomState))
            streams[register].begin((), [generator])
        return wrap_stream(streams[register])

    def _build_class(self, body: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        """A class's body runs as it is, so it may only define methods and name constants."""
        code = body.__code__
        names = {item.argval for item in dis.get_instructions(code) if item.opname == "LOAD_NAME"}
        own = [self.load_global(body.__globals__, name) for name in names & body.__globals__.keys()]
        reads_cells = any(
            "DEREF" in item.opname and "LOAD" in item.opname for item in dis.get_instructions(code)
        )
        if reads_cells or not all(issubclass(type(item), (*STATIC_TYPES, DynamicNumber)) for item in own):
            self.call_tracer.fall_back(
                "it defines a class from other objects", "Define it outside the function."
            )
        self.specialize(own)
        self._register_nested_code(code)
        created = builtins.__build_class__(body, *args, **kwargs)
        self.state.made_classes.add(created)
        return created

    def _register_nested_code(self, code: CodeType) -> None:
        self._nested.update([id(item) for item in code.co_consts if type(item) is CodeType])

    def wrap_reflective(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.call_tracer.fall_back(f"it calls {function.__name__}", "Name the values that it needs.")
        return function

    def wrap_opaque(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        unrecorded = super().wrap_opaque(function, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            if self.is_tracing and name in _READ_ONLY_CALLS and not kwargs:
                return self.call_in_guards(function, *map(self.concretize, args))
            if self.is_tracing and name.startswith(_WARNING_FILTER_CALLS) and not kwargs.get("record"):
                is_block = name.startswith(_WARNING_FILTER_CALLS[0])
                if (is_block or self._filters) and "error" not in (*args, *kwargs.values()):
                    self._filters = True
                    return function(*args, **kwargs)
            if (
                self.is_tracing
                and is_table_function(name)
                and (given := self._get_constant_arguments(args, kwargs, name))
            ):
                return _wrap_constants(
                    _call_outside_transforms(functools.partial(function, *given[0], **given[1]))
                )
            self.call_tracer.reject_call(name)
            args, kwargs = self._get_originals((args, kwargs))
            return unrecorded(*args, **kwargs)

        return call

    def _get_constant_arguments(self, args: Any, kwargs: Any, name: str) -> Any:
        """The arguments of a call if they are all constants, and else None."""
        copied = ContainerCopier(self.state, identity)((args, kwargs))
        leaves = trees.flatten(copied)[0]
        is_unseeded = name.startswith("numpy.random") and (not args or args[0] is None)
        if is_unseeded or not all(issubclass(type(item), (*STATIC_TYPES, DynamicNumber)) for item in leaves):
            return None
        return trees.map_leaves(self.concretize, copied)

    def _get_originals(self, value: Any) -> Any:
        if type(value) in (tuple, dict) and id(value) not in self.state.sources:
            parts = list(map(self._get_originals, value.values() if type(value) is dict else value))
            return dict(zip(value, parts, strict=True)) if type(value) is dict else tuple(parts)
        return value if issubclass(type(value), Array) else self.state.get_original(self.concretize(value))

    def wrap_cached(self, function: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            self.check_internal_error(None)  # an abandoned call must not fill the cache
            is_fixed = self.state.has_source(function) or not _is_local(function.__wrapped__, self._nested)
            if not (self.is_tracing and is_fixed) or _holds_array((*args, *kwargs.values())):
                return super(TracingConversion, self).wrap_cached(function)(*args, **kwargs)
            self.side_effects.apply_stores_early()
            keywords = {name: self.prepare_key(item) for name, item in kwargs.items()}
            return self._load_cache_entry(CacheEntry(function, tuple(map(self.prepare_key, args)), keywords))

        return call

    def _load_cache_entry(self, entry: CacheEntry) -> Any:
        """Only a cache hit is traced. A miss runs arbitrary code, so that call is left to Python."""
        tracer, name = self.call_tracer, get_full_name(entry.function.__wrapped__)
        if entry.peek() is not ABSENT:
            self.side_effects.record_cache_hit(entry)
        elif not entry.is_retained:
            tracer.reject_call(name)
        elif tracer.undo_log.is_dry or tracer.on_device:
            _call_outside_transforms(entry.call)  # these traces have no second attempt
        else:
            # The next call finds the entry, so this one needs neither a warning nor a graph break.
            self.state.guards.invalidate()
            tracer.reject_call(name, user_site())
        if self.is_tracing:
            return self.call_in_guards(entry.peek)
        return _call_outside_transforms(entry.call)

    def wrap_native(self, function: Any, is_numerical: bool) -> Any:
        inner = super().wrap_native(function, is_numerical)
        is_called_later = (title := getattr(function, "__name__", "")) == "custom_op"
        if title in _SETTINGS and self.is_tracing:
            return functools.partial(self._apply_setting, function, *_SETTINGS[title])
        if title in _OTHER_SETTINGS:
            return self.wrap_opaque(function, f"numpy.{title}")

        def call(*args: Any, **kwargs: Any) -> Any:
            is_custom = type(function) is FunctionType and function.__globals__ is vars(custom_operations)
            if is_custom and not is_called_later:
                self.side_effects.reject_visible_stores(function)
            if not kwargs and all(type(item) in SIMPLE_TYPES for item in args):
                return self._call_and_check(inner, args, {})
            for item in (*args, *kwargs.values()) if is_called_later else ():
                self._guard_captured(item)
            copier = self.make_argument_copier(is_numerical)
            return self._call_with_copies(copier, inner, args, kwargs)

        return call

    def _apply_setting(self, function: Any, get: Any, put: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It takes effect at once, and again after each replay."""
        args, kwargs = self.convert_arguments((args, kwargs))
        if (get is np.geterr or not (args or kwargs)) and not self._has_set:
            self.call_in_guards(lambda: repr(get()))
        if args or kwargs:
            self._has_set = True
            self.call_tracer.undo_log.add_step(functools.partial(put, **get()))
            self.side_effects.display(lambda args, kwargs: put(*args, **kwargs), (args, kwargs))
        return function(*args, **kwargs)

    def _call_with_copies(
        self, copier: ContainerCopier, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        result = self._call_and_check(
            function, copier(args), {name: copier(value) for name, value in kwargs.items()}
        )
        copier.write_back()
        return result

    def _call_and_check(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if shown := self.call_tracer.displayed:
            for array in shown[:] if isinstance(result, (str, bytes)) else ():
                self.specialize(array)
            shown.clear()
        # A replay compares a Python callback's result with the traced one, which fails for a mapped file.
        if type(result) is np.memmap or type(result).__name__ == "NpzFile":
            self.call_tracer.fall_back(
                "it opens a file", "Open it outside the function, and pass its arrays."
            )
        return result

    def _guard_captured(self, function: Any) -> None:
        """A replay may run this very function as it is, with the objects that it has now."""
        for item in walk_reachable(function, {}) if callable(function) else ():
            if not issubclass(type(item), Array):
                self.state.guard_identity(item)

    def defer_conversion(self, value: Any) -> Any:
        created = super().defer_conversion(value)
        if created is not value:
            self._guard_captured(value)
        return created

    def wrap_pure(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        inner, module = super().wrap_pure(function, name), name.partition(".")[0]
        if function in _WRAPPER_TYPES:
            return function
        if module == "inspect" and "." not in name.removeprefix("inspect."):
            return functools.partial(self._call_inspector, function)

        def leaf(value: Any) -> Any:
            cls = type(value)
            if cls is DynamicFloat and module in _CONTAINER_MODULES + _ORDERING_MODULES:
                return value
            if module not in _CONTAINER_MODULES and not issubclass(cls, (Array, WeakScalar)):
                if is_record(cls) and self.state.has_source(value) and not _has_special_methods(cls):
                    self.state.guard_identity(value)
                elif is_record(cls) or self.state.has_source(value):
                    self.specialize(value)
            elif (self.is_tracing and self.is_foreign(value)) or (
                module in _CONTAINER_MODULES
                and (self.defines(value, "__iter__") or self.defines(value, "__getitem__"))
            ):
                self.reject_inspection(value)
            return self.concretize(value)

        def call(*args: Any, **kwargs: Any) -> Any:
            if function is id:
                return id(self._guard_argument_identity(*args))
            if function is logging.getLogger:
                return self.state.constant(
                    self._call_with_copies(self._make_copier(leaf), inner, args, kwargs)
                )
            if function in (float, int, abs) and len(args) == 1 and type(args[0]) is DynamicInt:
                return self.state.number_tracer.compute(function, *args, for_int=DynamicInt)
            if function in (divmod, round) and all(type(x) in (int, float, DynamicFloat) for x in args):
                return function(*args, **kwargs)
            copier = self._make_copier(leaf)
            return self._call_with_copies(copier, inner, args, kwargs)

        return call

    def _guard_argument_identity(self, value: Any, /) -> Any:
        if issubclass(type(value), DynamicNumber):
            return value.number_tracer.specialize_identity(value)
        self.state.guard_value_identity(value)
        return self.state.guard_identity(value)

    def _call_inspector(self, function: Callable[..., Any], value: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of `inspect`, which must see `value` itself and not a converted copy."""
        if self.is_tracing and callable(value):
            guard_signature(self, value)
        return function(self.state.get_original(value), *args, **kwargs)

    def call_math(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        varying = [issubclass(type(item), DynamicNumber) for item in args]
        are_numbers = all(item or type(x) in (int, float) for item, x in zip(varying, args, strict=True))
        if any(varying) and are_numbers and len(args) <= _MAX_OPERANDS and not kwargs:
            return self.state.number_tracer.compute(function, *args)
        return super().call_math(
            function, *[self.concretize(x) if type(x) is DynamicInt else x for x in args], **kwargs
        )

    def wrap_effect(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            caller = caller_at(user_site(), sys._getframe(1).f_globals)
            if function is warnings.warn and (self._filters or self.catches):
                self.call_tracer.fall_back(
                    "it may itself handle a warning that it gives", "Warn outside the function."
                )
            if "exc_info" in kwargs or "stack_info" in kwargs:
                self.call_tracer.fall_back("it logs a traceback", "Log it outside the function.")
            if not self.is_tracing:
                return self.format_text(caller, function, args, kwargs)
            if function is print:
                args = tuple(
                    [
                        self.format_value(x, "", str) if owns_class(type(x)) or is_record(type(x)) else x
                        for x in args
                    ]
                )
            return self.side_effects.display(functools.partial(caller, function), (args, kwargs))

        return call

    def wrap_copy(self, function: Callable[..., Any]) -> Callable[..., Any]:
        inner = super().wrap_copy(function)

        def leaf(value: Any) -> Any:
            if self.is_tracing and (self.is_foreign(value) or is_record(type(value))):
                self.reject_inspection(value)
            return value

        def opens(value: Any) -> bool:
            names = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
            return not any(self.defines(value, name) for name in names)

        def call(value: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self.defines(value, name := f"__{function.__name__}__"):
                return self.bind_special(value, name)(*(() if function is copy.copy else args or ({},)))
            copier = ContainerCopier(self.state, leaf, opens)
            is_whole = isinstance(value, CONTAINERS) or (is_record(type(value)) and opens(value))
            if function is copy.copy and is_whole:
                return copier.copy_shallow(value, identity)
            copied = copier(value)
            return inner(copied if self.is_tracing else value, *args, **kwargs)

        return call


def _has_attribute(overload: Callable[[Any, str], bool], value: Any, name: str, /) -> bool:
    python_type = get_python_type(value)
    return overload(value if python_type is None else python_type(), name)


def _has_special_methods(cls: type) -> bool:
    """Whether C code may call one of the user's methods on an instance."""
    passive = ("__init__", "__call__", "__post_init__", "__new__")
    return (
        any(
            name[:2] == "__" and name not in passive and is_convertible(member)
            for base in cls.__mro__
            for name, member in vars(base).items()
        )
        or cls.__repr__ is not object.__repr__
    )


def _holds_array(value: Any) -> bool:
    if issubclass(type(value), tuple):
        return any(map(_holds_array, value))
    return issubclass(type(value), (Array, TracedFloat))


def _is_local(function: Any, nested: set[int]) -> bool:
    return id(getattr(function, "__code__", None)) in nested


def _wrap_constants(result: Any) -> Any:
    if is_container(type(result)):
        return map_container(_wrap_constants, result)
    return constant(value=np.array(result)) if is_plain_array(result) else result


def _call_outside_transforms(function: Callable[[], Any]) -> Any:
    """Make a call outside every transform, so that a cache keeps NumPy's own values."""
    with unconverted(), scopes.setting(scopes.interpreter, None):
        return function()


def _load_global(namespace: dict[str, Any], name: str) -> Any:
    resolve_lazy_import(namespace, name)
    return namespace[name] if name in namespace else load_built_in(namespace, name)


#: What each operation does in a copy that outlives its trace, as a generator's can.
_DEFAULT_HOOKS: dict[str, Callable[..., Any]] = {
    **DEFAULT_HOOKS,
    **dict.fromkeys(
        (
            "resolve_callee",
            "prepare_condition",
            "prepare_mapping",
            "prepare_subject",
            "prepare_key",
            "prepare_keys",
        ),
        identity,
    ),
    **{
        "load_attribute": getattr,
        "import_from": getattr,
        "delete_attribute": delattr,
        "join_strings": "".join,
    },
    **{"load_item": operator.getitem, "delete_item": operator.delitem, "delete_global": operator.delitem},
    **{"load_global": _load_global, "load_cell": load_cell},
    **dict.fromkeys(
        ("store_item", "store_global"), lambda new, where, key: operator.setitem(where, key, new)
    ),
    "store_cell": lambda new, cell, name: setattr(cell, "cell_contents", new),
    "delete_cell": lambda cell, name: delattr(cell, "cell_contents"),
    "binary": lambda left, right, symbol: BINARY_OPERATORS[symbol].function(left, right),
    "contains": lambda item, container, is_inverted: (item in container) != is_inverted,
    "format_value": apply_format,
}
_hooks = {name: make_hook(name, plain) for name, plain in _DEFAULT_HOOKS.items()}


_NUMBERS = SIMPLE_TYPES | {DynamicFloat}


def _binary(left: Any, right: Any, symbol: str, general: Any = _hooks["binary"]) -> Any:
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return BINARY_OPERATORS[symbol][0](left, right)
    return general(left, right, symbol)


def _load_item(container: Any, key: Any, general: Any = _hooks["load_item"]) -> Any:
    return container[key] if type(container) is Array and type(key) is int else general(container, key)


TracingConversion.hook_set = HookSet(_hooks | {"binary": _binary, "load_item": _load_item})

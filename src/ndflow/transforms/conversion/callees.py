"""What the calls of converted code do. Each callable is one of a few kinds:

| Callable | Runs as |
|---|---|
| the user's function, method or class | a converted copy |
| NumPy's or SciPy's, where ndflow has a version | that version |
| a built-in function, or one of `math` | its overload |
| one that depends on its arguments alone | itself, watched for a lost gradient |
| `print`, `warnings.warn`, logging | an effect |
| anything else | an opaque call |
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.errors import caller_at, user_site
from ndflow.numpy.lookalikes import adapted, has_lookalike, is_followed
from ndflow.primitives.conversion import as_array
from ndflow.semantics.language import FrozenDict
from ndflow.semantics.purity import is_effect, is_pure
from ndflow.transforms.autodiff.escapes import capture_reads
from ndflow.transforms.conversion.built_ins import (
    OVERLOADS,
    UNCONVERTED_BUILT_INS,
    call_array_method,
    make_sort_key,
)
from ndflow.transforms.conversion.fast_paths import ARRAY_TYPES, apply_binary, load_item, store_item
from ndflow.transforms.conversion.libraries import (
    TREE_LIBRARIES,
    get_full_name,
    is_convertible,
    is_ndflow_class,
    is_numpy_export,
    is_numpy_generator,
    numpy_counterpart,
)
from ndflow.transforms.conversion.numbers import TracedFloat, call_math_function
from ndflow.transforms.conversion.opaque import OpaqueCall, is_users_callable, map_container, walk_reachable
from ndflow.transforms.conversion.operators import (
    MISSING,
    OperatorHooks,
    as_traced,
    is_plain_array,
    is_stored_or_method,
    is_traced,
)
from ndflow.transforms.conversion.overrides import wrap_overridable
from ndflow.transforms.conversion.rewriting import ConvertedCode, HookSet
from ndflow.transforms.conversion.scope import current
from ndflow.transforms.ownership import owns_class

CONTAINERS = (list, dict, set, deque)
COPYING = frozenset(map(id, (copy.copy, copy.deepcopy, dataclasses.asdict, dataclasses.astuple)))
#: The functions of ndflow, and of the standard library, that call a function which they are given.
_HIGHER_ORDER_NAMES = (
    *("apply_along_axis", "apply_over_axes", "fromfunction", "piecewise", "vectorize", "pad", "mask_indices"),
    *("map", "register", "cache", "lru_cache", "decorating_function", "cmp_to_key", "groupby", "defaultdict"),
    *("Pattern.sub", "re.sub"),
)
_TAKE_FLOATS = (
    *("math.", "cmath.", "statistics.", "fractions.", "decimal.", "datetime."),
    *("json.", "_struct.", "builtins.float."),
)
_CACHE_TYPE = type(functools.cache(abs))
_EXPORT_METHODS = ("numpy", "item", "tolist", "tobytes", "tofile", "dump", "dumps", "__float__")
_SERIALIZING_NAMES = frozenset(
    {"save", "savez", "savez_compressed", "savetxt", "array2string", "array_repr", "array_str"}
    | {"format_float_positional", "format_float_scientific", "__repr__", "__str__", "__format__"}
)
_INTERCEPTED_METHODS = _SERIALIZING_NAMES.union(_EXPORT_METHODS)

#: By identity, NumPy's functions whose counterparts take their place with no more ado.
_direct_counterparts: dict[int, Any] = {}


class Conversion(OperatorHooks):
    """The meaning of converted code under a transform that records nothing of Python's state."""

    hook_set: HookSet

    def resolve_callee(self, function: Any) -> Any:
        cls, key = type(function), id(function)
        if key in OVERLOADS:
            return MethodType(OVERLOADS[key], self)
        if cls is FunctionType and is_convertible(function):
            return self._resolve_function(function)
        if cls is MethodType and is_convertible(function.__func__):
            parts = self.load_attribute(function, "__func__"), self.load_attribute(function, "__self__")
            return MethodType(self._resolve_function(parts[0]), parts[1])
        if cls is not type and self.defines(function, "__call__"):
            return self.bind_special(function, "__call__")
        if (replacement := numpy_counterpart(function)) is not None:
            native = self.wrap_native(replacement, is_numerical=True)
            resolved = wrap_overridable(function, native)
            if type(self) is Conversion and native is replacement and is_numpy_export(function):
                _direct_counterparts[key] = resolved
            return resolved
        if cls is MethodType:
            return self._resolve_method(function)
        if key in UNCONVERTED_BUILT_INS or not callable(function):
            return function
        if key in self.tainted:
            return functools.partial(self.wrap_opaque(operator.call, get_full_name(function)), function)
        if is_ndflow_class(cls) and not issubclass(cls, functools.partial):
            return self._resolve_by_name(function, get_full_name(cls))
        if issubclass(cls, functools.partial) and cls.__call__ is functools.partial.__call__:
            inner, args, kwargs = (
                self.load_attribute(function, item) for item in ("func", "args", "keywords")
            )
            return functools.partial(self.resolve_callee(inner), *args, **self.read_contents(kwargs))
        if cls is enum.EnumType:
            return self.wrap_pure(function, "enum.Enum")
        if issubclass(cls, type) and (
            any(map(owns_class, (cls, *function.__mro__))) or is_convertible(function.__init__)
        ):
            if cls.__call__ is type.__call__:
                return functools.partial(self._construct, function)
        elif not issubclass(cls, type) and owns_class(cls):
            return self.bind_special(function, "__call__")
        if cls in (WrapperDescriptorType, MethodDescriptorType):
            return lambda owner, /, *args, **kwargs: self.resolve_callee(function.__get__(owner))(
                *args, **kwargs
            )
        if cls in (BuiltinFunctionType, MethodWrapperType) and (found := self._resolve_c_method(function)):
            return found
        return self._resolve_by_name(function, get_full_name(function))

    def _resolve_by_name(self, function: Any, name: str) -> Any:
        if name.startswith("ndflow.") or name.startswith(TREE_LIBRARIES):
            return self.wrap_native(
                function,
                is_numerical=name.startswith(
                    ("ndflow.numpy", "ndflow.scipy", "ndflow.tree", *TREE_LIBRARIES)
                ),
            )
        if (rule := self.find_rule(function)) is not None:
            return self.wrap_native(rule, is_numerical=True)
        if is_effect(function, name):
            return self.wrap_effect(function)
        if function is globals:
            return self.wrap_reflective(function)
        if id(function) in COPYING:
            return self.wrap_copy(function)
        if type(function) is _CACHE_TYPE:
            is_local = hasattr(function.__wrapped__, "_is_deferred")
            return self._wrap_local_cache(function) if is_local else self._wrap_shared_cache(function)
        if name.startswith("math.") and type(function) is BuiltinFunctionType:
            return functools.partial(self.call_math, function)
        if not is_pure(name):
            return self.wrap_opaque(function, name)
        return (
            self._defer_callbacks(self.wrap_pure(function, name))
            if name.endswith(_HIGHER_ORDER_NAMES)
            else self.wrap_pure(function, name)
        )

    def convert_code(self, function: FunctionType) -> ConvertedCode:
        return self.hook_set.convert(function.__code__)

    def convert_source(self, code: CodeType) -> CodeType:
        """The code for `eval` or `exec`, which no trace records."""
        return Conversion.hook_set.convert(code).code

    def copy_function(self, function: FunctionType) -> FunctionType:
        created = FunctionType(
            self.convert_code(function).code,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        created.__kwdefaults__ = function.__kwdefaults__
        return created

    def _resolve_function(self, function: FunctionType) -> Any:
        """Three decorators are common enough to be known, and would else be opaque."""
        name = function.__code__.co_qualname
        if name == "singledispatch.<locals>.wrapper":
            dispatch = vars(function)["dispatch"]
            kind = OVERLOADS[id(type)]
            return lambda first, /, *args, **kwargs: self.resolve_callee(dispatch(kind(self, first)))(
                first, *args, **kwargs
            )
        if (
            name.endswith("recursive_repr.<locals>.decorating_function.<locals>.wrapper")
            or name == "_recursive_repr.<locals>.wrapper"
        ):
            return self.resolve_callee(function.__wrapped__)  # type: ignore[attr-defined]
        if name == "errstate.__call__.<locals>.inner":
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
            wrapped = self.load_attribute(function, "__wrapped__")
            return self.prepare_manager(cells["self"].cell_contents)(self.resolve_callee(wrapped))
        return self.copy_function(function)

    def _resolve_method(self, method: MethodType) -> Any:
        function, owner = self.load_attribute(method, "__func__"), self.load_attribute(method, "__self__")
        if issubclass(type(owner), Array) and getattr(function, "__name__", None) in _EXPORT_METHODS:
            return functools.partial(call_array_method, self, function.__name__, owner)
        if is_ndflow_class(type(owner)):
            if getattr(function, "__name__", None) in _SERIALIZING_NAMES:
                return functools.partial(self.call_serializer, self.wrap_native(function, False), owner)
            is_numerical = type(owner).__module__ != "ndflow" or bool(
                self.tainted and isinstance(owner, Array)
            )
            return self.wrap_native(MethodType(function, owner), is_numerical)
        if is_numpy_generator(owner):
            return self._resolve_draw(owner, function.__name__)
        if (
            not is_convertible(function)
            and (rule := self.find_method_rule(owner, getattr(function, "__name__", ""))) is not None
        ):
            return rule
        return MethodType(self.resolve_callee(function), owner)

    def find_method_rule(self, owner: Any, name: str) -> Any:
        """What stands for a method of one of SciPy's objects. None if nothing does."""
        if id(owner) in self.tainted:
            return None
        if has_lookalike(owner) and not is_ndflow_class(type(owner)):
            return functools.partial(self._call_library_method, owner, name)
        replacement = self.find_rule(owner)
        method = None if replacement is None else getattr(replacement, name, None)
        if method is None or getattr(method, "__self__", None) is owner:
            return None
        return self.wrap_native(method, is_numerical=True)

    def _call_library_method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A method of a sparse matrix or its kin, which has a rule once it meets a followed value."""
        if is_followed((args, kwargs)) and (replacement := adapted(owner)) is not owner:
            return self.wrap_native(getattr(replacement, name), is_numerical=True)(*args, **kwargs)
        return self.wrap_opaque(getattr(type(owner), name), f"{get_full_name(type(owner))}.{name}")(
            owner, *args, **kwargs
        )

    def wrap_generator(self, generator: Any) -> Any:
        """The ndflow generator that draws from one of NumPy's."""
        from ndflow.numpy.random import adopted  # NumPy's random module is slow to import

        return adopted(generator)

    def _resolve_draw(self, generator: Any, name: str) -> Any:
        return self.wrap_native(getattr(self.wrap_generator(generator), name), is_numerical=True)

    def _resolve_c_method(self, method: Any) -> Any:
        owner, name = method.__self__, method.__name__
        cls = type(owner)
        if owner is None or issubclass(cls, ModuleType):
            return None
        owner = self.load_attribute(method, "__self__")
        defining = getattr(method, "__objclass__", None)
        if name == "__getattribute__":
            return functools.partial(self.load_generic_attribute, owner)
        if name in ("__setattr__", "__delattr__") and defining is not None:
            store = getattr(defining, name)
            return lambda name, new=MISSING, /: self.store_generic_attribute(new, owner, name, store)
        if name == "__call__" and defining is not None:
            return (
                functools.partial(self._construct, owner) if defining is type else self.resolve_callee(owner)
            )
        if name == "__new__":
            return lambda created, /, *args, **kwargs: method(
                created, *map(self.read_contents, args), **kwargs
            )
        if cls is np.ufunc:
            native = self.wrap_native(getattr(numpy_counterpart(owner), name), is_numerical=True)
            return wrap_overridable(owner, native, name)
        if issubclass(type(owner), Array):
            if name in _EXPORT_METHODS:
                return functools.partial(call_array_method, self, name, owner)
            return self.wrap_native(getattr(owner, name), is_numerical=bool(self.tainted))
        if is_plain_array(owner) or issubclass(cls, np.number):
            return functools.partial(self._call_ndarray_method, owner, name)
        if is_numpy_generator(owner):
            return self._resolve_draw(owner, name)
        if (rule := self.find_method_rule(owner, name)) is not None:
            return rule
        if issubclass(cls, CONTAINERS):
            return self.resolve_container_method(owner, name, method)
        if cls is FrozenDict and name in ("get", "__getitem__", "__contains__"):
            return lambda key, /, *default: getattr(owner, name)(self.prepare_key(key), *default)
        if cls is FrozenDict and name in ("keys", "values", "items", "copy"):
            return getattr(owner, name)
        if cls is GeneratorType or (defining is object and name == "__init__"):
            return self.wrap_pure(method, get_full_name(method)) if self._is_unfollowed(owner) else method
        if issubclass(cls, str) and name in ("format", "join"):
            return functools.partial(self.call_string_method, owner, name)
        if issubclass(cls, type):
            return None
        # As an argument, the owner is looked at like the others.
        described = get_full_name(method)
        unbound = lambda owner, /, *args, **kwargs: getattr(owner, name)(*args, **kwargs)  # noqa: E731
        if defining is not None or owns_class(cls):
            unbound = getattr(defining, name, None) or next(
                vars(base)[name] for base in cls.__mro__ if name in vars(base) and not owns_class(base)
            )
        return functools.partial(
            (self.wrap_pure if is_pure(described) else self.wrap_opaque)(unbound, described), owner
        )

    def _call_ndarray_method(self, array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        array = self.to_operand(array)
        if self.has_tainted((args, kwargs)):
            return self._call_checking_taint(getattr(array, name), *args, **kwargs)
        # A copy is often a buffer, and only ndflow's can take the rows of a batch.
        if name == "copy" or is_traced([*map(self.to_operand, args), *map(self.to_operand, kwargs.values())]):
            array = as_array(array)
        method = getattr(array, name)
        return (self.resolve_callee(method) if isinstance(array, Array) else method)(*args, **kwargs)

    def call_string_method(self, owner: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "join":
            return self.format_text(
                lambda owner, *parts: owner.join(parts), owner, *self.prepare_iterable(*args, **kwargs)
            )
        return self.format_text(
            lambda owner, args, kwargs: owner.format(*args, **kwargs), owner, args, kwargs
        )

    def _construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        new = self.bind_member(self.lookup(cls, "__new__"), None, cls)
        instance = self.resolve_callee(new)(cls, *args, **kwargs)
        returned = (
            self.bind_special(instance, "__init__")(*args, **kwargs)
            if issubclass(type(instance), cls)
            else None
        )
        if returned is not None:
            raise TypeError(f"__init__() should return None, not {type(returned).__name__!r}")
        return instance

    def resolve_container_method(self, owner: Any, name: str, method: Any) -> Any:
        """A method of a list, dict, set or deque."""
        if name == "sort":
            return lambda *, key=None, **kwargs: method(key=make_sort_key(self, key), **kwargs)
        if name in ("extend", "extendleft", "__iadd__"):
            return lambda items, /: method(self.prepare_iterable(items))
        return method

    def wrap_native(self, function: Any, is_numerical: bool) -> Any:
        """One of ndflow's callables. The numerical ones do not convert the functions that they are given."""
        if self.tainted and is_numerical:
            return functools.partial(self._call_checking_taint, function)
        return self._wrap_callbacks(function) if is_numerical else function

    def _wrap_callbacks(self, function: Any) -> Any:
        name, module = getattr(function, "__name__", ""), type(function).__module__
        if module.startswith("ndflow.scipy"):
            # What a rule leaves to SciPy may take the numbers into an object.
            return self._defer_callbacks(
                lambda *args, **kwargs: OpaqueCall(self, f"scipy.{name}").run(
                    function, args, kwargs, exports=False
                )
            )
        if name in _SERIALIZING_NAMES:
            return functools.partial(self.call_serializer, function)
        is_higher_order = name.endswith(_HIGHER_ORDER_NAMES) or "map" in name
        return self._defer_callbacks(function) if is_higher_order else function

    def _call_checking_taint(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A function or an array's method that is given a tainted object is an opaque call."""
        if not self.has_tainted((args, kwargs)):
            return self._wrap_callbacks(function)(*args, **kwargs)
        owner = getattr(function, "__self__", None)
        if isinstance(owner, (Array, np.ndarray)) and hasattr(np.ndarray, function.__name__):
            function, args = getattr(np.ndarray, function.__name__), (owner, *args)
        function = getattr(function, "_numpy", None) or function
        call = OpaqueCall(self, f"numpy.{getattr(function, '__name__', 'function')}")
        call.sources += self.find_taint_sources(walk_reachable((args, kwargs), {}))
        result = call.run(function, args, kwargs)
        return call.import_result(result, marks_arrays=True) if call.sources else result

    def _defer_callbacks(self, function: Any) -> Any:
        return lambda *args, **kwargs: function(
            *map(self.defer_conversion, args), **map_container(self.defer_conversion, kwargs)
        )

    def defer_conversion(self, value: Any) -> Any:
        """For a function of the user's, one that runs it converted while a conversion is in force."""
        cls = type(value)
        if cls in (list, tuple) and any(map(callable, value)):
            return map_container(self.defer_conversion, value)
        if issubclass(cls, type) or not (is_users_callable(value) or (owns_class(cls) and callable(value))):
            return value

        @functools.wraps(value, updated=("__dict__",) if cls is FunctionType else ())
        def run(*args: Any, **kwargs: Any) -> Any:
            return _resolve_callee(value)(*args, **kwargs)

        vars(run)["_is_deferred"] = True
        return run

    def wrap_pure(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        """A callable that depends on its arguments alone, and changes nothing else."""

        def call(*args: Any, **kwargs: Any) -> Any:
            watched = OpaqueCall(self, name)
            if any(map(self.is_tainted, args)):
                return watched.run(function, args, kwargs)
            if name.startswith(_TAKE_FLOATS) or function is complex:
                # C code takes the number of a float without asking.
                watched.sources += self.find_sources([args, kwargs])
            result = watched.run(function, tuple(map(self.to_operand, args)), kwargs, exports=False)
            return self.record_text(result, (args, kwargs)) if type(result) is str else result

        return call

    def call_math(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if all(type(item) in (int, float) for item in args):
            return function(*args, **kwargs)
        args = tuple(map(self.to_operand, args))
        arrays = [as_array(item) for item in args if issubclass(type(item), (Array, TracedFloat))]
        is_traced = not kwargs and any(map(self.is_tracked, arrays))
        if is_traced and (result := call_math_function(function, *args)) is not NotImplemented:
            return result
        return self.wrap_pure(function, f"math.{function.__name__}")(*args, **kwargs)

    def wrap_effect(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A callable that shows its arguments to the user."""

        def call(*args: Any, **kwargs: Any) -> Any:
            caller = caller_at(user_site(), sys._getframe(1).f_globals)
            with capture_reads():
                caller(function, args, kwargs)
            if kwargs.get("file") not in (None, sys.stdout, sys.stderr):
                self.record_output("builtins.print", kwargs["file"], args)

        return call

    def wrap_reflective(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def wrap_copy(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(value: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(value) in self.tainted:
                return self.wrap_opaque(function, get_full_name(function))(value, *args, **kwargs)
            if function is copy.deepcopy and not (args or kwargs):
                # NumPy's own copy of an array that a differentiated value was written to would lose that.
                pairs = [(item, self.to_operand(item)) for item in walk_reachable(value, {})]
                args = (
                    {id(item): replacement.copy() for item, replacement in pairs if replacement is not item},
                )
            return function(as_traced(value), *args, **kwargs)

        return call

    def wrap_cached(self, function: Any) -> Callable[..., Any]:
        """A function under `functools.cache`, which must keep NumPy's own values."""
        return self.wrap_opaque(function, get_full_name(function.__wrapped__))

    def _wrap_shared_cache(self, function: Any) -> Callable[..., Any]:
        """The tracer takes a cached result for a constant, which one of differentiated values is not."""
        cached, opaque = self.wrap_cached(function), Conversion.wrap_cached(self, function)

        def call(*args: Any, **kwargs: Any) -> Any:
            # A trace made with no tape may later be replayed under one.
            has_traced_key = any(issubclass(type(x), TracedFloat) for x in walk_reachable((args, kwargs), {}))
            is_opaque = has_traced_key or self.find_sources([function.__wrapped__, args, kwargs])
            return (opaque if is_opaque else cached)(*args, **kwargs)

        return call

    def _wrap_local_cache(self, function: Any) -> Callable[..., Any]:
        """A cache that converted code has made. It may hold ndflow's values, but they cannot be its keys."""
        name = get_full_name(function.__wrapped__.__wrapped__)
        return lambda *args, **kwargs: (
            self.wrap_opaque(function, name)
            if is_traced((args, [*kwargs.values()]))
            else self.wrap_pure(function, "functools.cache")
        )(*args, **kwargs)

    def get_length(self, value: Any) -> int:
        return len(value)

    def prepare_mapping(self, value: Any) -> Any:
        """A value whose keys and items Python is about to read."""
        return value

    def prepare_subject(self, value: Any) -> Any:
        """The subject of a pattern, whose attributes or items Python is about to read."""
        return value

    def match_sequence(self, value: Any) -> Any:
        """A scalar has the class of arrays, but like NumPy's must match no sequence pattern."""
        return None if issubclass(type(value), Array) and value._is_scalar else self.prepare_subject(value)

    def prepare_key(self, value: Any) -> Any:
        return value

    def prepare_keys(self, container: Any) -> Any:
        """A new set or dict."""
        return container

    def format_value(self, value: Any, specification: str, conversion: Callable[[Any], str] | None) -> Any:
        return OperatorHooks.format_text(self, apply_format, value, specification, conversion)


def _resolve_callee(function: Any) -> Any:
    scope = current.get()
    if scope is None:
        return function
    if type(scope) is Conversion and not scope.tainted:
        if id(function) in _direct_counterparts:
            return _direct_counterparts[id(function)]
        is_method = (
            type(function) in (MethodType, BuiltinFunctionType) and type(function.__self__) in ARRAY_TYPES
        )
        if is_method and getattr(function, "__name__", None) not in _INTERCEPTED_METHODS:
            return function
    return scope.resolve_callee(function)


def _load_attribute(value: Any, name: str) -> Any:
    cls = type(value)
    if cls in ARRAY_TYPES or cls is ModuleType or cls is MethodType or (scope := current.get()) is None:
        return getattr(value, name)
    if type(scope) is Conversion and not scope.tainted and is_stored_or_method(cls, name):
        return getattr(value, name)
    return scope.load_attribute(value, name)


def make_hook(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    """A hook that calls the conversion's method of this name, or `plain` if it has none."""
    return lambda *args: getattr(current.get(), name, plain)(*args)


def apply_format(value: Any, specification: str, conversion: Callable[[Any], str] | None) -> str:
    return format(value if conversion is None else conversion(value), specification)


def identity(value: Any) -> Any:
    return value


#: For each hook that has no fast path above: what it does where no conversion is in force.
DEFAULT_HOOKS: dict[str, Callable[..., Any]] = {
    "store_attribute": lambda new, value, name: setattr(value, name, new),
    "unary": lambda value, name: getattr(operator, name)(value),
    "is_identical": lambda left, right, is_inverted: (left is right) != is_inverted,
    "prepare_iterable": identity,
    "prepare_manager": identity,
    "enter_handler": identity,
    "check_internal_error": identity,
    "match_sequence": identity,
    "format_value": apply_format,
}

Conversion.hook_set = HookSet(
    {
        **{name: make_hook(name, plain) for name, plain in DEFAULT_HOOKS.items()},
        **{"resolve_callee": _resolve_callee, "load_attribute": _load_attribute, "binary": apply_binary},
        **{"load_item": load_item, "store_item": store_item},
    }
)

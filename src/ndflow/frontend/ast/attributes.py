"""`x.name` and `x.name = value`."""

from __future__ import annotations

import enum
import inspect
import logging
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ndflow.frontend.ast import escapes, hashing, lists, numpy_calls, prelude, strings
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.externals import is_library_function
from ndflow.frontend.ast.values import (
    UNBOUND,
    BoundMethod,
    External,
    FlatIterator,
    Instance,
    PythonObject,
    RandomStream,
    StaticDict,
    SuperProxy,
    is_constant,
    narrow,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy
from ndflow.ir.proxies.numbers import NumberProxy, get_kind, is_number, make_number, split_number
from ndflow.ir.structured import Origin, dtype_name, get_dtype, numpy_dtype
from ndflow.semantics.language import resolve_module_attribute
from ndflow.semantics.purity import LOGGING_METHODS
from ndflow.transforms.pickling import Portable

_ARRAY_FIELDS = ("shape", "size", "ndim", "dtype", "itemsize", "T", "mT", "real", "imag")
_PLAIN_BASES = ("builtins", "abc", "typing", "types", "argparse")


def is_plain_class(cls: type) -> bool:
    """Whether `cls` is a pure Python class whose instances use the default attribute lookup."""
    if cls is SimpleNamespace:
        return True
    is_heap_type = all(base is object or base.__flags__ & (1 << 9) for base in cls.__mro__)
    is_known = all(base.__module__ in _PLAIN_BASES or not is_library_function(base) for base in cls.__mro__)
    return is_heap_type and is_known and cls.__getattribute__ is object.__getattribute__


def get_class(value: Instance | External) -> type:
    return value.cls if isinstance(value, Instance) else type(value.value)


def get_class_attribute(ctx: Context, owner: Any, cls: type, name: str) -> Any:
    """The attribute `name` of `cls`, bound to `owner` by the descriptor protocol, or `UNBOUND`."""
    found, kind = ctx.externals.class_attribute(cls, name), type(inspect.getattr_static(cls, name, None))
    if kind is property:
        return ctx.call(ctx.externals.constant(found.fget, name), (owner,), {})
    if kind is FunctionType or issubclass(kind, Portable):
        return BoundMethod(found, owner)
    if kind not in (staticmethod, classmethod) and hasattr(kind, "__get__"):
        raise Unsupported(f"{cls.__name__}.{name} is a {kind.__name__}")
    return found


def _get_object_attribute(ctx: Context, owner: Instance | External, name: str) -> Any:
    cls = get_class(owner)
    if cls is prelude.Cursor:
        if type(ctx.frame.home) is External:
            raise Unsupported(f"it uses the attribute {name} of an iterator")
        return BoundMethod(vars(cls)[name], owner) if name in vars(cls) else ctx.load_member(owner, name)
    if cls is hashing.HashTable:
        if type(ctx.frame.home) is External and not hasattr(ctx.load_member(owner, "kind"), name):
            return UNBOUND
        if name not in vars(cls) and type(ctx.frame.home) is External:
            raise Unsupported(f"it calls {name} of a dict or a set whose keys are only known at run time")
        return BoundMethod(vars(cls)[name], owner) if name in vars(cls) else ctx.load_member(owner, name)
    if isinstance(getattr(owner, "value", None), logging.Logger) and name in LOGGING_METHODS:
        return BoundMethod(name, owner)
    if not is_plain_class(cls) or name in ("__dict__", "__class__"):
        raise Unsupported(f"it uses the attribute {name} of {ctx.describe_value(owner)}")
    kind = type(inspect.getattr_static(cls, name, None))
    if kind is property or (hasattr(kind, "__get__") and kind not in (FunctionType, MemberDescriptorType)):
        return get_class_attribute(ctx, owner, cls, name)
    found = ctx.load_member(owner, name)
    if found is UNBOUND and type(owner) is Instance and kind is not MemberDescriptorType:
        found = get_class_attribute(ctx, owner, cls, name)
    if found is UNBOUND and hasattr(cls, "__getattr__"):
        raise Unsupported(f"{cls.__name__} has a __getattr__")
    return found


def _get_number_attribute(ctx: Context, x: Any, name: str) -> Any:
    value, python = split_number(x)
    if name in ("real", "imag"):
        if get_kind(x) == "b":
            raise Unsupported(f"it takes the {name} part of a bool")
        if get_kind(x) != "c":
            return make_number(ctx, value if name == "real" else ctx.cast(0, get_dtype(value)), python)
        part = dtype_name(np.empty(0, get_dtype(value)).real.dtype)
        return make_number(ctx, ctx.pure("apply", part, value, function=name), python)
    if name in ("conjugate", "is_integer", "bit_length"):
        return BoundMethod(name, x)
    if ctx.decide(python):
        return BoundMethod(name, x) if hasattr(x.python_type, name) else UNBOUND
    fields = {"shape": (), "size": 1, "ndim": 0, "dtype": numpy_dtype(get_dtype(value)), "T": x}
    return fields[name] if name in fields else BoundMethod(name, x) if hasattr(np.generic, name) else UNBOUND


def _get_super_attribute(ctx: Context, proxy: SuperProxy, name: str) -> Any:
    classes = get_class(proxy.owner).__mro__
    base = next(
        (ancestor for ancestor in classes[classes.index(proxy.cls) + 1 :] if name in vars(ancestor)), None
    )
    if base is object and name == "__init__":
        return ctx.intrinsic(lambda ctx: None)
    if base is None or base is object:
        raise Unsupported(f"it uses {name} of super()")
    found = get_class_attribute(ctx, proxy.owner, base, name)
    return BoundMethod(found.function, classes[0]) if type(vars(base)[name]) is classmethod else found


def _get_tuple_attribute(ctx: Context, owner: tuple[Any, ...], name: str) -> Any:
    cls = type(owner)
    base = next((base for base in cls.__mro__ if name in vars(base)), cls)
    found = vars(base).get(name)
    if type(found).__name__ == "_tuplegetter":
        return tuple.__getitem__(owner, base._fields.index(name))  # type: ignore[attr-defined]
    is_generated = name == "_replace" and getattr(found, "__module__", None) == "collections"
    if is_generated or (base is tuple and name in ("index", "count")):
        return BoundMethod(name, owner)
    return get_class_attribute(ctx, owner, cls, name)


def _get_guarded_attribute(ctx: Context, owner: Any, name: str) -> Any:
    """An attribute of a mutable object that is known by its identity."""
    return ctx.externals.part(owner, ctx.externals.guards.constant(owner, ctx.describe_value(owner)), name)


def _get_enum_attribute(ctx: Context, member: enum.Enum, name: str) -> Any:
    descriptor = inspect.getattr_static(type(member), name, None)
    if hasattr(descriptor, "__get__") and name not in vars(member):
        if type(descriptor) is not enum.property or descriptor not in vars(enum.Enum).values():
            return get_class_attribute(ctx, member, type(member), name)
        if is_constant(found := getattr(member, name)):
            return found
    return _get_guarded_attribute(ctx, member, name)


def get_attribute(ctx: Context, owner: Any, name: str) -> Any:
    """The attribute, or `UNBOUND`."""
    owner = narrow(ctx, owner)
    cls = type(owner)
    if cls is ArrayProxy:
        if name in _ARRAY_FIELDS:
            return (
                numpy_calls.call_composition(ctx, getattr, (owner, name))
                if name in _ARRAY_FIELDS[5:]
                else getattr(owner, name)
            )
        if name == "flat" and owner.ndim:
            return FlatIterator((owner,))
        if name == "nbytes":
            return owner.size * owner.itemsize
        if name == "numpy" or callable(getattr(np.ndarray, name, None)):
            return BoundMethod(name, owner)
        raise Unsupported(f"it uses the attribute {name} of an array")
    if cls is SuperProxy:
        return _get_super_attribute(ctx, owner, name)
    if cls is not str and strings.is_string(owner):
        return BoundMethod(name, owner) if hasattr(str, name) else UNBOUND
    if cls is FlatIterator:
        raise Unsupported(f"it uses the attribute {name} of an array's flat")
    if isinstance(owner, NumberProxy):
        return _get_number_attribute(ctx, owner, name)
    if (
        isinstance(owner, RandomStream)
        or lists.is_list(owner)
        or cls in (StaticDict, PythonObject)
        or ctx.is_dict(owner)
    ):
        return BoundMethod(name, owner)
    if isinstance(owner, tuple) and not (is_constant(owner) and cls is tuple):
        return _get_tuple_attribute(ctx, owner, name)
    if issubclass(cls, enum.Enum):
        return _get_enum_attribute(ctx, owner, name)
    if cls is ModuleType:
        if owner.__name__.partition(".")[0] in ("numpy", "ndflow", "scipy") and name not in vars(owner):
            if not hasattr(owner, name):
                return ctx.load_member(ctx.externals.namespace(vars(owner)), name)
            # It is loaded on first use.
            return ctx.externals.constant(getattr(owner, name), name)
        resolve_module_attribute(owner, vars(owner), name)
        found = ctx.load_member(ctx.externals.namespace(vars(owner)), name)
        if found is UNBOUND and "__getattr__" in vars(owner):
            raise Unsupported(f"{owner.__name__} has a __getattr__")
        return found
    if isinstance(owner, type) and not is_library_function(owner):
        return ctx.reload_if_polled(owner, name, ctx.externals.class_attribute(owner, name))
    if cls in (Instance, External):
        return (
            BoundMethod(name, owner)
            if get_class(owner).__module__ == "random"
            else _get_object_attribute(ctx, owner, name)
        )
    if is_constant(owner) or is_library_function(owner):
        found = getattr(owner, name, UNBOUND)
        is_mutable = isinstance(owner, ModuleType) or not is_constant(owner)
        if (
            is_mutable
            and name in getattr(owner, "__dict__", ())
            and is_constant(found)
            and not callable(found)
        ):
            return _get_guarded_attribute(ctx, owner, name)
        if (
            found is UNBOUND
            or is_number(found)
            or (is_constant(found) and not callable(found))
            or isinstance(found, type)
        ):
            return found
        if callable(found):
            return BoundMethod(name, owner)
    raise Unsupported(f"it uses the attribute {name} of {ctx.describe_value(owner)}")


def _contains(value: Any, array: ArrayProxy) -> bool:
    return isinstance(value, tuple) and any(item is array or _contains(item, array) for item in value)


def _reshape_in_place(ctx: Context, array: ArrayProxy, shape: Any) -> None:
    """Each variable that holds the array gets the new view, so nothing else may hold it."""
    root, reshaped = array.term.root, ctx.call(np.reshape, (array, shape), {})
    is_referenced = any(_contains(value, array) for value in ctx.state.values())
    if (
        root.origin is not Origin.FRESH
        or root.escapes
        or is_referenced
        or type(reshaped) is not ArrayProxy
        or reshaped.term.root is not root
    ):
        raise Unsupported("it assigns to the shape of an array that something else may hold")
    ctx.state.update({key: reshaped for key, value in ctx.state.items() if value is array})


def set_attribute(ctx: Context, owner: Any, name: str, value: Any) -> None:
    owner = narrow(ctx, owner)
    if type(owner) is ArrayProxy and name == "shape":
        _reshape_in_place(ctx, owner, value)
        return
    if type(owner) is ModuleType:
        ctx.externals.store(ctx.externals.namespace(vars(owner)), name, value)
        return
    if type(owner) not in (Instance, External) or not is_plain_class(cls := get_class(owner)):
        raise Unsupported(f"it assigns to the attribute {name} of {ctx.describe_value(owner)}")
    if not _has_default_setattr(cls):
        raise Unsupported(f"{cls.__name__} has its own way to assign to {name}")
    set_without_hook(ctx, owner, name, value)


def _has_default_setattr(cls: type) -> bool:
    return cls.__setattr__ in (object.__setattr__, SimpleNamespace.__setattr__)


def set_without_hook(ctx: Context, owner: Instance | External, name: str, value: Any) -> None:
    """`object.__setattr__(owner, name, value)`."""
    cls = get_class(owner)
    descriptor = inspect.getattr_static(cls, name, None)
    if type(descriptor) is property and descriptor.fset is not None:
        ctx.call(
            ctx.externals.constant(ctx.externals.class_attribute(cls, name).fset, name), (owner, value), {}
        )
        return
    has_storage = type(descriptor) is MemberDescriptorType or (
        cls.__dictoffset__ and not hasattr(descriptor, "__set__")
    )
    if not has_storage:
        raise Unsupported(f"{cls.__name__} has its own way to assign to {name}")
    if type(owner) is External:
        escapes.store_in_order(ctx, owner, name, value)
    else:
        ctx.state[owner, name] = value
        ctx.effects += 1


def is_redundant_store(ctx: Context, owner: Any, name: str, value: Any) -> bool:
    """Whether `value` is already the plain attribute `name` of `owner`, so that assigning it does nothing."""
    if type(owner) not in (Instance, External) or hasattr(get_class(owner), name):
        return False
    return _has_default_setattr(get_class(owner)) and ctx.load_member(owner, name) is value

"""`type`, `isinstance`, `callable`, `getattr` and `hasattr`."""

from __future__ import annotations

import abc
from types import FunctionType, UnionType
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.frontend.ast import (
    attributes,
    draws,
    lists,
    prelude,
    transforms,
)
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.mathematics import rule
from ndflow.frontend.ast.values import (
    UNBOUND,
    BoundMethod,
    Closure,
    CodePoint,
    CodePointArray,
    DynamicRange,
    External,
    FlatIterator,
    Instance,
    PythonObject,
    RandomStream,
    StaticDict,
    is_constant,
    is_tuple,
    narrow,
)
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy
from ndflow.ir.proxies.numbers import (
    PYTHON_TYPES,
    NumberProxy,
)
from ndflow.ir.structured import get_dtype, numpy_dtype
from ndflow.numpy.scalar_types import ScalarType


@rule(type)
def get_type(ctx: Context, value: Any) -> type:
    value = narrow(ctx, value)
    if isinstance(value, NumberProxy):
        dtype = get_dtype(value.value)
        return PYTHON_TYPES[dtype] if ctx.decide(value.python) else numpy_dtype(dtype).type
    if lists.is_list(value):
        return lists.get_class(value)
    if type(value) in (Instance, External):
        if getattr(value, "cls", None) is prelude.Cursor:
            raise Unsupported("it asks for the type of an iterator")
        return ctx.load_member(value, "kind") if ctx.is_hash_table(value) else attributes.get_class(value)
    known = {ArrayProxy: np.ndarray, DynamicRange: range, Closure: FunctionType, slice: slice}
    known |= {CodePointArray: str, CodePoint: str, FlatIterator: np.flatiter}
    if type(value) in (PythonObject, StaticDict):
        return value.cls
    if isinstance(value, RandomStream):
        return draws.get_class(value)
    if type(value) in known or is_tuple(value) or is_constant(value):
        return known.get(type(value), type(value))
    raise Unsupported(f"it asks for the type of {ctx.describe_value(value)}")


def _is_decided_by_class(classes: Any) -> bool:
    if is_tuple(classes) or type(classes) is UnionType:
        return all(map(_is_decided_by_class, getattr(classes, "__args__", classes)))
    check = type(classes).__instancecheck__
    return check in (type.__instancecheck__, abc.ABCMeta.__instancecheck__) or isinstance(classes, ScalarType)


def _class_defines(cls: type, name: str) -> bool:
    """Unlike `hasattr(cls, name)`, it ignores the metaclass, as the attribute lookup on an instance does."""
    return any(name in vars(base) for base in cls.__mro__)


@rule(isinstance)
def _isinstance(ctx: Context, value: Any, classes: Any) -> bool:
    if not is_constant(classes) or (issubclass(Array, classes) and not issubclass(np.ndarray, classes)):
        raise Unsupported("isinstance is asked about ndflow's arrays, or about a class that varies")
    if not _is_decided_by_class(classes):
        raise Unsupported("isinstance is asked about a class that has its own __instancecheck__")
    return issubclass(get_type(ctx, value), classes)


@rule(callable)
def _callable(ctx: Context, value: Any) -> bool:
    if type(value := narrow(ctx, value)) in (Instance, External):
        return _class_defines(attributes.get_class(value), "__call__")
    return type(value) in (Closure, BoundMethod, transforms.TransformedFunction) or callable(value)


def _has_own_attributes(owner: Any) -> bool:
    """Whether it may have some that its class lacks."""
    is_open = type(owner) in (Instance, External) or (is_constant(owner) and hasattr(owner, "__dict__"))
    return is_open and not lists.is_list(owner)


@rule(getattr)
def _getattr(ctx: Context, owner: Any, name: Any, default: Any = UNBOUND) -> Any:
    if type(name) is not str:
        raise Unsupported("getattr is given a name that is only known at run time")
    owner = narrow(ctx, owner)
    is_there = _has_own_attributes(owner) or _class_defines(get_type(ctx, owner), name)
    found = narrow(ctx, attributes.get_attribute(ctx, owner, name)) if is_there else UNBOUND
    return ctx.require_bound(
        default if found is UNBOUND else found, AttributeError, f"this object has no attribute {name!r}"
    )


@rule(hasattr)
def _hasattr(ctx: Context, owner: Any, name: Any) -> bool:
    if type(name) is not str or _has_own_attributes(narrow(ctx, owner)):
        missing = object()
        return _getattr(ctx, owner, name, missing) is not missing
    return _class_defines(get_type(ctx, owner), name)

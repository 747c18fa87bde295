"""Fills a public module from NumPy's module of the same name, one name at a time as each is first used."""

from __future__ import annotations

import importlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.dtypes import bfloat16
from ndflow.numpy.registry import SUBMODULES, composition_of, function_for, stand_ins
from ndflow.numpy.scalar_types import is_number_type, scalar_type
from ndflow.numpy.ufuncs import ufunc_for

_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, type(np.sum))


def counterpart(value: Any) -> Any:
    """What stands in ndflow for one of NumPy's public objects. Constants stand as they are."""
    if id(value) in stand_ins:
        return stand_ins[id(value)]
    if is_number_type(value):
        return scalar_type(value)
    if isinstance(value, np.ufunc):
        return ufunc_for(value)
    if isinstance(value, types.ModuleType) and value.__name__ in SUBMODULES:
        return importlib.import_module(f"ndflow.{value.__name__}")
    if isinstance(value, _FUNCTION_TYPES) or (
        callable(value) and not isinstance(value, type) and composition_of(value) is not None
    ):
        return function_for(value)
    return value


def mirror(
    module: types.ModuleType, namespace: dict[str, Any]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the module whose globals are `namespace`."""

    def find(name: str) -> Any:
        if name.startswith("_") and name not in module.__all__ and not name.startswith("__array_"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        # NumPy has no bfloat16 of its own, and the library that has is slow to import.
        original = bfloat16().type if (module, name) == (np, "bfloat16") else getattr(module, name)
        value = namespace[name] = counterpart(original)
        return value

    return find, lambda: sorted({*namespace["__all__"], *module.__all__})

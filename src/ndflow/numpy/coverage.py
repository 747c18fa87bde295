"""Which of NumPy's functions ndflow composes from primitives, and which it leaves to NumPy."""

from __future__ import annotations

import importlib
from typing import Any

from ndflow.numpy.registry import Function, native
from ndflow.numpy.ufuncs import Ufunc, composed
from ndflow.primitives.pointwise import rows

_PREFIXES = ("", "linalg.", "fft.", "random.", "lib.stride_tricks.")


def _is_native(function: Any, compositions: set[int]) -> bool:
    if isinstance(function, Function):
        return id(function) in compositions
    ufunc = function._numpy
    # A ufunc with no row of its own gets one, under another name, when it is first used.
    return ufunc in composed or (ufunc in rows and rows[ufunc].name == ufunc.__name__)


def numpy_coverage() -> dict[str, str]:
    functions: dict[str, Any] = {}
    for prefix in _PREFIXES:
        module = importlib.import_module(f"ndflow.numpy.{prefix}".rstrip("."))
        functions |= {prefix + name: getattr(module, name) for name in sorted(module.__all__)}
    compositions = set(map(id, native.values()))
    return {
        name: "native" if _is_native(function, compositions) else "host"
        for name, function in functions.items()
        if isinstance(function, (Function, Ufunc))
    }

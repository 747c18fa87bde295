"""Closeness and equality of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64, is_inexact
from ndflow.numpy import reductions
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.python_numbers import as_python_bool
from ndflow.numpy.registry import implements
from ndflow.primitives.conversion import as_array, is_weak, typed
from ndflow.primitives.creation import convert
from ndflow.primitives.elementary import isnan
from ndflow.primitives.pointwise import broadcast_shape


@implements(np.isclose, promotes=("a", "b"))
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Array:
    """Where `a` is within `atol + rtol * abs(b)` of `b`. An infinity is close only to itself."""
    a, b, rtol, atol = (typed(value)[0] for value in (a, b, rtol, atol))
    if not is_weak(b):
        b = b if is_inexact(b.dtype) else convert(b, FLOAT64)
    elif is_weak(a):
        a = as_array(a)
    if type(b) in (bool, int):
        b = float(b)
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(as_array(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements(np.allclose, promotes=("a", "b"))
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> Any:
    """Whether every pair of elements is close."""
    return as_python_bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal, promotes=("a1", "a2"))
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Any:
    """Whether two arrays have the same shape and the same elements."""
    try:
        first, second = as_array(a1), as_array(a2)
    except ValueError:
        return False
    if first.shape != second.shape:
        return False
    is_equal = (first == second) | (isnan(first) & isnan(second)) if equal_nan else first == second
    return as_python_bool(reductions.all(is_equal))


@implements(np.array_equiv, promotes=("a1", "a2"))
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Any:
    """Whether two arrays are equal once they are broadcast together."""
    try:
        first, second = as_array(a1), as_array(a2)
        broadcast_shape(first.shape, second.shape)
    except ValueError:
        return False
    return as_python_bool(reductions.all(first == second))

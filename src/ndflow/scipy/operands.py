"""How SciPy takes its arguments."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT32, FLOAT64
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.scipy.registry import require


def doubles(value: ArrayLike) -> Array:
    """Real numbers as float64. A call with any others is left to SciPy."""
    x = as_array(value)
    require(x.dtype.kind in "biuf" and x.dtype.itemsize <= 8)
    return convert(x, FLOAT64)


def floating(value: ArrayLike) -> Array:
    """As `doubles`, but float32 stays as it is, and a call with narrower floats is left to SciPy."""
    x = as_array(value)
    require(x.dtype.kind != "f" or x.dtype.itemsize >= 4)
    return x if x.dtype == FLOAT32 else doubles(x)


def inexact(value: ArrayLike) -> Array:
    """As `floating`, but complex numbers stay as they are too."""
    x = as_array(value)
    return x if x.dtype.char in "FD" else floating(x)


def axes_of(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or for None all, counted from the end so that a batch does not move them."""
    given = range(ndim) if axes is None else axes if np.iterable(axes) else [axes]
    listed = [operator.index(axis) for axis in given]
    require(listed and all(-ndim <= axis < ndim for axis in listed))
    found = tuple(axis % ndim - ndim for axis in listed)
    require(len(set(found)) == len(found))
    return found


def moved(x: Any, source: Any, destination: Any) -> Any:
    """`np.moveaxis`, but the array itself if nothing moves: a compiled function is slow to return a view."""
    ends = [np.atleast_1d(axes).astype(int) % max(x.ndim, 1) for axes in (source, destination)]
    return x if np.array_equal(*ends) else xp.moveaxis(x, source, destination)


def part(x: Any, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Any:
    """A slice along an axis that is counted from the end."""
    return x[(..., slice(start, stop, step), *[slice(None)] * (-1 - axis))]


def padded(x: Any, axis: int, widths: tuple[int, int], mode: str = "constant", **options: Any) -> Any:
    """`np.pad` along such an axis."""
    return xp.pad(x, [widths if each == axis else (0, 0) for each in range(-x.ndim, 0)], mode, **options)


def fitted(x: Any, axis: int, size: int) -> Any:
    """Cut, or padded with zeros, along such an axis."""
    if x.shape[axis] >= size:
        return x if x.shape[axis] == size else part(x, axis, None, size)
    return padded(x, axis, (0, size - x.shape[axis]))

"""The checks and dtypes that the rules of `scipy.linalg` share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.primitives.matrices import as_column, depth_below_diagonal
from ndflow.primitives.pointwise import where
from ndflow.scipy.registry import require

#: Up to this many rows, a general solver costs less than a call of SciPy's special one.
SMALL = 16


def _lapack_dtype(x: Array) -> Any:
    require(x.dtype.char in "fdFD" or (x.dtype.kind == "i" and x.dtype.itemsize >= 4))
    return np.float64 if x.dtype.kind == "i" else x.dtype.type


def checked(check_finite: bool, *values: ArrayLike) -> list[Any]:
    """Arrays in the one dtype that LAPACK computes them in."""
    arrays: list[Any] = [as_array(value) for value in values]
    require(all(x.size for x in arrays))
    dtype = np.result_type(*map(_lapack_dtype, arrays))
    for x in arrays if check_finite else ():
        ensure(np.isfinite(x), error=ValueError, message="an array holds NaN or infinity")
    return [convert(x, dtype) for x in arrays]


def is_square(a: Array) -> bool:
    return a.ndim >= 2 and a.shape[-1] == a.shape[-2]


def columns_for(a: Array, b: Array) -> Array:
    """Right sides as matrices. A stack of matrices takes a vector too."""
    require(a.ndim >= 2 and b.ndim >= 1)
    columns = as_column(b) if b.ndim == 1 else b
    require(columns.shape[-2] == a.shape[-1])
    return columns


def shaped_as(x: Array, b: Array) -> Array:
    return x[..., 0] if b.ndim == 1 else x


def depth_of(a: Array) -> Any:
    return depth_below_diagonal(*a.shape[-2:])


def triangle(a: Array, lower: bool, strict: bool = False) -> Any:
    depth = depth_of(a)
    return where(depth >= int(strict) if lower else depth <= -int(strict), a, 0)

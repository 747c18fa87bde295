"""The checks and dtypes that LAPACK's callers share. As in NumPy, single precision is computed in double."""

from __future__ import annotations

import numpy as np
from numpy.linalg import LinAlgError

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT32, FLOAT64, DType, is_inexact, real_dtype
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert


def matrices(a: ArrayLike) -> Array:
    a = as_array(a)
    if a.ndim < 2:
        raise LinAlgError(f"expected a matrix or a stack of matrices, not shape {a.shape}")
    return a


def squares(a: ArrayLike) -> Array:
    a = matrices(a)
    if a.shape[-2] != a.shape[-1]:
        raise LinAlgError(f"expected square matrices, not shape {a.shape}")
    return a


def precision_of(*arrays: Array) -> DType:
    """The real dtype in which results are returned."""
    precisions = {real_dtype(x.dtype).newbyteorder("=") if is_inexact(x.dtype) else FLOAT64 for x in arrays}
    for unsupported in precisions - {FLOAT32, FLOAT64}:
        raise TypeError(f"linalg computes in single or double precision, not in {unsupported}")
    return FLOAT64 if FLOAT64 in precisions else FLOAT32


def in_double(*arrays: Array) -> list[Array]:
    """The arrays as float64, or as complex128 if any is complex."""
    precision_of(*arrays)
    dtype = np.dtype(np.complex128 if any(x.dtype.kind == "c" for x in arrays) else np.float64)
    return [convert(x, dtype) for x in arrays]


def rounded(result: Array, *like: Array) -> Array:
    """A real or complex result in the precision of the arrays that it came from."""
    precision = precision_of(*like)
    return convert(result, np.result_type(precision, 1j) if result.dtype.kind == "c" else precision)

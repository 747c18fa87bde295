"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import SlogdetResult

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64
from ndflow.core.errors import NotComposable
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, axis_of, flattened
from ndflow.numpy.linalg._operands import in_double, matrices, precision_of, rounded, squares
from ndflow.numpy.products import permuted, shaped
from ndflow.numpy.registry import implements
from ndflow.numpy.value_tests import all_hold
from ndflow.primitives import linalg, spectra
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, empty
from ndflow.primitives.elementary import maximum
from ndflow.primitives.matrices import EPSILON, as_column, hermitian_from_lower, identity, per_matrix
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import stretched


@implements(np.linalg.solve, promotes=("a", "b"))
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` for which `a @ x` is `b`."""
    a, b = squares(a), as_array(b)
    if not b.ndim:
        raise ValueError("solve needs a vector or matrices for its right side, not a scalar")
    x = linalg.solve(*in_double(a, as_column(b) if b.ndim == 1 else b))
    return rounded(x[..., 0] if b.ndim == 1 else x, a, b)


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Array:
    """The inverse of each matrix."""
    a = squares(a)
    return rounded(linalg.inv(*in_double(a)), a)


@implements(np.linalg.det)
def det(a: ArrayLike) -> Array:
    """The determinant of each matrix."""
    a = squares(a)
    return rounded(linalg.det(*in_double(a)), a)


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Any:
    """The sign of each determinant, and the logarithm of its magnitude."""
    a = squares(a)
    return SlogdetResult(*[rounded(each, a) for each in linalg.slogdet(*in_double(a))])


@implements(np.linalg.tensorsolve, promotes=("a", "b"))
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` are moved to the end."""
    a, b = as_array(a), as_array(b)
    moved_axes = [axis_of(axis, a.ndim) for axis in (() if axes is None else axes)]
    last = list(dict.fromkeys(reversed(moved_axes)))[::-1]
    a = permuted(a, [*[axis for axis in range(a.ndim) if axis not in last], *last])
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size * size:
        raise LinAlgError(f"shapes {a.shape} and {b.shape} do not make as many equations as unknowns")
    return shaped(solve(shaped(a, (size, size)), flattened(b)), shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse under `tensordot` over `ind` axes."""
    a = as_array(a)
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive ind, not {ind}")
    first, rest = a.shape[:ind], a.shape[ind:]
    return shaped(inv(shaped(a, (math.prod(rest), math.prod(first)))), (*rest, *first))


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Array:
    """Each matrix multiplied by itself `n` times, or its inverse if `n` is negative."""
    a, n = squares(a), operator.index(n)
    if n == 0:
        return cast(stretched(identity(a.shape[-1], a.dtype), a.shape), dtype=a.dtype, order=None)
    base = result = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return result


@implements(np.linalg.lstsq, promotes=("a", "b"))
def lstsq(a: ArrayLike, b: ArrayLike, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `|a @ x - b|`, the squared residuals, the rank and `svdvals(a)`."""
    a, b = as_array(a), as_array(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError(f"lstsq needs a matrix and right sides of its height, not {a.shape} and {b.shape}")
    if not (a.size and b.size):
        raise NotComposable("LAPACK takes no empty least-squares problem")
    rows, columns = a.shape
    cutoff = as_array(EPSILON * max(rows, columns) if rcond is None else rcond, FLOAT64)
    x, residuals, rank, s = spectra.lstsq(*in_double(a, as_column(b) if b.ndim == 1 else b), cutoff)
    if rows <= columns or not all_hold(rank == columns, if_unknown=True):
        residuals = empty((0,), precision_of(a, b))
    return rounded(x[:, 0] if b.ndim == 1 else x, a, b), rounded(residuals, a, b), rank, rounded(s, a, b)


@implements(np.linalg.pinv)
def pinv(a: ArrayLike, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NO_VALUE) -> Array:
    """The pseudo-inverse, in which singular values up to `rcond` times the largest count as zero."""
    a = matrices(a)
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("pinv takes rcond or rtol, not both")
    if rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else rtol
    dtype = FLOAT64 if HAS_NUMPY_2_6 and a.dtype.kind in "biu" else a.dtype
    cutoff = as_array(max(a.shape[-2:]) * np.finfo(dtype).eps if rcond is None else rcond, FLOAT64)
    if 0 in a.shape[-2:]:
        return empty((*a.shape[:-2], a.shape[-1], a.shape[-2]), dtype)
    (wide,) = in_double(hermitian_from_lower(squares(a)) if hermitian else a)
    # LAPACK takes a cutoff outside (0, 1) to mean the machine's precision.
    inverse = spectra.pseudo_inverse(wide, maximum(cutoff, np.finfo(float).tiny))
    result = rounded(where(per_matrix(cutoff < 1), inverse, 0), a)
    return result if result._data.flags.c_contiguous else cast(result, dtype=result.dtype, order=None)

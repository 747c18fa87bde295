"""Norms, and the condition number and rank that follow from them. A norm's gradient at the origin is zero."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64, INDEX, real_dtype
from ndflow.numpy.arguments import ArrayLike, Axes, axes_of, axis_of
from ndflow.numpy.linalg._factorisations import svd, svdvals
from ndflow.numpy.linalg._operands import in_double, matrices, rounded, squares
from ndflow.numpy.products import permuted
from ndflow.numpy.python_numbers import as_python_number
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.primitives.linalg import inverse_or_nan, slogdet
from ndflow.primitives.matrices import as_column
from ndflow.primitives.pointwise import where
from ndflow.primitives.reduction import reduce
from ndflow.primitives.roots import root_of, squared_magnitude
from ndflow.primitives.views import expanded


def _over(combine: np.ufunc, x: Array, *axes: int, keepdims: bool = False) -> Array:
    if combine is np.maximum and any(x.shape[axis] == 0 for axis in axes):
        combine = np.add
    return reduce(x, combine=combine, axes=tuple(sorted(axes)), keepdims=keepdims)


def _inexact(x: ArrayLike) -> Array:
    x = as_array(x)
    return x if x.dtype.kind in "fc" else convert(x, FLOAT64)


def _of_vectors(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"vectors have no norm of order {ord!r}")
    if ord is None or ord == 2:
        squared = squared_magnitude(x)
        wide = convert(squared, FLOAT64) if x.dtype == np.float16 else squared
        return root_of(convert(_over(np.add, wide, *axes, keepdims=keepdims), squared.dtype))
    if ord == 0:
        return _over(np.add, convert(x != 0, real_dtype(x.dtype)), *axes, keepdims=keepdims)
    if ord in (1, np.inf, -np.inf):
        combine = np.add if ord == 1 else np.maximum if ord > 0 else np.minimum
        return _over(combine, abs(x), *axes, keepdims=keepdims)
    power = as_array(ord, real_dtype(x.dtype))
    return _over(np.add, abs(x) ** power, *axes, keepdims=keepdims) ** (1 / power)


def _of_matrices(x: Array, ord: Any, rows: int, columns: int, keepdims: bool) -> Array:
    if rows == columns:
        raise ValueError("the norm of a matrix needs two different axes")
    if ord in (None, "f", "fro"):
        return _of_vectors(x, 2, (rows, columns), keepdims)
    if ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError(f"matrices have no norm of order {ord!r}")
    x = permuted(x, [*[axis for axis in range(x.ndim) if axis not in (rows, columns)], rows, columns])
    if ord in ("nuc", 2, -2):
        sizes = svdvals(x)
    else:
        sizes = _over(np.add, abs(x), x.ndim - 2 if ord in (1, -1) else x.ndim - 1)
    result = _over(np.add if ord == "nuc" else np.maximum if ord > 0 else np.minimum, sizes, sizes.ndim - 1)
    return expanded(result, (rows, columns)) if keepdims else result


@implements(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """The norm of vectors along one axis, or of matrices along two."""
    x = _inexact(x)
    if axis is None:
        axes = tuple(range(x.ndim))
    else:
        axes = tuple(axis_of(each, x.ndim) for each in (axis if isinstance(axis, tuple) else (axis,)))
    if len(axes) == 1 or (axis is None and ord is None):
        return _of_vectors(x, ord, axes, bool(keepdims))
    if len(axes) != 2:
        raise ValueError(f"a norm is taken over one axis or two, not {len(axes)}")
    return _of_matrices(x, ord, axes[0], axes[1], bool(keepdims))


@implements(np.linalg.vector_norm)
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The norm of the vectors that any number of axes hold together."""
    x = _inexact(x)
    return _of_vectors(x, ord, axes_of(axis, x.ndim), bool(keepdims))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of each matrix of a stack."""
    return norm(x, ord, (-2, -1), keepdims)


def _zero_nonfinite_matrices(x: Array) -> Array:
    """`x` with zeros for each matrix that holds NaN or infinity, for which an SVD would raise."""
    is_finite = _over(np.logical_and, as_array(np.isfinite(x)), x.ndim - 2, x.ndim - 1)
    return where(expanded(is_finite, (x.ndim - 2, x.ndim - 1)), x, 0)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: Any = None) -> Array:
    """The norm of each matrix times that of its inverse, which is infinite if there is none."""
    x = matrices(x)
    if 0 in x.shape[-2:]:
        raise LinAlgError("an empty matrix has no condition number")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = svdvals(_zero_nonfinite_matrices(x))
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            (wide,) = in_double(squares(x))
            inverse = inverse_or_nan(wide, slogdet(wide)[0])
            if p == "nuc":
                norms = [matrix_norm(_zero_nonfinite_matrices(factor), ord=p) for factor in (x, inverse)]
                norms = [where(norm == 0, np.nan, norm) for norm in norms]
            else:
                norms = [matrix_norm(factor, ord=p) for factor in (x, inverse)]
            ratio = rounded(norms[0] * norms[1], x)
    has_nan = _over(np.logical_or, x != x, x.ndim - 2, x.ndim - 1)
    return scalar_if_single(where(np.isnan(ratio) & ~has_nan, np.inf, ratio))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: ArrayLike, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    """How many singular values exceed `tol`, or `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, not both")
    a = as_array(A)
    if a.ndim < 2:
        return as_python_number(convert(_over(np.logical_or, a != 0, *range(a.ndim)), INDEX))
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(a.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
        tol = _over(np.maximum, s, s.ndim - 1) * as_array(rtol)
    counted = convert(s > as_column(as_array(tol)), INDEX)
    return _over(np.add, counted, counted.ndim - 1)

"""Diagonals and triangles of matrices, and their indices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import INDEX
from ndflow.core.errors import NotComposable
from ndflow.core.sizes import larger, size_of
from ndflow.numpy.arguments import ArrayLike, DTypeLike, flattened, shape_of
from ndflow.numpy.creation import band, numeric_dtype, ones, sizes_of
from ndflow.numpy.rearranging import diagonal, diagonal_view
from ndflow.numpy.registry import implements
from ndflow.numpy.selecting import nonzero
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, constant, convert, full, iota
from ndflow.primitives.pointwise import where
from ndflow.primitives.reduction import cumulative
from ndflow.primitives.views import expanded
from ndflow.primitives.writing import write


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, *, like: Any = None) -> Array:
    """A matrix with ones on and below its `k`th diagonal."""
    if any(isinstance(value, (float, np.floating)) for value in (N, M, k)):
        raise NotComposable("tri has no composition for a float N, M or k")
    rows, columns = (larger(size, 0) for size in shape_of((N, N if M is None else M)))
    return convert(band(operator.ge, rows, columns, k), numeric_dtype(dtype))


def _triangle(m: ArrayLike, compare: Callable[[Array, Array], Array], k: int) -> Array:
    x = as_array(m)
    if not x.ndim:
        raise TypeError("an array with no axes has no triangle")
    return where(band(compare, x.shape[-2:][0], x.shape[-1], k), x, x.dtype.type(0))


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Array:
    """A copy with zeros above the `k`th diagonal of the last two axes."""
    return _triangle(m, operator.ge, k)


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Array:
    """A copy with zeros below the `k`th diagonal of the last two axes."""
    return _triangle(m, operator.le, k)


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """A matrix with the flattened values on its `k`th diagonal."""
    values, k = flattened(as_array(v)), operator.index(k)
    matrix = full((values.size + abs(k),) * 2, values.dtype, 0)
    write(diagonal_view(matrix, k, 0, 1), values, combine=None)
    return matrix


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Array:
    """The `k`th diagonal of a matrix, or the matrix with a vector on that diagonal."""
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not an array with {x.ndim} axes")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first `N` powers of a vector."""
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError(f"vander takes a vector, not an array with {x.ndim} axes")
    (count,) = sizes_of(x.size if N is None else N)
    factors = where(iota(size=count) == 0, 1, expanded(convert(x, np.promote_types(x.dtype, INDEX)), (1,)))
    powers = cumulative(factors, combine=np.multiply, axis=1)
    return cast(powers if increasing else powers[:, ::-1], dtype=powers.dtype, order=None)


def _constants(tables: Any) -> tuple[Array, ...]:
    return tuple(constant(value=np.ascontiguousarray(table)) for table in tables)


def _matrix_shape(arr: ArrayLike) -> tuple[int, ...]:
    shape = as_array(arr).shape
    if len(shape) != 2:
        raise ValueError(f"expected a matrix, not an array of shape {shape}")
    return shape


@implements(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the lower triangle of an `n` by `m` matrix."""
    return _constants(np.tril_indices(int(n), int(k), int(n if m is None else m)))


@implements(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the upper triangle of an `n` by `m` matrix."""
    return _constants(np.triu_indices(int(n), int(k), int(n if m is None else m)))


@implements(np.tril_indices_from)
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """The rows and columns of a matrix's lower triangle."""
    rows, columns = _matrix_shape(arr)
    return tril_indices(rows, k, columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """The rows and columns of a matrix's upper triangle."""
    rows, columns = _matrix_shape(arr)
    return triu_indices(rows, k, columns)


@implements(np.mask_indices)
def mask_indices(n: int, mask_func: Callable[..., Any], k: Any = 0) -> tuple[Array, ...]:
    """The rows and columns of a square matrix that a function such as `triu` keeps."""
    return nonzero(mask_func(ones((n, n), INDEX), k))


@implements(np.diag_indices)
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array with `ndim` axes of size `n`."""
    return (iota(size=larger(size_of(n), 0)),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array whose axes have one size."""
    shape = as_array(arr).shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"an array of shape {shape} has no main diagonal")
    return diag_indices(shape[0], len(shape))

"""Chains of products, and the array API standard's spellings of the others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ndflow.core.array import Array
from ndflow.numpy import products, rearranging
from ndflow.numpy.arguments import ArrayLike, DTypeLike
from ndflow.numpy.registry import implements
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import as_array
from ndflow.primitives.matrices import as_column, as_row


@implements(np.linalg.multi_dot, promotes=("*arrays",))
def multi_dot(arrays: Sequence[ArrayLike], *, out: Any = None) -> Array:
    """The product of a chain of matrices, bracketed to need the fewest multiplications."""
    chain = [as_array(each) for each in arrays]
    if len(chain) < 2:
        raise ValueError(f"multi_dot needs two arrays or more, not {len(chain)}")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    key = tuple(0 if end.ndim == 1 else slice(None) for end in (chain[0], chain[-1]))
    chain[0] = as_row(chain[0]) if key[0] == 0 else chain[0]
    chain[-1] = as_column(chain[-1]) if key[1] == 0 else chain[-1]
    if any(each.ndim != 2 for each in chain):
        raise LinAlgError("multi_dot needs matrices, though the first and the last may be vectors")
    sizes = [*[each.shape[0] for each in chain], chain[-1].shape[1]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of a part of the chain, and where to split it."""
        splits = (
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + sizes[start] * sizes[at] * sizes[stop], at)
            for at in range(start + 1, stop)
        )
        return min(splits, default=(0, start))

    def product(start: int, stop: int, out: Any = None) -> Array:
        split = cheapest(start, stop)[1]
        return (
            products.dot(product(start, split), product(split, stop), out) if split > start else chain[start]
        )

    result = product(0, len(chain), out)
    return result[key] if 0 in key else result


@implements(np.linalg.diagonal)
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A read-only view of a diagonal of each matrix."""
    return rearranging.diagonal(x, offset, -2, -1)


@implements(np.linalg.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Array:
    """A view with the last two axes exchanged."""
    return rearranging.matrix_transpose(x)


@implements(np.linalg.trace)
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum along a diagonal of each matrix."""
    return products.trace(x, offset, -2, -1, dtype)


@implements(np.linalg.outer, promotes=("x1", "x2"))
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors."""
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer needs two vectors, not shapes {x1.shape} and {x2.shape}")
    return products.outer(x1, x2)


@implements(np.linalg.cross, promotes=("x1", "x2"))
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors with three components."""
    x1, x2 = as_array(x1), as_array(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"linalg.cross needs 3 components, not {x1.shape[axis]} and {x2.shape[axis]}")
    return products.cross(x1, x2, axis=axis)


@implements(np.linalg.matmul, promotes=("x1", "x2"))
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix product."""
    return as_array(x1) @ as_array(x2)


@implements(np.linalg.tensordot, promotes=("x1", "x2"))
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> Array:
    """The sum of products over paired axes."""
    return products.tensordot(x1, x2, axes)


@implements(np.linalg.vecdot, promotes=("x1", "x2"))
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The dot products along one axis, with the first array conjugated."""
    return ufunc_for(np.vecdot)(x1, x2, axis=axis)

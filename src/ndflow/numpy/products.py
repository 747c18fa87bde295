"""Products of vectors, matrices and tensors, all of them on the one matrix product."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, kind
from ndflow.core.layout import inverse
from ndflow.numpy.arguments import ArrayLike, DTypeLike, axes_of, axis_of, deliver, destination_of, flattened
from ndflow.numpy.rearranging import diagonal_view
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.ufuncs import composed
from ndflow.primitives.conversion import as_array, promoted
from ndflow.primitives.creation import convert
from ndflow.primitives.joining import stacked
from ndflow.primitives.matrices import as_column, as_row
from ndflow.primitives.pointwise import conjugated
from ndflow.primitives.products import matmul
from ndflow.primitives.reduction import reduce
from ndflow.primitives.views import along, expanded, index, moved, reshaped, swapped, transpose


def strongly_promoted(*values: ArrayLike) -> list[Array]:
    """As `promoted`, for the functions in which even a Python scalar has a dtype of its own."""
    return promoted(*[as_array(value) for value in values])


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == list(range(x.ndim)) else transpose(x, axes=tuple(axes))


def shaped(x: Array, shape: Sequence[int]) -> Array:
    return x if x.shape == tuple(shape) else reshaped(x, tuple(shape))


def _matvec(a: Array, b: Array) -> Array:
    return index(matmul(a, as_column(b)), key=(..., 0))


def _row_times(a: Array, b: Array) -> Array:
    return index(matmul(as_row(a), b), key=(..., 0, slice(None)))


def _sum_of_products(a: Array, b: Array) -> Array:
    """Along the last axes, whose sizes must be equal."""
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"the last axes of shapes {a.shape} and {b.shape} differ in size")
    # Half precision needs the wider accumulator of the matrix product.
    if a.dtype == BOOL or (kind(a.dtype) == "f" and a.dtype.itemsize < 4):
        return scalar_if_single(index(matmul(as_row(a), as_column(b)), key=(..., 0, 0)))
    products = a * b
    return reduce(products, combine=np.add, axes=(products.ndim - 1,), keepdims=False)


def _matmul(a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return _sum_of_products(a, b) if b.ndim == 1 else _row_times(a, b)
    return _matvec(a, b) if b.ndim == 1 else matmul(a, b)


def _core_last(ndim: int, axes: Any, rank: int) -> tuple[int, ...]:
    core = axes_of(axes, ndim)
    if len(core) != rank:
        raise np.exceptions.AxisError(f"an operand has {rank} core axes, but axes names {len(core)}")
    return (*[axis for axis in range(ndim) if axis not in core], *core)


def _gufunc(name: str, product: Callable[[Array, Array], Array], ranks: tuple[int, int] | None) -> None:
    """Register a product of two operands with these numbers of core axes, or with matmul's optional ones."""

    def compose(a: Array, b: Array, axes: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
        first, second = ranks or (2 if a.ndim > 1 else 1, 2 if b.ndim > 1 else 1)
        if a.ndim < first or b.ndim < second:
            raise ValueError(f"{name}: operands of shapes {a.shape} and {b.shape} have too few axes")
        if axes is None and axis is None and not keepdims:
            return product(a, b)
        if (axis is not None or keepdims) and ranks != (1, 1):
            raise TypeError(f"{name} takes neither axis nor keepdims")
        if axes is None:
            axes = [-1 if axis is None else operator.index(axis)] * (3 if keepdims else 2)
        elif axis is not None or not isinstance(axes, list):
            raise TypeError(f"{name}: axes must be a list, and cannot be given beside axis")
        rank = 1 if keepdims else first + second - 2
        if len(axes) != 3 and (len(axes) != 2 or ranks != (1, 1)):
            raise ValueError(f"{name}: axes needs one entry for each input and output")
        result = product(
            permuted(a, _core_last(a.ndim, axes[0], first)), permuted(b, _core_last(b.ndim, axes[1], second))
        )
        result = as_column(result) if keepdims else result
        if len(axes) == 2:
            return result
        return permuted(result, inverse(_core_last(result.ndim, axes[2], rank)))

    composed[getattr(np, name)] = compose


_gufunc("matmul", _matmul, None)
_gufunc("vecdot", lambda a, b: _sum_of_products(conjugated(a), b), (1, 1))
_gufunc("matvec", _matvec, (2, 1))
_gufunc("vecmat", lambda a, b: _row_times(conjugated(a), b), (1, 2))


def contracted(a: Array, b: Array, of_a: Sequence[int], of_b: Sequence[int]) -> Array:
    """The sum of products over pairs of (non-negative) axes, as one matrix product. Never a scalar."""
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(
            f"axes {list(of_a)} of shape {a.shape} do not match axes {list(of_b)} of shape {b.shape}"
        )
    a = permuted(a, [*[axis for axis in range(a.ndim) if axis not in of_a], *of_a])
    b = permuted(b, [*of_b, *[axis for axis in range(b.ndim) if axis not in of_b]])
    left, inner, right = a.shape[: a.ndim - len(of_a)], b.shape[: len(of_b)], b.shape[len(of_b) :]
    rows, depth, columns = math.prod(left), math.prod(inner), math.prod(right)
    return shaped(matmul(shaped(a, (rows, depth)), shaped(b, (depth, columns))), (*left, *right))


def _dot(a: Array, b: Array) -> Array:
    if not a.ndim or not b.ndim:
        return a * b
    if a.ndim <= 2 and b.ndim <= 2:
        return convert(_matmul(a, b), a.dtype)
    return contracted(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])


@implements(np.dot, promotes=("a", "b"))
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Array:
    """The sum of products over the last axis of `a` and the last but one (or only) axis of `b`."""
    result = _dot(*strongly_promoted(a, b))
    if out is None:
        return result
    destination = destination_of(out)
    if destination.dtype != result.dtype or not destination._data.flags.c_contiguous:
        raise ValueError(f"dot needs an out that is in C order and has dtype {result.dtype}")
    return scalar_if_single(deliver(result, destination))


@implements(np.vdot, promotes=("a", "b"))
def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The dot product of the flattened arrays, with the first conjugated."""
    a, b = strongly_promoted(a, b)
    return _sum_of_products(conjugated(flattened(a)), flattened(b))


@implements(np.inner, promotes=("a", "b"))
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The sum of products over the last axis of each array."""
    a, b = strongly_promoted(a, b)
    return _dot(a, swapped(b) if a.ndim and b.ndim > 1 else b)


@implements(np.outer, promotes=("a", "b"))
def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> Array:
    """The matrix of each element of `a` times each element of `b`."""
    return deliver(as_column(flattened(as_array(a))) * flattened(as_array(b)), out, stretch=True)


@implements(np.tensordot, promotes=("a", "b"))
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    """The sum of products over paired axes, or over the last `axes` of `a` and the first of `b`."""
    a, b = strongly_promoted(a, b)
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = [list(each) if np.iterable(each) else [each] for each in pair]
    if len(of_a) != len(of_b):
        raise ValueError(f"tensordot cannot pair {len(of_a)} axes with {len(of_b)}")
    return contracted(a, b, axes_of(of_a, a.ndim), axes_of(of_b, b.ndim))


@implements(np.kron, promotes=("a", "b"))
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block that is `b` times each element of `a`."""
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    ndim = max(a.ndim, b.ndim)
    a, b = expanded(a, range(ndim - a.ndim)), expanded(b, range(ndim - b.ndim))
    blocks = expanded(a, range(1, 2 * ndim, 2)) * expanded(b, range(0, 2 * ndim, 2))
    return reshaped(blocks, tuple(map(operator.mul, a.shape, b.shape)))


@implements(np.cross, promotes=("a", "b"))
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors with three components."""
    a, b = strongly_promoted(a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if not a.ndim or not b.ndim:
        raise ValueError("cross needs vectors, not scalars")
    axisa, axisb = axis_of(axisa, a.ndim), axis_of(axisb, b.ndim)
    sizes = (a.shape[axisa], b.shape[axisb])
    if sizes != (3, 3):
        raise ValueError(f"cross needs vectors of 3 components, not {sizes[0]} and {sizes[1]}")
    u = [along(a, axisa, component) for component in range(3)]
    v = [along(b, axisb, component) for component in range(3)]

    def minor(i: int, j: int) -> Array:
        return u[i] * v[j] - u[j] * v[i]

    result = stacked([minor(1, 2), minor(2, 0), minor(0, 1)], max(a.ndim, b.ndim) - 1)
    return moved(result, result.ndim - 1, axis_of(axisc, result.ndim))


@implements(np.trace)
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: Any = None
) -> Array:
    """The sum along a diagonal of two axes."""
    a = as_array(a)
    if a.ndim < 2:
        raise ValueError(f"trace needs two axes or more, not shape {a.shape}")
    diagonal = diagonal_view(a, operator.index(offset), *axes_of((axis1, axis2), a.ndim))
    return np.add.reduce(diagonal, -1, dtype, out=out)

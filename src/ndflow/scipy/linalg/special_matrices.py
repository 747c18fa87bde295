"""Matrices that are laid out from vectors or blocks, and those that a size alone defines."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import iota
from ndflow.primitives.matrices import as_column, as_row, depth_below_diagonal
from ndflow.primitives.pointwise import conjugated
from ndflow.scipy.registry import constant_rule, require, rule


def _vector(value: ArrayLike, fewest: int = 1) -> Any:
    x = as_array(value)
    require(x.ndim == 1 and len(x) >= fewest)
    return x


@rule(linalg.block_diag)
def block_diag(*arrs: ArrayLike) -> Array:
    require(arrs)
    blocks = [xp.atleast_2d(as_array(each)) for each in arrs]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in blocks])
    shape = [sum(x.shape[axis] for x in blocks) for axis in (-2, -1)]
    whole, row, column = xp.zeros((*stack, *shape), np.result_type(*[x.dtype for x in blocks])), 0, 0
    for x in blocks:
        whole[..., row : row + x.shape[-2], column : column + x.shape[-1]] = x
        row, column = row + x.shape[-2], column + x.shape[-1]
    return whole


@rule(linalg.toeplitz)
def toeplitz(c: ArrayLike, r: ArrayLike = None) -> Array:
    c = _vector(c)
    r = conjugated(c) if r is None else _vector(r)
    return xp.concatenate([r[:0:-1], c])[depth_below_diagonal(len(c), len(r)) + (len(r) - 1)]


@rule(linalg.circulant)
def circulant(c: ArrayLike) -> Array:
    c = _vector(c)
    return c[depth_below_diagonal(len(c), len(c))]


@rule(linalg.hankel)
def hankel(c: ArrayLike, r: ArrayLike = None) -> Array:
    c = _vector(c)
    r = xp.zeros_like(c) if r is None else _vector(r)
    return xp.concatenate([c, r[1:]])[as_column(iota(size=len(c))) + iota(size=len(r))]


@rule(linalg.convolution_matrix)
def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    a = _vector(a)
    require(n > 0 and mode in ("full", "same", "valid"))
    whole = xp.pad(a, n - 1)[depth_below_diagonal(len(a) + n - 1, n) + (n - 1)]
    margin = min(len(a), n) - 1
    first, last = {"full": (0, 0), "same": (margin // 2, margin - margin // 2), "valid": (margin, margin)}[
        mode
    ]
    return whole[first : len(whole) - last]


@rule(linalg.companion)
def companion(a: ArrayLike) -> Array:
    a = _vector(a, fewest=2)
    ensure(a[0] != 0, error=ValueError, message="the leading coefficient of a companion matrix is zero")
    top = as_row(-a[1:] / a[0])
    return xp.concatenate([top, xp.eye(len(a) - 2, len(a) - 1, dtype=top.dtype)])


@rule(linalg.fiedler)
def fiedler(a: ArrayLike) -> Array:
    a = _vector(a, fewest=2)
    return abs(as_column(a) - a)


@rule(linalg.leslie)
def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    f, s = _vector(f), _vector(s)
    require(len(f) == len(s) + 1)
    return xp.concatenate([as_row(f), xp.diag(s, -1)[1:]])


@rule(linalg.fiedler_companion)
def fiedler_companion(a: ArrayLike) -> Array:
    a = _vector(a, 3)
    ensure(a[0] != 0, error=ValueError, message="the leading coefficient is zero")
    terms, size = -(a / a[0]), len(a) - 1
    whole = xp.zeros((size, size), terms.dtype)
    # Its elements lie on five diagonals, which the even rows and the odd ones fill differently.
    even, odd = iota(size=(size + 1) // 2) * 2, iota(size=size // 2) * 2 + 1
    whole[0, 0], whole[1, 0] = terms[1], 1
    whole[odd[1:], odd[1:] - 2] = 1
    whole[even[:-1], even[1:]] = 1
    whole[even[1:], even[1:] - 1] = terms[3::2]
    whole[odd - 1, odd] = terms[2::2]
    return whole


@rule(linalg.khatri_rao)
def khatri_rao(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = as_array(a), as_array(b)
    require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1])
    return (a[:, None] * b).reshape(len(a) * len(b), a.shape[1])


for _name in ("dft", "hadamard", "helmert", "hilbert", "invhilbert", "invpascal", "pascal"):
    constant_rule(getattr(linalg, _name))

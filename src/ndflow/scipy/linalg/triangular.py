"""Triangular systems and products, on which the factorisations and their derivatives stand."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.primitives.matrices import adjoint
from ndflow.primitives.pointwise import where
from ndflow.scipy.linalg.operands import SMALL, depth_of, triangle
from ndflow.scipy.routines import LinearMap


class Triangle(LinearMap):
    """Only one triangle is read, and with `unit` not its diagonal."""

    def __init__(self, lower: bool, unit: bool, is_adjoint: bool, inverts: bool) -> None:
        super().__init__("linalg.solve_triangular" if inverts else "linalg.blas.trmm")
        self.lower, self.unit, self.is_adjoint, self.inverts = lower, unit, is_adjoint, inverts

    def apply(self, a: Any, b: Any) -> Any:
        lower, trans = self.lower, 2 * self.is_adjoint
        # Fortran takes a matrix in C order as its transpose, with no copy.
        if not a.flags.f_contiguous and (a.dtype.kind == "f" or not trans):
            a, lower, trans = a.T, not lower, int(not trans)
        if not self.inverts:
            return get_blas_funcs("trmm", (a,))(1, a, b, lower=lower, trans_a=trans, diag=self.unit)
        x, info = get_lapack_funcs("trtrs", (a,))(a, b, lower=lower, trans=trans, unitdiag=self.unit)
        if info:
            raise np.linalg.LinAlgError(f"the matrix is singular: element {info - 1} of its diagonal is zero")
        return x

    def stored(self, p: Array, q: Array, *places: Array) -> Array:
        return triangle(p @ adjoint(q), self.lower, strict=self.unit)

    def of(self, a: Array, b: Array) -> Any:
        if a.shape[-1] > SMALL:
            return self(a, b)[0]
        a = triangle(a, self.lower)
        a = where(depth_of(a) == 0, 1, a) if self.unit else a
        a = adjoint(a) if self.is_adjoint else a
        if not self.inverts:
            return a @ b
        if self.lower == self.is_adjoint:
            return xp.linalg.solve(a, b)
        # Reversed, it is an upper triangle, which the general solver neither pivots nor changes.
        return xp.linalg.solve(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :].copy()


def solved(a: Array, b: Array, lower: bool, is_adjoint: bool = False, unit: bool = False) -> Any:
    return Triangle(lower, unit, is_adjoint, inverts=True).of(a, b)


def multiplied(a: Array, b: Array, lower: bool, is_adjoint: bool = False, unit: bool = False) -> Any:
    return Triangle(lower, unit, is_adjoint, inverts=False).of(a, b)

"""The Cholesky, LU and QR factorisations, and the systems that are solved with their factors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import INDEX, real_dtype
from ndflow.core.primitive import RESULT
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, convert, iota
from ndflow.primitives.matrices import adjoint, as_column, as_row, folded
from ndflow.primitives.pointwise import conjugated, where
from ndflow.scipy.linalg.operands import SMALL, checked, columns_for, depth_of, is_square, shaped_as, triangle
from ndflow.scipy.linalg.triangular import multiplied, solved
from ndflow.scipy.registry import host_rule, require, rule
from ndflow.scipy.routines import Routine, rows_at

_TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}
_PIVOT = np.dtype(np.int32)


class _Cholesky(Routine):
    def __init__(self, lower: bool) -> None:
        super().__init__("linalg.cholesky")
        self.lower = lower

    def run(self, a: Any) -> Sequence[Any]:
        turns = not a.flags.f_contiguous
        factor, info = linalg.get_lapack_funcs("potrf", (a,))(a.T if turns else a, self.lower != turns)
        if info:
            raise np.linalg.LinAlgError(f"the matrix is not positive definite, from its row {info - 1} on")
        return (factor.T if turns else factor,)

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return (RESULT,)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        # An upper factor is the adjoint of the lower one, which these calls apply.
        (factor,), lower = out, self.lower
        inner = multiplied(factor, triangle(g[0] if lower else adjoint(g[0]), True), lower, is_adjoint=lower)
        inner = where(depth_of(inner) == 0, inner / 2, triangle(inner, True))
        half = solved(factor, inner, lower, is_adjoint=lower)
        return [folded(solved(factor, adjoint(half), lower, is_adjoint=lower), lower)]


def cholesky_factor(a: Array, lower: bool) -> Any:
    require(is_square(a))
    return _Cholesky(lower)(a)[0] if a.shape[-1] > SMALL else xp.linalg.cholesky(a, upper=not lower)


@rule(linalg.cholesky)
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return cholesky_factor(checked(check_finite, a)[0], bool(lower))


@rule(linalg.cho_factor)
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    (a,) = checked(check_finite, a)
    return cholesky_factor(a, bool(lower)), constant(value=np.tile(bool(lower), a.shape[:-2]))


def _select_triangle(lower: Any, solve: Callable[[bool], Array]) -> Array:
    """`solve(lower)`, for a bool or for the array that `cho_factor` returns, whose first element SciPy reads.

    A traced or batched array has no value on the host, so both triangles are solved and one is selected.
    """
    if not isinstance(lower, (Array, np.ndarray)):
        return solve(bool(lower))
    require(lower.size)
    is_lower = as_array(lower)[(0,) * lower.ndim] != 0
    if is_lower._backing is None:
        return solve(bool(is_lower))
    return where(is_lower, solve(True), solve(False))


@rule(linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    c, lower = c_and_lower
    c, b = checked(check_finite, c, b)
    require(is_square(c))
    columns = columns_for(c, b)
    x = _select_triangle(lower, lambda lower: solved(c, solved(c, columns, lower, not lower), lower, lower))
    return shaped_as(x, b)


@rule(linalg.solve_triangular)
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = checked(check_finite, a, b)
    require(is_square(a) and trans in _TRANSPOSITIONS)
    a = conjugated(a) if _TRANSPOSITIONS[trans] == 1 else a
    require(np.size(lower) == 1)
    columns, is_adjoint = columns_for(a, b), _TRANSPOSITIONS[trans] > 0
    x = _select_triangle(lower, lambda lower: solved(a, columns, lower, is_adjoint, bool(unit_diagonal)))
    return shaped_as(x, b)


class _RowOrder(Routine):
    """The order in which LAPACK's swaps leave the rows, and its inverse."""

    ranks = (1,)

    def run(self, pivots: Any) -> Sequence[Any]:
        if pivots.min() < 0 or pivots.max() >= len(pivots):
            raise ValueError("a pivot names a row that the matrix does not have")
        rows = np.arange(len(pivots))
        order = linalg.lapack.dlaswp(rows[:, None].astype(float), pivots)[:, 0].astype(INDEX)
        inverse = np.empty_like(order)
        inverse[order] = rows
        return order, inverse

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return [Spec(operands[0].shape, INDEX)] * 2


_row_order = _RowOrder("linalg.lapack.dlaswp")


class _LU(Routine):
    def __init__(self, warns: bool) -> None:
        super().__init__("linalg.lu_factor")
        self.warns = warns

    def run(self, a: Any) -> Sequence[Any]:
        factors, pivots, info = linalg.get_lapack_funcs("getrf", (a,))(a)
        return linalg.lu_factor(a, check_finite=False) if info and self.warns else (factors, pivots)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[0], Spec(operands[0].shape[:1], _PIVOT)

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return (RESULT,)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        factors, pivots = out
        below = multiplied(factors, triangle(g[0], True, strict=True), True, is_adjoint=True, unit=True)
        above = adjoint(multiplied(factors, adjoint(triangle(g[0], False)), False))
        half = solved(factors, where(depth_of(factors) > 0, below, above), True, is_adjoint=True, unit=True)
        return [rows_at(adjoint(solved(factors, adjoint(half), False)), _row_order(pivots)[1])]


@rule(linalg.lu_factor)
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = checked(check_finite, a)
    require(is_square(a))
    return _LU(warns=True)(a)


@rule(linalg.lu)
def lu(
    a: ArrayLike,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    (a,) = checked(check_finite, a)
    require(is_square(a) and a.shape[-1] > 1)
    factors, pivots = _LU(warns=False)(a)
    places = _row_order(pivots)[1]
    l, u = where(depth_of(a) == 0, 1, triangle(factors, True)), triangle(factors, False)
    if permute_l:
        return rows_at(l, places), u
    if p_indices:
        return convert(places, _PIVOT), l, u
    return convert(as_column(places) == as_row(iota(size=a.shape[-1])), real_dtype(a.dtype)), l, u


@rule(linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: ArrayLike, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factors, pivots = lu_and_piv
    (factors, b), pivots = checked(False, factors, b), as_array(pivots)
    checked(check_finite, b)
    require(is_square(factors) and trans in (0, 1, 2))
    require(pivots.shape == factors.shape[:-1] and pivots.dtype.kind == "i")
    columns, (order, places) = columns_for(factors, b), _row_order(pivots)
    if not trans:
        return shaped_as(solved(factors, solved(factors, rows_at(columns, order), True, unit=True), False), b)
    factors = conjugated(factors) if trans == 1 else factors
    x = solved(factors, solved(factors, columns, False, is_adjoint=True), True, is_adjoint=True, unit=True)
    return shaped_as(rows_at(x, places), b)


@rule(linalg.qr)
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = checked(check_finite, a)
    require(a.ndim >= 2 and lwork is None and mode in ("full", "economic", "r") and not pivoting)
    if mode != "r":
        return tuple(xp.linalg.qr(a, "complete" if mode == "full" else "reduced"))
    r = xp.linalg.qr(a, "r")
    return (xp.pad(r, [*[(0, 0)] * (a.ndim - 2), (0, a.shape[-2] - r.shape[-2]), (0, 0)]),)


@rule(linalg.qr_multiply)
def qr_multiply(a: ArrayLike, c: ArrayLike, mode: str = "right") -> tuple[Array, Array]:
    a, c = checked(True, a, c)
    require(a.ndim == 2 and c.ndim in (1, 2) and mode in ("left", "right"))
    require(c.shape[0] == min(a.shape) if mode == "left" else c.shape[-1] == len(a))
    q, r = xp.linalg.qr(a)
    return q @ c if mode == "left" else c @ q, r


host_rule(linalg.hessenberg, linalg.rsf2csf, linalg.schur)

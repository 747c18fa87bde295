"""Linear systems, inverses, determinants, least squares and norms."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import linalg

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64, real_dtype
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.linalg._operands import in_double
from ndflow.numpy.python_numbers import as_python_number
from ndflow.primitives import spectra
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, iota, stop_gradient
from ndflow.primitives.matrices import adjoint, as_column, hermitian_from_lower, identity, real
from ndflow.primitives.pointwise import conjugated, where
from ndflow.primitives.views import swapped
from ndflow.scipy.linalg.factorisations import cholesky_factor
from ndflow.scipy.linalg.operands import SMALL, checked, columns_for, depth_of, is_square, shaped_as
from ndflow.scipy.linalg.triangular import solved
from ndflow.scipy.registry import require, rule
from ndflow.scipy.routines import LinearMap, Routine

_GENERAL = (None, "gen", "general")


class _General(LinearMap):
    """SciPy's solver, which looks for structure in the matrix, and warns if that is nearly singular."""

    def apply(self, a: Any, b: Any) -> Any:
        return linalg.solve(a.conj().T if self.is_adjoint else a, b, check_finite=False)

    def stored(self, p: Array, q: Array, *places: Array) -> Array:
        return p @ adjoint(q)


class _Inverse(Routine):
    def run(self, a: Any) -> Any:
        return (linalg.inv(a, check_finite=False),)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        return [-(adjoint(out[0]) @ g[0] @ adjoint(out[0]))]


def _solved_as(a: Array, b: Array, structure: str | None, lower: bool) -> Array:
    """The solution for the matrix that SciPy sees when it is told of this structure."""
    if structure in ("pos", "positive definite"):
        factor = cholesky_factor(a, lower)
        return solved(factor, solved(factor, b, lower, not lower), lower, lower)
    if structure in ("lower triangular", "upper triangular"):
        return solved(a, b, structure == "lower triangular")
    if structure in ("her", "hermitian"):
        a = hermitian_from_lower(a if lower else adjoint(a))
    elif structure in ("sym", "symmetric"):
        a = where(depth_of(a) >= 0 if lower else depth_of(a) <= 0, a, swapped(a))
    elif structure in ("diagonal", "tridiagonal"):
        a = where(abs(depth_of(a)) <= int(structure == "tridiagonal"), a, 0)
    else:
        require(structure in (*_GENERAL, "banded"))
    return _General("linalg.solve")(a, b)[0] if a.shape[-1] > SMALL else xp.linalg.solve(a, b)


@rule(linalg.solve)
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = checked(check_finite, a, b)
    require(is_square(a) and (a.shape[-1] > 1 or assume_a in _GENERAL))
    require(not transposed or (a.dtype.kind == "f" and assume_a in _GENERAL))
    return shaped_as(_solved_as(swapped(a) if transposed else a, columns_for(a, b), assume_a, bool(lower)), b)


@rule(linalg.inv)
def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    (a,) = checked(check_finite, a)
    require(is_square(a))
    if assume_a in _GENERAL:
        return _Inverse("linalg.inv")(a)[0] if a.shape[-1] > SMALL else xp.linalg.inv(a)
    require(assume_a in ("pos", "sym", "her", "diagonal", "lower triangular", "upper triangular"))
    inverse = _solved_as(a, identity(a.shape[-1], a.dtype), assume_a, bool(lower))
    # SciPy inverts a diagonal in place, so the other elements keep their values.
    return where(depth_of(a) == 0, inverse, a) if assume_a == "diagonal" else inverse


@rule(linalg.det)
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (a,) = checked(check_finite, a)
    require(is_square(a))
    return xp.linalg.det(convert(a, np.result_type(a.dtype, FLOAT64)))


class _Banded(LinearMap):
    def __init__(self, below: int, above: int) -> None:
        super().__init__("linalg.solve_banded")
        self.below, self.above = below, above

    def apply(self, bands: Any, b: Any) -> Any:
        widths = (self.below, self.above)
        if self.is_adjoint:
            rolled = [np.roll(band, row - self.above) for row, band in enumerate(bands.conj())]
            bands, widths = np.stack(rolled[::-1]), widths[::-1]
        return linalg.solve_banded(widths, bands, b, check_finite=False)

    def stored(self, p: Array, q: Array, *places: Array) -> Array:
        padded = xp.pad(p, [*[(0, 0)] * (p.ndim - 2), (self.above, self.below), (0, 0)])
        shifted = [padded[..., row : row + p.shape[-2], :] for row in range(self.below + self.above + 1)]
        return xp.stack([xp.sum(each * conjugated(q), -1) for each in shifted], -2)


@rule(linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    below, above = map(operator.index, l_and_u)
    ab, b = checked(check_finite, ab, b)
    columns = columns_for(ab, b)
    require(min(below, above) >= 0 and ab.shape[-2] == below + above + 1)
    return shaped_as(_Banded(below, above)(ab, columns)[0], b)


class _HermitianBanded(_Banded):
    """It is given both triangles, so that it has the derivative of any banded system."""

    def apply(self, bands: Any, b: Any) -> Any:
        return linalg.solveh_banded(bands[: self.above + 1], b, check_finite=False)


@rule(linalg.solveh_banded)
def solveh_banded(
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    ab, b = checked(check_finite, ab, b)
    columns, width, size = columns_for(ab, b), ab.shape[-2] - 1, ab.shape[-1]
    given = ab if lower else ab[..., ::-1, :]
    distances = as_column(iota(size=width)) + 1
    places = (iota(size=size) + (-distances if lower else distances)) % size
    mirrored = conjugated(given[..., distances, places])
    above, below = (mirrored, given[..., 1:, :]) if lower else (given[..., 1:, :], mirrored)
    bands = xp.concatenate([above[..., ::-1, :], real(given[..., :1, :]), below], -2)
    return shaped_as(_HermitianBanded(width, width)(bands, columns)[0], b)


@rule(linalg.lstsq)
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    a, b = checked(check_finite, a, b)
    require(a.ndim == 2 and b.ndim in (1, 2) and len(a) == len(b) and lapack_driver in (None, "gelsd"))
    cutoff = as_array(np.finfo(a.dtype).eps if cond is None else cond, FLOAT64)
    x, residues, rank, s = spectra.lstsq(*in_double(a, as_column(b) if b.ndim == 1 else b), cutoff)
    # The residues of a tall matrix are NaN if it is rank-deficient. Other matrices have none.
    residues = convert(shaped_as(residues, b), a.dtype) if len(a) > a.shape[1] else xp.empty(0, a.dtype)
    return convert(shaped_as(x, b), a.dtype), residues, rank.astype(int), convert(s, real_dtype(a.dtype))


@rule(linalg.pinv)
def pinv(a: ArrayLike, *, rtol: float | None = None, check_finite: bool = True) -> Array:
    (a,) = checked(check_finite, a)
    require(a.ndim >= 2 and (rtol is None or rtol >= 0))
    return xp.linalg.pinv(a, rtol=rtol)


@rule(linalg.norm)
def norm(
    a: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    given = as_array(a)
    (x,) = checked(check_finite, given)
    if given.dtype.char not in "fdFD" or axis is not None or keepdims:
        return xp.linalg.norm(given, ord, axis, keepdims)
    if ord in (None, 2) and x.ndim == 1:
        result = _compute_scaled_norm(x)
    else:
        result = xp.linalg.norm(x, ord)
        flags = x._data.flags
        if x.ndim != 2 or ord not in (1, np.inf) or flags.c_contiguous == flags.f_contiguous:
            return result
    # SciPy calls BLAS or LAPACK for these, whose wrappers return a Python float.
    return as_python_number(convert(result, FLOAT64))


def _compute_scaled_norm(a: Array) -> Any:
    # BLAS scales a vector first, so that its squares neither overflow nor vanish.
    largest = xp.max(abs(stop_gradient(a)))
    is_extreme = ((largest > 1e15) & (largest < np.inf)) | ((largest < 1e-15) & (largest > 0))
    scale = where(is_extreme, largest, 1)
    return xp.linalg.norm(a / scale) * scale

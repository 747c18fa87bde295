"""Eigenvalues and singular values."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import real_dtype
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.value_tests import is_real
from ndflow.primitives import spectra
from ndflow.primitives.creation import convert, full
from ndflow.primitives.matrices import as_row, over_rows, real
from ndflow.primitives.pointwise import conjugated
from ndflow.scipy.linalg.operands import checked, is_square
from ndflow.scipy.registry import require, rule
from ndflow.scipy.routines import Routine


def _through_eigenpairs(g: Sequence[Array], w: Array, v: Array, lower: bool) -> Any:
    return spectra.eigh.pullback(g, (w, v), (), (True,), lower=lower, vectors=True)[0]


class _Eigh(Routine):
    """SciPy's own, since its drivers choose other signs for the vectors than NumPy's does."""

    def __init__(self, count: int, vectors: bool, subset: tuple[int, int] | None, **options: Any) -> None:
        super().__init__("linalg.eigh")
        self.ranks, self.vectors, self.subset, self.options = (2,) * count, vectors, subset, options

    def run(self, *data: Any) -> Sequence[Any]:
        found = linalg.eigh(
            *data,
            eigvals_only=not self.vectors,
            subset_by_index=self.subset,
            check_finite=False,
            **self.options,
        )
        return found if self.vectors else (found,)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        (size, _), dtype = operands[0]
        count = size if self.subset is None else self.subset[1] + 1 - self.subset[0]
        return (Spec((count,), real_dtype(dtype)), Spec((size, count), dtype))[: 1 + self.vectors]

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        lower, (a, *b) = self.options["lower"], operands
        is_whole = self.vectors and self.subset is None
        w, v = out if is_whole else _Eigh(len(operands), True, None, lower=lower)(*operands)
        for_w, for_v = g if self.vectors else (g[0], full(v.shape, v.dtype, 0))
        if self.subset is not None:
            first, last = self.subset
            margins = (first, a.shape[-1] - 1 - last)
            for_w = xp.pad(for_w, [*[(0, 0)] * (w.ndim - 1), margins])
            if self.vectors:
                signs = xp.sign(real(over_rows(conjugated(out[1]) * v[..., first : last + 1])))
                for_v = xp.pad(for_v * signs, [*[(0, 0)] * w.ndim, margins])
        for_a = _through_eigenpairs((for_w, for_v), w, v, lower)
        if not (b and wanted[1]):
            return [for_a, *[None] * len(b)]
        lengthening = real(over_rows(conjugated(v) * for_v))[..., 0, :] / 2
        return [for_a, -_through_eigenpairs((for_w * w + lengthening, for_v * as_row(w)), w, v, lower)]


@rule(linalg.eigh)
def eigh(
    a: ArrayLike,
    b: ArrayLike = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    operands = checked(check_finite, *([a] if b is None else [a, b]))
    a = operands[0]
    require(type == 1 and all(is_square(x) and x.shape[-1] == a.shape[-1] for x in operands))
    # Which component of a complex vector is real is known only for the standard problem.
    require(b is None or eigvals_only or a.dtype.kind == "f")
    subset: Any = None if subset_by_index is None else tuple(map(operator.index, subset_by_index))
    require(subset is None or (len(subset) == 2 and 0 <= subset[0] <= subset[1] < a.shape[-1]))
    if eigvals_only and b is None and subset is None and driver is None:
        return xp.linalg.eigvalsh(a, "L" if lower else "U")
    found = _Eigh(len(operands), not eigvals_only, subset, lower=bool(lower), driver=driver)(*operands)
    return found[0] if eigvals_only else found


@rule(linalg.eigvalsh)
def eigvalsh(a: ArrayLike, b: ArrayLike = None, **options: Any) -> Array:
    require("subset_by_value" not in options and "eigvals_only" not in options)
    return eigh(a, b, eigvals_only=True, **options)


class _Tridiagonal(Routine):
    ranks = (1, 1)

    def run(self, d: Any, e: Any) -> Sequence[Any]:
        return linalg.eigh_tridiagonal(d, e, check_finite=False)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[0], Spec(operands[0].shape * 2, operands[0].dtype)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        dense = _through_eigenpairs(g, out[0], out[1], lower=True)
        return [xp.diagonal(dense, offset, -2, -1) for offset in (0, -1)]


class _TridiagonalValues(_Tridiagonal):
    def run(self, d: Any, e: Any) -> Sequence[Any]:
        return (linalg.eigvalsh_tridiagonal(d, e, check_finite=False),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[:1]

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        v = _Tridiagonal("linalg.eigh_tridiagonal")(*operands)[1]
        weighted = v * as_row(g[0])
        return [xp.sum(weighted * v, -1), 2 * xp.sum(weighted[..., 1:, :] * v[..., :-1, :], -1)]


@rule(linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: ArrayLike, e: ArrayLike, eigvals_only: bool = False, *, check_finite: bool = True
) -> Any:
    d, e = checked(check_finite, d, e)
    require(d.ndim and e.ndim and d.shape[-1] == e.shape[-1] + 1 and d.dtype.kind == "f")
    found = (_TridiagonalValues if eigvals_only else _Tridiagonal)("linalg.eigh_tridiagonal")(d, e)
    return found[0] if eigvals_only else found


def _general_spectrum(a: ArrayLike, check_finite: bool, vectors: bool) -> list[Any]:
    (a,) = checked(check_finite, a)
    require(is_square(a))
    found = spectra.eig(convert(a, np.result_type(a.dtype, float)), vectors=vectors)
    w, *v = [convert(each, np.result_type(a.dtype, 1j)) for each in found]
    return [w, real(v[0]).copy()] if vectors and a.dtype.kind == "f" and is_real(w) else [w, *v]


@rule(linalg.eig)
def eig(a: ArrayLike, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return tuple(_general_spectrum(a, check_finite, vectors=True))


@rule(linalg.eigvals)
def eigvals(a: ArrayLike, *, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _general_spectrum(a, check_finite, vectors=False)[0]


@rule(linalg.svd)
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    (a,) = checked(check_finite, a)
    require(a.ndim >= 2 and lapack_driver == "gesdd")
    found = xp.linalg.svd(a, full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


@rule(linalg.svdvals)
def svdvals(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return svd(a, compute_uv=False, check_finite=check_finite)

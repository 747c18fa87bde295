"""Factorisations, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult

from ndflow.core.array import Array
from ndflow.core.errors import NotComposable
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.linalg._operands import in_double, matrices, rounded, squares
from ndflow.numpy.registry import implements
from ndflow.primitives import linalg, spectra
from ndflow.primitives.checks import ensure
from ndflow.primitives.creation import cast
from ndflow.primitives.matrices import adjoint, as_row
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import swapped


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix, of which only that triangle is read."""
    a = squares(a)
    factor = linalg.cholesky(*in_double(swapped(a) if upper else a))
    return rounded(cast(swapped(factor), dtype=factor.dtype, order=None) if upper else factor, a)


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Orthonormal columns `q` and an upper triangle `r` whose product is `a`."""
    if mode not in ("reduced", "complete", "r"):
        raise NotComposable(f"qr has no composition for mode {mode!r}")
    a = matrices(a)
    factors: Any = [rounded(each, a) for each in linalg.qr(*in_double(a), complete=mode == "complete")]
    return factors[1] if mode == "r" else QRResult(*factors)


def _hermitian_spectrum(a: ArrayLike, triangle: str, vectors: bool) -> list[Any]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is 'L' or 'U', not {triangle!r}")
    a = squares(a)
    results = spectra.eigh(*in_double(a), lower=triangle.upper() == "L", vectors=vectors)
    return [rounded(each, a) for each in results]


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    """The rising eigenvalues and the eigenvectors of a Hermitian matrix, read from one triangle."""
    return EighResult(*_hermitian_spectrum(a, UPLO, True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    """The rising eigenvalues of a Hermitian matrix, read from one triangle."""
    return _hermitian_spectrum(a, UPLO, False)[0]


def _spectrum(a: ArrayLike, vectors: bool) -> list[Any]:
    a = squares(a)
    ensure(np.isfinite(a), error=LinAlgError, message="a matrix with NaN or infinity has no eigenvalues")
    results = spectra.eig(*in_double(a), vectors=vectors)
    return [rounded(each, a) for each in results]


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Any:
    """Eigenvalues and right eigenvectors. They are complex even if all are real."""
    return EigResult(*_spectrum(a, True))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    """Eigenvalues. They are complex even if all are real."""
    return _spectrum(a, False)[0]


def _hermitian_svd(a: ArrayLike, vectors: bool) -> Any:
    w, *rest = _hermitian_spectrum(a, "L", vectors)
    falling: Any = np.argsort(abs(w))[..., ::-1]
    w = np.take_along_axis(w, falling, -1)
    if not vectors:
        return abs(w)
    u: Any = np.take_along_axis(rest[0], falling[..., None, :], -1)
    is_negative: Any = np.signbit(w)
    vh: Any = adjoint(where(as_row(is_negative), -u, u))
    return SVDResult(u, abs(w), vh)


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition `u, s, vh`, or only the falling values `s`."""
    if hermitian:
        return _hermitian_svd(a, bool(compute_uv))
    a = matrices(a)
    vectors = None if not compute_uv else "full" if full_matrices else "reduced"
    results: Any = [rounded(each, a) for each in spectra.svd(*in_double(a), vectors=vectors)]
    return SVDResult(*results) if compute_uv else results[0]


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, largest first."""
    return svd(x, compute_uv=False)

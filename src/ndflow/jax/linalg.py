"""Products, linear algebra, Fourier transforms and convolution.

A complex vector of a decomposition has the phase that the device's library gives it. On the CPU that is
LAPACK's, which the derivative rules assume.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from ndflow.core.primitive import registry
from ndflow.jax.elementwise import converted
from ndflow.jax.failures import require
from ndflow.jax.table import lowers
from ndflow.primitives.matrices import EPSILON

#: Accelerators would otherwise round float32 operands to fewer bits.
_EXACT = lax.Precision.HIGHEST


@lowers("matmul")
def _matmul(a: Any, b: Any) -> Any:
    return jnp.matmul(a, b, precision=_EXACT)


def _adjoint(x: Any) -> Any:
    return jnp.conj(jnp.swapaxes(x, -1, -2))


def _one_stack(*operands: Any, rank: int = 2) -> list[Any]:
    stack = np.broadcast_shapes(*[x.shape[:-rank] for x in operands])
    return [jnp.broadcast_to(x, (*stack, *x.shape[-rank:])) for x in operands]


def _fail_unless(holds: Any, name: str) -> None:
    require(holds, np.linalg.LinAlgError, registry[name].failure)  # type: ignore[attr-defined]


@lowers("solve")
def _solve(a: Any, b: Any) -> Any:
    a, b = _one_stack(a, b)
    if not b.size:
        return b
    factors, _, order = lax.linalg.lu(a)
    _fail_unless(jnp.diagonal(factors, 0, -2, -1) != 0, "solve")
    b = jnp.take_along_axis(b, order[..., None], -2)
    b = lax.linalg.triangular_solve(factors, b, left_side=True, lower=True, unit_diagonal=True)
    return lax.linalg.triangular_solve(factors, b, left_side=True)


lowers("inv")(lambda a: _solve(a, jnp.eye(a.shape[-1], dtype=a.dtype)))
lowers("slogdet")(lambda a: tuple(jnp.linalg.slogdet(a)))
lowers("det")(jnp.linalg.det)
lowers("qr")(lambda a, *, complete: tuple(lax.linalg.qr(a, full_matrices=complete)))


@lowers("cholesky")
def _cholesky(a: Any) -> Any:
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    _fail_unless(~jnp.isnan(factor) | jnp.isnan(a).any((-2, -1), keepdims=True), "cholesky")
    return factor


@lowers("cofactors")
def _cofactors(a: Any, *directions: Any) -> Any:
    a, *stacked = _one_stack(a, *directions)
    size = a.shape[-1]
    if len(stacked) >= size:
        return jnp.zeros_like(a)
    if not stacked:
        u, s, vh = jnp.linalg.svd(a)
        others = jnp.where(jnp.eye(size, dtype=bool), 1, s[..., None, :]).prod(-1)
        phase = (jnp.linalg.det(u) * jnp.linalg.det(vh))[..., None, None]
        return phase * jnp.conj(_matmul(u * others[..., None, :], vh))
    # The cofactors are a polynomial along the last direction, so samples on a circle give its slope exactly.
    *rest, last = stacked
    reach, length = (jnp.linalg.norm(x, axis=(-2, -1), keepdims=True) for x in (a, last))
    radius = jnp.where((reach > 0) & (length > 0), reach / (size * length), 1)
    roots = np.exp(2j * np.pi * np.arange(size) / size).reshape(-1, *[1] * a.ndim)
    samples = _cofactors(a + radius * last * roots, *[x.astype(np.complex128) for x in rest])
    return converted(jnp.mean(samples / roots, 0) / radius, a.dtype)


@lowers("eigh")
def _eigh(a: Any, *, lower: bool, vectors: bool) -> tuple[Any, ...]:
    v, w = lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
    return (w, v)[: 1 + vectors]


@lowers("eig")
def _eig(a: Any, *, vectors: bool) -> tuple[Any, ...]:
    return tuple(lax.linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=vectors))


@lowers("svd")
def _svd(a: Any, *, vectors: str | None) -> tuple[Any, ...]:
    if vectors is None:
        return (jnp.linalg.svd(a, compute_uv=False),)
    return tuple(jnp.linalg.svd(a, full_matrices=vectors == "full"))


@lowers("lstsq")
def _lstsq(a: Any, b: Any, rcond: Any) -> tuple[Any, ...]:
    a, b, rcond = _one_stack(a, b, jnp.asarray(rcond)[..., None, None])
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    counts = s > jnp.where(rcond < 0, EPSILON / 2, rcond)[..., 0] * s[..., :1]
    x = _matmul(_adjoint(vh), jnp.where(counts, 1 / s, 0)[..., None] * _matmul(_adjoint(u), b))
    rank, residuals = counts.sum(-1, np.int32), jnp.sum(jnp.abs(b - _matmul(a, x)) ** 2, -2)
    return x, jnp.where((rank == a.shape[-1])[..., None], residuals, math.nan), rank, s


@lowers("fourier")
def _fourier(x: Any, scale: Any, *, kind: str, size: int) -> Any:
    # XLA's inverses divide by the size.
    scale = jnp.asarray(scale) * (size if kind in ("ifft", "irfft") else 1)
    result = getattr(jnp.fft, kind)(x, size)
    return result * scale.astype(result.real.dtype)[..., None]


@lowers("convolve")
def _convolve(a: Any, v: Any, *, start: int, stop: int) -> Any:
    if a.ndim > 1 or v.ndim > 1:
        return jax.vmap(lambda *row: _convolve(*row, start=start, stop=stop))(*_one_stack(a, v, rank=1))
    dtype = a.dtype if jnp.issubdtype(a.dtype, jnp.inexact) else np.int64
    signal, kernel = sorted((a.astype(dtype), v.astype(dtype)), key=len, reverse=True)
    padding = [(len(kernel) - 1 - start, stop - len(signal))]
    terms = lax.conv_general_dilated(
        signal[None, None], kernel[None, None, ::-1], [1], padding, precision=_EXACT
    )
    return converted(terms[0, 0], a.dtype)

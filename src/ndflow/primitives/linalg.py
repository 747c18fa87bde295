"""Linear systems, determinants, and the Cholesky and QR factorisations, on float64 or complex128."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import real_dtype
from ndflow.core.primitive import RESULT
from ndflow.primitives.joining import concatenate
from ndflow.primitives.matrices import (
    Lapack,
    Stacked,
    adjoint,
    depth_below_diagonal,
    folded,
    hermitian_from_lower,
    identity,
    imaginary,
    per_matrix,
)
from ndflow.primitives.pointwise import conjugated, where, zero_safe_multiply
from ndflow.primitives.views import moved, reshaped, with_row_rank


class _Solve(Lapack):
    ranks = (2, 2)
    failure = "Singular matrix"

    def infer(self, a: Any, b: Any) -> Spec:
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"solve: matrices of shape {a.shape} do not fit right sides of shape {b.shape}")
        return Spec((*self.stack_shape(a, b), *b.shape[-2:]), a.dtype)

    def batch(self, size: int, operands: Any, batched: Any, /, **params: Any) -> Array:
        if batched[0]:
            return super().batch(size, operands, batched)
        # Rows that share a matrix become further right sides, so that it is factorised once.
        a, b = operands
        b = with_row_rank(b, a.ndim)
        beside = moved(b, 0, b.ndim - 2)
        x = self(a, reshaped(beside, (*beside.shape[:-2], size * b.shape[-1])))
        return moved(reshaped(x, (*x.shape[:-1], size, b.shape[-1])), x.ndim - 1, 0)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (0, RESULT) if wanted[0] else (0,)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        for_b = self(adjoint(operands[0]), g)
        return [-(for_b @ adjoint(out)) if wanted[0] else None, for_b]


class _Inverse(Lapack):
    failure = "Singular matrix"

    def infer(self, a: Any) -> Spec:
        return Spec(a.shape, a.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (RESULT,)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array]:
        return [-(adjoint(out) @ g @ adjoint(out))]


def inverse_or_nan(a: Array, sign: Array) -> Array:
    """The inverse, or NaN for each matrix whose determinant's `sign` shows that it has none."""
    is_regular = per_matrix(abs(sign) > 0)
    return where(is_regular, inv(where(is_regular, a, identity(a.shape[-1], a.dtype))), np.nan)


class _LogDeterminant(Lapack):
    multiple = True

    def infer(self, a: Any) -> tuple[Spec, Spec]:
        return Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a.dtype))

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array]:
        (for_sign, weight), sign = g, out[0]
        if sign.dtype.kind == "c":
            weight = weight + 1j * imaginary(conjugated(sign) * for_sign)
        return [zero_safe_multiply(per_matrix(weight), adjoint(inverse_or_nan(operands[0], sign)))]


class _Determinant(Lapack):
    def infer(self, a: Any) -> Spec:
        return Spec(a.shape[:-2], a.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (0,)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array]:
        return [zero_safe_multiply(per_matrix(g), conjugated(cofactors(operands[0])))]


def _products_of_others(x: Any) -> Any:
    """For each element of the last axis, the product of the rest, found without dividing."""
    ones = np.ones_like(x[..., :1])
    before = np.cumprod(np.concatenate([ones, x[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, x[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _cofactors_by_svd(a: Any, direction: Any = None) -> Any:
    """The cofactors, or their derivative in one direction, in the bases that make `a` diagonal."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, a, 0))
    on_diagonal = np.eye(a.shape[-1], dtype=bool)
    if direction is None:
        inner = np.where(on_diagonal, _products_of_others(s)[..., None], 0)
    else:
        turned = u.conj().mT @ direction @ vh.conj().mT
        but_two = np.where(on_diagonal, 0, _products_of_others(np.where(on_diagonal, 1, s[..., None, :])))
        inner = np.where(on_diagonal, but_two @ np.linalg.diagonal(turned)[..., None], -but_two * turned.mT)
    phase = (np.linalg.det(u) * np.linalg.det(vh))[..., None, None]
    return np.where(is_finite, phase * (u.conj() @ inner @ vh.conj()), np.nan)


def _cofactors(a: Any, directions: Sequence[Any]) -> Any:
    size = a.shape[-1]
    if len(directions) >= size:
        return np.zeros((), a.dtype)
    if len(directions) == 1:
        return _cofactors_by_svd(a, directions[0])
    if not directions:
        determinant = np.linalg.det(a)[..., None, None]
        if (np.isfinite(determinant) & (abs(determinant) > np.finfo(float).tiny)).all():
            return determinant * np.linalg.inv(a).mT
        return _cofactors_by_svd(a)
    # Along a line the cofactors are a polynomial, whose slope is exactly a mean over roots of unity.
    *others, last = directions
    reach, length = (np.linalg.norm(x, axis=(-2, -1), keepdims=True) for x in (a, last))
    radius = np.where((reach > 0) & (length > 0), reach / (size * length), 1)
    roots = np.exp(2j * np.pi * np.arange(size) / size)
    slope = sum(_cofactors(a + root * radius * last, others) / root for root in roots) / (size * radius)
    return slope if a.dtype.kind == "c" else slope.real


class _Cofactors(Stacked):
    """The matrix of cofactors of the first operand, differentiated along each further operand.

    These are the derivatives of the determinant, which exist at singular matrices too. They are
    symmetric in their directions, so each rule is the same primitive again.
    """

    def ranks_of(self, operands: Sequence[Any]) -> Sequence[int]:
        return (2,) * len(operands)

    def evaluate(self, a: Any, *directions: Any) -> Any:
        result = np.empty(*self.infer(a, *directions))
        with np.errstate(all="ignore"):
            result[...] = _cofactors(a, directions)
        return result

    def infer(self, a: Any, *directions: Any) -> Spec:
        return Spec((*self.stack_shape(a, *directions), *a.shape[-2:]), a.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return range(len(wanted))

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        def gradient(position: int) -> Array:
            rest = [x for other, x in enumerate(operands) if other == 0 or other != position]
            return conjugated(self(*rest, conjugated(g)))

        return [gradient(position) if is_wanted else None for position, is_wanted in enumerate(wanted)]


class _Cholesky(Lapack):
    """The lower factor, from the lower triangle."""

    failure = "Matrix is not positive definite"

    def loop(self, **params: Any) -> str:
        return "cholesky_lo"

    def infer(self, a: Any) -> Spec:
        return Spec(a.shape, a.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (RESULT,)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array]:
        inverse = inv(out)
        return [folded(adjoint(inverse) @ (0.5 * hermitian_from_lower(adjoint(out) @ g)) @ inverse)]


def _through_reflections(g: Array, q: Array) -> Array:
    """The gradient of the reduced `q` from that of the columns that complete it.

    LAPACK's reflections give them as `E2 + (Q1 - E1) Z*`, where `Z = Q21 inv(Q11 - I)` and `[E1 E2] = I`.
    """
    rows, size = q.shape[-2:]
    shifted = q - (depth_below_diagonal(rows, size) == 0)
    top = shifted[..., :size, :]
    sign = slogdet(top)[0]
    # A column that needed no reflection is where LAPACK's choice jumps.
    is_smooth = per_matrix(abs(sign) > 0)
    g = zero_safe_multiply(g, where(is_smooth, 1.0, np.nan))
    inverse = where(is_smooth, inverse_or_nan(top, sign), 0)
    z = q[..., size:, :] @ inverse
    for_bottom = adjoint(g) @ shifted @ adjoint(inverse)
    return g @ z + concatenate(-(adjoint(z) @ for_bottom), for_bottom, axis=q.ndim - 2)


class _QR(Stacked):
    multiple = True

    def evaluate(self, a: Any, *, complete: bool) -> tuple[Any, ...]:
        return tuple(map(np.ascontiguousarray, np.linalg.qr(a, "complete" if complete else "reduced")))

    def infer(self, a: Any, *, complete: bool) -> tuple[Spec, Spec]:
        *stack, rows, columns = a.shape
        inner = rows if complete else min(rows, columns)
        return Spec((*stack, rows, inner), a.dtype), Spec((*stack, inner, columns), a.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (RESULT,)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any, *, complete: bool) -> list[Array]:
        (for_q, for_r), (q, r) = g, out
        rows, columns = operands[0].shape[-2:]
        if complete and rows > columns:
            q, r, for_r = q[..., :columns], r[..., :columns, :], for_r[..., :columns, :]
            for_q = for_q[..., :columns] + _through_reflections(for_q[..., columns:], q)
        if columns > rows:
            for_rest = for_r[..., rows:]
            for_q = for_q + q @ (r[..., rows:] @ adjoint(for_rest))
            r, for_r = r[..., :rows], for_r[..., :rows]
        middle = hermitian_from_lower(r @ adjoint(for_r) - adjoint(for_q) @ q)
        for_a = adjoint(solve(r, adjoint(for_q + q @ middle)))
        return [concatenate(for_a, q @ for_rest, axis=q.ndim - 1) if columns > rows else for_a]


solve = _Solve("solve")
inv = _Inverse("inv")
slogdet = _LogDeterminant("slogdet")
det = _Determinant("det")
cofactors = _Cofactors("cofactors")
cholesky = _Cholesky("cholesky")
qr = _QR("qr")

"""Eigenvalues, singular values and least squares, on float64 or complex128.

A vector of a repeated value has no derivative. Any gradient that reaches one becomes NaN, while a
zero gradient stays zero, so the values and the other vectors are unharmed. Complex vectors are
differentiated with the phase that LAPACK gives them, which makes one known component real.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import FLOAT64
from ndflow.primitives.creation import full, iota
from ndflow.primitives.linalg import solve
from ndflow.primitives.matrices import (
    EPSILON,
    Lapack,
    adjoint,
    as_column,
    as_row,
    depth_below_diagonal,
    folded,
    identity,
    imaginary,
    over_rows,
    per_matrix,
    real,
)
from ndflow.primitives.pointwise import conjugated, where, zero_safe_multiply
from ndflow.primitives.reduction import arg_reduce
from ndflow.primitives.views import swapped

COMPLEX128 = np.dtype(np.complex128)


def _rounding_level(values: Array) -> Array:
    """For each matrix, the distance within which LAPACK cannot tell two of its values apart."""
    return over_rows(as_column(abs(values)), np.maximum) * (EPSILON * (16 + 2 * values.shape[-1]))


def _inverse_gaps(values: Array) -> tuple[Array, Array]:
    """`1 / (values[j] - values[i])` with 0 on the diagonal and NaN at ties, and a row that marks the ties."""
    gaps = as_row(values) - as_column(values)
    is_pair = depth_below_diagonal(*gaps.shape[-2:]) != 0
    is_apart = abs(gaps) > _rounding_level(values)
    inverse = where(is_apart, 1 / where(is_apart, gaps, 1), where(is_pair, np.nan, 0.0))
    return inverse, over_rows(is_pair & ~is_apart, np.logical_or)


def _spoiled(g: Array, has_no_derivative: Any) -> Array:
    return zero_safe_multiply(g, where(has_no_derivative, np.nan, 1.0))


def _on_diagonal(values: Array, elsewhere: Array) -> Array:
    return where(depth_below_diagonal(*elsewhere.shape[-2:]) == 0, as_row(values), elsewhere)


def _phase_held(g: Array, vectors: Array, row: Any, *partners: tuple[Array, Array]) -> Array:
    """`g` with the term that keeps component `row` of each vector real. `partners` turn with them."""
    pairs = [(g, vectors), *partners]
    torque: Any = sum(over_rows(imaginary(conjugated(each) * gradient)) for gradient, each in pairs)
    size: Any = sum(over_rows(abs(gradient)) for gradient, _ in pairs)
    is_anchor = as_column(iota(size=vectors.shape[-2])) == row
    anchor = over_rows(where(is_anchor, real(vectors), 0))
    # Where the phase does not matter the torque is rounding error, which a tiny anchor would magnify.
    is_noise = (abs(torque) <= 1e-6 * size) & (abs(anchor) < 1e-4)
    turn = zero_safe_multiply(torque, where(is_noise, 0, 1 / where(is_noise, 1, anchor)))
    return g - 1j * where(is_anchor, turn, 0)


class _Eigh(Lapack):
    """`(values,)` or `(values, vectors)` of the Hermitian matrix that one triangle gives."""

    multiple = True
    failure = "the eigenvalues did not converge"

    def loop(self, *, lower: bool, vectors: bool) -> str:  # type: ignore[override]
        return ("eigh" if vectors else "eigvalsh") + ("_lo" if lower else "_up")

    def infer(self, a: Any, *, lower: bool, vectors: bool) -> tuple[Spec, ...]:
        return (Spec(a.shape[:-1], FLOAT64), Spec(a.shape, a.dtype))[: 1 + vectors]

    def pullback(
        self, g: Any, out: Any, operands: Any, wanted: Any, *, lower: bool, vectors: bool
    ) -> list[Any]:
        w, v = out if vectors else self(*operands, lower=lower, vectors=True)
        if not (vectors and v.size):
            return [folded((v * as_row(g[0])) @ adjoint(v), lower)]
        inverse_gaps, is_repeated = _inverse_gaps(w)
        for_v = _spoiled(g[1], is_repeated)
        if v.dtype.kind == "c":
            for_v = _phase_held(for_v, v, 0 if lower else v.shape[-1] - 1)
        inner = _on_diagonal(g[0], zero_safe_multiply(adjoint(v) @ for_v, inverse_gaps))
        return [folded(v @ inner @ adjoint(v), lower)]


class _Eig(Lapack):
    """`(values,)` or `(values, vectors)`, always complex."""

    multiple = True
    failure = "the eigenvalues did not converge"

    def loop(self, *, vectors: bool) -> str:  # type: ignore[override]
        return "eig" if vectors else "eigvals"

    def infer(self, a: Any, *, vectors: bool) -> tuple[Spec, ...]:
        return (Spec(a.shape[:-1], COMPLEX128), Spec(a.shape, COMPLEX128))[: 1 + vectors]

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any, *, vectors: bool) -> list[Any]:
        w, v = out if vectors else self(*operands, vectors=True)
        if not (vectors and v.size):
            return [solve(adjoint(v), as_column(g[0]) * adjoint(v))]
        inverse_gaps, is_repeated = _inverse_gaps(w)
        for_v = _spoiled(g[1], is_repeated)
        # Each vector has length 1, and its largest component is the real one.
        for_v = for_v - v * over_rows(real(conjugated(v) * for_v))
        largest = arg_reduce(where(imaginary(v) == 0, abs(v), 0), combine=np.maximum, axis=v.ndim - 2)
        for_v = _phase_held(for_v, v, as_row(largest))
        inner = _on_diagonal(g[0], zero_safe_multiply(adjoint(v) @ for_v, conjugated(inverse_gaps)))
        return [solve(adjoint(v), inner @ adjoint(v))]


def _tall_svd_pullback(for_u: Array, for_s: Array, for_v: Array, u: Array, s: Array, v: Array) -> Array:
    """For `a = u s v*` with no fewer rows than columns. `u` may be the full square."""
    rows, size = u.shape[-2], s.shape[-1]
    is_complex = u.dtype.kind == "c"
    if u.shape[-1] > size:
        # Only one real column is determined by being orthogonal to the rest.
        u, extra = u[..., :size], u[..., size:]
        for_extra = _spoiled(for_u[..., size:], is_complex or rows > size + 1)
        for_u = for_u[..., :size] - extra @ (adjoint(for_extra) @ u)
    inverse_gaps, is_repeated = _inverse_gaps(s)
    is_zero = as_row(s) <= _rounding_level(s)
    inverse_s = where(is_zero, np.nan, 1 / where(is_zero, 1, as_row(s)))
    for_u = _spoiled(for_u, is_repeated | is_zero if is_complex or rows > size else is_repeated)
    for_v = _spoiled(for_v, is_repeated)
    if is_complex:
        for_v = _phase_held(for_v, v, 0, (for_u, u))
    in_u, in_v = adjoint(u) @ for_u, adjoint(v) @ for_v
    turn_u, turn_v = in_u - adjoint(in_u), in_v - adjoint(in_v)
    sums = as_row(s) + as_column(s)
    mixed = (turn_u * as_row(s) + as_column(s) * turn_v) / where(sums > 0, sums, 1)
    inner = _on_diagonal(for_s, zero_safe_multiply(mixed, inverse_gaps))
    if is_complex:
        inner = inner + zero_safe_multiply(
            where(depth_below_diagonal(size, size) == 0, turn_u, 0), inverse_s / 2
        )
    left = u @ inner
    if rows > size:
        left = left + zero_safe_multiply(for_u - u @ in_u, inverse_s)
    return left @ adjoint(v)


class _SVD(Lapack):
    """`(s,)` if `vectors` is None, or `(u, s, vh)` if it is "reduced" or "full"."""

    multiple = True
    failure = "the singular values did not converge"

    def loop(self, *, vectors: str | None) -> str:  # type: ignore[override]
        return {None: "svd", "reduced": "svd_s", "full": "svd_f"}[vectors]

    def infer(self, a: Any, *, vectors: str | None) -> tuple[Spec, ...]:
        *stack, rows, columns = a.shape
        size = min(rows, columns)
        values = Spec((*stack, size), FLOAT64)
        if vectors is None:
            return (values,)
        left, right = (rows, columns) if vectors == "full" else (size, size)
        return Spec((*stack, rows, left), a.dtype), values, Spec((*stack, right, columns), a.dtype)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any, *, vectors: str | None) -> list[Any]:
        (a,) = operands
        if not a.size:
            return [full(a.shape, a.dtype, 0)]
        if vectors is None:
            u, _, vh = self(a, vectors="reduced")
            return [(u * as_row(g[0])) @ vh]
        (for_u, for_s, for_vh), (u, s, vh) = g, out
        if a.shape[-2] >= a.shape[-1]:
            return [_tall_svd_pullback(for_u, for_s, adjoint(for_vh), u, s, adjoint(vh))]
        return [adjoint(_tall_svd_pullback(adjoint(for_vh), for_s, for_u, adjoint(vh), s, u))]


def pseudo_inverse(a: Array, rcond: Array) -> Array:
    if a.shape[-2] > a.shape[-1]:
        return swapped(pseudo_inverse(swapped(a), rcond))
    return lstsq(a, identity(a.shape[-2], a.dtype), rcond)[0]


def _across_cutoff(g: Array, s: Array, rank: Array) -> Array:
    """What singular values that are cut off, but are not zero, add to the gradient of a pseudo-inverse.

    `g` and the result are in the bases of the singular vectors.
    """
    is_kept = iota(size=s.shape[-1]) < per_matrix(rank)
    straddles = swapped(is_kept) & ~is_kept & (as_row(s) > _rounding_level(s))
    kept, cut = where(straddles, as_column(s), 1), where(straddles, as_row(s), 0)
    ratio = cut / kept
    direct = ratio / ((kept - cut) * (kept + cut))
    mirrored = ratio * direct
    return (direct + swapped(direct)) * g + (mirrored + swapped(mirrored)) * adjoint(g)


class _LeastSquares(Lapack):
    """`(x, residuals, rank, s)` for `a`, `b` and a float64 `rcond`. No size may be zero.

    The residuals are NaN unless `a` has full column rank. The rule is that of the pseudo-inverse,
    so it holds at repeated singular values.
    """

    multiple = True
    ranks = (2, 2, 0)
    failure = "the singular values of a least-squares problem did not converge"

    def infer(self, a: Any, b: Any, rcond: Any) -> tuple[Spec, ...]:
        stack = self.stack_shape(a, b, rcond)
        return (
            Spec((*stack, a.shape[-1], b.shape[-1]), a.dtype),
            Spec((*stack, b.shape[-1]), FLOAT64),
            Spec(stack, np.dtype(np.intc)),
            Spec((*stack, min(a.shape[-2:])), FLOAT64),
        )

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        (for_x, for_residuals, _, for_s), (x, _, rank, _), (a, b, rcond) = g, out, operands
        inverse = pseudo_inverse(a, rcond)
        residual = b - a @ x
        through_x = adjoint(inverse) @ for_x
        for_b = through_x + 2 * as_row(for_residuals) * residual
        if not wanted[0]:
            return [None, for_b, None]
        unreached = for_x - adjoint(a) @ through_x
        for_a = residual @ adjoint(inverse @ through_x) - for_b @ adjoint(x)
        for_a = for_a + (adjoint(inverse) @ x) @ adjoint(unreached)
        u, s, vh = svd(a, vectors="reduced")
        inner = _on_diagonal(for_s, _across_cutoff((vh @ for_x) @ (adjoint(b) @ u), s, rank))
        return [for_a + u @ inner @ vh, for_b, None]


eigh = _Eigh("eigh")
eig = _Eig("eig")
svd = _SVD("svd")
lstsq = _LeastSquares("lstsq")

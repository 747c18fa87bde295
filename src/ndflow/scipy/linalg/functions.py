"""Functions of a matrix, and the matrix equations that their derivatives lead to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.creation import stop_gradient
from ndflow.primitives.matrices import adjoint
from ndflow.primitives.pointwise import where
from ndflow.scipy.linalg.operands import checked, is_square
from ndflow.scipy.registry import require, rule
from ndflow.scipy.routines import Routine


class _Sylvester(Routine):
    """The `x` for which `a @ x + x @ b` is `q`."""

    ranks = (2, 2, 2)

    def run(self, a: Any, b: Any, q: Any) -> Sequence[Any]:
        return (linalg.solve_sylvester(a, b, q),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[2:]

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        (y,) = self(adjoint(operands[0]), adjoint(operands[1]), g[0])
        return [-(y @ adjoint(out[0])), -(adjoint(out[0]) @ y), y]


_sylvester = _Sylvester("linalg.solve_sylvester")


@rule(linalg.solve_sylvester)
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    a, b, q = checked(False, a, b, q)
    require(is_square(a) and is_square(b) and q.shape[-2:] == (a.shape[-1], b.shape[-1]))
    return _sylvester(a, b, q)[0]


@rule(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    a, q = checked(True, a, q)
    require(is_square(a) and q.shape[-2:] == a.shape[-2:])
    return _sylvester(a, adjoint(a), q)[0]


class _MatrixFunction(Routine):
    def __init__(self, original: Any, may_turn_complex: bool) -> None:
        super().__init__(f"linalg.{original.__name__}")
        self.original, self.is_pure = original, not may_turn_complex

    def function(self, a: Any) -> Sequence[Any]:
        return (self.original(np.array(a)),)

    def slope(self, a: Array, direction: Array) -> Array:
        """The function of `[[a, d], [0, a]]` has the derivative along `d` in its corner."""
        a, direction = xp.broadcast_arrays(a, direction)
        # A long direction would cost the diagonal blocks their accuracy.
        length = xp.max(abs(stop_gradient(direction)), (-2, -1), keepdims=True)
        length = where(length > 0, length, 1)
        (whole,) = self(xp.block([[a, direction / length], [xp.zeros_like(a), a]]))
        return whole[..., : a.shape[-1], a.shape[-1] :] * length

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        # Conjugating first would move a negative eigenvalue to the other side of the branch cut.
        return [adjoint(self.slope(operands[0], adjoint(g[0])))]


class _SquareRoot(_MatrixFunction):
    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        return [*_sylvester(adjoint(out[0]), adjoint(out[0]), g[0])]


_exponential = _MatrixFunction(linalg.expm, may_turn_complex=False)
_logarithm = _MatrixFunction(linalg.logm, may_turn_complex=True)
_square_root = _SquareRoot(linalg.sqrtm, may_turn_complex=True)


def _square(a: ArrayLike) -> Array:
    (a,) = checked(False, a)
    require(is_square(a))
    return a


@rule(linalg.expm)
def expm(A: ArrayLike) -> Array:
    return _exponential(_square(A))[0]


@rule(linalg.sqrtm)
def sqrtm(A: ArrayLike) -> Array:
    return _square_root(_square(A))[0]


@rule(linalg.logm)
def logm(A: ArrayLike) -> Array:
    a = _square(A)
    require(a.dtype.char in "dD")
    return _logarithm(a)[0]


@rule(linalg.expm_frechet)
def expm_frechet(
    A: ArrayLike,
    E: ArrayLike,
    method: str | None = None,
    compute_expm: bool = True,
    check_finite: bool = True,
) -> Any:
    a, e = checked(check_finite, A, E)
    require(is_square(a) and a.shape == e.shape and a.dtype.char in "dD" and method in (None, "SPS"))
    slope = _exponential.slope(a, e)
    return (_exponential(checked(False, A)[0])[0], slope) if compute_expm else slope


class _Polar(Routine):
    """The unitary factor of a matrix that is not wide. Its rule holds at equal singular values too."""

    def run(self, a: Any) -> Sequence[Any]:
        u, _, vh = linalg.svd(a, full_matrices=False)
        return (u @ vh,)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        (u,), inside = out, adjoint(out[0]) @ g[0]
        p = adjoint(u) @ operands[0]
        for_a = u @ _sylvester(p, p, inside - adjoint(inside))[0]
        if u.shape[-2] > u.shape[-1]:
            for_a = for_a + adjoint(xp.linalg.solve(p, adjoint(g[0] - u @ inside)))
        return [for_a]


@rule(linalg.polar)
def polar(a: ArrayLike, side: str = "right") -> tuple[Array, Array]:
    (a,) = checked(True, a)
    require(a.ndim >= 2 and side in ("left", "right"))
    unitary = _Polar("linalg.polar")
    u = unitary(a)[0] if a.shape[-2] >= a.shape[-1] else adjoint(unitary(adjoint(a))[0])
    return u, adjoint(u) @ a if side == "right" else a @ adjoint(u)

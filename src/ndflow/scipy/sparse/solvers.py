"""`scipy.sparse.linalg`. The derivative of a solution is one more solution, with the adjoint matrix."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import linalg

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import active_interpreters
from ndflow.core.dtypes import INDEX, is_inexact
from ndflow.core.errors import NoGradientError
from ndflow.core.primitive import RESULT
from ndflow.numpy.lookalikes import adapted, is_followed, numbers_of, plain, without_rule
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import conjugated
from ndflow.scipy.registry import adapters, require, rule
from ndflow.scipy.routines import LinearMap, Routine
from ndflow.scipy.sparse.construction import as_sparse, sparse_rule
from ndflow.scipy.sparse.matrix import Sparse
from ndflow.scipy.sparse.storage import SparseMap


def _in_one_dtype(matrix: Any, b: Any) -> tuple[Any, Any]:
    require(type(matrix) is Sparse and matrix.shape[0] == matrix.shape[1])
    b = as_array(b)
    require(b.ndim in (1, 2) and len(b) == matrix.shape[0])
    dtype = np.result_type(
        matrix.dtype if is_inexact(matrix.dtype) else np.result_type(matrix.dtype, "f"), b.dtype
    )
    require(dtype.char in "fdFD")
    return matrix.astype(dtype, copy=False), convert(b, dtype)


def _applied(inverse: LinearMap, operands: Sequence[Array], b: Array) -> Array:
    (x,) = inverse(*operands, b if b.ndim == 2 else b[:, None])
    return x if b.ndim == 2 else x[:, 0]


class _Direct(SparseMap):
    """SuperLU. Its copies share the last factors, so that the adjoint and later solutions reuse them."""

    inverts = True

    def __init__(self, name: str, matrix: Sparse, is_one_solution: bool, **options: Any) -> None:
        super().__init__(name, matrix._layout, len(matrix._values))
        self.is_one_solution, self.options = is_one_solution, options
        self.last: list[Any] = [None]

    def factorised(self, data: Sequence[Any]) -> Any:
        factors = linalg.splu(self.layout.matrix(*data).tocsc(copy=True), **self.options)
        self.last[0] = ([x.copy() for x in data], factors)
        return factors

    def apply(self, *data: Any) -> Any:
        *matrix, b = data
        last, starts = self.last[0], self.is_one_solution and not self.is_adjoint
        is_known = last is not None and not starts and all(map(np.array_equal, matrix, last[0]))
        try:
            factors = last[1] if is_known else self.factorised(matrix)
        except RuntimeError:
            if not self.is_one_solution:
                raise
            warnings.warn("the matrix is singular", linalg.MatrixRankWarning, stacklevel=2)
            return np.full(b.shape, np.nan, b.dtype)
        return factors.solve(b, "H" if self.is_adjoint else "N")


def _spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    matrix, b = _in_one_dtype(as_sparse(A), b)
    x = _applied(_Direct("sparse.linalg.spsolve", matrix, True, permc_spec=permc_spec), matrix._arrays(), b)
    return x[:, 0] if x.shape[1:] == (1,) else x


class _Factorisation(Routine):
    """It has no results: it fills the solver's store, and raises for a singular matrix."""

    def __init__(self, solver: _Direct) -> None:
        super().__init__("sparse.linalg.splu")
        self.solver, self.ranks = solver, solver.layout.ranks

    def run(self, *data: Any) -> Sequence[Any]:
        self.solver.factorised(data)
        return ()

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return ()


class _Given(LinearMap):
    """Factors that SciPy has already made, and that nothing can change."""

    ranks = (0, 2)

    def __init__(self, factors: Any) -> None:
        super().__init__("sparse.linalg.SuperLU.solve")
        self.factors = factors

    def apply(self, unused: Any, b: Any) -> Any:
        return self.factors.solve(b, "H" if self.is_adjoint else "N")


class Factors:
    """What stands for a `SuperLU` object."""

    def __init__(
        self, inverse: LinearMap, operands: Sequence[Array], size: int, made: Callable[[], Any]
    ) -> None:
        self._inverse, self._operands, self._made, self.shape = inverse, operands, made, (size, size)

    @classmethod
    def of(cls, factors: Any) -> Factors:
        size = factors.shape[0]
        return cls(_Given(factors), [as_array(_dtype_of(factors).type(0))], size, lambda: factors)

    __class__ = property(lambda self: linalg.SuperLU)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if not is_followed((rhs, () if type(self._inverse) is _Given else self._operands)):
            return self._made().solve(plain(rhs), trans)
        b, dtype = as_array(rhs), self._operands[0].dtype
        if b.ndim not in (1, 2) or len(b) != self.shape[0] or trans not in ("N", "T", "H"):
            raise ValueError(
                f"solve needs {self.shape[0]} rows and 'N', 'T' or 'H', not {b.shape} and {trans!r}"
            )
        b = b.astype(dtype, casting="safe", copy=False)
        if trans == "T":
            return conjugated(_applied(self._inverse.flipped(), self._operands, conjugated(b)))
        return _applied(self._inverse if trans == "N" else self._inverse.flipped(), self._operands, b)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return without_rule(f"SuperLU.{name}", lambda *_: getattr(self._made(), name), self._operands, {})


def _dtype_of(factors: Any) -> Any:
    # An empty right side shows the dtype, at no cost.
    return factors.solve(np.empty((factors.shape[0], 0), np.float32)).dtype


@rule(linalg.splu)
def splu(A: Any, permc_spec: str | None = None, **options: Any) -> Factors:
    if not is_followed(A):
        return Factors.of(linalg.splu(plain(A), permc_spec, **options))
    matrix = as_sparse(adapted(A))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"splu needs a square matrix, not shape {matrix.shape}")
    matrix = matrix.astype(np.result_type(matrix.dtype, "f"), copy=False).copy()
    solver = _Direct("sparse.linalg.SuperLU.solve", matrix, False, permc_spec=permc_spec, **options)
    _Factorisation(solver)(*matrix._arrays())
    return Factors(
        solver,
        matrix._arrays(),
        matrix.shape[0],
        lambda: solver.factorised(list(map(numbers_of, matrix._arrays()))),
    )


@rule(linalg.factorized)
def factorized(A: Any) -> Callable[..., Any]:
    return splu(A).solve


class _Iterative(Routine):
    """Its operands are the right side, the first guess, the matrix, and any preconditioner."""

    def __init__(self, method: Any, maps: list[SparseMap], fixed: Any, options: dict[str, Any]) -> None:
        super().__init__(f"sparse.linalg.{method.__name__}")
        self.method, self.maps, self.fixed, self.options = method, maps, fixed, options
        self.ranks = (1, 1, *[rank for each in maps for rank in each.layout.ranks])
        self.is_derivative = False

    def run(self, b: Any, guess: Any, *data: Any) -> Sequence[Any]:
        count = len(self.maps[0].layout.ranks)
        matrix = self.maps[0].matrix(*data[:count]).tocsr()
        preconditioner = self.maps[1].matrix(*data[count:]) if self.maps[1:] else self.fixed
        x, info = self.method(matrix, b, guess, M=preconditioner, **self.options)
        if info and self.is_derivative:
            raise NoGradientError(
                f"{self.name} did not converge for its derivative. Raise maxiter, or use spsolve."
            )
        return np.array(x, b.dtype), np.int64(info)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[0], Spec((), INDEX)

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return (*range(2, len(wanted)), RESULT)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        # An iteration that stopped early has another derivative than the solution has.
        ensure(
            (out[1] == 0) | xp.all(g[0] == 0, -1),
            error=NoGradientError,
            message=f"{self.name} did not converge, so its result has no derivative. Raise maxiter.",
        )
        adjoint, first = copy.copy(self), self.maps[0]
        adjoint.maps, adjoint.is_derivative = [each.flipped() for each in self.maps], True
        # The gradient has a scale of its own, so only a relative tolerance means something.
        adjoint.options = self.options | {"atol": 0.0, "rtol": self.options.get("rtol", 1e-5) or 1e-8}
        adjoint.fixed = self.fixed if self.method is linalg.cg else None
        y = adjoint(g[0], xp.zeros_like(g[0]), *operands[2:])[0]
        pair, places = (-y[..., None], out[0][..., None]), operands[3 : 2 + len(first.layout.ranks)]
        for_values = first.stored(*pair[:: -1 if first.is_adjoint else 1], *places) if wanted[2] else None
        return [y, None, for_values, *[None] * (len(operands) - 3)]


def _iterate(method: Any, A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any) -> Any:
    require(options.keys() <= {"rtol", "atol", "maxiter", "restart"} and not isinstance(x0, str))
    require(not isinstance(A, linalg.LinearOperator))
    matrix, b = _in_one_dtype(as_sparse(A), b)
    require(b.size == len(b))
    b, is_fixed = b.reshape(-1), M is None or isinstance(M, linalg.LinearOperator)
    guess = xp.zeros_like(b) if x0 is None else as_array(x0, b.dtype).reshape(b.shape)
    matrices = [matrix] if is_fixed else [matrix, as_sparse(M)]
    require(matrices[-1].shape == matrix.shape)
    # What such an operator computes may change unseen between the calls of a compiled function.
    require(M is None or not is_fixed or all(each.takes_any_shape for each in active_interpreters()))
    maps = [SparseMap("sparse.matmul", each._layout, len(each._values)) for each in matrices]
    routine = _Iterative(method, maps, M if is_fixed else None, plain(options))
    return routine(b, guess, *[array for each in matrices for array in each._arrays()])


adapters[linalg.SuperLU] = Factors.of
sparse_rule(linalg.spsolve, _spsolve)
for _method in (linalg.cg, linalg.gmres, linalg.bicgstab):
    sparse_rule(_method, functools.partial(_iterate, _method))

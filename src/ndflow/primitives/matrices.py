"""What the primitives on stacks of matrices share: a base class, and the pieces that their rules use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape
from ndflow.core.dtypes import DType
from ndflow.core.primitive import Primitive
from ndflow.primitives.creation import convert, iota
from ndflow.primitives.pointwise import broadcast_shape, conjugated, where
from ndflow.primitives.reduction import reduce
from ndflow.primitives.views import index, part, swapped, with_row_rank

EPSILON = float(np.finfo(np.float64).eps)


def broadcast_stacks(operands: Sequence[Any], ranks: Sequence[int]) -> Shape:
    """The broadcast shape of the axes that precede the last `ranks` of each operand."""
    return broadcast_shape(*[x.shape[: x.ndim - rank] for x, rank in zip(operands, ranks, strict=True)])


def align_stacks(operands: Sequence[Array], batched: Sequence[bool], ranks: Sequence[int]) -> list[Array]:
    """Insert axes so that the batch axis precedes the leading axes of every operand."""
    triples = list(zip(operands, batched, ranks, strict=True))
    depth = max(x.ndim - has_rows - rank for x, has_rows, rank in triples)
    return [with_row_rank(x, depth + rank) if has_rows else x for x, has_rows, rank in triples]


class Stacked(Primitive):
    """It works on the last `ranks` axes of each operand, and the leading axes broadcast."""

    ranks: tuple[int, ...] = (2,)

    def ranks_of(self, operands: Sequence[Any]) -> Sequence[int]:
        return self.ranks

    def stack_shape(self, *operands: Any) -> Shape:
        return broadcast_stacks(operands, self.ranks_of(operands))

    def batch(self, size: int, operands: Any, batched: Any, /, **params: Any) -> Any:
        return self(*align_stacks(operands, batched, self.ranks_of(operands)), **params)


class Lapack(Stacked):
    """One of NumPy's LAPACK gufuncs, on float64 or complex128."""

    #: What it means when the loop signals an invalid operation, if that is an error.
    failure: str | None = None

    def loop(self, **params: Any) -> str:
        """NumPy's name for the gufunc."""
        return self.name

    def gufunc(self, params: dict[str, Any]) -> tuple[np.ufunc, Exception | None]:
        error = None if self.failure is None else np.linalg.LinAlgError(self.failure)
        return getattr(np.linalg._umath_linalg, self.loop(**params)), error

    def evaluate(self, *data: Any, **params: Any) -> Any:
        gufunc, error = self.gufunc(params)
        try:
            with np.errstate(all="ignore", invalid="ignore" if error is None else "raise"):
                result = gufunc(*data, order="C")
        except FloatingPointError:
            raise np.linalg.LinAlgError(self.failure) from None
        return (result,) if self.multiple and gufunc.nout == 1 else result


def adjoint(x: Array) -> Array:
    return swapped(conjugated(x))


def real(x: Array) -> Array:
    return part(x, imaginary=False) if x.dtype.kind == "c" else x


def imaginary(x: Array) -> Array:
    return part(x, imaginary=True)


def as_row(x: Array) -> Array:
    return index(x, key=(..., None, slice(None)))


def as_column(x: Array) -> Array:
    return index(x, key=(..., None))


def per_matrix(x: Array) -> Array:
    """One number for each matrix of a stack, ready to broadcast against it."""
    return index(x, key=(..., None, None))


def over_rows(x: Array, combine: np.ufunc = np.add) -> Array:
    """Each column reduced to one element, which leaves matrices of one row."""
    return reduce(x, combine=combine, axes=(x.ndim - 2,), keepdims=True)


def depth_below_diagonal(rows: int, columns: int) -> Array:
    return as_column(iota(size=rows)) - iota(size=columns)


def identity(size: int, dtype: DType) -> Array:
    return convert(depth_below_diagonal(size, size) == 0, dtype)


def hermitian_from_lower(x: Array) -> Array:
    """The Hermitian matrix that LAPACK sees when it reads only the lower triangle."""
    depth = depth_below_diagonal(*x.shape[-2:])
    return where(depth > 0, x, where(depth == 0, real(x), adjoint(x)))


def folded(g: Array, lower: bool = True) -> Array:
    """The gradient of the one triangle that is read, from that of the whole Hermitian matrix."""
    depth = depth_below_diagonal(*g.shape[-2:])
    return where(depth > 0 if lower else depth < 0, g + adjoint(g), where(depth == 0, real(g), 0))

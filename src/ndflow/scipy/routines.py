"""SciPy's own routines as host calls whose derivatives are written in primitives."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.primitive import RESULT
from ndflow.primitives.host import HostFunction, host_call
from ndflow.primitives.matrices import align_stacks, broadcast_stacks
from ndflow.primitives.pointwise import broadcast_shape
from ndflow.primitives.views import stretched


def rows_at(x: Array, rows: Array) -> Any:
    """The named rows of each matrix. The names may differ across the stack."""
    if rows.ndim == 1:
        return x[..., rows, :]
    stack = broadcast_shape(x.shape[:-2], rows.shape[:-1])
    x, rows = stretched(x, stack + x.shape[-2:]), stretched(rows, stack + rows.shape[-1:])
    indices: Any = rows[..., None]
    return np.take_along_axis(x, indices, -2)


class Routine(HostFunction):
    """A pure function of the last `ranks` axes of each operand. Their leading axes broadcast."""

    is_pure = True
    ranks: tuple[int, ...] = (2,)
    #: `run` itself takes operands with leading axes.
    takes_stacks = False

    def __init__(self, name: str) -> None:
        self.name = f"scipy.{name}"

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        return host_call(*operands, call=self)

    def run(self, *data: Any) -> Sequence[Any]:
        """The results, in fresh memory, for operands with no leading axes."""
        raise NotImplementedError

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        """The same for their specs."""
        return operands[:1]

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        cores = [Spec(x.shape[x.ndim - n :], x.dtype) for x, n in zip(operands, self.ranks, strict=True)]
        stack = broadcast_stacks(operands, self.ranks)
        return tuple([Spec((*stack, *each.shape), each.dtype) for each in self.specs(*cores)])

    def function(self, *data: Any) -> Sequence[Any]:
        if self.takes_stacks or tuple([x.ndim for x in data]) == self.ranks:
            return self.run(*data)
        stack = broadcast_stacks(data, self.ranks)
        whole = [
            np.broadcast_to(x, stack + x.shape[x.ndim - n :]) for x, n in zip(data, self.ranks, strict=True)
        ]
        results = [np.empty(*spec) for spec in self.infer(*data)]
        for at in np.ndindex(stack):
            for result, found in zip(results, self.run(*[x[at] for x in whole]), strict=True):
                result[at] = found
        return results

    def batch(self, size: int, operands: Any, batched: Any) -> tuple[Array, ...]:
        return self(*align_stacks(operands, batched, self.ranks))

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return (*range(len(wanted)), RESULT)


class Linear(Routine):
    """A linear function of an array's last `rank` axes, given with its adjoint, which is a composition.

    Both take leading axes too. `result` is the spec without them.
    """

    takes_stacks = True

    def __init__(
        self, name: str, rank: int, result: Spec, apply: Callable[[Any], Any], adjoint: Callable[[Any], Any]
    ) -> None:
        super().__init__(name)
        self.ranks, self._result, self._apply, self._adjoint = (rank,), result, apply, adjoint

    def run(self, *data: Any) -> Sequence[Any]:
        return (self._apply(*data),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return (self._result,)

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return ()

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        return [self._adjoint(g[0])]


class LinearMap(Routine):
    """A matrix, or its inverse, applied to the columns of the last operand.

    The first operand holds the matrix's values, and any between them say where those lie.
    """

    ranks: tuple[int, ...] = (2, 2)
    inverts = True
    #: It applies the conjugate transpose.
    is_adjoint = False

    def apply(self, *data: Any) -> Any:
        raise NotImplementedError

    def stored(self, p: Array, q: Array, *places: Array) -> Array:
        """Those elements of `p @ adjoint(q)` that the values stand for, laid out as they are."""
        raise NotImplementedError

    def flipped(self) -> Any:
        other = copy.copy(self)
        other.is_adjoint = not self.is_adjoint
        return other

    def run(self, *data: Any) -> Sequence[Any]:
        return (self.apply(*data),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[-1:]

    def function(self, *data: Any) -> Sequence[Any]:
        *matrix, b = data
        if b.ndim == 2 or not b.size or broadcast_stacks(matrix, self.ranks[:-1]):
            return super().function(*data)
        # Right sides that share a matrix go side by side, so that it is factorised once.
        beside = np.moveaxis(b, -2, 0)
        x = self.apply(*matrix, beside.reshape(len(beside), -1))
        return (np.ascontiguousarray(np.moveaxis(x.reshape(len(x), *beside.shape[1:]), 0, -2)),)

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        last = len(wanted) - 1
        return (*range(last), *([RESULT if self.inverts else last] if wanted[0] else []))

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        *matrix, b = operands
        gradients: list[Any] = [None] * len(operands)
        if self.inverts or wanted[-1]:
            (gradients[-1],) = self.flipped()(*matrix, g[0])
        if wanted[0]:
            p, q = (-gradients[-1], out[0]) if self.inverts else (g[0], b)
            gradients[0] = self.stored(*((q, p) if self.is_adjoint else (p, q)), *matrix[1:])
        return gradients

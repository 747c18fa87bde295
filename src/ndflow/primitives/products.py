"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import with_shortcut
from ndflow.core.primitive import Primitive
from ndflow.primitives.creation import POOLED_SIZE
from ndflow.primitives.pointwise import broadcast_shape, conjugated
from ndflow.primitives.views import aligned, reshaped, swapped
from ndflow.runtime._native import Decision, pooled


def _rows_together(x: Array) -> Array:
    """A stack of matrices as one tall matrix."""
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _is_transposed(matrix: Array | Spec) -> bool:
    return isinstance(matrix, Array) and matrix._backing is None and matrix._data.flags.fnc


class _Matmul(Primitive):
    """Stacks of matrices: both operands have two axes or more, and the leading ones broadcast."""

    def evaluate(self, a: Any, b: Any) -> Any:
        if a.dtype.kind == "f":
            left, right = a.shape, b.shape
            if left[-1] == 1 == right[-2]:
                return pooled(np.multiply, a, b, order="C")
            if len(left) == 2 == len(right) and left[0] * right[1] < POOLED_SIZE:
                return a @ b
        return pooled(np.matmul, a, b).astype(a.dtype, copy=False)

    def infer(self, a: Any, b: Any) -> Spec:
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"matmul: the inner sizes of shapes {a.shape} and {b.shape} differ")
        return Spec((*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)

    def batch(self, size: int, operands: Any, batched: Any) -> Array:
        a, b = operands
        # One large product is much faster than a stack of thin ones.
        if b.ndim == 2:
            return self._with_matrix(a, b)
        if a.ndim == 2 and b.shape[-1] == 1:
            return swapped(self._with_matrix(swapped(b), swapped(a)))
        return self(*aligned(operands, batched))

    def _with_matrix(self, stack: Array, matrix: Array) -> Array:
        return reshaped(self(_rows_together(stack), matrix), (*stack.shape[:-1], matrix.shape[-1]))

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (0,) * wanted[1] + (1,) * wanted[0]

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        a, b = operands
        if g.ndim == 2 and g.dtype.kind == "f":
            # A transposed operand gets a transposed gradient, which then lies as its storage does.
            for_a = for_b = None
            if wanted[0]:
                for_a = swapped(_times_transpose(b, g)) if _is_transposed(a) else _times_transpose(g, b)
            if wanted[1]:
                for_b = swapped(_transpose_times(g, a)) if _is_transposed(b) else _transpose_times(a, g)
            return [for_a, for_b]
        for_a = self(g, swapped(conjugated(b))) if wanted[0] else None
        if wanted[1] and b.ndim == 2 < a.ndim:
            a, g = _rows_together(a), _rows_together(g)
        return [for_a, self(swapped(conjugated(a)), g) if wanted[1] else None]


matmul = _Matmul("matmul")
matmul.decision = Decision(matmul, 2, 2)
_times_transpose = with_shortcut(lambda g, b: g @ b.T, lambda g, b: matmul(g, swapped(b)), 2)
_transpose_times = with_shortcut(lambda a, g: a.T @ g, lambda a, g: matmul(swapped(a), g), 2)

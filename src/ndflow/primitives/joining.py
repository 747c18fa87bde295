"""Concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.primitive import Primitive
from ndflow.primitives.views import all_batched, along, expanded
from ndflow.runtime._native import pooled


class _Concatenate(Primitive):
    def evaluate(self, *arrays: Any, axis: int) -> Any:
        return pooled(np.concatenate, arrays, axis)

    def infer(self, *arrays: Any, axis: int) -> Spec:
        first = arrays[0].shape
        for shape in (array.shape for array in arrays):
            if (
                len(shape) != len(first)
                or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]
            ):
                raise ValueError(f"arrays of shapes {first} and {shape} cannot be joined along axis {axis}")
        size = sum(array.shape[axis] for array in arrays)
        return Spec((*first[:axis], size, *first[axis + 1 :]), arrays[0].dtype)

    def batch(self, size: int, operands: Any, batched: Any, *, axis: int) -> Array:
        return self(*all_batched(size, operands, batched), axis=axis + 1)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return ()

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any, *, axis: int) -> list[Array | None]:
        gradients, start = [], 0
        for operand, is_wanted in zip(operands, wanted, strict=True):
            stop = start + operand.shape[axis]
            gradients.append(along(g, axis, slice(start, stop)) if is_wanted else None)
            start = stop
        return gradients


concatenate = _Concatenate("concatenate")


def stacked(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays of one shape and dtype, joined along a new (non-negative) axis."""
    return concatenate(*[expanded(array, (axis,)) for array in arrays], axis=axis)

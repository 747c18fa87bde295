"""The description of an array that a signature asks for."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndflow.core.dtypes import DType


@dataclass(frozen=True, init=False)
class TensorSpec:
    """A shape and a dtype. None is an unknown size or, in place of the shape, an unknown rank."""

    __module__ = "ndflow"

    shape: tuple[int | None, ...] | None
    dtype: DType
    name: str | None

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: Any = np.float32, name: str | None = None
    ) -> None:
        sizes = None
        if shape is not None:
            given = shape if isinstance(shape, Iterable) else (shape,)
            sizes = tuple(None if size is None else operator.index(size) for size in given)
            if any(size is not None and size < 0 for size in sizes):
                raise ValueError(f"shape {sizes} has a negative size; write None for an unknown one")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", np.dtype(getattr(dtype, "as_numpy_dtype", dtype)))
        object.__setattr__(self, "name", name)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype})"

    def is_compatible_with(self, other: Any) -> bool:
        """Whether an array, or another spec, has this dtype and agrees on every size that both know."""
        if other.dtype != self.dtype:
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            ours is None or theirs is None or ours == theirs
            for ours, theirs in zip(self.shape, other.shape, strict=True)
        )

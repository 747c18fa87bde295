"""Questions about dtypes, answered for bfloat16 too, which NumPy files under no numeric kind."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INDEX = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


@cache
def bfloat16() -> DType:
    import ml_dtypes  # on first use, as it is slow to import

    return np.dtype(ml_dtypes.bfloat16)


def kind(dtype: DType) -> str:
    """NumPy's letter for the kind of a dtype, with "f" for bfloat16."""
    letter = dtype.kind
    return "f" if letter == "V" and dtype.type.__name__ == "bfloat16" else letter


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or kind(dtype) == "f"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or kind(dtype) == "f"


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


_KERNEL_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}


@cache
def kernel_dtype(dtype: DType) -> str:
    """The name that kernels know a dtype by, or "" if they cannot compute in it."""
    return dtype.name if dtype.isnative and (dtype.kind in "iu" or dtype.name in _KERNEL_DTYPES) else ""

"""NumPy's own inner loops for pointwise operations, which C calls directly or shares among threads."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ndflow.core.dtypes import DType
from ndflow.runtime import _native


@cache
def inner_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> tuple[int, int] | None:
    """The C function, and its data, that serves exactly these input and output dtypes."""
    if any(dtype.kind == "V" for dtype in dtypes):
        return None
    for position, signature in enumerate(ufunc.types):
        if tuple(map(np.dtype, signature.replace("->", ""))) == dtypes:
            return _native.inner_loop(ufunc, position)
    return None


def _is_known(ufunc: np.ufunc) -> bool:
    # Another library's loops may report errors through Python, which needs the GIL.
    return ufunc is getattr(np, ufunc.__name__, None) or ufunc in (_native.zero_safe_multiply, _native.share)


def decision_for(ufunc: np.ufunc, primitive: Any = None) -> _native.Decision | None:
    """What C may do with float32 or float64 operands, if the ufunc takes and gives those unconverted."""
    if not _is_known(ufunc) or ufunc.nin > 2:
        return None
    signatures, wanted = ufunc.types, [f"{letter * ufunc.nin}->{letter}" for letter in "fd"]
    if wanted[0] not in signatures or wanted[1] not in signatures:
        return None
    # The loop of power takes shortcuts that depend on the steps that it is given.
    if ufunc is np.power:
        return _native.Decision(primitive, ufunc.nin, 0)
    return _native.Decision(primitive, ufunc.nin, 0, ufunc, *map(signatures.index, wanted))


@cache
def _float_loop(ufunc: np.ufunc, dtype: DType) -> tuple[tuple[int, int], DType] | None:
    if not _is_known(ufunc) or dtype not in (np.float32, np.float64) or ufunc is np.ldexp:
        return None
    dtypes = ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,))
    loop = inner_loop(ufunc, (dtype,) * ufunc.nin + dtypes[-1:])
    return None if loop is None else (loop, dtypes[-1])


def on_threads(ufunc: np.ufunc, data: tuple[Any, ...]) -> Any:
    """The result for contiguous float arrays of one shape, and scalars. None if NumPy should do it."""
    first = data[0] if data[0].ndim else data[-1]
    found = _float_loop(ufunc, first.dtype)
    if found is None or _native.get_threads() < 2:
        return None
    for each in data:
        if each.dtype != first.dtype or not (each.flags.c_contiguous and each.flags.aligned):
            return None
        if each.ndim and each.shape != first.shape:
            return None
    out = _native.pooled(np.empty, first.shape, found[1])
    troubles = _native.spread(*found[0], (*map(np.asarray, data), out))
    # NumPy computes again where it has something to report.
    is_reported = troubles and any(kind in troubles and how != "ignore" for kind, how in np.geterr().items())
    return None if is_reported else out

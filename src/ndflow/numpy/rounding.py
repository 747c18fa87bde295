"""Rounding, and the ufuncs that split a number into a whole part and the rest."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64
from ndflow.core.errors import NotComposable
from ndflow.numpy.arguments import ArrayLike, deliver
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.ufuncs import composed
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, copy, empty, layout_of
from ndflow.primitives.elementary import absolute, copysign, floor, fmod, ldexp, log2, remainder, rint, trunc
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import part
from ndflow.primitives.writing import write


def complex_from(real: Array, imaginary: Array) -> Array:
    """Joined without arithmetic, which would spread a NaN or an infinity from one part to the other."""
    joined = empty(real.shape, np.result_type(real.dtype, np.complex64), layout_of(real))
    write(part(joined, imaginary=False), real, combine=None)
    write(part(joined, imaginary=True), imaginary, combine=None)
    return joined


def _rounded(x: Array, decimals: int) -> Array:
    if x.dtype.kind == "c":
        parts = [_rounded(part(x, imaginary=which), decimals) for which in (False, True)]
        return scalar_if_single(complex_from(*parts))
    if x.dtype.kind in "iu":
        whole = copy(x) if decimals >= 0 else convert(_rounded(convert(x, FLOAT64), decimals), x.dtype)
        return scalar_if_single(whole)
    if not decimals:
        return rint(x)
    if x.dtype.kind != "f":
        raise NotComposable(f"NumPy has rules of its own for the decimals of {x.dtype}")
    scale = float(f"1e{abs(decimals)}")
    return rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale


@implements(np.round, np.around)
def round(a: ArrayLike, decimals: int = 0, out: Any = None) -> Array:
    """The nearest multiple of `10 ** -decimals`. Halves go to the even neighbour."""
    return deliver(_rounded(as_array(a), operator.index(decimals)), out)


@implements(np.fix)
def fix(x: ArrayLike, out: Any = None) -> Array:
    """The nearest whole number towards zero."""
    return deliver(trunc(x), out, stretch=True)


def _divmod(x: Array, y: Array) -> tuple[Array, Array]:
    return x // y, remainder(x, y)


def _modf(x: Array) -> tuple[Array, Array]:
    return fmod(where(np.isinf(x), copysign(0, x), x), 1), trunc(x)


def _frexp(x: Array) -> tuple[Array, Array]:
    is_regular = np.isfinite(x) & (x != 0)
    size = where(is_regular, absolute(x), 0.5)
    estimate = convert(floor(log2(size)), np.dtype(np.int32)) + 1
    # Beside a power of two the logarithm may round to the wrong side.
    scaled = ldexp(size, -estimate)
    exponent = estimate + convert(scaled >= 1, estimate.dtype) - convert(scaled < 0.5, estimate.dtype)
    return ldexp(x, -exponent), exponent


composed.update({np.divmod: _divmod, np.modf: _modf, np.frexp: _frexp})

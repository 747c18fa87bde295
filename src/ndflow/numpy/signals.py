"""The functions of signal processing: phase, sinc, the Bessel function I0, and windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64
from ndflow.core.errors import NotComposable
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, convert, full
from ndflow.primitives.elementary import absolute, arctan2, exp, sin, sqrt
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import part

# Each series has the terms that float64 needs up to (or, for the last, beyond) its limit.
_SINC_LIMIT = 0.25
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
_I0_LIMIT = 20.0
_I0_SERIES = [1 / math.factorial(k) ** 2 for k in range(36)]
_I0_ASYMPTOTIC = [math.prod(range(1, 2 * k, 2)) ** 2 / (math.factorial(k) * 8**k) for k in range(24)]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The direction of each number from the positive real axis, in radians or degrees."""
    x = as_array(z)
    phase = (
        arctan2(part(x, imaginary=True), part(x, imaginary=False)) if x.dtype.kind == "c" else arctan2(0, x)
    )
    return convert(phase * (180 / math.pi), phase.dtype) if deg else phase


@implements(np.sinc)
def sinc(x: ArrayLike) -> Array:
    """`sin(pi x) / (pi x)`, whose derivatives of every order are right at zero too."""
    phase = as_array(x) * math.pi
    is_small = absolute(phase) < _SINC_LIMIT
    near, far = where(is_small, phase, 0), where(is_small, 1, phase)
    return scalar_if_single(where(is_small, _polynomial(_SINC_SERIES, near * near), sin(far) / far))


@implements(np.i0)
def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order zero."""
    values = as_array(x)
    if values.dtype.kind == "c":
        raise TypeError("i0 takes real numbers")
    wide = convert(values, FLOAT64)
    is_large = absolute(wide) > _I0_LIMIT
    near, far = where(is_large, 0, wide), where(is_large, absolute(wide), _I0_LIMIT)
    # exp(far) overflows before the result does, so it is applied as two factors.
    root = exp(far / 2)
    asymptotic = root * (_polynomial(_I0_ASYMPTOTIC, 1 / far) / sqrt(2 * math.pi * far)) * root
    if HAS_NUMPY_2_6:  # 2.5 gives NaN
        asymptotic = where(far == math.inf, far, asymptotic)
    result = where(is_large, asymptotic, _polynomial(_I0_SERIES, near * near / 4))
    return convert(result, values.dtype if values.dtype.kind == "f" else FLOAT64)


def _require_float64(*parameters: Any) -> None:
    if np.result_type(FLOAT64, *[as_array(value).dtype for value in parameters]) != FLOAT64:
        raise NotComposable("a window has no composition for a parameter that is wider than float64")


def _window(original: Callable[[Any], Any], description: str) -> Callable[[int], Array]:
    def window(M: int) -> Array:
        _require_float64(M)
        return constant(value=original(int(M) if isinstance(M, Array) else M))

    window.__doc__ = f"The {description} window of `M` points."
    return implements(original)(window)


bartlett = _window(np.bartlett, "triangular")
blackman = _window(np.blackman, "Blackman")
hamming = _window(np.hamming, "Hamming")
hanning = _window(np.hanning, "Hann")


@implements(np.kaiser)
def kaiser(M: int, beta: ArrayLike) -> Array:
    """The Kaiser window of `M` points, which a larger `beta` makes narrower."""
    _require_float64(M, beta)
    count = int(M) if isinstance(M, Array) else M
    if count == 1:
        return full((1,), FLOAT64, 1)
    middle, shape = (count - 1) / 2, as_array(beta, FLOAT64)
    circle = constant(value=np.sqrt(1 - ((np.arange(count) - middle) / middle) ** 2))
    return i0(shape * circle) / i0(shape)

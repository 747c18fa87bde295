"""`scipy.special`. The derivatives of its ufuncs with one result are rows of `primitives/special.py`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import bind
from ndflow.core.dtypes import DType
from ndflow.numpy.arguments import ArrayLike, Axes
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.ufuncs import composed, ufunc_for
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, promoted
from ndflow.primitives.creation import convert, stop_gradient
from ndflow.primitives.pointwise import Partial, where, zero_safe_multiply
from ndflow.primitives.special import SpecialFunction, partials
from ndflow.scipy.operands import floating
from ndflow.scipy.registry import constant_rule, require, rule, stand_in
from ndflow.scipy.routines import Routine


class _OneResult(SpecialFunction):
    """One result of a ufunc that has several."""

    def __init__(self, ufunc: np.ufunc, position: int, partial: Partial) -> None:
        super().__init__(ufunc, partial, name=f"{ufunc.__name__}[{position}]")
        self._position = position

    def evaluate(self, *data: Any) -> Any:
        return self.ufunc(*data)[self._position]

    def result_dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]


def _all_results(ufunc: np.ufunc, *slopes: Partial) -> Callable[[Array], tuple[Array, ...]]:
    rows = [_OneResult(ufunc, position, slope) for position, slope in enumerate(slopes)]
    return lambda x: tuple(bind(row, (x,), {}) for row in rows)


for _ufunc, _slopes in {
    special.sici: (lambda x: xp.sinc(x / math.pi), lambda x: xp.cos(x) / x),
    special.fresnel: (lambda x: xp.sin(math.pi / 2 * x * x), lambda x: xp.cos(math.pi / 2 * x * x)),
    special.airy: (
        lambda x: special.airy(x)[1],
        lambda x: x * special.airy(x)[0],
        lambda x: special.airy(x)[3],
        lambda x: x * special.airy(x)[2],
    ),
}.items():
    composed[_ufunc] = _all_results(_ufunc, *_slopes)

for _ufunc in [getattr(special, name) for name in list(vars(special))]:
    if isinstance(_ufunc, np.ufunc) and (_ufunc.__name__ in partials(special) or _ufunc in composed):
        stand_in(_ufunc, ufunc_for(_ufunc))


def _peak(x: Array, axis: Axes) -> Array:
    """What to take from the exponents so that none overflows. The result does not depend on it."""
    peak = stop_gradient(xp.max(x, axis, keepdims=True))
    return where(xp.isfinite(peak), peak, 0)


@rule(special.logsumexp)
def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    operands = promoted(a) if b is None else xp.broadcast_arrays(*promoted(a, b))
    a, *weights = [xp.atleast_1d(floating(each)) for each in operands]
    require(a.size)
    with np.errstate(all="ignore"):
        if weights:
            peak = _peak(where(weights[0] == 0, -math.inf, a), axis)
            powers = xp.exp(a - peak)
            total = xp.sum(zero_safe_multiply(weights[0], powers), axis, keepdims=True)
            # A zero weight hides an infinity or a NaN only from a finite result.
            is_finite = xp.isfinite(total) & (total != 0)
            total = where(is_finite, total, xp.sum(weights[0] * powers, axis, keepdims=True))
            logarithm, sign = xp.log(abs(total) if return_sign else total), xp.sign(total)
        else:
            # The largest terms are ones. Kept apart, they do not round away the small ones.
            peak = _peak(a, axis)
            ones = convert(a == peak, a.dtype)
            excess = xp.sum(xp.exp(a - peak) - ones, axis, keepdims=True)
            excess = excess + (xp.sum(ones, axis, keepdims=True) - 1)
            logarithm, sign = xp.log1p(excess), xp.sign(excess + 1) if return_sign else None
        values = (logarithm + peak, sign)[: 1 + bool(return_sign)]
    values = tuple(each if keepdims else scalar_if_single(xp.squeeze(each, axis)) for each in values)
    return values if return_sign else values[0]


@rule(special.softmax)
def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = as_array(x)
    require(x.dtype.kind in "fi")
    weights = xp.exp(x - stop_gradient(xp.max(x, axis, keepdims=True)))
    return weights / xp.sum(weights, axis, keepdims=True)


@rule(special.log_softmax)
def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = as_array(x)
    require(x.dtype.kind in "fi")
    shifted = x - _peak(x, axis)
    with np.errstate(divide="ignore"):
        return shifted - xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))


@rule(special.softplus)
def softplus(x: ArrayLike) -> Array:
    return xp.logaddexp(0, x)


@rule(special.zeta)
def zeta(x: ArrayLike, q: ArrayLike = None) -> Array:
    require(q is not None)
    return special.zeta(*promoted(x, q))


@rule(special.polygamma)
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    if type(n) is int and n == 0:
        return xp.asarray(special.psi(floating(x)), np.float64)
    n, x = as_array(n), as_array(x)
    require(n.dtype.kind == "i")
    higher = (2.0 * (n % 2) - 1) * special.gamma(n + 1.0) * special.zeta(n + 1, x)
    return where(n == 0, special.psi(x), higher)


@rule(special.multigammaln)
def multigammaln(a: ArrayLike, d: int) -> Array:
    require(isinstance(d, (int, np.integer)) and d > 0)
    a, d = floating(a), int(d)
    ensure(~(a <= (d - 1) / 2), error=ValueError, message=f"multigammaln needs a > {(d - 1) / 2} for d = {d}")
    terms = special.gammaln(a[..., None] - xp.arange(d, dtype=a.dtype) / 2)
    return np.float64(d * (d - 1) / 4 * math.log(math.pi)) + xp.sum(terms, -1)


@rule(special.factorial)
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    n = as_array(n)
    require(not exact and n.dtype.kind in "fiu")
    return scalar_if_single(where(n < 0, 0, special.gamma(convert(n, np.dtype(float)) + 1)))


@rule(special.comb)
def comb(N: ArrayLike, k: ArrayLike, *, exact: bool = False) -> Array:
    require(not exact)
    N, k = as_array(N), as_array(k)
    return scalar_if_single(where((k <= N) & (k >= 0), special.binom(N, k), 0))


class _Harmonic(Routine):
    ranks, takes_stacks = (0, 0, 0, 0), True

    def run(self, *data: Any) -> Sequence[Any]:
        return (special.sph_harm_y(*data),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return (Spec((), np.dtype(complex)),)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        n, m, theta, phi = operands

        def neighbour(step: int) -> Array:
            """The slope in the polar angle is a difference of the two neighbouring orders."""
            weight = xp.sqrt(xp.maximum((n - step * m) * (n + step * m + 1), 0))
            return weight * xp.exp(-1j * step * phi) * self(n, m + step, theta, phi)[0]

        slopes = (neighbour(1) - neighbour(-1)) / 2 if wanted[2] else 0, 1j * m * out[0]
        return [None, None, *[xp.real(xp.conj(g[0]) * slope) for slope in slopes]]


@rule(special.sph_harm_y)
def sph_harm_y(n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike) -> Array:
    orders, angles = [as_array(n), as_array(m)], [as_array(theta), as_array(phi)]
    require(all(x.dtype.kind == "i" for x in orders) and all(x.dtype == float for x in angles))
    return _Harmonic("special.sph_harm_y")(*orders, *angles)[0]


constant_rule(special.bernoulli)

"""Derivatives for `scipy.special`. A row is made when its ufunc is first met, which imports nothing.

Each derivative is written in ufuncs that have rows, so all orders exist. A partial's arguments `x`, `y`, `z`
and `w` are the ufunc's inputs in order.
"""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.primitives import pointwise
from ndflow.primitives.elementary import absolute, exp, floor, hypot, log, log1p, maximum, minimum, sign, sin
from ndflow.primitives.pointwise import Partial, Pointwise, where, zero_safe_multiply

Partials = dict[str, tuple[Partial, ...]]

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_LOG_ROOT_TAU = math.log(math.tau) / 2
_ROOT_HALF = math.sqrt(0.5)
#: The compiler has code of its own for these, under the same names.
_ELEMENTARY = ("erf", "expit", "exp2", "expm1", "log1p")


class SpecialFunction(Pointwise):
    """One of SciPy's ufuncs."""

    def __init__(self, ufunc: np.ufunc, *partials: Partial, name: str | None = None) -> None:
        name = name or ufunc.__name__
        super().__init__(ufunc, *partials, name=f"ufunc {name}")
        self.op = name if name in _ELEMENTARY else f"scipy.{name}"

    def label(self, params: dict[str, Any]) -> str:
        return f"scipy.special.{self.ufunc.__name__.lstrip('_')}"


def _no_rule() -> Any:
    raise NotImplementedError


def _real(x: Array) -> Array:
    """For a derivative that holds on the real line only."""
    return _no_rule() if x.dtype.kind == "c" else x


def _error_functions(special: Any) -> Partials:
    return {
        "erf": (lambda x: _ERF_SLOPE * exp(-x * x),),
        "erfc": (lambda x: -_ERF_SLOPE * exp(-x * x),),
        "erfcx": (lambda out, x: 2 * x * out - _ERF_SLOPE,),
        "erfi": (lambda x: _ERF_SLOPE * exp(x * x),),
        "erfinv": (lambda out: exp(out * out) / _ERF_SLOPE,),
        "erfcinv": (lambda out: -exp(out * out) / _ERF_SLOPE,),
        "dawsn": (lambda out, x: 1 - 2 * x * out,),
        "wofz": (lambda out, x: 1j * _ERF_SLOPE - 2 * x * out,),
        "ndtr": (lambda x: exp(-0.5 * x * x - _LOG_ROOT_TAU),),
        "ndtri": (lambda out: exp(0.5 * out * out + _LOG_ROOT_TAU),),
        # These quotients of the density and its integral stay accurate far out in the tail.
        "log_ndtr": (lambda x: _ERF_SLOPE * _ROOT_HALF / special.erfcx(-_ROOT_HALF * x),),
        "ndtri_exp": (lambda out: special.erfcx(-_ROOT_HALF * out) / (_ERF_SLOPE * _ROOT_HALF),),
        "owens_t": (
            lambda x, y: -0.5 * exp(-0.5 * x * x - _LOG_ROOT_TAU) * special.erf(_ROOT_HALF * x * y),
            lambda x, y: exp(-0.5 * x * x * (1 + y * y)) / (math.tau * (1 + y * y)),
        ),
    }


def _gamma_functions(special: Any) -> Partials:
    psi = special.psi
    return {
        "gamma": (lambda out, x: out * psi(x),),
        "rgamma": (lambda out, x: -out * psi(x),),
        "gammaln": (lambda x: psi(x),),
        "gammasgn": (0,),
        "loggamma": (lambda x: psi(x),),
        "psi": (lambda x: special.zeta(x.dtype.type(2), _real(x)),),
        "_zeta": (_no_rule, lambda x, y: -x * special.zeta(x + 1, y)),
        "betaln": (lambda x, y: psi(x) - psi(x + y), lambda x, y: psi(y) - psi(x + y)),
        "beta": (
            lambda out, x, y: out * (psi(x) - psi(x + y)),
            lambda out, x, y: out * (psi(y) - psi(x + y)),
        ),
        "poch": (lambda out, x, y: out * (psi(x + y) - psi(x)), lambda out, x, y: out * psi(x + y)),
        "binom": (
            lambda out, x, y: out * (psi(x + 1) - psi(x - y + 1)),
            lambda out, x, y: out * (psi(x - y + 1) - psi(y + 1)),
        ),
    }


def _distribution_functions(special: Any) -> Partials:
    """Integrals of densities and their inverses, which have a rule in their last argument only."""

    def gamma(a: Array, x: Array) -> Array:
        return exp(special.xlogy(a - 1, x) - x - special.gammaln(a))

    def beta(a: Array, b: Array, x: Array) -> Array:
        return exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))

    def student(df: Array, t: Array) -> Array:
        density = special.poch(df / 2, 0.5) * exp(-(df + 1) / 2 * log1p(t * t / df)) / (math.pi * df) ** 0.5
        return where(df == math.inf, exp(-0.5 * t * t - _LOG_ROOT_TAU), density)

    def fisher(m: Array, n: Array, x: Array) -> Array:
        return beta(m / 2, n / 2, m * x / (m * x + n)) * m * n / (m * x + n) ** 2

    return {
        "gammainc": (_no_rule, lambda x, y: gamma(x, y)),
        "gammaincc": (_no_rule, lambda x, y: -gamma(x, y)),
        "gammaincinv": (_no_rule, lambda out, x: 1 / gamma(x, out)),
        "gammainccinv": (_no_rule, lambda out, x: -1 / gamma(x, out)),
        "betainc": (_no_rule, _no_rule, lambda x, y, z: beta(x, y, z)),
        "betaincc": (_no_rule, _no_rule, lambda x, y, z: -beta(x, y, z)),
        "betaincinv": (_no_rule, _no_rule, lambda out, x, y: 1 / beta(x, y, out)),
        "betainccinv": (_no_rule, _no_rule, lambda out, x, y: -1 / beta(x, y, out)),
        "chdtr": (_no_rule, lambda x, y: gamma(x / 2, y / 2) / 2),
        "chdtrc": (_no_rule, lambda x, y: -gamma(x / 2, y / 2) / 2),
        "chdtri": (_no_rule, lambda out, x: -2 / gamma(x / 2, out / 2)),
        "pdtr": (0, lambda x, y: -gamma(floor(x) + 1, y)),
        "pdtrc": (0, lambda x, y: gamma(floor(x) + 1, y)),
        "stdtr": (_no_rule, lambda x, y: student(x, y)),
        "stdtrit": (_no_rule, lambda out, x: 1 / student(x, out)),
        "fdtr": (_no_rule, _no_rule, lambda x, y, z: fisher(x, y, z)),
        "fdtrc": (_no_rule, _no_rule, lambda x, y, z: -fisher(x, y, z)),
        "fdtri": (_no_rule, _no_rule, lambda out, x, y: 1 / fisher(x, y, out)),
    }


def _bessel_functions(special: Any) -> Partials:
    """A function's slope is a mean of those of the neighbouring orders. The order itself has no rule."""

    def neighbours(function: Any, below: float, above: float) -> Partial:
        return lambda x, y: below * function(x - 1, y) + above * function(x + 1, y)

    def second(function: Any, x: Array) -> Array:
        return function(x.dtype.type(2), x)

    ive, kve = special.ive, special.kve
    waves = ("jv", "yv", "yn", "hankel1", "hankel2")
    return {
        **{name: (_no_rule, neighbours(getattr(special, name), 0.5, -0.5)) for name in waves},
        "iv": (_no_rule, neighbours(special.iv, 0.5, 0.5)),
        "kv": (_no_rule, neighbours(special.kv, -0.5, -0.5)),
        "kn": (_no_rule, neighbours(special.kn, -0.5, -0.5)),
        "ive": (_no_rule, lambda out, x, y: (ive(x - 1, y) + ive(x + 1, y)) / 2 - sign(_real(y)) * out),
        "kve": (_no_rule, lambda out, x, y: out - (kve(x - 1, y) + kve(x + 1, y)) / 2),
        "i0": (lambda x: special.i1(x),),
        "i1": (lambda x: (special.i0(x) + second(special.iv, x)) / 2,),
        "i0e": (lambda out, x: special.i1e(x) - sign(x) * out,),
        "i1e": (lambda out, x: (special.i0e(x) + second(ive, x)) / 2 - sign(x) * out,),
        "j0": (lambda x: -special.j1(x),),
        "j1": (lambda x: (special.j0(x) - second(special.jv, x)) / 2,),
        "y0": (lambda x: -special.y1(x),),
        "y1": (lambda out, x: special.y0(x) - out / x,),
        "k0": (lambda x: -special.k1(x),),
        "k1": (lambda out, x: -special.k0(x) - out / x,),
        "k0e": (lambda out, x: out - special.k1e(x),),
        "k1e": (lambda out, x: out - special.k0e(x) - out / x,),
    }


def _integrals_and_series(special: Any) -> Partials:
    hyp1f1, hyp2f1 = special.hyp1f1, special.hyp2f1
    return {
        "exp1": (lambda x: -exp(-x) / x,),
        "expi": (lambda x: exp(x) / x,),
        "expn": (_no_rule, lambda out, x, y: where(x >= 1, -special.expn(x - 1, y), -out * (1 + 1 / y))),
        "spence": (lambda x: -1 / special.exprel(log(_real(x))),),
        "hyp0f1": (_no_rule, lambda x, y: special.hyp0f1(x + 1, y) / x),
        "hyp1f1": (_no_rule, _no_rule, lambda x, y, z: zero_safe_multiply(x / y, hyp1f1(x + 1, y + 1, z))),
        "hyperu": (_no_rule, _no_rule, lambda x, y, z: -x * special.hyperu(x + 1, y + 1, z)),
        "hyp2f1": (
            *(_no_rule,) * 3,
            lambda x, y, z, w: zero_safe_multiply(x * y / z, hyp2f1(x + 1, y + 1, z + 1, w)),
        ),
        "ellipk": (lambda x: math.pi / 8 * hyp2f1(1.5, 1.5, 2.0, x),),
        "ellipe": (lambda x: -math.pi / 8 * hyp2f1(0.5, 1.5, 2.0, x),),
        "wrightomega": (lambda out: out / (1 + out),),
    }


def _elementary_functions(special: Any) -> Partials:
    def exprel_slope(x: Array) -> Array:
        # SciPy's series does not end for a huge argument, and at this one it has long overflowed.
        return special.hyp1f1(2.0, 3.0, minimum(x, 800)) / 2

    def in_lambda(logarithm: Array, power: Array) -> Array:
        """The slope of the Box-Cox transform in its power, without cancellation where that is near zero."""
        slope = logarithm * logarithm * exprel_slope(power * logarithm)
        return where(power * logarithm == -math.inf, 1 / (power * power), slope)

    return {
        "expit": (lambda out, x: out * special.expit(-x),),
        "log_expit": (lambda x: special.expit(-x),),
        "logit": (lambda x: 1 / (x * (1 - x)),),
        "log1p": (lambda x: 1 / (1 + x),),
        "expm1": (lambda x: exp(x),),
        "exp2": (lambda out: out * math.log(2),),
        "exp10": (lambda out: out * math.log(10),),
        "exprel": (lambda x: exprel_slope(x),),
        "cosm1": (lambda x: -sin(x),),
        "cbrt": (lambda out: 1 / (3 * out * out),),
        "xlogy": (lambda y: log(y), lambda x, y: zero_safe_multiply(x, 1 / y)),
        "xlog1py": (lambda y: log1p(y), lambda x, y: zero_safe_multiply(x, 1 / (1 + y))),
        "entr": (lambda x: -1 - log(x),),
        "rel_entr": (lambda x, y: log(x / y) + 1, lambda x, y: zero_safe_multiply(-x, 1 / y)),
        "kl_div": (lambda x, y: log(x / y), lambda x, y: 1 - zero_safe_multiply(x, 1 / y)),
        "huber": (lambda x, y: maximum(absolute(y) - x, 0), lambda x, y: minimum(maximum(y, -x), x)),
        "pseudo_huber": (
            lambda out, x, y: 2 * out / x - y * y / hypot(x, y),
            lambda x, y: x * y / hypot(x, y),
        ),
        "boxcox": (lambda x, y: x ** (y - 1), lambda x, y: in_lambda(log(x), y)),
        "boxcox1p": (lambda x, y: exp((y - 1) * log1p(x)), lambda x, y: in_lambda(log1p(x), y)),
        "inv_boxcox": (
            lambda out, y: out ** (1 - y),
            lambda out, y: -(out ** (1 - y)) * in_lambda(log(out), y),
        ),
        "inv_boxcox1p": (
            lambda out, y: (1 + out) ** (1 - y),
            lambda out, y: -((1 + out) ** (1 - y)) * in_lambda(log1p(out), y),
        ),
    }


@functools.cache
def partials(special: Any) -> Partials:
    """For the module `scipy.special`, by each ufunc's own name."""
    return {
        **_error_functions(special),
        **_gamma_functions(special),
        **_distribution_functions(special),
        **_bessel_functions(special),
        **_integrals_and_series(special),
        **_elementary_functions(special),
    }


def _row_for(ufunc: np.ufunc) -> Pointwise | None:
    special, name = sys.modules.get("scipy.special"), ufunc.__name__
    homes = (special, sys.modules.get("scipy.special._ufuncs"))
    if not any(getattr(home, name, None) is ufunc for home in homes):
        return None
    return SpecialFunction(ufunc, *partials(special).get(name, ()))


pointwise.row_makers.append(_row_for)

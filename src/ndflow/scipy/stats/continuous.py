"""The table of continuous distributions, in their standard forms."""

from __future__ import annotations

import math
from math import inf, pi
from typing import Any

from scipy import special

from ndflow.core.array import Array
from ndflow.numpy import (
    absolute,
    arctan,
    arctan2,
    cos,
    exp,
    expm1,
    hypot,
    isfinite,
    log,
    log1p,
    logaddexp,
    sin,
    sqrt,
    tan,
)
from ndflow.primitives.pointwise import where
from ndflow.scipy.stats.univariate import Family, Formula

_LOG_2, _LOG_PI, _LOG_ROOT_TAU = math.log(2), math.log(pi), math.log(math.tau) / 2
_ROOT_2 = math.sqrt(2)
_MIRRORED = {"cdf": "sf", "logcdf": "logsf", "ppf": "isf"}
_MIRRORED |= {other: name for name, other in _MIRRORED.items()} | {"logpdf": "logpdf"}


def _mirrored(**formulas: Formula) -> dict[str, Any]:
    """The formulas that these give for the negative of the variable."""

    def mirror(name: str, formula: Formula) -> Formula:
        if name in ("ppf", "isf"):
            return lambda q, *shapes: -formula(q, *shapes)
        return lambda x, *shapes: formula(-x, *shapes)

    return {_MIRRORED[name]: mirror(name, formula) for name, formula in formulas.items()}


def _symmetric(**formulas: Formula) -> dict[str, Any]:
    return _mirrored(**formulas) | formulas


def _by_hazard(total: Formula, inverse: Formula) -> dict[str, Any]:
    """The formulas of a distribution whose survival function is `exp(-total(x))`."""
    return {
        "cdf": lambda x, *shapes: -expm1(-total(x, *shapes)),
        "sf": lambda x, *shapes: exp(-total(x, *shapes)),
        "logsf": lambda x, *shapes: -total(x, *shapes),
        "ppf": lambda q, *shapes: inverse(-log1p(-q), *shapes),
        "isf": lambda q, *shapes: inverse(-log(q), *shapes),
    }


def _normal(x: Array) -> Array:
    return -0.5 * (x * x) - _LOG_ROOT_TAU


def _gamma(x: Array, a: Array) -> Array:
    return special.xlogy(a - 1, x) - x - special.gammaln(a)


def _student(x: Array, df: Array) -> Array:
    constant = log(special.poch(df / 2, 0.5)) - (log(df) + _LOG_PI) / 2
    return where(df == inf, _normal(x), constant - (df + 1) / 2 * log1p(x * x / df))


def _fisher(x: Array, m: Array, n: Array) -> Array:
    constant = m / 2 * log(m / n) - special.betaln(m / 2, n / 2)
    return constant + special.xlogy(m / 2 - 1, x) - (m + n) / 2 * log1p(m / n * x)


def _cauchy_quantile(q: Array) -> Array:
    return where(absolute(q - 0.5) < 0.25, tan(pi * (q - 0.5)), -1 / tan(pi * where(q < 0.5, q, q - 1)))


def _generalised_normal(x: Array, beta: Array) -> Array:
    return log(beta / 2) - special.gammaln(1 / beta) - absolute(x) ** beta


def _generalised_normal_cdf(x: Array, beta: Array) -> Array:
    tail = special.gammaincc(1 / beta, absolute(x) ** beta) / 2
    # The tangent at zero has the slope that the absolute value would lose.
    return where(x == 0, 0.5 + x * exp(_generalised_normal(x, beta)), where(x < 0, tail, 1 - tail))


def _log_mass(a: Array, b: Array) -> Array:
    """Of the standard normal between two bounds. It is taken in the left tail, where it does not cancel."""
    lower, upper = special.log_ndtr(where(a > 0, -b, a)), special.log_ndtr(where(a > 0, -a, b))
    return upper + log(-expm1(lower - upper))


def _truncated_quantile(log_q: Array, log_rest: Array, a: Array, b: Array) -> Array:
    start, share = where(a < 0, a, -b), where(a < 0, log_q, log_rest)
    found = special.ndtri_exp(logaddexp(special.log_ndtr(start), share + _log_mass(a, b)))
    return where(a < 0, found, -found)


Family("norm", **_symmetric(logpdf=_normal, cdf=special.ndtr, logcdf=special.log_ndtr, ppf=special.ndtri))
Family(
    "halfnorm",
    logpdf=lambda x: _normal(x) + _LOG_2,
    cdf=lambda x: special.erf(x / _ROOT_2),
    sf=lambda x: special.erfc(x / _ROOT_2),
    ppf=lambda q: _ROOT_2 * special.erfinv(q),
    isf=lambda q: -special.ndtri(q / 2),
)
Family(
    "lognorm",
    is_open=True,
    logpdf=lambda x, s: _normal(log(x) / s) - log(x) - log(s),
    cdf=lambda x, s: special.ndtr(log(x) / s),
    sf=lambda x, s: special.ndtr(-log(x) / s),
    logcdf=lambda x, s: special.log_ndtr(log(x) / s),
    logsf=lambda x, s: special.log_ndtr(-log(x) / s),
    ppf=lambda q, s: exp(s * special.ndtri(q)),
    isf=lambda q, s: exp(-s * special.ndtri(q)),
)
Family(
    "truncnorm",
    valid=lambda a, b: a < b,
    support=lambda a, b: (a, b),
    logpdf=lambda x, a, b: _normal(x) - _log_mass(a, b),
    cdf=lambda x, a, b: exp(_log_mass(a, x) - _log_mass(a, b)),
    sf=lambda x, a, b: exp(_log_mass(x, b) - _log_mass(a, b)),
    logcdf=lambda x, a, b: _log_mass(a, x) - _log_mass(a, b),
    logsf=lambda x, a, b: _log_mass(x, b) - _log_mass(a, b),
    ppf=lambda q, a, b: _truncated_quantile(log(q), log1p(-q), a, b),
    isf=lambda q, a, b: _truncated_quantile(log1p(-q), log(q), a, b),
)
Family(
    "skewnorm",
    valid=isfinite,
    logpdf=lambda x, a: _LOG_2 + _normal(x) + special.log_ndtr(where(isfinite(x) | (a != 0), a * x, 0)),
)
Family(
    "gennorm",
    **_symmetric(logpdf=_generalised_normal, cdf=_generalised_normal_cdf),
)
Family(
    "t",
    **_symmetric(
        logpdf=_student, cdf=lambda x, df: special.stdtr(df, x), ppf=lambda q, df: special.stdtrit(df, q)
    ),
)
Family(
    "cauchy",
    **_symmetric(
        logpdf=lambda x: -_LOG_PI - 2 * log(hypot(1, x)),
        cdf=lambda x: arctan2(1, -x) / pi,
        ppf=_cauchy_quantile,
    ),
)
Family(
    "halfcauchy",
    logpdf=lambda x: _LOG_2 - _LOG_PI - log1p(x * x),
    cdf=lambda x: 2 / pi * arctan(x),
    sf=lambda x: 2 / pi * arctan2(1, x),
    ppf=lambda q: tan(pi / 2 * q),
    isf=lambda q: 1 / tan(pi / 2 * q),
)
Family(
    "laplace",
    **_symmetric(
        logpdf=lambda x: -absolute(x) - _LOG_2,
        cdf=lambda x: where(x > 0, 1 - exp(-x) / 2, exp(x) / 2),
        ppf=lambda q: where(q > 0.5, -log(2 - 2 * q), log(2 * q)),
    ),
)
Family(
    "logistic",
    **_symmetric(
        logpdf=lambda x: special.log_expit(x) + special.log_expit(-x),
        cdf=special.expit,
        logcdf=special.log_expit,
        ppf=special.logit,
    ),
)
Family(
    "uniform",
    logpdf=lambda x: 0 * x,
    cdf=lambda x: x,
    sf=lambda x: 1 - x,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
)

_GUMBEL = {"logpdf": lambda x: x - exp(x), **_by_hazard(exp, log)}
Family("gumbel_l", **_GUMBEL)
Family("gumbel_r", **_mirrored(**_GUMBEL))
Family("expon", logpdf=lambda x: -x, **_by_hazard(lambda x: x, lambda h: h))
Family(
    "rayleigh",
    is_open=True,
    logpdf=lambda x: log(x) - x * x / 2,
    **_by_hazard(lambda x: x * x / 2, lambda h: sqrt(2 * h)),
)
Family(
    "weibull_min",
    logpdf=lambda x, c: log(c) + special.xlogy(c - 1, x) - x**c,
    **_by_hazard(lambda x, c: x**c, lambda h, c: h ** (1 / c)),
)
Family(
    "pareto",
    logpdf=lambda x, b: log(b) - (b + 1) * log(x),
    **_by_hazard(lambda x, b: b * log(x), lambda h, b: exp(h / b)),
)
Family(
    "lomax",
    logpdf=lambda x, c: log(c) - (c + 1) * log1p(x),
    **_by_hazard(lambda x, c: c * log1p(x), lambda h, c: expm1(h / c)),
)

Family(
    "gamma",
    logpdf=_gamma,
    cdf=lambda x, a: special.gammainc(a, x),
    sf=lambda x, a: special.gammaincc(a, x),
    ppf=lambda q, a: special.gammaincinv(a, q),
    isf=lambda q, a: special.gammainccinv(a, q),
)
Family(
    "invgamma",
    is_open=True,
    logpdf=lambda x, a: -(a + 1) * log(x) - 1 / x - special.gammaln(a),
    cdf=lambda x, a: special.gammaincc(a, 1 / x),
    sf=lambda x, a: special.gammainc(a, 1 / x),
    ppf=lambda q, a: 1 / special.gammainccinv(a, q),
    isf=lambda q, a: 1 / special.gammaincinv(a, q),
)
Family(
    "chi2",
    logpdf=lambda x, df: _gamma(x / 2, df / 2) - _LOG_2,
    cdf=lambda x, df: special.chdtr(df, x),
    sf=lambda x, df: special.chdtrc(df, x),
    ppf=lambda q, df: 2 * special.gammaincinv(df / 2, q),
    isf=lambda q, df: special.chdtri(df, q),
)
Family(
    "beta",
    logpdf=lambda x, a, b: special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b),
    cdf=lambda x, a, b: special.betainc(a, b, x),
    sf=lambda x, a, b: special.betaincc(a, b, x),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    isf=lambda q, a, b: special.betainccinv(a, b, q),
)
Family(
    "f",
    logpdf=_fisher,
    cdf=lambda x, m, n: special.fdtr(m, n, x),
    sf=lambda x, m, n: special.fdtrc(m, n, x),
    ppf=lambda q, m, n: special.fdtri(m, n, q),
    isf=lambda q, m, n: special.fdtri(m, n, 1 - q),
)
Family(
    "invgauss", is_open=True, logpdf=lambda x, mu: -_LOG_ROOT_TAU - 1.5 * log(x) - (x / mu - 1) ** 2 / (2 * x)
)

Family(
    "vonmises",
    valid=lambda kappa: kappa >= 0,
    # The last term is zero, and its slope at zero makes up for the kink of i0e.
    logpdf=lambda x, kappa: (
        -2 * kappa * sin(x / 2) ** 2 - log(math.tau * special.i0e(kappa)) + (kappa - absolute(kappa))
    ),
)
Family(
    "wrapcauchy",
    valid=lambda c: (c > 0) & (c < 1),
    logpdf=lambda x, c: log((1 - c * c) / (math.tau * (1 + c * c - 2 * c * cos(x)))),
)

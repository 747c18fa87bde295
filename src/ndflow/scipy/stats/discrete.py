"""The table of discrete distributions. Their formulas are given whole numbers."""

from __future__ import annotations

from typing import Any

from scipy import special

from ndflow.core.array import Array
from ndflow.numpy import exp, expm1, floor, log, log1p
from ndflow.primitives.pointwise import where
from ndflow.scipy.stats.univariate import Family


def _is_probability(p: Array) -> Any:
    return (p >= 0) & (p <= 1)


def _is_count(n: Array) -> Any:
    return (n >= 0) & (floor(n) == n)


def _log_choices(n: Array, k: Array) -> Array:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


Family(
    "poisson",
    valid=lambda mu: mu >= 0,
    logpmf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
    cdf=special.pdtr,
    sf=special.pdtrc,
)
Family(
    "bernoulli",
    valid=_is_probability,
    pmf=lambda k, p: where(k == 1, p, 1 - p),
    logpmf=lambda k, p: where(k == 1, log(p), log1p(-p)),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
    ppf=lambda q, p: where(q > 1 - p, 1.0, 0.0),
)
Family(
    "binom",
    valid=lambda n, p: _is_count(n) & _is_probability(p),
    support=lambda n, p: (0, n),
    logpmf=lambda k, n, p: _log_choices(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
    cdf=lambda k, n, p: special.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1, n - k, p),
)
Family(
    "nbinom",
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=lambda k, n, p: (
        special.gammaln(n + k)
        - special.gammaln(k + 1)
        + special.xlog1py(k, -p)
        + (n * log(p) - special.gammaln(n))
    ),
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1, p),
)
Family(
    "geom",
    valid=lambda p: (p > 0) & (p <= 1),
    logpmf=lambda k, p: special.xlog1py(k - 1, -p) + log(p),
    cdf=lambda k, p: -expm1(k * log1p(-p)),
    sf=lambda k, p: exp(k * log1p(-p)),
    logsf=lambda k, p: k * log1p(-p),
)
Family(
    "betabinom",
    valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    support=lambda n, a, b: (0, n),
    logpmf=lambda k, n, a, b: _log_choices(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b),
)

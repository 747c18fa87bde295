"""The multivariate normal, Dirichlet and multinomial distributions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.reductions import scalar_if_single
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant
from ndflow.primitives.pointwise import where
from ndflow.scipy.linalg.triangular import solved
from ndflow.scipy.objects import Facade, present
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import adapters, require
from ndflow.scipy.stats.distributions import Distribution, frozen

#: SciPy takes a covariance for singular when its eigenvalues are further apart than this.
_LEAST_RATIO = 1e6 * float(np.finfo(np.float64).eps)

#: The classes of the frozen distributions, which have no public names.
_NORMAL = type(stats.multivariate_normal())
_DIRICHLET = type(stats.dirichlet([1, 1]))
_MULTINOMIAL = type(stats.multinomial(1, [1.0]))


def _with_density(logarithm: Callable[..., Array], name: str = "pdf") -> dict[str, Callable[..., Array]]:
    @functools.wraps(logarithm)
    def density(*args: Any, **kwargs: Any) -> Array:
        return xp.exp(logarithm(*args, **kwargs))

    return {f"log{name}": logarithm, name: density}


class _Normal:
    """A mean, and a covariance in the form of a function that whitens rows."""

    _log_determinant: Any

    def __init__(self, mean: ArrayLike, cov: Any) -> None:
        if isinstance(cov, stats.Covariance):
            size = cov.shape[-1]
            require(len(cov.shape) == 2 and cov.rank == size)
            matrix = constant(value=np.array(cov.whiten(np.eye(size)), np.float64))
            self._whiten, self._log_determinant = lambda rows: rows @ matrix, float(cov.log_pdet)
        else:
            cov = doubles(1.0 if cov is None else cov)
            size = doubles(mean).size if mean is not None else len(cov) if cov.ndim == 2 else 1
            require(size and cov.shape in ((), (size,), (size, size)))
            self._factorise(cov, size)
        self.mean = xp.zeros(size) if mean is None else xp.atleast_1d(doubles(mean))
        require(self.mean.shape == (size,))

    def _factorise(self, cov: Array, size: int) -> None:
        ensure(xp.isfinite(cov), error=ValueError, message="the covariance holds NaN or infinity")
        if cov.ndim == 2:
            factor, variances = xp.linalg.cholesky(cov), xp.diagonal(cov)
            pivots = xp.diagonal(factor) ** 2
            self._whiten = lambda rows: solved(factor, rows.T, lower=True).T
        else:
            pivots = variances = xp.broadcast_to(cov, (size,))
            self._whiten = lambda rows: rows / xp.sqrt(cov)
        # The pivots lie between the extreme eigenvalues, so this refuses nothing that SciPy takes.
        is_regular = pivots > _LEAST_RATIO * xp.max(variances)
        ensure(is_regular, error=np.linalg.LinAlgError, message="the covariance is not positive definite")
        self._log_determinant = xp.sum(xp.log(pivots))

    def logpdf(self, x: ArrayLike) -> Array:
        x, size = doubles(x), len(self.mean)
        offsets = (x[:, None] if x.ndim == 1 == size else x) - self.mean
        require(offsets.shape[-1] == size and offsets.size)
        distances = xp.sum(xp.square(self._whiten(offsets.reshape(-1, size))), 1).reshape(offsets.shape[:-1])
        return scalar_if_single(
            xp.squeeze(-0.5 * (distances + (size * math.log(math.tau) + self._log_determinant)))
        )


def _normal_logpdf(x: ArrayLike, mean: ArrayLike = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    require(not allow_singular)
    return _Normal(mean, cov).logpdf(x)


def _freeze_normal(
    mean: ArrayLike = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
) -> Any:
    make = functools.partial(stats.multivariate_normal, mean, cov, allow_singular, seed)
    if allow_singular:
        return frozen(_NORMAL, make, _normal_rules, lambda: ((mean, cov, True), {}))
    normal = _Normal(mean, cov)
    known = {"cov": cov} if isinstance(cov, Array) and cov.ndim == 2 else {}
    return Facade(
        _NORMAL, make, **_with_density(normal.logpdf), mean=normal.mean, dim=len(normal.mean), **known
    )


def _dirichlet_logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    x, alpha = doubles(x), doubles(alpha)
    require(alpha.ndim == 1 and x.ndim in (1, 2) and x.size and len(alpha) - len(x) in (0, 1))
    if len(x) < len(alpha):
        x = xp.concatenate([x, 1 - xp.sum(x, 0, keepdims=True)])
    powers = (alpha if x.ndim == 1 else alpha[:, None]) - 1
    ensure(~(alpha <= 0), error=ValueError, message="the parameters of a Dirichlet distribution are positive")
    is_outside = (x < 0) | (x > 1) | ((x == 0) & (powers < 0)) | (abs(xp.sum(x, 0) - 1) > 1e-9)
    message = "x lies outside the simplex, or has a zero whose parameter is below 1"
    ensure(~is_outside, error=ValueError, message=message)
    normaliser = special.gammaln(xp.sum(alpha)) - xp.sum(special.gammaln(alpha))
    return scalar_if_single(xp.squeeze(xp.sum(special.xlogy(powers, x), 0) + normaliser))


def _freeze_dirichlet(alpha: ArrayLike, seed: Any = None) -> Facade:
    return frozen(
        _DIRICHLET, functools.partial(stats.dirichlet, alpha, seed), _dirichlet_rules, lambda: ((alpha,), {})
    )


def _multinomial_logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    tolerance = 10 * float(np.finfo(np.result_type(as_array(p).dtype, np.float32)).eps)
    x, n, p = doubles(x), xp.trunc(doubles(n)), doubles(p)
    require(x.ndim and p.ndim and x.shape[-1] == p.shape[-1] > 0)
    with np.errstate(all="ignore"):
        is_invalid = (n < 0) | (abs(1 - xp.sum(p, -1)) > tolerance) | xp.any((p < 0) | (p > 1), -1)
        result = special.gammaln(n + 1) + xp.sum(special.xlogy(x, p) - special.gammaln(x + 1), -1)
        is_possible = xp.all((x >= 0) & (xp.floor(x) == x), -1) & (xp.sum(x, -1) == n)
        return scalar_if_single(where(is_invalid, math.nan, where(is_possible, result, -math.inf)))


def _freeze_multinomial(n: ArrayLike, p: ArrayLike, seed: Any = None) -> Facade:
    return frozen(
        _MULTINOMIAL,
        functools.partial(stats.multinomial, n, p, seed),
        _multinomial_rules,
        lambda: ((n, p), {}),
    )


def _declare(name: str, bodies: dict[str, Any], freeze: Any, cls: type, *attributes: str) -> dict[str, Any]:
    """`attributes` name the parameters in a frozen distribution of SciPy's, whose class is `cls`."""
    distribution = Distribution(name, getattr(stats, name), bodies, freeze)
    rules = {method: getattr(distribution, method) for method in bodies}

    def adapted(real: Any) -> Facade:
        def parameters() -> Any:
            return tuple([getattr(real, each) for each in attributes]), {}

        return frozen(cls, lambda: real, rules, lambda: present(f"stats.{name}", parameters))

    adapters[cls] = adapted
    return rules


_normal_rules = _declare(
    "multivariate_normal",
    _with_density(_normal_logpdf),
    _freeze_normal,
    _NORMAL,
    "mean",
    "cov_object",
)
_dirichlet_rules = _declare(
    "dirichlet", _with_density(_dirichlet_logpdf), _freeze_dirichlet, _DIRICHLET, "alpha"
)
_multinomial_rules = _declare(
    "multinomial",
    _with_density(_multinomial_logpmf, "pmf"),
    _freeze_multinomial,
    _MULTINOMIAL,
    "n",
    "p",
)

"""NumPy's distributions, composed from six kinds of noise that every back end has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.dtypes import FLOAT64, INDEX, DType
from ndflow.core.primitive import Primitive
from ndflow.numpy.random._streams import Draw
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.primitives.views import all_batched, reshaped, stretched


class _Noise(Primitive):
    """`noise(key, *parameters)`: independent numbers that the two int64 words of the key decide.

    `kind` is "uniform", "normal", "gamma", "poisson", "binomial" or "bits", which are non-negative integers.
    Parameters have the result's shape. Any leading axes of the key are the result's too, before `shape`.
    """

    def __init__(self) -> None:
        # Not in the registry: only a back end's programs hold it.
        self.name = "noise"

    def evaluate(self, key: Any, *parameters: Any, kind: str, shape: Shape, dtype: DType) -> Any:
        result = np.empty((*key.shape[:-1], *shape), dtype)
        for row in np.ndindex(key.shape[:-1]):
            sampler = np.random.default_rng(key[row].astype(np.uint64))
            arguments = [np.asarray(parameter)[row] for parameter in parameters]
            if kind == "uniform":
                result[row] = sampler.random(shape, dtype)
            elif kind == "bits":
                result[row] = sampler.integers(np.iinfo(INDEX).max, size=shape)
            elif kind == "binomial":
                result[row] = sampler.binomial(arguments[0].astype(INDEX), arguments[1], shape)
            else:
                result[row] = getattr(sampler, kind)(*arguments, size=shape)
        return result[()]

    def infer(self, key: Any, *parameters: Any, kind: str, shape: Shape, dtype: DType) -> Spec:
        return Spec((*key.shape[:-1], *shape), dtype)

    def batch(self, size: int, operands: Any, batched: Any, **params: Any) -> Array:
        return self(*all_batched(size, operands, batched), **params)


noise = _Noise()


class _NoiseSampler:
    """Independent numbers of one shape. `key` gives a fresh key at each call."""

    def __init__(self, shape: Shape, key: Callable[[], Array], dtype: DType = FLOAT64) -> None:
        self.shape, self.key, self.dtype = shape, key, dtype

    def _draw_noise(self, kind: str, dtype: DType, *parameters: Any) -> Array:
        spread = [stretched(as_array(parameter, FLOAT64), self.shape) for parameter in parameters]
        return noise(self.key(), *spread, kind=kind, shape=self.shape, dtype=dtype)

    def uniform(self, dtype: DType = FLOAT64) -> Array:
        return self._draw_noise("uniform", dtype)

    def normal(self) -> Array:
        return self._draw_noise("normal", FLOAT64)

    def exponential(self) -> Any:
        return -np.log1p(-self.uniform())

    def gamma(self, shape: Any) -> Array:
        return self._draw_noise("gamma", FLOAT64, shape)

    def poisson(self, lam: Any = 1.0) -> Array:
        return self._draw_noise("poisson", INDEX, lam)

    def binomial(self, n: Any, p: Any) -> Array:
        return self.uniform() < p if type(n) is int and n == 1 else self._draw_noise("binomial", INDEX, n, p)

    def integers(self, low: Any, high: Any = None, endpoint: bool = False) -> Array:
        low, high = (as_array(x, INDEX) for x in ((0, low) if high is None else (low, high)))
        return low + self._draw_noise("bits", INDEX) % (high - low + int(endpoint))

    def order(self, axis: int = -1) -> Any:
        return np.argsort(self.uniform(), axis)


def _sample_choice(sampler: _NoiseSampler, a: Any, p: Any, replace: bool, **options: Any) -> Any:
    if replace and p is None:
        return sampler.integers(a)
    if replace:
        bounds = np.cumsum(p)
        return np.searchsorted(bounds, sampler.uniform() * bounds[-1], "right")
    population = p.shape[0] if p is not None else a._as_size() if hasattr(type(a), "_as_size") else int(a)
    # The first to finish a race of exponential clocks are a weighted sample without replacement.
    clocks = _NoiseSampler((population,), sampler.key).exponential() / (1 if p is None else p)
    return reshaped(clocks.argsort()[: math.prod(sampler.shape)], sampler.shape)


def _normalize(x: Any) -> Any:
    return x / np.sum(x, -1, keepdims=True)


def _sample_multivariate_normal(sampler: _NoiseSampler, mean: Any, cov: Any, **options: Any) -> Any:
    u, s, _ = np.linalg.svd(cov)
    return mean + (np.sqrt(s) * sampler.normal()) @ u.T


def _sample_triangular(sampler: _NoiseSampler, left: Any, mode: Any, right: Any) -> Any:
    u, width = sampler.uniform(), right - left
    rising, falling = np.sqrt(u * width * (mode - left)), np.sqrt((1 - u) * width * (right - mode))
    return np.where(u * width < mode - left, left + rising, right - falling)


def _sample_beta(sampler: _NoiseSampler, a: Any, b: Any) -> Any:
    first = sampler.gamma(a)
    return first / (first + sampler.gamma(b))


#: Each takes the source and the distribution's own arguments.
DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    # In the result's dtype, as rounding to a narrower one could give 1.
    **dict.fromkeys(("random", "random_sample"), lambda it: it.uniform(it.dtype)),
    **dict.fromkeys(("integers", "randint"), _NoiseSampler.integers),
    **dict.fromkeys(("normal", "standard_normal"), lambda it, loc=0, scale=1: loc + scale * it.normal()),
    **dict.fromkeys(("gamma", "standard_gamma"), lambda it, shape, scale=1: scale * it.gamma(shape)),
    **dict.fromkeys(("exponential", "standard_exponential"), lambda it, scale=1: scale * it.exponential()),
    "uniform": lambda it, low=0, high=1: low + (high - low) * it.uniform(),
    "lognormal": lambda it, mean=0, sigma=1: np.exp(mean + sigma * it.normal()),
    "laplace": lambda it, loc=0, scale=1: loc + scale * (it.exponential() - it.exponential()),
    "gumbel": lambda it, loc=0, scale=1: loc - scale * np.log(it.exponential()),
    "logistic": lambda it, loc=0, scale=1: loc + scale * np.log(np.expm1(it.exponential())),
    "rayleigh": lambda it, scale=1: scale * np.sqrt(2 * it.exponential()),
    "standard_cauchy": lambda it: np.tan(math.pi * (it.uniform() - 0.5)),
    "standard_t": lambda it, df: it.normal() / np.sqrt(2 * it.gamma(df / 2) / df),
    "chisquare": lambda it, df: 2 * it.gamma(df / 2),
    "f": lambda it, dfnum, dfden: it.gamma(dfnum / 2) * dfden / (it.gamma(dfden / 2) * dfnum),
    "pareto": lambda it, a: np.expm1(it.exponential() / a),
    "power": lambda it, a: it.uniform() ** (1 / a),
    "weibull": lambda it, a: it.exponential() ** (1 / a),
    "geometric": lambda it, p: np.floor(it.exponential() / -np.log1p(-as_array(p, FLOAT64))) + 1,
    "negative_binomial": lambda it, n, p: it.poisson(it.gamma(n) * (1 - p) / p),
    "dirichlet": lambda it, alpha: _normalize(it.gamma(alpha)),
    "permutation": lambda it, x: it.order(),
    "permuted": lambda it, x, axis: it.order(axis - x.ndim),
    "poisson": _NoiseSampler.poisson,
    "binomial": _NoiseSampler.binomial,
    "beta": _sample_beta,
    "triangular": _sample_triangular,
    "choice": _sample_choice,
    "multivariate_normal": _sample_multivariate_normal,
}
_INTEGER_PARAMETERS = ("low", "high", "a", "x")


def _is_too_wide(call: Draw) -> bool:
    """Whether the remainder of 63 bits would overflow, or be uneven, for fixed bounds of integers."""
    low, high = (int(call.fixed.get(name) or 0) for name in ("low", "high"))
    extra = bool(call.fixed.get("endpoint"))
    width = abs(high - low) + extra
    return max(low + extra, high + extra, width) >= 2**63 or 2**63 % max(width, 1) > 2**53


def has_decomposition(call: Draw) -> bool:
    name = call.distribution
    if name in ("integers", "randint") and _is_too_wide(call):
        return False
    return name in DISTRIBUTIONS and (not call.rows or call.elementwise or name == "permutation")


def decompose_draw(call: Draw, operands: Sequence[Array], key: Callable[[], Array]) -> Array:
    """A draw from the call's distribution, but not from its stream."""
    arguments = {name: value for name, value in call.fixed.items() if name not in ("size", "dtype", "method")}
    counts = call.distribution in ("integers", "randint", "choice", "permutation", "permuted")
    for name, operand in zip(call.parameters, operands, strict=True):
        arguments[name] = operand if counts and name in _INTEGER_PARAMETERS else convert(operand, FLOAT64)
    sampler = _NoiseSampler((*call.rows, *call.spec.shape), key, call.spec.dtype)
    with np.errstate(all="ignore"):
        return convert(as_array(DISTRIBUTIONS[call.distribution](sampler, **arguments)), call.spec.dtype)

"""From the formulas of a distribution's standard form to its methods, with `loc`, `scale` and the support.

A formula takes the point and then the shape parameters, as float64 arrays. It is computed everywhere, and its
result is used only inside the support and for valid parameters.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np
from scipy import stats

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.reductions import scalar_if_single
from ndflow.primitives.pointwise import where
from ndflow.scipy.objects import Facade, present
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import adapters, always_opaque, require
from ndflow.scipy.stats.distributions import Distribution, frozen

Formula = Callable[..., Any]

#: Without a formula these are opaque calls. Others, such as `rvs` and `fit`, are left as they are.
_PURE = ("cdf", "logcdf", "sf", "logsf", "ppf", "isf", "mean", "median", "var", "std", "entropy", "moment")
#: What each gives below the support, and above it.
_TAILS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-inf, 0.0), "logsf": (0.0, -inf)}

#: The classes of frozen distributions, continuous and discrete.
_FROZEN = (type(stats.norm()), type(stats.poisson(1)))

#: By the class of SciPy's distribution.
families: dict[type, Family] = {}


def _all_positive(*shapes: Array) -> Any:
    return functools.reduce(operator.and_, [shape > 0 for shape in shapes], True)


def _logarithm_of(own: Formula, complement: Formula) -> Formula:
    """The logarithm of a probability, which is taken from its complement where it is close to 1."""

    def formula(*args: Array) -> Array:
        probability = own(*args)
        return where(probability < 0.5, xp.log(probability), xp.log1p(-complement(*args)))

    return formula


class Family:
    """One of SciPy's distributions, by name. `formulas` are named as its methods are.

    `valid` and `support` are functions of the shape parameters. With `is_open` the density is zero at the
    ends of the support.
    """

    def __init__(
        self,
        name: str,
        *,
        valid: Formula = _all_positive,
        support: Formula | None = None,
        is_open: bool = False,
        **formulas: Formula,
    ) -> None:
        self.name, self.original = name, getattr(stats, name)
        self._is_discrete = isinstance(self.original, stats.rv_discrete)
        self._shapes = (self.original.shapes or "").replace(",", " ").split()
        self._names = (*self._shapes, "loc", "scale")[: -1 if self._is_discrete else None]
        self._valid, self._is_open = valid, is_open
        self._support = support or (lambda *shapes: (self.original.a, self.original.b))
        density = "pmf" if self._is_discrete else "pdf"
        formulas.setdefault(density, lambda *args: xp.exp(formulas[f"log{density}"](*args)))
        if "cdf" in formulas:
            formulas.setdefault("logcdf", _logarithm_of(formulas["cdf"], formulas["sf"]))
            formulas.setdefault("logsf", _logarithm_of(formulas["sf"], formulas["cdf"]))
        self.formulas = formulas
        bodies = dict.fromkeys(_PURE, always_opaque) | {each: self._body(each) for each in formulas}
        distribution = Distribution(name, self.original, bodies, self._freeze)
        vars(distribution)["freeze"] = vars(distribution)["__call__"]
        self._methods = {each: getattr(distribution, each) for each in bodies}
        families[type(self.original)] = self

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._names, args, strict=False)) | kwargs
        require(len(given) == len(args) + len(kwargs) and {*self._shapes} <= given.keys() <= {*self._names})
        return given

    def _freeze(self, *args: Any, **kwargs: Any) -> Facade:
        self._bound(args, kwargs)
        return frozen(
            _FROZEN[self._is_discrete],
            functools.partial(self.original, *args, **kwargs),
            self._methods,
            lambda: (args, kwargs),
        )

    def adapted(self, real: Any) -> Facade | None:
        """The stand-in for a frozen distribution that SciPy made."""
        own = self.original
        if (real.dist.a, real.dist.b, real.dist.shapes) != (own.a, own.b, own.shapes):
            return None
        parameters = functools.partial(present, f"stats.{self.name}", lambda: (real.args, real.kwds))
        return frozen(type(real), lambda: real, self._methods, parameters)

    def _body(self, method: str) -> Formula:
        kind = (
            self._tail if method in _TAILS else self._quantile if method in ("ppf", "isf") else self._density
        )

        def body(point: Any, /, *args: Any, **kwargs: Any) -> Array:
            given = {name: doubles(value) for name, value in self._bound(args, kwargs).items()}
            shapes, loc, scale = [given[name] for name in self._shapes], given.get("loc"), given.get("scale")
            x = doubles(point)
            with np.errstate(all="ignore"):
                if kind != self._quantile:
                    x = x if loc is None else x - loc
                    x = x if scale is None else x / scale
                result = kind(method, x, shapes, scale)
                if kind == self._quantile and loc is not None:
                    result = result + loc
                is_valid = self._valid(*shapes) & (True if scale is None else scale > 0)
                return scalar_if_single(where(is_valid & (x == x), result, nan))

        def with_named_point(*args: Any, **kwargs: Any) -> Array:
            point = "q" if kind == self._quantile else "k" if self._is_discrete else "x"
            require(bool(args) != (point in kwargs))
            return body(*args or (kwargs.pop(point),), **kwargs)

        return with_named_point

    def _density(self, method: str, x: Array, shapes: list[Array], scale: Array | None) -> Array:
        is_logarithm = method.startswith("log")
        result, (low, high) = self.formulas[method](x, *shapes), self._support(*shapes)
        if scale is not None:
            result = result - xp.log(scale) if is_logarithm else result / scale
        if type(low) is float and type(high) is float and (low, high) == (-inf, inf):
            return result
        inside = (x > low) & (x < high) if self._is_open else (x >= low) & (x <= high)
        if self._is_discrete:
            inside = inside & (xp.floor(x) == x)
        return where(inside, result, -inf if is_logarithm else 0.0)

    def _tail(self, method: str, x: Array, shapes: list[Array], scale: Array | None) -> Array:
        (below, above), (low, high) = _TAILS[method], self._support(*shapes)
        result = self.formulas[method](xp.floor(x) if self._is_discrete else x, *shapes)
        return where(x >= high, above, where(x < low if self._is_discrete else x <= low, below, result))

    def _quantile(self, method: str, q: Array, shapes: list[Array], scale: Array | None) -> Array:
        low, high = self._support(*shapes)
        first, last = (low - self._is_discrete, high)[:: 1 if method == "ppf" else -1]
        inside = self.formulas[method](q, *shapes)
        result = where((q > 0) & (q < 1), inside, where(q == 0, first, where(q == 1, last, np.float64(nan))))
        return result if scale is None else result * scale


def _adapted(real: Any) -> Facade | None:
    family = families.get(type(real.dist))
    return None if family is None else family.adapted(real)


adapters.update(dict.fromkeys(_FROZEN, _adapted))

"""Statistics of a sample."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import stop_gradient
from ndflow.primitives.pointwise import where
from ndflow.scipy.operands import floating
from ndflow.scipy.registry import host_rule, opaque_call, require, rule


@rule(stats.sem)
def sem(a: ArrayLike, axis: int | None = 0, ddof: int = 1, *, keepdims: bool = False) -> Array:
    a = floating(a)
    require(a.ndim and a.size and (axis is None or type(axis) is int))
    count = xp.size(a, axis)
    require(count > ddof)
    return xp.std(a, axis, ddof=ddof, keepdims=keepdims) / count**0.5


@rule(stats.rankdata)
def rankdata(a: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    """Ranks are flat wherever they are continuous, so the gradient stops here."""
    return opaque_call(stats.rankdata, (stop_gradient(as_array(a)), *args), kwargs)


@rule(stats.zscore)
def zscore(a: ArrayLike, axis: int | None = 0, ddof: int = 0) -> Array:
    a = floating(a)
    require(a.ndim and a.size and (axis is None or type(axis) is int))
    mean, spread = xp.mean(a, axis, keepdims=True), xp.std(a, axis, ddof=ddof, keepdims=True)
    # A spread that is only rounding error gives no score.
    return where(spread <= abs(np.finfo(a.dtype).eps * mean), np.nan, (a - mean) / spread)


@rule(stats.entropy)
def entropy(pk: ArrayLike, qk: ArrayLike = None, base: Any = None, axis: int = 0) -> Array:
    given = [floating(each) for each in ([pk] if qk is None else [pk, qk])]
    require(given[0].ndim and given[0].size and given[0].shape == given[-1].shape and type(axis) is int)
    require(base is None or base > 0)
    shares = [each / xp.sum(each, axis, keepdims=True) for each in given]
    total = xp.sum((special.entr if qk is None else special.rel_entr)(*shares), axis)
    return total if base is None else total / xp.log(as_array(base, total.dtype))


host_rule(stats.mode)

"""The reductions that treat NaN as a missing value. A missing value gets no gradient, and spreads none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy import moments, reductions
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, Axes, DTypeLike, deliver
from ndflow.numpy.registry import implement_variant, implements
from ndflow.numpy.ufunc_methods import reduce, selection_mask
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.elementary import isnan
from ndflow.primitives.pointwise import where as select


def may_hold_nan(x: Array) -> bool:
    # NumPy does not look for NaN in bfloat16, and a call must give the same answer in every mode.
    return x.dtype.kind in "fc"


def _filled(a: ArrayLike, value: float) -> Array:
    x = as_array(a)
    return select(isnan(x), value, x) if may_hold_nan(x) else x


def _present(x: Array, where: Any, dtype: DTypeLike, out: Any) -> Array:
    """The elements that count, for a result that must be able to hold NaN."""
    for each in (dtype, getattr(out, "dtype", None)):
        if each is not None and np.dtype(each).kind not in "fc":
            raise TypeError(f"the result may be NaN, which {np.dtype(each)} cannot hold")
    mask = selection_mask(where, x.shape)
    return ~isnan(x) if mask is None else ~isnan(x) & mask


def _define_total(original: Any, combine: np.ufunc, doc: str) -> Callable[..., Array]:
    def total(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Any = None,
        keepdims: bool = NO_VALUE,
        initial: Any = NO_VALUE,
        where: Any = NO_VALUE,
    ) -> Array:
        return reduce(combine, _filled(a, combine.identity), axis, dtype, out, keepdims, initial, where)

    return implement_variant(total, doc, original)


nansum = _define_total(np.nansum, np.add, "The total of what is not NaN.")
nanprod = _define_total(np.nanprod, np.multiply, "The product of what is not NaN.")


@implements(np.nancumsum)
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Array:
    """The running total, to which NaN adds nothing."""
    return reductions.cumsum(_filled(a, 0), axis, dtype, out)


@implements(np.nancumprod)
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Array:
    """The running product, which NaN leaves as it is."""
    return reductions.cumprod(_filled(a, 1), axis, dtype, out)


nanmax = reductions.define_extreme(
    np.fmax, "The largest element that is not NaN, or NaN if there is none.", np.nanmax
)
nanmin = reductions.define_extreme(
    np.fmin, "The smallest element that is not NaN, or NaN if there is none.", np.nanmin
)


def _with_some_number(a: ArrayLike, axis: int | None, filler: float) -> Array:
    x = as_array(a)
    if may_hold_nan(x) and x.size:
        ensure(reductions.any(~isnan(x), axis), error=ValueError, message="a slice holds nothing but NaN")
    return _filled(x, filler)


@implements(np.nanargmax)
def nanargmax(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = NO_VALUE) -> Array:
    """Where the largest element that is not NaN first occurs."""
    return reductions.argmax(_with_some_number(a, axis, -np.inf), axis, out, keepdims=keepdims)


@implements(np.nanargmin)
def nanargmin(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = NO_VALUE) -> Array:
    """Where the smallest element that is not NaN first occurs."""
    return reductions.argmin(_with_some_number(a, axis, np.inf), axis, out, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = NO_VALUE,
    *,
    where: Any = NO_VALUE,
) -> Array:
    """The mean of what is not NaN."""
    x = as_array(a)
    if may_hold_nan(x):
        where = _present(x, where, dtype, out)
    return moments.mean(x, axis, dtype, out, keepdims, where=where)


@implements(np.nanvar)
def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = NO_VALUE,
    *,
    where: Any = NO_VALUE,
    mean: Any = NO_VALUE,
    correction: float = NO_VALUE,
) -> Array:
    """The variance of what is not NaN, or NaN where too little is left."""
    x, ddof = as_array(a), moments.lost_freedom(ddof, correction)
    if not may_hold_nan(x):
        return moments.var(x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
    present = _present(x, where, dtype, out)
    if mean is not NO_VALUE:
        mean = as_array(mean, x.dtype)
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = moments.variance(x, axis, dtype, ddof, keepdims, present, mean)
    enough = reductions.sum(present, axis, keepdims=keepdims) > ddof
    return deliver(reductions.scalar_if_single(select(enough, spread, np.nan)), out, "unsafe")


@implements(np.nanstd)
def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = NO_VALUE,
    *,
    where: Any = NO_VALUE,
    mean: Any = NO_VALUE,
    correction: float = NO_VALUE,
) -> Array:
    """The standard deviation of what is not NaN."""
    spread = nanvar(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return deliver(moments.deviation(spread), out)

"""Sums, products, extremes and truth tests over axes, and their running forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import bind
from ndflow.core.dtypes import BOOL, FLOAT32, FLOAT64, INDEX
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import (
    NO_VALUE,
    ArrayLike,
    Axes,
    DTypeLike,
    deliver,
    destination_of,
    drop_omitted,
    with_axis,
)
from ndflow.numpy.registry import implement_variant, implements
from ndflow.numpy.ufunc_methods import accumulate, deliver_reduction, reduce
from ndflow.primitives import reduction
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, element, full
from ndflow.primitives.joining import concatenate
from ndflow.primitives.reduction import arg_reduce
from ndflow.primitives.views import expanded


def scalar_if_single(x: Array) -> Array:
    """A scalar in place of an array with no axes, as NumPy's arithmetic gives."""
    return x if x.ndim or x._is_scalar else element(x)


@implements(np.sum)
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = NO_VALUE,
    initial: Any = NO_VALUE,
    where: Any = NO_VALUE,
) -> Array:
    """The total over the axes."""
    # Most losses end in this call, which has nothing to convert or check.
    is_bare = axis is dtype is out is None and keepdims is initial is where is NO_VALUE
    if is_bare and type(a) is Array and (a.dtype is FLOAT32 or a.dtype is FLOAT64):
        return bind(
            reduction.reduce, (a,), {"combine": np.add, "axes": tuple(range(a.ndim)), "keepdims": False}
        )
    return reduce(np.add, a, axis, dtype, out, keepdims, initial, where)


@implements(np.prod)
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Any = None,
    keepdims: bool = NO_VALUE,
    initial: Any = NO_VALUE,
    where: Any = NO_VALUE,
) -> Array:
    """The product over the axes."""
    return reduce(np.multiply, a, axis, dtype, out, keepdims, initial, where)


def define_extreme(combine: np.ufunc, doc: str, *originals: Any) -> Callable[..., Array]:
    def extreme(
        a: ArrayLike,
        axis: Axes = None,
        out: Any = None,
        keepdims: bool = NO_VALUE,
        initial: Any = NO_VALUE,
        where: Any = NO_VALUE,
    ) -> Array:
        return reduce(combine, a, axis, None, out, keepdims, initial, where)

    return implement_variant(extreme, doc, *originals)


max = define_extreme(
    np.maximum, "The largest element over the axes. Elements that tie share the gradient.", np.max, np.amax
)
min = define_extreme(
    np.minimum, "The smallest element over the axes. Elements that tie share the gradient.", np.min, np.amin
)


def minmax(
    a: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = NO_VALUE,
    initial: Any = NO_VALUE,
    where: Any = NO_VALUE,
) -> tuple[Array, Array]:
    """The smallest and the largest element over the axes. `out` is a pair, and `initial` may be one."""
    if out is not None and not isinstance(out, tuple):
        raise TypeError(f"minmax requires a tuple of two arrays for out, not {type(out).__name__}")
    outs, initials = (value if isinstance(value, tuple) else (value, value) for value in (out, initial))
    if len(outs) != 2 or len(initials) != 2:
        raise ValueError(f"minmax has 2 results, but out has {len(outs)} items and initial {len(initials)}")
    # Both results are computed before either is written, since `out` may overlap `a`.
    options = drop_omitted(keepdims=keepdims, where=where)
    smallest = min(a, axis, **options, **drop_omitted(initial=initials[0]))
    largest = max(a, axis, **options, **drop_omitted(initial=initials[1]))
    return deliver_reduction(as_array(smallest), outs[0]), deliver_reduction(as_array(largest), outs[1])


if HAS_NUMPY_2_6:
    minmax = implements(getattr(np, "minmax"))(minmax)  # noqa: B009 (the stubs of NumPy 2.5 lack it)


@implements(np.any)
def any(
    a: ArrayLike, axis: Axes = None, out: Any = None, keepdims: bool = NO_VALUE, *, where: Any = NO_VALUE
) -> Array:
    """Whether some element over the axes is nonzero."""
    return reduce(np.logical_or, a, axis, BOOL, out, keepdims, where=where)


@implements(np.all)
def all(
    a: ArrayLike, axis: Axes = None, out: Any = None, keepdims: bool = NO_VALUE, *, where: Any = NO_VALUE
) -> Array:
    """Whether no element over the axes is zero."""
    return reduce(np.logical_and, a, axis, BOOL, out, keepdims, where=where)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axes = None, out: Any = None, keepdims: bool = NO_VALUE) -> Array:
    """The distance from the smallest element to the largest."""
    x = as_array(a)
    return deliver(max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims), out)


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many elements over the axes are not zero."""
    return reduce(np.add, convert(as_array(a), BOOL), axis, INDEX, keepdims=keepdims)


def _place_of_extreme(combine: np.ufunc, a: ArrayLike, axis: int | None, out: Any, keepdims: bool) -> Array:
    whole = as_array(a)
    x, along = with_axis(whole, axis)
    place = arg_reduce(x, combine=combine, axis=along)
    if keepdims is not NO_VALUE and keepdims and whole.ndim:
        place = expanded(place, range(whole.ndim) if axis is None else (along,))
    if out is not None and not np.can_cast(destination_of(out).dtype, INDEX):
        raise TypeError(f"an index cannot be written to an array of dtype {out.dtype}")
    return deliver(place, out, "unsafe")


@implements(np.argmax)
def argmax(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = NO_VALUE) -> Array:
    """Where the largest element, or a NaN, first occurs."""
    return _place_of_extreme(np.maximum, a, axis, out, keepdims)


@implements(np.argmin)
def argmin(a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = NO_VALUE) -> Array:
    """Where the smallest element, or a NaN, first occurs."""
    return _place_of_extreme(np.minimum, a, axis, out, keepdims)


@implements(np.cumsum)
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Array:
    """The running total along an axis, or over all elements."""
    return accumulate(np.add, *with_axis(a, axis), dtype, out)


@implements(np.cumprod)
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Array:
    """The running product along an axis, or over all elements."""
    return accumulate(np.multiply, *with_axis(a, axis), dtype, out)


def _define_cumulative(original: Any, combine: np.ufunc, doc: str) -> Callable[..., Array]:
    def cumulative(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Array:
        x = as_array(x)
        if axis is None and x.ndim > 1:
            raise ValueError("an array with several axes needs axis= to say which one to run along")
        x, axis = with_axis(x, axis)
        if not include_initial:
            return accumulate(combine, x, axis, dtype, out)
        result = accumulate(combine, x, axis, dtype)
        first = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), result.dtype, combine.identity)
        return deliver(concatenate(first, result, axis=axis), out, "unsafe")

    return implement_variant(cumulative, doc, original)


cumulative_sum = _define_cumulative(
    np.cumulative_sum, np.add, "The running total along an axis, which may start with 0."
)
cumulative_prod = _define_cumulative(
    np.cumulative_prod, np.multiply, "The running product along an axis, which may start with 1."
)

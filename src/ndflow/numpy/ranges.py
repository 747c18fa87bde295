"""Evenly spaced numbers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT32, FLOAT64, INDEX, DType
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import common_dtype
from ndflow.core.sizes import UnknownSize, is_known, larger, size_of
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import ArrayLike, DTypeLike, axis_of, cast_to
from ndflow.numpy.creation import numeric_dtype, placed
from ndflow.numpy.registry import implements
from ndflow.primitives import elementary
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import PYTHON_SCALARS, as_array, is_weak, promoted, typed
from ndflow.primitives.creation import constant, convert, iota
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import expanded, moved


def _is_static(value: Any) -> bool:
    return type(value) in PYTHON_SCALARS or issubclass(type(value), np.generic)


def _count(start: Any, stop: Any, step: Any) -> int:
    if not step:
        raise ZeroDivisionError("the step of a range cannot be zero")
    if not is_known((start, stop)):
        return larger(-((start - stop) // step), 0)
    ratio = (stop - start) / step
    if not abs(ratio) < np.iinfo(INDEX).max:
        raise ValueError("this range has no finite length")
    # A ratio that underflows still leaves room for the start.
    return max(int(np.ceil(ratio)), 0) if ratio else int(bool(stop > start if step > 0 else stop < start))


def _progression(count: int, first: Any, step: Any, dtype: DType) -> Array:
    """NumPy rounds the first two numbers to the dtype, and continues by their difference."""
    counter = convert(iota(size=count), dtype)
    is_empty = type(count) is int and count == 0
    if is_empty or (type(first) is int and type(step) is int and (first, step) == (0, 1)):
        return counter
    start = as_array(first, dtype)
    return start + counter * np.subtract(as_array(first + step, dtype), start)


@implements(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    """The numbers from `start` (or 0) up to `stop`, which is left out, `step` (or 1) apart."""
    if start is None and stop is None:
        raise TypeError("arange needs a stop")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds: Any = (start, stop, 1 if step is None else step)
    arrays = [as_array(bound) for bound in bounds]
    if any(bound.ndim for bound in arrays):
        raise TypeError("the bounds and the step of a range are scalars")
    if any(bound.dtype.kind == "c" for bound in arrays) and (
        step is None or not all(map(_is_static, bounds))
    ):
        raise NotComposable("NumPy computes the length of a complex range, and may require its step")
    if dtype is None:
        dtype = np.result_type(INDEX, *[bound.dtype for bound in arrays])
    dtype = numeric_dtype(dtype)
    is_plain = (dtype.kind in "iu" or dtype in (FLOAT32, FLOAT64)) and all(
        x.dtype.kind != "c" for x in arrays
    )
    with placed(device):
        if not is_known(bounds) and all(isinstance(each, (int, UnknownSize)) for each in bounds):
            pass
        elif not all(map(_is_static, bounds)):
            bounds = tuple(each if _is_static(each) else x for each, x in zip(bounds, arrays, strict=True))
        elif not is_plain or _count(*bounds) < 3:
            return constant(value=np.arange(*bounds, dtype=dtype))
        return _progression(_count(*bounds), bounds[0], bounds[2], dtype)


def _ends(start: ArrayLike, stop: ArrayLike) -> tuple[Array, Array]:
    """Both ends in the floating dtype that they are interpolated in."""
    dtype = common_dtype(typed(start)[1], typed(stop)[1], float)
    return as_array(start, dtype), as_array(stop, dtype)


def _compute_span(first: Array, last: Array) -> Array:
    """`last - first`, which in NumPy 2.6 is zero between equal infinities."""
    if not HAS_NUMPY_2_6:
        return last - first
    # Equal finite ends are subtracted, so that they keep their gradients.
    is_same_infinity = (first == last) & np.isinf(first)
    return where(is_same_infinity, 0, last) - where(is_same_infinity, 0, first)


def _counter(num: int, ndim: int) -> Array:
    if num < 0:
        raise ValueError(f"the number of samples cannot be negative, as {num} is")
    return expanded(iota(size=num), range(1, ndim + 1))


def _finished(samples: Array, axis: int, dtype: DTypeLike) -> Array:
    samples = moved(samples, 0, axis_of(axis, samples.ndim))
    return samples if dtype is None else cast_to(samples, numeric_dtype(dtype))


@implements(np.linspace, promotes=("start", "stop"))
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, and with `retstep` their spacing too."""
    num = size_of(num)
    intervals = num - 1 if endpoint else num
    with placed(device):
        first, last = _ends(start, stop)
        span = _compute_span(first, last)
        counter = _counter(num, span.ndim)
        ramp = convert(counter, span.dtype)
        # An unknown count may turn out to be 1, which leaves only the first sample.
        intervals = intervals if is_known([num]) else larger(intervals, 1)
        step: Any = span / intervals if intervals > 0 else math.nan
        if intervals > 0:
            # The step of a subnormal span can underflow.
            samples = where(step == 0, ramp / intervals * span, ramp * step) + first
        else:
            samples = ramp * span + first
        if endpoint and num > 1:
            samples = where(counter == intervals, last, samples)
        if dtype is not None and np.dtype(dtype).kind in "iu":
            samples = elementary.floor(samples)
        samples = _finished(samples, axis, dtype)
    return (samples, step) if retstep else samples


@implements(np.logspace, promotes=("start", "stop"))
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`base` raised to `num` evenly spaced exponents."""
    base, _ = typed(base)
    if not is_weak(base) and base.ndim:
        start, stop = as_array(start), as_array(stop)
    exponents = linspace(start, stop, num, endpoint)
    missing = np.ndim(base) - (exponents.ndim - 1) if isinstance(base, Array) else 0
    return _finished(elementary.power(base, expanded(exponents, range(1, 1 + missing))), axis, dtype)


@implements(np.geomspace, promotes=("start", "stop"))
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`num` numbers from `start` to `stop`, each a fixed multiple of the one before."""
    first, last = promoted(as_array(start), as_array(stop))
    ensure((first != 0) & (last != 0), error=ValueError, message="a geometric sequence cannot hold zero")
    working = np.result_type(first.dtype, 1.0, numeric_dtype(dtype))
    first, last = convert(first, working), convert(last, working)
    direction = elementary.sign(first)
    first, last = first / direction, last / direction
    samples = logspace(elementary.log10(first), elementary.log10(last), num, endpoint)
    counter = _counter(operator.index(num), samples.ndim - 1)
    samples = where(counter == 0, first, samples)
    if endpoint and num > 1:
        samples = where(counter == num - 1, last, samples)
    return _finished(samples * direction, axis, dtype)

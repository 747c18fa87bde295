"""Differences, slopes and integrals of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, FLOAT64, is_inexact
from ndflow.core.errors import NotComposable
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy import reductions
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, Axes, axes_of, axis_of, check_cast, flattened
from ndflow.numpy.registry import implements
from ndflow.primitives.conversion import as_array, is_weak, promoted
from ndflow.primitives.creation import convert
from ndflow.primitives.elementary import absolute
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import where, zero_safe_multiply
from ndflow.primitives.views import along, expanded, stretched


def _between(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return along(x, axis, slice(start, stop))


def _steps(x: Array, axis: int) -> Array:
    return _between(x, axis, 1, None) - _between(x, axis, None, -1)


@implements(np.diff)
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = NO_VALUE, append: ArrayLike = NO_VALUE
) -> Array:
    """The differences of neighbours along an axis, taken `n` times. Booleans differ or do not."""
    x = as_array(a)
    if n == 0:
        return x
    if n < 0 or not x.ndim:
        raise ValueError("diff needs an array with an axis, and an order that is not negative")
    axis = axis_of(axis, x.ndim)
    pieces = promoted(*[as_array(piece) for piece in (prepend, x, append) if piece is not NO_VALUE])
    if len(pieces) > 1:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        if any(piece.ndim not in (0, x.ndim) for piece in pieces):
            raise ValueError("prepend and append are scalars, or have as many axes as the array")
        x = concatenate(*[piece if piece.ndim else stretched(piece, edge) for piece in pieces], axis=axis)
    for _ in range(n):
        x = _between(x, axis, 1, None) != _between(x, axis, None, -1) if x.dtype == BOOL else _steps(x, axis)
    return x


@implements(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Array:
    """The differences of neighbours in the flattened array, with values put before and after them."""
    steps = _steps(flattened(as_array(ary)), 0)
    pieces = [flattened(as_array(piece)) for piece in (to_begin, steps, to_end) if piece is not None]
    for piece in pieces:
        check_cast(piece.dtype, steps.dtype, "same_kind", "ediff1d")
    return concatenate(*[convert(piece, steps.dtype) for piece in pieces], axis=0) if pieces[1:] else steps


def _spacing(given: Any, f: Array, axis: int) -> Any:
    """One step for a whole axis, or the steps between its coordinates, laid along it."""
    if is_weak(given) or not (given := as_array(given)).ndim:
        return given
    if given.shape != (f.shape[axis],):
        raise ValueError(f"coordinates of shape {given.shape} do not fit an axis of size {f.shape[axis]}")
    if given.dtype.kind in "iu" and given.dtype.itemsize == 8:
        # float64 holds each half exactly, so only the difference is rounded.
        high, low = (_steps(convert(half, FLOAT64), 0) for half in (given >> 32, given & 0xFFFFFFFF))
        steps = high * 2.0**32 + low
    else:
        steps = _steps(given if is_inexact(given.dtype) else convert(given, FLOAT64), 0)
    return expanded(steps, [each for each in range(f.ndim) if each != axis])


def _end_slope(samples: list[Array], near: Any, far: Any) -> Array:
    """The slope at the first of three samples, of the parabola through them."""
    span = near + far
    weights = (-(near + span) / (near * span), span / (near * far), -near / (far * span))
    return weights[0] * samples[0] + weights[1] * samples[1] + weights[2] * samples[2]


def _slopes(f: Array, spacing: Any, axis: int, edge_order: int) -> Array:
    if f.shape[axis] <= edge_order:
        raise ValueError(f"a gradient of edge order {edge_order} needs more than {f.shape[axis]} samples")

    def sample(at: int) -> Array:
        return _between(f, axis, at, at + 1 or None)

    def step(at: int) -> Any:
        return _between(spacing, axis, at, at + 1 or None) if is_uneven else spacing

    is_uneven = isinstance(spacing, Array) and spacing.ndim > 0
    before, after = _between(f, axis, None, -2), _between(f, axis, 2, None)
    if is_uneven:
        back, ahead = _between(spacing, axis, None, -1), _between(spacing, axis, 1, None)
        inner = (
            -ahead / (back * (back + ahead)) * before
            + zero_safe_multiply((ahead - back) / (back * ahead), _between(f, axis, 1, -1))
            + back / (ahead * (back + ahead)) * after
        )
    else:
        inner = (after - before) / (2.0 * spacing)
    if edge_order == 1:
        first, last = (sample(1) - sample(0)) / step(0), (sample(-1) - sample(-2)) / step(-1)
    else:
        first = _end_slope([sample(at) for at in (0, 1, 2)], step(0), step(1))
        last = -_end_slope([sample(at) for at in (-1, -2, -3)], step(-1), step(-2))
    return concatenate(*[convert(piece, f.dtype) for piece in (first, inner, last)], axis=axis)


@implements(np.gradient)
def gradient(f: ArrayLike, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slope of samples along each axis, by central differences, and one-sided ones at the ends."""
    samples = as_array(f)
    axes = axes_of(axis, samples.ndim)
    if not varargs or (len(varargs) == 1 and not as_array(varargs[0]).ndim):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError(f"gradient takes one spacing, or one for each of {len(axes)} axes")
    if edge_order > 2:
        raise ValueError("edge_order is 1 or 2")
    if samples.dtype.kind in "iu":
        samples = convert(samples, FLOAT64)
    slopes = [
        _slopes(samples, _spacing(given, samples, each), each, edge_order)
        for given, each in zip(varargs, axes, strict=True)
    ]
    if samples.dtype.kind == "V":
        slopes = [convert(slope, FLOAT64) for slope in slopes]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@implements(np.trapezoid, promotes=("y", "x"))
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: Any = 1.0, axis: int = -1) -> Array:
    """The integral along an axis of the straight lines between samples."""
    heights = as_array(y)
    along_y = axis_of(axis, heights.ndim)
    if x is not None and (x := as_array(x)).ndim == 1:
        dx = expanded(diff(x), range(1, heights.ndim - along_y))
    elif x is not None:
        dx = diff(x, axis=axis)
    sums = _between(heights, along_y, 1, None) + _between(heights, along_y, None, -1)
    return reductions.sum(sums * dx / 2.0, axis)


@implements(np.unwrap)
def unwrap(p: ArrayLike, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    """The signal with whole periods added, so that no step is larger than half of one (or than `discont`)."""
    x = as_array(p)
    dtype = promoted(x, period)[0].dtype
    if dtype.kind == "u":
        raise NotComposable("unsigned integers cannot hold a negative step, and NumPy raises its own error")
    if HAS_NUMPY_2_6:  # 2.5 subtracts in the signal's own dtype
        x = convert(x, dtype)
        if discont is not None and is_inexact(dtype):
            discont = as_array(discont, dtype)
    steps, axis = diff(x, axis=axis), axis_of(axis, x.ndim)
    half = period / 2 if is_inexact(dtype) else period // 2
    wrapped = (steps + half) % period - half
    # A step of exactly half a period keeps its direction.
    wrapped = where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    jumps = where(absolute(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    rest = _between(x, axis, 1, None) + reductions.cumsum(jumps, axis)
    return concatenate(convert(_between(x, axis, None, 1), dtype), convert(rest, dtype), axis=axis)

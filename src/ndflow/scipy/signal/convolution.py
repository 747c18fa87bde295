"""Convolution and correlation in any number of dimensions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import signal

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import conjugated
from ndflow.scipy.correlation import LARGEST_STENCIL, Border, Correlation, flipped, of_equal_rank, stencil
from ndflow.scipy.operands import axes_of, moved
from ndflow.scipy.registry import require, rule

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _pair(in1: ArrayLike, in2: ArrayLike) -> list[Array]:
    pair = [as_array(in1), as_array(in2)]
    require(pair[0].ndim == pair[1].ndim > 0 and pair[0].size and pair[1].size)
    return pair


def _promoted(*arrays: Array, dtypes: str = "fdFD") -> list[Array]:
    dtype = np.result_type(*[x.dtype for x in arrays])
    require(dtype.char in dtypes)
    return [convert(x, dtype) for x in arrays]


def _larger_first(a: Array, v: Array, mode: str, rank: int) -> tuple[Array, Array]:
    """Mode "valid" needs one to be at least as long as the other on every axis."""
    pairs = list(zip(a.shape[-rank:], v.shape[-rank:], strict=True))
    if mode != "valid" or all(first >= second for first, second in pairs):
        return a, v
    require(all(first <= second for first, second in pairs))
    return v, a


def _margins(counts: Sequence[int], mode: str) -> tuple[tuple[int, int], ...]:
    require(mode in ("full", "same", "valid"))
    if mode == "same":
        return tuple((count // 2, (count - 1) // 2) for count in counts)
    return tuple((count - 1, count - 1) if mode == "full" else (0, 0) for count in counts)


@rule(signal.convolve)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    given = _pair(in1, in2)
    require(method in ("auto", "direct", "fft"))
    (a, v), rank = _promoted(*given), given[0].ndim
    a, v = _larger_first(a, v, mode, rank)
    border = Border.of_zeros(_margins(v.shape, mode))
    if method == "auto":
        method = signal.choose_conv_method(*[np.broadcast_to(a.dtype.type(), x.shape) for x in given], mode)
    if method == "direct" and rank == 1 and (mode != "same" or len(a) >= len(v)):
        return xp.convolve(a, v, mode)
    operands = a, flipped(v, rank), as_array(0, a.dtype)
    if method == "direct" and v.size <= LARGEST_STENCIL:
        return stencil(border, *operands)

    def compute(a: Any, weights: Any, fill: Any) -> Any:
        return signal.convolve(a, flipped(weights, rank), mode, method)

    return Correlation("signal.convolve", border, compute)(*operands)[0]


@rule(signal.correlate)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    a, v = _pair(in1, in2)
    # SciPy's direct method centres an even kernel in its own way.
    require(method != "direct" or mode != "same" or v.ndim == 1 or all(count % 2 for count in v.shape))
    return convolve(a, flipped(conjugated(v), v.ndim), mode, method)


def _by_transform(
    original: Any, /, in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None
) -> Array:
    a, v = _pair(in1, in2)
    dtypes = [x.dtype if x.dtype.kind in "fc" else np.dtype(float) for x in (a, v)]
    a, v = _promoted(*map(convert, (a, v), dtypes))
    # An axis on which either has one element only broadcasts.
    chosen = [axis for axis in axes_of(axes, a.ndim) if a.shape[axis] > 1 and v.shape[axis] > 1]
    others = [axis for axis in range(-a.ndim, 0) if axis not in chosen]
    require(
        all(v.shape[axis] in (1, a.shape[axis]) or (a.shape[axis] == 1 and mode != "same") for axis in others)
    )
    if not (rank := len(chosen)):
        require(mode in ("full", "same", "valid"))
        return a * v
    last = range(-rank, 0)
    a, v = _larger_first(moved(a, chosen, last), moved(v, chosen, last), mode, rank)

    def compute(a: Any, weights: Any, fill: Any) -> Any:
        a, kernel = of_equal_rank(a, flipped(weights, rank))
        if mode == "same" and a.ndim > rank:  # in which SciPy cuts the leading axes to the first's too
            a = np.broadcast_to(
                a, np.broadcast_shapes(a.shape[:-rank], kernel.shape[:-rank]) + a.shape[-rank:]
            )
        return original(a, kernel, mode, last)

    border = Border.of_zeros(_margins(v.shape[-rank:], mode))
    routine = Correlation(f"signal.{original.__name__}", border, compute, takes_stacks=True)
    return moved(routine(a, flipped(v, rank), as_array(0, a.dtype))[0], last, chosen)


for _original in (signal.fftconvolve, signal.oaconvolve):
    rule(_original)(functools.partial(_by_transform, _original))


def _in_a_plane(
    original: Any,
    /,
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
) -> Array:
    a, v = _promoted(*_pair(in1, in2), dtypes="fdFDilq")
    fill, is_convolution = as_array(fillvalue), original is signal.convolve2d
    require(a.ndim == 2 and boundary in _BOUNDARIES and not fill.ndim)
    require(np.can_cast(fill.dtype, a.dtype, "same_kind"))
    if not is_convolution and _larger_first(a, v, mode, 2)[0] is v:
        a, v = conjugated(a), conjugated(v)  # as SciPy does when it exchanges them
    # Either is a convolution with this kernel, and so may take the larger array first.
    a, kernel = _larger_first(a, v if is_convolution else flipped(conjugated(v), 2), mode, 2)
    margins = tuple(pair if is_convolution else pair[::-1] for pair in _margins(kernel.shape, mode))
    border = Border(margins, (_BOUNDARIES[boundary],) * 2)
    operands = a, flipped(kernel, 2), convert(fill, a.dtype)
    if kernel.size <= LARGEST_STENCIL:
        return stencil(border, *operands)

    def compute(a: Any, weights: Any, fill: Any) -> Any:
        return original(a, flipped(weights, 2) if is_convolution else weights.conj(), mode, boundary, fill)

    return Correlation(f"signal.{original.__name__}", border, compute)(*operands)[0]


for _original in (signal.convolve2d, signal.correlate2d):
    rule(_original)(functools.partial(_in_a_plane, _original))

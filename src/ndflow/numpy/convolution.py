"""Convolution and correlation of vectors, in memory that is linear in their lengths."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike, flattened
from ndflow.numpy.products import strongly_promoted
from ndflow.numpy.registry import implements
from ndflow.primitives import fourier
from ndflow.primitives.creation import full, iota
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import conjugated, where

_MODES = {"valid": "valid", "same": "same", "full": "full", 0: "valid", 1: "same", 2: "full"}
#: Up to this length a filter is a sum of shifted slices, which fuses with the code around it.
_LONGEST_STENCIL = 7


def _stencil(signal: Array, taps: Array, start: int, stop: int) -> Array:
    size, margin = len(signal), len(taps) - 1
    if start == margin and stop == size:
        terms = [signal[start - lag : stop - lag] * taps[lag] for lag in range(len(taps))]
    else:
        zeros = full((margin,), signal.dtype, 0)
        padded, place = concatenate(zeros, signal, zeros, axis=0), iota(size=stop - start) + start
        # The mask keeps an infinite tap from making NaN of the padding.
        terms = [
            padded[margin + start - lag : margin + stop - lag]
            * where((place >= lag) & (place < size + lag), taps[lag], taps.dtype.type(0))
            for lag in range(len(taps))
        ]
    return functools.reduce(operator.add, reversed(terms))


def _convolved(a: Array, v: Array, mode: Any, rounds_up: bool = False) -> Array:
    """`rounds_up` says which way the window of mode "same" leans when it cannot be centred."""
    if mode not in _MODES:
        error = ValueError if isinstance(mode, (str, int)) else TypeError
        raise error(f"mode is 'valid', 'same' or 'full', not {mode!r}")
    signal, taps = (v, a) if len(v) > len(a) else (a, v)
    margin = len(taps) - 1
    start = {"valid": margin, "same": (margin + rounds_up) // 2, "full": 0}[_MODES[mode]]
    stop = start + len(signal) + {"valid": -margin, "same": 0, "full": margin}[_MODES[mode]]
    if len(taps) <= _LONGEST_STENCIL and a.dtype.itemsize >= 4:
        return _stencil(signal, taps, start, stop)
    return fourier.convolve(signal, taps, start=start, stop=stop)


def _check_vectors(name: str, a: Array, v: Array) -> None:
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise ValueError(f"{name} needs two vectors that are not empty, not shapes {a.shape} and {v.shape}")


@implements(np.convolve, promotes=("a", "v"))
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    """The discrete convolution of two vectors."""
    a, v = [x if x.ndim else flattened(x) for x in strongly_promoted(a, v)]
    _check_vectors("convolve", a, v)
    return _convolved(a, v, mode)


@implements(np.correlate, promotes=("a", "v"))
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    """The sums of `a[n + k] * conj(v[n])`, for each shift `k`."""
    a, v = strongly_promoted(a, v)
    _check_vectors("correlate", a, v)
    return _convolved(a, conjugated(v)[::-1], mode, rounds_up=len(v) > len(a))

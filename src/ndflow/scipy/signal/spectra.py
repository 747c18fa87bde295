"""Spectra of overlapping windows of a signal, and the removal of trends."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from scipy import signal

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.core.dtypes import real_dtype
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.lookalikes import plain
from ndflow.numpy.repeating import is_static
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, convert, iota
from ndflow.primitives.matrices import real
from ndflow.primitives.pointwise import conjugated, where
from ndflow.scipy import fft, operands
from ndflow.scipy.operands import axes_of, fitted, floating, inexact, moved
from ndflow.scipy.registry import require, rule

_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def _without_trend(x: Array, kind: Any) -> Array:
    """Along the last axis."""
    if kind is False:
        return x
    require(kind in ("constant", "c", "linear", "l"))
    x = x - xp.mean(x, -1, keepdims=True)
    if kind in ("constant", "c") or (size := x.shape[-1]) == 1:
        return x
    ramp = convert(iota(size=size), real_dtype(x.dtype)) - (size - 1) / 2
    return x - xp.sum(x * ramp, -1, keepdims=True) * (12 / (size**3 - size)) * ramp


@rule(signal.detrend)
def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Array:
    x = as_array(data)
    require(x.size and is_static(bp) and isinstance(type, str) and not overwrite_data)
    (axis,) = axes_of(axis, x.ndim)
    x = moved(inexact(x), axis, -1)
    inner = map(operator.index, np.atleast_1d(bp)) if type in ("linear", "l") else ()
    breaks = sorted({0, *inner, x.shape[-1]})
    require(breaks[0] == 0 and breaks[-1] == x.shape[-1])
    pieces = [_without_trend(x[..., start:stop], type) for start, stop in itertools.pairwise(breaks)]
    return moved(xp.concatenate(pieces, -1) if len(pieces) > 1 else pieces[0], -1, axis)


class _Windows:
    """How a signal is cut into segments, and each is weighted and padded."""

    def __init__(self, window: Any, length: Any, overlap: Any, padded: Any, dtype: Any) -> None:
        if isinstance(window, (str, tuple)):
            length = 256 if length is None else operator.index(length)
            require(length > 0)
            window = constant(value=signal.get_window(plain(window), length))
        self.weights = convert(floating(window), real_dtype(dtype))
        require(self.weights.ndim == 1 and length in (None, self.weights.size))
        self.length = self.weights.size
        self.step = self.length - (self.length // 2 if overlap is None else operator.index(overlap))
        self.padded = self.length if padded is None else operator.index(padded)
        require(0 < self.step <= self.length <= self.padded)

    def spectra(self, x: Array, trend: Any, is_half: bool) -> Array:
        """The segments lie along the last axis but one."""
        require(x.shape[-1] >= self.length and (x.dtype.kind == "f" or not is_half))
        count = (x.shape[-1] - self.length) // self.step + 1
        segments = _without_trend(x[..., self.places(count)], trend) * self.weights
        return fft.fourier("rfft" if is_half else "fft", segments, {-1: self.padded}, None, None)

    def places(self, count: int) -> Array:
        return iota(size=count)[:, None] * self.step + iota(size=self.length)

    def frequencies(self, fs: Any, is_half: bool) -> Array:
        return (xp.fft.rfftfreq if is_half else xp.fft.fftfreq)(self.padded, 1 / fs)

    def gain(self, fs: Any, is_density: bool) -> Array:
        """Its square is what a power is divided by."""
        return xp.sqrt(fs * xp.sum(self.weights**2)) if is_density else abs(xp.sum(self.weights))


@rule(signal.csd)
def csd(
    x: ArrayLike,
    y: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    signals = [inexact(each) for each in ([x] if y is x else [x, y])]
    require(scaling in ("density", "spectrum") and average == "mean")
    require(all(each.size and each.ndim == signals[0].ndim for each in signals))
    (axis,), dtype = axes_of(axis, signals[0].ndim), np.result_type(*[each.dtype for each in signals])
    size, windows = (
        max(each.shape[axis] for each in signals),
        _Windows(window, nperseg, noverlap, nfft, dtype),
    )
    is_half = bool(return_onesided) and signals[0].dtype.kind == "f"
    spectra = [
        windows.spectra(fitted(moved(convert(each, dtype), axis, -1), -1, size), detrend, is_half)
        for each in signals
    ]
    power = xp.mean(conjugated(spectra[0]) * spectra[-1], -2) / windows.gain(fs, scaling == "density") ** 2
    if is_half:
        terms = iota(size=power.shape[-1])
        power = where((terms != 0) & (2 * terms != windows.padded), 2 * power, power)
    power = moved(convert(power, spectra[0].dtype), -1, axis)
    return windows.frequencies(fs, is_half), real(power) if y is x else power


@rule(signal.welch)
def welch(x: ArrayLike, *args: Any, **options: Any) -> tuple[Array, Array]:
    return csd(x := as_array(x), x, *args, **options)


@rule(signal.stft)
def stft(
    x: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[Array, Array, Array]:
    x = inexact(x)
    (axis,), windows = axes_of(axis, x.ndim), _Windows(window, nperseg, noverlap, nfft, x.dtype)
    require(x.size and x.shape[axis] >= windows.length and scaling in ("spectrum", "psd"))
    require(boundary is None or boundary in _EXTENSIONS)
    x = moved(x, axis, -1)
    if boundary is not None:
        x = operands.padded(x, -1, (windows.length // 2,) * 2, **_EXTENSIONS[boundary])
    if padded:
        x = fitted(x, -1, x.shape[-1] + (windows.length - x.shape[-1]) % windows.step)
    spectra = windows.spectra(x, detrend, bool(return_onesided))
    spectra = convert(spectra / windows.gain(fs, scaling == "psd"), spectra.dtype)
    times = (iota(size=spectra.shape[-2]) * windows.step + windows.length / 2 * (boundary is None)) / fs
    return windows.frequencies(fs, bool(return_onesided)), times, moved(spectra, -1, axis - 1)


@rule(signal.istft)
def istft(
    Zxx: ArrayLike,
    fs: Any = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    *,
    scaling: str = "spectrum",
) -> tuple[Array, Array]:
    spectra = inexact(Zxx)
    require(spectra.ndim >= 2 and spectra.size and scaling in ("spectrum", "psd"))
    terms, count = spectra.shape[-2:]
    size = 2 * (terms - 1) if input_onesided else terms
    nperseg = size if nperseg is None else nperseg
    if nfft is None:
        nfft = nperseg if input_onesided and nperseg == size + 1 else size
    windows = _Windows(window, nperseg, noverlap, nfft, spectra.dtype)
    kind = "irfft" if input_onesided else "ifft"
    segments = fft.fourier(kind, xp.swapaxes(spectra, -1, -2), {-1: windows.padded}, None, None)
    segments = segments[..., : windows.length] * (windows.weights * windows.gain(fs, scaling == "psd"))
    total, places = windows.length + (count - 1) * windows.step, windows.places(count)
    x, cover = xp.zeros((*segments.shape[:-2], total), segments.dtype), xp.zeros(total, windows.weights.dtype)
    xp.add.at(x, (..., places), segments)
    xp.add.at(cover, places, windows.weights**2)
    x = x / where(cover > 1e-10, cover, 1)
    if boundary:
        require(windows.length > 1)
        x = x[..., windows.length // 2 : -(windows.length // 2)]
    # SciPy counts the times along the first axis, whichever that is.
    return iota(size=len(x)) / fs, x

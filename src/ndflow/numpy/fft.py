"""NumPy's discrete Fourier transforms, on ndflow's arrays."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT32, real_dtype
from ndflow.core.errors import NotComposable
from ndflow.core.layout import order_of
from ndflow.core.sizes import size_of
from ndflow.numpy.arguments import ArrayLike, Axes, axis_of, deliver
from ndflow.numpy.namespace import mirror
from ndflow.numpy.registry import implement_variant, implements
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, convert, copy, full, iota, layout_of
from ndflow.primitives.fourier import fourier
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import conjugated, where
from ndflow.primitives.views import along, moved

__all__ = [*np.fft.__all__]
__getattr__, __dir__ = mirror(np.fft, globals())

#: The primitive behind each transform. Those of Hermitian signals conjugate the spectrum.
_KINDS = {"fft": "fft", "ifft": "ifft", "rfft": "rfft", "irfft": "irfft", "hfft": "irfft", "ihfft": "rfft"}


def _scale(name: str, size: int, norm: str | None, dtype: np.dtype[Any]) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    if norm == "ortho":
        return 1 / np.sqrt(dtype.type(size))
    return 1 / dtype.type(size) if (norm == "forward") != name.startswith("i") else 1


def _fitted(x: Array, length: int) -> Array:
    """Cut or padded with zeros along the last axis."""
    if x.shape[-1] >= length:
        return x if x.shape[-1] == length else along(x, x.ndim - 1, slice(length))
    return concatenate(x, full((*x.shape[:-1], length - x.shape[-1]), x.dtype, 0), axis=x.ndim - 1)


def _transformed(name: str, a: Array, size: int | None, axis: int, norm: str | None) -> Array:
    kind, axis = _KINDS[name], axis_of(axis, a.ndim)
    if size is None:
        size = 2 * (a.shape[axis] - 1) if kind == "irfft" else a.shape[axis]
    if (size := operator.index(size)) < 1:
        raise ValueError(f"{name} needs at least one point, not {size}")
    if a.dtype.kind == "V":
        raise NotComposable("NumPy's transforms do not know bfloat16")
    if kind == "rfft" and a.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers, not {a.dtype}")
    precision = np.result_type(real_dtype(a.dtype), 1.0)
    working = np.promote_types(precision, FLOAT32)
    scale = as_array(_scale(name, size, norm, precision), working)
    x = _fitted(moved(a, axis, a.ndim - 1), size // 2 + 1 if kind == "irfft" else size)
    x = convert(x, working if kind == "rfft" else np.result_type(working, 1j))
    x = fourier(conjugated(x) if name == "hfft" else x, scale, kind=kind, size=size)
    x = moved(conjugated(x) if name == "ihfft" else x, a.ndim - 1, axis)
    return convert(x, precision) if kind == "irfft" else x


def _delivered(result: Array, a: Array, out: Any) -> Array:
    # NumPy's result has its axes in the memory order of the input's.
    order = order_of(result.shape, a._data.strides)
    if out is None and layout_of(result) != order:
        return cast(result, dtype=result.dtype, order=order)
    return deliver(result, out)


def _along_one_axis(name: str, summary: str) -> Callable[..., Array]:
    def transform(
        a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
    ) -> Array:
        a = as_array(a)
        return _delivered(_transformed(name, a, n, axis, norm), a, out)

    doc = f"The {summary} along one axis, cut or padded to `n` points."
    return implement_variant(transform, doc, getattr(np.fft, name))


def _sizes_and_axes(a: Array, s: Any, axes: Any) -> list[tuple[int | None, int]]:
    if s is not None and (axes is None or any(size is None for size in s)):
        warnings.warn("give axes whenever s is given, and no None in s", DeprecationWarning, stacklevel=5)
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} sizes for {len(axes)} axes")
    sizes = [None] * len(axes) if s is None else s
    return [(a.shape[axis] if size == -1 else size, axis) for size, axis in zip(sizes, axes, strict=True)]


def _along_axes(name: str, default_axes: tuple[int, ...] | None, summary: str) -> Callable[..., Array]:
    last = name[:-1]
    others = last.replace("r", "")

    def transform(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = default_axes,
        norm: str | None = None,
        out: Any = None,
    ) -> Array:
        a = result = as_array(a)
        steps = [(others, size, axis) for size, axis in _sizes_and_axes(a, s, axes)]
        if not steps:
            getattr(np.fft, name)(np.empty(()), axes=())  # NumPy's error or deprecation warning
            return a
        steps[-1] = (last, *steps[-1][1:])
        for step, size, axis in steps if last == "irfft" else reversed(steps):
            result = _transformed(step, result, size, axis, norm)
        return _delivered(result, a, out)

    doc = f"The {summary} along several axes, cut or padded to the sizes `s`."
    return implement_variant(transform, doc, getattr(np.fft, name))


fft = _along_one_axis("fft", "Fourier transform")
ifft = _along_one_axis("ifft", "inverse Fourier transform")
rfft = _along_one_axis("rfft", "half spectrum of a real signal")
irfft = _along_one_axis("irfft", "real signal of a half spectrum")
hfft = _along_one_axis("hfft", "real spectrum of half a Hermitian signal")
ihfft = _along_one_axis("ihfft", "half Hermitian signal of a real spectrum")
fft2 = _along_axes("fft2", (-2, -1), "Fourier transform")
ifft2 = _along_axes("ifft2", (-2, -1), "inverse Fourier transform")
rfft2 = _along_axes("rfft2", (-2, -1), "half spectrum of a real signal")
irfft2 = _along_axes("irfft2", (-2, -1), "real signal of a half spectrum")
fftn = _along_axes("fftn", None, "Fourier transform")
ifftn = _along_axes("ifftn", None, "inverse Fourier transform")
rfftn = _along_axes("rfftn", None, "half spectrum of a real signal")
irfftn = _along_axes("irfftn", None, "real signal of a half spectrum")


def _shifted(x: ArrayLike, axes: Axes, direction: int) -> Array:
    x = result = as_array(x)
    for each in range(x.ndim) if axes is None else axes if np.iterable(axes) else [axes]:
        axis = axis_of(each, x.ndim)
        split = -direction * (x.shape[axis] // 2)
        result = concatenate(
            along(result, axis, slice(split, None)), along(result, axis, slice(split)), axis=axis
        )
    return copy(x) if result is x else result


@implements(np.fft.fftshift)
def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """A spectrum rolled so that frequency zero is in the middle."""
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """A centred spectrum rolled so that frequency zero is first."""
    return _shifted(x, axes, -1)


def _frequency_step(n: Any, d: Any, device: Any) -> tuple[int, Any]:
    if not hasattr(n, "__index__") or n < 0:
        raise ValueError(f"the number of points must be an integer that is not negative, not {n!r}")
    if device not in (None, "cpu"):
        raise NotComposable("NumPy decides which devices it knows")
    return size_of(n), 1.0 / (size_of(n) * d)


@implements(np.fft.fftfreq)
def fftfreq(n: int, d: Any = 1.0, device: Any = None) -> Array:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    n, step = _frequency_step(n, d, device)
    terms = iota(size=n)
    return where(terms < (n + 1) // 2, terms, terms - n) * step


@implements(np.fft.rfftfreq)
def rfftfreq(n: int, d: Any = 1.0, device: Any = None) -> Array:
    """The frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    n, step = _frequency_step(n, d, device)
    return iota(size=n // 2 + 1) * step

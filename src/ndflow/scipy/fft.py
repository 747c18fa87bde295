"""`scipy.fft`. SciPy computes all but short transforms, and the adjoint of each is another of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import real_dtype
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives.creation import convert, iota
from ndflow.primitives.fourier import ADJOINTS, multiplicities
from ndflow.primitives.matrices import real
from ndflow.primitives.pointwise import conjugated
from ndflow.scipy.operands import axes_of, fitted, inexact
from ndflow.scipy.registry import require, rule
from ndflow.scipy.routines import Linear

#: By each axis, counted from the end, the length of the signal along it.
Sizes = dict[int, int]

#: Up to this length NumPy's transform is the faster, since compiled code calls it without Python.
_SHORT = 1024
#: The normalisation under which an inverse transform has the factor that a forward one has under this.
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
#: The types of cosine and sine transform that are each other's transposes, but for the weight of an end.
_TRANSPOSES = {1: 1, 2: 3, 3: 2, 4: 4}
#: The elements that each takes at half weight, unless it is made orthogonal.
_HALVED = {("dct", 1): (0, -1), ("dct", 3): (0,), ("dst", 3): (-1,)}


def _scipys(kind: str, sizes: Sizes, **options: Any) -> Callable[[Any], Any]:
    if len(sizes) == 1:  # which takes less checking
        ((axis, size),) = sizes.items()
        return functools.partial(getattr(fft, kind), n=size, axis=axis, **options)
    return functools.partial(getattr(fft, f"{kind}n"), s=(*sizes.values(),), axes=(*sizes,), **options)


def _fitted_to(x: Array, sizes: Sizes) -> Array:
    for axis, size in sizes.items():
        x = fitted(x, axis, size)
    return x


def _two_at(marked: Any, axis: int, dtype: Any) -> Array:
    """Two where a vector is true and else one, laid along an axis."""
    return (convert(marked, real_dtype(dtype)) + 1).reshape(-1, *[1] * (-1 - axis))


def fourier(kind: str, x: Array, sizes: Sizes, norm: str | None, workers: int | None) -> Array:
    last, rank = next(reversed(sizes)), -min(sizes)
    if len(sizes) == 1 and sizes[last] <= _SHORT and (kind == "rfft" or x.dtype.kind == "c"):
        return getattr(xp.fft, kind)(x, sizes[last], last, norm)
    halved = sizes | {last: sizes[last] // 2 + 1}
    x = _fitted_to(x, halved if kind == "irfft" else sizes)
    lengths, is_real = halved if kind == "rfft" else sizes, x.dtype.kind == "f"
    shape = tuple(lengths.get(axis, x.shape[axis]) for axis in range(-rank, 0))
    dtype = real_dtype(x.dtype) if kind == "irfft" else np.result_type(x.dtype, 1j)

    def copies() -> Array:
        return multiplicities(sizes[last], real_dtype(dtype)).reshape(-1, *[1] * (-1 - last))

    def adjoint(g: Array) -> Array:
        g = fourier(ADJOINTS[kind], g / copies() if kind == "rfft" else g, sizes, _OPPOSITE[norm], workers)
        g = g * copies() if kind == "irfft" else g
        return real(g) if is_real else g

    apply = _scipys(kind, sizes, norm=norm, workers=workers)
    return Linear(f"fft.{kind}", rank, Spec(shape, dtype), apply, adjoint)(x)[0]


def _trigonometric(kind: str, type: int, x: Array, sizes: Sizes, **options: Any) -> Array:
    x, rank = _fitted_to(x, sizes), -min(sizes)

    def doubling(type: int, g: Array) -> Any:
        factor: Any = 1
        for axis, size in () if options["orthogonalize"] else sizes.items():
            for end in _HALVED.get((kind, type), ()):
                factor = factor * _two_at(iota(size=size) == end % size, axis, g.dtype)
        return factor

    def adjoint(g: Array) -> Array:
        other = _TRANSPOSES[type]
        return _trigonometric(kind, other, g * doubling(other, g), sizes, **options) / doubling(type, g)

    apply = _scipys(kind, sizes, type=type, **options)
    return Linear(f"fft.{kind}", rank, Spec(x.shape[-rank:], x.dtype), apply, adjoint)(x)[0]


def _sizes(x: Array, s: Any, axes: Any, norm: Any, is_half: bool = False) -> Sizes:
    """With `is_half`, the last of the axes holds half a spectrum."""
    require(x.size and norm in _OPPOSITE)
    given = None if s is None else [operator.index(size) for size in (s if np.iterable(s) else [s])]
    axes = axes_of(range(-len(given), 0) if axes is None and given else axes, x.ndim)
    if given is None:
        given = [x.shape[axis] for axis in axes]
        given[-1] = 2 * (given[-1] - 1) if is_half else given[-1]
    require(len(given) == len(axes) and min(given) > 0)
    return dict(zip(axes, given, strict=True))


def _declare_fourier(name: str) -> None:
    kind = {"hfft": "irfft", "ihfft": "rfft"}.get(name, name)

    def along_axes(
        default: Any,
        /,
        x: ArrayLike,
        s: Any = None,
        axes: Any = ...,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Array:
        x = inexact(x)
        require(kind != "rfft" or x.dtype.kind == "f")
        sizes = _sizes(x, s, default if axes is ... else axes, norm, kind == "irfft")
        if name == kind:
            return fourier(kind, x, sizes, norm, workers)
        found = fourier(kind, conjugated(x), sizes, _OPPOSITE[norm], workers)
        return conjugated(found)

    def along_one(
        x: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Array:
        return along_axes(None, x, n, operator.index(axis), norm, overwrite_x, workers)

    rule(getattr(fft, name))(along_one)
    rule(getattr(fft, f"{name}2"))(functools.partial(along_axes, (-2, -1)))
    rule(getattr(fft, f"{name}n"))(functools.partial(along_axes, None))


def _declare_trigonometric(name: str) -> None:
    kind = name.removeprefix("i")

    def along_axes(
        x: ArrayLike,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        x = inexact(x)
        sizes = _sizes(x, s, axes, norm)
        require(type in _TRANSPOSES and ((kind, type) != ("dct", 1) or min(sizes.values()) > 1))
        is_orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        # For complex numbers SciPy overlooks the option.
        require(x.dtype.kind == "f" or is_orthogonal == (norm == "ortho"))
        if name != kind:
            type, norm = _TRANSPOSES[type], _OPPOSITE[norm]
        return _trigonometric(kind, type, x, sizes, norm=norm, workers=workers, orthogonalize=is_orthogonal)

    def along_one(
        x: ArrayLike,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        return along_axes(x, type, n, operator.index(axis), norm, overwrite_x, workers, orthogonalize)

    rule(getattr(fft, name))(along_one)
    rule(getattr(fft, f"{name}n"))(along_axes)


for _name in (*ADJOINTS, "hfft", "ihfft"):
    _declare_fourier(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _declare_trigonometric(_name)
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    rule(getattr(fft, _name))(getattr(xp.fft, _name))

"""The discrete Fourier transform and the convolution, along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import real_dtype
from ndflow.core.layout import allocate
from ndflow.primitives.creation import convert, iota
from ndflow.primitives.matrices import Stacked
from ndflow.primitives.pointwise import conjugated
from ndflow.primitives.views import index

ADJOINTS = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


class _Fourier(Stacked):
    """The sum that `kind` names, with no normalisation but the scalar operand `scale`.

    `kind` is "fft", "ifft", "rfft" or "irfft". A signal has exactly `size` elements, and the spectrum
    of a real one `size // 2 + 1`. Only "rfft" takes a real operand, and only "irfft" gives a real result.
    """

    ranks = (1, 0)

    def gufunc(self, params: dict[str, Any]) -> tuple[np.ufunc, Exception | None]:
        name = params["kind"]
        if name == "rfft":
            name = "rfft_n_odd" if params["size"] % 2 else "rfft_n_even"
        return getattr(np.fft._pocketfft_umath, name), None  # type: ignore[attr-defined]

    def evaluate(self, x: Any, scale: Any, **params: Any) -> Any:
        return self.gufunc(params)[0](x, scale, out=allocate(*self.infer(x, scale, **params)))

    def infer(self, x: Any, scale: Any, *, kind: str, size: int) -> Spec:
        dtype = real_dtype(x.dtype) if kind == "irfft" else np.result_type(x.dtype, 1j)
        return Spec((*self.stack_shape(x, scale), size // 2 + 1 if kind == "rfft" else size), dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (1,)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any, *, kind: str, size: int) -> list[Any]:
        scale = operands[1]
        if kind == "rfft":
            g = g * (1 / multiplicities(size, scale.dtype))
        g = self(g, scale, kind=ADJOINTS[kind], size=size)
        return [g * multiplicities(size, scale.dtype) if kind == "irfft" else g, None]


def multiplicities(size: int, dtype: np.dtype[Any]) -> Array:
    """How often each term of a real signal's half spectrum occurs in the whole one."""
    frequency = iota(size=size // 2 + 1)
    return convert((frequency != 0) & (2 * frequency != size), dtype) + 1


class _Convolve(Stacked):
    """Terms `start` to `stop` of the full convolution. They include all those of complete overlap."""

    ranks = (1, 1)

    def evaluate(self, a: Any, v: Any, *, start: int, stop: int) -> Any:
        result = allocate(*self.infer(a, v, start=start, stop=stop))
        stack = result.shape[:-1]
        a, v = (np.broadcast_to(x, (*stack, x.shape[-1])) for x in (a, v))
        is_valid = stop - start == abs(a.shape[-1] - v.shape[-1]) + 1
        for row in np.ndindex(stack):
            terms = np.convolve(a[row], v[row], "valid" if is_valid else "full")
            result[row] = terms if is_valid else terms[start:stop]
        return result

    def infer(self, a: Any, v: Any, *, start: int, stop: int) -> Spec:
        return Spec((*self.stack_shape(a, v), stop - start), a.dtype)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return [1 - position for position in (0, 1) if wanted[position]]

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any, *, start: int, stop: int) -> list[Any]:
        def gradient(x: Any, other: Array) -> Array:
            first = other.shape[-1] - 1 - start
            flipped = index(conjugated(other), key=(..., slice(None, None, -1)))
            return self(g, flipped, start=first, stop=first + x.shape[-1])

        a, v = operands
        return [gradient(a, v) if wanted[0] else None, gradient(v, a) if wanted[1] else None]


fourier = _Fourier("fourier")
convolve = _Convolve("convolve")

"""Booleans packed into bytes."""

from __future__ import annotations

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike, with_axis
from ndflow.numpy.padding import pad
from ndflow.numpy.registry import implements
from ndflow.primitives.creation import constant, convert
from ndflow.primitives.reduction import reduce
from ndflow.primitives.views import along, expanded, reshaped

_BYTE = np.dtype(np.uint8)


def _shifts(bitorder: str, trailing_axes: int) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder is 'big' or 'little', not {bitorder!r}")
    shifts = np.arange(8, dtype=_BYTE)[:: -1 if bitorder == "big" else 1].copy()
    return expanded(constant(value=shifts), range(1, trailing_axes + 1))


def _extended(x: Array, axis: int, count: int) -> Array:
    return pad(x, [(0, count * (each == axis)) for each in range(x.ndim)]) if count else x


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Array:
    """Each eight truth values along an axis as one byte."""
    x, axis = with_axis(a, axis)
    if x.dtype.kind not in "biu":
        raise TypeError(f"packbits takes booleans or integers, not {x.dtype}")
    bits = _extended(convert(x != 0, _BYTE), axis, -x.shape[axis] % 8)
    octets = reshaped(bits, (*x.shape[:axis], bits.shape[axis] // 8, 8, *x.shape[axis + 1 :]))
    weighted = octets << _shifts(bitorder, x.ndim - axis - 1)
    return reduce(weighted, combine=np.add, axes=(axis + 1,), keepdims=False)


@implements(np.unpackbits)
def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """Each byte along an axis as eight zeros and ones, of which `count` are kept."""
    x, axis = with_axis(a, axis)
    if x.dtype != _BYTE:
        raise TypeError(f"unpackbits takes uint8, not {x.dtype}")
    size = 8 * x.shape[axis]
    if count is not None and count < -size:
        raise ValueError(f"cannot leave out {-count} of {size} bits")
    octets = expanded(x, (axis + 1,)) >> _shifts(bitorder, x.ndim - axis - 1) & 1
    bits = reshaped(octets, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
    return bits if count is None else along(_extended(bits, axis, max(count - size, 0)), axis, slice(count))

"""The correlation of an extended array with a kernel, of which `signal`'s and `ndimage`'s filters are made.

A small kernel is a sum of shifted slices, which fuses with the code around it. Any other is left to SciPy.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant
from ndflow.primitives.pointwise import conjugated, zero_safe_multiply
from ndflow.scipy.operands import padded, part
from ndflow.scipy.routines import Routine

#: Up to this many weights are unrolled, which takes in 5 x 5 and 3 x 3 x 3.
LARGEST_STENCIL = 27


def flipped(x: Any, rank: int) -> Any:
    return x[(..., *[slice(None, None, -1)] * rank)]


def of_equal_rank(x: Any, y: Any) -> tuple[Any, Any]:
    return x[(None,) * (y.ndim - x.ndim)], y[(None,) * (x.ndim - y.ndim)]


class Border(NamedTuple):
    """How far each of the last axes is extended before and after, and how, by `np.pad`'s name for it."""

    margins: tuple[tuple[int, int], ...]
    modes: tuple[str, ...]

    @classmethod
    def of_zeros(cls, margins: Sequence[tuple[int, int]]) -> Border:
        return cls(tuple(margins), ("constant",) * len(margins))

    def _by_axis(self) -> list[tuple[int, tuple[int, int], str]]:
        triples = zip(range(-len(self.modes), 0), self.margins, self.modes, strict=True)
        return [triple for triple in triples if any(triple[1])]

    def extended(self, x: Any, fill: Array) -> Any:
        """`fill` may differ across the leading axes."""
        fill = fill.reshape((*fill.shape, *[1] * len(self.modes)))
        x = xp.broadcast_arrays(x, fill)[0] if fill.size > 1 else x
        for axis, widths, mode in self._by_axis():
            if mode != "constant":
                x = padded(x, axis, widths, mode)
                continue
            shapes = [(*x.shape[:axis], width, *x.shape[axis:][1:]) for width in widths]
            before, after = (xp.broadcast_to(fill.reshape(fill.shape[-x.ndim :]), each) for each in shapes)
            x = xp.concatenate([before, x, after], axis)
        return x

    def folded(self, g: Any) -> tuple[Array, Array]:
        """The adjoint of `extended`: the gradients of the array and of the fill."""
        for_fill: Any = 0
        for axis, (before, after), mode in self._by_axis():
            size = g.shape[axis] - before - after
            edges = xp.concatenate([part(g, axis, None, before), part(g, axis, before + size, None)], axis)
            g = part(g, axis, before, before + size)
            if mode == "constant":
                for_fill = for_fill + xp.sum(edges, tuple(range(-len(self.modes), 0)))
                continue
            sources = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
            places = constant(value=np.delete(sources, slice(before, before + size)))
            xp.add.at(g := g.copy(), (..., places, *[slice(None)] * (-1 - axis)), edges)
        return g, as_array(for_fill, g.dtype)


def stencil(border: Border, x: Array, weights: Array, fill: Array, *, skips_zeros: bool = False) -> Array:
    """With `skips_zeros`, a weight of zero hides a NaN or an infinity."""
    rank, whole = len(border.modes), border.extended(x, fill)
    sizes = [size - count + 1 for size, count in zip(whole.shape[-rank:], weights.shape[-rank:], strict=True)]
    times = zero_safe_multiply if skips_zeros else operator.mul
    terms = [
        times(
            weights[(..., *[slice(at, at + 1) for at in place])],
            whole[(..., *[slice(at, at + size) for at, size in zip(place, sizes, strict=True)])],
        )
        for place in np.ndindex(weights.shape[-rank:])
    ]
    return functools.reduce(operator.add, terms)


class Correlation(Routine):
    """`Correlation(...)(x, weights, fill)`, all of one dtype, where `compute` is SciPy's way to the same."""

    def __init__(self, name: str, border: Border, compute: Callable[..., Any], takes_stacks: bool = False):
        super().__init__(name)
        self.border, self._compute, self.takes_stacks = border, compute, takes_stacks
        self.ranks = (len(border.modes), len(border.modes), 0)

    def run(self, *data: Any) -> Sequence[Any]:
        return (np.ascontiguousarray(self._compute(*data)),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        triples = zip(operands[0].shape, operands[1].shape, self.border.margins, strict=True)
        return (
            Spec(tuple(size + sum(pair) - count + 1 for size, count, pair in triples), operands[0].dtype),
        )

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return (0, 1, 2) if wanted[1] else (1,)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        (x, weights, fill), rank = operands, self.ranks[0]
        for_x = for_weights = for_fill = None
        if wanted[0] or wanted[2]:
            for_x, for_fill = self.border.folded(
                _overlaps(g[0], flipped(conjugated(weights), rank), rank, True)
            )
        if wanted[1]:
            for_weights = _overlaps(conjugated(self.border.extended(x, fill)), g[0], rank, False)
        return [for_x, for_weights, for_fill]


def _overlaps(x: Array, weights: Array, rank: int, is_full: bool) -> Array:
    """The correlation at every shift that overlaps at all, or only at those that overlap completely."""
    from scipy import signal  # which is slow to import, and which `ndimage` needs only for a gradient

    shape, zero = weights.shape[-rank:], as_array(0, x.dtype)
    border = Border.of_zeros([((count - 1) * is_full,) * 2 for count in shape])
    if math.prod(shape) <= LARGEST_STENCIL:
        return stencil(border, x, weights, zero)

    def compute(x: Any, weights: Any, fill: Any) -> Any:
        kernel, mode = flipped(weights, rank), "full" if is_full else "valid"
        if x.ndim == kernel.ndim == rank == 1:
            return signal.convolve(x, kernel, mode)
        return signal.fftconvolve(*of_equal_rank(x, kernel), mode, range(-rank, 0))

    return Correlation("signal.correlate", border, compute, takes_stacks=True)(x, weights, zero)[0]

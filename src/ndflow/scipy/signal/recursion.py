"""`lfilter`. Its gradient is the same filter, run backward in time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import signal

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.numpy.arguments import ArrayLike
from ndflow.primitives import fourier
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, full
from ndflow.primitives.matrices import broadcast_stacks
from ndflow.primitives.pointwise import conjugated
from ndflow.scipy.operands import axes_of, fitted, moved
from ndflow.scipy.registry import require, rule
from ndflow.scipy.routines import Routine


def _convolved(x: Array, taps: Array) -> Array:
    return fourier.convolve(x, taps, start=0, stop=x.shape[-1] + taps.shape[-1] - 1)


def _lagged_sums(u: Array, x: Array, count: int) -> Array:
    """The sum over `n` of `u[n] * conj(x[n - lag])`, for each lag below `count`."""
    size = x.shape[-1]
    later = fitted(u, -1, size + count - 1)
    return fourier.convolve(later, conjugated(x)[..., ::-1], start=size - 1, stop=size + count - 1)


class _Filter(Routine):
    """The `y` for which `a * y = b * x + state`, where `*` convolves. `state` may be left out."""

    def __init__(self, count: int) -> None:
        super().__init__("signal.lfilter")
        self.ranks = (1,) * count

    def run(self, *data: Any) -> Sequence[Any]:
        b, a, x, *state = data
        if not state:
            return (np.ascontiguousarray(signal.lfilter(b, a, x)),)
        stack = broadcast_stacks(data, self.ranks)
        x, start = (np.broadcast_to(each, stack + each.shape[-1:]) for each in (x, *state))
        return (np.ascontiguousarray(signal.lfilter(b, a, x, zi=start / a[0])[0]),)

    def function(self, *data: Any) -> Sequence[Any]:
        return self.run(*data) if data[0].ndim == data[1].ndim == 1 else super().function(*data)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return operands[2:3]

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        b, a, x, *state = operands

        def backward(taps: Array) -> Array:
            return _Filter(3)(taps, conjugated(a), g[0][..., ::-1])[0][..., ::-1]

        u: Any = backward(full((1,), a.dtype, 1)) if any((*wanted[:2], *wanted[3:])) else None
        return [
            _lagged_sums(u, x, b.shape[-1]) if wanted[0] else None,
            -_lagged_sums(u, out[0], a.shape[-1]) if wanted[1] else None,
            backward(conjugated(b)) if wanted[2] else None,
            *[fitted(u, -1, each.shape[-1]) if wanted[3] else None for each in state],
        ]


@rule(signal.lfilter)
def lfilter(b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    arrays = [xp.atleast_1d(as_array(each)) for each in (b, a)] + [as_array(x)]
    arrays += [] if zi is None else [as_array(zi)]
    dtype = np.result_type(*[each.dtype for each in arrays])
    require(dtype.char in "fdFD" and all(each.size for each in arrays))
    b, a, *signals = (convert(each, dtype) for each in arrays)
    require(b.ndim == a.ndim == 1 and signals[0].ndim == signals[-1].ndim)
    (axis,) = axes_of(axis, signals[0].ndim)
    x, *state = (moved(each, axis, -1) for each in signals)
    order = max(len(a), len(b)) - 1
    require(not state or state[0].shape == (*x.shape[:-1], order))
    if len(a) > 1:
        ensure(a[0] != 0, error=ValueError, message="the first of lfilter's coefficients `a` is zero")
    if not state:
        return moved(_Filter(3)(b, a, x)[0], -1, axis)
    (y,) = _Filter(4)(b, a, x, state[0] * a[0])
    # The last state is what the last samples would still add to later ones.
    ahead = [_convolved(each[..., -order:], fitted(taps, -1, order + 1)) for each, taps in ((x, b), (y, a))]
    final = (ahead[0] - ahead[1])[..., -order:] / a[0]
    if x.shape[-1] < order:
        final = final + fitted(state[0][..., x.shape[-1] :], -1, order)
    return moved(y, -1, axis), moved(final, -1, axis)

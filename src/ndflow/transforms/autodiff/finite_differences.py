"""Derivatives of opaque code from its values alone. Everything here works on plain NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.core.dtypes import is_inexact

Data = Sequence[Any]

#: Steps are relative to the size of an entry, down to this size.
_SMALLEST_SCALE = 0.1
_BFLOAT16_EPSILON = 2.0**-7


def epsilon(arrays: Data) -> float:
    """The rounding error of the coarsest of the dtypes."""
    dtypes = [x.dtype for x in arrays if is_inexact(x.dtype)]
    return max(
        [_BFLOAT16_EPSILON if each.kind == "V" else float(np.finfo(each).eps) for each in dtypes], default=0.0
    )


def step_along(inputs: Data, directions: Data, rounding: float) -> float:
    """The multiple of the directions at which truncation and rounding errors are about equal."""
    limits = [
        np.min(np.maximum(np.abs(x), _SMALLEST_SCALE)[moves] / np.abs(direction)[moves])
        for x, direction in zip(inputs, directions, strict=True)
        if (moves := np.asarray((direction != 0) & np.isfinite(x))).any()
    ]
    return rounding ** (1 / 3) * float(min(limits, default=1.0))


def directional_difference(
    function: Callable[..., Data], inputs: Data, directions: Data, step: float = 0.0
) -> Data:
    """Central differences of each result."""
    step = step or step_along(inputs, directions, epsilon(inputs))

    def moved(distance: float) -> Data:
        pairs = zip(inputs, directions, strict=True)
        return function(*[np.asarray(x + distance * t, x.dtype) if t.any() else x for x, t in pairs])

    return [
        (above - below) / (2 * step) if is_inexact(above.dtype) else np.zeros_like(above)
        for above, below in zip(moved(step), moved(-step), strict=True)
    ]


def basis(models: Data) -> Iterator[tuple[int, tuple[int, ...], complex, Data]]:
    """Each real direction among arrays like these: which array, where, 1 or 1j, and the arrays themselves."""
    for number, x in enumerate(models):
        for place in np.ndindex(x.shape) if is_inexact(x.dtype) else ():
            for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
                vectors = [np.zeros_like(each) for each in models]
                vectors[number][place] = unit
                yield number, place, unit, vectors


def inner(first: Data, second: Data) -> float:
    """The real inner product, in which a zero on either side beats infinity and NaN."""
    total = 0.0
    for a, b in zip(first, second, strict=True):
        both = np.asarray((a != 0) & (b != 0))
        total += np.vdot(np.asarray(a)[both].astype(complex), np.asarray(b)[both].astype(complex)).real
    return total


def transposed(linear: Callable[[Data], Data], models: Data, vectors: Data) -> Data:
    """The transpose of a linear map on arrays like `models`, at `vectors`. It costs one call an element."""
    results = [np.zeros_like(x) for x in models]
    if any(vector.any() for vector in vectors):
        for number, place, unit, directions in basis(models):
            results[number][place] += unit * inner(linear(directions), vectors)
    return results

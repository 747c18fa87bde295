"""Work on indices alone, whose results' sizes depend on them. A compiled function guards those sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Spec
from ndflow.core.errors import NoValueError, user_site
from ndflow.primitives.host import HostFunction, host_call


class _Pattern(HostFunction):
    """It remembers its last answer, since from call to call it is mostly the values that change."""

    def __init__(self, name: str, compute: Callable[..., Sequence[Any]]) -> None:
        super().__init__(name, self._remembered)
        self._compute = compute
        self._last: tuple[Sequence[Any], Sequence[Any]] | None = None

    def _remembered(self, *indices: Any) -> Sequence[Any]:
        last = self._last
        if last is None or not all(map(np.array_equal, indices, last[0])):
            last = self._last = ([x.copy() for x in indices], self._compute(*indices))
        return last[1]

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        raise NoValueError(
            f"the size of {self.name} depends on data (at {user_site()}), which the body of a loop cannot "
            "allow. Make the matrix before the loop."
        )


def distinct(majors: Array, minors: Array, width: int) -> Sequence[Array]:
    """The distinct places in order, and the position among them of each that was given."""

    def compute(majors: Any, minors: Any) -> Sequence[Any]:
        places, positions = np.unique(majors * width + minors, return_inverse=True)
        return *np.divmod(places, width), positions

    return host_call(majors, minors, call=_Pattern("a sparse matrix's pattern", compute))


def _matches(first: Any, second: Any) -> Sequence[Any]:
    order = np.argsort(second, kind="stable")
    starts, stops = (np.searchsorted(second[order], first, side) for side in ("left", "right"))
    counts = stops - starts
    left = np.repeat(np.arange(len(first)), counts)
    return left, order[np.arange(len(left)) + (stops - np.cumsum(counts))[left]]


def matches(first: Array, second: Array) -> Sequence[Array]:
    """Every pair of positions at which two vectors of integers are equal."""
    return host_call(first, second, call=_Pattern("a product of sparse matrices", _matches))

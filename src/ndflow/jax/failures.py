"""Errors that depend on data. XLA cannot raise, so a graph carries the number of its first failed check."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ndflow.core.errors import GuardFailed
from ndflow.jax.table import lowers


class Failures:
    """The checks of one graph."""

    def __init__(self) -> None:
        self.errors: list[tuple[type[Exception], str]] = []
        #: Zero, or one more than the position of the error.
        self.code: Any = np.int32(0)
        #: By identity, the integers that were clamped, each with its least and its greatest value.
        self.ranges: dict[int, tuple[Any, float, float]] = {}


#: Set while a graph is built.
failures: ContextVar[Failures | None] = ContextVar("ndflow checks of a graph", default=None)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def require(holds: Any, error: type[Exception], message: str) -> None:
    """Raise unless every element is true: now, or after the graph has run."""
    graph = failures.get()
    if graph is not None:
        graph.errors.append((error, message))
        graph.code = jnp.where((graph.code != 0) | jnp.all(holds), graph.code, np.int32(len(graph.errors)))
    elif not jnp.all(holds):
        raise error(message)


def _range_of(x: Any) -> tuple[float, float]:
    graph = failures.get()
    if isinstance(x, np.integer):
        return int(x), int(x)
    return (graph.ranges if graph else {}).get(id(x), (x, -math.inf, math.inf))[1:]


def note_clamp(choose: Callable[..., float], operands: Sequence[Any], result: Any) -> None:
    """A graph with no checks may write its arguments in place, so a clamped index must need none."""
    if (graph := failures.get()) is not None:
        low, high = map(choose, *map(_range_of, operands))
        graph.ranges[id(result)] = result, low, high


def checked(indices: Any, size: int) -> Any:
    """Indices into an axis, with negative ones counted from its end. Those outside it fail."""
    low, high = _range_of(indices)
    if low >= 0 and high < size:
        return indices
    require((indices >= -size) & (indices < size), IndexError, f"an index is out of bounds for size {size}")
    return jnp.where(indices < 0, indices + size, indices)


@lowers("ensure")
def _ensure(holds: Any, *, error: type[Exception], message: str) -> tuple[()]:
    require(holds, error, message)
    return ()


@lowers("expect")
def _expect(x: Any, *, value: np.generic) -> tuple[()]:
    same = jnp.ravel(x).view(np.uint8) == np.ravel(value).view(np.uint8)
    require(same, GuardFailed, f"a value that was {value} has changed")
    return ()

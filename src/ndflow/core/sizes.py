"""Sizes that are known only when a graph runs, such as Keras's batch size.

`ndflow.tensorflow` and `ndflow.frontend.ast` make them. The layers below only let them pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from ndflow.core import scopes


class UnknownSize:
    """It has an integer's arithmetic, and `operator.index` refuses it."""

    __slots__ = ()

    #: Applies a primitive whose params hold one. None until the first is made.
    executor: Callable[..., Any] | None = None
    #: From a shape that holds one, a dtype and an order: an array that has no backing yet.
    empty: Callable[..., Any]

    @staticmethod
    def register_backend(executor: Callable[..., Any], empty: Callable[..., Any]) -> None:
        UnknownSize.executor, UnknownSize.empty = executor, empty

    @property
    def nominal(self) -> int:
        """What it counts as in a layout."""
        raise NotImplementedError

    def is_same(self, other: Any) -> bool:
        """Whether the two are equal in every run."""
        raise NotImplementedError

    def broadcast_with(self, other: Any) -> Any:
        raise NotImplementedError

    def at_least(self, bound: Any) -> Any:
        raise NotImplementedError


def size_of(value: Any) -> Any:
    """As `operator.index`, but an unknown size passes."""
    if type(value) is int:
        return value
    as_size = getattr(type(value), "_as_size", None)
    return operator.index(value) if as_size is None else as_size(value)


def is_known(shape: Iterable[Any]) -> bool:
    return not any(map(holds_unknown, shape))


def holds_unknown(param: Any) -> bool:
    if type(param) is slice:
        param = (param.start, param.stop, param.step)
    return any(map(holds_unknown, param)) if isinstance(param, tuple) else isinstance(param, UnknownSize)


def nominal_shape(shape: tuple[Any, ...]) -> tuple[int, ...]:
    """The shape of the data that gives such an array's layout."""
    return tuple([max(size.nominal, 2) if isinstance(size, UnknownSize) else size for size in shape])


def same_size(first: Any, second: Any) -> bool:
    """Whether two sizes are equal in every run. `==` may instead assume that they are, and check it then."""
    if isinstance(first, UnknownSize):
        return first.is_same(second)
    return not isinstance(second, UnknownSize) and first == second


def same_shape(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    if UnknownSize.executor is None and scopes.interpreter.get() is None:
        return first == second
    return len(first) == len(second) and all(map(same_size, first, second))


def larger(first: Any, second: Any) -> Any:
    if isinstance(first, UnknownSize):
        return first.at_least(second)
    return second.at_least(first) if isinstance(second, UnknownSize) else max(first, second)


def smaller(first: Any, second: Any) -> Any:
    return first + second - larger(first, second)

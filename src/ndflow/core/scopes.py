"""The state that belongs to one thread or task. While all of it is None, calls go straight to NumPy."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ndflow.core.devices import Device
    from ndflow.core.dispatch import Interpreter
    from ndflow.core.promotion import Policy

T = TypeVar("T")

interpreter: ContextVar[Interpreter | None] = ContextVar("ndflow interpreter", default=None)
policy: ContextVar[Policy | None] = ContextVar("ndflow promotion", default=None)
device: ContextVar[Device | None] = ContextVar("ndflow device", default=None)

#: Each gives the context that a random draw needs while its library builds a graph, or else None.
graph_builders: list[Callable[[], AbstractContextManager[None] | None]] = []


class setting:
    """A context in which a variable has a value."""

    __slots__ = ("_tokens", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable: ContextVar[Any] = variable
        self._value = value
        self._tokens: list[Any] = []

    def __enter__(self) -> None:
        self._tokens.append(self._variable.set(self._value))

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._tokens.pop())

"""The table from each primitive's name to a function from its operands and params to its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

lowerings: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        lowerings.update(dict.fromkeys(names, function))
        return function

    return register

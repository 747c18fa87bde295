"""The table from each primitive's name to the way in which TensorFlow computes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Lowering(NamedTuple):
    #: From the operands as tensors, and the params, to the results as tensors.
    function: Callable[..., Any]
    #: From the operands and the params: whether TensorFlow's own gradient of those ops is ndflow's.
    keeps_gradient: Callable[..., bool]


lowerings: dict[str, Lowering] = {}


def lowers(*names: str, keeps_gradient: bool | Callable[..., bool] = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        test = keeps_gradient if callable(keeps_gradient) else lambda *operands, **params: keeps_gradient
        lowerings.update(dict.fromkeys(names, Lowering(function, test)))
        return function

    return register

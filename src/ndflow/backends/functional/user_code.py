"""Calls between a back end and the user's Python."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.devices import may_mix
from ndflow.core.dispatch import Operands, Params
from ndflow.core.primitive import Primitive
from ndflow.core.promotion import NUMPY
from ndflow.transforms.conversion.scope import unconverted


def call_isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function outside every transform and scope, whenever it is that the library asks."""

    def call() -> Any:
        scopes.policy.set(NUMPY)
        may_mix.set(True)
        with np.errstate(all="ignore"):
            return function(*arguments)

    return contextvars.Context().run(call)


def make_callback(primitive: Primitive, operands: Operands, params: Params) -> Callable[..., Sequence[Any]]:
    """The primitive as a callback: from NumPy data to its results, or to a write's new destination."""
    scalars = [operand._is_scalar for operand in operands]

    def evaluate(*given: Any) -> list[Any]:
        data = [
            np.asarray(x)[()] if is_scalar else np.asarray(x)
            for x, is_scalar in zip(given, scalars, strict=True)
        ]
        if primitive.writes:
            data[0] = data[0].copy()
        with unconverted():
            results = primitive.evaluate(*data, **params)
        return data[:1] if primitive.writes else list(results) if primitive.multiple else [results]

    return evaluate

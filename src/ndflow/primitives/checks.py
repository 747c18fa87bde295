"""Checks on data that stay in a program: for the user's errors, and for a recording's assumptions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.errors import GuardFailed, NoValueError, user_site
from ndflow.core.primitive import Primitive


class _Check(Primitive):
    multiple = True
    has_effect = True
    differentiable = False

    def infer(self, x: Any, **params: Any) -> tuple[()]:
        return ()


class _Ensure(_Check):
    """Raises `error(message)` unless every element of a boolean array is true."""

    def evaluate(self, holds: Any, *, error: type[Exception], message: str) -> tuple[()]:
        if not holds.all():
            raise error(message)
        return ()

    def batch(self, size: int, operands: Any, batched: Any, **params: Any) -> tuple[()]:
        return self(*operands, **params)


class _Expect(_Check):
    """Raises `GuardFailed` unless an array of one element has the same bits as the scalar `value`."""

    def evaluate(self, x: Any, *, value: np.generic) -> tuple[()]:
        if x.tobytes() != value.tobytes():
            raise GuardFailed(f"a value that was {value} is now {x}")
        return ()

    def batch(self, size: int, operands: Any, batched: Any, *, value: np.generic) -> Array:
        raise NoValueError(f"Python needs a value that differs from row to row (at {user_site()})")


ensure = _Ensure("ensure")
expect = _Expect("expect")

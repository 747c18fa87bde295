"""The conversion that is in force in this thread or task."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from ndflow.core import scopes

#: A `Conversion`. While it is None, a converted copy does just what its original does.
current: ContextVar[Any] = ContextVar("ndflow conversion", default=None)


def unconverted() -> AbstractContextManager[None]:
    """A context for opaque code, such as the body of a custom operation, which has NumPy itself."""
    return scopes.setting(current, None)

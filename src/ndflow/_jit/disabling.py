"""`disable_jit`: compiled functions run their Python, so that a debugger can step through it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

from ndflow.core import scopes
from ndflow.runtime._native import Compiled

_disabled = ContextVar(
    "ndflow disable_jit", default=os.environ.get("NDFLOW_DISABLE_JIT", "") not in ("", "0")
)
Compiled._count_disabling(_disabled.get())

is_disabled = _disabled.get


@contextlib.contextmanager
def bypass_fast_path() -> Iterator[None]:
    """A block in which C leaves each call, in any thread, to the dispatcher's Python."""
    Compiled._count_disabling(1)
    try:
        yield
    finally:
        Compiled._count_disabling(-1)


def enable_jit() -> contextlib.AbstractContextManager[None]:
    return scopes.setting(_disabled, False)


@contextlib.contextmanager
def disable_jit() -> Iterator[None]:
    """A block in which compiled functions run their Python, in this thread or task only.

    `NDFLOW_DISABLE_JIT=1` in the environment does the same for the whole process.
    """
    with bypass_fast_path(), scopes.setting(_disabled, True):
        yield

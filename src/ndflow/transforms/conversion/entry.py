"""How a transform calls the user's function."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import TracebackType
from typing import Any

import ndflow.core as core
from ndflow.core import scopes
from ndflow.core.errors import RowsDiverge
from ndflow.transforms.conversion.callees import Conversion
from ndflow.transforms.conversion.scope import current
from ndflow.transforms.speculation.interception import intercept_effects, list_deferred_values
from ndflow.transforms.speculation.state import Speculation, SpeculationAborted, get_speculation

_OWN_FILES = os.path.dirname(os.path.dirname(core.__file__)) + os.sep


def shorten_traceback(error: BaseException) -> None:
    """Drop ndflow's frames but for the one that raised, unless `NDFLOW_FULL_TRACEBACKS` is set."""
    if os.environ.get("NDFLOW_FULL_TRACEBACKS"):
        return
    kept, entry = [], error.__traceback__
    while entry is not None:
        if entry.tb_next is None or not entry.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
            kept.append(entry)
        entry = entry.tb_next
    for item in reversed(kept):
        entry = TracebackType(entry, item.tb_frame, item.tb_lasti, item.tb_lineno)
    error.__traceback__ = entry


def call_converted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function so that it, and the user's code that it calls, have ndflow in place of NumPy."""
    scope = current.get()
    token = None if scope is not None else current.set(scope := Conversion())
    outer_error, scope.internal_error = scope.internal_error, None
    try:
        try:
            if get_speculation() is None:
                return scope.resolve_callee(function)(*args, **kwargs)
            with intercept_effects(scope):
                return scope.resolve_callee(function)(*args, **kwargs)
        finally:
            if scope.internal_error is not None:
                raise scope.internal_error
    except Exception as error:
        shorten_traceback(error)
        raise
    finally:
        scope.internal_error = outer_error
        if token is not None:
            current.reset(token)


def call_speculatively(
    function: Callable[..., Any], args: Any, kwargs: Any, discards_effects: bool = False
) -> Any:
    """`call_converted` for a body that the innermost interpreter runs once for many rows or iterations.

    It raises `RowsDiverge` in place of the body's first Python effect, which has not happened.
    """
    interpreter: Any = scopes.interpreter.get()
    scope = current.get()
    speculation = interpreter.speculation = Speculation(
        lambda: [function, *args, *kwargs.values(), *list_deferred_values(scope)], discards_effects
    )
    try:
        result = call_converted(function, *args, **kwargs)
    except (SpeculationAborted, Exception):
        if speculation.abort_reason is None:
            raise
    finally:
        interpreter.speculation = None
    if speculation.abort_reason is not None:
        raise RowsDiverge(f"the body {speculation.abort_reason}, so it needs one call for each row")
    return result


def call_without_handlers(function: Callable[..., Any], /, *args: Any) -> Any:
    """`call_converted`, but it raises any exception that reaches a handler in the user's code.

    It serves a trace without data, where the same code may well raise nothing for real numbers.
    """
    scope = current.get() or Conversion()
    outer_type, scope.internal_error_type = scope.internal_error_type, Exception
    try:
        with scopes.setting(current, scope):
            return call_converted(function, *args)
    finally:
        scope.internal_error_type = outer_type

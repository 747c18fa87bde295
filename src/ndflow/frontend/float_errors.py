"""Whether `np.errstate` or a warnings filter asks for something that machine code cannot do."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np

from ndflow.runtime._native import Compiled

_FLOAT_ERRORS = ("divide by zero", "overflow", "underflow", "invalid value")
_OPERATIONS = (
    *("cast", "reduce", "accumulate", "reduceat", "at", "dot", "det", "slogdet"),
    *[name for name, value in vars(np).items() if isinstance(value, np.ufunc)],
)
#: By category, the warnings that NumPy gives for some values of an operation's operands.
_MESSAGES: dict[type[Warning], list[str]] = {
    RuntimeWarning: [
        *("Mean of empty slice.", "Degrees of freedom <= 0 for slice."),
        *("All-NaN slice encountered", "All-NaN axis encountered"),
        *[
            f"{error} encountered in {prefix}{operation}"
            for error in _FLOAT_ERRORS
            for prefix in ("", "scalar ")
            for operation in _OPERATIONS
        ],
    ],
    np.exceptions.ComplexWarning: ["Casting complex values to real discards the imaginary part"],
    np.exceptions.RankWarning: ["Polyfit may be poorly conditioned"],
}

#: Its value is another object whenever `np.errstate` or `np.seterr` has changed anything.
_error_state: ContextVar[object] = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
_quiet = [_error_state.get() if {*np.geterr().values()} <= {"ignore", "warn"} else None]
Compiled._watch_errors(_error_state, _quiet)

#: Where it is set, `catch_warnings` keeps its filters in a context variable instead of `warnings.filters`.
_is_context_aware = getattr(sys.flags, "context_aware_warnings", False)
_warnings_context: ContextVar[Any] | None = vars(warnings)["_warnings_context"] if _is_context_aware else None
_quiet_filters: list[tuple[Any, ...]] = [()]
Compiled._watch_filters(vars(warnings), _warnings_context, _quiet_filters)


def raises_float_errors() -> bool:
    """Whether NumPy has been asked to raise, or to call back, where machine code would go on with an inf."""
    return _error_state_raises() or _filters_raise()


def _error_state_raises() -> bool:
    if (state := _error_state.get()) is _quiet[0]:
        return False
    if {*np.geterr().values()} <= {"ignore", "warn"}:
        _quiet[0] = state
        return False
    return True


def _filters_raise() -> bool:
    context = None if _warnings_context is None else _warnings_context.get(None)
    filters: tuple[Any, ...] = tuple(warnings.filters if context is None else context._filters)
    known = _quiet_filters[0]
    if len(filters) == len(known) and all(map(operator.is_, filters, known)):
        return False
    if _has_error_filter(filters):
        return True
    _quiet_filters[0] = filters
    return False


@functools.lru_cache(maxsize=32)
def _has_error_filter(filters: tuple[Any, ...]) -> bool:
    """Whether an "error" filter can be the first to match one of `_MESSAGES`, in some module and line."""
    for category, messages in _MESSAGES.items():
        for action, pattern, filter_category, module, line in filters:
            if not issubclass(category, filter_category):
                continue
            matched = {text for text in messages if pattern is None or pattern.match(text)}
            if action == "error" and matched:
                return True
            if module is None and not line:
                messages = [text for text in messages if text not in matched]
    return False

"""Reruns a deoptimized call in Python, without the prints, log records and warnings that it has emitted.

The rerun executes copies of the user's functions in which each call expression goes through `resolve_callee`.
An effect that it could not intercept, such as one inside an operator method, is `EffectKind.IRREVOCABLE`, and
has not run.
"""

from __future__ import annotations

import functools
import inspect
import logging
import warnings
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from ndflow.frontend.ast.externals import is_library_function
from ndflow.semantics.purity import LOGGING_METHODS
from ndflow.transforms.conversion.rewriting import HookSet

_EFFECT_FUNCTIONS = (print, warnings.warn, *[getattr(logging, name) for name in LOGGING_METHODS])


def _skip_effect(*args: Any, **kwargs: Any) -> None:
    pass


def _is_effect(callee: Any) -> bool:
    if type(callee) is MethodType:
        return isinstance(callee.__self__, logging.Logger) and callee.__name__ in LOGGING_METHODS
    return type(callee) in (BuiltinFunctionType, FunctionType) and callee in _EFFECT_FUNCTIONS


class Rerun:
    """Skips the first `effect_count` effects of one call."""

    def __init__(self, effect_count: int) -> None:
        self._remaining_count = effect_count
        # With a hook for attributes, a method reaches `resolve_callee` bound.
        self._hooks = HookSet({"resolve_callee": self.resolve_callee, "load_attribute": getattr})

    def resolve_callee(self, callee: Any) -> Any:
        """What a call expression calls instead of `callee`."""
        cls = type(callee)
        if not self._remaining_count:
            return callee
        if _is_effect(callee):
            self._remaining_count -= 1
            return _skip_effect
        if cls is FunctionType:
            return callee if is_library_function(callee) else self._copy_function(callee)
        if cls is MethodType:
            return MethodType(self.resolve_callee(callee.__func__), callee.__self__)
        if cls is functools.partial:
            return cls(self.resolve_callee(callee.func), *callee.args, **callee.keywords)
        if hasattr(cls, "python_function"):
            return self.resolve_callee(callee.python_function)
        if type(method := inspect.getattr_static(cls, "__call__", None)) is FunctionType:
            return self.resolve_callee(MethodType(method, callee))
        return callee

    def _copy_function(self, function: FunctionType) -> FunctionType:
        code = self._hooks.convert(function.__code__).code
        copy = FunctionType(
            code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

"""Strings: an array of code points if a loop indexes it, and otherwise a Python object."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.frontend.ast import callbacks, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.values import CodePoint, CodePointArray, PythonObject
from ndflow.ir.checked_builder import RestartCapture
from ndflow.ir.proxies.numbers import COMPARISONS, apply_operator, make_number
from ndflow.primitives.creation import constant


def encode_code_points(text: str) -> Any:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def is_string(value: Any) -> bool:
    return type(value) in (str, CodePointArray, CodePoint) or (
        type(value) is PythonObject and value.cls is str
    )


def to_code_points(ctx: Context, text: str) -> CodePointArray:
    """Convert a constant string to an array. One from the caller becomes an input, so that it may vary."""
    if (name := ctx.externals.strings.get(id(text))) is not None and len(text) > 1:
        ctx.inference.texts.add(name)
        raise RestartCapture
    return CodePointArray((constant(value=encode_code_points(text)),))


def _get_code_point(value: Any) -> Any:
    return (
        value[0]
        if type(value) is CodePoint
        else ord(value)
        if type(value) is str and len(value) == 1
        else None
    )


def apply_string_operator(ctx: Context, function: Callable[..., Any], a: Any, b: Any) -> Any:
    """An operator on two values, at least one of which is a string."""
    if function not in COMPARISONS:
        return callbacks.format_string(ctx, function, (a, b))
    if _get_code_point(a) is not None and _get_code_point(b) is not None:
        return make_number(
            ctx, apply_operator(ctx, function, _get_code_point(a), _get_code_point(b)).value, True
        )
    if type(a) is type(b) is CodePointArray and function in (operator.eq, operator.ne):
        return ctx.call(prelude.compare_strings, (a[0], b[0], function is operator.eq), {})
    return ctx.call_python(function, (a, b), True)


def call_method(ctx: Context, owner: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    function = getattr(str, name)
    if name in ("format", "join"):
        arguments = [ctx.call(list, args, {})] if name == "join" else args
        return callbacks.format_string(ctx, function, (owner, *arguments), kwargs)
    example = ctx.fold_constant(lambda: function(*callbacks.make_sample(ctx, (owner, *args)), **kwargs))
    return callbacks.call_like(ctx, function, (owner, *args), kwargs, example)

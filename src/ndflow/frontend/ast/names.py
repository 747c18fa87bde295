"""Name resolution: locals, free variables, globals and built-ins."""

from __future__ import annotations

import builtins
from itertools import pairwise
from typing import Any

from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.values import UNBOUND, CallFrame, External
from ndflow.ir.checked_builder import Unsupported


def _find_frame(ctx: Context, name: str) -> CallFrame | None:
    frame: CallFrame | None = ctx.frame
    while frame is not None and name not in frame.names:
        frame = None if name in frame.scope.globals else frame.parent
    if frame is not None and (frame, None) not in ctx.state:
        raise Unsupported("a function is called on a path on which it may not have been made")
    return frame


def _resolve_nonlocal(ctx: Context, name: str) -> tuple[External, str]:
    function = ctx.frame.home
    if name in function.value.__code__.co_freevars and name not in ctx.frame.scope.globals:
        return ctx.externals.cell(function, name), "cell_contents"
    return ctx.externals.namespace(function.value.__globals__), name


def mangle_name(ctx: Context, name: str) -> str:
    """Apply Python's name mangling to a private `name` inside a class."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    code = ctx.frame.home.value.__code__
    owners = [
        part
        for part, following in pairwise(code.co_qualname.split("."))
        if "<locals>" not in (part, following)
    ]
    return f"_{owners[-1].lstrip('_')}{name}" if owners else name


def load(ctx: Context, name: str) -> Any:
    if (frame := _find_frame(ctx, name)) is not None:
        error = UnboundLocalError if frame.scope is ctx.frame.scope else NameError
        message = f"cannot access the variable {name!r} where it is not associated with a value"
        value = ctx.state[frame, name] = ctx.require_bound(
            ctx.state.get((frame, name), UNBOUND), error, message
        )
        return value
    if type(ctx.frame.home) is not External:
        # The prelude's names never change.
        namespace = ctx.frame.home.__globals__
        return namespace[name] if name in namespace else getattr(builtins, name)
    holder, key = _resolve_nonlocal(ctx, mangle_name(ctx, name))
    value = ctx.load_member(holder, key)
    if value is UNBOUND and holder.is_namespace:
        value = ctx.load_member(ctx.externals.namespace(ctx.frame.home.value.__builtins__), name)
    return ctx.require_bound(value, NameError, f"name {name!r} is not defined")


def store(ctx: Context, name: str, value: Any) -> None:
    if (frame := _find_frame(ctx, name)) is not None:
        ctx.state[frame, name] = value
    else:
        ctx.externals.store(*_resolve_nonlocal(ctx, mangle_name(ctx, name)), value)

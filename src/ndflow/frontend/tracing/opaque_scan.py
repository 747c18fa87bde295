"""Finds an opaque call that a long trace is heading for, so that it can stop before it gets there."""

from __future__ import annotations

import ast
import builtins
import dis
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from ndflow.core.errors import Site
from ndflow.frontend.ast.source import get_definition
from ndflow.frontend.tracing.call_hooks import MAY_COMPILE
from ndflow.frontend.tracing.tracer import SourcePosition
from ndflow.ir.checked_builder import Unsupported
from ndflow.transforms.conversion.callees import Conversion
from ndflow.transforms.conversion.libraries import is_convertible

_MAX_CALL_DEPTH = 3


class _Classifier(Conversion):
    """Its `callee` notes the name of an opaque callable."""

    name: str | None = None

    def wrap_opaque(self, function: Callable[..., Any], name: str) -> Any:
        self.name = name
        return function

    def wrap_cached(self, function: Any) -> Any:
        return function


def _find_opaque_name(callee: Any) -> str | None:
    classifier = _Classifier()
    classifier.resolve_callee(callee)
    return None if classifier.name is None or classifier.name.startswith(MAY_COMPILE) else classifier.name


def _resolve_global(node: ast.expr, function: FunctionType) -> Any:
    """What a global, a built-in or an attribute of a module holds. None for any other expression."""
    if isinstance(node, ast.Attribute):
        module = _resolve_global(node.value, function)
        return vars(module).get(node.attr) if type(module) is ModuleType else None
    code = function.__code__
    if not isinstance(node, ast.Name) or node.id in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        return None
    return function.__globals__.get(node.id, vars(builtins).get(node.id))


def scan_opaque_calls(site: Site, function: Any, depth: int = 0) -> tuple[str, list[SourcePosition]] | None:
    """The name of an opaque call on a line, and the calls that lead to it from a function."""
    function = getattr(function, "__func__", function)
    if not is_convertible(function) or depth > _MAX_CALL_DEPTH:
        return None
    code = function.__code__
    try:
        definition = get_definition(code, function.__globals__)
    except Unsupported:
        return None
    for node in ast.walk(definition):
        if not isinstance(node, ast.Call) or (callee := _resolve_global(node.func, function)) is None:
            continue
        offset = SourcePosition(
            code, dis.Positions(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
        )
        if (inner := scan_opaque_calls(site, callee, depth + 1)) is not None:
            return inner[0], [offset, *inner[1]]
        is_there = code.co_filename == site.code.co_filename and node.lineno <= site.line <= (
            node.end_lineno or 0
        )
        if is_there and (name := _find_opaque_name(callee)) is not None:
            return name, [offset]
    return None

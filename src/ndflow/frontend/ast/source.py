"""Finds the syntax tree of a function, and verifies that it compiles to the function's code."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ndflow.ir.checked_builder import Unsupported

Definition = ast.FunctionDef | ast.Lambda


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@functools.lru_cache(maxsize=64)
def _parse_module(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


@functools.lru_cache(maxsize=256)
def _compile_statements(statements: tuple[ast.stmt, ...], flags: int) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return list(
            _walk_code(compile(ast.Module(list(statements), []), "", "exec", flags, dont_inherit=True))
        )


def _is_same_code(candidate: CodeType, code: CodeType) -> bool:
    if not any("@pytest_ar" in item.co_names for item in _walk_code(code)):
        return candidate == code
    # pytest has rewritten the assertions, which only adds names and constants.
    constants = {repr(item) for item in code.co_consts}
    return (
        (candidate.co_name, candidate.co_firstlineno) == (code.co_name, code.co_firstlineno)
        and set(candidate.co_names) <= set(code.co_names)
        and all(isinstance(item, CodeType) or repr(item) in constants for item in candidate.co_consts)
    )


def _get_first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _contains_code(node: ast.Lambda, code: CodeType) -> bool:
    """Whether all of a lambda's instructions come from this node's body."""
    body: Any = node.body
    return all(
        (body.lineno, body.col_offset) <= (line, column)
        and (last, end) <= (body.end_lineno, body.end_col_offset)
        for line, last, column, end in code.co_positions()
        if column is not None and end
    )


@functools.lru_cache(maxsize=1024)
def _definition(code: CodeType, text: str) -> Definition | None:
    tree, line = _parse_module(text), code.co_firstlineno
    enclosing = [item for item in tree.body if _get_first_line(item) <= line <= (item.end_lineno or 0)]
    imports = [
        item for item in tree.body if isinstance(item, (ast.Import, ast.ImportFrom)) and item not in enclosing
    ]
    flags = code.co_flags & __future__.annotations.compiler_flag
    # A call of an imported name compiles in a way of its own, and a notebook compiles each statement alone.
    candidates = ((*imports, *enclosing), tuple(enclosing), tuple(tree.body))
    if not any(
        _is_same_code(item, code)
        for statements in candidates
        for item in _compile_statements(statements, flags)
    ):
        return None
    found = [
        node
        for statement in enclosing
        for node in ast.walk(statement)
        if isinstance(node, (ast.FunctionDef, ast.Lambda))
        and (getattr(node, "name", "<lambda>"), _get_first_line(node)) == (code.co_name, line)
    ]
    if len(found) > 1:
        found = [node for node in found if isinstance(node, ast.Lambda) and _contains_code(node, code)]
    return found[-1] if found else None


_declared_definitions: dict[int, tuple[Definition, Any]] = {}


def declare_definition(code: CodeType, definition: Definition) -> None:
    """Register the `definition` of `code` that was compiled from a tree, and so has no source file."""
    key, table = id(code), _declared_definitions
    table[key] = (definition, weakref.ref(code, lambda _: table.pop(key, None)))


def _get_prompt_lines(code: CodeType) -> list[str]:
    """The input to `python -c` or to the REPL that made `code`. `inspect` reads it for functions only."""
    return getattr(linecache, "_getlines_from_code", lambda code: [])(code)


def get_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    if id(code) in _declared_definitions:
        return _declared_definitions[id(code)][0]
    # cloudpickle drops the name of the file from the code that it sends to a worker.
    file = namespace.get("__file__", "") if code.co_filename == "<dynamic-code>" else code.co_filename
    for is_retry in (False, True):
        if is_retry:
            linecache.checkcache(file)
        try:
            found = _definition(code, "".join(linecache.getlines(file, namespace) or _get_prompt_lines(code)))
        except SyntaxError:
            found = None
        if found is not None:
            return found
    raise Unsupported(f"the source of {code.co_name} is missing, or has changed since it was run")

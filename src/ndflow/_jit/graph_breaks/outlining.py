"""Rewrites a function around one call that cannot be compiled, so that the rest of it still can.

    for t in range(n):                 for t in range(n):
        u = u + dt * f(u)        ->        u = subgraph(u, dt) if it is enabled, else as before
        plot(u)                            plot(u)

Each run of statements becomes a function of the variables that it reads, and returns those that are needed
later. It keeps its lines, globals and cells. A flag for each subgraph chooses between it and the original
code.
"""

from __future__ import annotations
import __future__

import ast
import copy
import dis
from collections import Counter
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from ndflow.frontend.ast.liveness import (
    COMPREHENSIONS,
    DEFINITIONS,
    Liveness,
    Names,
    find_assigned_names,
    find_loaded_names,
    may_suppress_exceptions,
    walk_scope,
)
from ndflow.frontend.ast.source import declare_definition, get_definition

#: With one of these a function's variables cannot be moved to another.
_SUSPENDING_NODES = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFunctionDef)
_REFLECTIVE_NAMES = {"locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe"}
_IMMOVABLE_NODES = (
    ast.Delete,
    ast.Global,
    ast.Nonlocal,
    ast.Import,
    ast.ImportFrom,
    ast.ClassDef,
    ast.FunctionDef,
)
_COMPUTING_NODES = (ast.BinOp, ast.Call, ast.AugAssign, ast.Compare, ast.UnaryOp)
_LOOPS = (ast.For, ast.While)


class Subgraph(NamedTuple):
    """What can be compiled on its own, with the cells through which the rewritten function reaches it."""

    #: None for the callee of the call that cannot be compiled, which is only known as that is made.
    function: FunctionType | None
    lines: range
    callable: CellType
    is_enabled: CellType


def _parse_at(text: str, location: ast.AST) -> Any:
    statements = ast.parse(text).body
    for node in (child for statement in statements for child in ast.walk(statement)):
        ast.copy_location(node, location)
    return statements


def _join_names(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _find_nested_code(code: CodeType) -> dict[str, CodeType]:
    return {child.co_name: child for child in code.co_consts if isinstance(child, CodeType)}


class _Outliner:
    def __init__(
        self, code: CodeType, definition: ast.FunctionDef, break_position: dis.Positions, is_in_callee: bool
    ) -> None:
        self._break_position, self._is_in_callee = break_position, is_in_callee
        self._locals = {*code.co_varnames, *code.co_cellvars}
        nodes = list(walk_scope(definition.body))
        self._declarations = [child for child in nodes if isinstance(child, (ast.Global, ast.Nonlocal))]
        #: The variables that a nested function shares, and that may change after it is made.
        stores = Counter(
            name for child in nodes if isinstance(child, ast.Name) for name in find_assigned_names([child])
        )
        stores.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        in_loops = find_assigned_names([child for child in nodes if isinstance(child, _LOOPS)])
        self._captured = find_loaded_names(filter(self._may_capture_variables, nodes)) & self._locals
        self._reassigned = {name for name in self._captured if stores[name] > 1 or name in in_loops}
        self.subgraphs: list[tuple[ast.FunctionDef | None, range]] = []

    @staticmethod
    def _may_capture_variables(node: ast.AST) -> bool:
        return isinstance(node, (*DEFINITIONS, ast.GeneratorExp))

    def _contains_break(self, node: Any) -> bool:
        line, last, column, end = self._break_position
        if line is None or last is None or not hasattr(node, "lineno"):
            return False
        if column is None or end is None:
            return bool(node.lineno <= line <= node.end_lineno)
        return bool(
            (node.lineno, node.col_offset) <= (line, column)
            and (last, end) <= (node.end_lineno, node.end_col_offset)
        )

    def _can_move(self, node: ast.AST) -> bool:
        nodes = list(walk_scope([node]))
        if self._contains_break(node) or any(isinstance(child, _IMMOVABLE_NODES) for child in nodes):
            return False
        shares = find_loaded_names(filter(self._may_capture_variables, nodes)) & self._locals
        is_simple = isinstance(node, (ast.Assign, ast.AugAssign)) and not shares
        return (
            not _may_exit_early(node)
            and not find_loaded_names([node]) & {"super", "__class__"}
            and not shares & self._reassigned
            and not any(isinstance(child, ast.Raise) and child.exc is None for child in nodes)
            and (is_simple or not find_assigned_names([node]) & self._captured)
        )

    def _add_subgraph(self, body: list[ast.stmt], parameters: list[str], nodes: Sequence[Any]) -> int:
        (definition,) = _parse_at(
            f"def _subgraph{len(self.subgraphs)}({_join_names(parameters)}): pass", nodes[0]
        )
        definition.body = copy.deepcopy([*self._declarations, *body])
        definition.end_lineno = nodes[-1].end_lineno
        self.subgraphs.append((definition, range(nodes[0].lineno, nodes[-1].end_lineno + 1)))
        return len(self.subgraphs) - 1

    def _outline_run(self, run: list[ast.stmt], live_out: Names) -> list[ast.stmt]:
        """The statements that replace a run."""
        if not any(isinstance(child, _COMPUTING_NODES) for child in walk_scope(run)):
            return run
        returns = isinstance(run[-1], ast.Return)
        results = [] if returns else sorted(find_assigned_names(run) & live_out & self._locals)
        parameters = sorted(Liveness(run, Names(results)).live_in & self._locals)
        epilogue = (
            [] if returns else _parse_at(f"return ({_join_names(results)})" if results else "pass", run[-1])
        )
        index = self._add_subgraph([*run, *epilogue], parameters, run)
        target = "return " if returns else f"({_join_names(results)}) = " if results else ""
        check, choice = _parse_at(
            f"if _on{index}:\n try: ({_join_names(parameters)})\n except NameError: _on{index} = False\n"
            f"if _on{index}: {target}_call{index}({_join_names(parameters)})",
            run[0],
        )
        choice.orelse = run
        return [check, choice]

    def outline_block(self, statements: list[ast.stmt], live_out: Names, is_guarded: bool) -> list[ast.stmt]:
        """`live_out` is read after the block. `is_guarded` says that an exception in it may be handled."""
        result, run = list[ast.stmt](), list[ast.stmt]()
        for index, child in enumerate(statements):
            after = Liveness(statements[index + 1 :]).live_in | live_out | self._captured
            is_last = (
                isinstance(child, ast.Return) and child.value is not None and self._can_move(child.value)
            )
            is_plain = isinstance(child, (ast.Assign, ast.AugAssign, ast.Expr, ast.Return))
            if ((is_last and not self._contains_break(child)) or self._can_move(child)) and (
                is_plain or not is_guarded
            ):
                run.append(child)
                # A handler, or a nested function, has to find each variable as Python would have left it.
                if is_guarded or is_last or find_assigned_names([child]) & self._captured:
                    result, run = result + self._outline_run(run, after), []
                continue
            result += self._outline_run(run, after | Liveness([child]).live_in)
            result, run = [*result, self._outline_nested_blocks(child, after, is_guarded)], []
        return result + self._outline_run(run, live_out | self._captured)

    def _outline_nested_blocks(self, statement: Any, live_out: Names, is_guarded: bool) -> ast.stmt:
        """A statement that stays in Python, with subgraphs inside it."""
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            return statement
        if isinstance(statement, _LOOPS):
            live_out = live_out | Liveness([statement]).live_in | Liveness(statement.body).live_in
        elif isinstance(statement, ast.With):
            is_guarded |= may_suppress_exceptions(statement)
        elif not isinstance(statement, ast.If):
            live_out = live_out | find_loaded_names([statement])
            is_guarded |= not isinstance(statement, ast.Match)
        for clause in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                if getattr(clause, name, None):
                    setattr(clause, name, self.outline_block(getattr(clause, name), live_out, is_guarded))
        for name in ("value", "test", "iter"):
            if getattr(statement, name, None) is not None:
                setattr(statement, name, self._outline_expression(getattr(statement, name)))
        return statement

    def _outline_expression(self, node: Any) -> Any:
        if not isinstance(node, (ast.expr, ast.keyword)) or isinstance(
            node, (*DEFINITIONS, *COMPREHENSIONS, ast.JoinedStr)
        ):
            return node
        nodes = list(walk_scope([node]))
        is_whole = isinstance(node, _COMPUTING_NODES) and not any(
            isinstance(x, (ast.NamedExpr, ast.IfExp, ast.BoolOp)) for x in nodes
        )
        if is_whole and self._can_move(node):
            (epilogue,) = _parse_at("return 0", node)
            epilogue.value, parameters = node, sorted(find_loaded_names([node]) & self._locals)
            index = self._add_subgraph([epilogue], parameters, [node])
            choice = _parse_at(f"_call{index}({_join_names(parameters)}) if _on{index} else 0", node)[0].value
            choice.orelse = node
            return choice
        is_break = self._contains_break(node) and not any(map(self._contains_break, nodes[1:]))
        for name, value in ast.iter_fields(node):
            setattr(
                node,
                name,
                list(map(self._outline_expression, value))
                if type(value) is list
                else self._outline_expression(value),
            )
        if is_break and self._is_in_callee and isinstance(node, ast.Call):
            index = len(self.subgraphs)
            self.subgraphs.append((None, range(0)))
            choice = _parse_at(f"_call{index}(0) if _on{index} else 0", node)[0].value
            choice.body.args, choice.orelse = [node.func], copy.deepcopy(node.func)
            node.func = choice
        return node


def _may_exit_early(node: ast.AST, is_in_loop: bool = False) -> bool:
    """Whether a statement may return, or break out of an enclosing loop."""
    if isinstance(node, (ast.Return, ast.Break, ast.Continue)):
        return isinstance(node, ast.Return) or not is_in_loop
    loop_body = node.body if isinstance(node, _LOOPS) else ()
    return not isinstance(node, DEFINITIONS) and any(
        _may_exit_early(child, is_in_loop or child in loop_body) for child in ast.iter_child_nodes(node)
    )


def _is_movable(definition: ast.FunctionDef) -> bool:
    for node in ast.walk(definition):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        is_private = name.startswith("__") and not name.endswith("__")
        if isinstance(node, _SUSPENDING_NODES) or name in _REFLECTIVE_NAMES or is_private:
            return False
    declared = {child for child in walk_scope(definition.body) if isinstance(child, ast.Nonlocal)}
    return all(child in declared for child in ast.walk(definition) if isinstance(child, ast.Nonlocal))


def _replace_qualname(value: Any, old: str, new: str) -> Any:
    """Replace the prefix `old` in nested code too, and in the constant that names a nested class."""
    if isinstance(value, CodeType):
        return value.replace(
            co_qualname=new + value.co_qualname.removeprefix(old),
            co_consts=tuple([_replace_qualname(constant, old, new) for constant in value.co_consts]),
        )
    return new + value.removeprefix(old) if type(value) is str and value.startswith(f"{old}.") else value


def outline_function(
    function: FunctionType, break_position: dis.Positions | None, is_in_callee: bool
) -> tuple[FunctionType, list[Subgraph]] | None:
    """The rewritten function and its subgraphs, if it has any. It raises `Unsupported` if there is no source.

    `break_position` is the position of what cannot be compiled, or None for the result. `is_in_callee` says
    that this is a call of the user's own code, and that the cause lies inside that.
    """
    code = function.__code__
    definition: Any = copy.deepcopy(get_definition(code, function.__globals__))
    if isinstance(definition, ast.Lambda):
        arguments, value = definition.args, definition.body
        (definition,) = _parse_at("def _(): return 0", value)
        definition.args, definition.body[0].value = arguments, value
    if not _is_movable(definition):
        return None
    if break_position is None:
        last = definition.body[-1]
        break_position = dis.Positions(last.lineno, last.end_lineno, last.col_offset, last.end_col_offset)
    outliner = _Outliner(code, definition, break_position, is_in_callee)
    definition.body = outliner.outline_block(definition.body, Names(), is_guarded=False)
    if not outliner.subgraphs:
        return None
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    flags = [f"_on{index}" for index in range(len(outliner.subgraphs))]
    cells |= {name: CellType(True) for name in flags} | {
        f"_call{index}": CellType() for index in range(len(flags))
    }
    if cells.keys() & {*code.co_varnames, *code.co_cellvars} or find_loaded_names(
        [get_definition(code, function.__globals__)]
    ) & {"_on0", "_call0"}:
        return None
    definition.body[:0] = _parse_at(f"nonlocal {', '.join(flags)}", definition)
    definition.name, definition.decorator_list, definition.returns = "_rewritten", [], None
    (outer,) = _parse_at(f"def _({_join_names(list(cells))}): pass", definition)
    outer.body = [definition, *[subgraph for subgraph, _ in outliner.subgraphs if subgraph is not None]]
    options = code.co_flags & __future__.annotations.compiler_flag
    module = ast.fix_missing_locations(ast.Module([outer], []))
    codes = _find_nested_code(
        _find_nested_code(compile(module, code.co_filename, "exec", options, dont_inherit=True))["_"]
    )

    def make_function(node: ast.FunctionDef) -> FunctionType:
        compiled = _replace_qualname(codes[node.name], codes[node.name].co_qualname, code.co_qualname)
        compiled = compiled.replace(co_name=code.co_name)
        declare_definition(compiled, node)
        return FunctionType(
            compiled, function.__globals__, None, None, tuple(cells[name] for name in compiled.co_freevars)
        )

    rewritten = make_function(definition)
    rewritten.__defaults__, rewritten.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return rewritten, [
        Subgraph(
            None if subgraph is None else make_function(subgraph),
            lines,
            cells[f"_call{index}"],
            cells[f"_on{index}"],
        )
        for index, (subgraph, lines) in enumerate(outliner.subgraphs)
    ]

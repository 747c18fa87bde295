"""Rewrites test modules so that each asserted expression is also checked as a function of its own.

Most of a compiled test is constants, which fold. Here they are arguments, so they reach machine code:

    self.assertEqual(math.fmod(x, -1.5), 1.0)

gets before it

    _check_expression(lambda _0, _1: math.fmod(_0, _1), lambda: (x, -1.5))
"""

import ast
import copy
import importlib.machinery
import linecache
import sys
from typing import Any

HOOK_NAME = "_check_expression"
_CHECKED_NODES = (ast.BinOp, ast.BoolOp, ast.Call, ast.Compare, ast.ListComp, ast.Subscript, ast.UnaryOp)
#: These mean something else inside a lambda.
_SCOPED_NODES = (ast.Await, ast.NamedExpr, ast.Yield, ast.YieldFrom)


def _is_number(node: ast.AST) -> bool:
    node = node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) else node
    return isinstance(node, ast.Constant) and type(node.value) in (int, float, complex)


class _OperandLifter(ast.NodeTransformer):
    """Replaces numbers and variables by parameters, and collects them in `operands`."""

    def __init__(self, expression: ast.expr) -> None:
        self.operands: list[ast.expr] = []
        nodes = list(ast.walk(expression))
        self._bound = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        self._bound |= {x.arg for x in nodes if isinstance(x, ast.arg)}
        self._callees = [x.func for x in nodes if isinstance(x, ast.Call)]

    def visit(self, node: Any) -> Any:
        is_variable = isinstance(node, ast.Name) and node.id not in self._bound and node not in self._callees
        is_special_float = ast.unparse(node).startswith("float('") if isinstance(node, ast.Call) else False
        if (
            (is_variable and node.id not in sys.stdlib_module_names)
            or _is_number(node)
            or (is_special_float and isinstance(node.func, ast.Name))
        ):
            self.operands.append(node)
            return ast.Name(f"_{len(self.operands) - 1}")
        return self.generic_visit(node)


def _list_expressions(call: ast.Call, name: str) -> list[ast.expr]:
    if not name.startswith("assertRaises"):
        return call.args
    args = call.args[2 if name.endswith("Regex") else 1 :]
    if not args or isinstance(args[0], ast.Starred):
        return []
    return [args[0].body if isinstance(args[0], ast.Lambda) else ast.Call(args[0], args[1:], call.keywords)]


def _build_check(expression: ast.expr) -> list[ast.stmt]:
    if not isinstance(expression, _CHECKED_NODES) or _is_number(expression):
        return []
    if any(isinstance(node, _SCOPED_NODES) for node in ast.walk(expression)):
        return []
    lifter = _OperandLifter(expression := copy.deepcopy(expression))
    body = ast.unparse(lifter.visit(expression))
    parameters = ", ".join(f"_{index}" for index in range(len(lifter.operands)))
    operands = ast.unparse(ast.Tuple(lifter.operands))
    return ast.parse(f"{HOOK_NAME}(lambda {parameters}: {body}, lambda: {operands})").body


class _CheckInserter(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        call = node.value
        name = ast.unparse(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""
        if not isinstance(call, ast.Call) or not (name.startswith("assert") or name == "ftest"):
            return [node]
        return [*[check for x in _list_expressions(call, name) for check in _build_check(x)], node]

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        first = node.body[0]
        expects_error = "assertRaises" in ast.unparse(node.items[0]) and isinstance(first, ast.Expr)
        checks = _build_check(first.value) if expects_error and isinstance(first, ast.Expr) else []
        self.generic_visit(node)
        return [*checks, node]


def insert_checks(source: str | bytes) -> str:
    return ast.unparse(_CheckInserter().visit(ast.parse(source))) + "\n"


class _RewritingLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> Any:
        source, path = insert_checks(self.get_data(self.path)), f"{self.path}.rewritten"
        # The AST front end finds the source here. With no modification time, the entry is never evicted.
        linecache.cache[path] = (len(source), None, source.splitlines(True), path)
        return compile(source, path, "exec", dont_inherit=True)


class RewritingFinder:
    """For `sys.meta_path`: rewrites the test modules, and the modules of base classes that they share."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not name.startswith("test.") or name.startswith("test.support"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _RewritingLoader(name, spec.origin)
        return spec

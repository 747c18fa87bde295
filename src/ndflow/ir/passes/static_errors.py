"""Gives every error a fixed type and message, for a back end that cannot call Python to format one.

host(raise ValueError("negative:", x))     ->     fail(error=ValueError, message="negative: (at f.py:3)")
Exit.RAISED
"""

from __future__ import annotations

from typing import Any

from ndflow.core.errors import Site
from ndflow.ir.passes.runner import structured_pass
from ndflow.ir.structured import OBJECT, BoxingSpec, Exit, Op, Statement, StructuredProgram, get_bodies

_DEOPTIMIZED = "a value needs Python itself, such as an int of more than 64 bits"


def _make_failure(site: Site, error: type[Exception], message: str) -> Op:
    return Op("fail", (), (), {"error": error, "message": f"{message} (at {site})"}, site)


def _rewrite_statement(
    op: Statement, following: Statement | None, callbacks: list[Any], site: Site
) -> Statement:
    if op is Exit.DEOPTIMIZED:
        return _make_failure(site, OverflowError, _DEOPTIMIZED)
    if type(op) is not Op or op.name not in ("fail", "host"):
        return op
    (_, function, arguments), result_types, _ = callbacks[op.params["host"]]
    if op.name == "fail":
        numbers = [operand if type(operand) is int else "?" for operand in op.operands]
        return _make_failure(op.site, function.args[1], function.args[2].format(*numbers))
    if following is Exit.RAISED:
        texts = [str(argument[1]) for argument in arguments if argument[0] == BoxingSpec.CONSTANT]
        return _make_failure(op.site, function.args[1].args[0], " ".join(texts) or "the function raised this")
    if result_types == ((str, OBJECT),):
        # It formats a string, which is dead code if it was only an error's message.
        op.name = "text"
    return op


@structured_pass
def make_errors_static(program: StructuredProgram, function_site: Site) -> None:
    def visit(body: list[Statement], site: Site) -> None:
        body[:] = [
            _rewrite_statement(statement, following, program.python_callbacks, site)
            for statement, following in zip(body, [*body[1:], None], strict=False)
            if statement is not Exit.RAISED
        ]
        for statement in body:
            for inner in get_bodies(statement):
                visit(inner, getattr(statement, "site", site))

    visit(program.body, function_site)

"""A structured program as text, for people who work on the compiler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ndflow.ir.structured import (
    Assign,
    Block,
    If,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Statement,
    StructuredProgram,
    Subroutine,
    Value,
    View,
)

_PREFIXES = {
    Value: "v",
    View: "a",
    MutableVariable: "cell",
    Block: "block",
    Loop: "loop",
    Subroutine: "routine",
}


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self._counts: Counter[type] = Counter()

    def format_name(self, entity: Any) -> str:
        kind = type(entity)
        if kind not in _PREFIXES:
            return str(entity)
        if entity not in self._names:
            self._names[entity] = f"{_PREFIXES[kind]}{self._counts[kind]}"
            self._counts[kind] += 1
        return self._names[entity]

    def format_names(self, entities: Sequence[Any]) -> str:
        return ", ".join(map(self.format_name, entities))

    def format_declarations(self, results: Sequence[Any]) -> str:
        return ", ".join(
            f"{self.format_name(result)}: {result.dtype}"
            + (f"[{self.format_names(result.shape)}]" if type(result) is View else "")
            for result in results
        )

    def _format_op(self, op: Op) -> str:
        subjects = [op.params[key] for key in ("cell", "routine") if key in op.params]
        name, function = op.name, op.params.get("function")
        if isinstance(function, str):
            name = function if name == "apply" else f"{name}.{function}"
        call = f"{name}({self.format_names([*subjects, *op.operands])})"
        return f"{self.format_declarations(op.results)} = {call}" if op.results else call

    def format_section(self, title: str, body: Sequence[Statement]) -> Iterator[str]:
        yield f"{title}:"
        yield from (f"  {line}" for statement in body for line in self._format_statement(statement))

    def _format_statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Op():
                yield self._format_op(statement)
            case Assign():
                yield f"{self.format_names(statement.cells)} = {self.format_names(statement.operands)}"
            case If():
                yield from self.format_section(f"if {self.format_name(statement.condition)}", statement.then)
                yield from self.format_section("else", statement.otherwise) if statement.otherwise else ()
            case Block() | Loop():
                yield from self.format_section(self.format_name(statement), statement.body)
            case Jump():
                verb = "repeat" if type(statement.target) is Loop else "leave"
                yield f"{verb} {self.format_name(statement.target)}"
            case _:
                yield f"exit {statement.name.lower()}"


def format_program(program: StructuredProgram) -> str:
    printer = _Printer()
    lines = [*printer.format_section(f"program({printer.format_declarations(program.inputs)})", program.body)]
    if program.epilogue:
        lines += printer.format_section("finally", program.epilogue)
    for routine in program.routines():
        lines += printer.format_section(
            f"{printer.format_name(routine)}({printer.format_declarations(routine.parameters)})", routine.body
        )
    return "\n".join(lines)

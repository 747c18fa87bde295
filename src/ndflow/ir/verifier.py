"""Checks that a structured program is well formed.

A definition dominates a use if every path to the use runs it. That is weaker than lexical scope: a value
that a loop's body defines before each jump out of the loop may be used after the loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from ndflow.core.errors import Site
from ndflow.ir.ops import OP_TABLE, Effect, OpDefinition
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    Block,
    Exit,
    If,
    Jump,
    Loop,
    Op,
    Origin,
    Statement,
    StructuredProgram,
    Subroutine,
    Value,
    View,
    get_dtype,
    get_uses,
)

#: A set of definitions is a bit mask. No path reaches unreachable code, so every definition dominates it.
_UNREACHABLE = -1


class VerificationError(BaseException):
    """A fault in the compiler. It is no `Exception`, so that no fallback to Python can hide it."""


def _describe_kind(operand: Any) -> str:
    if type(operand) is View:
        return "array"
    return (
        get_dtype(operand) if isinstance(operand, (Value, int, float, complex, np.generic)) else repr(operand)
    )


def _has_kind(operand: Any, kind: str) -> bool:
    if type(operand) is View:
        return kind in ("array", "any")
    if not isinstance(operand, (Value, int, float, complex, np.generic)):
        return False
    is_null = kind in (REFERENCE, ADDRESS) and type(operand) is int and operand == 0
    return is_null or kind in ("scalar", "any", get_dtype(operand))


class _Verifier:
    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._indices: dict[Value | View, int] = {}
        #: The definitions that dominate the current statement, and those that dominate the epilogue.
        self._defined, self._defined_at_exit = 0, _UNREACHABLE
        #: For each enclosing block and loop, the definitions that dominate all the jumps to it.
        self._targets: dict[Block | Loop, int] = {}
        self._routines: set[Subroutine] = set()
        self._subject = "the program"
        self._site: Site | None = None

    def _reject(self, problem: str) -> NoReturn:
        location = f" at {self._site}" if self._site else ""
        raise VerificationError(f"{self._stage}: {self._subject}{location}: {problem}")

    def check_program(self, program: StructuredProgram) -> None:
        self._define(program.inputs)
        self._check_body(program.body)
        self._defined &= self._defined_at_exit
        self._check_body(program.epilogue)

    def _define(self, results: Sequence[Any]) -> None:
        for result in results:
            if type(result) not in (Value, View):
                self._reject(f"the result {result!r} is neither a Value nor a View")
            if result in self._indices:
                self._reject(f"a result of kind {_describe_kind(result)} is defined twice")
            self._defined |= 1 << len(self._indices)
            self._indices[result] = len(self._indices)

    def _check_uses(self, uses: Iterable[Any]) -> None:
        for use in uses if self._defined != _UNREACHABLE else ():
            if type(use) not in (Value, View):
                continue
            # No op defines the input arrays of a program for a functional back end.
            is_input = type(use) is View and use.root is use and use.origin is Origin.INPUT
            if not (self._defined >> self._indices[use] & 1 if use in self._indices else is_input):
                self._reject(f"no definition dominates its use of a value of kind {_describe_kind(use)}")

    def _check_kinds(self, role: str, terms: Sequence[Any], kinds: Sequence[str]) -> None:
        expected = list(kinds)
        if expected and expected[-1].endswith("*"):
            expected[-1:] = [expected[-1][:-1]] * (len(terms) - len(expected) + 1)
        if len(terms) != len(expected) or not all(map(_has_kind, terms, expected)):
            found = ", ".join(map(_describe_kind, terms))
            self._reject(f"expected {role} ({', '.join(kinds)}), but found ({found})")

    def _check_body(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self._site = getattr(statement, "site", self._site)
            self._subject = f"op {statement.name!r}" if type(statement) is Op else type(statement).__name__
            match statement:
                case Op():
                    self._check_op(statement)
                case Assign():
                    self._check_kinds("operands", statement.operands, [x.dtype for x in statement.cells])
                    self._check_uses(statement.operands)
                case If():
                    self._check_if(statement)
                case Block() | Loop():
                    self._check_target(statement)
                case Jump():
                    if statement.target not in self._targets:
                        self._reject("its target does not enclose it")
                    self._targets[statement.target] &= self._defined
                    self._defined = _UNREACHABLE
                case Exit():
                    self._defined_at_exit &= self._defined if statement is Exit.RAISED else _UNREACHABLE
                    self._defined = _UNREACHABLE
                case _:
                    self._reject("it is not a statement")

    def _check_if(self, branch: If) -> None:
        if type(branch.condition) is not Value or branch.condition.dtype != "bool":
            self._reject(f"expected a Value of dtype bool as its condition, but found {branch.condition!r}")
        self._check_uses([branch.condition])
        before = self._defined
        self._check_body(branch.then)
        after_then, self._defined = self._defined, before
        self._check_body(branch.otherwise)
        self._defined &= after_then

    def _check_target(self, target: Block | Loop) -> None:
        self._check_uses(get_uses(target))
        self._targets[target] = _UNREACHABLE
        self._check_body(target.body)
        at_jumps = self._targets.pop(target)
        if isinstance(target, Block):
            self._defined &= at_jumps
        elif self._defined != _UNREACHABLE:
            self._subject, self._site = "Loop", target.site
            self._reject("a path through its body ends in neither a jump nor an exit")

    def _check_op(self, op: Op) -> None:
        definition = OP_TABLE.get(op.name)
        if definition is None:
            self._reject("it is not in the op table; declare it with ndflow.ir.ops.define_op")
        self._check_kinds("operands", op.operands, definition.operands)
        self._check_kinds("results", op.results, definition.results)
        self._check_attributes(op, definition)
        self._check_uses(op.operands)
        if definition.effects & (Effect.RAISES | Effect.MAY_FAIL | Effect.CALLS_PYTHON):
            self._defined_at_exit &= self._defined
        # The size of one result may be another result.
        self._define(op.results)
        self._check_uses(get_uses(op))
        if Effect.RAISES in definition.effects:
            self._defined = _UNREACHABLE
        if Effect.CALLS_ROUTINE in definition.effects:
            self._check_call(op, op.params["routine"])

    def _check_attributes(self, op: Op, definition: OpDefinition) -> None:
        if missing := definition.required.keys() - op.params.keys():
            self._reject(f"the attribute {min(missing)!r} is missing")
        for name, value in op.params.items():
            expected = definition.required.get(name) or definition.optional.get(name)
            if expected is None:
                self._reject(f"the attribute {name!r} is not in the op table")
            if not isinstance(value, expected):
                self._reject(f"expected the attribute {name!r} to be {expected}, but found {value!r}")

    def _check_call(self, op: Op, routine: Subroutine) -> None:
        self._check_kinds("operands", op.operands, [parameter.dtype for parameter in routine.parameters])
        if routine not in self._routines:
            self._routines.add(routine)
            caller = self._defined, self._targets
            self._targets = {}
            self._define(routine.parameters)
            self._check_body(routine.body)
            self._defined, self._targets = caller


def verify_program(program: StructuredProgram, stage: str = "invalid program") -> None:
    """Raise a `VerificationError`, whose message starts with `stage`, at the first malformed statement."""
    _Verifier(stage).check_program(program)

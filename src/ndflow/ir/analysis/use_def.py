"""Which scalars, arrays and variables the statements of a structured program define and use."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ndflow.ir.structured import (
    Assign,
    Op,
    Statement,
    StructuredProgram,
    Subroutine,
    Value,
    View,
    get_indices,
    get_operands,
    get_uses,
    walk,
)


class UseDef:
    """The use counts of a program, whose views are values with an address and strides."""

    def __init__(self, program: StructuredProgram) -> None:
        self._program = program

    @functools.cached_property
    def use_counts(self) -> Counter[Any]:
        return self.count_uses(self._program.statements())

    def get_uses(self, statement: Statement) -> Iterable[Any]:
        is_get = type(statement) is Op and statement.name == "get"
        return [statement.params["cell"]] if is_get else self._get_operand_uses(statement)  # type: ignore[union-attr]

    def _get_operand_uses(self, statement: Statement) -> Iterable[Any]:
        return get_uses(statement)

    def get_definitions(self, statement: Statement) -> Sequence[Any]:
        return statement.cells if type(statement) is Assign else getattr(statement, "results", ())

    def count_uses(self, statements: Iterable[Statement]) -> Counter[Any]:
        return Counter(term for statement in statements for term in self.get_uses(statement))

    def find_definitions(self, statements: Iterable[Statement]) -> list[Any]:
        return list({term: None for statement in statements for term in self.get_definitions(statement)})

    def find_live_out(self, statements: Iterable[Statement]) -> list[Any]:
        """What `statements` define and others use. Nested statements count only if they are listed."""
        inside = self.count_uses(statements := list(statements))
        return [term for term in self.find_definitions(statements) if self.use_counts[term] > inside[term]]


class StorageUseDef(UseDef):
    """For a back end without addresses, which evaluates a view at each use.

    A use of a view is a use of its storage, and of the indices and sizes that lead there.
    """

    def __init__(self, program: StructuredProgram) -> None:
        self.view_ops = {
            op.results[0]: op for op in program.statements() if type(op) is Op and op.name == "view"
        }
        super().__init__(program)

    def get_view_path(self, view: View) -> Iterator[Op]:
        """The "view" ops from `view` back to its storage."""
        while view in self.view_ops:
            yield (op := self.view_ops[view])
            view = op.operands[0]

    def get_storage(self, view: View) -> View:
        return [view, *[op.operands[0] for op in self.get_view_path(view)]][-1]

    def _get_operand_uses(self, statement: Statement) -> Iterable[Any]:
        terms = [*get_operands(statement), getattr(statement, "count", None)]
        if type(statement) is Op:
            if statement.name == "view":
                return ()
            if statement.name in ("load", "store"):
                terms[1:2] = get_indices(statement)
            terms += statement.params["shape"] if statement.name == "scatter" else ()
            terms += [size for result in statement.results if type(result) is View for size in result.shape]
        uses: list[Any] = []
        for term in terms:
            if type(term) is View:
                for op in self.get_view_path(term):
                    uses += *op.results[0].shape, *get_indices(op)
                term = self.get_storage(term)
                uses += term.shape
            uses.append(term)
        return [term for term in uses if type(term) in (Value, View)]

    def get_definitions(self, statement: Statement) -> Sequence[Any]:
        return (
            () if type(statement) is Op and statement.name == "view" else super().get_definitions(statement)
        )


def count_uses(program: StructuredProgram) -> Counter[Any]:
    return UseDef(program).use_counts


def find_free_values(body: Sequence[Statement], routine: Subroutine | None = None) -> list[Value | View]:
    """The free values of `body`, which may be the body of `routine`, and of the routines that it calls."""
    defined: set[Value | View] = set(routine.parameters if routine else ())
    used: dict[Value | View, None] = {}
    for statement in walk(body):
        used.update(dict.fromkeys(get_uses(statement)))
        if type(statement) is Op:
            defined.update(statement.results)
            if statement.name == "call" and statement.params["routine"] is not routine:
                used.update(dict.fromkeys(find_captured_values(statement.params["routine"])))
    return [term for term in used if term not in defined]


def find_captured_values(routine: Subroutine) -> list[Value | View]:
    return find_free_values(routine.body, routine)

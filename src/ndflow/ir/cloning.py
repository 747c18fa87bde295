"""Copies of statements, which define values, variables and labels of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndflow.ir.structured import Assign, Block, If, Jump, Loop, MutableVariable, Op, Statement, Value, View


class Cloner:
    def __init__(self, mapping: dict[Any, Any], replace: Callable[[Cloner, Statement], Any]) -> None:
        """`mapping` maps what is defined outside to its replacement, and gains an entry for each clone.

        `replace` gives the statements that replace one, or None for its copy.
        """
        self.mapping, self._replace = mapping, replace

    def remap(self, x: Any) -> Any:
        if type(x) is MutableVariable:
            return self.mapping.setdefault(x, MutableVariable(x.dtype))
        if type(x) in (Value, View, Block, Loop):
            return self.mapping.get(x, x)
        return type(x)(map(self.remap, x)) if type(x) in (tuple, list) else x

    def define_result(self, x: Any, parent: View | None = None) -> Any:
        """The clone of a result."""
        if type(x) is View:
            clone: Any = View(x.dtype, self.remap(x.shape), self.remap(x.strides), parent or x.origin)
            clone.writeable, clone.escapes = x.writeable, x.escapes
        else:
            clone = Value(x.dtype, x.bounds)
            if x.terms is not None and all(atom in self.mapping for atom in x.terms[0]):
                clone.terms = {self.mapping[atom]: count for atom, count in x.terms[0].items()}, x.terms[1]
        self.mapping[x] = clone
        return clone

    def body(self, statements: Sequence[Statement]) -> list[Statement]:
        found: list[Statement] = []
        for statement in statements:
            replaced = self._replace(self, statement)
            found += [self._clone_statement(statement)] if replaced is None else replaced
        return found

    def _clone_statement(self, x: Any) -> Statement:
        if type(x) is Op:
            operands = self.remap(list(x.operands))
            parent = operands[0] if x.name == "view" else None
            # A size of one result may be another.
            for result in sorted(x.results, key=lambda term: type(term) is View):
                self.define_result(result, parent)
            params = {name: self.remap(value) for name, value in x.params.items()}
            return Op(x.name, operands, self.remap(list(x.results)), params, x.site, x.primitive)
        if type(x) is Assign:
            return Assign(self.remap(list(x.cells)), self.remap(list(x.operands)))
        if type(x) is If:
            return If(
                self.remap(x.condition), self.body(x.then), self.body(x.otherwise), x.is_check, x.is_case
            )
        if type(x) is Jump:
            return Jump(self.remap(x.target))
        if type(x) not in (Block, Loop):
            return x
        clone = self.mapping[x] = (
            Block() if type(x) is Block else Loop(x.site, self.remap(x.count), x.iterations)
        )
        clone.body = self.body(x.body)
        if type(clone) is Loop:
            clone.counter = self.remap(x.counter)
        return clone

"""The flat list of instructions that recording, batching, loops and back ends share. Writes stay in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ndflow.core.array import Array
from ndflow.core.dispatch import Operands, Params
from ndflow.core.errors import Site, user_site
from ndflow.core.primitive import Primitive
from ndflow.runtime._native import address


class Var:
    """An array of a program.

    `offset` is the distance in bytes from a view's parent, with each run-time index at 0. `value` is
    the NumPy scalar of a literal, which no instruction defines.
    """

    __slots__ = ("dtype", "is_scalar", "offset", "owner", "shape", "strides", "value")

    def __init__(self, array: Array, owner: object = None) -> None:
        self.shape = array.shape
        self.dtype = array.dtype
        self.is_scalar = array._is_scalar
        self.strides = array._data.strides
        self.value = array._data if array._literal else None
        self.offset = 0
        self.owner = owner

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Instruction(NamedTuple):
    primitive: Primitive
    operands: tuple[Var, ...]
    params: Params
    results: tuple[Var, ...]
    site: Site


@dataclass(eq=False)
class Program:
    """Instructions in the order in which they run. An output may be an input, or a view."""

    inputs: list[Var] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Var] = field(default_factory=list)

    def roots(self) -> dict[Var, Var]:
        """For each view, the input or fresh result that it is a view of."""
        roots: dict[Var, Var] = {}
        for instruction in self.instructions:
            if instruction.primitive.is_view:
                parent = instruction.operands[0]
                roots[instruction.results[0]] = roots.get(parent, parent)
        return roots

    def written_inputs(self) -> list[int]:
        roots = self.roots()
        written = {
            roots.get(instruction.operands[position], instruction.operands[position])
            for instruction in self.instructions
            if instruction.primitive.writes
            for position in instruction.primitive.written(instruction.params)
        }
        return [position for position, var in enumerate(self.inputs) if var in written]

    def check(self) -> None:
        """Raise `ValueError` unless variables are defined once, before use, and no scalar is written."""
        defined = set(self.inputs)
        for number, (primitive, operands, params, results, _) in enumerate(self.instructions):
            if any(var.value is None and var not in defined for var in operands):
                raise ValueError(f"instruction {number} ({primitive}) reads an undefined variable")
            if any(operands[position].is_scalar for position in primitive.written(params)):
                raise ValueError(f"instruction {number} ({primitive}) writes to a scalar")
            if not defined.isdisjoint(results):
                raise ValueError(f"instruction {number} ({primitive}) defines a variable again")
            defined.update(results)
        if any(var.value is None and var not in defined for var in self.outputs):
            raise ValueError("an output is undefined")

    def __str__(self) -> str:
        names: dict[Var, str] = {}

        def declare(variables: Iterable[Var]) -> str:
            return ", ".join(
                f"{names.setdefault(var, f'v{len(names)}')}: {var.dtype}{list(var.shape)}"
                for var in variables
            )

        def mention(variables: Iterable[Var]) -> list[str]:
            return [names.get(var, "?") if var.value is None else str(var.value) for var in variables]

        lines = [f"program({declare(self.inputs)}):"]
        for primitive, operands, params, results, _ in self.instructions:
            arguments = mention(operands) + [f"{key}={value}" for key, value in params.items()]
            call = f"{primitive}({', '.join(arguments)})".replace("\n", "\n    ")
            lines.append(f"  {declare(results)} = {call}" if results else f"  {call}")
        return "\n".join([*lines, f"  return {', '.join(mention(self.outputs))}"])


class ProgramBuilder:
    """Names the arrays that an interpreter sees, without keeping alive those that it saw being made."""

    def __init__(self) -> None:
        self.program = Program()
        self._token = object()
        self._from_outside: dict[int, Var] = {}

    def add_input(self, array: Array) -> Var:
        var = self._from_outside[array._serial] = Var(array)
        var.value = None
        self.program.inputs.append(var)
        return var

    def made(self, array: Array) -> bool:
        """Whether the array is the result of one of the instructions."""
        return array._note is not None and array._note.owner is self._token

    def find(self, array: Array) -> Var | None:
        """The variable for an input, a result or a literal; None for any other array."""
        var = array._note
        if var is not None and var.owner is self._token:
            return var
        var = self._from_outside.get(array._serial)
        return Var(array) if var is None and array._literal else var

    def append(
        self, primitive: Primitive, variables: Sequence[Var], operands: Operands, params: Params, result: Any
    ) -> None:
        """Add the instruction that made `result` from `operands`, which `variables` name."""
        results = []
        for array in result if primitive.multiple else (result,):
            var = array._note = Var(array, self._token)
            results.append(var)
        if primitive.is_view:
            parent = operands[0]._data
            view = primitive.preview(parent, **params) if len(operands) > 1 else result._data  # type: ignore[attr-defined]
            results[0].offset = address(view) - address(parent)
        self.program.instructions.append(
            Instruction(primitive, tuple(variables), params, tuple(results), user_site())
        )

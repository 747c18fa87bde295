"""Runs a program through ordinary dispatch, so that any transform around the run applies to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ndflow.core.array import Array, literal
from ndflow.core.dispatch import bind
from ndflow.core.layout import order_of, same_strides
from ndflow.core.program import Instruction, Program, Var
from ndflow.primitives.control import Control
from ndflow.primitives.creation import cast
from ndflow.transforms.tracing import Tracer


def _last_uses(program: Program) -> dict[Var, int]:
    last = {
        var: step for step, instruction in enumerate(program.instructions) for var in instruction.operands
    }
    return last | dict.fromkeys(program.outputs, -1)


def laid_out(array: Array, var: Var) -> Array:
    # Later reshapes were recorded as views, and stay views only in the recorded order of axes.
    if (
        array.ndim < 2
        or array.shape != var.shape
        or same_strides(var.shape, array._data.strides, var.strides)
    ):
        return array
    return cast(array, dtype=array.dtype, order=order_of(var.shape, var.strides))


def run(program: Program, inputs: Sequence[Array]) -> list[Array]:
    values = dict(zip(program.inputs, inputs, strict=True))
    last_uses = _last_uses(program)

    def value_of(var: Var) -> Array:
        return values[var] if var.value is None else literal(var.value)

    for step, (primitive, operands, params, results, _) in enumerate(program.instructions):
        arrays = tuple(map(value_of, operands))
        if isinstance(primitive, Control) and not params["body"].fits([x._data for x in arrays[1:]]):
            # A body holds strides, so arrays that lie otherwise need a trace of their own.
            tracer, body = Tracer(), params["body"]
            with tracer.active():
                run(body, arrays[1:])
            tracer.emit(primitive, arrays[0], body.iterations, body.recompute)
            result: Any = ()
        else:
            result = bind(primitive, arrays, params)
        for var, array in zip(results, result if primitive.multiple else (result,), strict=True):
            if var in last_uses:
                values[var] = array if primitive.is_view else laid_out(array, var)
        for var in operands:
            if last_uses[var] == step:
                values.pop(var, None)
    return [value_of(var) for var in program.outputs]


def all_instructions(program: Program) -> Iterator[Instruction]:
    """Those in the bodies of loops and branches too."""
    for instruction in program.instructions:
        yield instruction
        if "body" in instruction.params:
            yield from all_instructions(instruction.params["body"])

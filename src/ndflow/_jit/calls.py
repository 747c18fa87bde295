"""A trace as one operation, so that a tape or `vmap` around a compiled function runs compiled too.

The operation's three rules are themselves compiled functions, each of which replays the unsimplified
program: as it is, under a tape, or in a batch. So they nest to any depth with no more code.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ndflow.compiler.pipeline import extract_output_views
from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dtypes import is_inexact
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program, Var
from ndflow.frontend.tracing.output_specs import as_result
from ndflow.primitives.checks import ensure
from ndflow.primitives.creation import copy, stop_gradient
from ndflow.primitives.writing import write
from ndflow.transforms import replay
from ndflow.transforms.autodiff.recomputing import pull_through
from ndflow.transforms.batching.batcher import run_batched

#: The operation copies each input that it writes, so it has to write at least this share of it.
_MIN_WRITTEN_FRACTION = 1 / 8


def can_be_called(program: Program) -> bool:
    """Whether the program can run again for its gradient, and with its writes made to copies."""
    for primitive, _, params, _, _ in replay.all_instructions(program):
        if "body" in params:
            continue
        assigns = primitive.writes and not primitive.differentiable
        repeats = primitive is ensure or getattr(params.get("call"), "is_pure", False)
        if assigns or primitive.name == "nonzero" or (primitive.has_effect and not repeats):
            return False
    roots, written = program.roots(), Counter[Var]()
    for primitive, operands, params, _, _ in program.instructions:
        for position in primitive.written(params):
            written[roots.get(operands[position], operands[position])] += math.prod(operands[position].shape)
    return all(
        written[var] >= _MIN_WRITTEN_FRACTION * math.prod(var.shape)
        for var in program.inputs
        if var in written
    )


def _find_differentiable_storages(program: Program) -> set[Var]:
    roots = program.roots()
    reached = {var for var in program.inputs if is_inexact(var.dtype)}
    for primitive, operands, params, results, _ in program.instructions:
        if primitive.differentiable and any(roots.get(var, var) in reached for var in operands):
            changed = [*results, *[operands[position] for position in primitive.written(params)]]
            reached.update(roots.get(var, var) for var in changed if is_inexact(var.dtype))
    return reached


class CallPrimitive(Primitive):
    """A program that writes to none of its inputs and whose results are all fresh.

    They are the storages of the original's outputs, and then the final values of the inputs that it wrote.
    """

    multiple = True

    def __init__(self, program: Program, compiled: Callable[[Any], Callable[..., Any]]) -> None:
        # Not in the registry: whatever traces a program inlines compiled functions, so none holds a call.
        self.name = "call"
        self._recipe = extract_output_views(program)
        self._written = program.written_inputs()
        inputs = set(program.inputs)
        self._fresh = [var for var in self._recipe.inputs if var not in inputs]
        self._program = Program(program.inputs, program.instructions, self._fresh)
        self._differentiable = _find_differentiable_storages(program)
        self._forward = compiled(self._run_forward)
        self._backward = compiled(self._run_backward)
        self._batched = compiled(self._run_batched)

    def apply(self, inputs: list[Array]) -> list[Array]:
        """The original program's outputs and writes, through the active transforms."""
        results = self(*inputs)
        values = dict(zip(self._program.inputs, inputs, strict=True))
        for position, final in zip(self._written, results[len(self._fresh) :], strict=True):
            write(inputs[position], final, combine=None)
        for var, array in zip(self._fresh, results, strict=False):
            if is_inexact(var.dtype) and var not in self._differentiable:
                array = stop_gradient(array)
            values[var] = copy(array) if array._is_scalar and not var.is_scalar else array
        return replay.run(self._recipe, [values[var] for var in self._recipe.inputs])

    def _run_forward(self, *values: Any) -> list[Array]:
        # Where this runs uncompiled, `evaluate` has passed NumPy's own arrays.
        inputs = map(as_result, values)
        operands = [copy(x) if position in self._written else x for position, x in enumerate(inputs)]
        return replay.run(self._program, operands) + [operands[position] for position in self._written]

    def _run_backward(self, needs_gradient: tuple[bool, ...], *arrays: Array) -> list[Array | None]:
        inputs, cotangents = arrays[: len(needs_gradient)], arrays[len(needs_gradient) :]
        seeds = [g if is_inexact(g.dtype) else None for g in cotangents]
        gradients = pull_through(
            lambda operands: self._run_forward(*operands), inputs, (), needs_gradient, {}, seeds
        )
        return [gradients.get(position) for position in range(len(needs_gradient))]

    def _run_batched(self, size: int, batched: tuple[bool, ...], *inputs: Array) -> list[Array]:
        return run_batched(self._run_forward, size, inputs, batched)

    def evaluate(self, *data: Any) -> tuple[Any, ...]:
        with scopes.setting(scopes.interpreter, None):
            return tuple([array._data for array in self._forward(*data)])

    def batch(self, size: int, operands: Any, batched: Any) -> tuple[Array, ...]:
        return tuple(self._batched(size, tuple(batched), *operands))

    def saves(self, needs_gradient: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return range(len(needs_gradient))

    def pullback(self, g: Any, out: Any, operands: Any, needs_gradient: Any) -> list[Array | None]:
        return self._backward(tuple(needs_gradient), *operands, *g)

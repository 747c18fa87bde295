"""The entry points: passes from a structured program, or a region of one, to its derivative.

    primal = Primal.from_program(program, [x])
    derivative, (gradient,) = differentiate_reverse(primal, y)

The derivative reuses the primal's statements and rewrites them in place, so a `Primal` serves one pass.
All that the primal defines on every path, such as `y`, is still defined at the end of the derivative.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.core import scopes
from ndflow.ir.checked_builder import CheckedBuilder, UndecidedCondition, Unsupported
from ndflow.ir.proxies import views
from ndflow.ir.proxies.arrays import ArrayEmitter, emit_zero, to_proxy
from ndflow.ir.proxies.numbers import zero_of
from ndflow.ir.structured import (
    Op,
    Origin,
    Scalar,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_dtype,
    walk,
)
from ndflow.transforms.autodiff.structured.forward.rules import copy_to_layout
from ndflow.transforms.autodiff.structured.forward.tangents import emit_with_tangents
from ndflow.transforms.autodiff.structured.reverse.analysis import LIST_CONTENTS, ReverseAnalysis
from ndflow.transforms.autodiff.structured.reverse.backward_pass import BackwardPass
from ndflow.transforms.autodiff.structured.reverse.normalization import make_jumps_explicit


class Derivative(NamedTuple):
    #: For a region, its body replaces the region, and the rest is the enclosing program's.
    program: StructuredProgram
    #: The scalars and arrays that hold the derivatives at the end of the body.
    terms: list[Any]


@dataclasses.dataclass
class Primal:
    """The statements to differentiate. Each variable that a loop carries is assigned before that loop."""

    #: It has the enclosing program, and the facts that hold at the end of `body`.
    builder: CheckedBuilder
    #: Straight-line code that defines the sources.
    prologue: list[Statement]
    body: list[Statement]
    sources: Sequence[Value | View]
    #: The facts that hold at the end of `prologue`.
    entry_facts: dict[Any, Any]
    #: What later code reads, whose writes a backward pass must not undo.
    live_arrays: list[View] = dataclasses.field(default_factory=list)
    all_arrays_are_live: bool = False
    lists_are_live: bool = False

    @classmethod
    def from_program(cls, program: StructuredProgram, sources: Sequence[Value | View]) -> Primal:
        """A whole program, whose body starts by packing its input arrays. The `sources` are inputs."""
        ops = [statement for statement in walk(program.body) if type(statement) is Op]
        packs = [op for op in ops if op.name == "pack" and op.results[0].origin is Origin.INPUT]
        start = program.body.index(packs[-1]) + 1 if packs else 0
        prologue, body = program.body[:start], program.body[start:]
        if not {*program.inputs, *[op.results[0] for op in packs]}.issuperset(sources):
            raise ValueError("each of the sources must be an input of the program")
        if any(type(op) is not Op or not set(sources).isdisjoint(op.operands) for op in prologue):
            raise ValueError("the program must pack its input arrays before it branches or reads a source")
        builder = CheckedBuilder(ops[0].site)
        builder.program, builder.tracer = program, ArrayEmitter(builder)
        builder.view_definitions = {op.results[0]: op for op in ops if op.name == "view"}
        arrays = [source for source in sources if type(source) is View]
        probe = CheckedBuilder(builder.site)
        if program.inputs_overlap or not all(views.is_dense(probe, array) for array in arrays):
            raise Unsupported("a derivative is taken of arrays that overlap, or are not in C order")
        # Checkpoints recognize a loop-carried variable by an assignment outside the loop.
        variables = list(dict.fromkeys(op.params["cell"] for op in ops if op.name == "get"))
        builder.assign(variables, [zero_of(variable.dtype) for variable in variables])
        return cls(builder, prologue, builder.block + body, sources, {}, arrays)

    def extend_prologue[T](self, emit: Callable[[], T]) -> T:
        with self.builder.insert_into(self.prologue, self.entry_facts):
            return emit()

    def extend_body[T](self, emit: Callable[[], T]) -> T:
        statements, result = self.builder.emit_detached(emit)
        self.body += statements
        return result

    def is_reversible(self) -> bool:
        """Reverse mode has no rule for recursion, nor for its own tape."""
        return not any(type(op) is Op and op.name in ("call", "begin_gradient") for op in walk(self.body))

    def build_derivative(self, emit: Callable[[], list[Any]]) -> Derivative:
        """The program that `emit` emits. Meanwhile the primitives that derivative rules call emit ops too."""
        builder, site = self.builder, self.builder.site
        try:
            with scopes.setting(scopes.interpreter, builder.tracer), np.errstate(all="ignore"):
                body, terms = builder.emit_detached(emit)
        except UndecidedCondition:
            raise Unsupported("a derivative has too many cases that depend on sizes") from None
        builder.site = site
        builder.effects += 1
        return Derivative(dataclasses.replace(builder.program, body=body), terms)


def differentiate_reverse(primal: Primal, target: Scalar, *, allow_checkpoints: bool = True) -> Derivative:
    """Add a backward pass. The terms are the gradients of the real `target` with respect to the sources.

        Before:  y = sin(x)
        After:   y = sin(x); dx = 1 * cos(x)

    Forward mode has no rules for checkpoints, so a derivative that it will differentiate must have none.
    """
    if type(target) is View or "float" not in get_dtype(target):
        kind = "an array" if type(target) is View else get_dtype(target)
        raise TypeError(f"target must be a floating-point scalar, but is {kind}")
    if not primal.is_reversible():
        raise Unsupported("reverse mode goes through recursion, or through another gradient")
    make_jumps_explicit(primal.body)
    analysis = ReverseAnalysis(primal.body, primal.sources, target, primal.live_arrays)
    analysis.check_supported()
    if primal.all_arrays_are_live:
        analysis.restored.clear()
    if primal.lists_are_live and LIST_CONTENTS in analysis.active:
        raise Unsupported("a differentiated function returns a list whose length varies")

    def emit_gradients() -> list[Any]:
        primal.builder.block += primal.prologue
        return BackwardPass(primal.builder, analysis).emit_gradients(primal.sources, allow_checkpoints)

    return primal.build_derivative(emit_gradients)


def differentiate_forward(primal: Primal, tangents: Sequence[Any], targets: Sequence[Any]) -> Derivative:
    """Add a tangent to each statement. The terms are the tangents of the `targets`.

        Before:  y = sin(x)
        After:   y = sin(x); dy = dx * cos(x)

    `tangents` has a term with the shape of each source. Each is a constant, or is defined before the body.
    """
    builder = primal.builder

    def emit_derivative() -> list[Any]:
        builder.block += primal.prologue
        with builder.insert_into(builder.block, dict(primal.entry_facts)):
            pairs = zip(primal.sources, tangents, strict=True)
            seeds = {
                source: copy_to_layout(builder, source, to_proxy(builder, tangent))
                for source, tangent in pairs
            }
            results = emit_with_tangents(builder, primal.body, seeds, targets)
        return [
            emit_zero(builder, target) if tangent is None else tangent
            for target, tangent in zip(targets, results, strict=True)
        ]

    return primal.build_derivative(emit_derivative)

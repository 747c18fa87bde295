"""The two primitives with a body. All their state goes through memory, so neither has results.

`when(pred, *captured, body=)` runs the body if the 0-d boolean `pred` is true. `loop(flag, *captured, body=)`
runs it while `flag` is true; the body writes the flag, which is also among `captured`. The body's inputs
stand for `captured`, and one that it writes shares its storage with no other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ndflow.core.layout import allocate, order_of, same_strides
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program, Var

#: A loop is interpreted for up to this many iterations, as planning it would cost more.
_FEW_ITERATIONS = 4


@dataclass(eq=False)
class Body(Program):
    """A program with no outputs, and what derivatives need to know about it."""

    #: A bound on the number of times that it runs, where one is known.
    iterations: int | None = None
    #: A backward pass runs it again, and keeps none of its intermediates.
    recompute: bool = False
    #: What the runner keeps between runs.
    plans: dict[Any, Any] = field(default_factory=dict)
    _written: list[int] | None = field(default=None, init=False)

    def written_inputs(self) -> list[int]:
        if self._written is None:
            self._written = super().written_inputs()
        return self._written

    def fits(self, data: Sequence[Any]) -> bool:
        """Whether these NumPy arrays have the strides that the body was recorded for."""
        return all(
            same_strides(var.shape, each.strides, var.strides)
            for var, each in zip(self.inputs, data, strict=True)
        )

    def draws(self) -> bool:
        """Whether a second run would give other results."""
        return any(each.primitive.differs_by_row(each.params) for each in self.instructions)


def _laid_out(data: Any, var: Var) -> Any:
    if data.ndim < 2 or data.shape != var.shape or same_strides(var.shape, data.strides, var.strides):
        return data
    arranged = allocate(var.shape, var.dtype, order_of(var.shape, var.strides))
    arranged[...] = data
    return arranged


def _interpret(body: Body, captured: Sequence[Any]) -> None:
    values = dict(zip(body.inputs, captured, strict=True))
    last_uses = {var: step for step, each in enumerate(body.instructions) for var in each.operands}
    for step, (primitive, operands, params, results, _) in enumerate(body.instructions):
        result = primitive.evaluate(*[values.get(var, var.value) for var in operands], **params)
        for var, data in zip(results, result if primitive.multiple else (result,), strict=True):
            values[var] = data if primitive.is_view else _laid_out(data, var)
        for var in operands:
            if last_uses[var] == step:
                values.pop(var, None)


class Control(Primitive):
    multiple = True
    writes = True
    has_effect = True

    def written(self, params: dict[str, Any]) -> Sequence[int]:
        return [position + 1 for position in params["body"].written_inputs()]

    def differs_by_row(self, params: dict[str, Any]) -> bool:
        return params["body"].draws()

    def infer(self, *operands: Any, body: Body) -> tuple[()]:
        return ()


class _When(Control):
    def evaluate(self, pred: Any, *captured: Any, body: Body) -> tuple[()]:
        if pred:
            _interpret(body, captured)
        return ()


class _Loop(Control):
    _runner: Callable[[Body, Any, Sequence[Any]], None] | None = None

    def register_runner(self, runner: Callable[[Body, Any, Sequence[Any]], None]) -> None:
        """`runner(body, flag, captured)` runs the remaining iterations on NumPy data, as machine code."""
        self._runner = runner

    def evaluate(self, flag: Any, *captured: Any, body: Body) -> tuple[()]:
        iterations = _FEW_ITERATIONS if (body.iterations or 0) > _FEW_ITERATIONS else 0
        while flag:
            if iterations == _FEW_ITERATIONS and self._runner is not None and body.fits(captured):
                self._runner(body, flag, captured)
                break
            _interpret(body, captured)
            iterations += 1
        return ()


when = _When("when")
loop = _Loop("loop")

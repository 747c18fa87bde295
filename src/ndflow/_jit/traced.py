"""The executable for a trace: one run, with its loops unrolled and its branches as guards."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndflow._jit.calls import CallPrimitive, can_be_called
from ndflow._jit.executable import Deoptimized, Executable, Registers
from ndflow.backends.cpu.plan import compile_program
from ndflow.core import saving, scopes
from ndflow.core.array import Array
from ndflow.core.errors import GuardFailed, Site
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.tracing.kinds import is_on_host
from ndflow.frontend.tracing.output_specs import as_result, to_native_spec
from ndflow.frontend.tracing.trace import OnDevice, Trace
from ndflow.ir.guards import ABSENT
from ndflow.primitives.checks import expect
from ndflow.primitives.conversion import as_array
from ndflow.transforms.speculation.state import get_speculation

#: The cause of a fallback that no user needs to hear of.
TOO_SMALL = "it does too little to gain from compiling"


class ContainersAliased(GuardFailed):
    """Two objects that a trace stores to, and took to be distinct, are one in this call."""


class TracedExecutable(Executable):
    is_traced = True

    def __init__(self, trace: Trace, arguments: Arguments, site: Site, compile_rule: Any = None) -> None:
        """`compile_rule` compiles the functions that stand for this one under a tape or `vmap`."""
        inputs = [
            (register, *trace.overlaps.get(index, (index, 0)), index in trace.written)
            for index, register in enumerate(trace.input_registers)
        ]
        super().__init__(trace.guards, inputs, arguments, site)
        self.trace, self._compile_rule = trace, compile_rule
        self.fallback_reason, self.fallback_path = trace.fallback_reason, tuple(trace.fallback_path)
        self.first_read, self.needs_arrays = trace.first_read, trace.needs_arrays
        self.operation_count = len(trace.program.instructions)

    def depends_on_data(self) -> bool:
        """A number that Python read rarely recurs, while a truth value or a length may well."""
        if self.fallback_reason is not None:
            return self.fallback_reason.cause != TOO_SMALL
        instructions = self.trace.program.instructions
        return self.trace.catches or any(
            op.primitive is expect and op.operands[0].dtype != bool for op in instructions
        )

    def can_finish_in_c(self) -> bool:
        return not self.trace.has_python_steps and to_native_spec(self.trace.result) is not ABSENT

    def build_plan(self) -> Any:
        plan = compile_program(self.trace.program, self.trace.overlaps, undoes_errors=self.trace.reruns)
        if plan.direct and self.can_finish_in_c():
            self.output_spec, self.table = to_native_spec(self.trace.result), plan.table
        return plan

    def run(self, registers: Registers, outcome: Any = None) -> Any:
        trace, inputs = self.trace, [registers[register] for register in self.input_registers]
        if trace.stores and not trace.are_containers_distinct(registers):
            raise ContainersAliased
        if scopes.interpreter.get() is not None:
            if trace.has_python_steps and get_speculation() is not None:
                raise Deoptimized  # the Python shows the effect to `vmap`, which then runs each row
            return trace.apply_effects(self._run_transformed(inputs), registers)
        if not self.compile():
            raise Deoptimized
        try:
            if outcome is not None:
                self.plan.fail(*outcome)
            for index in trace.written:
                if isinstance(inputs[index], Array) and inputs[index]._root._pins:
                    saving.preserve(inputs[index]._root)
            with trace.bind_generators(registers):
                outputs = self.plan.run(inputs if self.plan.direct else list(map(as_result, inputs)))
        except Exception as error:
            # The plan has undone its writes, and Python knows what comes before and after the error.
            if trace.reruns and not isinstance(error, GuardFailed):
                raise Deoptimized from None
            raise
        return trace.apply_effects(outputs, registers)

    @functools.cached_property
    def _primitive(self) -> CallPrimitive | None:
        """The program as one operation for a tape or a batch. None if they have to see each of its own."""
        trace = self.trace
        is_self_contained = not (
            self.fallback_reason or trace.overlaps or trace.reaches_tape or trace.catches
        )
        if is_self_contained and can_be_called(trace.program):
            return CallPrimitive(trace.program, self._compile_rule)
        return None

    def _run_transformed(self, inputs: list[Any]) -> list[Array]:
        if self._primitive is None:
            raise Deoptimized
        arrays = [as_array(np.float64(value) if type(value) is float else value) for value in inputs]
        if not all(map(is_on_host, arrays)):
            raise OnDevice
        return self._primitive.apply(arrays)

    def explain(self) -> list[str]:
        note = f"It guards values that Python reads, first at {self.first_read}."
        return [*super().explain(), *[note] * (self.first_read is not None)]

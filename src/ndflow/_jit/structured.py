"""The executable for a structured program, which holds loops and branches whatever data they depend on.

A trace suits short array code better, since it fuses across steps.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndflow._jit.executable import Deoptimized, Executable, Registers
from ndflow.backends.cpu.structured.plan import StructuredPlan
from ndflow.core.array import Array
from ndflow.core.collector import pause_garbage_collection
from ndflow.core.errors import Site
from ndflow.core.generators import rewinder
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.ast.interpreter import CaptureResult
from ndflow.frontend.ast.rerun import Rerun
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.tracing.output_specs import as_results, stays_numpy
from ndflow.ir.analysis import cost
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.analysis.control_flow import branches_on_data, deoptimizes_after_effects
from ndflow.ir.passes.dce import eliminate_dead_code
from ndflow.ir.passes.reshape_checks import eliminate_reshape_checks
from ndflow.runtime._native import pooled

#: In seconds: what a size has to take, beyond the time to compile, before it gets an executable of its own.
_MIN_COMPILE_COST, _COST_GROWTH = 0.02, 1.2
_MAX_TIMED_SIZES, _MAX_HOT_SIZES = 4096, 8


def _truncate_log(log: Any, length: int) -> None:
    while len(log) > length:
        log.pop()


class StructuredExecutable(Executable):
    def __init__(self, capture: CaptureResult, arguments: Arguments, site: Site, gives_numpy: bool) -> None:
        self.capture, program = capture, capture.program
        eliminate_reshape_checks(program)
        eliminate_dead_code(program)
        self._gives_numpy, self._argument_count = gives_numpy, len(arguments.values)
        self._keywords = arguments.names
        written = capture.arrays if capture.writes_anywhere else AliasAnalysis(program).written_inputs()
        self._written = [capture.arrays[view] for view in written]
        has_effects = bool(written or capture.generators or capture.logs)
        self._needs_rollback = has_effects and deoptimizes_after_effects(program)
        program.inputs_overlap = any(capture.troubles[index] for index in self._written)
        inputs = [
            (register, index, 0, index in self._written and not program.inputs_overlap)
            for index, (register, _, _) in enumerate(capture.inputs)
        ]
        super().__init__(capture.guards, inputs, arguments, site)
        self.is_general = capture.is_general
        self.is_timed = capture.is_general and cost.has_array_work(program)
        #: The sizes that get an executable of their own if they come again.
        self._hot_sizes: list[Any] = []
        self._elapsed_time: dict[Any, float] = {}
        self._compile_cost = _MIN_COMPILE_COST

    def is_preferred(self) -> bool:
        capture, program = self.capture, self.capture.program
        if capture.waiting_loop is not None:
            return True
        if capture.has_explicit_control and not capture.requires_capture and cost.repeats_heavy_work(program):
            return False
        return (
            capture.requires_capture
            or capture.is_general
            or branches_on_data(program)
            or cost.exceeds_unroll_limit(program)
        )

    def compile(self) -> bool:
        if self.capture.waiting_loop is None:
            return super().compile()
        # A trace would miss the change too, so this executable is cached to select Python.
        self.fallback_reason = FallbackReason(
            "a loop can only end if another thread or a signal handler changes its condition",
            "Test a bool that the function does not assign, directly in the condition of the loop.",
            self.capture.waiting_loop,
        )
        return True

    def build_plan(self) -> StructuredPlan:
        inputs = [(*entry, index in self._written) for index, entry in enumerate(self.capture.inputs)]
        start = time.perf_counter()
        with pause_garbage_collection():
            self.plan = StructuredPlan(self.capture.program, inputs)
        self._compile_cost += time.perf_counter() - start
        self._update_fast_path()
        return self.plan

    def _update_fast_path(self) -> None:
        self.table = None if self._needs_rollback or self._hot_sizes else self.plan.kernel

    def _get_sizes(self, registers: Registers) -> Any:
        inputs = [registers[register] for register in self.input_registers]
        return tuple([value if type(value) is int else getattr(value, "shape", None) for value in inputs])

    def review(self, registers: Registers, seconds: float) -> None:
        """Attribute some time to the sizes of a call. They are hot once that equals the time to compile."""
        sizes, elapsed = self._get_sizes(registers), self._elapsed_time
        if len(elapsed) >= _MAX_TIMED_SIZES:
            elapsed.clear()
        elapsed[sizes] = elapsed.get(sizes, 0.0) + seconds
        is_hot = elapsed[sizes] >= self._compile_cost
        self._hot_sizes = [x for x in self._hot_sizes[-_MAX_HOT_SIZES:] if x != sizes] + [sizes] * is_hot
        if not is_hot and self._hot_sizes and len(elapsed) % _MAX_HOT_SIZES == 0:
            del self._hot_sizes[0]
        self._update_fast_path()

    def should_specialize(self, registers: Registers) -> bool:
        """Each specialisation raises the threshold for the next."""
        if not self._hot_sizes or (sizes := self._get_sizes(registers)) not in self._hot_sizes:
            return False
        self._hot_sizes.remove(sizes)
        self._elapsed_time.pop(sizes, None)
        self._compile_cost *= _COST_GROWTH
        self._update_fast_path()
        return True

    def run(self, registers: Registers, outcome: Any = None) -> Any:
        if self.plan is None:
            raise Deoptimized
        inputs = [registers[register] for register in self.input_registers]
        rollback = self._save_state(inputs, registers) if self._needs_rollback else []
        outcome = outcome or self.plan.kernel.run(registers)
        if type(outcome) is list:
            is_plain = self._gives_numpy and stays_numpy((*registers[: self._argument_count], *inputs))
            return outcome[0] if is_plain else as_results(outcome[0])
        for restore in rollback:
            restore()
        if self.is_general:
            self.review(registers, self._compile_cost / 2)
        if not (effect_count := outcome[0]):
            raise Deoptimized
        arguments = Arguments(tuple(registers[: self._argument_count]), self._keywords)
        result = arguments.apply(Rerun(effect_count).resolve_callee(self.capture.function))
        return result if self._gives_numpy else as_results(result)

    def _save_state(self, inputs: list[Any], registers: Registers) -> list[Callable[[], Any]]:
        steps = [rewinder(registers[register]) for register in self.capture.generators]
        steps += [partial(_truncate_log, registers[log], len(registers[log])) for log in self.capture.logs]
        for index in self._written:
            data = inputs[index]._data if isinstance(inputs[index], Array) else inputs[index]
            if data.flags.writeable:
                steps.append(partial(np.copyto, data, pooled(data.copy, "K")))
        return steps

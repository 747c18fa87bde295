"""Compiles a graph program for the CPU into a launch table, with what is needed to roll back a failed run.

`fuse_program` and `schedule_program` produce the steps. Each distinct kernel then becomes machine code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ndflow.backends.cpu.schedule.pipeline import schedule_program
from ndflow.backends.cpu.schedule.report import describe_plan
from ndflow.backends.cpu.schedule.table import CONSTANTS_SLOT, FIRST_INPUT_SLOT, CommandEncoder
from ndflow.backends.cpu.schedule.tiling import list_launches
from ndflow.compiler.kernel_ir import BlockBegin, Buffer, Callback, Launch, Step, ValueGuard
from ndflow.compiler.llvm import jit
from ndflow.compiler.pipeline import fuse_program
from ndflow.core.array import Array
from ndflow.core.collector import pause_garbage_collection
from ndflow.core.errors import GuardFailed, raise_at
from ndflow.core.overlaps import Overlaps
from ndflow.core.program import Program
from ndflow.primitives.conversion import as_array
from ndflow.runtime._native import Table, pooled
from ndflow.transforms import replay

#: A plan that takes fewer nanoseconds than this keeps the GIL.
_BRIEF_NANOSECONDS = 5000


def _can_fail(step: Step) -> bool:
    if type(step) is Callback:
        return not step.name.startswith("numpy.random")
    return bool(step.failures if isinstance(step, Launch) else step.failure)


class Plan:
    """A compiled program.

    `direct` means that the table's outputs are the program's, and that a failed guard needs no rollback.
    """

    first_loop = None

    def __init__(self, program: Program, overlaps: Overlaps, undoes_errors: bool) -> None:
        self._rollback_error: type[Exception] = Exception if undoes_errors else GuardFailed
        fused = fuse_program(program, overlaps)
        _, constants, inputs, new_arrays, outputs, self._output_views = fused
        input_indices = {var: index for index, var in enumerate(program.inputs)}
        self._origins = [input_indices.get(var) for var in self._output_views.inputs]
        constants.buffer.slot = CONSTANTS_SLOT
        for slot, buffer in enumerate(inputs + outputs, FIRST_INPUT_SLOT):
            buffer.slot = slot

        steps, arena_bytes, buffer_count = schedule_program(fused)
        launches = list_launches(steps)
        kernels = list(dict.fromkeys([launch.kernel for launch in launches]))
        code = jit.load(kernels)
        encoder = CommandEncoder(
            FIRST_INPUT_SLOT + len(inputs) + len(outputs),
            {kernel: machine_code.address for kernel, machine_code in zip(kernels, code, strict=True)},
        )
        encoder.encode(steps)
        #: The estimated run time, in nanoseconds.
        self.cost = sum([step.cost + 10 for step in steps])
        self.is_brief = self.cost < _BRIEF_NANOSECONDS and not any(type(step) is BlockBegin for step in steps)
        self.calls_python = bool(encoder.callbacks)
        self.table = Table(
            np.array(encoder.words, np.int64),
            bytes(constants.contents),
            tuple([(var.dtype, var.shape, var.strides, var.is_scalar) for var in new_arrays]),
            tuple(encoder.callbacks),
            code,
            len(inputs),
            encoder.slots,
            arena_bytes,
            self.is_brief,
        )
        self._failures, self.sites = encoder.failures, encoder.sites
        self._description = describe_plan(steps, len(program.instructions), arena_bytes, buffer_count)
        self.kernels = len(kernels)
        self.launches = len(launches)
        self.arena_bytes = arena_bytes
        self._plan_rollback(program, [inputs[overlaps.get(i, (i, 0))[0]] for i in range(len(inputs))], steps)
        self.direct = new_arrays == program.outputs and not self._snapshot_inputs and not self._checkpoints

    def _plan_rollback(self, program: Program, inputs: Sequence[Buffer], steps: Sequence[Step]) -> None:
        """Find the inputs that are written and the random generators that are used before the last guard."""
        guards = [
            index
            for index, step in enumerate(steps)
            if type(step) is ValueGuard
            or (type(step) is Callback and step.is_guard)
            or (self._rollback_error is Exception and _can_fail(step))
        ]
        has_loops = any(type(step) is BlockBegin for step in steps)
        early = () if not guards else steps if has_loops else steps[: guards[-1] + 1]
        changed = {ref.buffer.owner for step in early for ref in step.writes}
        written = program.written_inputs() if changed else []
        self._snapshot_inputs = [index for index in written if inputs[index] in changed]
        self._checkpoints = list(
            dict.fromkeys(s.checkpoint for s in early if type(s) is Callback and s.checkpoint)
        )

    @property
    def parts(self) -> list[Plan]:
        """The plans whose steps `profile` can time."""
        return [self]

    def describe(self) -> str:
        return self._description

    def fail(self, offset: int, status: int) -> NoReturn:
        """Raise the error of the step that stopped the table."""
        error, message, site = self._failures[offset][status]
        raise_at(site, error(message))

    def run(self, inputs: Sequence[Any]) -> list[Array]:
        """Return the program's outputs. If a guard fails, roll back the writes and random draws first."""
        originals = [
            inputs[index]._data if isinstance(inputs[index], Array) else inputs[index]
            for index in self._snapshot_inputs
        ]
        snapshots = [pooled(data.copy, "K") for data in originals]
        restorers = [checkpoint() for checkpoint in self._checkpoints]
        try:
            results = self.table.run(*inputs)
            if isinstance(results, tuple):
                self.fail(*results)
        except self._rollback_error:
            for data, snapshot in zip(originals, snapshots, strict=True):
                data[...] = snapshot
            for restore in filter(None, restorers):
                restore()
            raise
        if self.direct:
            return results
        new_arrays = iter(results)
        bases = [next(new_arrays) if index is None else as_array(inputs[index]) for index in self._origins]
        return replay.run(self._output_views, bases)


def compile_program(program: Program, overlaps: Overlaps | None = None, undoes_errors: bool = False) -> Plan:
    """With `undoes_errors`, any error rolls back the writes and random draws, as a failed guard does."""
    with pause_garbage_collection():
        return Plan(program, overlaps or {}, undoes_errors)

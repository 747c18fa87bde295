"""The passes that follow `compiler/pipeline.py` on the CPU, in order."""

from __future__ import annotations

from ndflow.backends.cpu.schedule.double_buffering import double_buffer_stencils
from ndflow.backends.cpu.schedule.loop_nests import build_launches
from ndflow.backends.cpu.schedule.memory_planning import assign_offsets
from ndflow.backends.cpu.schedule.rerolling import reroll_loops
from ndflow.backends.cpu.schedule.tiling import tile_launches
from ndflow.compiler.kernel_ir import Step
from ndflow.compiler.pipeline import FusedProgram


def schedule_program(program: FusedProgram) -> tuple[list[Step], int, int]:
    """Return the steps to run, the size of their arena in bytes, and the number of buffers in it."""
    groups = double_buffer_stencils(program.groups)
    steps = build_launches(groups, program.constants)
    steps = tile_launches(steps)
    arena_bytes, buffer_count = assign_offsets(steps)
    return reroll_loops(steps), arena_bytes, buffer_count

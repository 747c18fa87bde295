"""The part of compiling a program of primitives that any target needs: from the graph IR to fused kernel IR.

`lowering` turns instructions into statements on strided refs. `fuse_program` lists the passes that follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ndflow.compiler.kernel_ir import Buffer, BufferKind, ConstantPool, FusedGroup
from ndflow.compiler.lowering import filters, products, rules  # noqa: F401 (they register lowerings)
from ndflow.compiler.lowering.context import LoweringContext
from ndflow.compiler.passes.dead_stores import eliminate_dead_stores
from ndflow.compiler.passes.fill_sinking import sink_fills
from ndflow.compiler.passes.fusion import fuse_statements
from ndflow.compiler.passes.layouts import optimize_layouts
from ndflow.compiler.passes.scalar_loops import outline_scalar_loops
from ndflow.compiler.passes.shifted_sums import merge_shifted_sums
from ndflow.core.overlaps import Overlaps
from ndflow.core.program import Program, Var


class FusedProgram(NamedTuple):
    groups: list[FusedGroup]
    constants: ConstantPool
    #: An input that overlaps another is addressed through the buffer of that one.
    input_buffers: list[Buffer]
    #: The variables that a run returns as new arrays, and their buffers.
    results: list[Var]
    result_buffers: list[Buffer]
    #: The views that lead from those results and from the inputs to the program's outputs.
    output_views: Program


def extract_output_views(program: Program) -> Program:
    """Return the view instructions that produce the outputs, as a program of their bases and indices."""
    needed, views = set(program.outputs), []
    for instruction in reversed(program.instructions):
        if instruction.primitive.is_view and instruction.results[0] in needed:
            needed.update(instruction.operands)
            views.append(instruction)
    views.reverse()
    defined = {view.results[0] for view in views}
    used = dict.fromkeys([*program.outputs, *[var for view in views for var in view.operands]])
    return Program([var for var in used if var not in defined and var.value is None], views, program.outputs)


def _assign_output_buffers(ctx: LoweringContext, results: Sequence[Var]) -> list[Buffer]:
    """Return the buffer of each result. A result that only copies a temporary takes over its buffer."""
    buffers = [ctx.refs[var].buffer for var in results]
    for buffer in buffers:
        buffer.kind = BufferKind.OUTPUT
    for index, var in enumerate(results):
        source, buffer = ctx.forward_in_memory(var.shape, ctx.refs[var]), buffers[index]
        covers_buffer = source.buffer.size == buffer.size and not source.offset
        if covers_buffer and source.buffer.kind is BufferKind.SCRATCH:
            buffer.kind, source.buffer.kind = BufferKind.SCRATCH, BufferKind.OUTPUT
            buffers[index] = source.buffer
    return buffers


def fuse_program(program: Program, overlaps: Overlaps) -> FusedProgram:
    """Lower `program` to kernel IR, optimize it, and fuse its statements. Generates no machine code."""
    ctx = LoweringContext()
    input_buffers = ctx.bind_inputs(program.inputs, overlaps)
    ctx.lower(program)
    output_views, inputs = extract_output_views(program), set(program.inputs)
    results = [var for var in output_views.inputs if var not in inputs]
    result_buffers = _assign_output_buffers(ctx, results)
    ops = sink_fills(ctx.ops)
    ops = eliminate_dead_stores(ops)
    ops = merge_shifted_sums(ops, ctx.constants)
    ops = optimize_layouts(ops)
    ops = outline_scalar_loops(ops, ctx.constants)
    groups = fuse_statements(ops)
    return FusedProgram(groups, ctx.constants, input_buffers, results, result_buffers, output_views)

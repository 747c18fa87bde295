"""Compiles a structured program for the CPU, and describes the result.

The steps, in order: `PASSES`, alias analysis, the search for parallel loops, outlining of heavy array ops,
emission of LLVM IR, and LLVM's own passes at O2.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.structured.control import emit_module
from ndflow.backends.cpu.structured.function import ModuleContext
from ndflow.backends.cpu.structured.outlining import outline_regions
from ndflow.backends.cpu.structured.parallelization import plan_parallel_loops
from ndflow.compiler.llvm import jit
from ndflow.compiler.llvm.kernel import Module
from ndflow.core import saving
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.analysis.control_flow import may_deoptimize
from ndflow.ir.passes.runner import run_passes
from ndflow.ir.passes.transposition import transpose_column_accesses
from ndflow.ir.structured import Loop, Op, StructuredProgram
from ndflow.runtime._native import StructuredKernel

#: The passes that need only the program, in order.
PASSES = [transpose_column_accesses]


class StructuredPlan:
    def __init__(self, program: StructuredProgram, inputs: Sequence[tuple[int, Any, int, bool]]) -> None:
        """Each input is a register, a dtype, a rank or a kind, and whether it may be written."""
        run_passes(program, PASSES)
        aliases = AliasAnalysis(program)
        parallel_loops = plan_parallel_loops(program, aliases)
        threaded = [loop for loop, result in parallel_loops.items() if type(result) is not str]
        regions = outline_regions(program, aliases, threaded)
        linkage = ModuleContext(program, jit.resolved(None), aliases)
        linkage.parallel_loops = parallel_loops
        #: For each long loop, why it stays on one thread, or None.
        self.threading = [
            (loop.site, x if isinstance(x, str) else None) for loop, x in parallel_loops.items()
        ]
        self.module = Module(emit_module(linkage))
        (code,) = jit.load([self.module])
        operations = [statement for statement in program.statements() if type(statement) is Op]
        # A generator's state is guarded by nothing else.
        keeps_gil = any(op.name == "draw" for op in operations)
        addresses = np.array(linkage.addresses, np.uint64).tobytes()
        self.kernel = StructuredKernel(
            code.address,
            addresses,
            tuple(inputs),
            tuple(program.python_callbacks),
            saving.preserve,
            keeps_gil,
            any(map(may_deoptimize, program.statements())),
            [code, linkage.owners],
        )
        self._regions = [(region.program.instructions[-1].site, region.plan({})[0]) for region in regions]
        self.kernels = 1 + sum(plan.kernels for _, plan in self._regions)
        self._loop_sites = [statement.site for statement in program.statements() if type(statement) is Loop]
        #: For `profile`: the plans whose steps it can time, and the line that the rest is charged to.
        self.parts = [plan for _, plan in self._regions]
        self.first_loop = next(iter(self._loop_sites), None)
        self._callback_sites = dict.fromkeys(
            str(op.site)
            for op in operations
            if op.params.get("calls_python") or (op.name == "host" and op.params["may_deoptimize"])
        )

    def describe(self) -> str:
        lines = [
            f"compiled loops: {len(self._loop_sites)}"
            + "".join(f", at {site}" for site in dict.fromkeys(map(str, self._loop_sites)))
        ]
        for site, reason in dict.fromkeys(self.threading):
            lines.append(
                f"the loop at {site} " + (f"runs on one thread: {reason}" if reason else "can use threads")
            )
        lines.append(f"host calls: {', '.join(self._callback_sites) or 'none'}")
        for site, plan in self._regions:
            lines += [
                f"array work that ends at {site}:",
                *[f"  {line}" for line in plan.describe().splitlines()],
            ]
        return "\n".join(lines)

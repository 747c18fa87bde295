"""Runs a `loop` primitive on concrete data as machine code, so that tracing a long loop is fast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.plan import compile_program
from ndflow.core.errors import user_site
from ndflow.core.overlaps import find_overlaps
from ndflow.core.program import Instruction, Program, Var
from ndflow.primitives.control import Body, loop
from ndflow.runtime._native import wrap


def run_loop(body: Body, flag: Any, captured: Sequence[Any]) -> None:
    overlaps = find_overlaps(captured, body.written_inputs())
    key = tuple(overlaps.items())
    if key not in body.plans:
        inputs = [Var(wrap(data)) for data in captured]
        flag_input = next(
            inputs[index] for index in body.written_inputs() if np.may_share_memory(captured[index], flag)
        )
        instruction = Instruction(loop, (flag_input, *inputs), {"body": body}, (), user_site())
        body.plans[key] = compile_program(Program(inputs, [instruction], []), overlaps)
    body.plans[key].run([wrap(data) for data in captured])

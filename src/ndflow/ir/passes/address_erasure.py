"""Zeroes offsets and strides for a back end that indexes by key, so that their arithmetic is dead code.

offset = i * stride
x = load(a, offset, key=[i])     ->     x = load(a, 0, key=[i])
"""

from __future__ import annotations

from ndflow.ir.structured import Op, StructuredProgram, View


def erase_addresses(program: StructuredProgram) -> None:
    for op in program.statements():
        if type(op) is Op:
            if op.name in ("view", "load", "store"):
                op.operands = (op.operands[0], 0, *op.operands[2:])
            for view in (*op.operands, *op.results):
                if type(view) is View:
                    view.strides = (0,) * len(view.shape)

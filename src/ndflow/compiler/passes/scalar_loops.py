"""Outlines a loop whose body has only scalar ops into one kernel, so that an iteration costs no launch.

while flag:                         while flag:
    row = address of x[i]     =>        one kernel: many iterations, until the flag is false
    s = s + load(row) ...
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Buffer,
    BufferKind,
    ConstantPool,
    DynamicIndex,
    Failure,
    KernelOp,
    Launch,
    MemRef,
    Statement,
)
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand
from ndflow.compiler.passes.scalar_replacement import AffineAccess, forward_stores
from ndflow.core.dtypes import kernel_dtype

#: The runtime checks for signals between launches.
_ITERATIONS_PER_LAUNCH = 1 << 16
_MAX_BODY_OPS = 400


def _is_scalar(op: KernelOp) -> bool:
    if not isinstance(op, Statement):
        return type(op) is DynamicIndex
    reads_iota = any(source.buffer.owner.kind is BufferKind.IOTA for source in op.sources)
    return not op.shape and op.op not in ("gather", "scatter", "recur") and not reads_iota


class _ScalarLoopBody:
    def __init__(self, begin: BlockBegin, body: Sequence[KernelOp], constants: ConstantPool) -> None:
        self.nodes: list[Node] = []
        self.operands: dict[MemRef, int] = {}
        self.failures: dict[int, Failure] = {}
        self.stored: set[MemRef] = set()
        self._constants = constants
        self._created_at = begin.created_at
        self._values: dict[MemRef, int] = {}
        #: For each dynamic view that the body creates: its base buffer, and the node of its byte offset.
        self._dynamic_views: dict[Buffer, tuple[Buffer, int]] = {}
        self._indexed = {op.base.owner for op in body if isinstance(op, DynamicIndex)}
        self.written = {op.target.buffer.owner for op in body if isinstance(op, Statement)}
        for op in body:
            if isinstance(op, Statement):
                self._emit_statement(op)
            elif isinstance(op, DynamicIndex):
                self._emit_dynamic_index(op)
        # A kernel exits early by failing a check.
        zero, one = self._load_integer(0), self._load_integer(1)
        index = self._add_node("where", "int64", self._load(begin.reads[0]), zero, one)
        self.exit_status = self._add_node("check", "int64", index, one) + 1

    def _add_node(self, op: str, dtype: str, *inputs: int, ref: MemRef | None = None) -> int:
        operand = -1 if ref is None else self.operands.setdefault(ref, len(self.operands))
        self.nodes.append(Node(op, dtype, inputs, operand))
        return len(self.nodes) - 1

    def _load_integer(self, value: int) -> int:
        # Each literal gets its own address, so that equal values do not change the kernel's structure.
        return self._load(
            self._constants.array(np.array([value, len(self.nodes)], np.int64)).with_strides(())
        )

    def _resolve(self, ref: MemRef) -> tuple[MemRef, tuple[int, ...]]:
        if ref.buffer not in self._dynamic_views:
            return ref, ()
        base, distance = self._dynamic_views[ref.buffer]
        return ref._replace(buffer=base), (distance,)

    def _load(self, ref: MemRef) -> int:
        if ref not in self._values:
            start, distance = self._resolve(ref)
            op = "gather" if distance else "load"
            self._values[ref] = self._add_node(op, kernel_dtype(ref.dtype), *distance, ref=start)
        return self._values[ref]

    def _emit_statement(self, statement: Statement) -> None:
        target, dtype = statement.target, kernel_dtype(statement.target.dtype)
        inputs = [self._load(source) for source in statement.sources]
        value = inputs[0] if statement.is_copy else self._add_node(statement.op, dtype, *inputs)
        if statement.failure is not None:
            self.failures[value + 1] = statement.failure
        owner = target.buffer.owner
        is_local = owner.kind is BufferKind.SCRATCH and owner.created_at > self._created_at
        if not (is_local and statement.covers_buffer) or owner in self._indexed or target.dtype.kind == "c":
            start, distance = self._resolve(target)
            self._add_node("scatter" if distance else "store", dtype, value, *distance, ref=start)
            self.stored.add(start)
            self._values = {ref: node for ref, node in self._values.items() if ref.buffer.owner is not owner}
        self._values[target] = value

    def _emit_dynamic_index(self, step: DynamicIndex) -> None:
        assert step.failure is not None
        index = self._add_node("check", "int64", self._load(step.reads[0]), self._load_integer(step.extent))
        self.failures[index + 1] = step.failure
        distance = self._add_node("multiply", "int64", index, self._load_integer(step.stride))
        base, earlier = self._dynamic_views.get(step.base, (step.base, None))
        if earlier is not None:
            distance = self._add_node("add", "int64", earlier, distance)
        self._dynamic_views[step.view] = (base, distance)


def _build_launch(begin: BlockBegin, body: Sequence[KernelOp], constants: ConstantPool) -> Launch:
    loop = _ScalarLoopBody(begin, body, constants)
    operands: list[Operand] = []
    kernel_arguments: list[int | MemRef] = [_ITERATIONS_PER_LAUNCH]
    for ref in loop.operands:
        is_written = ref.buffer.owner in loop.written
        operands.append(Operand(kernel_dtype(ref.dtype), "zero" if is_written else "uniform"))
        kernel_arguments += (ref, 0) if is_written else (ref,)
    nest = LoopNest(1, tuple(operands), tuple(loop.nodes), serial=True)
    accesses = [AffineAccess.from_ref(ref, 0) for ref in loop.operands]
    return Launch(
        list(loop.operands),
        list(loop.stored),
        has_effect=True,
        cost=_ITERATIONS_PER_LAUNCH,
        kernel=forward_stores(nest, accesses, _ITERATIONS_PER_LAUNCH),
        kernel_arguments=kernel_arguments,
        extent=_ITERATIONS_PER_LAUNCH,
        failures=loop.failures,
        exit_status=loop.exit_status,
        site=next(op.site for op in body if isinstance(op, Statement)),
    )


def outline_scalar_loops(ops: Sequence[KernelOp], constants: ConstantPool) -> list[KernelOp]:
    result: list[KernelOp] = []
    start = 0
    for op in ops:
        if type(op) is BlockBegin:
            start = len(result) + 1
        elif type(op) is BlockEnd and op.begin.repeats and result[start - 1] is op.begin:
            body = result[start:]
            if len(body) <= _MAX_BODY_OPS and all(map(_is_scalar, body)) and Statement in map(type, body):
                result[start:] = [_build_launch(op.begin, body, constants)]
        result.append(op)
    return result

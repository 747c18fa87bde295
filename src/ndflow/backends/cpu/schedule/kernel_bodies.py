"""Turns a group of statements into the nodes of a kernel."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ndflow.compiler.kernel_ir import Buffer, BufferKind, Failure, MemRef, Statement
from ndflow.compiler.llvm.kernel import Node
from ndflow.core.dtypes import kernel_dtype


class KernelBody:
    """The value-numbered nodes of a fused group. Only the buffers in `live_out` are stored."""

    def __init__(self, statements: Sequence[Statement], live_out: Collection[Buffer]) -> None:
        self.nodes: list[Node] = []
        self.refs: list[MemRef] = []
        self.failures: dict[int, Failure] = {}
        self._node_indices: dict[Node, int] = {}
        self._operands: dict[MemRef, int] = {}
        self._values: dict[MemRef, int] = {}
        stores: dict[MemRef, int] = {}
        for statement in statements:
            value = self._emit_statement(statement)
            if value is not None:
                self._values[statement.target] = value
                if statement.target.buffer.owner in live_out:
                    stores[statement.target] = value
        # Last, so that every load sees memory as it was before the group.
        for target, value in stores.items():
            self.nodes.append(Node("store", kernel_dtype(target.dtype), (value,), self._add_operand(target)))

    def _add_operand(self, ref: MemRef, is_new: bool = False) -> int:
        if is_new or ref not in self._operands:
            self._operands[ref] = len(self.refs)
            self.refs.append(ref)
        return self._operands[ref]

    def _add_node(self, node: Node) -> int:
        index = self._node_indices.get(node)
        if index is None:
            index = self._node_indices[node] = len(self.nodes)
            self.nodes.append(node)
        return index

    def _load(self, ref: MemRef) -> int:
        index = self._values.get(ref)
        if index is None:
            op = "position" if ref.buffer.kind is BufferKind.IOTA else "load"
            # Literals that happen to be equal must not change the kernel's structure.
            is_literal = ref.buffer.kind is BufferKind.CONSTANTS
            index = self._add_node(Node(op, kernel_dtype(ref.dtype), (), self._add_operand(ref, is_literal)))
            if not is_literal:
                self._values[ref] = index
        return index

    def _emit_statement(self, statement: Statement) -> int | None:
        op, target, dtype = statement.op, statement.target, kernel_dtype(statement.target.dtype)
        inputs = tuple([self._load(source) for source in statement.sources])
        if op == "reduce":
            self.nodes.append(Node(op, dtype, inputs, self._add_operand(target, True), statement.combine))
            return None
        if op == "scatter":
            (value, offset), operand = inputs, self._add_operand(target, True)
            if statement.combine:
                old = self._add_node(Node("gather", dtype, (offset,), operand))
                value = self._add_node(Node(statement.combine, dtype, (old, value)))
            self.nodes.append(Node(op, dtype, (value, offset), operand))
            return None
        if statement.is_copy:
            return inputs[0]
        operand = -1 if statement.table is None else self._add_operand(statement.table, True)
        index = self._add_node(Node(statement.combine if op == "recur" else op, dtype, inputs, operand))
        if statement.failure is not None:
            self.failures.setdefault(index + 1, statement.failure)
        return index

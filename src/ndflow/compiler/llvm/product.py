"""Writes the function of a `Product`.

A tile of `c` stays in registers while `k` runs: each step loads a piece of one row of `b`, and multiplies
it by one element of each of the tile's rows of `a`.
"""

from __future__ import annotations

from ndflow.compiler.llvm import memory
from ndflow.compiler.llvm.casts import itemsize
from ndflow.compiler.llvm.ir import Function, Value, fma
from ndflow.compiler.llvm.kernel import Product
from ndflow.compiler.llvm.target import Target


def write_product(product: Product, target: Target) -> str:
    if product.dtype not in ("float32", "float64") or product.rows < 1 or product.vectors < 1:
        raise ValueError(f"there is no generated code for {product}")
    return _ProductWriter(product, target).write()


class _ProductWriter:
    def __init__(self, product: Product, target: Target) -> None:
        self.product = product
        self.function = function = Function(target)
        self.lanes = target.vector_bytes // itemsize(product.dtype)
        self.width = self.lanes * product.vectors
        self.m, self.n, self.k = map(function.word, range(3))
        self.a, self.b, self.c = map(function.address, (3, 8, 12))
        self.a_stack, self.a_row, self.a_column = map(function.word, (5, 6, 7))
        self.b_stack, self.b_row, self.c_stack, self.c_row = map(function.word, (10, 11, 14, 15))
        self.edge = self.n - self.n.binary("urem", self.width)
        self.edge_masks: list[Value | None] = [
            memory.first_lanes(self.n - self.edge - vector * self.lanes, self.lanes)
            for vector in range(product.vectors)
        ]

    def write(self) -> str:
        function, rows = self.function, self.product.rows
        blocks = (self.m + (rows - 1)).binary("udiv", rows)
        first = [function.begin.binary("udiv", blocks), function.begin.binary("urem", blocks) * rows]

        def iteration(index: Value, state: list[Value]) -> list[Value]:
            matrix, top = state
            self._block(matrix, top)
            finished = (top + rows >= self.m).to("int64")
            return [matrix + finished, (top + rows) * (1 - finished)]

        length = function.end - function.begin
        function.when(length > 0, lambda: function.count(length, 1, first, iteration), first)
        return function.finish()

    def _block(self, matrix: Value, top: Value) -> None:
        function = self.function
        # Rows past the end repeat the last one, and write the same values to the same place.
        rows = [(top + row).at_most(self.m - 1) for row in range(self.product.rows)]
        a, b, c = (
            self.a + matrix * self.a_stack,
            self.b + matrix * self.b_stack,
            self.c + matrix * self.c_stack,
        )
        a_rows = [a + row * self.a_row for row in rows]
        c_rows = [c + row * self.c_row for row in rows]
        unmasked: list[Value | None] = [None] * self.product.vectors

        def whole_tile(left: Value, state: list[Value]) -> list[Value]:
            return self._tile(a_rows, b, c_rows, left, unmasked)

        function.when(self.edge > 0, lambda: function.count(self.edge, self.width, [], whole_tile), [])
        function.when(
            self.edge < self.n, lambda: self._tile(a_rows, b, c_rows, self.edge, self.edge_masks), []
        )

    def _tile(
        self, a_rows: list[Value], b: Value, c_rows: list[Value], left: Value, masks: list[Value | None]
    ) -> list[Value]:
        function, dtype, lanes = self.function, self.product.dtype, self.lanes
        left = left * itemsize(dtype)
        offsets = [vector * function.target.vector_bytes for vector in range(len(masks))]

        def step(index: Value, state: list[Value]) -> list[Value]:
            a_offset, b_row, *sums = state
            pieces = [
                memory.read(b_row + offset, dtype, lanes, mask)[0]
                for offset, mask in zip(offsets, masks, strict=True)
            ]
            updated: list[Value] = []
            for a_row in a_rows:
                factor = memory.read(a_row + a_offset, dtype, 1, None)[0].splat(lanes)
                for piece in pieces:
                    updated.append(fma(factor, piece, sums[len(updated)]))
            return [a_offset + self.a_column, b_row + self.b_row, *updated]

        zeros = [function.constant(dtype, 0, lanes)] * (len(a_rows) * len(masks))
        sums = iter(function.count(self.k, 1, [left.like(0), b + left, *zeros], step)[2:])
        for c_row in c_rows:
            for offset, mask in zip(offsets, masks, strict=True):
                memory.write(c_row + left + offset, dtype, (next(sums),), mask)
        return []

"""Computes a matrix product by fused loops if it is thin, in register tiles, or by BLAS if it is huge."""

from __future__ import annotations

import math

import numpy as np

from ndflow.compiler.chunking import choose_chunk_size
from ndflow.compiler.geometry import broadcast_ref, coalesce_axes, coalesce_batch, squeeze_axes
from ndflow.compiler.kernel_ir import Launch, MemRef, ShapedRef, allocate_scratch
from ndflow.compiler.llvm import jit
from ndflow.compiler.llvm.kernel import Product
from ndflow.compiler.lowering.context import LoweringContext, register_lowering
from ndflow.compiler.lowering.library import call_gufunc, flatten_batch
from ndflow.compiler.lowering.rules import MAX_UNROLLED_TERMS, emit_reduction
from ndflow.core.array import Shape
from ndflow.core.dtypes import FLOAT32, FLOAT64, kernel_dtype
from ndflow.core.program import Instruction

_MAX_UNTILED_PRODUCT = 256
#: Tiles reread all of `b` for each block of rows, so it has to stay in the second-level cache.
_MAX_TILED_BYTES = 1 << 19
#: Panels reread all of `a`, so it has to stay in the last-level cache.
_MAX_STREAMED_BYTES = 8 << 20
_NANOSECONDS_PER_VECTOR_PRODUCT = 0.3


@register_lowering("matmul")
def _lower_matmul(ctx: LoweringContext, instruction: Instruction) -> bool:
    (left, right), (out,) = instruction.operands, instruction.results
    *leading, m, n = out.shape
    batch, k, dtype = tuple(leading), left.shape[-1], out.dtype
    a, b, c = ctx.get_ref(left, (*batch, m, k)), ctx.get_ref(right, (*batch, k, n)), ctx.get_ref(out)
    if 0 in out.shape or k == 0:
        ctx.fill(out.shape, c, dtype.type(0))
        return True
    if dtype.kind == "b" or (dtype.kind not in "iu" and dtype.itemsize < 4):
        return False
    if batch and not any(b.strides[: len(batch)]):
        rows, (flat_a, flat_c) = coalesce_axes(
            *squeeze_axes((*batch, m), [x.with_strides(x.strides[:-1]) for x in (a, c)])
        )
        if len(rows) == 1:
            batch, (m,), b = (), rows, b.with_strides(b.strides[-2:])
            a, c = (x.with_strides((*flat.strides, x.strides[-1])) for x, flat in ((a, flat_a), (c, flat_c)))
    if k <= MAX_UNROLLED_TERMS or dtype.kind in "iu" or m == 1 or n == 1 or m * n * k <= _MAX_UNTILED_PRODUCT:
        _emit_dot_products(ctx, (*batch, m, n), k, a, b, c)
    else:
        operands = [ShapedRef(a, (*batch, m, k)), ShapedRef(b, (*batch, k, n)), ShapedRef(c, (*batch, m, n))]
        if dtype in (FLOAT32, FLOAT64) and k * n * dtype.itemsize <= _MAX_TILED_BYTES:
            _emit_tiles(ctx, operands)
        elif dtype in (FLOAT32, FLOAT64) and not batch and _panels_fit_cache(m, k, dtype.itemsize):
            _emit_panels(ctx, operands)
        else:
            return call_gufunc(ctx, np.matmul, operands)
    return True


def _emit_dot_products(ctx: LoweringContext, shape: Shape, k: int, a: MemRef, b: MemRef, c: MemRef) -> None:
    left = a.with_strides((*a.strides[:-1], 0, a.strides[-1]))
    right = b.with_strides((*b.strides[:-2], 0, b.strides[-1], b.strides[-2]))
    terms = ctx.emit_temporary("multiply", (*shape, k), c.dtype, [left, right])
    emit_reduction(ctx, "add", (*shape, k), c.with_strides((*c.strides, 0)), terms)


def _get_max_tile_vectors() -> int:
    return 4 if jit.vector_registers() >= 32 else 2


def _get_panel_bytes() -> int:
    return jit.vector_bytes() * _get_max_tile_vectors()


def _panels_fit_cache(m: int, k: int, itemsize: int) -> bool:
    return k * _get_panel_bytes() <= _MAX_TILED_BYTES and m * k * itemsize <= _MAX_STREAMED_BYTES


def _emit_panels(ctx: LoweringContext, operands: list[ShapedRef]) -> None:
    """Emit a batch of products, each by a packed panel of `b` that is one tile wide."""
    (a, (m, k)), (b, (_, n)), (c, _) = operands
    if a.strides[1] != a.dtype.itemsize:
        a = ctx.emit_packed((m, k), a)
    panel_width = _get_panel_bytes() // b.dtype.itemsize
    for start, count, width in (0, n // panel_width, panel_width), (n - n % panel_width, 1, n % panel_width):
        if count and width:
            right, result = (
                x.shift(start * x.strides[1]).with_strides((width * x.strides[1], *x.strides)) for x in (b, c)
            )
            panels = [
                ShapedRef(a.with_strides((0, *a.strides)), (count, m, k)),
                ShapedRef(ctx.emit_packed((count, k, width), right), (count, k, width)),
                ShapedRef(result, (count, m, width)),
            ]
            _emit_tiles(ctx, panels)


def _emit_tiles(ctx: LoweringContext, operands: list[ShapedRef]) -> None:
    (*leading, m, k), n = operands[0].shape, operands[1].shape[-1]
    batch, dtype = tuple(leading), operands[2].ref.dtype
    result = operands[2].ref
    if result.strides[-1] != dtype.itemsize or len(coalesce_batch(batch, result)) > 1:
        operands[2] = ShapedRef(allocate_scratch(operands[2].shape, dtype), operands[2].shape)
    right, shape = operands[1]
    if right.strides[-1] != dtype.itemsize:
        packed_shape = tuple(
            size if stride or axis >= len(batch) else 1
            for axis, (size, stride) in enumerate(zip(shape, right.strides, strict=True))
        )
        packed = ctx.emit_packed(packed_shape, right)
        operands[1] = ShapedRef(broadcast_ref(packed, packed_shape, shape), shape)
    count, (a, b, c) = flatten_batch(ctx, batch, operands, 2)
    columns = math.ceil(n * dtype.itemsize / jit.vector_bytes())
    vectors = math.ceil(columns / math.ceil(columns / _get_max_tile_vectors()))
    rows = min(8, (jit.vector_registers() - 2) // vectors - 1)
    blocks = count * math.ceil(m / rows)
    cost = count * m * k * columns * _NANOSECONDS_PER_VECTOR_PRODUCT
    shapes: list[Shape]
    if count > 1:
        refs = [a, b, c]
        shapes, iteration_ratio = [(count, m, k), (count, k, n), (count, m, n)], (blocks // count, 1)
    else:
        refs = [
            a.with_strides(a.strides[1:]),
            b.with_strides((0, *b.strides[1:])),
            c.with_strides(c.strides[1:]),
        ]
        shapes, iteration_ratio = [(m, k), (m, k, n), (m, n)], (1, rows)
    ctx.emit_step(
        Launch(
            refs[:2],
            refs[2:],
            shapes=shapes,
            iteration_ratio=iteration_ratio,
            cost=cost,
            kernel=Product(kernel_dtype(dtype), rows, vectors),
            kernel_arguments=[m, n, k, a, *a.strides, b, *b.strides[:2], c, *c.strides[:2]],
            extent=blocks,
            chunk=choose_chunk_size(blocks, cost),
            site=ctx.site,
        )
    )
    if operands[2].ref is not result:
        ctx.copy(operands[2].shape, result, operands[2].ref)

"""Calls to NumPy's own inner loops, for ufuncs with no generated kernel, and for BLAS, LAPACK and FFTs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from ndflow.compiler.chunking import choose_chunk_size
from ndflow.compiler.geometry import broadcast_ref, coalesce_batch, order_by_stride, permute_axes
from ndflow.compiler.kernel_ir import Failure, LibraryCall, MemRef, ShapedRef, allocate_scratch
from ndflow.compiler.lowering.context import LoweringContext, register_lowering
from ndflow.core.array import Shape
from ndflow.core.program import Instruction
from ndflow.primitives.threaded import inner_loop

_NANOSECONDS_PER_ELEMENT = 5
#: Chunk sizes are multiples of this, so that the results are bitwise those of one call.
_MAX_VECTOR_LANES = 16


@cache
def parse_core_axes(ufunc: np.ufunc) -> list[list[str]]:
    if ufunc.signature is None:
        return [[]] * ufunc.nargs
    return [re.findall(r"\w+", group) for group in re.findall(r"\(([^)]*)\)", ufunc.signature)]


def flatten_batch(
    ctx: LoweringContext, batch: Shape, operands: Sequence[ShapedRef], input_count: int
) -> tuple[int, list[MemRef]]:
    """Coalesce the leading axes of `operands`, of shape `batch`, into one, copying inputs if necessary.

    Return the extent of that axis, and refs with its stride first and then those of their core axes.
    """
    count, result = math.prod(batch), []
    for index, (ref, shape) in enumerate(operands):
        if index < input_count:
            ref = ctx.forward_in_memory(shape, ref)
        if len(coalesce_batch(batch, ref)) > 1 or any(stride % ref.dtype.itemsize for stride in ref.strides):
            assert index < input_count
            source, ref = ref, allocate_scratch(shape, ref.dtype)
            ctx.copy(shape, ref, source)
        (stride,) = coalesce_batch(batch, ref) or (0,)
        result.append(ref.with_strides((stride, *ref.strides[len(batch) :])))
    return count, result


def call_gufunc(
    ctx: LoweringContext, ufunc: np.ufunc, operands: Sequence[ShapedRef], failure: Failure | None = None
) -> bool:
    """Call a ufunc on its inputs and outputs, which have all of their core axes."""
    loop = inner_loop(ufunc, tuple([operand.ref.dtype for operand in operands]))
    core = parse_core_axes(ufunc)
    if loop is None or any(0 in operand.shape for operand in operands):
        return False
    last = operands[-1]
    batch = last.shape[: len(last.shape) - len(core[-1])]
    sizes: dict[str, int] = {}
    batched, copies = [], []
    for index, ((ref, shape), names) in enumerate(zip(operands, core, strict=True)):
        core_shape = shape[len(shape) - len(names) :]
        sizes.update(zip(names, core_shape, strict=True))
        view = ShapedRef(broadcast_ref(ref, shape, batch + core_shape), batch + core_shape)
        if index >= ufunc.nin and len(coalesce_batch(batch, ref)) > 1:
            copies.append((view, view := ShapedRef(allocate_scratch(view.shape, ref.dtype), view.shape)))
        batched.append(view)
    count, refs = flatten_batch(ctx, batch, batched, ufunc.nin)
    strides = [ref.strides[0] for ref in refs] + [stride for ref in refs for stride in ref.strides[1:]]
    # BLAS and LAPACK have threads of their own.
    is_threaded = ufunc.signature is None or "fft" in ufunc.__name__
    elements = count * max(sizes.values(), default=1)
    chunk = choose_chunk_size(count, elements * _NANOSECONDS_PER_ELEMENT / 2, _MAX_VECTOR_LANES)
    ctx.emit_step(
        LibraryCall(
            refs[: ufunc.nin],
            refs[ufunc.nin :],
            failure,
            has_effect=failure is not None,
            cost=count * math.prod(sizes.values()) * _NANOSECONDS_PER_ELEMENT * (100 if sizes else 1),
            ufunc=ufunc,
            loop=loop,
            dimensions=[count, *sizes.values()],
            strides=strides,
            site=ctx.site,
            chunk=chunk if is_threaded else 0,
        )
    )
    for target, source in copies:
        ctx.copy(target.shape, target.ref, source.ref)
    return True


def call_elementwise(
    ctx: LoweringContext, ufunc: np.ufunc, shape: Shape, target: MemRef, sources: Sequence[MemRef]
) -> bool:
    # Another library's loops may report errors through Python, which needs the GIL.
    if getattr(np, ufunc.__name__, None) is not ufunc:
        return False
    shape, refs = permute_axes(shape, [*sources, target], order_by_stride(target.strides))
    return call_gufunc(ctx, ufunc, [ShapedRef(ref, shape) for ref in refs])


@register_lowering("gufunc")
def _lower_gufunc(ctx: LoweringContext, instruction: Instruction) -> bool:
    primitive, operands, params, results, site = instruction
    found = primitive.gufunc(params)  # type: ignore[attr-defined]
    if found is None:
        return False
    ufunc, error = found
    failure = None if error is None else Failure(type(error), str(error), site)
    return call_gufunc(
        ctx, ufunc, [ShapedRef(ctx.get_ref(var), var.shape) for var in operands + results], failure
    )

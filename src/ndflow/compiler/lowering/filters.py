"""Computes a convolution with a short filter as a sum over windows of the signal."""

from __future__ import annotations

import numpy as np

from ndflow.compiler.kernel_ir import allocate_scratch
from ndflow.compiler.lowering.context import LoweringContext, register_lowering
from ndflow.compiler.lowering.rules import emit_reduction
from ndflow.core.program import Instruction

#: With more taps than this NumPy spends its time in BLAS, and not in calling it.
_MAX_TAPS = 256


@register_lowering("convolve")
def _lower_convolve(ctx: LoweringContext, instruction: Instruction) -> bool:
    """Each term is a window of the signal times the reversed taps."""
    _, operands, params, (out,), _ = instruction
    taps, signal = sorted(operands, key=lambda var: var.shape[-1])
    batch, size, count, dtype = out.shape[:-1], signal.shape[-1], taps.shape[-1], out.dtype
    if count > _MAX_TAPS or dtype.itemsize < 4 or 0 in out.shape:
        return False
    x, weights = ctx.get_ref(signal, (*batch, size)), ctx.get_ref(taps, (*batch, count))
    result, overlap = ctx.get_ref(out), count - 1
    weights = weights.shift(overlap * weights.strides[-1]).with_strides(
        (*weights.strides[:-1], 0, -weights.strides[-1])
    )
    for first, last in (params["start"], overlap), (overlap, size), (size, params["stop"]):
        if first == last:
            continue
        shape, source = (*batch, last - first, count), x.shift((first - overlap) * x.strides[-1])
        indices = np.arange(first - overlap, last) if (first, last) != (overlap, size) else None
        if indices is not None:
            inside = (indices >= 0) & (indices < size)
            padded, lead = allocate_scratch((*batch, len(indices)), dtype), int(inside.argmax())
            ctx.fill((*batch, len(indices)), padded, dtype.type(0))
            ctx.copy(
                (*batch, int(inside.sum())),
                padded.shift(lead * dtype.itemsize),
                source.shift(lead * x.strides[-1]),
            )
            source = padded
        windows = source.with_strides((*source.strides, source.strides[-1]))
        terms = ctx.emit_temporary("multiply", shape, dtype, [windows, weights])
        if indices is not None:
            # An infinite tap times the zero padding must not produce NaN.
            mask = ctx.constants.array(inside).with_strides((*(0,) * len(batch), 1, 1))
            terms = ctx.emit_temporary("where", shape, dtype, [mask, terms, dtype.type(0)])
        sums = allocate_scratch(shape[:-1], dtype)
        emit_reduction(ctx, "add", shape, sums.with_strides((*sums.strides, 0)), terms)
        ctx.copy(shape[:-1], result.shift((first - params["start"]) * result.strides[-1]), sums)
    return True

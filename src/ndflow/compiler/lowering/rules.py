"""The lowering of each structural and pointwise primitive."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ndflow.compiler.geometry import (
    broadcast_ref,
    order_by_stride,
    overlaps_itself,
    permute_axes,
    squeeze_axes,
)
from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Failure,
    MemRef,
    Statement,
    ValueGuard,
    allocate_scratch,
    get_writes,
)
from ndflow.compiler.llvm.elements import supports
from ndflow.compiler.lowering.context import LoweringContext, make_index_failure, register_lowering
from ndflow.compiler.lowering.library import call_elementwise
from ndflow.core.array import Shape
from ndflow.core.dtypes import BOOL, INDEX, DType, kernel_dtype, kind
from ndflow.core.errors import GuardFailed
from ndflow.core.program import Instruction, Var
from ndflow.primitives.creation import Identity
from ndflow.primitives.pointwise import Pointwise, broadcast_shape

_MAX_UNROLLED_POWER = 6
MAX_UNROLLED_TERMS = 4
_MIN_UNROLLED_SUMS = 16
_MAX_REMATERIALIZATION_DEPTH = 3


@cache
def has_emitter(op: str, inputs: tuple[DType, ...], result: DType) -> bool:
    return supports(op, tuple(map(kernel_dtype, inputs)), kernel_dtype(result))


def _shift_axis(ref: MemRef, axis: int, start: int) -> MemRef:
    return ref.shift(start * ref.strides[axis])


def _resize_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@register_lowering("fill")
def _lower_fill(ctx: LoweringContext, instruction: Instruction) -> bool:
    (out,), value = instruction.results, instruction.params["value"]
    if value is not None:
        ctx.fill(out.shape, ctx.get_ref(out), value)
    return True


@register_lowering("iota")
def _lower_iota(ctx: LoweringContext, instruction: Instruction) -> bool:
    (out,) = instruction.results
    ctx.copy(out.shape, ctx.get_ref(out), MemRef(ctx.iota_buffer, 0, (8,), INDEX))
    return True


@register_lowering("constant")
def _lower_constant(ctx: LoweringContext, instruction: Instruction) -> bool:
    (out,) = instruction.results
    ctx.copy(out.shape, ctx.get_ref(out), ctx.constants.array(instruction.params["value"]))
    return True


@register_lowering(Identity, "custom_rule")
def _lower_copy(ctx: LoweringContext, instruction: Instruction) -> bool:
    for out, x in zip(instruction.results, instruction.operands, strict=False):
        ctx.copy(out.shape, ctx.get_ref(out), ctx.get_ref(x))
    return True


@register_lowering("concatenate")
def _lower_concatenate(ctx: LoweringContext, instruction: Instruction) -> bool:
    target, axis, start = ctx.get_ref(instruction.results[0]), instruction.params["axis"], 0
    for part in instruction.operands:
        ctx.copy(part.shape, _shift_axis(target, axis, start), ctx.get_ref(part))
        start += part.shape[axis]
    return True


@register_lowering("where")
def _lower_where(ctx: LoweringContext, instruction: Instruction) -> bool:
    (out,) = instruction.results
    sources = [ctx.get_ref(var, out.shape) for var in instruction.operands]
    ctx.emit(Statement("where", out.shape, ctx.get_ref(out), sources, instruction.site))
    return True


def _emit_integer_power(ctx: LoweringContext, shape: Shape, base: MemRef, exponent: int) -> MemRef:
    if exponent == 1:
        return base
    root = _emit_integer_power(ctx, shape, base, exponent // 2)
    square = ctx.emit_temporary("multiply", shape, base.dtype, [root, root])
    return ctx.emit_temporary("multiply", shape, base.dtype, [square, base]) if exponent % 2 else square


def _expand_power(ctx: LoweringContext, instruction: Instruction, base: MemRef) -> bool:
    """Expand a small literal integer or half-integer exponent into products and a square root."""
    (out,), exponent, site = instruction.results, instruction.operands[1].value, instruction.site
    shape, dtype = out.shape, out.dtype
    if exponent is None or dtype.kind not in "iuf" or dtype.itemsize < 4:
        return False
    size = abs(float(exponent))
    if not 0 < size <= _MAX_UNROLLED_POWER or size % 0.5 or (exponent < 0 and dtype.kind != "f"):
        return False
    if size % 1:
        # pow treats -0.0 and -inf as their magnitudes, and sqrt does not.
        is_lowest = ctx.emit_temporary("equal", shape, BOOL, [base, dtype.type(-np.inf)])
        base = ctx.emit_temporary("where", shape, dtype, [is_lowest, dtype.type(np.inf), base])
        base = ctx.emit_temporary("add", shape, dtype, [base, dtype.type(0)])
        result = ctx.emit_temporary("sqrt", shape, dtype, [base])
        if size > 1:
            integer_power = _emit_integer_power(ctx, shape, base, int(size))
            result = ctx.emit_temporary("multiply", shape, dtype, [result, integer_power])
    else:
        result = _emit_integer_power(ctx, shape, base, int(size))
    ctx.emit(Statement("reciprocal" if exponent < 0 else "cast", shape, ctx.get_ref(out), [result], site))
    return True


@register_lowering(Pointwise)
def _lower_pointwise(ctx: LoweringContext, instruction: Instruction) -> bool:
    primitive, operands, _, (out,), site = instruction
    ufunc = primitive.ufunc  # type: ignore[attr-defined]
    op, shape = primitive.op, out.shape  # type: ignore[attr-defined]
    sources = [ctx.get_ref(var, shape) for var in operands]
    if ufunc is np.power and _expand_power(ctx, instruction, sources[0]):
        return True
    if not has_emitter(op, tuple([var.dtype for var in operands]), out.dtype):
        return call_elementwise(ctx, ufunc, shape, ctx.get_ref(out), sources)
    failure = None
    if ufunc is np.power and out.dtype.kind == "i":
        failure = Failure(ValueError, "an integer cannot be raised to a negative integer power", site)
    ctx.emit(Statement(op, shape, ctx.get_ref(out), sources, site, failure=failure))
    return True


@register_lowering("write", "assign")
def _lower_write(ctx: LoweringContext, instruction: Instruction) -> bool:
    (destination, source), combine = instruction.operands, instruction.params["combine"]
    shape, target = destination.shape, ctx.get_ref(destination)
    if overlaps_itself(shape, target):  # a kernel would read what it has just written
        return False
    value = ctx.get_ref(source, shape)
    if combine is None:
        ctx.copy(shape, target, value)
    else:
        ctx.emit(Statement(combine.__name__, shape, target, [target, value], instruction.site))
    return True


def _emit_byte_offsets(
    ctx: LoweringContext, x: Var, indices: Sequence[Var], shape: Shape
) -> tuple[MemRef, MemRef]:
    """Return the bounds-checked byte offsets of the indexed axes, and a ref over the other axes."""
    selection = shape[: len(shape) - (x.ndim - len(indices))]
    total = None
    for var, extent, stride in zip(indices, x.shape, x.strides, strict=False):
        index = ctx.forward_copy(var.shape, ctx.get_ref(var))
        if index.buffer is not ctx.iota_buffer or not _is_iota_in_bounds(var.shape, index, extent):
            failure = make_index_failure(extent, ctx.site)
            index = ctx.emit_temporary("check", var.shape, INDEX, [index, np.int64(extent)], failure=failure)
        scaled = ctx.emit_temporary("multiply", var.shape, INDEX, [index, np.int64(stride)])
        scaled = broadcast_ref(scaled, var.shape, selection)
        total = scaled if total is None else ctx.emit_temporary("add", selection, INDEX, [total, scaled])
    assert total is not None
    rest = x.strides[len(indices) :]
    table = ctx.get_ref(x).with_strides((0,) * len(selection) + rest)
    return total.with_strides(total.strides + (0,) * len(rest)), table


def _is_iota_in_bounds(shape: Shape, iota: MemRef, extent: int) -> bool:
    reach = sum(max(stride, 0) * (size - 1) for size, stride in zip(shape, iota.strides, strict=True))
    return iota.offset + reach < 8 * extent


@register_lowering("gather")
def _lower_gather(ctx: LoweringContext, instruction: Instruction) -> bool:
    (x, *indices), (out,), site = instruction.operands, instruction.results, instruction.site
    offsets, table = _emit_byte_offsets(ctx, x, indices, out.shape)
    ctx.emit(Statement("gather", out.shape, ctx.get_ref(out), [offsets], site, table=table))
    return True


@register_lowering("scatter")
def _lower_scatter(ctx: LoweringContext, instruction: Instruction) -> bool:
    _, (x, source, *indices), params, _, site = instruction
    name = "" if params["combine"] is None else params["combine"].__name__
    if name and (name == "power" or not has_emitter(name, (x.dtype,) * 2, x.dtype)):
        return False
    shape = (*broadcast_shape(*[var.shape for var in indices]), *x.shape[len(indices) :])
    offsets, target = _emit_byte_offsets(ctx, x, indices, shape)
    shape, (target, value, offsets) = squeeze_axes(shape, (target, ctx.get_ref(source, shape), offsets))
    # Vector lanes may hold duplicate indices, unless the innermost axis is not an indexed one.
    serial = bool(name) and not (shape and target.strides[-1])
    ctx.emit(Statement("scatter", shape, target, [value, offsets], site, combine=name, serial=serial))
    return True


def emit_reduction(ctx: LoweringContext, name: str, shape: Shape, target: MemRef, source: MemRef) -> None:
    """A reduction along the axes where the target's stride is 0, none of which is empty."""
    kept = [axis for axis, stride in enumerate(target.strides) if stride]
    reduced = [axis for axis, stride in enumerate(target.strides) if not stride]
    outer, (result, first) = permute_axes(shape, (target, source), kept)
    terms = math.prod([shape[axis] for axis in reduced])
    is_half = kind(source.dtype) == "f" and source.dtype.itemsize < 4
    if terms > 1 and (terms > MAX_UNROLLED_TERMS or math.prod(outer) < _MIN_UNROLLED_SUMS or is_half):
        ctx.emit(Statement("reduce", shape, target, [source], ctx.site, combine=name))
        return
    # Unroll a short reduction, so that the kernel vectorizes along the result.
    total = None
    for indices in np.ndindex(*[shape[axis] for axis in reduced]):
        distance = sum(index * source.strides[axis] for index, axis in zip(indices, reduced, strict=True))
        term = ctx.rematerialize(
            outer, first.shift(distance), _MAX_REMATERIALIZATION_DEPTH if terms > 1 else 0
        )
        total = term if total is None else ctx.emit_temporary(name, outer, source.dtype, [total, term])
    assert total is not None
    ctx.copy(outer, result, total)


def _broadcast_result(out: MemRef, ndim: int, axes: Sequence[int]) -> MemRef:
    """Give a reduction's result the rank of its operand, with stride 0 along `axes`."""
    kept = [axis for axis in range(ndim) if axis not in axes or len(out.strides) == ndim]
    return out.with_strides([0 if axis in axes else out.strides[kept.index(axis)] for axis in range(ndim)])


@register_lowering("reduce")
def _lower_reduce(ctx: LoweringContext, instruction: Instruction) -> bool:
    _, (x,), params, (out,), _ = instruction
    name = params["combine"].__name__
    if 0 in x.shape and name in ("add", "multiply"):
        ctx.fill(out.shape, ctx.get_ref(out), out.dtype.type(params["combine"].identity))
        return True
    if 0 in x.shape or not has_emitter(f"reduce:{name}", (x.dtype,), x.dtype):
        return False
    emit_reduction(
        ctx, name, x.shape, _broadcast_result(ctx.get_ref(out), x.ndim, params["axes"]), ctx.get_ref(x)
    )
    return True


@register_lowering("arg_reduce")
def _lower_arg_reduce(ctx: LoweringContext, instruction: Instruction) -> bool:
    """Reduce to the extreme value, and then to the first index that holds it."""
    _, (x,), params, (out,), _ = instruction
    name, axis, shape, values = params["combine"].__name__, params["axis"], x.shape, ctx.get_ref(x)
    if 0 in shape or not has_emitter(f"reduce:{name}", (x.dtype,), x.dtype):
        return False
    extreme = _broadcast_result(allocate_scratch(out.shape, x.dtype), x.ndim, (axis,))
    emit_reduction(ctx, name, shape, extreme, values)
    matches = ctx.emit_temporary("equal", shape, BOOL, [values, extreme])
    if kind(x.dtype) == "f":
        is_nan = ctx.emit_temporary("isnan", shape, BOOL, [values])
        matches = ctx.emit_temporary("logical_or", shape, BOOL, [matches, is_nan])
    counter = MemRef(ctx.iota_buffer, 0, tuple(8 * (i == axis) for i in range(x.ndim)), INDEX)
    indices = ctx.emit_temporary("where", shape, INDEX, [matches, counter, np.int64(shape[axis])])
    emit_reduction(ctx, "minimum", shape, _broadcast_result(ctx.get_ref(out), x.ndim, (axis,)), indices)
    return True


@register_lowering("cumulative")
def _lower_cumulative(ctx: LoweringContext, instruction: Instruction) -> bool:
    _, (x,), params, (out,), site = instruction
    name, axis = params["combine"].__name__, params["axis"]
    if 0 in x.shape or name == "power" or not has_emitter(name, (x.dtype,) * 2, x.dtype):
        return False
    target, source = ctx.get_ref(out), ctx.get_ref(x)
    ctx.copy(_resize_axis(x.shape, axis, 1), target, source)
    order = [i for i in order_by_stride(target.strides) if i == axis or x.shape[i] > 1]
    shape = _resize_axis(x.shape, axis, x.shape[axis] - 1)
    shape, (result, *sources) = permute_axes(
        shape, (_shift_axis(target, axis, 1), target, _shift_axis(source, axis, 1)), order
    )
    ctx.emit(Statement("recur", shape, result, sources, site, combine=name, serial=order[-1] == axis))
    return True


@register_lowering("ensure")
def _lower_ensure(ctx: LoweringContext, instruction: Instruction) -> bool:
    _, (condition,), params, _, site = instruction
    # A false condition becomes an index that is out of bounds.
    zero, one = np.int64(0), np.int64(1)
    index = ctx.emit_temporary("where", condition.shape, INDEX, [ctx.get_ref(condition), zero, one])
    failure = Failure(params["error"], params["message"], site)
    ctx.emit_temporary("check", condition.shape, INDEX, [index, one], failure=failure)
    return True


@register_lowering("expect")
def _lower_expect(ctx: LoweringContext, instruction: Instruction) -> bool:
    _, (x,), params, _, site = instruction
    failure = Failure(
        GuardFailed, f"Python needed a value at {site}, and it is no longer {params['value']}", site
    )
    expected, actual = ctx.constants.scalar(params["value"]), ctx.forward_in_memory(x.shape, ctx.get_ref(x))
    if actual != expected:
        ctx.emit_step(ValueGuard([actual], (), failure, True, expected=expected))
    return True


@register_lowering("when", "loop")
def _lower_block(ctx: LoweringContext, instruction: Instruction) -> bool:
    primitive, (flag, *captured), params, _, _ = instruction
    body = params["body"]
    refs = [ctx.get_ref(var) for var in captured]
    ctx.refs.update(zip(body.inputs, refs, strict=True))
    begin = BlockBegin([ctx.get_ref(flag)], (), has_effect=True, repeats=primitive.name == "loop")
    ctx.invalidate(refs[index].buffer for index in body.written_inputs())
    ctx.emit_step(begin)
    start, dynamic_views = len(ctx.ops), dict(ctx.dynamic_views)
    ctx.lower(body)
    # The body may not run, so nothing that it computed or indexed can be used after it.
    ctx.invalidate([ref.buffer for op in ctx.ops[start:] for ref in get_writes(op)])
    ctx.dynamic_views = dynamic_views
    ctx.emit_step(BlockEnd(begin.reads, (), has_effect=True, begin=begin))
    return True

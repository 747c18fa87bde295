"""Arithmetic on offsets and strides: broadcasting, loop coalescing, overlap and composition of accesses."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndflow.compiler.kernel_ir import MemRef, Statement, allocate_scratch
from ndflow.core.array import Shape
from ndflow.core.dtypes import DType
from ndflow.core.layout import dense_strides


def broadcast_ref(ref: MemRef, ref_shape: Shape, shape: Shape) -> MemRef:
    """Broadcast a ref of shape `ref_shape` to `shape`."""
    if ref_shape == shape:
        return ref
    strides = [0 if size == 1 else stride for size, stride in zip(ref_shape, ref.strides, strict=True)]
    return ref.with_strides([0] * (len(shape) - len(ref_shape)) + strides)


def permute_axes(shape: Shape, refs: Sequence[MemRef], axes: Sequence[int]) -> tuple[Shape, list[MemRef]]:
    """Select `axes`, in that order."""
    return (
        tuple([shape[axis] for axis in axes]),
        [ref.with_strides([ref.strides[axis] for axis in axes]) for ref in refs],
    )


def squeeze_axes(shape: Shape, refs: Sequence[MemRef]) -> tuple[Shape, list[MemRef]]:
    if 1 not in shape:
        return shape, list(refs)
    return permute_axes(shape, refs, [axis for axis, size in enumerate(shape) if size != 1])


def coalesce_axes(shape: Shape, refs: Sequence[MemRef]) -> tuple[Shape, list[MemRef]]:
    """Merge adjacent axes wherever every ref is contiguous across them."""
    sizes, kept = list(shape), []
    for axis in range(len(shape) - 1):
        inner = shape[axis + 1]
        if all(ref.strides[axis] == ref.strides[axis + 1] * inner for ref in refs):
            sizes[axis + 1] *= sizes[axis]
        else:
            kept.append(axis)
    if len(kept) >= len(shape) - 1:
        return shape, list(refs)
    return permute_axes(tuple(sizes), refs, [*kept, len(shape) - 1])


def coalesce_batch(batch: Shape, ref: MemRef) -> tuple[int, ...]:
    """Return the strides that remain of the leading axes of `ref`, of shape `batch`, once coalesced."""
    _, (outer,) = coalesce_axes(*squeeze_axes(batch, [ref.with_strides(ref.strides[: len(batch)])]))
    return outer.strides


def count_elements(shape: Shape, ref: MemRef) -> int:
    """Return the number of elements that `ref` addresses, without those that it repeats by broadcasting."""
    return math.prod([size for size, stride in zip(shape, ref.strides, strict=True) if stride])


def order_by_stride(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def allocate_like(shape: Shape, dtype: DType, strides: Sequence[int]) -> MemRef:
    """Return a ref that covers a new scratch buffer, with its axes in the order of `strides`."""
    return allocate_scratch(
        shape, dtype, dense_strides(shape, dtype.itemsize, tuple(order_by_stride(strides)))
    )


def is_dense(shape: Shape, ref: MemRef) -> bool:
    """Whether the ref visits each element of one block once, in any order and direction."""
    reach = ref.dtype.itemsize
    for stride, size in sorted(zip(map(abs, ref.strides), shape, strict=True)):
        if stride != reach:
            return False
        reach *= size
    return True


def overlaps_itself(shape: Shape, ref: MemRef) -> bool:
    """False only if no two elements of the ref share a byte."""
    reach = ref.dtype.itemsize
    for stride, size in sorted(zip(map(abs, ref.strides), shape, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False


def _get_byte_bounds(shape: Shape, ref: MemRef, period: int = 0) -> tuple[int, int]:
    """Return the first byte and the end, ignoring axes whose strides are multiples of `period`."""
    low = high = ref.offset
    for size, stride in zip(shape, ref.strides, strict=True):
        if period and stride % period == 0:
            continue
        if stride > 0:
            high += stride * (size - 1)
        else:
            low += stride * (size - 1)
    return low, high + ref.dtype.itemsize


def may_overlap(shape: Shape, first: MemRef, second: MemRef, second_shape: Shape | None = None) -> bool:
    """False only if two refs of one owner share no byte."""
    if first.buffer is not second.buffer:
        return True
    other = shape if second_shape is None else second_shape
    (low, high), (other_low, other_high) = _get_byte_bounds(shape, first), _get_byte_bounds(other, second)
    if high <= other_low or other_high <= low:
        return False
    # Columns, blocks and alternate elements interleave, but may be disjoint modulo a stride.
    for period in {abs(stride) for stride in first.strides + second.strides if stride}:
        (low, high), (other_low, other_high) = (
            _get_byte_bounds(shape, first, period),
            _get_byte_bounds(other, second, period),
        )
        gap = (other_low - low) % period
        if gap >= high - low and gap + other_high - other_low <= period:
            return False
    return True


def has_conflict(shape: Shape, written: MemRef, other: MemRef) -> bool:
    """Whether one iteration's write may touch another iteration's element."""
    return written != other and may_overlap(shape, written, other)


def compose_access(
    shape: Shape, refs: Sequence[MemRef], access_shape: Shape, access: MemRef
) -> list[MemRef] | None:
    """Reindex a producer's `refs`, target first, into the loops of a consumer that reads it as `access`.

    Return None if `access` is not a strided subset of the target.
    """
    if access == refs[0] and shape == access_shape:
        return list(refs)
    if access.dtype != refs[0].dtype or access.buffer is not refs[0].buffer:
        return None
    shape, refs = coalesce_axes(*permute_axes(shape, refs, order_by_stride(refs[0].strides)))
    target = refs[0]
    if any(stride <= 0 for stride in target.strides):
        return None
    start, remainder = [], access.offset - target.offset
    for stride in target.strides:
        start_index, remainder = divmod(remainder, stride)
        start.append(start_index)
    if remainder:
        return None
    low, high, axis_steps = start[:], start[:], []
    for size, stride in zip(access_shape, access.strides, strict=True):
        if not stride or size == 1:
            axis_steps.append((0, 0))
            continue
        axis = next((axis for axis, step in enumerate(target.strides) if step <= abs(stride)), None)
        if axis is None or stride % target.strides[axis]:
            return None
        count = stride // target.strides[axis]
        (high if count > 0 else low)[axis] += count * (size - 1)
        axis_steps.append((axis, count))
    if any(first < 0 or last >= size for first, last, size in zip(low, high, shape, strict=True)):
        return None
    return [
        MemRef(
            ref.buffer,
            ref.offset
            + sum([start_index * stride for start_index, stride in zip(start, ref.strides, strict=True)]),
            tuple([count and count * ref.strides[axis] for axis, count in axis_steps]),
            ref.dtype,
        )
        for ref in refs
    ]


def find_copy_source(copy: Statement, shape: Shape, ref: MemRef) -> MemRef:
    """Return the strided part of the source of `copy` that `ref` holds, or else `ref`."""
    composed = compose_access(copy.shape, (copy.target, copy.sources[0]), shape, ref)
    return ref if composed is None else composed[1]

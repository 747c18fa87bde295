"""Views whose offsets, sizes and strides may be run-time values: each is arithmetic on its parent's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.proxies.numbers import to_index
from ndflow.ir.structured import Scalar, Value, View, dtype_name, is_same, numpy_dtype
from ndflow.primitives.views import RUN_TIME

_MAX_PERMUTED_RANK = 4


def emit_view(
    builder: CheckedBuilder,
    parent: View,
    shape: Sequence[Scalar],
    strides: Sequence[Scalar],
    offset: Scalar = 0,
    dtype: str = "",
    **params: Any,
) -> View:
    """The view that starts `offset` of its own elements after its parent.

    Back ends have no addresses, and read a `key` instead: None, a position, or a start and a step.
    """
    view = View(dtype or parent.dtype, shape, strides, parent)
    builder.emit("view", (parent, offset), (view,), **params)
    return view


def is_dense(builder: CheckedBuilder, view: View, order: Sequence[int] | None = None) -> bool:
    """Whether its elements are known to follow each other in this order of axes, or in C's."""
    triples = zip(view.shape, view.strides, builder.dense_strides(view.shape, order), strict=True)
    return all(is_same(size, 1) or is_same(stride, dense) for size, stride, dense in triples)


def _find_dense_order(builder: CheckedBuilder, view: View) -> Sequence[int] | None:
    axes = range(len(view.shape))
    others = itertools.permutations(axes) if len(axes) <= _MAX_PERMUTED_RANK else ()
    return next((order for order in (axes, axes[::-1], *others) if is_dense(builder, view, order)), None)


def _estimate_order(view: View) -> Sequence[int]:
    """The axes by decreasing stride, where a run-time stride counts as larger than a constant one."""
    axes = range(len(view.shape))
    if any(is_same(stride, 0) for stride in view.strides):
        return axes
    is_reversed = type(view.strides[0]) is not Value and type(view.strides[-1]) is Value
    magnitudes = [math.inf if type(stride) is Value else abs(stride) for stride in view.strides]
    return sorted(axes[::-1] if is_reversed else axes, key=lambda axis: -magnitudes[axis])


def make_layout_array(builder: CheckedBuilder, view: View) -> Any:
    """A NumPy array with the layout of `view`, as far as that is known. Its memory is never touched."""
    dtype = numpy_dtype(view.dtype)
    shape, strides = [2 if type(size) is Value else size for size in view.shape], view.strides
    if not view.is_static:
        order, gap = _find_dense_order(builder, view), 1
        if order is None:
            # Gaps stand for what may not be contiguous.
            order, gap = _estimate_order(view), 2
        strides = tuple(builder.dense_strides([gap * size for size in shape], order))
        strides = tuple(gap * stride for stride in strides)
    extents = [stride * max(size - 1, 0) for size, stride in zip(shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, extents)) + 1, f"V{dtype.itemsize}")[
        -sum(min(extent, 0) for extent in extents) :
    ]
    data = as_strided(
        memory, shape, [stride * dtype.itemsize for stride in strides], writeable=view.writeable
    )
    return data.view(dtype)


def compute_same_layout_condition(builder: CheckedBuilder, first: View, second: View) -> Scalar:
    """Whether two views of one shape have the same strides on every axis that is longer than 1."""
    return builder.all_of(
        *[
            builder.any_of(builder.compare("less", size, 2), builder.compare("equal", stride, other))
            for size, stride, other in zip(first.shape, first.strides, second.strides, strict=True)
        ]
    )


def compute_range_length(builder: CheckedBuilder, start: Scalar, stop: Scalar, step: Scalar) -> Scalar:
    """The length of a range whose step is not zero."""
    is_ascending = builder.compare("greater", step, 0)
    ends = builder.select(is_ascending, start, stop), builder.select(is_ascending, stop, start)
    if not builder.is_safe(builder.reach("subtract", ends[1], ends[0])):
        # No loop gets as far as the limit.
        ends = ends[0], builder.smaller(ends[1], 2**62)
    distance = builder.larger(builder.apply("subtract", "int64", ends[1], ends[0]), 0)
    size = builder.narrow(
        builder.select(is_ascending, step, builder.apply("subtract", "int64", 0, step)), 1, 2**63
    )
    return builder.apply("floor_divide", "int64", builder.add(distance, builder.subtract(size, 1)), size)


def resolve_slice(builder: CheckedBuilder, entry: slice, size: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The first index, the count and the step of a slice."""
    step = 1 if entry.step is None else to_index(builder, entry.step)
    builder.fail_if(builder.compare("equal", step, 0), ValueError, "slice step cannot be zero")
    is_ascending = builder.compare("greater", step, 0)
    low = builder.select(is_ascending, 0, -1)
    high = builder.add(size, low)
    ends = []
    for bound, default in ((entry.start, (low, high)), (entry.stop, (high, low))):
        if bound is None:
            ends.append(builder.select(is_ascending, *default))
            continue
        index = to_index(builder, bound)
        is_negative = builder.compare("less", index, 0)
        from_end = (
            0 if is_negative is False else builder.larger(builder.add(builder.smaller(index, -1), size), low)
        )
        from_start = 0 if is_negative is True else builder.smaller(index, high)
        end = builder.select(is_negative, from_end, from_start)
        ends.append(builder.narrow(end, builder.bounds(low)[0], builder.bounds(high)[1]))
    count = compute_range_length(builder, ends[0], ends[1], step)
    return builder.larger(ends[0], 0), builder.narrow(count, 0, builder.bounds(size)[1]), step


def check_axis_index(builder: CheckedBuilder, view: View, axis: int, index: Scalar) -> Scalar:
    return builder.position(
        index, view.shape[axis], f"index {{}} is out of bounds for axis {axis} with size {{}}"
    )


def _index(builder: CheckedBuilder, x: View, *indices: Scalar, key: tuple[Any, ...]) -> View:
    ellipsis_length = len(x.shape) - sum(entry is not None for entry in key) + 1
    if ellipsis_length < 0:
        raise IndexError(f"too many indices for an array with {len(x.shape)} axes")
    if sum(entry is ... for entry in key) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    dynamic_indices, axis = iter(indices), 0
    shape, strides, starts = [], [], []
    resolved: list[Any] = []
    for entry in [
        expanded for part in key for expanded in ([slice(None)] * ellipsis_length if part is ... else [part])
    ]:
        if entry is None:
            shape.append(1)
            strides.append(0)
            resolved.append(None)
            continue
        if type(entry) is slice:
            start, count, step = resolve_slice(builder, entry, x.shape[axis])
            shape.append(count)
            strides.append(builder.apply("multiply", "int64", x.strides[axis], step))
        else:
            start = check_axis_index(
                builder, x, axis, next(dynamic_indices) if entry is RUN_TIME else to_index(builder, entry)
            )
        starts.append(start)
        resolved.append((start, step) if type(entry) is slice else start)
        axis += 1
    return emit_view(builder, x, shape, strides, builder.dot(starts, x.strides), key=resolved)


def _transpose(builder: CheckedBuilder, x: View, *, axes: Sequence[int]) -> View:
    if sorted(axes) != list(range(len(x.shape))):
        raise ValueError("axes don't match array")
    return emit_view(builder, x, [x.shape[axis] for axis in axes], [x.strides[axis] for axis in axes])


def _find_contiguous_groups(builder: CheckedBuilder, x: View) -> list[tuple[Scalar, Scalar]]:
    """The length and the stride of each group of axes that are known to walk memory as one axis would."""
    groups: list[tuple[Scalar, Scalar]] = []
    for size, stride in zip(x.shape[::-1], x.strides[::-1], strict=True):
        if is_same(size, 1):
            continue
        if groups and builder.are_equal(stride, builder.multiply(groups[0][1], groups[0][0])):
            groups[0] = builder.product((groups[0][0], size)), groups[0][1]
        else:
            groups.insert(0, (size, stride))
    return groups


def _match_groups(builder: CheckedBuilder, x: View, sizes: Sequence[Scalar]) -> tuple[list[Any], list[Any]]:
    """Each group with the new sizes that split it, and the middle groups, for which that is not known."""
    groups, rest = _find_contiguous_groups(builder, x), list(sizes)
    if len(groups) > 1 and is_dense(builder, x):
        groups = [(builder.product(x.shape), 1)]
    ends: tuple[list[Any], list[Any]] = [], []
    for end in (-1, 0):
        while len(groups) > 1:
            parts = (rest[-count:] if end else rest[:count] for count in range(1, len(rest) + 1))
            part = next(
                (part for part in parts if builder.are_equal(builder.product(part), groups[end][0])), None
            )
            if part is None:
                break
            ends[end].append((groups.pop(end), part))
            rest = rest[: -len(part)] if end else rest[len(part) :]
    return [*ends[0], (groups[0] if groups else (1, 1), rest), *ends[1][::-1]], groups


def compute_view_condition(
    builder: CheckedBuilder, x: View, sizes: Sequence[Scalar], must_be_dense: bool
) -> Scalar | None:
    """None if a reshape is surely a view. Else a condition without which NumPy surely copies."""
    if must_be_dense and is_dense(builder, x):
        return None
    groups = _find_contiguous_groups(builder, x) if must_be_dense else _match_groups(builder, x, sizes)[1]
    if len(groups) < 2 and not must_be_dense:
        return None
    conditions = [builder.compare("less", length, 2) for length, _ in groups]
    conditions += [
        builder.compare("equal", outer, builder.multiply(*inner))
        for (_, outer), inner in itertools.pairwise(groups)
    ]
    if must_be_dense:
        return builder.any_of(
            *conditions, len(groups) < 2 and (not groups or builder.compare("equal", groups[0][1], 1))
        )
    splits = [builder.product(sizes[start:stop]) for stop in range(len(sizes) + 1) for start in range(stop)]
    return builder.any_of(*conditions, *[builder.compare("equal", split, groups[-1][0]) for split in splits])


def _reshape(builder: CheckedBuilder, x: View, *, shape: Sequence[Any]) -> View:
    sizes = [to_index(builder, size) for size in shape]
    if x.is_static and Value not in map(type, sizes):
        data = make_layout_array(builder, x).reshape(sizes, copy=False)
        return emit_view(builder, x, sizes, [stride // data.itemsize for stride in data.strides])
    pairs, unmatched = _match_groups(builder, x, sizes)
    if len(unmatched) > 1:
        raise Unsupported("whether a reshape copies depends on data")
    builder.check_sizes(sizes)
    strides = [builder.multiply(x, unit) for (_, unit), part in pairs for x in builder.dense_strides(part)]
    return emit_view(builder, x, sizes, strides)


def check_broadcast(builder: CheckedBuilder, sizes: Sequence[Scalar], shape: Sequence[Scalar]) -> None:
    """Fail unless an array with these sizes can be broadcast to a shape."""
    if len(sizes) > len(shape):
        raise ValueError(f"could not broadcast an array with {len(sizes)} axes into {len(shape)}")
    for size, expected in zip(sizes[::-1], shape[::-1], strict=False):
        if not builder.are_equal(size, expected):
            fits = builder.any_of(builder.compare("equal", size, 1), builder.compare("equal", size, expected))
            message = "could not broadcast an axis of size {} into one of size {}"
            builder.fail_if(builder.negate(fits), ValueError, message, size, expected)


def _broadcast(builder: CheckedBuilder, x: View, *, shape: Sequence[Any]) -> View:
    sizes = [to_index(builder, size) for size in shape]
    builder.check_sizes(sizes)
    check_broadcast(builder, x.shape, sizes)
    strides = [0] * (len(sizes) - len(x.shape))
    for size, stride in zip(x.shape, x.strides, strict=True):
        is_kept = builder.are_equal(size, sizes[len(strides)])
        strides.append(stride if is_kept else builder.select(builder.compare("equal", size, 1), 0, stride))
    view = emit_view(builder, x, sizes, strides)
    view.writeable = False
    return view


def _restride(builder: CheckedBuilder, x: View, *, shape: Sequence[Any], moves: Any, writeable: bool) -> View:
    strides = [builder.dot([to_index(builder, count) for count in move], x.strides) for move in moves]
    view = emit_view(builder, x, [to_index(builder, size) for size in shape], strides)
    view.writeable &= writeable
    return view


def _part(builder: CheckedBuilder, x: View, *, imaginary: bool) -> View:
    dtype = dtype_name(np.empty(0, x.dtype).real.dtype)
    return emit_view(
        builder, x, x.shape, [builder.multiply(stride, 2) for stride in x.strides], int(imaginary), dtype
    )


def _reinterpret(builder: CheckedBuilder, x: View, *, dtype: Any) -> View:
    if dtype.itemsize != numpy_dtype(x.dtype).itemsize or not dtype.isnative:
        raise Unsupported("a view has another size of element, or another byte order")
    return emit_view(builder, x, x.shape, x.strides, 0, dtype_name(dtype))


#: By the name of a view primitive.
RULES: dict[str, Any] = {
    "index": _index,
    "transpose": _transpose,
    "reshape": _reshape,
    "broadcast": _broadcast,
    "restride": _restride,
    "part": _part,
    "reinterpret": _reinterpret,
}

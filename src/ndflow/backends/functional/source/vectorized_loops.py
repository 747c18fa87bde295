"""Runs the body of a vectorized loop once, batched over all its iterations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndflow.backends.functional.source.operations import OpConverter, to_scalar
from ndflow.backends.functional.source.padding import Window, is_dynamic
from ndflow.core.array import Array
from ndflow.ir.passes.loop_vectorization import StridedAccess
from ndflow.ir.structured import Op, View
from ndflow.primitives.creation import copy, iota
from ndflow.primitives.joining import stacked
from ndflow.primitives.views import along, moved, reshaped
from ndflow.transforms.batching.batcher import run_batched


def _get_columns(converter: OpConverter, array: View, access: StridedAccess, size: Any) -> list[Window]:
    """For each offset in the slice of `access`, the elements that all iterations have there."""
    key, sizes = [(0, 1)] * len(array.shape), converter.get_sizes(array)
    columns, sizes[access.axis] = [], (size, 0)
    for offset in range(access.width or 1):
        key[access.axis] = access.start + offset, access.step
        columns.append(converter.get_window(array).apply_key(key, sizes))
    return columns


def _copy_rows(converter: OpConverter, array: View, access: StridedAccess, size: Any) -> Array:
    """A copy with an axis for the iterations, and then one for the offsets, even if there is only one."""
    columns, axis = _get_columns(converter, array, access, size), access.axis
    if access.width != access.step or access.width < 2:
        return stacked([column.read(column.get_layouts(may_shift=False)) for column in columns], axis + 1)
    # Adjacent slices are one slice.
    axes, step = list(columns[0].axes), converter.get_window(array).axes[axis].step
    axes[axis] = axes[axis]._replace(step=step, count=size * access.width)
    whole = (view := columns[0]._replace(axes=axes)).read(view.get_layouts(may_shift=False))
    return copy(reshaped(whole, (*whole.shape[:axis], size, access.width, *whole.shape[axis + 1 :])))


def convert_vectorized_loop(converter: OpConverter, header: Op, run_body: Callable[[Any], Any]) -> None:
    """`run_body` takes the predicate of the iterations that have an effect."""
    (counter, *rows), (count, size) = header.results, map(converter.get_value, header.operands[:2])
    sources = list(zip(header.operands[2:], header.params["accesses"], strict=True))
    batches = [moved(_copy_rows(converter, array, access, size), access.axis, 0) for array, access in sources]

    def run_iteration(index: Array, *values: Array) -> tuple[()]:
        converter.values[counter] = to_scalar(index)
        for row, (_, access), value in zip(rows, sources, values, strict=True):
            converter.values[row] = value if access.width else along(value, access.axis, 0), ()
        run_body(index < count if is_dynamic(count) else True)
        return ()

    run_batched(run_iteration, size, [iota(size=size), *batches], [True] * (1 + len(batches)))
    for (array, access), batch, is_written in zip(sources, batches, header.params["is_written"], strict=True):
        for offset, column in enumerate(_get_columns(converter, array, access, size) if is_written else ()):
            values = along(moved(batch, 0, access.axis), access.axis + 1, offset)
            column.write(column.get_layouts(may_shift=False), values, None, True)

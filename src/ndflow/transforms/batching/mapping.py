"""`vmap` and `vectorized_map`: one batched program in place of a loop over rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core.array import Array
from ndflow.core.dispatch import active_interpreters
from ndflow.core.errors import NotComposable, RowsDiverge, check_callable
from ndflow.primitives.conversion import as_array
from ndflow.primitives.views import along, moved, stretched
from ndflow.transforms.batching.batcher import Batcher, run_batched
from ndflow.transforms.conversion.entry import call_converted, call_speculatively
from ndflow.transforms.pickling import portable
from ndflow.transforms.speculation.state import can_run_with_data

_LEAVE_WHOLE = "to leave an argument whole, pass it by position with None for its entry in in_axes"
_VARYING_WHOLE_RESULT = "out_axes is None for a result that differs from row to row"
#: After these the rows run in a loop, which shows whether batching was the cause, and else which row is.
_RETRIED_ERRORS: type[Exception] = Exception


def _spread(axes: Any, tree: Any, name: str) -> list[Any]:
    try:
        entries = trees.spread(axes, tree)
    except ValueError:
        raise ValueError(
            f"{name}={axes!r} does not match the structure that it describes, "
            f"{trees.sketch(trees.flatten(tree)[1])}: give one axis for all, or an axis or None for each"
        ) from None
    for entry in entries:
        if not (entry is None or isinstance(entry, (int, np.integer))):
            raise TypeError(f"{name} holds integers and None, not {type(entry).__name__}")
    return entries


def _argument_names(args: Any, kwargs: Any) -> list[str]:
    """For each leaf of a call, the argument that holds it."""
    named = [*enumerate(args), *kwargs.items()]
    return [f"argument {name!r}" for name, value in named for _ in trees.flatten(value)[0]]


def _rows_first(leaf: Any, axis: int, name: str) -> Array:
    try:
        array = as_array(leaf)
    except NotComposable:
        raise TypeError(f"vmap cannot map over {name}, a {type(leaf).__name__}: {_LEAVE_WHOLE}") from None
    if not -array.ndim <= axis < array.ndim:
        raise np.exceptions.AxisError(
            f"vmap cannot map over axis {axis} of {name}, which has shape {array.shape}: {_LEAVE_WHOLE}. "
            "A list counts as several arguments, so make an array of a list of rows."
        )
    return moved(array, axis % array.ndim, 0)


def _rows_at(rows: Array, axis: int | None) -> Array:
    if axis is None:
        return along(rows, 0, 0)
    if not -rows.ndim <= axis < rows.ndim:
        raise np.exceptions.AxisError(f"out_axes names axis {axis}, but the result has {rows.ndim} axes")
    return moved(rows, 0, axis % rows.ndim)


def _has_varying_whole_result(result: Any, out_axes: Any) -> bool:
    """Whether a result for which `out_axes` is None differs by row."""
    batcher = next(each for each in active_interpreters() if isinstance(each, Batcher))
    pairs = zip(trees.flatten(result)[0], _spread(out_axes, result, "out_axes"), strict=True)
    return any(axis is None and batcher.is_batched(as_array(leaf)) for leaf, axis in pairs)


def _check_whole_results(stacked: Any, out_axes: Any) -> None:
    for rows, axis in zip(trees.flatten(stacked)[0], _spread(out_axes, stacked, "out_axes"), strict=True):
        if axis is None and not ((rows == rows[0]) | ((rows != rows) & (rows[0] != rows[0]))).all():
            raise ValueError(_VARYING_WHOLE_RESULT)


def _stack_rows(results: tuple[Any, ...]) -> Array:
    shapes = [getattr(result, "shape", ()) for result in results]
    for row, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(
                f"vmap got shape {shapes[0]} for row 0 and {shape} for row {row}, but it stacks the results. "
                "Use where(mask, x, 0), which keeps the shape."
            )
    return as_array(list(results))


def _row_by_row(call: Callable[..., Any], size: int, leaves: list[Any], has_rows: list[bool]) -> Any:
    """For a function that has a Python effect, or whose rows take different paths through Python."""
    results = []
    for row in range(size):
        try:
            results.append(
                call(*[x[row] if is_mapped else x for x, is_mapped in zip(leaves, has_rows, strict=True)])
            )
        except Exception as error:
            error.add_note(f"in row {row} of vmap")
            raise
    structure = trees.flatten(results[0])[1]
    columns = zip(*map(structure.flatten_up_to, results), strict=True)
    return structure.unflatten(list(map(_stack_rows, columns)))


@portable
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` to each row of its arguments, as one batched program.

    `in_axes` gives the axis of rows for all arguments, or for each (nested as they are); None leaves an
    argument whole. Keyword arguments have their rows on axis 0. `out_axes` places the rows in the results.
    The rows run in a loop, which `jit` compiles, if `f` has a Python effect or they take different paths
    through Python's own `if`, `while` or `try`.
    """
    check_callable(f, "vmap")

    @functools.wraps(f, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        with contextlib.suppress(ValueError):  # `_spread` says what does not match
            args = trees.kept_whole(prefix, args)
        leaves, structure = trees.flatten((args, kwargs))
        axes = _spread(prefix, args, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        names = _argument_names(args, kwargs)
        mapped = [position for position, axis in enumerate(axes) if axis is not None]
        for position in mapped:
            leaves[position] = _rows_first(leaves[position], axes[position], names[position])
        sizes = [leaves[position].shape[0] for position in mapped]
        if not sizes:
            raise ValueError("vmap needs at least one argument with an axis to map over")
        if any(size != sizes[0] for size in sizes):
            raise ValueError(
                f"the mapped axes must have one size, but their sizes are {sizes} "
                f"({', '.join(names[position] for position in mapped)}): {_LEAVE_WHOLE}"
            )

        size, has_rows = sizes[0], [axis is not None for axis in axes]
        has_data = can_run_with_data()
        is_empty = has_data and size == 0

        def call(*row: Any) -> Any:
            args, kwargs = structure.unflatten(map(trees.restored, row))
            return call_converted(f, *args, **kwargs)

        def call_on_all_rows(*row: Any) -> Any:
            args, kwargs = structure.unflatten(map(trees.restored, row))
            result = (
                call_speculatively(f, args, kwargs, is_empty)
                if has_data
                else call_converted(f, *args, **kwargs)
            )
            if _has_varying_whole_result(result, out_axes):
                raise ValueError(_VARYING_WHOLE_RESULT)
            return result

        try:
            result = run_batched(call_on_all_rows, size, leaves, has_rows, rolls_back=True)
        except Exception as error:
            if not isinstance(error, _RETRIED_ERRORS if has_data else RowsDiverge) or not size:
                raise
            result = NotImplemented
        if result is NotImplemented:
            result = _row_by_row(call, size, leaves, has_rows)
            _check_whole_results(result, out_axes)
        outputs, result_structure = trees.flatten(result)
        return result_structure.unflatten(list(map(_rows_at, outputs, _spread(out_axes, result, "out_axes"))))

    return batched


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """Apply `fn` to each row of an array, or of a nested structure of arrays, as one batched program.

    An array with a single row is broadcast to the others. Every operation has a batched form, so
    TensorFlow's last two arguments have nothing to choose.
    """
    leaves, structure = trees.flatten(trees.map_leaves(as_array, elems))
    if not leaves or not all(leaf.ndim for leaf in leaves):
        raise ValueError("vectorized_map needs arrays with at least one axis to map over")
    size = next((leaf.shape[0] for leaf in leaves if leaf.shape[0] != 1), 1)
    rows = [stretched(leaf, (size, *leaf.shape[1:])) if leaf.shape[0] == 1 else leaf for leaf in leaves]
    return vmap(fn)(structure.unflatten(rows))

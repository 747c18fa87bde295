"""`pad`, in each of its modes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike, axis_of, cast_to, order_for
from ndflow.numpy.ranges import linspace
from ndflow.numpy.registry import function_for, implements
from ndflow.numpy.repeating import is_static
from ndflow.primitives import elementary
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import cast, full
from ndflow.primitives.joining import concatenate
from ndflow.primitives.views import EVERYTHING, along, moved, stretched

Pair = tuple[Any, Any]

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
#: The one option that each mode takes, and its default.
_OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("edge", "wrap", "empty"), (None, 0)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _pairs(value: Any, ndim: int) -> list[Pair]:
    """A value for each side of each axis, from one value, one pair or a pair an axis."""
    if value is None or isinstance(value, str) or is_weak(value):
        return [(value, value)] * ndim
    table = np.asarray(value) if is_static(value) else as_array(value)
    if table.ndim < 3 and table.size in (1, 2) and table.shape != (2, 1):
        return [(table.reshape(-1)[0], table.reshape(-1)[-1])] * ndim
    return [(row[0], row[1]) for row in np.broadcast_to(table, (ndim, 2))]


def _widths(pad_width: Any, ndim: int) -> list[Pair]:
    if isinstance(pad_width, dict):
        by_axis = {axis_of(axis, ndim): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(ndim)]
    widths = [(operator.index(before), operator.index(after)) for before, after in _pairs(pad_width, ndim)]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"padding cannot have the negative width in {pad_width}")
    return widths


def _margin(x: Array, axis: int, width: int, value: Any) -> Array:
    return stretched(value, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _end(x: Array, axis: int, side: int, length: int | None = 1) -> Array:
    """The first (side 0) or the last (side 1) elements of an axis."""
    if length is None:
        return x
    return along(x, axis, slice(max(x.shape[axis] - length, 0), None) if side else slice(length))


def _side(x: Array, axis: int, side: int, width: int, mode: str, option: Any) -> Array:
    """The padding of one side, in the modes where it does not depend on the other side's."""
    if mode in ("constant", "empty"):
        return _margin(x, axis, width, cast_to(as_array(option), x.dtype))
    if mode == "edge":
        return _margin(x, axis, width, _end(x, axis, side))
    if mode == "linear_ramp":
        ramp = linspace(option, along(x, axis, -side), width, endpoint=False, dtype=x.dtype, axis=axis)
        return along(ramp, axis, slice(None, None, -1)) if side else ramp
    length = None if option is None else round(option)
    if length is not None and length < 0:
        raise ValueError(f"stat_length cannot be negative, as {length} is")
    value = function_for(_STATISTICS[mode])(_end(x, axis, side, length), axis, keepdims=True)
    if x.dtype.kind in "iu" and value.dtype != x.dtype:
        value = elementary.rint(value)
    return _margin(x, axis, width, cast_to(value, x.dtype))


def _periodic(x: Array, axis: int, widths: Pair, mode: str, is_odd: bool) -> Array:
    """Each round wraps or mirrors as many whole periods as the rounds before have made."""
    skip = int(mode == "reflect")
    period, remaining = x.shape[axis] - skip, list(widths)
    while any(remaining):
        available, sides = (x.shape[axis] - skip) // period * period, []
        for side in (0, 1):
            count = min(available, remaining[side])
            remaining[side] -= count
            if mode == "wrap":
                sides.append(_end(_end(x, axis, side, available), axis, 1 - side, count))
                continue
            inner = _end(_end(x, axis, side, count + skip), axis, 1 - side, count)
            mirrored = along(inner, axis, slice(None, None, -1))
            sides.append(cast_to(2 * _end(x, axis, side) - mirrored, x.dtype) if is_odd else mirrored)
        x = concatenate(sides[0], x, sides[1], axis=axis)
    return x


def _by_function(x: Array, widths: list[Pair], function: Callable[..., Any], options: Any) -> Array:
    padded = full(tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)), x.dtype, 0)
    padded[tuple(slice(pair[0], pair[0] + size) for size, pair in zip(x.shape, widths, strict=True))] = x
    for axis in range(x.ndim):
        lines = moved(padded, axis, x.ndim - 1)
        for place in np.ndindex(lines.shape[:-1]):
            function(lines[(*place, EVERYTHING)], widths[axis], axis, options)
    return padded


@implements(np.pad)
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    """A copy with margins on each axis, which `mode` fills."""
    x = original = as_array(array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _by_function(x, widths, mode, kwargs)
    if mode not in _OPTIONS:
        raise ValueError(f"unknown mode {mode!r}: choose one of {', '.join(_OPTIONS)}")
    name, default = _OPTIONS[mode]
    if unknown := kwargs.keys() - {name}:
        raise ValueError(f"mode {mode!r} takes no argument {unknown.pop()!r}")
    options = _pairs(kwargs.get(str(name), default), x.ndim)
    for axis in range(x.ndim):
        if not any(widths[axis]):
            continue
        if x.shape[axis] == 0 and mode not in ("constant", "empty"):
            raise ValueError(f"mode {mode!r} cannot extend the empty axis {axis}")
        way = "edge" if mode in ("reflect", "symmetric") and x.shape[axis] == 1 else mode
        if way in ("wrap", "reflect", "symmetric"):
            x = _periodic(x, axis, widths[axis], way, options[axis][0] == "odd")
        else:
            before, after = (
                _side(x, axis, side, widths[axis][side], way, options[axis][side]) for side in (0, 1)
            )
            x = concatenate(before, x, after, axis=axis)
    if x is not original and (
        x._data.flags.f_contiguous if original._data.flags.fnc else x._data.flags.c_contiguous
    ):
        return x
    return cast(x, dtype=x.dtype, order=order_for("A", x.ndim, original))

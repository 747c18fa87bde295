"""Deep copies of a call's arguments that keep their aliasing, their views and their strides."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ndflow._jit.checking.snapshots import Snapshot, get_numpy_array
from ndflow.core.array import Array, shared
from ndflow.frontend.arguments import Arguments
from ndflow.transforms.ownership import owns_class

_ALIGNMENT = 64


def _group_overlapping(values: list[Any]) -> Iterator[tuple[int, int, list[Any]]]:
    """Groups arrays whose ranges of addresses overlap, and gives the range of each group."""
    start, stop, group = 0, 0, list[Any]()
    for (low, high), value in sorted([(_get_bounds(x), x) for x in values], key=lambda entry: entry[0]):
        if group and low >= stop:
            yield start, stop, group
            group = []
        start, stop = (start, max(stop, high)) if group else (low, high)
        group.append(value)
    if group:
        yield start, stop, group


def _get_bounds(value: Any) -> tuple[int, int]:
    array: Any = get_numpy_array(value)
    return byte_bounds(array)


def _copy_group(start: int, stop: int, group: list[Any], memo: dict[int, Any]) -> None:
    buffer = np.zeros(stop - start + _ALIGNMENT, np.uint8)
    shift = (start - buffer.ctypes.data) % _ALIGNMENT - start
    for value in group:
        array: Any = get_numpy_array(value)
        if len(group) == 1 and array.flags.owndata:
            view = array.copy("K")
        else:
            view = np.ndarray(array.shape, array.dtype, buffer, array.ctypes.data + shift, array.strides)
            view[...] = array
        view.flags.writeable = array.flags.writeable
        memo[id(value)] = shared(view) if type(value) is Array else view


def _is_plain_array(value: Any) -> bool:
    array = get_numpy_array(value) if type(value) in (np.ndarray, Array) else None
    return array is not None and array.size > 0 and not array.dtype.hasobject


def _is_copied(value: Any) -> bool:
    """A sentinel, a file or a lock is passed as it is."""
    cls = type(value)
    if cls is object or (issubclass(cls, io.IOBase) and cls not in (io.StringIO, io.BytesIO)):
        return False
    if cls.__module__ == "_thread":
        return False
    return owns_class(cls) or not callable(value)


def copy_arguments(function: Any, arguments: Arguments) -> Arguments:
    """What `function` also reaches through its globals or closure is not copied, so it stays one object."""
    kept = Snapshot([("", function)]).states
    values = [state.value for state in Snapshot([("", arguments.values), ("", function)]).states.values()]
    memo = {id(value): value for value in values if id(value) in kept or not _is_copied(value)}
    for start, stop, group in _group_overlapping(list(filter(_is_plain_array, values))):
        if any(id(value) in kept for value in group):
            memo |= {id(value): value for value in group}
        else:
            _copy_group(start, stop, group, memo)
    try:
        return arguments._replace(values=copy.deepcopy(arguments.values, memo))
    except (TypeError, copy.Error) as error:
        raise TypeError(f"check_jit needs arguments that it can copy: {error}") from error

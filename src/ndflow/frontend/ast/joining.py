"""NumPy's functions that join arrays, for a list in memory. Like the prelude, this is never run."""

from __future__ import annotations

from typing import Any

import numpy as np


def stack(arrays: Any, axis: int = 0) -> Any:
    if len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    return np.moveaxis(np.array(arrays), 0, axis)


def concatenate(arrays: Any, axis: int = 0) -> Any:
    if len(arrays) == 0:
        raise ValueError("need at least one array to concatenate")
    model, length = np.moveaxis(arrays[0], axis, 0), 0
    for item in arrays:
        length += item.shape[axis]
    joined = np.empty((*arrays[0].shape[:axis], length, *arrays[0].shape[axis:][1:]), model.dtype)
    rows, length = np.moveaxis(joined, axis, 0), 0
    for item in arrays:
        part = np.moveaxis(item, axis, 0)
        if part.shape[1:] != model.shape[1:]:
            raise ValueError("the arrays must have the same shape, except on the axis that joins them")
        rows[length : length + len(part)] = part
        length += len(part)
    return joined


def vstack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(item) for item in tup])


def hstack(tup: Any) -> Any:
    return concatenate(tup, 0 if len(tup) == 0 or tup[0].ndim == 1 else 1)


def column_stack(tup: Any) -> Any:
    return concatenate([item[:, None] if item.ndim == 1 else item for item in tup], 1)

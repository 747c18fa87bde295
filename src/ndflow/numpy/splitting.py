"""Splitting an array into views."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike, axis_of
from ndflow.numpy.registry import implements
from ndflow.primitives.conversion import as_array
from ndflow.primitives.views import along, moved


@implements(np.unstack)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The views at each position of an axis."""
    x = as_array(x)
    if not x.ndim:
        raise ValueError("an array with no axes cannot be unstacked")
    return tuple(moved(x, axis_of(axis, x.ndim), 0))


def _has_length(value: Any) -> bool:
    return bool(value.ndim) if hasattr(value, "ndim") else hasattr(value, "__len__")


def _bound(value: Any) -> Any:
    return operator.index(value) if isinstance(value, Array) else value


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views between the given positions of an axis, or that many views of nearly equal size."""
    x = as_array(ary)
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if _has_length(indices_or_sections):
        bounds = [0, *map(_bound, indices_or_sections), size]
    else:
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError(f"an array cannot be split into {count} sections")
        bounds = [section * (size // count) + min(section, size % count) for section in range(count + 1)]
    return [along(x, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views between the given positions of an axis, or that many views of equal size."""
    x = as_array(ary)
    if not _has_length(indices_or_sections) and x.shape[axis] % indices_or_sections:
        raise ValueError(f"an axis of size {x.shape[axis]} has no {indices_or_sections} equal sections")
    return array_split(x, indices_or_sections, axis)


def _split_on(ary: ArrayLike, indices_or_sections: Any, axis: int, least: int) -> list[Array]:
    x = as_array(ary)
    if x.ndim < least:
        raise ValueError(f"this split needs at least {least} axes, and the array has {x.ndim}")
    return split(x, indices_or_sections, min(axis, x.ndim - 1))


@implements(np.vsplit)
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` between rows."""
    return _split_on(ary, indices_or_sections, 0, 2)


@implements(np.hsplit)
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` between columns, or between the elements of a vector."""
    return _split_on(ary, indices_or_sections, 1, 1)


@implements(np.dsplit)
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    return _split_on(ary, indices_or_sections, 2, 3)

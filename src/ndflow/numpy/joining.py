"""Joining arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import DType
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import common_dtype
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import (
    EXACT_CASTINGS,
    ArrayLike,
    DTypeLike,
    axis_of,
    cast_to,
    check_cast,
    deliver,
    destination_of,
    flattened,
    wrapped_to,
)
from ndflow.numpy.creation import numeric_dtype
from ndflow.numpy.rearranging import atleast_1d, atleast_2d, atleast_3d
from ndflow.numpy.registry import implements
from ndflow.primitives import joining
from ndflow.primitives.conversion import as_array, is_weak, promoted, typed
from ndflow.primitives.creation import copy
from ndflow.primitives.views import expanded


def _items(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__") or isinstance(arrays, dict):
        raise TypeError(f"the arrays to join come in a sequence, not in a {type(arrays).__name__}")
    items = list(as_array(arrays) if isinstance(arrays, np.ndarray) else arrays)
    if not items:
        raise ValueError("at least one array is needed to join")
    return items


def _each(prepare: Callable[[Any], Array], arrays: Any) -> list[Array]:
    return [prepare(as_array(each)) for each in _items(arrays)]


def _scalar_piece(value: Any, typing: Any, dtype: DType, casting: Any) -> Array:
    """A weak scalar in the result's dtype. One of a higher kind keeps its own, for `casting` to judge."""
    if casting in EXACT_CASTINGS:
        np.concatenate([typing(0)], axis=None, dtype=dtype, casting=casting)
    if np.result_type(dtype, typing(0)) != dtype:
        return as_array(value)
    return as_array(value, dtype) if HAS_NUMPY_2_6 else wrapped_to(value, dtype)


@implements(np.concatenate, promotes=("*arrays",))
def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: DTypeLike = None,
    casting: Any = "same_kind",
) -> Array:
    """The arrays joined along an axis that they have, or flattened and joined if `axis` is None."""
    pairs = [typed(each) for each in _items(arrays)]
    np.can_cast(bool, bool, casting)  # raises for a rule that concatenate does not accept
    if out is not None and dtype is not None:
        raise TypeError("concatenate takes out or dtype, not both")
    if out is not None:
        dtype = destination_of(out).dtype
    dtype = common_dtype(*[typing for _, typing in pairs]) if dtype is None else numeric_dtype(dtype)
    if out is None and not dtype.isnative:
        raise NotComposable(f"concatenate has no composition for dtype {dtype}, which is byte-swapped")
    pieces = [
        _scalar_piece(value, typing, dtype, casting) if is_weak(value) else value for value, typing in pairs
    ]
    if axis is None:
        pieces, axis = [flattened(piece) for piece in pieces], 0
    if not pieces[0].ndim:
        raise ValueError("an array with no axes cannot be concatenated; use stack")
    axis = axis_of(axis, pieces[0].ndim)
    for piece in pieces:
        if piece.dtype != dtype:
            check_cast(piece.dtype, dtype, casting, "concatenate")
    return deliver(joining.concatenate(*[cast_to(piece, dtype) for piece in pieces], axis=axis), out)


@implements(np.stack, promotes=("*arrays",))
def stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    out: Any = None,
    *,
    dtype: DTypeLike = None,
    casting: Any = "same_kind",
) -> Array:
    """Arrays of one shape joined along a new axis."""
    pieces = _each(as_array, arrays)
    for piece in pieces:
        if piece.shape != pieces[0].shape:
            raise ValueError(f"arrays of shapes {pieces[0].shape} and {piece.shape} cannot be stacked")
    axis = axis_of(axis, pieces[0].ndim + 1)
    return concatenate(
        [expanded(piece, (axis,)) for piece in pieces], axis, out, dtype=dtype, casting=casting
    )


@implements(np.vstack, promotes=("*tup",))
def vstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None, casting: Any = "same_kind") -> Array:
    """The arrays one below another. Vectors count as rows."""
    return concatenate(_each(atleast_2d, tup), 0, dtype=dtype, casting=casting)


@implements(np.hstack, promotes=("*tup",))
def hstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None, casting: Any = "same_kind") -> Array:
    """The arrays side by side. Vectors join end to end."""
    pieces = _each(atleast_1d, tup)
    return concatenate(pieces, min(1, pieces[0].ndim - 1), dtype=dtype, casting=casting)


@implements(np.dstack, promotes=("*tup",))
def dstack(tup: Sequence[ArrayLike]) -> Array:
    """The arrays joined along their third axis."""
    return concatenate(_each(atleast_3d, tup), 2)


@implements(np.column_stack, promotes=("*tup",))
def column_stack(tup: Sequence[ArrayLike]) -> Array:
    """The arrays side by side. Vectors count as columns."""
    return concatenate(_each(lambda x: expanded(x, range(x.ndim, 2)), tup), 1)


def _block_leaves(nest: Any, depth: int = 0) -> list[tuple[Any, int]]:
    if type(nest) is tuple:
        raise TypeError("blocks are arranged in lists, not in tuples")
    if type(nest) is not list:
        return [(nest, depth)]
    if not nest:
        raise ValueError("a list of blocks cannot be empty")
    return [leaf for item in nest for leaf in _block_leaves(item, depth + 1)]


def _promoted_blocks(arrays: Any) -> tuple[Any]:
    blocks = iter(promoted(*[as_array(leaf) for leaf, _ in _block_leaves(arrays)]))

    def rebuilt(nest: Any) -> Any:
        return list(map(rebuilt, nest)) if type(nest) is list else next(blocks)

    return (rebuilt(arrays),)


@implements(np.block, promotes=_promoted_blocks)
def block(arrays: Any) -> Array:
    """One array from nested lists of blocks. The innermost lists join along the last axis."""
    leaves, depths = zip(*_block_leaves(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("the lists of blocks are nested to different depths")
    blocks = [as_array(leaf) for leaf in leaves]
    ndim = max(depths[0], *[each.ndim for each in blocks])
    remaining = iter(blocks)

    def assemble(nest: Any, depth: int) -> Array:
        if depth:
            return concatenate([assemble(item, depth - 1) for item in nest], -depth)
        leaf = next(remaining)
        return expanded(leaf, range(ndim - leaf.ndim))

    return assemble(arrays, depths[0]) if depths[0] else copy(blocks[0])


@implements(np.append, promotes=("arr", "values"))
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """A copy with more values at its end."""
    return concatenate([as_array(arr), as_array(values)], axis)

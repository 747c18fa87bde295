"""Reading elements by index or by condition."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL, INDEX
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.numpy.arguments import (
    NO_VALUE,
    ArrayLike,
    check_cast,
    deliver,
    flattened,
    promoted_wrapping,
    with_axis,
    with_own_axis,
)
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.subscripts import taken
from ndflow.primitives import elementary, host, pointwise
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, promoted
from ndflow.primitives.creation import convert, full, iota
from ndflow.primitives.joining import stacked
from ndflow.primitives.views import expanded, reshaped

_MODE_NUMBERS: dict[Any, str] = {0: "clip", 1: "wrap", 2: "raise", None: "raise"}
#: The rule by which `choose` and `repeat` cast their integers. NumPy 2.5 refuses uint64.
COUNT_CASTING = "same_kind" if HAS_NUMPY_2_6 else "safe"


def index_array(indices: ArrayLike, casting: str = "same_kind") -> Array:
    """Indices as int64. Python's own numbers and sequences may hold floats, as NumPy lets them."""
    array = as_array(indices)
    if hasattr(indices, "dtype"):
        check_cast(array.dtype, INDEX, casting, "indices")
    return convert(array, INDEX)


def within(indices: Array, size: int, mode: Any) -> Array:
    """The indices wrapped or clipped into an axis. In mode "raise" they stay, for their user to check."""
    mode = _MODE_NUMBERS.get(mode, mode)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise" or size == 0:
        return indices
    return indices % size if mode == "wrap" else elementary.minimum(elementary.maximum(indices, 0), size - 1)


@implements(np.take)
def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Array:
    """The elements at these positions of one axis, or of the flattened array."""
    x, axis = with_axis(a, axis)
    return deliver(taken(x, within(index_array(indices), x.shape[axis], mode), axis), out, "unsafe")


def along_axis_key(x: Array, indices: ArrayLike, axis: int) -> tuple[Array, ...]:
    """The key that takes `indices` on one axis and keeps to its own position on the others."""
    chosen = as_array(indices)
    if chosen.dtype.kind not in "iu":
        raise IndexError(f"indices are integers, not {chosen.dtype}")
    if chosen.ndim != x.ndim:
        raise ValueError(f"the indices have {chosen.ndim} axes, but the array has {x.ndim}")
    return tuple(
        chosen if each == axis else expanded(iota(size=size), range(1, x.ndim - each))
        for each, size in enumerate(x.shape)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    """From each line along an axis, the elements that the same line of `indices` points at."""
    x, axis = with_own_axis(arr, axis)
    return x[along_axis_key(x, indices, axis)]


@implements(np.nonzero)
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    """The positions of the elements that are not zero, one array an axis."""
    x = as_array(a)
    if not x.ndim:
        raise ValueError("an array with no axes has no positions; use atleast_1d first")
    return host.nonzero(convert(x, BOOL))


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Array:
    """The positions in the flattened array of the elements that are not zero."""
    return nonzero(flattened(as_array(a)))[0]


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> Array:
    """The positions of the elements that are not zero, one row an element."""
    x = as_array(a)
    return stacked(nonzero(x), 1) if x.ndim else argwhere(flattened(x))[:, :0]


@implements(np.where, promotes=("x", "y"))
def where(condition: ArrayLike, x: ArrayLike = NO_VALUE, y: ArrayLike = NO_VALUE, /) -> Any:
    """`x` where the condition holds and `y` elsewhere. With a condition alone it is `nonzero`."""
    if x is NO_VALUE:
        return nonzero(condition)
    if y is NO_VALUE:
        raise ValueError("where takes both x and y, or neither")
    return pointwise.where(condition, x, y)


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Any = None) -> Array:
    """The slices along an axis for which a vector of conditions holds."""
    mask = as_array(condition)
    if mask.ndim != 1:
        raise ValueError(f"the condition has one axis, not {mask.ndim}")
    return take(a, nonzero(mask)[0], axis, out)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    """The elements for which a condition holds, both flattened."""
    return take(arr, flatnonzero(condition))


@implements(np.choose, promotes=("*choices",))
def choose(a: ArrayLike, choices: Sequence[ArrayLike], out: Any = None, mode: str = "raise") -> Array:
    """At each position, the element of the choice that `a` names there."""
    options = list(as_array(choices) if isinstance(choices, np.ndarray) else choices)
    if not options:
        raise ValueError("choose needs at least one choice")
    chosen = within(index_array(as_array(a), COUNT_CASTING), len(options), mode)
    ensure((chosen >= 0) & (chosen < len(options)), error=ValueError, message="an index names no choice")
    options = promoted(*options) if HAS_NUMPY_2_6 else promoted_wrapping(*options)
    result = options[0]
    for number, option in enumerate(options):
        result = pointwise.where(chosen == number, option, result)
    return deliver(scalar_if_single(result), out, "unsafe")


@implements(np.select, promotes=("*choicelist", "default"))
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """At each position, the choice of the first condition that holds there, or else the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select takes one choice for each condition, and at least one")
    masks = [as_array(condition) for condition in condlist]
    if any(mask.dtype != BOOL for mask in masks):
        raise TypeError("the conditions of select are boolean arrays")
    *options, result = promoted_wrapping(*choicelist, default)
    for choice in choicelist:
        if type(choice) is int:
            check_cast(np.array(choice).dtype, result.dtype, "same_kind", "select")
    for mask, option in zip(reversed(masks), reversed(options), strict=True):
        result = pointwise.where(mask, option, result)
    return result


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each function, or constant, applied to the elements for which its condition is the last to hold."""
    x = as_array(x)
    conditions = convert(as_array(condlist), BOOL)
    is_single = not conditions.ndim or (conditions.ndim == 1 and x.ndim)
    masks = [conditions] if is_single else list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    if len(funclist) != len(masks):
        raise ValueError(f"{len(masks)} conditions need {len(masks)} or {len(masks) + 1} functions")
    if not x.ndim:
        return reshaped(
            piecewise(flattened(x), [flattened(mask) for mask in masks], funclist, *args, **kw), ()
        )
    result = full(x.shape, x.dtype, 0)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        # A selection that is put off has no size yet.
        elif type(chosen := x[mask]) is not Array or chosen.size:
            result[mask] = piece(chosen, *args, **kw)
    return result

"""`x[key]` and `x[key] = value`: basic, boolean and advanced indexing."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from ndflow.core.array import Array, operators
from ndflow.core.dtypes import BOOL, FLOAT64, INDEX, DType
from ndflow.core.errors import NotComposable
from ndflow.core.layout import inverse
from ndflow.core.sizes import UnknownSize, same_size, size_of
from ndflow.numpy.arguments import cast_to
from ndflow.numpy.deferred_masks import Mask, Selection, is_worth_deferring, selected
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import PYTHON_SCALARS, as_array, foreign_array, is_weak
from ndflow.primitives.creation import convert, copy, element
from ndflow.primitives.host import nonzero
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import EVERYTHING, RUN_TIME, expanded, index, moved, transpose
from ndflow.primitives.writing import gather, indexed_shape, scatter, write

_VALID = "an index is an integer, a slice, an ellipsis, None, or an array of integers or booleans"


def _entry(entry: Any) -> Any:
    """One part of a key as an int, a slice of ints, None, an ellipsis, or an int64 or boolean array."""
    cls = type(entry)
    if cls is int or entry is None or entry is ...:
        return entry
    if cls is slice:
        bounds = (entry.start, entry.stop, entry.step)
        if any(isinstance(bound, Array) for bound in bounds):
            return slice(*[size_of(bound) if isinstance(bound, Array) else bound for bound in bounds])
        return entry
    if not isinstance(entry, (Array, np.ndarray, bool, np.bool_)) and hasattr(cls, "__index__"):
        if (foreign := entry if isinstance(entry, UnknownSize) else foreign_array(entry)) is None:
            return operator.index(entry)
        entry = foreign
    try:
        array = as_array(entry)
    except NotComposable:
        raise IndexError(_VALID) from None
    if array.dtype == BOOL:
        return array
    if array.dtype.kind not in "iu" and (array.size or isinstance(entry, (Array, np.ndarray))):
        raise IndexError(_VALID)
    return int(array._data) if array._literal else convert(array, INDEX)


def _entries(key: Any) -> list[Any]:
    return [_entry(entry) for entry in key] if isinstance(key, tuple) else [_entry(key)]


def _is_advanced(entry: Any) -> bool:
    return isinstance(entry, Array) and (not entry._is_scalar or entry.dtype == BOOL)


def _basic_view(x: Array, entries: list[Any]) -> tuple[Array, bool]:
    """The view, and whether NumPy gives a scalar in its place."""
    key, indices, is_open = [], [], False
    for entry in entries:
        if isinstance(entry, Array):
            indices.append(entry)
            entry = RUN_TIME
        is_open = is_open or entry is ...
        key.append(entry)
    view = index(x, *indices, key=tuple(key) if is_open else (*key, ...))
    return view, not is_open and not view.ndim


class _Selection(NamedTuple):
    """Advanced indexing as a gather: the indexed axes lead `view`, and the result's go to `place`."""

    view: Array
    indices: list[Array]
    place: int

    def result_axes(self, ndim: int) -> tuple[int, ...]:
        count = ndim - (self.view.ndim - len(self.indices))
        return (*range(count, count + self.place), *range(count), *range(count + self.place, ndim))


def _width(entry: Any) -> int:
    """How many axes of the array an entry uses up."""
    if isinstance(entry, Array) and entry.dtype == BOOL:
        return entry.ndim
    return int(entry is not None and entry is not ...)


def _spread(x: Array, entries: list[Any]) -> tuple[Array, list[tuple[int, Any]], bool]:
    """The view by the slices alone, each other entry with its axis there, and whether those are adjacent."""
    skipped = x.ndim - sum(map(_width, entries))
    if skipped < 0:
        raise IndexError(f"the array has {x.ndim} axes, but the key indexes {x.ndim - skipped}")
    key, advanced, positions, axis = [], [], [], 0
    for position, entry in enumerate(entries):
        if isinstance(entry, (Array, int)):
            advanced.append((axis, entry))
            positions.append(position)
            parts: list[Any] = [EVERYTHING] * _width(entry) or [None]
        else:
            parts = [entry]
        key += parts
        axis += skipped if entry is ... else len(parts)
    view = index(x, key=tuple(key) if any(entry is ... for entry in key) else (*key, ...))
    for axis, entry in advanced:
        if (
            isinstance(entry, Array)
            and entry.dtype == BOOL
            # NumPy lets an empty axis of a mask stand for any axis.
            and any(size not in (0, fit) for size, fit in zip(entry.shape, view.shape[axis:], strict=False))
        ):
            raise IndexError(f"a mask of shape {entry.shape} does not fit axis {axis} of shape {view.shape}")
    return view, advanced, positions[-1] - positions[0] == len(positions) - 1


def _selection(view: Array, advanced: list[tuple[int, Any]], adjacent: bool) -> _Selection:
    axes: list[int] = []
    indices: list[Array] = []
    for axis, entry in advanced:
        entry = as_array(entry)
        found = nonzero(entry if entry.ndim else expanded(entry, (0,))) if entry.dtype == BOOL else (entry,)
        axes += range(axis, axis + len(found))
        indices += found
    order = (*axes, *[axis for axis in range(view.ndim) if axis not in axes])
    if order != tuple(range(view.ndim)):
        view = transpose(view, axes=order)
    return _Selection(view, indices, axes[0] if adjacent else 0)


def _under_leading_mask(x: Array, entries: list[Any]) -> Array | None:
    """For a key that is a mask and then basic indices: the view with the mask's axes left whole."""
    mask, *rest = entries
    if not _is_advanced(mask) or mask.dtype != BOOL or not mask.ndim or any(map(_is_advanced, rest)):
        return None
    if mask.shape != x.shape[: mask.ndim]:
        return None
    return _basic_view(x, [*[EVERYTHING] * mask.ndim, *rest])[0] if rest else x


def getitem(x: Array, key: Any) -> Array:
    entries = _entries(key)
    if not any(map(_is_advanced, entries)):
        view, is_scalar = _basic_view(x, entries)
        return element(view) if is_scalar else view
    if is_worth_deferring() and (lanes := _under_leading_mask(x, entries)) is not None:
        return selected(copy(lanes), Mask(entries[0]))
    selection = _selection(*_spread(x, entries))
    result = gather(selection.view, *selection.indices)
    if not result.ndim and any(entry is ... for entry in entries):
        return index(result, key=(...,))
    return transpose(result, axes=selection.result_axes(result.ndim)) if selection.place else result


@functools.cache
def raises_on_overflow(source: DType, target: DType) -> bool:
    """Whether NumPy raises when a scalar of dtype `source` does not fit an element of integer `target`."""
    probe = source.type(np.nan if source.kind == "f" else np.iinfo(source).max)
    try:
        with np.errstate(all="ignore"):
            np.zeros(1, target)[0] = probe
    except (OverflowError, ValueError):
        return True
    return False


def _check_integer_store(value: Any, dtype: DType) -> None:
    """Raise as NumPy does for a scalar `value` that an integer `dtype` cannot hold. A cast would wrap it."""
    is_python = is_weak(value) and type(value) not in PYTHON_SCALARS
    if not (is_python or (isinstance(value, Array) and value._is_scalar)):
        return
    x: Any = as_array(value)
    limits = np.iinfo(dtype)
    if x.dtype.kind not in "iuf" or np.can_cast(x.dtype, dtype):
        return
    if not (is_python or raises_on_overflow(x.dtype, dtype)):
        return
    if x.dtype.kind == "f":
        ensure(x == x, error=ValueError, message="cannot convert float NaN to integer")
        x = np.trunc(cast_to(x, FLOAT64))
        fits = (x >= float(limits.min)) & (x < float(limits.max + 1))
    else:
        own = np.iinfo(x.dtype)
        fits = (x >= max(limits.min, own.min)) & (x <= min(limits.max, own.max))
    ensure(fits, error=OverflowError, message=f"the assigned scalar is out of bounds for {dtype}")


def _source(value: Any, x: Array, ndim: int) -> Array:
    """The value in the array's dtype, without the leading axes of size 1 that NumPy forgives."""
    if is_weak(value) or isinstance(value, (list, tuple)):
        source = as_array(value, x.dtype)
    else:
        try:
            source = cast_to(as_array(value), x.dtype)
        except NotComposable:
            source = as_array(np.asarray(value, x.dtype).tolist(), x.dtype)
    extra = source.ndim - ndim
    if extra <= 0:
        return source
    if source.shape[:extra] != (1,) * extra:
        raise ValueError(f"a value of shape {source.shape} cannot be written to a region with {ndim} axes")
    return index(source, key=(*(0,) * extra, ...))


def _is_same_view(value: Any, view: Array) -> bool:
    """True for the store that Python makes after `x[key] += y`, which has nothing left to do."""
    if (
        not isinstance(value, Array)
        or value._parent is not view._parent
        or type(value._step) is not type(view._step)
    ):
        return False
    first, second = value._step, view._step
    return (
        first.primitive is second.primitive
        and first.params == second.params
        and all(map(operator.is_, first.indices, second.indices))
        and view._data.flags.writeable
    )


def _write_through_mask(view: Array, axis: int, mask: Array, source: Array) -> bool:
    """Write a value that is the same for every selected place, with no shape that depends on data."""
    after = view.ndim - axis - mask.ndim
    if (
        not mask.ndim
        or mask.shape != view.shape[axis : axis + mask.ndim]
        or (source.ndim > after and not same_size(source.shape[source.ndim - after - 1], 1))
    ):
        return False
    if source.ndim > after:
        source = expanded(source, range(source.ndim - after, source.ndim - after + mask.ndim - 1))
    write(view, where(expanded(mask, range(mask.ndim, mask.ndim + after)), source, view), combine=None)
    return True


def _write_selection(x: Array, entries: list[Any], value: Selection) -> bool:
    """Write what a mask selected back through the same mask, lane by lane."""
    view = _under_leading_mask(x, entries)
    if view is None or type(value) is not Selection:
        return False
    lanes, mask, failure = value._step
    if failure or lanes.ndim != view.ndim or not mask.agrees_with(Mask(entries[0])):
        return False
    with np.errstate(all="ignore"):
        lanes = cast_to(lanes, x.dtype)
    write(view, where(mask.over(lanes), lanes, view), combine=None)
    return True


def setitem(x: Array, key: Any, value: Any, combine: np.ufunc | None = None) -> None:
    """`x[key] = value`, or `combine.at(x, key, value)` for a value in the array's dtype."""
    if x._is_scalar:
        raise TypeError("a scalar is immutable; copy it into an array with asarray")
    entries = _entries(key)
    if not any(map(_is_advanced, entries)):
        view, is_scalar = _basic_view(x, entries)
        if combine is not None:
            write(view, cast_to(combine(view, value), x.dtype), combine=None)
        elif not _is_same_view(value, view):
            if is_scalar and (isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0):
                raise ValueError("one element of an array cannot be set to a sequence")
            if x.dtype.kind in "iu":
                _check_integer_store(value, x.dtype)
            write(view, _source(value, x, view.ndim), combine=None)
        return
    if type(value) is Selection and combine is None and _write_selection(x, entries, value):
        return
    view, advanced, adjacent = _spread(x, entries)
    axis, mask = advanced[0]
    if combine is None and len(advanced) == 1 and mask.dtype == BOOL:
        if len(entries) == 1 and mask.ndim == x.ndim and getattr(value, "ndim", 0) > 1:
            raise TypeError("a value assigned through a full boolean mask has at most one axis")
        value = _source(value, x, view.ndim - max(mask.ndim, 1) + 1)
        if _write_through_mask(view, axis, mask, value):
            return
    selection = _selection(view, advanced, adjacent)
    ndim = len(indexed_shape(selection.view, selection.indices))
    source = _source(value, x, ndim)
    if selection.place and source.ndim:
        source = transpose(
            expanded(source, range(ndim - source.ndim)), axes=inverse(selection.result_axes(ndim))
        )
    scatter(selection.view, source, *selection.indices, combine=combine)


def taken(x: Array, indices: Array, axis: int) -> Array:
    """`x` indexed by an int64 array on one (non-negative) axis, as `take` does."""
    selection = _Selection(moved(x, axis, 0), [indices], axis)
    result = gather(selection.view, indices)
    return transpose(result, axes=selection.result_axes(result.ndim)) if axis else result


operators.update(getitem=getitem, setitem=setitem)

"""NumPy's arrays that a differentiated value was written to, by an assignment, `out=`, `+=` or `np.copyto`.

Each use of a NumPy array gets a new ndflow array, which a tape would not know for the one that was written.
So each is taken as a view of the written storage that holds its memory.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from ndflow.core.array import Array, shared
from ndflow.core.errors import NoGradientError, user_site
from ndflow.runtime._native import address
from ndflow.transforms.conversion.scope import current

#: NumPy declares only -1 and 0 for this bound, and takes any.
_MAX_WORK: Any = 1000
#: More written parts of one array than this are joined, so that each use need not look at them all.
_MAX_PARTS = 16


def owner_of(data: Any) -> Any:
    while isinstance(data.base, np.ndarray):
        data = data.base
    return data


def _is_numpys(root: Array) -> bool:
    return root._exposed and root._backing is None and not root._is_scalar


def _sliced(whole: Array, data: Any) -> Array | None:
    """The view that slicing and transposing make over this memory, if they can."""
    sizes, strides, offset = whole.shape, whole._data.strides, address(data) - address(whole._data)
    axes = sorted((axis for axis in range(whole.ndim) if sizes[axis] > 1), key=lambda axis: -strides[axis])
    if any(strides[axis] <= 0 for axis in axes):
        return None
    starts = [0] * whole.ndim
    for axis in axes:
        starts[axis], offset = divmod(offset, strides[axis])
    if offset or not all(0 <= start < size for start, size in zip(starts, sizes, strict=True)):
        return None
    key, order = [slice(start, start + 1) for start in starts], []
    for size, stride in zip(data.shape, data.strides, strict=True):
        if size == 1:
            continue
        axis = next((each for each in axes if stride and stride % strides[each] == 0), -1)
        if axis < 0 or axis in order:
            return None
        step = stride // strides[axis]
        if not 0 <= (last := starts[axis] + (size - 1) * step) < sizes[axis]:
            return None
        key[axis] = slice(starts[axis], last + 1 if step > 0 else last - 1 if last else None, step)
        order.append(axis)
    rest = [axis for axis in range(whole.ndim) if axis not in order]
    return whole[(*key, ...)].transpose(*order, *rest).reshape(data.shape)


def _view_over(whole: Array, data: Any) -> Array | None:
    """A view of `whole` with the memory and shape of a NumPy array. None if there is no simple one."""
    if data is whole._data:
        return whole
    if data.dtype != whole.dtype or not data.size:
        return None
    if (view := _sliced(whole, data)) is not None or not whole._data.flags.c_contiguous:
        return view
    return _sliced(whole.reshape(-1), data) if not data.flags.c_contiguous else _run_of(whole, data)


def _run_of(whole: Array, data: Any) -> Array | None:
    run = _sliced(whole.reshape(-1), data.reshape(-1))
    return None if run is None else run.reshape(data.shape)


class Aliases(dict[int, dict[int, Array]]):
    """The written storages, by the owner of their memory and then by their serials."""

    def __init__(self) -> None:
        #: The serials of the storages that have become part of a larger one.
        self._joined: set[int] = set()

    def note(self, root: Array) -> bool:
        """Record a write to `root`. Returns whether its memory is NumPy's."""
        if not _is_numpys(root):
            return False
        self.setdefault(id(owner_of(root._data)), {})[root._serial] = root
        if (scope := current.get()) is not None:
            scope.record_written_buffer(root)
        return True

    def resolved(self, array: Array, is_tracked: bool, may_move: bool) -> Array:
        """The part of a written storage that an array stands for, or else the array itself.

        `may_move` says that no program is being recorded, which would not hold for other offsets.
        """
        root = array._root
        written = self.get(id(owner := owner_of(root._data))) if _is_numpys(root) else None
        if not written:
            return array
        data, others = array._data, [each for each in written.values() if each is not root]
        is_free = not is_tracked or root._serial in self._joined
        for each in others if is_free else ():
            if each._data is data:
                return each
            if may_move and (view := _view_over(each, data)) is not None:
                return view
        overlaps = any(np.may_share_memory(data, each._data, _MAX_WORK) for each in others)
        joins = is_free and may_move and (overlaps or len(others) > _MAX_PARTS)
        if joins and (view := self._join(owner, data)) is not None:
            return view
        if overlaps:
            _raise_for_overlap()
        return array

    def _join(self, owner: Any, data: Any) -> Array | None:
        """Make one storage of all the owner's memory, and return its view over `data`."""
        if type(owner) is not np.ndarray or not owner.flags.writeable or owner.dtype != data.dtype:
            return None
        parts, whole = self.pop(id(owner)), shared(owner)
        views = [_view_over(whole, each) for each in (*[part._data for part in parts.values()], data)]
        if any(view is None for view in views):
            self[id(owner)] = parts
            return None
        for view, part in zip(views, parts.values(), strict=False):
            # As a copy it no longer shares the memory, and so is not resolved in its turn.
            self.pop(id(owner), None)
            view[...] = part.copy()  # type: ignore[index]
        self._joined.update(parts)
        return views[-1]


def _raise_for_overlap() -> NoReturn:
    raise NoGradientError(
        "this array shares memory with a NumPy array that a differentiated value was written to, "
        f"and no gradient flows that way (at {user_site()}).\n"
        "Convert the whole array once, with ndflow.numpy.asarray."
    )

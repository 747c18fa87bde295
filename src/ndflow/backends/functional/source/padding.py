"""Views and arrays whose starts and sizes are known only at run time, on arrays of fixed shapes.

An axis whose size varies is padded, and its padding is masked wherever it could matter. Where it can, it
stays where it lies in its storage, so that `a[k:] -= b[k:]` is `a = where(index >= k, a - b, a)`.

An integer here is an int, an unknown size of TensorFlow's, or a scalar array. Only the last makes padding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import INDEX
from ndflow.core.layout import inverse
from ndflow.core.sizes import larger, same_size
from ndflow.ir.checked_builder import Unsupported
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, element, full, iota
from ndflow.primitives.elementary import maximum, minimum
from ndflow.primitives.pointwise import pointwise_for, where
from ndflow.primitives.reduction import cumulative
from ndflow.primitives.sorting import stable_order
from ndflow.primitives.views import EVERYTHING, RUN_TIME, expanded, index, stretched, transpose
from ndflow.primitives.writing import gather, scatter, write

#: The maximum padding that a new array gets from a bound on its size alone.
_MAX_PADDING = 2**20
_REVERSED = slice(None, None, -1)


def is_dynamic(number: Any) -> bool:
    return isinstance(number, Array)


class MaskedStart(NamedTuple):
    """In place of a start: the elements lie where a mask is true, as those of `x[mask]` do in `x`."""

    mask: Array
    total: Array
    #: How many of them are skipped.
    offset: Any = 0


def is_same(first: Any, second: Any) -> bool:
    are_sizes = not any(isinstance(item, (Array, MaskedStart)) for item in (first, second))
    return first is second or (are_sizes and same_size(first, second))


def _as_index(number: Any) -> Array:
    return as_array(number, INDEX)


def _advance(start: Any, step: Any, count: Any) -> Any:
    if is_same(count, 0):
        return start
    if type(start) is MaskedStart:
        return start._replace(offset=_advance(start.offset, step, count))
    if any(map(is_dynamic, (start, step, count))):
        step, count = step if type(step) is int else _as_index(step), _as_index(count)
    distance = count if is_same(step, 1) else count * step
    return distance if is_same(start, 0) else distance + start


def _clamp_index(indices: Any, size: Any) -> Array:
    """A path that is not taken, or a padding, may have any index, and must not fail."""
    if type(indices) is MaskedStart:
        indices = gather(stable_order(~indices.mask, 0), _clamp_index(indices.offset, size))
        return indices if indices.ndim else element(indices)
    return minimum(maximum(_as_index(indices), _as_index(0)), _as_index(size - 1))


class AxisLayout(NamedTuple):
    """A padded axis of `size` positions, of which those from `start` hold `count` elements."""

    start: Any
    size: Any
    count: Any

    @classmethod
    def for_count(cls, count: Any, max_count: Any) -> AxisLayout:
        if not is_dynamic(count):
            return cls(0, *[larger(count, 0)] * 2)
        if type(max_count) is int and max_count > _MAX_PADDING:
            raise Unsupported("the size of an array depends on data, and has no bound")
        return cls(0, larger(max_count, 1), count)

    def get_element_indices(self) -> Array:
        """For each position, the index of its element."""
        if type(self.start) is MaskedStart:
            return cumulative(convert(self.start.mask, INDEX), combine=np.add, axis=0) - 1
        return iota(size=self.size) if is_same(self.start, 0) else iota(size=self.size) - self.start

    def get_valid_mask(self) -> Array:
        """Which positions hold an element."""
        if type(self.start) is MaskedStart:
            return self.start.mask
        element_indices = self.get_element_indices()
        return (element_indices >= 0) & (element_indices < self.count)


def compute_valid_mask(layouts: Sequence[AxisLayout], axes: Sequence[int] | None = None) -> Array | None:
    """Which positions are not padding on any of `axes`. None if there is no padding."""
    mask = None
    for axis in range(len(layouts)) if axes is None else axes:
        if is_dynamic(layouts[axis].count):
            is_valid = expanded(layouts[axis].get_valid_mask(), range(1, len(layouts) - axis))
            mask = is_valid if mask is None else mask & is_valid
    return mask


class WindowAxis(NamedTuple):
    #: The axis of the base that it runs along. None if it repeats one element.
    source: int | None
    step: Any
    count: Any
    #: A bound on the count.
    max_count: int


class Window(NamedTuple):
    base: Array
    #: For each axis of the base, where the window starts.
    starts: Sequence[Any]
    axes: Sequence[WindowAxis]
    #: Set if the base is a copy. It stores the base's values in the original.
    write_back: Callable[[], None] | None = None

    @classmethod
    def from_storage(
        cls, base: Array, sizes: Sequence[tuple[Any, int]], starts: Sequence[Any] | None = None
    ) -> Window:
        """`sizes` has the count of each axis, and a bound on it."""
        axes = [WindowAxis(axis, 1, *size) for axis, size in enumerate(sizes)]
        return cls(base, starts or (0,) * base.ndim, axes)

    def apply_key(self, key: Sequence[Any], sizes: Sequence[tuple[Any, int]] = ()) -> Window:
        """Each entry of the key is an index, a start and a step, or None for a new axis."""
        starts, old, new, axes = list(self.starts), iter(self.axes), iter(sizes), []
        for entry in key:
            if entry is None:
                axes.append(WindowAxis(None, 0, *next(new)))
                continue
            axis, (start, step) = next(old), entry if type(entry) is tuple else (entry, None)
            if axis.source is not None:
                starts[axis.source] = _advance(starts[axis.source], axis.step, start)
            if step is not None:
                axes.append(WindowAxis(axis.source, _advance(0, axis.step, step), *next(new)))
        return self._replace(starts=starts, axes=axes)

    def broadcast(self, sizes: Sequence[tuple[Any, int]]) -> Window:
        axes = [WindowAxis(None, 0, 1, 1)] * (len(sizes) - len(self.axes)) + list(self.axes)
        for position, (axis, (count, max_count)) in enumerate(zip(axes, sizes, strict=True)):
            if is_same(axis.count, 1):
                axes[position] = WindowAxis(None, 0, count, max_count)
            elif not is_same(axis.count, count):
                step = where(_as_index(axis.count) == 1, _as_index(0), _as_index(axis.step))
                axes[position] = WindowAxis(axis.source, step, count, max_count)
        return self._replace(axes=axes)

    def get_capacity(self, axis: WindowAxis) -> Any:
        """The number of positions that hold `axis`, whatever its count."""
        if axis.source is None or not (is_same(axis.step, 1) or type(axis.step) is int):
            return axis.max_count
        size = self.base.shape[axis.source]
        return min(size, axis.max_count) if type(size) is int else size

    def get_layout(self, axis: WindowAxis, may_shift: bool = True) -> AxisLayout:
        layout = AxisLayout.for_count(axis.count, self.get_capacity(axis) if axis.source is None else 0)
        if axis.source is None or not is_dynamic(axis.count):
            return layout
        size, capacity = self.base.shape[axis.source], self.get_capacity(axis)
        start = self.starts[axis.source]
        is_partial = type(start) is MaskedStart and not (
            is_same(start.offset, 0) and start.total is axis.count
        )
        # A short axis in a long storage must not cost the whole of that.
        is_short = type(size) is int and size > 2 * capacity
        if may_shift and is_same(axis.step, 1) and not is_partial and not is_short:
            return AxisLayout(start, size, axis.count)
        if is_dynamic(axis.step):
            return AxisLayout.for_count(axis.count, capacity)
        return AxisLayout(0, larger(capacity, 1), axis.count)

    def get_layouts(self, may_shift: bool = True) -> list[AxisLayout]:
        return [self.get_layout(axis, may_shift) for axis in self.axes]

    def _get_subscript(self, axis: WindowAxis, layout: AxisLayout) -> slice | Array:
        """The slice or the indices that select the positions of `layout` on the base's axis."""
        assert axis.source is not None
        start, step, size = self.starts[axis.source], axis.step, self.base.shape[axis.source]
        is_full = is_same(axis.count, layout.count)
        if is_full and is_same(step, 1) and is_same(start, layout.start) and is_same(size, layout.size):
            return EVERYTHING
        if is_same(axis.count, 1):
            layout, is_full = AxisLayout(0, 1, 1), True
        is_static = all(type(x) is int for x in (start, step, size, layout.size))
        if is_full and is_same(layout.start, 0) and is_static:
            stop = start + step * layout.size
            if not layout.size or (0 <= start < size and 0 <= stop - step < size):
                return slice(start, stop if stop >= 0 else None, step) if layout.size else slice(0)
        element_indices = layout.get_element_indices()
        if not is_full:
            element_indices = where(_as_index(axis.count) == 1, _as_index(0), element_indices)
        return _clamp_index(_advance(start, step, element_indices), size)

    def _locate(self, layouts: Sequence[AxisLayout]) -> tuple[Array, list[Array], list[int]]:
        """A view of the base, indices for its leading axes, and which of the window's axes it has."""
        entries = {
            axis.source: (position, self._get_subscript(axis, layout))
            for position, (axis, layout) in enumerate(zip(self.axes, layouts, strict=True))
            if axis.source is not None
        }
        key, indices, subscripts = list[Any](), [], []
        for source, (start, size) in enumerate(zip(self.starts, self.base.shape, strict=True)):
            if source in entries:
                subscripts.append(entries[source])
                key.append(entries[source][1] if type(entries[source][1]) is slice else EVERYTHING)
            elif type(start) is int and type(size) is int:
                key.append(min(max(start, 0), size - 1))
            else:
                key.append(RUN_TIME)
                indices.append(_clamp_index(start, size))
        view = self.base if all(x is EVERYTHING for x in key) else index(self.base, *indices, key=(*key, ...))
        order = sorted(
            range(len(subscripts)), key=lambda i: (type(subscripts[i][1]) is slice, subscripts[i][0])
        )
        taken = [subscripts[position][1] for position in order if type(subscripts[position][1]) is not slice]
        open_mesh = [expanded(item, range(1, len(taken) - position)) for position, item in enumerate(taken)]  # type: ignore[arg-type]
        return _permute(view, order), open_mesh, [subscripts[position][0] for position in order]

    def _is_empty(self) -> bool:
        return any(is_same(size, 0) for size in self.base.shape)

    def read(self, layouts: Sequence[AxisLayout], broadcasts: bool = True) -> Array:
        """Its elements, padded to `layouts`. Unless it `broadcasts`, a repeating axis keeps a size of 1."""
        if self._is_empty():
            return full(tuple([layout.size for layout in layouts]), self.base.dtype, 0)
        extra = len(layouts) - len(self.axes)
        view, open_mesh, positions = self._locate(layouts[extra:])
        taken = _permute(gather(view, *open_mesh) if open_mesh else view, np.argsort(positions).tolist())
        taken = expanded(taken, [position for position in range(len(self.axes)) if position not in positions])
        return stretched(taken, tuple([layout.size for layout in layouts])) if broadcasts else taken

    def write(
        self, layouts: Sequence[AxisLayout], values: Array, combine: np.ufunc | None, predicate: Any
    ) -> None:
        """Write `values`, which are padded to `layouts`, if `predicate` is true."""
        if self._is_empty():
            return
        view, open_mesh, positions = self._locate(layouts)

        def arrange(x: Array) -> Array:
            if not x.ndim:
                return x
            x = expanded(x, range(len(layouts) - x.ndim))
            if len(positions) < len(layouts):
                key = [EVERYTHING if axis in positions else 0 for axis in range(len(layouts))]
                x = index(x, key=(*key, ...))
            return _permute(x, inverse(tuple(np.argsort(positions).tolist())))

        mask, values = compute_valid_mask(layouts), arrange(values)
        if predicate is not True:
            mask = predicate if mask is None else mask & predicate
        if mask is not None:
            old = gather(view, *open_mesh) if open_mesh else view
            new = values if combine is None else pointwise_for(combine)(old, values)
            values, combine = where(arrange(mask), new, old), None
        if not open_mesh:
            write(view, values, combine=combine)
        elif mask is None:
            scatter(view, values, *open_mesh, combine=combine)
        else:
            # Padding comes last, and may repeat the index of an element. The last write wins.
            reversed_values = index(values, key=(*[_REVERSED] * len(open_mesh), ...))
            reversed_mesh = [index(indices, key=(_REVERSED, ...)) for indices in open_mesh]
            scatter(view, reversed_values, *reversed_mesh, combine=None)
        if self.write_back is not None:
            self.write_back()


def _permute(x: Array, order: Sequence[int]) -> Array:
    return x if list(order) == sorted(order) else transpose(x, axes=tuple(order))


def find_common_layout(count: Any, max_count: int, axes: Sequence[tuple[Window, WindowAxis]]) -> AxisLayout:
    """A layout for the result of an op on `axes`, which broadcast to `count`."""
    if not is_dynamic(count):
        return AxisLayout.for_count(count, max_count)
    for window, axis in axes:
        if axis.count is count and axis.source is not None:
            return window.get_layout(axis)
    capacity = 0 if axes else max_count
    for window, axis in axes:
        capacity = larger(capacity, window.get_capacity(axis) if is_dynamic(axis.count) else axis.count)
    return AxisLayout.for_count(count, min(capacity, max_count) if type(capacity) is int else capacity)

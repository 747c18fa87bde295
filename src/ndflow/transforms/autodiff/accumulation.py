"""The gradients of storages during a backward pass.

A storage that is only ever used whole has a value for its gradient. The first use of a part of it
turns that into one buffer with the storage's layout: a read adds into its region, and a write takes
its region. So both cost the slice, not the array.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ndflow.core.array import Array, Shape, ViewStep, literal
from ndflow.core.dtypes import DType, real_dtype
from ndflow.core.errors import NoGradientError
from ndflow.core.layout import order_of
from ndflow.core.views import path_of, replay, shorten
from ndflow.primitives.creation import convert, copy, full
from ndflow.primitives.views import index, part, reinterpret, summed_to
from ndflow.primitives.writing import Scattered, write

# Half the time of calling the class, on a path that every logged operation takes.
_record = tuple.__new__
_LONGEST_PATH = 8


class Layout(NamedTuple):
    shape: Shape
    dtype: DType
    strides: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @classmethod
    def of(cls, array: Array) -> Layout:
        return _record(cls, (array.shape, array.dtype, array._data.strides))

    def zeros(self) -> Array:
        """Zeros on which every step that gave a view of the original gives a view too."""
        zeros = full(self.shape, self.dtype, 0, order_of(self.shape, self.strides))
        if any(stride < 0 for stride in self.strides):
            return index(
                zeros, key=(*[slice(None, None, -1 if stride < 0 else 1) for stride in self.strides], ...)
            )
        return zeros


class Place(NamedTuple):
    """Where an array lies, without its numbers: the storage's serial, and the steps from the storage.

    `layouts` has the storage's first, and then the one after each step.
    """

    storage: int
    steps: tuple[ViewStep, ...]
    layouts: tuple[Layout, ...]

    @classmethod
    def of(cls, array: Array) -> Place:
        if array._parent is None:
            layout = _record(Layout, (array.shape, array.dtype, array._data.strides))
            return _record(cls, (array._serial, (), (layout,)))
        if len(path := path_of(array)) > _LONGEST_PATH:
            shorten(array, path)
            path = path_of(array)
        layouts = (*[Layout.of(parent) for parent, _ in path], Layout.of(array))
        return cls(array._root._serial, tuple([step for _, step in path]), layouts)


def fitted(g: Array, layout: Any) -> Array:
    """A gradient in the shape and dtype of the operand that it belongs to."""
    g = summed_to(g, layout.shape)
    if g.dtype is layout.dtype:
        return g
    if g.dtype.kind == "c" and layout.dtype.kind != "c":
        g = part(g, imaginary=False)
    return convert(g, layout.dtype)


class Gradients:
    """`lent` has buffers of an enclosing backward pass, which are changed in place and never given away."""

    def __init__(self, lent: dict[int, Array] | None = None) -> None:
        self._lent = lent or {}
        # A storage is in at most one of these two.
        self.values: dict[int, Array] = {}
        self.buffers = dict(self._lent)

    def __contains__(self, storage: int) -> bool:
        return storage in self.values or storage in self.buffers

    def take(self, storage: int) -> Array | None:
        """The gradient of a whole storage, which is then forgotten."""
        if storage in self._lent:
            return _emptied(self._lent[storage])
        g = self.values.pop(storage, None)
        return self.buffers.pop(storage, None) if g is None else g

    def take_region(self, place: Place) -> Array:
        """The gradient of a place in a storage that has one. It is zero there afterwards."""
        whole = None if place.steps else self.take(place.storage)
        return _emptied(self.region(place)) if whole is None else whole

    def peek(self, place: Place) -> Array | None:
        """The gradient of a place as it is now, not to be written or kept."""
        if place.storage not in self:
            return None
        value = None if place.steps else self.values.get(place.storage)
        return self.region(place) if value is None else value

    def buffer(self, place: Place) -> Array:
        """The buffer of the place's whole storage."""
        buffer = self.buffers.get(place.storage)
        if buffer is None:
            buffer = self.buffers[place.storage] = place.layouts[0].zeros()
            if (value := self.values.pop(place.storage, None)) is not None:
                write(buffer, value, combine=None)
        return buffer

    def region(self, place: Place) -> Array:
        """The place's part of its storage's buffer."""
        buffer = self.buffer(place)
        for step, parent in zip(place.steps, place.layouts, strict=False):
            if step.primitive is reinterpret and real_dtype(parent.dtype) != real_dtype(step.params["dtype"]):
                raise NoGradientError(
                    f"a view of {parent.dtype} bytes as {step.params['dtype']} has no derivative"
                )
        return replay(buffer, place.steps)

    def add(self, place: Place, g: Array | Scattered) -> None:
        storage, steps, layouts = place
        if isinstance(g, Array):
            shape, dtype, _ = layout = layouts[-1]
            # To compare sizes that are not known yet would assert that they are equal.
            if g._backing is not None or g.dtype is not dtype or g.shape != shape:
                g = fitted(g, layout)
            if not steps and storage not in self.values and storage not in self.buffers:
                self.values[storage] = g
                return
        while steps:
            last: Any = steps[-1].primitive
            if isinstance(g, Array) and last.covers(steps[-1].params):
                g = last.collect(g, layouts[-2].shape, **steps[-1].params)
                steps, layouts = steps[:-1], layouts[:-1]
                continue
            # A view that repeats elements cannot be added into, so it gets a gradient of its own first.
            if not any(step.primitive.repeats(step.params) for step in steps):  # type: ignore[attr-defined]
                break
            # So does a later reshape, which may be a view only because of the repeats.
            cut = max(at for at, step in enumerate(steps, 1) if step.primitive.covers(step.params))  # type: ignore[attr-defined]
            whole = layouts[cut].zeros()
            _add_into(replay(whole, steps[cut:]), g)
            g, steps, layouts = whole, steps[:cut], layouts[: cut + 1]
        if steps or storage in self.buffers or not isinstance(g, Array):
            _add_into(self.region(Place(storage, steps, layouts)), g)
        else:
            earlier = self.values.get(storage)
            self.values[storage] = g if earlier is None else earlier + g


def _emptied(region: Array) -> Array:
    taken = copy(region)
    write(region, literal(region.dtype.type(0)), combine=None)
    return taken


def _add_into(region: Array, g: Array | Scattered) -> None:
    if isinstance(g, Array):
        write(region, g, combine=np.add)
    else:
        g.add_into(region)

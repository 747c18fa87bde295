"""Arrays whose numbers are in a back end's value.

Such a storage has a `DeviceStorage` backing, and its `_data` is memory that is never touched and gives only
the layout. So whether a reshape is a view, and every error about shapes, is still NumPy's own decision.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ndflow.backends.functional.protocol import Backend, LoweredViewStep, Value
from ndflow.core.array import Array, Shape, ViewStep
from ndflow.core.devices import Device
from ndflow.core.dispatch import Operands, Params, Use
from ndflow.core.dtypes import DType
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.layout import Order, inverse
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import nominal_shape
from ndflow.core.views import path_of
from ndflow.runtime._native import wrap

#: Set while an array is asked for as a value, so that transforms can object without any numbers moving.
is_exporting_value: ContextVar[bool] = ContextVar("ndflow hands over a value", default=False)


class DeviceStorage:
    """The backing of a storage whose present value is `value`."""

    __slots__ = ("backend", "device", "is_private", "value")

    def __init__(self, backend: Backend, value: Value, device: Device) -> None:
        self.backend, self.value, self.device = backend, value, device
        #: Nothing else refers to the value's memory, so a graph that writes the storage may take it over.
        self.is_private = False

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        return self.backend.process(primitive, operands, params)

    def fetch(self, array: Array, use: Use) -> Any:
        if is_exporting_value.get():
            return array._data
        with self.backend.placed(self.device):
            value = get_backend_value(self.backend, array)
            data = self.backend.download(value)
        if data is not None:
            return data[()] if array._is_scalar else data
        if use is Use.DISPLAY:
            return value
        raise NoValueError(
            f"{use.value} needs numbers, but this array is a symbolic tensor (at {user_site()}). "
            "Use where or ndflow.cond for a branch, ndflow.while_loop for a loop, "
            "and ndflow.custom_op for code that needs real NumPy arrays."
        )


def make_layout(shape: Shape, dtype: DType, order: Order = None) -> Any:
    """Memory that gives a layout. Its pages are never touched, so its size costs nothing."""
    shape = nominal_shape(shape)
    if order is None:
        return np.empty(shape, dtype)
    return np.empty([shape[axis] for axis in order], dtype).transpose(inverse(order))


def wrap_value(
    backend: Backend,
    value: Value,
    device: Device,
    shape: Shape | None = None,
    order: Order = None,
    is_scalar: bool = False,
) -> Array:
    """A fresh storage with this value."""
    shape, dtype = backend.describe(value, shape)
    array = backend.new_array(
        dtype.type(0) if is_scalar and not shape else make_layout(shape, dtype, order), shape
    )
    array._backing = DeviceStorage(backend, value, device)
    return array


def wrap_value_like(backend: Backend, array: Array, value: Value, device: Device) -> Array:
    """A fresh storage with an array's shape and layout, and this value."""
    result = backend.new_array(array._data, backend.describe(value, array.shape).shape)
    result._backing = DeviceStorage(backend, value, device)
    return result


def attach_view(view: Array, parent: Array, step: ViewStep) -> Array:
    view._root, view._parent, view._step = parent._root, parent, step
    return view


def set_value(backend: Backend, root: Array, value: Value, device: Device) -> None:
    """From now on a storage, and each of its views, has this value's numbers."""
    if root._backing is None:
        backend.prepare_storage(root)
    if backend.is_symbolic(value):
        backend.describe(value, root.shape)
    root._backing = DeviceStorage(backend, value, device)


def get_view_steps(backend: Backend, array: Array) -> list[LoweredViewStep]:
    path = path_of(array)
    shapes = [*[parent.shape for parent, _ in path], array.shape]
    return [
        LoweredViewStep(
            step.primitive.name,
            [get_backend_value(backend, x) for x in step.indices],
            step.params,
            before,
            after,
        )
        for (_, step), before, after in zip(path, shapes, shapes[1:], strict=False)
    ]


def get_backend_value(backend: Backend, array: Array) -> Value:
    """The array's present value. No transform is asked."""
    backing = array._backing
    if backing is None:
        return backend.upload(array)
    if type(backing) is not DeviceStorage or backing.backend is not backend:
        return backend.upload(wrap(backing.fetch(array, Use.MEMORY)))
    if array._parent is None:
        backing.is_private = False
        return backing.value
    value = read_view(backend, get_backend_value(backend, array._root), get_view_steps(backend, array))
    if backend.is_symbolic(value):
        backend.describe(value, array.shape)
    return value


def is_symbolic(array: Array) -> bool:
    """Whether the array's value is known only when a graph runs."""
    backing = array._backing
    if type(backing) is not DeviceStorage:
        return False
    return backing.backend.lacks_layout(array, {}) or backing.backend.is_symbolic(backing.value)


def read_view(backend: Backend, root: Value, steps: Sequence[LoweredViewStep]) -> Value:
    for step in steps:
        root = backend.view_reads[step.name](root, step)
    return root


def write_view(backend: Backend, root: Value, steps: Sequence[LoweredViewStep], values: Value) -> Value:
    """The root's value after the view that `steps` lead to is given these values."""
    if not steps:
        return values
    first, *rest = steps
    if first.name in backend.view_writes:
        if rest:
            values = write_view(backend, read_view(backend, root, [first]), rest, values)
        return backend.view_writes[first.name](root, values, first)
    # This view may show an element twice, and an unwritten repeat must not undo the write. So only the
    # elements of the innermost view are written.
    same_dtype = list(itertools.takewhile(lambda step: step.name not in ("part", "reinterpret"), steps))
    if len(same_dtype) < len(steps):
        values = write_view(backend, read_view(backend, root, same_dtype), steps[len(same_dtype) :], values)
    return backend.scatter_flat(root, read_view(backend, backend.positions(root), same_dtype), values)

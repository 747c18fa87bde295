"""The classes of arrays that hold tensors, which TensorFlow takes as its own."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ndflow.backends.functional.protocol import Backend
from ndflow.backends.functional.storages import (
    DeviceStorage,
    get_backend_value,
    get_view_steps,
    make_layout,
    read_view,
)
from ndflow.core.array import Array, Shape
from ndflow.core.devices import HOST
from ndflow.core.dtypes import INDEX
from ndflow.core.errors import user_site
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.runtime._native import ArrayBase
from ndflow.tensorflow import private
from ndflow.tensorflow.exchange import tensor_dtype
from ndflow.tensorflow.shapes import is_eager
from ndflow.tensorflow.sizes import unknown


def _tensor(array: Array) -> Any:
    return get_backend_value(array._backing.backend, array)


def _is_watched_view(array: Array) -> bool:
    """Whether a tape knows it by its storage's tensor, since each reading of a view makes a new one."""
    return array._serial in watched_views


#: The views that were given to `tf.GradientTape.watch`, by serial.
watched_views: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class _AsTensor(private.CompositeTensorGradient):
    def get_gradient_components(self, value: Array) -> Any:
        return _tensor(value._root if _is_watched_view(value) else value)

    def replace_gradient_components(self, value: Array, component_grads: Any) -> Any:
        if component_grads is None or not _is_watched_view(value):
            return component_grads
        backend = value._backing.backend
        return read_view(backend, tf.convert_to_tensor(component_grads), get_view_steps(backend, value))


class _Spec(tf.TensorSpec):
    """Where TensorFlow takes an array apart and puts it together again, a plain tensor comes out."""

    def _to_components(self, value: Any) -> Any:
        return tf.convert_to_tensor(value)

    def to_tensors(self, value: Any) -> list[Any]:
        return [tf.convert_to_tensor(value)]


class _Shape(tuple[Any, ...]):
    """A tuple that also answers what `batch_jacobian` and its kin ask of a `tf.TensorShape`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(tf.TensorShape([size if type(size) is int else None for size in self]), name)


class TensorArray(Array):
    """An array whose numbers are in a tensor. `tf.GradientTape` takes it as a target or a source."""

    __slots__ = ()
    #: A compiled function may return it, as it has no state that a replay would have to make again.
    _stands_for = Array
    __composite_gradient__ = _AsTensor()

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return _Shape(self._data.shape)

    @property
    def _type_spec(self) -> Any:
        return _Spec(_Shape(self.shape).as_list(), tensor_dtype(self.dtype))

    def _convert_variables_to_tensors(self) -> Any:
        return _tensor(self)

    def _as_size(self) -> Any:
        if self.ndim or self.dtype.kind not in "iu" or is_eager(tensor := _tensor(self)):
            return self.__index__()
        return new_size(self._backing.backend, lambda: tf.cast(tensor, tensor_dtype(INDEX)), signed=True)


private.CompositeTensor.register(TensorArray)

_backing_field: Any = ArrayBase.__dict__["_backing"]


class SymbolicArray(TensorArray):
    """It has an unknown size, or is a view by a symbolic step, maybe of a host array.

    It keeps its layout where C does not look, so no fast path takes that for its numbers.
    """

    __slots__ = ("_data", "_in_host_memory", "_shape")

    @property
    def _backing(self) -> Any:
        return _backing_field.__get__(self) or self._in_host_memory

    @_backing.setter
    def _backing(self, backing: Any) -> None:
        _backing_field.__set__(self, backing)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self._shape

    @property
    def size(self) -> int:  # type: ignore[override]
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self._shape[0] if self._shape else len(self._data)


def new_size(backend: Backend, tensor: Callable[[], Any], signed: bool = False) -> Any:
    UnknownSize.register_backend(
        backend.process,
        lambda shape, dtype, order: backend.new_array(make_layout(shape, dtype, order), shape),
    )
    return unknown(tensor, signed)


def new_array(backend: Backend, data: Any, shape: Shape, is_symbolic_view: bool = False) -> Array:
    is_symbolic = is_symbolic_view or not is_known(shape)
    array: Any = ArrayBase.__new__(SymbolicArray if is_symbolic else TensorArray)
    array._data = data
    if is_symbolic:
        array._shape, array._in_host_memory = _Shape(shape), DeviceStorage(backend, None, HOST)
    return array


def shape_of(backend: Backend, tensor: Any, expected: Shape | None = None) -> Shape:
    """A tensor's shape, with the sizes that are `expected`, or else new ones, where it has no static ones."""
    if tensor.shape.rank is None and expected is None:
        raise ValueError(
            f"a tensor of unknown rank cannot become an array (at {user_site()}); "
            "give it a shape, such as [None, None], with tf.ensure_shape or in the input signature"
        )
    if expected is not None and not is_eager(tensor):
        tensor.set_shape([None if isinstance(size, UnknownSize) else size for size in expected])
    sizes = list(tensor.shape)
    for axis, size in enumerate(sizes):
        if size is None and expected is not None and expected[axis] is not None:
            sizes[axis] = expected[axis]
        elif size is None:
            sizes[axis] = new_size(backend, lambda axis=axis: tf.shape(tensor, tf.int64)[axis])  # type: ignore[misc]
    return tuple(sizes)

"""Tensors as arrays and arrays as tensors, as the user's code asks for them."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.storages import (
    DeviceStorage,
    get_backend_value,
    is_exporting_value,
    set_value,
)
from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.devices import HOST, device_of
from ndflow.core.dispatch import Use, read
from ndflow.core.errors import NotComposable
from ndflow.primitives.conversion import WeakScalar
from ndflow.tensorflow.arrays import TensorArray, watched_views
from ndflow.tensorflow.elementwise import converted
from ndflow.tensorflow.exchange import copied, numpy_dtype
from ndflow.tensorflow.execution import TENSORFLOW
from ndflow.tensorflow.placement import placed


def is_tensor(value: Any) -> bool:
    """Whether this is a tensor, or an object that stands for one, as a variable does."""
    if isinstance(value, (Array, WeakScalar)):
        return False
    return isinstance(value, (tf.Tensor, tf.Variable, tf.IndexedSlices)) or hasattr(
        type(value), "__tf_tensor__"
    )


def is_numeric(tensor: Any) -> bool:
    return tensor.dtype.is_numeric or tensor.dtype.is_bool


def array_from(value: Any) -> Array | None:
    """An array with a tensor's value, or a variable's present one. None for anything else."""
    if not is_tensor(value):
        return None
    tensor = tf.convert_to_tensor(value)
    if not is_numeric(tensor):
        raise NotComposable(f"ndflow computes on numbers, and this tensor has dtype {tensor.dtype.name}")
    return TENSORFLOW.array_from(tensor)


def tensor_from(array: Array, dtype: Any = None) -> Any:
    """A tensor with an array's present value, with the consent of every active transform."""
    interpreter = scopes.interpreter.get()
    if interpreter is not None:
        with scopes.setting(is_exporting_value, True):
            interpreter.read(array, Use.MEMORY)
    device = device_of(array)
    with placed(device if device.backend is TENSORFLOW else HOST):
        tensor = get_backend_value(TENSORFLOW, array)
        if dtype is None or tensor.dtype == dtype:
            return tensor
        wanted = tf.as_dtype(dtype)
        # TensorFlow converts a NumPy array within its kind or to a higher one, and so it does here.
        target = (
            np.float32 if wanted.is_floating else np.int64 if wanted.is_integer else wanted.as_numpy_dtype
        )
        source = np.float32 if tensor.dtype.is_floating else numpy_dtype(tensor)
        if not (wanted.is_numeric and np.can_cast(source, target, "same_kind")):
            raise TypeError(f"an array of {array.dtype} cannot become a tensor of {wanted.name}; use astype")
        return converted(tensor, wanted)


def watchable(array: Array) -> Any:
    """The tensor that a tape is to watch for an array. From now on its storage holds that tensor."""
    root = array._root
    if type(root._backing) is not DeviceStorage or root._backing.backend is not TENSORFLOW:
        if type(root) is not Array or type(array) is not Array:
            raise TypeError(
                f"tf.GradientTape cannot watch a {type(root).__name__} of ndflow's: "
                "use ndflow.GradientTape, or a tf.Variable"
            )
        # The tensor must outlive any graph that is being built, as the array does.
        with tf.init_scope():
            tensor = copied(np.asarray(read(root, Use.MEMORY, exposes=False)))
        set_value(TENSORFLOW, root, tensor, HOST)
        root.__class__ = TensorArray
    if array is not root:
        if type(array) is Array:
            array.__class__ = TensorArray
        watched_views[array._serial] = array
    return get_backend_value(TENSORFLOW, root)

"""TensorFlow's names for making and summing arrays, and for choosing the promotion mode."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.promotion import set_default_policy
from ndflow.numpy import creation
from ndflow.numpy.arguments import ArrayLike, DTypeLike
from ndflow.numpy.rearranging import reshape
from ndflow.primitives.creation import element


def _converted(value: ArrayLike, dtype: DTypeLike, copy: bool | None) -> Array:
    x = creation.array(value, dtype, copy=copy)
    if not isinstance(x, Array):
        raise TypeError(f"ndflow's arrays hold numbers, and this value has dtype {x.dtype}")
    is_scalar = not x.ndim and (
        value._is_scalar if isinstance(value, Array) else type(value) is not np.ndarray
    )
    return element(x) if is_scalar else x


def convert_to_tensor(value: ArrayLike, dtype: DTypeLike = None) -> Array:
    """The value as an array, sharing its memory where it can. A scalar gives a scalar."""
    if isinstance(value, Array) and (dtype is None or value.dtype == dtype):
        return value
    return _converted(value, dtype, None)


def constant(value: ArrayLike, dtype: DTypeLike = None, shape: Any = None) -> Array:
    """A copy of the value as an array. With `shape`, one value fills it and several are reshaped to it."""
    x = _converted(value, dtype, True)
    if shape is None:
        return x
    sizes = creation.sizes_of(shape)
    if x.size not in (1, math.prod(sizes)):
        raise TypeError(f"{x.size} values do not fit shape {sizes}")
    return creation.full(sizes, reshape(x, ())) if x.size == 1 else reshape(x, sizes)


def zeros(shape: Any, dtype: DTypeLike = np.float32) -> Array:
    """An array of zeros. As in TensorFlow, and unlike `ndflow.numpy.zeros`, it is float32 by default."""
    return creation.zeros(shape, dtype)


def ones(shape: Any, dtype: DTypeLike = np.float32) -> Array:
    """An array of ones. As in TensorFlow, and unlike `ndflow.numpy.ones`, it is float32 by default."""
    return creation.ones(shape, dtype)


def _axes(axis: Any) -> Any:
    return tuple(axis) if isinstance(axis, list) else axis


def reduce_sum(input_tensor: ArrayLike, axis: Any = None, keepdims: bool = False) -> Array:
    """`ndflow.numpy.sum` under TensorFlow's name. `axis` may be a list."""
    return convert_to_tensor(input_tensor).sum(_axes(axis), keepdims=keepdims)


def reduce_mean(input_tensor: ArrayLike, axis: Any = None, keepdims: bool = False) -> Array:
    """`ndflow.numpy.mean` under TensorFlow's name, so the mean of integers is a float."""
    return convert_to_tensor(input_tensor).mean(_axes(axis), keepdims=keepdims)


def experimental_enable_numpy_behavior(
    prefer_float32: bool = False, dtype_conversion_mode: str = "legacy"
) -> None:
    """Set the promotion mode of the whole process. `ndflow.promotion` sets it for one block."""
    set_default_policy(dtype_conversion_mode, prefer_float32)


for _function in (constant, convert_to_tensor, ones, reduce_mean, reduce_sum, zeros):
    _function.__module__ = "ndflow"

"""Reductions and running reductions as TensorFlow ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.protocol import NoLowering
from ndflow.tensorflow import shapes
from ndflow.tensorflow.elementwise import apply, widened
from ndflow.tensorflow.exchange import copied, numpy_dtype
from ndflow.tensorflow.shapes import dims, reshape
from ndflow.tensorflow.table import lowers

_REDUCERS: dict[np.ufunc, Any] = {
    np.add: tf.reduce_sum,
    np.multiply: tf.reduce_prod,
    np.maximum: tf.reduce_max,
    np.minimum: tf.reduce_min,
}
_OF_BOOLEANS: dict[np.ufunc, Any] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.logical_or, np.bitwise_or), tf.reduce_any),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.logical_and, np.bitwise_and), tf.reduce_all),
}
_ASSOCIATIVE = {
    *_OF_BOOLEANS,
    *(np.logical_xor, np.bitwise_xor, np.logaddexp, np.logaddexp2, np.hypot, np.gcd, np.lcm),
}


def _adds(x: Any, *, combine: np.ufunc, **params: Any) -> bool:
    return combine is np.add


def _running(x: Any, combine: np.ufunc, axis: int) -> Any:
    """Any associative running reduction, in a logarithmic number of passes."""
    if combine not in _ASSOCIATIVE:
        raise NoLowering
    size = dims(x)[axis]
    positions = shapes.counting(size)

    def double(total: Any, reach: Any) -> tuple[Any, Any]:
        earlier = tf.gather(total, tf.maximum(positions - reach, 0), axis=axis)
        joins = shapes.on_axis(positions >= reach, axis, x.shape.rank)
        joined = shapes.select(joins, apply(combine.__name__, earlier, total), total)
        return tf.ensure_shape(joined, x.shape), reach * 2

    if not isinstance(size, int):
        return tf.while_loop(lambda total, reach: reach < size, double, (x, tf.constant(1, tf.int64)))[0]
    for power in range(max(size - 1, 0).bit_length()):
        x, _ = double(x, 1 << power)
    return x


def _reduce_by_running(x: Any, combine: np.ufunc, axes: Sequence[int]) -> Any:
    sizes = dims(x)
    kept = [axis for axis in range(len(sizes)) if axis not in axes]
    shape = [math.prod([sizes[axis] for axis in group]) for group in (kept, axes)]
    rows = reshape(tf.transpose(x, [*kept, *axes]), shape)
    if combine.identity is not None:
        identity = combine.reduce(np.empty(0, numpy_dtype(x)), dtype=numpy_dtype(x))
        rows = tf.concat([shapes.fill([shape[0], 1], copied(identity)), rows], 1)
    return reshape(_running(rows, combine, 1)[:, -1], [sizes[axis] for axis in kept])


@lowers("reduce", keeps_gradient=lambda x, **params: _adds(x, **params) and x.ndim <= shapes.MAX_AXES)
def _reduce(x: Any, *, combine: np.ufunc, axes: tuple[int, ...], keepdims: bool) -> Any:
    reducer = (_OF_BOOLEANS if x.dtype == tf.bool else _REDUCERS).get(combine)
    if not axes:
        return tf.identity(x)
    if reducer is None or (x.dtype.is_complex and combine in (np.maximum, np.minimum)):
        result = _reduce_by_running(x, combine, axes)
        kept = [1 if axis in axes else size for axis, size in enumerate(dims(x))]
        return reshape(result, kept) if keepdims else result
    result = reducer(x if x.dtype == tf.bool else widened(x), axes, keepdims)
    if combine in (np.maximum, np.minimum) and x.dtype.is_floating and shapes.is_under_xla():
        has_nan = tf.reduce_any(tf.math.is_nan(x), axes, keepdims)
        result = shapes.select(has_nan, tf.constant(math.nan, result.dtype), result)
    return tf.cast(result, x.dtype)


@lowers("arg_reduce")
def _arg_reduce(x: Any, *, combine: np.ufunc, axis: int) -> Any:
    # TensorFlow's argmax promises nothing about NaN, so the first place that attains the extreme is found.
    extreme = _reduce(x, combine=combine, axes=(axis,), keepdims=True)
    attains = apply("equal", x, extreme) | apply("isnan", x)
    size = tf.cast(dims(x)[axis], tf.int64)
    return tf.reduce_min(
        shapes.select(attains, shapes.on_axis(shapes.counting(size), axis, x.shape.rank), size), axis
    )


@lowers("cumulative", keeps_gradient=_adds)
def _cumulative(x: Any, *, combine: np.ufunc, axis: int) -> Any:
    if combine not in (np.add, np.multiply) or x.dtype == tf.bool:
        return _running(x, combine, axis)
    return tf.cast((tf.cumsum if combine is np.add else tf.math.cumprod)(widened(x), axis), x.dtype)

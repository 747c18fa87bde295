"""Creation, joining, indexing by arrays, writes, products and checks as TensorFlow ops.

A primitive that writes is lowered to the new value of its destination.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.protocol import NoLowering
from ndflow.core.dtypes import DType
from ndflow.core.errors import GuardFailed
from ndflow.tensorflow import shapes
from ndflow.tensorflow.elementwise import apply, converted, widened
from ndflow.tensorflow.exchange import copied, numpy_data, tensor_dtype
from ndflow.tensorflow.shapes import dims, reshape
from ndflow.tensorflow.table import lowers

lowers("iota")(lambda *, size: shapes.counting(size))
lowers("constant")(lambda *, value: copied(value))
lowers("element", keeps_gradient=True)(tf.identity)
lowers("stop_gradient")(tf.identity)
lowers("custom_rule")(lambda *tensors, rule: [tf.identity(x) for x in tensors[: rule.values]])
lowers("where", keeps_gradient=True)(shapes.select)
lowers("concatenate", keeps_gradient=True)(lambda *tensors, axis: tf.concat(tensors, axis))


@lowers("fill")
def _fill(*, shape: Sequence[Any], dtype: DType, value: Any, order: Any) -> Any:
    return shapes.fill(shape, copied(dtype.type(0) if value is None else value))


@lowers("cast", keeps_gradient=True)
def _cast(x: Any, *, dtype: DType, order: Any) -> Any:
    target = tensor_dtype(dtype)
    return tf.identity(x) if x.dtype == target else converted(x, target)


@lowers("write", "assign", keeps_gradient=True)
def _write(destination: Any, source: Any, *, combine: np.ufunc | None) -> Any:
    if not (source.shape.is_fully_defined() and source.shape == destination.shape):
        source = shapes.broadcast(source, dims(destination))
    return source if combine is None else apply(combine.__name__, destination, source)


def _as_rows(x: Any, indices: Sequence[Any]) -> tuple[Any, Any]:
    """`x` with its indexed axes as one, and the indices into that axis."""
    sizes = dims(x)
    places = shapes.checked(indices[0], sizes[0])
    for index, size in zip(indices[1:], sizes[1:], strict=False):
        places = shapes.pointwise(tf.add, places * size, shapes.checked(index, size))
    return reshape(x, [math.prod(sizes[: len(indices)]), *sizes[len(indices) :]]), places


@lowers("gather", keeps_gradient=True)
def _gather(x: Any, *indices: Any) -> Any:
    return tf.gather(*_as_rows(x, indices)) if indices else tf.identity(x)


_BY_SEGMENT = {
    np.add: tf.math.unsorted_segment_sum,
    np.subtract: tf.math.unsorted_segment_sum,
    np.multiply: tf.math.unsorted_segment_prod,
    np.maximum: tf.math.unsorted_segment_max,
    np.minimum: tf.math.unsorted_segment_min,
}


def _combined(rows: Any, places: Any, updates: Any, combine: np.ufunc) -> Any:
    if combine not in _BY_SEGMENT or (rows.dtype.is_complex and combine in (np.maximum, np.minimum)):
        raise NoLowering
    count, wide = dims(rows)[0], widened(updates)
    if combine in (np.maximum, np.minimum):
        # The old rows take part, as an empty segment gives the largest finite number and not infinity.
        wide, places = tf.concat([widened(rows), wide], 0), tf.concat([shapes.counting(count), places], 0)
        result = _BY_SEGMENT[combine](wide, places, count)
        if wide.dtype.is_floating:
            beyond = -math.inf if combine is np.maximum else math.inf
            usual = tf.math.unsorted_segment_max(tf.cast(tf.not_equal(wide, beyond), tf.int32), places, count)
            nans = tf.math.unsorted_segment_max(tf.cast(tf.math.is_nan(wide), tf.int32), places, count)
            result = tf.where(
                nans > 0, tf.constant(math.nan, wide.dtype), tf.where(usual > 0, result, beyond)
            )
        return tf.cast(result, rows.dtype)
    return apply(combine.__name__, rows, tf.cast(_BY_SEGMENT[combine](wide, places, count), rows.dtype))


@lowers("scatter", keeps_gradient=lambda *operands, combine: combine in (None, np.add, np.subtract))
def _scatter(destination: Any, source: Any, *indices: Any, combine: np.ufunc | None) -> Any:
    if not indices:
        return _write(destination, source, combine=combine)
    rows, places = _as_rows(destination, indices)
    count, *rest = dims(rows)
    updates = shapes.broadcast(source, [*dims(places), *rest])
    rows = reshape(rows, [count, math.prod(rest)])
    updates = reshape(updates, [math.prod(dims(places)), math.prod(rest)])
    places = tf.reshape(places, [-1])
    if combine is None:
        return reshape(shapes.scatter_flat(rows, places, updates), dims(destination))
    return reshape(_combined(rows, places, updates, combine), dims(destination))


@lowers("matmul", keeps_gradient=True)
def _matmul(a: Any, b: Any) -> Any:
    dtype = a.dtype
    if not (dtype.is_floating or dtype.is_complex):
        a, b = tf.cast(a, tf.int64), tf.cast(b, tf.int64)
    if max(a.shape.rank, b.shape.rank) <= shapes.MAX_AXES:
        return tf.cast(tf.matmul(a, b), dtype)
    stack = shapes.common_shape(dims(a)[:-2], dims(b)[:-2])
    a, b = (
        reshape(shapes.broadcast(x, [*stack, *dims(x)[-2:]]), [math.prod(stack), *dims(x)[-2:]])
        for x in (a, b)
    )
    return tf.cast(reshape(tf.matmul(a, b), [*stack, dims(a)[-2], dims(b)[-1]]), dtype)


@lowers("nonzero")
def _nonzero(mask: Any) -> tuple[Any, ...]:
    places, found = tf.where(tf.reshape(mask, [-1]))[:, 0], []
    for size in reversed(dims(mask)[1:]):
        size = tf.maximum(tf.cast(size, tf.int64), 1)
        found.append(places % size)
        places //= size
    return (places, *reversed(found))


def require(holds: Any, error: type[Exception], message: str) -> None:
    """Raise now, or when the graph runs, unless every element is true. XLA leaves the check out."""
    holds = tf.reduce_all(tf.reshape(holds, [-1]))
    if not shapes.is_eager(holds):
        tf.debugging.Assert(holds, [f"{error.__name__}: {message}"])
    elif not holds:
        raise error(message)


@lowers("ensure")
def _ensure(holds: Any, *, error: type[Exception], message: str) -> tuple[()]:
    require(holds, error, message)
    return ()


@lowers("expect")
def _expect(x: Any, *, value: np.generic) -> tuple[()]:
    if not shapes.is_eager(x):
        raise NoLowering
    if numpy_data(x).tobytes() != value.tobytes():
        raise GuardFailed(f"a value that was {value} has changed")
    return ()

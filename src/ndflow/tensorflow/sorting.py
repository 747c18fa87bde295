"""Sorting and searching as TensorFlow ops, on integer keys that put NaN last as NumPy does."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from ndflow.backends.functional.protocol import NoLowering
from ndflow.tensorflow import shapes
from ndflow.tensorflow.elementwise import widened
from ndflow.tensorflow.shapes import dims, reshape
from ndflow.tensorflow.table import lowers


def _keys(x: Any) -> Any:
    """Signed integers that are ordered as NumPy orders the real numbers in `x`."""
    x = widened(x)
    if x.dtype == tf.uint64:
        return tf.bitwise.bitwise_xor(tf.bitcast(x, tf.int64), tf.int64.min)
    if x.dtype.is_integer:
        return x
    bits = tf.bitcast(x, tf.int32 if x.dtype == tf.float32 else tf.int64)
    magnitude = tf.bitwise.bitwise_and(bits, bits.dtype.max)
    return tf.where(tf.math.is_nan(x), bits.dtype.max, tf.where(bits < 0, -magnitude, magnitude))


def _stable_order(keys: Any) -> Any:
    # top_k lists equal elements in their first order, and inverting the bits reverses without overflow.
    return tf.cast(tf.math.top_k(tf.bitwise.invert(keys), tf.shape(keys)[1]).indices, tf.int64)


def _order(rows: Any) -> Any:
    if not rows.dtype.is_complex:
        return _stable_order(_keys(rows))
    real, imaginary = tf.math.real(rows), tf.math.imag(rows)
    nans = 2 * tf.cast(tf.math.is_nan(real), tf.int32) + tf.cast(tf.math.is_nan(imaginary), tf.int32)
    order = _order(imaginary)
    for key in (real, nans):
        order = tf.gather(order, _order(tf.gather(key, order, batch_dims=1)), batch_dims=1)
    return order


def _by_rows(function: Any, x: Any, axis: int) -> Any:
    last = x.shape.rank - 1
    swap = [{axis: last, last: axis}.get(each, each) for each in range(last + 1)]
    x = tf.transpose(x, swap) if axis != last else x
    *stack, size = dims(x)
    result = reshape(function(reshape(x, [math.prod(stack), size])), [*stack, size])
    return tf.transpose(result, swap) if axis != last else result


@lowers("argsort")
def _argsort(x: Any, *, axis: int, stable: bool, ranks: Any) -> Any:
    return _by_rows(_order, x, axis)


@lowers("sort", keeps_gradient=True)
def _sort(x: Any, *, axis: int, stable: bool, ranks: Any) -> Any:
    return _by_rows(lambda rows: tf.gather(rows, _order(rows), batch_dims=1), x, axis)


@lowers("search")
def _search(table: Any, values: Any, *, right: bool) -> Any:
    if table.dtype.is_complex:
        raise NoLowering
    *stack, size = dims(table)
    if table.shape[-1] == 0 or 0 in values.shape:
        return shapes.fill(dims(values), tf.constant(0, tf.int64))
    rows, sought = reshape(table, [math.prod(stack), size]), dims(values)[len(stack) :]
    flat = reshape(values, [math.prod(stack), math.prod(sought)])
    found = tf.searchsorted(_keys(rows), _keys(flat), "right" if right else "left", tf.int64)
    return reshape(found, dims(values))

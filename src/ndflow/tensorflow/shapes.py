"""Rearrangements of tensors at any rank and with unknown sizes. Most TensorFlow kernels stop at five axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from ndflow.tensorflow import private
from ndflow.tensorflow.sizes import lowered

MAX_AXES = 5


def is_eager(tensor: Any) -> bool:
    return not tf.is_symbolic_tensor(tensor)


def is_under_xla() -> bool:
    if tf.executing_eagerly():
        return False
    return private.is_in_xla_context(tf.compat.v1.get_default_graph())


def dims(x: Any) -> list[Any]:
    """Each size: an int where it is known, or else an int64 tensor."""
    if x.shape.is_fully_defined():
        return list(x.shape)
    running = tf.shape(x, tf.int64)
    return [running[axis] if size is None else size for axis, size in enumerate(x.shape)]


def is_one(size: Any) -> bool:
    return isinstance(size, int) and size == 1


def vector(sizes: Iterable[Any]) -> Any:
    """Ints, unknown sizes and int64 tensors as one int64 tensor."""
    return tf.convert_to_tensor([lowered(size) for size in sizes], tf.int64)


def _noted(x: Any, shape: Sequence[Any]) -> Any:
    if not is_eager(x):
        x.set_shape([size if isinstance(size, int) else None for size in shape])
    return x


def reshape(x: Any, shape: Sequence[Any]) -> Any:
    return _noted(tf.reshape(x, vector(shape)), shape)


def fill(shape: Sequence[Any], scalar: Any) -> Any:
    return _noted(tf.fill(vector(shape), scalar), shape)


def counting(size: Any) -> Any:
    return tf.range(tf.convert_to_tensor(lowered(size), tf.int64))


def along(function: Callable[[Any, int], Any], x: Any, axis: int) -> Any:
    """`function(x, axis)`, which keeps the rank and changes no other axis."""
    if x.shape.rank <= MAX_AXES:
        return function(x, axis)
    sizes = dims(x)
    before, after = sizes[:axis], sizes[axis + 1 :]
    result = function(reshape(x, [math.prod(before), sizes[axis], math.prod(after)]), 1)
    return reshape(result, [*before, dims(result)[1], *after])


def broadcast(x: Any, shape: Sequence[Any]) -> Any:
    if len(shape) <= MAX_AXES:
        return _noted(tf.broadcast_to(x, vector(shape)), shape)
    x = reshape(x, [1] * (len(shape) - x.shape.rank) + dims(x))
    for axis, size in enumerate(shape):
        if not (isinstance(size, int) and size == x.shape[axis]):
            x = along(lambda x, _, size=size: broadcast(x, [dims(x)[0], size, dims(x)[2]]), x, axis)  # type: ignore[misc]
    return x


def common_shape(*shapes: Sequence[Any]) -> list[Any]:
    """What shapes from `dims` broadcast to."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if is_one(result[axis]) or (isinstance(size, int) and size != 1):
                result[axis] = size
            elif not isinstance(size, int) and not isinstance(result[axis], int):
                result[axis] = tf.where(tf.equal(size, 1), result[axis], size)
    return result


def pointwise(function: Callable[..., Any], *tensors: Any) -> Any:
    """A function that broadcasts its operands, applied at any rank."""
    if all(x.shape.rank <= MAX_AXES for x in tensors):
        return function(*tensors)
    shape = common_shape(*map(dims, tensors))
    return reshape(function(*[tf.reshape(broadcast(x, shape), [-1]) for x in tensors]), shape)


def select(mask: Any, yes: Any, no: Any) -> Any:
    return pointwise(tf.where, mask, yes, no)


def on_axis(values: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return reshape(values, [dims(values)[0], *[1] * (rank - axis - 1)])


def checked(indices: Any, size: Any) -> Any:
    """Int64 indices into an axis, with negative ones counted from its end. Those outside it raise."""
    wrapped = pointwise(lambda each: tf.where(each < 0, each + size, each), indices)
    if not is_eager(wrapped):
        # Unlike an assertion, a lookup that fails also suits XLA and vectorized_map.
        return tf.gather(counting(size), wrapped)
    outside = tf.reshape((wrapped < 0) | (wrapped >= size), [-1])
    if tf.reduce_any(outside):
        first = tf.reshape(indices, [-1])[outside][0]
        raise IndexError(f"index {int(first)} is out of bounds for an axis of size {size}")
    return wrapped


def scatter_flat(rows: Any, places: Any, updates: Any) -> Any:
    """`rows[places] = updates` as a new tensor. The last of repeated places wins, on every device."""
    winners = tf.math.unsorted_segment_max(counting(dims(places)[0]), places, dims(rows)[0])
    chosen = tf.where(winners >= 0, winners + dims(rows)[0], counting(dims(rows)[0]))
    return tf.gather(tf.concat([rows, updates], 0), chosen)

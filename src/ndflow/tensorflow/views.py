"""Views of tensors. A read replays the view's steps, and a write goes back up them to make a new root."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.layouts import expand_ellipsis
from ndflow.backends.functional.protocol import LoweredViewStep
from ndflow.core.dtypes import DType, real_dtype
from ndflow.core.layout import inverse
from ndflow.core.sizes import holds_unknown, larger, smaller
from ndflow.primitives.views import EVERYTHING, RUN_TIME
from ndflow.tensorflow import shapes
from ndflow.tensorflow.exchange import numpy_dtype, tensor_dtype
from ndflow.tensorflow.shapes import dims, reshape
from ndflow.tensorflow.sizes import derived, lowered, never_negative, nominal


def _is_everything(entry: Any) -> bool:
    return type(entry) is slice and entry.start is None and entry.stop is None and entry.step in (None, 1)


def _from_start(bound: Any, size: Any) -> Any:
    if never_negative(bound) or never_negative(-1 - bound):
        return bound if never_negative(bound) else bound + size
    value = nominal(bound) + (nominal(size) if nominal(bound) < 0 else 0)
    return derived("wrap", (bound, size), value, lambda at, end: tf.where(at < 0, at + end, at), True)


def span(entry: slice, size: Any) -> tuple[Any, Any, int]:
    """The first index, the count and the step of a slice. The first two may be unknown sizes."""
    if not holds_unknown((entry, size)):
        chosen = range(size)[entry]
        return max(chosen.start, 0), len(chosen), chosen.step
    step = range(1)[:: entry.step].step
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (
        default if bound is None else larger(smaller(_from_start(bound, size), high), low)
        for bound, default in zip(
            (entry.start, entry.stop), (low, high)[:: 1 if step > 0 else -1], strict=True
        )
    )
    distance = larger(stop - start if step > 0 else start - stop, 0)
    return start, (distance + abs(step) - 1) // abs(step), step


def _places(move: LoweredViewStep) -> list[tuple[Any, Any, int] | None]:
    """The span that an index step selects on each axis of the parent, or None for all of it."""
    given = iter(move.indices)
    entries = [entry for entry in expand_ellipsis(move.params["key"], len(move.before)) if entry is not None]
    places: list[tuple[Any, Any, int] | None] = []
    for entry, size in zip(entries, move.before, strict=True):
        if type(entry) is slice:
            start, count, step = span(entry, size)
            places.append(None if _is_everything(entry) else (lowered(start), lowered(count), step))
        elif entry is RUN_TIME or holds_unknown((entry, size)):
            index = tf.convert_to_tensor(next(given) if entry is RUN_TIME else lowered(entry), tf.int64)
            index = shapes.checked(index, lowered(size))
            places.append((int(index) if shapes.is_eager(index) else index, 1, 1))
        else:
            places.append((range(size)[entry], 1, 1))
    return places


def _sliced(x: Any, axis: int, start: Any, count: Any, step: int) -> Any:
    if not (isinstance(start, int) and isinstance(count, int)):
        # XLA and vectorized_map want the bounds of a slice to be constants.
        return tf.gather(x, start + step * shapes.counting(count), axis=axis)
    stop = start + count * step
    entry = slice(start, stop if stop >= 0 else None, step) if count else slice(0, 0)
    return shapes.along(lambda x, axis: x[(*[EVERYTHING] * axis, entry)], x, axis)


def _index(x: Any, move: LoweredViewStep) -> Any:
    for axis, place in enumerate(_places(move)):
        if place is not None:
            x = _sliced(x, axis, *place)
    keeps_axes = all(type(entry) is slice or entry is ... for entry in move.params["key"])
    return x if keeps_axes else reshape(x, move.after)


def _spliced(x: Any, values: Any, axis: int, start: Any, count: Any, step: int) -> Any:
    size = dims(x)[axis]
    if step == 1 and all(isinstance(each, int) for each in (start, count, size)):
        before, after = (
            _sliced(x, axis, 0, start, 1),
            _sliced(x, axis, start + count, size - start - count, 1),
        )
        return tf.concat([part for part in (before, values, after) if part.shape[axis] != 0] or [x], axis)
    position = shapes.counting(size)
    turn = (position - start) // step
    is_new = tf.equal(start + turn * step, position) & (turn >= 0) & (turn < count)
    return tf.gather(tf.concat([x, values], axis), tf.where(is_new, size + turn, position), axis=axis)


def _put_index(parent: Any, values: Any, move: LoweredViewStep) -> Any:
    places = _places(move)
    shape = [size if place is None else place[1] for size, place in zip(move.before, places, strict=True)]
    values = reshape(values, shape)
    cuts = [(axis, place) for axis, place in enumerate(places) if place is not None]
    regions = [parent]
    for axis, place in cuts[:-1]:
        regions.append(_sliced(regions[-1], axis, *place))
    for region, (axis, place) in reversed(list(zip(regions, cuts, strict=False))):
        values = _spliced(region, values, axis, *place)
    return values


def _restride(x: Any, move: LoweredViewStep) -> Any:
    sizes, rank = dims(x), len(move.after)
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    positions = tf.zeros([1] * rank, tf.int64)
    for axis, (size, counts) in enumerate(zip(move.after, move.params["moves"], strict=True)):
        stride = sum(count * stride for count, stride in zip(counts, strides, strict=True))
        positions = shapes.pointwise(
            tf.add, positions, shapes.on_axis(shapes.counting(size) * stride, axis, rank)
        )
    return tf.gather(tf.reshape(x, [-1]), positions)


def _reinterpreted(x: Any, dtype: DType, shape: Sequence[Any]) -> Any:
    source = numpy_dtype(x)
    if source.kind == "c" and source != dtype:
        # Unlike a bitcast, this has a gradient.
        x = tf.reshape(x, [-1])
        return _reinterpreted(tf.stack([tf.math.real(x), tf.math.imag(x)], -1), dtype, shape)
    if dtype.kind == "c" and source != dtype:
        pairs = _reinterpreted(x, real_dtype(dtype), [math.prod(map(lowered, shape)), 2])
        return reshape(tf.complex(pairs[:, 0], pairs[:, 1]), shape)
    if source.kind == "b":
        return _reinterpreted(tf.cast(x, tf.uint8), dtype, shape)
    if dtype.kind == "b":
        return tf.cast(_reinterpreted(x, np.dtype(np.uint8), shape), tf.bool)
    if dtype.itemsize > source.itemsize:
        x = reshape(x, [*shape, dtype.itemsize // source.itemsize])
    return reshape(x if source == dtype else tf.bitcast(x, tensor_dtype(dtype)), shape)


def _put_part(parent: Any, values: Any, move: LoweredViewStep) -> Any:
    if move.params["imaginary"]:
        return tf.complex(tf.math.real(parent), values)
    return tf.complex(values, tf.math.imag(parent))


#: For each view primitive: the view's value from the parent's.
reads: dict[str, Callable[[Any, LoweredViewStep], Any]] = {
    "index": _index,
    "transpose": lambda x, move: tf.transpose(x, move.params["axes"]) if x.shape.rank > 1 else x,
    "reshape": lambda x, move: reshape(x, move.after),
    "broadcast": lambda x, move: shapes.broadcast(x, move.after),
    "restride": _restride,
    "part": lambda x, move: (tf.math.imag if move.params["imaginary"] else tf.math.real)(x),
    "reinterpret": lambda x, move: _reinterpreted(x, move.params["dtype"], move.after),
}

#: For each that shows no element twice: the parent's new value from its old one and the view's new one.
writes: dict[str, Callable[[Any, Any, LoweredViewStep], Any]] = {
    "index": _put_index,
    "transpose": lambda parent, x, move: tf.transpose(x, inverse(move.params["axes"])) if move.after else x,
    "reshape": lambda parent, x, move: reshape(x, move.before),
    "part": _put_part,
    "reinterpret": lambda parent, x, move: _reinterpreted(x, numpy_dtype(parent), move.before),
}

"""The ways in which TensorFlow can run a function of tensors. Each takes and returns NumPy values."""

import numpy as np
import tensorflow as tf

from tests.backends.comparing import assert_same, weighted_sum

__all__ = ["assert_same", "eager", "graph", "unknown_batch", "weighted_sum", "with_gradients", "xla"]


def _run(function, arrays):
    return tf.nest.map_structure(
        lambda tensor: np.asarray(tensor.numpy()), function(*map(tf.constant, arrays))
    )


def eager(function, *arrays):
    return _run(function, arrays)


def graph(function, *arrays):
    return _run(tf.function(function, autograph=False), arrays)


def xla(function, *arrays):
    return _run(tf.function(function, autograph=False, jit_compile=True), arrays)


def unknown_batch(function, *arrays):
    """As a graph that does not know the size of any argument's first axis."""
    specs = [tf.TensorSpec([None, *x.shape[1:]][: x.ndim], x.dtype) for x in arrays]
    return _run(tf.function(function, input_signature=specs, autograph=False), arrays)


def with_gradients(function):
    """The results, and TensorFlow's gradient of a weighted sum of them in each inexact argument."""

    def both(*tensors):
        sources = [x for x in tensors if x.dtype.is_floating or x.dtype.is_complex]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tf.nest.flatten(function(*tensors))
            total = tf.zeros((), tf.float64)
            for y in results:
                if y.dtype.is_floating or y.dtype.is_complex:
                    flat = tf.cast(tf.reshape(y, [-1]), tf.complex128) * (0.6 - 0.8j)
                    weights = tf.cos(tf.range(tf.size(flat), dtype=tf.float64))
                    total += tf.reduce_sum(tf.math.real(flat) * weights)
        found = tape.gradient(total, sources, unconnected_gradients="zero")
        return results, [tf.convert_to_tensor(g) for g in found]

    return both

"""ndflow inside TensorFlow, beside the same work written by hand.

`cases()` gives, for each case, contenders that take no arguments. They are warm, and have been checked
against each other. Call it before TensorFlow's first op, as it adds a second logical CPU.
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from benchmarks.reporting import microseconds, table, times
from benchmarks.timing import in_turns

DEVICE = "CPU:1"
BATCH, FEATURES, WIDTH, OUTPUTS = 256, 256, 512, 16


def activation(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def activation_by_hand(x):
    return x * tf.tanh(tf.math.log1p(tf.exp(x)))


def loss(wanted, found):
    error = np.abs(found - wanted)
    return np.where(error < 1, 0.5 * error**2, error - 0.5).mean(axis=-1)


def loss_by_hand(wanted, found):
    error = tf.abs(found - wanted)
    return tf.reduce_mean(tf.where(error < 1, 0.5 * tf.square(error), error - 0.5), axis=-1)


def as_callback(function, gradient):
    """`tf.numpy_function` loses the gradient and the shape, so both are given back by hand."""

    @tf.custom_gradient
    def call(*tensors):
        def backward(upstream):
            last = tf.numpy_function(gradient, [upstream, *tensors], tf.float32)
            return *[None] * (len(tensors) - 1), tf.reshape(last, tf.shape(tensors[-1]))

        result = tf.numpy_function(function, tensors, tf.float32)
        return tf.ensure_shape(result, tensors[0].shape[: 3 - len(tensors)]), backward

    return lambda *tensors: call(*tensors)


def activation_gradient(upstream, x):
    gate = np.tanh(np.log1p(np.exp(x)))
    return upstream * (gate + x * (1 - gate * gate) / (1 + np.exp(-x)))


def loss_gradient(upstream, wanted, found):
    return upstream[:, None] * np.clip(found - wanted, -1, 1) / OUTPUTS


def training_step(activation, loss):
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(WIDTH, activation) for _ in range(2)]
    model = keras.Sequential([keras.Input((FEATURES,)), *hidden, keras.layers.Dense(OUTPUTS)])
    model.compile(keras.optimizers.SGD(0.01), loss, jit_compile=False)
    rng = np.random.default_rng(0)
    batch = tuple(tf.constant(rng.standard_normal((BATCH, size), np.float32)) for size in (FEATURES, OUTPUTS))
    # The batch size is unknown, as it is in `fit`.
    specs = tuple(tf.TensorSpec((None, each.shape[1])) for each in batch)
    model.optimizer.build(model.trainable_variables)
    step = tf.function(lambda data: model.train_step(data), input_signature=[specs])
    return lambda: float(step(batch)["loss"])


def training() -> dict[str, Callable]:
    contenders = {
        "ndflow": training_step(nf.tensorflow.wrap(activation), nf.tensorflow.wrap(loss)),
        "tensorflow": training_step(activation_by_hand, loss_by_hand),
        "tf.numpy_function": training_step(
            as_callback(activation, activation_gradient), as_callback(loss, loss_gradient)
        ),
    }
    ours, *others = ([step() for _ in range(3)] for step in contenders.values())
    for losses in others:
        np.testing.assert_allclose(ours, losses, rtol=1e-5)
    return contenders


def round_trip(size):
    array = tnp.ones(size // 4, np.float32)

    def exchange():
        return tnp.asarray(tf.convert_to_tensor(array))

    np.testing.assert_array_equal(exchange().numpy()[-3:], 1)
    return exchange


def compiled_call() -> dict[str, Callable]:
    def layer(x, weights):
        return np.tanh(x @ weights + 0.5).sum(axis=1)

    ours = nf.function(layer, strict=True)
    by_hand = tf.function(lambda x, weights: tf.reduce_sum(tf.tanh(x @ weights + 0.5), 1), jit_compile=True)
    values = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32) / 16
    arrays = [tnp.asarray(each).to_device(DEVICE) for each in values]
    tensors = [tf.convert_to_tensor(each) for each in arrays]

    def in_tensorflow():
        with tf.device(DEVICE):
            return by_hand(*tensors)

    for _ in range(3):
        np.testing.assert_allclose(ours(*arrays).numpy(), in_tensorflow().numpy(), rtol=1e-4)
    return {"ndflow": lambda: ours(*arrays), "tensorflow": in_tensorflow}


def cases() -> dict[str, dict[str, Callable]]:
    processor = tf.config.list_physical_devices("CPU")[0]
    if tf.config.get_logical_device_configuration(processor) is None:
        tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
    return {
        "keras training step": training(),
        "exchange": {"100 MB": round_trip(100_000_000), "1 kB": round_trip(1000)},
        "compiled call on a device": compiled_call(),
    }


def run(folder):
    rows = []
    for case, contenders in cases().items():
        seconds = in_turns(contenders, rounds=7, turn=0.3)
        baseline = list(seconds)[1]
        rows += [
            [f"{case}: {name}", microseconds(each), times(each / seconds[baseline])]
            for name, each in seconds.items()
        ]
    return table(["Work", "µs", "Time against the second of its group"], rows)

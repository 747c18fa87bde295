"""A small Keras model whose activation, layer and loss are written in NumPy, and in TensorFlow ops."""

import keras
import numpy as np
import tensorflow as tf

import ndflow as nf

X, Y = np.split(np.random.default_rng(0).standard_normal((17, 5), np.float32), [3], axis=1)


@nf.tensorflow.wrap
def rooted(x):
    y = np.zeros(x.shape)
    y[...] = np.where(x > 0, np.sqrt(x + x * x), x / 4)
    y[:, ::2] *= 2
    return y


def rooted_by_hand(x):
    safe = tf.where(x > 0, x, 1)
    return tf.where(x > 0, tf.sqrt(safe + safe * safe), x / 4) * [2.0, 1, 2, 1]


@nf.tensorflow.wrap
def centred(x):
    return x - x.sum(axis=0) / (2 * x.shape[0])


@nf.tensorflow.wrap
def flipped(x):
    return x[:, ::-1]


@nf.tensorflow.wrap
def log_cosh(wanted, found):
    return np.mean(np.log(np.cosh(found - wanted)), axis=-1)


IN_NUMPY = (rooted, centred, log_cosh)
#: No row's result depends on the others, so a batch may be split among replicas.
IN_NUMPY_BY_ROW = (rooted, flipped, log_cosh)
BY_HAND = (
    rooted_by_hand,
    lambda x: x - tf.reduce_mean(x, 0) / 2,
    lambda wanted, found: tf.reduce_mean(tf.math.log(tf.cosh(found - wanted)), -1),
)


def built(functions, jit_compile=False):
    activation, layer, loss = functions
    layers = [keras.layers.Dense(4, activation), keras.layers.Lambda(layer), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(size=each.shape) for each in model.weights])
    model.compile(keras.optimizers.SGD(0.05), loss, jit_compile=jit_compile)
    return model


def fitted(functions, **options):
    model = built(functions, **options)
    model.fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    return model


def linear_gradient(weights, x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(log_cosh(y, x @ weights))
    return tape.gradient(loss, weights)

"""Neural networks. They are float32 at full size, and float64 when tiny so that finite differences work."""

import math

import numpy as np

from benchmarks.programs import layers
from benchmarks.programs.catalogue import Catalogue

catalogue = Catalogue("networks")
RTOL = 1e-4


def _data(rng, dtype, *shapes):
    return tuple(rng.standard_normal(shape, dtype) for shape in shapes)


def _weights(rng, dtype, *shapes):
    return tuple(rng.standard_normal(shape, dtype) / math.sqrt(math.prod(shape[:-1])) for shape in shapes)


@catalogue.add(
    _data,
    tiny=(np.float64, (2, 3, 19)),
    full=(np.float32, (64, 256, 256)),
    large=(np.float32, (640, 256, 256)),
    differentiable="x",
    rtol=RTOL,
)
def softmax(x):
    return layers.softmax(x)


def _activations(rng, dtype, shape):
    return _data(rng, dtype, shape, shape[-1:], shape[-1:])


@catalogue.add(
    _activations,
    tiny=(np.float64, (2, 3, 19)),
    full=(np.float32, (16, 256, 768)),
    large=(np.float32, (160, 256, 768)),
    differentiable="x gain bias",
    rtol=RTOL,
)
def layer_norm(x, gain, bias):
    return gain * layers.normalise(x) + bias


def _heads(rng, dtype, shape):
    return _data(rng, dtype, shape, shape, shape)


@catalogue.add(
    _heads,
    tiny=(np.float64, (2, 2, 4, 3)),
    full=(np.float32, (4, 8, 256, 64)),
    large=(np.float32, (10, 8, 512, 64)),
    differentiable="q k v",
    rtol=RTOL,
)
def attention(q, k, v):
    return layers.causal_attention(q, k, v)


def _filter_bank(rng, dtype, shape, features):
    return *_data(rng, dtype, shape), *_weights(rng, dtype, (3, 3, shape[3], features), (features,))


@catalogue.add(
    _filter_bank,
    tiny=(np.float64, (2, 4, 5, 2), 3),
    full=(np.float32, (16, 40, 40, 16), 32),
    large=(np.float32, (40, 78, 78, 16), 32),
    differentiable="images filters bias",
    rtol=RTOL,
)
def convolution(images, filters, bias):
    return layers.convolve(images, filters) + bias


@catalogue.add(
    _data,
    tiny=(np.float64, (2, 4, 6, 3)),
    full=(np.float32, (32, 64, 64, 32)),
    large=(np.float32, (80, 128, 128, 32)),
    differentiable="images",
    rtol=RTOL,
)
def max_pool(images):
    return layers.pool(images)


def _digits(rng, dtype, batch, side, narrow, wide):
    flat = (((side - 2) // 2 - 2) // 2) ** 2 * wide
    weights = _weights(rng, dtype, (3, 3, 1, narrow), (3, 3, narrow, wide), (flat, 10))
    return *_data(rng, dtype, (batch, side, side, 1)), *weights


@catalogue.add(
    _digits,
    tiny=(np.float64, 2, 10, 2, 3),
    full=(np.float32, 64, 30, 8, 16),
    large=(np.float32, 640, 30, 8, 16),
    differentiable="images first second dense",
    rtol=RTOL,
)
def convolutional_classifier(images, first, second, dense):
    x = layers.pool(layers.relu(layers.convolve(images, first)))
    x = layers.pool(layers.relu(layers.convolve(x, second)))
    return layers.softmax(x.reshape(len(x), -1) @ dense)


def _block(rng, dtype, batch, length, width, heads):
    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    return *_data(rng, dtype, (batch, length, width)), *_weights(rng, dtype, *shapes), heads


@catalogue.add(
    _block,
    tiny=(np.float64, 2, 3, 4, 2),
    full=(np.float32, 8, 128, 256, 8),
    large=(np.float32, 20, 128, 512, 8),
    differentiable="x projection output expand contract",
    rtol=RTOL,
)
def transformer_block(x, projection, output, expand, contract, heads):
    attend = layers.SelfAttention(projection, output, heads)
    x = x + attend(layers.normalise(x))
    return x + layers.gelu(layers.normalise(x) @ expand) @ contract


def _sequence(rng, dtype, length, batch, width):
    weights = _weights(rng, dtype, (width, 4 * width), (width, 4 * width), (4 * width,))
    return *_data(rng, dtype, (length, batch, width)), *weights


@catalogue.add(
    _sequence,
    tiny=(np.float64, 3, 2, 3),
    full=(np.float32, 250, 32, 64),
    large=(np.float32, 250, 80, 128),
    differentiable="inputs w u bias",
    rtol=RTOL,
)
def lstm(inputs, w, u, bias):
    """The hidden state after each input."""
    length, batch, _ = inputs.shape
    n = len(u)
    hidden = np.zeros((batch, n), dtype=inputs.dtype)
    cell = np.zeros_like(hidden)
    states = np.empty((length, batch, n), dtype=inputs.dtype)
    for t in range(length):
        z = inputs[t] @ w + hidden @ u + bias
        gates = layers.sigmoid(z[:, : 3 * n])
        cell = gates[:, :n] * cell + gates[:, n : 2 * n] * np.tanh(z[:, 3 * n :])
        hidden = gates[:, 2 * n :] * np.tanh(cell)
        states[t] = hidden
    return states


def _training_set(rng, dtype, batch, features, width, classes, steps):
    weights = _weights(rng, dtype, (features, width), (width, classes))
    return *_data(rng, dtype, (batch, features)), rng.integers(0, classes, batch), *weights, 0.1, steps


@catalogue.add(
    _training_set,
    tiny=(np.float64, 5, 3, 4, 3, 2),
    full=(np.float32, 512, 64, 128, 10, 40),
    large=(np.float32, 5120, 64, 128, 10, 40),
    written="w1 w2",
    differentiable="x w1 w2",
    rtol=RTOL,
)
def train_classifier(x, labels, w1, w2, rate, steps):
    """Gradient descent with the backward pass written out. Returns the last loss."""
    rows = np.arange(len(x))
    for _ in range(steps):
        hidden = np.tanh(x @ w1)
        error = layers.softmax(hidden @ w2)
        loss = -np.log(error[rows, labels]).mean()
        error[rows, labels] -= 1
        error /= len(x)
        w1 -= rate * (x.T @ (error @ w2.T * (1 - hidden**2)))
        w2 -= rate * (hidden.T @ error)
    return loss

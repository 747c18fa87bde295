"""A two-layer ReLU model (32, 64, 2; float32), and its gradient by hand and by ndflow's tape."""

import numpy as np

import ndflow as nf
import ndflow.numpy as tnp


def weights_and_batch(convert, batch):
    rng = np.random.default_rng(0)
    shapes = (32, 64), (64,), (64, 2), (batch, 32), (batch, 2)
    *weights, x, y = (convert(rng.standard_normal(shape, dtype=np.float32) / 4) for shape in shapes)
    return weights, x, y


def error(xp, weights, x, y):
    first, bias, second = weights
    return xp.sum(xp.square(xp.maximum(x @ first + bias, 0) @ second - y))


def by_hand(weights, x, y):
    first, bias, second = weights
    hidden = np.maximum(x @ first + bias, 0)
    for_output = 2 * (hidden @ second - y)
    for_hidden = (for_output @ second.T) * (hidden > 0)
    return x.T @ for_hidden, for_hidden.sum(axis=0), hidden.T @ for_output


def by_tape(weights, x, y):
    with nf.GradientTape() as tape:
        tape.watch(weights)
        loss = error(tnp, weights, x, y)
    return tape.gradient(loss, weights)

"""The networks in JAX, with its own layers where it has them."""

import jax
import jax.numpy as jnp
from jax import lax


@jax.jit
def softmax(x):
    return (jax.nn.softmax(x),)


@jax.jit
def layer_norm(x, gain, bias):
    return (gain * jax.nn.standardize(x, epsilon=1e-5) + bias,)


@jax.jit
def attention(q, k, v):
    length, width = q.shape[-2:]
    scores = q @ k.swapaxes(-1, -2) / width**0.5
    return (jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)) @ v,)


@jax.jit
def convolution(images, filters, bias):
    layout = ("NHWC", "HWIO", "NHWC")
    return (lax.conv_general_dilated(images, filters, (1, 1), "VALID", dimension_numbers=layout) + bias,)


@jax.jit
def max_pool(images):
    return (lax.reduce_window(images, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),)


@jax.jit
def lstm(inputs, w, u, bias):
    def step(state, x):
        hidden, cell = state
        forget, admit, emit, candidate = jnp.split(x @ w + hidden @ u + bias, 4, axis=1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zero = jnp.zeros((inputs.shape[1], len(u)), inputs.dtype)
    return (lax.scan(step, (zero, zero), inputs)[1],)

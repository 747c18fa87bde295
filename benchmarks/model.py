"""The gradient of a two-layer ReLU model (32, 64, 2; float32), for a batch and for each example."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch

import ndflow as nf
import ndflow.numpy as tnp
from benchmarks.checking import assert_close
from benchmarks.reporting import microseconds, table, times
from benchmarks.small_model import by_hand, by_tape, error, weights_and_batch
from benchmarks.timing import in_turns


def by_torch(weights, x, y):
    first, bias, second = weights
    return torch.autograd.grad(torch.sum(torch.square(torch.relu(x @ first + bias) @ second - y)), weights)


def by_tensorflow(weights, x, y):
    first, bias, second = weights
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = tf.reduce_sum(tf.square(tf.nn.relu(x @ first + bias) @ second - y))
    return tape.gradient(loss, weights)


by_jax = jax.grad(lambda weights, x, y: error(jnp, weights, x, y))


def for_each_example(mapper, gradient):
    return lambda weights, x, y: mapper(lambda pair: gradient(weights, pair[0][None], pair[1][None]), (x, y))


def bound(function, convert, batch):
    weights, x, y = weights_and_batch(convert, batch)
    if convert is jnp.asarray:
        return lambda: jax.block_until_ready(function(weights, x, y))
    if convert is torch.tensor:
        weights = [weight.requires_grad_() for weight in weights]
    return lambda: function(weights, x, y)


def compared(title, contenders):
    expected = next(iter(contenders.values()))()
    for call in contenders.values():
        call()
        assert_close(call(), expected, 1e-4)
    seconds = in_turns(contenders)
    ours = [name for name in seconds if name.startswith("ndflow")]
    rows = [
        [name, microseconds(each), *[times(each / seconds[our]) for our in ours]]
        for name, each in seconds.items()
    ]
    return table([title, "µs", *[f"speed of {name}" for name in ours]], rows)


def run(folder):
    whole = {
        "NumPy, by hand": bound(by_hand, np.asarray, 512),
        "jax.jit": bound(jax.jit(by_jax), jnp.asarray, 512),
        "tf.function": bound(tf.function(by_tensorflow), tf.constant, 512),
        "PyTorch, eager": bound(by_torch, torch.tensor, 512),
        "ndflow compiled": bound(nf.function(by_tape), tnp.array, 512),
        "ndflow eager": bound(by_tape, tnp.array, 512),
    }
    each = {
        "jax.jit(jax.vmap(...))": bound(
            jax.jit(for_each_example(lambda f, xs: jax.vmap(f)(xs), by_jax)), jnp.asarray, 128
        ),
        "tf.vectorized_map": bound(
            tf.function(for_each_example(tf.vectorized_map, by_tensorflow)), tf.constant, 128
        ),
        "ndflow compiled": bound(nf.function(for_each_example(nf.vectorized_map, by_tape)), tnp.array, 128),
    }
    return (
        compared("Gradient, batch 512", whole) + "\n\n" + compared("Per-example gradients, batch 128", each)
    )

"""What a compiled gradient costs beside its function and the peers', and a long scan of scalars."""

import statistics

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ndflow as nf
import ndflow.numpy as tnp
from benchmarks.checking import assert_close
from benchmarks.reporting import figure, microseconds, table, times
from benchmarks.timing import in_turns, seconds_for


def log_sum_exp(xp, x, axis=-1):
    top = xp.amax(x, axis=axis, keepdims=True)
    return xp.sum(xp.log(xp.sum(xp.exp(x - top), axis=axis, keepdims=True)) + top)


def gaussian_mixture(xp, means, log_scales, logits, points):
    distances = xp.sum(((points[:, None] - means) * xp.exp(-log_scales)) ** 2, axis=-1)
    joint = logits - xp.sum(log_scales, axis=-1) - 0.5 * distances
    return log_sum_exp(xp, joint) - len(points) * log_sum_exp(xp, logits)


def lstm(xp, w, u, inputs):
    n = len(u)

    def step(state, x):
        hidden, cell = state
        z = x @ w + hidden @ u
        gates = 1 / (1 + xp.exp(-z[:, : 3 * n]))
        cell = gates[:, :n] * cell + gates[:, n : 2 * n] * xp.tanh(z[:, 3 * n :])
        return gates[:, 2 * n :] * xp.tanh(cell), cell

    state = (xp.zeros((inputs.shape[1], n), dtype=inputs.dtype),) * 2
    if xp is tnp:
        return xp.sum(nf.scan(step, inputs, state)[0] ** 2)
    if xp is jnp:
        return xp.sum(jax.lax.scan(lambda state, x: (new := step(state, x), new[0]), state, inputs)[1] ** 2)
    return sum(xp.sum((state := step(state, x))[0] ** 2) for x in inputs)


def stencil(xp, u, rate, steps=50):
    def change(u):
        return rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])

    if xp is jnp:
        return xp.sum(jax.lax.fori_loop(0, steps, lambda _, u: u.at[1:-1, 1:-1].add(change(u)), u) ** 2)
    u = u * 1
    for _ in range(steps):
        u[1:-1, 1:-1] += change(u)
    return xp.sum(u**2)


#: Each with its arguments' shapes and scale, and how many of them are differentiated.
CASES = {
    "log-sum-exp": (log_sum_exp, [(1000, 1000)], 1, 1),
    "Gaussian mixture": (gaussian_mixture, [(16, 16), (16, 16), (16,), (5000, 16)], 0.5, 3),
    "LSTM by scan": (lstm, [(64, 256), (64, 256), (100, 32, 64)], 0.1, 2),
    "in-place stencil": (stencil, [(256, 256), (254, 254)], 0.02, 2),
}


def measure(function, shapes, scale, count):
    rng = np.random.default_rng(0)
    data = [scale * rng.standard_normal(shape, dtype=np.float32) for shape in shapes]
    ours, on_jax = [tnp.array(x) for x in data], [jnp.asarray(x) for x in data]
    tensors = [torch.tensor(x, requires_grad=position < count) for position, x in enumerate(data)]
    argnums = tuple(range(count))
    forward = nf.function(lambda *xs: function(tnp, *xs), strict=True)
    backward = nf.function(nf.grad(lambda *xs: function(tnp, *xs), argnums), strict=True)
    jitted = jax.jit(jax.grad(lambda *xs: function(jnp, *xs), argnums))
    contenders = {
        "ndflow": lambda: backward(*ours),
        "JAX": lambda: jax.block_until_ready(jitted(*on_jax)),
        "PyTorch": lambda: torch.autograd.grad(function(torch, *tensors), tensors[:count]),
    }
    expected = contenders["ndflow"]()
    for call in contenders.values():
        assert_close(call(), expected, 1e-3)
    return in_turns(contenders | {"function": lambda: forward(*ours)})


def scalar_scan():
    def step(total, x):
        return 0.9 * total + x

    x = np.random.default_rng(0).standard_normal(100_000, dtype=np.float32)
    compiled = nf.function(lambda x: nf.scan(step, x, np.float32(0)), strict=True)
    jitted = jax.jit(lambda x: jax.lax.scan(lambda total, x: (step(total, x),) * 2, np.float32(0), x)[1])
    ours, on_jax = tnp.array(x), jnp.asarray(x)
    compiled(ours[:50])
    short, long = (
        seconds_for(lambda part=part: (compiled(part), compiled(part))) for part in (ours[:10], ours)
    )
    assert_close([compiled(ours)], [jitted(on_jax)], 1e-5)
    seconds = in_turns({"ndflow": lambda: compiled(ours), "JAX": lambda: jitted(on_jax).block_until_ready()})
    rows = [
        ["Recording and compiling 10 steps, with kernels cached, ms", figure(short * 1e3)],
        ["The same for 100,000 steps, ms", figure(long * 1e3)],
        ["Running 100,000 steps, µs", microseconds(seconds["ndflow"])],
        ["Speed against `lax.scan`", times(seconds["JAX"] / seconds["ndflow"])],
    ]
    return table(["A scan of scalars", "Result"], rows)


def run(folder):
    results = {name: measure(*case) for name, case in CASES.items()}
    ratios = [
        [each["ndflow"] / each["function"], each["JAX"] / each["ndflow"], each["PyTorch"] / each["ndflow"]]
        for each in results.values()
    ]
    rows = [
        [name, microseconds(each["ndflow"]), *map(times, row)]
        for (name, each), row in zip(results.items(), ratios, strict=True)
    ]
    rows.append(
        [
            "**Geometric mean**",
            "",
            *[times(statistics.geometric_mean(column)) for column in zip(*ratios, strict=True)],
        ]
    )
    header = [
        "Compiled gradient, float32",
        "µs",
        "Cost against its function",
        "Speed against `jax.jit`",
        "Against PyTorch",
    ]
    return table(header, rows) + "\n\n" + scalar_scan()

"""`1 / (1 + exp(-x))` in float32, from one element to sixteen million."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import ndflow as nf
import ndflow.numpy as tnp
from benchmarks.checking import assert_close
from benchmarks.reporting import microseconds, table, times
from benchmarks.timing import in_turns

POWERS = (0, 5, 10, 15, 20, 24)


def sigmoid_by(exp):
    return lambda x: 1 / (1 + exp(-x))


def measure(size):
    x = np.random.default_rng(0).standard_normal(size, dtype=np.float32)
    ours, on_jax, tensor = tnp.array(x), jnp.asarray(x), tf.constant(x)
    plain, eager = sigmoid_by(np.exp), sigmoid_by(tnp.exp)
    compiled, jitted, graph = (
        nf.function(eager),
        jax.jit(sigmoid_by(jnp.exp)),
        tf.function(sigmoid_by(tf.exp)),
    )
    contenders = {
        "NumPy": lambda: plain(x),
        "jax.jit": lambda: jitted(on_jax).block_until_ready(),
        "tf.function": lambda: graph(tensor),
        "ndflow compiled": lambda: compiled(ours),
        "ndflow eager": lambda: eager(ours),
    }
    for call in contenders.values():
        assert_close([call(), call()], [plain(x)] * 2, 1e-6)
    target = np.empty_like(x)
    return in_turns(contenders | {"copy": lambda: np.copyto(target, x)})


def run(folder):
    results = [measure(2**power) for power in POWERS]
    names = [name for name in results[0] if name != "copy"]
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for name in names:
        axes.loglog([2**power for power in POWERS], [each[name] * 1e6 for each in results], "o-", label=name)
    axes.set(xlabel="elements", ylabel="microseconds a call", title="1 / (1 + exp(-x)), float32")
    axes.legend()
    figure.savefig(folder / "sigmoid.png", dpi=110)

    rows = [[f"{name}, µs", *[microseconds(each[name]) for each in results]] for name in (*names, "copy")]
    ratios = {
        "compiled speed against NumPy": lambda t: t["NumPy"] / t["ndflow compiled"],
        "against the better of jax.jit and tf.function": lambda t: (
            min(t["jax.jit"], t["tf.function"]) / t["ndflow compiled"]
        ),
        "eager speed against NumPy": lambda t: t["NumPy"] / t["ndflow eager"],
    }
    rows += [[f"**{name}**", *[times(ratio(each)) for each in results]] for name, ratio in ratios.items()]
    return table(["Elements", *[f"2^{power}" for power in POWERS]], rows)

"""Fifty common eager calls, against the same calls on NumPy."""

import math
import statistics
from functools import partial

import numpy as np

import ndflow.numpy as tnp
from benchmarks.checking import assert_close
from benchmarks.reporting import table, times
from benchmarks.timing import in_turns

SIZES = (10, 1_000, 1_000_000)

#: x and y are vectors, m is a matrix of as many elements, and k holds indices.
CALLS = """
    x + y; x * 2.0; x / y; -x; x ** 2; x > y; xp.exp(x); xp.log(x); xp.sin(x); xp.sqrt(x); xp.tanh(x);
    abs(x); xp.maximum(x, y); xp.where(x > 0.5, x, y); xp.clip(x, 0.2, 0.8); xp.round(x, 2);
    xp.isnan(x); x.astype(xp.float32); x.sum(); xp.sum(m, axis=0); x.mean(); xp.std(x); x.max();
    xp.argmax(x); xp.cumsum(x); xp.any(x); xp.median(x); x[3]; x[1:-1]; m[:, 1]; x[k]; x[x > 0.5];
    xp.take(x, k); x.reshape(2, -1); m.T; m.ravel(); x.copy(); xp.concatenate([x, y]);
    xp.stack([x, y]); xp.roll(x, 1); xp.diff(x); xp.sort(x); xp.zeros(x.shape); xp.ones_like(x);
    xp.arange(len(x)); xp.linspace(0, 1, len(x)); x @ y; m.T @ m; xp.einsum("ij->j", m);
    xp.linalg.norm(x)
"""


EXPRESSIONS = [expression.strip() for expression in CALLS.split(";")]


def checked_calls(expression, size):
    """The expression as a call on NumPy's arrays, and as one on ndflow's."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.1, 1, (2, size))
    arrays = x, y, x.reshape(-1, math.gcd(size // 2, 50)), rng.integers(0, size, size)
    call = eval(f"lambda xp, x, y, m, k: {expression}")
    theirs, ours = partial(call, np, *map(np.array, arrays)), partial(call, tnp, *map(tnp.array, arrays))
    assert_close([ours()], [theirs()], 1e-12)
    return theirs, ours


def measure(expression, size):
    theirs, ours = checked_calls(expression, size)
    seconds = in_turns({"NumPy": theirs, "ndflow": ours}, rounds=3, turn=0.02, settling=0.01)
    return seconds["ndflow"] / seconds["NumPy"]


def run(folder):
    rows = []
    for size in SIZES:
        ratios = {expression: measure(expression, size) for expression in EXPRESSIONS}
        worst = max(ratios, key=ratios.get)
        rows.append(
            [
                f"{size:,}",
                times(statistics.geometric_mean(ratios.values())),
                f"`{worst}`: {times(ratios[worst])}",
            ]
        )
    return table(
        ["Elements", f"Time against NumPy, geometric mean of {len(EXPRESSIONS)} calls", "Worst"], rows
    )

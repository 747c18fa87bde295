"""What writes cost: under a tape in arrays of two sizes, and in kernels when a loop of them is compiled."""

import numpy as np

import ndflow as nf
import ndflow.numpy as tnp
from benchmarks.checking import assert_close
from benchmarks.reporting import figure, table, times
from benchmarks.timing import in_turns, seconds_for

WRITES = 400


def recurrence(x):
    for i in range(1, WRITES + 1):
        x[i] = 0.5 * x[i - 1] + x[i] ** 2
    return x[WRITES]


def row_updates(a, b):
    for i in range(1, len(a)):
        a[i] = 0.5 * a[i - 1] + b[i]


def run(folder):
    gradient = nf.grad(recurrence)
    small, large = tnp.full(WRITES + 1, 0.5), tnp.full(1000 * (WRITES + 1), 0.5)
    assert_close([gradient(large)[: WRITES + 1]], [gradient(small)], 1e-12)
    seconds = in_turns({"small": lambda: gradient(small), "large": lambda: gradient(large)})

    a, b = np.random.default_rng(0).random((2, 1001, 64))
    compiled = nf.function(row_updates)
    rows = [
        [
            f"Eager gradient of {WRITES} element writes, in {small.size:,} elements",
            f"{figure(seconds['small'] * 1e3)} ms",
        ],
        [f"The same in {large.size:,} elements", f"{figure(seconds['large'] * 1e3)} ms"],
        ["**Ratio**", times(seconds["large"] / seconds["small"])],
        ["Distinct kernels for a loop of 1,000 row updates", compiled.explain(a, b).kernels],
    ]
    # Each update is two reads, a product, a sum, a view and a write.
    a, b = np.random.default_rng(0).random((2, 100_000 // 6 + 1, 8))
    first_two = seconds_for(lambda: (compiled(a, b), compiled(a, b)))
    rows.append(["Compiling a loop that makes 100,000 operations", f"{figure(first_two)} s"])
    return table(["Work", "Result"], rows)

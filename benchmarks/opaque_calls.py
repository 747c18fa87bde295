"""What an opaque call costs: a function that is all Python, and a time loop with one such call in each step.

Each timed call gets the next of several sets of data.
"""

import itertools
import warnings
import zlib

import numpy as np
from scipy import signal

import ndflow as nf
from benchmarks.checking import assert_close
from benchmarks.reporting import figure, microseconds, table, times
from benchmarks.timing import in_turns, seconds_for

STEPS = 200


def elements(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * zlib.adler32(b"")
        x[i] = x[i] * 1.0
    return total


def library_calls(x):
    peaks, _ = signal.find_peaks(x)
    return signal.peak_prominences(x, peaks)[0]


def stepped(u):
    for _ in range(STEPS):
        u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 0.01 * u * (1 - u * u)
    return u


def stepped_with_a_call(u):
    for _ in range(STEPS):
        u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 0.01 * u * (1 - u * u)
        zlib.adler32(b"")
    return u


def on_new_data(size, **functions):
    sets = np.random.default_rng(0).random((4, size))
    for function in functions.values():
        assert_close([function(sets[0])], [functions["numpy"](sets[0])], 1e-9)
    data = itertools.cycle(sets)
    return in_turns({name: lambda f=f: f(next(data)) for name, f in functions.items()})


def run(folder):
    warnings.simplefilter("ignore", nf.CompileWarning)
    whole, loops = [], []
    for name, function, size in [
        ("A loop over 20,000 elements", elements, 20_000),
        ("Two SciPy calls", library_calls, 1000),
    ]:
        compiled, x = nf.jit(function), np.random.default_rng(1).random(size)
        function(x)
        delay = seconds_for(compiled, x) - seconds_for(function, x)
        assert not compiled.explain(x).compiled
        seconds = on_new_data(size, numpy=function, ours=compiled)
        whole.append([name, figure(delay), times(seconds["numpy"] / seconds["ours"])])
    for size in (1000, 100_000):
        alone, parts = nf.jit(stepped, strict=True), nf.jit(stepped_with_a_call)
        assert not parts.explain(np.ones(size)).compiled
        seconds = on_new_data(size, numpy=stepped_with_a_call, whole=alone, parts=parts)
        ratios = (seconds["parts"] / seconds["whole"], seconds["numpy"] / seconds["parts"])
        loops.append([f"{size:,} cells", microseconds(seconds["parts"] / STEPS), *map(times, ratios)])
    return "\n\n".join(
        [
            table(["Nothing to compile", "First call, seconds longer", "Speed against NumPy"], whole),
            table(
                ["One opaque call a step", "µs a step", "Time against no such call", "Speed against NumPy"],
                loops,
            ),
        ]
    )

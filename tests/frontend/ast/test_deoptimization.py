"""A call that deoptimizes has each of its effects once, and recursion stays within the thread's stack."""

import functools
import logging
import math
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest

import ndflow as nf

LOGGER = logging.getLogger("deoptimization")
show = functools.partial(print, end=";")


def report(step):
    print("step", step)


@nf.jit
def report_compiled(step):
    print("compiled", step)


class Reporter:
    def __init__(self, step=None):
        if step is not None:
            print("created", step)

    def report(self, step):
        print("method", step, file=sys.stderr)

    def __call__(self, step):
        print("called", step)

    def __getitem__(self, step):
        print("item", step)


REPORTER = Reporter()


def report_recursively(depth):
    print("depth", depth)
    if depth > 0:
        report_recursively(depth - 1)


def generate_reports(step):
    print("generated", step)
    yield step


EFFECTS = {
    "print": lambda step, log, rng: print(step, flush=True),
    "function": lambda step, log, rng: report(step),
    "compiled function": lambda step, log, rng: report_compiled(step),
    "partial": lambda step, log, rng: show(step),
    "method": lambda step, log, rng: REPORTER.report(step),
    "callable object": lambda step, log, rng: REPORTER(step),
    "operator method": lambda step, log, rng: (print("before"), REPORTER[step], print("after"))[0],
    "constructor": lambda step, log, rng: (Reporter(step), None)[1],
    "map": lambda step, log, rng: (print(step), list(map(report, (step, 1))))[0],
    "generator": lambda step, log, rng: print(sum(value for value in generate_reports(step))),
    "recursion": lambda step, log, rng: report_recursively(step),
    "logger": lambda step, log, rng: LOGGER.warning("step %d", step),
    "root logger": lambda step, log, rng: logging.error("step %d", step),
    "warning": lambda step, log, rng: warnings.warn(f"step {step}", stacklevel=1),
    "warning for the caller": lambda step, log, rng: (print(step), warnings.warn("late", stacklevel=2))[0],
    "append and draw": lambda step, log, rng: (log.append(step), print(rng.random()))[1],
}


@pytest.mark.parametrize("name", EFFECTS)
def test_effects_before_an_overflow_happen_once(name, capsys, caplog):
    effect = EFFECTS[name]

    def overflow_late(x, log, rng):
        for step in range(3):
            effect(step, log, rng)
            deadline = time.perf_counter() + 0.025
            while time.perf_counter() < deadline:
                for _ in range(150_000):
                    x[1] = 0.5 * x[1]
            x[0] = math.sin(x[0] + 1)
        number = 3
        while number < 2**60 and x[0] > -5:
            number = number * number * number
        effect(7, log, rng)
        return number

    def observe(function, seed):
        x, log, rng = np.array([float(seed), 0.0]), [], np.random.default_rng(seed)
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = function(x, log, rng)
        messages = [(str(warning.message), warning.lineno) for warning in caught]
        return result, round(x[0], 9), log, rng.random(), capsys.readouterr(), caplog.messages, messages

    compiled = nf.jit(overflow_late, strict=True)
    for seed in range(2):
        assert observe(compiled, seed) == observe(overflow_late, seed)


RECURSION_SCRIPT = """
import threading
import ndflow as nf

@nf.jit
def count_depth(n):
    return 0 if n == 0 else 1 + count_depth(n - 1)

def recurse():
    print(count_depth(50), end=" ")
    try:
        count_depth(-1)
    except RecursionError:
        print("raised")

count_depth(30), count_depth(900)
for size in (512 << 10, 2 << 20):
    threading.stack_size(size)
    thread = threading.Thread(target=recurse)
    thread.start(), thread.join()
"""


def test_unbounded_recursion_raises_in_a_thread_with_a_small_stack(tmp_path):
    (script := tmp_path / "recursion.py").write_text(RECURSION_SCRIPT)
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    assert (process.returncode, process.stdout) == (0, "50 raised\n" * 2), process.stderr

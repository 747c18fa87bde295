"""This checkout against another, whose source directory `--against` names.

Each has a process, and they take turns.
Every call has the same data, since a release that records a run may record again for other data.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import ndflow as nf
import ndflow.numpy as tnp
from benchmarks import eager_calls, loops, programs, small_model
from benchmarks.checking import assert_close, assert_slope, gradient_of, outcome_of
from benchmarks.measuring import Data
from benchmarks.reporting import mean_and_least, paragraphs, table, times
from benchmarks.timing import one_turn, settle

SUITES = {"Array programs": programs.PROGRAMS, "Loops on data": loops.PROGRAMS}


def _program(program, size):
    data, compiled = Data(program, size, count=1), nf.function(program.function)
    expected = outcome_of(program, program.function, data.of(0))
    for _ in range(2):
        assert_close(outcome_of(program, compiled, data.of(0)), expected, program.rtol)
    return compiled, data.in_turn


def _gradient(program, size):
    data, compiled = Data(program, size, count=1), nf.function(gradient_of(program))
    compiled(*data.of(0))
    assert_slope(program, compiled(*data.of(0)), partial(data.of, 0))
    return compiled, data.in_turn


def _checked(call, expected):
    for _ in range(2):
        assert_close(call(), expected, 1e-4)
    return call, tuple


def _sigmoid(power, wrap):
    x = np.random.default_rng(0).standard_normal(2**power, dtype=np.float32)
    function, ours = wrap(lambda x: 1 / (1 + tnp.exp(-x))), tnp.array(x)
    return _checked(lambda: [function(ours)], [1 / (1 + np.exp(-x))])


def _model(wrap):
    call = partial(wrap(small_model.by_tape), *small_model.weights_and_batch(tnp.array, 512))
    return _checked(call, small_model.by_hand(*small_model.weights_and_batch(np.asarray, 512)))


def _overhead(convert, count):
    given = [convert(np.ones(4)) for _ in range(count)]
    return _checked(partial(nf.function(lambda *xs: [xs[0] + xs[-1]]), *given), [np.full(4, 2.0)])


def _eager(expression, size):
    return eager_calls.checked_calls(expression, size)[1], tuple


def cases(size):
    """By group and name, what makes a checked call and the maker of its arguments."""
    modes = {"compiled": nf.function, "eager": lambda function: function}
    powers = (0, 5) if size == "tiny" else (0, 5, 10, 15, 20, 24)
    return {
        **{
            title: {program.name: partial(_program, program, size) for program in suite}
            for title, suite in SUITES.items()
        },
        **{
            f"{title}, gradients": {
                program.name: partial(_gradient, program, size) for program in suite if program.differentiable
            }
            for title, suite in SUITES.items()
        },
        **{
            f"Sigmoid, {mode}": {f"2^{power}": partial(_sigmoid, power, wrap) for power in powers}
            for mode, wrap in modes.items()
        },
        "Model gradient": {mode: partial(_model, wrap) for mode, wrap in modes.items()},
        "Call overhead": {
            f"{count} of {owner}'s arrays": partial(_overhead, convert, count)
            for owner, convert in (("NumPy", np.array), ("ndflow", tnp.array))
            for count in (1, 8)
        },
        **{
            f"Eager calls on {n:,} elements": {
                each: partial(_eager, each, n) for each in eager_calls.EXPRESSIONS
            }
            for n in eager_calls.SIZES[: 1 if size == "tiny" else None]
        },
    }


def serve(source, size):
    """Answer a line with a case's group and name by making it, and an empty one by timing it."""
    assert Path(nf.__file__).is_relative_to(source), f"{source} holds no ndflow"
    warnings.simplefilter("ignore", nf.CompileWarning)
    known = cases(size)
    for line in sys.stdin:
        if line.strip():
            group, name = line.rstrip("\n").split("\t")
            case, turn, answer = known[group][name](), 0.02 if group.startswith(tuple(SUITES)) else 0.005, 0
        else:
            answer = one_turn(*case, turn, settling=0)
        settle()
        print(answer, flush=True)


def _server(source, size):
    command = [sys.executable, "-m", "benchmarks.baseline", str(source), size]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _ask(servers, line=""):
    for server in servers:
        print(line, file=server.stdin, flush=True)
    answers = [server.stdout.readline() for server in servers]
    if not all(answers):
        raise SystemExit("one of the two checkouts failed, with the error above")
    return float(answers[0])


def _speed(servers, group, name):
    _ask(servers, f"{group}\t{name}")
    turns = [[_ask([server]) for server in servers] for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    print(f"{group}, {name}: {ours:.3g} s against {theirs:.3g} s", file=sys.stderr)
    return theirs / ours


def run(folder, options):
    size = "tiny" if options.tiny else "full"
    known = cases(size)
    if options.only:
        known = {group: [name for name in names if name in options.only] for group, names in known.items()}
        known = {group: names for group, names in known.items() if names}
    with contextlib.ExitStack() as stack:
        sources = Path(nf.__file__).parent.parent, options.against.resolve()
        servers = [stack.enter_context(_server(source, size)) for source in sources]
        speeds = {group: {name: _speed(servers, group, name) for name in known[group]} for group in known}
    summary = [[group, mean_and_least(each)] for group, each in speeds.items()]
    slower = [
        [f"{group}, `{name}`", times(speed)]
        for group, each in speeds.items()
        for name, speed in each.items()
        if speed < 1 / 1.3
    ]
    return paragraphs(
        table(["Work", "Speed against the other checkout, geometric mean"], summary),
        table(["More than 1.3 times slower", "Speed"], slower) if slower else "None is 1.3 times slower.",
    )


if __name__ == "__main__":
    serve(*sys.argv[1:])

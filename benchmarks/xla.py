"""The programs that have JAX rewrites, unmodified, through `nf.jax.wrap` on XLA's CPU.

Each program gets a process of its own, and a limit on its time. The table also counts the arrays that XLA
copies on each trip of a loop, in the optimised program.
"""

import json
import os
import re
import statistics
import subprocess
import sys

import numpy as np

import ndflow as nf
from benchmarks import loops
from benchmarks.checking import assert_close
from benchmarks.programs import PROGRAMS
from benchmarks.reporting import figure, table, times
from benchmarks.timing import in_turns, seconds_for

#: Those of the second suite whose work is on whole arrays, or on independent elements.
ARRAY_LOOPS = (
    *("kepler", "conjugate_gradient", "k_means", "mandelbrot", "burgers_shock"),
    *("gaussian_elimination", "simplex_method", "table_lookup"),
)
BY_NAME = {program.name: program for program in PROGRAMS}
BY_NAME |= {f"loops.{program.name}": program for program in loops.PROGRAMS if program.name in ARRAY_LOOPS}
SIZE = os.environ.get("NDFLOW_BENCHMARK_SIZE", "full")
PATIENCE_SECONDS = 60


def outcome_of(program, arguments):
    """A function from the arrays among the arguments to the results and the arrays that it writes."""
    function, written = program.function, program.written
    places = tuple(at for at, x in enumerate(arguments) if isinstance(x, np.ndarray))
    others = tuple(None if at in places else x for at, x in enumerate(arguments))

    def outcome(*arrays):
        given = [arrays[places.index(at)] if at in places else others[at] for at in range(len(others))]
        result = function(*given)
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        return (*results, *[given[at] for at in written])

    return outcome


def through_wrap(program, arguments):
    import jax

    return jax.jit(nf.jax.wrap(outcome_of(program, arguments)))


def copies_in_loops(hlo):
    """The shapes of the arrays that the loops of an optimised XLA program copy on each trip."""
    computations = dict(re.findall(r"^(?:ENTRY )?(%[\w.-]+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S))
    inside = re.findall(r"body=(%[\w.-]+)", hlo)
    for name in inside:
        inside += [each for each in re.findall(r"%[\w.-]+", computations[name]) if each in computations]
    text = "".join(computations[name] for name in set(inside))
    return sorted(re.findall(r"= (\w+\[\d[\d,]*\])\S* copy\(", text))


def contenders_in_jax(program, arguments, expected):
    """The program and its rewrite, if it has one, checked and ready to time; and notes on compiling them."""
    import jax

    from benchmarks.rewrites import load

    rewrites, wrapped = load("jax"), through_wrap(program, arguments)
    rewrite = rewrites.get(program.name) if program in PROGRAMS else None
    on_device = [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    arrays = [x for x in on_device if isinstance(x, jax.Array)]
    contenders = {"ndflow": lambda: jax.block_until_ready(wrapped(*arrays))}
    if rewrite is not None:
        contenders["JAX"] = lambda: jax.block_until_ready(rewrite(*on_device))
    first_call = seconds_for(contenders["ndflow"])
    for call in contenders.values():
        assert_close(call(), expected, program.rtol)
    copies = {"ndflow": wrapped.lower(*arrays), "JAX": rewrite and rewrite.lower(*on_device)}
    counts = [len(copies_in_loops(copies[name].compile().as_text())) for name in contenders]
    return contenders, {"first": first_call, "copies": " / ".join(map(str, counts))}


def expected_of(program):
    arguments = program.make_arguments(SIZE, 1)
    return program.outcome(program.function(*arguments), arguments)


def measure(program):
    contenders, notes = contenders_in_jax(program, program.make_arguments(SIZE, 1), expected_of(program))
    return in_turns(contenders, rounds=3, turn=0.05, settling=0.05) | notes


def in_new_process(module, name, patience, environment):
    """What a module prints for a program: its seconds, or under "failure" why there are none."""
    command = [sys.executable, "-W", "ignore", "-m", module, name]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=patience, env=os.environ | environment
        )
    except subprocess.TimeoutExpired:
        return {"failure": f"not done in {patience:.0f} s"}
    if done.returncode:
        return {"failure": f"its process ended with status {done.returncode}: {done.stderr.strip()[-80:]!r}"}
    return json.loads(done.stdout.splitlines()[-1])


def print_measurement(measurement, program):
    try:
        result = measurement(program)
    except AssertionError:
        result = {"failure": "WRONG ANSWER"}
    except (TypeError, ValueError) as error:
        result = {"failure": "refused: " + str(error).partition(", ")[0].partition(" (at ")[0]}
    print(json.dumps(result))


def comparison(results, peers):
    """A table of times against each peer's, and their geometric means over the programs that ran."""
    rows = []
    for name, each in results.items():
        if "failure" in each:
            rows.append([f"`{name}`", each["failure"], *[""] * (len(peers) + 2)])
        else:
            ratios = [times(each["ndflow"] / each[peer]) if peer in each else "" for peer in peers]
            rows.append(
                [f"`{name}`", figure(each["ndflow"] * 1e3), *ratios, figure(each["first"]), each["copies"]]
            )
    means = []
    for peer in peers:
        ratios = [each["ndflow"] / each[peer] for each in results.values() if peer in each]
        means.append(f"**{times(statistics.geometric_mean(ratios))}** over {len(ratios)}" if ratios else "")
    header = ["Program", "ndflow, ms", *[f"Time against {peer}'s" for peer in peers], "First call, s"]
    header.append("Copies in loops, ndflow / JAX")
    return table(header, [*rows, [f"Geometric mean, of {len(results)} programs", "", *means, "", ""]])


def run(folder):
    from benchmarks.rewrites import load

    only_cpu = {"JAX_PLATFORMS": "cpu"}
    results = {name: in_new_process(__name__, name, PATIENCE_SECONDS, only_cpu) for name in load("jax")}
    return comparison(results, ["JAX"])


if __name__ == "__main__":
    print_measurement(measure, BY_NAME[sys.argv[1]])

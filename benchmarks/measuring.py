"""What both suites measure of a program. The generators yield figures, which `isolated` collects."""

import copy
import itertools
import tempfile
import time

import numpy as np

import ndflow as nf
from benchmarks import loops
from benchmarks.checking import assert_close, outcome_of
from benchmarks.isolation import attempt, forget_peak, isolated, peak_megabytes
from benchmarks.reporting import (
    cell,
    column,
    failures,
    in_megabytes,
    in_seconds,
    median_and_worst,
    milliseconds,
)
from benchmarks.timing import in_turns, seconds_for, settle

#: How many times the trips the long first call makes.
LONG = 100
SIZES = {"full": "At their size", "large": "At ten times the work"}


class Data:
    """Sets of arguments. Each use gets its own copies of those that a call changes."""

    def __init__(self, program, size, count=2, steps=1):
        self._sets = [list(program.make_arguments(size, seed)) for seed in range(count)]
        self._written, self._turns = program.written, itertools.count()
        for each in self._sets if steps != 1 else ():
            each[program.steps_argument] = max(1, round(steps * each[program.steps_argument]))

    def of(self, seed):
        return [
            copy.deepcopy(x) if at in self._written or isinstance(x, np.random.Generator) else x
            for at, x in enumerate(self._sets[seed])
        ]

    def in_turn(self):
        """No call has the data of the call before it."""
        return self.of(next(self._turns) % len(self._sets))


def compile_seconds(function, data):
    """The first two calls less the same calls repeated. The second has new data, and may compile again."""
    settle()
    first, second, first_again, second_again = (
        seconds_for(function, *data.of(seed)) for seed in (0, 1, 0, 1)
    )
    return first - first_again + max(0, second - second_again)


def quickly(contenders):
    return in_turns(contenders, rounds=3, turn=0.02)


def on_device(arguments):
    import jax

    return jax.block_until_ready(
        [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    )


def _compiled(program):
    return nf.function(program.function, strict=program in loops.PROGRAMS)


def _first_call(program, size, steps=1):
    data = Data(program, size, steps=steps)
    forget_peak()
    before = peak_megabytes()
    yield {"first": compile_seconds(_compiled(program), data), "MB": peak_megabytes() - before}


def _against_peers(program, size, has_rewrites, with_jax):
    is_loop = program in loops.PROGRAMS
    # A branch predictor learns a few small sets of data by heart.
    data = Data(program, size, 2 if size == "large" else 16 if is_loop else 3)
    forget_peak()
    given, start = data.of(1), time.perf_counter()
    expected = outcome_of(program, program.function, given)
    yield {"Python": time.perf_counter() - start}
    contenders = {} if is_loop else {"NumPy": (program.function, data.in_turn)}

    def ndflow():
        # NumPy's peak held one outcome, and each later peak holds that one too.
        held = sum(np.asarray(x).nbytes for x in expected) / 2**20
        before, compiled = peak_megabytes(), _compiled(program)
        forget_peak()
        figures = {"first": compile_seconds(compiled, data), "MB": peak_megabytes() - held - before}
        assert_close(outcome_of(program, compiled, data.of(1)), expected, program.rtol)
        contenders["ndflow"] = (compiled, data.in_turn)
        yield figures | {"compiled": compiled.explain(*data.of(1)).compiled}

    def numba(who, function):
        found = outcome_of(program, function, data.of(1)) if is_loop else function(*data.of(1))
        assert_close(found, expected, program.rtol)
        contenders[who] = (function, data.in_turn)
        yield from ()

    def jax():
        from jax import block_until_ready

        from benchmarks.rewrites import load

        rewrite = load("jax")[program.name]
        assert_close(rewrite(*on_device(data.of(1))), expected, program.rtol)
        contenders["JAX"] = (lambda *x: block_until_ready(rewrite(*x)), lambda: on_device(data.in_turn()))
        yield from ()

    yield from attempt("ndflow", ndflow())
    if has_rewrites:
        from benchmarks.numba_peer import versions

        for who, function in versions(program).items():
            yield from attempt(who, numba(who, function))
        if with_jax:
            yield from attempt("JAX", jax())
    yield {"running": "timing"}
    seconds = quickly(contenders)
    if by_numba := [seconds[who] for who in seconds if who.startswith("Numba")]:
        seconds["better Numba"] = min(by_numba)
    yield seconds


def measure(program, options, has_rewrites=True):
    """A program's figures at each size."""
    name, limit, is_loop = program.name, options.limit, program in loops.PROGRAMS
    full, large = ("tiny", "tiny") if options.tiny else SIZES
    with tempfile.TemporaryDirectory() as cache:
        result = isolated(name, _against_peers(program, full, has_rewrites, not is_loop), limit, cache)
        further = {"warm": (_first_call(program, full), cache)}
        if is_loop:
            further["long"] = (_first_call(program, 0.1 if options.tiny else LONG), None)
        elif program.steps_argument is not None:
            further["long"] = (_first_call(program, full, LONG), None)
        for kind, (figures, folder) in further.items() if "first" in result else ():
            result |= {
                f"{kind} {k}": x for k, x in isolated(f"{name}, {kind}", figures, limit, folder).items()
            }
    figures = _against_peers(program, large, has_rewrites, with_jax=False)
    return {"full": result, "large": isolated(f"{name}, large", figures, limit)}


def chosen(programs, options):
    return [program for program in programs if not options.only or program.name in options.only]


def measure_all(programs, options, has_rewrites=lambda program: True):
    """The figures by size, and then by program."""
    results = {each.name: measure(each, options, has_rewrites(each)) for each in chosen(programs, options)}
    return {size: {name: each[size] for name, each in results.items()} for size in SIZES}


def cost_rows(results):
    """The rows of a summary on first calls and memory, with a cell for each size."""
    titles = {
        "first": "First call, empty cache, median",
        "warm first": "First call, warm cache, median",
        "long first": f"First call at {LONG} times the trips, median",
        "MB": "Peak memory above NumPy's, median",
        "long MB": f"Memory that the calls add at {LONG} times the trips, median",
    }
    return [
        [title, *[median_and_worst(column(results[size], key), show) for size in SIZES]]
        for key, title in titles.items()
        for show in [in_megabytes if key.endswith("MB") else in_seconds]
    ]


def cost_cells(result):
    return [cell(result, "{:.2f}".format, "first"), cell(result, round, "MB")]


def time_cell(result, who):
    return cell(result, milliseconds, who) or "fails"


def all_failures(results):
    return "\n".join(failures(results["full"]) + failures(results["large"], " at ten times the work"))

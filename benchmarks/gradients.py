"""Compiled gradients of both suites and of long loops, and `vmap` of loops whose trips differ by row."""

import math
from dataclasses import replace

import numpy as np

import ndflow as nf
from benchmarks import loops, programs
from benchmarks.checking import assert_close, assert_slope, gradient_of
from benchmarks.isolation import attempt, isolated, peak_megabytes
from benchmarks.loops.solvers import eccentric_anomaly
from benchmarks.measuring import Data, chosen, compile_seconds, on_device, quickly
from benchmarks.programs.catalogue import Catalogue
from benchmarks.reporting import (
    cell,
    column,
    failures,
    in_seconds,
    mean_and_least,
    median_and_worst,
    milliseconds,
    paragraphs,
    ratios,
    table,
    times,
)
from benchmarks.rewrites import is_rewritten, load
from benchmarks.timing import seconds_for

long_loops = Catalogue("long loops")


@long_loops.add_scaled(lambda rng, n: (rng.random(10_000), max(2, round(1000 * n))), differentiable="u")
def reaction_front(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) + 1e-5 * u[1:-1] * (1 - u[1:-1] ** 2)
    return u


@long_loops.add_scaled(lambda rng, n: (rng.random((2 + round(100 * n**0.5),) * 2),), differentiable="u")
def wavefront(u):
    u = u.copy()
    for i in range(1, len(u)):
        for j in range(1, len(u)):
            u[i, j] = np.tanh(u[i, j] + u[i - 1, j] * u[i, j - 1])
    return u


def cooling_time(temperature, emissivity):
    """When a radiating body reaches 1.1 times its surroundings' temperature, by Heun's adaptive steps."""
    t, h = 0.0, 1e-3
    while temperature > 1.1:
        first = emissivity * (1 - temperature**4)
        second = emissivity * (1 - (temperature + h * first) ** 4)
        error = h * abs(second - first) / 2
        if error <= 1e-4:
            t, temperature = t + h, temperature + h * (first + second) / 2
        h *= min(2.0, 0.9 * math.sqrt(1e-4 / (error + 1e-300)))
    return t


def newton_rows(mean, e):
    out = np.empty(len(mean))
    for i in range(len(mean)):
        out[i] = eccentric_anomaly(mean[i], e[i])
    return out


def cooling_rows(temperature, emissivity):
    out = np.empty(len(temperature))
    for i in range(len(temperature)):
        out[i] = cooling_time(temperature[i], emissivity[i])
    return out


#: A function of one row, a loop over rows, and the range of each argument.
BATCHES = {
    "Newton's method": (eccentric_anomaly, newton_rows, [(0, 6.28), (0, 0.95)]),
    "an adaptive integrator": (cooling_time, cooling_rows, [(1.5, 4), (0.1, 1)]),
}


def _by_jax(program, data, expected, contenders):
    import jax

    rewrite = load("jax")[program.name]

    def loss(*arguments):
        floats = [x for x in rewrite(*arguments) if jax.numpy.iscomplexobj(x) or x.dtype.kind == "f"]
        return sum(jax.numpy.sum(abs(x) ** 2) for x in floats)

    counts = [at for at, x in enumerate(data.of(0)) if type(x) is int]
    gradient = jax.jit(jax.grad(loss, program.differentiable), static_argnums=counts)
    found = jax.block_until_ready(gradient(*on_device(data.of(1))))
    for ours, theirs in zip(expected, map(np.asarray, found), strict=True):
        # A rewrite may read the zeros of a triangular matrix, which the program never does.
        assert_close([np.where(np.asarray(ours) == 0, 0, theirs)], [ours], max(1e-6, 10 * program.rtol))
    with_jax = (lambda *x: jax.block_until_ready(gradient(*x)), lambda: on_device(data.in_turn()))
    yield quickly({"JAX": with_jax, "beside JAX": contenders["gradient"]})


def _of_program(program, size):
    data, gradient = Data(program, size), nf.function(gradient_of(program))
    yield {"first": compile_seconds(gradient, data)}
    found = gradient(*data.of(1))
    assert_slope(program, found, lambda: data.of(1))
    forward = nf.function(program.function)
    compile_seconds(forward, data)
    contenders = {"program": (forward, data.in_turn), "gradient": (gradient, data.in_turn)}
    yield quickly(contenders) | {"compiled": gradient.explain(*data.of(1)).compiled}
    if program.steps_argument is not None:
        longer, again = Data(program, size, steps=10), nf.function(gradient_of(program))
        again(*longer.of(0))
        yield quickly({"few steps": contenders["gradient"], "more steps": (again, longer.in_turn)})
    # JAX has no gradient of a loop that runs until it converges.
    if is_rewritten(program) and program.name != "duct_flow":
        yield from attempt("JAX", _by_jax(program, data, found, contenders))


def _of_long_loop(program, scale):
    data, gradient = Data(program, scale), nf.function(gradient_of(program), strict=True)
    first, again = (seconds_for(gradient, *data.of(seed)) for seed in (0, 1))
    yield {"first": first - again, "MB": peak_megabytes()}
    forward = nf.function(program.function, strict=True)
    forward(*data.of(0))
    yield quickly({"program": (forward, data.in_turn), "gradient": (gradient, data.in_turn)})
    # Python would take too long, so the differences are those of the compiled program.
    assert_slope(replace(program, function=forward), gradient(*data.of(1)), lambda: data.of(1))


def _of_batch(function, loop, ranges, rows):
    from benchmarks.numba_peer import with_numba

    rng = np.random.default_rng(0)

    def arguments():
        return [rng.uniform(*each, rows) for each in ranges]

    contenders = {"ndflow": nf.function(nf.vmap(function), strict=True), "Numba": with_numba(loop)}
    for each in contenders.values():
        given = arguments()
        assert_close([each(*given)[:200]], [loop(*[x[:200] for x in given])], 1e-6)
    yield quickly({who: (each, arguments) for who, each in contenders.items()})


def _suites(options):
    suites = {"Array programs": programs.PROGRAMS, "Loops on data": loops.PROGRAMS}
    size = "tiny" if options.tiny else "full"
    results = {
        title: {
            each.name: isolated(f"{each.name}, gradient", _of_program(each, size), options.limit)
            for each in chosen(suite, options)
            if each.differentiable
        }
        for title, suite in suites.items()
    }
    summaries = {
        "Agree with finite differences": lambda x: f"{len(column(x, 'gradient'))} of {len(x)}",
        "Cost against the compiled program, median": lambda x: median_and_worst(
            ratios(x, "gradient", "program"), times
        ),
        "Speed against `jax.jit(jax.grad(...))`, geometric mean": lambda x: mean_and_least(
            ratios(x, "JAX", "beside JAX")
        ),
        "First call, empty cache, median": lambda x: median_and_worst(column(x, "first"), in_seconds),
        "Time at ten times the steps, median": lambda x: median_and_worst(
            ratios(x, "more steps", "few steps"), times
        ),
    }
    summary = [[title, *map(summarise, results.values())] for title, summarise in summaries.items()]
    header = [
        "Gradient, ms",
        "Cost against the program",
        "Speed against JAX",
        "At 10x steps",
        "First call, s",
    ]
    tables = [
        table([title, *header], list(map(_row, each, each.values()))) for title, each in results.items()
    ]
    failed = [line for each in results.values() for line in failures(each)]
    return [table(["Summary", *results], summary), *tables], failed


def _row(name, each):
    pairs = ("gradient", "program"), ("JAX", "beside JAX"), ("more steps", "few steps")
    return [
        f"`{name}`" + ("" if each.get("compiled", True) else " (uncompiled)"),
        cell(each, milliseconds, "gradient") or "fails",
        *[cell(each, times, *pair) for pair in pairs],
        cell(each, "{:.2f}".format, "first"),
    ]


def _long_loops(options):
    rows, results = [], {}
    for program in chosen(long_loops.programs, options):
        shorter = {}
        for scale in (1, 10, 100):
            scale *= 0.004 if options.tiny else 1
            given = program.make_arguments(scale, 0)
            work = f"{given[0].size:,} cells" if len(given) == 1 else f"{given[1]:,} steps on 10,000 points"
            title = f"{program.name}, {work}"
            results[title] = each = isolated(title, _of_long_loop(program, scale), 2 * options.limit)
            rows.append(
                [
                    f"`{program.name}`, {work}",
                    cell(each, milliseconds, "gradient") or "fails",
                    cell(each, times, "gradient", "program"),
                    cell(each | shorter, times, "gradient", "shorter"),
                    cell(each, "{:.2f}".format, "first"),
                    cell(each, round, "MB"),
                ]
            )
            shorter = {"shorter": each["gradient"]} if "gradient" in each else {}
    header = ["Long loops", "Gradient, ms", "Cost against the program", "Against a tenth of the work"]
    return table([*header, "First call, s", "Peak MB of the process"], rows), failures(results)


def _batches(options):
    rows = 20 if options.tiny else 10_000
    results = {
        title: isolated(f"vmap of {title}", _of_batch(*case, rows), options.limit)
        for title, case in BATCHES.items()
        if not options.only or "vmap" in options.only
    }
    lines = [
        [title, cell(each, milliseconds, "ndflow") or "fails", cell(each, times, "Numba", "ndflow")]
        for title, each in results.items()
    ]
    return table([f"`vmap` over {rows:,} rows", "ms", "Speed against a Numba loop"], lines), failures(results)


def run(folder, options):
    (summary, *tables), failed = _suites(options)
    others = [_long_loops(options), _batches(options)]
    failed += [line for _, lines in others for line in lines]
    return paragraphs(summary, *[text for text, _ in others], *tables, "\n".join(failed))

"""Sizes that change with each call, matrices far larger than the caches, and products beside NumPy's."""

import statistics
import tempfile
import time

import numpy as np

import ndflow as nf
from benchmarks.checking import assert_close
from benchmarks.generation import make_model, next_logits
from benchmarks.isolation import isolated
from benchmarks.measuring import quickly
from benchmarks.programs import layers
from benchmarks.reporting import cell, failures, milliseconds, paragraphs, table, times
from benchmarks.timing import seconds_for, settle


def log_likelihood(x):
    return np.sum(-0.5 * ((x - x.mean()) / x.std()) ** 2 - np.log1p(np.exp(-x)))


def smoothed(x):
    x = x.copy()
    for _ in range(10):
        x[1:-1] += 0.25 * (x[2:] - 2 * x[1:-1] + x[:-2])
    return x


#: Each with the shape of a row, and how many rows it adds from one size to the next.
RESIZED = {
    "log-likelihood": (log_likelihood, (), 100),
    "softmax": (layers.softmax, (128,), 1),
    "stencil": (smoothed, (), 100),
}

TWICE = {
    "(a @ x) @ a": lambda a, x, y: ((a @ x) @ a,),
    "a @ x, y @ a": lambda a, x, y: (a @ x, y @ a),
    "(a / a.sum(axis=1, keepdims=True)).max(axis=0)": lambda a, x, y: (
        (a / a.sum(axis=1, keepdims=True)).max(axis=0),
    ),
}


def _calls(function, row, counts):
    data, compiled = np.random.default_rng(0).standard_normal((max(counts) + 8, *row)), nf.function(function)
    given = [data[call % 8 :][:count] for call, count in enumerate(counts)]
    seconds = [seconds_for(compiled, x) for x in given]
    for x in given[:: len(given) // 5]:
        assert_close([compiled(x)], [function(x)], 1e-9)
    recordings = compiled.experimental_get_tracing_count()
    yield {"all": sum(seconds), "later": statistics.mean(seconds[10:]), "recordings": recordings}


def new_sizes(options):
    calls, rows, results = 20 if options.tiny else 1000, [], {}
    for title, (function, row, step) in RESIZED.items():
        counts = [int(step * n) for n in 100 + np.random.default_rng(0).permutation(calls)]
        one = isolated(
            f"{title}, one size", _calls(function, row, [sum(counts) // calls] * calls), options.limit
        )
        each = isolated(f"{title}, new sizes", _calls(function, row, counts), options.limit)
        results[title] = each = each | {f"one {key}": x for key, x in one.items()}
        costs = [cell(each, times, key, f"one {key}") for key in ("all", "later")]
        rows.append([title, cell(each, str, "recordings"), cell(each, milliseconds, "all"), *costs])
    header = ["Recordings", "ms, with compiling", "Time against one size", "The same after ten calls"]
    return table([f"{calls:,} calls, each with a new size", *header], rows), results


def _generation(tokens, width):
    model = make_model(np.random.default_rng(0), width)
    texts = [np.arange(8)]
    expected = []
    for _ in range(tokens):
        expected.append(next_logits(model, texts[-1]))
        texts.append(np.append(texts[-1], expected[-1].argmax()))
    compiled = nf.function(next_logits)
    for who, function in {"NumPy": next_logits, "ndflow": compiled}.items():
        settle()
        seconds = [seconds_for(function, model, text) for text in texts[:-1]]
        yield {who: sum(seconds), f"{who} first": sum(seconds[:2]), f"{who} later": sum(seconds[2:])}
    yield {"recordings": compiled.experimental_get_tracing_count()}
    assert_close([compiled(model, text) for text in texts[:-1]], expected, 1e-4)


def generation(options):
    tokens, results = 5 if options.tiny else 100, {}
    for width in (16,) if options.tiny else (64, 256):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty", "warm"):
                title = f"width {width}, {state} cache"
                results[title] = isolated(title, _generation(tokens, width), options.limit, cache)
    rows = [
        [title, cell(each, str, "recordings")]
        + [cell(each, milliseconds, key) for key in ("NumPy", "ndflow", "ndflow first")]
        + [cell(each, times, f"NumPy{part}", f"ndflow{part}") for part in ("", " later")]
        for title, each in results.items()
    ]
    header = [
        "Recordings",
        "NumPy, ms",
        "ndflow, ms",
        "Its first two calls, ms",
        "Speed",
        "Speed after those",
    ]
    return table([f"A transformer generates {tokens} tokens", *header], rows), results


def _used_twice(n):
    rng = np.random.default_rng(0)
    a, total = rng.random((n, n)), nf.function(lambda a: a.sum())

    def arguments():
        return a, *rng.random((2, n))

    total(a)
    for title, function in TWICE.items():
        compiled, given = nf.function(function), arguments()
        compiled(*arguments())
        assert_close(compiled(*given), function(*given), 1e-9)
        reads = {"product": lambda a, x, y: a @ x, "sum": lambda a, x, y: total(a)}
        contenders = reads | {"NumPy": function, "ndflow": compiled}
        seconds = quickly({who: (each, arguments) for who, each in contenders.items()})
        yield {title: seconds | {"read": min(seconds[who] for who in reads)}}


def used_twice(options):
    n = 64 if options.tiny else 10_000
    result = isolated("a matrix used twice", _used_twice(n), 2 * options.limit)
    rows = [
        [f"`{title}`", cell(each, times, "ndflow", "read"), cell(each, times, "NumPy", "ndflow")]
        for title in TWICE
        for each in [result.get(title, {})]
    ]
    header = [
        f"A matrix of {8 * n * n / 1e6:,.0f} MB used twice",
        "Time against one read",
        "Speed against NumPy",
    ]
    return table(header, rows), {"a matrix used twice": result}


def _products(n, window):
    def product(a, b):
        return a @ b

    (a, b), compiled = np.random.default_rng(0).random((2, n, n)), nf.function(product)
    assert_close([compiled(a, b), compiled(b, a)], [a @ b, b @ a], 1e-12)
    pairs = {"NumPy": (product, product), "alone": (compiled, compiled), "mixed": (product, compiled)}
    samples = {who: [] for who in pairs}
    for _ in range(3):
        for who, (first, second) in pairs.items():
            settle()
            end = time.perf_counter() + window
            while time.perf_counter() < end:
                samples[who].append((seconds_for(first, a, b), seconds_for(second, b, a)))
    yield {who: statistics.median(second for _, second in each) for who, each in samples.items()}
    yield {f"{who} pair": statistics.median(map(sum, each)) for who, each in samples.items()}


def products(options):
    results = {
        f"{n:,} rows": isolated(
            f"products of {n}", _products(n, 0.01 if options.tiny else 0.2), options.limit
        )
        for n in ((32,) if options.tiny else (256, 512, 1024))
    }
    pairs = ("NumPy", "alone"), ("NumPy", "mixed"), ("NumPy pair", "mixed pair")
    rows = [[title, *[cell(each, times, *pair) for pair in pairs]] for title, each in results.items()]
    header = ["Speed of a compiled `a @ b` against NumPy", "Alone", "In turns with NumPy's", "Both of a turn"]
    return table(header, rows), results


def run(folder, options):
    parts = [new_sizes, generation, used_twice, products]
    parts = [part(options) for part in parts if not options.only or part.__name__ in options.only]
    failed = [line for _, results in parts for line in failures(results)]
    return paragraphs(*[text for text, _ in parts], "\n".join(failed))

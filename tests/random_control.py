"""Seeded random programs whose loops, branches and slices depend on data, compiled and held to plain Python.

    python -m tests.random_control 0 500                        # failures by kind, with their shortest seeds
    python -m tests.random_control 0 500 --without lists nan    # or --only, to choose among the features
    python -m tests.random_control 17 --shrink                  # one seed's failure, cut down

`check(seed)` does one seed in this process. A seed names the same program only with the same features.
"""

import argparse
import ast
import collections
import functools
import linecache
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
import warnings
import zlib
from dataclasses import dataclass, replace
from random import Random

import numpy as np

import ndflow as nf
from ndflow.runtime._native import force_sharing
from tests.random_control_expressions import FEATURES
from tests.random_control_statements import module

CALLS = 4
MAX_LINES_RUN = 6000
SECONDS_ALLOWED = 60


def strictly(function):
    return nf.function(function, strict=True)


@dataclass(frozen=True)
class Program:
    """A module whose function `program(a, b, k, m, p, x)` returns a tuple. Only its last item is rounded."""

    seed: int
    source: str
    features: frozenset[str]
    length: int

    def function(self):
        filename = f"<random control {zlib.crc32(self.source.encode()):08x}>"
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(keepends=True), filename)
        namespace = {"__name__": "random_program"}
        exec(compile(self.source, filename, "exec"), namespace)
        return namespace["program"]

    def arguments(self, call):
        """New arguments for one of the calls. Their dtypes are the same in all."""
        fixed, rng = Random(self.seed), np.random.default_rng([self.seed, call])
        n, shape = self.length, (fixed.choice((3, 4, 20)), fixed.choice((3, 5, 16)))
        if "sizes" in self.features and call >= 2:
            n, shape = n + call, (shape[0] + 1, shape[1] + call)

        def dtype(*names):
            return fixed.choice(names if "dtypes" in self.features else names[:1])

        def floats(shape):
            values = rng.integers(-8, 9, shape) / 2
            if "nan" in self.features and call % 2:
                values.flat[rng.integers(values.size)] = np.nan
            return values.astype(dtype("float64", "float64", "float32"))

        buffer, b, m = floats(2 * n), floats(n), floats(shape)
        a = buffer[:n]
        if "aliases" in self.features:
            a = fixed.choice((a, a, buffer[::2]))
            overlapping = fixed.choice((a, a[::-1], buffer[1 : n + 1], buffer[1::2]))
            b = overlapping if call in fixed.choice(((0, 1, 2, 3), (2,), (0, 3))) else b
        k = rng.integers(0, min(n, 6), n).astype(dtype("int64", "int32", "int8", "uint8"))
        m = np.asarray(m, order=fixed.choice("CCF"))
        return a, b, k, m, int(rng.integers(0, 5)), float(rng.integers(-6, 7) / 2)

    def __str__(self):
        return f"# seed {self.seed}, with {' '.join(sorted(self.features))}\n{self.source}"


def outcome(function, arguments):
    """What the call returns, or the exception that it raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except Exception as error:
            return error


class Untamed(BaseException):
    """A program runs too long, or has numbers that an order of operations might round differently."""


def _is_exact(value):
    if isinstance(value, int | np.integer):
        return abs(int(value)) < 2**20
    if isinstance(value, float):
        return (abs(value) < 2**20 and value * 64 % 1 == 0) or not np.isfinite(value)
    if not isinstance(value, np.ndarray | np.float32) or value.dtype.kind != "f":
        return True
    largest, steps = (2**10, 8) if value.dtype == np.float32 else (2**20, 64)
    return value.size < 2000 and not np.any((abs(value) >= largest) | (value * steps % 1 > 0))


def tame_outcomes(program):
    """The outcome of each call in plain Python, or None if the program is no fair test."""
    function = program.function()

    def watch(frame, event, _):
        nonlocal lines_run
        if frame.f_code.co_filename != function.__code__.co_filename:
            return None
        lines_run += 1
        # Looking at every line would take most of the time, and a number that has grown stays so for a while.
        if lines_run % 8 == 0 or event == "return":
            values = (value for name, value in frame.f_locals.items() if name != "rough")
            if lines_run > MAX_LINES_RUN or not all(map(_is_exact, values)):
                raise Untamed
        return watch

    outcomes, previous = [], sys.gettrace()
    for call in range(CALLS):
        lines_run, arguments = 0, program.arguments(call)
        sys.settrace(watch)
        try:
            outcomes.append(outcome(function, arguments))
        except Untamed:
            return None
        finally:
            sys.settrace(previous)
    return outcomes


def generate(seed, allowed=FEATURES, most_lines=None):
    rng = Random(seed)
    share = rng.choice((0.1, 0.2, 0.3, 0.5))
    drawn = {name for name in FEATURES if rng.random() < share + 0.3 * (name in ("while", "exits", "slices"))}
    # When few are asked for, each is wanted.
    features = frozenset(allowed if len(allowed) <= 4 else drawn.intersection(allowed))
    length, risk = rng.choice((3, 4, 5, 7, 9, 17, 130, 300)), rng.choice((0, 0.03, 0.1, 0.3))
    while True:
        program = Program(seed, module(rng, features, risk, length, 1 if most_lines else 3), features, length)
        if most_lines and program.source.count("\n") > most_lines + 10 * len(
            features & {"helpers", "recursion"}
        ):
            continue
        outcomes = tame_outcomes(program)
        # One that raises on every call tests little, so most of those are passed over.
        if outcomes and (not all(isinstance(each, Exception) for each in outcomes) or rng.random() < 0.3):
            return program


def _difference(found, expected, tolerance=0):
    """How one value differs from Python's, if it does: in "type", "shape" or "value"."""
    if isinstance(found, nf.Array) and not isinstance(expected, tuple | list):
        found = found.numpy()
        if isinstance(expected, np.generic | np.ndarray) and type(found) is not type(expected):
            return "type"
    elif type(found) is not type(expected):
        return "type"
    if isinstance(expected, tuple | list):
        return (
            "shape"
            if len(found) != len(expected)
            else next(filter(None, map(_difference, found, expected)), None)
        )
    if expected is None:
        return None if found is None else "type"
    found, expected = np.asarray(found), np.asarray(expected)
    if found.dtype != expected.dtype:
        return "type"
    if found.shape != expected.shape:
        return "shape"
    tolerance *= 1000 if expected.dtype == np.float32 else 1
    return None if np.allclose(found, expected, tolerance, tolerance, equal_nan=True) else "value"


def _sharing(result, arguments):
    memory = result.numpy() if isinstance(result, nf.Array) else result
    return [isinstance(memory, np.ndarray) and np.shares_memory(memory, each) for each in arguments[:4]]


def _described(outcome):
    return (
        "".join(traceback.format_exception(outcome, limit=-6))
        if isinstance(outcome, Exception)
        else repr(outcome)
    )


def _disagreements(found, given, expected, reference):
    """Pairs of a kind of failure and its details, for one call's outcomes and its arguments afterwards."""
    if isinstance(found, Exception) or isinstance(expected, Exception):
        if type(found) is not type(expected):
            ours = f"{type(found).__name__}: {found}" if isinstance(found, Exception) else "no exception"
            # Names of places and numbers would make a kind of each failure.
            kind = re.sub(r"\(at [^)]*\)|<random control \w+>|\d+", "_", ours.splitlines()[0])[:160]
            if isinstance(expected, Exception) and not isinstance(found, nf.CompileError):
                kind = f"for Python's {type(expected).__name__}, {kind}"
            yield kind, f"Python: {_described(expected)}\nndflow: {_described(found)}"
    elif type(found) is not tuple or len(found) != len(expected):
        yield "wrong structure of the result", f"Python: {expected!r}\nndflow: {found!r}"
    else:
        for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            details = f"result {at}\nPython: {theirs!r}\nndflow: {ours!r}"
            if what := _difference(ours, theirs, 1e-6 if at == len(expected) - 1 else 0):
                yield f"wrong {what} of a result", details
            if _sharing(ours, given) != _sharing(theirs, reference):
                yield "a result shares other memory with the arguments", details
    when = "an exception" if isinstance(expected, Exception) else "a return"
    for name, ours, theirs in zip("abkm", given, reference, strict=False):
        # The whole buffer, to see a write that lands outside a view.
        ours, theirs = (each if each.base is None else each.base for each in (ours, theirs))
        if _difference(ours, theirs):
            yield (
                f"wrong argument after {when}",
                f"the memory of {name}\nPython: {theirs!r}\nndflow: {ours!r}",
            )


def failure(program, compiler=strictly):
    """The kind of the first disagreement with plain Python and a full report, or None."""
    plain, compiled = program.function(), compiler(program.function())
    # The first data comes again, since a first call may run while it is recorded.
    for number, call in enumerate([*range(CALLS), 0]):
        given, reference = program.arguments(call), program.arguments(call)
        found, expected = outcome(compiled, given), outcome(plain, reference)
        with np.printoptions(threshold=40, linewidth=110):
            for kind, details in _disagreements(found, given, expected, reference):
                inputs = zip("abkmpx", program.arguments(call), strict=True)
                listing = "\n".join(f"{name} = {value!r}" for name, value in inputs)
                return (
                    kind,
                    f"{program}\nCall {number}, on arguments({call}):\n{listing}\n\n{kind}\n{details}",
                )
    return None


def check(seed, compiler=strictly, allowed=FEATURES):
    if found := failure(generate(seed, allowed), compiler):
        raise AssertionError(found[1])


def failure_in_child(program, compiler=strictly):
    """As `failure`, with a crash or an endless loop as further kinds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(failure(program, compiler)))
    child.start()
    sender.close()
    try:
        if receiver.poll(SECONDS_ALLOWED):
            return receiver.recv()
        kind = f"no answer in {SECONDS_ALLOWED} s"
    except EOFError:
        child.join()
        kind = f"the process ended with status {child.exitcode}"
    finally:
        child.kill()
        child.join()
    return kind, f"{program}\n{kind}"


def _cuts(source):
    """Each source with a statement deleted or replaced by its body, or with one result fewer."""
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        is_result = isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple)
        owner, fields = (node.value, ["elts"]) if is_result else (node, ["body", "orelse"])
        for name in fields:
            items = getattr(owner, name, None)
            # The last result stays, as the one that may be rounded.
            for at in reversed(range(len(items) - is_result) if isinstance(items, list) else ()):
                item = items[at]
                if isinstance(item, ast.Import) or getattr(item, "name", "") == "program":
                    continue
                is_compound = isinstance(item, ast.If | ast.For | ast.While)
                for others in [[], *filter(None, [item.body, item.orelse] if is_compound else [])]:
                    rest = [*items[:at], *others, *items[at + 1 :]]
                    setattr(owner, name, rest or ([ast.Pass()] if name == "body" else []))
                    yield ast.unparse(tree) + "\n"
                setattr(owner, name, items)


def shrink(program, fails):
    """A program with as few statements as deleting finds, which `fails` in the same way."""

    def errors(program):
        """What it raises or returns, since a cut must not bring in an unbound name or drop the `return`."""
        return {type(each) for each in tame_outcomes(program) or [None]}

    kind, allowed = fails(program)[0], errors(program) | {tuple}
    tried, position = {program.source}, 0
    while untried := [cut for cut in _cuts(program.source) if cut not in tried]:
        # Go on from the same place, since most of the cuts before it have just failed.
        position %= len(untried)
        smaller = replace(program, source=untried[position])
        tried.add(smaller.source)
        try:
            is_fair = errors(smaller) <= allowed
        except SyntaxError:
            continue
        if is_fair and (found := fails(smaller)) and found[0] == kind:
            program = smaller
    return program


def summary(seeds, make, fails):
    by_kind = collections.defaultdict(list)
    for seed in seeds:
        program = make(seed)
        if found := fails(program):
            by_kind[found[0]].append((len(program.source), seed))
    lines = [f"{len(seeds) - sum(map(len, by_kind.values()))} of {len(seeds)} agree with Python"]
    for kind, failed in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        lines.append(
            f"{len(failed):5}  {kind}\n       seeds {' '.join(str(s) for _, s in sorted(failed)[:6])}"
        )
    return "\n".join(lines), bool(by_kind)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int, nargs="?", help="without it, the report on the seed `start`")
    parser.add_argument("--shrink", action="store_true", help="cut that seed's program down first")
    parser.add_argument("--only", nargs="*", choices=FEATURES, default=FEATURES, metavar="feature")
    parser.add_argument(
        "--without", nargs="+", choices=FEATURES, default=(), help=" ".join(FEATURES), metavar="feature"
    )
    parser.add_argument(
        "--jit", action="store_true", help="use nf.jit, whose results have Python's own types"
    )
    parser.add_argument("--lenient", action="store_true", help="let what does not compile run in Python")
    parser.add_argument("--lines", type=int, help="keep programs to about so many lines, which is faster")
    parser.add_argument("--no-fork", action="store_true", help="faster still, but a crash ends the run")
    parser.add_argument("--threads", action="store_true", help="use threads for work of any size")
    options = parser.parse_args()
    force_sharing(options.threads)
    allowed = [name for name in options.only if name not in options.without]
    compiler = functools.partial(nf.jit if options.jit else nf.function, strict=not options.lenient)
    make = functools.partial(generate, allowed=allowed, most_lines=options.lines)
    fails = functools.partial(failure if options.no_fork else failure_in_child, compiler=compiler)
    # Load the compiler once, for all the children.
    compiler(lambda x: x + 1).explain(np.ones(2))
    if options.stop is not None:
        text, has_failed = summary(range(options.start, options.stop), make, fails)
    else:
        program = make(options.start)
        if has_failed := (found := fails(program)) is not None:
            text = (fails(shrink(program, fails)) if options.shrink else found)[1]
        else:
            text = f"{program}\nagrees with Python"
    print(text)
    return has_failed


if __name__ == "__main__":
    # Thousands of kernels that are used once would crowd out the user's own.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NDFLOW_CACHE_DIR"] = cache
        sys.exit(main())

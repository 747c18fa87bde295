"""CPython's own tests of the types and modules that ndflow models, compiled and compared with Python.

Each test is used twice. As a *function* it is compiled whole, with assertions that record their operands.
Then each *expression* that it asserts on is compiled, with its numbers and variables as run-time inputs.
"""

import argparse
import builtins
import collections
import contextlib
import functools
import gc
import importlib
import itertools
import linecache
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
import unittest
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ndflow as nf
from conformance.cpython_assertions import RecordingAssertions
from conformance.cpython_expressions import HOOK_NAME, RewritingFinder
from ndflow._jit.check_jit import list_compiled_runs
from ndflow._jit.checking.automatic import run_python
from ndflow._jit.checking.comparison import iterate_differences
from ndflow._jit.checking.copying import copy_arguments
from ndflow._jit.checking.runs import Execution, take_snapshot
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.ast.source import get_definition
from ndflow.ir.checked_builder import Unsupported

MODULES = """
    bool int long float complex pow unary binop compare richcmp augassign index numeric_tower math cmath
    builtin range slice enumerate iter sort operator functools heapq bisect list tuple dict dictviews set
    deque defaultdict ordered_dict collections listcomps dictcomps setcomps contains itertools class descr
    super property dataclasses enum isinstance scope keywordonlyarg positional_only_arg named_expressions
    patma with exceptions exception_variations raise generators yield_from
""".split()  # noqa: SIM905
#: An expression in a loop is checked for so many iterations.
MAX_CHECKS_PER_EXPRESSION = 4
MAX_DIFFERENCES_PER_RUN = 4


@dataclass
class Report:
    """Of one test. `counts` has the number of calls "checked", and of those that were "compiled"."""

    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    #: Each with the first expression that showed it.
    differences: dict[str, str] = field(default_factory=dict)


def compare_call(compiled: Any, values: tuple[Any, ...], report: Report, label: str = "") -> None:
    """As `check_jit`, but a call is skipped if two runs in Python differ, as they do if it prints an `id`."""
    function, arguments, expected = compiled.python_function, Arguments(values, None), []
    try:
        copies = [copy_arguments(function, arguments) for _ in range(2)]
    except Exception:
        return
    for copied in copies:
        expected.append(run_python(compiled, copied, take_snapshot(function, copied)))
        expected[-1].before.restore()
    if any(iterate_differences(*expected, True, None)):
        return
    runs = list_compiled_runs(compiled, arguments)
    report.counts.update(checked=1, compiled=int(runs[0].executions.get(compiled) is Execution.COMPILED))
    rerun = functools.partial(run_python, compiled, copies[1], expected[1].before)
    for actual in runs:
        differences = iterate_differences(actual, expected[1], True, rerun)
        for difference in itertools.islice(differences, MAX_DIFFERENCES_PER_RUN):
            report.differences.setdefault(str(difference), label)
    expected[1].before.restore()


def check_function(test: Any, report: Report) -> None:
    cls = type(test)
    if not test.run(unittest.TestResult()).wasSuccessful():
        return
    recording = type(cls.__name__, (RecordingAssertions, cls), {"__module__": cls.__module__})
    instance = recording(test._testMethodName)
    instance.setUp()
    instance.observed = []
    method = getattr(instance, test._testMethodName)
    if hasattr(method, "__func__") and not getattr(method, "__unittest_skip__", False):
        compare_call(nf.jit(method.__func__), (instance,), report)


def check_expressions(test: Any, report: Report) -> None:
    counts = collections.Counter[Any]()

    def check_expression(function: Any, get_operands: Callable[[], tuple[Any, ...]]) -> None:
        code = function.__code__
        counts[code] += 1
        if counts[code] > MAX_CHECKS_PER_EXPRESSION:
            return
        # The expression may call a function that has assertions of its own.
        setattr(builtins, HOOK_NAME, skip_expression)
        with contextlib.suppress(NameError, ValueError):
            operands, compiled = get_operands(), nf.jit(function)
            line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
            label = f"{line.removeprefix(HOOK_NAME)[:200]}: "
            # An int is a constant until it has varied.
            for offset in (1, 2) if int in map(type, operands) else ():
                varied = tuple([x + offset if type(x) is int else x for x in operands])
                compare_call(compiled, varied, report, f"with each int increased by {offset}, {label}")
            compare_call(compiled, operands, report, label)
        setattr(builtins, HOOK_NAME, check_expression)

    setattr(builtins, HOOK_NAME, check_expression)
    test.run(unittest.TestResult())


def skip_expression(function: Any, get_operands: Any) -> None:
    pass


def run_in_child(function: Callable[[], Any], timeout: float | None = None) -> Any:
    """The result of `function` in a forked process, so that a crash or a changed state stays there."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(function()))
    process.start()
    writer.close()
    try:
        if not reader.poll(timeout):
            raise TimeoutError
        return reader.recv()
    except EOFError:
        process.join()
        raise ChildProcessError(f"the process exited with status {process.exitcode}") from None
    finally:
        process.kill()
        process.join()


def run_test(check: Callable[[Any, Report], None], test: Any) -> Report:
    report = Report()
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:
        try:
            type(test).setUpClass()
            check(test, report)
        except unittest.SkipTest:
            pass
        except BaseException:
            report.differences[f"the check failed: {traceback.format_exc(limit=-2)}"] = ""
    return report


def iterate_tests(suite: Any) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from iterate_tests(item) if isinstance(item, unittest.TestSuite) else [item]


def run_module(name: str, level: str, options: argparse.Namespace) -> collections.Counter[str]:
    """Prints each difference, and returns the counts."""
    setattr(builtins, HOOK_NAME, skip_expression)
    if level == "expressions":
        sys.meta_path.insert(0, RewritingFinder())
    totals = collections.Counter[str]()
    try:
        module = importlib.import_module(f"test.test_{name}")
    except (ImportError, unittest.SkipTest) as error:
        print(f"test_{name} is skipped: {error}")
        return totals
    for test in iterate_tests(unittest.defaultTestLoader.loadTestsFromModule(module)):
        is_sampled = random.Random(f"{options.seed} {test.id()}").random() < options.sample
        if not is_sampled or options.match not in test.id() or type(test).__module__ == "doctest":
            continue
        # The children inherit the parsed source.
        with contextlib.suppress(AttributeError, Unsupported):
            method = getattr(test, test._testMethodName)
            get_definition(method.__code__, method.__globals__)
        try:
            report = run_in_child(functools.partial(run_test, LEVELS[level], test), options.timeout)
        except TimeoutError:
            totals["timeouts"] += 1
            continue
        except ChildProcessError as error:
            report = Report(differences={str(error): ""})
        for difference, label in report.differences.items():
            print(f"DIFFERENCE {test.id()}: {label}{difference}", flush=True)
        totals.update({f"calls {key}": count for key, count in report.counts.items()})
        totals.update({f"tests {key}": count > 0 for key, count in report.counts.items()})
        totals.update({"tests": 1, "tests that differ": int(bool(report.differences))})
    return totals


LEVELS = {"functions": check_function, "expressions": check_expressions}


def format_counts(counts: collections.Counter[str]) -> str:
    keys = ("tests", "tests checked", "tests compiled", "calls checked", "calls compiled", "timeouts")
    return ", ".join(f"{counts[key]:d} {key}" for key in (*keys, "tests that differ"))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance cpython", description=__doc__)
    parser.add_argument("path", type=Path, help="a checkout of this version, or its standard library")
    parser.add_argument("--modules", nargs="+", default=MODULES, help="such as `math` for test_math.py")
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=list(LEVELS))
    parser.add_argument("--match", default="", help="run only the tests whose id contains this")
    parser.add_argument("--sample", type=float, default=1.0, help="the fraction of the tests to run")
    parser.add_argument("--seed", type=int, default=0, help="selects the sample")
    parser.add_argument("--timeout", type=float, default=60.0, help="in seconds, for each test")
    options = parser.parse_args(arguments)
    candidates = [options.path.resolve() / part for part in ("Lib/test", "test", "")]
    directory = next((x for x in candidates if (x / "support").is_dir() and x.name == "test"), None)
    if directory is None or not any((directory / f"test_{name}.py").exists() for name in options.modules):
        parser.error(f"{options.path} does not hold CPython's tests")
    # Only the tests come from the checkout. The standard library stays this interpreter's.
    sys.modules["test"] = package = type(sys)("test")
    package.__path__ = [str(directory)]
    warnings.simplefilter("ignore")
    # Each child would otherwise import the compiler.
    nf.check_jit(lambda x: max(x, 1.0) * 2, 2.0)
    gc.freeze()
    difference_count = 0
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        for level in options.levels:
            totals = collections.Counter[str]()
            for name in options.modules:
                counts = run_in_child(functools.partial(run_module, name, level, options))
                print(f"{level} of test_{name}: {format_counts(counts)}", flush=True)
                totals += counts
            print(f"{level} in all: {format_counts(totals)}", flush=True)
            difference_count += totals["tests that differ"]
    return int(difference_count > 0)

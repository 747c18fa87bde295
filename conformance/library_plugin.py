"""A pytest plugin that runs a library's own tests with its public functions under `nf.jit`.

With `NDFLOW_CHECK_JIT=1` each compiled call is compared with Python. A test that fails is run again under
`disable_jit`, and counts as a difference only if it passes there.
"""

import collections
import contextlib
import functools
import importlib
import math
import pkgutil
import random
import sys
import time
import warnings
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

import ndflow as nf
from ndflow._jit.checking.automatic import check_counts, is_enabled
from ndflow._jit.dispatcher import Dispatcher

compiled_functions: dict[FunctionType, Any] = {}
test_counts = collections.Counter[str]()
differences: list[str] = []
start_time = time.monotonic()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--jit-package", required=True, help="the package or subpackage whose functions to compile"
    )
    parser.addoption("--jit-sample", type=float, default=1.0, help="the fraction of the tests to run")
    parser.addoption("--jit-seed", type=int, default=0, help="selects the sample")
    parser.addoption("--jit-time-limit", type=float, default=math.inf, help="in seconds")


def is_public(module_name: str) -> bool:
    return not any(x.startswith(("_", "test", "conftest")) for x in module_name.split("."))


def iterate_public_modules(package_name: str) -> Iterator[Any]:
    yield (package := importlib.import_module(package_name))
    for found in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package_name}."):
        if is_public(found.name) and not found.name.endswith(("examples", "sandbox")):
            # A module may need an optional dependency.
            with contextlib.suppress(ImportError):
                yield from iterate_public_modules(found.name)


def compile_public_functions(package_name: str) -> None:
    library = package_name.partition(".")[0]
    nf.adopt(library)
    for module in list(iterate_public_modules(package_name)):
        for name in getattr(module, "__all__", None) or dir(module):
            function = None if name.startswith("_") else getattr(module, name, None)
            is_own = type(function) is FunctionType and f"{function.__module__}.".startswith(
                f"{package_name}."
            )
            if is_own and name != "test" and function not in compiled_functions:
                compiled = compiled_functions[function] = nf.jit(function)
                vars(compiled).update(vars(function) | vars(compiled))
    # A private module defines a function, and tests import it from there too.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == library:
            functions = {key: x for key, x in vars(module).items() if type(x) is FunctionType}
            vars(module).update({key: compiled_functions.get(x, x) for key, x in functions.items()})


def pytest_configure(config: pytest.Config) -> None:
    if not is_enabled():
        raise pytest.UsageError("conformance.library_plugin needs NDFLOW_CHECK_JIT=1")
    # Tests count warnings or make them errors, and a fallback is no difference.
    patch = pytest.MonkeyPatch()
    patch.setattr(Dispatcher, "_warn_fallback", lambda self, reason: None)
    config.add_cleanup(patch.undo)
    with warnings.catch_warnings(action="ignore"):
        compile_public_functions(config.getoption("--jit-package"))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    seed, fraction = config.getoption("--jit-seed"), config.getoption("--jit-sample")
    items[:] = [item for item in items if random.Random(f"{seed} {item.nodeid}").random() < fraction]


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    if time.monotonic() - start_time > item.config.getoption("--jit-time-limit"):
        test_counts["not run"] += 1
        return True
    run = functools.partial(runtestprotocol, item, log=False, nextitem=nextitem)
    reports = run()
    outcome = "skipped" if any(report.skipped for report in reports) else "passed"
    if failure := next((report for report in reports if report.failed), None):
        with nf.disable_jit():
            outcome = "failed in Python too" if any(report.failed for report in run()) else "differed"
    if failure and outcome == "differed":
        differences.append(item.nodeid)
        terminal: Any = item.config.pluginmanager.get_plugin("terminalreporter")
        terminal.write_line(f"DIFFERENCE {item.nodeid}\n{failure.longreprtext}")
        terminal.flush()
    test_counts[outcome] += 1
    return True


def pytest_sessionfinish(session: pytest.Session) -> None:
    if differences:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any) -> None:
    called = [x for x in compiled_functions.values() if x.experimental_get_tracing_count()]
    checked = [x for x in called if check_counts[f"{x.__module__}.{x.__qualname__}"]]
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in sorted(test_counts.items()))
    terminalreporter.write_line(f"{test_counts.total()} tests: {outcomes}")
    terminalreporter.write_line(
        f"{len(compiled_functions)} functions, {len(called)} called, {len(checked)} compiled whole; "
        f"{check_counts.total()} calls compared, those of compiled parts included"
    )

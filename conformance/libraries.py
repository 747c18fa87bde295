"""Runs the test suites of installed libraries with their public functions compiled, and checks each call.

The wheels of statsmodels and astropy hold their tests. For scikit-image and pvlib, give the directory of the
tests in a checkout of the installed version, as in `pvlib=../pvlib-python/tests`.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DEFAULT_SUITES = ["statsmodels", "astropy"]


def run_suite(suite: str, pytest_arguments: list[str]) -> int:
    package, _, tests = suite.partition("=")
    if importlib.util.find_spec(package.partition(".")[0]) is None:
        print(f"{package} is not installed")
        return 1
    paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"NDFLOW_CHECK_JIT": "1", "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-m", "pytest", "-p", "conformance.library_plugin", "-p", "no:cacheprovider"]
    command += ["-q", "--tb=short", "--disable-warnings", "--continue-on-collection-errors"]
    command += [f"--jit-package={package}", *pytest_arguments]
    command += [str(Path(tests).resolve())] if tests else ["--pyargs", package]
    print(f"{package}:", flush=True)
    with tempfile.TemporaryDirectory() as working_directory:
        return subprocess.run(command, env=environment, cwd=working_directory).returncode


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance libraries", description=__doc__)
    parser.add_argument("suites", nargs="*", default=DEFAULT_SUITES, help="each is PACKAGE or PACKAGE=TESTS")
    parser.add_argument("--match", default="", help="an expression for pytest's -k")
    parser.add_argument("--sample", type=float, default=1.0, help="the fraction of the tests to run")
    parser.add_argument("--seed", type=int, default=0, help="selects the sample")
    parser.add_argument("--time-limit", default="inf", help="start no test of a suite after so many seconds")
    options = parser.parse_args(arguments)
    pytest_arguments = [f"--jit-sample={options.sample}", f"--jit-seed={options.seed}", "-k", options.match]
    pytest_arguments.append(f"--jit-time-limit={options.time_limit}")
    statuses = [run_suite(suite, pytest_arguments) for suite in options.suites]
    return int(any(statuses))

"""Replays the calls of NumPy's and SciPy's own tests through `nf.jit`, and reports each difference.

The tests come from the installed wheels. They run once, with no network, and the arguments of their calls
are cached outside the repository. Each call is then compiled by both front ends, with its arguments as
run-time inputs. A fallback to Python is no difference.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import itertools
import json
import os
import pickle
import pkgutil
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from numpy.lib.stride_tricks import as_strided

import ndflow as nf
from conformance.numpy_calls_recorder import NAMES_VARIABLE, OUTPUT_VARIABLE
from conformance.numpy_calls_replay import Call, replay_call
from ndflow._jit.policy import FrontEnd
from ndflow.numpy.inspection import NEED_REAL_ARRAYS

_MODULES_BY_PACKAGE = {
    "numpy.lib": """function_base shape_base twodim_base arraysetops arraypad index_tricks nanfunctions
        histograms polynomial type_check ufunclike stride_tricks packbits""",
    "numpy._core": "numeric shape_base function_base einsum umath ufunc item_selection multiarray",
    "numpy.linalg": "linalg",
    "numpy.fft": "pocketfft helper",
    "numpy.random": "randomstate",
    "scipy.special": "logsumexp logit basic",
    "scipy.linalg": "basic decomp_cholesky special_matrices matfuncs",
    "scipy.spatial": "distance",
    "scipy.ndimage": "filters",
    "scipy.signal": "spectral",
}
TEST_MODULES = [
    f"{package}.tests.test_{name}" for package, names in _MODULES_BY_PACKAGE.items() for name in names.split()
]
COLLECTION_TIMEOUT = 600


def list_function_names(library: str) -> list[str]:
    """The qualified names of the functions of `library` that ndflow implements."""
    names = [f"{library}.{name}" for name, kind in nf.coverage(library).items() if kind == "native"]
    functions = {name: pkgutil.resolve_name(name) for name in names}
    # A replay of these would change a setting of this process, or use addresses that pickling loses.
    excluded = set(map(id, (*NEED_REAL_ARRAYS, as_strided)))
    return [
        name
        for name, function in functions.items()
        if callable(function) and not isinstance(function, type) and id(function) not in excluded
    ]


def collect_calls(module: str, cache_directory: Path) -> list[Call]:
    """The calls that the test module `module` makes. It is run only if they are not cached."""
    library = module.partition(".")[0]
    cache_path = cache_directory / f"{module}-{importlib.metadata.version(library)}.pickle"
    if not cache_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory) as directory:
            output_path = Path(directory, "calls.pickle")
            environment = os.environ | {
                NAMES_VARIABLE: json.dumps(list_function_names(library)),
                OUTPUT_VARIABLE: str(output_path),
                "PYTHONPATH": str(Path(__file__).parent.parent),
                "PYTHONDONTWRITEBYTECODE": "1",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            }
            command = ["unshare", "-r", "-n", sys.executable, "-m", "pytest", "--pyargs", module, "-q"]
            command += [
                "-c",
                os.devnull,
                "--rootdir",
                directory,
                "-m",
                "not slow",
                "--assert=plain",
                "--tb=no",
            ]
            command += ["-p", "no:cacheprovider", "-p", "conformance.numpy_calls_recorder"]
            process = subprocess.run(
                command,
                cwd=directory,
                env=environment,
                capture_output=True,
                text=True,
                timeout=COLLECTION_TIMEOUT,
            )
            if not output_path.exists():
                raise RuntimeError(f"no test of {module} ran:\n{process.stdout[-2000:]}{process.stderr}")
            output_path.replace(cache_path)
    return [Call(*fields) for fields in pickle.loads(cache_path.read_bytes())]


def sample_calls(calls: list[Call], sample_size: int | None, seed: int) -> list[Call]:
    """Up to `sample_size` distinct calls, taken from each function in round-robin order."""
    shuffled, calls_by_function = sorted(set(calls)), defaultdict(list)
    random.Random(seed).shuffle(shuffled)
    for call in shuffled:
        calls_by_function[call.name].append(call)
    rounds = itertools.zip_longest(*calls_by_function.values())
    return [call for calls_of_round in rounds for call in calls_of_round if call is not None][:sample_size]


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(prog="python -m conformance.numpy_calls", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample-size", type=int, help="the number of calls to replay (default: all)")
    parser.add_argument("--modules", nargs="+", default=[""], help="substrings of test module names")
    parser.add_argument("--functions", nargs="+", help="qualified function names, such as numpy.interp")
    parser.add_argument("--cache-directory", type=Path, default=cache_home / "ndflow-conformance")
    options = parser.parse_args(arguments)
    options.modules = [name for name in TEST_MODULES if any(part in name for part in options.modules)]
    if not options.modules:
        parser.error(f"--modules matches none of {', '.join(TEST_MODULES)}")
    return options


def main(arguments: list[str]) -> int:
    """Returns the exit status: 1 if any call differs, and else 0."""
    options = parse_arguments(arguments)
    calls = [
        call for name in options.modules for call in collect_calls(name, options.cache_directory.resolve())
    ]
    calls = [call for call in calls if options.functions is None or call.name in options.functions]
    sample = sample_calls(calls, options.sample_size, options.seed)
    compiled_counts, difference_count = Counter[FrontEnd](), 0
    for call in sample:
        for front_end in FrontEnd:
            is_compiled, difference = replay_call(call, front_end)
            compiled_counts[front_end] += is_compiled
            if difference is not None:
                difference_count += 1
                print(f"DIFFERENCE ({front_end.value}) {call.describe()}\n    {difference}", flush=True)
    function_count = len({call.name for call in sample})
    print(f"collected: {len(set(calls))} calls from {len(options.modules)} test modules")
    print(f"replayed: {len(sample)} calls of {function_count} functions")
    for front_end in FrontEnd:
        print(f"compiled ({front_end.value}): {compiled_counts[front_end]}")
    print(f"differences: {difference_count}")
    return int(difference_count > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""python -m benchmarks.gpu [--on-cpu]

Checks ndflow's JAX back end on a GPU, and times both suites' array programs there beside rewrites in JAX and
beside CuPy, if that is installed. It takes under ten minutes. `--on-cpu` rehearses it with XLA's CPU.
"""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path
from types import FunctionType

import numpy as np

from benchmarks import xla
from benchmarks.checking import assert_close
from benchmarks.rewrites import load
from benchmarks.timing import in_turns

ROOT = Path(__file__).parent.parent
TESTS_SECONDS, ALL_SECONDS, PROGRAM_SECONDS = 180, 570, 40
FIND_GPU = "import jax; print(jax.devices('gpu')[0].device_kind)"


def with_cupy(program, arguments, expected):
    """The same source with CuPy for NumPy, as a contender; None if CuPy cannot run it."""
    import cupy

    source = program.function.__globals__
    names = source | {"np": cupy}
    for name, value in source.items():
        if isinstance(value, FunctionType) and value.__globals__ is source:
            names[name] = FunctionType(value.__code__, names, name, value.__defaults__, value.__closure__)

    def call(*given):
        outcome = program.outcome(names[program.name](*given), given)
        cupy.cuda.Device().synchronize()
        return outcome

    def prepare():
        return [cupy.array(x) if isinstance(x, np.ndarray) else x for x in arguments]

    try:
        assert_close(list(map(cupy.asnumpy, call(*prepare()))), expected, program.rtol)
    except Exception:
        return None
    return call, prepare


def measure(program):
    arguments, expected = program.make_arguments(xla.SIZE, 1), xla.expected_of(program)
    contenders, notes = xla.contenders_in_jax(program, arguments, expected)
    if importlib.util.find_spec("cupy") and (cupy := with_cupy(program, arguments, expected)):
        contenders["CuPy"] = cupy
    return in_turns(contenders, rounds=2, turn=0.05, settling=0) | notes


def run_tests(environment):
    """Whether every primitive and the random programs give the host's answers on the default device."""
    files = [
        f"tests/jax/test_{name}.py" for name in ("every_primitive", "random_programs", "wrap", "control_flow")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", *files]
    try:
        return not subprocess.run(
            command, cwd=ROOT, env=os.environ | environment, timeout=TESTS_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"The tests were not done in {TESTS_SECONDS} s.")
        return False


def main(on_cpu):
    deadline = time.monotonic() + ALL_SECONDS
    # JAX would otherwise take most of the memory, and leave CuPy none.
    environment = {"JAX_PLATFORMS": "cpu"} if on_cpu else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if on_cpu:
        print("A rehearsal on XLA's CPU. These are not a GPU's results.", flush=True)
    else:
        found = subprocess.run([sys.executable, "-c", FIND_GPU], capture_output=True, text=True)
        if found.returncode:
            return "JAX finds no GPU here, so nothing was checked or timed. Is its GPU build installed?"
        print(f"On {found.stdout.strip()}.", flush=True)
    passed, results, rewritten = run_tests(environment), {}, set(load("jax"))
    # Those that have a rewrite come first, in case time runs out.
    for name in sorted(xla.BY_NAME, key=lambda name: name not in rewritten):
        patience = min(PROGRAM_SECONDS, deadline - time.monotonic())
        if patience < 5:
            results[name] = {"failure": "not run: out of time"}
        else:
            results[name] = xla.in_new_process("benchmarks.gpu", name, patience, environment)
    print(xla.comparison(results, ["JAX", "CuPy"]))
    is_wrong = any(each.get("failure") == "WRONG ANSWER" for each in results.values())
    return "Some checks failed." if is_wrong or not passed else None


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["--on-cpu"]):
        sys.exit(main(on_cpu=bool(sys.argv[1:])))
    if sys.argv[1] not in xla.BY_NAME:
        sys.exit(__doc__)
    xla.print_measurement(measure, xla.BY_NAME[sys.argv[1]])

"""`check_jit` and `NDFLOW_CHECK_JIT` accept correct compiled code, and name the fault in incorrect code."""

import contextlib
import dataclasses
import io
import logging
import os
import random
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import ndflow as nf
from ndflow._jit.checking.automatic import check_counts, set_checking
from ndflow._jit.checking.copying import copy_arguments
from ndflow._jit.policy import FrontEnd, force_front_end
from ndflow._jit.structured import StructuredExecutable
from ndflow._jit.traced import TracedExecutable
from ndflow.frontend.arguments import Arguments

HISTORY = []
STEP_COUNT = 0
SHARED_BUFFER = np.zeros(4)


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    time: float = 0.0

    def advance(self, dt):
        self.position += dt
        self.time += dt
        return self.position.sum()

    compiled_advance = nf.jit(advance)


def simulate(x, rng):
    print("mean", x.mean())
    x[1:] += rng.normal(size=len(x) - 1) + np.random.rand()
    return {"view": x[::2], "stats": (x.sum(), float(x[0]), [x * 2])}


def count_steps(x):
    global STEP_COUNT
    STEP_COUNT += 1
    HISTORY.append(x.sum())
    return x * STEP_COUNT


def halve_until_small(x):
    while x[0] > 1.0:
        x[0] /= 2
    return x[0]


@pytest.fixture(autouse=True)
def ignore_earlier_threads(monkeypatch):
    """Other tests leave idle threads, such as joblib's, beside which a call that writes is not checked."""
    earlier = set(threading.enumerate())
    monkeypatch.setattr(threading, "active_count", lambda: 1 + len(set(threading.enumerate()) - earlier))


@pytest.fixture
def inject_fault(monkeypatch):
    """Passes the result and the guards' values of each compiled run, but of no trace, through `fault`."""

    def inject(fault):
        for cls in (TracedExecutable, StructuredExecutable):

            def run(self, registers, outcome=None, original=cls.run):
                return fault(original(self, registers, outcome), registers)

            monkeypatch.setattr(cls, "run", run)

    return inject


def check_automatically(f, *args):
    with set_checking(True):
        return nf.jit(f)(*args)


CHECKERS = pytest.mark.parametrize("check", [nf.check_jit, check_automatically])


@pytest.mark.parametrize("decorate", [lambda f: f, nf.jit, nf.function])
def test_correct_call_passes_and_changes_nothing(decorate, capsys):
    x, rng = np.arange(5.0), np.random.default_rng(1)
    np.random.seed(3)
    assert nf.check_jit(decorate(simulate), x, rng=rng) is None
    assert x.tolist() == [0, 1, 2, 3, 4]
    assert rng.normal() == np.random.default_rng(1).normal()
    assert np.random.rand() == np.random.RandomState(3).rand()
    assert capsys.readouterr().out == ""


def test_global_variables_are_restored():
    before = STEP_COUNT, list(HISTORY)
    nf.check_jit(count_steps, np.ones(3))
    assert before == (STEP_COUNT, HISTORY)


@pytest.mark.parametrize("name", ["advance", "compiled_advance"])
def test_bound_method_runs_on_copy_of_instance(name):
    particle = Particle(np.zeros(3))
    nf.check_jit(getattr(particle, name), 0.5)
    assert (particle.time, particle.position.sum()) == (0, 0)


def test_transformed_functions_and_variables_pass():
    weights = nf.Variable(np.ones(3))

    def update(x):
        weights.assign_sub(0.1 * nf.grad(lambda w: (w * x).sum() ** 2)(weights))
        return weights * 1

    nf.check_jit(nf.function(update), nf.constant([1.0, 2.0, 3.0]))
    nf.check_jit(nf.vmap(nf.grad(lambda x: np.sin(x).sum())), np.ones((2, 3)))
    assert weights.numpy().tolist() == [1, 1, 1]


def test_copies_keep_aliasing_and_strides():
    base, items = np.arange(24.0).reshape(4, 6), [1]
    originals = (base[::-1, ::2], base.T, np.broadcast_to(base[0], (2, 6)), items, {"items": items})
    copies = copy_arguments(abs, Arguments(originals, None)).values
    for original, copy in zip(originals[:3], copies, strict=False):
        assert (copy.strides, copy.flags.writeable) == (original.strides, original.flags.writeable)
        assert np.array_equal(copy, original) and not np.shares_memory(copy, base)
    copies[1][0, 0] = -1
    assert copies[0][-1, 0] == copies[2][1, 0] == -1
    assert copies[3] is copies[4]["items"] is not items


def test_argument_that_is_also_global_stays_aliased():
    def write_and_read(x):
        SHARED_BUFFER[0] = 5.0
        assert x[0] == 5.0
        return x + 1

    nf.check_jit(write_and_read, SHARED_BUFFER[:2])
    assert not SHARED_BUFFER.any()


def test_uncopyable_argument_is_rejected():
    with pytest.raises(TypeError, match="arguments that it can copy"):
        nf.check_jit(sum, (x for x in range(3)))


def test_fallback_is_reported_by_warning():
    with pytest.warns(nf.CompileWarning, match="uncompiled"):
        nf.check_jit(lambda x: x + len(os.listdir(os.path.dirname(__file__))), np.ones(2))


def raise_overflow(result, registers):
    raise OverflowError("injected")


FAULTS = {
    r"result\[0\]\[1\] is 2.000000001 compiled, and 2.0 in": lambda r, _: (r[0] + [0, 1e-9, 0], *r[1:]),
    r"result\[0\]\[0\] is nan": lambda r, _: (r[0] * np.nan, *r[1:]),
    r"the dtype of result\[0\] is float32": lambda r, _: (r[0].astype("f4"), *r[1:]),
    r"the shape of result\[0\]": lambda r, _: (r[0][None], *r[1:]),
    r"the type of result\[1\] is float compiled, and numpy.float64": lambda r, _: (r[0], float(r[1]), *r[2:]),
    r"the memory of result\[2\] and x is separate": lambda r, _: (*r[:2], r[2].copy(), r[3]),
    r"result\[3\] is a new object compiled, and the same object as log": lambda r, _: (*r[:3], list(r[3])),
    r"the length of result is 3": lambda r, _: r[:3],
    r"x\[0\] is 9.0": lambda r, inputs: inputs[0].__setitem__(0, 9.0) or r,
    r"the state of the generator rng": lambda r, inputs: (inputs[1].random(), r)[1],
    r"the state of the generator np.random": lambda r, _: (np.random.rand(), r)[1],
    r"the state of the generator random": lambda r, _: (random.random(), r)[1],
    r"line 1 of the output to stdout is 'extra\\n' compiled, and absent": lambda r, _: print("extra") or r,
    r"the exception is OverflowError: injected compiled, and none": raise_overflow,
}


@CHECKERS
@pytest.mark.parametrize("message", FAULTS)
def test_fault_in_compiled_code_is_named(check, message, inject_fault):
    def compute(x, rng, log):
        return x * 2, x.sum(), x[1:], log

    inject_fault(FAULTS[message])
    with pytest.raises(AssertionError, match=f"compute differs when compiled: {message}"):
        check(compute, np.arange(3.0), np.random.default_rng(0), [])


@CHECKERS
@pytest.mark.parametrize("front_end", FrontEnd)
def test_fault_is_found_under_each_front_end(check, front_end, inject_fault):
    inject_fault(lambda result, _: result + 1)
    with force_front_end(front_end), pytest.raises(AssertionError, match=r"result is 1\.5625"):
        check(halve_until_small, np.array([9.0]))


@CHECKERS
@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_fault_is_found_in_part_of_function_with_graph_break(check, inject_fault):
    def compute(x):
        os.listdir(os.curdir)
        for _ in range(20):
            x = np.sin(x) * 2 + 1
        return x

    inject_fault(lambda result, _: nf.tree.map(lambda x: x + 1 if isinstance(x, np.ndarray) else x, result))
    with pytest.raises(AssertionError, match="differs when compiled"):
        check(compute, np.ones(1000))


@CHECKERS
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_tolerance_follows_dtype_and_magnitude(check, dtype, scale, inject_fault):
    x, ulps = np.array([scale, 2 * scale], dtype), [2]
    inject_fault(lambda result, _: result * (1 + ulps[0] * np.finfo(dtype).eps))
    check(lambda x: x * 3, x)
    ulps[0] = 2000
    with pytest.raises(AssertionError, match=r"result\[0\]"):
        check(lambda x: x * 3, x)


@CHECKERS
def test_rounding_amplified_by_cancellation_passes(check):
    check(lambda x: (x - x.mean()).sum(), np.random.default_rng(0).normal(size=10_000))


def test_automatic_check_leaves_effects_of_one_call(capsys):
    outcomes, count = [], check_counts.total()
    for context in (nf.disable_jit(), set_checking(True)):
        x, rng, particle = np.arange(5.0), np.random.default_rng(1), Particle(np.zeros(2))
        np.random.seed(0)
        compiled = nf.jit(simulate)
        with context:
            results = [(compiled(x, rng)["stats"][0], particle.compiled_advance(0.5)) for _ in range(3)]
        lines = capsys.readouterr().out.splitlines()
        outcomes.append([*np.ravel(results), *x, rng.random(), np.random.rand(), particle.time, len(lines)])
    assert outcomes[1] == pytest.approx(outcomes[0])
    assert check_counts.total() == count + 6


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_automatic_check_repeats_no_external_effect(tmp_path, caplog):
    calls, stream, path = [], io.StringIO(), tmp_path / "log.txt"
    operation = nf.custom_op(lambda x: calls.append(1) or x)

    def append_to_file(x):
        with open(path, "a") as file:
            file.write("x")
        return x + 1

    def save_array(x):
        np.save(tmp_path / f"{len(os.listdir(tmp_path))}.npy", x)

    functions = [
        append_to_file,
        save_array,
        lambda x: print(x, file=stream),
        lambda x: logging.getLogger("check").warning("step"),
        lambda x: operation(x),
    ]
    counts = []
    for context in (contextlib.nullcontext(), set_checking(True)):
        with context:
            for compiled in map(nf.jit, functions):
                for _ in range(3):
                    compiled(np.ones(2))
        sizes = len(calls), stream.tell(), path.stat().st_size, len(caplog.records)
        counts.append(np.array([*sizes, len(list(tmp_path.glob("*.npy")))]))
    assert counts[1].tolist() == (2 * counts[0]).tolist()


def test_automatic_check_loses_no_write_of_another_thread():
    log, compiled = [], nf.jit(lambda x, log: x * 2)
    thread = threading.Thread(target=lambda: [log.append(i) or time.sleep(0) for i in range(2000)])
    with set_checking(True):
        compiled(np.ones(2), log)
        thread.start()
        for _ in range(20):
            compiled(np.ones(2), log)
        thread.join()
    assert log == list(range(2000))


SCRIPT = """
import sys, warnings
import numpy as np, ndflow as nf
from ndflow._jit.checking.automatic import check_counts

@nf.jit
def step(x):
    print("step", x[0])
    warnings.warn("shown once")
    x += np.random.rand()
    return x[5 * int(x[0] > 1.5)]

np.random.seed(0)
x = np.zeros(2)
for _ in range(4):
    try:
        print(step(x))
    except IndexError as error:
        print(error)
sys.exit(min(check_counts.total(), 1))
"""


def test_environment_variable_checks_and_changes_no_output(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    plain, checked = [
        subprocess.run(
            [sys.executable, tmp_path / "script.py"],
            env=os.environ | {"NDFLOW_CHECK_JIT": value},
            capture_output=True,
            text=True,
        )
        for value in "01"
    ]
    assert (checked.stdout, checked.stderr) == (plain.stdout, plain.stderr)
    assert (plain.returncode, checked.returncode) == (0, 1)
    assert "Traceback" not in checked.stderr


def test_automatic_check_causes_no_recompilation(capsys):
    compiled = nf.jit(lambda x: print(x[0], file=sys.stderr) or x + 1)
    with set_checking(True):
        for _ in range(12):
            compiled(np.ones(2))
    assert compiled.experimental_get_tracing_count() == 1
    assert capsys.readouterr().err == "1.0\n" * 12


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
def test_argument_is_copied_though_global_has_name_of_attribute(monkeypatch):
    def increment(frame):
        frame["price"] += 1
        return frame.price * 2

    frame = pytest.importorskip("pandas").DataFrame({"price": [1.0, 2.0]})
    monkeypatch.setitem(globals(), "price", frame)
    nf.check_jit(increment, frame)
    assert frame["price"].tolist() == [1, 2]

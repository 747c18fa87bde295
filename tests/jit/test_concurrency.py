"""Threads and processes that share a compiled function, and the memory that it keeps."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf


def test_eight_threads_call_record_and_differentiate_one_function():
    weights = np.arange(1.0, 12.0)
    state = types.SimpleNamespace(w=weights, k=2.0)
    f = nf.function(lambda x: x * x * state.w[: len(x)] * state.k, strict=True)
    start = threading.Barrier(8)

    def work(number):
        start.wait(30)
        for turn in range(20):
            x = np.full(2 + number % 2, float(number + turn))
            assert_allclose(f(x), 2 * x * x * weights[: len(x)])
            assert_allclose(nf.grad(f)(x), 4 * x * weights[: len(x)])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert state.w is weights
    assert (type(state.k), type(np)) == (float, types.ModuleType)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_records_while_its_parent_was_recording():
    recording, release = threading.Event(), threading.Event()

    @nf.function
    @nf.custom_op
    def slow(x):
        recording.set()
        release.wait(30)
        return x

    def child():
        f = nf.function(lambda x: x[1:], strict=True)
        sys.exit(int(f(np.arange(3))[0]) + 10 * f.experimental_get_tracing_count())

    thread = threading.Thread(target=slow, args=(np.ones(1),))
    thread.start()
    recording.wait(30)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    release.set()
    thread.join()
    assert process.exitcode == 11


def test_an_interrupt_in_a_recording_leaves_everything_usable():
    interrupts = [KeyboardInterrupt]

    @nf.function(strict=True)
    def f(x):
        y = x * 2
        if interrupts:
            raise interrupts.pop()
        return y

    with pytest.raises(KeyboardInterrupt):
        f(np.ones(2))
    assert gc.isenabled()
    assert_array_equal([f(np.ones(2)), f(np.ones(2))], np.full((2, 2), 2))


def test_calls_leak_nothing():
    state = types.SimpleNamespace(w=np.ones(2))

    def storing(x, rate):
        state.w = x * (rate + 1)

    x = np.ones(2)
    for f in (nf.function(lambda x, rate: (x * (rate + 1), None)), nf.function(storing)):
        f(x, rate=0.5)
        gc.collect()
        before = sys.getallocatedblocks(), sys.getrefcount(x)
        for _ in range(10_000):
            f(x, rate=0.5)
        gc.collect()
        assert sys.getallocatedblocks() - before[0] < 500
        assert sys.getrefcount(x) == before[1]


def test_a_recording_keeps_no_argument_and_is_freed_with_its_function():
    class Model:
        def __init__(self):
            self.w = np.ones(2)

    f, model = nf.function(lambda model, rate: model.w * rate), Model()
    f(model, 2.0)
    arguments = [weakref.ref(model), weakref.ref(model.w)]
    plan = weakref.ref(f._executables[0].plan)
    del model
    assert [each() for each in arguments] == [None, None]
    del f
    gc.collect()
    assert plan() is None


SCRIPT = """
import multiprocessing, threading
import numpy as np, ndflow as nf

@nf.function(strict=True)
def doubled(x):
    return x * 2

def forever(started):
    while True:
        doubled(np.ones(100_000))
        started.set()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(nf.get_num_threads(), *map(float, pool.map(doubled, [1.0, 2.0])))
    started = threading.Event()
    threading.Thread(target=forever, args=(started,), daemon=True).start()
    started.wait(30)
"""


def test_a_spawned_worker_and_an_exit_while_a_daemon_computes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    environment = os.environ | {"NDFLOW_NUM_THREADS": "3"}
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "3 2.0 4.0\n", "")

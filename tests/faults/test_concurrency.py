"""Threads, tasks and processes keep their own state, and share the pool of threads safely."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as xp
from tests.faults.processes import output_of

LARGE = 1 << 18


@pytest.fixture
def four_threads():
    before = nf.get_num_threads()
    nf.set_num_threads(4)
    yield
    nf.set_num_threads(before)


def test_callers_compete_for_the_pool_while_its_size_changes(four_threads):
    f = nf.function(lambda x: x * x + 1, strict=True)
    f(np.ones(LARGE))

    def work(number):
        x = np.arange(LARGE) + float(number)
        for turn in range(10):
            nf.set_num_threads(1 + (number + turn) % 4)
            assert np.array_equal(f(x), x * x + 1)
            assert np.array_equal(xp.asarray(x) * 2.0, x * 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_threads_tape_one_variable_apart():
    w, start = nf.Variable([1.0, 2.0]), threading.Barrier(8)

    def work(number):
        start.wait()
        for _ in range(50):
            with nf.GradientTape() as tape:
                loss = xp.sum(w * w) * number
            assert_allclose(tape.gradient(loss, w), [2 * number, 4 * number])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_tasks_have_their_own_tapes_and_promotion_modes():
    w = nf.Variable(3.0)
    halve = nf.function(lambda n: n * 0.5, strict=True)

    async def task(power, prefer_float32):
        with nf.promotion("numpy", prefer_float32=prefer_float32), nf.GradientTape() as tape:
            y = w
            for _ in range(power - 1):
                await asyncio.sleep(0)
                y = y * w
            dtypes = xp.asarray(0.5).dtype, halve(np.arange(2)).dtype
        assert dtypes[0] == dtypes[1]
        return float(tape.gradient(y, w)), dtypes[0]

    async def main():
        return await asyncio.gather(task(2, True), task(3, False), task(4, True))

    assert asyncio.run(main()) == [(6, np.float32), (27, np.float64), (108, np.float32)]
    assert xp.asarray(0.5).dtype == np.float64


def test_a_task_that_outlives_the_tape_of_its_parent():
    w = nf.Variable([1.0, 2.0])

    async def child():
        await asyncio.sleep(0)
        return nf.grad(lambda x: xp.sum(x * w))(np.ones(2))

    async def main():
        with nf.GradientTape() as tape:
            loss = xp.sum(w * w)
            later = asyncio.create_task(child())
        return tape.gradient(loss, w), await later

    assert_array_equal(asyncio.run(main()), [[2, 4], [1, 2]])


def test_forked_and_spawned_workers_compute_while_the_parents_pool_is_busy(tmp_path):
    script = """
    import multiprocessing, threading, warnings

    @nf.function(strict=True)
    def total(x):
        return np.sum(x * x)

    def work(f, value):
        nf.set_num_threads(3)
        x = np.full(1 << 18, value)
        return f(x), f(x)

    def keep_busy():
        while not done:
            work(total, 1.0)

    if __name__ == "__main__":
        warnings.filterwarnings("ignore", ".*fork")
        work(total, 1.0)
        done, thread = False, threading.Thread(target=keep_busy)
        thread.start()
        for method in ["fork"] * 4 + ["spawn"]:
            done = method == "spawn"
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(*[int(each) >> 18 for each in pool.apply(work, (total, 3.0))])
    """
    assert output_of(tmp_path, script) == ["9"] * 10


def test_exit_while_daemon_threads_compute_and_compile(tmp_path):
    script = """
    import itertools, threading

    nf.set_num_threads(3)
    started = threading.Barrier(4)

    @nf.function(strict=True)
    def count(x, end):
        return nf.while_loop(lambda i, x: i < end, lambda i, x: (i + 1, x * 0.5 + 1), (0, x))

    def loop(x):
        count(x, np.int64(1))
        started.wait()
        count(x, np.int64(1 << 62))

    def compile_():
        started.wait()
        for steps in itertools.count(1):
            def f(x):
                for _ in range(steps):
                    x = np.sin(x)
                return x
            nf.function(f)(np.ones(100))
            compiling.set()

    compiling = threading.Event()
    for target, args in [(loop, [np.float64(1)]), (loop, [np.ones(1 << 18)]), (compile_, [])]:
        threading.Thread(target=target, args=args, daemon=True).start()
    started.wait()
    compiling.wait()
    print("leaving")
    """
    assert output_of(tmp_path, script) == ["leaving"]

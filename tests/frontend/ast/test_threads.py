"""Loops with independent iterations use threads, with the results and errors that one thread gives."""

import math
import signal
import threading

import numpy as np
import pytest

import ndflow as nf
from ndflow.runtime._native import shared_iterations
from tests import random_control, random_nests
from tests.frontend.ast.comparing import agrees, table

PARALLEL, parallel = table()
SERIAL, serial = table()


def vectors(rng):
    return rng.standard_normal(40), rng.standard_normal(40)


def matrix(rng):
    return (rng.standard_normal((24, 24)) + 9 * np.eye(24),)


@parallel(vectors)
def uneven_iterations(x, y):
    for i in range(len(x)):
        while abs(x[i]) > 1e-3:
            x[i] /= 2
            y[i] += 1


@parallel(vectors)
def totals(x, y):
    total, top, count, found = 0, -math.inf, 0, False
    for i in range(len(x)):
        for j in range(i):
            total += x[i] * y[j]
        top = max(top, x[i])
        if y[i] > 1:
            count, found = count + 1, True
    return total, top, count, found


@parallel(vectors)
def comprehension(x, y):
    return [math.hypot(a, b) for a, b in zip(x, y, strict=False) if a > 0]


@parallel(vectors)
def scratch_array(x, y):
    work = np.empty(20)
    for i in range(len(x)):
        work[:] = y[:20] * x[i]
        work.sort()
        x[i] = work[3] if x[i] > 0 else work[5]
    return work


@parallel(matrix)
def symmetric_matrix(points):
    distances = np.zeros((len(points), len(points)))
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            distances[i, j] = distances[j, i] = np.linalg.norm(points[i] - points[j])
    return distances


@parallel(matrix)
def elimination(a):
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]


@parallel(matrix)
def negative_inner_indices(a):
    for i in range(len(a)):
        for j in range(20):
            a[i, j - 1] += a[i, j]


@parallel(matrix)
def windows_of_a_row(a):
    for i in range(len(a)):
        if a[i, 0] > 0:
            a[i, 1:] = np.lib.stride_tricks.sliding_window_view(a[i], 2).sum(axis=1)


@serial(vectors)
def recurrence(x, y):
    for i in range(1, len(x)):
        x[i] = x[i - 1] + y[i]


@serial(vectors)
def running_total(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        y[i] = total


@serial(vectors)
def sums_that_swap(x, y):
    even, odd = x[0], y[0]
    for i in range(len(x)):
        even, odd = odd, even + x[i]
    return even, odd


@serial(vectors)
def flags_that_swap(x, y):
    first, second = x[0] > 2, y[0] < 2
    for i in range(len(x) - 1):
        first, second, y[i] = second, first, 2 * x[i]
    return first, second


@serial(lambda rng: (rng.integers(0, 5, 40), np.zeros(5)))
def indices_from_data(bins, last):
    for i in range(len(bins)):
        last[bins[i]] = i


@pytest.mark.parametrize(("function", "make"), PARALLEL + SERIAL, ids=lambda x: x.__name__)
def test_only_independent_iterations_run_in_parallel(function, make, forced_threads):
    before = shared_iterations()
    compiled = agrees(function, make)
    is_parallel = (function, make) in PARALLEL
    assert (shared_iterations() > before) == is_parallel
    assert ("can use threads" in str(compiled.explain(*make(np.random.default_rng(0))))) == is_parallel


def _slow_sine(x):
    for _ in range(200):
        x = math.sin(x)
    return x


def test_a_long_loop_runs_in_parallel_by_default_and_its_sum_does_not_depend_on_the_threads():
    def total(x):
        found = 0.0
        for each in x:
            found += _slow_sine(each)
        return found

    compiled, x, sums = nf.jit(total, strict=True), np.random.default_rng(0).standard_normal(3000), set()
    threads = nf.get_num_threads()
    try:
        for count in (1, 2, 3):
            nf.set_num_threads(count)
            before = shared_iterations()
            sums.add(compiled(x))
            assert (shared_iterations() > before) == (count > 1)
    finally:
        nf.set_num_threads(threads)
    assert len(sums) == 1 and math.isclose(sums.pop(), total(x))


def test_the_exception_is_the_earliest_iterations_and_later_iterations_leave_no_trace(forced_threads):
    @nf.jit(strict=True)
    def roots(x):
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"element {i}")
            x[i] = math.sqrt(x[i])

    for first in (300, 7):
        x = np.full(500, 4.0)
        x[[first, 310, 450]] = -1
        with pytest.raises(ValueError, match=f"element {first}$"):
            roots(x)
        assert set(x[:first]) == {2} and set(x[first:]) == {-1, 4}


def test_arguments_that_overlap_keep_a_loop_on_one_thread(forced_threads):
    @nf.jit(strict=True)
    def halve(source, target):
        for i in range(len(target)):
            target[i] = source[i] / 2 if source[i] > 0 else 0

    halve(np.ones(20), np.ones(20))
    x = np.ones(21)
    halve(x[:-1], x[1:])
    np.testing.assert_array_equal(x, 0.5 ** np.arange(21))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs signals")
def test_ctrl_c_stops_an_iteration_that_never_ends_on_another_thread(forced_threads):
    @nf.jit(strict=True)
    def settle(x):
        for i in range(len(x)):
            while x[i] > 0.5:
                x[i] = x[i] * x[i]

    settle(x := np.full(64, 0.9))
    x[40] = 1
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        settle(x)


def test_the_rows_of_a_batch_run_in_parallel_and_an_exception_names_its_row(forced_threads):
    def halvings(x):
        count = 0
        while math.log(x) > 0:
            x, count = x / 2, count + 1
        return count

    batched, x, before = nf.jit(nf.vmap(halvings), strict=True), np.linspace(1, 90, 50), shared_iterations()
    np.testing.assert_array_equal(batched(x), list(map(halvings, x)))
    assert shared_iterations() > before
    x[[17, 30]] = -1
    with pytest.raises(ValueError, match="in row 17 of vmap"):
        batched(x)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_nest_does_what_python_does(seed, forced_threads):
    assert random_nests.failure(seed) is None


@pytest.mark.parametrize("seed", range(24, 30))
def test_a_random_program_does_what_python_does(seed, forced_threads):
    random_control.check(seed)

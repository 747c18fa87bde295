"""Each kind of loop, branch and size that depends on data, with Python's results and errors."""

import contextlib
import gc
import math
import signal
import sys
import threading
import traceback

import numpy as np
import pytest

import ndflow as nf
from ndflow.runtime import _native
from tests.frontend.ast.comparing import agrees, table

CASES, case = table()
TABLE = np.arange(48.0).reshape(16, 3)


def vector(rng):
    return (rng.normal(size=12),)


def picks(rng):
    return np.arange(3.0), np.array([[0, 1, 2], [1, 9, 0], [-1, 2, 0], [2, -4, 1]][rng.integers(4)])


@case(vector)
def lengths_from_data(x):
    (places,) = np.where(x > 0)
    return (
        places,
        len(places),
        np.unique(np.sign(x)),
        np.median(x[x > 0]),
        np.shape(x[places]),
        np.size(places),
    )


@case(vector)
def until_converged(u):
    change = 1.0
    while change > 1e-6:
        new = 0.5 * u + 0.24 * (np.roll(u, 1) + np.roll(u, -1))
        change, u = np.abs(new - u).max(), new
    return u


@case(vector)
def branch_on_elements(x):
    for i in range(1, len(x)):
        while i and x[i - 1] > x[i]:
            x[i - 1], x[i] = x[i], x[i - 1]
            i -= 1
    return x


@case(vector)
def shrinking_and_growing(x):
    kept = np.empty(0)
    while len(x) > 2:
        kept, x = np.append(kept, x.mean()), x[x < x.mean()]
    return kept


@case(vector)
def mathematics_of_elements(x):
    rounded = round(x[2] * 5), int(x[3]), divmod(x[4].item(), 0.3), abs(complex(x[5], 1))
    return x * math.cos(x[0]) + math.floor(x[1]), rounded, math.log(x[6])


@case(lambda rng: (rng.normal(size=3), np.int64(rng.integers(12)), int(rng.integers(1, 4))))
def slices_at_run_time(w, i, step):
    return TABLE[i : i + 4] @ w, TABLE[i::step, 0].sum(), TABLE[:i:-step, 1]


@case(vector)
def index_after_break(x):
    for k in range(len(x)):
        if x[k] > 1.2:
            break
    else:
        return None
    x[k + 1 :] = -1
    return k


@case(vector)
def variable_of_a_loop_with_no_iterations(x):
    for value in x[x > 1.3]:  # noqa: B007
        pass
    return value


@case(lambda rng: (rng.normal(size=(4, 4)).round(),))
def best_with_continue(scores):
    best = None
    for p, row in enumerate(scores):
        for q in reversed(range(p)):
            if row[q] == 0:
                continue
            if best is None or row[q] > best[0]:
                best = row[q], p, q
    return best


@case(lambda rng: (rng.normal(size=2), np.int64(rng.integers(1, 9))))
def list_as_long_as_data_says(x, count):
    terms = [x**i / (i + 1) for i in range(count)]
    return np.stack(terms), np.concatenate([item[: i % 3] for i, item in enumerate(terms)]), np.vstack(terms)


@case(lambda rng: (rng.normal(size=(9, 3)),))
def list_of_lists_as_an_array(points):
    return np.array([[1.0, *point] for point in points if point[0] > 0])


@case(lambda rng: (rng.normal(size=3).astype("f4"), rng.integers(0, 4, 4).astype("i2"), rng.random(3) + 0.4))
def types_that_change(v, counts, limits):
    total, step = 0, 0.5
    for i in range(3):
        total += np.tanh(counts[i])
        counts = counts / 2 if counts[0] > i else counts
        step = min(step, limits[i])
    return total, counts, v * step


@case(lambda rng: (rng.normal(size=1), rng.normal(size=(2, 3, 3))))
def view_chosen_by_a_branch(flag, planes):
    plane = planes[-1] if flag[0] > 0 else planes[0].T
    plane[0] += flag[0]


@case(lambda rng: (float(rng.integers(-2, 3)), float(rng.integers(-2, 2))))
def arithmetic_of_python_floats(s, t):
    try:
        quotient = s // t + s % t
    except ZeroDivisionError:
        quotient = 0.0
    return quotient, s**0.5


@case(picks)
def writes_before_a_bad_index(x, following):
    index = following[0]
    for _ in range(3):
        x[index] += 1
        index = following[index]
    x[following] = 0.5


@case(picks)
def bad_index_that_is_caught(x, where):
    try:
        return x[where[1]] + x[where].sum()
    except IndexError:
        return -1


@case(lambda rng: (rng.normal(size=(4, 4)),))
def swaps_and_rows(m):
    for k in range(3):
        p = k + np.argmax(np.abs(m[k:, k]))
        m[[k, p]] = m[[p, k]]
        held = m[p]
        m[p], m[0] = m[0], held


@case(lambda rng: (rng.integers(150, 256, 2).astype(np.uint8),))
def builtin_min_keeps_a_python_int(pixels):
    return min(pixels[0], 200) + 100, max(pixels[1] / 256 - 0.8, 0.0)


@case(lambda rng: (np.array([[np.nan], [2.5]][rng.integers(2)]),))
def nan_into_an_integer_array(x):
    bins = np.zeros(2, int)
    bins[0] = x[0]
    return bins


@case(lambda rng: (rng.normal(size=(40, 37)), rng.integers(1, 30)))
def writes_that_overlap_what_they_read(a, k):
    a[k:, k:] -= np.outer(a[k:, k], a[k, k:])
    a[0, k:] = a[0, :-k] + 1
    a[k:, 1] += a[:-k, 1] * a[k:, 2]
    a[k:, :k] = a[:-k, 1 : k + 1]
    return a[k:].argmax(axis=0), a[:k].max(axis=1), a[k:].sum(axis=0), np.sort(a[:k], axis=0), a[k:] @ a[0]


@case(lambda rng: (rng.normal(size=40).tolist(), rng.integers(0, 9, 50).tolist()))
def lists_that_are_given(heights, counts):
    for i, height in enumerate(heights):
        if height > 0:
            heights[i], counts[i] = 0.0, counts.pop()


@pytest.mark.parametrize(("function", "make"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_it_compiles_and_agrees_with_python(function, make):
    agrees(function, make, calls=8)


def test_a_bad_index_is_raised_at_the_users_line():
    def walk(x):
        index = 0
        while True:
            index += int(x[index])

    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4") as caught:
        nf.jit(walk, strict=True)(np.ones(4))
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.name, last.line) == ("walk", "index += int(x[index])")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it sends a signal to one thread")
def test_ctrl_c_stops_an_endless_loop():
    @nf.jit(strict=True)
    def spin(x):
        while x[0] > 0:
            x[1] += 1

    spin(np.zeros(2))
    x = np.ones(2)
    threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(x)
    assert x[1] > 1000


def test_the_code_does_not_grow_with_the_iterations():
    def decay(y, steps):
        for _ in range(steps):
            y = y + 1e-4 * np.sin(y) * (1 - y)
        return y

    sizes = []
    for steps in (10_000, 1_000_000):
        compiled = nf.jit(decay, strict=True)
        compiled(np.array([0.3, 0.6]), steps)
        sizes.append(compiled._executables[0].plan.module.text.count("\n"))
    assert sizes[0] == sizes[1]


def test_an_int_that_outgrows_a_word_repeats_no_effect(capsys):
    @nf.jit(strict=True)
    def factorial(n, log, x):
        product = 1
        for i in range(1, n):
            product *= i
            x[0] += 1
            if i % 10 == 0:
                print(i)
                log.append(i)
        return product

    log, x = [], np.zeros(1)
    assert factorial(26, log, x) == math.factorial(25)
    assert (capsys.readouterr().out, log, x[0]) == ("10\n20\n", [10, 20], 25)


def test_one_plan_serves_every_size_and_a_hot_size_gets_its_own():
    def attend(x):
        return np.exp(x @ x.T / 100) @ x + x[:1]

    compiled = nf.jit(attend, strict=True)
    for rows in (*range(2, 16), 1, 0):
        np.testing.assert_allclose(compiled(TABLE[:rows]), attend(TABLE[:rows]))
    assert compiled.experimental_get_tracing_count() == 2
    general = compiled._executables[-1]
    general.review(general.match((TABLE[:5],), None), 60.0)
    for rows in (5, 5, 6):
        np.testing.assert_allclose(compiled(TABLE[:rows]), attend(TABLE[:rows]))
    assert compiled.experimental_get_tracing_count() == 3


def test_threads_do_not_change_a_sum():
    total = nf.jit(lambda x, n: np.exp(x[:n]).sum(), strict=True)
    x, before, results = np.random.default_rng(0).normal(size=300_000), _native.get_threads(), set()
    try:
        for threads in (1, 2, 3):
            nf.set_num_threads(threads)
            total._policy.prefers_ast = True
            results.add(total(x, np.int64(250_001)))
    finally:
        nf.set_num_threads(before)
    np.testing.assert_allclose(list(results), [np.exp(x[:250_001]).sum()], rtol=1e-13)


@pytest.mark.parametrize("last", [60, 61])
def test_a_matrix_that_is_walked_by_columns_is_transposed_and_written_back(last):
    def orthogonalise(a, columns):
        for k in range(60):
            for j in range(k + 1, 60):
                a[:, j] -= (a[:, k] @ a[:, j]) / (a[:, k] @ a[:, k]) * a[:, k]
            a[0, columns[k]] += 1
        return a

    compiled = agrees(
        orthogonalise, lambda rng: (rng.normal(size=(70, 60)), np.arange(last - 60, last)), calls=2
    )
    statements = compiled._executables[0].capture.program.statements()
    assert sum(getattr(item, "name", "") == "allocate" for item in statements) == 1


def test_a_call_keeps_no_memory_and_no_object():
    def work(x, note):
        rows = [x * i for i in range(int(x[0]))]
        if x[1] > 0:
            raise ValueError(note)
        return rows[-1][1:], np.unique(rows[1]), note

    compiled, note = nf.jit(work, strict=True), [object()]
    inputs = [np.array([9.0, sign, 2]) for sign in (-1, 1)]

    def counts():
        for x in inputs * 50:
            with contextlib.suppress(ValueError):
                compiled(x, note)
        gc.collect()
        return list(map(sys.getrefcount, (*inputs, note))), sys.getallocatedblocks()

    counts()
    (references, blocks), later = counts(), counts()
    assert later[0] == references
    assert later[1] - blocks < 50

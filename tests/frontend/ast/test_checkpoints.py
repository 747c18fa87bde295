"""Past its budget a gradient replays iterations from checkpoints. It stores less, for the same values."""

import copy
import random

import numpy as np
import pytest

import ndflow as nf
from ndflow.runtime._native import shared_iterations, tape_counts
from tests import random_transforms
from tests.frontend.ast.comparing import assert_alike, table
from tests.modes import numerical_gradient

CASES, case = table()


def field(rng):
    return rng.uniform(0.1, 0.9, 50), 900


def noisy_field(rng):
    return *field(rng), np.random.default_rng(rng.integers(99))


@case(field)
def in_place(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) + 0.01 * u[1:-1] * (1 - u[1:-1] ** 2)
    return np.sum(u**2)


@case(field)
def until_it_converges(u, steps):
    previous, t = u, 0.0
    while t < steps / 100:
        h = 0.01 / (1 + np.abs(u).max())
        u, previous, t = u - h * np.sin(u) * previous, u, t + h
    return u @ previous


@case(field)
def elements_in_branches(u, steps):
    v, total = u * 2, 0.0
    for step in range(steps):
        for i in range(1, 1 + step % 7):
            if v[i] > v[i - 1]:
                v[i] = np.sin(v[i] * v[i - 1]) + u[i]
        if step % 90 == 0:
            total = np.cos(total + v[3])
    v[2] *= v[1]
    return total + np.sum(v**2)


@case(field)
def swapped_buffers_and_a_history(u, steps):
    old, new, energies = u.copy(), np.empty_like(u), []
    for _ in range(steps):
        new[:] = old + 0.01 * np.cos(old) * old[::-1]
        old, new = new, old
        energies.append(old @ new)
    return np.sum(np.sqrt(np.array(energies)))


@case(field)
def two_loops_in_a_branch(u, steps):
    if u[0] > 0.05:
        rates, u = np.tanh(u), u.copy()
        for _ in range(steps):
            u += 0.01 * np.sin(u * rates)
        rates *= u
        for _ in range(steps):
            u = u - 0.001 * rates * u**2
    return np.sum(u)


@case(noisy_field)
def with_noise(u, steps, rng):
    for _ in range(steps):
        u = u + 0.01 * np.sin(u) * rng.standard_normal(len(u)) * np.random.rand() * rng.triangular(0, 1, 2)
    return np.sum(u**2) * rng.random()


@case(field)
def with_a_generator_of_its_own(u, steps):
    rng = np.random.default_rng(3)
    for _ in range(steps):
        u = u + 0.01 * u**2 * rng.normal() * random.random()
    return np.sum(u**2) * rng.random()


@case(lambda rng: (*field(rng), np.zeros(50)))
def with_a_buffer_of_the_callers(u, steps, visits):
    for _ in range(steps):
        visits += u > 0.5
        u = u + 0.001 * np.sin(u * visits)
    visits[0] = -1
    return np.sum(u**2)


def stored(function, *arguments):
    """The result, the most bytes that the stack held, and the checkpoints that were made."""
    np.random.seed(0), random.seed(0), tape_counts()
    return (function(*arguments), arguments, np.random.rand(), random.random()), *tape_counts()


@pytest.mark.parametrize(("function", "make"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_checkpoints_change_nothing_but_the_memory(function, make, monkeypatch):
    whole, bounded = (nf.jit(nf.value_and_grad(function), strict=True) for _ in range(2))
    whole._policy.prefers_ast = bounded._policy.prefers_ast = True
    for seed in range(3):
        arguments = make(np.random.default_rng(seed))
        monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "1000")
        expected, all_bytes, none = stored(whole, *copy.deepcopy(arguments))
        monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "0.002")
        found, fewer_bytes, checkpoints = stored(bounded, *arguments)
        assert_alike(found, expected)
        assert none == 0 and checkpoints > 1 and fewer_bytes < all_bytes / 2


def test_the_memory_grows_with_the_square_root_of_the_iterations(monkeypatch):
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "0.01")
    gradient, u = nf.jit(nf.grad(in_place), strict=True), np.linspace(0.1, 0.9, 100)
    few, many = (stored(gradient, u, steps)[1] for steps in (1000, 100_000))
    assert many < 12 * few and many < 100_000 * u.nbytes / 50


def test_a_checkpoint_holds_the_rows_of_an_unfinished_jacobian(monkeypatch):
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "0")

    def grow(x):
        while x.max() < 3:
            x = x * 1.5 + np.sin(x[::-1]) * 0.1
        return x

    def loss(x):
        return np.sum(nf.jacobian(grow)(x) ** 2)

    x = np.linspace(0.5, 1, 12)
    (gradient, *_), _, checkpoints = stored(nf.jit(nf.grad(loss), strict=True), x)
    assert checkpoints > 1
    np.testing.assert_allclose(gradient, numerical_gradient(nf.jit(loss), x), rtol=1e-5, atol=1e-5)


def test_a_replay_prints_nothing_and_appends_nothing(monkeypatch, capsys):
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "0")

    def loss(x):
        steps = []
        while x > 0.2:
            x = np.sin(x)
            print("step")
            steps.append(1)
        return x, len(steps)

    ((_, count), *_), _, checkpoints = stored(nf.jit(nf.grad(loss, has_aux=True), strict=True), 1.0)
    assert checkpoints > 1 and capsys.readouterr().out == "step\n" * count


def test_rows_on_threads_have_checkpoints_of_their_own(monkeypatch, forced_threads):
    rows, before = np.random.default_rng(0).uniform(0.1, 0.9, (12, 50)), shared_iterations()
    gradient = nf.jit(nf.grad(until_it_converges), strict=True)
    expected = [gradient(row, 100) for row in rows]
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "0.002")
    batched = nf.jit(nf.vmap(nf.grad(until_it_converges), (0, None)), strict=True)
    np.testing.assert_allclose(batched(rows, 100), expected)
    assert shared_iterations() > before


def test_a_budget_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "1 GB")
    with pytest.warns(UserWarning, match="NDFLOW_GRADIENT_MEMORY='1 GB' is no number of megabytes"):
        nf.jit(nf.grad(until_it_converges))(np.ones(3), 100)


@pytest.mark.parametrize("seed", range(12, 20))
def test_a_random_program_has_its_gradient_with_no_budget_at_all(seed, monkeypatch):
    monkeypatch.setenv("NDFLOW_GRADIENT_MEMORY", "0")
    assert random_transforms.failure(random_transforms.generate(seed)) is None


def shrinking_view(x):
    total = 0.0
    while len(x):
        total, x = np.sin(total + x[0]), x[1:]
    return total


def nested_while_loops(u):
    u, n = u.copy(), len(u)

    def row(i):
        def cell(j):
            u[i, j] = np.tanh(u[i - 1, j] * u[i, j - 1])
            return (j + 1,)

        nf.while_loop(lambda j: j < n, cell, (1,))
        return (i + 1,)

    nf.while_loop(lambda i: i < n, row, (1,))
    return u.sum()


@pytest.mark.parametrize(
    ("function", "shape"), [(shrinking_view, (20_000,)), (nested_while_loops, (200, 200))]
)
def test_a_gradient_stores_a_few_numbers_for_each_element(function, shape):
    x = np.random.default_rng(0).random(shape)
    gradient = nf.jit(nf.grad(function), strict=True)
    assert 0 < stored(gradient, x)[1] < 16 * x.nbytes


def elimination(a):
    a = a + len(a) * np.eye(len(a))
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return np.sum(a * a)


def sweep_over_its_own_row(a):
    a = a / len(a)
    for k in range(len(a)):
        for i in range(len(a)):
            a[i] -= a[k] * a[k] / 2
    return np.sum(a * a)


@pytest.mark.parametrize("function", [elimination, sweep_over_its_own_row])
def test_a_row_that_many_iterations_read_is_stored_once_for_each_value_that_it_has(function):
    gradient, rng = nf.jit(nf.grad(function), strict=True), np.random.default_rng(0)
    for _ in range(2):
        a, direction = rng.random((2, 120, 120))
        (found, *_), held, _ = stored(gradient, a)
        difference = (function(a + 1e-6 * direction) - function(a - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(np.sum(found * direction), difference, rtol=1e-5)
        assert 0 < held < 32 * a.nbytes

"""Gradients and batches of Python's own loops and branches, against differences and a loop in Python."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from ndflow.core.views import path_of
from tests.modes import numerical_gradient

DATA = np.random.default_rng(0).normal(size=(4, 4))


def newton(a):
    x = a * a + 1
    while abs(x**3 - a * a - 2).max() > 1e-13:
        x = x - (x**3 - a * a - 2) / (3 * x * x)
    return x.sum()


def elimination(a):
    a = a + DATA
    for k in range(3):
        p = k + np.argmax(abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(np.tanh(a))


def sweeps_in_place(a):
    total = 0
    for i in range(1, 4):
        for j in range(1, 4):
            if a[i, j] < -0.5:
                continue
            if a[i, j] > 1.5:
                break
            a[i, j] = math.tanh(a[i - 1, j] * a[i, j - 1]) + a[i, j] ** 2
            total += a[i, j]
    return total + a[0, 0]


def early_return(a):
    for row in a:
        if row[0] > 0.3:
            return row @ np.linalg.solve(DATA + a, row)
    return np.linalg.norm(a)


def histories(a):
    heights, rows, u, v = [], [], a[0].copy(), a[1].copy()
    while len(rows) < 3 + (a[2, 2] > 0):
        v[1:-1] = np.sin(u[2:] - u[:-2]) * v[1:-1]
        u, v = v, u
        heights.append((u.max(), len(rows)))
        rows.append(u * heights[0][0])
    return np.sum(np.stack(rows) ** 2) + sum(height * count for height, count in heights)


def masks_and_stops(a):
    x = a.ravel()
    while len(x) > 3:
        x = np.sin(x[x > x.mean()]) * nf.stop_gradient(np.float64(len(x)))
    return np.sum(np.sort(x) * np.arange(1, len(x) + 1))


def explicit_control(a):
    def step(i, total):
        return i + 1, total + nf.cond(a[i, i] > 0, lambda: a[i] @ a[:, i], lambda: total * a[i, 0])

    return nf.while_loop(lambda i, total: i < 4, step, (0, 1.0))[1]


FUNCTIONS = [newton, elimination, sweeps_in_place, early_return, histories, masks_and_stops, explicit_control]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_gradient_compiles_and_matches_differences(function):
    inside, outside = nf.jit(nf.grad(function), strict=True), nf.grad(nf.jit(function))
    for seed in range(5):
        a = np.random.default_rng(seed).normal(size=(4, 4))
        expected = numerical_gradient(lambda x: function(x.copy()), a)
        assert_allclose(inside(a), expected, rtol=1e-5, atol=1e-6)
        assert_allclose(outside(a), expected, rtol=1e-5, atol=1e-6)
    assert inside.experimental_get_tracing_count() <= 2


@pytest.mark.parametrize("function", [newton, early_return, sweeps_in_place])
def test_rows_take_their_own_paths(function):
    compiled = nf.jit(nf.vmap(function), strict=True)
    for seed in range(3):
        rows = np.random.default_rng(seed).normal(size=(5, 4, 4))
        assert_allclose(compiled(rows.copy()), [function(row.copy()) for row in rows])
    assert compiled.experimental_get_tracing_count() == 1


def test_rows_take_their_own_paths_uncompiled_too():
    rows = np.random.default_rng(0).normal(size=(5, 4, 4))
    assert_allclose(nf.vmap(newton)(rows), list(map(newton, rows)))
    assert_allclose(nf.vmap(nf.grad(early_return))(rows), [nf.grad(early_return)(row) for row in rows])


def test_a_gradient_inside_a_loop_that_converges():
    def loss(parameters):
        return np.sum((DATA @ parameters["w"] + parameters["b"] - 1) ** 2)

    def descend(w):
        b, steps = 0.0, 0
        while True:
            value, slopes = nf.value_and_grad(loss)({"w": w, "b": b})
            if value < 1e-2:
                return w, b, steps
            w, b, steps = w - 0.02 * slopes["w"], b - 0.02 * slopes["b"], steps + 1

    for found, expected in zip(nf.jit(descend, strict=True)(np.zeros(4)), descend(np.zeros(4)), strict=True):
        assert_allclose(found, expected)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_the_location_and_the_scale_of_a_draw_have_gradients(make):
    def walk(p, rng):
        t = x = 0.0
        while t < 5:
            t += rng.exponential(p[0]) + rng.uniform(p[1], 2 * p[1])
            x += rng.normal(p[1], p[2]) * t + rng.lognormal(p[2], p[0]) + rng.laplace(p[0], p[2])
        return x

    gradient = nf.jit(nf.grad(walk), strict=True)
    for seed in range(4):
        p = np.random.default_rng(seed).uniform(0.2, 0.6, 3)
        expected = numerical_gradient(lambda p, seed=seed: walk(p, make(seed)), p)
        assert_allclose(gradient(p, make(seed)), expected, rtol=1e-5)
    assert gradient.experimental_get_tracing_count() == 1


def test_stop_gradient_stops_at_an_array_with_no_axes():
    def grow(x):
        while x < 3:
            x = x * nf.stop_gradient(np.where(x > 0, x, 2.0))
        return x

    # The factors 1.5 and 2.25 count as constants.
    assert_allclose(nf.jit(nf.grad(grow), strict=True)(1.5), 1.5 * 2.25)


def view_of_a_fortran_temporary(x):
    while x[0, 0] < 3:
        x = x * np.exp(np.sin(x.T) ** 2 / 4 + 0.2).T
    return x.sum()


def view_of_a_carried_transpose(x):
    y = x.T
    while x[0, 0] < 3:
        x, y = x * (1 + 0.1 * y[0]) + 0.1 * x * y.T, np.sqrt(x).T
    return x.sum()


@pytest.mark.parametrize("function", [view_of_a_fortran_temporary, view_of_a_carried_transpose])
def test_a_small_saved_array_keeps_its_layout(function):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (3, 3))
    assert_allclose(nf.jit(nf.grad(function), strict=True)(x), numerical_gradient(function, x), rtol=1e-5)


def test_a_linear_loop_saves_no_array():
    def diffuse(u):
        while u[0] < 50:
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
            u[0] += 1
        return u.sum()

    compiled = nf.jit(nf.grad(diffuse), strict=True)
    compiled(np.zeros(100))
    pushes = [
        op
        for op in compiled._executables[0].capture.program.statements()
        if getattr(op, "name", "") == "push"
    ]
    assert {slot for op in pushes for slot in op.params["slots"]} == {"int64"}


def test_a_gradient_through_a_call_of_python_is_not_lost():
    def spread(x):
        while x.max() < 3:
            x = x * 1.5
        return np.polyfit(np.arange(len(x[x > 0])), x[x > 0], 1)[0] + np.unique(x).sum()

    x = np.array([0.3, 1.1, 0.7, -0.2])
    assert_allclose(nf.jit(nf.grad(spread))(x), numerical_gradient(spread, x), rtol=1e-6)


def test_the_gradient_of_a_shrinking_view_keeps_short_paths():
    def total(x):
        found = 0
        while len(x):
            found, x = found + x[-1] * len(x), x[::-1][1:]
            views.append(x)
        return found

    views, x = [], np.ones(60)
    assert_allclose(nf.grad(total)(x), numerical_gradient(lambda x: total(nf.constant(x)), x), rtol=1e-6)
    assert len(path_of(views[50])) < 20


def test_read_only_inputs_are_differentiated_in_compiled_code():
    def sum_large_residuals(weights, rows):
        total = 0.0
        for row in rows:
            if abs(residual := row @ weights) > 0.5:
                total += residual**2
        return total

    compiled = nf.jit(nf.grad(sum_large_residuals), strict=True)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        weights, rows = rng.normal(size=3), rng.normal(size=(20, 3))
        weights.flags.writeable = rows.flags.writeable = False
        residuals = rows @ weights
        expected = 2 * np.where(abs(residuals) > 0.5, residuals, 0) @ rows
        np.testing.assert_allclose(compiled(weights, rows), expected)
    assert compiled.experimental_get_tracing_count() == 1

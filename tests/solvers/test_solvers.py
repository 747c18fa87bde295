"""Solvers that take a function. Each problem has a closed form, whose derivatives are the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import ndflow as nf

P = np.array([0.7, 1.3])
TIMES = np.array([0.0, 0.4, 1.0])
TIGHT = {"rtol": 1e-8, "atol": 1e-10}


def decay(t, y, rate):
    return -rate * y


def branching(p):
    def rate(t, y):
        if t < 0.5:
            return [-p[0] * y[0]]
        return -p[1] * y

    return integrate.solve_ivp(rate, (0, 1), [1.0], **TIGHT).y[0, -1]


def equations(x, p):
    return [x[0] * x[1] - p[0], x[1] ** 2 - p[1]]


def both_roots(p):
    return np.array([p[0] / np.sqrt(p[1]), np.sqrt(p[1])])


PROBLEMS = {
    "solve_ivp": (
        lambda p: integrate.solve_ivp(lambda t, y: -p[0] * y, (0, p[1]), p, **TIGHT).y[:, -1],
        lambda p: p * np.exp(-p[0] * p[1]),
    ),
    "t_eval": (
        lambda p: integrate.solve_ivp(decay, (0, 1), p[1:], "DOP853", TIMES, args=(p[0],), **TIGHT).y[0],
        lambda p: p[1] * np.exp(-p[0] * TIMES),
    ),
    "dense_output": (
        lambda p: integrate.solve_ivp(decay, (1, 0), [1.0], dense_output=True, args=(p[0],), **TIGHT).sol(
            p[1] / 3
        ),
        lambda p: np.exp(p[:1] * (1 - p[1] / 3)),
    ),
    "complex": (
        lambda p: (
            integrate.solve_ivp(decay, (0, 1), [1 + 0j], args=(p[0] + 1j * p[1],), **TIGHT).y[0][-1].imag
        ),
        lambda p: -np.exp(-p[0]) * np.sin(p[1]),
    ),
    "odeint": (
        lambda p: integrate.odeint(lambda y, t, k: -k * y**2, p[1], TIMES, (p[0],))[:, 0],
        lambda p: 1 / (1 / p[1] + p[0] * TIMES),
    ),
    "quad": (
        lambda p: integrate.quad(lambda x, k: np.exp(-k * x), p[1], np.inf, args=p[0])[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "brentq": (lambda p: optimize.brentq(lambda x: x**2 - p[0], 0, p[1] + 2), lambda p: np.sqrt(p[0])),
    "root_scalar": (
        lambda p: optimize.root_scalar(lambda x: p[1] * x**2 - p[0], bracket=(0, 9)).root,
        lambda p: np.sqrt(p[0] / p[1]),
    ),
    "newton": (lambda p: optimize.newton(lambda x: x**3 - p, p, lambda x: 3 * x**2), np.cbrt),
    "fixed_point": (lambda p: optimize.fixed_point(lambda x: (x + p / x) / 2, p), np.sqrt),
    "fsolve": (lambda p: optimize.fsolve(equations, [1, 1], (p,)), both_roots),
    "root": (lambda p: optimize.root(equations, p, (p,), "lm").x, both_roots),
}
problems = pytest.mark.parametrize(("solved", "exact"), PROBLEMS.values(), ids=PROBLEMS)


def loss_of(function):
    return lambda p: np.sum(np.sin(function(p)))


def close(found, expected):
    assert_allclose(found, expected, rtol=2e-5, atol=2e-6)


@problems
def test_value_is_scipys_and_derivatives_are_exact(solved, exact):
    value, pullback = nf.vjp(solved, P)
    assert_allclose(value, solved(P), rtol=1e-12)
    close(pullback(np.cos(value))[0], nf.grad(loss_of(exact))(P))
    close(nf.jvp(solved, (P,), (P,))[1], nf.jvp(exact, (P,), (P,))[1])
    close(*[nf.hvp(loss_of(each))(P, P[::-1]) for each in (solved, exact)])


@problems
def test_compiled_once_and_batched(solved, exact):
    ours, theirs = nf.value_and_grad(loss_of(solved)), nf.value_and_grad(loss_of(exact))
    compiled = nf.function(ours, strict=True)
    rows = np.outer([1.0, 0.5, 2.0], P)
    for p in rows:
        close(np.append(*compiled(p)), np.append(*theirs(p)))
    assert compiled.experimental_get_tracing_count() == 1
    close(nf.vmap(ours)(rows[:2])[1], nf.vmap(theirs)(rows[:2])[1])


def test_every_step_is_there_if_a_compiled_function_asks():
    def steps(p):
        solution = integrate.solve_ivp(decay, (0, 1), p, args=(p[0],))
        return solution.t * 1, np.sum(solution.y**2, axis=0), solution.nfev, solution.success

    compiled = nf.function(steps)
    for p in (P, 1.01 * P, 9 * P):
        for found, expected in zip(compiled(p), steps(p), strict=True):
            assert_allclose(found, expected)


def _after_a_write(y):
    row = y[0]
    y[0] = 0
    return y[:, -1] + row[-1]


@pytest.mark.parametrize("use", [lambda y: y[None, -1], _after_a_write], ids=["new axis", "write"])
def test_compiled_steps_are_indexed_as_an_array_is(use):
    def used(p):
        return use(integrate.solve_ivp(decay, (0, 1), p, args=(p[0],)).y)

    compiled = nf.function(used)
    for p in (P, 1.01 * P):
        assert_allclose(compiled(p), used(p), strict=True)


def test_python_branches_have_gradients():
    expected = np.full(2, -np.exp(-1) / 2)
    close(nf.grad(branching)(P), expected)
    with pytest.warns(nf.CompileWarning):
        close(nf.function(nf.grad(branching))(P), expected)
    root = nf.hessian(lambda p: optimize.brentq(lambda x: x**2 - p if x > 0 else -1.0, -1, 3))
    close(root(4.0), -1 / 32)


def test_a_solver_inside_another():
    def limit(p):
        return optimize.brentq(lambda b: integrate.quad(lambda x: np.exp(p[0] * x), 0, b)[0] - p[1], 0, 3)

    close(nf.grad(limit)(P), nf.grad(lambda p: np.log1p(p[0] * p[1]) / p[0])(P))


def test_a_parameter_in_a_plain_array():
    def area(k, store):
        np.copyto(store[0], k)
        return integrate.quad(lambda x: np.sum(store[0]) * x, 0, 2)[0]

    close(nf.grad(area)(P, [np.zeros(2)]), [2, 2])


def test_a_stiff_system_at_rest_with_many_parameters():
    """The state does not move, so the solver's own steps say nothing about the derivative."""
    rates = np.full(150, 100.0)

    def final(inflow):
        solution = integrate.solve_ivp(
            lambda t, y: inflow @ rates - 1e4 * y, (0, 10), [1.5], "BDF", rtol=1e-6
        )
        return solution.y[0, -1]

    assert_allclose(nf.grad(final)(np.ones(150)), 0.01, rtol=1e-4)


def test_a_function_that_changed_after_the_solver_ran_is_refused():
    def total(k):
        areas = []
        for height in (1.0, 2.0):
            areas.append(integrate.quad(lambda x: k * height if x > 0 else 0.0, 0, 1)[0])  # noqa: B023
        return sum(areas)

    with pytest.raises(nf.NoGradientError, match="pass that in `args`"):
        nf.grad(total)(1.0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda k: integrate.solve_ivp(decay, (0, 1), [1.0], events=lambda t, y, k: y[0], args=(k,)).y,
            "events",
        ),
        (lambda k: integrate.quad(lambda x: k * x, 0, 1, weight="sin", wvar=1)[0], "quad"),
        (lambda k: optimize.root(lambda x: x**2 + k, [1.0]).x, "far from a root"),
        (lambda k: optimize.root(lambda x: x**2 - k, [1.0]).r, "root"),
    ],
)
def test_what_has_no_derivative_raises(function, message):
    with pytest.raises(nf.NoGradientError, match=message):
        nf.grad(function)(2.0)


def test_a_solver_that_needs_no_gradient_is_left_to_scipy():
    calls = []

    def scaled(x):
        area, _ = integrate.quad(lambda t: calls.append(t) or t, 0, 2)
        assert type(area) is float and len(calls) == 21
        return area * x

    close(nf.grad(scaled)(1.0), 2)
    with pytest.raises(ValueError, match="different signs"):
        nf.grad(lambda k: optimize.brentq(lambda x: x + k, 0, 1))(1.0)

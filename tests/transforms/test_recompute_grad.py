"""`recompute_grad` changes what a tape keeps, and no gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.transforms.memory import peak_bytes
from tests.transforms.stacks import GRADIENTS

X = np.array([0.5, -1.5, 2.0])


def pure(wrap, x):
    layer = wrap(lambda y, scale: {"out": tnp.sin(y * scale), "same": y, "label": "layer"})
    first = layer(x, scale=2)
    return (layer(first["out"], scale=x[0])["out"] * first["same"]).sum()


def reading_and_writing_captures(wrap, x):
    state, total = x * 1, tnp.zeros(2)
    tail = state[1:]

    @wrap
    def step():
        tail[...] *= tnp.cos(state[:-1] * x[2])
        total[...] += tail**2

    before = (state * state).sum()
    step()
    step()
    state *= 3
    return before + total.sum() + (state * x).sum()


def nested_with_a_gradient_inside(wrap, x):
    inner = wrap(lambda y: tnp.exp(y * x[::-1]))
    return wrap(lambda y: inner(y) * nf.grad(lambda z: tnp.sin(z * x[0]))(y))(x / 2).sum()


PROGRAMS = [pure, reading_and_writing_captures, nested_with_a_gradient_inside]


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_are_unchanged(program, gradient):
    expected = nf.grad(lambda x: program(lambda f: f, x))(X)
    assert_allclose(gradient(lambda x: program(nf.recompute_grad, x), X), expected)


@pytest.mark.parametrize("mode", [modes.eager, modes.composed])
@pytest.mark.parametrize("program", PROGRAMS)
def test_second_derivatives_are_unchanged(program, mode):
    expected = nf.hessian(lambda x: program(lambda f: f, x))(X)
    assert_allclose(mode(nf.hessian(lambda x: program(nf.recompute_grad, x)), X), expected)


def test_variables_branches_and_a_second_run():
    w, runs = nf.Variable(X), []

    @nf.recompute_grad
    def layer(x):
        runs.append(1)
        return x * w * w if x.sum() > 0 else x

    with nf.GradientTape() as tape:
        y = layer(tnp.ones(3))
    w.assign(np.zeros(3))
    assert_allclose(tape.gradient(y, w), 2 * X)
    assert len(runs) == 2


@pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)
def test_the_second_run_has_the_first_ones_random_draws(mode):
    noisy = nf.recompute_grad(lambda x: x * tnp.random.uniform(1, 2, 3))
    value, gradient = mode(nf.value_and_grad(noisy), X)
    assert_allclose(gradient * X, value)


def test_a_pullback_may_run_in_a_traced_body():
    _, pullback = nf.vjp(nf.recompute_grad(tnp.sin), X)
    assert_allclose(modes.composed(lambda rows: nf.map_fn(pullback, rows)[0], np.eye(3)), np.diag(np.cos(X)))


def test_a_function_that_has_changed_by_the_second_run_is_an_error():
    def f(x):
        for factor in (2.0, 3.0):
            x = nf.recompute_grad(lambda y: y * factor)(x)  # noqa: B023
        return x

    with pytest.raises(RuntimeError, match="loop variable"):
        nf.grad(f)(X)


def test_the_peak_over_many_stencil_steps_falls_tenfold():
    def advance(u):
        u = u.copy()
        for _ in range(30):
            u[1:] += tnp.sin(u[:-1])
        return u

    def peak(segment):
        def loss(u):
            for _ in range(30):
                u = segment(u)
            return u.sum()

        return peak_bytes(lambda: nf.grad(loss)(np.linspace(0, 1, 1000)))

    assert peak(nf.recompute_grad(advance)) * 10 < peak(advance)

"""A tape or `vmap` around a compiled function is right, and does not run its Python again."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp

X = np.array([0.5, 1.5, -1.0])

STACKS = {
    "grad": lambda f: nf.grad(lambda x: np.sum(f(x))),
    "vmap": lambda f: lambda x: nf.vmap(f)(np.stack([x, x + 1])),
    "hessian": lambda f: nf.hessian(lambda x: np.sum(f(x))),
    "vmap of grad": lambda f: lambda x: nf.vmap(nf.grad(lambda x: np.sum(f(x))))(np.stack([x, x + 1])),
    "grad of vmap": lambda f: nf.grad(lambda x: np.sum(nf.vmap(f)(np.stack([x, x + 1])))),
    "jvp": lambda f: lambda x: nf.jvp(f, (x,), (np.ones(3),))[1],
}


@pytest.mark.parametrize("name", STACKS)
def test_transforms_agree_with_those_of_the_undecorated_function(name, monkeypatch):
    def f(x):
        y = np.zeros(4)
        y[1:] = x * x * nf.stop_gradient(x)
        return y[1:]

    expected = [STACKS[name](f)(X + start) for start in range(3)]
    monkeypatch.delattr("ndflow._jit.dispatcher.Dispatcher._run_python")
    compiled = nf.function(f, strict=True)
    for start in range(3):
        assert_allclose(STACKS[name](compiled)(X + start), expected[start])
    assert_allclose(compiled(X), X**3)
    assert compiled.experimental_get_tracing_count() == 1


def test_writes_to_arguments_are_differentiated():
    def step(u, rate):
        u[1:] += rate * u[:-1] * u[1:]

    def loss(u, advance):
        for _ in range(3):
            advance(u, 0.1)
        return np.sum(u)

    compiled = nf.function(step, strict=True)
    assert_allclose(nf.grad(loss)(X, compiled), nf.grad(loss)(X, step))
    assert compiled._executables[0].has_run


def test_captured_variables_and_stores_keep_their_gradients():
    state = types.SimpleNamespace(w=nf.Variable(X), h=np.ones(3))

    @nf.function(strict=True)
    def advance():
        state.h = state.h * state.w
        return np.mean(state.h > 0)

    advance()
    state.h = np.ones(3)
    with nf.GradientTape() as tape:
        share = float([advance() for _ in range(3)][-1])
    assert_allclose(tape.gradient(state.h, state.w), 3 * X**2)
    assert share == pytest.approx(2 / 3)


def test_a_gradient_uses_the_draw_that_the_value_did():
    f = nf.function(lambda x: x * np.random.rand(3), strict=True)
    for _ in range(3):
        value, pullback = nf.vjp(f, X)
        assert_allclose(pullback(np.ones(3))[0] * X, value)


def test_branches_on_data_under_a_tape():
    f = nf.function(lambda x: x * 2 if x[0] > 0 else x * 3, strict=True)
    assert [float(nf.grad(f)(X * sign)[0]) for sign in (1, -1, 1, -1)] == [2, 3, 2, 3]


def test_custom_gradients_survive_a_recording_made_without_a_tape():
    @nf.custom_gradient
    def halved(x):
        return x * 1, lambda g: g / 2

    f = nf.function(lambda x: halved(x) * 3, strict=True)
    f(X)
    for _ in range(2):
        assert_array_equal(nf.grad(f)(X), [1.5] * 3)


def test_a_captured_tape_sees_inside():
    x = tnp.asarray(X)

    @nf.function
    def f(tape):
        with tape.stop_recording():
            constant = x * 1
        return x * constant

    with nf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        results = [f(tape) for _ in range(3)]
    assert_array_equal([tape.gradient(y, x) for y in results], [X] * 3)


def test_a_batched_index_into_a_captured_view():
    table = tnp.arange(6.0).reshape(3, 2)
    f = nf.function(nf.vmap(lambda i: table[i] * 2), strict=True)
    for rows in ([0, 2], [1, 1]):
        assert_array_equal(f(np.array(rows)), table[rows] * 2)


def test_gradient_of_compiled_call_whose_rules_run_in_python(monkeypatch):
    compiled, x = nf.jit(lambda x: (np.sin(x) * x).sum()), nf.constant([0.5, 1.5])
    monkeypatch.setattr(
        "ndflow._jit.dispatcher.Dispatcher._should_compile", lambda self, *args: self is compiled
    )
    for _ in range(3):
        with nf.GradientTape() as tape:
            tape.watch(x)
            y = compiled(x)
        np.testing.assert_allclose(tape.gradient(y, x), np.sin(x) + x * np.cos(x))

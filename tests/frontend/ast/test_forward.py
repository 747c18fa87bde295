"""Forward mode, Jacobians and second derivatives of Python's own loops, against finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from tests.frontend.ast.test_gradients import DATA, FUNCTIONS, histories, newton, sweeps_in_place
from tests.modes import numerical_gradient

STRIDED = np.arange(12.0)[::-3] / 10


def difference(function, x, v, step=1e-6):
    return (np.asarray(function(x + step * v)) - np.asarray(function(x - step * v))) / (2 * step)


def points(shape=(4, 4), count=3):
    return [np.random.default_rng(seed).normal(size=(2, *shape)) for seed in range(count)]


def read(function):
    """Compiled from its source, even where it is so short that a recording would serve."""
    compiled = nf.jit(function, strict=True)
    compiled._policy.prefers_ast = True
    return compiled


def names_in(compiled):
    return {getattr(each, "name", "") for each in compiled._executables[0].capture.program.statements()}


def rotations(a):
    z = a[0] + 1j * a[1]
    while abs(z).max() < 4:
        z = z * np.exp(1j * z.real) * 1.5 + np.conj(z) * 0.1 / np.sqrt(z)
    return z.imag @ np.cumsum(abs(z)) + math.erf(z[0].real / 4)


def from_a_constant(a):
    x = STRIDED
    while x.max() < 3:
        x = np.where(x > 1, x, 0.5) + np.concatenate([abs(a[0, :2]), x[:2] ** 2]) + 0.3
    return np.prod(x) + np.linalg.eigvalsh(a @ a.T * x[0])[-1] + np.linalg.det(a)


def bisected(a, low=0.0, high=4.0):
    if high - low < 0.3 + 0.1 * math.tanh(a[0, 0]):
        return np.sin(a * low).sum()
    middle = (low + high) / 2 + 0.05 * math.sin(a[1, 1])
    return bisected(a, low, middle) * 0.5 + bisected(a * 0.9, middle, high)


@pytest.mark.parametrize("function", [*FUNCTIONS, rotations, from_a_constant, bisected])
def test_a_tangent_compiles_with_no_stack_and_matches_differences(function):
    compiled = read(lambda x, v: nf.jvp(function, (x,), (v,)))
    for x, v in points():
        value, tangent = compiled(x, v)
        assert_allclose(value, function(x.copy()))
        assert_allclose(tangent, difference(function, x, v), rtol=1e-5, atol=1e-6)
    assert compiled.experimental_get_tracing_count() == 1
    assert names_in(compiled).isdisjoint(("push", "enrol"))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_hessian_times_a_vector_goes_through_the_stack(function):
    compiled, gradient = read(nf.hvp(function)), nf.grad(function)
    for x, v in points(count=2):
        assert_allclose(compiled(x, v), difference(gradient, x, v), rtol=1e-5, atol=1e-5)
    assert compiled.experimental_get_tracing_count() == 1


def spiral(x, count):
    out = np.zeros(count)
    for i in range(count):
        while x[0] ** 2 < 1 + i:
            x = x * 1.2 + 0.1 * np.sin(x[::-1]) ** 2 * np.sign(x)
        out[i] = x @ x
    return out


@pytest.mark.parametrize(("size", "count", "is_reversed"), [(2, 9, False), (12, 2, True)])
def test_a_jacobian_takes_the_cheaper_mode(size, count, is_reversed):
    compiled = nf.jit(nf.jacobian(spiral), strict=True)
    for x, _ in points((size,)):
        columns = [difference(lambda x: spiral(x, count), x, v) for v in np.eye(size)]
        assert_allclose(compiled(x, count), np.transpose(columns), rtol=1e-5, atol=1e-6)
    assert ("begin_gradient" in names_in(compiled)) == is_reversed


def test_a_jacobian_keeps_nests_and_serves_every_size():
    def model(parameters, scale):
        x, steps = parameters["x"], 0
        while abs(x).max() < 5:
            x, steps = x * scale + parameters["shift"], steps + 1
        return (x[1:], {"total": x.sum()}), steps

    derivative = nf.jacobian(model, (0, 1), has_aux=True)
    compiled = nf.jit(derivative, strict=True)
    for size in (3, 4, 5, 6):
        given = {"x": np.linspace(0.1, 1, size), "shift": 0.2}, 1.5
        found, expected = compiled(*given), derivative(*given)
        assert nf.tree.flatten(found)[1] == nf.tree.flatten(expected)[1]
        for pair in zip(nf.tree.leaves(found), nf.tree.leaves(expected), strict=True):
            assert_allclose(*map(np.asarray, pair), strict=True)


def test_the_effects_of_a_function_happen_once_for_a_whole_jacobian(capsys):
    counts = np.zeros(1)

    def noisy(x):
        print("called")
        return spiral(x, 3)

    def counting(x):
        counts[0] += 1
        return spiral(x, 3)

    for function in (noisy, counting):
        nf.jit(nf.jacobian(function))(np.array([0.4, 0.7]))
    assert (capsys.readouterr().out, counts[0]) == ("called\n", 1)


@pytest.mark.parametrize("function", [newton, histories])
def test_a_hessian_compiles(function):
    compiled, gradient = nf.jit(nf.hessian(function), strict=True), nf.grad(function)
    for x, v in points(count=2):
        assert_allclose(np.tensordot(compiled(x), v), difference(gradient, x, v), rtol=1e-5, atol=1e-5)


def cube_root(a):
    x = a
    while abs(x**3 - a) > 1e-14 * a:
        x -= (x**3 - a) / (3 * x * x)
    return x


def test_gradients_of_gradients_compile_and_are_batched():
    second, third = nf.grad(nf.grad(cube_root)), nf.grad(nf.grad(nf.grad(cube_root)))
    a = np.array([2.0, 9.0, 30.0])
    assert_allclose(nf.jit(nf.vmap(second), strict=True)(a), -2 / 9 * a ** (-5 / 3))
    assert_allclose(nf.jit(third, strict=True)(2.0), 10 / 27 * 2 ** (-8 / 3))


def test_a_penalty_on_a_gradient_is_differentiated():
    def penalty(a):
        return np.sum(nf.grad(sweeps_in_place)(a * DATA) ** 2)

    x = points()[0][0]
    assert_allclose(nf.jit(nf.grad(penalty), strict=True)(x), nf.grad(penalty)(x), rtol=1e-9, atol=1e-12)


def test_forward_mode_nests_over_a_gradient():
    def third(x, v):
        return nf.jvp(lambda x: nf.hvp(newton)(x, v), (x,), (v,))[1]

    x, v = points()[0]
    expected = difference(lambda x: nf.hvp(newton)(x, v), x, v)
    assert_allclose(nf.jit(third, strict=True)(x, v), expected, rtol=1e-5, atol=1e-6)


def test_rows_of_tangents_and_of_hessians_take_their_own_paths():
    xs, vs = np.moveaxis(points(), 1, 0)
    tangents = nf.jit(nf.vmap(lambda x, v: nf.jvp(newton, (x,), (v,))[1]), strict=True)
    assert_allclose(tangents(xs, vs), [difference(newton, *pair) for pair in zip(xs, vs, strict=True)], 1e-6)
    products = nf.jit(nf.vmap(nf.hvp(newton)), strict=True)
    assert_allclose(products(xs, vs), list(map(nf.hvp(newton), xs, vs)), atol=1e-12)


def test_a_gradient_goes_through_recursion():
    compiled = nf.jit(nf.grad(bisected), strict=True)
    for x, _ in points(count=2):
        assert_allclose(compiled(x), numerical_gradient(bisected, x), rtol=1e-5, atol=1e-6)

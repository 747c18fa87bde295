"""The functional forms, and the checker of derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes

X = np.array([0.5, -1.5, 2.0])
A = np.arange(6.0).reshape(2, 3) / 5


def test_grad_takes_python_floats_numpy_arrays_and_structures():
    assert nf.grad(nf.grad(lambda x: x**3))(2.0) == 12
    found = nf.grad(lambda p, data: data.dot(p["w"]).sum() * p["b"][0])({"w": X, "b": [2.0]}, A)
    assert_allclose(found["w"], 2 * A.sum(0))
    assert_allclose(found["b"][0], (A @ X).sum())


def test_the_gradient_has_the_arguments_dtype():
    assert nf.grad(lambda x: (x * X).sum())(X.astype(np.float32)).dtype == np.float32


def test_the_function_may_write_to_its_arguments_and_aliases_are_independent():
    def f(a, b):
        a *= b
        return a.sum() + b.sum()

    x = X.copy()
    assert_allclose(nf.grad(f, (0, 1))(x, x), [X, X + 1])
    assert_allclose(x, X)


def test_auxiliary_results_pass_through():
    def f(x):
        return (x * x).sum(), {"label": "squares"}

    (value, aux), gradient = nf.value_and_grad(f, has_aux=True)(X)
    assert (value, aux) == (6.5, {"label": "squares"})
    assert_allclose(gradient, 2 * X)
    assert nf.grad(f, has_aux=True)(X)[1] == nf.hessian(f, has_aux=True)(X)[1] == aux


def test_code_that_holds_numpy_is_differentiated_as_it_stands():
    def f(x):
        buffer = np.zeros(2)
        buffer[:] = np.array([x[0], x[1] * x[2]])
        return buffer.sum()

    assert_allclose(nf.grad(f)(X), [1, 2, -1.5])


def test_an_inner_gradient_treats_an_outer_argument_as_fixed():
    assert nf.grad(lambda x: x * nf.grad(lambda y: x + y)(x))(1.0) == 1


@pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)
def test_jacobians_hessians_and_products_agree(mode):
    def f(x):
        return tnp.tanh(A @ x)

    slopes = (1 - np.tanh(A @ X) ** 2)[:, None] * A
    assert_allclose(mode(nf.jacobian(f), X), slopes)
    assert_allclose(mode(nf.hessian(f), X), -2 * np.einsum("i,ij,ik->ijk", np.tanh(A @ X), slopes, A))
    assert_allclose(mode(lambda x: nf.jvp(f, (x,), (x * x,))[1], X), slopes @ X**2)
    assert_allclose(mode(lambda x: nf.vjp(f, x)[1](x[:2])[0], X), X[:2] @ slopes)


def test_a_tall_jacobian_takes_one_pass_for_each_input():
    times = np.linspace(0, 1, 200_000)
    found = nf.jacobian(lambda a, rates: a * tnp.exp(-rates[0] * times) + rates[1], (0, 1))(2.0, X[:2])
    assert_allclose(found[0], np.exp(-0.5 * times))
    assert_allclose(found[1], np.stack([-2 * times * np.exp(-0.5 * times), np.ones_like(times)], 1))


def test_the_hessian_in_two_arguments_has_four_blocks():
    assert nf.hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


def test_jacobians_of_complex_functions():
    z = X + 1j * X[::-1]
    assert_allclose(nf.jacobian(lambda z: z * z)(z), np.diag(2 * z))
    assert_allclose(nf.jacobian(lambda x: tnp.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_allclose(nf.jvp(lambda z: z * z.conj() * z, (z,), (1j * z,))[1], 1j * z * z * z.conj())


def test_forward_mode_through_writes_nested_results_and_itself():
    def f(x):
        x[1:] *= x[:-1]
        return {"x": x, "where": x.argmax(), "fixed": tnp.ones(2)}

    _, tangents = nf.jvp(f, [X], [np.ones(3)])
    assert_allclose(tangents["x"], [1, -1, 0.5])
    assert (tangents["where"], tangents["fixed"].tolist()) == (0, [0, 0])
    assert_allclose(nf.jvp(lambda x: nf.jvp(tnp.sin, (x,), (1.0,))[1], (0.5,), (1.0,))[1], -np.sin(0.5))


def test_a_pullback_may_be_called_again_after_its_value_is_overwritten():
    value, pullback = nf.vjp(tnp.exp, X)
    value[:] = 0
    assert_allclose([pullback(np.ones(3))[0], pullback(X)[0]], [np.exp(X), X * np.exp(X)])


@pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)
def test_stop_gradient(mode):
    assert_allclose(mode(nf.grad(lambda x: x * nf.stop_gradient({"x": x})["x"]), X), X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nf.grad(tnp.sum)(tnp.arange(2)), TypeError, "int64"),
        (lambda: nf.grad(tnp.sum, 1)(X), TypeError, "argnums=1"),
        (lambda: nf.grad(lambda x: (x, x))(X), TypeError, "has_aux"),
        (lambda: nf.grad(tnp.sum, has_aux=True)(X), TypeError, "aux"),
        (lambda: nf.jvp(tnp.sin, X, X), TypeError, "tuples"),
        (lambda: nf.jvp(tnp.sin, (X,), (X[:2],)), ValueError, "tangent has shape"),
        (lambda: nf.vjp(tnp.sin, X)[1](1.0), ValueError, "cotangent has shape"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_check_gradients_accepts_right_derivatives(dtype):
    def f(x, count, scale):
        return {"powers": tnp.sin(x) ** count * scale["by"], "size": abs(x).sum()}

    nf.check_gradients(f, X.astype(dtype), 3, {"by": 1.5}, order=2)


def test_check_gradients_names_the_worst_entry():
    wrong = nf.custom_op(np.sin, lambda g, out, x: g * np.cos(x) * [1, 1.001, 1])
    with pytest.raises(AssertionError, match=r"reverse-mode .* entry \[1\] of argument 1"):
        nf.check_gradients(lambda a, b: a * wrong(b), X, X)


def test_check_gradients_finds_a_wrong_tangent_and_a_wrong_second_derivative():
    wrong = nf.custom_op(np.sin, lambda g, out, x: g * np.cos(x), jvp=lambda tangents, out, x: tangents[0])
    with pytest.raises(AssertionError, match="forward-mode"):
        nf.check_gradients(wrong, X)
    flat = nf.custom_gradient(lambda x: (tnp.sin(x), lambda g: g * nf.stop_gradient(tnp.cos(x))))
    nf.check_gradients(flat, X)
    with pytest.raises(AssertionError, match="order 2"):
        nf.check_gradients(flat, X, order=2)

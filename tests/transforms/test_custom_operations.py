"""Opaque NumPy code as an operation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.errors import NoValueError
from tests import modes
from tests.transforms.stacks import GRADIENTS

X = np.array([0.5, -1.5, 2.0])
each_way = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
each_mode = pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)


def running_squares(x):
    assert type(x) is np.ndarray
    assert type(np.zeros(1)) is np.ndarray
    x *= x
    return np.cumsum(x)


RULES = {
    "gradient": {"gradient": lambda g, out, x: 2 * x * np.cumsum(g[::-1])[::-1]},
    "jvp": {"jvp": lambda tangents, out, x: np.cumsum(2 * x * tangents[0])},
    "numerical": {"gradient": "numerical"},
}
RULES["both"] = RULES["gradient"] | RULES["jvp"]


@each_way
@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_any_one_rule_serves_every_transform(gradient, rules):
    operation = nf.custom_op(**rules)(running_squares)
    assert_allclose(
        gradient(lambda x: (operation(x) * x[0]).sum(), X), X * [3, 2, 1] + [9.25, 0, 0], rtol=1e-7
    )


@each_way
def test_several_inputs_and_results_with_fixed_arguments(gradient):
    def rule(upstream, out, x, power, y, *, offset):
        return upstream[0] * power * x ** (power - 1) * y, None, upstream[0] * x**power + upstream[1]

    @nf.custom_op(gradient=rule)
    def operation(x, power, y, *, offset):
        return x**power * y, y.sum() + offset, x.argmax()

    def f(x):
        first, second, _ = operation(x, 2, x + 1, offset=5.0)
        return first.sum() + 2 * second

    assert_allclose(gradient(f, X), 3 * X**2 + 2 * X + 2)


def test_numerical_gradients_of_complex_inputs_and_single_precision():
    operation = nf.custom_op(lambda z: np.abs(z) ** 2, gradient="numerical")
    assert_allclose(nf.grad(operation)(X + 1j), 2 * (X + 1j), rtol=1e-7)
    assert_allclose(nf.grad(operation)(X.astype(np.float32)), 2 * X, rtol=1e-3)


@each_mode
def test_a_reused_result_buffer_is_copied(mode):
    scratch = np.empty(3)
    doubled = nf.custom_op(lambda x: np.multiply(x, 2, out=scratch))
    assert_allclose(mode(lambda x: [doubled(x), doubled(x + 1)], X), [2 * X, 2 * X + 2])


def test_a_python_float_stays_a_run_time_value():
    scaled = nf.custom_op(lambda x, factor: x * factor, lambda g, out, x, factor: (g * factor, None))
    gradient = nf.function(nf.grad(scaled), strict=True)
    assert [gradient(X, factor).tolist() for factor in (2.0, 3.0)] == [[2] * 3, [3] * 3]
    assert gradient.experimental_get_tracing_count() == 1


@pytest.mark.usefixtures("with_batching_errors")
def test_result_gives_the_shape_where_ones_cannot():
    def inverse(a):
        return np.linalg.inv(a)

    def mapped(operation):
        def where_regular(a):
            return nf.cond(a[0, 0] > 0, lambda: operation(a), lambda: a)

        return nf.vmap(where_regular)(np.stack([2 * np.eye(2), np.zeros((2, 2))]))

    with pytest.raises(NoValueError, match=r"inverse failed on arrays of ones.*`result`"):
        mapped(nf.custom_op(inverse))
    assert_allclose(
        mapped(nf.custom_op(inverse, result=lambda spec: spec)), [np.eye(2) / 2, np.zeros((2, 2))]
    )
    with pytest.raises(ValueError, match="inverse returned shapes"):
        nf.custom_op(inverse, result=lambda spec: nf.TensorSpec([3], spec.dtype))(np.eye(2))


@each_way
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, out, x: g[:2], r"gradient 0 of sin has shape \(2,\)"),
        (lambda g, out, x: (g, g), "sin must return 1"),
    ],
)
def test_a_gradient_of_the_wrong_shape_or_count_names_the_operation(gradient, rule, message):
    with pytest.raises(ValueError, match=message):
        gradient(lambda x: nf.custom_op(np.sin, rule)(x).sum(), X)


def test_a_second_derivative_of_opaque_rules_is_refused():
    operation = nf.custom_op(running_squares, **RULES["both"])
    with pytest.raises(
        nf.NoGradientError, match=r"(?s)running_squares has no second derivative.*custom_gradient"
    ):
        nf.hessian(lambda x: operation(x).sum())(X)


def test_an_array_taken_from_around_the_operation_is_noticed():
    def f(x):
        y = x * 2
        return nf.custom_op(lambda a: a * y)(tnp.ones(3)).sum()

    with pytest.raises(nf.NoGradientError, match="from a closure"):
        nf.grad(f)(X)
    fast = nf.function(f)
    with pytest.warns(nf.CompileWarning):
        fast(X)
    assert fast(X + 1) == 2 * (X + 1).sum()


def test_bad_definitions_are_named():
    with pytest.raises(ValueError, match="'numerical'"):
        nf.custom_op(np.sin, gradient="exact")
    with pytest.raises(TypeError, match="arrays of numbers"):
        nf.custom_op(lambda x: "text")(X)

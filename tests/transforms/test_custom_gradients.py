"""A rule of the user's holds under every transform, and in a recorded program."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.transforms.stacks import GRADIENTS

X = np.array([0.5, -1.5, 2.0])
each_way = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)


@nf.custom_gradient
def steep(x, scale):
    """Its rule is three times the true one, so that a test can tell which of them ran."""
    hidden = tnp.exp(x)
    return hidden * scale, lambda g: (3 * g * hidden * scale, 3 * tnp.sum(g * hidden))


@each_way
def test_the_rule_replaces_the_derivative(gradient):
    assert_allclose(gradient(lambda x: steep(x, tnp.array(2.0)).sum(), X), 6 * np.exp(X))
    assert_allclose(gradient(lambda x: steep(tnp.zeros(3), x[0]).sum(), X), [9, 0, 0])


@each_way
def test_stop_gradient_holds(gradient):
    assert_allclose(gradient(lambda x: (x * nf.stop_gradient(x)).sum(), X), X)


@each_way
def test_later_writes_to_the_argument_and_the_value_do_not_reach_the_rule(gradient):
    @nf.custom_gradient
    def sine(x):
        return tnp.sin(x), lambda g: g * tnp.cos(x)

    def f(x):
        y = x * 1
        y[:] = sine(y)
        return y.sum()

    assert_allclose(gradient(f, X), np.cos(X))


@each_way
def test_several_results_and_a_rule_that_writes_to_its_upstream(gradient):
    @nf.custom_gradient
    def split(x, label):
        def rule(of_head, of_tail):
            of_tail *= 5
            return tnp.append(of_head, of_tail)

        return {label: x[0], "tail": x[1:]}, rule

    assert_allclose(gradient(lambda x: (split(x, "head")["tail"] + x[1:]).sum(), X), [0, 6, 6])


def test_a_shared_argument_gets_the_sum_over_rows():
    rows = np.stack([X, 2 * X])
    assert_allclose(nf.grad(lambda s: nf.vmap(lambda x: steep(x, s))(rows))(2.0), 3 * np.exp(rows).sum())


@pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)
def test_a_rule_around_an_opaque_operation_gives_higher_orders(mode):
    opaque = nf.custom_op(np.exp)

    @nf.custom_gradient
    def by_value(x):
        y = opaque(x)
        return y, lambda g: g * y

    @nf.custom_gradient
    def by_calling_itself(x):
        return opaque(x), lambda g: g * by_calling_itself(x)

    for f in (by_value, by_calling_itself):
        assert_allclose(mode(nf.grad(nf.grad(nf.grad(f))), X), np.exp(X))


@pytest.mark.parametrize("wrap", [lambda f: f, nf.vmap], ids=["eager", "batched"])
def test_variables_get_the_gradients_that_the_rule_lists(wrap):
    w = nf.Variable(2.0)

    @nf.custom_gradient
    def scaled(x):
        def rule(g, variables=None):
            assert variables[0] is w
            return g * w, [10 * g * x]

        return x * w, rule

    with nf.GradientTape() as tape:
        y = wrap(scaled)(X) if wrap is nf.vmap else scaled(X.sum())
    assert_allclose(tape.gradient(y, w), 10 * X.sum())


def test_a_differentiated_array_that_the_rule_omits_is_an_error():
    def f(x):
        return nf.custom_gradient(lambda y: (x * y, lambda g: g * x))(x)

    with pytest.raises(nf.NoGradientError, match="none of its positional arguments"):
        nf.grad(f)(X)


@nf.custom_gradient
def through_numpy(x):
    plain = x.numpy()
    return np.sin(plain), lambda g: g.numpy() * np.cos(plain)


def test_numpy_inside_serves_both_modes():
    assert_allclose(nf.grad(through_numpy)(X), np.cos(X))
    assert_allclose(nf.jvp(through_numpy, (X,), (X,))[1], X * np.cos(X))
    buffered = nf.custom_gradient(lambda x: (2 * x, lambda g: 2 * pickle.loads(pickle.dumps(g))))
    with pytest.raises(nf.NoGradientError):
        nf.jvp(buffered, (X,), (X,))


def test_a_rule_that_needs_values_is_not_compiled_wrongly():
    clipped = nf.custom_gradient(lambda x: (x, lambda g: g if g.max() < 1 else g / g.max()))
    gradient = nf.function(nf.grad(lambda x: (clipped(x) ** 2).sum()))
    with pytest.warns(nf.CompileWarning):
        assert_allclose(gradient(X), X / 2)
    assert_allclose(gradient(X / 10), X / 5)
    rows = nf.vmap(nf.grad(lambda x: (clipped(x) ** 2).sum()))(np.stack([X, X / 10]))
    assert_allclose(rows, [X / 2, X / 5])


@each_way
@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda g: g[:2], r"gradient 0 of broken has shape \(2,\)"), (lambda g: (g, g), "broken must return 1")],
)
def test_a_gradient_of_the_wrong_shape_or_count_names_the_function(gradient, rule, message):
    @nf.custom_gradient
    def broken(x):
        return x * 2, rule

    with pytest.raises(ValueError, match=message):
        gradient(lambda x: broken(x).sum(), X)

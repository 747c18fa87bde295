"""TensorFlow code inside ndflow code."""

import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.tensorflow import running
from tests.tensorflow.running import assert_same

X = np.array([[0.3, -1.2, 2.0], [0.5, 0.1, -0.7]])


def through_tensorflow(x):
    found = nf.tensorflow.call(
        lambda x, power, axis: {"p": tf.nn.softmax(x, axis) ** power}, x * 2, 2.0, axis=1
    )
    return tnp.sum(found["p"] * x)


def in_numpy(x):
    return np.sum((np.exp(2 * x) / np.exp(2 * x).sum(1, keepdims=True)) ** 2 * x)


@pytest.mark.parametrize("mode", modes.MODES.values())
def test_values_and_gradients_in_every_mode(mode):
    assert_same(mode(nf.value_and_grad(through_tensorflow), X), modes.eager(nf.value_and_grad(in_numpy), X))


def test_second_derivatives():
    assert_same(modes.eager(nf.hessian(through_tensorflow), X), modes.eager(nf.hessian(in_numpy), X))


def test_inside_wrap_it_is_plain_tensorflow():
    found, expected = (running.with_gradients(nf.tensorflow.wrap(f)) for f in (through_tensorflow, in_numpy))
    assert_same(running.xla(found, X), running.eager(expected, X))


def test_the_gradient_sees_the_draws_of_the_forward_pass():
    x = tnp.ones(50)
    with nf.GradientTape() as tape:
        tape.watch(x)
        y = nf.tensorflow.call(tf.nn.dropout, x, 0.5)
    assert set(y.tolist()) == {0, 2}
    assert tape.gradient(y, x).tolist() == y.tolist()


def test_integer_operands_and_results_have_no_gradient():
    def largest(x):
        values, places = nf.tensorflow.call(tf.math.top_k, x, np.int32(1))
        return values.sum() + places.sum()

    assert nf.grad(largest)(X).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_what_is_not_a_function_is_refused():
    for refuse in (nf.tensorflow.call, nf.tensorflow.wrap):
        with pytest.raises(TypeError, match="takes a function"):
            refuse(X)

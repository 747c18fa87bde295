"""Python's own loops and branches inside `wrap`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
from tests.backends import control_programs as programs
from tests.tensorflow import running


def with_gradient(function):
    @tf.function(input_signature=[tf.TensorSpec([None, 5], tf.float64)])
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = nf.tensorflow.wrap(function)(x)
        return y, tf.convert_to_tensor(tape.gradient(y, x))

    return both


@pytest.mark.parametrize(
    "function",
    [
        programs.branch_on_data,
        programs.while_with_two_tests,
        programs.sum_of_rows,
        programs.appended_states,
    ],
)
def test_one_graph_has_the_values_and_gradients_for_any_number_of_rows(function):
    both = with_gradient(function)
    for x in programs.inputs(2, 3, 7, 4):
        value, gradient = both(x)
        running.assert_same(value, function(x.copy()))
        assert np.sum(gradient * np.cos(x)) == pytest.approx(programs.slope(function, x, np.cos(x)), 1e-5)


def test_a_long_loop_is_one_of_the_graphs_and_reads_a_keras_weight():
    rate = keras.Variable(np.float32([0.001, 0.002]))

    @tf.function
    @nf.tensorflow.wrap
    def decay(x):
        for _ in range(1000):
            x -= rate * x
        return x

    with tf.GradientTape() as tape:
        y = decay(tf.ones(2))
    kept = 1 - np.float32([0.001, 0.002])
    running.assert_same([y, tape.gradient(y, rate)], [kept**1000, -1000 * kept**999], 1e-3)
    assert len(decay.get_concrete_function(tf.ones(2)).graph.get_operations()) < 40


def test_an_assertion_on_data_fails_when_the_graph_runs():
    @tf.function
    @nf.tensorflow.wrap
    def checked(x):
        assert x.min() >= 0, "negative"
        return x

    assert checked(tf.ones(1)) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        checked(-tf.ones(1))


def test_forward_mode_follows_ndflows_rules():
    x = tf.constant([0.0, 4.0])
    with tf.autodiff.ForwardAccumulator(x, tf.ones(2)) as accumulator:
        y = nf.tensorflow.wrap(lambda x: np.where(x > 0, np.sqrt(x), 0))(x)
    assert accumulator.jvp(y).numpy()[1] == 0.25

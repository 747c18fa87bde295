"""A program for `tf.experimental.numpy`, with only that import changed, under TensorFlow's own transforms."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.experimental.numpy as theirs

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.tensorflow import private
from tests.tensorflow.running import assert_same

BATCH = np.random.default_rng(0).normal(size=(4, 3))


class Model:
    def __init__(self, xp):
        self.xp, rng = xp, np.random.default_rng(1)
        self.weights = [
            xp.array(rng.normal(size=6)).reshape(3, 2) if xp is tnp else xp.array(rng.normal(size=(3, 2)))
        ]
        self.weights.append(xp.array(rng.normal(size=2)))

    def __call__(self, x):
        return self.xp.tanh(self.xp.matmul(x, self.weights[0]) + self.weights[1])

    def gradients(self, x):
        with tf.GradientTape() as tape:
            tape.watch(self.weights)
            loss = self.xp.sum(self.xp.square(self(x)))
        return tape.gradient(loss, self.weights)

    def of_one_row(self, row):
        return self.gradients(self.xp.expand_dims(row, 0))

    def jacobians(self, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = self(x)
        return tape.batch_jacobian(y, x)

    def on_a_device(self, x):
        with tf.device("/device:CPU:1"):
            return self.gradients(x)


USES = {
    "tape": lambda model, x: model.gradients(x),
    "batch_jacobian": lambda model, x: model.jacobians(x),
    "function": lambda model, x: tf.function(model.gradients)(x),
    "vectorized_map": lambda model, x: tf.vectorized_map(model.of_one_row, x),
    "map_fn": lambda model, x: tf.map_fn(model.of_one_row, x, fn_output_signature=[tf.float64] * 2),
    "device": lambda model, x: model.on_a_device(x),
}


@pytest.mark.parametrize("name", USES)
def test_a_model_of_arrays_gives_tensorflows_answers(name):
    model, expected = Model(tnp), USES[name](Model(theirs), theirs.array(BATCH))
    for _ in range(2):
        assert_same(USES[name](model, tnp.array(BATCH)), expected)


def test_watched_weights_train_in_place():
    w = tnp.random.randn(3)
    for _ in range(40):
        with tf.GradientTape() as tape:
            tape.watch(w)
            loss = nf.reduce_sum(tnp.square(w - nf.ones(3)))
        w -= 0.25 * tape.gradient(loss, w)
    assert_same(w.numpy(), np.ones(3))


def test_ndflows_variables_belong_to_its_own_tape():
    with tf.GradientTape() as tape, pytest.raises(TypeError, match=r"ndflow\.GradientTape"):
        tape.watch(nf.Variable([1.0]))


def test_a_function_draws_anew_unless_it_seeds_its_generator():
    held = tnp.random.default_rng(0)

    @tf.function
    def draws():
        rows = nf.vmap(lambda x: x + tnp.random.rand())(tnp.zeros(3))
        found = tnp.random.randn(3), held.normal(size=3), rows, tnp.random.default_rng(7).normal(size=3)
        return list(map(tf.convert_to_tensor, found))

    first, second = np.array(draws()), np.array(draws())
    assert len({*first[:3].ravel(), *second[:3].ravel()}) == 18
    assert_same([first[3], second[3]], [np.random.default_rng(7).normal(size=3)] * 2)


def test_tensorflows_dtypes_are_accepted():
    x = tf.ones(2)
    made = [tnp.zeros(x.shape, x.dtype), tnp.arange(2).astype(x.dtype), tnp.add(1, 2, dtype=x.dtype)]
    made += [tnp.array([1], dtype=tf.float32), nf.constant(1, tf.float32), tnp.arange(2).sum(dtype=x.dtype)]
    assert {each.dtype for each in made} == {np.dtype(np.float32)}


def test_the_few_names_that_such_programs_use_beside_tnp():
    for name, arguments in {
        "ones": [(2, 1)],
        "zeros": [[3]],
        "reduce_sum": [BATCH, [0]],
        "reduce_mean": [BATCH],
    }.items():
        assert_same(getattr(nf, name)(*arguments), getattr(tf, name)(*arguments))


def test_a_private_name_that_a_release_lacks_is_named():
    with pytest.raises(ImportError, match=rf"record\.no_such_name, which TensorFlow {tf.__version__}"):
        private._found("tensorflow.python.eager.record", "no_such_name")

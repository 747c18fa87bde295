"""Wrapped NumPy code trains in Keras, and saves and exports with the model."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
from benchmarks import tensorflow_interop
from examples import keras_digits
from tests.tensorflow import models
from tests.tensorflow.running import assert_same

LOADER = """
import sys
sys.modules["ndflow"] = sys.modules["keras"] = sys.modules["jax"] = sys.modules["pandas"] = None
import numpy as np, tensorflow as tf
model, cases = tf.saved_model.load(sys.argv[1]), np.load(sys.argv[2])
for size in (1, 4, 9):
    np.testing.assert_allclose(model.serve(cases["x"][:size]), cases[f"y{size}"], rtol=1e-5, atol=1e-6)
x = tf.constant(cases["x"])
with tf.GradientTape() as tape:
    tape.watch(x)
    y = model.serve(x)
np.testing.assert_allclose(tape.gradient(y, x), cases["gradient"], rtol=1e-4, atol=1e-6)
"""


@pytest.fixture(scope="module")
def trained():
    return models.fitted(models.IN_NUMPY)


@pytest.fixture(scope="module")
def by_hand():
    return models.fitted(models.BY_HAND).get_weights()


def test_fit_with_a_last_batch_of_one_reaches_the_weights_of_tensorflow_ops(trained, by_hand):
    assert_same(trained.get_weights(), by_hand, 1e-5)
    assert not np.allclose(by_hand[0], models.built(models.BY_HAND).get_weights()[0], atol=1e-3)


def test_fit_under_xla(by_hand):
    assert_same(models.fitted(models.IN_NUMPY, jit_compile=True).get_weights(), by_hand, 1e-5)


def test_a_keras_file_loads_with_custom_objects(trained, tmp_path):
    trained.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", {f.__name__: f for f in models.IN_NUMPY})
    assert_same(loaded(models.X), trained(models.X))
    assert loaded.loss is trained.loss


def test_an_export_runs_and_differentiates_where_ndflow_cannot_be_imported(trained, tmp_path):
    trained.export(tmp_path / "model", verbose=False)
    x = tf.constant(models.X[:9])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = trained(x)
    outputs = {f"y{size}": trained(x[:size]) for size in (1, 4, 9)}
    np.savez(tmp_path / "cases.npz", x=x, gradient=tape.gradient(y, x), **outputs)
    command = [sys.executable, "-c", LOADER, tmp_path / "model", tmp_path / "cases.npz"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr


def test_a_host_call_stops_an_export_with_its_name(tmp_path):
    smooth = nf.tensorflow.wrap(nf.custom_op(np.sinc, gradient="numerical"))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, smooth)])
    with pytest.raises(ValueError, match="sinc"):
        model.export(tmp_path, verbose=False)


def test_a_layer_computes_with_its_own_weights_in_numpy():
    class Scale(keras.layers.Layer):
        def build(self, shape):
            self.factors = self.add_weight(shape[1:], "ones")

        @nf.tensorflow.wrap
        def call(self, x, training=False):
            return np.multiply(x, self.factors) + (0 if training else 1)

    layer, x = Scale(), tf.constant([[1.0, 2.0], [3.0, 4.0]])
    with tf.GradientTape() as tape:
        y = layer(x, training=True)
    assert_same([y, tape.gradient(y, layer.factors), layer(x)], [x, tf.constant([4.0, 6.0]), x + 1])


def test_mirrored_replicas_reach_the_weights_of_one_device():
    with tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"]).scope():
        model = models.built(models.IN_NUMPY_BY_ROW)
    model.fit(models.X[:16], models.Y[:16], batch_size=8, epochs=2, shuffle=False, verbose=0)
    alone = models.built(models.IN_NUMPY_BY_ROW)
    alone.fit(models.X[:16], models.Y[:16], batch_size=8, epochs=2, shuffle=False, verbose=0)
    assert_same(model.get_weights(), alone.get_weights(), 1e-5)


def test_the_digits_example_learns_and_exports(tmp_path):
    assert keras_digits.main(str(tmp_path)) > 0.93


def test_the_benchmarks_contenders_agree():
    cases = tensorflow_interop.cases()
    assert [len(contenders) for contenders in cases.values()] == [3, 2, 2]


def test_a_weight_has_the_methods_and_operators_of_an_array():
    kernel = keras.Variable(np.float32([[1, 2], [3, 4]]))

    @nf.tensorflow.wrap
    def use(x):
        assert kernel.trainable
        return (x @ kernel.T).sum() + (kernel**2).sum() + kernel[0].max() + (-kernel).min()

    for run in (use, tf.function(use)):
        with tf.GradientTape() as tape:
            y = run(tf.ones(2))
        assert_same([y, tape.gradient(y, kernel)], [np.float32(38), np.float32([[3, 6], [7, 8]])])

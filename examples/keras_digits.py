"""Train a Keras model whose activation and loss are plain NumPy, and export it as a SavedModel.

    python examples/keras_digits.py [FOLDER]

The exported model is made of TensorFlow's own ops, so it loads where ndflow is not installed.
"""

import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import ndflow as nf


@nf.tensorflow.wrap
def soft_root(x):
    """Linear up to 1 and then a square root, with a leak below 0."""
    y = np.where(x > 1, 2 * np.sqrt(x) - 1, x)
    y[x < 0] = 0
    return y + 0.1 * np.minimum(x, 0)


@nf.tensorflow.wrap
def smoothed_cross_entropy(labels, logits):
    wanted = np.full(logits.shape, 0.01, logits.dtype)
    wanted[np.arange(logits.shape[0]), labels.astype(int).ravel()] = 0.91
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -np.sum(wanted * logs, axis=1)


def prepared_digits():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = images[order].astype(np.float32) / 16, labels[order]
    images -= images[:1500].mean(axis=0)
    return (images[:1500], labels[:1500]), (images[1500:], labels[1500:])


def main(folder):
    """The accuracy of the exported model on the digits that it has not seen."""
    (images, labels), (new_images, new_labels) = prepared_digits()
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, soft_root), keras.layers.Dense(10)])
    model.compile(keras.optimizers.Adam(0.01), smoothed_cross_entropy)
    model.fit(images, labels, batch_size=64, epochs=6, verbose=0)
    model.export(folder, verbose=False)
    exported = tf.saved_model.load(folder)
    logits = exported.serve(new_images)
    return float(np.mean(np.argmax(logits, axis=1) == new_labels))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"accuracy on unseen digits: {main(sys.argv[1] if sys.argv[1:] else scratch):.3f}")

"""What every install must do: a compiled, batched gradient through an in-place stencil loop."""

import math
import sys

import numpy as np

import ndflow as nf


def heat_left(rod, rate):
    rod = rod.copy()
    for _ in range(20):
        rod[1:-1] += rate * (rod[2:] - 2 * rod[1:-1] + rod[:-2])
    return np.sum(np.tanh(rod) ** 2)


def finite_differences(rod, rate):
    steps = 1e-6 * np.eye(len(rod))
    return [(heat_left(rod + step, rate) - heat_left(rod - step, rate)) / 2e-6 for step in steps]


def cool_below(rod, level):
    """The hottest temperature at each step, for as many steps as it takes."""
    peaks = []
    while rod.max() > level:
        rod[1:-1] += 0.2 * (rod[2:] - 2 * rod[1:-1] + rod[:-2])
        rod *= math.exp(-0.1 * rod[0] ** 2 - 0.01)
        peaks.append(rod.max())
    return np.array(peaks)


def check_loop_on_data(rods):
    compiled = nf.jit(cool_below, strict=True)
    for rod in rods:
        np.testing.assert_allclose(compiled(rod.copy(), 0.1), cool_below(rod.copy(), 0.1))
    assert compiled.experimental_get_tracing_count() == 1


def check_in_tensorflow(rod):
    import tensorflow as tf

    variable = tf.Variable(rod)
    with tf.GradientTape() as tape:
        heat = tf.function(nf.tensorflow.wrap(heat_left))(variable, 0.2)
    np.testing.assert_allclose(tape.gradient(heat, variable), finite_differences(rod, 0.2), atol=1e-7)


def main():
    gradients = nf.function(nf.vmap(nf.grad(heat_left), in_axes=(0, None)), strict=True)
    generator = np.random.default_rng(0)
    for _ in range(3):
        rods = generator.normal(size=(4, 24))
        expected = [finite_differences(rod, 0.2) for rod in rods]
        np.testing.assert_allclose(np.asarray(gradients(rods, 0.2)), expected, atol=1e-7)
    assert gradients.experimental_get_tracing_count() == 1
    assert gradients.explain(rods, 0.2).kernels > 0
    check_loop_on_data(rods)
    if "--tensorflow" in sys.argv:
        check_in_tensorflow(rods[0])
    print(f"ok: ndflow {nf.__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}")


if __name__ == "__main__":
    main()

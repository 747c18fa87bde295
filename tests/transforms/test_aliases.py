"""A differentiated value that is written to a NumPy array, and read back through that array."""

import numpy as np
import pytest

import ndflow as nf


def subtract(y, value):
    y -= value


WRITES = {
    "augmented": subtract,
    "out": lambda y, value: np.subtract(y, value, out=y),
    "copyto": lambda y, value: np.copyto(y, 1 - value),
    "at": lambda y, value: np.subtract.at(y, [0, 1], value),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_the_gradient_flows_through_the_array(write, compiled):
    buffer = np.ones(2)

    def loss(x):
        write(buffer, x * x)
        return (buffer * x).sum()

    gradient = nf.function(nf.grad(loss)) if compiled else nf.grad(loss)
    for x in np.array([1.0, 2.0]), np.array([3.0, 0.5]):
        buffer[:] = 1
        np.testing.assert_allclose(gradient(x), 1 - 3 * x * x)


def test_another_view_of_its_memory_keeps_the_gradient_where_it_overlaps():
    whole = np.ones(4)
    written, overlapping, apart = whole[:2], whole[1:3], whole[2:]

    def loss(x, read):
        subtract(written, x)
        return (read() * x).sum()

    np.testing.assert_allclose(nf.grad(loss)(np.ones(2), lambda: apart), 1)
    whole[:] = 1
    # The loss is (1 - x[1]) * x[0] + x[1].
    np.testing.assert_allclose(nf.grad(loss)(np.array([2.0, 3.0]), lambda: overlapping), [-2, -1])

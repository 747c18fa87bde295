"""An object that another library computes from a differentiated value never yields a wrong gradient."""

import contextlib
import copy
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")

X = np.array([0.7, 1.3, 2.1])
OBSERVED = np.ma.array([1.0, 2.0, 3.0], mask=[False, False, False])


class Observations(np.ndarray):
    pass


SOURCES = {
    "masked minus x": lambda x: OBSERVED - x,
    "x times masked": lambda x: x * OBSERVED,
    "ufunc": lambda x: np.subtract(OBSERVED, x),
    "new masked array": lambda x: np.ma.masked_invalid(x * x),
    "slice of a result": lambda x: (OBSERVED[None] - x)[0],
    "written masked array": lambda x: apply_write(lambda b, r: b.__setitem__(..., r), OBSERVED.copy(), x),
    "subclass": lambda x: X.view(Observations) - 2 * x,
}

# Each moves the numbers of a residual into a buffer.
WRITES = {
    "slice": lambda buffer, residual: operator.setitem(buffer, slice(None), residual),
    "index array": lambda buffer, residual: operator.setitem(buffer, [2, 0, 1], residual),
    "mask": lambda buffer, residual: operator.setitem(buffer, X > 0, residual),
    "list of rows": lambda buffer, residual: operator.setitem(buffer[None], ..., [residual]),
    "element": lambda buffer, residual: operator.setitem(buffer, 1, residual[1]),
    "flat": lambda buffer, residual: operator.setitem(buffer.flat, slice(None), residual),
    "real": lambda buffer, residual: setattr(buffer, "real", residual),
    "augmented": operator.iadd,
    "special method": lambda buffer, residual: buffer.__setitem__(..., residual),
    "put method": lambda buffer, residual: buffer.put([0, 1, 2], residual),
    "put": lambda buffer, residual: np.put(buffer, [0, 1, 2], residual),
    "copyto": lambda buffer, residual: np.copyto(buffer, residual),
    "out": lambda buffer, residual: np.multiply(residual, 2, out=buffer),
    "out of a method": lambda buffer, residual: residual.cumsum(out=buffer),
    "add.at": lambda buffer, residual: np.add.at(buffer, [0, 1, 2], residual),
    "putmask": lambda buffer, residual: np.putmask(buffer, X > 0, residual),
}
BUFFERS = {"made by zeros": lambda: np.zeros(3), "plain": lambda: copy.copy(X) * 0}

READS = {
    "asarray": lambda x, residual: np.asarray(residual).sum(),
    "data": lambda x, residual: np.asarray(residual.data).sum(),
    "dot method": lambda x, residual: x.dot(residual),
    "dot method of a plain array": lambda x, residual: X.dot(residual),
    "clip method": lambda x, residual: x.clip(min=residual).sum(),
    "matmul": lambda x, residual: X @ residual,
    "nested list": lambda x, residual: np.array([[residual, x]]).sum(),
    "tolist": lambda x, residual: sum(residual.tolist()),
    "iteration": lambda x, residual: sum(value**2 for value in residual),
    "conversion": lambda x, residual: nf.convert_to_tensor(np.ma.getdata(residual)).sum(),
    "dict of rows": lambda x, residual: np.sum(list({"row": residual}.values())),
}


def apply_write(write, buffer, residual):
    write(buffer, residual)
    return buffer


def assert_gradient_or_error(function):
    expected = [(float(function(X + 1e-6 * e)) - float(function(X - 1e-6 * e))) / 2e-6 for e in np.eye(3)]
    for gradient in (nf.grad(function), nf.jit(nf.grad(function))):
        with contextlib.suppress(nf.NoGradientError):
            assert_allclose(gradient(X), expected, atol=1e-6)


@pytest.mark.parametrize("buffer", BUFFERS)
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("source", SOURCES)
def test_write_of_an_opaque_object_keeps_the_dependence(source, write, buffer):
    def compute_loss(x):
        return np.sum(apply_write(WRITES[write], BUFFERS[buffer](), SOURCES[source](x)) ** 2) + x[0]

    assert_gradient_or_error(compute_loss)


@pytest.mark.parametrize("write", WRITES)
def test_write_that_changes_no_number_keeps_the_dependence(write):
    def compute_loss(x):
        return np.sum(apply_write(WRITES[write], np.zeros(3), np.ma.array(X) - x)) + x[0]

    assert_gradient_or_error(compute_loss)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("source", SOURCES)
def test_read_of_an_opaque_object_keeps_the_dependence(source, read):
    assert_gradient_or_error(lambda x: float(READS[read](x, SOURCES[source](x))) + x[0])


def test_write_that_the_gradient_does_not_need_is_harmless():
    def compute_loss(x):
        log = np.zeros(3)
        log[:] = OBSERVED - x
        return np.sum(x**2)

    assert_allclose(nf.grad(compute_loss)(X), 2 * X)

"""A gradient is right or refused, whatever the code does with plain arrays, floats and libraries."""

import array
import copy
import fractions
import functools
import json
import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, ndimage, optimize

import ndflow as nf

DATA = np.random.default_rng(0).normal(size=(4, 3))
X = np.array([0.7, 1.3, 2.1])


class Net:
    def __init__(self):
        self.h, self.work = np.zeros((2, 3)), np.zeros(3)

    def rows(self, w):
        for t in range(2):
            self.h[t] = np.tanh(w * (t + 1))
        return self.h.sum()

    def into(self, w):
        np.multiply(w, w, out=self.work)
        return self.work.dot(self.work) + self.work[1:].max()

    def by_members(self, w):
        self.work.real = w
        self.work.flat[0] = w[1]
        return np.sum(self.work**2)


NET = Net()


def kick(v, force):
    v += force
    return v


KEPT = {
    "method of a global": lambda w: np.mean(DATA.dot(w) ** 2),
    "rows of an attribute": Net().rows,
    "out": Net().into,
    "helper that writes": lambda w: np.sum(kick(DATA[0].copy(), w * w) ** 2),
    "math": lambda w: w[1] * math.cos(w[0]) + math.hypot(w[0], w[2]) + math.log(w[1], 2),
    "float and item": lambda w: float(w[0]) ** 2 * w[1].item() + sum(w.tolist()),
    "asarray": lambda w: np.asarray(w).dot(np.array([w[0], float(w[1]), 2.0])),
    "numpy and back": lambda w: nf.convert_to_tensor(np.sin(nf.convert_to_tensor(w).numpy())).sum(),
    "extremes": lambda w: max(float(w[0]), 1.0) * min(w[1], w[2]),
    "flat and real": Net().by_members,
    "deep copy of a buffer": lambda w: copy.deepcopy([kick(NET.work, w - NET.work)])[0].dot(X),
    "complex factor": lambda w: (1j * float(w[0])).imag * float(w[1]).conjugate(),
    "logged on the way": lambda w: (str(w), f"{w[0]:.2f}", np.sum(w**2))[-1],
}


def by_threads(w):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda k: np.sum(w**k), [2, 3]))


def into_a_container(w):
    numbers = array.array("d", [0])
    numbers[0] = float(w[0])
    return numbers[0] * w[1]


REFUSED = {
    "median_filter": lambda w: ndimage.median_filter(w, 3).sum(),
    "json": lambda w: json.loads(json.dumps(w.tolist()))[0] * w[1],
    "thread": by_threads,
    "started thread": lambda w: threading.Thread(target=kick, args=(w, w)).start() or w[0],
    "library's container": into_a_container,
    "library's callable": lambda w: interpolate.BarycentricInterpolator([0, 1, 2], w)(0.5) * w[0],
    "fraction": lambda w: float(fractions.Fraction(float(w[0]))) * w[1],
    "pickle": lambda w: pickle.loads(pickle.dumps(w)).sum(),
    "bytes": lambda w: np.frombuffer(w.tobytes()).sum(),
    "masked": lambda w: np.ma.masked_array(w, [0, 1, 0]).sum(),
    "cache": lambda w: functools.cache(lambda v: v * 2)(float(w[0])),
}


def differences(f):
    return [(float(f(X + 1e-6 * e)) - float(f(X - 1e-6 * e))) / 2e-6 for e in np.eye(3)]


@pytest.mark.parametrize("name", KEPT)
def test_the_gradient_is_kept_and_compiles(name):
    f = KEPT[name]
    compiled = nf.jit(nf.grad(f), strict=True)
    compiled(X * 1.1)
    assert_allclose([nf.grad(f)(X), compiled(X)], [differences(f)] * 2, atol=1e-6)
    assert compiled.experimental_get_tracing_count() == 1


@pytest.mark.filterwarnings("ignore::ndflow.CompileWarning")
@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("transform", [nf.grad, lambda f: nf.jit(nf.grad(f)), lambda f: nf.grad(nf.jit(f))])
def test_a_gradient_that_needs_an_opaque_call_raises_at_the_users_line(name, transform):
    with pytest.raises(nf.NoGradientError, match=r"test_kept_gradients\.py:\d+"):
        transform(REFUSED[name])(X)


def test_an_opaque_call_that_the_gradient_does_not_need_is_harmless():
    log = []

    def f(w):
        log.append(json.dumps({"median": float(ndimage.median_filter(w, 3)[1])}))
        return np.sum(w**2)

    assert_array_equal(nf.grad(f)(X), 2 * X)
    assert log == ['{"median": 1.3}']


def test_minimize_never_reports_success_with_a_lost_gradient():
    with pytest.raises(nf.NoGradientError, match="median_filter"):
        optimize.minimize(nf.value_and_grad(REFUSED["median_filter"]), X, jac=True)


def test_a_cache_keeps_numpys_arrays():
    table = functools.lru_cache(lambda n: np.arange(float(n)))
    assert_array_equal(nf.grad(lambda w: np.sum(w * table(3)))(X), [0, 1, 2])
    assert type(table(3)) is np.ndarray


def test_a_global_table_is_looked_up_for_each_row():
    assert_array_equal(nf.vmap(lambda i: DATA[i])(np.arange(3)), DATA[:3])

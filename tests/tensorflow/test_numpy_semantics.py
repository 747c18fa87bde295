"""Where TensorFlow's ops differ from NumPy's, the lowerings follow NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.primitives.pointwise import rows
from tests.tensorflow import running

UFUNCS = [ufunc for ufunc in rows if ufunc is getattr(np, ufunc.__name__, None)]
FLOATS = [-np.inf, -7.5, -2.0, -1.0, -0.3, -0.0, 0.0, 0.1, 0.5, 1.0, 2.5, 3.0, np.inf, np.nan]
COMPLEX = [0.3 + 0.4j, -1.5 + 0.7j, -1.5 - 2j, 2.5 - 0.1j, 0.3 - 0.2j]


def awkward(code):
    dtype = np.dtype(code)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([each for each in (low, -7, -1, 0, 1, 2, 5, 9, 70, high) if each >= low], dtype)
    return np.array({"b": [False, True], "f": FLOATS, "c": COMPLEX}[dtype.kind], dtype)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs_at_awkward_values(ufunc):
    loops = {signature[: ufunc.nin] for signature in ufunc.types}
    for codes in sorted(loop for loop in loops if set(loop) <= set("?bBHilLqQefdD")):
        inputs = list(np.meshgrid(*map(awkward, codes)))
        if ufunc is np.power and codes[1] in "bilq":
            inputs[1] = np.maximum(inputs[1], 0)
        if ufunc in (np.reciprocal, np.lcm) and codes[0] not in "efdD":
            inputs = [x % 10 + 1 for x in inputs]
        with np.errstate(all="ignore"):
            expected = ufunc(*inputs)
        found = running.eager(nf.tensorflow.wrap(ufunc), *inputs)
        running.assert_same(found, expected, {"e": 2e-3, "f": 1e-6}.get(codes[0], 1e-13), codes)
        if ufunc in (np.floor_divide, np.remainder, np.copysign, np.trunc) and codes[0] == "d":
            assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def scattered(ufunc):
    def function(x):
        x = x.copy()
        ufunc.at(x, ([0, -1, 0, 1], [1, 2, 1, 0]), x[1, :4])
        return x

    return function


def written(x):
    x = x.copy()
    x[::-1, 1::2] = x[:, :-1:2]
    x.T[[0, 0, -1]] = x.T[1:4]
    x[x > 1] = 1
    return x


ON_MATRICES = [
    *(np.sort, np.cumsum, np.cumprod, np.sum, np.prod, np.any, np.all, np.nonzero, written),
    *(lambda x, f=f: f(x, axis=1) for f in (np.max, np.min, np.argmax, np.argmin, np.fmax.reduce)),
    *map(scattered, (np.add, np.maximum, np.minimum, np.multiply)),
    lambda x: np.argsort(x, axis=1, stable=True),
    lambda x: np.maximum.accumulate(x, axis=1),
    lambda x: np.searchsorted(np.sort(x[0]), x, "right"),
    lambda x: x[:, 1:3] @ x.T[1:3],
    lambda x: x.astype(bool),
    lambda x: x.copy().view(np.uint8),
]


@pytest.mark.parametrize("code", "?bBiLfd")
def test_reductions_sorts_and_writes_in_each_dtype(code):
    rng, values = np.random.default_rng(1), awkward(code)
    x = np.stack(
        [rng.permutation(np.resize(values, 14)), np.resize(values[1:-1] if code != "?" else values, 14)]
    )
    with np.errstate(all="ignore"):
        expected = [function(x) for function in ON_MATRICES]
    everything = nf.tensorflow.wrap(lambda x: [function(x) for function in ON_MATRICES])
    for run in (running.eager, running.xla)[: 1 + (code in "id")]:
        for number, pair in enumerate(zip(run(everything, x), expected, strict=True)):
            running.assert_same(*pair, 1e-6, f"function {number}, {run.__name__}")


def test_ten_axes_work_with_gradients():
    def function(x, y):
        z = np.where(x > y, np.sin(x) * y, x + y)
        z[..., ::-1, 0, :, 1:] *= 2
        return z.sum(axis=(1, 3, 5, 8)), z.argmax(3), np.sort(z, 2), z @ y, np.cumsum(z.T, 4), z[:, [1, 0]]

    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(2, 1) * 4 + (2, 2)), rng.normal(size=(1, 2) * 4 + (2, 2))
    gradients = nf.grad(lambda x, y: running.weighted_sum(function(x, y)), (0, 1))(x, y)
    found = running.eager(running.with_gradients(nf.tensorflow.wrap(function)), x, y)
    running.assert_same(found, (function(x, y), [g.numpy() for g in gradients]))


def test_bfloat16_computes_in_its_own_dtype():
    x = np.array([0.5, -2, 3], ml_dtypes.bfloat16)
    found = running.eager(nf.tensorflow.wrap(lambda x: np.maximum(x * x, x).sum()), x)
    assert (found.dtype, float(found)) == (x.dtype, 13.5)


@pytest.mark.parametrize(
    ("error", "function"),
    [
        (IndexError, lambda x: x[3]),
        (IndexError, lambda x: x[tnp.array([0, -4])]),
        (IndexError, lambda x: x[tnp.asarray(tf.constant(5))[()]]),
        (IndexError, lambda x: x.__setitem__([3], 1)),
        (ValueError, lambda x: x + tnp.ones(2)),
        (ValueError, lambda x: x[:0].max()),
        (ValueError, lambda x: tnp.broadcast_to(x, (2, 3)).fill(0)),
        (ValueError, lambda x: x.astype(int) ** -x.astype(int)),
        (np.linalg.LinAlgError, lambda x: tnp.linalg.inv(tnp.outer(x, 0 * x))),
        (np.linalg.LinAlgError, lambda x: tnp.linalg.cholesky(-tnp.diag(x))),
        (TypeError, lambda x: x.astype(np.longdouble)),
    ],
)
def test_errors_are_numpys(error, function):
    with pytest.raises(error):
        function(tnp.asarray(tf.constant([1.0, 2, 3])))


def test_a_graph_raises_on_an_index_that_is_outside_one_axis_only():
    pick = tf.function(nf.tensorflow.wrap(lambda x, i, j: x[i, j]))
    x = tf.reshape(tf.range(6), (2, 3))
    for i, j in itertools.product((-2, 1), (-3, 2)):
        assert pick(x, tf.constant([i]), tf.constant([j])).numpy() == x.numpy()[i, j]
    with pytest.raises(tf.errors.InvalidArgumentError):
        pick(x, tf.constant([0]), tf.constant([3]))

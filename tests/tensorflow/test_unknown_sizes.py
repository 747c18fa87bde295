"""NumPy code works on a batch whose size the graph does not know, and which may turn out to be 1."""

import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.errors import NoValueError
from tests.tensorflow import running


def into_zeros(x, y):
    out = np.zeros(x.shape)
    out[:, 0] = x[:, 1]
    out[x > 0] = np.exp(x[x > 0])
    out[1:] += y[:-1]
    out[-1, ::2] = 5
    return out


def softmax_loss(x, y):
    shifted = x - x.max(axis=-1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return -logs[np.arange(x.shape[0]), y.argmax(1)].sum() / x.shape[0]


def with_control_flow(x, y):
    z = nf.cond(x.sum() > 0, lambda: np.sin(x[:, ::-1]) / x.shape[0], lambda: x * x)
    return nf.while_loop(lambda i, z: i < 2, lambda i, z: (i + 1, np.tanh(z) * x), (0, z))[1]


FUNCTIONS = {
    "into_zeros": into_zeros,
    "softmax_loss": softmax_loss,
    "control_flow": with_control_flow,
    "scan": lambda x, y: nf.scan(lambda total, row: np.tanh(total + row), x, np.zeros(4)),
    "vmap": lambda x, y: nf.vmap(lambda a, b: a[::-1] @ b)(x, y),
    "grad": lambda x, y: nf.grad(lambda x: np.sum(np.tanh(x[1:] * y[:1])))(x),
    "arithmetic": lambda x, y: (
        x * (1 / x.shape[0]) ** 0.5 + x.size % 3,
        y / np.sqrt(x.shape[0]),
        x.shape[0] - 1,
    ),
    "means": lambda x, y: (np.mean((x - y) ** 2), x.mean(0), x.var(0), np.std(x), np.average(x, 0, y**2)),
    "reshapes": lambda x, y: (
        x.reshape(-1, 2),
        x.T.reshape(-1),
        y.reshape(y.shape[0], 2, -1),
        x.ravel()[::-3],
    ),
    "creation": lambda x, y: (np.ones_like(x), np.full((x.shape[0], 2), 3), np.eye(x.shape[0]) @ x),
    "ranges": lambda x, y: (np.linspace(0, 1, x.shape[0]), np.arange(1, x.size, 3), np.tril(x @ y.T)),
    "slices": lambda x, y: (
        x[: x.shape[0] // 2],
        x[::-1],
        x[-2:],
        x[x.shape[0] - 1],
        x[70:],
        np.diff(x, axis=0),
    ),
    "joining": lambda x, y: (
        np.concatenate([x, y]),
        np.hstack([x, y]),
        np.stack([x, y], 1),
        np.split(x, 2, 1),
    ),
    "repeating": lambda x, y: (np.tile(x, (2, 1)), np.repeat(x, 2, 0), np.roll(x, 1, 0), np.pad(x, 1)),
    "products": lambda x, y: (
        x.T @ y,
        np.dot(x, y.T),
        np.einsum("bi,bj->bij", x, y),
        np.outer(x, y),
        np.trace(x @ y.T),
    ),
    "selecting": lambda x, y: (
        np.clip(x, 0, 1),
        np.where(x > y, x, 0),
        np.take_along_axis(x, y.argsort(1), 1),
    ),
    "ordering": lambda x, y: (np.sort(x, 0), x.argmax(0), np.median(x, 1), np.maximum.accumulate(x).shape[0]),
    "running": lambda x, y: (
        np.cumsum(x, 0),
        np.cumprod(x, 1),
        x.prod(0),
        x.max(0),
        np.linalg.norm(x, axis=1),
    ),
    "broadcasts": lambda x, y: (
        np.broadcast_to(np.arange(4.0), x.shape),
        x[:, None] - y[None],
        np.squeeze(x[:, :1], 1),
    ),
    "transforms": lambda x, y: (np.fft.rfft(x), np.linalg.solve(x.T @ x + np.eye(4), y.T), np.isclose(x, y)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_graph_serves_every_batch_size(name):
    def function(x, y):
        return [np.asarray(each) for each in tf.nest.flatten(FUNCTIONS[name](x, y))]

    both = running.with_gradients(nf.tensorflow.wrap(function))
    graph = tf.function(both, input_signature=[tf.TensorSpec((None, 4), tf.float64)] * 2, autograph=False)
    for size in (1, 5):
        x, y = np.random.default_rng(size).normal(size=(2, size, 4))
        gradients = nf.grad(lambda x, y: running.weighted_sum(function(x, y)), (0, 1))(x, y)
        running.assert_same(
            graph(x, y), (function(x, y), [g.numpy() for g in gradients]), note=f"size {size}"
        )


def test_an_unknown_size_of_one_broadcasts_and_its_gradient_is_summed():
    both = running.with_gradients(nf.tensorflow.wrap(lambda x, y: np.hypot(x, y) * np.ones((3, 1))))
    for sizes in ((1, 3), (3, 1), (3, 3), (1, 1)):
        x, y = (np.arange(1.0, 2 * size + 1).reshape(size, 2) for size in sizes)
        running.assert_same(running.unknown_batch(both, x, y), running.eager(both, x, y))


def test_a_size_is_weak_as_a_python_number_is():
    function = nf.tensorflow.wrap(
        lambda x: (x / x.shape[0], x * (2.0 / x.size), x.astype(np.int8) + x.shape[0])
    )
    results = running.unknown_batch(function, np.ones(2, np.float32))
    assert [each.dtype for each in results] == [np.float32, np.float32, np.int8]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: x * float(x.shape[0]),
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if x.shape[0] else -x,
    ],
)
def test_python_may_use_the_size(function):
    graph = tf.function(nf.tensorflow.wrap(function), input_signature=[tf.TensorSpec([None], tf.float64)])
    for x in (np.ones(1), np.arange(3.0)):
        running.assert_same(graph(x), function(x))


def test_python_that_needs_the_size_itself_gets_the_line_and_a_remedy():
    function = lambda x: [*x]  # noqa: E731
    line = function.__code__.co_firstlineno
    with pytest.raises(NoValueError, match=rf"(?s)test_unknown_sizes\.py:{line}\).*(x\.shape|ndflow\.cond)"):
        running.unknown_batch(nf.tensorflow.wrap(function), np.ones(2))


def test_an_unknown_rank_is_refused():
    with pytest.raises(ValueError, match="unknown rank"):
        tf.function(nf.tensorflow.wrap(np.sin)).get_concrete_function(tf.TensorSpec(None))


def test_tensorflows_own_shapes_serve_as_shapes():
    def function(x):
        return tnp.ones(tf.shape(x)), tnp.ones((tf.shape(x)[0], 3)), tnp.ones(x.shape[1:])

    assert [each.shape for each in running.unknown_batch(function, np.ones((5, 2)))] == [(5, 2), (5, 3), (2,)]

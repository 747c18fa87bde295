"""Work on JAX's devices, here two CPUs, with its 64-bit types off."""

import pickle
import warnings

import jax
import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.backends.comparing import assert_same

FIRST, SECOND = (f"/job:localhost/replica:0/task:0/device:XLA_CPU:{index}" for index in range(2))


def on(index, values):
    return tnp.asarray(values).to_device(jax.devices("cpu")[index])


def place(array):
    (target,) = array._backing.value.devices()
    assert array.device.target == target
    return str(array.device)


def memory(array):
    return array._backing.value.unsafe_buffer_pointer()


def test_work_follows_the_scope_or_its_operands_and_stays_float64():
    near, far = on(0, [1.0, 2]), on(1, [1e-12, 1])
    with nf.device(jax.devices("cpu")[1]):
        total = near + far + tnp.zeros(2)
    assert (place(total), total.tolist(), place(np.ones(2) * near)) == (SECOND, [1 + 1e-12, 3], FIRST)
    assert place(near.to_device("xla_cpu:1")) == SECOND and total.to_device("CPU:0").numpy().flags.writeable
    assert pickle.loads(pickle.dumps(near.device)) is near.device and not jax.config.jax_enable_x64
    with pytest.raises(ValueError, match=f"{FIRST} and {SECOND}"):
        near + far


def test_views_and_writes_are_numpys():
    x, before = on(1, np.zeros((2, 3))), np.zeros(2)
    snapshot, column = x.numpy(), x.T[1]
    column += np.arange(1.0, 3)
    tnp.asarray(before)[:] = column[::-1]
    assert (place(x), x.tolist(), before.tolist()) == (SECOND, [[0, 1, 0], [0, 2, 0]], [2, 1])
    assert not snapshot.any() and x[x > 0].tolist() == [1, 2]


def test_gradients_cross_devices_and_arrive_beside_their_sources():
    def loss(a, b, move=lambda x: x.to_device(SECOND)):
        return np.sum(np.sin(move(a[::-1] * b)))

    a, b = np.array([0.3, 0.7]), np.array([1.5, -2.0])
    found = nf.grad(loss, (0, 1))(on(0, a), b)
    assert place(found[0]) == FIRST and found[1]._backing is None
    assert_same(modes.plain(found), modes.plain(nf.grad(loss, (0, 1))(a, b, lambda x: x)))


def test_a_compiled_function_writes_in_place_and_spares_what_others_hold():
    @nf.function(strict=True)
    def descend(weights, x):
        weights -= 0.25 * nf.grad(lambda w: np.sum((w - x) ** 2))(weights)

    weights, x = on(1, np.zeros(2)), np.array([64.0, 128])
    descend(weights, x)
    twin = weights.copy()
    descend(weights, x)
    address = memory(weights)
    descend(weights, x)
    assert memory(weights) == address
    snapshot = weights.numpy()
    descend(weights, x)
    assert [each[0] for each in (twin.tolist(), snapshot, weights.tolist())] == [32, 56, 60]
    assert place(weights) == SECOND and "in place" in str(descend.explain(weights, x))


def test_an_array_that_was_assigned_from_another_does_not_give_that_one_away():
    assign, bump = nf.function(lambda x, y: np.copyto(x, y)), nf.function(lambda x: x.__iadd__(1)[0] * 1)
    x, y = on(0, np.zeros(2)), on(0, np.ones(2))
    for _ in range(3):
        assign(x, y)
        bump(x)
    assert (x.tolist(), y.tolist()) == ([2, 2], [1, 1])


def test_a_bad_index_raises_after_the_writes_before_it():
    @nf.function(strict=True)
    def count(x, places):
        x += 1
        return nf.scan(lambda total, place: total + x[place], places, 0.0)

    x = on(0, np.zeros(2))
    assert [count(x, np.array([0, -1])).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    with pytest.raises(IndexError):
        count(x, np.array([0, 2]))
    with pytest.raises(IndexError):
        x[np.array([5])]
    assert x.tolist() == [3, 3]


def test_a_branch_that_cannot_be_read_is_guarded_and_writes_once():
    @nf.function(strict=True)
    def bump(x):
        x += nf.cond(x[0] < 9, lambda: 1.0, lambda: 2.0)
        return x * 2 if x[0] > 2 else -x

    x = on(0, [0.0])
    assert [bump(x).item() for _ in range(5)] == [-1, -2, 6, 8, 10]


def test_independent_iterations_become_array_operations_and_explain_names_serial_loops():
    @nf.function(strict=True)
    def smooth(u, rate):
        old = u.copy()
        for i in range(1, 39):
            for j in range(40):
                u[i, j] = rate * (old[i - 1, j] + old[i + 1, j])
        for i in range(1, 40):
            u[i] += rate * u[i - 1]

    wanted = np.random.default_rng(0).random((40, 40))
    u, first = on(0, wanted), smooth.__wrapped__.__code__.co_firstlineno
    lines = smooth.explain(u, 0.5).text.splitlines()[1:]
    assert lines[:2] == [f"The loop at test_devices.py:{first + n} runs as array operations." for n in (3, 4)]
    assert lines[2].startswith(f"The loop at test_devices.py:{first + 6} is serial, since one trip may read")
    for rate in (0.5, 0.25, 0.1):
        smooth(u, rate), smooth.__wrapped__(wanted, rate)
        np.testing.assert_allclose(u, wanted)
    assert smooth.experimental_get_tracing_count() == 1 and "in place" in smooth.explain(u, 0.5).text


def test_a_bad_index_in_a_loop_raises_after_the_writes_before_it():
    @nf.function(strict=True)
    def follow(seen, links):
        at = 0
        while at >= 0:
            seen[at] += 1
            at = links[at]

    seen = on(0, [0, 0, 0])
    follow(seen, on(0, [2, 0, -1]))
    with pytest.raises(IndexError):
        follow(seen, on(0, [1, 7, -1]))
    assert seen.tolist() == [2, 1, 1]


def test_call_that_runs_in_python_keeps_device_scope():
    compiled = nf.function(lambda x: x * 2)
    with nf.device(jax.devices()[1]):
        expected = compiled(np.ones(2)).device
        with warnings.catch_warnings(action="error"):
            assert compiled(np.ones(2)).device == expected

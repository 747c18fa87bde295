"""Work on TensorFlow's devices, here two further logical CPUs."""

import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.random_programs import generate
from tests.tensorflow.running import assert_same

HOST, FIRST, SECOND = (f"/job:localhost/replica:0/task:0/device:CPU:{index}" for index in range(3))


def on(device, values):
    return tnp.asarray(values).to_device(device)


def place(array):
    if array._backing is not None:
        assert tf.convert_to_tensor(array).device == str(array.device)
    return str(array.device)


def test_devices_are_listed_and_an_unknown_one_lists_them():
    assert [each.name for each in nf.config.list_logical_devices("cpu")] == [HOST, FIRST, SECOND]
    assert [each.name for each in nf.config.list_physical_devices("CPU")] == ["/physical_device:CPU:0"]
    with pytest.raises(ValueError, match=f"CPU:9.*{SECOND}"):
        nf.device("CPU:9")
    for name in ("cpu:1", "/device:CPU:1", FIRST, tf.config.list_logical_devices("CPU")[1]):
        with nf.device(name):
            assert place(tnp.ones(2)) == FIRST


def test_a_scope_moves_inputs_and_keeps_results():
    host, far = tnp.arange(3.0), on(SECOND, [1.0, 1, 1])
    with nf.device(FIRST):
        results = [host + far, tnp.copy(host), tnp.random.rand(3), tnp.unwrap(host), host.sum()]
        with nf.device("CPU:0"):
            back = tnp.copy(far)
    assert {place(each) for each in results} == {FIRST}
    assert (place(host), place(far), results[0].tolist()) == (HOST, SECOND, [1, 2, 3])
    assert back._backing is None and back.numpy().flags.writeable


def test_outside_a_scope_work_follows_its_operands():
    near, far = on(FIRST, [1.0, 2]), on(SECOND, [1.0, 2])
    assert place(np.ones(2) + near * 2) == FIRST
    assert near.to_device(FIRST) is near
    with pytest.raises(ValueError, match=f"{FIRST} and {SECOND}"):
        near + far


def test_views_and_writes_stay_where_their_storage_is():
    x, plain = on(FIRST, np.zeros((2, 3))), np.zeros(2)
    column = x.T[1]
    with nf.device(SECOND):
        column += tnp.arange(1.0, 3)
        tnp.asarray(plain)[:] = column * 2
    assert (place(x), place(column)) == (FIRST, FIRST)
    assert (x.tolist(), plain.tolist()) == ([[0, 1, 0], [0, 2, 0]], [2, 4])


def test_gradients_cross_devices_and_arrive_beside_their_sources():
    def loss(a, b):
        with nf.device(SECOND):
            product = tnp.sin(a[::-1] * b) * a
        return tnp.sum(product.to_device(FIRST) * a) + tnp.sum(product.to_device(HOST) ** 2)

    a, b = np.array([0.3, 0.7]), np.array([1.5, -2.0])
    expected = nf.grad(lambda a, b: np.sum((p := np.sin(a[::-1] * b) * a) * a + p**2), (0, 1))(a, b)
    found = nf.grad(loss, (0, 1))(on(FIRST, a), b)
    assert [place(g) for g in found] == [FIRST, HOST]
    assert_same(modes.plain(found), modes.plain(expected))


def test_a_variable_trains_on_a_device():
    with nf.device(FIRST):
        weights = nf.Variable([1.0, 2.0])
    with nf.GradientTape() as tape:
        loss = tnp.sum(weights**2)
    weights.assign_sub(0.25 * tape.gradient(loss, weights))
    assert (place(weights), weights.tolist()) == (FIRST, [0.5, 1])


def test_a_compiled_function_is_one_xla_call_and_its_data_stays():
    class Model:
        def __init__(self):
            self.weights, self.calls = on(FIRST, [1.0, -2.0]), []

        @nf.function(strict=True)
        def step(self, x, rate):
            self.calls.append(None)
            loss, gradient = nf.value_and_grad(lambda w: np.sum((x * w - 1) ** 2))(self.weights)
            self.weights -= rate * gradient
            return loss

    model, x, expected = Model(), np.array([0.5, 1.5]), np.array([1.0, -2.0])
    for rate in (0.1, 0.2, 0.3):
        loss = model.step(x, rate)
        assert_same(loss.numpy(), np.sum((x * expected - 1) ** 2))
        expected -= rate * 2 * x * (x * expected - 1)
    assert (place(loss), place(model.weights), len(model.calls)) == (FIRST, FIRST, 3)
    assert_same(model.weights.numpy(), expected)
    assert "as one XLA function" in str(model.step.explain(x, 0.1))


@pytest.mark.parametrize("seed", range(100, 103))
def test_random_programs_compile_for_a_device(seed):
    program = generate(seed)
    function, arguments = program.function(np), program.inputs.viewer()
    compiled = nf.function(lambda buffers: function(*arguments(buffers)), strict=True)
    for data in range(3):
        ours, theirs = [on(FIRST, each) for each in program.buffers(data)], program.buffers(data)
        with nf.device(FIRST):
            found = [*compiled(ours), *ours]
        expected = [*function(*program.arguments(theirs)), *theirs]
        assert_same(modes.plain(found), expected, program.tolerance, program.source)
    assert compiled.experimental_get_tracing_count() == 1


def test_a_branch_on_data_is_in_the_graph_and_writes_once():
    @nf.function(strict=True)
    def bump(x):
        x += 1
        return x * 2 if x[0] > 2 else -x

    x = on(FIRST, [0.0])
    assert [bump(x).item() for _ in range(5)] == [-1, -2, 6, 8, 10]
    assert bump.experimental_get_tracing_count() == 1


def test_what_xla_lacks_runs_as_a_plain_graph_and_errors_are_numpys():
    eigenvalues = nf.function(lambda a: np.abs(np.linalg.eigvals(np.linalg.inv(a))).sum(), strict=True)
    for scale in (1, 2, 4):
        assert eigenvalues(on(FIRST, scale * np.eye(2))).item() == pytest.approx(2 / scale)
    with pytest.raises(np.linalg.LinAlgError):
        eigenvalues(on(FIRST, np.zeros((2, 2))))


def test_a_host_call_in_a_compiled_function_warns_and_runs_op_by_op():
    noisy = nf.function(lambda x: x + np.random.rand())
    with pytest.warns(nf.CompileWarning, match="runs on the host"):
        results = [noisy(on(FIRST, [0.0])) for _ in range(3)]
    assert len({each.item() for each in results}) == 3 and place(results[2]) == FIRST

"""What a tape watches, what it answers, and what it keeps."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.dispatch import Interpreter
from tests.transforms.memory import peak_bytes

X = np.array([0.5, -1.5, 2.0])


class ElementCounter(Interpreter):
    """Counts the elements that operations make or write."""

    def __init__(self):
        self.elements = 0
        self.copies = []

    def process(self, primitive, operands, params):
        result = self.below.process(primitive, operands, params)
        if primitive.name == "write":
            self.elements += operands[0].size
        elif not primitive.is_view and not primitive.multiple:
            self.elements += result.size
        if primitive.name == "cast":
            self.copies.append(result.shape)
        return result

    def __enter__(self):
        self.push()
        return self

    def __exit__(self, *exception):
        self.pop()


def test_sources_and_targets_may_be_nested():
    x, y = tnp.array(X), tnp.array(2.0)
    with nf.GradientTape() as tape:
        tape.watch({"x": x, "y": [y]})
        targets = [x * y, {"z": y**2}]
    found = tape.gradient(targets, {"x": x, "y": (y,)})
    assert_allclose(found["x"], [2, 2, 2])
    assert_allclose(found["y"][0], X.sum() + 4)


def test_output_gradients_weight_the_targets():
    x = tnp.array(X)
    with nf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, z = x * x, x.sum()
    assert_allclose(tape.gradient(y, x, output_gradients=X), 2 * X * X)
    assert_allclose(tape.gradient(y, x, output_gradients=[1, 0, 2]), 2 * X * [1, 0, 2])
    assert_allclose(tape.gradient([y, z], x, output_gradients=[None, 3.0]), 2 * X + 3)


def test_an_intermediate_is_a_source_at_the_value_it_was_made_with():
    x = tnp.array(X)
    with nf.GradientTape() as tape:
        tape.watch(x)
        y = x * 2
        y *= 3
        tail = y[1:]
        z = (y * y).sum()
    of_y, of_tail = tape.gradient(z, [y, tail])
    assert_allclose(of_y, 36 * X)
    assert_allclose(of_tail, 12 * X[1:])


def test_a_source_that_is_overwritten_keeps_the_gradient_of_its_first_value():
    x = tnp.array(X)
    with nf.GradientTape() as tape:
        tape.watch(x)
        x[0] = 7
        x *= x
    assert_allclose(tape.gradient(x, x), [0, -3, 4])


def test_an_unconnected_source_gets_zeros_or_none():
    x, other = tnp.array(X), tnp.ones(2, tnp.float32)
    with nf.GradientTape(persistent=True) as tape:
        tape.watch([x, other])
        y = x.sum()
    assert_array_equal(tape.gradient(y, other).numpy(), np.zeros(2, np.float32), strict=True)
    assert tape.gradient(y, other, unconnected_gradients="none") is None
    assert tape.jacobian(y, other, unconnected_gradients="none") is None


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [(tnp.ones(2), ValueError, "never saw"), (tnp.arange(2), TypeError, "int64"), (X, TypeError, "ndarray")],
)
def test_a_source_that_can_have_no_gradient_is_an_error(source, error, message):
    x = nf.Variable(X)
    with nf.GradientTape() as tape:
        y = x * 2
    with pytest.raises(error, match=message):
        tape.gradient(y, source)
    assert_allclose(tape.gradient(y, x), 2)


def test_a_tape_answers_once_unless_it_is_persistent_or_reset():
    x = nf.Variable(3.0)
    with nf.GradientTape() as tape:
        assert tape.gradient(x * x, x) == 6
        with pytest.raises(RuntimeError, match="persistent"):
            tape.gradient(x * x, x)
        tape.reset()
        assert tape.gradient(x**3, x) == 27


def test_stop_recording_leaves_a_block_out():
    x = nf.Variable(3.0)
    with nf.GradientTape() as tape:
        with tape.stop_recording():
            factor = x * x
        y = factor * x
    assert tape.gradient(y, x) == 9


def test_tapes_nest_to_the_third_order_through_writes():
    x = nf.Variable([2.0, 1.0])
    with nf.GradientTape() as third:
        with nf.GradientTape() as second:
            with nf.GradientTape() as first:
                y = x * x
                y[0] *= y[0]
            slope = first.gradient(y, x)
        curvature = second.gradient(slope, x)
    assert_allclose([slope, curvature, third.gradient(curvature, x)], [[32, 2], [48, 2], [48, 0]])


@pytest.mark.parametrize("make", [tnp.array, tnp.asarray])
def test_a_persistent_tape_differentiates_its_own_gradient(make):
    x = make(X.copy())
    with nf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        slope = tape.gradient(tnp.sin(x), x)
    assert_allclose(tape.gradient(slope, x), -np.sin(X))


def test_jacobians_in_chunks_agree():
    x = nf.Variable(np.arange(6.0).reshape(2, 3))
    with nf.GradientTape(persistent=True) as tape:
        y = tnp.cumsum(x * x, axis=1)
    rows = np.tril(np.ones((3, 3))) * 2 * x.numpy()[:, None, :]
    for chunk in (None, 1, 4):
        assert_allclose(tape.batch_jacobian(y, x, parallel_iterations=chunk), rows)
        assert_allclose(
            tape.jacobian(y, x, parallel_iterations=chunk), np.einsum("bij,bc->bicj", rows, np.eye(2))
        )


def test_the_gradient_of_a_complex_input_is_along_both_parts():
    z = nf.Variable(1 + 2j)
    with nf.GradientTape() as tape:
        loss = 3 * z.real + z.imag**2
    assert tape.gradient(loss, z) == 3 + 4j


@pytest.mark.parametrize("take", [lambda x: x.numpy(), np.asarray, float, math.exp, lambda x: x.item()])
def test_taking_a_value_out_warns_at_the_users_line(take):
    x = nf.Variable(1.0)
    with nf.GradientTape(), pytest.warns(nf.GradientLostWarning) as caught:
        take(x * 2)
    assert caught[0].filename == __file__


def test_printing_comparing_and_finished_tapes_do_not_warn():
    x = nf.Variable(1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with nf.GradientTape():
            y = x * 2
            assert (str(y), f"{y:.1f}", bool(y > 1), float(nf.stop_gradient(y))) == ("2.0", "2.0", True, 2)
        assert float(y) == 2


def test_a_missing_rule_is_an_error_only_if_the_gradient_needs_it():
    opaque = nf.custom_op(np.exp)
    x, w = nf.Variable(X), nf.Variable(X)
    with nf.GradientTape(persistent=True) as tape:
        y = opaque(x) * w
    assert_allclose(tape.gradient(y, w), np.exp(X))
    with pytest.raises(nf.NoGradientError, match=r"exp has no derivative rule \(called at test_tape.py:"):
        tape.gradient(y, x)


def test_a_saved_region_is_copied_once_and_only_if_its_storage_is_written():
    x = nf.Variable(np.ones(100))
    with ElementCounter() as counter, nf.GradientTape() as tape:
        y = tnp.sin(x[:10])
        assert counter.copies == []
        x[0] = 5
        x[1] = 6
        assert counter.copies == [(10,)]
    assert_allclose(tape.gradient(y, x)[:10], np.cos(1))


def test_writes_through_numpy_do_not_reach_saved_values():
    x, weights = nf.Variable(X), tnp.ones(3)
    with nf.GradientTape() as tape:
        y = x * weights
    weights.numpy()[:] = 9
    assert_allclose(tape.gradient(y, x), 1)


def test_element_writes_cost_the_same_in_an_array_of_any_size():
    def elements(size, steps):
        x = nf.Variable(np.ones(size))
        with ElementCounter() as counter:
            with nf.GradientTape() as tape:
                for i in range(1, steps):
                    x[i] = x[i - 1] * x[i]
                    x[i : i + 2] *= x[i - 1]
            tape.gradient(x[steps - 1], x)
        return counter.elements

    assert elements(100, 40) - elements(100, 20) == elements(10_000, 40) - elements(10_000, 20)


def test_a_large_jacobian_peaks_below_four_times_its_result():
    size = 2000
    jacobian = nf.jacobian(lambda x: tnp.tanh(tnp.cumsum(tnp.sin(x)) * x[::-1]) + x.sum() * x)
    assert peak_bytes(lambda: jacobian(np.linspace(0, 1, size))) < 4 * size * size * 8


def test_a_slice_of_a_reshape_that_only_a_broadcast_allows_has_a_gradient():
    def loss(x):
        repeated = np.broadcast_to(x, (4, 3, 2))[::-1, 1]
        return np.sum(repeated.reshape(8)[2:5] ** 2)

    np.testing.assert_allclose(nf.grad(loss)(np.array([[1.0], [2.0], [3.0]])), [[0], [12], [0]])

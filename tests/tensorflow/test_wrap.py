"""What NumPy code can do inside `wrap`: branch, loop, draw, call the host and bring its own gradient."""

import random

import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.backends.functional.distributions import DISTRIBUTIONS
from tests.backends.programs import ARGUMENTS, DIFFERENTIATED, X, clipped_gradient, newton_root
from tests.tensorflow import running
from tests.tensorflow.running import assert_same

wrap = nf.tensorflow.wrap


def op_types(function, *specs):
    graph = tf.function(function).get_concrete_function(*specs).graph.as_graph_def()
    return {
        node.op for nodes in (graph.node, *[f.node_def for f in graph.library.function]) for node in nodes
    }


def assert_as_on_the_host(function, run):
    with np.errstate(all="ignore"):
        gradient = nf.grad(lambda x: running.weighted_sum(function(x)))(X)
        expected = running.eager(
            lambda _: tf.nest.map_structure(tf.convert_to_tensor, function(tnp.array(X))), X
        )
    assert np.isfinite(gradient).all()
    assert_same(run(running.with_gradients(wrap(function)), X), (expected, gradient.numpy()))


@pytest.mark.parametrize("run", [running.eager, running.unknown_batch, running.xla])
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_ndflows_gradient_rules_carry_over(name, run):
    assert_as_on_the_host(DIFFERENTIATED[name], run)


def test_a_custom_gradient_needs_no_wrap():
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = clipped_gradient(x)
    assert_same(tape.gradient(y, x), 0.1 * x)


def test_branches_and_loops_become_tensorflows():
    assert_as_on_the_host(newton_root, running.unknown_batch)
    found = op_types(wrap(lambda x: newton_root(DIFFERENTIATED["cond"](x))), tf.TensorSpec((None, 3)))
    assert {"StatelessIf", "StatelessWhile"} <= found
    assert not any("PyFunc" in name for name in found)


@pytest.mark.parametrize("result", [None, lambda spec: spec])
@pytest.mark.parametrize("run", [running.eager, running.graph, running.unknown_batch])
def test_a_host_call_is_a_callback_with_its_shape_and_gradient(run, result):
    dawson = nf.custom_op(scipy.special.dawsn, lambda g, out, x: g * (1 - 2 * x * out), result=result)
    assert_as_on_the_host(lambda x: dawson(x) / x.shape[0], run)
    graph = tf.function(wrap(lambda x: dawson(x))).get_concrete_function(tf.TensorSpec((None, 3), tf.float64))
    assert graph.output_shapes.as_list() == [None, 3]


def test_a_host_call_raises_at_once_under_xla_and_where_its_gradient_is_needed():
    function = wrap(lambda x: scipy.special.ber(x))
    with pytest.raises(TypeError, match=r"ber.*test_wrap\.py"):
        tf.function(function, jit_compile=True).get_concrete_function(X)
    with pytest.raises(nf.NoGradientError, match="ber"):
        running.eager(running.with_gradients(function), X)


def test_a_dataset_maps_nested_elements_and_passes_strings():
    @wrap
    def augment(example):
        image = example["image"][::-1].copy()
        image[0] = np.random.uniform()
        return {"image": image, "name": example["name"], "count": 2}

    data = tf.data.Dataset.from_tensor_slices({"image": X, "name": ["a", "b"]}).map(augment)
    first, second = data.as_numpy_iterator()
    assert (first["image"][1:].tolist(), second["name"], second["count"]) == ([0, -1], b"b", 2)
    assert first["image"][0] != second["image"][0]


def test_a_graph_may_not_write_to_an_array_from_outside():
    total = tnp.zeros(3)
    with pytest.raises(ValueError, match="outlives its graph"):
        running.graph(wrap(lambda x: total.__iadd__(x[0])), X)
    assert total.tolist() == [0, 0, 0]


@pytest.mark.parametrize("run", [running.unknown_batch, running.xla])
def test_draws_are_new_on_each_run_unless_the_function_seeds_them(run):
    @wrap
    def noisy(x):
        kept = np.random.random(x.shape) < 0.5
        fresh = np.random.default_rng().normal(size=3) + np.random.normal(x)
        return (
            fresh * (1 + kept),
            np.random.default_rng(7).normal(size=3),
            np.random.default_rng(7).random(x.shape),
        )

    results = run(lambda x: [noisy(x), noisy(x)], X)
    assert (results[0][0] != results[1][0]).all()
    assert_same(results[0][1:], (np.random.default_rng(7).normal(size=3), results[1][2]))


@pytest.mark.parametrize("seed", [None, 5])
def test_each_iteration_of_a_loop_draws_anew(seed):
    @wrap
    def rows(x):
        rng = np.random.default_rng(seed)
        return nf.map_fn(lambda row: row * 0 + rng.normal(size=3) + rng.zipf(2.0), x)

    graph = tf.function(rows)
    first, second = graph(X).numpy(), graph(X).numpy()
    assert (first[0] != first[1]).all() and np.array_equal(first, second) == (seed is not None)


def test_a_draw_that_ndflow_cannot_see_is_an_error_in_a_graph():
    noisy = wrap(lambda x: x + random.random())
    assert (noisy(X) != noisy(X)).numpy().all()
    with pytest.raises(ValueError, match="would repeat them on every run"):
        running.graph(noisy, X)


def test_a_graph_draws_anew_and_follows_tensorflows_seed():
    draw = tf.function(wrap(lambda: nf.cond(np.random.rand() < 2, np.random.rand, lambda: 0.0)))
    tf.random.set_seed(3)
    first = [float(draw()) for _ in range(2)]
    tf.random.set_seed(3)
    assert first[0] != first[1] and float(draw()) == first[0]


@pytest.mark.parametrize("name", sorted(set(DISTRIBUTIONS) - {"permutation", "permuted"}))
def test_each_distribution_is_numpys(name):
    tf.random.set_seed(0)
    found = wrap(
        lambda: getattr(np.random.default_rng() if name == "integers" else np.random, name)(
            *ARGUMENTS.get(name, ()), size=4000
        )
    )()
    source = np.random.default_rng(0) if name == "integers" else np.random.RandomState(0)
    expected = getattr(source, name)(*ARGUMENTS.get(name, ()), size=4000)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.all(scipy.stats.ks_2samp(found, expected, method="asymp").pvalue > 1e-4)


def test_shuffles_and_choices_keep_their_population():
    @wrap
    def shuffled(x):
        rng = np.random.default_rng()
        weighted = rng.choice(4, 50, p=[0.5, 0, 0.5, 0])
        return rng.permutation(x), rng.permuted(x), rng.choice(x, 30, replace=False), weighted

    x = np.arange(30.0)
    *orders, weighted = running.unknown_batch(shuffled, x)
    assert all(sorted(order) == list(x) != list(order) for order in orders)
    assert set(weighted) == {0, 2}

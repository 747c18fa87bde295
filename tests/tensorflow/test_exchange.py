"""Arrays and tensors pass both ways without copies, and a write never changes a tensor."""

import gc

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.errors import NoValueError
from ndflow.runtime._native import address
from tests.tensorflow.running import assert_same


def place_of(tensor):
    return address(tensor._numpy())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.complex128, ml_dtypes.bfloat16])
def test_neither_direction_copies(dtype):
    array = tnp.ones((5, 3), dtype)
    tensor = tf.convert_to_tensor(array)
    assert place_of(tensor) == address(array._data)
    assert_same(tf.concat([tensor, tensor], 0).numpy()[:5], np.ones((5, 3), dtype))
    assert address(tnp.asarray(tensor).numpy()) == place_of(tensor)


def assign(x):
    x[...] = 7


WRITES = [
    assign,
    lambda x: x.__iadd__(7),
    lambda x: tnp.add(x, 7, out=x),
    lambda x: x.fill(7),
    lambda x: assign(x.numpy()),
    lambda x: assign(np.asarray(x)),
    lambda x: assign(np.from_dlpack(x)),
    lambda x: nf.function(assign)(x),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_later_write_reaches_every_view_and_no_tensor(write):
    array = tnp.zeros((4, 16))
    old_view = array.T[::-1]
    gc.collect(1)
    young_view = array[1:]
    whole, part = tf.convert_to_tensor(array), tf.convert_to_tensor(young_view)
    write(array)
    assert not whole.numpy().any() and not part.numpy().any()
    assert all((each == 7).all() for each in (array, old_view, young_view))
    young_view[0] = 1
    assert array[1, 0] == old_view[0, 1] == 1


def test_a_storage_stays_in_place_once_its_tensor_is_gone():
    array = tnp.zeros(64)
    before = address(array._data)
    assert tf.reduce_sum(array) == 0
    array[0] = 1
    assert (address(array._data), array._pins) == (before, 0)


def test_a_write_to_an_array_from_a_tensor_or_variable_changes_neither():
    for source in (tf.constant([1.0, 2.0]), tf.Variable([1.0, 2.0])):
        array = tnp.asarray(source)
        view = array[::-1]
        array[0] = 9
        assert (view.tolist(), source.numpy().tolist()) == ([2, 9], [1, 2])
        assert not array.numpy().flags.writeable
    array = tnp.asarray(source)
    source.assign_add([1.0, 1.0])
    assert array.tolist() == [1, 2]


def test_awkward_buffers_are_copied():
    plain = np.arange(40.0)
    own = tnp.zeros(40) + tnp.arange(40.0)
    read_only = tnp.broadcast_to(own, (2, 40))
    swapped = tnp.asarray(plain.astype(">f8"))
    for array in (own[1:], own[::2], own[::-1], own.reshape(5, 8).T, own[:0], own[3], read_only, swapped):
        assert_same(tf.square(array).numpy(), np.square(np.array(array.tolist())))
    tensor = tf.convert_to_tensor(tnp.asarray(plain))
    plain[:] = -1
    assert tensor[3] == 3


def test_arrays_convert_to_the_dtype_of_a_tensor_as_numpys_do():
    assert tf.convert_to_tensor(tnp.array([2.0]), tf.float32).dtype == tf.float32
    assert (tnp.array([2.0]) + tf.constant([1.0])).dtype == np.float64
    with pytest.raises(TypeError, match="astype"):
        tf.convert_to_tensor(tnp.array([2.5]), tf.int32)


def mixed(x):
    buffer = tnp.zeros((2, 3), np.float32)
    buffer[:, 1:] = tnp.sin(x)[:, :2]
    buffer[:, 0] += tnp.sum(tf.square(x), axis=1)
    return buffer


def in_tensorflow(x):
    return tf.concat([tf.reduce_sum(x * x, 1, keepdims=True), tf.sin(x)[:, :2]], 1)


@pytest.mark.parametrize("decorate", [lambda f: f, tf.function])
def test_tensorflows_tape_sees_through_mixed_code(decorate):
    def derivatives(function, variable):
        with tf.GradientTape(persistent=True) as outer:
            with tf.GradientTape() as inner:
                x = variable * 1
                y = function(x)
            first = inner.gradient(y, variable)
        return y, first, outer.gradient(first, variable), outer.batch_jacobian(tf.convert_to_tensor(first), x)

    variable = tf.Variable([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])
    assert_same(decorate(derivatives)(mixed, variable), derivatives(in_tensorflow, variable), 1e-6)


def test_batch_jacobian_takes_an_array():
    x = tf.constant([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = mixed(x), in_tensorflow(x)
    assert_same(tape.batch_jacobian(ours, x), tape.batch_jacobian(theirs, x), 1e-6)
    assert_same(tape.jacobian(ours, x), tape.jacobian(theirs, x), 1e-6)


def test_an_array_from_a_tensor_can_be_a_source():
    x = tnp.asarray(tf.constant([1.0, 2.0]))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tnp.sum(x**3)
    assert tape.gradient(y, x).numpy().tolist() == [3, 12]


def test_vectorized_map_and_functions_take_and_return_arrays():
    x = tf.random.stateless_normal((4, 2, 3), (1, 2))
    expected = tf.map_fn(in_tensorflow, x)
    assert_same(tf.vectorized_map(mixed, x, fallback_to_while_loop=False), expected, 1e-6)
    for argument in (tnp.asarray(x)[0], tnp.array(x[0].numpy())):
        result = tf.function(mixed)(argument)
        assert isinstance(result, tf.Tensor)
        assert_same(result, expected[0], 1e-6)


def test_ndflows_transforms_work_on_tensors():
    def loss(x):
        y = x.copy()
        y[1:] *= tnp.tanh(x[:-1])
        return tnp.sum(y**2)

    x = np.linspace(0, 1, 6).reshape(2, 3)
    expected = nf.vmap(nf.grad(loss))(x).numpy()
    assert_same(nf.vmap(nf.grad(loss))(tf.constant(x)).numpy(), expected)
    assert_same(tf.function(nf.vmap(nf.grad(loss)))(tf.constant(x)), expected)


def test_handing_a_differentiated_array_to_tensorflow_warns():
    x = tnp.ones(2)
    with nf.GradientTape() as tape, pytest.warns(nf.GradientLostWarning):
        tape.watch(x)
        tf.square(x)


def test_vmap_of_a_tensorflow_function_runs_the_rows_in_a_loop():
    rows = np.arange(4.0).reshape(2, 2)
    assert np.asarray(nf.vmap(tf.square)(tnp.asarray(rows))).tolist() == (rows**2).tolist()


def test_a_tensor_written_to_numpys_memory_arrives_there():
    plain = np.zeros(2)
    variable = tf.Variable([1.0, 2.0])
    with tf.GradientTape(), pytest.warns(nf.GradientLostWarning):
        tnp.asarray(plain)[:] = variable
    assert plain.tolist() == [1, 2]
    with pytest.raises(ValueError, match="outlives its graph"):
        tf.function(lambda x: tnp.asarray(plain).__setitem__(..., x))(tf.ones(2))


def test_a_symbolic_index_reads_a_host_array_and_leaves_it_there():
    table = tnp.arange(6.0).reshape(3, 2)
    assert tf.function(lambda i: table[i] * 2)(tf.constant(-1)).numpy().tolist() == [8, 10]
    assert table._backing is None


def test_a_branch_that_no_graph_can_hold_names_the_line_and_the_remedy():
    with pytest.raises(NoValueError, match=r"(?s)test_exchange\.py:\d+.*ndflow\.cond"):
        tf.function(nf.tensorflow.wrap(lambda x: x if x.sum() > 0 else x[1:]))(tf.ones(2))


@nf.custom_gradient
def steep(x):
    return x * 2, lambda g: g * 7


@pytest.mark.parametrize(
    "f",
    [steep, tf.function(lambda x: steep(x)), nf.custom_op(lambda x: x * 2, lambda g, out, x: g * 7)],
    ids=["custom_gradient", "in a graph of its own", "custom_op"],
)
def test_vectorized_map_keeps_a_users_rule_or_refuses(f):
    def slope(row):
        with tf.GradientTape() as inner:
            inner.watch(row)
            y = tf.convert_to_tensor(f(row))
        return inner.gradient(y, row)

    x = tf.constant([[1.0, np.inf], [3.0, 4.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.vectorized_map(lambda row: tf.convert_to_tensor(f(row)) + row, x)
    assert y.numpy().tolist() == [[3, np.inf], [9, 12]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="drops the gradient rule"):
        tape.gradient(y, x)
    assert tf.vectorized_map(slope, x).numpy().tolist() == [[7, 7]] * 2

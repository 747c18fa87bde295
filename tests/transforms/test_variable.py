"""Variables: watched unasked, and assigned without a gradient."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp


def test_a_variable_owns_its_memory():
    initial = np.ones(2)
    v = nf.Variable(initial, name="weights", dtype=nf.float32)
    v.assign_add(1)
    assert (initial.tolist(), v.tolist(), v.dtype, v.name) == ([1, 1], [2, 2], np.float32, "weights")


def test_only_trainable_variables_are_watched_unasked():
    trained, frozen = nf.Variable(2.0), nf.Variable(3.0, trainable=False)
    with nf.GradientTape() as tape, nf.GradientTape(watch_accessed_variables=False) as idle:
        y = trained * frozen
    assert [id(each) for each in tape.watched_variables()] == [id(trained)]
    assert idle.watched_variables() == ()
    assert tape.gradient(y, trained) == 3


def test_assignment_is_not_differentiated_and_spares_saved_values():
    v, x = nf.Variable(2.0), nf.Variable(5.0)
    with nf.GradientTape() as tape:
        y = v * v
        y = y + v.assign(x * 3)
    assert tape.gradient(y, [v, x]) == [5, 0]
    assert v == 15


def test_operators_in_place_keep_it_a_variable():
    v = same = nf.Variable([1.0, 2.0])
    v *= 2
    with nf.GradientTape():
        v -= 1
    assert v is same
    assert type(v + 1) is nf.Array
    assert_allclose(v, [1, 3])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copies_are_variables_of_their_own(clone):
    v = nf.Variable([1.0], trainable=False, name="bias")
    twin = clone(v)
    v.assign_sub([1.0])
    assert (type(twin), twin.trainable, twin.name, twin.tolist()) == (nf.Variable, False, "bias", [1])


def test_a_pickle_names_nothing_private():
    assert b"transforms" not in pickle.dumps(nf.Variable(1.0))


def test_a_value_of_another_shape_or_kind_is_refused():
    with pytest.raises(ValueError, match="shape"):
        nf.Variable([1.0, 2.0]).assign([1.0, 2.0, 3.0])
    with pytest.raises(TypeError, match="int64"):
        nf.Variable(1).assign_add(0.5)


def test_a_compiled_training_step_updates_it():
    w = nf.Variable([1.0, -2.0])

    @nf.function(strict=True)
    def step(rate):
        with nf.GradientTape() as tape:
            loss = tnp.sum(w * w)
        w.assign_sub(rate * tape.gradient(loss, w))

    for rate in (0.25, 0.1, 0.25):
        step(rate)
    assert_allclose(w, [0.2, -0.4])

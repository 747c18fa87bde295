"""A batched function gives what a loop over the rows gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
import ndflow.numpy as tnp

pytestmark = pytest.mark.usefixtures("with_batching_errors")

ROWS = np.random.default_rng(0).uniform(-1, 1, (4, 3))


def test_axes_are_chosen_for_each_argument_and_result():
    def f(pair, shared, *, scale):
        return {"outer": tnp.outer(pair[0], pair[1]) * scale, "fixed": shared * 2}

    batched = nf.vmap(f, in_axes=((0, -1), None), out_axes={"outer": 1, "fixed": None})
    found = batched((ROWS, ROWS.T), ROWS[0], scale=ROWS[:, 0])
    assert_allclose(found["outer"], np.einsum("bi,bj,b->ibj", ROWS, ROWS, ROWS[:, 0]))
    assert_allclose(found["fixed"], 2 * ROWS[0])


def test_batches_nest():
    distance = nf.vmap(nf.vmap(lambda a, b: tnp.sum((a - b) ** 2), (None, 0)), (0, None))
    assert_allclose(distance(ROWS, ROWS[:2]), ((ROWS[:, None] - ROWS[:2]) ** 2).sum(-1))


def test_a_buffer_made_inside_belongs_to_one_row_as_do_its_earlier_views():
    def f(x):
        buffer = np.ones(4)
        tail = buffer[1:]
        buffer[x.argmax()] = x.max()
        return tail

    assert_allclose(nf.vmap(f)(ROWS), [f(x) for x in ROWS])


def test_writes_reach_a_batched_argument():
    rows = ROWS.copy()
    nf.vmap(lambda x: x.__imul__(x[0]))(rows)
    assert_allclose(rows, ROWS * ROWS[:, :1])


def test_results_are_fresh_arrays():
    rows = tnp.array(ROWS)
    same, fixed = nf.vmap(lambda x: (x, 1.0))(rows)
    same[:], fixed[0] = 0, 0
    assert_allclose(rows, ROWS)
    assert fixed.tolist() == [0, 1, 1, 1]


def test_a_tape_works_around_and_inside_a_batch():
    w = nf.Variable(ROWS[0])

    def gradient_for(x):
        with nf.GradientTape() as tape:
            y = tnp.sin(x @ w)
        return tape.gradient(y, w)

    with nf.GradientTape() as tape:
        y = nf.vectorized_map(lambda x: tnp.sin(x @ w), ROWS)
    each = np.cos(ROWS @ ROWS[0])[:, None] * ROWS
    assert_allclose(nf.vectorized_map(gradient_for, ROWS), each)
    assert_allclose(tape.gradient(y, w), each.sum(0))


def test_a_batch_may_be_empty_and_a_single_row_is_broadcast():
    assert nf.vmap(nf.grad(lambda x: (x * x).sum()))(ROWS[:0]).shape == (0, 3)
    assert_allclose(nf.vectorized_map(lambda pair: pair[0] + pair[1], (ROWS, ROWS[:1])), ROWS + ROWS[:1])


def test_what_cannot_be_batched_is_named():
    with pytest.raises(ValueError, match=r"\[4, 3\]"):
        nf.vmap(tnp.add)(ROWS, ROWS.T)
    with pytest.raises(ValueError, match="out_axes"):
        nf.vmap(tnp.sin, out_axes=None)(ROWS)

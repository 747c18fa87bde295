"""A tape's cheap entries, and the gradients that it hands over uncopied, change no answer."""

import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndflow as nf
import ndflow.numpy as tnp

X = np.array([[0.5, -1.5], [2.0, 3.0]])


def _write(x):
    x[...] = 9


def _write_through_numpy(x):
    x.numpy()[...] = 9


def _reshape(x):
    x.shape = (4,)


def _resize(x):
    x.resize(7)


@pytest.mark.parametrize("change", [_write, _write_through_numpy, _reshape, _resize])
@pytest.mark.parametrize("changed", range(3))
def test_arrays_may_change_between_the_tape_and_its_gradient(change, changed):
    x, factor = tnp.array(X), tnp.array(X + 1)
    with nf.GradientTape() as tape:
        tape.watch(x)
        product = x * factor
        grown = tnp.exp(product)
        total = grown.sum()
    change([factor, product, grown][changed])
    assert_allclose(tape.gradient(total, x).numpy(), (X + 1) * np.exp(X * (X + 1)))
    assert [each._pins for each in (x, factor, product, grown)] == [0] * 4


def test_a_shape_may_be_set_under_the_tape():
    x = tnp.array(X)
    with nf.GradientTape() as tape:
        tape.watch(x)
        y = x * x
        y.shape = (4,)
        total = (y * tnp.arange(4.0)).sum()
    assert_allclose(tape.gradient(total, x).numpy(), 2 * X * np.arange(4).reshape(2, 2))


def test_a_saved_view_may_get_another_shape_under_two_tapes():
    x = tnp.array(X)
    with nf.GradientTape() as outer:
        outer.watch(x)
        with nf.GradientTape() as inner:
            inner.watch(x)
            view = x[...]
            total = tnp.sin(view).sum()
            view.shape = (4,)
        slope = inner.gradient(total, x)
    assert_allclose(outer.gradient(slope, x).numpy(), -np.sin(X))


def test_a_long_tape_holds_few_arrays_that_no_rule_needs():
    y = x = tnp.ones(1 << 15)
    made = []
    with nf.GradientTape() as tape:
        tape.watch(x)
        for _ in range(100):
            y = y + 1
            made.append(weakref.ref(y))
    assert sum(each() is not None for each in made) <= 10
    assert_array_equal(tape.gradient(y, x).numpy(), 1)


def test_each_gradient_has_memory_of_its_own():
    x, y, weights = tnp.array(X), tnp.array(X), tnp.array(X)
    for scale in (lambda z: z, lambda z: z * 2, tnp.sum):
        with nf.GradientTape() as tape:
            tape.watch([x, y])
            z = scale(x + y)
        found = [g.numpy() for g in tape.gradient(z, [x, y, x], weights if z.ndim else None)]
        for at, g in enumerate(found):
            assert g.flags.writeable
            assert not any(np.shares_memory(g, other) for other in (*found[:at], weights.numpy()))


def test_a_gradient_is_not_one_that_a_users_rule_kept():
    kept = []

    @nf.custom_gradient
    def doubled(x):
        def gradient(upstream):
            kept.append(upstream * 2)
            return kept[-1]

        return x * 2, gradient

    g = nf.grad(lambda x: doubled(x).sum())(X)
    g += 1
    assert_array_equal(kept[-1].numpy(), 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(5, 3), (5, 1), (1, 3), (0, 3), (2, 5, 3)])
def test_the_gradient_of_a_broadcast_row_is_a_sum(shape, dtype):
    weights = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    found = nf.grad(lambda row: (row * tnp.array(weights)).sum())(np.ones(shape[-1], dtype))
    assert_array_equal(found.numpy(), weights.sum(tuple(range(len(shape) - 1))), strict=True)


def test_an_operation_costs_a_few_python_calls():
    x = tnp.array(X)

    def calls_for(count):
        calls = []
        sys.setprofile(lambda frame, event, _: calls.append(event))
        try:
            with nf.GradientTape() as tape:
                tape.watch(x)
                y = x
                for _ in range(count):
                    y = tnp.tanh(y)
            tape.gradient(y, x)
        finally:
            sys.setprofile(None)
        return calls.count("call")

    calls_for(1)
    assert calls_for(20) - calls_for(10) <= 10 * 6

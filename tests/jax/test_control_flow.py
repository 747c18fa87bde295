"""Python's own loops and branches inside `wrap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ndflow as nf
from tests.backends import control_programs as programs
from tests.backends.comparing import assert_same
from tests.jax.running import jit

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    "function",
    [
        programs.branch_on_data,
        programs.stopped_gradient,
        programs.break_and_continue,
        programs.swapped_buffers,
        programs.independent_elements,
    ],
)
def test_values_and_gradients_hold_for_new_data(function):
    wrapped = nf.jax.wrap(function)
    both = jit(lambda x: (wrapped(x), jax.grad(lambda x: wrapped(x).sum())(x)))
    for x in programs.inputs(6, 6, 6, 6):
        value, gradient = both(x)
        assert_same(value, function(x.copy()))
        if function is programs.stopped_gradient:
            assert_same(gradient, nf.grad(lambda x: function(x).sum())(x))
        else:
            assert np.sum(gradient * np.cos(x)) == pytest.approx(programs.slope(function, x, np.cos(x)), 1e-5)


def test_the_rows_of_vmap_take_their_own_paths():
    rows = np.stack(programs.inputs(6, 6, 6))
    found = jit(jax.vmap(nf.jax.wrap(programs.while_with_two_tests)))(rows)
    assert_same(found, np.stack([programs.while_with_two_tests(x) for x in rows]))


def test_the_graph_does_not_grow_with_the_iterations_and_captures_tracers():
    def lines(steps):
        def relax(x, rate):
            @nf.jax.wrap
            def inner(u):
                for _ in range(steps):
                    u[1:] -= rate * u[:-1]
                return u

            return inner(x)

        return jax.jit(relax).lower(jnp.ones(4), jnp.ones(3)).as_text().count("\n")

    assert lines(100) == lines(100_000)


def test_a_raise_raises_outside_jit_and_spoils_the_result_inside():
    @nf.jax.wrap
    def root(x):
        if x.min() < 0:
            raise ArithmeticError(f"{x.min()} is negative")
        return np.sqrt(np.abs(x))

    assert root(jnp.full(2, 4.0)).tolist() == [2, 2]
    with pytest.raises(ArithmeticError, match=r"test_control_flow\.py"):
        root(-jnp.ones(2))
    assert np.isnan(jit(root)(-jnp.ones(2))).all()


def test_a_while_draws_anew_on_each_iteration():
    held = np.random.default_rng(0)

    def walk(x, draw):
        while x.max() < 3:
            x = x + draw(x.shape)
        return x

    unseeded = jit(nf.jax.wrap(lambda x: walk(x, held.random) + np.random.rand()))
    keyed = jit(nf.jax.wrap(lambda x, key: walk(x, np.random.default_rng(key).random)))
    found = [keyed(jnp.zeros(2000), jax.random.key(seed)) for seed in (0, 0, 1)]
    assert (found[0] == found[1]).all() and (found[0] != found[2]).all()
    # A sum of four new draws spreads half as widely as four times one draw.
    assert 0.5 < found[0].std() < 0.65 and (unseeded(jnp.zeros(9)) != unseeded(jnp.zeros(9))).all()

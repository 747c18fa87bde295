import numpy as np
import pytest

from tests.compiler.passes.plans import compile_and_check

rng = np.random.default_rng(0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9000,), (100, 110), (34, 36, 38)])
@pytest.mark.parametrize("seed", range(4))
def test_joined_additions_give_numpys_bits(shape, order, seed):
    draw = np.random.default_rng(seed)
    keys = [
        tuple(slice(at, size - 3 + at) for size in shape for at in [int(draw.integers(4))]) for _ in range(5)
    ]

    def spread(g, t):
        for key in keys:
            g[key] += t

    g, t = (np.array(rng.random([size - less for size in shape]), order=order) for less in (0, 3))
    assert "add x5" in compile_and_check(spread, g, t, rtol=0).describe()


def test_terms_that_wrap_round_a_row_or_change_on_the_way_are_left_apart():
    def wrapping(g, t):
        g[:-1].reshape(100, 100)[...] += t
        g[1:].reshape(100, 100)[...] += t

    def changing(g, t):
        g[1:] += t
        t *= g[:-1]
        g[:-1] += t

    compile_and_check(wrapping, rng.random(10_001), rng.random((100, 100)), rtol=0)
    compile_and_check(changing, rng.random(10_001), rng.random(10_000), rtol=0)


def test_a_fill_and_multiples_of_the_term_join_it():
    def backward(g, w):
        t = g[1:-1].copy()
        g[1:-1] = 0
        t = t * w
        g[2:] += t
        g[1:-1] += -t * 2
        g[:-2] += t

    plan = compile_and_check(backward, rng.random(9002), rng.random(9000), rtol=0)
    assert "add x3" in plan.describe()
    assert plan.arena_bytes < 2 * 9000 * 8


@pytest.mark.parametrize("scale", [3.0, np.inf])
def test_the_zeros_of_a_frame_are_not_scaled_to_nan(scale):
    def spread(g, t):
        for _ in range(2):
            for i, j in (0, 1), (2, 1), (1, 0), (1, 2), (0, 0):
                g[i : i + 100, j : j + 100] += t * scale

    compile_and_check(spread, rng.random((102, 102)), rng.random((100, 100)), rtol=0)

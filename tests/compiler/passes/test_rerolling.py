"""Python loops over elements, rolled up again."""

import numpy as np
import pytest

import ndflow as nf
from tests.compiler.passes.plans import compile_and_check

random = np.random.default_rng(0).random


def test_a_loop_over_elements_is_rolled_up():
    def recurrence(x, y):
        for i in range(1, len(x)):
            x[i] += 0.5 * x[i - 1]
            y[-i] = x[i] / (i + 1) - y[-i - 1]

    assert compile_and_check(recurrence, random(700), random(701)).launches < 100


def test_a_rolled_loop_stops_at_the_element_that_fails():
    def powers(x, exponents):
        for i in range(1, len(x)):
            x[i] = x[i - 1] % 3 + 2 ** exponents[i]

    compiled, exponents = nf.function(powers, strict=True), np.arange(700) % 5
    compiled(np.ones(700, int), exponents)
    exponents[400] = -1
    ours, theirs = np.ones(700, int), np.ones(700, int)
    for function, x in (compiled, ours), (powers, theirs):
        with pytest.raises(ValueError, match="negative"):
            function(x, exponents)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(12))
def test_rolled_loops_see_their_own_writes_at_any_stride(seed):
    rng = np.random.default_rng(seed)

    def element():
        return f"{rng.choice(['x', 'x', 'y'])}[{rng.choice([0, 1, 1, 1, -1, 2])} * i + {rng.integers(3)}]"

    lines = [f"{element()} = 0.5 * {element()} + 0.25 * {element()} + 1" for _ in range(3)]
    scope = {}
    exec("def program(x, y):\n  for i in range(3, 200):\n    " + "\n    ".join(lines), scope)
    compile_and_check(scope["program"], rng.random(402), rng.random(402), rtol=0)

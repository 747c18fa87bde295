"""Random stacks of three transforms over random programs agree with plain loops and finite differences."""

import itertools
from random import Random

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.random_programs import generate

WEIGHTS = np.array([0.7, -0.4])


def scalar_function(program, xp, repeat=None):
    """The program as a function from one vector, which holds all its buffers, to one number.

    `repeat(vector, step)` may run it any number of times on the same buffers.
    """
    function, models, arguments = program.function(xp), program.buffers(0), program.inputs.viewer()
    ends = np.cumsum([model.size for model in models]).tolist()

    def run(vector):
        buffers = [
            vector[end - model.size : end]
            .reshape(model.shape)
            .copy(order="F" if np.isfortran(model) else "C")
            for end, model in zip(ends, models, strict=True)
        ]
        views = arguments(buffers)

        def total(arrays):
            return sum(xp.sum(xp.sin(0.3 * each + 1)) for each in arrays)

        def step():
            return total(function(*views))

        return (step() if repeat is None else repeat(vector, step)) + total(buffers)

    return run, np.concatenate([model.ravel() for model in models])


def direction(x):
    return np.cos(np.arange(x.shape[0]))


def rows(x):
    # Both rows stay as far from the kinks as x is.
    return x + np.array([[0.0], [1e-6]]) * direction(x)


# Each transform turns one scalar function into another.
DERIVATIVES = {
    "grad": lambda f: lambda x: nf.grad(f)(x) @ direction(x),
    "jvp": lambda f: lambda x: nf.jvp(f, (x,), (direction(x),))[1],
    "jacobian": lambda f: lambda x: nf.jacobian(lambda y: f(y) * tnp.ones(2))(x)[1] @ direction(x),
}
LOOPS = {
    "vmap": lambda f: lambda x: nf.vmap(f)(rows(x)) @ WEIGHTS,
    "map_fn": lambda f: lambda x: nf.map_fn(f, rows(x)) @ WEIGHTS,
}
IDENTITIES = {
    "function": nf.function,
    "recompute_grad": nf.recompute_grad,
    "cond": lambda f: lambda x: nf.cond(x[0] < 9, lambda: f(x), lambda: tnp.sqrt(x[0] - 9)),
    "while_loop": lambda f: (
        lambda x: nf.while_loop(lambda n, y: n < 9, lambda n, y: (n + 20, f(x)), (x[0], 0.0))[1]
    ),
}
TRANSFORMS = DERIVATIVES | LOOPS | IDENTITIES
STACKS = list(itertools.product(TRANSFORMS, repeat=3))


def by_plain_means(name, f):
    if name in LOOPS:
        return lambda x: np.array([f(row) for row in rows(x)]) @ WEIGHTS
    if name in DERIVATIVES:
        return lambda x: (f(x + 2e-6 * direction(x)) - f(x - 2e-6 * direction(x))) / 4e-6
    return f


def check_stack(seed):
    stack = Random(seed).choice(STACKS)
    program = generate(seed, smooth=True, length=5)
    ours, x = scalar_function(program, tnp)
    oracle, _ = scalar_function(program, np)
    derivatives = [name for name in stack if name in DERIVATIVES]
    # Nested differences are too coarse, so all derivatives but one come from the plain tape.
    if len(derivatives) > 1:
        lower = ours
        for _ in derivatives[1:]:
            lower = DERIVATIVES["grad"](lower)

        def oracle(x):
            return float(lower(x))

    for name in [*derivatives[:1], *[name for name in stack if name in LOOPS]]:
        oracle = by_plain_means(name, oracle)
    for name in stack:
        ours = TRANSFORMS[name](ours)
    # The second call replays what the first recorded, and the third traces each branch and loop.
    for run in (modes.eager, modes.eager, modes.composed)[0 if "function" in stack else 1 :]:
        np.testing.assert_allclose(
            run(ours, x), oracle(x), rtol=1e-4, atol=1e-5, err_msg=f"{stack}\n{program.source}"
        )


@pytest.mark.parametrize("seed", range(30))
def test_a_random_stack(seed):
    check_stack(seed)


def _counting_while(vector, step):
    return nf.while_loop(lambda n, s: n < vector[0], lambda n, s: (n + 1, s / 2 + step()), (-1.0, 0.0))[1]


def _branching_scan(vector, step):
    def guarded(s, bound):
        return s / 2 + nf.cond(bound < vector[0], step, lambda: s)

    return nf.scan(guarded, tnp.array([0.5, -9.0, -0.5]), 0.0).sum()


REPEATS = [_counting_while, _branching_scan, lambda vector, step: nf.recompute_grad(step)() * step()]


def check_body(seed):
    program = generate(seed, smooth=True, length=5)
    f, x = scalar_function(program, tnp, REPEATS[seed % len(REPEATS)])
    points = np.stack([x] * 3)
    points[:, 0] = 0.7, -1.3, -0.2
    with np.errstate(all="ignore"):
        expected = np.stack([nf.grad(f)(point) for point in points])
        for found in (
            nf.vmap(nf.grad(f))(points),
            nf.grad(lambda rows: nf.vmap(f)(rows))(points),
            [modes.compiled(nf.grad(f), points[0]), *expected[1:]],
        ):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=program.source)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_body_that_writes_to_overlapping_arrays_around_it(seed):
    check_body(seed)

"""A long loop of like steps makes several at a time, and leaves what Python would."""

import numpy as np
import pytest

import ndflow as nf


def boundaries_by_elements(u, source, steps):
    for _ in range(steps):
        u[1:-1] += 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[-1] = u[-2]
        u[0] = 2 * u[1] - u[2] / 2


def constants_made_in_the_loop(u, source, steps):
    for _ in range(steps):
        rate = 0.1 / (1 + float(source[0]))
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2]) + 1e-3 * source[1:-1]


def two_fields_and_a_mean(u, v, steps):
    for _ in range(steps):
        u[1:] = 0.5 * (u[1:] + u[:-1]) - 0.1 * v[1:]
        v[:-1] += 0.1 * (u[1:] - v[1:])
        v -= v.mean()


def driven_by_the_counter(u, source, steps):
    for step in range(steps):
        u[1:-1] += 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = source[step]


def with_a_clock(u, source, steps):
    t = 0.0
    for _ in range(steps):
        u[1:-1] += 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        t += 0.1
    return (t,)


def until_it_settles(u, source, steps):
    for _ in range(steps):
        u[1:-1] += 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        if abs(u[5] - u[6]) < 0.01:
            break


ALIKE = [boundaries_by_elements, constants_made_in_the_loop, two_fields_and_a_mean]


@pytest.mark.parametrize("function", [*ALIKE, driven_by_the_counter, with_a_clock, until_it_settles])
def test_steps_are_joined_only_if_they_are_alike(function):
    compiled, rng = nf.jit(function, strict=True), np.random.default_rng(0)
    for steps in (1, 0, 2, 8, 9, 10, 17, 18, 40, 41):
        theirs = (ours := rng.random((2, 9000))).copy()
        found, expected = compiled(*ours, steps), function(*theirs, steps)
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
        assert found == expected
    assert ("8 x " in str(compiled.explain(*ours, 50))) == (function in ALIKE)


@pytest.mark.parametrize("function", ALIKE)
def test_arguments_that_overlap_are_stepped_in_order(function):
    compiled = nf.jit(function, strict=True)
    for steps in (30, 31, 45):
        theirs = (ours := np.random.default_rng(steps).random(9001)).copy()
        compiled(ours[1:], ours[:-1], steps)
        function(theirs[1:], theirs[:-1], steps)
        np.testing.assert_allclose(ours, theirs, atol=1e-12)

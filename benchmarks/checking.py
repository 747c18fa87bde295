"""Comparing the contenders' results, and the scalar loss whose gradient a program is asked for."""

import itertools

import numpy as np

import ndflow as nf


def _plain(value):
    return np.asarray(value.detach() if hasattr(value, "detach") else value)


def assert_close(found, expected, rtol):
    """Two sequences of arrays, from any library, within `rtol` of each array's largest magnitude."""
    for ours, theirs in zip(map(_plain, found), map(_plain, expected), strict=True):
        assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
        magnitudes = np.abs(theirs[np.isfinite(theirs)].astype(complex))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=rtol * magnitudes.max(initial=0))


def outcome_of(program, function, arguments):
    """A call's results, the arguments that it wrote to, and what each generator would draw next."""
    produced = program.outcome(function(*arguments), arguments)
    return [*produced, *(x.random() for x in arguments if isinstance(x, np.random.Generator))]


def loss_of(program):
    """The sum of the squares of all the floats that a program returns or writes."""

    def loss(*arguments):
        outcome = program.outcome(program.function(*arguments), arguments)
        return sum(np.sum(np.abs(x) ** 2) for x in outcome if getattr(x, "dtype", np.dtype(int)).kind in "fc")

    return loss


def gradient_of(program):
    return nf.grad(loss_of(program), program.differentiable)


def assert_slope(program, found, make_arguments):
    """Check a gradient along a random direction, by central differences of the plain program in float64.

    A step may cross a branch of the program, or drown in rounding, so it is enough that one step agrees.
    A symmetric matrix may put the program on a tie, which only a symmetric direction does not break.
    """
    found, rng = list(map(_plain, found)), np.random.default_rng(0)
    directions = [rng.standard_normal(g.shape) for g in found]
    usual_slope = np.sqrt(sum(np.sum(g.real.astype(float) ** 2) for g in found))
    tolerance = usual_slope * (1e-2 if found[0].dtype == np.float32 else 1e-3)

    def moved(directions, distance):
        given = [x.astype(float) if getattr(x, "dtype", None) == "f4" else x for x in make_arguments()]
        for position, direction in zip(program.differentiable, directions, strict=True):
            given[position] = given[position] + distance * direction
        return loss_of(program)(*given)

    pairs = zip(directions, map(make_arguments().__getitem__, program.differentiable), strict=True)
    symmetric = [(d + d.T) / 2 if np.array_equal(x, np.transpose(x)) else d for d, x in pairs]
    misses = []
    for along, step in itertools.product((directions, symmetric), (1e-7, 1e-9, 1e-5, 1e-11, 1e-4, 1e-3)):
        slope = sum(np.sum(g.real * direction) for g, direction in zip(found, along, strict=True))
        difference = float(moved(along, step) - moved(along, -step)) / (2 * step)
        if abs(difference - slope) <= tolerance:
            return
        misses.append(f"{difference:.6g} for {slope:.6g}")
    raise AssertionError(f"finite differences give {', '.join(misses)}")

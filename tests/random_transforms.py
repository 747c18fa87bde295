"""The random programs of `random_control`, differentiated in both modes and batched in compiled code.

    python -m tests.random_transforms 0 500

Their arguments sit on ties and kinks, where differences say nothing. So there both modes are held to the
eager gradient, and at a point nearby to finite differences. A batch is held to a loop in Python.
"""

import collections
import copy
import sys

import numpy as np

import ndflow as nf
from tests import random_control

FEATURES = [name for name in random_control.FEATURES if name not in ("aliases", "nan", "recursion", "dtypes")]
#: The positions of the arrays of floats.
FLOATS = (0, 1, 3)
STEP = 1e-7
CHECKED = collections.Counter()


def _total(value):
    if isinstance(value, (tuple, list)):
        total = 0.0
        for item in value:
            total = total + _total(item)
        return total
    return 0.0 if value is None else np.sum(np.sin(value * np.float64(0.25)))


def loss_of(function):
    def loss(a, b, k, m, p, x):
        result = function(a, b, k, m, p, x)
        total = _total((a, b, m))
        for item in result:
            total += _total(np.array(item) if isinstance(item, list) else item)
        return total

    return loss


def _disagreement(found, expected):
    if isinstance(expected, Exception):
        return None if isinstance(found, type(expected)) else f"{found!r}, where Python raises {expected!r}"
    if isinstance(found, Exception):
        return f"{type(found).__name__}: {found}"
    pairs = zip(nf.tree.leaves(found), nf.tree.leaves(expected), strict=True)
    is_alike = all(
        np.allclose(*map(np.asarray, pair), rtol=1e-7, atol=1e-9, equal_nan=True) for pair in pairs
    )
    return None if is_alike else f"wrong values: {found!r} for {expected!r}"


def _moved(arguments, directions, distance):
    moved = list(copy.deepcopy(arguments))
    for at, direction in zip(FLOATS, directions, strict=True):
        moved[at] += distance * direction
    return moved


def _along(gradient, directions):
    pairs = zip(gradient, directions, strict=True)
    return sum(np.sum(np.asarray(g) * direction) for g, direction in pairs)


def _difference(loss, arguments, directions):
    """The slope by finite differences of the plain function, or None where it is not smooth."""
    values = [random_control.outcome(loss, _moved(arguments, directions, k * STEP)) for k in range(-2, 3)]
    if any(isinstance(each, Exception) for each in values) or not np.isfinite(values).all():
        return None
    slopes = np.diff(values) / STEP
    return slopes[1:3].mean() if np.ptp(slopes) < 1e-3 * (1 + abs(slopes[0])) else None


def _compiled(function):
    compiled = nf.jit(function, strict=True)
    compiled._policy.prefers_ast = True
    return compiled


def _derivative_failure(program, loss):
    def slope(a, b, k, m, p, x, directions):
        return nf.jvp(lambda a, b, m: loss(a, b, k, m, p, x), (a, b, m), directions)[1]

    eager, rng = nf.grad(loss, FLOATS), np.random.default_rng(0)
    backward, forward = _compiled(eager), _compiled(slope)
    for call in range(random_control.CALLS):
        arguments = program.arguments(call)
        away, directions = (tuple(rng.normal(size=arguments[at].shape) for at in FLOATS) for _ in range(2))
        expected = random_control.outcome(loss, copy.deepcopy(arguments))
        if not isinstance(expected, Exception):
            expected = random_control.outcome(eager, copy.deepcopy(arguments))
        if problem := _disagreement(random_control.outcome(backward, copy.deepcopy(arguments)), expected):
            return f"gradient: {problem}"
        expected = expected if isinstance(expected, Exception) else _along(expected, directions)
        found = random_control.outcome(forward, (*copy.deepcopy(arguments), directions))
        if (isinstance(expected, Exception) or np.isfinite(expected)) and (
            problem := _disagreement(found, expected)
        ):
            return f"forward mode: {problem}"
        nearby = _moved(arguments, away, 0.01)
        if (difference := _difference(loss, nearby, directions)) is not None:
            CHECKED["finite differences"] += 1
            slopes = _along(backward(*copy.deepcopy(nearby)), directions), forward(*nearby, directions)
            if not np.allclose(slopes, difference, rtol=1e-3, atol=1e-3):
                return f"finite differences: {difference}, where the two modes give {slopes}"
    return None


def failure(program):
    """What first goes wrong, or None."""
    loss = loss_of(program.function())
    if problem := _derivative_failure(program, loss):
        return problem
    rows = [program.arguments(call)[:4] for call in (0, 1)]
    expected = random_control.outcome(
        lambda: np.array([loss(*copy.deepcopy(row), 2, 0.5) for row in rows]), ()
    )
    if isinstance(expected, Exception):
        return None
    batched = _compiled(nf.vmap(loss, (0, 0, 0, 0, None, None)))
    found = random_control.outcome(batched, (*map(np.stack, zip(*rows, strict=True)), 2, 0.5))
    return (problem := _disagreement(found, expected)) and f"batch: {problem}"


def generate(seed):
    return random_control.generate(seed, FEATURES, most_lines=20)


if __name__ == "__main__":
    seeds, failed = range(int(sys.argv[1]), int(sys.argv[2])), collections.defaultdict(list)
    for seed in seeds:
        if problem := failure(generate(seed)):
            failed[" ".join(problem.split())[:150]].append(seed)
    print(f"{len(seeds) - sum(map(len, failed.values()))} of {len(seeds)} agree")
    print(f"finite differences checked {CHECKED.total()} points")
    for problem, own in failed.items():
        print(problem, own)
    sys.exit(bool(failed))

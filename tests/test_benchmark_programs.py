"""Each program of the benchmark suite, as it stands, at a tiny size."""

import warnings

import numpy as np
import pytest

import ndflow as nf
from benchmarks.checking import assert_close, gradient_of, loss_of
from benchmarks.programs import PROGRAMS
from tests import modes

#: Their Python branches on data, or takes sizes from it, so new data may leave them uncompiled.
DEPEND_ON_DATA = {"duct_flow", "sparse_product", "knapsack"}


def named(programs):
    return [pytest.param(program, id=program.name) for program in programs]


@pytest.fixture(autouse=True)
def _expected_warnings(program):
    if program.name in DEPEND_ON_DATA:
        warnings.simplefilter("ignore", nf.CompileWarning)


@pytest.mark.parametrize("program", named(PROGRAMS))
def test_results_and_arguments_are_numpys(program):
    compiled = nf.function(program.function)
    for seed in (0, 1, 0):
        theirs, ours = program.make_arguments("tiny", seed), program.make_arguments("tiny", seed)
        expected = program.outcome(program.function(*theirs), theirs)
        assert_close((*program.outcome(compiled(*ours), ours), *ours), (*expected, *theirs), program.rtol)
    assert compiled.experimental_get_tracing_count() == 1 or program.name in DEPEND_ON_DATA


@pytest.mark.parametrize("program", named(program for program in PROGRAMS if program.differentiable))
def test_gradient_agrees_with_finite_differences(program):
    gradient, loss = nf.function(gradient_of(program)), loss_of(program)
    rng = np.random.default_rng(0)
    for seed in (0, 1):
        found = modes.plain(gradient(*program.make_arguments("tiny", seed)))
        directions = [rng.standard_normal(g.shape) for g in found]

        def moved(distance, seed=seed, directions=directions):
            arguments = program.make_arguments("tiny", seed)
            for position, direction in zip(program.differentiable, directions, strict=True):
                arguments[position][...] += distance * direction
            return loss(*arguments)

        slope = sum(np.sum(g.real * direction) for g, direction in zip(found, directions, strict=True))
        assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-4, abs=1e-6)

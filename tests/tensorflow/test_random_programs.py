"""Seeded random programs, full of views and overlapping writes, run as TensorFlow ops."""

import os

import pytest

import ndflow as nf
from tests import modes
from tests.backends.programs import whole
from tests.random_programs import generate
from tests.tensorflow import running

SEEDS = range(*map(int, os.environ.get("NDFLOW_RANDOM_SEEDS", "0:6").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_writes_agree_with_numpy(seed):
    program = generate(seed)
    function, buffers = whole(program), program.buffers(0)
    for run in (running.eager, running.graph, running.xla)[: 2 + (seed % 6 == 0)]:
        found = run(nf.tensorflow.wrap(function), *buffers)
        running.assert_same(found, function(*buffers), program.tolerance, program.source)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_tensorflows_gradients_agree_with_ndflows(seed):
    program = generate(seed, smooth=True)
    function, buffers = whole(program), program.buffers(0)
    gradients = nf.grad(lambda given: running.weighted_sum(function(*given)))(buffers)
    for run in (running.eager, running.graph):
        found = run(running.with_gradients(nf.tensorflow.wrap(function)), *buffers)
        running.assert_same(found, (function(*buffers), modes.plain(gradients)), 1e-8, program.source)

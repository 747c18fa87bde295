"""Seeded random programs, full of views and overlapping writes, on XLA's CPU."""

import os

import jax
import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.backends.comparing import assert_same, weighted_sum
from tests.backends.programs import whole
from tests.jax.running import jit, with_gradients
from tests.random_programs import generate

SEEDS = range(*map(int, os.environ.get("NDFLOW_RANDOM_SEEDS", "0:6").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_writes_agree_with_numpy(seed, x64):
    program = generate(seed)
    function = whole(program)
    compiled = jit(nf.jax.wrap(function))
    for buffers in map(program.buffers, range(2)):
        assert_same(compiled(*buffers), function(*buffers), program.tolerance, program.source)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_jaxs_gradients_agree_with_ndflows(seed, x64):
    program = generate(seed, smooth=True)
    function, buffers = whole(program), program.buffers(0)
    gradients = nf.grad(lambda given: weighted_sum(function(*given)))(buffers)
    found = jit(with_gradients(nf.jax.wrap(function)))(*buffers)
    assert_same(found, (function(*buffers), modes.plain(gradients)), 1e-8, program.source)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 6])
def test_they_compile_for_a_device(seed):
    program, device = generate(seed), jax.devices("cpu")[0]
    function, arguments = program.function(np), program.inputs.viewer()
    compiled = nf.function(lambda buffers: function(*arguments(buffers)), strict=True)
    for data in range(3):
        ours = [tnp.asarray(each).to_device(device) for each in program.buffers(data)]
        theirs = program.buffers(data)
        with nf.device(device):
            found = [*compiled(ours), *ours]
        expected = [*function(*program.arguments(theirs)), *theirs]
        assert_same(modes.plain(found), expected, program.tolerance, program.source)
    assert compiled.experimental_get_tracing_count() == 1

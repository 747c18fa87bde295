"""Every primitive's lowering has ndflow's values and gradients, eager and as a graph."""

import os

import numpy as np
import pytest

import ndflow as nf
from tests import modes
from tests.backends.comparing import whatever_the_signs
from tests.primitive_samples import all_samples
from tests.tensorflow import running

SAMPLES = all_samples()
#: Both ways share one lowering, so by default each use of a primitive takes one of them, in turn.
IS_FULL = os.environ.get("NDFLOW_TENSORFLOW_TABLE") == "full"


@pytest.mark.parametrize("name", sorted(SAMPLES))
def test_values_and_gradients_agree_with_the_host(name):
    for number, (sample, inputs) in enumerate(SAMPLES[name]):
        function, inputs = whatever_the_signs(name, sample), list(map(np.asarray, inputs))
        floats = tuple(at for at, x in enumerate(inputs) if x.dtype.kind in "fc")
        gradient = nf.grad(lambda *arrays, f=function: running.weighted_sum(f(*arrays)), floats)
        expected = modes.eager(function, *inputs), modes.eager(gradient, *inputs) if floats else ()
        both = running.with_gradients(nf.tensorflow.wrap(function))
        if name == "assign":
            expected = expected[0], [np.zeros_like(x) for x in inputs]
        ways = (running.graph, running.eager)
        for run in ways if IS_FULL else [ways[number % 2]]:
            running.assert_same(run(both, *inputs), expected, 1e-8, f"use {number}, {run.__name__}")

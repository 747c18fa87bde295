"""Gradients are right at the edges, eagerly, batched and compiled."""

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests import modes
from tests.transforms import gradient_faults

CASES = {name: case for name, case in vars(gradient_faults).items() if name.startswith("grad_")}


@pytest.mark.parametrize("mode", ["eager", "batched", "compiled"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_gradient_is_the_true_one(case, mode):
    f, x, expected = case(tnp)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(modes.MODES[mode](nf.grad(f), x), expected, atol=1e-12)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_bare_tape_gives_it_too(case):
    f, x, expected = case(tnp)
    x = nf.Variable(x)
    with np.errstate(all="ignore"), nf.GradientTape() as tape:
        y = f(x)
    np.testing.assert_allclose(tape.gradient(y, x), expected, atol=1e-12)

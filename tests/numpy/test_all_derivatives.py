"""Each differentiable case of the table: reverse, forward and second order, eager, compiled and batched."""

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from tests.modes import MODES
from tests.numpy import table

CASES = {key: case for key, case in table.all_cases().items() if case.gradient}
STEP = 1e-6

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")


def accepted_draw(case):
    for arrays in case.draws("gradient", 3, smooth=True):
        try:
            return arrays, table.inexact(case.function(np, *[a.copy() for a in arrays]))
        except TypeError:
            continue
    raise AssertionError("NumPy accepted no draw")


@pytest.mark.parametrize("key", CASES)
def test_derivatives_along_a_line_match_finite_differences(key):
    case, rng = CASES[key], np.random.default_rng(0)
    arrays, results = accepted_draw(case)
    weights = [table.noise(rng, leaf) for leaf in results]
    directions = [table.noise(rng, a) if a.dtype.kind in "fc" else None for a in arrays]
    function = case.function

    def loss(xp, t, operands):
        moved = [
            a.copy() if d is None else xp.array(a + t * d) for a, d in zip(operands, directions, strict=True)
        ]
        leaves = table.inexact(function(xp, *moved))
        # The square makes a linear function's second derivative depend on its rule too.
        return sum(
            ((leaf + 0.1 * leaf * leaf) * w).real.sum() for leaf, w in zip(leaves, weights, strict=True)
        )

    def derivatives(*operands):
        def along(t):
            return loss(tnp, t, operands)

        zero = tnp.zeros(())
        slope, curvature = nf.value_and_grad(nf.grad(along))(zero)
        return slope, nf.jvp(along, (zero,), (tnp.ones(()),))[1], curvature

    reverse = nf.grad(lambda t: loss(tnp, t, [tnp.array(a) for a in arrays]))
    slope = (loss(np, np.float64(STEP), arrays) - loss(np, np.float64(-STEP), arrays)) / (2 * STEP)
    curvature = float(reverse(np.array(STEP)) - reverse(np.array(-STEP))) / (2 * STEP)
    error = 1e-4 * max(1, case.tolerance)
    for mode in ("eager", "compiled", "batched"):
        if mode in case.modes:
            found = MODES[mode](derivatives, *arrays)
            np.testing.assert_allclose(found, (slope, slope, curvature), error, error, err_msg=mode)

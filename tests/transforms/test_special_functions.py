"""The ufuncs of scipy.special differentiate with no wrapping."""

import subprocess
import sys

import numpy as np
import pytest

import ndflow as nf
from tests import modes

special = pytest.importorskip("scipy.special")

X = np.array([0.2, 0.55, 0.9])
UNARY = "erf erfc erfcx erfinv ndtr ndtri log_ndtr expit log_expit logit"
UNARY += " gamma gammaln loggamma digamma entr i0 i1 j0 j1"


@pytest.mark.parametrize("name", UNARY.split())
def test_derivatives_to_the_third_order(name):
    nf.check_gradients(getattr(special, name), X, order=3)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "betaln"])
def test_derivatives_in_two_inputs(name):
    nf.check_gradients(getattr(special, name), X, X[::-1] + 1, order=2)


@pytest.mark.parametrize("mode", modes.MODES.values(), ids=modes.MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_at_zero_and_below_in_every_mode(mode, dtype):
    def f(x):
        return (
            special.erf(x)
            + special.j1(x)
            + special.i0(x)
            + special.digamma(x - 0.5)
            + special.xlogy(0, x * x)
        )

    x = np.array([0.0, -1.2, 3.0])
    found = mode(nf.grad(f), x.astype(dtype))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, modes.numerical_gradient(lambda x: f(x).sum(), x), rtol=1e-5)


def test_a_ufunc_with_no_rule_is_named():
    with pytest.raises(nf.NoGradientError, match=r"scipy\.special\.hyp2f1 has no derivative rule"):
        nf.grad(lambda x: special.hyp2f1(x, 2, 3, 0.5))(X)


def test_scipy_is_not_imported_unasked():
    code = "import sys, ndflow; ndflow.grad(ndflow.numpy.sin)(1.0); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

"""`np.matrix` keeps its meaning, and its gradient."""

import warnings

import numpy as np
import pytest

import ndflow as nf

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
with warnings.catch_warnings(action="ignore"):
    M = np.matrix([[2.0, -1.0], [0.5, 3.0]])
X = np.array([[0.3, 1.2], [-0.7, 0.4]])


def updated(x):
    m = M + x
    m *= M
    m[:, 0] = m[:, 1]
    return m


FUNCTIONS = [
    lambda x: M * x,
    lambda x: x * M * x[0, 0],
    lambda x: M @ x[0],
    lambda x: np.dot(M, x[0]) * M.T,
    lambda x: (M + x) ** 2 - (x - M).I,
    lambda x: np.multiply(M, x).sum(1) + np.mean(np.exp(M / x), axis=0).T,
    lambda x: (M - x)[:, 1].T * (M - x)[0].T,
    lambda x: np.linalg.inv(M + x) * M,
    lambda x: np.asarray(M * x) * x,
    lambda x: np.asmatrix(x) * x,
    updated,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_gradients(function):
    def as_array(x):
        return np.asarray(function(x))

    compiled = nf.function(as_array, strict=True)
    for x in (X, 2 * X):
        expected = as_array(x)
        np.testing.assert_allclose(compiled(x), expected, strict=True)
        np.testing.assert_allclose(nf.vjp(as_array, x)[0], expected, strict=True)
    nf.check_gradients(as_array, X)


def test_a_function_with_no_rule_is_named():
    with pytest.raises(nf.NoGradientError, match="sort"):
        nf.grad(lambda x: np.sort(M + x)[0, 0])(X)

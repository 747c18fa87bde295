"""Objects that SciPy would make from differentiated values never lose the gradient silently."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, sparse, stats

import ndflow as nf

KNOTS = np.arange(4.0)
HEIGHTS = np.array([1.0, 2.0, -1.0, -3.0])


def assembled(y):
    matrix = sparse.lil_array((2, 2))
    matrix[0, 1] = y[0]
    return (matrix.tocsr() @ np.ones(2)).sum()


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda y: interpolate.interp1d(KNOTS, y, "quadratic")(0.5), "interp1d"),
        (lambda y: interpolate.CubicSpline(KNOTS, y).roots().sum(), "CubicSpline.roots"),
        (lambda y: interpolate.make_interp_spline(KNOTS, y)(0.5), "BSpline"),
        (lambda y: interpolate.PchipInterpolator(KNOTS, y)(0.5), "PchipInterpolator"),
        (assembled, "scipy.sparse"),
        (lambda y: stats.norm(y[0]).interval(0.9)[0], "interval"),
        (lambda y: stats.norm(y[0]).rvs(random_state=0), "rvs"),
        (lambda y: stats.multivariate_normal(y).cdf(KNOTS), "cdf"),
        (lambda y: stats.gaussian_kde(y).integrate_box_1d(0, 1), "integrate_box_1d"),
        (lambda y: stats.gaussian_kde(y, lambda kde: 1.0)(0.0).sum(), "gaussian_kde"),
    ],
)
def test_a_member_with_no_rule_is_named(function, name):
    with pytest.raises(nf.NoGradientError, match=name):
        nf.grad(function)(HEIGHTS)


def test_such_a_member_may_be_looked_at():
    def loss(y):
        spline = interpolate.CubicSpline(KNOTS, y)
        assert 1 < spline.roots(extrapolate=False)[0] < 2 and "CubicSpline" in repr(spline)
        return spline(1.0)

    assert_allclose(nf.grad(loss)(HEIGHTS), [0, 1, 0, 0], atol=1e-12)


def test_a_compiled_call_sees_changes_to_a_spline():
    spline = interpolate.CubicSpline(KNOTS, HEIGHTS)
    compiled = nf.jit(lambda x: spline(x))
    for _ in range(3):
        spline.c *= 2
        assert_allclose(compiled(KNOTS / 2), spline(KNOTS / 2))

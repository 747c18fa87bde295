"""Values and gradients of reductions and derived functions, at the places where formulas break down."""

import re
import warnings

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.dtypes import bfloat16
from tests import modes
from tests.numpy import table

nan, inf = np.nan, np.inf
OBSERVED = np.array([1.0, nan, 3.0])


def relaxed_twice(x):
    np.minimum.at(x, [1, 2, 2], x[[0, 0, 1]] * 2)
    np.minimum.at(x, [2], x[1:2])
    return (x * [1, 10, 100]).sum()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: tnp.nansum((x - OBSERVED) ** 2), [2, 2, 2], [2, 0, -2]),
        (lambda x: tnp.nanmean(x * OBSERVED), [2, 2, 2], [0.5, 0, 1.5]),
        (lambda x: tnp.nanvar(x * OBSERVED), [1, 1, 1], [-1, 0, 3]),
        (lambda x: tnp.nanmax(x * OBSERVED), [1, 1, 1], [0, 0, 3]),
        (lambda x: tnp.nanmedian(x * OBSERVED), [1, 1, 1], [0.5, 0, 1.5]),
        (tnp.prod, [5, 0, 7], [0, 35, 0]),
        (tnp.prod, [5, 0, 0], [0, 0, 0]),
        (lambda x: tnp.cumprod(x).sum(), [5, 0, 7], [1, 40, 0]),
        (relaxed_twice, [3, 5, 9], [1, 110, 0]),
        (relaxed_twice, [1, 5, 1.5], [21, 0, 100]),
        (tnp.std, [2, 2, 2], [0, 0, 0]),
        (tnp.max, [1, 4, 4], [0, 0.5, 0.5]),
        (lambda x: (tnp.sort(x) * [1, 10, 100]).sum(), [3, -1, 2], [100, 1, 10]),
        (lambda x: tnp.sinc(x).sum(), [0, 1, 1e-9], [0, -1, -1e-9 * np.pi**2 / 3]),
        (nf.grad(tnp.sinc), 0, -(np.pi**2) / 3),
        (nf.grad(tnp.i0), 0, 0.5),
        (lambda x: tnp.interp(x, [0, 1, 3], [0, 2, 3]).sum(), [-1, 0, 1, 3, 4], [0, 2, 0.5, 0.5, 0]),
        (lambda x: tnp.divide(1, x, out=tnp.zeros(2), where=x != 0).sum(), [0, 2], [0, -0.25]),
        (lambda x: tnp.logaddexp.reduce(x), [-inf, 1, 1], [0, 0.5, 0.5]),
        (lambda x: tnp.logaddexp.accumulate(x)[-1], [-inf, -inf, 1], [0, 0, 1]),
    ],
)
def test_gradient(function, x, expected):
    with warnings.catch_warnings(action="error"):
        gradient = nf.grad(function)(np.array(x, float))
    np.testing.assert_allclose(gradient, expected, rtol=1e-12, atol=1e-20)


@pytest.mark.parametrize(
    "name",
    [
        *("sum", "prod", "mean", "var", "std", "max", "ptp", "argmin", "any", "cumsum", "average"),
        *("nansum", "nanmean", "nanstd", "nanmax", "sort", "argsort", "median", "diff", "trapezoid"),
        *("round", "fix", "sinc", "i0", "angle", "modf", "frexp", "nan_to_num", "unique", "gradient"),
    ],
)
def test_bfloat16_gives_numpys_dtype(name):
    values = np.array([1.5, -2.25, 0.5, 3.0, 0.0], bfloat16())
    assert table.compare(lambda xp, a: getattr(xp, name)(a), [values], "composed")


@pytest.mark.parametrize("mode", ["composed", "batched"])
@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda xp, a: xp.round(a), [2**60 + 3]),
        (lambda xp, a: xp.frexp(a), [5e-324, 2.0**-1030, np.nextafter(2.0**60, 0), 2.0**60, 1.7e308]),
        (lambda xp, a: xp.mean(a), np.ones(70000, np.float16)),
        (lambda xp, a: (xp.clip(a, 1, 4), xp.clip(a, 4, 1)), [nan, 0.0, 9.0]),
        (lambda xp, a: xp.isclose(a, a[::-1]), [inf, 1.0, inf, inf, -inf]),
        (lambda xp, a: xp.interp(a, [0, 1, 1, 2, 3], [0, 1, 5, inf, inf]), [0.5, 1, 1.5, 2, 2.5, 3, nan]),
        (lambda xp, a: xp.histogram(a, 10, (0, 1)), np.arange(-1, 12) / 10),
        (lambda xp, a: xp.histogram(a, 3), [7, 7]),
        (lambda xp, a: xp.searchsorted(a, [nan, inf, 1]), [0, 1, inf, nan]),
        (lambda xp, a: xp.nanmedian(a), [nan, nan]),
        (lambda xp, a: xp.add.reduceat(a, [0, 1, 0]), [1e300, 1.0, 2.0]),
    ],
)
def test_value_is_exactly_numpys(function, values, mode):
    assert table.compare(function, [np.array(values)], mode, tolerance=0)


def test_each_row_of_a_batch_searches_its_own_table():
    tables = np.sort(np.random.default_rng(0).normal(size=(3, 5)))
    found = nf.vmap(lambda knots: tnp.searchsorted(knots, [-0.5, 0.5]))(tables)
    np.testing.assert_array_equal(found, [np.searchsorted(knots, [-0.5, 0.5]) for knots in tables])


def test_a_batched_bincount_refuses_values_beyond_minlength():
    with pytest.raises(ValueError, match="minlength=3"):
        modes.batched(lambda a: tnp.bincount(a, minlength=3), np.array([0, 3]))


@pytest.mark.parametrize("name", ["std", "median", "nanstd", "unwrap", "round", "histogram", "frexp", "sinc"])
def test_strict_promotion_does_not_reach_inside_a_function(name):
    values = np.array([3, 1, 4, 1, 5], np.int32)
    with nf.promotion("off"):
        assert table.compare(lambda xp, a: getattr(xp, name)(a), [values], "eager")


@pytest.mark.parametrize("deviation", [np.std, np.nanstd])
def test_the_squared_deviation_of_equal_values_curves_as_the_variance_does(deviation):
    hessian = nf.hessian(lambda x: deviation(x) ** 2)(np.ones(4))
    np.testing.assert_allclose(hessian, (np.eye(4) - 1 / 4) / 2)


def test_a_long_histogram_is_taken_in_blocks():
    x, weights = np.random.default_rng(0).random((2, 1_600_000))
    compiled = nf.function(
        lambda x, w: (np.histogram(x, 9)[0], np.histogram(x, 9, weights=w)[0]), strict=True
    )
    for counts, totals in compiled(x, weights), compiled(x, weights):
        np.testing.assert_array_equal(counts, np.histogram(x, 9)[0])
        np.testing.assert_allclose(totals, np.histogram(x, 9, weights=weights)[0], rtol=1e-9)
    assert (
        int(re.search(r"share ([\d,]+) bytes", str(compiled.explain(x, weights)))[1].replace(",", ""))
        < x.nbytes
    )

"""Every method of every univariate distribution that has a formula, and frozen distributions."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from scipy import stats

import ndflow as nf
from ndflow.scipy import counterpart
from ndflow.scipy.stats.univariate import families
from tests import modes
from tests.scipy.table import sampled

FAMILIES = {family.name: family for family in families.values()}
SHAPES = {"truncnorm": (-0.5, 2.5), "wrapcauchy": (0.3,), "bernoulli": (0.3,), "geom": (0.3,)}
SHAPES |= {"binom": (7.0, 0.3), "nbinom": (2.5, 0.3), "betabinom": (7.0, 2.3, 1.6)}
#: The integrals and quantiles of these have no derivative in their shape parameters.
FIXED_SHAPES = ("gamma", "invgamma", "chi2", "beta", "f", "t", "gennorm", "nbinom")
POINTS = np.array([-inf, -30, -2.5, -1, 0, 1e-9, 0.3, 0.5, 0.9, 1 - 1e-6, 1, 1.5, 2, 3, 7, 8, 30, nan])

each_family = pytest.mark.parametrize("name", FAMILIES)


def shapes_of(name):
    return SHAPES.get(name, (2.3, 1.6)[: getattr(stats, name).numargs])


def is_discrete(name):
    return isinstance(getattr(stats, name), stats.rv_discrete)


def all_methods(name, distribution):
    return lambda x, *parameters: [getattr(distribution, m)(x, *parameters) for m in FAMILIES[name].formulas]


def test_there_are_enough():
    assert len(FAMILIES) >= 30


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@each_family
def test_values_inside_and_outside_the_support_and_for_bad_parameters(name):
    original, shapes = getattr(stats, name), shapes_of(name)
    trials = [shapes, (*shapes, 1.0, 2.0)[: len(shapes) + 2 - is_discrete(name)]]
    for at in range(len(shapes)):
        trials += [(*shapes[:at], odd, *shapes[at + 1 :]) for odd in (1.0, 0.0, -1.0, nan)]
    for parameters in trials:
        found = modes.composed(all_methods(name, counterpart(original)), POINTS, *map(np.array, parameters))
        expected = all_methods(name, original)(POINTS, *parameters)
        for method, ours, theirs in zip(FAMILIES[name].formulas, found, expected, strict=True):
            if method == "logcdf" and np.isnan(theirs[0]):
                theirs[:] = nan  # SciPy forgets a discrete distribution's bad parameters above the support
            assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15, err_msg=f"{method}{parameters}")


@each_family
def test_derivatives_compiled_and_batched(name):
    ours, shapes = counterpart(getattr(stats, name)), np.array(shapes_of(name))
    counts = 1 if name in ("binom", "betabinom") else 0

    def f(x, free):
        results = []
        for method in FAMILIES[name].formulas:
            is_fixed = name in FIXED_SHAPES and not method.endswith(("pdf", "pmf"))
            held = len(shapes) - is_discrete(name) if is_fixed else counts
            parameters = (*shapes[:held], *free[held:])
            if is_discrete(name):
                point = 0.5 if method == "ppf" else int(name != "bernoulli")
                results.append(getattr(ours, method)(point, *parameters) + x)
            else:
                point = x if method in ("ppf", "isf") else x + 2 * (name == "pareto")
                results.append(getattr(ours, method)(point, *parameters))
        return np.stack(results)

    x, free = np.array(0.4), shapes if is_discrete(name) else np.array([*shapes, 0.1, 1.2])
    if name not in sampled(FAMILIES):
        return nf.check_gradients(f, x, free)
    nf.check_gradients(f, x, free, order=2)
    compiled = nf.function(f, strict=True)
    rows = nf.vmap(f, (0, None))(np.array([0.4, 0.7]), free)
    for point, row in zip((0.4, 0.7), rows, strict=True):
        assert_allclose(compiled(np.array(point), free), row, rtol=1e-12)
        assert_allclose(f(np.array(point), free), row, rtol=1e-9)
    assert "host calls: none" in str(compiled.explain(x, free))


def test_a_quantile_has_no_derivative_in_a_shape_and_says_so():
    with pytest.raises(nf.NoGradientError, match="gammaincinv"):
        nf.grad(lambda a: stats.gamma.ppf(0.3, a))(2.0)


def test_points_outside_the_support_add_nothing_to_a_gradient():
    def f(p):
        logs = stats.lognorm.logpdf(np.array([-1.0, 0.0, 2.0]), p[0], scale=p[1])
        return np.where(np.isfinite(logs), logs, 0).sum()

    p = np.array([0.7, 1.3])
    assert_allclose(nf.grad(f)(p), modes.numerical_gradient(f, p), rtol=1e-6)


def test_derivatives_where_a_formula_has_a_seam():
    for f in (stats.logistic.logpdf, stats.laplace.cdf, stats.cauchy.logpdf):
        nf.check_gradients(counterpart(f), 0.0, order=1 + (f != stats.laplace.cdf))
    nf.check_gradients(lambda x: stats.gennorm.cdf(x, 2.0), 0.0, order=2)
    nf.check_gradients(lambda a: stats.skewnorm.logpdf(0.7, a), 0.0, order=2)
    nf.check_gradients(lambda m: stats.truncnorm.logpdf(1.0, -m, np.inf, m), 0.5, order=2)
    assert_allclose(nf.grad(lambda kappa: stats.vonmises.logpdf(1.0, kappa))(0.0), np.cos(1.0))


def test_a_compiled_call_sees_changes_to_a_frozen_distribution():
    centres = np.zeros(2)
    prior, joint = stats.norm(centres, scale=2.0), stats.multivariate_normal(np.zeros(2), np.eye(2))

    def f(x):
        return prior.logpdf(x).sum() + joint.logpdf(x)

    compiled, x = nf.function(f), np.array([0.3, 0.9])
    for change in (
        lambda: None,
        lambda: None,
        lambda: centres.fill(1.0),
        lambda: prior.kwds.update(scale=3.0),
        lambda: setattr(joint, "mean", np.ones(2)),
        lambda: setattr(joint, "cov_object", stats.Covariance.from_diagonal([2.0, 3.0])),
    ):
        change()
        assert_allclose(compiled(x), f(x))


def test_other_methods_are_scipys_own():
    def f(x):
        return x * stats.norm(1.0, 2.0).rvs(random_state=0) * stats.expon.fit([1.0, 3.0])[1]

    assert_allclose(nf.grad(f)(1.0), f(1.0))


def test_a_subclass_is_not_taken_for_its_base():
    class Wider(type(stats.norm)):
        def _logpdf(self, x):
            return super()._logpdf(x / 2) - np.log(2)

    assert counterpart(Wider()()) is None
    assert counterpart(Wider().logpdf) is None


def test_wrong_arguments_raise_scipys_error():
    for f in (
        lambda x: stats.gamma.logpdf(x),
        lambda x: stats.norm(x, loc=1).pdf(0),
        lambda x: stats.norm.pdf(x, s=1),
    ):
        with pytest.raises(TypeError, match="_parse_args"):
            nf.grad(f)(1.0)

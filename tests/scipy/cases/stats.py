import numpy as np
from numpy import inf, nan
from scipy import stats

from tests.scipy.table import Case, integers, normal, uniform

FROZEN = stats.gamma(np.array([2.0, 3.0]), scale=0.5)
FROZEN_NORMAL = stats.multivariate_normal([1.0, 0.0], [[2.0, 0.5], [0.5, 1.0]])
FROZEN_DIRICHLET = stats.dirichlet([1.5, 2.0, 3.0])
FITTED = stats.gaussian_kde([0.0, 1.0, 1.5, 4.0])
COUNTS = np.array([[1, 2, 2], [5, 0, 0]])


def covariance(rng):
    return np.eye(3) * 2 + rng.uniform(-0.5, 0.5, (3, 3))


def simplex(p):
    return p / p.sum(0)


CASES = [
    Case(
        "stats.norm",
        lambda x, m, s: (stats.norm.logpdf(x, m, s), stats.norm(m, scale=s).cdf(x=x), stats.norm.pdf(x=m)),
        normal(2, 3),
        normal(),
        uniform(1, 2, 3),
        edges=[
            ([0.0, inf, nan], 0.0, [[1.0], [0.0], [-1.0], [nan], [inf]]),
            (1, 2, 3),
            (np.float32([1]), 0.0, 1.0),
            ([1.0, 2.0], 0.0, [1.0, 2.0, 3.0]),
            (np.zeros(0), 0.0, 1.0),
        ],
    ),
    Case("stats.norm", lambda m: stats.norm(m, 2).mean(), normal(2), opaque=True),
    Case("stats.vonmises", lambda x: stats.vonmises.cdf(x, 2.0), normal(2), opaque=True),
    Case("stats.gamma", lambda x: FROZEN.logpdf(x) + FROZEN.sf(x), uniform(0.5, 2, 2)),
    Case(
        "stats.poisson",
        lambda k, mu: stats.poisson(mu).logpmf(k) + stats.poisson.pmf(k, mu=mu, loc=1),
        integers(1, 9, 4),
        uniform(1, 4, 4),
    ),
    Case(
        "stats.multivariate_normal",
        lambda x, m, c: (
            stats.multivariate_normal.logpdf(x, m, c),
            stats.multivariate_normal(m, c).pdf(x[0]),
        ),
        normal(2, 3),
        normal(3),
        covariance,
        edges=[
            ([1.0, 2.0], 0.5, 2.0),
            (np.ones((2, 1, 2)), [0, 0], [1.0, 2.0]),
            (np.ones((3, 2)), [0, 0], 3),
            ([[nan, 0.0], [1.0, 1.0]], [0, 0], np.eye(2)),
            ([[1.0, 2.0]], [0, 0], np.ones((2, 2))),
            ([[1.0, 2.0]], [0, 0], np.diag([1.0, 1e-12])),
            ([[1.0, 2.0]], [0, 0], np.diag([1.0, nan])),
            ([[1.0, 2.0]], [0, 0], np.eye(3)),
            ([[1.0, 2.0, 3.0]], [0, 0], np.eye(2)),
        ],
    ),
    Case(
        "stats.multivariate_normal",
        lambda x, v: FROZEN_NORMAL.logpdf(x) + stats.multivariate_normal.logpdf(x, x[0] / 2, v),
        normal(3, 2),
        uniform(1, 2, 2),
    ),
    Case(
        "stats.multivariate_normal",
        lambda x: stats.multivariate_normal(x / 2, np.eye(2), allow_singular=True).logpdf(x),
        normal(2),
        opaque=True,
    ),
    Case(
        "stats.dirichlet",
        lambda x, a: (stats.dirichlet.logpdf(x, a), stats.dirichlet(a).pdf(x), FROZEN_DIRICHLET.logpdf(x)),
        uniform(0.1, 0.4, 2, 2),
        uniform(0.5, 3, 3),
        edges=[
            ([0.2, 0.3, 0.5], [1, 2, 3]),
            ([0.0, 0.5, 0.5], [1, 2, 3]),
            ([0.0, 0.5, 0.5], [0.5, 2, 3]),
            ([0.2, 0.3, 0.6], [1, 2, 3]),
            ([0.9, 0.3], [1, 2, 3]),
            ([0.2, 0.3], [1, 0, 3]),
            ([1.0], [1, 2, 3]),
        ],
    ),
    Case(
        "stats.multinomial",
        lambda p: (
            stats.multinomial.logpmf(COUNTS, 5, simplex(p)),
            stats.multinomial(4, simplex(p)).pmf(COUNTS),
        ),
        uniform(1, 2, 3),
        edges=[([1.0, 0.0, 0.0],), ([-1.0, 2.0, 1.0],), ([0.5, 0.5],)],
    ),
    Case(
        "stats.gaussian_kde",
        lambda data, w, x: (
            stats.gaussian_kde(data, weights=w).logpdf(x),
            stats.gaussian_kde(data[0], "silverman")(x[0]),
            FITTED.pdf(x[1]),
        ),
        normal(2, 4),
        uniform(1, 2, 4),
        normal(2, 2),
        edges=[(np.eye(2, 4), np.ones(4), np.ones((3, 2))), (np.ones((2, 4)), np.ones(4), np.ones((2, 2)))],
    ),
    Case(
        "stats.sem",
        lambda a: (stats.sem(a), stats.sem(a, None, 0)),
        normal(3, 2),
        edges=[([1, 2, 4],), ([1.0, nan],), (np.float32([1, 2]),)],
    ),
    Case("stats.rankdata", lambda a: a * stats.rankdata(a, "min"), normal(4)),
]
CASES += [
    Case(
        "stats.zscore",
        lambda x: stats.zscore(x, 1, 1),
        normal(2, 3),
        edges=[([[0.1, 0.1, 0.1], [1, 2, nan]],), ([[1, 2]],)],
    ),
    Case(
        "stats.entropy",
        lambda p, q: (stats.entropy(p), stats.entropy(p, q, 2)),
        uniform(0.5, 2, 3),
        uniform(0.5, 2, 3),
        edges=[([0, 1, 3], [1, 0, 2]), ([1.0, nan], [1.0, 1.0]), ([1.0, 2.0], [1.0, 2.0, 3.0])],
    ),
    Case("stats.mode", lambda x: tuple(stats.mode(x)), normal(3), opaque=True),
]

import numpy as np
from numpy import inf, nan
from scipy import special

from tests.scipy.table import Case, integers, normal, uniform

ROWS = np.array([[inf, 0.0], [-inf, 0.0], [nan, 1.0], [-inf, -inf], [800.0, 800.0], [inf, inf], [inf, -inf]])
ODD_ROWS = [(ROWS,), ([[1, 2]],), ([1.0],), (np.float32([[1, 2]]),), (np.zeros((2, 0)),), ([[1j, 2]],)]

CASES = [
    Case("special.softmax", lambda x: special.softmax(x, axis=1), normal(2, 3), edges=ODD_ROWS),
    Case("special.log_softmax", lambda x: special.log_softmax(x, axis=1), normal(2, 3), edges=ODD_ROWS),
    Case("special.logsumexp", lambda x: special.logsumexp(x, axis=1), normal(2, 3), edges=ODD_ROWS),
    Case(
        "special.logsumexp",
        lambda x: (special.logsumexp(x), *special.logsumexp(x, keepdims=True, return_sign=True)),
        normal(2, 2),
        edges=[(2.0,), ([-inf],), ([nan],), ([inf],), ([True, False],)],
    ),
    Case(
        "special.logsumexp",
        lambda x, b: (*special.logsumexp(x, -1, b, return_sign=True), special.logsumexp(x, b=abs(b))),
        normal(2, 3),
        normal(3),
        edges=[
            (ROWS, [0.0, 1.0]),
            (ROWS[:4], [-1.0, 1.0]),
            (ROWS, [0.0, 0.0]),
            ([1.0, 2.0], [1.0, 2.0, 3.0]),
        ],
    ),
    Case("special.softplus", lambda x: special.softplus(x), normal(3), edges=[([inf, -inf, nan, 900],)]),
    Case("special.zeta", lambda q: special.zeta(2.5, q), uniform(0.5, 3, 3), edges=[([0.0, -1.5, inf],)]),
    Case("special.zeta", lambda x: special.zeta(x), uniform(2, 3, 3), opaque=True),
    Case(
        "special.polygamma",
        lambda n, x: (special.polygamma(n, x), special.polygamma(0, x), special.polygamma(1, x)),
        integers(0, 4, 4),
        uniform(0.5, 3, 4),
        edges=[([0, 1, 2, -1], [0.0, -1.5, inf, 1.0]), (0.5, 2.0), (1, np.float32([2])), (2, 3)],
    ),
    Case(
        "special.multigammaln",
        lambda a: special.multigammaln(a, 3),
        uniform(1.5, 5, 2),
        edges=[(1.0,), (4,), ([nan, 2.0],), (np.float32([2]),)],
    ),
    Case(
        "special.factorial",
        lambda n: special.factorial(n),
        uniform(0, 6, 3),
        edges=[([-2, 0, 5, 200],), ([nan, -0.5, inf],), (3,), (np.float32([2]),)],
    ),
    Case(
        "special.comb",
        lambda n, k: special.comb(n, k),
        uniform(4, 9, 3),
        uniform(0, 3, 3),
        edges=[([5, 5, -1, 0], [6, -1, 0, 0]), (nan, 1.0), (4, 2)],
    ),
    Case("special.sici", lambda x: special.sici(x), normal(3), edges=[([0.0, inf, nan],), (2,)]),
    Case("special.fresnel", lambda x: special.fresnel(x), normal(3), edges=[(np.float32([0, inf]),)]),
    Case("special.airy", lambda x: special.airy(x), normal(3), edges=[([1j],)]),
]
CASES += [
    Case(
        "special.sph_harm_y",
        lambda theta, phi: special.sph_harm_y(np.array([[1], [3]]), np.array([-2, 0, 1]), theta, phi),
        uniform(0.2, 3, 3),
        normal(),
        edges=[(0.0, 0.0), (nan, 1.0)],
    ),
    Case("special.bernoulli", lambda x: x * special.bernoulli(4), normal()),
]

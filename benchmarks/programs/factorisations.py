"""Factorisations and solves by loops over rows and elements, and chains of BLAS calls."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue

catalogue = Catalogue("factorisations")


def _positive_definite(rng, n):
    root = rng.standard_normal((n, n))
    return (root @ root.T / n + np.eye(n),)


def _matrix(rng, rows, columns):
    return (rng.standard_normal((rows, columns)),)


@catalogue.add(_positive_definite, tiny=(5,), full=(160,), large=(345,), differentiable="a")
def cholesky(a):
    """The lower factor, one element at a time."""
    n = len(a)
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.sum(lower[i, :i] ** 2))
    return lower


@catalogue.add(_positive_definite, tiny=(5,), full=(400,), large=(862,), written="a", differentiable="a")
def lu(a):
    """Elimination without pivoting, which leaves both factors in `a`."""
    for k in range(len(a)):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def _system(rng, n):
    return rng.standard_normal((n, n)), rng.standard_normal(n)


@catalogue.add(_system, tiny=(5,), full=(350,), large=(754,), written="a b", differentiable="a b", rtol=1e-7)
def pivoted_solve(a, b):
    """Gaussian elimination with partial pivoting, then back substitution."""
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        b[k], b[pivot] = b[pivot], b[k]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= factors[:, None] * a[k, k:]
        b[k + 1 :] -= factors * b[k]
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (b[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x


@catalogue.add(_matrix, tiny=(6, 4), full=(200, 110), large=(431, 237), written="a", differentiable="a")
def gram_schmidt(a):
    """Modified Gram-Schmidt: `a` becomes Q, and R is returned."""
    columns = a.shape[1]
    r = np.zeros((columns, columns))
    for k in range(columns):
        r[k, k] = np.linalg.norm(a[:, k])
        a[:, k] /= r[k, k]
        for j in range(k + 1, columns):
            r[k, j] = a[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * a[:, k]
    return r


@catalogue.add(_matrix, tiny=(6, 4), full=(400, 250), large=(862, 539), differentiable="a")
def householder(a):
    """The R of a QR factorisation, by reflections."""
    r = a.copy()
    for k in range(a.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.sign(v[0]) * np.linalg.norm(v)
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
    return np.triu(r[: a.shape[1]])


def _triangular_system(rng, n):
    return np.tril(rng.standard_normal((n, n))) / n + np.eye(n), rng.standard_normal(n)


@catalogue.add(_triangular_system, tiny=(6,), full=(3500,), large=(11_070,), differentiable="lower b")
def forward_substitution(lower, b):
    x = np.empty_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def _autocovariance(rng, n):
    noise = rng.standard_normal(4 * n)
    return (np.correlate(noise, noise, "full")[4 * n - 1 : 5 * n] / (4 * n),)


@catalogue.add(_autocovariance, tiny=(6,), full=(2500,), large=(7900,), differentiable="r")
def levinson_durbin(r):
    """Autoregressive coefficients and the residual variance, from an autocovariance."""
    order = len(r) - 1
    phi = np.zeros(order)
    variance = r[0]
    for k in range(order):
        reflection = (r[k + 1] - np.dot(phi[:k], r[k:0:-1])) / variance
        phi[:k] -= reflection * phi[:k][::-1]
        phi[k] = reflection
        variance *= 1 - reflection**2
    return phi, variance


def _triangle_and_block(rng, n, columns):
    return np.triu(rng.standard_normal((n, n))), rng.standard_normal((n, columns))


@catalogue.add(
    _triangle_and_block,
    tiny=(5, 4),
    full=(600, 400),
    large=(1293, 862),
    written="b",
    differentiable="upper b",
)
def triangular_product(upper, b):
    """Overwrite `b` with `upper @ b`, a row at a time."""
    for i in range(len(b)):
        b[i] = upper[i, i] * b[i] + upper[i, i + 1 :] @ b[i + 1 :]


def _chain(rng, *extents):
    return tuple(rng.standard_normal(extents[i : i + 2]) for i in range(4))


@catalogue.add(
    _chain,
    tiny=(3, 4, 5, 6, 7),
    full=(600, 650, 700, 750, 800),
    large=(1293, 1400, 1508, 1616, 1724),
    differentiable="a b c d",
)
def matrix_chain(a, b, c, d):
    return (a @ b) @ (c @ d)


def _secant_pair(rng, n):
    step = rng.standard_normal(n)
    inverse = np.eye(n) + rng.standard_normal((n, n)) / n
    return (inverse + inverse.T) / 2, step, step + 0.1 * rng.standard_normal(n), rng.standard_normal(n)


@catalogue.add(
    _secant_pair,
    tiny=(5,),
    full=(1500,),
    large=(4743,),
    written="inverse",
    differentiable="inverse s y gradient",
)
def bfgs_update(inverse, s, y, gradient):
    """Update an inverse Hessian from one step, and return the next search direction."""
    rho = 1 / (y @ s)
    hy = inverse @ y
    inverse += (rho**2 * (y @ hy) + rho) * np.outer(s, s) - rho * (np.outer(hy, s) + np.outer(s, hy))
    return -(inverse @ gradient)


def _stiff_system(rng, n, steps):
    # A wide spectrum keeps the residual from vanishing, even at ten times the steps.
    coupling = rng.standard_normal((n, n)) / n
    return np.diag(np.linspace(1, 1000, n)) + 0.3 * (coupling + coupling.T), rng.standard_normal(n), steps


@catalogue.add(_stiff_system, tiny=(7, 3), full=(1000, 60), large=(3162, 60), differentiable="a b", rtol=1e-7)
def conjugate_gradient(a, b, steps):
    x = np.zeros_like(b)
    residual = b.copy()
    direction = residual.copy()
    norm = residual @ residual
    for _ in range(steps):
        image = a @ direction
        alpha = norm / (direction @ image)
        x += alpha * direction
        residual -= alpha * image
        norm, old_norm = residual @ residual, norm
        direction = residual + norm / old_norm * direction
    return x


@catalogue.add(_matrix, tiny=(7, 4), full=(700, 500), large=(1508, 1077), differentiable="data")
def correlation(data):
    """Pearson's coefficients between columns, filled in one row of the triangle at a time."""
    samples, features = data.shape
    scores = (data - data.mean(axis=0)) / data.std(axis=0)
    result = np.eye(features)
    for i in range(features):
        result[i, i + 1 :] = result[i + 1 :, i] = scores[:, i] @ scores[:, i + 1 :] / samples
    return result

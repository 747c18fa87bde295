"""The factorisations in Numba: loops for the small products, BLAS for the large."""

import math

import numpy as np
from numba import njit, prange


@njit(fastmath=True)
def _dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@njit(fastmath=True)
def _subtract_multiple(x, factor, y):
    for i in range(len(x)):
        x[i] -= factor * y[i]


@njit
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - _dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = math.sqrt(a[i, i] - _dot(lower[i, :i], lower[i, :i]))
    return (lower,)


@njit
def lu(a):
    for k in range(len(a)):
        for i in prange(k + 1, len(a)):
            a[i, k] /= a[k, k]
            _subtract_multiple(a[i, k + 1 :], a[i, k], a[k, k + 1 :])
    return (a,)


@njit
def gram_schmidt(a):
    q = a.T.copy()
    r = np.zeros((len(q), len(q)))
    for k in range(len(q)):
        r[k, k] = math.sqrt(_dot(q[k], q[k]))
        q[k] /= r[k, k]
        for j in prange(k + 1, len(q)):
            r[k, j] = _dot(q[k], q[j])
            _subtract_multiple(q[j], r[k, j], q[k])
    a[:] = q.T
    return r, a


@njit
def forward_substitution(lower, b):
    x = np.empty_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - _dot(lower[i, :i], x[:i])) / lower[i, i]
    return (x,)


@njit
def matrix_chain(a, b, c, d):
    return ((a @ b) @ (c @ d),)


@njit(fastmath=True)
def bfgs_update(inverse, s, y, gradient):
    n = len(s)
    hy = np.empty(n)
    for i in prange(n):
        hy[i] = _dot(inverse[i], y)
    rho = 1 / _dot(y, s)
    scale = rho**2 * _dot(y, hy) + rho
    direction = np.empty(n)
    for i in prange(n):
        for j in range(n):
            inverse[i, j] += scale * s[i] * s[j] - rho * (hy[i] * s[j] + s[i] * hy[j])
        direction[i] = -_dot(inverse[i], gradient)
    return direction, inverse


@njit
def conjugate_gradient(a, b, steps):
    x = np.zeros_like(b)
    residual, direction = b.copy(), b.copy()
    norm = _dot(residual, residual)
    for _ in range(steps):
        image = a @ direction
        alpha = norm / _dot(direction, image)
        _subtract_multiple(x, -alpha, direction)
        _subtract_multiple(residual, alpha, image)
        norm, old_norm = _dot(residual, residual), norm
        direction = residual + norm / old_norm * direction
    return (x,)

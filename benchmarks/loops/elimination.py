"""Linear algebra that chooses its pivots, or follows the rows of a sparse matrix."""

import math

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("elimination")


def _system(rng, scale):
    n = scaled(150, scale, 2)
    return rng.standard_normal((n, n)), rng.standard_normal(n)


@catalogue.add_scaled(_system, written="a b", rtol=1e-7, differentiable="a b")
def gaussian_elimination(a, b):
    n = len(b)
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        if a[p, k] == 0:
            raise ValueError("the matrix is singular")
        if p != k:
            a[k], a[p] = a[p].copy(), a[k].copy()
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x


def _symmetric(rng, scale):
    n = scaled(32, scale, 3)
    a = rng.standard_normal((n, n))
    return a + a.T, 1e-11


@catalogue.add_scaled(_symmetric, differentiable="matrix")
def jacobi_eigenvalues(matrix, tol):
    """Rotate away the entries off the diagonal, until a sweep finds none."""
    a = matrix.copy()
    n = a.shape[0]
    done = False
    while not done:
        done = True
        for p in range(n - 1):
            for q in range(p + 1, n):
                if abs(a[p, q]) < tol:
                    continue
                done = False
                theta = (a[q, q] - a[p, p]) / (2 * a[p, q])
                t = math.copysign(1.0, theta) / (abs(theta) + math.hypot(theta, 1.0))
                c = 1 / math.sqrt(1 + t * t)
                s = t * c
                a[p], a[q] = c * a[p] - s * a[q], s * a[p] + c * a[q]
                a[:, p], a[:, q] = c * a[:, p] - s * a[:, q], s * a[:, p] + c * a[:, q]
    return np.sort(np.diag(a))


def _factory(rng, scale):
    m = scaled(80, scale, 4)
    return rng.uniform(0.5, 1, 2 * m), rng.uniform(0, 1, (m, 2 * m)), rng.uniform(0.9, 1, m)


@catalogue.add_scaled(_factory, rtol=1e-7, differentiable="profit usage supply")
def simplex_method(profit, usage, supply):
    """The x >= 0 with the greatest `profit @ x` for which `usage @ x <= supply`, and that profit."""
    m, n = usage.shape
    tableau = np.zeros((m + 1, n + m + 1))
    tableau[:m, :n], tableau[:m, n:-1], tableau[:m, -1] = usage, np.eye(m), supply
    tableau[m, :n] = -profit
    basis = np.arange(n, n + m)
    while tableau[m, :-1].min() < -1e-9:
        entering = tableau[m, :-1].argmin()
        candidates = np.where(tableau[:m, entering] > 1e-9)[0]
        if candidates.size == 0:
            raise ValueError("the profit has no bound")
        leaving = candidates[np.argmin(tableau[candidates, -1] / tableau[candidates, entering])]
        tableau[leaving] /= tableau[leaving, entering]
        for row in range(m + 1):
            if row != leaving:
                tableau[row] -= tableau[row, entering] * tableau[leaving]
        basis[leaving] = entering
    x = np.zeros(n + m)
    x[basis] = tableau[:m, -1]
    return x[:n], tableau[m, -1]


def sparse_rows(rng, n, per_row):
    """Where each row starts, and the columns, of a pattern whose rows differ in length."""
    lengths = rng.multinomial(n * per_row, np.full(n, 1 / n))
    return np.concatenate([[0], np.cumsum(lengths)]), rng.integers(0, n, n * per_row)


def _sparse_system(rng, scale):
    n = scaled(3_000, scale)
    start, column = sparse_rows(rng, n, 8)
    return start, column, rng.uniform(-1, 1, len(column)), 1.0 + np.diff(start), rng.standard_normal(n), 1e-10


@catalogue.add_scaled(_sparse_system, differentiable="value diagonal b")
def sparse_gauss_seidel(start, column, value, diagonal, b, tol):
    """Solve with the sum of a diagonal and a matrix in compressed rows."""
    x = np.zeros(len(b))
    for _ in range(200):
        before = x.copy()
        for i in range(len(b)):
            row = slice(start[i], start[i + 1])
            x[i] = (b[i] - np.sum(value[row] * x[column[row]])) / diagonal[i]
        if np.max(np.abs(x - before)) < tol:
            break
    return x


def _sparse_matrix(rng, scale):
    start, column = sparse_rows(rng, scaled(3_000, scale), 6)
    return start, column.astype(np.int32), rng.standard_normal(len(column))


@catalogue.add_scaled(_sparse_matrix, differentiable="value")
def sparse_square(start, column, value):
    """A matrix in compressed rows times itself, a row at a time, in the same form."""
    n = len(start) - 1
    sums = np.zeros(n)
    seen_in = np.full(n, -1)
    starts, columns, values = [0], [], []
    for i in range(n):
        for p in range(start[i], start[i + 1]):
            k = column[p]
            for q in range(start[k], start[k + 1]):
                j = column[q]
                if seen_in[j] != i:
                    seen_in[j] = i
                    sums[j] = 0
                    columns.append(j)
                sums[j] += value[p] * value[q]
        for p in range(starts[-1], len(columns)):
            values.append(sums[columns[p]])
        starts.append(len(columns))
    return np.array(starts), np.array(columns), np.array(values)

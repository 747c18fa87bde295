"""Iterations that run until they reach a tolerance."""

import math

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("solvers")


def eccentric_anomaly(mean, e, tol=1e-12):
    anomaly = mean if e < 0.8 else math.pi
    for _ in range(50):
        step = (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
        anomaly -= step
        if abs(step) < tol:
            return anomaly
    raise RuntimeError("Kepler's equation did not converge")


def _orbits(rng, scale):
    n = scaled(15_000, scale)
    return rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.95, n)


@catalogue.add_scaled(_orbits, differentiable="mean_anomaly eccentricity")
def kepler(mean_anomaly, eccentricity):
    """Distances from the focus, by Newton's method on Kepler's equation."""
    radius = np.empty_like(mean_anomaly)
    for i, e in enumerate(eccentricity):
        radius[i] = 1 - e * math.cos(eccentric_anomaly(mean_anomaly[i], e))
    return radius


def colebrook(f, reynolds, roughness):
    return 1 / math.sqrt(f) + 2 * math.log10(roughness / 3.7 + 2.51 / (reynolds * math.sqrt(f)))


def bisect(function, low, high, args):
    at_low = function(low, *args)
    assert at_low * function(high, *args) < 0, "the root is not bracketed"
    while high - low > 1e-12:
        middle = (low + high) / 2
        value = function(middle, *args)
        if (value > 0) == (at_low > 0):
            low, at_low = middle, value
        else:
            high = middle
    return (low + high) / 2


def _pipes(rng, scale):
    n = scaled(2_500, scale)
    return 10 ** rng.uniform(3, 7, n), 10 ** rng.uniform(-6, -2, n)


@catalogue.add_scaled(_pipes)
def pipe_friction(reynolds, roughness):
    """Darcy's friction factors: a formula for laminar flow, and a bisection for turbulent flow."""
    factors = [
        64 / reynolds[i] if reynolds[i] < 2300 else bisect(colebrook, 1e-3, 0.2, (reynolds[i], roughness[i]))
        for i in range(len(reynolds))
    ]
    return np.array(factors)


def screened_laplacian(u, screening):
    out = (2 + screening) * u
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]
    return out


def _rod(rng, scale):
    n = scaled(2_000, scale)
    return rng.uniform(0.01, 0.03, n), rng.standard_normal(n), 1e-10


@catalogue.add_scaled(_rod, rtol=1e-7, differentiable="screening b")
def conjugate_gradient(screening, b, tol):
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = r @ r
    goal = tol * np.linalg.norm(b)
    while np.sqrt(rr) > goal:
        ap = screened_laplacian(p, screening)
        alpha = rr / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        previous, rr = rr, r @ r
        p = r + (rr / previous) * p
    return x


def _plate(rng, scale):
    n = scaled(40, scale, 3) + 2
    return np.zeros((n, n)), rng.standard_normal((n, n)), rng.random((n, n)) < 0.002, 1e-7


@catalogue.add_scaled(_plate, written="potential", differentiable="charge")
def over_relaxation(potential, charge, grounded, tol):
    """Poisson's equation around grounded points. Returns the number of sweeps."""
    rows, columns = potential.shape
    omega = 2 / (1 + math.sin(math.pi / rows))
    sweeps, change = 0, np.inf
    while change > tol:
        change = 0
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                if grounded[i, j]:
                    continue
                around = potential[i - 1, j] + potential[i + 1, j] + potential[i, j - 1] + potential[i, j + 1]
                step = omega * ((around + charge[i, j]) / 4 - potential[i, j])
                potential[i, j] += step
                change = max(change, abs(step))
        sweeps += 1
    return sweeps


def _clouds(rng, scale):
    n = scaled(3_000, scale) + 20
    corners = np.array([[0.0, 0, 0], [3, 0, 0], [0, 3, 0], [0, 0, 3], [3, 3, 3]])
    return corners[np.arange(n) % 5] + rng.standard_normal((n, 3)), 5


@catalogue.add_scaled(_clouds, differentiable="points")
def k_means(points, k):
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    for _ in range(100):
        moved = False
        for i, point in enumerate(points):
            nearest = np.argmin(((centres - point) ** 2).sum(axis=1))
            if nearest != labels[i]:
                labels[i] = nearest
                moved = True
        if not moved:
            break
        for c in range(k):
            members = points[labels == c]
            if len(members) > 0:
                centres[c] = members.sum(axis=0) / len(members)
    return centres, labels


def rosenbrock(p):
    return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2


def downhill_simplex(cost, start):
    n = len(start)
    simplex = np.empty((n + 1, n))
    simplex[:] = start
    simplex[1:] += 0.5 * np.eye(n)
    values = np.array([cost(vertex) for vertex in simplex])
    while True:
        order = np.argsort(values)
        simplex, values = simplex[order], values[order]
        if np.abs(simplex[1:] - simplex[0]).max() < 1e-8:
            return simplex[0]
        centre = simplex[:-1].sum(axis=0) / n
        trial = 2 * centre - simplex[-1]
        value = cost(trial)
        if value < values[0]:
            further = 2 * trial - centre
            if cost(further) < value:
                trial, value = further, cost(further)
        elif value >= values[-2]:
            trial = (centre + simplex[-1]) / 2
            value = cost(trial)
        if value < values[-1]:
            simplex[-1], values[-1] = trial, value
        else:
            for i in range(1, n + 1):
                simplex[i] = (simplex[i] + simplex[0]) / 2
                values[i] = cost(simplex[i])


def _starts(rng, scale):
    return (rng.uniform(-2, 2, (scaled(30, scale), 2)),)


@catalogue.add_scaled(_starts, rtol=1e-6)
def nelder_mead(starts):
    minima = np.zeros_like(starts)
    for i in range(len(starts)):
        minima[i] = downhill_simplex(rosenbrock, starts[i])
    return minima


def _window(rng, scale):
    n = scaled(150, scale, 2)
    return (
        np.linspace(-2, 0.6, n) + rng.uniform(-0.1, 0.1),
        np.linspace(-1.2, 1.2, n) + rng.uniform(0, 0.1),
        80,
    )


@catalogue.add_scaled(_window)
def mandelbrot(xs, ys, limit):
    escape = np.zeros((len(ys), len(xs)), dtype=np.int32)
    for i, y in enumerate(ys):
        for j, x in enumerate(xs):
            c, z, n = complex(x, y), 0j, 0
            while n < limit and z.real**2 + z.imag**2 <= 4:
                z = z * z + c
                n += 1
            escape[i, j] = n
    return escape

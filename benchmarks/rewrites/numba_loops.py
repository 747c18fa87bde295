"""The programs of `benchmarks.loops` whose outer trips are independent, with `prange` for those."""

import math

import numpy as np
from numba import prange

from benchmarks.loops.integrators import lower_gamma, refine, spectral_line
from benchmarks.loops.solvers import bisect, colebrook, downhill_simplex, eccentric_anomaly, rosenbrock


def kepler(mean_anomaly, eccentricity):
    radius = np.empty_like(mean_anomaly)
    for i in prange(len(radius)):
        radius[i] = 1 - eccentricity[i] * math.cos(eccentric_anomaly(mean_anomaly[i], eccentricity[i]))
    return radius


def _friction(reynolds, roughness):
    return 64 / reynolds if reynolds < 2300 else bisect(colebrook, 1e-3, 0.2, (reynolds, roughness))


def pipe_friction(reynolds, roughness):
    factors = np.empty_like(reynolds)
    for i in prange(len(factors)):
        factors[i] = _friction(reynolds[i], roughness[i])
    return factors


def _relabel(point, centres, labels, i):
    nearest = np.argmin(((centres - point) ** 2).sum(axis=1))
    moved = nearest != labels[i]
    labels[i] = nearest
    return moved


def _assign(points, centres, labels):
    moved = 0
    for i in prange(len(points)):
        moved += _relabel(points[i], centres, labels, i)
    return moved


def k_means(points, k):
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    for _ in range(100):
        if not _assign(points, centres, labels):
            break
        for c in range(k):
            members = points[labels == c]
            if len(members) > 0:
                centres[c] = members.sum(axis=0) / len(members)
    return centres, labels


def _minimum(start):
    return downhill_simplex(rosenbrock, start)


def nelder_mead(starts):
    minima = np.zeros_like(starts)
    for i in prange(len(starts)):
        minima[i] = _minimum(starts[i])
    return minima


def mandelbrot(xs, ys, limit):
    escape = np.zeros((len(ys), len(xs)), dtype=np.int32)
    for i in prange(len(ys)):
        for j, x in enumerate(xs):
            c, z, n = complex(x, ys[i]), 0j, 0
            while n < limit and z.real**2 + z.imag**2 <= 4:
                z = z * z + c
                n += 1
            escape[i, j] = n
    return escape


def adaptive_simpson(widths, tol):
    areas = np.zeros(widths.size)
    for i in prange(widths.size):
        w = widths[i]
        areas[i] = refine(
            0.0, 5.0, spectral_line(0.0, w), spectral_line(2.5, w), spectral_line(5.0, w), w, tol
        )
    return areas


def _throw(speed, angle, drag, dt):
    x, y, bounces = 0.0, 0.0, 0
    vx, vy = speed * np.cos(angle), speed * np.sin(angle)
    while True:
        slowing = drag * math.sqrt(vx * vx + vy * vy)
        vx, vy = vx - dt * slowing * vx, vy - dt * (9.81 + slowing * vy)
        if y + dt * vy >= 0:
            x, y = x + dt * vx, y + dt * vy
            continue
        x, y = x - vx * y / vy, 0.0
        vy *= -0.7
        bounces += 1
        if vy < 0.5:
            return x, bounces


def bouncing_balls(speeds, angles, drag, dt):
    reach, bounces = np.zeros(len(speeds)), np.zeros(len(speeds), dtype=np.int64)
    for ball in prange(len(speeds)):
        reach[ball], bounces[ball] = _throw(speeds[ball], angles[ball], drag, dt)
    return reach, bounces


def chi_square_tails(statistics, freedom):
    tails = np.empty(len(freedom))
    for i in prange(len(freedom)):
        tails[i] = 1 - lower_gamma(freedom[i] / 2, statistics[i] / 2)
    return tails


def _interpolate(grid, values, x):
    if not grid[0] < x < grid[-1]:
        return values[0] if x <= grid[0] else values[-1]
    low, high = 0, len(grid) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if grid[middle] > x:
            high = middle
        else:
            low = middle
    weight = (x - grid[low]) / (grid[high] - grid[low])
    return (1 - weight) * values[low] + weight * values[high]


def table_lookup(grid, values, queries):
    out = np.empty(len(queries))
    for k in prange(len(queries)):
        out[k] = _interpolate(grid, values, queries[k])
    return out


def _clipped_mean(x, sigmas):
    while True:
        keep = np.abs(x - x.mean()) < sigmas * x.std()
        if keep.all():
            return x.mean()
        x = x[keep]


def sigma_clipping(exposures, sigmas):
    sky = np.zeros(len(exposures))
    for i in prange(len(exposures)):
        sky[i] = _clipped_mean(exposures[i], sigmas)
    return sky

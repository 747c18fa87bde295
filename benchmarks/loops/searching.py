"""Sorting, searching and sifting."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("searching")


def _numbers(rng, scale):
    return (rng.standard_normal(scaled(20_000, scale)),)


def partition(a, low, high):
    pivot = a[(low + high) // 2]
    i, j = low, high
    while i <= j:
        while a[i] < pivot:
            i += 1
        while a[j] > pivot:
            j -= 1
        if i <= j:
            a[i], a[j] = a[j], a[i]
            i += 1
            j -= 1
    return j, i


@catalogue.add_scaled(_numbers, written="a", differentiable="a")
def quicksort(a):
    pending = [(0, len(a) - 1)]
    while pending:
        low, high = pending.pop()
        if low < high:
            left_end, right_start = partition(a, low, high)
            pending.append((low, left_end))
            pending.append((right_start, high))


def merge_sort(a):
    """Sorts in place, and returns the number of pairs that were out of order."""
    if len(a) < 2:
        return 0
    half = len(a) // 2
    count = merge_sort(a[:half]) + merge_sort(a[half:])
    left = a[:half].copy()
    i, j = 0, half
    while i < half and j < len(a):
        if left[i] <= a[j]:
            a[i + j - half] = left[i]
            i += 1
        else:
            a[i + j - half] = a[j]
            j += 1
            count += half - i
    a[i + j - half : j] = left[i:]
    return count


def _pairs(rng, scale):
    x = rng.standard_normal(scaled(15_000, scale))
    return x, x + rng.standard_normal(len(x))


@catalogue.add_scaled(_pairs)
def kendall_tau(x, y):
    n = len(x)
    return 1 - 4 * merge_sort(y[np.argsort(x)]) / (n * (n - 1))


def _table(rng, scale):
    grid = np.cumsum(rng.uniform(0.1, 1, 2_000))
    return grid, rng.random(len(grid)), rng.uniform(-20, grid[-1] + 20, scaled(25_000, scale))


@catalogue.add_scaled(_table, differentiable="grid values queries")
def table_lookup(grid, values, queries):
    """Linear interpolation on an uneven grid, by binary search."""
    out = np.empty(len(queries))
    for k, x in enumerate(queries):
        if not grid[0] < x < grid[-1]:
            out[k] = values[0] if x <= grid[0] else values[-1]
            continue
        low, high = 0, len(grid) - 1
        while high - low > 1:
            middle = (low + high) >> 1
            if grid[middle] > x:
                high = middle
            else:
                low = middle
        weight = (x - grid[low]) / (grid[high] - grid[low])
        out[k] = (1 - weight) * values[low] + weight * values[high]
    return out


def _limit(rng, scale):
    return (scaled(500_000, scale) + int(rng.integers(1000)),)


@catalogue.add_scaled(_limit)
def prime_sieve(limit):
    """The primes up to a limit, and the number of twins among them."""
    is_prime = np.ones(limit + 1, dtype=np.bool_)
    is_prime[:2] = False
    p = 2
    while p * p <= limit:
        if is_prime[p]:
            is_prime[p * p :: p] = False
        p += 1
    primes = np.nonzero(is_prime)[0]
    return primes, np.sum(np.diff(primes) == 2)


def turn(o, a, b):
    return (a[0] - o[0]) * (b[1] - o[1]) - (a[1] - o[1]) * (b[0] - o[0])


def half_hull(points):
    chain = []
    for point in points:
        corner = (point[0], point[1])
        while len(chain) >= 2 and turn(chain[-2], chain[-1], corner) <= 0:
            chain.pop()
        chain.append(corner)
    return chain[:-1]


def _scatter(rng, scale):
    return (rng.standard_normal((scaled(20_000, scale), 2)),)


@catalogue.add_scaled(_scatter, differentiable="points")
def convex_hull(points):
    ordered = points[np.argsort(points[:, 0])]
    return np.array(half_hull(ordered) + half_hull(ordered[::-1]))


def _exposures(rng, scale):
    return rng.standard_t(2, (scaled(300, scale), 300)), 3.0


@catalogue.add_scaled(_exposures, differentiable="exposures")
def sigma_clipping(exposures, sigmas):
    """The mean of each row, after outliers have been dropped until none is left."""
    sky = np.zeros(len(exposures))
    for i, x in enumerate(exposures):
        while True:
            keep = np.abs(x - x.mean()) < sigmas * x.std()
            if keep.all():
                break
            x = x[keep]
        sky[i] = x.mean()
    return sky

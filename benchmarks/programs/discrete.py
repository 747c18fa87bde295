"""Histograms, graphs, sparse matrices and dynamic programming."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue

catalogue = Catalogue("simulations")


def _detector(rng, n, bins):
    # Evenly spread radii leave no ring empty.
    return rng.permutation((np.arange(n) + rng.uniform(0.1, 0.9, n)) / n), rng.random(n), bins


@catalogue.add(
    _detector, tiny=(20, 4), full=(200_000, 100), large=(2_000_000, 100), differentiable="intensity"
)
def radial_profile(radius, intensity, bins):
    """The mean intensity in each ring."""
    profile = np.zeros(bins)
    for i in range(bins):
        ring = (radius >= i / bins) & (radius < (i + 1) / bins)
        profile[i] = intensity[ring].mean()
    return profile


@catalogue.add(
    _detector, tiny=(20, 4), full=(1_000_000, 256), large=(10_000_000, 256), differentiable="weight"
)
def weighted_histogram(x, weight, bins):
    """Counts and mean weights in equal bins of the unit interval."""
    counts, _ = np.histogram(x, bins, range=(0, 1))
    totals, _ = np.histogram(x, bins, range=(0, 1), weights=weight)
    return counts, totals / counts


def _particles(rng, n, cells):
    return rng.uniform(0, cells, n), rng.standard_normal(n), cells


@catalogue.add(
    _particles, tiny=(13, 5), full=(1_000_000, 1024), large=(10_000_000, 1024), differentiable="x charge"
)
def cloud_in_cell(x, charge, cells):
    """Share each particle's charge between the two nearest points of a periodic grid."""
    left = np.floor(x).astype(int)
    fraction = x - left
    density = np.zeros(cells)
    np.add.at(density, left, charge * (1 - fraction))
    np.add.at(density, (left + 1) % cells, charge * fraction)
    return density


def _distances(rng, n):
    return (rng.uniform(1, 100, (n, n)) * (1 - np.eye(n)),)


@catalogue.add(_distances, tiny=(6,), full=(280,), large=(603,), written="distance")
def floyd_warshall(distance):
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)


def _graph(rng, nodes, edges, steps):
    tail, head = np.arange(edges) % nodes, rng.integers(0, nodes, edges)
    return tail, head, rng.uniform(1, 10, edges), nodes, steps


@catalogue.add(
    _graph,
    tiny=(6, 18, 3),
    full=(20_000, 200_000, 25),
    large=(200_000, 2_000_000, 25),
    differentiable="length",
)
def bellman_ford(tail, head, length, nodes, steps):
    """Distances from node 0 over at most `steps` edges, with 1000 for out of reach."""
    distance = np.full(nodes, 1000.0)
    distance[0] = 0
    for _ in range(steps):
        np.minimum.at(distance, head, distance[tail] + length)
    return distance


def _compressed_rows(rng, n, entries):
    starts = np.concatenate([[0], np.sort(rng.integers(0, entries + 1, n - 1)), [entries]])
    return starts, rng.integers(0, n, entries), rng.standard_normal(entries), rng.standard_normal(n)


@catalogue.add(
    _compressed_rows, tiny=(6, 14), full=(8000, 240_000), large=(80_000, 2_400_000), differentiable="values x"
)
def sparse_product(starts, columns, values, x):
    """A matrix in compressed rows, some of them empty, times a vector."""
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        begin, end = starts[row], starts[row + 1]
        y[row] = values[begin:end] @ x[columns[begin:end]]
    return y


def _sequences(rng, m, n):
    return rng.integers(0, 4, m), rng.integers(0, 4, n)


@catalogue.add(_sequences, tiny=(5, 6), full=(140, 150), large=(443, 474))
def edit_distance(a, b):
    """Levenshtein's table, one cell at a time."""
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=int)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            replace = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, replace)
    return table


def _items(rng, n, capacity):
    return rng.integers(1, capacity // 3, n), rng.uniform(1, 10, n), capacity


@catalogue.add(_items, tiny=(5, 12), full=(600, 50_000), large=(600, 500_000), differentiable="worth")
def knapsack(weight, worth, capacity):
    """The best total worth for each capacity."""
    best = np.zeros(capacity + 1)
    for i in range(len(weight)):
        w = weight[i]
        best[w:] = np.maximum(best[w:], best[:-w] + worth[i])
    return best


def _hidden_markov(rng, states, symbols, length):
    transition, emission = (np.log(rng.dirichlet(np.ones(n), states)) for n in (states, symbols))
    return transition, emission, rng.integers(0, symbols, length)


@catalogue.add(
    _hidden_markov,
    tiny=(3, 4, 5),
    full=(64, 20, 1500),
    large=(202, 20, 1500),
    differentiable="transition emission",
)
def viterbi(transition, emission, observed):
    """The likeliest path of hidden states and its score, from log probabilities."""
    length = len(observed)
    origin = np.zeros((length, len(transition)), dtype=int)
    score = emission[:, observed[0]]
    for t in range(1, length):
        candidates = score[:, None] + transition
        origin[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[:, observed[t]]
    path = np.zeros(length, dtype=int)
    path[-1] = score.argmax()
    for t in range(length - 1, 0, -1):
        path[t - 1] = origin[t, path[t]]
    return path, score.max()

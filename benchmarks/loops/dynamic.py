"""Dynamic programming: fill a table, then trace the best path back through it."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("dynamic programming")

MATCH, MISMATCH, GAP = 2, -1, -2


def _genes(rng, scale):
    gene = rng.integers(0, 4, scaled(440, scale, 2), dtype=np.uint8)
    mutant = np.delete(gene, rng.choice(len(gene), len(gene) // 10, replace=False))
    return gene, np.where(rng.random(len(mutant)) < 0.2, rng.permutation(mutant), mutant)


@catalogue.add_scaled(_genes)
def needleman_wunsch(a, b):
    """The best global alignment's score, and the positions that it pairs."""
    n, m = len(a), len(b)
    score = np.zeros((n + 1, m + 1), dtype=np.int64)
    score[:, 0] = GAP * np.arange(n + 1)
    score[0, :] = GAP * np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            paired = score[i - 1, j - 1] + (MATCH if a[i - 1] == b[j - 1] else MISMATCH)
            score[i, j] = max(paired, score[i - 1, j] + GAP, score[i, j - 1] + GAP)
    pairs = []
    i, j = n, m
    while i > 0 and j > 0:
        if score[i, j] == score[i - 1, j] + GAP:
            i -= 1
        elif score[i, j] == score[i, j - 1] + GAP:
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return score[n, m], np.array(pairs[::-1])


def _hidden_chain(rng, scale):
    # Whole bits of surprise keep the sums exact, so that paths that tie do so in every contender.
    transition, emission = (-rng.integers(1, 12, shape).astype(float) for shape in ((8, 8), (8, 20)))
    return transition, emission, rng.integers(0, 20, scaled(3_000, scale))


@catalogue.add_scaled(_hidden_chain)
def viterbi(log_transition, log_emission, observed):
    steps, states = len(observed), len(log_transition)
    came_from = np.zeros((steps, states), dtype=np.int64)
    best = log_emission[:, observed[0]].copy()
    for t in range(1, steps):
        following = np.empty(states)
        for s in range(states):
            through = best + log_transition[:, s]
            came_from[t, s] = np.argmax(through)
            following[s] = through[came_from[t, s]] + log_emission[s, observed[t]]
        best = following
    path = np.empty(steps, dtype=np.int64)
    path[-1] = best.argmax()
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path, best.max()


def _cargo(rng, scale):
    n = scaled(300, scale, 2)
    return rng.integers(1, 40, n), rng.integers(1, 100, n), 8 * n


@catalogue.add_scaled(_cargo)
def knapsack(weights, values, capacity):
    n = len(weights)
    best = np.zeros((n + 1, capacity + 1), dtype=np.int64)
    for i in range(n):
        w = weights[i]
        best[i + 1] = best[i]
        if w <= capacity:
            best[i + 1, w:] = np.maximum(best[i, w:], best[i, :-w] + values[i])
    taken = np.zeros(n, dtype=np.bool_)
    room = capacity
    for i in range(n, 0, -1):
        if best[i, room] != best[i - 1, room]:
            taken[i - 1] = True
            room -= weights[i - 1]
    return best[n, capacity], taken


def _recordings(rng, scale):
    n = scaled(600, scale, 2)
    x, y = np.cumsum(rng.standard_normal((2, n)), axis=1)
    return x, y, n // 4


@catalogue.add_scaled(_recordings, differentiable="x y")
def time_warping(x, y, band):
    """The cheapest warping of one series onto another within a band, and its path."""
    n, m = x.size, y.size
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - band), min(m, i + band) + 1):
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + min(cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1])
    i, j = n, m
    path = []
    while (i, j) != (0, 0):
        path.append((i - 1, j - 1))
        move = np.argmin(np.array([cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1]]))
        if move != 2:
            i -= 1
        if move != 1:
            j -= 1
    path.reverse()
    return np.sqrt(cost[n, m]), np.array(path)

"""Paths, trees and components."""

import heapq

import numpy as np

from benchmarks.loops.elimination import sparse_rows
from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("graphs")


def _roads(rng, scale):
    start, neighbour = sparse_rows(rng, scaled(10_000, scale), 6)
    return start, neighbour, rng.uniform(1, 10, len(neighbour)), int(np.argmax(np.diff(start)))


@catalogue.add_scaled(_roads, differentiable="length")
def dijkstra(start, neighbour, length, source):
    """Distances from a node, with -1 for out of reach."""
    distance = np.full(len(start) - 1, np.inf)
    distance[source] = 0.0
    heap = [(0.0, source)]
    while heap:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for edge in range(start[u], start[u + 1]):
            v = neighbour[edge]
            if d + length[edge] < distance[v]:
                distance[v] = d + length[edge]
                heapq.heappush(heap, (distance[v], v))
    distance[np.isinf(distance)] = -1
    return distance


def _lattice(rng, scale):
    n = scaled(250, scale, 2)
    return (rng.random((n, n)) < 0.58,)


@catalogue.add_scaled(_lattice)
def percolation_clusters(occupied):
    """Number the connected clusters by flooding them. Returns the labels and each cluster's size."""
    height, width = occupied.shape
    label = np.zeros((height, width), np.int32)
    sizes = []
    for row in range(height):
        for column in range(width):
            if not occupied[row, column] or label[row, column]:
                continue
            sizes.append(0)
            label[row, column] = len(sizes)
            stack = [(row, column)]
            while len(stack) > 0:
                i, j = stack.pop()
                sizes[-1] += 1
                for di, dj in ((1, 0), (-1, 0), (0, 1), (0, -1)):
                    y, x = i + di, j + dj
                    if 0 <= y < height and 0 <= x < width and occupied[y, x] and label[y, x] == 0:
                        label[y, x] = len(sizes)
                        stack.append((y, x))
    return label, np.array(sizes)


def find_root(parent, node):
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


def _cables(rng, scale):
    n = scaled(6_000, scale)
    return rng.integers(0, n, (4 * n, 2)), rng.random(4 * n), n


@catalogue.add_scaled(_cables, differentiable="weight")
def kruskal(edges, weight, nodes):
    """The weight and the edges of the lightest spanning forest."""
    parent, size = np.arange(nodes), np.ones(nodes, dtype=np.int64)
    total, chosen = 0, []
    for e in np.argsort(weight):
        u, v = edges[e]
        a, b = find_root(parent, u), find_root(parent, v)
        if a == b:
            continue
        if size[a] < size[b]:
            a, b = b, a
        parent[b] = a
        size[a] += size[b]
        total += weight[e]
        chosen.append(e)
        if len(chosen) == nodes - 1:
            break
    return total, np.array(chosen)


def _cities(rng, scale):
    n = scaled(200, scale, 2) + 2
    places = rng.random((n, 2))
    return np.linalg.norm(places[:, None] - places, axis=2), rng.permutation(n)


@catalogue.add_scaled(_cities, written="tour", differentiable="distance")
def two_opt(distance, tour):
    """Shorten a round trip by reversing stretches of it, until none helps. Returns its length."""
    n = len(tour)
    improved = True
    while improved:
        improved = False
        for i in range(1, n - 1):
            for j in range(i + 1, n):
                a, b, c, d = tour[i - 1], tour[i], tour[j], tour[(j + 1) % n]
                if distance[a, c] + distance[b, d] < distance[a, b] + distance[c, d] - 1e-12:
                    tour[i : j + 1] = tour[i : j + 1][::-1]
                    improved = True
    return sum([distance[tour[i - 1], tour[i]] for i in range(n)])

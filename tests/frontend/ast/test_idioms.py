"""Code as people write it compiles under `strict`, whatever data its loops and branches depend on."""

import collections
import dataclasses
import functools
import heapq
import itertools
import logging
import math
import operator
import time
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.linalg import norm

import ndflow as nf
from ndflow._jit.structured import StructuredExecutable
from tests.frontend.ast.comparing import agrees, table

CASES, case = table()
LOG = logging.getLogger(__name__)


def vector(rng):
    return (rng.normal(size=12),)


def counts(rng):
    return (rng.integers(0, 6, 14),)


def system(rng):
    a = rng.normal(size=(5, 5))
    return a @ a.T + 5 * np.eye(5), rng.normal(size=5)


def points(rng):
    return (rng.normal(size=(15, 2)),)


def generator(rng):
    return (rng,)


@case(system)
def newton_with_a_solve(a, b):
    x = np.zeros_like(b)
    for iteration in itertools.count():
        residual = a @ x + x**3 - b
        if norm(residual, np.inf) < 1e-10:
            return x, iteration
        x -= np.linalg.solve(a + np.diag(3 * x**2), residual)


@case(vector)
def asking_what_things_are(x):
    total = 0.0
    for item in (x, x[0], 2.5, 3, None, (1, 2), math):
        if isinstance(item, tuple | list) or hasattr(item, "tau"):
            total += 1
        elif getattr(item, "dtype", np.dtype(int)).kind == "f" and x[1] > 0:
            total += np.sum(item) + getattr(item, "ndim", 7)
    return total


@case(vector)
def views_of_a_dict_that_changes(x):
    rates, total = {"a": x[0], "b": x[1], "c": 2.0}, 0.0
    later = rates.values()
    for name, rate in rates.items():
        rates["b"], rates[name] = rate + 50, 2 * rate
        total += rate if rate > 0 else 1
    for rate, value in zip(rates.values(), x, strict=False):
        total += rate * value
    return (
        total,
        list(later),
        max(rates.values()),
        dict(rates.items()),
        [*rates.values()],
        sum(later) / len(later),
    )


@case(vector)
def parameters_by_name(x):
    named = dict(zip("abc", x, strict=False))
    while named["a"] < 3:
        named["a"] += abs(named["b"]) + ("c" in named.keys())  # noqa: SIM118
    return named


@case(system)
def jacobi_until_close(a, b):
    x, d = np.zeros(len(b)), np.diag(a)
    r = a - np.diagflat(d)
    for _ in range(200):
        new = x + 0.5 * ((b - r.dot(x)) / d - x)
        if np.allclose(x, new, atol=1e-10, rtol=0.0):
            break
        x = new
    else:
        raise RuntimeError("no convergence")
    return x


@case(system)
def qr_iteration(a, b):
    while np.abs(np.tril(a, -1)).max() > 1e-2:
        q, r = np.linalg.qr(a)
        a = r @ q
    return np.sort(np.diag(a))


@case(system)
def arnoldi(a, b):
    basis, h = [b / norm(b)], np.zeros((5, 4))
    for k in range(4):
        v = a @ basis[-1]
        for j, q in enumerate(basis):
            h[j, k] = np.vdot(q, v)
            v = v - h[j, k] * q
        h[k + 1, k] = norm(v)
        if h[k + 1, k] < 1e-12:
            break
        basis.append(v / h[k + 1, k])
    return np.column_stack(basis), h


@case(system)
def householder_blocks(a, b):
    q = np.eye(len(a))
    for k in range(np.argmax(b) + 1):
        v = a[k:, k].copy()
        v[0] += np.copysign(norm(v), v[0])
        h = np.identity(len(a))
        h[k:, k:] -= 2 * np.outer(v, v) / (v @ v)
        a, q = h @ a, q @ h
    return q, np.triu(a)


@case(system)
def scipy_in_a_loop(a, b):
    while b.sum() < 3:
        b = scipy.linalg.solve(a, np.abs(b)) + scipy.special.expit(b) + scipy.special.gammaln(2.5 + abs(b[0]))
    return b, scipy.special.logsumexp(b)


@case(system)
def line_search_with_a_record(a, b):
    def value(x):
        return 0.5 * x @ a @ x - b @ x

    x, history = np.zeros(5), {"value": [], "step": []}
    while norm(g := a @ x - b) > 1e-3:
        t = 1
        while value(x - t * g) > value(x) - 0.5 * t * g @ g:
            t /= 2
        x = x - t * g
        history["value"].append(value(x))
        history["step"].append(t)
    return {"x": x, "history": history, "converged": True}


@case(vector)
def status_as_text(x):
    message = "none"
    for value in x:
        if value > 1:
            message = "large"
        elif value < -1:
            message = f"small: {value:.2f}"
    return message, message == "large"


@case(counts)
def counts_in_a_dict(labels):
    seen = {}
    for label in labels:
        seen[label] = seen.get(label, 0) + 1
    best = max(seen, key=seen.get)
    return best, seen[best], len(seen), [key for key, count in seen.items() if count > 2]


@case(counts)
def visited_set(successor):
    visited, node = set(), 0
    while node not in visited:
        visited.add(node)
        node = int(successor[node])
    return len(visited), node, sorted(visited)


@case(counts)
def memo_by_pairs(steps):
    visits, x, y = collections.defaultdict(int), 0, 0
    for step in steps:
        dx, dy = [(0, 1), (1, 0), (0, -1), (-1, 0)][step % 4]
        x, y = x + dx, y + dy
        visits[x, y] += 1
    return max(visits.values()), (0, 0) in visits


@case(lambda rng: (rng.random((6, 6)) < 0.3,))
def breadth_first(walls):
    distance = np.full(walls.shape, -1)
    distance[0, 0], queue = 0, collections.deque([(0, 0)])
    while queue:
        i, j = queue.popleft()
        for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
            if 0 <= a < 6 and 0 <= b < 6 and not walls[a][b] and distance[a, b] < 0:
                distance[a, b] = distance[i, j] + 1
                queue.append((a, b))
    return distance


@case(points)
def nearest_neighbour_tour(cities):
    left, tour = list(range(1, len(cities))), [0]
    while left:
        nearest = min(left, key=lambda city: norm(cities[city] - cities[tour[-1]]))
        left.remove(nearest)
        tour.append(nearest)
    return tour, sum(math.dist(cities[a], cities[b]) for a, b in itertools.pairwise(tour))


@case(points)
def close_pairs(x):
    pairs = [(i, j) for i, j in itertools.combinations(range(len(x)), 2) if np.hypot(*(x[i] - x[j])) < 0.7]
    return np.array(pairs).reshape(-1, 2)


@case(points)
def clusters_as_lists(x):
    groups = [[] for _ in range(3)]
    for point in x:
        groups[np.argmin([np.sum((point - centre) ** 2) for centre in x[:3]])].append(point)
    return np.array([np.mean(group, axis=0) for group in groups])


@case(points)
def lloyd(x):
    centres = x[:3].copy()
    while True:
        labels = np.argmin(norm(x[:, None] - centres, axis=2), axis=1)
        new = np.array([x[labels == k].mean(axis=0) for k in range(3)])
        if np.array_equal(new, centres):
            return labels, np.bincount(labels)
        centres = new


@case(points)
def growing_and_shrinking(x):
    kept = np.empty((0, 2))
    while len(x) > 0:
        far = np.argmax(x[:, 0])
        kept = np.vstack([kept, x[far]])
        x = np.delete(x, far, axis=0)
        x = x[norm(x - kept[-1], axis=1) > 0.8]
    return kept


@case(vector)
def merge_sort(x):
    if len(x) <= 1:
        return x
    left, right = merge_sort(x[: len(x) // 2]), merge_sort(x[len(x) // 2 :])
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return np.concatenate([merged, left[i:], right[j:]])


@case(lambda rng: (rng.normal(size=16) + 0j,))
def recursive_fourier(x):
    n = len(x)
    if n == 1:
        return x
    even, odd = recursive_fourier(x[::2]), recursive_fourier(x[1::2])
    turned = np.exp(-2j * np.pi * np.arange(n // 2) / n) * odd
    return np.hstack((even + turned, even - turned))


@case(lambda rng: (int(rng.integers(4, 7)),))
def queens(n):
    columns, found = [], 0

    def place_queen(row):
        nonlocal found
        if row == n:
            found += 1
            return
        for column in range(n):
            if all(c != column and abs(c - column) != row - r for r, c in enumerate(columns)):
                columns.append(column)
                place_queen(row + 1)
                columns.pop()

    place_queen(0)
    return found


@case(lambda rng: (["kitten", "sitting", "mitten", "fitting"][rng.integers(4)] * 2, "sitten"))
def distance_of_words(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        before, row = row, [i]
        for j in range(len(b)):
            row.append(min(before[j + 1] + 1, row[j] + 1, before[j] + (x != b[j])))
    return row[-1]


@case(lambda rng: ("".join(rng.choice(list("ACGT"), rng.integers(60, 80))),))
def longest_run_of_letters(letters):
    longest = run = 1
    for i in range(1, len(letters)):
        run = run + 1 if letters[i] == letters[i - 1] else 1
        longest = max(longest, run)
    return (
        longest,
        sum({"A": 1, "T": 2}.get(item, 0) for item in letters),
        letters[:3] == letters[3:6],
        letters[run],
    )


@dataclasses.dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray
    bounces: int = 0

    def advance(self, dt):
        self.position += dt * self.velocity
        if self.position[1] < 0:
            self.velocity[1] = abs(self.velocity[1])
            self.bounces += 1


@case(lambda rng: ([Body(rng.random(2), rng.normal(size=2)) for _ in range(3)],))
def objects_that_are_given(bodies):
    t = 0.0
    while t < 2:
        for body in bodies:
            body.advance(0.1)
        t += 0.1
    return sum(body.bounces for body in bodies)


class Integrator:
    def __init__(self, y):
        self.y, self.t, self.__steps = y, 0.0, 0

    def step(self, dt):
        self.y, self.t = self.y + dt * self.slope(), self.t + dt
        self.__steps += 1


class Decay(Integrator):
    def __init__(self, y, rate):
        super().__init__(y)
        self.rate = rate

    def slope(self):
        return -self.rate * self.y


@case(vector)
def objects_that_it_makes(y):
    system = Decay(y, 2.0)
    while abs(system.y).max() > 0.1:
        system.step(0.05)
    return system


class Network:
    def __init__(self, rng):
        self.weights, self.losses = [rng.normal(size=(3, 4)), rng.normal(size=(4, 1))], []

    def fit(self, x, y):
        for _ in range(200):
            layers = [x]
            for weight in self.weights:
                layers.append(np.tanh(layers[-1] @ weight))
            error = (layers[-1] - y) / len(x)
            self.losses.append(float(np.sum(error**2)))
            if len(self.losses) > 1 and abs(self.losses[-1] - self.losses[-2]) < 1e-5:
                break
            for index in reversed(range(len(self.weights))):
                error = error * (1 - layers[index + 1] ** 2)
                self.weights[index], error = (
                    self.weights[index] - 0.05 * layers[index].T @ error,
                    error @ self.weights[index].T,
                )


@case(lambda rng: (Network(rng), rng.random((10, 3)), rng.random((10, 1))))
def training_until_it_stalls(network, x, y):
    network.fit(x, y)


@case(points)
def shape_that_is_assigned(x):
    flat, norms = x * 2, np.ndarray(30)
    flat.shape = 30
    rest = iter(flat)
    for index in range(30):
        norms[index] = max(next(rest), 0) if flat[index] < 1 else 0
    return norms


class Event(NamedTuple):
    time: float
    kind: int


@case(generator)
def events_in_a_heap(rng):
    events, served = [Event(rng.exponential(), 0)], 0
    while (event := heapq.heappop(events)).time < 20:
        served += event.kind
        if event.kind == 0:
            heapq.heappush(events, Event(event.time + rng.exponential(), 0))
            heapq.heappush(events, Event(event.time + rng.uniform(0, 2), 1))
    return served


@case(vector)
def legacy_draws(x):
    total, count = 0.0, 0
    while total < 10:
        i = np.random.randint(len(x))
        total += abs(x[i] * np.random.randn() + np.random.normal(0, 2)) * np.random.choice([0, 1])
        count += np.random.binomial(3, 0.5) + (np.random.rand() < 0.5) + np.random.randn(2).argmax()
    return total, count


@case(generator)
def differential_evolution(rng):
    population = rng.uniform(-2, 2, (6, 2))
    for _ in range(5):
        for i in rng.permutation(6):
            a, b, c = population[rng.choice(6, 3, replace=False)]
            trial = np.where(rng.random(2) < 0.7, np.clip(a + 0.5 * (b - c), -2, 2), population[i])
            if (trial**2).sum() < (population[i] ** 2).sum():
                population[i] = trial
    return population


@case(vector)
def progress_and_a_clock(x):
    start, steps = time.perf_counter(), 0
    while x.max() > 0.01:
        x, steps = x / 2, steps + 1
        if steps % 3 == 0:
            LOG.debug("step %d: %g", steps, x.max())
    return steps, time.perf_counter() - start >= 0


@case(vector)
def cleaning_up(x):
    done = 0
    for value in x:
        try:
            done += int(math.log(value) > -1)
        except ValueError as error:
            done -= len(str(error)) > 0
        finally:
            done += 10
    return done


@case(vector)
def folds(x):
    running = list(itertools.accumulate(x))
    if running[-1] > 0:
        return functools.reduce(operator.mul, x, 1.0), running
    return functools.reduce(lambda a, b: a - b, itertools.chain(x, x[:2])), running


@case(vector)
def first_match(x):
    return next((i for i, value in enumerate(x) if value > 1.2), None)


@case(counts)
def matching(kinds):
    total = 0
    for kind in kinds:
        match int(kind):
            case 0:
                total += 1
            case 1 | 2:
                total *= 2
            case _:
                total -= 1
    return total


@case(points)
def flat_and_unravelled(x):
    while x.flat[x.argmax()] > 0.5:
        x[np.unravel_index(x.argmax(), x.shape)] /= 3
    return x, x.nbytes


@case(vector)
def windows_and_fits(x):
    slopes = []
    for start in np.flatnonzero(x[:8] > 0):
        window = x[start : start + 4]
        slopes.append(np.polyfit(np.arange(4), window, 1)[0] + np.std(window) + np.percentile(window, 25))
    return (
        np.array(slopes),
        np.interp(0.5, np.linspace(0, 1, 12), np.cumsum(x)),
        np.convolve(x, x[:3], "same"),
    )


@case(vector)
def spectral_steps(u):
    k, t = np.fft.fftfreq(len(u)), 0.0
    while t < 1:
        dt = 0.3 / (1 + np.abs(u).max())
        u, t = np.fft.ifft(np.fft.fft(u) * np.exp(-(k**2) * dt)).real, t + dt
    return u


@case(lambda rng: (rng.integers(0, 256, 20).astype(np.uint8),))
def hashes(data):
    crc, state = 0xFFFF, 14695981039346656037 % 2**32
    for byte in data:
        state = ((state ^ int(byte)) * 16777619) & 0xFFFFFFFF
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0x8408 if crc & 1 else crc >> 1
    return crc, state, bin(crc).count("1")


@case(lambda rng: (int(rng.integers(15, 30)),))
def integers_that_outgrow_a_word(n):
    product = 1
    while n > 1:
        product, n = product * n, n - 1
    return product


@case(vector)
def vectorised_and_applied(x):
    while x.sum() < 20:
        x = np.vectorize(lambda v: v + 1 if v > 0 else -v)(x)
    return np.apply_along_axis(lambda row: row.max() - row[0], 1, x.reshape(3, 4)), np.fromiter(
        map(abs, x), float
    )


class Doubler:
    def __call__(self, x):
        return 2 * x


@case(vector)
def what_is_callable_or_a_scalar(x):
    while x.sum() < 20:
        x = x + 1
    made, letters = Doubler(), sum(np.isscalar(letter) for letter in "more than a few letters")
    found = (made, made.__call__, Doubler, x.sum, nf.grad(np.sum), np.sin, x, x[0], None, [x])
    return [callable(item) for item in found], letters


@case(vector)
def keys_compare_as_sets(x):
    while x.sum() < 20:
        x = x + 1
    first, second = {"a": x, "b": 1}, {"b": 2, "a": 3}
    keys = first.keys()
    return keys == second.keys(), keys != {"b", "a"}, keys < {"a", "b", "c"}, keys == ("a", "b"), list(keys)


@pytest.mark.parametrize(("function", "make"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_it_compiles_and_agrees_with_python(function, make):
    assert type(agrees(function, make)._executables[0]) is StructuredExecutable


def test_a_view_of_a_dict_shows_a_key_that_came_later():
    def count(x):
        named = {"a": x}
        keys = named.keys()
        named["b"] = x
        return len(keys) if x[0] > 0 else -len(keys)

    agrees(count, vector)

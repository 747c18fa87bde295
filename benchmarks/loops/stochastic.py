"""Monte Carlo methods and simulations of events, which draw from a `Generator` as they go."""

import heapq
import math

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("stochastic")


def _magnet(rng, scale):
    return rng.choice(np.array([-1, 1], np.int8), (24, 24)), 0.42, scaled(80, scale), rng


@catalogue.add_scaled(_magnet, written="spins")
def ising_metropolis(spins, beta, sweeps, rng):
    n = len(spins)
    magnetisation = np.zeros(sweeps)
    for sweep in range(sweeps):
        for _ in range(n * n):
            i, j = rng.integers(0, n), rng.integers(0, n)
            field = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
            cost = 2 * spins[i, j] * field
            if cost <= 0 or rng.random() < np.exp(-beta * cost):
                spins[i, j] *= -1
        magnetisation[sweep] = spins.mean()
    return magnetisation


# What transcription, translation, and the decay of each product do to the counts of RNA and protein.
REACTIONS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


def _gene(rng, scale):
    return np.array([2.0, 5.0, 0.5, 0.1]) * rng.uniform(0.95, 1.05, 4), 400 * scale, rng


@catalogue.add_scaled(_gene, differentiable="rates")
def gillespie(rates, duration, rng):
    """A gene's expression, one reaction at a time. Returns the times, and the protein count after each."""
    counts = np.array([4, 200])
    t, times, proteins = 0.0, [], []
    while t < duration:
        propensity = rates * np.array([1, counts[0], counts[0], counts[1]])
        total = propensity.sum()
        t += rng.exponential(1 / total)
        counts += REACTIONS[np.searchsorted(np.cumsum(propensity), rng.random() * total)]
        times.append(t)
        proteins.append(counts[1])
    return np.array(times), np.array(proteins)


ARRIVAL, DEPARTURE = 0, 1


def _clinic(rng, scale):
    return 3.7, 4, 12, 5_000 * scale, rng


@catalogue.add_scaled(_clinic)
def waiting_room(arrival_rate, servers, seats, closing, rng):
    """A queue with several servers and few seats. Returns the mean wait, and how many were turned away."""
    calendar = [(rng.exponential(1 / arrival_rate), ARRIVAL)]
    queue = []
    busy = served = lost = 0
    waited = 0.0
    while calendar:
        now, kind = heapq.heappop(calendar)
        if kind == DEPARTURE:
            busy -= 1
        else:
            if now < closing:
                heapq.heappush(calendar, (now + rng.exponential(1 / arrival_rate), ARRIVAL))
            if len(queue) < seats:
                queue.append(now)
            else:
                lost += 1
        if queue and busy < servers:
            waited += now - queue.pop(0)
            busy += 1
            served += 1
            heapq.heappush(calendar, (now + rng.uniform(0.2, 1.8), DEPARTURE))
    return waited / served, lost


def _slab(rng, scale):
    return scaled(8_000, scale), 4.0, 0.9, rng


@catalogue.add_scaled(_slab)
def photon_transport(photons, thickness, albedo, rng):
    """The light that a slab reflects, transmits and absorbs at each depth. Faint photons play roulette."""
    absorbed = np.zeros(20)
    reflected = transmitted = 0.0
    for _ in range(photons):
        depth, direction, weight = 0.0, 1.0, 1.0
        while weight > 0:
            depth -= direction * math.log(1 - rng.random())
            if depth < 0:
                reflected += weight
                break
            if depth >= thickness:
                transmitted += weight
                break
            absorbed[int(depth / thickness * len(absorbed))] += (1 - albedo) * weight
            weight *= albedo
            if weight < 0.1:
                weight = 2 * weight if rng.random() < 0.5 else 0.0
            direction = rng.uniform(-1, 1)
    return reflected / photons, transmitted / photons, absorbed / photons


def log_posterior(theta, x, y):
    slope, intercept, sigma = theta
    if sigma <= 0:
        return -np.inf
    residual = y - (slope * x + intercept)
    return -(len(x) + 1) * np.log(sigma) - 0.5 * np.sum(residual**2) / sigma**2


def _line(rng, scale):
    x = rng.uniform(-1, 1, 50)
    return x, 2 * x + 1 + 0.3 * rng.standard_normal(50), scaled(6_000, scale), rng


@catalogue.add_scaled(_line)
def metropolis_fit(x, y, draws, rng):
    """A chain of samples of a line's slope, intercept and scatter, and the share of moves accepted."""
    theta = np.array([0.0, 0.0, 1.0])
    current = log_posterior(theta, x, y)
    chain = np.empty((draws, 3))
    accepted = 0
    for k in range(draws):
        proposal = theta + 0.06 * rng.standard_normal(3)
        proposed = log_posterior(proposal, x, y)
        if np.log(rng.random()) < proposed - current:
            theta, current = proposal, proposed
            accepted += 1
        chain[k] = theta
    return chain, accepted / draws

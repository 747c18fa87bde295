"""The simulations in Numba."""

import math

import numpy as np
from numba import njit, prange


@njit(fastmath=True)
def _kick(position, velocity, mass, dt):
    for i in prange(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            softened = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (softened * math.sqrt(softened))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        velocity[i, 0] += dt * ax
        velocity[i, 1] += dt * ay
        velocity[i, 2] += dt * az


@njit
def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        position += 0.5 * dt * velocity
        _kick(position, velocity, mass, dt)
        position += 0.5 * dt * velocity
    return 0.5 * np.sum(mass * (velocity**2).sum(axis=1)), position, velocity


@njit(fastmath=True)
def _assign(points, centres, labels):
    for i in prange(len(points)):
        nearest, least = 0, 0.0
        for k in range(len(centres)):
            distance = 0.0
            for j in range(points.shape[1]):
                distance += (points[i, j] - centres[k, j]) ** 2
            if k == 0 or distance < least:
                nearest, least = k, distance
        labels[i] = nearest


@njit
def k_means(points, centres, steps):
    labels = np.empty(len(points), np.int64)
    for _ in range(steps):
        _assign(points, centres, labels)
        counts = np.zeros((len(centres), 1))
        centres[:] = 0
        for i in range(len(points)):
            counts[labels[i], 0] += 1
            for j in range(points.shape[1]):
                centres[labels[i], j] += points[i, j]
        centres /= counts
    return labels, centres


@njit(fastmath=True)
def _normal_cdf(x):
    t = 1 / (1 + 0.2316419 * abs(x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi) * series
    return 1 - tail if x > 0 else tail


@njit(fastmath=True)
def black_scholes(spot, strike, expiry, rate, volatility):
    call, put = np.empty_like(spot), np.empty_like(spot)
    for i in prange(len(spot)):
        spread = volatility * math.sqrt(expiry[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * expiry[i]) / spread
        discounted = strike[i] * math.exp(-rate * expiry[i])
        call[i] = spot[i] * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
        put[i] = call[i] - spot[i] + discounted
    return call, put


@njit(fastmath=True)
def asian_option(shocks, spot, strike, rate, volatility):
    paths, dates = shocks.shape
    drift, spread = (rate - 0.5 * volatility**2) / dates, volatility / math.sqrt(dates)
    payoff = np.empty(paths)
    for i in prange(paths):
        growth = total = 0.0
        for t in range(dates):
            growth += drift + spread * shocks[i, t]
            total += math.exp(growth)
        payoff[i] = math.exp(-rate) * max(spot * total / dates - strike, 0.0)
    return payoff.mean(), payoff.std() / math.sqrt(paths)


@njit
def mandelbrot(x, y, steps):
    counts = np.empty((len(y), len(x)), np.int64)
    for i in prange(len(y)):
        for j in range(len(x)):
            c, z, count = complex(x[j], y[i]), 0j, 0
            while count < steps and z.real**2 + z.imag**2 <= 4:
                z = z * z + c
                count += 1
            counts[i, j] = count
    return (counts,)


@njit(fastmath=True)
def floyd_warshall(distance):
    for k in range(len(distance)):
        onward = distance[k].copy()
        for i in prange(len(distance)):
            first_leg = distance[i, k]
            for j in range(len(distance)):
                distance[i, j] = min(distance[i, j], first_leg + onward[j])
    return (distance,)


@njit(fastmath=True)
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in prange(len(y)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total
    return (y,)


@njit
def edit_distance(a, b):
    table = np.empty((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(len(a)):
        for j in range(len(b)):
            table[i + 1, j + 1] = min(table[i, j + 1] + 1, table[i + 1, j] + 1, table[i, j] + (a[i] != b[j]))
    return (table,)

"""Particles, clustering, option pricing, Monte Carlo and complex arithmetic."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue

catalogue = Catalogue("simulations")


def _gravity(position, mass):
    separation = position[None, :, :] - position[:, None, :]
    softened = np.sum(separation**2, axis=-1) + 0.01
    return np.sum(separation * (mass * softened**-1.5)[:, :, None], axis=1)


def _bodies(rng, n, steps):
    return (
        rng.standard_normal((n, 3)),
        0.3 * rng.standard_normal((n, 3)),
        rng.uniform(0.5, 1.5, n) / n,
        0.01,
        steps,
    )


@catalogue.add(
    _bodies,
    tiny=(5, 2),
    full=(250, 12),
    large=(790, 12),
    written="position velocity",
    differentiable="position velocity mass",
)
def n_body(position, velocity, mass, dt, steps):
    """Drift-kick-drift under softened gravity. Returns the kinetic energy."""
    for _ in range(steps):
        position += 0.5 * dt * velocity
        velocity += dt * _gravity(position, mass)
        position += 0.5 * dt * velocity
    return 0.5 * np.sum(mass[:, None] * velocity**2)


def _crystal(rng, side):
    lattice = np.indices((side,) * 3).reshape(3, -1).T
    return 1.1 * lattice + rng.uniform(-0.1, 0.1, lattice.shape), 1.1 * side, 0.45 * side


@catalogue.add(_crystal, tiny=(3,), full=(9,), large=(13,), differentiable="position")
def lennard_jones(position, box, cutoff):
    """Energy and forces in a periodic box, from the pairs within the cutoff."""
    separation = position[:, None] - position
    separation -= box * np.round(separation / box)
    r2 = (separation**2).sum(axis=2)
    near = (r2 > 0) & (r2 < cutoff**2)
    inverse2 = np.zeros_like(r2)
    inverse2[near] = 1 / r2[near]
    inverse6 = inverse2**3
    energy = 2 * np.sum(inverse6 * (inverse6 - 1))
    return energy, np.einsum("ij,ijk->ik", 24 * inverse2 * inverse6 * (2 * inverse6 - 1), separation)


def _clusters(rng, n, features, clusters, steps):
    means = 3 * rng.standard_normal((clusters, features))
    points = means[np.arange(n) % clusters] + rng.standard_normal((n, features))
    return points, points[:clusters].copy(), steps


@catalogue.add(
    _clusters,
    tiny=(18, 2, 3, 2),
    full=(10_000, 8, 8, 6),
    large=(100_000, 8, 8, 6),
    written="centres",
    differentiable="points",
)
def k_means(points, centres, steps):
    """Lloyd's algorithm. Returns the last assignment."""
    for _ in range(steps):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for k in range(len(centres)):
            centres[k] = points[labels == k].mean(axis=0)
    return labels


def _normal_cdf(x):
    """Zelen and Severo's approximation, good to 1e-7."""
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi) * series
    return np.where(x > 0, 1 - tail, tail)


def _options(rng, n):
    return rng.uniform(80, 120, n), rng.uniform(80, 120, n), rng.uniform(0.25, 2, n), 0.03, 0.25


@catalogue.add(_options, tiny=(19,), full=(500_000,), large=(5_000_000,), differentiable="spot strike expiry")
def black_scholes(spot, strike, expiry, rate, volatility):
    """Prices of European calls and puts."""
    spread = volatility * np.sqrt(expiry)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * expiry) / spread
    discounted = strike * np.exp(-rate * expiry)
    call = spot * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
    return call, call - spot + discounted


def _strikes(rng, n, levels):
    return rng.uniform(80, 120, n), 100.0, 0.03, 0.25, levels


@catalogue.add(_strikes, tiny=(3, 5), full=(64, 500), large=(640, 500), differentiable="strike")
def american_put(strike, spot, rate, volatility, levels):
    """One-year puts on a binomial tree, whose front shrinks by a node at each level."""
    dt = 1 / levels
    up = np.exp(volatility * np.sqrt(dt))
    p = (np.exp(rate * dt) - 1 / up) / (up - 1 / up)
    price = spot * up ** np.arange(-levels, levels + 1, 2)
    value = np.maximum(strike - price[:, None], 0)
    for n in range(levels, 0, -1):
        price = price[:n] * up
        held = np.exp(-rate * dt) * (p * value[1 : n + 1] + (1 - p) * value[:n])
        value[:n] = np.maximum(held, strike - price[:, None])
    return value[0]


def _shocks(rng, paths, dates):
    return rng.standard_normal((paths, dates)), 100.0, 95.0, 0.03, 0.25


@catalogue.add(_shocks, tiny=(9, 4), full=(40_000, 64), large=(400_000, 64), differentiable="shocks")
def asian_option(shocks, spot, strike, rate, volatility):
    """The Monte Carlo price of a one-year call on the average, and its standard error."""
    paths, dates = shocks.shape
    dt = 1 / dates
    returns = (rate - 0.5 * volatility**2) * dt + volatility * np.sqrt(dt) * shocks
    prices = spot * np.exp(np.cumsum(returns, axis=1))
    payoff = np.exp(-rate) * np.maximum(prices.mean(axis=1) - strike, 0)
    return payoff.mean(), payoff.std() / np.sqrt(paths)


def _walkers(rng, n, steps):
    return rng.standard_normal(n), 2024, steps


@catalogue.add(
    _walkers, tiny=(11, 3), full=(20_000, 50), large=(200_000, 50), written="x", differentiable="x"
)
def metropolis(x, seed, steps):
    """Independent walkers in a double well, drawing as they go. Returns the acceptance rate."""
    rng = np.random.default_rng(seed)
    accepted = 0
    for _ in range(steps):
        proposal = x + 0.5 * rng.standard_normal(len(x))
        accept = rng.random(len(x)) < np.exp((x**2 - 1) ** 2 - (proposal**2 - 1) ** 2)
        x[accept] = proposal[accept]
        accepted += accept.sum()
    return accepted / (steps * len(x))


def _sources(rng, sources, receivers):
    offset = np.array([0, 0, 3])
    return rng.random((sources, 3)), rng.standard_normal(sources), rng.random((receivers, 3)) + offset, 9.0


@catalogue.add(
    _sources, tiny=(4, 5), full=(300, 1500), large=(950, 4740), differentiable="sources amplitude receivers"
)
def interference(sources, amplitude, receivers, wavenumber):
    """The intensity of spherical waves from point sources."""
    distance = np.linalg.norm(receivers[:, None] - sources, axis=2)
    field = np.sum(amplitude * np.exp(1j * wavenumber * distance) / (4 * np.pi * distance), axis=1)
    return (field * field.conj()).real


def _wave_packet(rng, n, steps):
    return rng.standard_normal(n) + 1j * rng.standard_normal(n), rng.random(n), 0.01, steps


@catalogue.add(_wave_packet, tiny=(8, 2), full=(4096, 100), large=(32_768, 100), differentiable="potential")
def split_step(psi, potential, dt, steps):
    """The density after evolving the nonlinear Schrödinger equation on a ring."""
    k = 2 * np.pi * np.fft.fftfreq(len(psi))
    kinetic = np.exp(-0.5j * dt * k**2)
    for _ in range(steps):
        psi = psi * np.exp(-1j * dt * (potential + np.abs(psi) ** 2))
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
    return np.abs(psi) ** 2


def _window(rng, width, height, steps):
    shift = rng.uniform(-0.05, 0.05, 2)
    return np.linspace(-2, 0.6, width) + shift[0], np.linspace(-1.2, 1.2, height) + shift[1], steps


@catalogue.add(_window, tiny=(9, 7, 6), full=(350, 300, 50), large=(1107, 949, 50))
def mandelbrot(x, y, steps):
    """How many iterations each point survives."""
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for _ in range(steps):
        alive = np.abs(z) <= 2
        z[alive] = z[alive] ** 2 + c[alive]
        counts[alive] += 1
    return counts

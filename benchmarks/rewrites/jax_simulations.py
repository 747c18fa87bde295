"""The simulations in JAX."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax


@partial(jax.jit, static_argnames="steps")
def n_body(position, velocity, mass, dt, steps):
    def step(_, state):
        position, velocity = state
        position += 0.5 * dt * velocity
        separation = position[None] - position[:, None]
        pull = mass * lax.rsqrt(jnp.sum(separation**2, axis=-1) + 0.01) ** 3
        velocity += dt * jnp.sum(separation * pull[:, :, None], axis=1)
        return position + 0.5 * dt * velocity, velocity

    position, velocity = lax.fori_loop(0, steps, step, (position, velocity))
    return 0.5 * jnp.sum(mass[:, None] * velocity**2), position, velocity


@partial(jax.jit, static_argnames="steps")
def k_means(points, centres, steps):
    def step(_, state):
        labels = ((points[:, None] - state[1]) ** 2).sum(axis=2).argmin(axis=1)
        totals = jax.ops.segment_sum(points, labels, len(centres))
        return labels, totals / jnp.bincount(labels, length=len(centres))[:, None]

    return lax.fori_loop(0, steps, step, (jnp.zeros(len(points), int), centres))


def _normal_cdf(x):
    t = 1 / (1 + 0.2316419 * jnp.abs(x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = jnp.exp(-0.5 * x**2) / jnp.sqrt(2 * jnp.pi) * series
    return jnp.where(x > 0, 1 - tail, tail)


@jax.jit
def black_scholes(spot, strike, expiry, rate, volatility):
    spread = volatility * jnp.sqrt(expiry)
    d1 = (jnp.log(spot / strike) + (rate + 0.5 * volatility**2) * expiry) / spread
    discounted = strike * jnp.exp(-rate * expiry)
    call = spot * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
    return call, call - spot + discounted


@jax.jit
def asian_option(shocks, spot, strike, rate, volatility):
    paths, dates = shocks.shape
    returns = (rate - 0.5 * volatility**2) / dates + volatility / dates**0.5 * shocks
    prices = spot * jnp.exp(jnp.cumsum(returns, axis=1))
    payoff = jnp.exp(-rate) * jnp.maximum(prices.mean(axis=1) - strike, 0)
    return payoff.mean(), payoff.std() / paths**0.5


@partial(jax.jit, static_argnames="steps")
def mandelbrot(x, y, steps):
    c = x + 1j * y[:, None]

    def step(_, state):
        z, counts = state
        alive = z.real**2 + z.imag**2 <= 4
        return jnp.where(alive, z * z + c, z), counts + alive

    return (lax.fori_loop(0, steps, step, (jnp.zeros_like(c), jnp.zeros(c.shape, int)))[1],)


@jax.jit
def floyd_warshall(distance):
    return (lax.fori_loop(0, len(distance), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), distance),)


@jax.jit
def sparse_product(starts, columns, values, x):
    count = len(starts) - 1
    rows = jnp.repeat(jnp.arange(count), jnp.diff(starts), total_repeat_length=len(values))
    return (jax.ops.segment_sum(values * x[columns], rows, count, indices_are_sorted=True),)


@jax.jit
def edit_distance(a, b):
    def fill_row(above, symbol):
        def fill_cell(left, candidate):
            cell = jnp.minimum(left + 1, candidate)
            return cell, cell

        first = above[0] + 1
        _, rest = lax.scan(fill_cell, first, jnp.minimum(above[1:] + 1, above[:-1] + (b != symbol)))
        row = jnp.append(first, rest)
        return row, row

    top = jnp.arange(len(b) + 1)
    return (jnp.vstack([top, lax.scan(fill_row, top, a)[1]]),)

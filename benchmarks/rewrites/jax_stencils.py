"""The stencils in JAX."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax


def _neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


@partial(jax.jit, static_argnames="steps")
def heat_1d(u, steps):
    def step(_, u):
        inner = u[1:-1] + 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u.at[1:-1].set(inner).at[-1].set(inner[-1])

    return (lax.fori_loop(0, steps, step, u),)


@partial(jax.jit, static_argnames="steps")
def jacobi_2d(u, f, steps):
    source = f[1:-1, 1:-1] / (u.shape[0] - 1) ** 2
    return (lax.fori_loop(0, steps, lambda _, u: u.at[1:-1, 1:-1].set(0.25 * (_neighbours(u) - source)), u),)


@partial(jax.jit, static_argnames="steps")
def heat_3d(u, steps):
    def step(_, u):
        centre = u[1:-1, 1:-1, 1:-1]
        around = _neighbours(u[:, :, 1:-1]) + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return u.at[1:-1, 1:-1, 1:-1].set(centre + 0.1 * (around - 6 * centre))

    return (lax.fori_loop(0, steps, step, u),)


@partial(jax.jit, static_argnames="steps")
def wave_2d(initial, speed, dt, steps):
    courant = (speed[1:-1, 1:-1] * dt) ** 2

    def step(_, state):
        previous, u = state
        centre = u[1:-1, 1:-1]
        inner = 2 * centre - previous[1:-1, 1:-1] + courant * (_neighbours(u) - 4 * centre)
        return u, previous.at[1:-1, 1:-1].set(inner)

    # Two steps bring the buffers back to their own places, which saves copying them.
    return (lax.fori_loop(0, steps, step, (initial, initial), unroll=2)[1],)


@jax.jit
def vertical_mixing(tracer, mixing):
    def eliminate(state, level):
        below, upper, solved = state
        value, above = level
        pivot = 1 + above + below * (1 - upper)
        upper, solved = above / pivot, (value + below * solved) / pivot
        return (above, upper, solved), (upper, solved)

    def substitute(higher, level):
        upper, solved = level
        value = solved + upper * higher
        return value, value

    zero = jnp.zeros_like(tracer[:, :, 0])
    _, levels = lax.scan(
        eliminate, (zero, zero, zero), (jnp.moveaxis(tracer, 2, 0), jnp.moveaxis(mixing, 2, 0))
    )
    return (jnp.moveaxis(lax.scan(substitute, zero, levels, reverse=True)[1], 0, 2),)


@partial(jax.jit, static_argnames=("steps", "sweeps"))
def cavity_flow(u, v, p, h, dt, viscosity, steps, sweeps):
    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

    def step(_, state):
        u, v, p = state

        def advance(f):
            diffusion = viscosity * (_neighbours(f) - 4 * f[1:-1, 1:-1]) / h**2
            change = diffusion - u[1:-1, 1:-1] * ddx(f) - v[1:-1, 1:-1] * ddy(f)
            return f.at[1:-1, 1:-1].set(f[1:-1, 1:-1] + dt * change)

        u, v = advance(u), advance(v)
        source = (ddx(u) + ddy(v)) * h**2 / dt

        def relax(_, p):
            p = p.at[1:-1, 1:-1].set(0.25 * (_neighbours(p) - source))
            p = p.at[:, 0].set(p[:, 1])
            p = p.at[:, -1].set(p[:, -2])
            return p.at[0].set(p[1]).at[-1].set(0)

        p = lax.fori_loop(0, sweeps, relax, p)
        u = jnp.pad(u[1:-1, 1:-1] - dt * ddx(p), 1).at[-1].set(1)
        return u, jnp.pad(v[1:-1, 1:-1] - dt * ddy(p), 1), p

    return lax.fori_loop(0, steps, step, (u, v, p))


@jax.jit
def duct_flow(w, drive, tolerance):
    def relax(state):
        old, _, iterations = state
        w = jnp.pad(0.25 * (_neighbours(old) + drive[1:-1, 1:-1]), 1)
        w = w.at[-1].set(w[-2])
        return w, jnp.abs(w - old).sum() / jnp.abs(w).sum(), iterations + 1

    w, _, iterations = lax.while_loop(lambda state: state[1] > tolerance, relax, (w, 1.0, 0))
    return w.mean(), iterations, w

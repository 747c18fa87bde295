"""The factorisations in JAX, where a slice of changing length becomes a mask."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax


@jax.jit
def cholesky(a):
    index = jnp.arange(len(a))

    def column(j, lower):
        # Columns from j on are still zero, so whole rows can stand in for their first j elements.
        remainder = a[:, j] - lower @ lower[j]
        return lower.at[:, j].set(jnp.where(index >= j, remainder / jnp.sqrt(remainder[j]), 0))

    return (lax.fori_loop(0, len(a), column, jnp.zeros_like(a)),)


@jax.jit
def lu(a):
    index = jnp.arange(len(a))

    def eliminate(k, a):
        later = index > k
        factors = jnp.where(later, a[:, k] / a[k, k], 0)
        column = jnp.where(later, factors, a[:, k])
        return (a - jnp.outer(factors, jnp.where(later, a[k], 0))).at[:, k].set(column)

    return (lax.fori_loop(0, len(a), eliminate, a),)


@jax.jit
def gram_schmidt(a):
    index = jnp.arange(a.shape[1])

    def project(a, k):
        norm = jnp.linalg.norm(a[:, k])
        q = a[:, k] / norm
        row = jnp.where(index > k, q @ a, 0)
        return (a - jnp.outer(q, row)).at[:, k].set(q), row.at[k].set(norm)

    q, r = lax.scan(project, a, index)
    return r, q


@jax.jit
def forward_substitution(lower, b):
    def solve(i, x):
        return x.at[i].set((b[i] - lower[i] @ x) / lower[i, i])

    return (lax.fori_loop(0, len(b), solve, jnp.zeros_like(b)),)


@jax.jit
def matrix_chain(a, b, c, d):
    return ((a @ b) @ (c @ d),)


@jax.jit
def bfgs_update(inverse, s, y, gradient):
    rho = 1 / (y @ s)
    hy = inverse @ y
    inverse += (rho**2 * (y @ hy) + rho) * jnp.outer(s, s) - rho * (jnp.outer(hy, s) + jnp.outer(s, hy))
    return -(inverse @ gradient), inverse


@partial(jax.jit, static_argnames="steps")
def conjugate_gradient(a, b, steps):
    def step(_, state):
        x, residual, direction, norm = state
        image = a @ direction
        alpha = norm / (direction @ image)
        residual -= alpha * image
        new_norm = residual @ residual
        return x + alpha * direction, residual, residual + new_norm / norm * direction, new_norm

    return (lax.fori_loop(0, steps, step, (jnp.zeros_like(b), b, b, b @ b))[0],)

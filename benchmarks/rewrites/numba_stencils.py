"""The stencils in Numba."""

import numpy as np
from numba import njit, prange


@njit
def heat_1d(u, steps):
    old, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in prange(len(u) - 2):
            new[i + 1] = old[i + 1] + 0.4 * (old[i + 2] - 2 * old[i + 1] + old[i])
        new[-1] = new[-2]
        old, new = new, old
    u[:] = old
    return (u,)


@njit
def _jacobi_sweep(old, new, f, h):
    for i in prange(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            new[i, j] = 0.25 * (
                old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - h * h * f[i, j]
            )


@njit
def jacobi_2d(u, f, steps):
    old, new = u, u.copy()
    for _ in range(steps):
        _jacobi_sweep(old, new, f, 1 / (u.shape[0] - 1))
        old, new = new, old
    if steps % 2:
        u[:] = old
    return (u,)


@njit
def _heat_sweep(old, new):
    for i in prange(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            for k in range(1, old.shape[2] - 1):
                around = old[i + 1, j, k] + old[i - 1, j, k] + old[i, j + 1, k] + old[i, j - 1, k]
                around += old[i, j, k + 1] + old[i, j, k - 1]
                new[i, j, k] = old[i, j, k] + 0.1 * (around - 6 * old[i, j, k])


@njit
def heat_3d(u, steps):
    old, new = u, u.copy()
    for _ in range(steps):
        _heat_sweep(old, new)
        old, new = new, old
    if steps % 2:
        u[:] = old
    return (u,)


@njit(inline="always")
def _neighbours(f, i, j):
    return f[i, j + 1] + f[i, j - 1] + f[i + 1, j] + f[i - 1, j]


@njit
def _wave_sweep(previous, u, courant):
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            previous[i, j] = (
                2 * u[i, j] - previous[i, j] + courant[i, j] * (_neighbours(u, i, j) - 4 * u[i, j])
            )


@njit
def wave_2d(initial, speed, dt, steps):
    previous, u = initial.copy(), initial.copy()
    courant = (speed * dt) ** 2
    for _ in range(steps):
        _wave_sweep(previous, u, courant)
        previous, u = u, previous
    return (u,)


@njit
def vertical_mixing(tracer, mixing):
    rows, columns, levels = tracer.shape
    for i in prange(rows):
        upper = np.empty(levels)
        for j in range(columns):
            below = factor = solved = 0.0
            for k in range(levels):
                above = mixing[i, j, k]
                inverse = 1 / (1 + above + below * (1 - factor))
                factor = above * inverse
                solved = (tracer[i, j, k] + below * solved) * inverse
                upper[k], tracer[i, j, k], below = factor, solved, above
            for k in range(levels - 2, -1, -1):
                tracer[i, j, k] += upper[k] * tracer[i, j, k + 1]
    return (tracer,)


@njit(fastmath=True, error_model="numpy")
def _advance(f, u, v, h, dt, viscosity):
    new = f.copy()
    for i in prange(1, f.shape[0] - 1):
        for j in range(1, f.shape[1] - 1):
            advection = u[i, j] * (f[i, j + 1] - f[i, j - 1]) + v[i, j] * (f[i + 1, j] - f[i - 1, j])
            new[i, j] += dt * (viscosity * (_neighbours(f, i, j) - 4 * f[i, j]) / h**2 - advection / (2 * h))
    return new


@njit
def _relax_pressure(old, new, source):
    for i in prange(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            new[i, j] = 0.25 * (_neighbours(old, i, j) - source[i, j])
        new[i, 0], new[i, -1] = new[i, 1], new[i, -2]
    for j in range(old.shape[1]):
        new[0, j], new[-1, j] = new[1, j], 0


@njit
def cavity_flow(u, v, p, h, dt, viscosity, steps, sweeps):
    rows, columns = u.shape
    source = np.empty_like(p)
    pressure, spare = p.copy(), p.copy()
    scale, push = h / (2 * dt), dt / (2 * h)
    for _ in range(steps):
        new_u, new_v = _advance(u, u, v, h, dt, viscosity), _advance(v, u, v, h, dt, viscosity)
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                source[i, j] = scale * (new_u[i, j + 1] - new_u[i, j - 1] + new_v[i + 1, j] - new_v[i - 1, j])
        for _ in range(sweeps):
            _relax_pressure(pressure, spare, source)
            pressure, spare = spare, pressure
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u[i, j] = new_u[i, j] - push * (pressure[i, j + 1] - pressure[i, j - 1])
                v[i, j] = new_v[i, j] - push * (pressure[i + 1, j] - pressure[i - 1, j])
        for velocity in (u, v):
            velocity[0, :] = velocity[-1, :] = 0
            velocity[:, 0] = velocity[:, -1] = 0
        u[-1, :] = 1
    p[:] = pressure
    return u, v, p


@njit(fastmath=True)
def duct_flow(w, drive, tolerance):
    rows, columns = w.shape
    old, new = w.copy(), w.copy()
    change, iterations = 1.0, 0
    while change > tolerance:
        for i in prange(1, rows - 1):
            for j in range(1, columns - 1):
                new[i, j] = 0.25 * (_neighbours(old, i, j) + drive[i, j])
            new[i, 0] = new[i, -1] = 0
        for j in range(columns):
            new[0, j], new[-1, j] = 0, new[-2, j]
        difference = total = 0.0
        for i in prange(rows):
            for j in range(columns):
                difference += abs(new[i, j] - old[i, j])
                total += abs(new[i, j])
        change = difference / total
        iterations += 1
        old, new = new, old
    w[:] = old
    return w.mean(), iterations, w

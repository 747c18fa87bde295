"""Fluid flow, with boundary writes and a loop that runs to convergence. The first axis is y."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue

catalogue = Catalogue("stencils")


def ddx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def laplacian(f, h):
    return (neighbours(f) - 4 * f[1:-1, 1:-1]) / h**2


def _cavity(rng, n, steps, sweeps):
    h = 1 / (n - 1)
    return *(0.01 * rng.standard_normal((n, n)) for _ in range(3)), h, h**2, 0.1, steps, sweeps


@catalogue.add(
    _cavity, tiny=(6, 2, 2), full=(100, 40, 20), large=(316, 40, 20), written="u v p", differentiable="u v p"
)
def cavity_flow(u, v, p, h, dt, viscosity, steps, sweeps):
    """Chorin's projection method in a square box whose lid slides."""
    for _ in range(steps):
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du = viscosity * laplacian(u, h) - uc * ddx(u, h) - vc * ddy(u, h)
        dv = viscosity * laplacian(v, h) - uc * ddx(v, h) - vc * ddy(v, h)
        uc += dt * du
        vc += dt * dv

        source = (ddx(u, h) + ddy(v, h)) * h**2 / dt
        for _ in range(sweeps):
            p[1:-1, 1:-1] = 0.25 * (neighbours(p) - source)
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0

        uc -= dt * ddx(p, h)
        vc -= dt * ddy(p, h)
        for velocity in (u, v):
            velocity[0, :] = velocity[-1, :] = 0
            velocity[:, 0] = velocity[:, -1] = 0
        u[-1, :] = 1


def _duct(rng, n, tolerance):
    return 0.01 * rng.random((n, n)), rng.uniform(0.5, 1.5, (n, n)), tolerance


@catalogue.add(
    _duct, tiny=(6, 0.05), full=(120, 2e-3), large=(380, 2e-3), written="w", differentiable="w drive"
)
def duct_flow(w, drive, tolerance):
    """Steady flow along an open channel, relaxed until it stops changing. Returns the flux and the count."""
    change, iterations = 1.0, 0
    while change > tolerance:
        old = w.copy()
        w[1:-1, 1:-1] = 0.25 * (neighbours(old) + drive[1:-1, 1:-1])
        w[:, 0] = w[:, -1] = w[0, :] = 0
        w[-1, :] = w[-2, :]
        change = np.abs(w - old).sum() / np.abs(w).sum()
        iterations += 1
    return w.mean(), iterations


def _basin(rng, n, steps):
    return 1 + 0.1 * rng.random((n, n)), *(0.05 * rng.standard_normal((n, n)) for _ in range(2)), 0.05, steps


@catalogue.add(
    _basin, tiny=(6, 2), full=(200, 30), large=(632, 30), written="depth qx qy", differentiable="depth qx qy"
)
def shallow_water(depth, qx, qy, dt, steps):
    """Lax-Friedrichs on a unit grid with reflecting walls."""
    gravity = 9.81
    for _ in range(steps):
        pressure = 0.5 * gravity * depth**2
        shear = qx * qy / depth
        fluxes = (qx, qy), (qx**2 / depth + pressure, shear), (shear, qy**2 / depth + pressure)
        updated = [
            0.25 * neighbours(f) - dt * (ddx(fx, 1) + ddy(fy, 1))
            for f, (fx, fy) in zip((depth, qx, qy), fluxes, strict=True)
        ]
        for f, new in zip((depth, qx, qy), updated, strict=True):
            f[1:-1, 1:-1] = new
            f[:, 0], f[:, -1] = f[:, 1], f[:, -2]
            f[0, :], f[-1, :] = f[1, :], f[-2, :]
        qx[:, [0, -1]] *= -1
        qy[[0, -1], :] *= -1

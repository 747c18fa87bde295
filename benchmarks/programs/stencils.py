"""Finite differences on grids of one to three dimensions, and sweeps along one axis."""

import numpy as np

from benchmarks.programs.catalogue import Catalogue

catalogue = Catalogue("stencils")


def _field(rng, shape, steps):
    return rng.random(shape), steps


@catalogue.add(
    _field, tiny=(19, 3), full=(20_000, 800), large=(200_000, 800), written="u", differentiable="u"
)
def heat_1d(u, steps):
    """Explicit diffusion along a rod with one end held and the other insulated."""
    for _ in range(steps):
        u[1:-1] += 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[-1] = u[-2]


def _field_and_source(rng, shape, steps):
    return rng.random(shape), rng.standard_normal(shape), steps


@catalogue.add(
    _field_and_source,
    tiny=((7, 9), 3),
    full=((400, 400), 20),
    large=((1265, 1265), 20),
    written="u",
    differentiable="u f",
)
def jacobi_2d(u, f, steps):
    """Jacobi iteration for Poisson's equation on the unit square."""
    h = 1 / (u.shape[0] - 1)
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - h**2 * f[1:-1, 1:-1]
        )


@catalogue.add(
    _field,
    tiny=((5, 6, 7), 2),
    full=((64, 64, 64), 12),
    large=((138, 138, 138), 12),
    written="u",
    differentiable="u",
)
def heat_3d(u, steps):
    """Explicit diffusion in a box whose faces are held."""
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        d2x = u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1]
        d2y = u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1]
        d2z = u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2]
        centre += 0.1 * (d2x + d2y + d2z)


def _wave(rng, shape, steps):
    return rng.standard_normal(shape), rng.uniform(1, 2, shape), 0.3, steps


@catalogue.add(
    _wave, tiny=((7, 8), 4), full=((300, 300), 60), large=((950, 950), 60), differentiable="initial speed"
)
def wave_2d(initial, speed, dt, steps):
    """Leapfrog for a membrane of varying wave speed, released from rest."""
    previous, u = initial.copy(), initial.copy()
    courant = (speed[1:-1, 1:-1] * dt) ** 2
    for _ in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        previous[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - previous[1:-1, 1:-1] + courant * laplacian
        previous, u = u, previous
    return u


def _yee_grid(rng, rows, columns, steps):
    shapes = (rows, columns), (rows, columns - 1), (rows - 1, columns)
    return *(rng.standard_normal(shape) for shape in shapes), rng.uniform(1, 4, (rows, columns)), steps


@catalogue.add(
    _yee_grid,
    tiny=(6, 7, 3),
    full=(300, 350, 50),
    large=(950, 1105, 50),
    written="ez hx hy",
    differentiable="ez hx hy permittivity",
)
def maxwell_2d(ez, hx, hy, permittivity, steps):
    """Transverse magnetic waves on a Yee grid, driven at the centre."""
    rows, columns = ez.shape
    for step in range(steps):
        hx -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy += 0.5 * (ez[1:, :] - ez[:-1, :])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        ez[1:-1, 1:-1] += 0.5 * curl / permittivity[1:-1, 1:-1]
        ez[rows // 2, columns // 2] += np.sin(0.3 * step)


def _periodic_laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def _reagents(rng, shape, steps):
    return rng.uniform(0.5, 1, shape), rng.uniform(0, 0.3, shape), 0.035, 0.06, steps


@catalogue.add(
    _reagents,
    tiny=((6, 7), 3),
    full=((200, 200), 80),
    large=((632, 632), 80),
    written="u v",
    differentiable="u v",
)
def gray_scott(u, v, feed, kill, steps):
    """Reaction and diffusion of two species on a torus."""
    for _ in range(steps):
        reaction = u * v**2
        u += 0.16 * _periodic_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * _periodic_laplacian(v) + reaction - (feed + kill) * v


@catalogue.add(
    _field, tiny=((5, 6), 2), full=((70, 70), 8), large=((217, 217), 8), written="u", differentiable="u"
)
def gauss_seidel(u, steps):
    """Relaxation in reading order: each point waits for its left neighbour."""
    rows, columns = u.shape
    for _ in range(steps):
        for i in range(1, rows - 1):
            known = u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, 2:]
            for j in range(1, columns - 1):
                u[i, j] = 0.25 * (known[j - 1] + u[i, j - 1])


def _implicit_half_step(u, r):
    """Diffuse implicitly along the first axis and explicitly along the second."""
    n = u.shape[0]
    rhs = u[:, 1:-1] + r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
    upper = np.zeros(n)
    rhs[0] = u[0, 1:-1]
    for i in range(1, n - 1):
        pivot = 1 + 2 * r - r * upper[i - 1]
        upper[i] = r / pivot
        rhs[i] = (rhs[i] + r * rhs[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i, 1:-1] = rhs[i] + upper[i] * u[i + 1, 1:-1]


@catalogue.add(
    _field, tiny=((5, 6), 2), full=((250, 250), 10), large=((790, 790), 10), written="u", differentiable="u"
)
def alternating_directions(u, steps):
    """Peaceman-Rachford diffusion: tridiagonal solves down the columns, then along the rows."""
    for _ in range(steps):
        _implicit_half_step(u, 0.8)
        _implicit_half_step(u.T, 0.8)


def _atmosphere(rng, shape):
    return rng.standard_normal(shape), rng.uniform(0.1, 1, shape)


@catalogue.add(
    _atmosphere,
    tiny=((3, 4, 5),),
    full=((128, 128, 60),),
    large=((405, 405, 60),),
    written="tracer",
    differentiable="tracer mixing",
)
def vertical_mixing(tracer, mixing):
    """One implicit step in every column of air; `mixing[..., k]` couples level k to the one above."""
    levels = tracer.shape[2]
    upper = np.empty_like(tracer)
    pivot = 1 + mixing[:, :, 0]
    upper[:, :, 0] = mixing[:, :, 0] / pivot
    tracer[:, :, 0] /= pivot
    for k in range(1, levels):
        below = mixing[:, :, k - 1]
        pivot = 1 + mixing[:, :, k] + below * (1 - upper[:, :, k - 1])
        upper[:, :, k] = mixing[:, :, k] / pivot
        tracer[:, :, k] = (tracer[:, :, k] + below * tracer[:, :, k - 1]) / pivot
    for k in range(levels - 2, -1, -1):
        tracer[:, :, k] += upper[:, :, k] * tracer[:, :, k + 1]


@catalogue.add(
    _atmosphere,
    tiny=((7, 8, 3),),
    full=((160, 160, 50),),
    large=((506, 506, 50),),
    differentiable="field strength",
)
def limited_hyperdiffusion(field, strength):
    """Fourth-order horizontal smoothing, with the fluxes that would steepen the field dropped."""
    inner = field[1:-1, 1:-1]
    laplacian = field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2] - 4 * inner
    flux_x = np.diff(laplacian[:, 1:-1], axis=0)
    flux_x = np.where(flux_x * np.diff(inner[:, 1:-1], axis=0) > 0, 0, flux_x)
    flux_y = np.diff(laplacian[1:-1], axis=1)
    flux_y = np.where(flux_y * np.diff(inner[1:-1], axis=1) > 0, 0, flux_y)
    return field[2:-2, 2:-2] - strength[2:-2, 2:-2] * (np.diff(flux_x, axis=0) + np.diff(flux_y, axis=1))


def _image(rng, shape):
    return rng.random(shape), 0.7


@catalogue.add(_image, tiny=((5, 6),), full=((1000, 1200),), large=((3160, 3800),), differentiable="image")
def recursive_blur(image, decay):
    """An exponential filter run forwards and backwards along each axis."""
    out = image.copy()
    rows, columns = out.shape
    for j in range(1, columns):
        out[:, j] = (1 - decay) * out[:, j] + decay * out[:, j - 1]
    for j in range(columns - 2, -1, -1):
        out[:, j] = (1 - decay) * out[:, j] + decay * out[:, j + 1]
    for i in range(1, rows):
        out[i] = (1 - decay) * out[i] + decay * out[i - 1]
    for i in range(rows - 2, -1, -1):
        out[i] = (1 - decay) * out[i] + decay * out[i + 1]
    return out

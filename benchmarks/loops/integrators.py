"""Integrals, series and differential equations whose steps adapt to the solution."""

import math

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("integrators")


def van_der_pol(y, mu):
    return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


def _oscillator(rng, scale):
    return rng.uniform(0.5, 2, 2), 2.0, 100 * scale, 1e-6


@catalogue.add_scaled(_oscillator, rtol=1e-6, differentiable="y")
def runge_kutta_23(y, mu, duration, tol):
    """The Bogacki-Shampine pair with control of the step. Returns each accepted time and position."""
    t, h = 0.0, 0.01
    times, positions = [t], [y[0]]
    k1 = van_der_pol(y, mu)
    while t < duration:
        h = min(h, duration - t)
        k2 = van_der_pol(y + h / 2 * k1, mu)
        k3 = van_der_pol(y + 3 * h / 4 * k2, mu)
        proposed = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = van_der_pol(proposed, mu)
        error = h * np.max(np.abs(-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8))
        if error <= tol:
            t += h
            y, k1 = proposed, k4
            times.append(t)
            positions.append(y[0])
        h *= min(4.0, max(0.2, 0.9 * (tol / (error + 1e-300)) ** (1 / 3)))
    return np.array(times), np.array(positions)


def spectral_line(x, width):
    return math.exp(-x) * width / ((x - 1) ** 2 + width**2)


def refine(a, b, fa, fm, fb, width, tol):
    m, h = (a + b) / 2, b - a
    fl, fr = spectral_line((a + m) / 2, width), spectral_line((m + b) / 2, width)
    coarse = h * (fa + 4 * fm + fb) / 6
    fine = h * (fa + 4 * fl + 2 * fm + 4 * fr + fb) / 12
    if abs(fine - coarse) < 15 * tol:
        return fine + (fine - coarse) / 15
    return refine(a, m, fa, fl, fm, width, tol / 2) + refine(m, b, fm, fr, fb, width, tol / 2)


def _widths(rng, scale):
    return rng.uniform(0.01, 0.5, scaled(150, scale)), 1e-9


@catalogue.add_scaled(_widths, rtol=1e-8, differentiable="widths")
def adaptive_simpson(widths, tol):
    """The areas of damped Lorentzian lines between 0 and 5, by recursive halving."""
    areas = np.zeros(widths.size)
    for i, w in enumerate(widths):
        areas[i] = refine(
            0.0, 5.0, spectral_line(0.0, w), spectral_line(2.5, w), spectral_line(5.0, w), w, tol
        )
    return areas


def _wave(rng, scale):
    x = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    return 1 + rng.uniform(0.3, 0.6) * np.sin(x + rng.uniform(0, 6)), x[1], 8 * scale


@catalogue.add_scaled(_wave, written="u", differentiable="u")
def burgers_shock(u, dx, duration):
    """Rusanov's scheme on a ring, at the step that the fastest wave allows. Returns the number of steps."""
    t, steps = 0.0, 0
    while t < duration:
        dt = 0.8 * dx / np.abs(u).max()
        if t + dt > duration:
            dt = duration - t
        right = np.roll(u, -1)
        flux = (u**2 + right**2) / 4 - np.maximum(np.abs(u), np.abs(right)) * (right - u) / 2
        u -= dt / dx * (flux - np.roll(flux, 1))
        t += dt
        steps += 1
    return steps


def _throws(rng, scale):
    n = scaled(100, scale)
    return rng.uniform(10, 30, n), rng.uniform(0.3, 1.2, n), 0.02, 0.005


@catalogue.add_scaled(_throws, differentiable="speeds angles")
def bouncing_balls(speeds, angles, drag, dt):
    """How far each ball travels, and how often it bounces, before it starts to roll."""
    reach = np.zeros(len(speeds))
    bounces = np.zeros(len(speeds), dtype=np.int64)
    for ball in range(len(speeds)):
        x = y = 0.0
        vx, vy = speeds[ball] * np.cos(angles[ball]), speeds[ball] * np.sin(angles[ball])
        while True:
            slowing = drag * math.sqrt(vx * vx + vy * vy)
            vx, vy = vx - dt * slowing * vx, vy - dt * (9.81 + slowing * vy)
            if y + dt * vy >= 0:
                x, y = x + dt * vx, y + dt * vy
                continue
            x, y = x - vx * y / vy, 0.0
            vy *= -0.7
            bounces[ball] += 1
            if vy < 0.5:
                break
        reach[ball] = x
    return reach, bounces


def lower_gamma(a, x):
    """The regularised incomplete gamma function: a series for small x, a continued fraction for large."""
    if x <= 0:
        return 0.0
    front = math.exp(a * math.log(x) - x - math.lgamma(a))
    if x < a + 1:
        term = total = 1 / a
        n = 0
        while term > 1e-15 * total:
            n += 1
            term *= x / (a + n)
            total += term
        return front * total
    fraction = upper = x + 1 - a
    lower = 0.0
    for n in range(1, 500):
        numerator, denominator = n * (a - n), x + 2 * n + 1 - a
        lower = 1 / (denominator + numerator * lower)
        upper = denominator + numerator / upper
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    else:
        raise ArithmeticError("the continued fraction did not converge")
    return 1 - front / fraction


def _fits(rng, scale):
    freedom = rng.integers(1, 60, scaled(12_000, scale))
    return rng.chisquare(freedom), freedom


@catalogue.add_scaled(_fits, differentiable="statistics")
def chi_square_tails(statistics, freedom):
    return np.array([1 - lower_gamma(freedom[i] / 2, statistics[i] / 2) for i in range(len(freedom))])

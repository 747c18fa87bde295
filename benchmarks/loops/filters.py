"""Filters and detectors that decide what to do with each sample."""

import math

import numpy as np

from benchmarks.programs.catalogue import Catalogue, scaled

catalogue = Catalogue("filters")


def _radar(rng, scale):
    n = scaled(1_000, scale) + 8
    fixes = np.cumsum(0.1 * np.cumsum(0.05 * rng.standard_normal((n, 2)), axis=0), axis=0)
    fixes += rng.standard_normal((n, 2)) * np.where(rng.random((n, 1)) < 0.05, 10, 0.5)
    fixes[rng.random(n) < 0.1] = np.nan
    return fixes, 0.1


@catalogue.add_scaled(_radar, rtol=1e-7, differentiable="fixes")
def gated_kalman(fixes, dt):
    """Track a target in a plane, passing over fixes that are missing or implausible."""
    motion = np.eye(4)
    motion[0, 2] = motion[1, 3] = dt
    sensor = np.array([[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0]])
    drift, noise = 0.003 * np.eye(4), 0.25 * np.eye(2)
    x, cov = np.zeros(4), np.eye(4)
    track = np.zeros((len(fixes), 4))
    rejected = 0
    for t, z in enumerate(fixes):
        x = motion @ x
        cov = motion @ cov @ motion.T + drift
        if not np.isnan(z).any():
            surprise = z - sensor @ x
            precision = np.linalg.inv(sensor @ cov @ sensor.T + noise)
            if surprise @ precision @ surprise < 13.8:
                gain = cov @ sensor.T @ precision
                x = x + gain @ surprise
                cov = (np.eye(4) - gain @ sensor) @ cov
            else:
                rejected += 1
        track[t] = x
    return track, rejected


def systematic_resample(weights, offset):
    n = len(weights)
    cumulative = np.cumsum(weights)
    chosen = np.zeros(n, dtype=np.int64)
    j = 0
    for i in range(n):
        while j < n - 1 and cumulative[j] < (i + offset) / n:
            j += 1
        chosen[i] = j
    return chosen


def _returns(rng, scale):
    n = scaled(400, scale) + 8
    return rng.standard_normal(n) * np.exp(np.sin(np.arange(n) / 20)), 300, rng


@catalogue.add_scaled(_returns, differentiable="returns")
def particle_filter(returns, count, rng):
    """Estimate a hidden log-variance, and resample when few particles carry the weight."""
    particles = rng.standard_normal(count)
    weights = np.ones(count) / count
    estimates = []
    for y in returns:
        particles = 0.95 * particles + rng.normal(0.0, 0.3, count)
        weights *= np.exp(-0.5 * (particles + y**2 * np.exp(-particles)))
        weights /= weights.sum()
        estimates.append(np.sum(weights * particles))
        if 1 / np.sum(weights**2) < count / 2:
            particles = particles[systematic_resample(weights, rng.random())]
            weights[:] = 1 / count
    return np.array(estimates)


def _spiky(rng, scale):
    n = scaled(4_000, scale) + 30
    return np.sin(np.arange(n) / 50) + 0.1 * rng.standard_t(2, n), 5


@catalogue.add_scaled(_spiky, written="signal", differentiable="signal")
def hampel_filter(signal, reach):
    """Replace each outlier by the median around it. Returns how many there were."""
    replaced = 0
    for i in range(len(signal)):
        window = signal[max(0, i - reach) : i + reach + 1]
        median = np.median(window)
        if abs(signal[i] - median) > 3 * 1.4826 * np.median(np.abs(window - median)):
            signal[i] = median
            replaced += 1
    return replaced


def _seismogram(rng, scale):
    n = scaled(150_000, scale) + 1000
    loudness = np.where(np.arange(n) % 1000 > 930, 6, 1)
    return (loudness * rng.standard_normal(n)).astype(np.float32), 3.0, 1.2


@catalogue.add_scaled(_seismogram, differentiable="trace")
def quake_trigger(trace, on, off):
    """The start, end and peak of each stretch where the short average of the energy outruns the long one."""
    short = long = 1.0
    events = []
    active, began, peak = False, 0, 0.0
    for i in range(trace.shape[0]):
        energy = np.float64(trace[i]) ** 2
        short += (energy - short) / 10
        long += (energy - long) / 200
        if active:
            peak = max(peak, energy)
            if short < off * long:
                events.append((float(began), float(i), math.sqrt(peak)))
                active = False
        elif short > on * long:
            active, began, peak = True, i, energy
    return np.array(events)


class Controller:
    """Proportional and integral control, which stops integrating while its output is at a limit."""

    def __init__(self, gain, reset_time, limit):
        self.gain, self.reset_time, self.limit = gain, reset_time, limit
        self.integral = 0.0

    def output(self, error, dt):
        demand = self.gain * (error + self.integral / self.reset_time)
        if 0 <= demand <= self.limit:
            self.integral += error * dt
            return demand
        return self.limit if demand > 0 else 0.0


def _schedule(rng, scale):
    return np.repeat(rng.uniform(30, 90, scaled(500, scale)), 200), 0.1


@catalogue.add_scaled(_schedule, differentiable="setpoints")
def thermostat(setpoints, dt):
    """An oven under a controller that keeps its state in an object, which `numba.njit` does not accept."""
    controller = Controller(gain=4.0, reset_time=3.0, limit=60.0)
    temperature = np.full(len(setpoints) + 1, 20.0)
    for t, setpoint in enumerate(setpoints):
        power = controller.output(setpoint - temperature[t], dt)
        temperature[t + 1] = temperature[t] + dt * (0.2 * power - 0.1 * (temperature[t] - 20))
    return temperature

"""Fit a predator-prey model to noisy counts, with SciPy's optimizer and exact gradients.

The simulation is plain NumPy code that chooses its own steps, so their number depends on the rates.

python examples/predator_prey.py [folder for the plot]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import ndflow as nf

#: The prey's births, its losses to predators, the predators' gains, and their deaths.
TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])
FIRST_GUESS = np.array([0.9, 0.3, 0.15, 0.5])
TIMES = np.linspace(0, 12, 61)


def growth(counts, rates):
    prey, predators = counts
    births, losses, gains, deaths = rates
    return np.array([prey * (births - losses * predators), predators * (gains * prey - deaths)])


def simulate(rates, times, tolerance=1e-5):
    """The counts at these times, by Heun's method. Its distance from Euler's step estimates the error."""
    history = np.empty((len(times), 2))
    history[0] = counts = np.array([10.0, 5.0])
    t, step = times[0], 0.01
    for i in range(1, len(times)):
        while t < times[i]:
            h = min(step, times[i] - t)
            first = growth(counts, rates)
            second = growth(counts + h * first, rates)
            error = h / 2 * np.max(np.abs(second - first) / counts)
            if error <= tolerance:
                t, counts = t + h, counts + h / 2 * (first + second)
            if h == step or error > tolerance:
                step = h * min(2.0, 0.9 * np.sqrt(tolerance / (error + 1e-30)))
        history[i] = counts
    return history


def misfit(rates, observed):
    return np.mean(np.log(simulate(rates, TIMES) / observed) ** 2)


def plot(observed, rates, path):
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    guessed, fitted = simulate(FIRST_GUESS, TIMES), simulate(rates, TIMES)
    for column, (name, colour) in enumerate([("prey", "C0"), ("predators", "C1")]):
        axes.plot(TIMES, observed[:, column], ".", color=colour, label=f"{name}, counted")
        axes.plot(TIMES, guessed[:, column], ":", color=colour, label="first guess")
        axes.plot(TIMES, fitted[:, column], color=colour, label="fit")
    axes.set(xlabel="years", ylabel="thousands")
    axes.legend(ncols=2)
    figure.savefig(path)


def main(folder):
    observed = simulate(TRUE_RATES, TIMES) * np.random.default_rng(0).lognormal(0, 0.05, (len(TIMES), 2))
    objective = nf.jit(nf.value_and_grad(misfit), strict=True)
    fit = minimize(objective, FIRST_GUESS, (observed,), "L-BFGS-B", jac=True, bounds=[(0.05, 1.5)] * 4)
    print(f"fitted {fit.x.round(3)} for the true {TRUE_RATES}, in {fit.nfev} evaluations")
    folder.mkdir(parents=True, exist_ok=True)
    plot(observed, fit.x, folder / "predator_prey.png")
    return fit


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "output"))

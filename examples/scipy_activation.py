"""Train a small network whose activation is written in SciPy.

The activation is Dawson's integral, for which ndflow has no rule.
Run it with `python examples/scipy_activation.py`.
"""

import numpy as np
from scipy.special import dawsn

import ndflow as nf


@nf.custom_op(gradient=lambda upstream, out, x: upstream * (1 - 2 * x * out))
def dawson(x):
    return dawsn(x)


def loss(weights, x, y):
    hidden = dawson(x[:, None] * weights["slopes"] + weights["shifts"])
    return np.mean((hidden @ weights["heights"] - y) ** 2)


@nf.function
def train(weights, x, y, rate):
    value, gradients = nf.value_and_grad(loss)(weights, x, y)
    for name, gradient in gradients.items():
        weights[name] -= rate * gradient
    return value


def main():
    rng = np.random.default_rng(0)
    x = np.linspace(-2, 2, 64)
    weights = {name: nf.Variable(rng.normal(size=16)) for name in ("slopes", "shifts", "heights")}
    nf.check_gradients(dawson, x)
    losses = [float(train(weights, x, np.sin(2 * x), 0.2)) for _ in range(1000)]
    print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.5f}")
    return losses


if __name__ == "__main__":
    main()

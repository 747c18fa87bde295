"""A tour of ndflow: arrays, gradients, batching, compiling, and three small real jobs.

python examples/tour.py [folder for the plots]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import ndflow as nf
import ndflow.numpy as tnp


def arrays(folder):
    ones = tnp.ones((5, 3), dtype=tnp.float32)
    print(f"shape {ones.shape}, dtype {ones.dtype}, rank {ones.ndim}, on {ones.device}")
    print(
        "int32 + float32 is",
        (tnp.ones(1, tnp.int32) + ones).dtype,
        "and float32 * 2.5 is",
        (ones * 2.5).dtype,
    )
    with nf.promotion("legacy", prefer_float32=True):
        print("with prefer_float32, 1.0 + 2.0 is", tnp.add(1.0, 2.0).dtype)
    print("(2, 3) + (3,) + (1, 2, 1) has shape", (tnp.ones((2, 3)) + tnp.ones(3) + tnp.ones((1, 2, 1))).shape)

    x = tnp.arange(24).reshape(2, 3, 4)
    print("basic:", x[1, tnp.newaxis, 1:3, 0], "boolean:", x[x % 11 == 0], "advanced:", x[1, (0, 2), [3, 1]])
    column = x[0, :, 1]
    column += 100
    print("after a write through a view:", x[0, :, 1])

    plain = np.zeros(3)
    tnp.asarray(plain)[1] = 7
    print("NumPy sees the write:", plain, "and np.exp returns an", type(np.exp(x)).__name__)

    figure = Figure(figsize=(5, 3), layout="constrained")
    figure.subplots().hist(tnp.random.randn(10_000), bins=60)
    figure.savefig(folder / "histogram.png")


class Model:
    """Two layers with a ReLU between them. It draws its weights when it first sees an input."""

    def __init__(self, hidden=64, outputs=2):
        self.hidden, self.outputs = hidden, outputs
        self.weights = None

    def __call__(self, x):
        if self.weights is None:
            inputs = x.shape[-1]
            self.weights = [
                (tnp.random.randn(inputs, self.hidden) / inputs**0.5).astype(tnp.float32),
                tnp.zeros(self.hidden, tnp.float32),
                (tnp.random.randn(self.hidden, self.outputs) / self.hidden**0.5).astype(tnp.float32),
            ]
        first, bias, second = self.weights
        return tnp.maximum(x @ first + bias, 0) @ second


model = Model()


def error_gradients(model, x, y):
    with nf.GradientTape() as tape:
        tape.watch(model.weights)
        error = tnp.sum(tnp.square(model(x) - y))
    return tape.gradient(error, model.weights)


def example_gradients(example):
    x, y = example
    return error_gradients(model, x[None], y[None])


def largest_difference(first, second):
    return max(float(tnp.max(tnp.abs(a - b))) for a, b in zip(first, second, strict=True))


def gradients():
    x = tnp.random.randn(128, 32).astype(tnp.float32)
    y = tnp.random.randn(128, 2).astype(tnp.float32)
    model(x)

    eager = error_gradients(model, x, y)
    compiled = nf.function(error_gradients)
    compiled(model, x, y)
    difference = largest_difference(eager, compiled(model, x, y))
    print("gradient shapes", [g.shape for g in eager], f"eager and compiled differ by {difference:.1e}")
    print(compiled.explain(model, x, y))

    rows = x[:16]
    with nf.GradientTape() as tape:
        tape.watch(rows)
        predictions = model(rows)
    jacobian = tape.batch_jacobian(predictions, rows)
    print("batch Jacobian:", jacobian.shape)

    vectorised = nf.function(lambda x, y: nf.vectorized_map(example_gradients, (x, y)))
    sequential = nf.function(
        lambda x, y: nf.map_fn(example_gradients, (x, y), fn_output_signature=[tnp.float32] * 3)
    )
    together, one_by_one = vectorised(x, y), sequential(x, y)
    mapping_difference = largest_difference(together, one_by_one)
    print("per-example gradients", [g.shape for g in together], f"map_fn differs by {mapping_difference:.1e}")
    return {
        "compiled difference": difference,
        "jacobian shape": jacobian.shape,
        "map_fn difference": mapping_difference,
        "summed difference": largest_difference([g.sum(axis=0) for g in together], eager),
    }


def softplus(x):
    return np.log1p(np.exp(x))


def squared_error(a, b):
    return np.sum(np.square(a - b))


def real_numpy():
    x = tnp.asarray([-1.0, 0.0, 2.0])
    with nf.GradientTape() as tape:
        tape.watch(x)
        loss = squared_error(softplus(x), np.ones(3))
    gradient = tape.gradient(loss, x)
    print("gradient through NumPy's own functions:", gradient)
    return {"softplus gradient": gradient.numpy()}


@nf.jit(strict=True)
def relax(potential, is_fixed, tolerance):
    """Laplace's equation by over-relaxation, in place. Returns how many sweeps it took."""
    sweeps = 0
    while True:
        sweeps, largest = sweeps + 1, 0.0
        for i in range(1, potential.shape[0] - 1):
            for j in range(1, potential.shape[1] - 1):
                if not is_fixed[i, j]:
                    around = (
                        potential[i - 1, j] + potential[i + 1, j] + potential[i, j - 1] + potential[i, j + 1]
                    )
                    change = 1.9 * (around / 4 - potential[i, j])
                    potential[i, j] += change
                    largest = max(largest, abs(change))
        if largest < tolerance:
            return sweeps


def cable(folder, size=201):
    """The field between the conductors of a coaxial cable, which is known exactly."""
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, size)] * 2))
    potential, is_fixed = np.where(radius <= 0.25, 1.0, 0.0), (radius <= 0.25) | (radius >= 1)
    sweeps = relax(potential, is_fixed, 1e-9)
    error = np.abs(potential[~is_fixed] - np.log(radius[~is_fixed]) / np.log(0.25)).max()
    print(f"the cable's potential took {sweeps} sweeps, and is within {error:.3f} of the exact one")

    figure = Figure(figsize=(4, 4), layout="constrained")
    figure.subplots().contourf(potential, 12)
    figure.savefig(folder / "cable.png")
    return {"potential error": error}


@nf.function
def training_step(model, images, labels, rate):
    with nf.GradientTape() as tape:
        tape.watch(model.weights)
        scores = model(images)
        scores -= scores.max(axis=1, keepdims=True)
        loss = np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels])
    for weight, gradient in zip(model.weights, tape.gradient(loss, model.weights), strict=True):
        weight -= rate * gradient
    return loss


def digits(epochs=40, batch=50):
    """The UCI handwritten digits of E. Alpaydin and C. Kaynak, as scikit-learn ships them."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    held_out, training = np.split(np.random.permutation(len(labels)), [397])
    wide = Model(hidden=256, outputs=10)
    wide(images[:1])
    for epoch in (progress := trange(epochs, desc="digits")):
        for chosen in np.random.permutation(training).reshape(-1, batch):
            loss = training_step(wide, images[chosen], labels[chosen], 0.5 * (1 - epoch / epochs))
        progress.set_postfix(loss=f"{loss:.4f}")
    accuracy = float(tnp.mean(wide(images[held_out]).argmax(axis=1) == labels[held_out]))
    print(f"held-out accuracy {accuracy:.1%}, recorded {training_step.experimental_get_tracing_count()} time")
    return {"accuracy": accuracy}


def simulate(speed, pulse, steps=90):
    """A string plucked into the shape `pulse`, and its shape at every step."""
    history = np.zeros((steps, len(pulse)))
    history[:2] = pulse
    courant = (0.5 * speed[1:-1]) ** 2
    for step in range(2, steps):
        u, before = history[step - 1], history[step - 2]
        history[step, 1:-1] = 2 * u[1:-1] - before[1:-1]
        history[step, 1:-1] += courant * (u[2:] - 2 * u[1:-1] + u[:-2])
    return history


def misfit(speed, pulse, observed):
    return np.sum((simulate(speed, pulse) - observed) ** 2)


def waves(folder):
    position = np.linspace(0, 1, 64)
    true_speed = 1 + 0.25 * np.exp(-(((position - 0.6) / 0.1) ** 2))
    pulses = np.exp(-(((position - np.array([[0.2], [0.5], [0.8]])) / 0.05) ** 2))
    observed = np.stack([simulate(true_speed, pulse) for pulse in pulses])

    # A compiled gradient of an in-place loop, batched over the three experiments.
    misfit_gradients = nf.function(nf.vmap(nf.grad(misfit), in_axes=(None, 0, 0)))
    speed, velocity = tnp.ones(64), tnp.zeros(64)
    for _ in range(600):
        velocity = 0.95 * velocity - 5e-4 * misfit_gradients(speed, pulses, observed).sum(axis=0)
        speed += velocity
    error = float(tnp.max(tnp.abs(speed - true_speed)))
    print(f"wave speed recovered to within {error:.1e}, from 2.5e-01")

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(position, true_speed, label="true")
    axes.plot(position, speed, ".", label="recovered")
    axes.set(xlabel="position", ylabel="wave speed")
    axes.legend()
    figure.savefig(folder / "wave_speed.png")
    return {"speed error": error}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tnp.random.seed(0)
    arrays(folder)
    results = gradients() | real_numpy() | cable(folder) | digits() | waves(folder)
    print("plots are in", folder)
    return results


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "output"))

"""Uses of the primitives that hold a body or a rule."""

import numpy as np

import ndflow as nf
from ndflow.primitives.creation import copy
from ndflow.transforms.tracing import conditional, counted

ROW, OTHER = np.random.default_rng(0).uniform(0.2, 0.8, (2, 4))


def scaled_if_positive(x, y):
    x = copy(x)
    with conditional(y[0] > 0):
        x *= np.sin(y)
    return x


def running_product(x, y):
    x = copy(x)
    with counted(3, iterations=3) as (_, iteration):
        x[iteration + 1] *= x[iteration] + y[iteration]
    return x


@nf.custom_gradient
def sine_by_rule(x):
    return np.sin(x), lambda g: g * np.cos(x)


SAMPLES = {
    "when": [(scaled_if_positive, [ROW, OTHER]), (scaled_if_positive, [ROW, -OTHER])],
    "loop": [(running_product, [ROW, OTHER])],
    "custom_rule": [(sine_by_rule, [ROW])],
}

import numpy as np
from scipy import integrate

from tests.scipy.table import Case, normal, uniform

SAMPLES = [(np.arange(count) ** 3, np.arange(count) ** 1.5) for count in (1, 2, 3, 5)]
SAMPLES += [
    (np.float32([1, 2, 4]), np.float32([0, 1, 3])),
    (np.float32([1, 2, 4, 3]), np.float32([0, 1, 3, 4])),
    ([1.0, 2, 4, 3], [0, 1, 1, 2]),
    ([1.0, 2, 3], [1.0, 2]),
]


def rising(count):
    return lambda rng: np.cumsum(uniform(0.5, 1, count)(rng))


def each_way(function, **options):
    return lambda y, x: (
        function(y, x=x, axis=0, **options),
        function(y, dx=x[-1], **options),
        function(y, **options),
    )


CASES = [
    Case(
        f"integrate.{function.__name__}",
        each_way(function, **options),
        normal(4, 3),
        rising(4),
        edges=SAMPLES,
    )
    for function, options in [
        (integrate.trapezoid, {}),
        (integrate.cumulative_trapezoid, {"initial": 0}),
        (integrate.simpson, {}),
    ]
]

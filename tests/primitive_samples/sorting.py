import numpy as np

from ndflow.primitives.sorting import Ranks, argsort, search, sort

MATRIX = np.array([[0.7, -1.2, 2.5, 0.1], [1.9, 0.4, -0.6, 3.0], [-2.0, 1.1, 0.9, -0.3]])

SAMPLES = {
    "sort": [
        (lambda x: sort(x, axis=0, stable=False, ranks=None), [MATRIX]),
        (lambda x: sort(x, axis=1, stable=False, ranks=Ranks((1,))), [MATRIX]),
    ],
    "argsort": [(lambda x: argsort(x, axis=1, stable=True, ranks=None), [MATRIX])],
    "search": [
        (lambda table, values: search(table, values, right=False), [np.array([-1.0, 0.0, 1.0]), MATRIX]),
        (lambda table, values: search(table, values, right=True), [np.sort(MATRIX), MATRIX[:, :2] + 0.01]),
    ],
}

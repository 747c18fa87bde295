import numpy as np
from numpy import nan
from scipy.spatial import distance

from tests.scipy.table import Case, normal

METRICS = ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation")
POINTS = [([[1, 2, 4], [1, 2, 4]],), (np.float32([[1, 2, 4], [0, 3, 1]]),), ([[1.0, 2, 4]],), ([1.0, 2.0],)]
PAIRS = [(*each, [[1.0, 2, 4]]) for each in POINTS] + [([[1.0]], [[1.0, 2.0]])]

CASES = [
    Case(
        "spatial.distance.cdist",
        lambda a, b: [distance.cdist(a, b, metric) for metric in METRICS],
        normal(2, 3),
        normal(1, 3),
        edges=PAIRS,
    ),
    Case(
        "spatial.distance.cdist",
        lambda a, b: (distance.cdist(a, b), distance.cdist(a, b, "minkowski", p=3)),
        normal(1, 5),
        normal(2, 5),
        edges=[([[nan] * 5], [[1.0] * 5])],
    ),
    # The diagonal is zero whatever the points are, and so is its gradient.
    Case("spatial.distance.cdist", lambda x: distance.cdist(x, x), normal(2, 2)),
    Case(
        "spatial.distance.pdist",
        lambda x: [distance.pdist(x, metric) for metric in METRICS[:5]],
        normal(3, 2),
        edges=POINTS,
    ),
    Case("spatial.distance.pdist", lambda x: distance.pdist(x, "canberra"), normal(3, 2), opaque=True),
    Case(
        "spatial.distance.squareform",
        lambda x: (square := distance.squareform(x), distance.squareform(square**2)),
        normal(3),
        edges=[([1, 2, 3],), ([1.0, 2.0],), ([[0.0, 1.0], [2.0, 0.0]],), (np.eye(2),)],
    ),
    Case(
        "spatial.distance.euclidean",
        lambda u, v: [getattr(distance, metric)(u, v) for metric in METRICS],
        normal(3),
        normal(3),
        edges=[([1.0, 2.0], [1.0, 2.0, 3.0])],
    ),
]

import numpy as np
from numpy import nan
from scipy import ndimage

from tests.scipy.cases.signal import large
from tests.scipy.table import Case, normal, uniform

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
IMAGES = [([[1, 2], [30, 5]],), (np.float32([[1, 2], [3, 5]]),), ([[1.0]],), (np.ones((0, 2)),), ([[1j, 2]],)]
PLACES = np.array([np.linspace(-7, 9, 33), np.linspace(4, -4, 33)])


def into_output(x):
    out = np.zeros((2, 3))
    ndimage.laplace(x, output=out)
    ndimage.sobel(out, 0, out)
    return out


def sampled(order):
    modes = (*MODES, "grid-wrap", "grid-constant")
    return lambda x, places: [ndimage.map_coordinates(x, places, None, order, mode, 2.0) for mode in modes]


CASES = [
    Case(
        "ndimage.convolve",
        lambda x, w: [ndimage.convolve(x, w, mode=mode, cval=2.0, origin=(0, -1)) for mode in MODES[:3]],
        normal(2, 3),
        normal(1, 2),
        edges=[
            ([[nan, 1.0, 2.0]], [[0.0, 1.0]]),
            ([[1.0]], [1.0]),
            ([[1.0]], [[1.0]]),
            ([[1, 2]], [[0.5, 0.7]]),
        ],
    ),
    Case(
        "ndimage.correlate",
        lambda x, w, cval: [
            ndimage.correlate(large(x, 6, 7), large(w, 5, 6), None, way, cval) for way in MODES[1::2]
        ],
        normal(2),
        normal(2),
        normal(),
    ),
    Case(
        "ndimage.convolve1d",
        lambda x, w: (
            ndimage.convolve1d(x, w, 0, mode="wrap"),
            ndimage.correlate1d(x, large(w, 12), origin=2),
        ),
        normal(2, 3),
        normal(2),
    ),
    Case(
        "ndimage.gaussian_filter",
        lambda x: ndimage.gaussian_filter(x, (0.5, 2.0), (2, 1), mode=("nearest", "mirror")),
        normal(2, 3),
        edges=IMAGES,
    ),
    Case(
        "ndimage.gaussian_filter1d", lambda x: ndimage.gaussian_filter1d(x, 1.5, order=3, radius=2), normal(4)
    ),
    Case("ndimage.gaussian_laplace", lambda x: ndimage.gaussian_laplace(x, 0.3), normal(2, 3), edges=IMAGES),
    Case(
        "ndimage.uniform_filter",
        lambda x: ndimage.uniform_filter(x, (2, 3), origin=(0, 1)),
        normal(2, 3),
        edges=IMAGES,
    ),
    Case("ndimage.prewitt", lambda x: ndimage.prewitt(x, mode="constant"), normal(2, 3), edges=IMAGES),
    Case("ndimage.laplace", into_output, normal(2, 3), edges=[(np.ones((2, 3), int),), (np.ones((3, 3)),)]),
    Case(
        "ndimage.map_coordinates",
        lambda x, places: ndimage.map_coordinates(x, places, order=1, mode="mirror"),
        normal(2, 3),
        uniform(-2, 4, 2, 2),
    ),
    Case("ndimage.map_coordinates", lambda x: ndimage.map_coordinates(x, [[0.5]]), normal(3), opaque=True),
    *[
        Case(
            "ndimage.map_coordinates",
            sampled(order),
            normal(3),
            uniform(-5, 8, 1, 9),
            edges=[(np.arange(12.0).reshape(3, 4) ** 2, PLACES), ([[1.0, 2.0]], PLACES), ([1.0], PLACES)],
            order=0,
        )
        for order in (0, 1)
    ],
]

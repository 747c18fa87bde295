import numpy as np
from numpy import nan
from scipy import signal

from tests.scipy.table import Case, complexes, integers, normal, uniform

MODES = ("full", "same", "valid")
VECTORS = [([1, 2, 3], [1, 2]), ([1.0], [1.0, 2.0]), ([], [1.0]), ([[1.0]], [1.0]), (2.0, 3.0)]
VECTORS += [(np.float32([1, 2, 3]), np.float32([1, 2]))]
IMAGES = [
    (np.ones((2, 3)), np.ones((3, 2))),
    (np.ones((2, 2)), np.arange(12.0).reshape(3, 4)),
    ([1.0], [1.0]),
]


def in_each_mode(function, **options):
    return lambda a, v: [function(a, v, mode, **options) for mode in MODES]


def large(x, *shape):
    """An array past the size of a stencil, from a few numbers."""
    return np.sin(np.arange(x.size * np.prod(shape)).reshape(*shape, x.size) ** 2.0) @ x


CASES = [
    Case("signal.convolve", in_each_mode(signal.convolve), normal(4), normal(2), edges=VECTORS),
    Case(
        "signal.convolve", in_each_mode(signal.convolve, method="fft"), complexes(2), normal(3), edges=VECTORS
    ),
    Case("signal.correlate", in_each_mode(signal.correlate), normal(2), complexes(4), edges=VECTORS),
    Case("signal.correlate", in_each_mode(signal.correlate), normal(3, 2), normal(2, 2), edges=IMAGES),
    Case(
        "signal.fftconvolve",
        lambda a, v: in_each_mode(signal.fftconvolve)(large(a, 40), large(v, 30)),
        normal(2),
        complexes(2),
    ),
    Case(
        "signal.oaconvolve", in_each_mode(signal.oaconvolve, axes=0), normal(3, 2), normal(2, 1), edges=IMAGES
    ),
    Case("signal.convolve2d", in_each_mode(signal.convolve2d), normal(3, 2), normal(2, 2), edges=IMAGES),
    Case(
        "signal.convolve2d",
        lambda a, v: signal.convolve2d(a, v, "same", "wrap"),
        integers(0, 2, 4, 4),
        integers(-3, 3, 3, 3),
        order=0,
    ),
    Case(
        "signal.correlate2d",
        lambda a, v, fill: [
            signal.correlate2d(large(a, 6, 7), large(v, 5, 6), "same", way, fill) for way in ("fill", "symm")
        ],
        normal(2),
        complexes(2),
        normal(),
    ),
    Case(
        "signal.lfilter",
        lambda b, a, x: signal.lfilter(b, a, x),
        normal(2),
        uniform(1, 2, 3),
        complexes(4),
        edges=[
            ([1], [1], [1, 2]),
            ([1.0], [0.0, 1.0], [1.0]),
            ([1.0], [1.0, 0.5], [1.0, nan, 1.0]),
            (1.0, 2.0, []),
        ],
    ),
    Case(
        "signal.lfilter",
        lambda b, a, x, zi: signal.lfilter(b, a, x, 0, zi),
        normal(3),
        uniform(1, 2, 2),
        normal(3, 2),
        normal(2, 2),
        edges=[([1.0, 2, 3], [2.0], [4.0], [5.0, 6]), ([1.0, 2], [2.0], [4.0], [5.0, 6])],
    ),
    Case(
        "signal.detrend",
        lambda x: (signal.detrend(x, bp=[3]), signal.detrend(x, 0, "constant")),
        normal(2, 6),
        edges=[(np.ones((1, 2)),), (np.arange(4)[None] ** 2,)],
    ),
    Case(
        "signal.welch",
        lambda x, fs: signal.welch(x, fs, nperseg=4, detrend="linear"),
        normal(8),
        uniform(1, 2),
    ),
    Case(
        "signal.csd",
        lambda x, y: signal.csd(x, y, 2.0, "hamming", 3, 1, 4, scaling="spectrum", axis=0),
        complexes(5, 1),
        normal(4, 1),
    ),
    Case("signal.welch", lambda x: signal.welch(x, nperseg=4, average="median")[1], normal(8), opaque=True),
    Case("signal.stft", lambda x: signal.stft(x, 2.0, nperseg=4, boundary="odd", axis=0), normal(5, 2)),
    Case("signal.istft", lambda z: signal.istft(z, 2.0, scaling="psd"), complexes(3, 3)),
]

import numpy as np

from ndflow.primitives.conversion import as_array
from ndflow.primitives.fourier import convolve, fourier
from ndflow.primitives.linalg import cholesky, cofactors, det, inv, qr, slogdet, solve
from ndflow.primitives.spectra import eig, eigh, lstsq, svd

TALL = np.array([[0.7, -1.2], [1.9, 0.4], [-2.0, 1.1]])
SQUARE = np.array([[4.0, -1.2, 0.5], [0.9, 3.1, -0.6], [-0.8, 1.1, 2.2]])
COMPLEX = SQUARE + 0.3j * SQUARE.T[::-1]


def transform(kind, size):
    return lambda x: fourier(x, as_array(0.5), kind=kind, size=size)


SAMPLES = {
    "solve": [(solve, [SQUARE, TALL])],
    "inv": [(inv, [COMPLEX])],
    "det": [(det, [SQUARE])],
    "slogdet": [(slogdet, [COMPLEX])],
    "cofactors": [(cofactors, [SQUARE]), (cofactors, [COMPLEX, COMPLEX.T * 2j])],
    "cholesky": [(cholesky, [SQUARE])],
    "qr": [(lambda a: qr(a, complete=False), [TALL.T]), (lambda a: qr(a, complete=True), [TALL])],
    "eigh": [
        (lambda a: eigh(a, lower=True, vectors=True), [SQUARE]),
        (lambda a: eigh(a, lower=False, vectors=False), [COMPLEX]),
    ],
    "eig": [(lambda a: eig(a, vectors=True), [COMPLEX]), (lambda a: eig(a, vectors=False), [SQUARE])],
    "svd": [(lambda a: svd(a, vectors="reduced"), [TALL]), (lambda a: svd(a, vectors=None), [COMPLEX])],
    "lstsq": [(lambda a, b: lstsq(a, b, as_array(1e-12)), [TALL, SQUARE])],
    "fourier": [
        (transform("fft", 3), [COMPLEX]),
        (transform("ifft", 3), [COMPLEX]),
        (transform("rfft", 3), [SQUARE]),
        (transform("irfft", 4), [COMPLEX]),
    ],
    "convolve": [(lambda a, v: convolve(a, v, start=1, stop=4), [SQUARE, TALL[0]])],
}

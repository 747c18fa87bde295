import numpy as np
from numpy import nan
from scipy import fft

from tests.scipy.table import Case, complexes, normal

EDGES = [
    ([[1, 2], [3, 5]],),
    (np.float32([[1, 2], [3, 5]]),),
    ([[nan, 1.0]] * 2,),
    (np.ones((2, 0)),),
    (1.0,),
]
EDGES += [([[1j, 2.0]] * 2,), ([[1.0]],)]


def every_type(forward, backward):
    return lambda x: (
        [forward(x, type) for type in (1, 2, 3, 4)],
        [backward(x, type, 4, 0, "ortho", orthogonalize=type == 2) for type in (1, 2, 3)],
    )


CASES = [
    Case("fft.fft", lambda x: (fft.fft(x), fft.ifft(x, 3, 0, "ortho")), normal(2, 3), edges=EDGES),
    Case(
        "fft.fft2",
        lambda x: (fft.fft2(x), fft.ifftn(x, (3, 2), norm="forward")),
        complexes(2, 3),
        edges=EDGES,
    ),
    Case(
        "fft.rfft",
        lambda x: (fft.rfft(x), fft.rfftn(x, axes=(1, 0)), fft.ihfft(x)),
        normal(2, 3),
        edges=EDGES,
    ),
    Case(
        "fft.irfft",
        lambda x: (fft.irfft(x), fft.irfft2(x, (3, 5)), fft.hfft(x)),
        complexes(2, 3),
        edges=EDGES,
    ),
    Case("fft.rfft", lambda x: fft.irfft(fft.rfft(x, 1025)[:3], 1026)[:3], normal(3)),
    Case("fft.fftshift", lambda x: fft.fftshift(x) * fft.fftfreq(3), normal(3)),
    Case("fft.dct", every_type(fft.dct, fft.idct), normal(2, 3), edges=EDGES),
    Case("fft.dst", every_type(fft.dst, fft.idst), normal(2, 3), edges=EDGES),
    Case(
        "fft.dctn",
        lambda x: (fft.dctn(x), fft.idctn(x, 1), fft.dstn(x, 3, (4,))),
        complexes(2, 3),
        edges=EDGES,
    ),
]

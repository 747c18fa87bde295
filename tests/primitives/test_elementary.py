"""Each row of the table of pointwise operations has the right derivatives, up to the second."""

import itertools

import numpy as np
import pytest

import ndflow as nf
import ndflow.numpy as tnp
from ndflow.core.dtypes import bfloat16
from ndflow.primitives.pointwise import rows
from tests.modes import numerical_gradient

REAL = np.array([[0.35, -0.6, 1.7, -2.3, 2.9], [0.8, 1.3, -0.45, -1.9, 1.1]])
ADDENDS = np.array([[0.2, -1.4, 0.9, 2.1, -0.7]])
POINTS = {"d": np.vstack([REAL, ADDENDS]), "D": REAL + 1j * REAL[::-1, ::-1] / 2}
ROWS = [
    (ufunc, code)
    for (ufunc, row), code in itertools.product(rows.items(), POINTS)
    if row.partials and any(loop.startswith(code * ufunc.nin) and loop[-1] in "dD" for loop in ufunc.types)
]


def weighted(values):
    """A real loss that is not linear, and to which real and imaginary parts both matter."""
    return tnp.sum((values * (0.7 - 0.4j)).real ** 2)


@pytest.mark.parametrize(("ufunc", "code"), ROWS, ids=lambda each: getattr(each, "__name__", each))
def test_derivatives_match_finite_differences(ufunc, code):
    with np.errstate(invalid="ignore"):
        points = POINTS[code][: ufunc.nin]
        points = points[:, np.isfinite(ufunc(*points))]

    def loss(x):
        return weighted(ufunc(*tnp.asarray(x)))

    def loss_of_gradient(x):
        return weighted(nf.grad(loss)(x))

    for function in (loss, loss_of_gradient):
        expected = numerical_gradient(function, points)
        np.testing.assert_allclose(
            nf.grad(function)(points), expected, rtol=1e-5, atol=1e-6 + 1e-9 * abs(expected).max()
        )


@pytest.mark.parametrize("dtype", [np.dtype("float16"), bfloat16(), np.dtype("float32")], ids=str)
def test_narrow_floats_get_gradients_of_their_own_dtype(dtype):
    for ufunc in [ufunc for ufunc, code in ROWS if code == "d"]:
        points = np.array([[1.5 if ufunc is np.arccosh else 0.5], [1.25], [0.75]])[: ufunc.nin]
        gradient = nf.grad(lambda x, ufunc=ufunc: ufunc(*x).sum())
        narrow = gradient(points.astype(dtype))
        assert narrow.dtype == dtype
        np.testing.assert_allclose(narrow.astype(float), gradient(points), rtol=0.03, err_msg=ufunc.__name__)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: tnp.logaddexp(*x), [1.5, 1.5], [0.5, 0.5]),
        (lambda x: tnp.logaddexp(*x), [-np.inf, 2.0], [0, 1]),
        (lambda x: tnp.hypot(*x), [0.0, 0.0], [0, 0]),
        (lambda x: tnp.arctan2(*x), [3e200, 4e200], [1.6e-201, -1.2e-201]),
        (lambda x: x[0] ** x[1], [0.0, 2.0], [0, 0]),
        (lambda x: x[0] ** 0 + x[1] ** 1, [0.0, 0.0], [0, 1]),
        (lambda x: tnp.fmax(*x), [np.nan, 2.0], [0, 1]),
        (lambda x: tnp.ldexp(x, 3).sum(), [0.0, 1.0], [8, 8]),
    ],
)
def test_gradients_at_the_edges(function, x, expected):
    np.testing.assert_allclose(nf.grad(function)(np.array(x)), expected, rtol=1e-12)

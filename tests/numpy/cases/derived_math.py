"""Functions that are derived from pointwise arithmetic, and the calculus of samples."""

import numpy as np

from tests.numpy.table import ALL, FLOAT, INEXACT, INTEGER, REAL, SIGNED, Case, Operand

ANY, OTHER = Operand(), Operand("~")
REALS, NUMBERS = Operand("...", REAL), INTEGER + FLOAT
SAMPLES = Operand("4 5", INTEGER + INEXACT, special=False)


def rising(values):
    return np.cumsum(values, dtype=values.dtype)


GRID = Operand("5", ("int32", "float64"), low=1, high=2, special=False, prepare=rising)
KNOTS = Operand("K", NUMBERS, low=1, high=2, special=False, prepare=rising)


def alone(name, operand=ANY, **options):
    return Case(name, lambda xp, a: getattr(xp, name)(a), operand, **options)


CASES = [
    Case(
        "clip",
        lambda xp, a, b, c: xp.clip(a, b, c),
        REALS,
        Operand("~", REAL),
        Operand("~", REAL),
        gradient=True,
    ),
    Case("clip", lambda xp, a: (xp.clip(a, -1000, 2), xp.clip(a, None, 1.5), xp.clip(a, min=1)), ANY),
    Case("clip", lambda xp, a: xp.clip(a, 0, 2, out=a), REALS),
    Case("round", lambda xp, a: (xp.round(a), xp.round(a, 1), xp.around(a * 7, -1)), ANY, covers=("around",)),
    Case(
        "divmod", lambda xp, a, b: (xp.divmod(a, b), divmod(a, 3)), REALS, Operand("~", REAL), gradient=True
    ),
    alone("modf", REALS, gradient=True),
    alone("frexp", REALS, gradient=True, tolerance=0),
    *[alone(name) for name in ("fix", "isposinf", "isneginf", "isreal", "iscomplex", "nan_to_num")],
    *[alone(name, gradient=True) for name in ("angle", "sinc")],
    alone("i0", Operand("...", ALL, low=-10, high=10), gradient=True),
    alone("i0", Operand("9", ("float64",), low=10, high=60), tolerance=1e-3),
    Case("angle", lambda xp, a: xp.angle(a, deg=True), ANY),
    Case("nan_to_num", lambda xp, a: xp.nan_to_num(a, False, 1, 2, -3), Operand("n ..."), gradient=True),
    Case(
        "real_if_close",
        lambda xp, a: (xp.real_if_close(a), xp.real_if_close(a.real + 0j)),
        ANY,
        batches=False,
    ),
    Case("isclose", lambda xp, a, b: (xp.isclose(a, b, 0.5, equal_nan=True), xp.isclose(a, 1)), ANY, OTHER),
    Case("allclose", lambda xp, a: (xp.allclose(a, a), xp.allclose(a, a + 1e-3)), ANY),
    Case("array_equal", lambda xp, a, b: (xp.array_equal(a, b), xp.array_equal(a, a, True)), ANY, OTHER),
    Case(
        "array_equiv", lambda xp, a, b: (xp.array_equiv(a, b), xp.array_equiv(a, a[None])), ANY, Operand("k")
    ),
    *[
        Case(name, lambda xp, name=name: [getattr(xp, name)(size) for size in (0, 1, 6)])
        for name in ("bartlett", "blackman", "hamming", "hanning")
    ],
    Case("kaiser", lambda xp, beta: xp.kaiser(6, beta), Operand("", FLOAT, special=False), gradient=True),
    Case(
        "diff",
        lambda xp, a: (xp.diff(a), xp.diff(a, 2, 0), xp.diff(a, prepend=0, append=a)),
        ANY,
        gradient=True,
    ),
    Case("ediff1d", lambda xp, a, b: xp.ediff1d(a, b, b), ANY, Operand("k")),
    Case("gradient", lambda xp, a: (xp.gradient(a), xp.gradient(a, 0.5, axis=1, edge_order=2)), SAMPLES),
    Case("gradient", lambda xp, a, x: xp.gradient(a, 2, x, edge_order=2), SAMPLES, GRID, gradient=True),
    Case("gradient", lambda xp, a: xp.gradient(a), ANY),
    Case("trapezoid", lambda xp, a: xp.trapezoid(a, dx=0.5, axis=0), ANY),
    Case("trapezoid", lambda xp, a, x: xp.trapezoid(a.T, x, axis=0), SAMPLES, GRID, gradient=True),
    Case(
        "unwrap",
        lambda xp, a: (xp.unwrap(a), xp.unwrap(a, axis=0, period=4)),
        Operand("n m", SIGNED + FLOAT),
        gradient=True,
    ),
    Case(
        "interp",
        lambda xp, x, k, f: xp.interp(x, k, f, left=-1),
        Operand(high=9),
        KNOTS,
        Operand("K"),
        gradient=True,
    ),
    Case(
        "interp",
        lambda xp, x, k, f: xp.interp(x, k, f, period=8.5),
        REALS,
        KNOTS,
        Operand("K", special=False),
    ),
]

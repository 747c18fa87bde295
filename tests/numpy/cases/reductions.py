"""Reductions, running reductions, moments, and their forms that skip NaN."""

import numpy as np

from ndflow.core.versions import HAS_NUMPY_2_6
from tests.numpy.table import ALL, BOOL, FLOAT, INEXACT, INTEGER, REAL, Case, Operand

ANY, MATRIX, STACK = Operand(), Operand("N M"), Operand("n m k")
MASK = Operand("M", BOOL)
WEIGHTS = Operand("M", INTEGER + FLOAT, low=1, special=False)
SAMPLES = Operand("N 6", special=False)
# A zero in the weights or an infinity gives results that depend on the order of the additions.
FINITE = Operand("N M", special=False)


def with_gaps(values):
    values = values.copy()
    values.flat[1::3] = np.nan
    return values


GAPPED = Operand("N 5", INEXACT, prepare=with_gaps)


def over_axes(name, operand=STACK, gradient=True):
    def call(xp, a, b):
        function = getattr(xp, name)
        return function(a), function(b, -1), function(b, axis=(2, 0), keepdims=True)

    return Case(name, call, Operand("...", operand.dtypes), operand, gradient=gradient)


def along_axis(name, **options):
    def call(xp, a, b):
        return getattr(xp, name)(a), getattr(xp, name)(b, axis=-2, **options)

    return Case(name, call, ANY, Operand("n m"), gradient="arg" not in name)


def over_gaps(name):
    return Case(name, lambda xp, a: getattr(xp, name)(a, axis=1), GAPPED, gradient="arg" not in name)


def masked(name, operand=MATRIX, **options):
    def call(xp, a, mask):
        return getattr(xp, name)(a, axis=1, where=mask, **options)

    return Case(name, call, operand, MASK)


CASES = [
    *[over_axes(name) for name in ("sum", "prod", "mean", "var", "std")],
    *[over_axes(name) for name in ("nansum", "nanprod", "nanmean", "nanvar", "nanstd")],
    *[over_axes(name, Operand("n m k", ALL)) for name in ("max", "min", "amax", "amin", "ptp")],
    *[over_axes(name, Operand("n m k", REAL)) for name in ("nanmax", "nanmin")],
    *[over_axes(name, gradient=False) for name in ("any", "all", "count_nonzero")],
    *[along_axis(name, keepdims=True) for name in ("argmax", "argmin", "nanargmax", "nanargmin")],
    *[along_axis(name) for name in ("cumsum", "cumprod", "nancumsum", "nancumprod")],
    *[over_gaps(f"nan{name}") for name in ("sum", "prod", "mean", "var", "std", "max", "argmin", "cumprod")],
    *[masked(name, initial=2) for name in ("sum", "max", "nanmin")],
    # Whether a product with a complex infinity is NaN depends on the order of its factors.
    *[masked("prod", operand, initial=2) for operand in (Operand("N M", REAL), FINITE)],
    *[masked(name) for name in ("any", "all", "mean", "nanmean")],
    *[masked(name, ddof=1) for name in ("var", "nanstd")],
    Case("max", lambda xp, a, mask: xp.max(a, where=mask), MATRIX, MASK, raises=True),
    Case("min", lambda xp, a: xp.min(a, axis=0, initial=1), Operand("0 m")),
    Case("sum", lambda xp, a: xp.sum(a, axis=(0, 0)), MATRIX, raises=True),
    Case("sum", lambda xp, a: xp.sum(a, axis=[0]), MATRIX, raises=True),
    Case("sum", lambda xp, a: (xp.sum(a, dtype="float32"), xp.sum(a, axis=())), Operand("...", REAL)),
    Case("sum", lambda xp, a, out: xp.sum(a, 0, out=out), Operand("n m", REAL), Operand("m", INEXACT)),
    Case("mean", lambda xp, a: xp.mean(a, axis=0, dtype="int32"), Operand("N m", INTEGER)),
    Case("mean", lambda xp, a, out: xp.mean(a, 0, out=out), Operand("N m", REAL), Operand("m", INEXACT)),
    Case("var", lambda xp, a: xp.var(a, 0, correction=1, mean=xp.mean(a, 0, keepdims=True)), MATRIX),
    Case("argmax", lambda xp, a, out: xp.argmax(a, 0, out), MATRIX, Operand("M", INTEGER + FLOAT)),
    Case("cumsum", lambda xp, a, out: xp.cumsum(a, 0, out=out), Operand("n", REAL), Operand("n", INEXACT)),
    Case("cumulative_sum", lambda xp, a: xp.cumulative_sum(a, include_initial=True), ANY),
    Case(
        "cumulative_prod",
        lambda xp, a: xp.cumulative_prod(a, axis=1, include_initial=True),
        STACK,
        gradient=True,
    ),
    Case("average", lambda xp, a: xp.average(a, 0, returned=True), MATRIX, gradient=True),
    Case("average", lambda xp, a, w: xp.average(a, 1, w, returned=True), MATRIX, WEIGHTS, gradient=True),
    Case("average", lambda xp, a, w: xp.average(a, (1, 0), w, keepdims=True), FINITE, Operand("M N", low=1)),
    Case("average", lambda xp, a, w: xp.average(a, 1, w * 0), FINITE, WEIGHTS, raises=True),
    Case(
        "cov",
        lambda xp, a: (xp.cov(a), xp.cov(a[0], bias=True), xp.cov(a.T, rowvar=False)),
        SAMPLES,
        gradient=True,
    ),
    Case(
        "cov",
        lambda xp, a, b, f, w: xp.cov(a, b, fweights=f, aweights=w),
        SAMPLES,
        Operand("6", special=False),
        Operand("6", ("int64",), low=1),
        Operand("6", FLOAT, low=1, special=False),
        gradient=True,
    ),
    Case("corrcoef", lambda xp, a: xp.corrcoef(a), Operand("N 6", INEXACT), gradient=True),
]

if HAS_NUMPY_2_6:
    CASES += [
        Case(
            "minmax", lambda xp, a: (xp.minmax(a), xp.minmax(a, -1, keepdims=True)), Operand(), gradient=True
        ),
        Case(
            "minmax",
            lambda xp, a: (xp.minmax(a, 0, initial=(3, 1), where=a != 2), xp.minmax(a, initial=1)),
            Operand("n m", REAL),
            gradient=True,
        ),
        Case("minmax", lambda xp, a: xp.minmax(a, 0, out=(a[0], a[1])), Operand("3 M")),
        Case("minmax", lambda xp, a: xp.minmax(a, 0, out=a[0]), Operand("3 M"), raises=True),
    ]

"""Sorting, searching, sets, quantiles and histograms."""

import numpy as np

from ndflow.core.versions import HAS_NUMPY_2_6
from tests.numpy.table import FLOAT, INTEGER, REAL, Case, Operand

ANY, LONG = Operand(), Operand("n 9")
VECTOR, OTHER = Operand("7"), Operand("k")
NUMBERS = INTEGER + FLOAT
SORTED = Operand("K", REAL, prepare=np.sort)
STACK = Operand("N M K", NUMBERS)
LEVELS = Operand("q", ("float32", "float64"), low=0, high=1, special=False)
POINTS = Operand("30", NUMBERS, special=False)
WIDE = Operand("30", ("float32", "float64", "int64"), special=False)
METHODS = (
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen"),
    *("weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest"),
)


def with_gaps(values):
    values = values.copy()
    values.flat[1::3] = np.nan
    return values


GAPPED = Operand("N 7", ("float32", "float64"), prepare=with_gaps, special=False)


def by_method(method):
    def call(xp, a):
        return xp.quantile(a, [0, 0.1, 0.25, 0.5, 0.625, 0.9, 1], axis=1, method=method)

    return Case("quantile", call, Operand("N M", NUMBERS, special=False), gradient=True, skip=("compiled",))


def of_sets(name, **options):
    return Case(name, lambda xp, a, b: getattr(xp, name)(a, b, **options), VECTOR, OTHER, batches=False)


def of_distinct(name):
    def call(xp, a):
        result = getattr(xp, name)(a)
        return xp.sort(result) if name == "unique_values" else result

    return Case(name, call, Operand("...", REAL, special=False), batches=False)


CASES = [
    Case(
        "sort", lambda xp, a: (xp.sort(a), xp.sort(a, None), xp.sort(a, 0, stable=True)), ANY, gradient=True
    ),
    Case("sort", lambda xp, a: xp.sort(a, kind="bogo"), LONG, raises=True),
    Case("argsort", lambda xp, a: (xp.argsort(a), xp.argsort(a, 0, kind="stable")), ANY),
    Case("partition", lambda xp, a: (xp.partition(a, 3), xp.partition(a, (1, -2))), LONG, gradient=True),
    Case("argpartition", lambda xp, a: xp.argpartition(a, 2, axis=0), Operand("n m")),
    Case("sort_complex", lambda xp, a: xp.sort_complex(a), LONG, gradient=True),
    Case("lexsort", lambda xp, a, b: (xp.lexsort((a, b)), xp.lexsort(a)), LONG, Operand("n 9", INTEGER)),
    Case("searchsorted", lambda xp, a, v: xp.searchsorted(a, v, "right"), SORTED, ANY),
    Case("searchsorted", lambda xp, a: xp.searchsorted(a, 1, sorter=xp.argsort(a)), VECTOR),
    Case("digitize", lambda xp, x, bins: xp.digitize(x, bins), ANY, SORTED),
    Case(
        "digitize", lambda xp, x, b: xp.digitize(x, b, right=True), POINTS, Operand("K", REAL, special=False)
    ),
    Case("unique", lambda xp, a: xp.unique(a), ANY, batches=False, gradient=True),
    Case("unique", lambda xp, a: xp.unique(a, True, True, True), Operand("...", REAL), batches=False),
    Case(
        "unique",
        lambda xp, a: xp.unique(a, True, True, True, axis=1),
        Operand("n 9", REAL, low=0, high=1, special=False),
        batches=False,
    ),
    *[of_distinct(f"unique_{name}") for name in ("all", "counts", "inverse", "values")],
    Case("isin", lambda xp, a, b, c: (xp.isin(a, b), xp.isin(a, c, invert=True)), ANY, OTHER, Operand("20")),
    *[of_sets(name) for name in ("union1d", "setdiff1d", "setxor1d")],
    of_sets("intersect1d", return_indices=True),
    *[
        Case(name, call, Operand("...", REAL), STACK, gradient=True)
        for name, call in {
            "median": lambda xp, a, b: (xp.median(a), xp.median(b, (2, 1), keepdims=True)),
            "nanmedian": lambda xp, a, b: (xp.nanmedian(a), xp.nanmedian(b, 1, keepdims=True)),
        }.items()
    ],
    Case("nanmedian", lambda xp, a: xp.nanmedian(a, 1), GAPPED, gradient=True),
    *[by_method(method) for method in METHODS],
    Case("quantile", lambda xp, a, q: xp.quantile(a, q, (2, 1), keepdims=True), STACK, LEVELS, gradient=True),
    Case("quantile", lambda xp, a: xp.quantile(a, 1.5), VECTOR, raises=True),
    Case("percentile", lambda xp, a: (xp.percentile(a, 30), xp.percentile(a, [5, 100])), ANY),
    Case("nanpercentile", lambda xp, a: xp.nanpercentile(a, 35.0, axis=1), GAPPED, gradient=True),
    Case("nanquantile", lambda xp, a: xp.nanquantile(a, [0.2, 0.7], method="hazen"), GAPPED),
    *[
        Case(
            name,
            lambda xp, a, w, name=name: getattr(xp, name)(
                a, [0, 0.3, 1], 1, weights=xp.broadcast_to(w, a.shape), method="inverted_cdf"
            ),
            operand,
            Operand("7", NUMBERS, low=0, special=False),
        )
        for name, operand in (("quantile", Operand("N 7", NUMBERS)), ("nanquantile", GAPPED))
    ],
    Case("bincount", lambda xp, a: xp.bincount(a), Operand("n", REAL, low=-1, high=20), batches=False),
    Case(
        "bincount",
        lambda xp, a, w: xp.bincount(a, w, minlength=6),
        Operand("N", INTEGER, low=0),
        Operand("N"),
        gradient=True,
    ),
    Case("histogram", lambda xp, a: xp.histogram(a, 5), Operand("...", REAL)),
    Case("histogram", lambda xp, a, w: xp.histogram(a, 6, (-3, 3), weights=w), POINTS, WIDE, gradient=True),
    Case("histogram", lambda xp, a: xp.histogram(a, [-3, -1, 0, 4], density=True), Operand("30", NUMBERS)),
    Case("histogram", lambda xp, a: xp.histogram(a, "sturges"), WIDE),
    Case("histogram_bin_edges", lambda xp, a: xp.histogram_bin_edges(a, 3), POINTS, gradient=True),
    Case("histogram2d", lambda xp, x, y: xp.histogram2d(x, y, (3, [-2, 0, 3]), density=True), WIDE, WIDE),
    Case(
        "histogramdd",
        lambda xp, a, w: xp.histogramdd(a, 2, [(-3, 3), None, (0, 4)], weights=w),
        Operand("30 3", NUMBERS, special=False),
        WIDE,
    ),
]

if HAS_NUMPY_2_6:
    CASES += [
        Case("partition", lambda xp, a: xp.partition(a, (1, -2), descending=True), LONG, gradient=True),
        Case("partition", lambda xp, a: a.partition(3, descending=True), Operand("n 40")),
        Case(
            "partition",
            lambda xp, a: xp.partition(a, 0, kind="introselect", descending=True),
            LONG,
            raises=True,
        ),
        Case("argpartition", lambda xp, a: a.argpartition(5, axis=0, descending=True), Operand("40 n")),
        Case("top_k", lambda xp, a: (xp.top_k(a, 3), xp.top_k(a, 0), xp.top_k(a, 9)), LONG, gradient=True),
        Case("top_k", lambda xp, a: xp.top_k(a, 2, axis=0, mode="smallest"), Operand("n m"), gradient=True),
        Case("top_k", lambda xp, a: xp.top_k(a, 4, axis=None, sorted=False), LONG, gradient=True),
        Case("top_k", lambda xp, a: xp.top_k(a, -1), LONG, raises=True),
        Case("top_k", lambda xp, a: xp.top_k(a, 1, mode="median"), LONG, raises=True),
    ]

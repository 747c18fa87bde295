import numpy as np
from numpy import nan
from scipy import interpolate

from tests.scipy.cases.integrate import rising
from tests.scipy.table import Case, normal, uniform

KNOTS = np.array([0.0, 1.0, 2.5, 3.0, 5.0])
HEIGHTS = np.sin(KNOTS)
POINTS = [-1.0, 0.0, 0.5, 1.0, 4.0, 5.0, 7.0, nan]
TABLES = [(KNOTS[:count], HEIGHTS[:count], POINTS) for count in (2, 3, 5)]
TABLES += [(KNOTS[::-1], HEIGHTS, 2.0), ([0, 1, 2, 4], [1, 0, 3, 2], [1]), (KNOTS, HEIGHTS[:3], 1.0)]
KINDS = ("linear", "nearest", "nearest-up", "previous", "next")

LINE = interpolate.interp1d(KNOTS, HEIGHTS, "cubic", bounds_error=False, fill_value=(1.0, 2.0))
MONOTONE = interpolate.PchipInterpolator(KNOTS, np.outer([1.0, 2.0], HEIGHTS), 1, extrapolate=False)
GRID = interpolate.RegularGridInterpolator((KNOTS, KNOTS[::-1]), np.outer(HEIGHTS, KNOTS**2))


def table_case(name, function, *heights, **options):
    return Case(
        f"interpolate.{name}", function, rising(4), normal(*heights or [4]), uniform(1, 2, 2), **options
    )


def calculus(x, y, at):
    spline = interpolate.CubicSpline(x, y, bc_type=("natural", (1, y[0])))
    return spline(at, 2), spline.derivative()(at), spline.antiderivative()(at), spline.integrate(at[0], 9.0)


def periodic(x, y, at):
    spline = interpolate.CubicSpline(x, np.append(y[1:], y[1]), bc_type="periodic")
    return spline(9 * at), spline.integrate(-4.0, 9.0)


CASES = [
    table_case("interp1d", lambda x, y, at: interpolate.interp1d(x, y)(at), edges=TABLES),
    table_case(
        "interp1d",
        lambda x, y, at: [interpolate.interp1d(x, y, kind, fill_value="extrapolate")(at) for kind in KINDS],
        edges=TABLES,
    ),
    table_case(
        "interp1d",
        lambda x, y, at: interpolate.interp1d(x, y, "cubic", bounds_error=False, fill_value=0.0)(3 * at - 3),
        2,
        4,
        edges=TABLES,
    ),
    table_case("CubicSpline", lambda x, y, at: interpolate.CubicSpline(x, y, -1)(at), 2, 4, edges=TABLES),
    table_case("CubicSpline", calculus, edges=TABLES),
    table_case("CubicSpline", periodic, edges=TABLES[2:3]),
    table_case(
        "CubicHermiteSpline", lambda x, y, at: interpolate.CubicHermiteSpline(x, y, y**2)(at), edges=TABLES
    ),
    Case(
        "interpolate.RegularGridInterpolator",
        lambda x, y, at: [
            interpolate.RegularGridInterpolator((x, -x), y, method, False, fill)(at * [1, -1])
            for method, fill in (("linear", None), ("nearest", 0.0))
        ],
        rising(2),
        normal(2, 2),
        uniform(0.5, 2, 2, 2),
        edges=[([0, 1], np.eye(2), [[0.5, 0.5], [1, 1], [2, 0], [nan, 0]]), ([1, 1], np.eye(2), [1, 1])],
    ),
    table_case("interpn", lambda x, y, at: interpolate.interpn((x,), y, at), 4, 2, edges=TABLES),
    # These were made by SciPy, before any transform.
    Case(
        "interpolate.interp1d",
        lambda at: (LINE(2 * at), MONOTONE(at), GRID((at, 1.5))),
        uniform(0, 5, 3),
        edges=[([0.0, 5.0],), ([6.0],)],
    ),
]

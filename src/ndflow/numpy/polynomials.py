"""Polynomials as vectors of coefficients, highest power first.

NumPy drops leading zeros from some results. In a batch or a loop, shapes must agree, so they
are those that numbers in general give.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64, is_inexact
from ndflow.core.errors import NotComposable, warn_user
from ndflow.numpy.arguments import ArrayLike, flattened
from ndflow.numpy.convolution import convolve
from ndflow.numpy.products import strongly_promoted
from ndflow.numpy.registry import function_for, implements
from ndflow.numpy.value_tests import all_hold, is_real
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, copy, full, iota
from ndflow.primitives.elementary import sqrt
from ndflow.primitives.joining import concatenate, stacked
from ndflow.primitives.matrices import as_column, depth_below_diagonal, over_rows, real
from ndflow.primitives.pointwise import conjugated
from ndflow.primitives.views import expanded, swapped


def _plain(p: ArrayLike) -> Array:
    if isinstance(p, np.poly1d):
        raise NotComposable("a poly1d gives a poly1d")
    return as_array(p)


def _coefficients(p: ArrayLike) -> Array:
    p = _plain(p)
    return p if p.ndim else flattened(p)


def _joined(*parts: Array) -> Array:
    return concatenate(*strongly_promoted(*parts), axis=0)


def _zeros(count: int, like: Array) -> Array:
    return full((count,), like.dtype, 0)


def _stripped(p: Array, tolerance: float = 0, keep: int = 1) -> Array:
    """Without its leading zeros, but with at least `keep` coefficients."""
    while len(p) > keep and all_hold(abs(p[0]) <= tolerance if tolerance else p[0] == 0, if_unknown=False):
        p = p[1:]
    return p


def _falling(count: int) -> Array:
    return count - iota(size=max(count, 0))


@implements(np.polyval, promotes=("p", "x"))
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """The polynomial's value at each `x`, by Horner's rule."""
    p, x = as_array(p), _plain(x)
    value = full(x.shape, x.dtype, 0)
    for coefficient in p:
        value = value * x + coefficient
    return value


def _termwise(combine: Callable[[Array, Array], Array], a: ArrayLike, b: ArrayLike) -> Array:
    pair = _coefficients(a), _coefficients(b)
    size = max(map(len, pair))
    return combine(*[p if len(p) == size else _joined(_zeros(size - len(p), p), p) for p in pair])


@implements(np.polyadd, promotes=("a1", "a2"))
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    return _termwise(operator.add, a1, a2)


@implements(np.polysub, promotes=("a1", "a2"))
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    return _termwise(operator.sub, a1, a2)


@implements(np.polymul, promotes=("a1", "a2"))
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The product of two polynomials."""
    a1, a2 = [_stripped(p) if len(p) else _zeros(1, p) for p in map(_coefficients, (a1, a2))]
    return convolve(a1, a2)


@implements(np.polydiv, promotes=("u", "v"))
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Array, Array]:
    """The quotient and the remainder of long division."""
    u, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    remainder, scale = convert(u, (u[0] + v[0]).dtype), 1.0 / v[0]
    quotient = _zeros(max(len(u) - len(v) + 1, 1), remainder)
    for place in range(len(u) - len(v) + 1):
        quotient[place] = term = scale * remainder[place]
        remainder[place : place + len(v)] -= term * v
    # The terms that the division cancelled go in every row of a batch, as they do for nearly all numbers.
    while len(remainder) >= max(len(v), 2) and all_hold(abs(remainder[0]) <= 1e-8, if_unknown=True):
        remainder = remainder[1:]
    return quotient, _stripped(remainder, 1e-8)


def _count(m: Any, name: str) -> int:
    if int(m) < 0:
        raise ValueError(f"{name} needs an order that is not negative, not {m}")
    return int(m)


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`-th derivative of a polynomial."""
    p = _plain(p)
    for _ in range(_count(m, "polyder")):
        p = p[:-1] * _falling(len(p) - 1)
    return p


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> Array:
    """The `m`-th antiderivative of a polynomial, with the constants of integration `k`."""
    p, m = _plain(p), _count(m, "polyint")
    k = full((m,), FLOAT64, 0) if k is None else _coefficients(k)
    if len(k) == 1 and m > 1:
        k = k * full((m,), FLOAT64, 1)
    if len(k) < m:
        raise ValueError(f"polyint needs one constant or at least {m}, not {len(k)}")
    for step in range(m):
        p = _joined(p / _falling(len(p)), k[step : step + 1])
    return p


@implements(np.poly)
def poly(seq_of_zeros: ArrayLike) -> Any:
    """The monic polynomial with these roots, or the characteristic polynomial of a matrix."""
    zeros = _coefficients(seq_of_zeros)
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        comes_from_reals = zeros.dtype.kind != "c"
        zeros = function_for(np.linalg.eigvals)(zeros)
    elif zeros.ndim == 1:
        comes_from_reals = False
        zeros = convert(zeros, np.dtype(np.mintypecode(zeros.dtype.char)))
    else:
        raise ValueError(f"poly needs a vector or a square matrix that is not empty, not shape {zeros.shape}")
    if not len(zeros):
        return 1.0
    p = full((1,), zeros.dtype, 1)
    for place in range(len(zeros)):
        p = _joined(p, _zeros(1, p)) - _joined(_zeros(1, p), zeros[place] * p)
    if p.dtype.kind == "c" and (comes_from_reals or _is_closed_under_conjugation(zeros)):
        return copy(real(p))
    return p


def _is_closed_under_conjugation(zeros: Array) -> bool:
    same, mirrored = (over_rows(convert(as_column(zeros) == z, FLOAT64)) for z in (zeros, conjugated(zeros)))
    return all_hold((same == mirrored) & (same > 0), if_unknown=False)


@implements(np.roots)
def roots(p: ArrayLike) -> Array:
    """The roots of a polynomial, as the eigenvalues of its companion matrix."""
    p = _coefficients(as_array(p))
    if p.ndim != 1:
        raise ValueError(f"roots needs a vector of coefficients, not shape {p.shape}")
    p = _stripped(p if is_inexact(p.dtype) else convert(p, FLOAT64), keep=0)
    core = _stripped(p[::-1])[::-1]
    degree = len(core) - 1
    if degree < 1:
        return full((len(p) - len(core),), FLOAT64, 0)
    below = convert(depth_below_diagonal(degree - 1, degree) == 0, p.dtype)
    found = function_for(np.linalg.eigvals)(_joined(expanded(-core[1:] / core[0], (0,)), below))
    if found.dtype.kind == "c" and p.dtype.kind != "c" and is_real(found):
        found = real(found)
    return _joined(found, _zeros(len(p) - len(core), found))


def _weighted_system(x: Array, y: Array, terms: int, w: ArrayLike) -> tuple[Array, Array]:
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(
            f"polyfit needs a vector x and a row of y for each x, not shapes {x.shape}, {y.shape}"
        )
    powers = [full(x.shape, np.promote_types(x.dtype, int), 1)]
    while len(powers) < terms:
        powers.append(powers[-1] * x)
    design = stacked(powers[::-1], 1)
    if w is None:
        return design, y
    w = as_array(w) + 0.0
    if w.shape != x.shape:
        raise TypeError(f"polyfit needs one weight for each x, not shape {w.shape}")
    return design * as_column(w), convert(y * (w if y.ndim == 1 else as_column(w)), y.dtype)


@implements(np.polyfit, promotes=("x", "y", "w"))
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits the points best, by least squares."""
    x, y, terms = as_array(x) + 0.0, as_array(y) + 0.0, _count(deg, "polyfit") + 1
    design, y = _weighted_system(x, y, terms, w)
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    # Columns of equal length make the problem much better conditioned.
    lengths = sqrt(over_rows(design * design))
    design = design / lengths
    p, residuals, rank, s = function_for(np.linalg.lstsq)(design, y, rcond)
    p = p / (lengths[0] if y.ndim == 1 else swapped(lengths))
    if full:
        return p, residuals, rank, s, rcond
    if not all_hold(rank == terms, if_unknown=True):
        warn_user("the points do not determine a polynomial of this degree well", np.exceptions.RankWarning)
    if not cov:
        return p
    covariance = function_for(np.linalg.inv)(swapped(design) @ design) / (swapped(lengths) * lengths)
    covariance = covariance if y.ndim == 1 else as_column(covariance)
    if cov == "unscaled":
        return p, covariance
    if len(x) <= terms:
        raise ValueError("polyfit needs more points than coefficients to scale their covariance")
    return p, covariance * (residuals / (len(x) - terms))

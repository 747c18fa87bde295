"""`scipy.spatial.distance`. Where two points coincide, the gradient of their distance is zero."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import distance

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.numpy.arguments import ArrayLike
from ndflow.numpy.reductions import scalar_if_single
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import stop_gradient
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import swapped
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import require, rule
from ndflow.scipy.routines import Linear, Routine

#: Up to this many coordinates a distance is written out, and so fuses with what is made of it.
_FEW = 4
#: The metrics that are norms of a difference, by the norm's order.
_ORDERS = {"euclidean": 2, "sqeuclidean": 2, "cityblock": 1, "chebyshev": math.inf, "minkowski": 2}


def _square(x: Any) -> Any:
    """`squareform` of a stack of vectors."""
    size = (1 + math.isqrt(1 + 8 * x.shape[-1])) // 2

    def apply(x: Any) -> Any:
        rows = [distance.squareform(x[at], "tomatrix") for at in np.ndindex(x.shape[:-1])]
        return rows[0] if x.ndim == 1 else np.array(rows, x.dtype).reshape(*x.shape[:-1], size, size)

    spec = Spec((size, size), x.dtype)
    return Linear("spatial.distance.squareform", 1, spec, apply, lambda g: _condensed(g + swapped(g)))(x)[0]


def _condensed(x: Any) -> Any:
    """The other way, which reads the upper triangles."""
    size = x.shape[-1]

    def apply(x: Any) -> Any:
        rows = [distance.squareform(x[at], "tovector", checks=False) for at in np.ndindex(x.shape[:-2])]
        return rows[0] if x.ndim == 2 else np.array(rows, x.dtype).reshape(*x.shape[:-2], *spec.shape)

    spec = Spec((size * (size - 1) // 2,), x.dtype)
    return Linear("spatial.distance.squareform", 2, spec, apply, lambda g: xp.triu(_square(g)))(x)[0]


@rule(distance.squareform)
def squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Array:
    x = as_array(X)
    require(x.ndim in (1, 2) and x.size and force in ("no", "tomatrix" if x.ndim == 1 else "tovector"))
    if x.ndim == 1:
        require(math.isqrt(1 + 8 * x.size) ** 2 == 1 + 8 * x.size)
        return _square(x)
    require(x.shape[0] == x.shape[1] > 1)
    if checks:
        ensure(x == x.T, error=ValueError, message="a matrix of distances must be symmetric")
        ensure(
            xp.diagonal(x) == 0, error=ValueError, message="a matrix of distances must have a zero diagonal"
        )
    return _condensed(x)


def _root(total: Any, order: Any) -> Any:
    is_zero = total == 0
    safe = where(is_zero, 1, total)
    return where(is_zero, 0, xp.sqrt(safe) if type(order) is int and order == 2 else safe ** (1 / order))


def _length(difference: Any, order: Any) -> Any:
    if order == math.inf:
        return xp.max(abs(difference), -1)
    return xp.sum(abs(difference), -1) if order == 1 else _root(xp.sum(abs(difference) ** order, -1), order)


class _Distances(Routine):
    """SciPy's `cdist` of two sets of points, or its `pdist` of one."""

    def __init__(self, count: int, metric: str, order: Any) -> None:
        super().__init__(f"spatial.distance.{'pc'[count - 1]}dist")
        self.ranks, self.metric, self.order = (2,) * count, metric, order
        options = {"p": order} if metric == "minkowski" else {}
        self._original = functools.partial(
            (distance.pdist, distance.cdist)[count - 1], metric=metric, **options
        )

    def run(self, *data: Any) -> Sequence[Any]:
        return (self._original(*data),)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        sizes = tuple(each.shape[0] for each in operands)
        return (Spec(sizes if len(sizes) == 2 else (math.comb(sizes[0], 2),), operands[0].dtype),)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        (g,), (found,), a, b = g, out, operands[0], operands[-1]
        if len(operands) == 1:
            return [self._pulled(_square(g), _square(found), a, a)]
        return [
            self._pulled(g, found, a, b) if wanted[0] else None,
            self._pulled(swapped(g), swapped(found), b, a) if wanted[1] else None,
        ]

    def _pulled(self, g: Any, found: Any, a: Any, b: Any) -> Array:
        """The gradient of the points in `a`."""
        divisor, is_zero = where(found == 0, 1, found), found == 0
        if self.order == 2:
            g = 2 * g if self.metric == "sqeuclidean" else where(is_zero, 0, g / divisor)
            # Far from the origin the two products would cancel.
            centre = stop_gradient(b[..., :1, :])
            return xp.sum(g, -1, keepdims=True) * (a - centre) - g @ (b - centre)
        difference = a[..., None, :] - b[..., None, :, :]
        if self.order == math.inf:
            shares = abs(difference) == found[..., None]
            shares = shares / xp.sum(shares, -1, keepdims=True)
        else:
            ratio = where(difference == 0, 1, abs(difference) / divisor[..., None])
            shares = 1 if self.order == 1 else ratio ** (self.order - 1)
        return xp.sum(g[..., None] * xp.sign(difference) * shares, -2)


def _directions(x: Any, metric: str) -> Any:
    x = x - xp.mean(x, -1, keepdims=True) if metric == "correlation" else x
    return x / xp.sqrt(xp.sum(x * x, -1, keepdims=True))


def _between(points: list[Any], metric: Any, p: Any) -> Array:
    require(all(x.ndim == 2 and x.size and x.shape[1] == points[0].shape[1] for x in points))
    require(isinstance(metric, str) and (p is None or (metric == "minkowski" and p > 0)))
    a, b = points[0], points[-1]
    require(len(points) == 2 or len(a) > 1)
    if metric in ("cosine", "correlation"):
        table = 1 - xp.clip(_directions(a, metric) @ _directions(b, metric).T, -1, 1)
        return table if len(points) == 2 else _condensed(table)
    require(metric in _ORDERS)
    order = _ORDERS[metric] if p is None else float(p)
    if order != 2 or len(points) == 1 or a.shape[1] > _FEW:
        return _Distances(len(points), metric, order)(*points)[0]
    squares = functools.reduce(
        operator.add, [xp.square(u[:, None] - v) for u, v in zip(a.T, b.T, strict=True)]
    )
    return squares if metric == "sqeuclidean" else _root(squares, 2)


@rule(distance.cdist)
def cdist(XA: ArrayLike, XB: ArrayLike, metric: Any = "euclidean", *, p: Any = None) -> Array:
    return _between([doubles(XA), doubles(XB)], metric, p)


@rule(distance.pdist)
def pdist(X: ArrayLike, metric: Any = "euclidean", *, p: Any = None) -> Array:
    return _between([doubles(X)], metric, p)


def _of_two_points(metric: str, /, u: ArrayLike, v: ArrayLike) -> Array:
    u, v = as_array(u), as_array(v)
    require(u.dtype == v.dtype == float and u.ndim == 1 and u.size and u.shape == v.shape)
    if metric in ("cosine", "correlation"):
        return xp.clip(1 - _directions(u, metric) @ _directions(v, metric), 0, 2)
    if metric == "sqeuclidean":
        return xp.sum(xp.square(u - v))
    return scalar_if_single(_length(u - v, _ORDERS[metric]))


for _metric in (*_ORDERS, "cosine", "correlation"):
    rule(getattr(distance, _metric))(functools.partial(_of_two_points, _metric))

"""`stats.gaussian_kde`: its density, as a function of the points, the data, the weights and the bandwidth."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from scipy import stats

import ndflow.numpy as xp
from ndflow.core.array import Array
from ndflow.numpy.arguments import ArrayLike
from ndflow.scipy.linalg.triangular import solved
from ndflow.scipy.objects import Facade, present
from ndflow.scipy.operands import doubles
from ndflow.scipy.registry import adapters, require, rule
from ndflow.scipy.special import logsumexp


def _estimate(make: Callable[[], Any], state: Callable[[], Any], **members: Any) -> Facade:
    """`state` gives the data in columns, their weights, and the lower factor of a kernel's covariance."""

    def logpdf(x: ArrayLike) -> Array:
        data, weights, factor = map(doubles, state())
        points, rank = xp.atleast_2d(doubles(x)), len(data)
        points = points.T if points.shape == (1, rank) else points
        if points.ndim != 2 or len(points) != rank:
            raise ValueError(f"points of shape {points.shape} do not fit data in {rank} dimensions")
        centres, places = solved(factor, data, lower=True), solved(factor, points, lower=True)
        distances = sum(xp.square(places[axis, :, None] - centres[axis]) for axis in range(rank))
        volume = xp.sum(xp.log(xp.diagonal(factor))) + rank / 2 * math.log(math.tau)
        return logsumexp(xp.log(weights) - 0.5 * distances, 1) - volume

    def evaluate(points: ArrayLike) -> Array:
        return xp.exp(logpdf(points))

    def set_bandwidth(bw_method: Any = None) -> None:
        facade._original()
        facade._retire()
        facade.set_bandwidth(bw_method)

    methods = {"logpdf": logpdf, "pdf": lambda x: evaluate(x), "evaluate": evaluate, "__call__": evaluate}
    facade = Facade(stats.gaussian_kde, make, **methods, set_bandwidth=set_bandwidth, **members)
    return facade


@rule(stats.gaussian_kde)
def gaussian_kde(dataset: ArrayLike, bw_method: Any = None, weights: ArrayLike = None) -> Facade:
    data = xp.atleast_2d(doubles(dataset))
    require(data.ndim == 2 and len(data) < data.shape[1] and not callable(bw_method))
    rank, count = data.shape
    shares = xp.ones(count) if weights is None else doubles(weights)
    require(shares.shape == (count,))
    shares = shares / xp.sum(shares)
    effective = 1 / xp.sum(shares * shares)
    if bw_method is None or isinstance(bw_method, str):
        require(bw_method in (None, "scott", "silverman"))
        width = (effective * ((rank + 2) / 4 if bw_method == "silverman" else 1)) ** (-1 / (rank + 4))
    else:
        width = doubles(bw_method)
        require(not width.ndim)
    offsets = data - (data @ shares)[:, None]
    spread = (offsets * shares) @ offsets.T / (1 - 1 / effective)
    state = (data, shares, xp.linalg.cholesky(spread) * width)
    known = {"dataset": data, "weights": shares, "d": rank, "n": count, "neff": effective, "factor": width}
    return _estimate(
        functools.partial(stats.gaussian_kde, dataset, bw_method, weights),
        lambda: state,
        covariance=spread * width**2,
        **known,
    )


adapters[stats.gaussian_kde] = lambda real: _estimate(
    lambda: real, lambda: present("stats.gaussian_kde", lambda: (real.dataset, real.weights, real.cho_cov))
)

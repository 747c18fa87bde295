"""Covariances and correlations of variables."""

from __future__ import annotations

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import FLOAT64
from ndflow.core.errors import warn_user
from ndflow.core.sizes import is_known, larger
from ndflow.numpy.arguments import ArrayLike, DTypeLike, cast_to
from ndflow.numpy.clipping import clip
from ndflow.numpy.moments import average
from ndflow.numpy.registry import implements
from ndflow.numpy.rounding import complex_from
from ndflow.numpy.ufunc_methods import reduce
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import convert, full
from ndflow.primitives.elementary import maximum, sqrt
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import conjugated
from ndflow.primitives.products import matmul
from ndflow.primitives.views import expanded, index, part, restride, swapped


def _variables(values: Array, by_row: bool) -> Array:
    """A matrix with one variable in each row."""
    if values.ndim > 2:
        raise ValueError(f"observations have at most two axes, not shape {values.shape}")
    if values.ndim < 2:
        return expanded(values, range(2 - values.ndim))
    return values if by_row else swapped(values)


def _observation_weights(values: ArrayLike, count: int, name: str) -> Array:
    weights = as_array(values, FLOAT64)
    if weights.shape != (count,):
        raise RuntimeError(
            f"{name} needs one weight for each of {count} observations, not shape {weights.shape}"
        )
    ensure(~(weights < 0), error=ValueError, message=f"{name} cannot be negative")
    return weights


@implements(np.cov, promotes=("m", "y"))
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: DTypeLike = None,
) -> Array:
    """The covariance of each pair of variables, which are the rows unless `rowvar` is false."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be a whole number")
    groups = [_variables(as_array(m), rowvar)]
    if groups[0].shape[0] == 0:
        return full((0, 0), FLOAT64, 0)
    if y is not None:
        others = as_array(y)
        groups.append(_variables(others, rowvar or others.shape[:1] == (1,)))
    dtype = np.result_type(*[group.dtype for group in groups], FLOAT64) if dtype is None else np.dtype(dtype)
    groups = [cast_to(group, dtype) for group in groups]
    x = groups[0] if y is None else concatenate(*groups, axis=0)
    ddof = int(not bias) if ddof is None else ddof

    count, weights = x.shape[1], None
    if fweights is not None:
        weights = _observation_weights(fweights, count, "fweights")
        ensure(weights == np.rint(weights), error=TypeError, message="fweights must be whole numbers")
    if aweights is not None:
        aweights = _observation_weights(aweights, count, "aweights")
        weights = aweights if weights is None else weights * aweights
    deviations = convert(x - average(x, 1, weights, keepdims=True), dtype)
    if weights is None:
        if is_known([count]) and count <= ddof:
            warn_user("Degrees of freedom <= 0 for slice", RuntimeWarning)
        freedom, weighted = as_array(larger(count - ddof, 0)), deviations
    else:
        total = reduce(np.add, weights)
        lost = ddof if aweights is None else ddof * reduce(np.add, weights * aweights) / total
        freedom, weighted = maximum(total - lost, 0), deviations * weights
    products = matmul(convert(deviations, weighted.dtype), swapped(conjugated(weighted)))
    result = convert(products * (1 / freedom), products.dtype)
    return index(result, key=(0, 0, ...)) if result.shape[0] == 1 else result


@implements(np.corrcoef, promotes=("x", "y"))
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Array:
    """Pearson's correlation of each pair of variables."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    variances = restride(covariance, shape=covariance.shape[:1], moves=((1, 1),), writeable=True)
    is_complex = covariance.dtype.kind == "c"
    spread = sqrt(part(variances, imaginary=False) if is_complex else variances)
    ratios = covariance / expanded(spread, (1,)) / spread
    if is_complex:
        return complex_from(*[clip(part(ratios, imaginary=which), -1, 1) for which in (False, True)])
    return clip(ratios, -1, 1)

"""Finding and replacing infinities, NaNs and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL
from ndflow.numpy import reductions
from ndflow.numpy.arguments import ArrayLike, deliver
from ndflow.numpy.creation import asanyarray
from ndflow.numpy.reductions import scalar_if_single
from ndflow.numpy.registry import implements
from ndflow.numpy.rounding import complex_from
from ndflow.primitives import creation
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import full
from ndflow.primitives.elementary import isnan
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import part
from ndflow.primitives.writing import write


def _is_infinity(x: ArrayLike, infinity: float, out: Any) -> Array:
    values = as_array(x)
    if values.dtype.kind == "c":
        raise TypeError("a complex infinity has no sign")
    return deliver(values == infinity, out, stretch=True)


@implements(np.isposinf)
def isposinf(x: ArrayLike, out: Any = None) -> Array:
    """Where the elements are plus infinity."""
    return _is_infinity(x, np.inf, out)


@implements(np.isneginf)
def isneginf(x: ArrayLike, out: Any = None) -> Array:
    """Where the elements are minus infinity."""
    return _is_infinity(x, -np.inf, out)


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Array:
    """Where the imaginary part is not zero."""
    values = as_array(x)
    if values.dtype.kind == "c":
        return part(values, imaginary=True) != 0
    return scalar_if_single(full(values.shape, BOOL, False))


@implements(np.isreal)
def isreal(x: ArrayLike) -> Array:
    """Where the imaginary part is zero."""
    return ~iscomplex(x)


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    """The real parts if every imaginary part is below `tol` (in epsilons, if above 1); else the array."""
    x = as_array(a)
    x = creation.copy(x) if x._is_scalar else x
    if x.dtype.kind != "c":
        return x
    limit = np.finfo(x.dtype).eps * tol if tol > 1 else tol
    # The dtype of the result depends on the data, so this has to be a branch.
    return part(x, imaginary=False) if reductions.all(abs(part(x, imaginary=True)) < limit) else x


def _made_finite(x: Array, nan: Any, posinf: Any, neginf: Any) -> Array:
    if x.dtype.kind == "c":
        parts = [part(x, imaginary=which) for which in (False, True)]
        return complex_from(*[_made_finite(each, nan, posinf, neginf) for each in parts])
    limits = np.finfo(x.dtype)
    result = where(isnan(x), as_array(nan, x.dtype), x)
    result = where(x == np.inf, as_array(limits.max if posinf is None else posinf, x.dtype), result)
    return where(x == -np.inf, as_array(limits.min if neginf is None else neginf, x.dtype), result)


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike, copy: bool | None = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    """With numbers in place of NaN and the infinities: by default zero, and the dtype's extremes."""
    values = as_array(x) if copy else asanyarray(x, copy=copy)
    if copy:
        is_float = values.dtype.kind in "fc"
        return scalar_if_single(
            _made_finite(values, nan, posinf, neginf) if is_float else creation.copy(values)
        )
    if values.dtype.kind in "fc":
        write(values, _made_finite(values, nan, posinf, neginf), combine=None)
    return scalar_if_single(values)

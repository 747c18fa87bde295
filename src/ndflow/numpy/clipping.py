"""`clip`, with both of its spellings of the bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy.arguments import NO_VALUE, ArrayLike
from ndflow.numpy.registry import implements
from ndflow.primitives.conversion import as_array, promoted


@implements(np.clip, promotes=("a", "a_min", "a_max", "min", "max"))
def clip(
    a: ArrayLike,
    a_min: ArrayLike = NO_VALUE,
    a_max: ArrayLike = NO_VALUE,
    out: Any = None,
    *,
    min: ArrayLike = NO_VALUE,
    max: ArrayLike = NO_VALUE,
    **kwargs: Any,
) -> Array:
    """Each element moved into the interval. None leaves a side open, and the upper bound wins."""
    if a_min is NO_VALUE and a_max is NO_VALUE:
        a_min, a_max = (None if bound is NO_VALUE else bound for bound in (min, max))
    elif a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError("clip takes both of a_min and a_max, or neither")
    elif min is not NO_VALUE or max is not NO_VALUE:
        raise ValueError("clip takes its bounds as a_min and a_max, or as min and max, not as both")
    x: Any = as_array(a)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        a_min = None if type(a_min) is int and a_min <= limits.min else a_min
        a_max = None if type(a_max) is int and a_max >= limits.max else a_max
    if out is not None:
        kwargs["out"] = out
    if a_max is None:
        return np.positive(x, **kwargs) if a_min is None else np.maximum(x, a_min, **kwargs)
    if a_min is not None:
        x, a_min, a_max = promoted(x, a_min, a_max)
        x = np.maximum(x, a_min)
    return np.minimum(x, a_max, **kwargs)

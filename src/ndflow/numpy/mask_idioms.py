"""The functions that take `x[mask]` without gathering it: pointwise ones, and reductions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.numpy import reductions
from ndflow.numpy.deferred_masks import Selection, lanewise, rules, selected
from ndflow.numpy.registry import function_for
from ndflow.numpy.ufunc_methods import reduced_axes
from ndflow.primitives.checks import ensure
from ndflow.primitives.views import index

_PLAIN_OPTIONS = {"axis", "dtype", "keepdims", "ddof", "correction"}
#: For each extreme, whether it looks for the largest.
_EXTREMES = {np.max: True, np.min: False, np.nanmax: True, np.nanmin: False}


def _pointwise(original: Any, counts: range) -> Callable[..., Any]:
    """`counts` holds how many positional arguments a call may have; any more would name an `out`."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) not in counts:
            return NotImplemented
        return lanewise(function_for(original), args)

    return rule


def _never_chosen(original: Any, lanes: Array) -> Any:
    """A value that an extreme prefers to no other."""
    wants_largest = _EXTREMES[original]
    if lanes.dtype.kind in "iu":
        return np.iinfo(lanes.dtype).min if wants_largest else np.iinfo(lanes.dtype).max
    if lanes.dtype.kind == "b":
        return not wants_largest
    if original in (np.nanmax, np.nanmin):
        return np.nan
    infinity = -np.inf if wants_largest else np.inf
    return complex(infinity, infinity) if lanes.dtype.kind == "c" else infinity


def _reduction(original: Any) -> Callable[..., Any]:
    def rule(selection: Any, *args: Any, **kwargs: Any) -> Any:
        function = function_for(original)
        _, *given = inspect.signature(function).bind(selection, *args, **kwargs).arguments.items()
        options = dict(given)
        if type(selection) is not Selection or selection._step.failure or options.keys() - _PLAIN_OPTIONS:
            return NotImplemented
        lanes, mask, _ = selection._step
        extra, axes = mask.values.ndim - 1, reduced_axes(options.get("axis"), selection.ndim)
        options["axis"] = tuple([axis + extra for axis in axes])
        if 0 not in axes:
            with np.errstate(all="ignore"):
                return selected(function(lanes, **options), mask)
        options.update(axis=(*range(extra), *options["axis"]), where=mask.over(lanes))
        if original in _EXTREMES:
            if not lanes.size:
                return NotImplemented
            message = f"the {original.__name__} of no elements is undefined, and the mask selects none"
            ensure(reductions.any(mask.values), error=ValueError, message=message)
            options["initial"] = _never_chosen(original, lanes)
        with np.errstate(over="ignore", invalid="ignore"):
            result = function(lanes, **options)
        return index(result, key=(*(0,) * extra, ...)) if extra and result.ndim == lanes.ndim else result

    return rule


for _original in (
    *(np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_EXTREMES),
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd),
):
    rules[_original] = _reduction(_original)
for _original in (np.round, np.sinc, np.angle, np.nan_to_num, np.fix, np.isposinf, np.isneginf):
    rules[_original] = _pointwise(_original, range(1, 2))
rules[np.where] = _pointwise(np.where, range(3, 4))
rules[np.clip] = _pointwise(np.clip, range(3, 4))
rules[np.isclose] = _pointwise(np.isclose, range(2, 5))

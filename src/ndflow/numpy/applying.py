"""Python functions applied to each element or each line of an array, one call at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.errors import NotComposable
from ndflow.numpy.arguments import ArrayLike, DTypeLike, axis_of, shape_of
from ndflow.numpy.creation import array, numeric_dtype
from ndflow.numpy.host_calls import call_on_host
from ndflow.numpy.rearranging import expand_dims, moveaxis
from ndflow.numpy.registry import implements, stand_in
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import empty
from ndflow.primitives.pointwise import broadcast_shape
from ndflow.primitives.views import moved, stretched


@implements(np.apply_along_axis, forward=False)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """A function of each line along an axis. The axes of its results take that axis's place."""
    x = as_array(arr)
    axis = axis_of(axis, x.ndim)
    lines = moved(x, axis, x.ndim - 1)
    outer, results = lines.shape[:-1], None
    for place in np.ndindex(outer):
        result = as_array(func1d(lines[(*place, ...)], *args, **kwargs))
        if results is None:
            results = empty((*outer, *result.shape), result.dtype)
        results[(*place, ...)] = result
    if results is None:
        raise ValueError(f"an array of shape {x.shape} has no line along axis {axis} to apply a function to")
    count = results.ndim - len(outer)
    return moveaxis(results, range(len(outer), results.ndim), range(axis, axis + count))


@implements(np.apply_over_axes, forward=False)
def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> Array:
    """A reduction `func(array, axis)` over one axis after another, each of which is kept."""
    x = as_array(a)
    for axis in [axis_of(each, x.ndim) for each in shape_of(axes)]:
        result = as_array(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"the function made {result.ndim} axes out of {x.ndim}")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


@implements(np.fromiter, forward=False)
def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1, *, like: Any = None) -> Array:
    """A vector of the items that an iterable yields, or of the first `count`."""
    dtype = numeric_dtype(dtype)
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    vector = array(items, dtype)
    if vector.ndim != 1 or len(items) < count:
        raise ValueError(f"the items make an array of shape {vector.shape}, not the vector asked for")
    return vector


def _core_names(arguments: str) -> list[list[str]]:
    return [re.findall(r"\w+", names) for names in re.findall(r"\(([^)]*)\)", arguments)]


class vectorize(np.vectorize):
    """A Python function called on each element, or on each core subarray that a `signature` describes.

    Under a transform its arguments are ndflow's scalars, so that it differentiates. `ndflow.vmap` is faster.
    """

    __module__ = "ndflow.numpy"  # type: ignore[assignment]
    excluded: Any
    otypes: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not callable(self.pyfunc):  # it was made with options only, to decorate a function
            return super().__call__(*args, **kwargs)
        if scopes.interpreter.get() is not None:
            try:
                return self._composed(dict(enumerate(args)) | kwargs, len(args))
            except NotComposable:
                pass
        return call_on_host(super().__call__, args, kwargs)

    def _composed(self, arguments: dict[Any, Any], positional: int) -> Any:
        arrays = {key: as_array(value) for key, value in arguments.items() if key not in self.excluded}
        cores = _core_names(self.signature.split("->")[0]) if self.signature else [[]] * len(arrays)
        if len(cores) != len(arrays):
            raise TypeError(f"the signature {self.signature} does not take {len(arrays)} arguments")
        sizes: dict[str, int] = {}
        splits = {key: x.ndim - len(core) for (key, x), core in zip(arrays.items(), cores, strict=True)}
        for (key, x), core in zip(arrays.items(), cores, strict=True):
            named = zip(core, x.shape[splits[key] :], strict=False)
            if splits[key] < 0 or any(sizes.setdefault(name, size) != size for name, size in named):
                raise ValueError(f"shape {x.shape} does not fit the signature {self.signature}")
        outer = broadcast_shape(*[x.shape[: splits[key]] for key, x in arrays.items()])
        if 0 in outer:
            raise NotComposable("with no call to make, NumPy knows the results")
        arrays = {key: stretched(x, outer + x.shape[splits[key] :]) for key, x in arrays.items()}
        outputs: list[Array] = []
        for place in np.ndindex(outer):
            given = arguments | {key: x[place] for key, x in arrays.items()}
            returned = self.pyfunc(*[given.pop(position) for position in range(positional)], **given)
            results = [as_array(each) for each in (returned if isinstance(returned, tuple) else (returned,))]
            dtypes = self.otypes or [result.dtype for result in results]
            outputs = outputs or [
                empty(outer + result.shape, numeric_dtype(dtype))
                for result, dtype in zip(results, dtypes, strict=True)
            ]
            for output, result in zip(outputs, results, strict=True):
                output[(*place, ...)] = result
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


stand_in(np.vectorize, vectorize)

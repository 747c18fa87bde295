"""The arguments that many functions share: `axis`, `shape`, `order` and `out`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ndflow.core.array import Array, Shape
from ndflow.core.dtypes import DType, kind
from ndflow.core.layout import Order, fortran_order
from ndflow.core.promotion import common_dtype
from ndflow.core.sizes import size_of
from ndflow.primitives.conversion import as_array, foreign_array, typed
from ndflow.primitives.creation import convert, layout_of
from ndflow.primitives.pointwise import where as select
from ndflow.primitives.views import part, reshaped
from ndflow.primitives.writing import write

ArrayLike = Any
DTypeLike = Any
Axes = int | Sequence[int] | None

#: NumPy's default for an argument that was not given.
NO_VALUE: Any = np._NoValue
#: The values of `casting` under which NumPy may refuse to give a Python scalar an array's dtype.
EXACT_CASTINGS = ("no", "equiv")


def drop_omitted(**options: Any) -> dict[str, Any]:
    """The keyword arguments whose value is not `NO_VALUE`."""
    return {name: value for name, value in options.items() if value is not NO_VALUE}


def axis_of(axis: Any, ndim: int) -> int:
    """A non-negative axis, or NumPy's `AxisError`."""
    return normalize_axis_index(operator.index(axis), ndim)


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Non-negative axes in the order given. None means all."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def flattened(x: Array) -> Array:
    """One axis in C order, as a view wherever the strides allow one."""
    return x if x.ndim == 1 else reshaped(x, (x.size,))


def with_axis(a: ArrayLike, axis: Any) -> tuple[Array, int]:
    """The array and a non-negative axis of it. With no axis, or no axes, it is flattened."""
    x = as_array(a)
    return with_own_axis(x if x.ndim else flattened(x), axis)


def with_own_axis(a: ArrayLike, axis: Any) -> tuple[Array, int]:
    """As `with_axis`, but an array with no axes has none to name."""
    x = as_array(a)
    return (flattened(x), 0) if axis is None else (x, axis_of(axis, x.ndim))


def shape_of(shape: Any) -> Shape:
    """A tuple of sizes from one size or a sequence. It may still hold negative ones."""
    shape = _own(shape)
    # `as_list` marks TensorFlow's shapes.
    if isinstance(shape, (tuple, list, range)) or getattr(shape, "ndim", 0) > 0 or hasattr(shape, "as_list"):
        return tuple([size_of(_own(size)) for size in shape])
    return (size_of(shape),)


def _own(size: Any) -> Any:
    """A tensor, such as one from `tf.shape`, as an array. Anything else as it is."""
    array = None if type(size) in (int, tuple) else foreign_array(size)
    return size if array is None else array


def order_for(order: str | None, ndim: int, like: Array | None = None) -> Order:
    """The order of axes that "C", "F", "A" or "K" asks for. The last two follow `like`."""
    letter = "K" if order is None else order.upper() if isinstance(order, str) else order
    if letter not in ("C", "F", "A", "K"):
        error = ValueError if isinstance(order, str) else TypeError
        raise error(f"order is one of 'C', 'F', 'A' and 'K', not {order!r}")
    if like is not None and letter == "K" and like.ndim == ndim:
        return layout_of(like)
    follows = like is not None and letter in "AK" and like._data.flags.fnc
    return fortran_order(ndim) if letter == "F" or follows else None


def cast_to(x: Array, dtype: DType) -> Array:
    """As `convert`, with NumPy's warning when an imaginary part is dropped."""
    if x.dtype.kind == "c" and kind(dtype) in "iuf":
        warnings.warn(
            "casting complex values to real drops their imaginary parts", np.exceptions.ComplexWarning, 2
        )
        x = part(x, imaginary=False)
    return convert(x, dtype)


def wrapped_to(value: Any, dtype: DType) -> Array:
    """As `as_array`, but a Python int that does not fit wraps around, as it does in a cast."""
    return as_array(np.array(value).astype(dtype)[()] if type(value) is int else value, dtype)


def promoted_wrapping(*values: Any) -> list[Array]:
    """As `promoted`, for the functions in which NumPy lets a Python int wrap around."""
    pairs = [typed(value) for value in values]
    dtype = common_dtype(*[typing for _, typing in pairs])
    return [wrapped_to(value, dtype) for value, _ in pairs]


def destination_of(out: Any) -> Array:
    if not isinstance(out, (Array, np.ndarray)) or getattr(out, "_is_scalar", False):
        raise TypeError(f"a result can be written only to an array, not to {type(out).__name__} or a scalar")
    return as_array(out)


def check_cast(source: DType, target: DType, casting: Any, name: str) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"{name}: cannot cast from {source} to {target} by the rule {casting!r}")


def deliver(
    result: Array, out: Any, casting: Any = "same_kind", where: Any = True, stretch: bool = False
) -> Array:
    """Return the result, or write it to `out` and return that. With `stretch` it may be broadcast."""
    if out is None:
        return result
    destination = destination_of(out)
    check_cast(result.dtype, destination.dtype, casting, "out")
    if result.shape != destination.shape and not stretch:
        raise ValueError(f"out has shape {destination.shape}, but the result has shape {result.shape}")
    if result.ndim > destination.ndim:
        raise ValueError(f"out has shape {destination.shape}, which cannot hold shape {result.shape}")
    result = cast_to(result, destination.dtype)
    write(destination, result if where is True else select(where, result, destination), combine=None)
    return destination

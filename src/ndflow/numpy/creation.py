"""Arrays from other objects, and arrays of one value."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import devices, scopes
from ndflow.core.array import Array, Shape
from ndflow.core.dtypes import DType, is_inexact, is_numeric
from ndflow.core.errors import NotComposable
from ndflow.core.layout import Order
from ndflow.numpy.arguments import ArrayLike, DTypeLike, cast_to, check_cast, order_for, shape_of
from ndflow.numpy.registry import implement_variant, implements
from ndflow.primitives import creation
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import cast, element, iota
from ndflow.primitives.views import expanded, index, stretched


def numeric_dtype(dtype: DTypeLike) -> DType:
    """The dtype that an argument names, which has to be one that primitives compute in."""
    resolved = np.dtype(dtype)
    if not is_numeric(resolved):
        raise NotComposable(f"ndflow computes on numbers, not on dtype {resolved}")
    return resolved


def sizes_of(shape: Any) -> Shape:
    sizes = shape_of(shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"an array cannot have the negative size in {sizes}")
    return sizes


def placed(device: Any) -> contextlib.AbstractContextManager[None]:
    """The scope that a `device` argument asks for."""
    return contextlib.nullcontext() if device is None else devices.device(device)


def _fresh_order(order: str | None, ndim: int) -> Order:
    if isinstance(order, str) and order.upper() in ("A", "K"):
        raise ValueError(f"a new array has order 'C' or 'F', not {order!r}")
    return order_for(order, ndim)


def _has_order(x: Array, order: str | None) -> bool:
    letter, flags = (order or "K").upper(), x._data.flags
    return flags.c_contiguous if letter == "C" else flags.f_contiguous if letter == "F" else True


def _converted(
    value: Any, dtype: DTypeLike, order: str | None, copy: bool | None, device: Any = None
) -> Array:
    """An array, never a scalar, that shares the value's memory unless it cannot or `copy` forbids it."""
    if isinstance(copy, str):
        raise ValueError(f"copy is True, False or None, not {copy!r}")
    wanted = None if dtype is None else numeric_dtype(dtype)
    is_built = is_weak(value) or isinstance(value, (list, tuple, range))
    with placed(device):
        x = as_array(value, wanted if is_built else None)
        wanted = x.dtype if wanted is None else wanted
        layout = order_for(order, x.ndim, x)
        fits = not x._is_scalar and x.dtype == wanted and _has_order(x, order)
        fits = fits and (device is None or devices.device_of(x) == devices.find_device(device))
        if copy is not None and not copy and (is_built or not fits):
            raise ValueError("this conversion needs a copy, which copy=False forbids")
        if fits and (is_built or not copy):
            return x
        if x.dtype.kind == "c" and wanted.kind != "c":
            x = cast_to(x, wanted)
        return cast(x, dtype=wanted, order=layout)


@implements(np.array)
def array(
    object: Any,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Array:
    """A new array with the values of an array, a scalar or nested sequences of them."""
    if ndmax:
        raise NotComposable("ndmax makes arrays of objects")
    x = _converted(object, dtype, order, copy)
    return expanded(x, range(ndmin - x.ndim))


@implements(np.asarray)
def asarray(
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Array:
    """The argument as an array, sharing its memory where that is possible."""
    if isinstance(a, np.ndarray):
        a = np.asarray(a)
    return _converted(a, dtype, order, copy, device)


@implements(np.asanyarray)
def asanyarray(
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Array:
    """As `asarray`, but a subclass of NumPy's array stays what it is."""
    return _converted(a, dtype, order, copy, device)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None, *, like: Any = None) -> Array:
    """The argument in C order, with at least one axis."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None, *, like: Any = None) -> Array:
    """The argument in Fortran order, with at least one axis."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: str | None = None) -> Array:
    """As `asarray`, with a `ValueError` for an infinity or a NaN."""
    x = asarray(a, dtype, order)
    if is_inexact(x.dtype):
        ensure(np.isfinite(x), error=ValueError, message="the array holds an infinity or a NaN")
    return x


@implements(np.require)
def require(a: ArrayLike, dtype: DTypeLike = None, requirements: Any = None, *, like: Any = None) -> Array:
    """The argument, or a copy of it that has the flags asked for."""
    names = {"C_CONTIGUOUS": "C", "CONTIGUOUS": "C", "F_CONTIGUOUS": "F", "FORTRAN": "F"}
    names |= {name: name[0] for name in ("ALIGNED", "WRITEABLE", "OWNDATA", "ENSUREARRAY")}
    names |= {letter: letter for letter in names.values()}
    if isinstance(requirements, str) and requirements.upper() in names:
        requirements = [requirements]
    letters = {names[name.upper()] for name in requirements or ()}
    if letters >= {"C", "F"}:
        raise ValueError("an array cannot be required in both C and Fortran order")
    order = "F" if "F" in letters else "C" if "C" in letters else "A"
    x = _converted(a, dtype, order, None)
    return x if all(x._data.flags[letter] for letter in letters - {"E"}) else copy(x, order)


@implements(np.copy)
def copy(a: ArrayLike, order: str | None = "K", subok: bool = False) -> Array:
    """A copy, on the device of the surrounding `ndflow.device` scope if there is one."""
    return _converted(a, None, order, True)


def recast(
    x: Array,
    dtype: DTypeLike,
    order: str | None = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    """`x.astype`, under which a scalar stays one."""
    wanted = numeric_dtype(dtype)
    if casting == "same_value":
        result = recast(x, wanted, order, copy=copy)
        same = (result == x) | ((result != result) & (x != x))
        ensure(same, error=ValueError, message=f"casting from {x.dtype} to {wanted} changes a value")
        return result
    check_cast(x.dtype, wanted, casting, "astype")
    result = _converted(x, wanted, order, True if copy else None)
    return element(result) if x._is_scalar else result


@implements(np.astype)
def astype(x: Array, dtype: DTypeLike, /, *, copy: bool = True, device: Any = None) -> Array:
    """The values in another dtype."""
    if type(x) in (bool, int, float, complex, list, tuple):
        raise TypeError(f"astype takes an array, not a {type(x).__name__}")
    with placed(device):
        return recast(as_array(x), dtype, copy=copy or device is not None)


def _filled(shape: Shape, dtype: DType | None, value: Any, order: Order) -> Array:
    # A Python int that does not fit is an error. Anything else is cast, as an array would be.
    is_real = is_weak(value) and type(value) is not complex
    is_direct = type(value) in (bool, int) or (is_real and dtype is not None and is_inexact(dtype))
    source = as_array(value, dtype if is_direct else None)
    dtype = source.dtype if dtype is None else dtype
    if source._literal and source.dtype == dtype:
        return creation.full(shape, dtype, source._data, order)
    extra = source.ndim - len(shape)
    if extra > 0 and source.shape[:extra] == (1,) * extra:
        source = index(source, key=(*(0,) * extra, ...))
    return cast(stretched(cast_to(source, dtype), shape), dtype=dtype, order=order)


def _new_like(model: ArrayLike, dtype: DTypeLike, value: Any, order: Any, shape: Any, device: Any) -> Array:
    x = as_array(model)
    sizes = x.shape if shape is None else sizes_of(shape)
    dtype = x.dtype if dtype is None else numeric_dtype(dtype)
    layout = order_for(order, len(sizes), x)
    if device is None and scopes.device.get() is None and devices.device_of(x) != devices.HOST:
        device = devices.device_of(x)
    with placed(device):
        return creation.empty(sizes, dtype, layout) if value is None else _filled(sizes, dtype, value, layout)


def _define_constructor(original: Any, value: int | None, doc: str) -> Callable[..., Array]:
    def construct(
        shape: Any, dtype: DTypeLike = None, order: str = "C", *, device: Any = None, like: Any = None
    ) -> Array:
        sizes, dtype = sizes_of(shape), numeric_dtype(dtype)
        layout = _fresh_order(order, len(sizes))
        with placed(device):
            if value is None:
                return creation.empty(sizes, dtype, layout)
            return creation.full(sizes, dtype, value, layout)

    return implement_variant(construct, doc, original)


empty = _define_constructor(np.empty, None, "An array whose contents are undefined until they are written.")
zeros = _define_constructor(np.zeros, 0, "An array of zeros.")
ones = _define_constructor(np.ones, 1, "An array of ones.")


@implements(np.full)
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    """An array of one value, or of an array broadcast to the shape."""
    sizes = sizes_of(shape)
    dtype = None if dtype is None else numeric_dtype(dtype)
    with placed(device):
        return _filled(sizes, dtype, fill_value, _fresh_order(order, len(sizes)))


@implements(np.empty_like)
def empty_like(
    prototype: ArrayLike,
    /,
    dtype: DTypeLike = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """An array of undefined contents, with another's shape, dtype and order."""
    return _new_like(prototype, dtype, None, order, shape, device)


def _define_like(original: Any, value: int, doc: str) -> Callable[..., Array]:
    def construct_like(
        a: ArrayLike,
        dtype: DTypeLike = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Array:
        return _new_like(a, dtype, value, order, shape, device)

    return implement_variant(construct_like, doc, original)


zeros_like = _define_like(np.zeros_like, 0, "Zeros, with another array's shape, dtype and order.")
ones_like = _define_like(np.ones_like, 1, "Ones, with another array's shape, dtype and order.")


@implements(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """One value, with another array's shape, dtype and order."""
    if fill_value is None:
        raise NotComposable("None is no number")
    return _new_like(a, dtype, fill_value, order, shape, device)


def band(compare: Callable[[Array, Array], Array], rows: Any, columns: Any, k: Any) -> Array:
    """The matrix of `compare(row + k, column)`."""
    rows, columns = sizes_of((rows, rows if columns is None else columns))
    return compare(expanded(iota(size=rows), (1,)) + k, iota(size=columns))


@implements(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    """A matrix with ones on its `k`th diagonal."""
    with placed(device):
        return cast(band(operator.eq, N, M, k), dtype=numeric_dtype(dtype), order=_fresh_order(order, 2))


@implements(np.identity)
def identity(n: int, dtype: DTypeLike = None, *, like: Any = None) -> Array:
    """The identity matrix."""
    return eye(n, dtype=dtype)

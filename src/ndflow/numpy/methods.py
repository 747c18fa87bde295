"""The methods of an array. While nothing is recording, C hands each call to NumPy's method of that name."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import devices
from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import is_inexact
from ndflow.core.errors import NotComposable
from ndflow.numpy import creation, rearranging
from ndflow.numpy.arguments import NO_VALUE, ArrayLike, DTypeLike, deliver, destination_of, flattened
from ndflow.numpy.host_calls import call_on_host, with_numpy_dtypes
from ndflow.numpy.registry import function_for
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import element
from ndflow.primitives.views import index, reinterpret
from ndflow.primitives.writing import write
from ndflow.runtime._native import Method

#: The methods that are NumPy's function of the same name, with the array as its first argument.
SAME_AS_FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round"),
    *("searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var"),
)


def python_method[F: Callable[..., Any]](function: F) -> F:
    """Install a function as the array's method of the same name."""
    setattr(Array, function.__name__, function)
    return function


def method[F: Callable[..., Any]](composition: F, forward: Callable[..., Any] | None = None) -> F:
    """Install a composition as the array's method of the same name, behind NumPy's own or `forward`."""
    name = composition.__name__

    def in_numpy(data: Any, *args: Any, **kwargs: Any) -> Any:
        return forward(data, *args, **kwargs) if forward else getattr(data, name)(*args, **kwargs)

    @functools.wraps(composition)
    def composed(*args: Any, **kwargs: Any) -> Any:
        try:
            return composition(*args, **kwargs)
        except NotComposable:
            return call_on_host(in_numpy, args, kwargs)
        except TypeError as error:
            return with_numpy_dtypes(error, composed, args, kwargs)

    in_numpy.__name__, in_numpy.__module__ = name, "numpy.ndarray"
    setattr(Array, name, functools.update_wrapper(Method(forward or name, composed), composition))
    return composition


def _install_function(name: str) -> None:
    function = function_for(getattr(np, name))

    def call(self: Array, *args: Any, **kwargs: Any) -> Any:
        return function._composition(self, *args, **kwargs)

    signature = inspect.signature(function)
    # Only the functions take the array API's name for `ddof`.
    first, *others = [each for each in signature.parameters.values() if each.name != "correction"]
    vars(call)["__signature__"] = signature.replace(parameters=[first.replace(name="self"), *others])
    call.__name__, call.__doc__ = name, f"{function.__doc__}\n\nThis is `ndflow.numpy.{name}` of the array."
    setattr(Array, name, functools.update_wrapper(Method(name, call), call))


def install_functions() -> None:
    """Install the methods that are functions. Their topics must have registered those by now."""
    for name in SAME_AS_FUNCTIONS:
        _install_function(name)


@method
def reshape(self: Array, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    """The elements in another shape, given as one tuple or as separate sizes."""
    if not shape:
        raise TypeError("reshape needs a shape")
    return rearranging.reshape(self, shape[0] if len(shape) == 1 else shape, order=order, copy=copy)


@method
def transpose(self: Array, *axes: Any) -> Array:
    """A view with the axes reversed, or in the order given."""
    return rearranging.transpose(self, axes[0] if len(axes) == 1 else axes or None)


@method
def flatten(self: Array, order: str = "C") -> Array:
    """A copy with one axis."""
    return rearranging.flatten(self, order)


@method
def copy(self: Array, order: str | None = "C") -> Array:
    """A copy."""
    return creation.recast(self, self.dtype, order or "C")


@method
def astype(
    self: Array,
    dtype: DTypeLike,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    """The values in another dtype."""
    return creation.recast(self, dtype, order, casting, subok, copy)


def _view_in_numpy(data: Any, /, *args: Any, **kwargs: Any) -> Any:
    # NumPy would take ndflow's array class for the dtype of objects.
    args = tuple([np.ndarray if each is Array else each for each in args])
    return data.view(*args, **{name: np.ndarray if each is Array else each for name, each in kwargs.items()})


@functools.partial(method, forward=_view_in_numpy)
def view(self: Array, dtype: DTypeLike = ..., type: Any = None) -> Array:
    """Another array over the same memory, maybe read as another dtype."""
    if type is None and inspect.isclass(dtype) and issubclass(dtype, (Array, np.ndarray)):
        dtype, type = ..., dtype
    if type not in (None, Array, np.ndarray):
        raise NotComposable("a subclass of NumPy's array")
    same = dtype is ... or creation.numeric_dtype(dtype) == self.dtype
    result = index(self, key=(...,)) if same else reinterpret(self, dtype=np.dtype(dtype))
    return element(result) if self._is_scalar else result


@method
def clip(self: Array, min: ArrayLike = None, max: ArrayLike = None, out: Any = None, **kwargs: Any) -> Array:
    """The values limited to an interval."""
    return function_for(np.clip)(self, min, max, out, **kwargs)


@method
def compress(self: Array, condition: ArrayLike, axis: int | None = None, out: Any = None) -> Array:
    """The slices along an axis for which a vector of conditions holds."""
    return function_for(np.compress)(condition, self, axis, out)


@method
def put(self: Array, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
    """Write values at positions of the flattened array."""
    function_for(np.put)._composition(self, indices, values, mode)


@method
def conjugate(self: Array, out: Any = None, /) -> Array:
    """The complex conjugate, which of a real array is the array itself."""
    return deliver(ufunc_for(np.conjugate)(self) if self.dtype.kind == "c" else self, out)


@method
def conj(self: Array, out: Any = None, /) -> Array:
    """The same as `conjugate`."""
    return conjugate(self, out)


@method
def fill(self: Array, value: ArrayLike) -> None:
    """Write one value to every element."""
    if as_array(value).ndim:
        raise ValueError("an array is filled with a scalar, not with a sequence")
    if not self._is_scalar:
        self[...] = value


@method
def sort(
    self: Array,
    axis: int = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = NO_VALUE,
) -> None:
    """Sort in place."""
    options = {"stable": stable, "descending": descending}
    ordered = function_for(np.sort)._composition(self, operator.index(axis), kind, order, **options)
    write(destination_of(self), ordered, combine=None)


@method
def partition(
    self: Array,
    kth: Any,
    axis: int = -1,
    kind: Any = NO_VALUE,
    order: Any = None,
    descending: Any = NO_VALUE,
) -> None:
    """Partition in place."""
    ordered = function_for(np.partition)._composition(
        self, kth, operator.index(axis), kind, order, descending
    )
    write(destination_of(self), ordered, combine=None)


@method
def byteswap(self: Array, inplace: bool = False) -> Array:
    """The values that the bytes of each element make in reverse order."""
    if not inplace:
        raise NotComposable("no primitive swaps bytes")
    return deliver(self.byteswap(), self)


def as_python(self: Array) -> Any:
    return read(self, Use.NUMBER if is_inexact(self.dtype) else Use.DECISION)


@method
def item(self: Array, *args: Any) -> Any:
    """One element as a Python number."""
    position = args[0] if len(args) == 1 else args
    if isinstance(position, tuple) and len(position) != 1:
        if position and len(position) != self.ndim:
            raise ValueError(f"item takes one index or {self.ndim}, not {len(position)}")
        return as_python(self[position] if position else self).item()
    return as_python(flattened(self)[position]).item()


@method
def tolist(self: Array) -> Any:
    """The elements as nested lists of Python numbers."""
    return as_python(self).tolist()


@method
def tobytes(self: Array, order: str = "C") -> bytes:
    """The bytes of the elements."""
    return as_python(self).tobytes(order)


@python_method
def tofile(self: Array, fid: Any, /, sep: str = "", format: str = "%s") -> None:
    """Write the elements to a file, as bytes or as text."""
    as_python(self).tofile(fid, sep, format)


@python_method
def numpy(self: Array) -> Any:
    """The NumPy array that shares this one's memory, or the NumPy scalar for a scalar."""
    return read(self, Use.MEMORY)


@python_method
def to_device(self: Array, device: Any, /, *, stream: Any = None) -> Array:
    """The array itself if it is on that device, or else a copy there."""
    if stream is not None:
        raise ValueError("to_device takes no stream")
    if devices.find_device(device) == devices.device_of(self):
        return self
    with devices.device(device):
        return creation.recast(self, self.dtype)

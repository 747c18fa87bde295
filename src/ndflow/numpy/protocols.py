"""How NumPy and other libraries deal with an ndflow array."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from ndflow.core import devices, scopes, trees
from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.numpy import creation
from ndflow.numpy.host_calls import answers_for_itself
from ndflow.numpy.lookalikes import has_lookalike, is_followed
from ndflow.numpy.methods import python_method
from ndflow.numpy.registry import function_for, implements, stand_in
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import as_array

_DLPACK_HOST = (1, 0)
#: Libraries that hand what NumPy's functions return to C code, which takes only NumPy's own arrays.
_NEED_NUMPY = ("scipy.", "sklearn.", "pandas.", "matplotlib.", "statsmodels.", "skimage.")


def _library_asks() -> bool:
    """Whether such a library is calling NumPy, and no transform has to see the call."""
    if scopes.interpreter.get() is not None:
        return False
    caller = sys._getframe(1).f_back
    return caller is not None and str(caller.f_globals.get("__name__")).startswith(_NEED_NUMPY)


def is_asked_by_sparse_operator() -> bool:
    """Whether the caller's caller is an operator of SciPy's sparse matrices, looking at its operand."""
    frame = sys._getframe(1).f_back
    while frame is not None and frame.f_code.co_name in ("issparse", "__instancecheck__"):
        frame = frame.f_back
    if frame is None or not str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        return False
    return frame.f_code.co_name in ("_matmul_dispatch", "__add__", "__sub__")


def _in_numpy(function: Any, args: Any, kwargs: Any) -> Any:
    """NumPy's own answer, or `NotImplemented` if the arrays lie in a container that trees do not open."""
    leaves, structure = trees.flatten((args, kwargs))
    if not any(isinstance(leaf, Array) for leaf in leaves):
        return NotImplemented
    args, kwargs = structure.unflatten([read(x, Use.MEMORY) if isinstance(x, Array) else x for x in leaves])
    return function(*args, **kwargs)


@python_method
def __array_ufunc__(self: Array, ufunc: np.ufunc, name: str, *inputs: Any, **kwargs: Any) -> Any:
    for operand in (*inputs, *kwargs.get("out", ())):
        if type(operand) is not Array and answers_for_itself(type(operand), "__array_ufunc__"):
            if has_lookalike(operand) and is_followed(inputs):
                break
            return NotImplemented
    if _library_asks():
        return _in_numpy(getattr(ufunc, name), inputs, kwargs)
    ours = ufunc_for(ufunc)
    return (ours if name == "__call__" else getattr(ours, name))(*inputs, **kwargs)


@python_method
def __array_function__(self: Array, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if any(cls is not Array and answers_for_itself(cls, "__array_function__") for cls in types):
        return NotImplemented
    if _library_asks() and (result := _in_numpy(function, args, kwargs)) is not NotImplemented:
        return result
    return function_for(function)(*args, **kwargs)


@python_method
def __array__(self: Array, dtype: Any = None, copy: bool | None = None) -> Any:
    if scopes.interpreter.get() is not None and is_asked_by_sparse_operator() and is_followed(self):
        # SciPy takes this for an operand that it does not know, and so lets the reflected operator run.
        return np.empty((), object)
    is_copied = bool(copy) or (dtype is not None and self.dtype != dtype)
    return np.array(read(self, Use.MEMORY, exposes=not is_copied), dtype, copy=copy)


@python_method
def __dlpack__(
    self: Array,
    /,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    data = np.asarray(read(self, Use.MEMORY, exposes=not copy))
    return data.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


@python_method
def __dlpack_device__(self: Array) -> tuple[int, int]:
    return _DLPACK_HOST


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array over the memory of any object that speaks DLPack."""
    shared = x if isinstance(x, Array) else as_array(np.from_dlpack(x))
    return creation.asarray(shared, device=device, copy=copy)


@python_method
def __array_namespace__(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return importlib.import_module("ndflow.numpy")


def _priority_over_pandas(self: Array) -> int:
    """Where a transform follows the array, pandas leaves an operator to it, and so to a lookalike."""
    if not is_followed(self):
        raise AttributeError("__pandas_priority__")
    return 5000


# pandas unwraps an object of this kind with `to_numpy`. Any other mask it would read as a list of labels.
Array._typ = "npy_extension"  # type: ignore[attr-defined]
Array.__pandas_priority__ = property(_priority_over_pandas)  # type: ignore[attr-defined]
Array.to_numpy = Array.numpy  # type: ignore[method-assign]


class NamespaceInfo(np.__array_namespace_info__):  # type: ignore[misc]
    """What the array API standard lets a program ask about `ndflow.numpy`: its dtypes and devices."""

    def default_device(self) -> Any:
        return devices.HOST

    def devices(self) -> Any:
        return devices.list_logical_devices()

    def default_dtypes(self, *, device: Any = None) -> Any:
        with creation.placed(device):
            return super().default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> Any:
        with creation.placed(device):
            return super().dtypes(kind=kind)


stand_in(np.__array_namespace_info__, NamespaceInfo)

"""The attributes of an array, and the methods that concern its memory."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.devices import device_of
from ndflow.core.dispatch import Use, read
from ndflow.numpy import rearranging
from ndflow.numpy.flat import flatiter
from ndflow.numpy.methods import python_method
from ndflow.numpy.registry import stand_in
from ndflow.primitives.views import reinterpret
from ndflow.runtime._native import Forwarder


def _install(name: str, getter: Callable[[Array], Any], doc: str, setter: Any = None) -> None:
    setattr(Array, name, property(getter, setter, doc=doc))


def _install_view(name: str, function: Any, setter: Any = None) -> None:
    _install(name, Forwarder(operator.attrgetter(name), function._composition), function.__doc__, setter)


def _set_real(self: Array, value: Any) -> None:
    self.real[...] = value


def _set_imag(self: Array, value: Any) -> None:
    if self.dtype.kind != "c":
        raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
    self.imag[...] = value


def _set_flat(self: Array, value: Any) -> None:
    self.flat[:] = value


def _base(self: Array) -> Array | None:
    return None if self._parent is None else self._root


_install_view("T", rearranging.transpose)
_install_view("mT", rearranging.matrix_transpose)
_install_view("real", rearranging.real, _set_real)
_install_view("imag", rearranging.imag, _set_imag)
_install("device", device_of, "Where the elements are. `str` gives the device's full name.")
_install("flat", flatiter, "The elements in C order, to iterate over, index or assign to.", _set_flat)
_install("base", _base, "The array that this one is a view of, or None.")
_install("flags", lambda self: self._data.flags, "Whether the array is contiguous, writeable and so on.")
_install("data", lambda self: read(self, Use.MEMORY).data, "The memory, as a `memoryview`.")
_install("ctypes", lambda self: read(self, Use.MEMORY).ctypes, "The memory, for calls through `ctypes`.")
stand_in(np.flatiter, flatiter)


@python_method
def setflags(self: Array, write: bool | None = None, align: bool | None = None, uic: Any = None) -> None:
    """Change the flags; `write=False` makes the array read-only."""
    self._data.setflags(write, align, uic)


@python_method
def getfield(self: Array, dtype: Any, offset: int = 0) -> Array:
    """A view of some of each element's bytes as another dtype."""
    dtype = np.dtype(dtype)
    if not 0 <= offset <= self.itemsize - dtype.itemsize:
        raise ValueError(f"a {dtype} at offset {offset} does not fit in a {self.dtype}")
    if offset % dtype.itemsize or self.itemsize % dtype.itemsize:
        octets = reinterpret(self[..., None], dtype=np.dtype(np.uint8))
        return reinterpret(octets[..., offset : offset + dtype.itemsize], dtype=dtype)[..., 0]
    return reinterpret(self[..., None], dtype=dtype)[..., offset // dtype.itemsize]


@python_method
def setfield(self: Array, val: Any, dtype: Any, offset: int = 0) -> None:
    """Write to the view that `getfield` gives."""
    self.getfield(dtype, offset)[...] = val

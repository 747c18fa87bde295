"""How Python itself deals with an array: making, printing, iterating, copying, and scalars as numbers."""

from __future__ import annotations

import abc
import pickle
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ndflow.core.array import Array, shared
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import is_numeric
from ndflow.numpy import creation
from ndflow.numpy.methods import as_python, python_method
from ndflow.numpy.registry import function_for
from ndflow.numpy.tensors import constant
from ndflow.runtime._native import ArrayBase


def _new(
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is None and strides is None:
        return creation.empty(shape, dtype, order or "C")
    memory = read(buffer, Use.MEMORY) if isinstance(buffer, Array) else buffer
    data: Any = np.ndarray(shape, dtype, memory, offset, strides, order)
    return shared(data) if is_numeric(data.dtype) else data


def __new__(cls: type[Array], *args: Any, **kwargs: Any) -> Any:
    """`ndarray(shape, dtype)` is `empty`. A subclass fills itself in."""
    return _new(*args, **kwargs) if cls is Array else ArrayBase.__new__(cls)


Array.__new__ = staticmethod(__new__)  # type: ignore[method-assign, assignment]
Array.__class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[attr-defined]


class _SequencePattern(metaclass=abc.ABCMeta):  # noqa: B024
    """A registered class matches `case [a, b]`, as `numpy.ndarray` does, without being a `Sequence`."""

    __abc_tpflags__ = 1 << 5  # Py_TPFLAGS_SEQUENCE


_SequencePattern.register(Array)


@python_method
def __repr__(self: Array) -> str:
    return repr(read(self, Use.DISPLAY))


@python_method
def __str__(self: Array) -> str:
    return str(read(self, Use.DISPLAY))


@python_method
def __format__(self: Array, spec: str) -> str:
    data = read(self, Use.DISPLAY)
    if data.ndim > self.ndim:  # it stands for each row of a batch
        return np.array2string(data, formatter={"all": lambda number: format(number, spec)})
    return format(data, spec)


@python_method
def __iter__(self: Array) -> Iterator[Array]:
    if not self.ndim:
        raise TypeError("an array with no axes cannot be iterated over")
    return map(self.__getitem__, range(len(self)))


@python_method
def __contains__(self: Array, value: Any) -> bool:
    return bool((self == value).any())


@python_method
def __copy__(self: Array) -> Array:
    return self.copy("K")


@python_method
def __deepcopy__(self: Array, memo: Any) -> Array:
    return self.__copy__()


@python_method
def __reduce__(self: Array) -> tuple[Any, ...]:
    """A pickle names only `ndflow.constant` and NumPy. A subclass that has more to keep overrides this."""
    return constant, (read(self, Use.MEMORY, exposes=False),)


@python_method
def dumps(self: Array) -> bytes:
    """The array's pickle."""
    return pickle.dumps(self)


@python_method
def dump(self: Array, file: Any) -> None:
    """Write the array's pickle to a path or an open file."""
    if hasattr(file, "write"):
        file.write(self.dumps())
    else:
        with open(file, "wb") as opened:
            opened.write(self.dumps())


@python_method
def __complex__(self: Array) -> complex:
    return complex(as_python(self))


def _require_real_scalar(array: Array, operation: str) -> None:
    if array.ndim or array.dtype.kind == "c":
        raise TypeError(f"{operation} takes a real scalar, not {array.dtype} values of shape {array.shape}")


@python_method
def __round__(self: Array, ndigits: int | None = None) -> Any:
    _require_real_scalar(self, "round")
    return int(np.round(self)) if ndigits is None else function_for(np.round)(self, ndigits)


def _install_rounding(name: str, ufunc: np.ufunc) -> None:
    def to_integer(self: Array) -> int:
        _require_real_scalar(self, name)
        return int(ufunc(self))

    setattr(Array, f"__{name}__", to_integer)


for _ufunc in (np.floor, np.ceil, np.trunc):
    _install_rounding(_ufunc.__name__, _ufunc)


def _install_from_scalar(name: str) -> None:
    def find(self: Array) -> Any:
        if not (self._is_scalar and hasattr(self._data, name)):
            raise AttributeError(f"only a scalar of the right dtype has {name!r}")
        return getattr(read(self, Use.DECISION) if name == "is_integer" else as_python(self), name)

    setattr(Array, name, property(find))


for _name in ("is_integer", "as_integer_ratio", "hex", "bit_count", "numerator", "denominator"):
    _install_from_scalar(_name)

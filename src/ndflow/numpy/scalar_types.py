"""`float32` and its kin: NumPy's scalar types as dtypes, and as conversions that keep the gradient."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dtypes import is_numeric
from ndflow.core.errors import NotComposable
from ndflow.numpy.arguments import cast_to
from ndflow.numpy.creation import array
from ndflow.numpy.reductions import scalar_if_single
from ndflow.primitives.conversion import PYTHON_SCALARS, as_array
from ndflow.runtime._native import wrap

_ABSTRACT = (
    *(np.generic, np.number, np.integer, np.signedinteger, np.unsignedinteger),
    *(np.inexact, np.floating, np.complexfloating),
)


class ScalarType(type):
    """The class of ndflow's scalar types. Each derives from NumPy's, so NumPy takes it for a dtype."""

    def __call__(cls, *args: Any) -> Any:
        original = cls.__mro__[1]
        if len(args) == 1 and type(args[0]) not in PYTHON_SCALARS and original not in _ABSTRACT:
            try:
                x = args[0] if type(args[0]) is Array else array(args[0], original, copy=None)
                return scalar_if_single(cast_to(x, np.dtype(original)))
            except NotComposable:
                pass
        elif len(args) == 2 and any(isinstance(each, Array) for each in args):
            return cls(args[0] + 1j * args[1])
        value = original(*args)
        return wrap(value) if scopes.interpreter.get() is None else as_array(value)

    def __instancecheck__(cls, value: Any) -> bool:
        if isinstance(value, Array):
            return value._is_scalar and issubclass(value.dtype.type, cls)
        return isinstance(value, cls.__mro__[1])

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__mro__[1])

    def __eq__(cls, other: object) -> Any:
        if isinstance(other, type):
            return other is cls or other is cls.__mro__[1]
        return NotImplemented

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


def is_number_type(value: Any) -> bool:
    """Whether this is one of NumPy's own scalar types that ndflow computes in, or an abstract one."""
    if type(value) is not type or not issubclass(value, np.generic):
        return False
    return value in _ABSTRACT or (value in np.sctypeDict.values() and is_numeric(np.dtype(value)))


@functools.cache
def scalar_type(original: type) -> Any:
    """ndflow's version of one of NumPy's scalar types."""
    members = {"__module__": "ndflow.numpy", "__slots__": (), "__doc__": f"The dtype {original.__name__}."}
    return ScalarType(original.__name__, (original,), members)

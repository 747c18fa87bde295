"""Functions that describe or print arrays, or handle dtypes and settings. None of them is recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import DType, is_numeric
from ndflow.core.promotion import NUMPY, common_dtype, current_policy
from ndflow.core.trees import map_leaves
from ndflow.numpy.registry import Function, implements, native
from ndflow.numpy.scalar_types import ScalarType
from ndflow.primitives.conversion import PYTHON_SCALARS, WeakArray, WeakScalar, foreign_array
from ndflow.primitives.host import prevent_replay

_ABOUT_NUMPY = (
    *(np.datetime_data, np.info, np.get_include, np.show_config, np.show_runtime, np.frompyfunc),
    *(np.geterr, np.seterr, np.geterrcall, np.seterrcall, np.getbufsize, np.setbufsize),
    *(np.get_printoptions, np.set_printoptions, np.printoptions),
)
#: Their answers rest on more than the dtypes and ranks of arrays, or they change a setting.
NEED_REAL_ARRAYS = (*_ABOUT_NUMPY, np.isfortran, np.shares_memory, np.may_share_memory)
_OF_LAYOUTS = (
    *(np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj, np.isfortran),
    *(np.can_cast, np.common_type, np.promote_types, np.issubdtype, np.mintypecode, np.typename),
    *_ABOUT_NUMPY,
)
_OF_VALUES = {
    Use.DISPLAY: (
        *(np.array2string, np.array_repr, np.array_str),
        *(np.format_float_positional, np.format_float_scientific),
    ),
    Use.DECISION: (np.binary_repr, np.base_repr, np.min_scalar_type, np.broadcast_shapes),
}


def _layout(value: Any) -> Any:
    """Something with the value's shape, dtype and strides that NumPy knows, whatever numbers it holds."""
    if issubclass(type(value), (WeakScalar, WeakArray)):
        return value.python_type()
    if issubclass(type(value), Array):
        return value._data
    return value if (array := foreign_array(value)) is None else array._data


def _numbers(use: Use, value: Any) -> Any:
    if issubclass(type(value), (WeakScalar, WeakArray)):
        return value.python_type(read(value.array, use))
    return read(value, use) if isinstance(value, Array) else value


def _register(original: Callable[..., Any], plain: Callable[[Any], Any]) -> None:
    def composition(*args: Any, **kwargs: Any) -> Any:
        return original(*map_leaves(plain, args), **map_leaves(plain, kwargs))

    native[original] = function = Function(original, composition)
    functools.update_wrapper(function, original, updated=())
    function.__module__ = "ndflow.numpy"


_original: Any
for _original in _OF_LAYOUTS:
    _register(_original, _layout)
for _use, _originals in _OF_VALUES.items():
    for _original in _originals:
        _register(_original, functools.partial(_numbers, _use))


def _unwrap_scalar_type(value: Any) -> Any:
    return value.__mro__[1] if isinstance(value, ScalarType) else value


@implements(np.isdtype, forward=False)
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind, such as "real floating" or `float64`, or of any in a tuple of kinds."""
    # NumPy refuses subclasses of its scalar types.
    return np.isdtype(_unwrap_scalar_type(dtype), map_leaves(_unwrap_scalar_type, kind))


def _typing(value: Any) -> Any:
    return type(value) if type(value) in PYTHON_SCALARS else np.result_type(value)


def _result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python scalars combine to in the current promotion mode."""
    given = [_layout(each) for each in arrays_and_dtypes]
    typings = [_typing(each) for each in given]
    if current_policy() == NUMPY or not given or not all(is_numeric(np.dtype(each)) for each in typings):
        return np.result_type(*given)
    return common_dtype(*typings)


# Not through `implements`, whose compositions do their own arithmetic by NumPy's rules.
native[np.result_type] = Function(np.result_type, _result_type)
vars(native[np.result_type]).update(
    __name__="result_type", __module__="ndflow.numpy", __doc__=_result_type.__doc__, __wrapped__=_result_type
)


def _overlap(test: Callable[..., bool], a: Any, b: Any, max_work: Any) -> bool:
    # Away from the host, the memory of two storages is not what NumPy would compare.
    are_apart = isinstance(a, Array) and isinstance(b, Array) and a._root is not b._root
    if are_apart and (a._backing is not None or b._backing is not None):
        return False
    if are_apart and a._root._exposed and b._root._exposed:
        # No guard fixes the distance between two inputs of a trace.
        prevent_replay(f"numpy.{test.__name__}")
    return test(map_leaves(_layout, a), map_leaves(_layout, b), max_work)


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: int | None = None) -> bool:
    """Whether two arrays have an element in common."""
    return _overlap(np.shares_memory, a, b, max_work)


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: int | None = None) -> bool:
    """Whether the spans of memory of two arrays overlap."""
    return _overlap(np.may_share_memory, a, b, max_work)

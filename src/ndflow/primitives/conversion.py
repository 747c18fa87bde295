"""From whatever a user passes to operands: arrays, in dtypes that agree."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array, literal, shared
from ndflow.core.dtypes import DType, is_numeric
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import Typed, common_dtype, current_policy, default_dtype
from ndflow.primitives.creation import constant, convert, element
from ndflow.primitives.joining import stacked

PYTHON_SCALARS = frozenset({bool, int, float, complex})
_DEEPEST_NESTING = 64

#: Each gives the array for another library's tensor, or None for an object that it does not know.
foreign_converters: list[Callable[[Any], Array | None]] = []


class WeakScalar:
    """A Python float whose value is a run-time input. It promotes as the Python float would."""

    __slots__ = ()
    array: Array
    python_type: type = float


class WeakArray(Array):
    """A scalar that the program computes, and that promotes as a Python number would."""

    __slots__ = ()

    @classmethod
    def of(cls, strong: Array) -> Array:
        weak = element(strong)
        # Only a class with no fields of its own can replace Array, and a scalar has no other use for _step.
        weak.__class__, weak._step = cls, strong
        return weak

    @property
    def array(self) -> Array:
        return self._step

    @property
    def python_type(self) -> type:
        return {"b": bool, "i": int, "c": complex}.get(self.dtype.kind, float)


def _numeric(data: Any) -> Any:
    if not is_numeric(data.dtype):
        raise NotComposable(f"ndflow computes on numbers, and this array has dtype {data.dtype}")
    return data


def holds_arrays(value: Any, depth: int = 0) -> bool:
    """Whether a nested list or tuple has anything but plain scalars in it."""
    if depth > _DEEPEST_NESTING:
        raise ValueError(f"a sequence nested more than {_DEEPEST_NESTING} deep cannot become an array")
    # Every item is looked at, so that a list which contains itself is refused here.
    findings = [
        holds_arrays(item, depth + 1)
        if isinstance(item, (list, tuple))
        else issubclass(type(item), WeakScalar)
        or not (item is None or issubclass(type(item), (int, float, complex, str, bytes, np.generic, range)))
        for item in value
    ]
    return any(findings)


def _narrows(items: Any) -> bool:
    """Whether `prefer_float32` applies to a sequence, which it does not to NumPy's own wide scalars."""
    return current_policy().prefer_float32 and all(
        _narrows(item) if isinstance(item, (list, tuple)) else type(item) not in (np.float64, np.complex128)
        for item in items
    )


def _from_sequence(items: Any, dtype: DType | None) -> Array:
    if not holds_arrays(items):
        data = _numeric(np.array(items, dtype))
        if dtype is None and data.dtype in (np.float64, np.complex128) and _narrows(items):
            data = data.astype(np.float32 if data.dtype == np.float64 else np.complex64)
        return constant(value=data)
    arrays = [as_array(item, dtype) for item in items]
    if any(array.shape != arrays[0].shape for array in arrays):
        raise ValueError("cannot make an array from a sequence whose items have different shapes")
    common = np.result_type(*{array.dtype for array in arrays})
    return stacked([convert(array, common) for array in arrays])


def _overflows(number: Array, dtype: DType) -> bool:
    """Whether `number` is a host integer that is out of bounds for `dtype`. A trace guards the answer."""
    if number.dtype.kind != "i" or dtype.kind not in "iu" or dtype == number.dtype:
        return False
    limits = np.iinfo(dtype)
    return number._backing is None and bool((number < limits.min) | (number > limits.max))


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """An array with this value, sharing its memory where it can. A scalar gives a scalar."""
    cls = type(value)
    if cls in PYTHON_SCALARS:
        if dtype is None and cls is not int:
            dtype = default_dtype(cls, current_policy())
        return literal(_numeric(np.array(value, dtype))[()])
    if issubclass(cls, Array):
        array = value.array if issubclass(cls, WeakArray) else value
        if array is not value and dtype is not None and _overflows(array, dtype):
            raise OverflowError(f"Python integer {int(array)} out of bounds for {dtype}")
    elif issubclass(cls, WeakScalar):
        array = value.array
        dtype = default_dtype(value.python_type, current_policy()) if dtype is None else dtype
    elif issubclass(cls, np.generic):
        return literal(_numeric(value if dtype is None else value.astype(dtype)))
    elif issubclass(cls, (list, tuple, range, deque)):
        return _from_sequence(value, dtype)
    elif issubclass(cls, (int, float, complex)):
        return literal(_numeric(np.array(value, dtype))[()])
    else:
        array = shared(_numeric(value)) if cls is np.ndarray else _from_foreign(value)
    if dtype is not None and not is_numeric(dtype):
        raise NotComposable(f"ndflow computes on numbers, not on dtype {dtype}")
    return array if dtype is None else convert(array, dtype)


def foreign_array(value: Any) -> Array | None:
    """The array for another library's tensor. None for anything else."""
    for converter in foreign_converters:
        if (array := converter(value)) is not None:
            return array
    return None


def _from_foreign(value: Any) -> Array:
    if (array := foreign_array(value)) is not None:
        return array
    if hasattr(type(value), "_in_function"):  # a lookalike of another library's object
        return value._dense()
    if isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
        raise NotComposable(f"{type(value).__name__} gives NumPy's operations a meaning of its own")
    return shared(_numeric(np.asarray(value)))


def is_weak(value: Any) -> bool:
    """Whether this is a Python scalar, which takes the dtype of the arrays that it meets."""
    return type(value) in PYTHON_SCALARS or issubclass(type(value), (WeakScalar, WeakArray))


def typed(value: Any) -> tuple[Any, Typed]:
    """A weak scalar as it is with its Python type, or anything else as an array with its dtype."""
    cls = type(value)
    if cls in PYTHON_SCALARS:
        return value, cls
    if issubclass(cls, (WeakScalar, WeakArray)):
        return value, value.python_type
    array = as_array(value)
    return array, array.dtype


def promoted(*values: Any) -> list[Array]:
    """The values as arrays of their common dtype, under the current promotion mode."""
    pairs = [typed(value) for value in values]
    dtype = common_dtype(*[typing for _, typing in pairs])
    return [as_array(value, dtype) for value, _ in pairs]

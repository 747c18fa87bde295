"""The operators of an array, for the cases that the C fast paths leave to Python."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array, decisions, operators
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import is_inexact
from ndflow.core.errors import NotComposable
from ndflow.core.promotion import NUMPY, current_policy, loop_dtypes
from ndflow.numpy.arguments import deliver
from ndflow.numpy.host_calls import call_on_host
from ndflow.numpy.lookalikes import is_followed, is_lookalike, library_call, lookalike_class
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives import elementary
from ndflow.primitives.conversion import as_array, typed
from ndflow.primitives.pointwise import rows
from ndflow.primitives.roots import square_of
from ndflow.primitives.writing import write

_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_OTHER_BINARY: dict[str, np.ufunc] = {
    "divmod": np.divmod,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_POWER_SHORTCUTS: dict[float, Callable[[Array], Array]] = {
    2: square_of,
    0.5: elementary.sqrt,
    -1: elementary.reciprocal,
}


def _has_shortcut(base: Array, exponent: float) -> bool:
    """Whether NumPy's operator takes it too, for a shortcut differs from pow at -0.0 and infinity."""
    if exponent == 0.5:
        return base.dtype.kind in "fc" and not base._is_scalar
    if type(exponent) is float or (exponent == -1 and base._is_scalar):
        return base.dtype.kind == "f"
    return is_inexact(base.dtype) or (exponent == 2 and not base._is_scalar and current_policy() == NUMPY)


def _power(base: Any, exponent: Any) -> Array:
    if type(exponent) in (int, float) and exponent in _POWER_SHORTCUTS and _has_shortcut(base, exponent):
        return _POWER_SHORTCUTS[exponent](base)
    return elementary.power(base, exponent)


def _is_pandas(value: Any) -> bool:
    return not isinstance(value, Array) and hasattr(value, "__pandas_priority__")


def _meets_library(a: Any, b: Any) -> bool:
    if lookalike_class(type(a)) is None and lookalike_class(type(b)) is None:
        return False
    return is_lookalike(a) or is_lookalike(b) or is_followed((a, b)) or not _is_pandas(b)


def _binary(name: str, ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    general = rows[ufunc]._apply if ufunc in rows else ufunc_for(ufunc)._composition
    compute = _power if ufunc is np.power else general
    in_python = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def apply(a: Any, b: Any) -> Any:
        if (type(a) is not Array or type(b) is not Array) and _meets_library(a, b):
            return library_call(in_python, (a, b), {})
        if type(b) is not Array:
            if getattr(b, "__array_ufunc__", True) is None or _is_pandas(b):
                return NotImplemented
            if name == "mul" and isinstance(b, (list, tuple, str)) and a._is_scalar and a.dtype.kind in "iu":
                return NotImplemented
        try:
            return compute(a, b)
        except NotComposable:
            return call_on_host(in_python, (a, b), {})

    return apply


def _augmented(name: str, ufunc: np.ufunc) -> Callable[[Array, Any], Any]:
    binary, general = operators[name], ufunc_for(ufunc)._composition

    def apply(a: Array, b: Any) -> Any:
        if a._is_scalar:
            return binary(a, b)
        is_subclass = type(b) is not np.ndarray and isinstance(b, np.ndarray)
        if (ufunc is np.add or ufunc is np.subtract) and not is_subclass:
            b, typing = typed(b)
            if loop_dtypes(ufunc, (a.dtype, typing)) == (a.dtype,) * 3:
                write(a, as_array(b, a.dtype), combine=ufunc)
                return a
        if ufunc is np.power and type(b) in (int, float) and is_inexact(a.dtype):
            write(a, _power(a, b), combine=None)
            return a
        if ufunc is np.matmul:
            return deliver(general(a, b), a)
        return general(a, b, out=a)

    return apply


def _hash(array: Array) -> int:
    if not array._is_scalar:
        raise TypeError("an array is mutable, and so has no hash")
    return hash(read(array, Use.DECISION))


def _index(array: Array) -> int:
    if array.ndim or array.dtype.kind not in "iu":
        raise TypeError("only an integer array with no axes can serve as an index or a size")
    return operator.index(read(array, Use.DECISION))


for _name, _ufunc in (_ARITHMETIC | _OTHER_BINARY).items():
    operators[_name] = _binary(_name, _ufunc)
for _name, _ufunc in _ARITHMETIC.items():
    operators[f"i{_name}"] = _augmented(_name, _ufunc)

for _name, _ufunc in (_ARITHMETIC | {"neg": np.negative, "pos": np.positive, "abs": np.absolute}).items():
    if _name != "pow" and (_decision := ufunc_for(_ufunc)._decision) is not None:
        decisions[_name] = _decision

operators.update(
    neg=elementary.negative,
    pos=elementary.positive,
    abs=elementary.absolute,
    invert=rows[np.invert],
    hash=_hash,
    index=_index,
    # Comparing first lets a recording guard the truth, which outlasts the value.
    bool=lambda array: bool(
        read(array if array.dtype == bool or array.size != 1 else array != 0, Use.DECISION)
    ),
    int=lambda array: int(read(array, Use.DECISION)),
    float=lambda array: float(read(array, Use.NUMBER)),
)

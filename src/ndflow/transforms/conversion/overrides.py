"""NumPy's protocols for operands that compute an operation themselves, as converted code has them.

A class of the user's has its `__array_ufunc__` or `__array_function__` run converted, so it keeps gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.trees import flatten
from ndflow.transforms.conversion.scope import current
from ndflow.transforms.ownership import owns_class

_COMMON_TYPES = frozenset({Array, np.ndarray, int, float, bool, str, type(None)})


def has_override(value: Any, protocol: str) -> bool:
    """Whether `value` is an object of the user's, and no array, whose class implements `protocol`."""
    cls = type(value)
    if cls in _COMMON_TYPES or getattr(cls, protocol, None) is None:
        return False
    return owns_class(cls) and not issubclass(cls, (np.ndarray, Array))


def is_deferred_to(right: Any, is_in_place: bool) -> bool:
    """Whether an operator of a NumPy array returns `NotImplemented` for this right operand."""
    if hasattr(type(right), "__array_ufunc__"):
        return not is_in_place and right.__array_ufunc__ is None
    return getattr(right, "__array_priority__", 0) > 0


def _call_overrides(scope: Any, protocol: str, operands: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Try one operand of each class, subclasses first and otherwise from left to right."""
    ordered: list[Any] = []
    for operand in operands:
        if has_override(operand, protocol) and type(operand) not in map(type, ordered):
            bases = [index for index, other in enumerate(ordered) if issubclass(type(operand), type(other))]
            ordered.insert(bases[0] if bases else len(ordered), operand)
    for operand in ordered:
        if (result := scope.bind_special(operand, protocol)(*args, **kwargs)) is not NotImplemented:
            return result
    names = ", ".join(type(operand).__name__ for operand in ordered)
    raise TypeError(f"{protocol} of {names} returned NotImplemented for {args[0].__name__}")


def call_ufunc_override(scope: Any, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__" and len(args) > ufunc.nin:
        args, kwargs["out"] = args[: ufunc.nin], args[ufunc.nin :]
    elif method in ("reduce", "accumulate"):
        args, kwargs = args[:1], dict(zip(("axis", "dtype", "out"), args[1:], strict=False)) | kwargs
    if (out := kwargs.pop("out", None)) is not None:
        kwargs["out"] = out if type(out) is tuple else (out,)
    operands = (*args, *kwargs.get("out", ()))
    return _call_overrides(scope, "__array_ufunc__", operands, ufunc, method, *args, **kwargs)


def wrap_overridable(original: Any, function: Callable[..., Any], method: str = "__call__") -> Any:
    """`function`, which stands for NumPy's `original`, unless an argument overrides that."""
    is_ufunc = type(original) is np.ufunc
    if not is_ufunc and type(original) is not type(np.sum):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        if _COMMON_TYPES.issuperset(map(type, args)) and "out" not in kwargs:
            return function(*args, **kwargs)
        scope = current.get()
        if is_ufunc:
            operands = [*args, *flatten(kwargs.get("out"))[0]]
            if scope is not None and any(has_override(item, "__array_ufunc__") for item in operands):
                return call_ufunc_override(scope, original, method, *args, **kwargs)
        elif scope is not None:
            is_sequence = bool(args) and type(args[0]) in (list, tuple)  # as `concatenate` takes
            operands = [*args, *(scope.read_contents(args[0]) if is_sequence else ())]
            if overriding := [item for item in operands if has_override(item, "__array_function__")]:
                classes = tuple(dict.fromkeys(map(type, overriding)))
                return _call_overrides(
                    scope, "__array_function__", overriding, original, classes, args, kwargs
                )
        return function(*args, **kwargs)

    return call

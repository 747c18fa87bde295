"""The hooks for items and operators, which need no conversion for arrays, numbers and plain containers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.semantics.operators import BINARY_OPERATORS
from ndflow.transforms.autodiff.variable import Variable
from ndflow.transforms.conversion.operators import SIMPLE_TYPES
from ndflow.transforms.conversion.scope import current

ARRAY_TYPES = frozenset({Array, Variable})
_FAST_TYPES = SIMPLE_TYPES | ARRAY_TYPES


def load_item(container: Any, key: Any) -> Any:
    cls = type(container)
    if cls in ARRAY_TYPES or cls is tuple or cls is list or cls is dict or (scope := current.get()) is None:
        return container[key]
    return scope.load_item(container, key)


def store_item(new: Any, container: Any, key: Any) -> None:
    cls = type(container)
    if (
        (cls is Array and type(new) in _FAST_TYPES)
        or cls is list
        or cls is dict
        or (scope := current.get()) is None
    ):
        container[key] = new
    else:
        scope.store_item(new, container, key)


def apply_binary(left: Any, right: Any, symbol: str) -> Any:
    first, second = type(left), type(right)
    is_simple = first in _FAST_TYPES and (
        # The tape itself finds out whether a plain array has been written to.
        second in _FAST_TYPES or (second is np.ndarray and first in ARRAY_TYPES and right.dtype.kind in "fi")
    )
    if is_simple or (scope := current.get()) is None:
        return BINARY_OPERATORS[symbol][0](left, right)
    return scope.binary(left, right, symbol)

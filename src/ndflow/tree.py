"""Parameters as trees: nested tuples, lists, dicts, named tuples, dataclasses and registered classes."""

from __future__ import annotations

import builtins as _builtins
import dataclasses as _dataclasses
import itertools as _itertools
import typing as _typing

import numpy as _np

from ndflow.core import parameters as _parameters
from ndflow.core import scopes as _scopes
from ndflow.core.array import Array as _Array
from ndflow.core.errors import NotComposable as _NotComposable
from ndflow.primitives.conversion import as_array as _as_array

if _typing.TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

__all__ = ["flatten", "leaves", "map", "ravel", "register", "unflatten"]


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves in order, and the structure that `unflatten` needs. None holds no leaf."""
    return _parameters.flatten(tree)


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    """A tree of the structure that `flatten` gave, with these leaves."""
    if not hasattr(structure, "unflatten"):
        raise TypeError(
            f"unflatten takes the structure from flatten and then the leaves, not {type(structure).__name__}"
        )
    return structure.unflatten(leaves)


def leaves(tree: Any) -> list[Any]:
    """The leaves in order."""
    return _parameters.flatten(tree)[0]


def map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree of the same structure, with `f` of each leaf and of what the other trees have in its place."""
    if not callable(f):
        raise TypeError(f"map takes a function and then the trees, not {type(f).__name__}")
    return _parameters.map_leaves(f, tree, *others)


def register(
    cls: type,
    flatten: Callable[[Any], tuple[Iterable[Any], Any]] | None = None,
    unflatten: Callable[[Any, Any], Any] | None = None,
) -> type:
    """Make a class a container of parameters, for every transform. Returns the class.

    `flatten(instance)` returns `(children, settings)`, and `unflatten(settings, children)` an instance.
    A dataclass needs neither function, and needs registering only to be an input of a custom rule.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register takes a class, not {type(cls).__name__}")
    if issubclass(cls, (_Array, _np.ndarray, _np.generic)) or cls.__module__ == "builtins":
        raise ValueError(f"{cls.__name__} has a fixed meaning in a tree, and cannot be registered")
    by_fields = flatten is None and unflatten is None and _dataclasses.is_dataclass(cls)
    if not (by_fields or (callable(flatten) and callable(unflatten))):
        raise TypeError(f"register needs a function to flatten a {cls.__name__}, and one to unflatten it")
    _parameters.register(cls, flatten, unflatten)
    return cls


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the numbers of a tree as one vector, and a function that makes such a tree from such a vector.

    Leaves come back as copies, in their own shapes and dtypes. Both directions are differentiable.
    """
    found, structure = _parameters.flatten(tree)
    try:
        arrays: list[Any] = list(_builtins.map(_as_array, found))
    except _NotComposable as error:
        raise TypeError(f"ravel needs a tree of numbers: {error}") from None
    specs = [(x.shape, x.dtype, x._is_scalar) for x in arrays]
    ends = list(_itertools.accumulate([x.size for x in arrays], initial=0))
    if _scopes.interpreter.get() is None and not any(isinstance(leaf, _Array) for leaf in found):
        arrays = list(_builtins.map(_np.asarray, arrays))

    def unravel(vector: Any) -> Any:
        if _scopes.interpreter.get() is not None:
            vector = _as_array(vector)
        elif not isinstance(vector, _Array):
            vector = _np.asarray(vector)
        if vector.shape != (ends[-1],):
            raise ValueError(f"unravel needs a vector of shape {(ends[-1],)}, not {vector.shape}")
        parts = []
        for start, stop, (shape, dtype, is_scalar) in zip(ends, ends[1:], specs, strict=False):
            part = (vector if dtype.kind == "c" else vector.real)[start:stop].reshape(shape).astype(dtype)
            parts.append(part[()] if is_scalar else part)
        return structure.unflatten(parts)

    return _np.concatenate([x.reshape(-1) for x in arrays] or [_np.empty(0)]), unravel

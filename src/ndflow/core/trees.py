"""Nested arguments and results: tuples, lists, dicts, named tuples and registered classes of leaves."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ndflow.core.array import Array

if TYPE_CHECKING:
    from optree import PyTreeSpec

#: In the second, which `parameters` uses, dataclasses are containers too.
NAMESPACES = ("ndflow", "ndflow.parameters")
_NAMESPACE = NAMESPACES[0]
_is_array = Array.__instancecheck__
_only = itemgetter(0)


@functools.cache
def optree_library() -> Any:
    """The library, imported on first use because that is slow."""
    import optree

    for namespace in NAMESPACES:
        # Dicts keep their order, as they would through an undecorated function.
        dict_order = optree.dict_insertion_ordered(True, namespace=namespace)
        dict_order.__enter__()
        atexit.register(dict_order.__exit__, None, None, None)
    return optree


def flatten(tree: Any) -> tuple[list[Any], PyTreeSpec]:
    """The leaves, and the structure whose `unflatten` puts leaves back. None holds no leaf."""
    return optree_library().tree_flatten(tree, namespace=_NAMESPACE)


def opened(
    tree: Any, flatten: Callable[[Any], Any] = flatten
) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves, and a function that puts leaves back. An array, or a flat sequence of them, is quick."""
    if isinstance(tree, Array):
        return [tree], _only
    if type(tree) in (list, tuple) and all(map(_is_array, tree)):
        return list(tree), type(tree)
    leaves, structure = flatten(tree)
    return leaves, structure.unflatten


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, Array) and not others:
        return function(tree)
    return optree_library().tree_map(function, tree, *others, namespace=_NAMESPACE)


def sketch(structure: PyTreeSpec) -> str:
    """A structure for a message, such as `(array, {'w': array})`."""
    return repr(structure.unflatten([_Leaf()] * structure.num_leaves))


class _Leaf:
    def __repr__(self) -> str:
        return "array"

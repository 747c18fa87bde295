"""The trees of arrays and numbers that transforms take and return."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from ndflow.frontend.ast import expressions, lists
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.types import make_tuple
from ndflow.frontend.ast.values import External, Instance, StaticDict, is_tuple, narrow
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, to_proxy
from ndflow.ir.proxies.numbers import is_number, make_number, split_number
from ndflow.ir.structured import View


def map_leaves(ctx: Context, function: Callable[[Any], Any], tree: Any) -> Any:
    """A new tree of tuples, lists and dicts. As in `ndflow.tree`, None has no leaves."""
    cls = tree.cls if type(tree) is Instance else type(tree.value) if type(tree) is External else None
    if tree is None:
        return None
    if is_tuple(tree):
        return make_tuple(type(tree), [map_leaves(ctx, function, item) for item in tree])
    if lists.is_list(tree) and (items := lists.get_static_items(ctx, tree)) is not None:
        return lists.make_list(ctx, [map_leaves(ctx, function, item) for item in items])
    if type(tree) is StaticDict or ctx.is_dict(tree):
        return expressions.make_dict(
            ctx, [(key, map_leaves(ctx, function, item)) for key, item in ctx.get_dict_items(tree)]
        )
    if cls is not None and dataclasses.is_dataclass(cls):
        raise Unsupported("a transform is given a dataclass")
    return function(tree)


def get_leaves(ctx: Context, tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(ctx, lambda leaf: leaves.append(leaf) or leaf, tree)  # type: ignore[func-returns-value]
    return leaves


def replace_leaves(ctx: Context, tree: Any, leaves: Iterable[Any]) -> Any:
    """`tree` with new `leaves`. It consumes no more of an iterator than it needs."""
    remaining = iter(leaves)
    return map_leaves(ctx, lambda _: next(remaining), tree)


def get_structure(ctx: Context, tree: Any) -> Any:
    """A value that is equal for trees whose leaves correspond."""
    if type(tree) is StaticDict or ctx.is_dict(tree):
        return dict, [(key, get_structure(ctx, item)) for key, item in ctx.get_dict_items(tree)]
    if (is_tuple(tree) or lists.is_list(tree)) and (items := lists.get_static_items(ctx, tree)) is not None:
        return type(tree) if is_tuple(tree) else list, [get_structure(ctx, item) for item in items]
    return tree is None


def as_array(ctx: Context, value: Any) -> Any:
    """A transform's results are arrays, whose scalars are NumPy's."""
    value = narrow(ctx, value)
    if is_number(value):
        return make_number(ctx, split_number(value)[0], False)
    if type(value) is not ArrayProxy:
        raise Unsupported(f"a transformed function returns {ctx.describe_value(value)}")
    return value


def leaf_to_term(leaf: Any) -> Any:
    return leaf.term if type(leaf) is ArrayProxy else split_number(leaf)[0]


def term_to_leaf(ctx: Context, term: Any) -> Any:
    return to_proxy(ctx, term) if type(term) is View else make_number(ctx, term, False)

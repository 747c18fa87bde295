"""What both modes ask about an op: its derivative rule, and whether a derivative flows through it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ndflow.core.errors import NoGradientError
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import Effect, select_ops
from ndflow.ir.structured import MutableVariable, Op, Value, View
from ndflow.primitives import elementary
from ndflow.primitives.pointwise import pointwise_for, rows

LIST_WRITES = ("append", "set_item", "drop")
#: The ops that have no derivative, since their effects are unknown. A routine's body is known.
OPAQUE = select_ops(Effect.OPAQUE, none_of=Effect.CALLS_ROUTINE)
#: What a primitive's rule raises if it cannot run on proxies.
RULE_ERRORS = (NotImplementedError, NoGradientError, TypeError, AttributeError, ValueError)


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def is_differentiable(term: Any) -> bool:
    return type(term) in (Value, View, MutableVariable) and is_inexact(term.dtype)


def get_primitive(op: Op) -> Any:
    """The primitive whose derivative rule applies to `op`, or None."""
    if op.name != "apply":
        return op.primitive if op.name != "view" else None
    ufunc = op.params.get("ufunc") or getattr(np, op.params["function"], None)
    return (rows.get(ufunc) or pointwise_for(ufunc)) if isinstance(ufunc, np.ufunc) else None


def get_params(op: Op) -> dict[str, Any]:
    if op.name in ("apply", "evaluate"):
        return op.params.get("params", {})
    return {name: value for name, value in op.params.items() if (op.name, name) != ("scatter", "shape")}


def describe_opaque(op: Op) -> str:
    return "a call of Python" if op.name == "host" else f"a {op.name}"


def stops_gradient(op: Op) -> bool:
    return not getattr(get_primitive(op), "differentiable", True)


def differentiate_math(name: str, x: Any) -> Any:
    """The derivative at `x` of a function of `math` that is no ufunc."""
    if name not in ("erf", "erfc"):
        raise Unsupported(f"math.{name} has no compiled derivative")
    return (2 if name == "erf" else -2) / math.sqrt(math.pi) * elementary.exp(-x * x)


def _find_reachable(starts: Iterable[Any], edges: dict[Any, set[Any]]) -> set[Any]:
    pending = list(starts)
    reached = set(pending)
    for node in pending:
        pending += (successors := edges[node] - reached)
        reached |= successors
    return reached


def propagate_activity(
    flows: Iterable[tuple[Iterable[Any], Iterable[Any]]],
    sources: Iterable[Any],
    targets: Iterable[Any],
    get_nodes: Callable[[Iterable[Any]], list[Any]],
) -> tuple[set[Any], set[Any]]:
    """The varied nodes, which depend on a source, and the active ones among them, which a target depends on.

    Each flow is a pair of input terms and output terms. `get_nodes` maps terms to nodes of the graph.
    """
    successors, predecessors = defaultdict[Any, set[Any]](set), defaultdict[Any, set[Any]](set)
    for inputs, outputs in flows:
        for before in get_nodes(inputs):
            for after in get_nodes(outputs):
                successors[before].add(after)
                predecessors[after].add(before)
    varied = _find_reachable(get_nodes(sources), successors)
    return varied, varied & _find_reachable(get_nodes(targets), predecessors)

"""What NumPy would make of an array's axes, found without its numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core.dispatch import Operands, Params
from ndflow.core.layout import Order, order_of
from ndflow.core.primitive import Primitive
from ndflow.primitives.creation import layout_of
from ndflow.primitives.pointwise import Pointwise
from ndflow.primitives.views import EVERYTHING


def expand_ellipsis(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """A key with full slices in place of its ellipsis."""
    skipped = ndim - sum(entry is not None for entry in key) + 1
    if skipped < 0:
        raise IndexError(f"the array has {ndim} axes, but the key indexes {ndim - skipped}")
    return [item for entry in key for item in ([EVERYTHING] * skipped if entry is ... else [entry])]


def infer_result_order(primitive: Primitive, operands: Operands, params: Params, ndim: int) -> Order:
    """The order of axes that NumPy would give the result. It decides whether a later reshape is a view."""
    if ndim < 2 or "order" in params:
        return params.get("order")
    layouts = [params["value"]] if primitive.name == "constant" else [operand._data for operand in operands]
    if all(item.flags.c_contiguous for item in layouts):
        return None
    if isinstance(primitive, Pointwise) or primitive.name == "where":
        try:
            result = np.nditer([*layouts, None], ["zerosize_ok"], op_dtypes=[None] * len(layouts) + [bool])
        except ValueError:  # unknown sizes that fit need not have nominal sizes that do
            return None
        return order_of(result.operands[-1].shape, result.operands[-1].strides)
    if primitive.name == "reduce" and not params["keepdims"]:
        kept = [axis for axis in range(operands[0].ndim) if axis not in params["axes"]]
        return order_of(
            *[tuple(item[axis] for axis in kept) for item in (layouts[0].shape, layouts[0].strides)]
        )
    if primitive.name == "concatenate" and len(set(map(layout_of, operands))) > 1:
        return None
    follows = ("constant", "reduce", "cumulative", "stop_gradient", "sort", "concatenate")
    return order_of(layouts[0].shape, layouts[0].strides) if primitive.name in follows else None

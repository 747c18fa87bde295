"""Captures `np.stack` of a list that a counted loop grows, as the "collect" op of `list_elimination`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.frontend.ast import numpy_calls
from ndflow.frontend.ast.interpreter import AstInterpreter
from ndflow.frontend.ast.types import ArrayType, NumberType
from ndflow.frontend.ast.values import DynamicList
from ndflow.ir.analysis.loops import find_exit_targets, split_at_exit_test
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import declare_array, to_proxy
from ndflow.ir.structured import REFERENCE, Block, Loop, Op, Statement, Value, get_dtype, walk

_IRREGULAR = "it grows a list other than by one item on each iteration of a counted loop"


def _find_appended_item(append: Op, body: list[Statement]) -> Any:
    """The array or the scalar that is appended."""
    word = append.operands[1]
    unpacks = (x for x in walk(body) if type(x) is Op and x.name == "unpack" and x.results[0] is word)
    return next(unpacks).operands[0] if get_dtype(word) == REFERENCE else word


def stack_list(ctx: AstInterpreter, items: DynamicList) -> Any:
    """The list as an array. The sizes of its items must be constants or program inputs."""
    new_lists = [
        x for x in ctx.block if type(x) is Op and items.reference in x.results and x.name == "new_list"
    ]
    if not new_lists or type(items.layout.root.item) not in (ArrayType, NumberType):
        raise Unsupported(_IRREGULAR)
    parts = []
    for statement in ctx.block[ctx.block.index(new_lists[0]) + 1 :]:
        ops = [x for x in walk([statement]) if type(x) is Op and x.name == "append"]
        appends = [op for op in ops if op.operands[0] is items.reference]
        if not appends:
            continue
        item, loop = (
            _find_appended_item(appends[0], ctx.block),
            statement.body[-1] if type(statement) is Block else None,
        )
        if appends == [statement]:
            parts.append(numpy_calls.call_composition(ctx, np.expand_dims, (to_proxy(ctx, item), 0)))
            continue
        work = split_at_exit_test(loop)[0] if type(loop) is Loop and loop.count is not None else []
        shape = getattr(item, "shape", ())
        is_fixed = all(type(size) is not Value or size in ctx.program.inputs for size in shape)
        if len(appends) > 1 or appends[0] not in work or find_exit_targets(work) or not is_fixed:
            raise Unsupported(_IRREGULAR)
        rows = declare_array(ctx, get_dtype(item), (loop.count, *shape))  # type: ignore[union-attr]
        with ctx.in_prologue():
            rows.strides = tuple(ctx.dense_strides(rows.shape))
        ctx.emit("allocate", (), (rows,))
        ctx.emit("collect", (), rows=rows, item=item, append=appends[0], around=statement)
        parts.append(to_proxy(ctx, rows))
    return numpy_calls.call_composition(ctx, np.concatenate, (tuple(parts),))

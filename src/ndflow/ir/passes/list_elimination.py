"""Replaces a list that gains one item on each iteration of a counted loop with writes to an array.

    rows = []                          rows = np.empty((len(x), ...))
    for row in x:                ->    for i, row in enumerate(x):
        rows.append(f(row))                rows[i] = f(row)
    return np.stack(rows)              return rows.copy()

The front end marks each such list with an "allocate" and a "collect" op, where the list is stacked.
"""

from __future__ import annotations

from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    MutableVariable,
    Op,
    Statement,
    StructuredProgram,
    View,
    get_bodies,
    get_operands,
    numpy_dtype,
    walk,
)
from ndflow.primitives.creation import fill


def _lower_collect(op: Op, body: list[Statement]) -> None:
    rows, item, append, block = (op.params[name] for name in ("rows", "item", "append", "around"))
    body[:] = [x for x in body if x is not op and rows not in getattr(x, "results", ())]
    params = {"shape": None, "dtype": numpy_dtype(rows.dtype), "value": None, "order": None}
    body.insert(body.index(block), Op("fill", (), (rows,), params, op.site, fill))
    loop = block.body[-1]
    key = [loop.counter, *[(0, 1)] * (len(rows.shape) - 1)]
    row = View(rows.dtype, rows.shape[1:], rows.strides[1:], rows)
    writes: list[Statement] = [
        Op("view", (rows, 0), (row,), {"key": key}, op.site),
        Op("write", (row, item), (), {"combine": None}, op.site),
    ]
    # The list would hold the array itself, so `check_moves` has to rule out later writes to it.
    writes += [Assign([MutableVariable(REFERENCE)], append.operands[1:2])] * (type(item) is View)
    loop.body[loop.body.index(append) : loop.body.index(append)] = writes


def _eliminate_in_body(body: list[Statement]) -> None:
    for op in [op for op in body if type(op) is Op and op.name == "collect"]:
        _lower_collect(op, body)
    for statement in body:
        for inner in get_bodies(statement):
            _eliminate_in_body(inner)
    for new_list in [op for op in body if type(op) is Op and op.name == "new_list"]:
        users = [user for user in walk(body) if any(x is new_list.results[0] for x in get_operands(user))]
        if all(type(user) is Op and user.name == "append" for user in users):
            for inner in [body, *[x for statement in walk(body) for x in get_bodies(statement)]]:
                inner[:] = [x for x in inner if x is not new_list and x not in users]


def eliminate_lists(program: StructuredProgram) -> None:
    """Lower the "collect" ops, and then remove the lists that are only appended to."""
    _eliminate_in_body(program.body)

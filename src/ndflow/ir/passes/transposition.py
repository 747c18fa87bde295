"""Gives a nest of loops a transposed copy of a matrix that it mostly traverses by columns.

for k in range(n):                        t = a.copy(order="F")
    for j in range(k, n):          =>     for k in range(n):
        a[:, j] -= r * a[:, k]                for j in range(k, n):
                                                  t[:, j] -= r * t[:, k]
                                          a[...] = t
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.builder import Builder
from ndflow.ir.ops import ALLOCATING, WRITING, Effect, select_ops
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    If,
    Loop,
    MutableVariable,
    Op,
    Origin,
    Scalar,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_bodies,
    get_operands,
    is_same,
    numpy_dtype,
    walk,
)
from ndflow.primitives import writing

_MIN_ELEMENTS, _MAX_BYTES = 2048, 32 << 20
#: The copies are profitable if each element is visited about this many times.
_MIN_VISITS = 6
_CALLS = select_ops(Effect.CALLS_PYTHON | Effect.CALLS_ROUTINE, all_of=Effect.OPAQUE)


class _OpOccurrence(NamedTuple):
    op: Op
    body: list[Statement]
    #: The loops around it, and about how often it runs.
    loops: tuple[Loop, ...]
    runs: float


def _find_occurrences(
    body: list[Statement], loops: tuple[Loop, ...] = (), count: float = 1
) -> Iterator[_OpOccurrence]:
    for statement in body:
        if type(statement) is Op:
            yield _OpOccurrence(statement, body, loops, count)
        for inner in get_bodies(statement):
            if type(statement) is Loop:
                yield from _find_occurrences(
                    inner, (*loops, statement), count * min(sum(statement.iterations or (0, 16)) / 2, 1000)
                )
            else:
                yield from _find_occurrences(inner, loops, count)


def _map_view_axes(op: Op, parent: Sequence[int | None]) -> list[int | None] | None:
    """For each axis of a view, the matrix's axis that it runs along. None if the view is not that simple."""
    if "key" in op.params:
        rest, found = iter(parent), []
        for entry in op.params["key"]:
            axis = None if entry is None else next(rest)
            found += [axis] * (entry is None or type(entry) is tuple)
        return found if all(type(x) is not tuple or type(x[1]) is int for x in op.params["key"]) else None
    is_transpose = getattr(op.primitive, "name", "") == "transpose"
    return [parent[axis] for axis in op.params["params"]["axes"]] if is_transpose else None


def _depends_on_counter(index: Scalar, loop: Loop) -> bool:
    counters = {
        statement.results[0] for statement in loop.body if type(statement) is Op and statement.name == "get"
    }
    return type(index) is Value and not counters.isdisjoint(index.terms[0] if index.terms else (index,))


def _count_visits(matrix: View, uses: Sequence[_OpOccurrence]) -> list[float] | None:
    """How many elements are visited along each axis. None if some use of the matrix needs its layout."""
    axes: dict[View, list[int | None]] = {matrix: [0, 1]}
    visits = [0.0, 0.0]
    for op, _, loops, count in uses:
        for view in [operand for operand in op.operands if type(operand) is View and operand.root is matrix]:
            if view not in axes:
                return None
            along: list[Any] = []
            if op.name == "view":
                if (found := _map_view_axes(op, axes[view])) is None:
                    return None
                axes[op.results[0]] = found
            elif op.name in ("load", "store") and "key" in op.params:
                along = [
                    (x, 1)
                    for x, position in zip(axes[view], op.params["key"], strict=True)
                    if loops and _depends_on_counter(position, loops[-1])
                ]
            elif op.name in ALLOCATING or op.name == "write":
                sizes = [size if type(size) is int else (size.bounds or (0, 0))[1] / 2 for size in view.shape]
                along = [(x, math.prod(sizes)) for x, size in zip(axes[view], sizes, strict=True) if size > 1]
            else:
                return None
            if len(along) == 1 and along[0][0] is not None:
                visits[along[0][0]] += count * along[0][1]
    return visits


def _redirect_uses(matrix: View, copy: View, uses: Sequence[_OpOccurrence]) -> None:
    replacements = {matrix: copy}
    for op, body, _, _ in uses:
        if not any(type(operand) is View and operand in replacements for operand in op.operands):
            continue
        op.operands = [
            replacements.get(operand, operand) if type(operand) is View else operand
            for operand in op.operands
        ]
        if op.name not in ("view", "load", "store"):
            continue
        parent, builder, key = op.operands[0], Builder(op.site), op.params.get("key")
        if key is not None:
            starts = [entry[0] if type(entry) is tuple else entry for entry in key if entry is not None]
            op.operands[1] = builder.dot(starts, parent.strides)
            body[body.index(op) : body.index(op)] = builder.block
        if op.name == "view":
            rest = iter(parent.strides)
            if key is None:
                strides = [parent.strides[axis] for axis in op.params["params"]["axes"]]
            else:
                steps = [(0, (0, 0)) if entry is None else (next(rest), entry) for entry in key]
                strides = [x * entry[1] for x, entry in steps if type(entry) is tuple]
            (old,) = op.results
            op.results = [replacements.setdefault(old, View(old.dtype, old.shape, strides, parent))]


def _is_candidate(root: View) -> bool:
    if (
        len(root.shape) != 2
        or not root.is_static
        or root.origin is Origin.UNKNOWN
        or not is_same(root.strides[1], 1)
    ):
        return False
    size = math.prod(root.shape)
    return size >= _MIN_ELEMENTS and size * numpy_dtype(root.dtype).itemsize <= _MAX_BYTES


def transpose_column_accesses(program: StructuredProgram) -> None:
    aliases = None
    for statement in [statement for statement in program.body if get_bodies(statement)]:
        uses = list(_find_occurrences([statement]))
        defined = {result for use in uses for result in use.op.results}
        views = [operand for use in uses for operand in use.op.operands if type(operand) is View]
        for matrix in filter(
            _is_candidate, dict.fromkeys(view.root for view in views if view.root not in defined)
        ):
            visits = _count_visits(matrix, uses := list(_find_occurrences([statement])))
            if visits is None or visits[0] < 2 * visits[1] + _MIN_VISITS * math.prod(matrix.shape):
                continue
            aliases = aliases or AliasAnalysis(program)
            others = [node for node in (*program.body, *program.epilogue) if node is not statement]
            later = [x for statement in walk(others) for x in get_operands(statement)]
            is_shared = any(view.root is not matrix and aliases.may_alias(view, matrix) for view in views)
            is_seen = any(use.op.name in _CALLS for use in uses) and matrix.escapes
            if (
                not is_shared
                and not is_seen
                and not any(type(x) is View and x in defined and x.root is matrix for x in later)
            ):
                _insert_copies(program, statement, matrix, uses)
                aliases = None


def _insert_copies(
    program: StructuredProgram, statement: Statement, matrix: View, uses: Sequence[_OpOccurrence]
) -> None:
    site = uses[0].op.site
    copy = View(matrix.dtype, matrix.shape, (1, matrix.shape[0]), Origin.FRESH)
    is_written = any(use.op.name in WRITING and use.op.operands[0].root is matrix for use in uses)
    _redirect_uses(matrix, copy, uses)

    def make_write(target: View, source: View) -> Op:
        return Op("write", (target, source), (), {"combine": None}, site, writing.write)

    before: list[Statement] = [Op("allocate", (), [copy], {}, site), make_write(copy, matrix)]
    after: list[Statement] = [make_write(matrix, copy)] * is_written
    if is_written and matrix.origin is Origin.INPUT:
        # After an error the caller sees the writes that came before it.
        is_stale, flag = MutableVariable("bool"), Value("bool")
        before.append(Assign([is_stale], [True]))
        after.append(Assign([is_stale], [False]))
        pointers = [Value(REFERENCE), Value(ADDRESS)]
        variables, found = (
            [MutableVariable(pointer.dtype) for pointer in pointers],
            [Value(pointer.dtype) for pointer in pointers],
        )
        held, copy.escapes = View(copy.dtype, copy.shape, copy.strides, Origin.UNKNOWN), True
        before += Op("unpack", (copy,), pointers, {}, site), Assign(variables, pointers)
        write_back: list[Statement] = [
            Op("get", (), [x], {"cell": variable}, site) for x, variable in zip(found, variables, strict=True)
        ]
        write_back += Op("pack", found, [held], {}, site), make_write(matrix, held)
        program.epilogue[:0] = Op("get", (), [flag], {"cell": is_stale}, site), If(flag, write_back, [])
    position = program.body.index(statement)
    program.body[position : position + 1] = *before, statement, *after

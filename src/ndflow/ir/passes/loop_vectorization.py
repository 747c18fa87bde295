"""Loop vectorization: a loop with independent iterations becomes a block that runs for all of them at once.

    for i in range(1, n):                    i, out, row, previous = vectorize(y[1:n], x[1:n], x[:n - 1])
        y[i] = x[i] - x[i - 1]     ->        out[...] = row - previous

`dependence` decides independence. The block also needs a loop without reductions, in which each written
array is only indexed by one affine function of the counter, on one axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ndflow.core.errors import Site
from ndflow.ir.analysis import dependence
from ndflow.ir.analysis.dependence import DependenceAnalysis, IndependentLoop, SerialLoopError
from ndflow.ir.analysis.loops import find_exit_targets, split_at_exit_test
from ndflow.ir.analysis.use_def import StorageUseDef
from ndflow.ir.ops import WRITING, Effect, define_op
from ndflow.ir.passes.runner import structured_pass
from ndflow.ir.structured import (
    Block,
    Loop,
    Op,
    Origin,
    Scalar,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_bodies,
    is_same,
    walk,
)

#: A vectorized loop allocates each temporary for all iterations at once, up to this many elements.
_MAX_ELEMENTS = 2**25
#: Each element of a slice that moves with the counter costs one more view.
_MAX_WIDTH = 16
_CARRIES_VARIABLE = "a variable passes from one iteration to the next, or out of the loop"
_REASONS = {
    dependence.MEMORY_DEPENDENCE: "one trip may read or write what another writes",
    dependence.VARIABLE_DEPENDENCE: _CARRIES_VARIABLE,
    dependence.REFERENCE_DEPENDENCE: _CARRIES_VARIABLE,
}

# `counter, *rows = vectorize(count, size, *arrays)` starts a block, the rest of which runs for `size`
# iterations at once. The first `count` of them have an effect, and those of the `rows` that are written
# are stored back. `accesses` has a `StridedAccess` for each array.
define_op(
    "vectorize",
    Effect.READS | Effect.STATEFUL,
    "int64 int64 array* -> int64 array*",
    accesses=Sequence,
    is_written=Sequence,
)


class StridedAccess(NamedTuple):
    """Iteration `t` accesses the element or the slice at `start + step * t` on an axis."""

    axis: int
    start: int
    step: int
    #: The length of the slice, or 0 for an index, which drops the axis.
    width: int


def get_vector_header(statement: Statement) -> Op | None:
    """The "vectorize" op, if `statement` is a vectorized loop."""
    first = statement.body[0] if type(statement) is Block and statement.body else None
    return first if type(first) is Op and first.name == "vectorize" else None


def _match_affine(index: Any, counter: Value) -> tuple[int, int] | None:
    """The start and the step of an `index` that is affine in `counter`."""
    if type(index) is not Value:
        return None
    terms, start = index.terms or ({index: 1}, 0)
    return (start, terms[counter]) if list(terms) == [counter] else None


def _is_in_bounds(size: Scalar, start: int, step: int, length: Scalar) -> bool:
    if Value in (type(size), type(length)):
        return size is length and (start, step) == (0, 1)
    return 0 <= start < length and 0 <= start + step * (size - 1) < length


def _find_strided_accesses(op: Op, counter: Value, size: Scalar) -> set[tuple[View, StridedAccess]]:
    """Each way in which the key of `op` steps through its first operand."""
    accesses, axis = set(), -1
    widths = iter(op.results[0].shape if op.name == "view" else ())
    for entry in op.params.get("key", ()):
        width = next(widths) if entry is None or type(entry) is tuple else 0
        axis += entry is not None
        if type(entry) is tuple and is_same(entry[1], 1) and type(width) is int and 0 < width <= _MAX_WIDTH:
            entry = entry[0]
        if affine := _match_affine(entry, counter):
            (start, step), length = affine, op.operands[0].shape[axis]
            if all(_is_in_bounds(size, start + offset, step, length) for offset in (0, max(width - 1, 0))):
                accesses.add((op.operands[0], StridedAccess(axis, start, step, width)))
    return accesses


def _get_size_bound(size: Scalar) -> int:
    """A size that only the graph's caller knows counts as one."""
    if type(size) is not Value:
        return size
    return size.bounds[1] if size.bounds and size.bounds[1] <= _MAX_ELEMENTS else 1


def _estimate_largest_temporary(body: Sequence[Statement]) -> int:
    """The element count of the largest array that `body` computes."""
    ops = [op for op in walk(body) if type(op) is Op and op.name != "view"]
    views = [x for op in ops for x in (*op.results, *op.operands[: op.name == "write"]) if type(x) is View]
    return max([1, *[math.prod(map(_get_size_bound, view.shape)) for view in views]])


def _is_divergent_writing_loop(loop: Statement) -> bool:
    """Once vectorized, each iteration of such a loop would cost the whole of the arrays that it writes."""
    if type(loop) is not Loop or (
        type(loop.count) is int and not find_exit_targets(split_at_exit_test(loop)[0])
    ):
        return False
    return any(type(op) is Op and op.name in WRITING for op in walk(loop.body))


def _make_row(array: View, access: StridedAccess) -> View:
    shape = array.shape[: access.axis] + (access.width,) * bool(access.width) + array.shape[access.axis + 1 :]
    return View(array.dtype, shape, [0] * len(shape), Origin.UNKNOWN)


def _index_row(op: Op, row: View, access: StridedAccess) -> None:
    key = list(op.params["key"])
    position = [position for position, entry in enumerate(key) if entry is not None][access.axis]
    key[position : position + 1] = [(0, 1)] * bool(access.width)
    op.operands, op.params = (row, *op.operands[1:]), op.params | {"key": key}


def _extract_rows(
    work: list[Statement], counter: Value, size: Scalar, use_def: StorageUseDef
) -> tuple[dict[tuple[View, StridedAccess], View], list[bool]]:
    """Make the ops of `work` index rows in place of arrays. Returns the rows, and which are written."""
    get_storage, ops = use_def.get_storage, [op for op in walk(work) if type(op) is Op]
    local = {result for op in ops for result in op.results}
    written = {get_storage(op.operands[0]) for op in ops if op.name in WRITING} - local
    common: dict[View, set[tuple[View, StridedAccess]]] = {}
    for op in ops:
        for position, x in enumerate(op.operands):
            if type(x) is View and x not in local and (storage := get_storage(x)) in written:
                candidates = set() if position else _find_strided_accesses(op, counter, size)
                candidates = {pair for pair in candidates if pair[1].width <= abs(pair[1].step)}
                common[storage] = common.get(storage, candidates) & candidates
    if not all(common.values()):
        raise SerialLoopError(dependence.MEMORY_DEPENDENCE)
    rows: dict[tuple[View, StridedAccess], View] = {}
    for op in [op for op in ops if op.params.get("key") and op.operands[0] not in local]:
        if candidates := common.get(get_storage(op.operands[0])) or _find_strided_accesses(op, counter, size):
            pair = min(candidates, key=lambda pair: pair[1].axis)
            _index_row(op, rows.setdefault(pair, _make_row(*pair)), pair[1])
    return rows, [get_storage(array) in written for array, _ in rows]


def _vectorize_loop(analysis: IndependentLoop, use_def: StorageUseDef, inputs: Sequence[Any]) -> Block:
    """The rows of the written arrays are disjoint, so the run-time tests of `analysis` are not needed."""
    loop: Any = analysis.loop
    if analysis.reductions or analysis.live_out:
        raise SerialLoopError(_CARRIES_VARIABLE)
    work = [x for x in split_at_exit_test(loop)[0] if loop.counter not in getattr(x, "results", ())]
    size = loop.count if type(loop.count) is int or loop.count in inputs else loop.iterations[1]
    if _get_size_bound(size) * _estimate_largest_temporary(work) > _MAX_ELEMENTS:
        raise SerialLoopError("all of its iterations at once could need too much memory")
    if any(map(_is_divergent_writing_loop, walk(work))):
        raise SerialLoopError(
            "a loop inside it writes to arrays, and differs in length from iteration to iteration"
        )
    rows, is_written = _extract_rows(work, loop.counter, size, use_def)
    operands = (loop.count, size, *[array for array, _ in rows])
    params = {"accesses": [access for _, access in rows], "is_written": is_written}
    return Block([Op("vectorize", operands, (loop.counter, *rows.values()), params, loop.site), *work])


@structured_pass
def vectorize_loops(
    program: StructuredProgram, size_inputs: Sequence[Value]
) -> list[tuple[Site, str | None]]:
    """Returns each loop's site, and the reason why it stays serial or None.

    `program` must have passed `check_moves`. A loop whose count is one of `size_inputs` needs no padding.
    """
    dependences, use_def = DependenceAnalysis(program, None), StorageUseDef(program)
    # The analysis describes the program as it is now, so it sees every loop before any is rewritten.
    analyses: dict[Loop, IndependentLoop] = {}
    reasons: dict[Loop, str | None] = {}
    for loop in [loop for loop in walk(program.body) if type(loop) is Loop]:
        try:
            reasons[loop] = None
            analyses[loop] = dependences.analyze_loop(loop)
        except SerialLoopError as error:
            reasons[loop] = str(error)

    def visit(body: list[Statement]) -> None:
        for index, loop in enumerate(body):
            if type(loop) is Loop and loop in analyses:
                try:
                    block = _vectorize_loop(analyses[loop], use_def, size_inputs)
                    body[index : index + 1] = block, *analyses[loop].exit_arm
                except SerialLoopError as error:
                    reasons[loop] = str(error)
            for inner in get_bodies(body[index]):
                visit(inner)

    visit(program.body)
    return [(loop.site, reason and _REASONS.get(reason, reason)) for loop, reason in reasons.items()]

"""Checks that a program means the same if its variables hold arrays by value and not by reference.

A move assigns an array to a variable, where paths join. The two meanings agree if nothing writes to the
array afterwards, as in `x = x + 1`, or if its old name is dead, as in `old, new = new, old`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ndflow.ir.analysis.use_def import StorageUseDef
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import WRITING
from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    Jump,
    Loop,
    Op,
    Statement,
    StructuredProgram,
    View,
    get_bodies,
)


class _ArrayMove(NamedTuple):
    #: Each variable, and the storage that is assigned to it.
    pairs: list[tuple[Any, View]]
    position: int
    #: The target of the jump that follows, or None if the next statement runs.
    target: Any


class _LiveRanges:
    """Numbers the statements in program order, and records the positions at which each storage appears."""

    def __init__(self, program: StructuredProgram) -> None:
        self._use_def, self._position = StorageUseDef(program), 0
        self.spans: dict[Any, tuple[int, int]] = {}
        self.definitions: dict[Any, int] = {}
        self.uses: dict[Any, list[float]] = defaultdict(list)
        self.writes: dict[Any, list[float]] = defaultdict(list)
        #: From a storage or a variable to the variables, scalars and storages that receive its reference.
        self.flows: dict[Any, list[Any]] = defaultdict(list)
        self.moves: list[_ArrayMove] = []
        self._storages: dict[Any, View] = {}
        self._visit_body(program.body, None)

    def _visit_body(self, body: Sequence[Statement], final_target: Any) -> None:
        for statement, following in zip(body, [*body[1:], None], strict=False):
            start = self._position = self._position + 1
            target = final_target if following is None else getattr(following, "target", None)
            for term in self._use_def.get_uses(statement):
                self.uses[term].append(start)
            if type(statement) is Op:
                self._visit_op(statement)
            elif type(statement) is Assign:
                pairs = zip(statement.cells, statement.operands, strict=True)
                moved = [(variable, self._storages[x]) for variable, x in pairs if x in self._storages]
                self.moves.append(_ArrayMove(moved, start, target))
                for variable, storage in moved:
                    self.flows[storage].append(variable)
            for inner in get_bodies(statement):
                self._visit_body(inner, None if type(statement) is Loop else target)
            if type(statement) is not Jump:
                self.spans[statement] = start, self._position

    def _visit_op(self, op: Op) -> None:
        self.definitions.update(dict.fromkeys(op.results, self._position))
        if op.name in WRITING:
            self.writes[self._use_def.get_storage(op.operands[0])].append(self._position)
        elif op.name == "unpack":
            self._storages[op.results[0]] = self._use_def.get_storage(op.operands[0])
        elif op.name == "pack" or (op.name == "get" and op.results[0].dtype == REFERENCE):
            self.flows[op.params["cell"] if op.name == "get" else op.operands[0]].append(op.results[0])

    def is_written_through(self, variable: Any) -> bool:
        reached = [variable]
        for term in reached:
            reached += [other for other in self.flows[term] if other not in reached]
        return any(self.writes[term] for term in reached)

    def is_reachable(self, positions: Sequence[float], storage: View, move: _ArrayMove) -> bool:
        """Whether one of `positions` can run after `move`, before `storage` is defined again."""
        resumption = move.position if move.target is None else self.spans[move.target][1]
        definition = self.definitions.get(storage, 0)
        loops = [span for statement, span in self.spans.items() if type(statement) is Loop]
        headers = [first for first, last in loops if definition < first <= resumption <= last]
        if type(move.target) is Loop and not headers:
            return False
        return any(position > min(headers, default=resumption) for position in positions)


def check_moves(program: StructuredProgram, live_out: Collection[View]) -> set[View]:
    """Returns the storages that may be written. The caller can read those in `live_out` afterwards."""
    ranges = _LiveRanges(program)
    writes = defaultdict(list, {storage: list(positions) for storage, positions in ranges.writes.items()})
    for storage in live_out:
        ranges.uses[storage].append(math.inf)
    for move in ranges.moves:
        for variable, storage in move.pairs:
            writes[storage] += [move.position] * ranges.is_written_through(variable)
    for move in ranges.moves:
        storages = [storage for _, storage in move.pairs]
        for variable, storage in move.pairs:
            is_shared = storages.count(storage) > 1 or ranges.is_reachable(
                ranges.uses[storage], storage, move
            )
            if is_shared and (
                ranges.is_written_through(variable) or ranges.is_reachable(writes[storage], storage, move)
            ):
                raise Unsupported(
                    "an array that it writes has two names, and a branch or a loop rebinds one of them"
                )
    return {storage for storage, positions in writes.items() if positions}

"""Bounds the memory of a gradient's outermost loops, whatever their iteration counts.

Once the tape holds half of the budget, the forward pass drops what each iteration has pushed, and
periodically pushes a checkpoint instead: all the state that the next iteration depends on. The backward pass
has a clone of the loop, which replays the iterations from the latest checkpoint whenever the tape runs out.

    tape:  iterations 0 to 99 | saved variables | checkpoint at 100 | checkpoint at 180 | last checkpoint
"""

from __future__ import annotations

import math
import operator
import os
import re
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from ndflow.core.generators import rewinder
from ndflow.ir.analysis.control_flow import find_raising_statements
from ndflow.ir.analysis.use_def import find_free_values
from ndflow.ir.checked_builder import CheckedBuilder
from ndflow.ir.cloning import Cloner
from ndflow.ir.ops import WRITING
from ndflow.ir.proxies.arrays import emit_pack, emit_unpack
from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    Block,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Origin,
    Scalar,
    Statement,
    Value,
    View,
    get_bodies,
    numpy_dtype,
    walk,
)
from ndflow.transforms.autodiff.structured.operations import LIST_WRITES, OPAQUE
from ndflow.transforms.autodiff.structured.reverse.saved_values import SavedValues, pop, pop_values, push

_DEFAULT_MEGABYTES = 64
#: The iterations between two checkpoints push at least this fraction of the budget.
_MIN_REPLAY_FRACTION = 1 / 64
#: Results of `drop_iteration` in `runtime/tapes.c`.
_NO_CHECKPOINT, _FIRST_CHECKPOINT = 0, 1


class ReversedLoop(NamedTuple):
    """A loop, and the insertion points for checkpoints in its backward pass."""

    loop: Loop
    iterations: MutableVariable
    #: The body of the backward loop, whose last two statements step back from `iteration`.
    backward_body: list[Statement]
    iteration: Value
    #: The block that ends with the backward loop.
    end: Block


def _read_memory_budget() -> int:
    setting = os.environ.get("NDFLOW_GRADIENT_MEMORY", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", setting):
        return int(float(setting) * 2**20)
    if setting:
        warnings.warn(
            f"NDFLOW_GRADIENT_MEMORY={setting!r} is no number of megabytes, and is ignored", stacklevel=2
        )
    return _DEFAULT_MEGABYTES << 20


def _bound_tape_bytes(builder: CheckedBuilder, body: Sequence[Statement], leaving: set[Statement]) -> float:
    """An upper bound on the bytes that `body` pushes, apart from the pushes in `leaving`."""
    total = 0.0
    pushes = any(type(statement) is Op and statement.name == "push" for statement in body)
    for statement in body:
        if type(statement) is not Op:
            inner = sum(_bound_tape_bytes(builder, part, leaving) for part in get_bodies(statement))
            if inner and type(statement) is Loop:
                inner *= math.inf if statement.iterations is None else statement.iterations[1]
            total += inner
        elif statement.name == "push" and statement not in leaving:
            total += 16 * len(statement.operands)
        elif statement.name == "unpack" and pushes:
            root = statement.operands[0].root
            max_size = math.prod(builder.bounds(size)[1] for size in root.shape)
            total += max_size * numpy_dtype(root.dtype).itemsize
    return total


def _locate_statement(statement: Statement, body: list[Statement]) -> tuple[list[Statement], int]:
    bodies = [body, *[inner for outer in walk(body) for inner in get_bodies(outer)]]
    return next((block, block.index(statement)) for block in bodies if statement in block)


def _capture_generators(*generators: Any) -> Callable[[], Any]:
    steps = list(map(rewinder, generators))
    return lambda: [step() for step in steps]


class LoopCheckpointer:
    def __init__(self, saved: SavedValues, list_adjoints: Any, reversed_loop: ReversedLoop) -> None:
        """The forward pass must be instrumented already."""
        analysis, loop = saved.analysis, reversed_loop.loop
        self.builder, self.analysis, self.saved = saved.builder, analysis, saved
        self._list_adjoints, self._reversed = list_adjoints, reversed_loop
        inside = list(walk([loop]))
        self._ops = [statement for statement in inside if type(statement) is Op]
        self._defined = {result for op in self._ops for result in op.results}
        self._labels, self._failing = set(inside), set(find_raising_statements(loop.body))
        later = analysis.statements[analysis.statements.index(loop) :]
        self._later_ops = [statement for statement in later if type(statement) is Op]
        generators = [op.params["generator"] for op in self._ops if "generator" in op.params]
        self._generators = list(dict.fromkeys(generators))
        self._free_terms = find_free_values(loop.body) + [x for x in self._generators if type(x) is Value]

        assignments = [statement for statement in inside if type(statement) is Assign]
        assigned = dict.fromkeys(variable for statement in assignments for variable in statement.cells)
        outside = [x for x in walk(analysis.body) if type(x) is Assign and x not in self._labels]
        elsewhere = {variable for statement in outside for variable in statement.cells}
        self._saved_variables = list(filter(saved.get_variables().__contains__, assigned))
        read = dict.fromkeys(op.params["cell"] for op in self._ops if op.name == "get")
        self._carried = [
            x for x in read if x not in self._saved_variables and (x in elsewhere or x not in assigned)
        ]

        self._changed = {analysis.node(op.operands[0]) for op in self._later_ops if op.name in WRITING}
        # Arrays from outside the function may alias each other.
        outer = set(map(analysis.node, analysis.outer_roots))
        self._changed |= outer if outer & self._changed else set()
        roots = {x.root: x for x in self._free_terms if type(x) is View and analysis.node(x) in self._changed}
        references = [
            x for x in self._carried if x.dtype == REFERENCE and analysis.get_storage_node(x) in self._changed
        ]
        #: What a checkpoint copies the memory of.
        self._copied: list[Any] = [*roots.values(), *references]
        #: The iteration below which the tape has gaps, and two counts for replays.
        self._lowest_iteration, self._checkpoint_count, self._list_length = (
            MutableVariable("int64") for _ in range(3)
        )

    # Whether a replay would do as the forward pass did

    def _is_on_outer_list(self, op: Op, names: Sequence[str]) -> bool:
        """Whether `op` has one of `names`, and uses a list that the same iteration has not created."""
        if op.name not in names or op.operands[0] is self._list_adjoints:
            return False
        definition = self.analysis.definitions.get(op.operands[0])
        return definition is None or definition.name != "new_list" or op.operands[0] not in self._defined

    def _can_replay(self) -> bool:
        for op in [op for op in self._ops if op not in self._failing]:
            if op.name in OPAQUE and op.results and "generator" not in op.params:
                return False
            if self._is_on_outer_list(op, LIST_WRITES) and op.operands[0] in self._defined:
                return False
        if not self._defined.isdisjoint(self._generators):
            return False
        reads = [op for op in self._ops if self._is_on_outer_list(op, ("item", "length"))]
        reads_arrays = any(REFERENCE in op.params.get("slots", ()) for op in reads)
        if reads_arrays and self.analysis.carried & self._changed:
            return False
        return not reads or not any(self._is_on_outer_list(op, LIST_WRITES) for op in self._later_ops)

    def rewrite(self) -> None:
        """Add checkpoints to both passes, if the loop may exceed the budget and can be replayed."""
        builder, loop, budget = self.builder, self._reversed.loop, _read_memory_budget()
        leaving = {x for jump in self.analysis.find_exits(loop) for x in self.saved.before[jump]}
        if _bound_tape_bytes(builder, [loop], leaving) <= budget / 2 or not self._can_replay():
            return
        builder.site, parts = loop.site, [list[Statement]() for _ in range(3)]
        with self.saved.in_forward_pass(parts[0]):
            builder.emit("limit_tape", [budget // 2])
            builder.assign([self._lowest_iteration, self._checkpoint_count], [0, 0])
            free_variables = {
                x: self._store_in_variables(x) for x in self._free_terms if not self.analysis.is_available(x)
            }
        with self.saved.in_forward_pass(parts[1]):
            min_bytes = int(budget * _MIN_REPLAY_FRACTION)
            builder.emit_if(builder.fresh("tape_is_full", "bool"), lambda: self._drop_iteration(min_bytes))
        with self.saved.in_forward_pass(parts[2]):
            self._refill_tape(free_variables)
        body, index = _locate_statement(loop, self.analysis.body)
        body[index:index] = parts[0]
        loop.body[-1:-1] = parts[1]
        backward_body, end = self._reversed.backward_body, self._reversed.end
        backward_body[-2:-2] = parts[2]
        inner_end = Block(end.body[:])
        end.body[:] = inner_end, Op("end_replays", (), (), {}, loop.site)
        # The jump that ends the backward loop must not skip that op.
        for statement in walk(backward_body):
            if type(statement) is Jump and statement.target is end:
                statement.target = inner_end

    def _store_in_variables(self, x: Any) -> list[MutableVariable]:
        """New variables that hold `x`, which is defined before the loop."""
        parts = emit_unpack(self.builder, x) if type(x) is View else [x]
        self.builder.assign(variables := [MutableVariable(part.dtype) for part in parts], parts)
        return variables

    def _save_generators(self, generators: Sequence[Value | int]) -> Sequence[Value]:
        return self.builder.emit_callback(_capture_generators, generators, FunctionType) if generators else []

    def _rewind(self, rewinders: Sequence[Scalar]) -> None:
        for rewind in rewinders:
            self.builder.emit_callback(operator.call, [rewind])

    # The forward pass

    def _drop_iteration(self, min_bytes: int) -> None:
        builder = self.builder
        status = builder.fresh("drop_iteration", "int64", min_bytes)
        builder.assign([self._lowest_iteration], [builder.get(self._reversed.iterations)])
        needs_checkpoint = builder.compare("not_equal", status, _NO_CHECKPOINT)
        builder.emit_if(needs_checkpoint, lambda: self._push_checkpoint(status))

    def _push_checkpoint(self, status: Scalar) -> None:
        builder = self.builder
        is_first = builder.compare("equal", status, _FIRST_CHECKPOINT)
        builder.emit_if(is_first, lambda: push(builder, self._saved_variables))
        references = [emit_unpack(builder, x)[0] if type(x) is View else builder.get(x) for x in self._copied]
        others: list[Scalar] = [builder.fresh("copy_storage", REFERENCE, x) for x in references]
        others += self._save_generators(self._generators)
        others += (
            builder.fresh("enrolled", "int64"),
            builder.fresh("length", "int64", self._list_adjoints) if self._list_adjoints else 0,
        )
        builder.emit("push", others, slots=[REFERENCE] * (len(others) - 2) + ["int64"] * 2)
        push(builder, self._carried)
        builder.increment(self._checkpoint_count, 1)
        builder.emit("mark_tape", ())

    # The backward pass

    def _refill_tape(self, free_variables: dict[Any, list[MutableVariable]]) -> None:
        builder, done, retry = self.builder, Block(), Loop(self._reversed.loop.site)
        builder.block.append(done)
        done.body.append(retry)
        builder.block = retry.body
        lowest = builder.get(self._lowest_iteration)
        builder.jump_if(builder.compare("not_equal", lowest, self._reversed.iteration), done)

        def resume_from_tape() -> None:
            pop(builder, self._saved_variables)
            builder.assign([self._lowest_iteration], [0])
            builder.block.append(Jump(done))

        builder.emit_if(builder.compare("equal", builder.get(self._checkpoint_count), 0), resume_from_tape)
        builder.increment(self._checkpoint_count, -1)
        cloner = Cloner({variable: variable for variable in self._saved_variables}, self._replace_in_replay)
        for x in sorted(free_variables, key=lambda term: type(term) is View):
            parts = list(map(builder.get, free_variables[x]))
            if type(x) is View:
                view = View(x.dtype, cloner.remap(x.shape), cloner.remap(x.strides), Origin.UNKNOWN)
                view.writeable, cloner.mapping[x] = x.writeable, emit_pack(builder, view, *parts)
            else:
                parts[0].bounds, cloner.mapping[x] = x.bounds, parts[0]
        generator_states = self._save_generators(cloner.remap(self._generators))
        self._restore(cloner)
        builder.assign([self._lowest_iteration], [builder.get(cloner.remap(self._reversed.iterations))])
        self._replay(cloner)
        self._rewind(generator_states)
        builder.block.append(Jump(retry))

    def _restore(self, cloner: Cloner) -> None:
        builder, analysis, carried = self.builder, self.analysis, self._carried
        values = pop_values(builder, carried)
        builder.assign(cloner.remap(carried), values)
        dtypes = [REFERENCE] * (len(self._copied) + bool(self._generators)) + ["int64"] * 2
        *others, enrolled, entries = pop_values(builder, list(map(MutableVariable, dtypes)))
        for x, copy in zip(self._copied, others, strict=False):
            reference = (
                emit_unpack(builder, cloner.remap(x))[0] if type(x) is View else values[carried.index(x)]
            )
            # The backward pass goes on to undo the writes to the others.
            node = analysis.node(x) if type(x) is View else analysis.get_storage_node(x)
            builder.emit("restore_storage", (reference, copy, int(node not in analysis.restored)))
        self._rewind(others[len(self._copied) :])
        builder.emit("rewind_tape", [enrolled])
        builder.assign([self._list_length], [entries])

    def _replay(self, cloner: Cloner) -> None:
        builder, loop, end = self.builder, self._reversed.loop, Block()
        replay = cloner.mapping[loop] = Loop(loop.site)
        for jump in self.analysis.find_exits(loop):
            cloner.mapping[jump.target] = end
        builder.block.append(end)
        end.body.append(replay)
        with self.saved.in_forward_pass(replay.body):
            iterations = builder.get(cloner.remap(self._reversed.iterations))
            builder.jump_if(builder.compare("greater_equal", iterations, self._reversed.iteration), end)
        replay.body += cloner.body(loop.body)

    def _replace_in_replay(self, cloner: Cloner, op: Statement) -> list[Statement] | None:
        """A replay omits effects, and the list of adjoints has its entries already."""
        if type(op) is not Op or op in self._failing:
            return None
        builder, replacement = self.builder, list[Statement]()
        if self._list_adjoints is not None and op.operands[:1] == (self._list_adjoints,):
            with self.saved.in_forward_pass(replacement):
                entries = builder.get(self._list_length)
                cloner.mapping.update(dict.fromkeys(op.results, entries))
                builder.assign([self._list_length], [builder.add(entries, int(op.name == "append"))])
            return replacement
        is_effect = op.name == "host" and "generator" not in op.params
        return replacement if is_effect or self._is_on_outer_list(op, LIST_WRITES) else None

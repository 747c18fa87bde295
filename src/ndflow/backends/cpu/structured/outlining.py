"""Outlines runs of heavy array ops with static shapes as graph programs, which are fused and use threads.

loop:                                   loop:
    v = 0.25 * (u[2:] + u[:-2])   =>        v, change = table(u)
    change = max(abs(v - u[1:-1]))
"""

from __future__ import annotations

import ctypes
import math
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from ndflow.backends.cpu.plan import Plan, compile_program
from ndflow.backends.cpu.schedule.table import ARENA_SLOT, FIRST_INPUT_SLOT
from ndflow.backends.cpu.structured import unrolling
from ndflow.backends.cpu.structured.function import ITEMS, StructuredFunction
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm.casts import itemsize
from ndflow.core.overlaps import Overlaps, find_overlaps
from ndflow.core.program import Instruction, Program, Var
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.analysis.control_flow import is_exit_check
from ndflow.ir.analysis.cost import is_heavy
from ndflow.ir.analysis.use_def import count_uses
from ndflow.ir.ops import ARITHMETIC, ARRAY_OPS, WRITING, Effect, define_op
from ndflow.ir.passes.runner import structured_pass
from ndflow.ir.structured import (
    INTEGER_SPEC,
    PYTHON_SCALAR,
    Loop,
    Op,
    Statement,
    StructuredProgram,
    Value,
    View,
    get_bodies,
    get_dtype,
    get_uses,
    make_call_spec,
    numpy_dtype,
    walk,
)
from ndflow.primitives.views import index
from ndflow.runtime._native import array_at


def _make_graph_variable(term: Any) -> Var:
    var = Var.__new__(Var)
    var.dtype, var.is_scalar = numpy_dtype(get_dtype(term)), type(term) is not View
    var.offset, var.owner = 0, None
    var.shape = () if var.is_scalar else term.shape
    var.strides = () if var.is_scalar else tuple(stride * var.dtype.itemsize for stride in term.strides)
    var.value = None if isinstance(term, (Value, View)) else var.dtype.type(term)
    return var


def _is_static_view(op: Op) -> bool:
    return (
        op.name == "view"
        and type(op.operands[1]) is int
        and op.operands[0].is_static
        and op.results[0].is_static
    )


def _can_outline(op: Op) -> bool:
    if op.name == "evaluate":
        if not hasattr(op.primitive, "gufunc") or op.primitive.gufunc(op.params["params"]) is None:
            return False
    elif op.name not in ARRAY_OPS or op.primitive is None or op.name == "search":
        return False
    return all(term.is_static for term in (*op.operands, *op.results) if type(term) is View)


class GraphRegion:
    """A graph program, with the values of the structured program that are its inputs and outputs."""

    def __init__(
        self,
        ops: Sequence[Op],
        views: dict[View, Op],
        is_live: Any,
        aliases: AliasAnalysis,
        repeat_count: int = 1,
    ) -> None:
        self._views, self._variables = views, dict[Any, Var]()
        self.program = Program()
        self.inputs: list[Any] = []
        for _ in range(repeat_count):
            for op in ops:
                self._add(op)
        self.outputs = [result for op in ops if op.name != "view" for result in op.results if is_live(result)]
        self.program.outputs = [self._variables[value] for value in self.outputs]
        self.written = self.program.written_inputs()
        #: The pairs of inputs that must not overlap for the plan to hold.
        self.disjoint_pairs = [
            (self.inputs[written], other)
            for written in self.written
            for position, other in enumerate(self.inputs)
            if type(other) is View
            and aliases.may_alias(other, self.inputs[written])
            and (position > written or position not in self.written)
        ]
        self._plans: dict[Any, tuple[Plan, tuple[Any, ...]]] = {}

    def _add(self, op: Op) -> None:
        if op.name == "view":
            self._variables.pop(op.results[0], None)
            return
        operands = tuple(map(self._get_graph_variable, op.operands))
        results = tuple(map(_make_graph_variable, op.results))
        self._variables.update(zip(op.results, results, strict=True))
        params = dict(op.params["params"] if op.name == "evaluate" else op.params)
        if op.name == "scatter":
            del params["shape"]
        self.program.instructions.append(Instruction(op.primitive, operands, params, results, op.site))

    def _get_graph_variable(self, term: Any) -> Var:
        if not isinstance(term, (Value, View)):
            return _make_graph_variable(term)
        if term not in self._variables:
            var = _make_graph_variable(term)
            if term in self._views:
                op = self._views[term]
                var.offset = op.operands[1] * var.dtype.itemsize
                self.program.instructions.append(
                    Instruction(index, (self._get_graph_variable(op.operands[0]),), {}, (var,), op.site)
                )
            else:
                self.inputs.append(term)
                self.program.inputs.append(var)
            self._variables[term] = var
        return self._variables[term]

    def plan(self, overlaps: Overlaps) -> tuple[Plan, tuple[Any, ...]]:
        """The plan for these `overlaps` of the inputs, and its entry for `frames.c`."""
        key = tuple(overlaps.items())
        if key not in self._plans:
            plan = compile_program(self.program, overlaps)
            self._plans.setdefault(key, (plan, (plan.table, plan.is_brief, plan.fail)))
        return self._plans[key]

    def replan_for_overlaps(self, slots: int) -> tuple[int, int]:
        """For inputs that turn out to overlap: the address of another entry, and the bytes of its arena."""
        addresses = (ctypes.c_int64 * (FIRST_INPUT_SLOT + len(self.inputs))).from_address(slots)
        arrays = [
            None if var.is_scalar else array_at(address, var.dtype, var.shape, var.strides, self)
            for var, address in zip(self.program.inputs, addresses[FIRST_INPUT_SLOT:], strict=True)
        ]
        plan, entry = self.plan(find_overlaps(arrays, self.written))
        return id(entry), plan.arena_bytes

    def has_interleaved_inputs(self) -> bool:
        """Whether it accesses parts of one array that interleave, by offsets that vary, as columns do."""
        return any(
            first.root is second.root and _count_spanned_elements(first) > 2 * math.prod(first.shape)
            for first, second in self.disjoint_pairs
        )


def _count_spanned_elements(view: View) -> int:
    return 1 + sum(abs(stride) * (size - 1) for size, stride in zip(view.shape, view.strides, strict=True))


class _RegionOutliner:
    def __init__(self, program: StructuredProgram, aliases: AliasAnalysis, parallel: Container[Loop]) -> None:
        self._uses, self._aliases, self._parallel = count_uses(program), aliases, parallel
        self._views = {
            statement.results[0]: statement
            for statement in walk(program.body)
            if type(statement) is Op and _is_static_view(statement)
        }
        self.regions: list[GraphRegion] = []

    def outline(self, body: list[Statement]) -> None:
        done: list[Statement] = []
        pending: list[Op] = []
        defined: set[Any] = set()
        for statement in body:
            unrolled = self._outline_iterations(statement) if type(statement) is Loop else None
            for inner in get_bodies(statement):
                self.outline(inner)
            if unrolled is not None:
                unrolling.insert_unrolled_loop(statement, unrolled)  # type: ignore[arg-type]
            if type(statement) is Op and (
                _can_outline(statement) or (_is_static_view(statement) and statement.operands[0] in defined)
            ):
                if statement.name == "view":
                    self._views[statement.results[0]] = statement
                pending.append(statement)
                defined.update(statement.results)
                continue
            if pending and not _can_hoist(statement, pending, defined):
                done += self._outline_ops(pending)
                pending, defined = [], set()
            done.append(statement)
        body[:] = done + self._outline_ops(pending)

    def _outline_ops(self, ops: list[Op]) -> list[Op]:
        if not any(map(is_heavy, ops)):
            return ops
        inside = Counter(use for op in ops for use in get_uses(op))
        live = {
            getattr(result, "root", result)
            for op in ops
            for result in op.results
            if self._uses[result] > inside[result]
        }
        if (outlined := self._make_region_op(ops, live)) is None:
            return ops
        return [outlined, *[op for op in ops if op.name == "view" and op.results[0].root in live]]

    def _outline_iterations(self, loop: Loop) -> Op | None:
        ops = [] if loop in self._parallel else unrolling.find_stencil_ops(loop, self._aliases)
        if not ops or not all(_can_outline(op) or _is_static_view(op) for op in ops):
            return None
        self._views.update({op.results[0]: op for op in ops if op.name == "view"})
        return self._make_region_op(ops, set(), unrolling.UNROLL_FACTOR)

    def _make_region_op(self, ops: list[Op], live: set[Any], repeat_count: int = 1) -> Op | None:
        region = GraphRegion(ops, self._views, live.__contains__, self._aliases, repeat_count)
        if region.has_interleaved_inputs() or region.plan({})[0].calls_python:
            return None
        self.regions.append(region)
        return Op("table", region.inputs, region.outputs, {"region": region}, ops[0].site)


define_op(
    "table",
    Effect.READS | Effect.ALLOCATES | Effect.LOOPS | Effect.STATEFUL | Effect.MAY_FAIL,
    "any* -> any*",
    region=GraphRegion,
)


@register_lowering("table")
def _lower_table(f: StructuredFunction, op: Op) -> None:
    region = op.params["region"]
    plan, entry = region.plan({})
    slots, buffers = f.stack(8 * (FIRST_INPUT_SLOT + len(op.operands) + len(op.results))), {}
    for position, term in enumerate((*op.operands, *op.results)):
        is_input = position < len(op.operands)
        if type(term) is View and not is_input:
            f.allocate(term)
        elif type(term) is not View:
            buffers[term] = f.stack(itemsize(term.dtype))
            if is_input:
                f.write(buffers[term], term.dtype, f.element(term))
        start = f.arrays[term].address if type(term) is View else buffers[term]
        f.set(f.offset_by(slots, "int64", FIRST_INPUT_SLOT + position), start, ITEMS)
    chosen = [
        f.emit("int64", 1, f"ptrtoint {f.link_address(id(entry), region)} to i64"),
        f.integer(plan.arena_bytes),
    ]
    if region.disjoint_pairs:
        overlaps = f.constant("bool", False)
        for pair in region.disjoint_pairs:
            overlaps |= f.spans_overlap(*pair)
        result_specs = ((numpy_dtype("int64"), PYTHON_SCALAR),) * 2
        callback = f.linkage.program.add_callback(
            make_call_spec(region.replan_for_overlaps, [INTEGER_SPEC]), result_specs
        )
        replan = lambda: [word[0] for word in f.call_python(callback, [("address", (slots,))], ["int64"] * 2)]  # noqa: E731
        chosen = f.when(overlaps, replan, chosen, rare=True)
    if plan.arena_bytes or region.disjoint_pairs:
        arena = f.renew_block("renew", chosen[1], holder=f.arena_holder)
        f.set(f.offset_by(slots, "int64", ARENA_SLOT), arena, ITEMS)
    f.check(f.helper("run_table", "int64", f.frame, chosen[0], slots))
    f.spend_fuel(int(plan.cost))
    f.scalars.update(
        {result: f.read(buffers[result], result.dtype) for result in op.results if result in buffers}
    )


def _can_hoist(statement: Statement, pending: Sequence[Op], defined: set[Any]) -> bool:
    """Whether a statement may move in front of some array operations, so that they stay together."""
    if not all(defined.isdisjoint(get_uses(node)) for node in walk([statement])):
        return False
    if type(statement) is Op and (
        statement.name in ARITHMETIC or statement.name in ("view", "pack", "get", "shadow", "retire")
    ):
        return True
    if any(op.name in WRITING for op in pending):
        return False
    if is_exit_check(statement):
        # The error of an "evaluate" has to come first.
        return not any(op.name == "evaluate" for op in pending)
    return type(statement) is Op and statement.name in ("load", "length")


@structured_pass
def outline_regions(
    program: StructuredProgram, aliases: AliasAnalysis, parallel: Container[Loop]
) -> list[GraphRegion]:
    """The iterations of the `parallel` loops go to threads, and so stay as they are."""
    outliner = _RegionOutliner(program, aliases, parallel)
    for body in program.bodies():
        outliner.outline(body)
    return outliner.regions

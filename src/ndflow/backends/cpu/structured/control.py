"""Emits a structured program as an LLVM module: its branches, loops, subroutines and Python callbacks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ndflow.backends.cpu.structured import axis_ops, gradients, lists, memory_ops  # noqa: F401 (lowerings)
from ndflow.backends.cpu.structured.array_ops import find_fused_results
from ndflow.backends.cpu.structured.function import (
    ITEMS,
    METADATA,
    RUNTIME_MEMORY,
    ArrayPointers,
    ModuleContext,
    StructuredFunction,
    get_register_dtypes,
)
from ndflow.backends.cpu.structured.parallel_loops import ParallelLoopEmitter
from ndflow.backends.cpu.structured.parallelization import ParallelLoop
from ndflow.backends.cpu.structured.registry import lower_op, register_lowering
from ndflow.compiler.llvm.ir import SYMBOL, Element, Value
from ndflow.ir.analysis.use_def import count_uses, find_captured_values
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.ops import Effect, select_ops
from ndflow.ir.structured import (
    REFERENCE,
    Assign,
    Block,
    Exit,
    If,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Statement,
    Subroutine,
    View,
    count_words,
    walk,
)

_UNBOUNDED_OPS = select_ops(Effect.LOOPS | Effect.CALLS_PYTHON | Effect.CALLS_ROUTINE)
#: A nest with fewer iterations than this never polls for signals.
_MAX_UNPOLLED_ITERATIONS = 1 << 12
_MAX_RECURSION_DEPTH = 1_000_000


def _needs_poll(loop: Loop) -> bool:
    """Whether it may take long. One pass of scalar work over an array does not."""
    inner = list(walk(loop.body))
    if any(type(statement) is Op and statement.name in _UNBOUNDED_OPS for statement in inner):
        return True
    counts = [
        math.inf if nested.iterations is None else nested.iterations[1]
        for nested in (loop, *inner)
        if type(nested) is Loop
    ]
    return counts[0] > MAX_SIZE if len(counts) == 1 else math.prod(counts) > _MAX_UNPOLLED_ITERATIONS


class StatementEmitter:
    def __init__(self, linkage: ModuleContext, uses: Counter[Any]) -> None:
        self.f = StructuredFunction(linkage)
        self._uses = uses
        self._labels: dict[Block | Loop, str] = {}
        self._polled: set[Loop] = set()
        #: For some ops, the function that emits them instead of their registered lowering.
        self.overrides: dict[Op, Callable[[], None]] = {}

    def block(self, body: Sequence[Statement]) -> None:
        f = self.f
        f.fused |= find_fused_results(body, self._uses)
        for statement in body:
            if isinstance(statement, Op):
                self.overrides[statement]() if statement in self.overrides else lower_op(f, statement)
            elif isinstance(statement, Assign):
                self._emit_assignment(statement)
            elif isinstance(statement, If):
                self._emit_branch(statement)
            elif isinstance(statement, Block):
                self._labels[statement] = f.make_label("end")
                self.block(statement.body)
                if statement.body and type(statement.body[-1]) is If and not statement.body[-1].is_check:
                    f.statement("unreachable")
                    f.start_block(self._labels[statement])
                else:
                    f.fall_through(self._labels[statement])
            elif isinstance(statement, Loop):
                self._emit_loop(statement)
            elif isinstance(statement, Jump):
                if statement.target in self._polled:
                    f.poll()
                f.jump_to(self._labels[statement.target])
            else:
                f.leave(statement.value)

    def _emit_branch(self, statement: If) -> None:
        f = self.f
        then, otherwise, after = map(f.make_label, ("then", "else", "after"))
        weights = ", !prof !0" * statement.is_check
        f.statement(f"br {f.scalars[statement.condition][0]}, label %{then}, label %{otherwise}{weights}")
        for label, body in ((then, statement.then), (otherwise, statement.otherwise)):
            f.start_block(label)
            self.block(body)
            f.statement(f"br label %{after}")
        f.start_block(after)

    def _emit_loop(self, loop: Loop) -> None:
        f = self.f
        if isinstance(parallel_loop := f.linkage.parallel_loops.get(loop), ParallelLoop):
            ParallelLoopEmitter(loop, parallel_loop, self._uses).write(
                self, self._make_inner_writer, _needs_poll(loop)
            )
            return
        if _needs_poll(loop):
            self._polled.add(loop)
        else:
            f.spend_fuel(f.index(loop.count))
        self._labels[loop] = f.make_label("iteration")
        f.fall_through(self._labels[loop])
        f.loop_depth += 1
        self.block(loop.body)
        f.loop_depth -= 1

    def _make_inner_writer(self) -> StatementEmitter:
        writer = StatementEmitter(self.f.linkage, self._uses)
        writer.f.view_parents, writer.f.loop_depth = self.f.view_parents, self.f.loop_depth
        return writer

    def get_variable(self, variable: MutableVariable) -> Element:
        return self.f.load_variable(variable)

    def set_variable(self, variable: MutableVariable, element: Element) -> None:
        for address, value in zip(self.f.locate_variable(variable), element, strict=True):
            self.f.set(address, value)

    def _emit_assignment(self, statement: Assign) -> None:
        f, released = self.f, []
        for variable, operand in zip(statement.cells, statement.operands, strict=True):
            variables, element = f.locate_variable(variable), f.element(operand, variable.dtype)
            if variable.dtype == REFERENCE:
                f.helper("retain", "", element[0], attributes=RUNTIME_MEMORY)
                released.append(f.get(variables[0], "pointer"))
            self.set_variable(variable, element)
        for reference in released:
            f.helper("release", "", f.frame, reference)


@register_lowering("trying")
def _lower_trying(f: StructuredFunction, op: Op) -> None:
    f.set(f.locate_field("is_trying"), f.integer(int(op.operands[0])), ITEMS)


@register_lowering("row")
def _lower_row(f: StructuredFunction, op: Op) -> None:
    f.set(f.locate_field("row"), f.integer(f.add(f.index(op.operands[0]), 1)), ITEMS)


@register_lowering("poll_count")
def _lower_poll_count(f: StructuredFunction, op: Op) -> list[Element]:
    return [(f.emit("int64", 1, f"load volatile i64, {f.locate_field('poll_count')}"),)]


@register_lowering("fail")
def _lower_fail(f: StructuredFunction, op: Op) -> None:
    f.fail(op.params["host"], *[value.to("int64") for value in f.load_operands(op)])


@register_lowering("host")
def _lower_callback(f: StructuredFunction, op: Op) -> list[Element]:
    slots = op.params["slots"]
    arguments = list(zip(slots, f.load_slots(op.operands, slots), strict=True))
    return f.call_python(op.params["host"], arguments, [result.dtype for result in op.results])


@register_lowering("call")
def _lower_call(f: StructuredFunction, op: Op) -> list[Element]:
    routine = op.params["routine"]
    dtypes = [result.dtype for result in op.results]
    words = f.stack(8 * count_words(dtypes))
    arguments = [f.frame, "ptr %addresses", words, f.recursion_depth + 1]
    for operand, parameter in zip(op.operands, routine.parameters, strict=True):
        arguments += f.element(operand, parameter.dtype)
    for value in find_captured_values(routine):
        arguments += f.arrays[value] if isinstance(value, View) else f.scalars[value]
    call = f"call fastcc i64 @{f.linkage.routines[routine]}({', '.join(map(str, arguments))})"
    f.check(f.emit("int64", 1, call))
    return f.receive_results(words, dtypes)


@register_lowering("return")
def _lower_return(f: StructuredFunction, op: Op) -> None:
    slots = op.params["slots"]
    elements = f.load_slots(op.operands, slots)
    f.write_words(Value(f, "pointer", 1, "%results"), slots, elements)
    for slot, element in zip(slots, elements, strict=True):
        if slot == REFERENCE:
            f.helper("retain", "", element[0])


def _emit_main(linkage: ModuleContext, uses: Counter[Any]) -> str:
    writer, program = StatementEmitter(linkage, uses), linkage.program
    f = writer.f
    words = f.read_words(Value(f, "pointer", 1, "%inputs"), [origin.dtype for origin in program.inputs])
    f.scalars.update(zip(program.inputs, words, strict=True))
    writer.block(program.body)
    f.start_exit()
    if any(type(statement) is Op and statement.name == "trying" for statement in program.statements()):
        f.set(f.status, f.helper("forgive", "int64", f.frame, f.get(f.status, "int64")))
    status, f.exit_label = f.get(f.status, "int64"), "done"
    f.emit_if(status.differs(Exit.DEOPTIMIZED.value), lambda: writer.block(program.epilogue))
    f.fall_through("done")
    f.statement(f"ret {f.get(f.status, 'int64')}")
    return f.text(f"i64 @{SYMBOL}(ptr %frame, ptr %addresses, ptr %inputs)")


def _emit_routine(linkage: ModuleContext, uses: Counter[Any], routine: Subroutine) -> str:
    writer, parameters = StatementEmitter(linkage, uses), list[Value]()
    f = writer.f
    for value in (*routine.parameters, *find_captured_values(routine)):
        dtypes = ["pointer"] * 2 if isinstance(value, View) else get_register_dtypes(value.dtype)
        own = [Value(f, dtype, 1, f"%p{len(parameters) + position}") for position, dtype in enumerate(dtypes)]
        parameters += own
        if isinstance(value, View):
            f.arrays[value] = ArrayPointers(*own)
        else:
            f.scalars[value] = tuple(own)
    f.types.update({value.name: value.type for value in parameters})
    f.loop_depth = 2
    f.recursion_depth = Value(f, "int64", 1, "%depth")
    f.linkage.declarations["frameaddress"] = "declare ptr @llvm.frameaddress.p0(i32)"
    here, limit = (
        f.emit("pointer", 1, "call ptr @llvm.frameaddress.p0(i32 0)"),
        f.get(f.locate_field("stack_limit"), "pointer"),
    )
    # Python then finds out for itself whether its own limit allows it.
    f.emit_if(
        here.compare("ult", limit) | (f.recursion_depth > _MAX_RECURSION_DEPTH),
        lambda: f.leave(Exit.DEOPTIMIZED.value),
        rare=True,
    )
    f.poll(f.frame)
    writer.block(routine.body)
    f.release_references()
    f.start_exit()
    f.statement(f"ret {f.get(f.status, 'int64')}")
    declared = ", ".join(["ptr %frame, ptr %addresses, ptr %results, i64 %depth", *map(str, parameters)])
    return f.text(f"internal fastcc i64 @{linkage.routines[routine]}({declared})")


def emit_module(linkage: ModuleContext) -> str:
    uses = count_uses(linkage.program)
    functions = [
        _emit_main(linkage, uses),
        *[_emit_routine(linkage, uses, routine) for routine in linkage.routines],
    ]
    width = 8 * linkage.target.vector_bytes
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" }}'
    parts = [*functions, *linkage.tasks, *linkage.declarations.values(), attributes]
    return "\n".join([*parts, METADATA, *linkage.kinds.values()])

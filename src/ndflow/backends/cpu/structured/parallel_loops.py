"""Outlines a parallel loop as a function of a range of iterations, for `runtime/parallel_for.c`.

A context holds the loop's reduction variables, its live-out values and its free values. The calling thread
updates the reduction variables. A worker writes a record for each iteration, which the caller then folds in,
in iteration order. So the result does not depend on which thread runs which iteration.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndflow.backends.cpu.structured import lists, scalars
from ndflow.backends.cpu.structured.function import (
    ITEMS,
    ArrayPointers,
    StructuredFunction,
    get_register_dtypes,
)
from ndflow.backends.cpu.structured.parallelization import ParallelLoop
from ndflow.compiler.llvm.ir import Element, Value, select
from ndflow.ir import structured as ir
from ndflow.ir.analysis.reductions import ReductionKind, ReductionVariable
from ndflow.ir.analysis.use_def import find_free_values
from ndflow.ir.structured import ADDRESS, REFERENCE, Exit, Loop, Op, View, count_words, walk

if TYPE_CHECKING:
    from ndflow.backends.cpu.structured.control import StatementEmitter

_PARAMETERS = "ptr %frame, ptr %addresses, ptr %context, i64 %begin, i64 %end, ptr %records"
#: The fields of a context.
_FUEL, _REDUCTIONS, _LIVE_OUT, _FREE = range(4)
_RECORDED_KINDS = (ReductionKind.SUM, ReductionKind.EXTREMUM, ReductionKind.FLAG)


def _select_element(condition: Value, yes: Element, no: Element) -> Element:
    return tuple(select(condition, *pair) for pair in zip(yes, no, strict=True))


def _fold_partial(
    f: StructuredFunction, reduction: ReductionVariable, old: Element, partial: Element
) -> Element:
    dtype = reduction.variable.dtype
    if reduction.kind is ReductionKind.FLAG:
        return _select_element(partial[0].equals(f.element(reduction.detail)[0]), partial, old)
    if reduction.kind is ReductionKind.EXTREMUM and reduction.detail in ("greater", "less"):
        (is_better,) = scalars.apply(f, reduction.detail, (partial, old), [dtype] * 2, "bool")
        return _select_element(is_better, partial, old)
    function = "add" if reduction.kind is ReductionKind.SUM else reduction.detail
    return scalars.apply(f, function, (old, partial), [dtype] * 2, dtype)


class _WordLayout:
    """A struct of 8-byte words. Each field is a list of dtypes."""

    def __init__(self, *fields: list[str]) -> None:
        self._fields, self.size = fields, sum(map(count_words, fields))

    def get_offset(self, index: int) -> int:
        return sum(map(count_words, self._fields[:index]))

    def read(self, f: StructuredFunction, start: Value, index: int) -> list[Element]:
        return f.read_words(f.offset_by(start, "int64", self.get_offset(index)), self._fields[index])

    def write(self, f: StructuredFunction, start: Value, index: int, elements: Any) -> None:
        f.write_words(f.offset_by(start, "int64", self.get_offset(index)), self._fields[index], elements)


class ParallelLoopEmitter:
    def __init__(self, loop: Loop, plan: ParallelLoop, uses: Counter[Any]) -> None:
        analysis = plan.analysis
        self._loop, self._plan, self._analysis = loop, plan, analysis
        self._iteration = analysis.iteration
        self._reductions = analysis.reductions
        self._recorded = [x for x in analysis.reductions if x.kind in _RECORDED_KINDS]
        self._free = find_free_values(self._iteration)
        sizes = [loop.count, *[x for view in self._free for x in getattr(view, "shape", ())]]
        sizes += [x for view in self._free for x in getattr(view, "strides", ())]
        self._free = list(dict.fromkeys([*self._free, *[term for term in sizes if type(term) is ir.Value]]))
        self._live_out = [x for x in analysis.live_out if type(x) is ir.Value and uses[x]]
        free_dtypes = [[REFERENCE, ADDRESS] if type(term) is View else [term.dtype] for term in self._free]
        self._context = _WordLayout(
            ["int64"],
            [reduction.variable.dtype for reduction in self._reductions],
            [value.dtype for value in self._live_out],
            [dtype for dtypes in free_dtypes for dtype in dtypes],
        )
        #: A record has the partial reductions, and for each append whether it ran and its item.
        self._record = _WordLayout(
            [reduction.variable.dtype for reduction in self._recorded],
            *[["bool", *op.params["slots"]] for op in analysis.appends],
        )

    def _get_record(self, f: StructuredFunction, position: Any) -> Value:
        words = f.product(position, self._record.size)
        return f.offset_by(Value(f, "pointer", 1, "%records"), "int64", words, inside=False)

    def _load_context(self, f: StructuredFunction) -> tuple[Value, dict[ReductionVariable, Any]]:
        """The context, and a register for each reduction."""
        context = Value(f, "pointer", 1, "%context")
        words = iter(self._context.read(f, context, _FREE))
        for term in self._free:
            if isinstance(term, View):
                f.arrays[term] = ArrayPointers(next(words)[0], next(words)[0])
            else:
                f.scalars[term] = next(words)
        initial = self._context.read(f, context, _REDUCTIONS)
        return context, dict(zip(self._reductions, map(f.registers, initial), strict=True))

    def _has_converged(self, f: StructuredFunction, reductions: dict[ReductionVariable, Any]) -> Value:
        tests = [
            get()[0].equals(f.element(x.detail)[0])
            for x, (get, _) in reductions.items()
            if x.kind is ReductionKind.CONVERGED_FLAG
        ]
        return functools.reduce(Value.__and__, tests, f.constant("bool", True))

    def _finish_function(self, f: StructuredFunction, name: str, parameters: str) -> Value:
        f.start_exit()
        f.statement(f"ret {f.get(f.status, 'int64')}")
        name = f"@{name}{len(f.linkage.tasks)}"
        f.linkage.tasks.append(f.text(f"internal i64 {name}({parameters})"))
        return Value(f, "pointer", 1, name)

    # The two functions

    def _write_body(self, writer: StatementEmitter, is_polled: bool) -> Value:
        f, analysis = writer.f, self._analysis
        context, reductions = self._load_context(f)
        is_worker = f.emit("bool", 1, "icmp ne ptr %records, null")
        f.set(f.fuel, self._context.read(f, context, _FUEL)[0][0])
        for view in [term for term in self._free if isinstance(term, View)]:
            # Threads must not count references to the same block.
            array = f.arrays[view]
            f.arrays[view] = array = array._replace(reference=select(is_worker, f.null, array.reference))
            if view in analysis.private_arrays:
                f.arrays[view] = ArrayPointers(
                    *f.when(is_worker, functools.partial(self._allocate_private, f, view), array)
                )
        last = f.integer(f.add(f.index(self._loop.count), -1))

        def write_iteration(offset: Any, _: Any) -> tuple[()]:
            position, record = f.begin + offset, self._get_record(f, offset)
            # A partial sum of several terms is associated in the same way on every thread.
            reassociates = self._has_converged(f, reductions) & position.differs(last)
            writer.set_variable(analysis.counter, (position,))
            for reduction, (get, _) in reductions.items():
                first = get()
                if reduction.kind is ReductionKind.SUM:
                    zero = tuple(
                        f.constant(part, -0.0) for part in get_register_dtypes(reduction.variable.dtype)
                    )
                    first = _select_element(reassociates if reduction.detail else is_worker, zero, first)
                writer.set_variable(reduction.variable, first)
            for index, op in enumerate(analysis.appends, 1):
                slot = f.offset_by(record, "int64", self._record.get_offset(index), inside=False)
                f.emit_if(is_worker, functools.partial(f.write, slot, "bool", f.element(False), ITEMS))
                writer.overrides[op] = functools.partial(self._write_append, f, op, is_worker, record, index)
            writer.block(self._iteration)
            current = {reduction: writer.get_variable(reduction.variable) for reduction in reductions}
            if self._recorded:
                fields = [current[term] for term in self._recorded]
                f.emit_if(is_worker, lambda: self._record.write(f, record, 0, fields))
            for reduction, (get, put) in reductions.items():
                new = current[reduction]
                if reduction.kind is ReductionKind.SUM and reduction.detail:
                    new = _select_element(reassociates, _fold_partial(f, reduction, get(), new), new)
                put(new)
            if self._live_out:
                live_out = [f.scalars[term] for term in self._live_out]
                store_live_out = functools.partial(self._context.write, f, context, _LIVE_OUT, live_out)
                f.emit_if(position.equals(last), store_live_out, rare=True)
            if is_polled:
                f.poll()
            return ()

        f.loop_depth += 1
        f.count(f.end - f.begin, 1, [], write_iteration)
        f.loop_depth -= 1

        def store_context() -> None:
            self._context.write(f, context, _FUEL, [(f.get(f.fuel, "int64"),)])
            self._context.write(f, context, _REDUCTIONS, [get() for get, _ in reductions.values()])

        f.emit_if(~is_worker, store_context)
        f.release_references()
        return self._finish_function(f, "iterations", _PARAMETERS)

    @staticmethod
    def _allocate_private(f: StructuredFunction, view: View) -> ArrayPointers:
        """A worker's own copy of `view`, with the same strides and no initial values."""
        low, high = map(f.as_integer, f.span(view))
        block = f.renew_block("renew", (high - low).at_least(0))
        return ArrayPointers(
            block, f.offset_by(block, "uint8", f.as_integer(f.arrays[view].address) - low, inside=False)
        )

    def _write_append(
        self, f: StructuredFunction, op: Op, is_worker: Value, record: Value, index: int
    ) -> None:
        item = [f.element(True), *map(f.element, op.operands[1:])]
        f.emit_if(is_worker, lambda: self._record.write(f, record, index, item))
        f.emit_if(~is_worker, lambda: lists.lower_item_store(f, op))

    def _write_fold(self, f: StructuredFunction) -> Value:
        context, reductions = self._load_context(f)
        deoptimize = functools.partial(f.leave, Exit.DEOPTIMIZED.value)
        f.emit_if(~self._has_converged(f, reductions), deoptimize)

        def fold(position: Any) -> None:
            fields = self._record.read(f, self._get_record(f, position), 0)
            for reduction, partial in zip(self._recorded, fields, strict=True):
                get, put = reductions[reduction]
                old = get()
                put(new := _fold_partial(f, reduction, old, partial))
                if reduction.kind is ReductionKind.SUM and reduction.variable.dtype == "int64":
                    f.emit_if((new[0] ^ old[0]) & (new[0] ^ partial[0]) < 0, deoptimize, rare=True)

        def append(position: Any) -> None:
            for index, op in enumerate(self._analysis.appends, 1):
                (has_run,), *item = self._record.read(f, self._get_record(f, position), index)
                values = [ir.Value(slot) for slot in op.params["slots"]]
                f.scalars.update(zip(values, item, strict=True))
                replayed = Op("append", [op.operands[0], *values], (), op.params, op.site)
                f.emit_if(has_run, functools.partial(lists.lower_item_store, f, replayed))

        f.emit_for(f.end, fold)
        self._context.write(f, context, _REDUCTIONS, [get() for get, _ in reductions.values()])
        f.emit_for(f.end, append)
        return self._finish_function(f, "fold", _PARAMETERS.replace(" i64 %begin,", ""))

    # The call

    def write(
        self, writer: StatementEmitter, new_writer: Callable[[], StatementEmitter], is_polled: bool
    ) -> None:
        f, analysis, tasks = writer.f, self._analysis, len(writer.f.linkage.tasks)
        body = self._write_body(new_writer(), is_polled)
        has_threads = len(f.linkage.tasks) > tasks + 1 or any(
            getattr(x, "name", "") == "table" for x in walk(self._iteration)
        )
        fold = self._write_fold(StructuredFunction(f.linkage))
        context = f.stack(8 * self._context.size)
        free_words = [
            x
            for term in self._free
            for x in ([(y,) for y in f.arrays[term]] if isinstance(term, View) else [f.scalars[term]])
        ]
        self._context.write(f, context, _FUEL, [(f.get(f.fuel, "int64"),)])
        self._context.write(
            f, context, _REDUCTIONS, [writer.get_variable(x.variable) for x in self._reductions]
        )
        self._context.write(f, context, _FREE, free_words)
        (is_independent,) = f.element(analysis.condition)
        for pair in analysis.disjoint_pairs:
            is_independent &= ~f.spans_overlap(*pair)
        # In the order of `Iterations` in `runtime/parallel_for.c`, whose next two words are its own.
        words = [body, fold, context, f.index(self._loop.count), is_independent.to("int64")]
        words += self._record.size, int(has_threads), int(self._plan.can_fail)
        spans: list[Any] = [len(self._plan.rollback_arrays)]
        for view in self._plan.rollback_arrays:
            low, high = f.span(view)
            is_empty = f.integer(f.product(*map(f.index, view.shape))).equals(0)
            spans += low, select(is_empty, 0, f.as_integer(high) - f.as_integer(low))
        descriptor = f.stack(8 * (len(words) + 2 + len(spans)), is_zeroed=True)
        for position, word in (*enumerate(words), *enumerate(spans, len(words) + 2)):
            f.set(f.offset_by(descriptor, "int64", position), f.integer(word), ITEMS)
        f.check(
            f.helper("run_iterations", "int64", f.frame, descriptor, Value(f, "pointer", 1, "%addresses"))
        )
        f.set(f.fuel, self._context.read(f, context, _FUEL)[0][0])
        f.spend_fuel(f.index(self._loop.count))
        f.scalars.update(zip(self._live_out, self._context.read(f, context, _LIVE_OUT), strict=True))
        writer.block(analysis.exit_arm)

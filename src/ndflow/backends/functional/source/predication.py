"""Predication: converts blocks, jumps and variables to `when` and `loop`.

A jump only changes the predicate of the statements after it. Cheap ops are speculated, and their
stores select between the new value and the old:

    if x > 0: break               going = not x > 0
    s += x                ->      s = where(going, s + x, s)

Work on whole arrays in an arm of an `if`, and whatever could fail, goes into a `when`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndflow.backends.functional.source.operations import OpConverter
from ndflow.backends.functional.source.padding import is_dynamic
from ndflow.backends.functional.source.vectorized_loops import convert_vectorized_loop
from ndflow.core.array import Array
from ndflow.core.dtypes import BOOL
from ndflow.core.errors import Site
from ndflow.core.sizes import UnknownSize, same_shape
from ndflow.ir.analysis.loops import find_exit_targets, split_at_exit_test
from ndflow.ir.analysis.use_def import StorageUseDef
from ndflow.ir.builder import MAX_SIZE
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.ops import ALLOCATING, ARITHMETIC, can_fail
from ndflow.ir.passes.loop_vectorization import get_vector_header
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    Block,
    If,
    Jump,
    Loop,
    MutableVariable,
    Op,
    Statement,
    StructuredProgram,
    Value,
    View,
    walk,
)
from ndflow.primitives.checks import ensure
from ndflow.primitives.control import loop, when
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import copy, element, full, layout_of
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import index
from ndflow.primitives.writing import write
from ndflow.transforms.control_flow import batching, gradients  # noqa: F401 (they register their rules)
from ndflow.transforms.tracing import Below, Tracer

#: These may fail, or their gradients would spread a NaN from a path that is not taken.
_UNSPECULATED_OPS = ("matmul", "evaluate", "scatter", "cumulative")
#: A gradient keeps buffers as long as a loop's bound, so one that is seldom reached is not worth giving.
_MAX_SPARE_ITERATIONS = 4096
_SIZE_BUCKETS = (64, 512, 4096)


def _logical_and(first: Any, second: Any) -> Any:
    if not is_dynamic(first):
        return second if first else False
    return first & second if is_dynamic(second) else _logical_and(second, first)


def _logical_or(first: Any, second: Any) -> Any:
    if not is_dynamic(first):
        return True if first else second
    return first | second if is_dynamic(second) else _logical_or(second, first)


def _logical_not(truth: Any) -> Any:
    return ~truth if is_dynamic(truth) else not truth


def _is_heavy(body: Sequence[Statement]) -> bool:
    return any(
        type(op) is Op
        and (op.name in ALLOCATING or op.name in _UNSPECULATED_OPS or op.name == "write")
        and any(type(x) is View and x.shape for x in (*op.operands, *op.results))
        for op in walk(body)
    )


def _find_ragged_sizes(ops: Sequence[Op]) -> set[Value]:
    """The sizes that come from the elements of arrays, and may be far below their bounds."""
    loaded: set[Any] = set()
    for op in ops:
        if op.name == "load" or (op.name in ARITHMETIC and not loaded.isdisjoint(op.operands)):
            loaded.update(op.results)
    sizes = {size for op in ops if op.name == "view" for size in op.results[0].shape} & loaded
    return {size for size in sizes if size.bounds is None or size.bounds[1] > _SIZE_BUCKETS[1]}


def _pad_to_shape(new: Array, old: Array) -> Array:
    """An array for a variable that held another, whose padded shape it has to keep."""
    if same_shape(new.shape, old.shape):
        return new
    pairs = list(zip(new.shape, old.shape, strict=True))
    if not all(type(a) is int and type(b) is int and a <= b for a, b in pairs):
        raise Unsupported("an array may grow in a branch or a loop")
    padded = full(old.shape, old.dtype, 0)
    write(index(padded, key=(*[slice(size) for size in new.shape], ...)), new, combine=None)
    return padded


class ControlFlowConverter(OpConverter):
    """`values` also has each variable, and for a block or a loop the predicate of the jumps to it."""

    def __init__(self, program: StructuredProgram, values: dict[Any, Any]) -> None:
        super().__init__(use_def := StorageUseDef(program), values)
        ops = [x for x in walk(program.body) if type(x) is Op]
        variables = {op.results[0]: op.params["cell"] for op in ops if op.name == "get"}
        #: For each variable, the scalar and the array that are read from it.
        self._scalar_reads = {variable: value for value, variable in variables.items()}
        self._array_reads = {variables.get(op.operands[0]): op.results[0] for op in ops if op.name == "pack"}
        #: For each reference, the storage that it refers to.
        self._unpacked = {
            op.results[0]: use_def.get_storage(op.operands[0]) for op in ops if op.name == "unpack"
        }
        self._ragged = _find_ragged_sizes(ops)
        self._loops: list[Loop] = []
        #: The variables that a loop sets at the end of its last iteration too, since nothing can tell.
        self._unpredicated: set[MutableVariable] = set()
        self.site: Site | None = None

    def convert_body(self, body: Sequence[Statement], predicate: Any) -> Any:
        """Returns the predicate with which control falls through the end of `body`."""
        for statement in body:
            if not is_dynamic(predicate) and not predicate:
                break
            predicate = self._convert_statement(statement, predicate)
        return predicate

    def _convert_statement(self, statement: Any, predicate: Any) -> Any:
        cls = type(statement)
        if cls is Op and statement.name == "fail":
            ensure(as_array(_logical_not(predicate), BOOL), **statement.params)
            return False
        if cls is Jump:
            self.values[statement.target] = _logical_or(self.values.get(statement.target, False), predicate)
            return False
        if cls is If:
            return self._convert_if(statement, predicate)
        if (header := get_vector_header(statement)) is not None:
            loops, self._loops = self._loops, []
            body = statement.body[1:]
            convert_vectorized_loop(
                self, header, lambda x: self.convert_body(body, _logical_and(predicate, x))
            )
            self._loops = loops
            return predicate
        if cls is Block:
            self.values.pop(statement, None)
            falls_through = self.convert_body(statement.body, predicate)
            arrives = self.values.pop(statement, False)
            return _logical_or(arrives, falls_through) if find_exit_targets([statement]) else predicate
        if cls is Loop:
            self._convert_loop(statement, predicate)
            return False
        if cls is Assign:
            self._convert_assign(statement, predicate)
        elif is_dynamic(predicate) and (statement.name in _UNSPECULATED_OPS or can_fail(statement)):
            self._trace_region([statement], predicate)
        else:
            self.site = statement.site
            self.convert_op(statement, predicate)
        return predicate

    def _convert_assign(self, statement: Assign, predicate: Any) -> None:
        new = {}
        for variable, operand in zip(statement.cells, statement.operands, strict=True):
            value, old = self.get_value(operand), self.values.get(variable)
            reads = self._array_reads if variable.dtype in (REFERENCE, ADDRESS) else self._scalar_reads
            if variable not in reads:
                continue
            if variable.dtype == REFERENCE and not is_dynamic(value):
                value = self.make_placeholder(self._array_reads[variable]) if old is None else old
            elif variable.dtype == REFERENCE and old is not None:
                value = _pad_to_shape(value, old)
            is_predicated = is_dynamic(predicate) and variable not in self._unpredicated
            if is_predicated and old is not None and old is not value:
                value = where(predicate, self._as_array(variable, value), self._as_array(variable, old))
                value = copy(value) if value._is_scalar and variable.dtype == REFERENCE else value
            new[variable] = value
        self.values.update(new)

    def _as_array(self, name: Any, value: Any) -> Array:
        """A value of `values` as an array."""
        if type(name) is View:
            return self.read_padded(name)
        if is_dynamic(value):
            return value
        proxy = Value(getattr(name, "dtype", "bool"))
        self.values[proxy] = value
        return self.get_scalar(proxy)

    def _convert_if(self, statement: If, predicate: Any) -> Any:
        condition = self.get_value(statement.condition)
        arms = (
            (statement.then, _logical_and(predicate, condition)),
            (statement.otherwise, _logical_and(predicate, _logical_not(condition))),
        )
        if statement.is_check and not find_exit_targets(statement.then):
            self.convert_body(*arms[0])
            return predicate
        # The arm that keeps a loop going is taken on all iterations but one, and gains nothing from a `when`.
        is_test = bool(self._loops) and any(self._leaves_loop(body) for body, _ in arms)
        falls_through: Any = False
        for body, taken in arms:
            if is_dynamic(taken) and not is_test and _is_heavy(body):
                falls_through = _logical_or(falls_through, self._trace_region(body, taken))
            else:
                falls_through = _logical_or(falls_through, self.convert_body(body, taken))
        return falls_through

    def _leaves_loop(self, body: Sequence[Statement]) -> bool:
        return set(find_exit_targets(body)) <= set(find_exit_targets([self._loops[-1]]))

    def _convert_loop(self, statement: Loop, predicate: Any) -> None:
        body = statement.body
        latch = body[-2] if len(body) > 1 and type(body[-1]) is Jump else None
        moves = dict(zip(latch.cells, latch.operands, strict=True)) if type(latch) is Assign else {}
        header_reads = {
            x: (self._array_reads if x.dtype == REFERENCE else self._scalar_reads).get(x) for x in moves
        }
        moved = {self._unpacked.get(x) for x in moves.values() if type(x) is Value}
        # After the last iteration, a variable keeps its old value only if that is live-out and not moved.
        live_out = set(self.use_def.find_live_out(walk(body))) - moved
        retained = {variable: name for variable, name in header_reads.items() if name in live_out}
        self._unpredicated.update(set(moves) - set(retained))
        iterations, is_exact = self._bound_iterations(statement)
        work, rest = split_at_exit_test(statement)
        swaps = any(name in moved - {None} for name in header_reads.values())

        def run_iteration() -> Any:
            continues = self.convert_body(rest, self._convert_bucketed(work))
            for variable, name in retained.items():
                value = self.values[variable]
                self.values[name] = (value, ()) if type(name) is View else value
            return continues

        def run_peeled_iteration() -> None:
            self._convert_bucketed(work)
            self.convert_body(rest[1:-1], True)

        def run_two_iterations() -> Any:
            run_peeled_iteration()
            return run_iteration()

        self._loops.append(statement)
        if swaps and is_exact and iterations > 2 and predicate is True:
            # After two iterations swapped buffers are in their own variables again, which saves copies.
            if iterations % 2:
                run_peeled_iteration()
            self._trace_region(body, predicate, run_two_iterations, statement, iterations // 2)
        else:
            self._trace_region(body, predicate, run_iteration, statement, iterations)
        self._loops.pop()

    def _bound_iterations(self, statement: Loop) -> tuple[Any, bool]:
        """A useful bound on the iterations or None, and whether it is an int that every run reaches."""
        if statement.count is None or statement.iterations is None:
            return None, False
        count = self.get_value(statement.count)
        if isinstance(count, UnknownSize):
            return count, False
        is_exact = not is_dynamic(count) and not find_exit_targets(split_at_exit_test(statement)[0])
        max_count = statement.iterations[1] if is_dynamic(count) else count
        return max(max_count, 1) if is_exact or max_count <= _MAX_SPARE_ITERATIONS else None, is_exact

    def _convert_bucketed(self, body: Sequence[Statement]) -> Any:
        """Run an iteration. A slice with bounds from data, like a sparse row, gets minimal padding."""
        for position, statement in enumerate(body):
            size = statement.results[0] if type(statement) is Op and statement.results else None
            if size not in self._ragged or self.size_limits:
                continue
            rest = body[position + 1 :]
            if View in map(type, self.use_def.find_live_out(walk(rest))):
                break
            predicate, falls_through = self.convert_body(body[: position + 1], True), False
            count = self.get_scalar(size)
            for limit in [x for x in _SIZE_BUCKETS if size.bounds is None or x < size.bounds[1]]:
                self.size_limits[size] = limit
                taken = _logical_and(predicate, count <= limit)
                predicate = _logical_and(predicate, count > limit)
                falls_through = _logical_or(falls_through, self._trace_region(rest, taken))
            self.size_limits[size] = MAX_SIZE
            falls_through = _logical_or(falls_through, self._trace_region(rest, predicate))
            self.size_limits.clear()
            return falls_through if find_exit_targets(body) else True
        return self.convert_body(body, True)

    def _trace_region(
        self,
        body: Sequence[Statement],
        predicate: Any,
        run: Callable[[], Any] | None = None,
        repeated_loop: Loop | None = None,
        iterations: Any = None,
    ) -> Any:
        """Trace statements as a `when`, or as a `loop`. Their live-out values go through storages."""
        jumps = [x for x in find_exit_targets(body) if x is not repeated_loop]
        live_out, defined = self.use_def.find_live_out(walk(body)), self.use_def.find_definitions(walk(body))
        # A scalar has a value already if an earlier size bucket ran these statements.
        carried = [x for x in (*defined, *jumps) if type(x) not in (Value, View)]
        carried += [x for x in live_out if type(x) is Value and self.size_limits and repeated_loop is None]
        carried = [x for x in carried if self.values.get(x) is not None]
        names = list(dict.fromkeys([*carried, *live_out, *jumps]))
        storages = {name: copy(self._as_array(name, self.values[name])) for name in carried}
        flag, tracer, before = copy(as_array(predicate, BOOL)), Tracer(), set(self.values)
        with tracer.active():
            self._load_from(storages)
            # It stands for the path that falls through.
            names.append(end := Block())
            self.values[end] = self.convert_body(body, True) if run is None else run()
            self._store_in(storages, names, tracer)
            continues = self.values.pop(repeated_loop, False)
            if is_loop := is_dynamic(continues) or continues:
                write(flag, as_array(continues, BOOL), combine=None)
        tracer.emit(loop if is_loop else when, flag, iterations if is_loop else None)
        for name in set(self.values) - before - set(names):
            del self.values[name]
        self._load_from(storages)
        return self.values.pop(end)

    def _load_from(self, storages: dict[Any, Array]) -> None:
        for name, storage in storages.items():
            is_array = getattr(name, "dtype", "") == REFERENCE
            self.values[name] = (
                (storage, ()) if type(name) is View else storage if is_array else element(storage)
            )

    def _store_in(self, storages: dict[Any, Array], names: Sequence[Any], tracer: Tracer) -> None:
        """Write the values that these names have now, to new storages where they have none."""
        sources: dict[int, tuple[Array, Array]] = {}
        writes = []
        for name in names:
            value = self.values.get(name)
            is_fixed = not is_dynamic(value) and (
                type(name) is Value or (value is False and name not in storages)
            )
            if value is None or (is_fixed and type(name) is not MutableVariable):
                continue
            array = self._as_array(name, value)
            if name not in storages and id(array) in sources:
                storages[name] = sources[id(array)][1]
                continue
            if name not in storages:
                with Below(tracer):
                    storages[name] = full(array.shape, array.dtype, 0, layout_of(array))
            sources[id(array)] = array, storages[name]
            if array is not storages[name]:
                writes.append((storages[name], array))
        storage_ids = {id(storage) for storage in storages.values()}
        for storage, array in [(x, copy(y) if id(y._root) in storage_ids else y) for x, y in writes]:
            write(storage, array, combine=None)

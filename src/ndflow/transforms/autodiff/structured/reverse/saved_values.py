"""How the backward pass gets each value of the forward pass: directly, by recomputation, or saved.

A saved value lives in variables. Inside a loop the forward pass pushes their old contents before it assigns
them, and the backward pass pops those at the same point. So they always hold what the forward pass had there.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ndflow.ir.analysis.cost import estimate_ufunc_cost
from ndflow.ir.checked_builder import CheckedBuilder
from ndflow.ir.ops import ARITHMETIC, WRITING
from ndflow.ir.proxies.arrays import emit_fill, emit_pack, emit_unpack, to_proxy
from ndflow.ir.proxies.views import is_dense
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    Loop,
    MutableVariable,
    Op,
    Origin,
    Scalar,
    Statement,
    Value,
    View,
    get_bodies,
    get_indices,
    numpy_dtype,
)
from ndflow.primitives import creation
from ndflow.transforms.autodiff.structured.reverse.analysis import BasicBlock, ReverseAnalysis

#: An array of up to this many elements is saved as scalars.
_MAX_SCALARIZED_SIZE = 16
_MAX_RECOMPUTE_DEPTH = 8
_CHEAP = ("pointwise", "where", "cast", "fill", "iota", "constant")
_COSTLY = {"divide", "sqrt", "cbrt", "erfc", "gamma", "lgamma"}
_COSTLY |= {"arcsin", "arccos", "arcsinh", "arccosh", "arctanh"}


def _is_cheap(op: Op) -> bool:
    name = op.params.get("function") or (op.primitive.ufunc.__name__ if op.name == "pointwise" else "")
    is_numpy = op.name != "pointwise" or op.primitive.ufunc is getattr(np, name, None)
    is_cheap_ufunc = estimate_ufunc_cost(name) == 1 and name not in _COSTLY and "ufunc" not in op.params
    return "int" in op.results[0].dtype or (is_cheap_ufunc and is_numpy)


class SavedValues:
    def __init__(self, builder: CheckedBuilder, analysis: ReverseAnalysis) -> None:
        self.builder, self.analysis = builder, analysis
        #: What to insert in the forward pass before a statement, and after a statement or a basic block.
        self.before: dict[Any, list[Statement]] = defaultdict(list)
        self.after: dict[Any, list[Statement]] = defaultdict(list)
        self._saved_by_block: dict[BasicBlock, dict[Any, list[MutableVariable]]] = defaultdict(dict)
        self._variables: dict[Any, list[MutableVariable]] = {}
        self._recovered: dict[Any, Any] = {}
        #: The copies that may equal those of the previous iteration.
        self._may_repeat: set[View] = set()
        #: The operation that is being reversed.
        self.op: Any = None
        #: The values that count a loop's iterations, each with its loop and its step.
        self.counters: dict[Value, tuple[Loop, int]] = {}
        self._positions = {statement: index for index, statement in enumerate(analysis.statements)}
        self._find_counters()

    def _find_counters(self) -> None:
        for loop in [statement for statement in self.analysis.statements if type(statement) is Loop]:
            gets = {x.params["cell"]: x.results[0] for x in loop.body if type(x) is Op and x.name == "get"}
            last: Any = loop.body[-2] if len(loop.body) > 1 else None
            for variable, operand in (
                zip(last.cells, last.operands, strict=True) if type(last) is Assign else ()
            ):
                terms = getattr(operand, "terms", None)
                if variable in gets and terms is not None and terms[0] == {gets[variable]: 1}:
                    self.counters[gets[variable]] = loop, terms[1]

    @contextlib.contextmanager
    def in_forward_pass(self, block: list[Statement], anchor: Any = None) -> Iterator[None]:
        """Emit into `block` of the forward pass. The new ops belong to the basic block of `anchor`."""
        start = len(block)
        with self.builder.insert_into(block, {}):
            yield
        for op in block[start:] if anchor is not None else ():
            if type(op) is Op:
                self.analysis.block_of[op] = self.analysis.block_of[anchor]
                self.analysis.definitions.update(dict.fromkeys(op.results, op))

    def begin_block(self) -> None:
        """Start the reversal of a basic block."""
        self._recovered = {}

    # Whether to compute again

    def _is_unchanged(self, op: Op, view: View) -> bool:
        """Whether `view` holds what `op` read from it, at the backward step of the current op."""
        analysis = self.analysis
        if analysis.node(view) not in analysis.written:
            return True
        if analysis.node(view) not in analysis.restored or analysis.block_of[op] is not analysis.block_of.get(
            self.op
        ):
            return False
        between = analysis.statements[self._positions[op] : self._positions[self.op]]
        return not any(type(statement) is Op and statement.name in WRITING for statement in between)

    def _can_recompute(self, term: Any) -> bool:
        op = self.analysis.definitions[term]
        if (
            op not in self._positions
            or op not in self.analysis.block_of[op].statements
            or term in self._variables
        ):
            return False
        if type(term) is View and op.name != "view":
            is_stable = self.analysis.node(term) not in self.analysis.written
            is_alike = all(self._is_unchanged(op, x) for x in op.operands if type(x) is View)
            return op.name in _CHEAP and is_stable and is_alike and _is_cheap(op)
        return (
            op.name == "view"
            or (op.name in ARITHMETIC and _is_cheap(op))
            or (op.name == "load" and self._is_unchanged(op, op.operands[0]))
        )

    def _find_unsaved(self, term: Any, depth: int, loops: int) -> set[Any]:
        """The terms that each iteration would have to save for `term` to be recovered."""
        if self.analysis.is_available(term) or term in self._variables or term in self.counters:
            return set()
        op = self.analysis.definitions[term]
        if len(self.analysis.block_of[op].loops) < loops:
            return set()
        if depth == 0 or not self._can_recompute(term):
            return {term}
        unsaved = set().union(*[self._find_unsaved(operand, depth - 1, loops) for operand in op.operands])
        return unsaved if len(unsaved) <= 1 or op.name == "view" else {term}

    def _should_recompute(self, term: Any) -> bool:
        loops = len(self.analysis.block_of[self.analysis.definitions[term]].loops)
        return self._can_recompute(term) and term not in self._find_unsaved(term, _MAX_RECOMPUTE_DEPTH, loops)

    def _recompute(self, term: Any, result: Any) -> Any:
        op = self.analysis.definitions[term]
        operands = [
            self.array(operand) if type(operand) is View else self.scalar(operand) for operand in op.operands
        ]
        params = {name: value for name, value in op.params.items() if name != "key"} | self.recompute_key(op)
        self.builder.emit(op.name, operands, [result], **params).primitive = (
            None if op.name == "view" else op.primitive
        )
        return result

    def recompute_key(self, op: Op) -> dict[str, Any]:
        """The indices of a matrix access, if they need no saving. The transposition pass needs them."""
        if "key" not in op.params or len(op.operands[0].root.shape) != 2 or op not in self.analysis.block_of:
            return {}
        key, loops = op.params["key"], len(self.analysis.block_of[op].loops)
        if any(self._find_unsaved(index, _MAX_RECOMPUTE_DEPTH, loops) for index in get_indices(op)):
            return {}
        return {"key": [tuple(map(self.scalar, x)) if type(x) is tuple else self.scalar(x) for x in key]}

    # Saving

    def _load_saved(self, term: Any, dtypes: Sequence[str]) -> list[Value]:
        if term not in self._variables:
            basic_block = self.analysis.block_of[self.analysis.definitions[term]]
            self._variables[term] = self._saved_by_block[basic_block][term] = list(
                map(MutableVariable, dtypes)
            )
        return list(map(self.builder.get, self._variables[term]))

    def scalar(self, x: Scalar) -> Scalar:
        if self.analysis.is_available(x):
            return x
        if x not in self._recovered:
            recomputes = self._should_recompute(x)
            value = self._recompute(x, Value(x.dtype)) if recomputes else self._load_saved(x, [x.dtype])[0]
            value.bounds, self._recovered[x] = x.bounds, value
        return self._recovered[x]

    def declare_like(self, view: View, base: View | Origin) -> View:
        """A view of `base` with the sizes and strides of `view`."""
        return View(
            view.dtype, list(map(self.scalar, view.shape)), list(map(self.scalar, view.strides)), base
        )

    def _is_small(self, view: View) -> bool:
        is_stable = self.analysis.node(view) not in self.analysis.written
        is_small = view.is_static and math.prod(view.shape) <= _MAX_SCALARIZED_SIZE
        if not (is_stable and is_small and view.root is view):
            return False
        # Its views are recomputed with their old strides, so the new storage needs the same layout.
        return view.origin is Origin.FRESH or is_dense(self.builder, view)

    def array(self, view: View) -> View:
        """The memory of `view`, or an array of equal values if it is never written."""
        if self.analysis.is_available(view):
            return view
        if view not in self._recovered:
            op = self.analysis.definitions[view]
            if self._should_recompute(view):
                base = self.array(op.operands[0]) if op.name == "view" else Origin.FRESH
                array = self._recompute(view, self.declare_like(view, base))
            elif self._is_small(view):
                array = self._from_elements(view)
            else:
                array = self.declare_like(view, Origin.UNKNOWN)
                emit_pack(self.builder, array, *self._load_saved(view, [REFERENCE, ADDRESS]))
            array.writeable, self._recovered[view] = view.writeable, array
        return self._recovered[view]

    def _from_elements(self, view: View) -> View:
        builder, indices = self.builder, list(np.ndindex(view.shape))
        array = View(view.dtype, view.shape, view.strides, Origin.FRESH)
        elements = self._load_saved(view, [view.dtype] * len(indices))
        emit_fill(builder, array, None, creation.layout_of(to_proxy(builder, array)))
        for index, element in zip(indices, elements, strict=True):
            builder.emit("store", (array, builder.dot(index, array.strides), element))
        return array

    def snapshot(self, view: View, block: list[Statement]) -> View:
        """A copy of `view`, which the forward pass makes in `block`, next to the current op."""
        with self.in_forward_pass(block, self.op):
            copy = View(view.dtype, view.shape, self.builder.dense_strides(view.shape), Origin.FRESH)
            options = {"dtype": numpy_dtype(view.dtype), "order": None}
            self.builder.emit("cast", [view], [copy], **options).primitive = creation.cast
        if self.analysis.may_repeat(view, self.op):
            self._may_repeat.add(copy)
        return self.array(copy)

    def value(self, term: Any) -> Any:
        """The value that an operand or a result of the current op had in the forward pass."""
        if type(term) is not View:
            return self.scalar(term)
        analysis, is_after = self.analysis, term in self.op.results or self.op.name == "scatter"
        if analysis.node(term) not in analysis.written or analysis.node(term) in analysis.restored:
            return self.array(term)
        return self.snapshot(term, (self.after if is_after else self.before)[self.op])

    def undo(self, op: Op) -> None:
        """Restore what the write `op` overwrote, if an earlier op could have read it."""
        builder, analysis, target = self.builder, self.analysis, op.operands[0]
        if analysis.node(target) not in analysis.restored or self._is_first_use(op):
            return
        if op.name == "store":
            with self.in_forward_pass(self.before[op], op):
                old = builder.fresh("load", target.dtype, target, op.operands[1], **op.params)
            operands = self.array(target), self.scalar(op.operands[1]), self.scalar(old)
            builder.emit("store", operands, **self.recompute_key(op))
        else:
            copied = self.snapshot(target, self.before[op])
            builder.emit("write", (self.array(target), copied), combine=None).primitive = op.primitive

    def _is_first_use(self, op: Op) -> bool:
        """Whether the array of `op` was filled in the same basic block, and has only been written since."""
        root = op.operands[0].root
        definition = self.analysis.definitions.get(root)
        if (
            definition is None
            or definition.name != "fill"
            or self.analysis.block_of[definition] is not self.analysis.block_of[op]
        ):
            return False
        return not any(
            type(x) is View and x.root is root
            for statement in self.analysis.statements[self._positions[definition] : self._positions[op] + 1]
            if type(statement) is Op and statement.name != "view"
            for x in statement.operands[statement.name in WRITING :]
        )

    def end_block(self, basic_block: BasicBlock) -> None:
        """Finish the reversal of `basic_block`, and save the values that its backward steps used."""
        builder, terms = self.builder, self._saved_by_block.pop(basic_block, {})
        pushed = [variable for term in terms if term not in self.counters for variable in terms[term]]
        with self.in_forward_pass(self.after[basic_block]):
            values = [value for term in terms for value in self._flatten(term)]
            if basic_block.loops:
                push(builder, pushed)
            builder.assign([variable for variables in terms.values() for variable in variables], values)
        if basic_block.loops:
            pop(builder, pushed)
        for term in [used for used in terms if used in self.counters]:
            builder.assign(
                terms[term], [builder.subtract(builder.get(terms[term][0]), self.counters[term][1])]
            )

    def _flatten(self, term: Any) -> list[Scalar]:
        if type(term) is not View:
            return [term]
        if self._variables[term][:1] and self._variables[term][0].dtype == REFERENCE:
            return list(emit_unpack(self.builder, term, may_repeat=term in self._may_repeat))
        offsets = [self.builder.dot(index, term.strides) for index in np.ndindex(term.shape)]
        return [self.builder.fresh("load", term.dtype, term, offset) for offset in offsets]

    def get_variables(self) -> set[MutableVariable]:
        return {variable for group in self._variables.values() for variable in group}

    def get_counter_variables(self, loop: Loop) -> list[MutableVariable]:
        """Counters are decremented and not popped, so their old values are pushed once, before `loop`."""
        return [
            self._variables[x][0]
            for x, (owner, _) in self.counters.items()
            if owner is loop and x in self._variables
        ]

    def instrument(self, body: list[Statement]) -> None:
        """Insert the statements in `before` and `after` into the forward pass."""
        rewritten: list[Statement] = []
        for part in self.analysis.parts[id(body)]:
            for statement in part.statements if type(part) is BasicBlock else [part]:
                for inner in get_bodies(statement) if type(part) is not BasicBlock else ():
                    self.instrument(inner)
                rewritten += *self.before.get(statement, ()), statement, *self.after.get(statement, ())
            rewritten += self.after.get(part, ()) if type(part) is BasicBlock else ()
        body[:] = rewritten


def push(builder: CheckedBuilder, variables: Sequence[MutableVariable]) -> None:
    if variables:
        builder.emit(
            "push", list(map(builder.get, variables)), slots=[variable.dtype for variable in variables]
        )


def pop_values(builder: CheckedBuilder, variables: Sequence[MutableVariable]) -> Sequence[Value]:
    return builder.emit("pop", (), [Value(variable.dtype) for variable in variables], cells=variables).results


def pop(builder: CheckedBuilder, variables: Sequence[MutableVariable]) -> None:
    if variables:
        builder.assign(variables, pop_values(builder, variables))

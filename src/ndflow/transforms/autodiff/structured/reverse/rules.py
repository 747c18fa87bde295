"""The backward step of each operation."""

from __future__ import annotations

from typing import Any

from ndflow.core.array import Spec
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.ops import NAMING, WRITING
from ndflow.ir.proxies.arrays import to_proxy
from ndflow.ir.proxies.numbers import make_integer, zero_of
from ndflow.ir.structured import REFERENCE, Assign, Op, Scalar, Statement, Value, get_dtype, numpy_dtype
from ndflow.primitives import creation
from ndflow.transforms.autodiff.structured.operations import (
    OPAQUE,
    RULE_ERRORS,
    differentiate_math,
    get_params,
    get_primitive,
    is_inexact,
    stops_gradient,
)
from ndflow.transforms.autodiff.structured.reverse.adjoints import Adjoints
from ndflow.transforms.autodiff.structured.reverse.analysis import LIST_CONTENTS, LIST_OPS, ReverseAnalysis
from ndflow.transforms.autodiff.structured.reverse.saved_values import SavedValues

_ADJOINT_LIST_PARAMS = {"slots": ["float64"]}


class BackwardRules:
    def __init__(
        self, builder: CheckedBuilder, analysis: ReverseAnalysis, saved: SavedValues, adjoints: Adjoints
    ) -> None:
        self.builder, self.analysis, self.saved, self.adjoints = builder, analysis, saved, adjoints
        #: A list with the gradient of each float that was put in a list. Each item stores its offset here.
        self.list_adjoints: Any = None

    def prepare(self, start: list[Statement]) -> None:
        if LIST_CONTENTS in self.analysis.active:
            with self.saved.in_forward_pass(start):
                self.list_adjoints = self.builder.fresh("new_list", REFERENCE, **_ADJOINT_LIST_PARAMS)

    def reverse(self, statement: Statement) -> None:
        if type(statement) is Assign:
            pairs = zip(statement.cells, statement.operands, strict=True)
            # The assignment is parallel, so every adjoint is read before any is added to.
            adjoints = [(x, self.adjoints.take_scalar(to)) for to, x in pairs if self.analysis.is_active(to)]
            for operand, g in adjoints:
                self.adjoints.add_scalar(operand, g)
        if type(statement) is not Op or not self.analysis.needs_adjoint(statement):
            return
        op = self.saved.op = statement
        self.builder.site = op.site
        if op.name in LIST_OPS:
            self._reverse_list_op(op)
        elif op.name in ("get", "load", "store", "select"):
            getattr(self, f"_{op.name}")(op)
        elif op.name == "apply" and get_primitive(op) is None:
            self._reverse_math(op)
        elif op.name not in NAMING and op.name not in OPAQUE:
            self._apply_pullback(op)
        if op.name in WRITING:
            self.saved.undo(op)

    def _get(self, op: Op) -> None:
        if (g := self.adjoints.take_scalar(op.results[0])) is not None and self.analysis.is_active(
            op.params["cell"]
        ):
            self.adjoints.add_to_variable(op.params["cell"], g)

    def _load(self, op: Op) -> None:
        builder, view = self.builder, op.operands[0]
        if (g := self.adjoints.take_scalar(op.results[0])) is not None and self.analysis.is_active(view):
            adjoint, offset = self.adjoints.get_buffer(view), self.saved.scalar(op.operands[1])
            key = self.saved.recompute_key(op)
            total = builder.apply(
                "add", view.dtype, builder.fresh("load", view.dtype, adjoint, offset, **key), g
            )
            builder.emit("store", (adjoint, offset, total), **key)

    def _store(self, op: Op) -> None:
        builder, view, key = self.builder, op.operands[0], self.saved.recompute_key(op)
        adjoint, offset = self.adjoints.get_buffer(view), self.saved.scalar(op.operands[1])
        self.adjoints.add_scalar(op.operands[2], builder.fresh("load", view.dtype, adjoint, offset, **key))
        builder.emit("store", (adjoint, offset, zero_of(view.dtype)), **key)

    def _select(self, op: Op) -> None:
        if (g := self.adjoints.take_scalar(op.results[0])) is not None:
            condition, zero = self.saved.scalar(op.operands[0]), zero_of(op.results[0].dtype)
            self.adjoints.add_scalar(op.operands[1], self.builder.select(condition, g, zero))
            self.adjoints.add_scalar(op.operands[2], self.builder.select(condition, zero, g))

    def _reverse_math(self, op: Op) -> None:
        """For the functions of scalars that are no ufuncs."""
        builder, name, x, dtype = self.builder, op.params["function"], op.operands[0], op.results[0].dtype
        if (g := self.adjoints.take_scalar(op.results[0])) is None:
            return
        if name in ("real", "imag"):
            parts = (g, zero_of(dtype)) if name == "real" else (zero_of(dtype), g)
            self.adjoints.add_scalar(x, builder.pure("apply", get_dtype(x), *parts, function="complex"))
        elif name == "complex":
            for operand, part in zip(op.operands, ("real", "imag"), strict=True):
                self.adjoints.add_scalar(operand, builder.pure("apply", get_dtype(operand), g, function=part))
        elif name == "cast":
            self.adjoints.add(x, to_proxy(builder, g))
        else:
            self.adjoints.add(
                x, to_proxy(builder, g) * differentiate_math(name, to_proxy(builder, self.saved.scalar(x)))
            )

    def _get_spec(self, term: Any) -> Spec:
        shape = [make_integer(self.builder, self.saved.scalar(size)) for size in getattr(term, "shape", ())]
        return Spec(tuple(shape), numpy_dtype(get_dtype(term)))

    def _apply_pullback(self, op: Op) -> None:
        builder, analysis, adjoints, primitive = self.builder, self.analysis, self.adjoints, get_primitive(op)
        if op.name in WRITING:
            gs: list[Any] = [to_proxy(builder, adjoints.get_buffer(op.operands[0]))]
        else:
            gs = [adjoints.take(result) if analysis.is_active(result) else None for result in op.results]
        required = list(map(analysis.is_active, op.operands))
        if all(g is None for g in gs) or not any(required) or stops_gradient(op):
            return
        saved_terms = analysis.find_saved_terms(op)

        def recover(term: Any) -> Any:
            is_saved = any(term is saved for saved in saved_terms)
            return to_proxy(builder, self.saved.value(term)) if is_saved else self._get_spec(term)

        operands, results = list(map(recover, op.operands)), list(map(recover, op.results))
        is_multiple = primitive.multiple and op.name not in WRITING
        if is_multiple:
            gs = [
                creation.full(x.shape, x.dtype, 0) if g is None else g
                for g, x in zip(gs, results, strict=True)
            ]
        outputs = (tuple(gs), tuple(results)) if is_multiple else (gs[0], results[0] if results else None)
        try:
            cotangents = builder.speculate(
                lambda: primitive.pullback(*outputs, operands, required, **get_params(op))
            )
        except RULE_ERRORS:
            raise Unsupported(f"{primitive.label(get_params(op))} has no compiled derivative") from None
        for operand, is_required, g in zip(op.operands, required, cotangents, strict=True):
            if is_required and g is not None:
                adjoints.add(operand, g)

    def _reverse_list_op(self, op: Op) -> None:
        builder, slots = self.builder, list(op.params["slots"])
        floats = [slot_index for slot_index, slot in enumerate(slots) if is_inexact(slot)]
        if any("complex" in slot for slot in slots):
            raise Unsupported("a gradient goes through a list of complex numbers")
        op.params["slots"] = [*slots, "int64"]
        if op.name in ("new_list", "drop"):
            return
        terms = op.results if op.name == "item" else op.operands[len(op.operands) - len(slots) :]
        first: Scalar
        if op.name == "item":
            op.results = [*op.results, first := Value("int64")]
            self.analysis.definitions[first] = op
        else:
            with self.saved.in_forward_pass(self.saved.before[op], op):
                first = builder.fresh("length", "int64", self.list_adjoints)
                for _ in floats:
                    builder.emit("append", (self.list_adjoints, 0.0), **_ADJOINT_LIST_PARAMS)
            op.operands = [*op.operands, first]
        for number, term in enumerate(terms[slot_index] for slot_index in floats):
            is_active = self.analysis.is_active(term)
            g = self.adjoints.take_scalar(term) if op.name == "item" and is_active else None
            if g is None and (op.name == "item" or not is_active):
                continue
            index = builder.add(self.saved.scalar(first), number)
            total = builder.fresh("item", "float64", self.list_adjoints, index, **_ADJOINT_LIST_PARAMS)
            if g is None:
                self.adjoints.add_scalar(term, builder.cast(total, term.dtype))
            else:
                total = builder.apply("add", "float64", total, builder.cast(g, "float64"))
                builder.emit("set_item", (self.list_adjoints, index, total), **_ADJOINT_LIST_PARAMS)

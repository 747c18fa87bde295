"""The pass that adds tangents to statements, in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.ops import WRITING
from ndflow.ir.proxies.arrays import emit_unpack
from ndflow.ir.proxies.numbers import zero_of
from ndflow.ir.structured import (
    ADDRESS,
    REFERENCE,
    Assign,
    If,
    MutableVariable,
    Op,
    Origin,
    Statement,
    Subroutine,
    Value,
    View,
    get_bodies,
    get_dtype,
)
from ndflow.transforms.autodiff.structured.forward import rules
from ndflow.transforms.autodiff.structured.forward.activity import ForwardActivity, is_pointer
from ndflow.transforms.autodiff.structured.operations import LIST_WRITES, is_inexact

#: The tangent of each of these is the same op on the tangents of its operands.
_DUPLICATED = ("load", "select", "new_list", "item")


def emit_with_tangents(
    builder: CheckedBuilder, body: list[Statement], directions: dict[Any, Any], targets: Sequence[Any]
) -> list[Any]:
    """Emit `body` with its tangents. Returns the tangent of each target, or None for zero.

    `directions` has the tangent of each source. That of an array has the array's layout.
    """
    rewriter = _TangentRewriter(builder, ForwardActivity(body, list(directions), targets), directions)
    builder.effects += 1
    rewriter.initialize()
    rewriter.rewrite(body)
    builder.block += body
    return [rewriter.tangents.get(target) for target in targets]


def _has_tangent(dtype: str) -> bool:
    return is_inexact(dtype) or dtype in (REFERENCE, ADDRESS)


class _TangentRewriter:
    def __init__(
        self, builder: CheckedBuilder, activity: ForwardActivity, directions: dict[Any, Any]
    ) -> None:
        self.builder, self.activity = builder, activity
        self.tangents = {
            source: tangent for source, tangent in directions.items() if activity.is_active(source)
        }
        self._routines: list[Subroutine] = []
        self._rewritten: set[Subroutine] = set()
        self._has_adjoint_buffers = any(
            op.name == "shadow" and activity.is_active(op.results[0]) for op in activity.ops
        )

    def initialize(self) -> None:
        """A free array has a tangent of zeros, if it shares a variable with an active one."""
        for view in filter(self.activity.is_active, self.activity.free_terms):
            self._define_free_view(view)

    def _define_free_view(self, view: View) -> None:
        if view in self.tangents:
            return
        if view.root is view:
            self.tangents[view] = rules.zeros_like(self.builder, view)
        else:
            self._define_free_view((op := self.builder.view_definitions[view]).operands[0])
            self._view(op)

    def _get_variable(self, variable: MutableVariable) -> MutableVariable:
        return self.tangents.setdefault(variable, MutableVariable(variable.dtype))

    def _get_tangent(self, x: Any, dtype: str = "") -> Any:
        """For a term with no tangent: zero if it is inexact, and otherwise the term itself."""
        dtype = dtype or get_dtype(x)
        return self.tangents.get(x, zero_of(dtype) if is_inexact(dtype) else x)

    def _declare_tangents(self, values: Sequence[Value]) -> list[Value]:
        tangents = [Value(value.dtype) for value in values]
        self.tangents.update(
            (x, y) for x, y in zip(values, tangents, strict=True) if self.activity.is_active(x)
        )
        return tangents

    def _duplicate(
        self, op: Op, operands: Sequence[Any], results: Sequence[Any] = (), **changes: Any
    ) -> None:
        self.builder.emit(op.name, operands, results, **op.params | changes).primitive = op.primitive

    def rewrite(self, body: list[Statement], case: tuple[Value, bool] | None = None) -> None:
        builder = self.builder
        outer, known = builder.block, builder.known
        builder.block, builder.known = [], dict(known)
        if case is not None:
            builder.assume(*case)
        for statement in body:
            builder.block.append(
                self._rewrite_assignment(statement) if type(statement) is Assign else statement
            )
            if type(statement) is Op:
                builder.site = statement.site
                self._rewrite_op(statement)
            elif type(statement) is If and statement.is_check:
                self.rewrite(statement.then)
                builder.assume(statement.condition, False)
            elif type(statement) is If:
                self.rewrite(statement.then, (statement.condition, True))
                self.rewrite(statement.otherwise, (statement.condition, False))
            else:
                for inner in get_bodies(statement):
                    self.rewrite(inner)
        body[:] = builder.block
        builder.block, builder.known = outer, known

    def _rewrite_assignment(self, statement: Assign) -> Assign:
        pairs = zip(statement.cells, statement.operands, strict=True)
        added = {
            self._get_variable(variable): self._get_tangent(x, variable.dtype)
            for variable, x in pairs
            if self.activity.is_active(variable)
        }
        return Assign([*statement.cells, *added], [*statement.operands, *added.values()])

    def _rewrite_op(self, op: Op) -> None:
        builder, name, is_active = self.builder, op.name, self.activity.is_active
        if op.params.get("function") == "equal" and {"int64"} == set(map(get_dtype, op.operands)):
            # The derivative rules make the same size comparisons as the primal op.
            builder.known["equal", frozenset(op.operands)] = op.results[0]
        elif name in ("push", "pop", "call", "return", "enrol", "retire", "shadow", "view"):
            getattr(self, f"_{name}")(op)
        elif name in ("store", *LIST_WRITES) and is_active(op.operands[0]):
            self._duplicate(op, list(map(self._get_tangent, op.operands)))
        elif name in WRITING and is_active(op.operands[0]):
            rules.write(builder, op, *map(self.tangents.get, op.operands[:2]))
        elif name == "host" or not any(map(is_active, op.results)):
            return
        elif name == "get":
            self._duplicate(
                op, (), self._declare_tangents(op.results), cell=self._get_variable(op.params["cell"])
            )
        elif name == "pack":
            self._pack(op)
        elif name == "unpack":
            tangent = self.tangents.get(op.operands[0])
            self.tangents.update(
                zip(op.results, emit_unpack(builder, tangent), strict=True) if tangent else ()
            )
        elif name in _DUPLICATED:
            self._duplicate(op, list(map(self._get_tangent, op.operands)), self._declare_tangents(op.results))
        elif any(map(is_pointer, op.results)):
            raise Unsupported(f"forward mode has no rule for {name}")
        else:
            required = list(map(is_active, op.results))
            tangents = rules.emit_tangents(builder, op, list(map(self.tangents.get, op.operands)), required)
            self.tangents.update((y, t) for y, t in zip(op.results, tangents, strict=True) if t is not None)

    def _declare_view(self, view: View, base: View | Origin) -> View:
        tangent = self.tangents[view] = View(view.dtype, view.shape, view.strides, base)
        tangent.writeable = view.writeable
        return tangent

    def _view(self, op: Op) -> None:
        (parent, offset), (view,) = op.operands, op.results
        if not any(map(self.activity.is_active, (parent, view))):
            return
        if parent not in self.tangents or getattr(op.primitive, "name", "") == "reinterpret":
            raise Unsupported("a derivative goes through a view of another dtype")
        self._duplicate(
            op, (self.tangents[parent], offset), [self._declare_view(view, self.tangents[parent])]
        )

    def _pack(self, op: Op) -> None:
        (view,), definition = op.results, self.activity.definitions.get(op.operands[0])
        if definition is not None and definition.name == "host":
            self.tangents[view] = rules.zeros_like(self.builder, view)
        else:
            self._duplicate(
                op, list(map(self._get_tangent, op.operands)), [self._declare_view(view, Origin.UNKNOWN)]
            )

    # Recursion

    def _call(self, op: Op) -> None:
        routine, is_active = op.params["routine"], self.activity.is_active
        if routine not in self._rewritten:
            self._rewritten.add(routine)
            added = self._declare_tangents(list(filter(is_active, routine.parameters)))
            routine.parameters = [*routine.parameters, *added]
            self._routines.append(routine)
            self.rewrite(routine.body)
            self._routines.pop()
        arguments = zip(op.operands, routine.parameters, strict=False)
        tangents = [
            self._get_tangent(x, parameter.dtype) for x, parameter in arguments if is_active(parameter)
        ]
        op.operands = [*op.operands, *tangents]
        returned = zip(op.results, self.activity.returned[routine], strict=True)
        op.results = [*op.results, *self._declare_tangents([y for y, slot in returned if is_active(slot)])]

    def _return(self, op: Op) -> None:
        self._append_tangents(
            op, list(map(self.activity.is_active, self.activity.returned[self._routines[-1]]))
        )

    def _append_tangents(self, op: Op, chosen: Sequence[bool]) -> None:
        slots = op.params["slots"]
        added = [index for index, is_chosen in enumerate(chosen) if is_chosen]
        op.operands = [*op.operands, *[self._get_tangent(op.operands[i], slots[i]) for i in added]]
        op.params["slots"] = [*slots, *[slots[index] for index in added]]

    # The tape and the adjoint buffers of a gradient

    def _push(self, op: Op) -> None:
        self._append_tangents(op, list(map(_has_tangent, op.params["slots"])))

    def _pop(self, op: Op) -> None:
        variables = op.params["cells"]
        op.results = [*op.results, *self._declare_tangents([y for y in op.results if _has_tangent(y.dtype)])]
        op.params["cells"] = [
            *variables,
            *[self._get_variable(x) for x in variables if _has_tangent(x.dtype)],
        ]

    def _enrol(self, op: Op) -> None:
        """A storage is identified by its last number. The earlier ones identify its adjoint's tangents."""
        if self._has_adjoint_buffers:
            self._duplicate(op, op.operands)

    def _get_tangent_number(self, op: Op) -> Any:
        count = op.params.get("numbers", 1)
        op.params["numbers"] = 2 * count
        # An array that does not exist on this path has the number 0.
        return self.builder.larger(self.builder.subtract(op.operands[0], count), 0)

    def _retire(self, op: Op) -> None:
        if self._has_adjoint_buffers:
            self._duplicate(op, [self._get_tangent_number(op)])

    def _shadow(self, op: Op) -> None:
        if self._has_adjoint_buffers:
            operands, (view,) = [self._get_tangent_number(op), op.operands[1]], op.results
            if self.activity.is_active(view):
                family = op.params["family"], op.params["numbers"]
                self._duplicate(op, operands, [self._declare_view(view, Origin.UNKNOWN)], family=family)

"""The state and the driver of lowering, which applies one rule per primitive to emit kernel IR.

A primitive with no rule here, or with dtypes that its rule cannot serve, calls NumPy's inner loop if
it is a ufunc, and otherwise its own `evaluate`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndflow.compiler.geometry import broadcast_ref, is_dense, squeeze_axes
from ndflow.compiler.kernel_ir import (
    Buffer,
    BufferKind,
    Callback,
    DynamicIndex,
    Failure,
    MemRef,
    ShapedRef,
    Statement,
    allocate_scratch,
)
from ndflow.compiler.lowering.simplify import Simplifier
from ndflow.core.array import Shape
from ndflow.core.dtypes import kernel_dtype
from ndflow.core.errors import Site
from ndflow.core.overlaps import Overlaps
from ndflow.core.program import Instruction, Program, Var
from ndflow.primitives.views import run_time_axes

#: Emits an instruction's ops and returns True, or returns False having emitted only dead ops.
LoweringRule = Callable[["LoweringContext", Instruction], bool]

#: By a primitive's name, or by the class of a family.
_RULES: dict[str | type, LoweringRule] = {}


def register_lowering(*keys: str | type) -> Callable[[LoweringRule], LoweringRule]:
    def register(function: LoweringRule) -> LoweringRule:
        _RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def make_index_failure(extent: int, site: Site) -> Failure:
    return Failure(IndexError, f"an index is out of bounds for an axis with size {extent}", site)


class LoweringContext(Simplifier):
    def __init__(self) -> None:
        super().__init__()
        self.refs: dict[Var, MemRef] = {}
        self.iota_buffer = Buffer(BufferKind.IOTA)
        self.dynamic_views: dict[Any, Buffer] = {}
        self._rules: dict[Any, LoweringRule | None] = {}

    def bind_inputs(self, inputs: Sequence[Var], overlaps: Overlaps) -> list[Buffer]:
        buffers = [Buffer(BufferKind.INPUT) for _ in inputs]
        for index, var in enumerate(inputs):
            leader, distance = overlaps.get(index, (index, 0))
            self.refs[var] = MemRef(buffers[leader], distance, var.strides, var.dtype)
        shared = {*overlaps, *[leader for leader, _ in overlaps.values()]}
        for index, var in enumerate(inputs):
            if index not in shared:
                buffers[index].size = allocate_scratch(var.shape, var.dtype).buffer.size
                shape, (ref,) = squeeze_axes(var.shape, [self.refs[var]])
                if shape and min(ref.strides) > 0 and is_dense(shape, ref):
                    buffers[index].full_view = ShapedRef(self.refs[var], var.shape)
        return buffers

    def get_ref(self, var: Var, shape: Shape | None = None) -> MemRef:
        """Return the memory of `var`, broadcast to `shape` if that is given."""
        if var.value is not None:
            return self.constants.scalar(var.value, len(shape or ()))
        return self.refs[var] if shape is None else broadcast_ref(self.refs[var], var.shape, shape)

    def fill(self, shape: Shape, target: MemRef, value: Any) -> None:
        self.copy(shape, target, self.constants.scalar(value, len(shape)))

    def copy(self, shape: Shape, target: MemRef, source: MemRef) -> None:
        self.emit(Statement("cast", shape, target, [source], self.site))

    def lower(self, program: Program) -> None:
        for instruction in program.instructions:
            primitive, self.site = instruction.primitive, instruction.site
            if primitive.is_view:
                self._lower_view(instruction)
                continue
            for var in instruction.results:
                ref = self.refs[var] = allocate_scratch(var.shape, var.dtype, var.strides)
                if var.shape:
                    ref.buffer.full_view = ShapedRef(ref, var.shape)
            if primitive not in self._rules:
                fallback_key = "gufunc" if hasattr(primitive, "gufunc") else ""
                keys = (primitive.name, *type(primitive).__mro__, fallback_key)
                self._rules[primitive] = next((_RULES[key] for key in keys if key in _RULES), None)
            lower = self._rules[primitive]
            computable = "body" in instruction.params or all(
                kernel_dtype(var.dtype) for var in instruction.operands + instruction.results
            )
            if not (lower and computable and lower(self, instruction)):
                self._emit_callback(instruction)

    def _lower_view(self, instruction: Instruction) -> None:
        parent, *indices = instruction.operands
        (view,) = instruction.results
        base = self.refs[parent]
        buffer = base.buffer
        if indices:
            for var, axis in zip(indices, run_time_axes(instruction.params["key"], parent.ndim), strict=True):
                index_ref = self.forward_in_memory((), self.get_ref(var))
                buffer = self._emit_dynamic_index(buffer, index_ref, parent.shape[axis], parent.strides[axis])
        self.refs[view] = MemRef(buffer, base.offset + view.offset, view.strides, view.dtype)

    def _emit_dynamic_index(self, base: Buffer, index: MemRef, extent: int, stride: int) -> Buffer:
        key = (base, index, index.buffer.owner.version, extent, stride)
        if key not in self.dynamic_views:
            view = self.dynamic_views[key] = Buffer(BufferKind.DYNAMIC_VIEW, owner=base.owner)
            failure = make_index_failure(extent, self.site)
            self.emit_step(
                DynamicIndex([index], (), failure, True, view=view, base=base, extent=extent, stride=stride)
            )
        return self.dynamic_views[key]

    def _emit_callback(self, instruction: Instruction) -> None:
        primitive, operands, params, results, site = instruction
        written = primitive.written(params)
        refs = [
            self.get_ref(var) if index in written else self.forward_in_memory(var.shape, self.get_ref(var))
            for index, var in enumerate(operands)
        ]

        def evaluate(*data: Any) -> Sequence[Any]:
            result = primitive.evaluate(*data, **params)
            return result if primitive.multiple else (result,)

        call = params.get("call")
        is_pure = getattr(call, "is_pure", False)
        is_opaque = not (call is None or is_pure or primitive.differs_by_row(params))
        self.emit_step(
            Callback(
                refs,
                [*[refs[index] for index in written], *[self.refs[var] for var in results]],
                # Python may have used the length of the result of `nonzero`, though no step reads it.
                has_effect=primitive.has_effect or primitive.name == "nonzero",
                name=primitive.label(params),
                function=evaluate,
                operands=[
                    (ShapedRef(ref, var.shape), var.is_scalar)
                    for ref, var in zip(refs, operands, strict=True)
                ],
                results=[ShapedRef(self.refs[var], var.shape) for var in results],
                site=site,
                is_guard=is_opaque or primitive.name in ("nonzero", "expect"),
                is_pure=is_pure,
                checkpoint=getattr(call, "checkpoint", None),
            )
        )

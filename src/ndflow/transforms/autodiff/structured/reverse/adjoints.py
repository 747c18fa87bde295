"""Where the backward pass accumulates gradients.

The adjoint of a scalar is a value within its basic block, and a variable outside it. That of a storage is a
buffer with the same layout, so the adjoint of a view is the same view of that buffer. A storage that
variables or lists refer to is registered under a number when it is allocated, and `runtime/tapes.c` allocates
its buffer when the backward pass first uses it.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.proxies import views
from ndflow.ir.proxies.arrays import emit_fill, load_element, to_proxy
from ndflow.ir.proxies.numbers import zero_of
from ndflow.ir.structured import (
    MutableVariable,
    Op,
    Origin,
    Scalar,
    Value,
    View,
    get_dtype,
    is_same,
    numpy_dtype,
)
from ndflow.primitives import creation, reduction, writing
from ndflow.primitives.matrices import real
from ndflow.transforms.autodiff.structured.reverse.analysis import ReverseAnalysis
from ndflow.transforms.autodiff.structured.reverse.saved_values import SavedValues


class Adjoints:
    def __init__(self, builder: CheckedBuilder, analysis: ReverseAnalysis, saved: SavedValues) -> None:
        self.builder, self.analysis, self.saved = builder, analysis, saved
        self._pending: dict[Any, list[Any]] = {}
        self._variables: dict[Any, MutableVariable] = {}
        #: The buffers that last for the whole backward pass, and those of the current basic block.
        self._persistent_buffers: dict[View, View] = {}
        self._local_buffers: dict[View, View] = {}
        self._identities: dict[View, tuple[Scalar, Scalar]] = {}

    def _is_registered(self, root: View) -> bool:
        analysis = self.analysis
        return analysis.node(root) in analysis.carried or (
            root in analysis.nonlocal_roots and not analysis.is_available(root)
        )

    def prepare(self, start: list[Any], sources: list[Any]) -> None:
        """Register storages in the forward pass, which begins with `start`. Allocate persistent buffers."""
        builder, analysis = self.builder, self.analysis
        results = [x for op in analysis.ops for x in op.results if type(x) is View and x.root is x]
        roots = dict.fromkeys([*analysis.outer_roots, *[x for x in sources if type(x) is View], *results])
        with self.saved.in_forward_pass(start):
            builder.emit("begin_gradient", ())
        for root in filter(analysis.is_active, roots):
            op = analysis.definitions.get(root)
            if self._is_registered(root):
                self._register(root, op, start)
            elif op is None or root in analysis.nonlocal_roots:
                if root.origin is not Origin.FRESH and not views.is_dense(builder, root):
                    raise Unsupported("a differentiated function writes to an array that is not in C order")
                self._persistent_buffers[root] = emit_fill(
                    builder, View(root.dtype, root.shape, root.strides, Origin.FRESH), 0
                )

    def _register(self, root: View, op: Op | None, start: list[Any]) -> None:
        is_pack = op is not None and op.name == "pack"
        source = self.analysis.definitions.get(op.operands[0]) if op and is_pack else None
        root.escapes = True
        if not is_pack or (source is not None and source.name == "host"):
            with self.saved.in_forward_pass(start if op is None else self.saved.after[op]):
                self.builder.emit("enrol", (root,))
        if op is not None:
            self._emit_identity(root, self.saved.after[op], op)

    def _emit_identity(self, root: View, block: list[Any], anchor: Any) -> None:
        with self.saved.in_forward_pass(block, anchor):
            number = self.builder.fresh("identify", "int64", root)
            offset = 0 if root.origin is Origin.FRESH else self.builder.fresh("locate", "int64", root)
        self._identities[root] = number, offset

    def get_buffer(self, view: View) -> View:
        builder, saved = self.builder, self.saved
        if view in self._persistent_buffers or view in self._local_buffers:
            return self._persistent_buffers.get(view) or self._local_buffers[view]
        if view.root is not view:
            op = self.analysis.definitions.get(view) or builder.view_definitions[view]
            if op.primitive is not None and op.primitive.name == "reinterpret":
                raise Unsupported("a gradient goes through a view of another dtype")
            parent, offset = self.get_buffer(op.operands[0]), saved.scalar(op.operands[1])
            adjoint = saved.declare_like(view, parent)
            builder.emit("view", (parent, offset), (adjoint,), **saved.recompute_key(op))
            # Such a view may address an element more than once.
            may_overlap = getattr(op.primitive, "name", "") in ("broadcast", "restride")
            adjoint.writeable = parent.writeable and not may_overlap
        elif self._is_registered(view):
            if view not in self._identities:
                identity = builder.fresh("identify", "int64", view), builder.fresh("locate", "int64", view)
            else:
                identity = tuple(map(saved.scalar, self._identities[view]))
            adjoint = saved.declare_like(view, Origin.UNKNOWN)
            builder.emit("shadow", identity, (adjoint,), family=self.analysis.node(view))
            adjoint.writeable = view.writeable
        else:
            adjoint = emit_fill(builder, saved.declare_like(view, Origin.FRESH), 0)
        self._local_buffers[view] = adjoint
        return adjoint

    # Adding

    def _unbroadcast(self, g: Array, term: Any) -> Array:
        """`g` summed over the axes along which `term` was broadcast, and cast to its dtype."""
        builder, shape = self.builder, [self.saved.scalar(size) for size in getattr(term, "shape", ())]
        sizes = getattr(builder.tracer.term_of(g), "shape", ())
        extra = len(sizes) - len(shape)
        axes = [
            axis
            for axis, size in enumerate(sizes)
            if axis < extra or (is_same(shape[axis - extra], 1) and not is_same(size, 1))
        ]
        for size, expected in zip(sizes[::-1], shape[::-1], strict=False):
            if not is_same(expected, 1) and not is_same(size, 1):
                # The sizes differ if the operand was broadcast from a run-time size of 1.
                builder.deoptimize_if(builder.compare("not_equal", size, expected))
        if axes:
            g = reduction.reduce(g, combine=np.add, axes=tuple(axes), keepdims=bool(shape))
            g = g[(0,) * extra] if shape and extra > 0 else g
        dtype = numpy_dtype(term.dtype)
        return creation.convert(g if dtype.kind == "c" else real(g), dtype)

    def add(self, term: Any, g: Any) -> None:
        """Add `g`, an array or the `Scattered` of a gather's rule, to the adjoint of `term`."""
        builder = self.builder
        if isinstance(g, writing.Scattered):
            if not self.get_buffer(term).writeable:
                raise Unsupported("a gradient goes through an array of indices into a broadcast view")
            g.add_into(to_proxy(builder, self.get_buffer(term)))
            return
        g = self._unbroadcast(g, term)
        if type(term) is not View:
            self._pending.setdefault(term, []).append(load_element(builder, builder.tracer.term_of(g)))
        elif self._is_temporary(term):
            self._pending.setdefault(term, []).append(g)
        else:
            self._accumulate(self.get_buffer(term), g)

    def _is_temporary(self, view: View) -> bool:
        analysis = self.analysis
        is_local = view not in analysis.nonlocal_roots
        is_private = is_local and analysis.node(view) not in analysis.carried | analysis.written
        return view.root is view and view in analysis.definitions and is_private

    def _accumulate(self, adjoint: View, g: Array) -> None:
        builder = self.builder
        builder.effects += 1
        if adjoint.writeable:
            builder.emit(
                "write", (adjoint, builder.tracer.term_of(g)), combine=np.add
            ).primitive = writing.write
        else:
            builder.emit("accumulate", (adjoint, builder.tracer.term_of(g)))

    def _sum(self, scalars: list[Scalar]) -> Scalar | None:
        add = functools.partial(self.builder.apply, "add", get_dtype(scalars[0])) if scalars else None
        return functools.reduce(add, scalars) if add else None

    def add_scalar(self, x: Any, g: Scalar) -> None:
        if self.analysis.is_active(x):
            self._pending.setdefault(x, []).append(g)

    def add_to_variable(self, x: Value | MutableVariable, g: Scalar) -> None:
        variable = self.get_variable(x)
        self.builder.assign([variable], [self._sum([self.builder.get(variable), g])])

    def get_variable(self, x: Value | MutableVariable) -> MutableVariable:
        return self._variables.setdefault(x, MutableVariable(x.dtype))

    # Taking

    def take_scalar(self, x: Value | MutableVariable) -> Scalar | None:
        """Read and reset the adjoint of `x` at its definition or assignment. None means zero."""
        parts = self._pending.pop(x, [])
        if x in self._variables or type(x) is MutableVariable:
            parts.append(self.builder.get(self.get_variable(x)))
            self.builder.assign([self._variables[x]], [zero_of(x.dtype)])
        return self._sum(parts)

    def take(self, result: Any) -> Array | None:
        """As `take_scalar`, for any `result`. The adjoint is an array."""
        builder = self.builder
        if type(result) is not View:
            g = self.take_scalar(result)
            return None if g is None else to_proxy(builder, g)
        parts = self._pending.pop(result, [])
        if result in self._persistent_buffers or result in self._local_buffers or self._is_registered(result):
            parts.append(to_proxy(builder, self.get_buffer(result)))
        if result in self._identities:
            builder.emit("retire", (self.saved.scalar(self._identities[result][0]),))
        if not parts:
            return None
        g, shape = functools.reduce(lambda a, b: a + b, parts), list(map(self.saved.scalar, result.shape))
        term = builder.tracer.term_of(g)
        if type(term) is not View:
            term = builder.tracer.term_of(creation.copy(g))
        missing_axes = len(shape) - len(term.shape)
        strides = [0] * missing_axes + [
            0 if is_same(size, 1) else x for size, x in zip(term.shape, term.strides, strict=True)
        ]
        if not missing_axes and all(map(is_same, term.shape, shape)):
            return to_proxy(builder, term)
        return to_proxy(builder, views.emit_view(builder, term, shape, strides))

    def end_block(self) -> None:
        """Add the pending adjoints of values that other basic blocks define to their variables."""
        for x, parts in self._pending.items():
            self.add_to_variable(x, self._sum(parts))
        self._pending, self._local_buffers = {}, {}

"""Copy propagation, constant folding, common subexpression elimination and rematerialization.

They apply to each statement as lowering emits it, using the version and the last write of each buffer.

    t = copy(a[i])               # a dead store afterwards
    z = fill(1.0)
    y = multiply(t, z)     =>    y = copy(a[i])

A source that overlaps its statement's target is copied first, as NumPy's results require.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndflow.compiler.geometry import (
    allocate_like,
    compose_access,
    count_elements,
    find_copy_source,
    has_conflict,
    may_overlap,
    permute_axes,
    squeeze_axes,
)
from ndflow.compiler.kernel_ir import (
    Buffer,
    BufferKind,
    ConstantPool,
    Definition,
    KernelOp,
    MemRef,
    Statement,
    Step,
    allocate_scratch,
    get_reads,
    get_versions,
)
from ndflow.core.array import Shape
from ndflow.core.dtypes import DType, real_dtype
from ndflow.core.errors import Site

#: A larger result is reused by a later statement only if it is expensive to compute.
_MAX_SMALL_ELEMENTS = 256
_EXPENSIVE = {"exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tan", "erf", "expit", "power", "reduce"}
#: A result of these that is much larger than its operands is cheaper to rematerialize than to load.
_CHEAP = {"add", "subtract", "multiply", "square", "absolute", "negative", "cast", "zero_safe_multiply"}
_CHEAP |= {"less", "less_equal", "greater", "greater_equal", "equal", "isnan", "isfinite"}
_CHEAP |= {"bitwise_and", "bitwise_or", "invert", "logical_and", "logical_or", "logical_not", "not_equal"}
_SCALING = {"negative", "multiply", "zero_safe_multiply"}
_MAX_PARTIAL_WRITES = 4
_MAX_COMPARISON_DEPTH = 4
_MIN_EXPANSION = 8
_IRREGULAR = {"scatter", "recur", "gather"}
_IMMUTABLE = (BufferKind.CONSTANTS, BufferKind.IOTA)


def _has_exact_inverse(value: Any) -> bool:
    return value is not None and abs(math.frexp(value)[0]) == 0.5 and 1e-4 < abs(value) < 1e4


def _is_unchanged(shape: Shape, ref: MemRef, version: int) -> bool:
    """Whether a ref still holds what it held when its buffer had this version."""
    owner = ref.buffer.owner
    since = owner.version - version
    writes = owner.partial_writes[-since:] if since else ()
    return len(writes) == since and not any(may_overlap(shape, ref, w.target, w.shape) for w in writes)


def _are_congruent(first: MemRef, second: MemRef, depth: int) -> bool:
    """Whether two temporaries result from the same ops on the same values, as two copies of `x > 0` do."""
    one, other = first.buffer, second.buffer
    if not (depth and one.definition and other.definition and one.version == other.version == 1):
        return False
    (first_def, versions), (second_def, second_versions) = one.definition, other.definition
    if (first_def.op, first_def.shape) != (second_def.op, second_def.shape):
        return False
    if first_def.target[1:] != second_def.target[1:] or first[1:] != second[1:]:
        return False
    return versions == second_versions and all(
        a == b or _are_congruent(a, b, depth - 1)
        for a, b in zip(first_def.sources, second_def.sources, strict=True)
    )


def _replace_with_copy(statement: Statement, result: MemRef) -> None:
    """Turn `statement` into a copy of `result`. A reduction loses its reduced axes."""
    kept = [axis for axis, stride in enumerate(statement.target.strides) if stride]
    statement.shape, (statement.target, source) = permute_axes(
        statement.shape, (statement.target, result), kept
    )
    statement.op, statement.sources = "cast", [source]


class Simplifier:
    #: The source line of the instruction that is being lowered.
    site: Site

    def __init__(self) -> None:
        self.ops: list[KernelOp] = []
        self.constants = ConstantPool()
        self._available: dict[Any, tuple[MemRef, int]] = {}
        #: Results that are much larger than their operands, each with a definition over snapshots of those.
        self._expansions: dict[Buffer, Definition] = {}
        #: Large results that only scale one array, which is as cheap to read as they are.
        self._scalings: set[Buffer] = set()

    def emit_step(self, step: Step) -> None:
        self.ops.append(step)
        self.invalidate(ref.buffer for ref in step.writes)

    def invalidate(self, buffers: Iterable[Buffer]) -> None:
        """Record that `buffers` may have been written."""
        for buffer in buffers:
            buffer.owner.version += 1
            buffer.owner.last_copy, buffer.owner.partial_writes = None, ()

    def forward_copy(self, shape: Shape, ref: MemRef) -> MemRef:
        """Return the source that `ref` was copied from, if it is unchanged; otherwise `ref`."""
        copy, version = ref.buffer.owner.last_copy or (None, 0)
        if copy is None or copy.sources[0].buffer.owner.version != version:
            return ref
        return find_copy_source(copy, shape, ref)

    def forward_in_memory(self, shape: Shape, ref: MemRef) -> MemRef:
        """Like `forward_copy`, for a consumer that requires real memory with the strides of `ref`."""
        found = self.forward_copy(shape, ref)
        same = all(size == 1 or a == b for size, a, b in zip(shape, found.strides, ref.strides, strict=True))
        return found.with_strides(ref.strides) if same and found.buffer.kind is not BufferKind.IOTA else ref

    def emit_temporary(
        self, op: str, shape: Shape, dtype: Any, operands: Sequence[Any], **options: Any
    ) -> MemRef:
        """Emit a statement into a new buffer, with the layout of the first operand that is not broadcast.

        Each operand is a ref, or a NumPy scalar for a literal.
        """
        sources = [x if type(x) is MemRef else self.constants.scalar(x, len(shape)) for x in operands]
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        like = next((source.strides for source in sources if all(source.strides[axis] for axis in axes)), ())
        target = allocate_like(shape, dtype, like)
        self.emit(Statement(op, shape, target, sources, self.site, **options))
        return target

    def emit_packed(self, shape: Shape, source: MemRef) -> MemRef:
        """Emit a copy in C order, or reuse an earlier one if `source` is unchanged."""
        source = self.forward_copy(shape, source)
        key = ("packed", shape, source, source.buffer.owner.version)
        previous = self._available.get(key)
        if previous is not None and previous[0].buffer.version == previous[1]:
            return previous[0]
        target = allocate_scratch(shape, source.dtype)
        self.emit(Statement("cast", shape, target, [source], self.site))
        self._available[key] = (target, target.buffer.version)
        return target

    def emit(self, statement: Statement) -> None:
        if 0 in statement.shape:
            return
        if 1 in statement.shape:
            statement.shape, refs = squeeze_axes(statement.shape, [statement.target, *get_reads(statement)])
            statement.table = statement.table and refs.pop()
            statement.target, *statement.sources = refs
        shape, target, owner = statement.shape, statement.target, statement.target.buffer.owner
        if statement.op != "recur":
            statement.sources = [self._simplify_source(statement, source) for source in statement.sources]
            if statement.failure is None and statement.op not in _IRREGULAR:
                self._fold_constants(statement)
                self._eliminate_common_subexpression(statement)
                shape, target = statement.shape, statement.target
            for index, source in enumerate(statement.sources):
                if source.buffer.owner is owner and (
                    statement.op == "scatter" or has_conflict(shape, target, source)
                ):
                    statement.sources[index] = self._emit_snapshot(shape, source)
        is_copy = statement.is_copy
        if is_copy and statement.sources[0] == target:
            return
        self.ops.append(statement)
        last_copy = None
        if is_copy:
            # Forwarding a copy that stays live would only extend the lifetime of its source.
            origin = statement.sources[0].buffer.owner
            is_temporary = owner.kind is BufferKind.SCRATCH and not owner.version and statement.covers_buffer
            if is_temporary or origin.kind in _IMMUTABLE:
                last_copy = (statement, origin.version)
        if owner.version or owner.kind is not BufferKind.SCRATCH:
            is_regular = statement.op not in _IRREGULAR and statement.op != "reduce"
            owner.partial_writes = (
                (*owner.partial_writes[1 - _MAX_PARTIAL_WRITES :], statement) if is_regular else ()
            )
        owner.version += 1
        owner.last_copy = last_copy
        is_first_write = owner.version == 1 and owner.kind is BufferKind.SCRATCH
        if shape and is_first_write and statement.op in _CHEAP and not is_copy:
            owner.definition = (statement, get_versions(statement.sources))
            if (size := math.prod(shape)) > _MAX_SMALL_ELEMENTS and statement.covers_buffer:
                self._mark_rematerializable(statement, size)

    def _mark_rematerializable(self, statement: Statement, size: int) -> None:
        op, shape, target, site = statement.op, statement.shape, statement.target, statement.site
        varying = [source for source in statement.sources if any(source.strides)]
        if len(shape) > 1 and all(count_elements(shape, ref) * _MIN_EXPANSION <= size for ref in varying):
            # The operands may change before the result is read. If they do not, the snapshots are dead.
            sources = [
                ref if ref.buffer.kind in _IMMUTABLE else self._emit_snapshot(shape, ref)
                for ref in statement.sources
            ]
            self._expansions[target.buffer] = (
                Statement(op, shape, target, sources, site),
                get_versions(sources),
            )
        # A copy of a gradient is expected to become dead, which a distant reader would prevent.
        elif op in _SCALING and len(varying) == 1 and varying[0].buffer.owner.last_copy is None:
            self._scalings.add(target.buffer)

    def rematerialize(
        self, shape: Shape, ref: MemRef, depth: int, definition: Definition | None = None
    ) -> MemRef:
        """Recompute `ref` for one consumer where that is cheap, so that the two statements can fuse."""
        owner = ref.buffer.owner
        if not depth or owner.definition is None or owner.version != 1:
            return ref
        producer, versions = definition or owner.definition
        composed = compose_access(producer.shape, (producer.target, *producer.sources), shape, ref)
        if composed is None or not all(map(_is_unchanged, [shape] * len(versions), composed[1:], versions)):
            return ref
        result = allocate_scratch(shape, ref.dtype)
        sources = [self.rematerialize(shape, source, depth - 1) for source in composed[1:]]
        statement = Statement(producer.op, shape, result, sources, producer.site)
        self.ops.append(statement)
        result.buffer.version, result.buffer.definition = 1, (statement, get_versions(sources))
        return result

    def _simplify_source(self, reader: Statement, ref: MemRef) -> MemRef:
        shape = reader.shape
        ref = self.forward_copy(shape, ref)
        owner = ref.buffer.owner
        if owner in self._expansions:
            result = self.rematerialize(shape, ref, 1)
            return self.rematerialize(shape, ref, 1, self._expansions[owner]) if result is ref else result
        if owner in self._scalings and not reader.target.buffer.owner.version:
            return self.rematerialize(shape, ref, 1)
        if owner.dtype is not None and owner.dtype.kind == "c" and ref.buffer.kind is BufferKind.SCRATCH:
            return self._extract_component(shape, ref, owner.dtype)
        return ref

    def _extract_component(self, shape: Shape, ref: MemRef, complex_dtype: DType) -> MemRef:
        """Read real or imaginary parts by an op on complex elements, which can fuse with their producer."""
        itemsize = complex_dtype.itemsize
        if ref.dtype != real_dtype(complex_dtype) or any(stride % itemsize for stride in ref.strides):
            return ref
        part = ref.offset % itemsize
        numbers = MemRef(ref.buffer, ref.offset - part, ref.strides, complex_dtype)
        return self.emit_temporary("imag" if part else "real", shape, ref.dtype, [numbers])

    def _emit_snapshot(self, shape: Shape, source: MemRef) -> MemRef:
        """Emit a copy of `source` that is never forwarded, without expanding its broadcast axes."""
        copy_shape = tuple(
            [size if stride else 1 for size, stride in zip(shape, source.strides, strict=True)]
        )
        copy = allocate_like(copy_shape, source.dtype, source.strides)
        copy_shape, (target, origin) = squeeze_axes(copy_shape, (copy, source))
        self.ops.append(Statement("cast", copy_shape, target, [origin], self.site))
        return copy.with_strides(
            [new if old else 0 for new, old in zip(copy.strides, source.strides, strict=True)]
        )

    def _fold_constants(self, statement: Statement) -> None:
        """Evaluate `statement`, or reduce its strength, where its sources are literals."""
        op, sources, dtype = statement.op, statement.sources, statement.target.dtype
        if (
            op == "equal"
            and sources[0].dtype.kind == "b"
            and _are_congruent(sources[0], sources[1], _MAX_COMPARISON_DEPTH)
        ):
            statement.op, statement.sources = "cast", [self.constants.scalar(np.True_, len(statement.shape))]
            return
        if not any(source.buffer is self.constants.buffer for source in sources):
            return
        values = [self.constants.get_scalar(source) for source in sources]
        result = None
        if op == "reduce":
            if values[0] is not None and statement.combine == "logical_and":
                _replace_with_copy(statement, sources[0])
        elif op == "where":
            result = None if values[0] is None else sources[1 if values[0] else 2]
        elif all(value is not None for value in values) and (
            op == "cast" or isinstance(getattr(np, op, None), np.ufunc)
        ):
            if not statement.is_copy and (op != "cast" or values[0].dtype.kind != "c"):
                with np.errstate(all="ignore"):
                    value = values[0].astype(dtype) if op == "cast" else getattr(np, op)(*values)
                result = self.constants.scalar(value, len(statement.shape))
        elif dtype.kind == "f" and op in ("multiply", "zero_safe_multiply"):
            for value, other in zip(values, reversed(sources), strict=True):
                if value is not None and value != 0 and math.isfinite(value):
                    statement.op = "multiply"
                    result = other if value == 1 else None
        elif dtype.kind == "f" and op == "divide" and _has_exact_inverse(values[1]):
            statement.op = "multiply"
            sources[1] = self.constants.scalar(1 / values[1], len(statement.shape))
        if result is not None:
            statement.op, statement.sources = "cast", [result]

    def _eliminate_common_subexpression(self, statement: Statement) -> None:
        """Turn a statement that repeats an earlier one into a copy of its result."""
        target = statement.target
        if statement.op == "cast" or target.buffer.kind is not BufferKind.SCRATCH or target.buffer.version:
            return
        is_expensive = statement.op in _EXPENSIVE or statement.op.startswith("scipy.")
        if not is_expensive and math.prod(statement.shape) > _MAX_SMALL_ELEMENTS:
            return
        key = (statement.op, statement.shape, *statement.sources, *get_versions(statement.sources))
        if statement.op == "reduce":
            key = (*key, statement.combine, target.strides)
        previous = self._available.get(key)
        if previous is not None and previous[0].buffer.version == previous[1]:
            _replace_with_copy(statement, previous[0])
        else:
            self._available[key] = (target, 1)

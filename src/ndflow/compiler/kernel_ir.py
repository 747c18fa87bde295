"""The kernel IR: statements over strided references to buffers, and the steps that cannot be fused."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ndflow.compiler.llvm.kernel import Kernel
from ndflow.core.array import Shape
from ndflow.core.dtypes import DType
from ndflow.core.errors import Site
from ndflow.core.layout import dense_strides

#: Orders the creation of buffers and blocks, which tells whether a buffer is local to a block.
creation_counter = itertools.count()


class BufferKind(enum.Enum):
    SCRATCH = enum.auto()
    #: Scratch that is private to one tile of a tiled loop.
    TILE_LOCAL = enum.auto()
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    CONSTANTS = enum.auto()
    #: No memory: the element at byte `8 * i` is the int64 `i`.
    IOTA = enum.auto()
    #: Another buffer's memory, at an offset that is computed at run time.
    DYNAMIC_VIEW = enum.auto()


class Buffer:
    """An allocation. `owner` is the buffer itself, unless it is a dynamic view of another."""

    __slots__ = (
        "created_at",
        "definition",
        "dtype",
        "full_view",
        "kind",
        "last_copy",
        "offset",
        "owner",
        "partial_writes",
        "size",
        "slot",
        "version",
    )

    def __init__(
        self, kind: BufferKind, size: int = 0, dtype: DType | None = None, owner: Buffer | None = None
    ) -> None:
        self.created_at = next(creation_counter)
        self.kind = kind
        self.size = size
        self.dtype = dtype
        self.owner = owner or self
        self.slot = self.offset = self.version = 0
        #: The dense array that covers the buffer, if it holds a variable of the program.
        self.full_view: ShapedRef | None = None
        #: The cheap statement that wrote the whole buffer, from which it can be rematerialized.
        self.definition: Definition | None = None
        #: The statements that produced its latest versions by writing a part of it, oldest first.
        self.partial_writes: tuple[Statement, ...] = ()
        #: The copy that last wrote it, with the version that the copy's source had.
        self.last_copy: tuple[Statement, int] | None = None


class MemRef(NamedTuple):
    """A strided reference into a buffer, in bytes. The shape is that of the statement that uses it."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    dtype: DType

    def with_strides(self, strides: Sequence[int]) -> MemRef:
        return MemRef(self.buffer, self.offset, tuple(strides), self.dtype)

    @property
    def address(self) -> tuple[int, int]:
        """The slot and the offset of its first element, after memory planning."""
        return self.buffer.slot, self.buffer.owner.offset + self.offset

    def shift(self, distance: int) -> MemRef:
        return MemRef(self.buffer, self.offset + distance, self.strides, self.dtype)


def allocate_scratch(shape: Shape, dtype: DType, strides: tuple[int, ...] | None = None) -> MemRef:
    """Return a ref that covers a new scratch buffer. `strides`, if given, must be dense."""
    buffer = Buffer(BufferKind.SCRATCH, math.prod(shape) * dtype.itemsize, dtype)
    return MemRef(buffer, 0, dense_strides(shape, dtype.itemsize) if strides is None else strides, dtype)


class Failure(NamedTuple):
    """The exception for a step that fails, and the user's line to raise it from."""

    error: type[Exception]
    message: str
    site: Site


class Statement:
    """For each index in `shape`: `target = op(*sources)`, where `op` is a kernel's node.

    Four ops are special. "reduce" combines by `combine` along the axes where the target's stride is 0.
    "gather" reads `table` at the byte offset that its source gives. "scatter" writes its first source
    (or combines it) at the offset that its second gives. "recur" is `combine` of its sources, the first
    of which is the target one iteration earlier. The loops of the last two cannot be reordered.
    """

    __slots__ = ("combine", "failure", "op", "serial", "shape", "site", "sources", "table", "target")

    def __init__(
        self,
        op: str,
        shape: Shape,
        target: MemRef,
        sources: list[MemRef],
        site: Site,
        combine: str = "",
        table: MemRef | None = None,
        failure: Failure | None = None,
        serial: bool = False,
    ) -> None:
        self.op = op
        self.shape = shape
        self.target = target
        self.sources = sources
        self.site = site
        self.combine = combine
        self.table = table
        self.failure = failure
        self.serial = serial

    def replace_refs(self, replace: Callable[[MemRef], MemRef]) -> None:
        """Apply `replace` to the target, the sources and the table."""
        self.target, self.sources = replace(self.target), [replace(source) for source in self.sources]
        self.table = self.table and replace(self.table)

    @property
    def is_copy(self) -> bool:
        return self.op == "cast" and self.sources[0].dtype == self.target.dtype

    @property
    def is_ordered(self) -> bool:
        return self.op in ("scatter", "recur")

    @property
    def is_fill(self) -> bool:
        return (
            self.is_copy
            and self.sources[0].buffer.kind is BufferKind.CONSTANTS
            and not any(self.sources[0].strides)
        )

    @property
    def covers_buffer(self) -> bool:
        """Whether it writes every byte of the target's buffer."""
        target = self.target
        if self.op == "reduce":
            return True
        size = math.prod(self.shape) * target.dtype.itemsize
        return size == target.buffer.size and self.op != "scatter" and 0 not in target.strides


#: A statement, with the versions that its sources had.
Definition = tuple[Statement, list[int]]


class ShapedRef(NamedTuple):
    """A ref with a shape of its own."""

    ref: MemRef
    shape: Shape


@dataclass(eq=False)
class Step:
    """An op that cannot be fused. It is dead unless it writes a live buffer or `has_effect`."""

    reads: Sequence[MemRef]
    writes: Sequence[MemRef]
    failure: Failure | None = None
    has_effect: bool = False
    #: The estimated run time, in nanoseconds.
    cost: float = 0


@dataclass(eq=False, kw_only=True)
class Launch(Step):
    """A call of a generated kernel. A ref in `kernel_arguments` is passed as its slot and its offset."""

    kernel: Kernel
    kernel_arguments: list[int | MemRef]
    extent: int
    #: Iterations of the outermost loop per chunk; 0 to run on one thread.
    chunk: int = 0
    #: By the status that the kernel returns.
    failures: dict[int, Failure] | None = None
    #: The status that signals an early exit and no failure; 0 if there is none.
    exit_status: int = 0
    #: The iteration shape of each of its reads and writes; empty if that is unknown.
    shapes: Sequence[Shape] = ()
    #: Iterations of the outermost loop, and how many indices of the first axis of `shapes` they cover.
    iteration_ratio: tuple[int, int] = (1, 1)
    #: If each chunk accumulates a partial result: the launches that initialize and that combine those.
    prologue: Sequence[Launch] = ()
    epilogue: Sequence[Launch] = ()
    site: Site


@dataclass(eq=False, kw_only=True)
class LibraryCall(Step):
    """One of NumPy's own inner loops, on the `reads` and then the `writes`."""

    ufunc: np.ufunc
    loop: tuple[int, int]
    dimensions: list[int]
    strides: list[int]
    site: Site
    #: Indices of the first dimension per chunk; 0 to run on one thread.
    chunk: int = 0


@dataclass(eq=False, kw_only=True)
class Callback(Step):
    """A Python callback on NumPy arrays. A result with an unexpected shape is a guard failure."""

    name: str
    function: Callable[..., Sequence[Any]]
    #: Each with whether it is passed as a scalar.
    operands: list[tuple[ShapedRef, bool]]
    results: list[ShapedRef]
    site: Site
    is_guard: bool
    #: The function neither retains nor mutates its operands, so they need not be copied.
    is_pure: bool = False
    #: Saves the state of the function's random generator, and returns a function that restores it.
    checkpoint: Callable[[], Callable[[], None] | None] | None = None


@dataclass(eq=False, kw_only=True)
class DynamicIndex(Step):
    """Sets the address of `view` to that of `base`, plus `stride` times the index that it reads."""

    view: Buffer
    base: Buffer
    extent: int
    stride: int


@dataclass(eq=False, kw_only=True)
class ValueGuard(Step):
    """A guard: the one element that it reads has the bits of the constant `expected`."""

    expected: MemRef


@dataclass(eq=False, kw_only=True)
class BlockBegin(Step):
    """Skips to the matching `BlockEnd` unless the flag that it reads is set."""

    repeats: bool
    created_at: int = field(default_factory=creation_counter.__next__)


@dataclass(eq=False, kw_only=True)
class BlockEnd(Step):
    """Jumps back to `begin` if the block is a loop."""

    begin: BlockBegin


KernelOp = Statement | Step
#: Statements that share their loops, in execution order, or a step that fuses with nothing.
FusedGroup = list[Statement] | Step


def get_reads(op: KernelOp) -> Sequence[MemRef]:
    if not isinstance(op, Statement):
        return op.reads
    return op.sources if op.table is None else [*op.sources, op.table]


def get_writes(op: KernelOp) -> Sequence[MemRef]:
    return (op.target,) if isinstance(op, Statement) else op.writes


def get_versions(refs: Sequence[MemRef]) -> list[int]:
    return [ref.buffer.owner.version for ref in refs]


def exposes_inputs(op: KernelOp) -> bool:
    """Whether user code may observe the inputs after `op`. A failed guard rolls them back first."""
    if isinstance(op, Statement):
        return op.failure is not None
    return (op.has_effect or op.failure is not None) and type(op) is not ValueGuard


class ConstantPool:
    """The bytes of a plan's literals and constant arrays."""

    def __init__(self) -> None:
        self.buffer = Buffer(BufferKind.CONSTANTS)
        self.contents = bytearray()
        self._offsets: dict[tuple[DType, bytes], int] = {}
        self._scalars: dict[tuple[int, DType], Any] = {}

    def _intern(self, dtype: DType, data: bytes) -> int:
        offset = self._offsets.get((dtype, data))
        if offset is None:
            self.contents += bytes(-len(self.contents) % 16)
            offset = self._offsets[dtype, data] = len(self.contents)
            self.contents += data
        return offset

    def scalar(self, value: Any, rank: int = 0) -> MemRef:
        dtype = value.dtype
        offset = self._intern(dtype, value.tobytes())
        self._scalars[offset, dtype] = value
        return MemRef(self.buffer, offset, (0,) * rank, dtype)

    def array(self, value: Any) -> MemRef:
        strides = dense_strides(value.shape, value.itemsize)
        return MemRef(self.buffer, self._intern(value.dtype, value.tobytes()), strides, value.dtype)

    def get_scalar(self, ref: MemRef) -> Any:
        """The NumPy scalar that all of a ref holds, or None if that is not known."""
        if ref.buffer is not self.buffer or any(ref.strides):
            return None
        return self._scalars.get((ref.offset, ref.dtype))

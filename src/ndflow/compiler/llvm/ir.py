"""Writes one LLVM function as text, in SSA form, so that no optimisation pass need follow.

A `Value` is a scalar or a vector with NumPy's name for its dtype. Python's operators on it append
instructions to its `Function`, and Python numbers become constants of the same type.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

from ndflow.compiler.llvm.target import Target

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
BITS = {"bool": 1, "float16": 16, "float32": 32, "float64": 64, "pointer": 64} | {
    dtype: int(dtype.partition("int")[2]) for dtype in SIGNED + UNSIGNED
}
SYMBOL = "kernel"

_TYPES = {dtype: f"i{bits}" for dtype, bits in BITS.items()} | {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "pointer": "ptr",
}


def type_name(dtype: str, lanes: int) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def to_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _literal(dtype: str, number: float) -> str:
    if dtype == "bool":
        return "true" if number else "false"
    if dtype.startswith("float"):
        return "0x" + struct.pack(">d", to_float32(number) if dtype == "float32" else number).hex()
    half = 1 << (BITS[dtype] - 1)
    return str((int(number) + half) % (2 * half) - half)


class Value:
    __slots__ = ("dtype", "function", "lanes", "name")

    def __init__(self, function: Function, dtype: str, lanes: int, name: str) -> None:
        self.function = function
        self.dtype = dtype
        self.lanes = lanes
        self.name = name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def bits(self) -> int:
        return BITS[self.dtype]

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    @property
    def suffix(self) -> str:
        """The type as it appears in the name of an intrinsic."""
        element = "p0" if self.dtype == "pointer" else f"{'f' if self.is_float else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.function.constant(self.dtype, other, self.lanes)

    def binary(self, instruction: str, other: Value | float) -> Value:
        return self.function.emit(self.dtype, self.lanes, f"{instruction} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: Value | float) -> Value:
        instruction = "fcmp" if self.is_float else "icmp"
        text = f"{instruction} {predicate} {self}, {self.like(other).name}"
        return self.function.emit("bool", self.lanes, text)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        arguments = [self, *map(self.like, others)]
        return self.function.call(f"llvm.{name}.{self.suffix}", self.dtype, self.lanes, arguments)

    def _order(self, relation: str, other: Value | float) -> Value:
        return self.compare(("o" if self.is_float else "s" if self.is_signed else "u") + relation, other)

    def __add__(self, other: Value | float) -> Value:
        if self.dtype == "pointer":
            offset = other if isinstance(other, Value) else self.function.constant("int64", other)
            lanes = max(self.lanes, offset.lanes)
            return self.function.emit("pointer", lanes, f"getelementptr i8, {self}, {offset}")
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.function.emit(self.dtype, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Value:
        if self.is_float:
            return self.intrinsic("fabs")
        return select(self < 0, -self, self) if self.is_signed else self

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Value | int) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self.binary("ashr" if self.is_signed else "lshr", other)

    def __lt__(self, other: Value | float) -> Value:
        return self._order("lt", other)

    def __le__(self, other: Value | float) -> Value:
        return self._order("le", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._order("gt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._order("ge", other)

    def equals(self, other: Value | float) -> Value:
        return self.compare("oeq" if self.is_float else "eq", other)

    def differs(self, other: Value | float) -> Value:
        return self.compare("une" if self.is_float else "ne", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def at_most(self, limit: Value | float) -> Value:
        """The smaller of the two, or `self` where either is NaN."""
        return select(self.like(limit) < self, limit, self)

    def at_least(self, limit: Value | float) -> Value:
        """The larger of the two, or `self` where either is NaN."""
        return select(self.like(limit) > self, limit, self)

    def to(self, dtype: str) -> Value:
        """The same number in another dtype. A float must be within an integer dtype's range."""
        wider = BITS[dtype] > self.bits
        if self.is_float == dtype.startswith("float") and BITS[dtype] == self.bits:
            return self.view(dtype)
        if self.is_float and dtype.startswith("float"):
            instruction = "fpext" if wider else "fptrunc"
        elif self.is_float:
            instruction = "fptosi" if dtype in SIGNED else "fptoui"
        elif dtype.startswith("float"):
            instruction = "sitofp" if self.is_signed else "uitofp"
        else:
            instruction = "trunc" if not wider else "sext" if self.is_signed else "zext"
        return self.function.emit(
            dtype, self.lanes, f"{instruction} {self} to {type_name(dtype, self.lanes)}"
        )

    def view(self, dtype: str) -> Value:
        """The same bits in another dtype of the same size."""
        if _TYPES[dtype] == _TYPES[self.dtype]:
            return Value(self.function, dtype, self.lanes, self.name)
        return self.function.emit(dtype, self.lanes, f"bitcast {self} to {type_name(dtype, self.lanes)}")

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        text = f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0"
        return self.function.emit(self.dtype, lanes, text).shuffle([0] * lanes)

    def lane(self, index: Value | int) -> Value:
        position = index if isinstance(index, Value) else f"i32 {index}"
        return self.function.emit(self.dtype, 1, f"extractelement {self}, {position}")

    def with_lane(self, index: int, value: Value) -> Value:
        return self.function.emit(self.dtype, self.lanes, f"insertelement {self}, {value}, i32 {index}")

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Picks from the lanes of `self` followed by those of `other`."""
        if len(indices) == 1:
            return self.lane(indices[0])
        second = other or f"{self.type} poison"
        order = self.function.vector("int32", indices)
        return self.function.emit(self.dtype, len(indices), f"shufflevector {self}, {second}, {order}")

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.function.call(f"llvm.vector.reduce.or.{self.suffix}", "bool", 1, [self])


# One number in each lane: a single value, or the real and imaginary parts.
Element = tuple[Value, ...]


def select(mask: Value, yes: Value | float, no: Value | float) -> Value:
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value)
    return mask.function.emit(model.dtype, model.lanes, f"select {mask}, {model.like(yes)}, {model.like(no)}")


def fma(x: Value, y: Value | float, z: Value | float) -> Value:
    """`x * y + z`, certain to be rounded only once if the target has the instruction."""
    return x.intrinsic("fma" if x.function.target.has_fma else "fmuladd", y, z)


class Function:
    """The kernel being written.

    `active` is the mask of the lanes that hold real iterations, or None when all do. `failure` is what
    the kernel returns if the node being written fails.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.active: Value | None = None
        self.failure = 0
        self.slots, self.words = (Value(self, "pointer", 1, name) for name in ("%slots", "%words"))
        self.begin, self.end, self.chunk = (
            Value(self, "int64", 1, name) for name in ("%begin", "%end", "%chunk")
        )
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._block = "entry"
        self._count = 0

    def constant(self, dtype: str, number: float, lanes: int = 1) -> Value:
        literal = _literal(dtype, number)
        return Value(self, dtype, lanes, literal if lanes == 1 else f"splat ({_TYPES[dtype]} {literal})")

    def vector(self, dtype: str, integers: Sequence[int]) -> Value:
        entries = ", ".join(f"{_TYPES[dtype]} {integer}" for integer in integers)
        return Value(self, dtype, len(integers), f"<{entries}>")

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, dtype: str, lanes: int, text: str) -> Value:
        name = f"%{self._fresh('v')}"
        self._lines.append(f"{name} = {text}")
        return Value(self, dtype, lanes, name)

    def call(self, name: str, dtype: str, lanes: int, arguments: Sequence[Value]) -> Value:
        return self.emit(dtype, lanes, self._call_text(name, type_name(dtype, lanes), arguments))

    def call_for_effect(self, name: str, arguments: Sequence[Value]) -> None:
        self.statement(self._call_text(name, "void", arguments))

    def word(self, index: int) -> Value:
        return self.emit("int64", 1, f"load i64, {self.words + 8 * index}, align 8")

    def address(self, index: int) -> Value:
        """The address that the slot and the offset at `words[index]` name."""
        slot = self.emit("pointer", 1, f"getelementptr ptr, {self.slots}, {self.word(index)}")
        return self.emit("pointer", 1, f"load ptr, {slot}") + self.word(index + 1)

    def any_active(self, mask: Value) -> Value:
        return (mask if self.active is None else mask & self.active).any()

    def fail_where(self, mask: Value) -> None:
        failed, passed = self._fresh("failed"), self._fresh("passed")
        self.statement(f"br {self.any_active(mask)}, label %{failed}, label %{passed}, !prof !0")
        self._start(failed)
        self.statement(f"ret i64 {self.failure}")
        self._start(passed)

    def when(
        self,
        condition: Value,
        body: Callable[[], Sequence[Value]],
        otherwise: Sequence[Value],
        rare: bool = False,
    ) -> list[Value]:
        """The results of `body` if the scalar condition holds, and else `otherwise`."""
        before, taken, after = self._block, self._fresh("then"), self._fresh("after")
        self.statement(f"br {condition}, label %{taken}, label %{after}{', !prof !0' if rare else ''}")
        self._start(taken)
        results = body()
        last = self._block
        self.statement(f"br label %{after}")
        self._start(after)
        return [
            self.emit(old.dtype, old.lanes, f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{last}]")
            for old, new in zip(otherwise, results, strict=True)
        ]

    def repeat(
        self, initial: Sequence[Value], body: Callable[[list[Value]], tuple[Sequence[Value], Value]]
    ) -> list[Value]:
        """Runs `body`, which gives the next state and whether to go on, at least once."""
        before, head, after = self._block, self._fresh("loop"), self._fresh("after")
        self.statement(f"br label %{head}")
        self._start(head)
        first_line = len(self._lines)
        state = [self.emit(v.dtype, v.lanes, f"phi {v.type} [{v.name}, %{before}]") for v in initial]
        results, again = body(state)
        for line, result in enumerate(results, first_line):
            self._lines[line] += f", [{result.name}, %{self._block}]"
        self.statement(f"br {again}, label %{head}, label %{after}")
        self._start(after)
        return list(results)

    def count(
        self,
        stop: Value,
        step: int,
        initial: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """Threads a state through `body(index, state)` for `range(0, stop, step)`, which is not empty."""

        def iteration(state: list[Value]) -> tuple[list[Value], Value]:
            results = body(state[0], state[1:])
            following = state[0].binary("add nuw nsw", step)
            return [following, *results], following < stop

        return self.repeat([stop.like(0), *initial], iteration)[1:]

    def finish(self) -> str:
        """The text of the module."""
        width = 8 * self.target.vector_bytes
        return "\n".join(
            [
                f"define i64 @{SYMBOL}(ptr %slots, ptr %words, i64 %begin, i64 %end, i64 %chunk) #0 {{",
                "entry:",
                *self._lines,
                "ret i64 0\n}",
                *self._declarations.values(),
                f'attributes #0 = {{ nounwind "prefer-vector-width"="{width}" '
                f'"min-legal-vector-width"="{width}" }}',
                '!0 = !{!"branch_weights", i32 1, i32 100000}',
            ]
        )

    def _call_text(self, name: str, result: str, arguments: Sequence[Value]) -> str:
        if name not in self._declarations:
            self._declarations[name] = f"declare {result} @{name}({', '.join(a.type for a in arguments)})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

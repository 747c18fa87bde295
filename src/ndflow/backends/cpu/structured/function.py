"""One LLVM function of a structured program: its variables, its exits, and its calls of the runtime."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ndflow.compiler.llvm.casts import PARTS, from_memory, itemsize, memory_dtype, register_dtype, to_memory
from ndflow.compiler.llvm.ir import Element, Function, Value, type_name
from ndflow.compiler.llvm.target import Target
from ndflow.ir import structured as ir
from ndflow.ir.analysis.aliasing import AliasAnalysis
from ndflow.ir.structured import ADDRESS, REFERENCE, Exit, StructuredProgram, View, get_dtype
from ndflow.runtime._native import STRUCTURED_HELPERS

#: The functions that `add_frames` in `runtime/frames.c` lists, and the first words of `frames.h`'s `Frame`.
_HELPERS = """renew retain release new_list grow call_host poll_signals run_table call_loop sort_line forgive
    legacy_normal share_out run_iterations grow_stack tape_reference untape_reference clear_shadows enrol
    enrolled identify locate shadow_of retire limit_tape drop_iteration mark_tape rewind_tape copy_storage
    restore_storage end_replays either_copy""".split()  # noqa: SIM905
_FRAME_FIELDS = (
    "fuel",
    "stack_limit",
    "is_trying",
    "row",
    "stack",
    "stack_end",
    "taped_bytes",
    "tape_limit",
    "poll_count",
)
#: About how many loop iterations pass between two polls for signals.
_POLL_INTERVAL = 1 << 17
_MAX_STACK_BYTES = 512
#: Which memory an access touches, so that LLVM knows that a write to an array changes no list.
DATA, HEADER, ITEMS = "!tbaa !11", "!tbaa !13", "!tbaa !15"
#: The attribute of a call that touches only the runtime's own memory.
RUNTIME_MEMORY = "memory(inaccessiblemem: readwrite)"
METADATA = """!0 = !{!"branch_weights", i32 1, i32 100000}
!1 = !{!"memory"}
!2 = !{}
!10 = !{!"data", !1, i64 0}
!11 = !{!10, !10, i64 0}
!12 = !{!"header", !1, i64 0}
!13 = !{!12, !12, i64 0}
!14 = !{!"items", !1, i64 0}
!15 = !{!14, !14, i64 0}"""

Index = Value | int


class ArrayPointers(NamedTuple):
    reference: Value
    address: Value


class ModuleContext:
    """What the functions of one program share. Addresses go in a table, so that the code can be cached."""

    def __init__(self, program: StructuredProgram, target: Target, aliases: AliasAnalysis) -> None:
        self.program, self.target, self.aliases = program, target, aliases
        #: The text of the functions that threads run, and the metadata for each class of arrays.
        self.tasks: list[str] = []
        self.kinds: dict[int, str] = {}
        #: For each long loop, its `ParallelLoop`, or the reason why it has none.
        self.parallel_loops: dict[ir.Loop, Any] = {}
        self.addresses = list(memoryview(STRUCTURED_HELPERS).cast("Q"))
        self.owners: list[Any] = []
        self.declarations: dict[str, str] = {}
        self.routines = {routine: f"routine{number}" for number, routine in enumerate(program.routines())}


def get_register_dtypes(dtype: str) -> list[str]:
    """The dtypes of the registers that hold a scalar."""
    return ["pointer"] if dtype in (REFERENCE, ADDRESS) else [register_dtype(dtype)] * (1 + (dtype in PARTS))


class StructuredFunction(Function):
    def __init__(self, linkage: ModuleContext) -> None:
        super().__init__(linkage.target)
        self.linkage, self._declarations = linkage, linkage.declarations
        self.frame, self.null = (Value(self, "pointer", 1, name) for name in ("%frame", "null"))
        self.scalars: dict[ir.Value, Element] = {}
        self.arrays: dict[View, ArrayPointers] = {}
        #: Arrays that are read from a copy, while a write may change them.
        self.copies: dict[View, View] = {}
        #: For a view, its parent and its offset there.
        self.view_parents: dict[View, tuple[View, ir.Scalar]] = {}
        #: The arrays that their one reader computes, and the elements of those that it has yet to read.
        self.fused: set[View] = set()
        self.pending: dict[View, Any] = {}
        self._variables: dict[ir.MutableVariable, list[Value]] = {}
        self.recursion_depth = self.integer(0)
        #: The variables that hold references.
        self.owner_variables: list[Value] = []
        #: Where the function goes once it has its status.
        self.exit_label = "exit"
        self._entry: list[str] = []
        #: LLVM's type for each name that is no pointer.
        self.types: dict[str, str] = {}
        #: How many loops are around the current statement, and whether threads run it.
        self.loop_depth, self.is_parallel = 0, False
        self._callback_word_count = 2
        self.callback_words = Value(self, "pointer", 1, "%words")
        self.status, self.fuel = self.variable("int64"), self.variable("int64", _POLL_INTERVAL)
        self._failure_arguments = [self.variable("int64") for _ in range(3)]

    # Blocks

    def make_label(self, prefix: str) -> str:
        return self._fresh(prefix)

    def start_block(self, label: str) -> None:
        """Begin a block, after one that has ended."""
        self._start(label)

    def jump_to(self, label: str) -> None:
        """Jump. What follows, until the next block, is never reached."""
        self.statement(f"br label %{label}")
        self._start(self._fresh("unreached"))

    def fall_through(self, label: str) -> None:
        self.statement(f"br label %{label}")
        self._start(label)

    def emit_if(self, condition: Value, body: Callable[[], Any], rare: bool = False) -> None:
        self.when(condition, lambda: (body(), ())[1], (), rare)

    def emit_for(self, count: Index, body: Callable[[Index], Any]) -> None:
        """`body(i)` for `i` in `range(count)`."""
        if isinstance(count, int) and count <= 4:
            for index in range(count):
                body(index)
        elif isinstance(count, int):
            self.count(self.integer(count), 1, [], lambda index, _: (body(index), ())[1])
        else:
            self.emit_if(count > 0, lambda: self.count(count, 1, [], lambda index, _: (body(index), ())[1]))

    # Values

    def emit(self, dtype: str, lanes: int, text: str) -> Value:
        value = super().emit(dtype, lanes, text)
        self.types[value.name] = value.type
        return value

    def integer(self, x: Index) -> Value:
        return x if isinstance(x, Value) else self.constant("int64", x)

    def index(self, x: ir.Scalar) -> Index:
        """A size, a stride or an offset."""
        return self.scalars[x][0] if type(x) is ir.Value else x

    def element(self, x: ir.Scalar, dtype: str = "") -> Element:
        if type(x) is ir.Value:
            return self.scalars[x]
        if dtype in (REFERENCE, ADDRESS):
            return (self.null,)
        parts = get_register_dtypes(get_dtype(x))
        numbers = (x.real, x.imag) if len(parts) == 2 else (x,)
        return tuple(
            self.constant(part, float(n) if "float" in part else int(n))
            for part, n in zip(parts, numbers, strict=True)
        )

    def load_operands(self, op: ir.Op) -> list[Value]:
        """The operands of an op on scalars that are not complex."""
        return [self.element(operand)[0] for operand in op.operands]

    def load_slots(self, operands: Sequence[ir.Scalar], slots: Sequence[str]) -> list[Element]:
        """Scalars with the dtypes `slots`, which tell a null pointer from the integer 0."""
        return [self.element(operand, slot) for operand, slot in zip(operands, slots, strict=True)]

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and (isinstance(b, int) or a == 0):
            return a + b if isinstance(b, int) else b
        return a if isinstance(b, int) and b == 0 else self.integer(a).binary("add nsw", b)

    def product(self, *factors: Index) -> Index:
        total: Index = 1
        for factor in factors:
            a, b = sorted((total, factor), key=lambda x: isinstance(x, Value))
            if isinstance(a, int) and (isinstance(b, int) or a in (0, 1)):
                total = a * b if isinstance(b, int) else b if a else 0
            else:
                total = self.integer(a).binary("mul nsw", b)
        return total

    # Memory

    def stack(self, size: int, is_zeroed: bool = False) -> Value:
        name = f"%{self._fresh('m')}"
        self._entry.append(f"{name} = alloca [{max(size, 1)} x i8], align 16")
        if is_zeroed:
            self._entry.append(f"store [{size // 8} x i64] zeroinitializer, ptr {name}")
        return Value(self, "pointer", 1, name)

    def variable(self, dtype: str, first: int = 0, lanes: int = 1) -> Value:
        """The address of a variable, which LLVM keeps in a register. `dtype` is that of a register."""
        name, kind = f"%{self._fresh('m')}", type_name(dtype, lanes)
        self._entry += f"{name} = alloca {kind}", f"store {kind} {first or 'zeroinitializer'}, ptr {name}"
        return Value(self, "pointer", 1, name)

    def registers(self, first: Sequence[Value]) -> tuple[Callable[[], Element], Callable[[Any], None]]:
        """Variables with these first values, as a function that reads them and one that sets them."""
        addresses = [(self.variable(part.dtype, 0, part.lanes), part) for part in first]

        def get() -> Element:
            return tuple(self.emit(x.dtype, x.lanes, f"load {x.type}, {slot}") for slot, x in addresses)

        def put(values: Sequence[Value]) -> None:
            for (slot, _), value in zip(addresses, values, strict=True):
                self.set(slot, value)

        put(first)
        return get, put

    def locate_variable(self, variable: ir.MutableVariable) -> list[Value]:
        """The address of each part of one of the program's variables."""
        if variable not in self._variables:
            is_owner = variable.dtype == REFERENCE
            self._variables[variable] = (
                [self.make_owner_variable()]
                if is_owner
                else [*map(self.variable, get_register_dtypes(variable.dtype))]
            )
        return self._variables[variable]

    def load_variable(self, variable: ir.MutableVariable) -> Element:
        return tuple(map(self.get, self.locate_variable(variable), get_register_dtypes(variable.dtype)))

    @cached_property
    def tape_pointers(self) -> tuple[Value, Value]:
        """The variables for the top and the limit of a gradient's value stack."""
        return self.variable("pointer"), self.variable("pointer")

    @cached_property
    def arena_holder(self) -> Value:
        """The variable for the scratch memory that all the outlined regions share."""
        return self.make_owner_variable()

    def get_alias_metadata(self, view: View) -> str:
        """The metadata for an access to an array, which tells LLVM what else it may touch."""
        number = self.linkage.aliases.class_of(view)
        if number is None:
            return DATA
        node = 20 + 2 * number
        self.linkage.kinds[number] = (
            f'!{node} = !{{!"array{number}", !10, i64 0}}\n!{node + 1} = !{{!{node}, !{node}, i64 0}}'
        )
        return f"!tbaa !{node + 1}"

    def get(self, address: Value, dtype: str, memory: str = "") -> Value:
        tail = f", align 1, {memory}" if memory else ""
        return self.emit(dtype, 1, f"load {type_name(dtype, 1)}, {address}{tail}")

    def set(self, address: Value, value: Value, memory: str = "") -> None:
        self.statement(f"store {value}, {address}" + (f", align 1, {memory}" if memory else ""))

    def offset_by(self, address: Value, dtype: str, offset: Index, inside: bool = True) -> Value:
        """The address `offset` elements of `dtype` further."""
        if isinstance(offset, int) and not offset:
            return address
        text = (
            f"getelementptr {'inbounds ' * inside}[{itemsize(dtype)} x i8], {address}, {self.integer(offset)}"
        )
        return self.emit("pointer", 1, text)

    def read(self, address: Value, dtype: str, memory: str = DATA) -> Element:
        if dtype in (REFERENCE, ADDRESS):
            return (self.get(address, "pointer", memory),)
        stored = memory_dtype(dtype)
        if dtype in PARTS:
            return tuple(self.get(self.offset_by(address, stored, part), stored, memory) for part in (0, 1))
        return (from_memory(self.get(address, stored, memory), dtype),)

    def write(self, address: Value, dtype: str, element: Element, memory: str = DATA) -> None:
        if dtype in PARTS:
            self.set(self.offset_by(address, PARTS[dtype], 1), element[1], memory)
        stored = element[0] if dtype in (*PARTS, REFERENCE, ADDRESS) else to_memory(element[0], dtype)
        self.set(address, stored, memory)

    def _locate_words(self, start: Value, dtypes: Sequence[str]) -> list[Value]:
        return [
            self.offset_by(start, "int64", ir.count_words(dtypes[:index])) for index in range(len(dtypes))
        ]

    def read_words(self, start: Value, dtypes: Sequence[str], memory: str = ITEMS) -> list[Element]:
        return [
            self.read(address, dtype, memory)
            for address, dtype in zip(self._locate_words(start, dtypes), dtypes, strict=True)
        ]

    def write_words(self, start: Value, dtypes: Sequence[str], elements: Sequence[Element]) -> None:
        for address, dtype, element in zip(self._locate_words(start, dtypes), dtypes, elements, strict=True):
            self.write(address, dtype, element, ITEMS)

    def compute_address(self, view: View, indices: Sequence[Index]) -> Value:
        offset: Index = 0
        for position, stride in zip(indices, view.strides, strict=False):
            offset = self.add(offset, self.product(position, self.index(stride)))
        return self.offset_by(self.arrays[view].address, view.dtype, offset)

    def as_integer(self, address: Value) -> Value:
        return self.emit("int64", 1, f"ptrtoint {address} to i64")

    def span(self, view: View) -> tuple[Value, Value]:
        """The lowest address of an array that is not empty, and the one after its highest."""
        low, high = self.integer(0), self.integer(1)
        for size, stride in zip(view.shape, view.strides, strict=True):
            reach = self.integer(self.product(self.add(self.index(size), -1), self.index(stride)))
            low, high = low + reach.at_most(0), high + reach.at_least(0)
        start = self.arrays[view].address
        low, high = (self.offset_by(start, view.dtype, offset, inside=False) for offset in (low, high))
        return low, high

    def spans_overlap(self, first: View, second: View) -> Value:
        (low, high), (other_low, other_high) = self.span(first), self.span(second)
        return low.compare("ult", other_high) & other_low.compare("ult", high)

    def make_owner_variable(self) -> Value:
        self.owner_variables.append(self.variable("pointer"))
        return self.owner_variables[-1]

    def own_reference(self, reference: Value) -> None:
        """Take over a reference, until this call site runs again."""
        holder = self.make_owner_variable()
        self.helper("release", "", self.frame, self.get(holder, "pointer"))
        self.set(holder, reference)

    def release_references(self) -> None:
        for holder in self.owner_variables:
            self.helper("release", "", self.frame, self.get(holder, "pointer"))

    def renew_block(self, helper: str, *arguments: Index, holder: Value | None = None) -> Value:
        """A new memory block, which replaces the one that this call site allocated last."""
        holder = holder or self.make_owner_variable()
        block = self.helper(
            helper, "noalias ptr", self.frame, self.get(holder, "pointer"), *map(self.integer, arguments)
        )
        self.set(holder, block)
        return self.check_not_null(block)

    def allocate_memory(self, dtype: str, shape: Sequence[Index], escapes: bool = False) -> ArrayPointers:
        size = self.product(itemsize(dtype), *shape)
        if isinstance(size, int) and size <= _MAX_STACK_BYTES and not escapes:
            return ArrayPointers(self.null, self.stack(size))
        block = self.renew_block("renew", size)
        return ArrayPointers(block, block)

    def allocate(self, view: View) -> None:
        self.arrays[view] = self.allocate_memory(view.dtype, list(map(self.index, view.shape)), view.escapes)

    # Calls and exits

    def link_address(self, address: int, owner: Any = None) -> Value:
        """An address that differs from process to process."""
        self.linkage.addresses.append(address)
        self.linkage.owners.append(owner)
        return self._load_address(len(self.linkage.addresses) - 1)

    def _load_address(self, position: int) -> Value:
        slot = self.emit("pointer", 1, f"getelementptr ptr, ptr %addresses, i64 {position}")
        return self.emit("pointer", 1, f"load ptr, {slot}, !invariant.load !2")

    def call_address(
        self, function: Value, result: str, arguments: Sequence[Any], attributes: str = ""
    ) -> Value:
        """`result` is "" for none, a dtype, or "noalias ptr"."""
        dtype = "pointer" if result == "noalias ptr" else result
        kind = result if result == "noalias ptr" else type_name(result, 1) if result else "void"
        text = f"call {kind} {function.name}({', '.join(map(str, arguments))}) nounwind {attributes}"
        if result:
            return self.emit(dtype, 1, text)
        self.statement(text)
        return self.null

    def helper(self, name: str, result: str, *arguments: Value, attributes: str = "") -> Value:
        return self.call_address(self._load_address(_HELPERS.index(name)), result, arguments, attributes)

    def locate_field(self, name: str) -> Value:
        """The address of one of the frame's words."""
        return self.offset_by(self.frame, "int64", _FRAME_FIELDS.index(name))

    def leave(self, status: Index) -> None:
        self.set(self.status, self.integer(status))
        self.jump_to(self.exit_label)

    def check(self, status: Value) -> None:
        self.emit_if(status.differs(0), lambda: self.leave(status), rare=True)

    def check_not_null(self, address: Value) -> Value:
        """A helper's result, which is null if the helper has raised."""
        self.emit_if(
            self.emit("bool", 1, f"icmp eq {address}, null"), lambda: self.leave(Exit.RAISED.value), rare=True
        )
        return address

    def fail(self, callback: int, *numbers: Index) -> None:
        for variable, value in zip(self._failure_arguments, (callback, *numbers), strict=False):
            self.set(variable, self.integer(value))
        self.jump_to("failure")

    def fail_where(self, mask: Value) -> None:
        self.emit_if(self.any_active(mask), lambda: self.fail(self.failure), rare=True)

    def start_exit(self) -> None:
        """End the body, write the one block in which every failed check calls Python, and begin the exit."""
        self.jump_to("exit")
        self.statement("unreachable")
        self.start_block("failure")
        callback, *numbers = [self.get(variable, "int64") for variable in self._failure_arguments]
        self.write_words(self.callback_words, ["int64"] * 2, [(number,) for number in numbers])
        self.leave(
            self.helper("call_host", "int64", self.frame, callback, self.callback_words, attributes="cold")
        )
        self.statement("unreachable")
        self.start_block("exit")

    def call_python(
        self, callback: int, arguments: Sequence[tuple[str, Element]], results: Sequence[str]
    ) -> list[Element]:
        dtypes = [dtype for dtype, _ in arguments]
        self._callback_word_count = max(
            self._callback_word_count, ir.count_words(dtypes), ir.count_words(results)
        )
        self.write_words(self.callback_words, dtypes, [element for _, element in arguments])
        self.check(self.helper("call_host", "int64", self.frame, self.integer(callback), self.callback_words))
        self.spend_fuel(64)
        return self.receive_results(self.callback_words, results)

    def receive_results(self, words: Value, dtypes: Sequence[str]) -> list[Element]:
        """The results of a call, whose references this call site then owns."""
        elements = self.read_words(words, dtypes)
        for dtype, element in zip(dtypes, elements, strict=True):
            if dtype == REFERENCE:
                self.own_reference(element[0])
        return elements

    def spend_fuel(self, iterations: Index) -> None:
        if not self.is_parallel:
            self.set(self.fuel, self.get(self.fuel, "int64") - iterations)

    def poll(self, fuel: Value | None = None) -> None:
        fuel = fuel or self.fuel

        def poll_signals() -> None:
            self.set(fuel, self.integer(_POLL_INTERVAL))
            attributes = "cold" if fuel is self.frame else f"cold {RUNTIME_MEMORY}"
            self.check(self.helper("poll_signals", "int64", self.frame, attributes=attributes))

        self.set(fuel, left := self.get(fuel, "int64") - 1)
        self.emit_if(left < 0, poll_signals, rare=True)

    def emit_parallel_for(
        self, count: Index, nanoseconds: Value, multiple: int, body: Callable[..., Any]
    ) -> Value:
        """`body(begin, end, chunk)` for the chunks of a range, on threads. Returns how many there were.

        The body becomes a function of its own, which finds the values around it in a context. It must neither
        fail nor allocate. The chunks depend on the work alone, and not on the number of threads.
        """
        outer = self._lines, self._entry, self._block
        self._lines, self._entry, self._block, self.is_parallel = [], [], "entry", True
        body(self.begin, self.end, self.chunk)
        lines, self.is_parallel = self._entry + self._lines, False
        self._lines, self._entry, self._block = outer
        text = "\n".join(lines)
        own = {"%entry", "%begin", "%end", "%chunk", *re.findall(r"^(%\w+) =", text, re.MULTILINE)}
        own |= {f"%{label}" for label in re.findall(r"^(\w+):", text, re.MULTILINE)}
        free = [name for name in dict.fromkeys(re.findall(r"%\w+", text)) if name not in own]
        context, loads = self.stack(8 * len(free)), []
        for position, name in enumerate(free):
            kind = self.types.get(name, "ptr")
            self.statement(f"store {kind} {name}, {self.offset_by(context, 'int64', position)}")
            loads.append(f"%at{position} = getelementptr i64, ptr %context, i64 {position}")
            loads.append(f"{name} = load {kind}, ptr %at{position}")
        task = f"@task{len(self.linkage.tasks)}"
        head = f"define internal void {task}(ptr %context, i64 %begin, i64 %end, i64 %chunk) #0 {{"
        self.linkage.tasks.append("\n".join([head, "entry:", *loads, text, "ret void", "}"]))
        arguments = Value(self, "pointer", 1, task), context, self.integer(count), nanoseconds
        return self.helper("share_out", "int64", *arguments, self.integer(multiple))

    def text(self, signature: str) -> str:
        entry = [f"%words = alloca [{self._callback_word_count} x i64]", *self._entry]
        return "\n".join([f"define {signature} #0 {{", "entry:", *entry, *self._lines, "}"])

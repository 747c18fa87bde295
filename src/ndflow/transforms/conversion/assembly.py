"""Takes a code object apart and puts it together again, with its jumps, handlers and lines in step."""

from __future__ import annotations

import dis
import opcode
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

_JUMPS = frozenset(dis.hasjrel)
_EXTENDED_ARG = dis.opmap["EXTENDED_ARG"]
_entries: Any = vars(opcode)["_inline_cache_entries"]
#: By name, the units of cache that follow an instruction.
_CACHES: dict[str, int] = dict(
    zip(dis.opname, _entries, strict=False) if isinstance(_entries, list) else _entries
)


class BytecodeOp(NamedTuple):
    name: str
    arg: int = 0
    #: For a jump, the offset in the original code that it goes to.
    target: int | None = None


class RewrittenInstruction(NamedTuple):
    """An instruction of the original code, and those that take its place."""

    offset: int
    original: dis.Instruction
    ops: list[BytecodeOp]


def disassemble_code(code: CodeType) -> list[RewrittenInstruction]:
    instructions, start = [], None
    for instruction in dis.get_instructions(code):
        start = instruction.offset if start is None else start
        if instruction.opname != "EXTENDED_ARG":
            target = instruction.argval if instruction.opcode in _JUMPS else None
            instructions.append(
                RewrittenInstruction(
                    start, instruction, [BytecodeOp(instruction.opname, instruction.arg or 0, target)]
                )
            )
            start = None
    return instructions


def list_handlers(code: CodeType) -> list[Any]:
    return list(vars(dis.Bytecode(code))["exception_entries"])


def _count_bytes(arg: int) -> int:
    return max(1, (arg.bit_length() + 7) // 8)


def _compute_layout(
    instructions: Sequence[RewrittenInstruction], end: int
) -> tuple[list[list[tuple[int, int]]], dict[int, int]]:
    """Each instruction's argument and width, and the new offset of each old offset, in units of two bytes."""
    encoded = [[(op.arg, _count_bytes(op.arg)) for op in rewritten.ops] for rewritten in instructions]
    while True:
        offsets, jumps, offset = {}, [], 0
        for rewritten, row in zip(instructions, encoded, strict=True):
            offsets[rewritten.offset] = offset
            for index, op in enumerate(rewritten.ops):
                offset += row[index][1] + _CACHES.get(op.name, 0)
                if op.target is not None:
                    jumps.append((row, index, offset, op.target))
        offsets[end], has_grown = offset, False
        for row, index, after, target in jumps:
            distance, width = abs(offsets[target] - after), row[index][1]
            row[index] = (distance, max(width, _count_bytes(distance)))
            has_grown |= row[index][1] > width
        if not has_grown:
            return encoded, offsets


def _encode_little_endian(number: int) -> Iterator[int]:
    while number >= 64:
        yield 64 | number & 63
        number >>= 6
    yield number


def _encode_big_endian(number: int, mark: int = 0) -> list[int]:
    digits = [instruction & 63 for instruction in _encode_little_endian(number)][::-1]
    digits = [64 | instruction for instruction in digits[:-1]] + digits[-1:]
    return [mark | digits[0], *digits[1:]]


def _encode_locations(instructions: Sequence[RewrittenInstruction], sizes: Sequence[int], line: int) -> bytes:
    table = bytearray()
    for rewritten, size in zip(instructions, sizes, strict=True):
        first, last, left, right = rewritten.original.positions or dis.Positions()
        for done in range(0, size, 8):
            table.append(0x80 | (15 if first is None else 14) << 3 | min(size - done, 8) - 1)
            if first is not None:
                step, line = first - line, first
                columns = [0 if instruction is None else instruction + 1 for instruction in (left, right)]
                for number in (abs(step) << 1 | (step < 0), max((last or first) - first, 0), *columns):
                    table.extend(_encode_little_endian(number))
    return bytes(table)


def assemble_code(
    code: CodeType,
    instructions: Sequence[RewrittenInstruction],
    constants: Sequence[Any],
    extra_stack_size: int,
) -> CodeType:
    encoded, offsets = _compute_layout(instructions, len(code.co_code))
    data, sizes = bytearray(), []
    for rewritten, row in zip(instructions, encoded, strict=True):
        before = len(data)
        for op, (arg, width) in zip(rewritten.ops, row, strict=True):
            for shift in range(8 * (width - 1), 0, -8):
                data.extend((_EXTENDED_ARG, arg >> shift & 255))
            data.extend((dis.opmap[op.name], arg & 255))
            data.extend(bytes(2 * _CACHES.get(op.name, 0)))
        sizes.append((len(data) - before) // 2)
    handlers: list[int] = []
    for start, end, target, depth, lasti in list_handlers(code):
        handlers += _encode_big_endian(offsets[start], 128)
        for number in (offsets[end] - offsets[start], offsets[target], depth << 1 | lasti):
            handlers += _encode_big_endian(number)
    return code.replace(
        co_code=bytes(data),
        co_consts=tuple(constants),
        co_linetable=_encode_locations(instructions, sizes, code.co_firstlineno),
        co_exceptiontable=bytes(handlers),
        co_stacksize=code.co_stacksize + extra_stack_size,
    )

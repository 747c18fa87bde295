"""Loads and stores of whole vectors, at any alignment, that leave inactive lanes alone.

An address is one pointer, to lanes that lie side by side, or a vector of pointers, or is `Spaced`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ndflow.compiler.llvm.casts import PARTS, from_memory, itemsize, memory_dtype, to_memory
from ndflow.compiler.llvm.ir import Element, Value, type_name


@dataclass(frozen=True)
class Spaced:
    """Lanes, all active, that lie `stride` bytes apart. Moving them singly beats a gather or scatter."""

    start: Value
    stride: Value
    lanes: int

    def __add__(self, offset: int) -> Spaced:
        return Spaced(self.start + offset, self.stride, self.lanes)

    def __iter__(self) -> Iterator[Value]:
        pointer = self.start
        for _ in range(self.lanes):
            yield pointer
            pointer = pointer + self.stride


Address = Value | Spaced


def first_lanes(count: Value, lanes: int) -> Value:
    """The mask of the first `count` lanes. The count may be negative, or more than there are."""
    function = count.function
    count = count.at_least(0).at_most(lanes)
    if function.target.has_avx512 and lanes <= 32:
        bits = function.emit("int64", 1, f"trunc {(count.like(1) << count) - 1} to i{lanes}")
        return function.emit("bool", lanes, f"bitcast i{lanes} {bits.name} to <{lanes} x i1>")
    return function.vector("int32", range(lanes)) < count.to("int32").splat(lanes)


def read(address: Address, dtype: str, lanes: int, mask: Value | None) -> Element:
    stored = memory_dtype(dtype)
    if dtype not in PARTS:
        return (from_memory(_load(address, stored, lanes, mask), dtype),)
    if address.lanes == lanes:
        return tuple(_load(address + offset, stored, lanes, mask) for offset in (0, itemsize(stored)))
    pairs = _load(address, stored, 2 * lanes, _doubled(mask))
    return tuple(pairs.shuffle(range(start, 2 * lanes, 2)) for start in (0, 1))


def write(address: Address, dtype: str, element: Element, mask: Value | None) -> None:
    lanes = element[0].lanes
    if dtype not in PARTS:
        _store(address, to_memory(element[0], dtype), mask)
    elif address.lanes == lanes:
        _store(address, element[0], mask)
        _store(address + itemsize(PARTS[dtype]), element[1], mask)
    else:
        order = [lane + start for lane in range(lanes) for start in (0, lanes)]
        _store(address, element[0].shuffle(order, element[1]), _doubled(mask))


def _doubled(mask: Value | None) -> Value | None:
    return None if mask is None else mask.shuffle([lane // 2 for lane in range(2 * mask.lanes)])


def _load(address: Address, dtype: str, lanes: int, mask: Value | None) -> Value:
    if isinstance(address, Spaced):
        vector = address.start.function.constant(dtype, 0, lanes)
        for lane, pointer in enumerate(address):
            vector = vector.with_lane(lane, _load(pointer, dtype, 1, None))
        return vector
    function = address.function
    if mask is None and address.lanes == 1:
        return function.emit(dtype, lanes, f"load {type_name(dtype, lanes)}, {address}, align 1")
    zeros = function.constant(dtype, 0, lanes)
    name = f"llvm.masked.{'load' if address.lanes == 1 else 'gather'}.{zeros.suffix}.{address.suffix}"
    return function.call(name, dtype, lanes, [*_masked_arguments(address, lanes, mask), zeros])


def _store(address: Address, value: Value, mask: Value | None) -> None:
    function = value.function
    if isinstance(address, Spaced):
        for lane, pointer in enumerate(address):
            _store(pointer, value.lane(lane), None)
    elif mask is None and address.lanes == 1:
        function.statement(f"store {value}, {address}, align 1")
    else:
        name = f"llvm.masked.{'store' if address.lanes == 1 else 'scatter'}.{value.suffix}.{address.suffix}"
        function.call_for_effect(name, [value, *_masked_arguments(address, value.lanes, mask)])


def _masked_arguments(address: Value, lanes: int, mask: Value | None) -> list[Value]:
    function = address.function
    alignment = function.constant("int32", 1)
    return [address, alignment, mask or function.constant("bool", True, lanes)]

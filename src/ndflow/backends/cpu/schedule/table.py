"""Encodes steps as the int64 commands of the launch table that `runtime/launch.c` runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.schedule.tiling import TiledLoop, list_launches
from ndflow.compiler.kernel_ir import (
    BlockBegin,
    BlockEnd,
    Callback,
    DynamicIndex,
    Failure,
    Launch,
    LibraryCall,
    MemRef,
    ShapedRef,
    Step,
    ValueGuard,
)
from ndflow.compiler.llvm.kernel import Kernel
from ndflow.core.errors import GuardFailed, Site, raise_at
from ndflow.runtime._native import array_at

KERNEL, PARALLEL, ROUNDS, LIBRARY, CALLBACK, LOCATE, COMPARE, JUMP, JUMP_UNLESS, LONG_KERNEL, PIPELINE = (
    range(11)
)
ARENA_SLOT, CONSTANTS_SLOT, FIRST_INPUT_SLOT = range(3)
#: The runtime checks for signals after a kernel that takes this many nanoseconds.
_LONG_NANOSECONDS = 20_000


def _encode_arguments(launch: Launch) -> list[int]:
    words: list[int] = []
    for word in launch.kernel_arguments:
        if isinstance(word, MemRef):
            words += word.address
        else:
            words.append(word)
    return words


def _wrap_callback(step: Callback) -> Callable[[bytes, object], bool]:
    def make_view_factory(shaped: ShapedRef) -> Callable[[Any, object], Any]:
        (slot, offset), (ref, shape) = shaped.ref.address, shaped
        dtype, strides = ref.dtype, ref.strides
        return lambda slots, owner: array_at(slots[slot] + offset, dtype, shape, strides, owner)

    operands = [(make_view_factory(shaped), is_scalar) for shaped, is_scalar in step.operands]
    targets = [make_view_factory(shaped) for shaped in step.results]
    expected = [(shape, ref.dtype) for ref, shape in step.results]
    function, name, site = step.function, step.name, step.site
    # A user's function may retain its arguments, whose memory the plan overwrites later.
    is_opaque = step.has_effect and name != "nonzero" and set(step.writes).isdisjoint(step.reads)
    is_opaque &= not step.is_pure

    def call(addresses: bytes, owner: object) -> bool:
        slots = memoryview(addresses).cast("P")
        data = [
            make_view(slots, owner)[()] if is_scalar else make_view(slots, owner)
            for make_view, is_scalar in operands
        ]
        try:
            with np.errstate(all="ignore"):
                results = function(*([item.copy(order="K") for item in data] if is_opaque else data))
        except GuardFailed:
            return False
        except Exception as error:
            # Only the frames of a user's function are worth showing.
            raise_at(site, error if is_opaque else error.with_traceback(None))
        if [(result.shape, result.dtype) for result in results] != expected:
            return False
        for make_view, result in zip(targets, results, strict=True):
            make_view(slots, owner)[...] = result
        return True

    return call


class CommandEncoder:
    def __init__(self, first_free_slot: int, addresses: Mapping[Kernel, int]) -> None:
        self.words: list[int] = []
        self.callbacks: list[Callable[[bytes, object], bool]] = []
        #: By the offset of a command in `words`, and then by its status.
        self.failures: dict[int, dict[int, Failure]] = {}
        #: By the offset of a command, the source line that its run time is attributed to.
        self.sites: dict[int, Site] = {}
        self.slots = self._fixed_slots = first_free_slot
        self._addresses = addresses
        self._starts: dict[BlockBegin, int] = {}

    def encode(self, steps: Sequence[Step]) -> None:
        words = self.words
        for step in steps:
            start = len(words)
            failures = step.failures if isinstance(step, Launch) else step.failure and {1: step.failure}
            if type(step) is Callback:
                message = f"what {step.name} gives at {step.site} depends on data, and has changed"
                failures = {1: Failure(GuardFailed, message, step.site)}
            if failures:
                self.failures[start] = failures
            costliest = (
                max(list_launches([step]), key=lambda item: item.cost) if type(step) is TiledLoop else step
            )
            if isinstance(costliest, (Launch, LibraryCall, Callback)):
                self.sites[start] = costliest.site
            if command := self._encode_step(step, start):
                words.append(len(command) + 1)
                words += command
            if type(step) is BlockEnd:
                words[self._starts[step.begin] + 2] = len(words)

    def _encode_step(self, step: Step, start: int) -> list[int]:
        if type(step) is Launch:
            plain = LONG_KERNEL if step.cost >= _LONG_NANOSECONDS else KERNEL
            command = [
                PARALLEL if step.chunk else ROUNDS if step.exit_status else plain,
                self._addresses[step.kernel],
                step.extent,
            ]
            if step.chunk or step.exit_status:
                command.append(step.chunk or step.exit_status)
            return command + _encode_arguments(step)
        if type(step) is TiledLoop:
            return self._encode_tiled_loop(step)
        if type(step) is LibraryCall:
            refs = [*step.reads, *step.writes]
            header = [LIBRARY, *step.loop, step.failure is not None, len(refs), len(step.dimensions)]
            return [
                *header,
                step.chunk or step.dimensions[0],
                *[word for ref in refs for word in ref.address],
                *step.dimensions,
                *step.strides,
            ]
        if type(step) is Callback:
            self.callbacks.append(_wrap_callback(step))
            return [CALLBACK, len(self.callbacks) - 1]
        if type(step) is DynamicIndex:
            step.view.slot, self.slots = self.slots, self.slots + 1
            return [LOCATE, step.view.slot, step.base.slot, *step.reads[0].address, step.extent, step.stride]
        if type(step) is ValueGuard:
            return [COMPARE, *step.reads[0].address, step.expected.offset, step.expected.dtype.itemsize]
        if type(step) is BlockBegin:
            self._starts[step] = start
            return [JUMP_UNLESS, 0, *step.reads[0].address]
        assert type(step) is BlockEnd
        return [JUMP, self._starts[step.begin]] if step.begin.repeats else []

    def _encode_tiled_loop(self, step: TiledLoop) -> list[int]:
        """A tile has the fixed slots, and then one slot into its private memory for each row length."""
        strides = list(dict.fromkeys(step.tile_buffers.values()))
        for buffer, stride in step.tile_buffers.items():
            buffer.slot = self._fixed_slots + strides.index(stride)
        command = [
            PIPELINE,
            step.rows,
            step.tile_rows,
            step.chunk,
            step.tile_bytes,
            self._fixed_slots,
            len(strides),
            *strides,
        ]
        for launch, iterations, rows in step.launches:
            words = _encode_arguments(launch)
            command += [len(words) + 4, self._addresses[launch.kernel], iterations, rows, *words]
        return command

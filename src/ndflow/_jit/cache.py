"""The executables of one function, for the host and for devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ndflow._jit.executable import Executable, Registers
from ndflow.core import scopes
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.tracing.tracer import MAX_OPERATIONS

MAX_EXECUTABLES = 128


class ExecutableCache:
    def __init__(self, entries: list[Executable]) -> None:
        #: C searches this list too. The most recently used come first, and those for every size last.
        self.entries = entries
        self.insertion_count = 0

    def find(self, arguments: Arguments, is_on_device: bool) -> Iterator[tuple[Executable, Registers]]:
        """Each executable whose guards hold, with the values that they fetched."""
        is_transformed = scopes.interpreter.get() is not None
        for executable in list(self.entries):
            if executable.is_on_device == is_on_device and (executable.is_traced or not is_transformed):
                registers = executable.check_guards(arguments, is_transformed)
                if registers is not None:
                    yield executable, registers

    def get_latest(self, is_on_device: bool = False) -> Executable | None:
        return next((entry for entry in list(self.entries) if entry.is_on_device == is_on_device), None)

    def insert(self, executable: Executable) -> None:
        self.insertion_count += 1
        kept = [executable, *self.entries[: MAX_EXECUTABLES - 1]]
        while sum(entry.operation_count for entry in kept) > 2 * MAX_OPERATIONS:
            kept.pop()
        self.entries[:] = sorted(kept, key=lambda entry: entry.is_general)

    def move_to_front(self, executable: Executable) -> None:
        if self.entries[:1] != [executable] and not executable.is_general:
            self.entries[:] = sorted(self.entries, key=lambda entry: entry is not executable)

    def evict(self, condition: Callable[[Executable], bool]) -> None:
        self.entries[:] = [entry for entry in self.entries if not condition(entry)]

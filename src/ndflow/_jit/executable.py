"""What the cache holds: guards that select a call, and code that makes it."""

from __future__ import annotations

from typing import Any, ClassVar, Protocol

from ndflow.core.errors import Site
from ndflow.core.promotion import NUMPY, current_policy
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.tracing.tracer import SourcePosition
from ndflow.ir.guards import ABSENT, GuardProgram
from ndflow.runtime._native import Guards

Registers = tuple[Any, ...]


class Deoptimized(Exception):
    """Compiled code has changed nothing, or has undone its changes, and Python has to make the call."""


class Executable(Guards):
    """One compiled form of a function. With a `fallback_reason` it records that such calls run in Python."""

    #: Whether a front end ran the function to make it.
    is_traced: ClassVar[bool] = False
    is_on_device: ClassVar[bool] = False
    #: Set by `compile`. It has `kernels` and `describe()`.
    plan: Any = None
    fallback_reason: FallbackReason | None = None
    #: The calls that led to the fallback, outermost first.
    fallback_path: tuple[SourcePosition, ...] = ()
    #: Where Python first needed a value from an array.
    first_read: Site | None = None
    #: The code calls a method that NumPy's arrays lack, so it needs ndflow's even when uncompiled.
    needs_arrays = False
    operation_count = 0

    def __init__(
        self, guards: GuardProgram, inputs: list[tuple[int, int, int, bool]], arguments: Arguments, site: Site
    ) -> None:
        """Each input has a register, an input that it overlaps, its offset from that, and a write flag."""
        super().__init__(tuple(guards.steps), tuple(inputs), len(arguments.values), arguments.names, ABSENT)
        self.guards, self.site, self.promotion = guards, site, current_policy()
        self.input_registers = [register for register, *_ in inputs]
        self.uses_numpy_promotion = self.promotion == NUMPY and not self.is_on_device

    def check_guards(self, arguments: Arguments, is_transformed: bool) -> Registers | None:
        """The values that the guards fetched, if they all hold."""
        registers = self.match(*arguments, is_transformed or self.is_on_device)
        return registers if type(registers) is tuple and self.promotion == current_policy() else None

    def compile(self) -> bool:
        """Make the plan, once, and return whether there is one."""
        if self.plan is None and self.fallback_reason is None:
            try:
                self.plan = self.build_plan()
            except MemoryError:
                raise
            except Exception as error:
                remedy = "That is a fault in ndflow: please report it."
                self.fallback_reason = FallbackReason(
                    f"the compiler failed with {error!r}", remedy, self.site
                )
        return self.fallback_reason is None

    def build_plan(self) -> Any:
        raise NotImplementedError

    def run(self, registers: Registers, outcome: Any = None) -> Any:
        """The result of a call. C passes the `outcome` of a run that it began and could not finish.

        Raises `GuardFailed` where another executable may serve the data, and `Deoptimized` where none will.
        """
        raise NotImplementedError

    def explain(self) -> list[str]:
        """What the plan does, for `explain`."""
        return self.plan.describe().splitlines()

    def is_preferred(self) -> bool:
        """Of a captured executable: whether a trace would be too long, or hold for few other calls."""
        return True

    def depends_on_data(self) -> bool:
        """Of a traced executable: whether it failed, or is unlikely to hold for other data."""
        return False

    def should_specialize(self, registers: Registers) -> bool:
        """Whether the sizes of this call have earned an executable of their own."""
        return False

    def may_recover(self, arguments: Arguments) -> bool:
        """After a call: whether the fallback may be due to set-up that only a first call does."""
        return type(failure := self.match(*arguments, True)) is int and self.guards.is_uninitialized(failure)


class CompileTarget(Protocol):
    """Both front ends, for the host or for devices."""

    is_device: bool
    #: Why the latest capture failed.
    capture_failure: FallbackReason | None

    def capture(self, arguments: Arguments, insists: bool, specializes: bool) -> Executable | None:
        """Interpret the source, which runs none of it.

        If it `insists`, short transformed functions are not left to the tracer. If it `specializes`, sizes
        and ints are constants even where they have varied.
        """

    def trace(self, arguments: Arguments, is_dry: bool) -> tuple[Executable | None, Any]:
        """Make the call while tracing it. The result is `NOT_RUN` if the call failed and was undone."""

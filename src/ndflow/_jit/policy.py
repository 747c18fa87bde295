"""Which front end compiles a call, and whether compiling again is worth it."""

from __future__ import annotations

import contextlib
import enum
import os
from collections import Counter
from contextvars import ContextVar
from typing import Any

from ndflow._jit.cache import MAX_EXECUTABLES
from ndflow._jit.executable import CompileTarget, Executable
from ndflow.core import scopes
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.tracing.trace import NOT_RUN

#: The limit on compilations in a row for changed state, or for the branches of one signature.
MAX_FAILURES = 8
#: After so many compilations with no cache hit, plans are built only when needed, and then none are.
_MAX_EAGER_PLANS, _MAX_UNUSED = 4, 4 * MAX_EXECUTABLES
#: With each so many variants, the calls that a signature needs before it is compiled grow fourfold. So more
#: signatures than the cache holds cost a compilation only once in `_MAX_CALLS_TO_WAIT` calls.
_VARIANTS_PER_STAGE, _MAX_CALLS_TO_WAIT = 16, 1024
_MAX_SIGNATURES = 4096
_MAX_REASONS = 5
_INITIAL_BACKOFF = 64


class FrontEnd(enum.Enum):
    AST = "ast"
    TRACER = "tracer"


_forced: ContextVar[FrontEnd | None] = ContextVar(
    "ndflow front end", default=FrontEnd(name) if (name := os.environ.get("_NDFLOW_FRONT_END")) else None
)


def force_front_end(front_end: FrontEnd) -> contextlib.AbstractContextManager[None]:
    """For tests: a block in which a call that this front end cannot compile runs in Python."""
    return scopes.setting(_forced, front_end)


class CompilePolicy:
    """The choices for one function, and the history that they depend on."""

    def __init__(self) -> None:
        #: Its traces have turned out to depend on data.
        self.prefers_ast = False
        #: Why the latest executables were compiled.
        self.reasons: list[str] = []
        #: Why nothing is compiled at present.
        self.suspension: FallbackReason | None = None
        #: How many calls a suspension lasts.
        self.backoff = _INITIAL_BACKOFF
        self._unused_count = self._failure_count = self._variant_count = 0
        self._signature_counts: Counter[int] = Counter()

    def select_executable(
        self, target: CompileTarget, arguments: Arguments, is_dry: bool = False, specializes: bool = False
    ) -> tuple[Executable | None, Any]:
        """Compile a call, by the table in `docs/architecture.md`. Also returns its result, or `NOT_RUN`."""
        forced, captured = _forced.get(), None
        insists = self.prefers_ast or forced is FrontEnd.AST
        if forced is not FrontEnd.TRACER:
            captured = target.capture(arguments, insists, specializes)
        if captured is not None and (insists or captured.is_preferred()) and captured.compile():
            return captured, NOT_RUN
        if forced is FrontEnd.AST and (
            reason := (captured and captured.fallback_reason) or target.capture_failure
        ):
            self.suspension = reason
            return None, NOT_RUN
        traced, result = target.trace(arguments, is_dry)
        if captured is not None and traced is not None and traced.depends_on_data() and captured.compile():
            self.prefers_ast = True
            return captured, result
        return traced, result

    def reset_counters(self) -> None:
        """Start counting afresh, since an executable has been used again."""
        self._unused_count = self._failure_count = 0

    def count_down(self, remaining: int) -> int:
        """Count a call during a suspension. After the last, allow one compilation: state may have settled."""
        if remaining > 0:
            return remaining - 1
        self.suspension, self.backoff = None, min(8 * self.backoff, 2**60)
        self._failure_count, self._unused_count = MAX_FAILURES - 2, min(self._unused_count, _MAX_UNUSED - 1)
        return 0

    def has_few_unused(self) -> bool:
        return self._unused_count <= _MAX_EAGER_PLANS

    def expects_reuse(self) -> bool:
        return self.has_few_unused() and self._failure_count <= 1

    def record_miss(self, latest: Executable, arguments: Arguments, branch_count: int) -> bool:
        """Record why `latest` does not serve, and return whether the caller just asks for another variant."""
        failure = latest.match(*arguments, True)
        if branch_count:
            reason, is_variant = "a value or a shape that depends on data has changed", False
        elif type(failure) is int:
            reason, is_variant = latest.guards.explain(failure), latest.guards.selects(failure)
        else:
            reason, is_variant = "the promotion mode has changed", True
        self.reasons = [*self.reasons, reason][-_MAX_REASONS:]
        return is_variant

    def should_recompile(self, latest: Executable, arguments: Arguments, branch_count: int) -> bool:
        """`branch_count` counts the executables whose guards held, but which met other data as they ran."""
        is_variant = self.record_miss(latest, arguments, branch_count)
        self._failure_count += not is_variant
        if max(self._failure_count, branch_count) >= MAX_FAILURES or self._unused_count >= _MAX_UNUSED:
            self.suspension = latest.fallback_reason or FallbackReason(
                f"it had to be recorded again and again, because {self.reasons[-1]}",
                _suggest_remedy(latest, arguments, branch_count),
                (branch_count and latest.first_read) or latest.site,
            )
            return False
        if is_variant and not self._is_frequent(arguments.values):
            return False
        self._variant_count += is_variant
        self._unused_count += 1
        return True

    def _is_frequent(self, values: tuple[Any, ...]) -> bool:
        if (stage := self._variant_count // _VARIANTS_PER_STAGE) < 2:
            return True
        signature = hash(
            tuple([x if type(x) in (int, str) else str(getattr(x, "shape", "")) for x in values])
        )
        if self._signature_counts[signature] + 1 >= min(2 << 2 * (min(stage, 8) - 2), _MAX_CALLS_TO_WAIT):
            del self._signature_counts[signature]
            return True
        if len(self._signature_counts) >= _MAX_SIGNATURES:
            self._signature_counts.clear()
        self._signature_counts[signature] += 1
        return False


def _suggest_remedy(latest: Executable, arguments: Arguments, branch_count: int) -> str:
    if branch_count:
        return (
            "Branch with where or ndflow.cond, loop with ndflow.while_loop, and keep data in arrays "
            "instead of Python numbers: np.sqrt(x), not math.sqrt(x) or float(x)."
        )
    if type(failure := latest.match(*arguments, True)) is int and latest.guards.is_integer(failure):
        return (
            "An int that Python needs selects a trace. Count outside the compiled function, "
            "or start the counter as an array, with np.zeros((), int)."
        )
    return "Keep a number that changes in an array, or in a float that Python does not read."

"""Both front ends, set up to compile one function for the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndflow._jit.executable import Executable
from ndflow._jit.signatures import Signature
from ndflow._jit.structured import StructuredExecutable
from ndflow._jit.traced import TracedExecutable
from ndflow.core import scopes
from ndflow.core.collector import pause_garbage_collection
from ndflow.core.promotion import NUMPY, current_policy
from ndflow.frontend.arguments import Arguments, get_definition_site, name_arguments
from ndflow.frontend.ast.externals import ShapeHistory
from ndflow.frontend.ast.interpreter import CaptureOptions, CaptureResult, capture_call
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.tracing.trace import trace_call
from ndflow.ir.checked_builder import Unsupported


class HostTarget:
    is_device = False

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Signature | None,
        gives_numpy: bool,
        strict: bool,
        compile_rule: Callable[[Any], Any],
    ) -> None:
        self._function, self._signature, self._compile_rule = function, signature, compile_rule
        self._gives_numpy, self._strict = gives_numpy, strict
        self._shape_history = ShapeHistory()
        #: The names and keys of the ints that the function has been seen to change.
        self._counters: set[Any] = set()
        self.capture_failure: FallbackReason | None = None

    def capture(self, arguments: Arguments, insists: bool, specializes: bool) -> Executable | None:
        if scopes.interpreter.get() is not None or current_policy() != NUMPY:
            return None
        open_axes = (
            {} if self._signature is None or specializes else self._signature.open_axes(arguments.values)
        )
        self._shape_history.begin_call(open_axes)
        capture = self._capture(arguments, insists, generalises=not specializes)
        if capture is None and not specializes and (open_axes or self._shape_history.varying):
            capture = self._capture(arguments, insists, generalises=False)
        site = get_definition_site(self._function)
        return None if capture is None else StructuredExecutable(capture, arguments, site, self._gives_numpy)

    def _capture(self, arguments: Arguments, insists: bool, generalises: bool) -> CaptureResult | None:
        (values, names), site = arguments, get_definition_site(self._function)
        options = CaptureOptions(self._shape_history, generalises, insists)
        parameters = name_arguments(self._function, len(values), names)
        try:
            with pause_garbage_collection():
                return capture_call(self._function, values, names or (), parameters, site, options)
        except Exception as error:
            # Whatever stops the interpreter, a trace or Python can still make the call.
            cause = error if isinstance(error, Unsupported) else f"reading it failed with {error!r}"
            self.capture_failure = FallbackReason(
                f"its control depends on data, and {cause}",
                "Move that out of the function, or use where, ndflow.cond and ndflow.while_loop.",
                getattr(error, "site", None) or site,
            )
            return None

    def trace(
        self, arguments: Arguments, is_dry: bool, has_counters: bool = False
    ) -> tuple[TracedExecutable, Any]:
        # The AST front end has seen the whole function, so it may have stopped at an opaque call far ahead.
        failure = None if self._strict else self.capture_failure
        trace, result = trace_call(
            self._function,
            arguments,
            self._gives_numpy,
            is_dry,
            counters=self._counters,
            has_counters=has_counters,
            suspect=failure and failure.site,
        )
        return TracedExecutable(
            trace, arguments, get_definition_site(self._function), self._compile_rule
        ), result

"""The call of a compiled function: run a cached executable, compile one, or run the Python."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ndflow._jit.cache import MAX_EXECUTABLES, ExecutableCache
from ndflow._jit.checking import automatic
from ndflow._jit.checking.runs import Execution, record_execution
from ndflow._jit.disabling import is_disabled
from ndflow._jit.executable import CompileTarget, Deoptimized, Executable, Registers
from ndflow._jit.graph_breaks.splitting import GraphBreak, SubgraphTarget
from ndflow._jit.host import HostTarget
from ndflow._jit.policy import MAX_FAILURES, CompilePolicy
from ndflow._jit.signatures import Signature
from ndflow._jit.traced import TOO_SMALL, ContainersAliased
from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dispatch import active_interpreters
from ndflow.core.errors import CompileError, CompileWarning, GuardFailed, warn_user
from ndflow.core.promotion import NUMPY, current_policy
from ndflow.frontend.arguments import Arguments, Keywords
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.float_errors import raises_float_errors
from ndflow.frontend.tracing.output_specs import as_result, as_results, stays_numpy
from ndflow.frontend.tracing.trace import NOT_RUN, OnDevice
from ndflow.runtime._native import Compiled
from ndflow.transforms.autodiff.reverse import Tape
from ndflow.transforms.batching.batcher import Batcher
from ndflow.transforms.conversion.entry import call_converted, shorten_traceback

#: A call that cannot get the compile lock within this many seconds runs in Python.
LOCK_TIMEOUT = 2.0

# A trace names arrays that threads may share, so one thread compiles at a time.
_compile_lock = threading.RLock()


def _reset_compile_lock() -> None:
    global _compile_lock
    _compile_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_compile_lock)


@contextlib.contextmanager
def hold_compile_lock(timeout: float = -1) -> Iterator[bool]:
    lock = _compile_lock
    is_held = lock.acquire(timeout=timeout)
    try:
        yield is_held
    finally:
        if is_held:
            lock.release()


class Dispatcher(Compiled):
    """C runs a cached executable where it can, and calls `_call` or `_resume` for the rest."""

    __name__: str
    _as_results = staticmethod(as_results)
    _target_class = HostTarget

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Signature | None = None,
        strict: bool = False,
        gives_numpy: bool = False,
        is_silent: bool = False,
    ) -> None:
        self.__wrapped__, self.__name__ = function, getattr(function, "__name__", type(function).__name__)
        self._python = function if signature is None else None
        self._signature, self._strict, self._gives_numpy = signature, strict, gives_numpy
        self._cache, self._policy = ExecutableCache(self._executables), CompilePolicy()
        # A user has no line to change in the rules that are compiled for a tape or `vmap`.
        compile_rule = functools.partial(Dispatcher, is_silent=True)
        self._host = self._target_class(function, signature, gives_numpy, strict, compile_rule)
        self._has_warned, self._needs_arrays = is_silent, False
        #: The function with its compiled parts, once it has turned out that it cannot be compiled whole.
        self._graph_break: GraphBreak | None = None
        self._graph_break_key: Any = None
        self._uncaptured_shapes: list[Any] = []

    @functools.cached_property
    def _devices(self) -> Any:
        return importlib.import_module("ndflow._jit.devices").DeviceTarget(self.__wrapped__)

    def _conform(self, values: tuple[Any, ...], names: Keywords) -> Arguments:
        arguments = Arguments(values, names)
        if self._signature is None:
            return arguments
        args, kwargs = arguments.apply(self._signature.conform)
        return Arguments.pack(args, kwargs)

    def _call(self, values: tuple[Any, ...], names: Keywords) -> Any:
        try:
            if automatic.is_enabled():
                return automatic.check_call(self, self._conform(values, names))
            return self._dispatch(self._conform(values, names), [])
        except Exception as error:
            shorten_traceback(error)
            raise

    def _resume(
        self, values: tuple[Any, ...], names: Keywords, executable: Executable, registers: Any, outcome: Any
    ) -> Any:
        """Go on from guards that held in C, and perhaps from the `outcome` of a run that stopped."""
        try:
            result = self._run(executable, registers, Arguments(values, names), outcome)
            return self._dispatch(self._conform(values, names), [executable]) if result is NOT_RUN else result
        except Exception as error:
            shorten_traceback(error)
            raise

    def _dispatch(self, arguments: Arguments, missed: list[Executable]) -> Any:
        """`missed` holds the executables whose guards held, but which met other data as they ran."""
        if is_disabled() or raises_float_errors():
            return self._run_python(arguments, is_on_device=self._is_for_device(arguments))
        if not self._is_for_device(arguments):
            if any(type(interpreter) not in (Tape, Batcher) for interpreter in active_interpreters()):
                return self._inline(arguments)
            with contextlib.suppress(OnDevice):
                return self._run_or_compile(self._host, arguments, missed)
        self._python, arguments = None, self._devices.convert_tensors(arguments)
        if self._devices.can_compile():
            with contextlib.suppress(
                OnDevice
            ):  # it reaches a library's own objects, which no guard can check
                return self._run_or_compile(self._devices, arguments, [])
        return self._inline(arguments)

    def _is_for_device(self, arguments: Arguments) -> bool:
        """Whether the scope or the guards of earlier calls say so. Otherwise the tracer finds out."""
        if (device := scopes.device.get()) is not None and device.executor is not None:
            return True
        if "_devices" not in vars(self):
            return False
        for executable, registers in self._cache.find(arguments, is_on_device=True):
            inputs = [registers[register] for register in executable.input_registers]
            return any(isinstance(value, Array) and value._backing is not None for value in inputs)
        return any(not isinstance(x, Array) and hasattr(type(x), "__tf_tensor__") for x in arguments.values)

    def _run_or_compile(
        self, target: CompileTarget, arguments: Arguments, missed: list[Executable], specializes: bool = False
    ) -> Any:
        policy, insertion_count = self._policy, self._cache.insertion_count
        if (result := self._run_cached(target, arguments, missed)) is not NOT_RUN:
            return result
        if policy.suspension is not None and not self._strict:
            self._python_call_count = policy.count_down(self._python_call_count)
        executable = None
        if policy.suspension is None:
            with hold_compile_lock(LOCK_TIMEOUT) as is_held:
                # Another thread may have compiled the same call meanwhile.
                is_cached = self._cache.insertion_count != insertion_count and any(
                    entry not in missed for entry, _ in self._cache.find(arguments, target.is_device)
                )
                if (
                    is_held
                    and not is_cached
                    and (specializes or self._should_compile(target, arguments, missed))
                ):
                    executable, result = self._compile(target, arguments, specializes=specializes)
        if executable is not None and executable.fallback_reason is not None:
            return self._fall_back(executable, arguments, result)
        # It runs outside the lock, since it may take long.
        if result is NOT_RUN and self._cache.insertion_count != insertion_count:
            result = self._run_cached(target, arguments, missed)
        if result is NOT_RUN:
            result = self._run_python(arguments, policy.suspension, target.is_device)
        return result

    def _run_cached(self, target: CompileTarget, arguments: Arguments, missed: list[Executable]) -> Any:
        for executable, registers in self._cache.find(arguments, target.is_device):
            if executable not in missed:
                if (result := self._run(executable, registers, arguments)) is not NOT_RUN:
                    self._cache.move_to_front(executable)
                    return result
                missed.append(executable)
        return NOT_RUN

    def _run(
        self, executable: Executable, registers: Registers, arguments: Arguments, outcome: Any = None
    ) -> Any:
        """The result of the call, or `NOT_RUN` if `executable` does not serve its data."""
        if outcome is None and executable.should_specialize(registers):
            return self._run_or_compile(self._host, arguments, [executable], specializes=True)
        record_execution(self, Execution.COMPILED)
        try:
            result = executable.run(registers, outcome)
        except GuardFailed as failure:
            self._policy.prefers_ast |= not isinstance(failure, ContainersAliased)
            return NOT_RUN
        except Deoptimized:
            pass
        else:
            self._has_cache_hit = executable.has_run = True
            return result
        reason = executable.fallback_reason
        executable.runs_python = reason is not None and not self._strict
        return self._run_python(
            arguments, reason, executable.is_on_device, uses_graph_break=reason is not None
        )

    def _should_compile(self, target: CompileTarget, arguments: Arguments, missed: list[Executable]) -> bool:
        policy, latest = self._policy, self._cache.get_latest(target.is_device)
        if self._has_cache_hit:
            self._has_cache_hit = False
            policy.reset_counters()
        if policy.suspension is not None or latest is None:
            return policy.suspension is None
        if policy.should_recompile(latest, arguments, len(missed)):
            return True
        if policy.suspension is not None:
            policy.suspension = (target.capture_failure if missed else None) or policy.suspension
            self._set_graph_break(None)
            self._python_call_count = 0 if self._strict else policy.backoff
            self._cache.evict(lambda entry: bool(missed) or not entry.has_run)
        return False

    def _compile(
        self, target: CompileTarget, arguments: Arguments, **options: bool
    ) -> tuple[Executable | None, Any]:
        try:
            executable, result = self._policy.select_executable(target, arguments, **options)
        except Exception:
            record_execution(self, Execution.PYTHON)
            raise
        if result is not NOT_RUN:
            is_whole = executable is not None and executable.fallback_reason is None
            record_execution(self, Execution.TRACED if is_whole else Execution.PYTHON)
        if executable is not None:
            self._cache.insert(executable)
            if executable.needs_arrays:
                self._needs_arrays, self._python = True, None
            is_likely_reused = self._policy.expects_reuse() and scopes.interpreter.get() is None
            if is_likely_reused and executable.plan is None and executable.check_guards(arguments, True):
                executable.compile()
        return executable, result

    def _fall_back(self, executable: Executable, arguments: Arguments, result: Any) -> Any:
        """Finish the call for which compiling has failed, and tell the user unless that may not recur."""
        assert executable.fallback_reason is not None
        if result is NOT_RUN:
            self._break_graph(executable)
            try:
                result = self._run_python(arguments, None, executable.is_on_device, uses_graph_break=True)
            except Exception:
                # The fault was in the call, and other calls may well compile.
                self._cache.evict(lambda entry: entry is executable)
                self._cache.insertion_count -= 1
                raise
        if not executable.may_recover(arguments):
            self._break_graph(executable)
            self._warn_fallback(executable.fallback_reason)
        return result

    def _break_graph(self, executable: Executable) -> None:
        """Have the function's Python call compiled parts, around the cause of a fallback."""
        key = (getattr(self.__wrapped__, "__code__", None), executable.fallback_path[:1])
        if key != self._graph_break_key and not (
            self._strict or self._needs_arrays or executable.is_on_device
        ):
            self._graph_break_key, on_empty = key, functools.partial(self._set_graph_break, None)
            self._set_graph_break(
                GraphBreak.split(self.__wrapped__, executable.fallback_path, _Subgraph, on_empty)
            )

    def _set_graph_break(self, graph_break: GraphBreak | None) -> None:
        self._graph_break = graph_break
        if self._python is not None:
            self._python = self.__wrapped__ if graph_break is None else graph_break.python

    def _warn_fallback(self, reason: FallbackReason) -> None:
        if self._strict:
            raise CompileError(f"{self.__name__} cannot be compiled: {reason}")
        if not self._has_warned:
            self._has_warned = True
            extent = "" if self._graph_break is None else "partly "
            warn_user(f"{self.__name__} runs {extent}uncompiled: {reason}", CompileWarning)

    def _run_python(
        self,
        arguments: Arguments,
        reason: FallbackReason | None = None,
        is_on_device: bool = False,
        uses_graph_break: bool = False,
    ) -> Any:
        record_execution(self, Execution.PYTHON)
        if reason is not None:
            self._warn_fallback(reason)
        if (
            is_on_device
            or self._needs_arrays
            or scopes.interpreter.get() is not None
            or current_policy() != NUMPY
        ):
            return self._inline(arguments)
        graph_break = self._graph_break if uses_graph_break else None
        result = arguments.apply(self.__wrapped__ if graph_break is None else graph_break.python)
        return result if self._gives_numpy else as_results(result)

    def _inline(self, arguments: Arguments) -> Any:
        """Run the Python on ndflow's arrays, so that whatever is active sees each operation."""
        converted = arguments._replace(values=tuple(map(as_result, arguments.values)))
        result = converted.apply(functools.partial(call_converted, self.__wrapped__))
        return as_results(result, plain=self._gives_numpy and stays_numpy(arguments.values))

    def _run_if_captured(self, arguments: Arguments) -> Any:
        """The result, if the AST front end can compile the call. Else None, and nothing has run."""
        if is_disabled() or raises_float_errors() or scopes.interpreter.get() or scopes.device.get():
            return None
        shapes = tuple([getattr(value, "shape", None) for value in arguments.values])
        if shapes in self._uncaptured_shapes:
            return None
        if not any(self._cache.find(arguments, is_on_device=False)):
            with hold_compile_lock():
                is_allowed = self._cache.insertion_count < MAX_FAILURES
                captured = self._host.capture(arguments, False, False) if is_allowed else None
                if captured is None or not captured.compile():
                    self._uncaptured_shapes = [*self._uncaptured_shapes[-MAX_EXECUTABLES:], shapes]
                    return None
                self._cache.insert(captured)
        for executable, registers in self._cache.find(arguments, is_on_device=False):
            with contextlib.suppress(Deoptimized):
                return executable.run(registers)
        return None


class _Subgraph(Dispatcher):
    """A part of a function that cannot be compiled whole. If it gains nothing, it disables itself."""

    _target_class = SubgraphTarget
    _host: SubgraphTarget

    def __init__(self, function: Callable[..., Any], disable: Callable[[], None]) -> None:
        super().__init__(function, gives_numpy=True, is_silent=True)
        self._disable = self._host.disable = disable

    def _should_compile(self, target: CompileTarget, arguments: Arguments, missed: list[Executable]) -> bool:
        should_compile = super()._should_compile(target, arguments, missed) and self._policy.has_few_unused()
        if not should_compile:
            self._disable()
        return should_compile

    def _break_graph(self, executable: Executable) -> None:
        if executable.fallback_reason is None or executable.fallback_reason.cause != TOO_SMALL:
            super()._break_graph(executable)

    def _set_graph_break(self, graph_break: GraphBreak | None) -> None:
        super()._set_graph_break(graph_break)
        if graph_break is None:
            self._disable()

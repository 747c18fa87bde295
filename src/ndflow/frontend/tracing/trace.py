"""Traces one call, and keeps what it takes to repeat that: guards, a program, and the effects."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.collector import pause_garbage_collection
from ndflow.core.errors import Site
from ndflow.core.overlaps import find_overlaps
from ndflow.core.parameters import is_opened
from ndflow.frontend.arguments import Arguments, get_definition_site, name_arguments
from ndflow.frontend.plan_verifier import verify_plan
from ndflow.frontend.tracing.call_hooks import TracingConversion
from ndflow.frontend.tracing.kinds import may_call_numpy_method
from ndflow.frontend.tracing.opaque_scan import scan_opaque_calls
from ndflow.frontend.tracing.output_specs import ConstantSpec, OutputSpec, Replay, stays_numpy
from ndflow.frontend.tracing.side_effects import SideEffectLog, StoreSpec
from ndflow.frontend.tracing.state import GuardedState
from ndflow.frontend.tracing.tracer import CallTracer, TraceAborted, get_error_path
from ndflow.ir.guards import GuardProgram
from ndflow.transforms.conversion.entry import call_converted
from ndflow.transforms.conversion.scope import current

#: In place of a result: the function has not been called.
NOT_RUN = object()


class OnDevice(Exception):
    """The call reaches an array that is not in host memory, and has not been made."""


class Trace:
    """The guards of a call, and either its program or the reason why it has none."""

    def __init__(
        self, scope: TracingConversion, argument_count: int, result: OutputSpec, stores: list[StoreSpec]
    ) -> None:
        state, tracer = scope.state, scope.call_tracer
        self.guards, self.program = state.guards, tracer.builder.program
        self.fallback_reason, self.fallback_path = tracer.fallback_reason, tracer.path
        self.first_read, self.reaches_tape = tracer.first_read, state.reaches_tape
        self.catches, self.needs_arrays = scope.catches, scope.needs_arrays
        self.result, self.stores = result, stores
        self._gives_numpy, self._argument_count = scope.side_effects.gives_numpy, argument_count
        self._displays = [] if self.fallback_reason else scope.side_effects.displays
        self._streams, self._cache_hits = state.streams, scope.side_effects.cache_hits
        #: After an error the call is made again in Python, which has handlers to run or effects to leave.
        self.reruns = bool(self.catches or stores or self._displays)
        self.has_python_steps = bool(stores or self._displays or self._streams or self._cache_hits)
        inputs = [] if self.fallback_reason else tracer.inputs
        self.input_registers = [register for _, register in inputs]
        self.written = set(self.program.written_inputs())
        self.overlaps = find_overlaps([array._data for array, _ in inputs], self.written)
        overlays = state.overlays.values() if stores else ()
        self._containers = list({id(holder.container): holder.register for holder in overlays}.values())

    def are_containers_distinct(self, registers: tuple[Any, ...]) -> bool:
        """Whether the objects that were distinct when the stores were traced still are."""
        return len({id(registers[register]) for register in self._containers}) == len(self._containers)

    @contextlib.contextmanager
    def bind_generators(self, registers: tuple[Any, ...]) -> Iterator[None]:
        # A custom operation may call this function again, with other generators.
        outer = [(stream, stream.generators()) for stream in self._streams.values()]
        for register, stream in self._streams.items():
            stream.begin((), [registers[register]])
        try:
            yield
        finally:
            for stream, binding in outer:
                stream.begin(*binding)

    def apply_effects(self, outputs: list[Array], registers: tuple[Any, ...]) -> Any:
        """Repeat the stores and the output, and return the call's result."""
        given = (*registers[: self._argument_count], *[registers[index] for index in self.input_registers])
        replay = Replay(outputs, registers, {}, self._gives_numpy and stays_numpy(given))
        for store, register, key, spec in self.stores:
            store(registers[register], key, spec.build(replay))
        for entry in self._cache_hits:
            entry.count_hit()
        for display in self._displays:
            display.build(replay)
        return self.result.build(replay)


def _run(scope: TracingConversion, function: Any, arguments: Arguments, has_counters: bool) -> Any:
    state, call_tracer = scope.state, scope.call_tracer
    call_tracer.start = sys._getframe()
    with scopes.setting(current, scope), call_tracer.active():
        given = [
            state.visit(value, register, counts=has_counters)
            for register, value in enumerate(arguments.values)
        ]
        layouts = [(array.shape, array.dtype) for array in state.arrays]
        try:
            result = Arguments(tuple(given), arguments.names).apply(
                functools.partial(call_converted, state.constant(function))
            )
        except Exception as error:
            # Python has the last word: it raises the same, or else the error was ndflow's.
            if (
                call_tracer.fallback_reason is None
                and call_tracer.undo_log.is_possible
                and not call_tracer.undo_log.is_dry
            ):
                cause = f"ndflow's arrays raise {type(error).__name__} where NumPy's do not: {error}"
                path = call_tracer.path = get_error_path(error)
                site = (
                    Site(path[-1].code, path[-1].positions.lineno or 0)
                    if path
                    else get_definition_site(function)
                )
                call_tracer.fall_back(cause, "Move that out of the function.", site)
            raise
        if layouts != [(array.shape, array.dtype) for array in state.arrays[: len(layouts)]]:
            cause = "it assigns to the shape of an array that it is given"
            call_tracer.fall_back(cause, "Use reshape.", get_definition_site(function), continues=True)
    return result


def _verify_trace(scope: TracingConversion, function: Any, specs: list[Any]) -> None:
    """Fall back if `specs` or the program's parameters hold an object that no guard identifies."""
    roots = [*specs, scope.call_tracer.builder.program]
    if (cause := verify_plan(scope.state, roots, scope.state.streams.values())) is not None:
        scope.call_tracer.fall_back(cause, "Pass that object as an argument.", get_definition_site(function))


def trace_call(
    function: Callable[..., Any],
    arguments: Arguments,
    gives_numpy: bool = False,
    dry: bool = False,
    on_device: bool = False,
    counters: set[Any] | None = None,
    has_counters: bool = False,
    suspect: Site | None = None,
) -> tuple[Trace, Any]:
    """Make a call while tracing it, and return its result too. A dry call has no effect.

    The result is `NOT_RUN` if the call could not be traced and has been undone. `counters` names the ints
    that earlier calls have changed, and `has_counters` makes run-time values of the ints among the arguments.
    `suspect` is a line that may have an opaque call.
    """
    values, names = arguments
    call_tracer = CallTracer(on_device, dry)
    if suspect is not None:
        call_tracer.find_opaque_call = functools.partial(scan_opaque_calls, suspect, function)
    guards = GuardProgram(name_arguments(function, len(values), names))
    state = GuardedState(guards, call_tracer, set() if counters is None else counters)
    side_effects = SideEffectLog(state, gives_numpy)
    scope, call_tracer.publish = (
        TracingConversion(state, side_effects),
        (lambda: None) if dry else side_effects.publish,
    )
    result, spec, stores = NOT_RUN, cast(OutputSpec, ConstantSpec(None)), list[StoreSpec]()
    with pause_garbage_collection(), contextlib.closing(scope):
        state.allocation_marker = []  # a collection may have promoted the earlier marker
        try:
            result = _run(scope, function, arguments, has_counters)
            if call_tracer.is_aborted:
                raise TraceAborted
            side_effects.spec_builder.plain = side_effects.is_plain()
            result, spec = side_effects.spec_builder.build_spec(result, None, is_result=True)
            stores = side_effects.settled()
            if (
                problem := side_effects.spec_builder.problem
            ) is not None and call_tracer.fallback_reason is None:
                call_tracer.fall_back(*problem, get_definition_site(function))
            if call_tracer.fallback_reason is None:
                _verify_trace(scope, function, [spec, *stores, *side_effects.displays])
        except (TraceAborted, Exception):
            # A `finally` clause may have raised an error of its own on the way out.
            if not call_tracer.is_aborted:
                raise
            result = NOT_RUN
        finally:
            if dry or call_tracer.is_aborted:
                call_tracer.undo_log.run()
            else:
                side_effects.commit()
        if call_tracer.met_device and result is NOT_RUN:
            raise OnDevice
        if call_tracer.fallback_reason is None:
            call_tracer.builder.program.outputs = side_effects.spec_builder.outputs
        elif result is NOT_RUN and not gives_numpy:
            scope.needs_arrays |= may_call_numpy_method(function, *values)
        if is_partial := any(map(is_opened, scope.unopened)):
            # The call was the first to open a class as a tree, and so read attributes with no guard.
            guards.invalidate()
        trace = Trace(scope, len(values), spec, [] if call_tracer.fallback_reason else stores)
    if dry and is_partial:
        return trace_call(function, arguments, gives_numpy, dry, on_device, counters, has_counters, suspect)
    return trace, result

"""A compiled function on a back end's device, where it runs as one graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow._jit.executable import Deoptimized, Executable, Registers
from ndflow._jit.traced import TracedExecutable
from ndflow.backends.functional.functionalize import select_device
from ndflow.backends.functional.protocol import Backend, Graph, GraphExecutionError, Values, loaded_backends
from ndflow.backends.functional.source.capture import CapturedCall
from ndflow.backends.functional.storages import DeviceStorage, get_backend_value, wrap_value, wrap_value_like
from ndflow.compiler.pipeline import extract_output_views
from ndflow.core import scopes, trees
from ndflow.core.array import Array
from ndflow.core.devices import HOST, Device
from ndflow.core.dispatch import Interpreter, Operands, Params
from ndflow.core.errors import GuardFailed, Site
from ndflow.core.layout import order_of
from ndflow.core.overlaps import find_overlaps
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program
from ndflow.frontend.arguments import Arguments, get_definition_site
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.tracing.output_specs import as_results
from ndflow.frontend.tracing.trace import NOT_RUN, trace_call
from ndflow.ir.checked_builder import Unsupported
from ndflow.primitives.checks import ensure, expect
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import copy
from ndflow.primitives.reduction import reduce
from ndflow.primitives.writing import write
from ndflow.transforms import replay
from ndflow.transforms.tracing import Below

#: Building and optimising a graph takes about a millisecond for each operation.
_MAX_OPERATIONS = 50_000


class _CheckCollector(Interpreter):
    """Makes results of the values that checks look at. XLA would drop an assertion."""

    def __init__(self) -> None:
        self.checks: list[tuple[Primitive, Params]] = []
        self.arrays: list[Array] = []

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if primitive is not ensure and primitive is not expect:
            return self.below.process(primitive, operands, params)
        (x,) = operands
        self.checks.append((primitive, params))
        with Below(self):
            axes = tuple(range(x.ndim)) if primitive is ensure else ()
            self.arrays.append(
                reduce(x, combine=np.logical_and, axes=axes, keepdims=False) if axes else copy(x)
            )
        return ()


def _select_backend(device: Device, inputs: Sequence[Array]) -> Backend:
    resident = [x._backing.backend for x in inputs if type(x._backing) is DeviceStorage]
    return device.backend or (resident or loaded_backends)[0]


def _is_private(array: Array) -> bool:
    return type(array._backing) is DeviceStorage and array._parent is None and array._backing.is_private


class _DevicePlan:
    """A plan that runs a graph. The graph has no effects: writes follow once its checks pass."""

    direct, kernels = False, 1

    def __init__(self, program: Program) -> None:
        self._recipe = extract_output_views(program)
        self._fresh = [var for var in self._recipe.inputs if var not in set(program.inputs)]
        self._orders = [order_of(var.shape, var.strides) for var in self._fresh]
        self._program = Program(program.inputs, program.instructions, self._fresh)
        self._written = program.written_inputs()
        self._is_all_fresh = self._fresh == program.outputs
        self._checks: list[tuple[Primitive, Params]] = []
        self.graphs: dict[Device, Graph] = {}

    def describe(self) -> str:
        return "\n".join(f"On {device} it {graph.description}." for device, graph in self.graphs.items())

    def _run_in_graph(self, backend: Backend, inputs: Sequence[Array], *arguments: Any) -> Values:
        device = scopes.device.get() or HOST
        arrays = [
            wrap_value_like(backend, x, value, device) for x, value in zip(inputs, arguments, strict=True)
        ]
        checks = _CheckCollector()
        checks.push()
        results = replay.run(self._program, arrays) + [arrays[position] for position in self._written]
        self._checks = checks.checks
        return [get_backend_value(backend, array) for array in (*results, *checks.arrays)]

    def _get_graph(self, backend: Backend, inputs: Sequence[Array], values: Values, device: Device) -> Graph:
        if device not in self.graphs:
            # After a check has failed, the arrays that would have been written are needed as they were.
            can_fail = any(item.primitive in (ensure, expect) for item in self._program.instructions)
            run = functools.partial(self._run_in_graph, backend, inputs)
            self.graphs[device] = backend.compile(run, values, device, () if can_fail else self._written)
        return self.graphs[device]

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        inputs = [as_array(np.float64(item)) if type(item) is float else item for item in arguments]
        device = select_device(inputs)
        backend = _select_backend(device, inputs)
        shared = [position for position in self._written if not _is_private(inputs[position])]
        with backend.placed(device):
            values = [get_backend_value(backend, x) for x in inputs]
            graph = self._get_graph(backend, inputs, values, device)
            for position in shared if graph.donates else ():
                values[position] = backend.duplicate(values[position])
            try:
                results = iter(graph(values))
            except GraphExecutionError as error:
                raise Deoptimized from error
            fresh = [
                wrap_value(backend, next(results), device, var.shape, order, var.is_scalar)
                for var, order in zip(self._fresh, self._orders, strict=True)
            ]
            finals = [wrap_value(backend, next(results), device) for _ in self._written]
            for (check, params), value in zip(self._checks, results, strict=True):
                try:
                    check.evaluate(backend.download(value), **params)
                except GuardFailed:
                    raise
                except Exception as error:
                    raise Deoptimized from error
        for position, final in zip(self._written, finals, strict=True):
            x = inputs[position]
            if x._parent is None and type(x._backing) is DeviceStorage and x._backing.device == device:
                x._backing = final._backing
                x._backing.is_private = True
            else:
                write(x, final, combine=None)
        if self._is_all_fresh:
            return fresh
        known = dict(zip((*self._program.inputs, *self._fresh), (*inputs, *fresh), strict=True))
        return replay.run(self._recipe, [known[var] for var in self._recipe.inputs])


def _find_fallback_reason(program: Program, has_overlaps: bool, site: Site) -> FallbackReason | None:
    for instruction in replay.all_instructions(program):
        primitive, _, params, _, line = instruction
        if primitive.name == "nonzero":
            cause = "a shape depends on data, which one graph on a device cannot allow"
            return FallbackReason(cause, "Use where(mask, x, 0), which keeps the shape.", line)
        if all(backend.requires_host(instruction) for backend in loaded_backends):
            cause = f"{primitive.label(params)} runs on the host, and so cannot be part of a device's graph"
            return FallbackReason(cause, "Call it outside the compiled function, and pass its result.", line)
    if has_overlaps:
        return FallbackReason("it writes to arrays that overlap on a device", "Pass one of them.", site)
    if len(program.instructions) > _MAX_OPERATIONS:
        cause = f"it runs more than {_MAX_OPERATIONS:,} operations on a device"
        return FallbackReason(cause, "Write its outer loop with ndflow.while_loop or scan.", site)
    return None


class _TracedGraph(TracedExecutable):
    is_on_device = True

    def build_plan(self) -> _DevicePlan:
        return _DevicePlan(self.trace.program)


class _CapturedGraph(Executable):
    """It holds the function's own loops and branches."""

    is_on_device = True

    def __init__(self, source: CapturedCall, arguments: Arguments, site: Site) -> None:
        tracer, self._build_result = source.trace((), may_write=True)
        self._program, self._loop_decisions = tracer.program, source.verdicts
        arrays, written = (
            [tracer.captured[var] for var in self._program.inputs],
            self._program.written_inputs(),
        )
        inputs = [(source.registers[id(x)], index, 0, index in written) for index, x in enumerate(arrays)]
        super().__init__(source.guards, inputs, arguments, site)
        has_overlaps = bool(find_overlaps([x._data for x in arrays], set(written)))
        self.fallback_reason = _find_fallback_reason(self._program, has_overlaps, site)

    def build_plan(self) -> _DevicePlan:
        return _DevicePlan(self._program)

    def run(self, registers: Registers, outcome: Any = None) -> Any:
        inputs = [as_array(registers[register]) for register in self.input_registers]
        return as_results(self._build_result(self.plan.run(inputs)))

    def explain(self) -> list[str]:
        return super().explain() + [
            f"The loop at {site} "
            + (f"is serial, since {reason}." if reason else "runs as array operations.")
            for site, reason in dict.fromkeys(self._loop_decisions)
        ]


def _convert_tensors(value: Any) -> Any:
    """Only an argument that holds a tensor is rebuilt, since the function may change the others in place."""
    if isinstance(value, Array):
        return value
    leaves, structure = trees.flatten(value)
    arrays = leaves
    for backend in loaded_backends:
        arrays = list(map(backend.as_argument, arrays))
    return value if all(map(operator.is_, leaves, arrays)) else structure.unflatten(arrays)


class DeviceTarget:
    """Both front ends, set up to compile one function for devices."""

    is_device = True
    capture_failure = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._site = function, get_definition_site(function)

    @staticmethod
    def convert_tensors(arguments: Arguments) -> Arguments:
        return arguments._replace(values=tuple(map(_convert_tensors, arguments.values)))

    @staticmethod
    def can_compile() -> bool:
        """A transform or a graph around the call has to see each operation."""
        is_watched = scopes.interpreter.get() is not None or any(
            backend.is_watched() for backend in loaded_backends
        )
        return bool(loaded_backends) and not is_watched and scopes.device.get() is not HOST

    def capture(self, arguments: Arguments, insists: bool, specializes: bool) -> Executable | None:
        """None unless the source gives a better graph than a trace would."""
        try:
            source = CapturedCall(self._function, *arguments, is_reused=True)
            graph = _CapturedGraph(source, arguments, self._site) if source.is_preferred() else None
        except Unsupported:
            return None
        return graph if graph is not None and graph.check_guards(arguments, False) is not None else None

    def trace(self, arguments: Arguments, is_dry: bool) -> tuple[Executable | None, Any]:
        if is_dry:  # a write on a device cannot be undone
            return None, NOT_RUN
        trace, result = trace_call(self._function, arguments, on_device=True)
        if trace.fallback_reason is None:
            trace.fallback_reason = _find_fallback_reason(trace.program, bool(trace.overlaps), self._site)
        return _TracedGraph(trace, arguments, self._site), result

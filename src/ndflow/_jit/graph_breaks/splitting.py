"""A function that cannot be compiled whole: its Python runs, and calls the subgraphs that can."""

from __future__ import annotations

import dis
import math
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, MethodType
from typing import Any

from ndflow._jit.graph_breaks.outlining import Subgraph, outline_function
from ndflow._jit.host import HostTarget
from ndflow._jit.traced import TOO_SMALL, TracedExecutable
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.tracing.tracer import SourcePosition
from ndflow.ir.checked_builder import Unsupported
from ndflow.transforms.conversion.libraries import is_convertible

#: In microseconds, roughly: what a replay costs in C and through Python, and what NumPy takes for an
#: operation on scalars, for one on arrays, and for each element.
_CALL_COST_IN_C, _CALL_COST_IN_PYTHON = 1.5, 12.0
_SCALAR_COST, _ARRAY_COST, _ELEMENT_COST = 0.08, 0.6, 0.0005


def _is_worth_compiling(executable: TracedExecutable) -> bool:
    """Whether a run is likely to be quicker than NumPy."""
    costs = []
    for primitive, operands, params, results, _ in executable.trace.program.instructions:
        if "body" in params:
            return True
        if not (primitive.is_view or primitive.has_effect):
            sizes = [math.prod(var.shape) for var in (*operands, *results) if var.shape]
            costs.append(_ARRAY_COST + _ELEMENT_COST * max(sizes) if sizes else _SCALAR_COST)
    return sum(costs) - max(costs, default=0) > (
        _CALL_COST_IN_C if executable.can_finish_in_c() else _CALL_COST_IN_PYTHON
    )


class SubgraphTarget(HostTarget):
    """Compiles a part of a function, unless it does too little."""

    #: Makes the function run the part's Python from now on.
    disable: Callable[[], None]
    _trace_count = _small_count = 0

    def trace(
        self, arguments: Arguments, is_dry: bool, has_counters: bool = True
    ) -> tuple[TracedExecutable, Any]:
        """Among its ints is often the index of a loop around it, so they are counters."""
        executable, result = super().trace(arguments, is_dry, has_counters)
        self._trace_count += 1
        if not executable.depends_on_data() and not _is_worth_compiling(executable):
            executable.fallback_reason = FallbackReason(TOO_SMALL, "", executable.site)
            self._small_count += 1
            # Another branch may have more to do.
            has_branches = any("_IF_" in op.opname for op in dis.get_instructions(self._function))
            if self._small_count == self._trace_count > has_branches:
                self.disable()
        return executable, result


def _bind_call(value: Any) -> Any:
    """The bound `__call__` of one of the user's objects. Any other callable as it is."""
    is_object = callable(value) and is_convertible(type(value).__call__)
    return MethodType(type(value).__call__, value) if is_object else value


def _is_same_code(first: CodeType, second: CodeType) -> bool:
    """Whether one is the other, or its converted copy."""
    return all(
        getattr(first, name) == getattr(second, name) for name in ("co_filename", "co_firstlineno", "co_name")
    )


class GraphBreak:
    """`python` does what the function does. `make(function, disable)` compiles one of its subgraphs."""

    def __init__(
        self,
        python: Callable[..., Any],
        subgraphs: list[Subgraph],
        make: Callable[..., Any],
        on_empty: Callable[[], None],
    ) -> None:
        self.python, self._subgraphs, self._make, self._on_empty = python, subgraphs, make, on_empty
        #: Each compiled subgraph with its description.
        self._compiled: list[tuple[Any, Subgraph]] = []
        for subgraph in subgraphs:
            is_callee = subgraph.function is None
            subgraph.callable.cell_contents = (
                self._wrap_callee(subgraph)
                if is_callee
                else self._compile_subgraph(subgraph.function, subgraph)
            )

    @classmethod
    def split(cls, function: Any, path: Sequence[SourcePosition], *args: Any) -> GraphBreak | None:
        """Split a function or a bound method around the first position of a path. None if nothing is left."""
        function = _bind_call(function)
        plain: Any = function.__func__ if type(function) is MethodType else function
        if not is_convertible(plain) or (path and not _is_same_code(path[0].code, plain.__code__)):
            return None
        try:
            outlined = outline_function(plain, path[0].positions if path else None, len(path) > 1)
        except Unsupported:
            return None
        if outlined is None:
            return None
        return cls(
            outlined[0] if plain is function else MethodType(outlined[0], function.__self__),
            outlined[1],
            *args,
        )

    def _compile_subgraph(self, function: Any, subgraph: Subgraph) -> Any:
        compiled_subgraph = self._make(function, lambda: self._disable(subgraph))
        self._compiled.append((compiled_subgraph, subgraph))
        return compiled_subgraph

    def _disable(self, subgraph: Subgraph) -> None:
        subgraph.is_enabled.cell_contents = False
        if not any(other.is_enabled.cell_contents for other in self._subgraphs):
            self._on_empty()

    def _wrap_callee(self, subgraph: Subgraph) -> Callable[[Any], Any]:
        first: list[Any] = []

        def resolve_callee(callee: Any) -> Any:
            original, callee = callee, _bind_call(callee)
            cls = type(callee)
            function = callee.__func__ if cls is MethodType else callee
            if not first and is_convertible(function):
                first.extend((function, self._compile_subgraph(function, subgraph)))
            if not first or function is not first[0]:
                self._disable(subgraph)
                return original
            return MethodType(first[1], callee.__self__) if cls is MethodType else first[1]

        return resolve_callee

    def iterate_subgraphs(self) -> Iterator[tuple[Any, range]]:
        return (
            (compiled_subgraph, subgraph.lines)
            for compiled_subgraph, subgraph in self._compiled
            if subgraph.is_enabled.cell_contents
        )

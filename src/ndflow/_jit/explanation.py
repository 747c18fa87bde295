"""The report that `explain` gives."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ndflow._jit.dispatcher import Dispatcher, hold_compile_lock
from ndflow._jit.executable import CompileTarget, Executable
from ndflow._jit.traced import TOO_SMALL
from ndflow.core import scopes
from ndflow.frontend.arguments import Arguments, get_definition_site
from ndflow.frontend.fallback import FallbackReason
from ndflow.frontend.float_errors import raises_float_errors
from ndflow.frontend.tracing.trace import OnDevice
from ndflow.frontend.tracing.tracer import RAISES_ERRORS
from ndflow.transforms.conversion.libraries import is_convertible


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. Print it for the whole report.

    `compiled` says whether the call runs as machine code, and `kernels` counts its distinct kernels.
    """

    compiled: bool
    kernels: int
    text: str

    def __repr__(self) -> str:
        return self.text


def _get_source_lines(function: Any) -> dict[int, str]:
    try:
        if not is_convertible(getattr(found := inspect.unwrap(function), "__func__", found)):
            return {}
        lines, first = inspect.getsourcelines(function)
    except (OSError, TypeError):
        return {}
    return dict(enumerate(textwrap.dedent("".join(lines)).splitlines(), first))


def iterate_subgraph_plans(compiled: Dispatcher) -> Iterator[tuple[Any, tuple[str, int]]]:
    """The plans of the compiled parts of a function, each with the file and line that calls it."""
    for subgraph, lines in compiled._graph_break.iterate_subgraphs() if compiled._graph_break else ():
        site = get_definition_site(subgraph.__wrapped__)
        caller = site.code.co_filename, lines[0] if lines else site.line
        yield from [(entry.plan, caller) for entry in subgraph._cache.entries if entry.plan]
        yield from iterate_subgraph_plans(subgraph)


def _mark_lines(compiled: Dispatcher, marks: dict[int, str], callees: list[Dispatcher]) -> None:
    """Record how each line runs that belongs to a subgraph, or that stops the function from compiling."""
    for subgraph, lines in compiled._graph_break.iterate_subgraphs() if compiled._graph_break else ():
        latest = subgraph._cache.get_latest()
        if not lines:
            callees += [subgraph] if latest else []
        elif latest is None or latest.fallback_reason is None:
            marks |= dict.fromkeys(lines, "compiled" if latest else "not yet")
        else:
            _mark_lines(subgraph, marks, callees)
    latest = compiled._cache.get_latest()
    if latest and latest.fallback_reason and latest.fallback_reason.cause != TOO_SMALL:
        for position in latest.fallback_path[:1]:
            marks[position.positions.lineno or 0] = f"Python: {latest.fallback_reason.cause}"


def _format_source(compiled: Dispatcher, is_compiled: bool) -> list[str]:
    """The function's source, with how each line runs."""
    marks, callees = dict[int, str](), list[Dispatcher]()
    _mark_lines(compiled, marks, callees)
    rows = []
    for number, text in _get_source_lines(compiled.__wrapped__).items():
        is_code = not text.lstrip().startswith(("@", "def ", "#")) and text.strip()
        mark, _, cause = marks.get(number, "compiled" if is_compiled else "Python").partition(": ")
        rows.append(
            f"{number:5} {mark if is_code else '':>8} | {text}" + (f"    <- {cause}" if cause else "")
        )
    for callee in callees:
        rows += _format_source(callee, callee._cache.entries[0].fallback_reason is None)
    return rows


def _find_or_compile(compiled: Dispatcher, target: CompileTarget, arguments: Arguments) -> Executable | None:
    executable = next((entry for entry, _ in compiled._cache.find(arguments, target.is_device)), None)
    if executable is None and compiled._policy.suspension is None:
        if (latest := compiled._cache.get_latest(target.is_device)) is not None:
            compiled._policy.record_miss(latest, arguments, 0)
        executable, _ = compiled._compile(target, arguments, is_dry=True)
    if executable is not None and not executable.compile() and executable.is_traced:
        compiled._break_graph(executable)
    return executable


def explain_call(compiled: Dispatcher, arguments: Arguments) -> Explanation:
    name, is_on_device = compiled.__name__, compiled._is_for_device(arguments)
    with hold_compile_lock(), scopes.setting(scopes.interpreter, None):
        try:
            executable = None if is_on_device else _find_or_compile(compiled, compiled._host, arguments)
        except OnDevice:
            is_on_device = True
        if is_on_device:
            executable = _find_or_compile(
                compiled, compiled._devices, compiled._devices.convert_tensors(arguments)
            )
    reason = compiled._policy.suspension if executable is None else executable.fallback_reason
    if reason is None and raises_float_errors():
        reason = FallbackReason(*RAISES_ERRORS, get_definition_site(compiled.__wrapped__))
    history = [f"Recordings made: {compiled._cache.insertion_count}."]
    history += [f"Recorded again because {cause}." for cause in dict.fromkeys(compiled._policy.reasons)]
    if executable is not None and reason is None:
        rows = [f"{name} is compiled{' for devices' * is_on_device}.", *executable.explain(), *history]
        return Explanation(True, executable.plan.kernels, "\n".join(rows + _format_source(compiled, True)))
    if reason is None:
        return Explanation(False, 0, f"{name} runs on a device, and has no recording for this call.")
    extent = "" if compiled._graph_break is None else " as a whole"
    summary = "runs op by op on its device" if is_on_device else f"is not compiled{extent}"
    rows = [f"{name} {summary}: {reason}", *history, *_format_source(compiled, False)]
    return Explanation(
        False, sum(plan.kernels for plan, _ in iterate_subgraph_plans(compiled)), "\n".join(rows)
    )

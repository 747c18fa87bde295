"""`profile`: where the time of one call goes, by line of the user's source."""

from __future__ import annotations

import linecache
import os
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ndflow._jit.dispatcher import Dispatcher
from ndflow._jit.explanation import explain_call, iterate_subgraph_plans
from ndflow.core.errors import Site
from ndflow.frontend.arguments import Arguments, get_definition_site
from ndflow.transforms.ownership import owns_namespace

Line = tuple[str, int]
_MAX_LISTED = 30


@dataclass(frozen=True, repr=False)
class Profile:
    """What `profile` measured. Print it for a table, with the slowest line first.

    `lines` maps each `(file, line)` to seconds. Lines that were fused into one kernel count as one of them.
    """

    lines: dict[Line, float]
    #: What the call returned.
    result: Any

    def __repr__(self) -> str:
        total = sum(self.lines.values()) or 1.0
        rows = [f"{'ms':>10} {'share':>6}  line"]
        for (file, line), seconds in sorted(self.lines.items(), key=lambda item: -item[1])[:_MAX_LISTED]:
            source = linecache.getline(file, line).strip()
            rows.append(
                f"{1e3 * seconds:10.3f} {seconds / total:6.0%}  {os.path.basename(file)}:{line}  {source}"
            )
        return "\n".join(rows)


def _get_line(site: Site) -> Line:
    return site.code.co_filename, site.line


class _LineTimer:
    """Attributes the time that passes to the innermost line of the user's that is running."""

    def __init__(self, start: Line) -> None:
        self.seconds: dict[Line, float] = defaultdict(float)
        self._running, self._since = [start], time.perf_counter()

    def attribute_time(self) -> None:
        now = time.perf_counter()
        self.seconds[self._running[-1]] += now - self._since
        self._since = now

    def trace(self, frame: FrameType, event: str, _: Any) -> Any:
        is_generated = str(frame.f_globals.get("__name__")).startswith("namedtuple_")
        if event == "call" and (is_generated or not owns_namespace(frame.f_globals)):
            return None
        self.attribute_time()
        if event in ("line", "return") and len(self._running) > 1:
            self._running.pop()
        if event in ("line", "call"):
            self._running.append((frame.f_code.co_filename, frame.f_lineno))
        return self.trace


def profile_call(compiled: Dispatcher, arguments: Arguments) -> Profile:
    conformed = compiled._conform(*arguments)
    explain_call(compiled, conformed)  # so that compiling is not timed
    start = _get_line(get_definition_site(compiled.__wrapped__))
    # Each plan comes with the line whose time includes the plan's, which its own lines then take over.
    plans = [(entry.plan, start) for entry, _ in compiled._cache.find(conformed, is_on_device=False)]
    plans += iterate_subgraph_plans(compiled)
    timed = [(plan, caller) for plan, caller in plans if hasattr(plan, "parts")]
    tables = [(part, caller) for plan, caller in timed for part in plan.parts]
    for part, _ in tables:
        part.table.clock(True)
    timer, outer = _LineTimer(start), sys.gettrace()
    sys.settrace(timer.trace)
    try:
        result = arguments.apply(compiled)
    finally:
        sys.settrace(outer)
        timer.attribute_time()
        times = [memoryview(part.table.clock(False)).cast("q") for part, _ in tables]
    seconds = timer.seconds
    for (part, caller), nanoseconds in zip(tables, times, strict=True):
        for position, site in part.sites.items():
            moved = min(1e-9 * nanoseconds[position], seconds[caller])
            seconds[caller] -= moved
            seconds[_get_line(site)] += moved
    for plan, caller in timed:
        if plan.first_loop is not None:
            moved, seconds[caller] = seconds[caller], 0.0
            seconds[_get_line(plan.first_loop)] += moved
    return Profile({line: elapsed for line, elapsed in seconds.items() if elapsed > 0}, result)

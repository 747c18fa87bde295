"""The description of a plan that `explain` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ndflow.backends.cpu.schedule.tiling import TiledLoop, list_launches
from ndflow.compiler.kernel_ir import BlockBegin, Callback, Launch, LibraryCall, Step, ValueGuard
from ndflow.compiler.llvm.kernel import Kernel, LoopNest

_MAX_LISTED = 12
_UNLISTED_OPS = ("load", "store", "position")
#: Tracing this many operations takes seconds.
_MANY_OPERATIONS = 50_000


def _format_kernel(kernel: Kernel) -> str:
    if not isinstance(kernel, LoopNest):
        return "matmul, in register tiles"
    counts = Counter(
        f"{node.op} by {node.combine}" if node.combine else node.op
        for node in kernel.nodes
        if node.op not in _UNLISTED_OPS
    )
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items()) or "copy"


def _format_counts(title: str, counts: Counter[str]) -> list[str]:
    entries = [name if count == 1 else f"{name} x{count}" for name, count in counts.most_common(_MAX_LISTED)]
    return [f"{title}: {', '.join(entries) or 'none'}"]


def describe_plan(steps: Sequence[Step], instruction_count: int, arena_bytes: int, buffer_count: int) -> str:
    launches: dict[Kernel, list[Launch]] = {}
    tiled_loops = [step for step in steps if type(step) is TiledLoop]
    tiled = set(list_launches(tiled_loops))
    for launch in list_launches(steps):
        launches.setdefault(launch.kernel, []).append(launch)
    total = sum(map(len, launches.values()))
    lines = [
        f"kernels: {len(launches)} distinct, in {total} launches, fused from {instruction_count} operations"
    ]
    ranked = sorted(launches.items(), key=lambda item: -sum(launch.cost for launch in item[1]))
    for kernel, uses in ranked[:_MAX_LISTED]:
        threads = ", threaded" if any(launch.chunk or launch in tiled for launch in uses) else ""
        lines.append(f"  {len(uses)} x {_format_kernel(kernel)} ({uses[0].site}{threads})")
    if len(ranked) > _MAX_LISTED:
        lines.append(f"  and {len(ranked) - _MAX_LISTED} lighter ones")
    if tiled_loops:
        lines.append(
            f"pipelines: {len(tiled_loops)}, which run {len(tiled)} of the launches a block of rows at a time"
        )
    lines.append(f"buffers: {buffer_count} temporaries share {arena_bytes:,} bytes")
    lines += _format_counts(
        "NumPy's own loops", Counter(s.ufunc.__name__ for s in steps if type(s) is LibraryCall)
    )
    callbacks = Counter(f"{step.name} ({step.site})" for step in steps if type(step) is Callback)
    lines += _format_counts("host calls", callbacks)
    guards = Counter(str(step.failure.site) for step in steps if type(step) is ValueGuard and step.failure)
    lines += _format_counts("guards on data", guards)
    if loops := sum(type(step) is BlockBegin and step.repeats for step in steps):
        lines.append(f"compiled loops: {loops}")
    if guards:
        lines.append("advice: new data can fail a guard. Use where, ndflow.cond or ndflow.while_loop.")
    if callbacks.total() > 100:
        lines.append("advice: each host call returns to Python. Make fewer and larger ones.")
    if instruction_count > _MANY_OPERATIONS:
        lines.append(
            "advice: Python loops were unrolled into many tiny steps. Slices or ndflow.scan record faster."
        )
    return "\n".join(lines)

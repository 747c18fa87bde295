"""`NDFLOW_CHECK_JIT=1`: each compiled call is repeated in Python, where that repeats no effect.

The program's own call is made as usual. Then the earlier state is restored, Python runs with its output
muted, and the state that the program's call left is restored.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ndflow._jit.checking.comparison import assert_same_runs
from ndflow._jit.checking.runs import Execution, Run, ignore_warnings, observe_run, take_snapshot
from ndflow._jit.checking.snapshots import Snapshot, is_same_data
from ndflow._jit.disabling import bypass_fast_path, disable_jit, is_disabled
from ndflow.core import scopes
from ndflow.frontend.arguments import Arguments
from ndflow.frontend.tracing.trace import NOT_RUN
from ndflow.runtime._native import Compiled

_enabled = ContextVar("ndflow check_jit", default=os.environ.get("NDFLOW_CHECK_JIT", "") not in ("", "0"))
# C then leaves each call to the dispatcher's Python.
Compiled._count_disabling(_enabled.get())

is_enabled = _enabled.get

#: How many calls have been compared, by the undecorated function's module and name.
check_counts: collections.Counter[str] = collections.Counter()


@contextlib.contextmanager
def set_checking(is_on: bool) -> Iterator[None]:
    """A block in which calls are checked or not, and in which C runs none by itself."""
    with bypass_fast_path(), scopes.setting(_enabled, is_on):
        yield


def run_python(dispatcher: Any, arguments: Arguments, before: Snapshot) -> Run:
    with disable_jit(), ignore_warnings():
        return observe_run(lambda: dispatcher._dispatch(arguments, []), before)


def _is_unchanged(run: Run) -> bool:
    """Whether the state after `run` is as it was before."""
    before, after = run.before, run.after
    for key, state in before.states.items():
        final = after.states[key]
        if [id(x) for _, x in state.children] != [id(x) for _, x in final.children] and state.restorers:
            return False
        if not is_same_data(state.data, final.data):
            return False
    return all(after.variables.get(path) is value for path, value in before.variables.items())


def _compare_with_python(dispatcher: Any, arguments: Arguments, run: Run, is_shared: bool) -> None:
    """If `is_shared`, other threads may read the state, so nothing writes to it."""
    restore = (lambda: None) if is_shared else run.before.restore
    runs, rerun = [run], functools.partial(run_python, dispatcher, arguments, run.before)
    if run.executions[dispatcher] is Execution.TRACED:
        restore()
        with ignore_warnings():
            compiled = observe_run(
                lambda: dispatcher._run_cached(dispatcher._host, arguments, []), run.before
            )
        if compiled.executions.get(dispatcher) is Execution.COMPILED and compiled.result is not NOT_RUN:
            runs.insert(0, compiled)
    restore()
    expected = rerun()
    if is_shared and not all(map(_is_unchanged, [*runs, expected])):
        return
    function = dispatcher.__wrapped__
    check_counts[f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"] += 1
    for actual in runs:
        assert_same_runs(
            dispatcher.__name__, actual, expected, dispatcher._gives_numpy, None if is_shared else rerun
        )


def check_call(dispatcher: Any, arguments: Arguments) -> Any:
    """Make the call, and raise `AssertionError` if it ran compiled and Python does otherwise."""
    call = functools.partial(dispatcher._dispatch, arguments, [])
    if is_disabled() or scopes.interpreter.get() is not None or scopes.device.get() is not None:
        return call()
    # A fallback is not repeated. The parts that it compiles have dispatchers of their own.
    if any(entry.fallback_reason for entry, _ in dispatcher._cache.find(arguments, is_on_device=False)):
        return call()
    before = take_snapshot(dispatcher.__wrapped__, arguments, stops_at_effects=True)
    if before.reaches_effects:
        return call()
    run = observe_run(call, before, is_muted=False)
    is_shared = threading.active_count() > 1
    is_compiled = run.executions.get(dispatcher) in (Execution.COMPILED, Execution.TRACED)
    if is_compiled and not isinstance(run.error, Warning) and not (is_shared and not _is_unchanged(run)):
        try:
            with set_checking(False):
                _compare_with_python(dispatcher, arguments, run, is_shared)
        finally:
            if not is_shared:
                run.after.restore()
    if run.error is not None:
        raise run.error
    return run.result

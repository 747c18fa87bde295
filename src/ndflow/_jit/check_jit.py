"""`check_jit`: compare one call, compiled and in Python."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from ndflow._jit.checking.automatic import run_python, set_checking
from ndflow._jit.checking.comparison import assert_same_runs
from ndflow._jit.checking.copying import copy_arguments
from ndflow._jit.checking.runs import Execution, Run, ignore_warnings, observe_run, take_snapshot
from ndflow._jit.disabling import enable_jit
from ndflow._jit.function import CompiledFunction, jit
from ndflow.core.errors import CompileError, CompileWarning, check_callable
from ndflow.frontend.arguments import Arguments

#: The parts of a function with graph breaks are found and traced over several calls.
_MAX_COMPILED_RUNS = 5


def list_compiled_runs(compiled: CompiledFunction, arguments: Arguments) -> list[Run]:
    """Repeat the call until no part of it is traced. The last run comes first."""
    runs: list[Run] = []
    copies = copy_arguments(compiled.__wrapped__, arguments)
    while len(runs) < _MAX_COMPILED_RUNS:
        before = take_snapshot(compiled.__wrapped__, copies)
        try:
            with ignore_warnings() if runs else contextlib.nullcontext():
                run = observe_run(functools.partial(compiled._dispatch, copies, []), before)
        finally:
            before.restore()
        if isinstance(run.error, (CompileError, CompileWarning)):
            raise run.error
        runs.insert(0, run)
        if Execution.TRACED not in run.executions.values():
            break
        # A guard may test the identity of an argument, so the same copies serve where they can be restored.
        if before.reaches_effects or run.executions.get(compiled) is not Execution.TRACED:
            copies = copy_arguments(compiled.__wrapped__, arguments)
    return runs


def check_jit(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Run `f(*args, **kwargs)` compiled and in plain Python, and raise `AssertionError` if the two differ.

    The error names the first difference in the exception, the result, the arguments, the states of random
    generators, global variables or the printed text. Floats may differ in their last bits. `f` may be plain
    or compiled, and runs several times, on copies of the arguments. Its output is not shown, and global
    variables and random states are restored. Effects outside the process, such as writing a file, repeat.
    """
    check_callable(f, "check_jit")
    if isinstance(f, MethodType):
        return check_jit(f.__func__, f.__self__, *args, **kwargs)
    if isinstance(f, functools.partial) and isinstance(f.func, CompiledFunction):  # as a compiled method is
        return check_jit(f.func, *f.args, *args, **f.keywords | kwargs)
    compiled = f if isinstance(f, CompiledFunction) else jit(f)
    arguments = compiled._conform(*Arguments.pack(args, kwargs))
    with set_checking(False), enable_jit():
        runs = list_compiled_runs(compiled, arguments)
        copies = copy_arguments(compiled.__wrapped__, arguments)
        before = take_snapshot(compiled.__wrapped__, copies)
        rerun = functools.partial(run_python, compiled, copies, before)
        try:
            expected = rerun()
            for actual in runs:
                assert_same_runs(compiled.__name__, actual, expected, compiled._gives_numpy, rerun)
        finally:
            before.restore()

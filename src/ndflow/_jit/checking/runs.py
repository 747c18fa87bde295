"""One run of a call, with all that it did: its result or exception, its output and the state that it left."""

from __future__ import annotations

import contextlib
import enum
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ndflow._jit.checking.snapshots import Children, Snapshot, list_global_generators
from ndflow.core import scopes
from ndflow.frontend.arguments import Arguments, name_arguments


class Execution(enum.Enum):
    """How a dispatcher made a call."""

    COMPILED = enum.auto()
    #: The tracer made it, and the next such call is compiled.
    TRACED = enum.auto()
    PYTHON = enum.auto()


#: While a run is observed: how each dispatcher made its latest call.
executions: ContextVar[dict[Any, Execution] | None] = ContextVar("ndflow executions", default=None)


def record_execution(dispatcher: Any, execution: Execution) -> None:
    # The recursive calls that a function makes from Python do not make it compiled.
    if (log := executions.get()) is not None and log.get(dispatcher) is not Execution.PYTHON:
        log[dispatcher] = execution


@dataclass
class Run:
    before: Snapshot
    after: Snapshot
    result: Any
    error: Exception | None
    #: The text written to `stdout` and `stderr`, by those names.
    output: dict[str, str]
    executions: dict[Any, Execution]


#: While a run is observed: the text written to each stream, and whether it goes no further.
_recording: ContextVar[tuple[dict[str, list[str]], bool] | None] = ContextVar("ndflow output", default=None)


class _StreamProxy:
    """Replaces `sys.stdout` or `sys.stderr` while any thread observes a run."""

    def __init__(self, name: str, stream: Any) -> None:
        self._name, self._stream, self._user_count = name, stream, 0

    def write(self, text: str) -> Any:
        if (recording := _recording.get()) is not None:
            parts, is_muted = recording
            # Filters show a warning only once, and a log record may hold the time.
            if sys._getframe(1).f_globals.get("__name__") not in ("warnings", "_py_warnings", "logging"):
                parts[self._name].append(text)
            if is_muted:
                return len(text)
        return self._stream.write(text)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


#: The latest proxy for each name. It is reused, since a guard may test the identity of `sys.stdout`.
_proxies: dict[str, _StreamProxy] = {}
_proxy_lock = threading.Lock()


@contextlib.contextmanager
def _install_proxy(name: str) -> Iterator[None]:
    with _proxy_lock:
        stream, proxy = getattr(sys, name), _proxies.get(name)
        if proxy is None or (stream is not proxy and stream is not proxy._stream):
            proxy = _proxies[name] = _StreamProxy(name, stream)
        proxy._user_count += 1
        setattr(sys, name, None if stream is None else proxy)
    try:
        yield
    finally:
        with _proxy_lock:
            proxy._user_count -= 1
            if not proxy._user_count and getattr(sys, name) is proxy:
                setattr(sys, name, proxy._stream)


class _ThreadPattern:
    """The message pattern of a warning filter that applies to the thread that creates it."""

    def __init__(self, pattern: Any) -> None:
        self._pattern, self._thread = pattern, threading.get_ident()

    def match(self, text: str) -> bool:
        return threading.get_ident() == self._thread and bool(not self._pattern or self._pattern.match(text))


@contextlib.contextmanager
def ignore_warnings() -> Iterator[None]:
    """Ignores the warnings that are not errors. `catch_warnings` would have earlier ones shown again."""
    filters: Any = warnings.filters
    added = [
        (action if action == "error" else "ignore", _ThreadPattern(pattern), *rest)
        for action, pattern, *rest in [*filters, ("ignore", None, Warning, None, 0)]
    ]
    filters[:0] = added
    try:
        yield
    finally:
        filters[:] = [entry for entry in filters if entry not in added]


def take_snapshot(function: Any, arguments: Arguments, stops_at_effects: bool = False) -> Snapshot:
    """The state before a call of the undecorated `function`."""
    names = name_arguments(function, len(arguments.values), arguments.names)
    roots: Children = list(zip(names, arguments.values, strict=True))
    roots += [*list_global_generators(), (getattr(function, "__name__", "f"), function)]
    return Snapshot(roots, stops_at_effects=stops_at_effects)


def observe_run(call: Callable[[], Any], before: Snapshot, is_muted: bool = True) -> Run:
    """Make `call`, starting from the state that `before` has saved."""
    result, error, log = None, None, dict[Any, Execution]()
    parts: dict[str, list[str]] = {"stdout": [], "stderr": []}
    with (
        scopes.setting(executions, log),
        scopes.setting(_recording, (parts, is_muted)),
        _install_proxy("stdout"),
        _install_proxy("stderr"),
    ):
        try:
            result = call()
        except Exception as raised:
            error = raised
    output = {name: "".join(texts) for name, texts in parts.items()}
    return Run(before, Snapshot([("result", result), *before.roots], before), result, error, output, log)

"""How many threads compiled code may use."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Iterator
from typing import Any

from ndflow._version import __version__
from ndflow.core.import_hooks import after_import
from ndflow.runtime import _native


def set_num_threads(n: int) -> None:
    """Let compiled code use up to `n` threads. BLAS keeps its own setting."""
    if operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    _native.set_threads(min(operator.index(n), 2**30))


def get_num_threads() -> int:
    """The number of threads that compiled code may use."""
    return _native.get_threads()


def _positive(text: str) -> int | None:
    return int(text) or None if text.strip().isdecimal() else None


def _words(*path: str) -> list[str]:
    with contextlib.suppress(OSError), open(os.path.join(*path), errors="replace") as file:
        return file.read().split()
    return []


def cpu_quotas(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> Iterator[int]:
    """The cores' worth of time that each of Linux's control groups around the process allows, rounded up."""
    for line in _words(membership):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A version 1 mount may name its controllers in another order than `membership`. Each has a symlink.
        is_mounted = not controllers or os.path.isdir(os.path.join(mount, controllers))
        hierarchy = controllers if is_mounted else "cpu"
        # A container is often told the group's path on its host, and sees that group at the top.
        names = group.strip("/").split("/")
        for depth in range(len(names) + 1):
            directory = os.path.join(mount, hierarchy, *names[:depth])
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match [_positive(word) for name in files for word in _words(directory, name)]:
                case [int(quota), int(period)]:
                    yield -(-quota // period)


def _starting_count() -> int:
    given = os.environ.get("NDFLOW_NUM_THREADS", "").strip()
    if count := _positive(given):
        return count
    if given:
        warnings.warn(f"NDFLOW_NUM_THREADS={given!r} is no positive integer, and is ignored", stacklevel=2)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # OpenMP takes a list, with a number for each level of nesting.
    outermost = _positive(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])
    return min(cores, outermost or cores, *cpu_quotas())


def _register_with(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before its release 3.2
        return

    class Controller(threadpoolctl.LibController):
        user_api = internal_api = "ndflow"
        filename_prefixes = (os.path.basename(_native.__file__).lower(),)
        check_symbols = ("ndflow_threads",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _native.set_threads(min(num_threads, 2**30))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


set_num_threads(_starting_count())
# ndflow does not import it, since it alters the environment as it loads.
after_import("threadpoolctl", _register_with)

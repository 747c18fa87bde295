"""NumPy code inside JAX, and JAX's devices as ndflow's.

Importing this does not import JAX: the first call that needs it does. To read the package, start at
`execution` (the back end), then `staging` (a function as a program) and `routines` (a program in JAX).
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from ndflow.core import devices
from ndflow.core.errors import MissingExtra, check_callable, import_extra

__all__ = ["wrap"]


@functools.cache
def _backend() -> Any:
    import_extra("jax", "JAX")
    return importlib.import_module("ndflow.jax.backend")


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy code as a function of JAX's arrays, built from XLA's own operations.

    It works under `jax.jit`, `jax.grad`, `jax.jvp` and `jax.vmap`, with ndflow's derivative rules. The
    function may write to its arguments; the caller's arrays stay as they were.
    """
    check_callable(f, "wrap")
    return _backend().wrap(f)


def _listed_devices(physical: bool) -> list[devices.Device]:
    try:
        return _backend().accelerators(physical)
    except MissingExtra:
        return []


def _find_device(wanted: Any) -> devices.Device | None:
    is_ours = "/device:XLA_" in wanted if isinstance(wanted, str) else sys.modules.get("jax") is not None
    return _backend().find_device(wanted) if is_ours else None


devices.last_providers.append(_listed_devices)
devices.finders.append(_find_device)

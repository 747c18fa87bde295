"""Programs of the suite, rewritten for JAX and for Numba in each one's own idiom.

A rewrite takes its original's arguments and returns its `Program.outcome`. For JAX the arrays are device
arrays, nothing is written in place, and results arrive asynchronously. Numba's rewrites write in place,
and say `prange` wherever trips are independent. `benchmarks.numba_peer` turns its threads on and off.
"""

import importlib
from collections.abc import Callable
from pathlib import Path

from benchmarks.programs import PROGRAMS, Program


def load(peer: str) -> dict[str, Callable]:
    """The rewrites for "jax" or "numba", by program name. Loading JAX's turns on its 64-bit types."""
    if peer not in ("jax", "numba"):
        raise ValueError(f"there are rewrites for 'jax' and 'numba', not for {peer!r}")
    if peer == "jax":
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    rewrites = {}
    for program in PROGRAMS:
        module = importlib.import_module(f"{__name__}.{peer}_{program.group}")
        if hasattr(module, program.name):
            rewrites[program.name] = getattr(module, program.name)
    return rewrites


def is_rewritten(program: Program) -> bool:
    """Whether a program has rewrites. This imports neither peer."""
    source = Path(__file__).with_name(f"numba_{program.group}.py")
    return program in PROGRAMS and f"\ndef {program.name}(" in source.read_text()

"""The state of random generators, for calls that are undone and iterations that are replayed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def rewinder(generator: Any) -> Callable[[], Any]:
    """A function that puts a generator or a random module, NumPy's or Python's, back to its present state."""
    if hasattr(generator, "get_state"):
        return functools.partial(generator.set_state, generator.get_state(legacy=False))
    if hasattr(generator, "bit_generator"):
        return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return functools.partial(generator.setstate, generator.getstate())

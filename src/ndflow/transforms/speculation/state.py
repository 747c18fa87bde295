"""The state of one speculative call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.collector import find_newer_ids
from ndflow.core.dispatch import active_interpreters
from ndflow.core.errors import user_site
from ndflow.transforms.speculation.reachability import find_reachable


class SpeculationAborted(BaseException):
    """Unwinds a speculative call. It is no `Exception`, so that library code does not handle it."""


class Speculation:
    """With `discards_effects` the call stands for zero rows, so effects are skipped and it continues."""

    def __init__(self, list_roots: Callable[[], list[Any]], discards_effects: bool) -> None:
        self._list_roots, self._discards_effects = list_roots, discards_effects
        #: Why the call is aborted. It stays set, since a bare `except` catches `SpeculationAborted` too.
        self.abort_reason: str | None = None
        #: Whether a batched operation has raised an exception, which some rows may not raise.
        self.has_row_error = False
        self._allocation_marker: list[None] = []
        self._new_ids: set[int] = set()

    @functools.cached_property
    def _existing_objects(self) -> dict[int, Any]:
        # No older object has been changed, so none refers to a newer one and the search can be lazy.
        return find_reachable(self._list_roots())

    def _is_certainly_new(self, value: Any) -> bool:
        """It avoids the search, which visits all reachable data. An older object's dict is made on demand."""
        if type(value) is dict or issubclass(type(value), np.ndarray):
            return False
        if id(value) not in self._new_ids:
            self._new_ids |= find_newer_ids(self._allocation_marker)
        return id(value) in self._new_ids

    def is_existing(self, value: Any) -> bool:
        """Whether `value` is older than the call, or is a view of an array that is."""
        if issubclass(type(value), (type, ModuleType)):
            return True
        if self._is_certainly_new(value):
            return False
        if id(value) in self._existing_objects:
            return True
        return issubclass(type(value), np.ndarray) and value.base is not None and self.is_existing(value.base)

    def abort(self, action: str) -> None:
        """Abort the call, unless effects are discarded. `action` completes "the body ..."."""
        if not self._discards_effects:
            self.abort_reason = self.abort_reason or f"{action} (at {user_site()})"
            raise SpeculationAborted


def get_speculation() -> Speculation | None:
    """The innermost speculative call. Code that runs below its interpreter has real data, and is outside."""
    for interpreter in active_interpreters():
        if (speculation := getattr(interpreter, "speculation", None)) is not None:
            return speculation
    return None


def can_run_with_data() -> bool:
    """Whether an aborted body could get real data. In a graph for JAX or TensorFlow there is none."""
    return all(build() is None for build in scopes.graph_builders) and all(
        getattr(interpreter, "has_data", True) or getattr(interpreter, "speculation", None) is not None
        for interpreter in active_interpreters()
    )

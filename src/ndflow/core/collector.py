"""Pauses Python's cyclic garbage collector, and asks it which objects are new."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """A long program is millions of live objects, which each collection would traverse."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def find_newer_ids(marker: list[None]) -> set[int]:
    """The identities of `marker` and of the tracked objects made after it. Empty after a collection."""
    young_ids = map(id, gc.get_objects(generation=0))
    return set(itertools.dropwhile(id(marker).__ne__, young_ids))

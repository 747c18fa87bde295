"""How a parallel loop is divided into chunks, each of which runs on one thread."""

from __future__ import annotations

import math

_NANOSECONDS_PER_CHUNK = 2500
_MAX_CHUNKS = 64


def choose_chunk_size(extent: int, nanoseconds: float, multiple: int = 1) -> int:
    """Return the iterations per chunk, or 0 to run serially. It never depends on the thread count."""
    if nanoseconds < 2 * _NANOSECONDS_PER_CHUNK:
        return 0
    chunks = min(_MAX_CHUNKS, 2 << int(math.log2(nanoseconds / (2 * _NANOSECONDS_PER_CHUNK)) / 2))
    size = math.ceil(extent / chunks / multiple) * multiple
    return size if size < extent else 0

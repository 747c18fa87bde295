"""Counts of the bytes that a call allocates."""

import gc
import tracemalloc


def peak_bytes(function):
    """The most memory that a call holds at once, beyond what was held before it."""
    gc.collect()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

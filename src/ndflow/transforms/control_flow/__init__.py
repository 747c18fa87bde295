"""`cond`, `while_loop` and `scan`, with their derivative and batching rules."""

import functools

from ndflow._moved import found_in

# Pickles of release 0.1.0 name these functions as this module's.
__getattr__ = functools.partial(found_in, f"{__name__}.functional")

"""From a Python function to a program: `ast` interprets its source, and `tracing` records one call."""

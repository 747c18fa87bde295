"""Converts Python's own loops and branches to a graph's.

`frontend.ast` captures the source. Its structured program has addresses, jumps and sizes that change at run
time, and a graph has none of those. This package converts it to ordinary primitives, with `when` and `loop`
for its control flow, so derivatives, batching and `functionalize` need to know nothing of it.

Reading order:

- `calls`: when the source is captured;
- `interpreter` and `list_stacking`: how it is captured;
- `capture`: the passes of `ndflow.ir.passes` that run on it, in order;
- `predication`, `vectorized_loops`, `operations` and `padding`: its statements as primitives.
"""

"""Inside a transform the user's functions run as converted copies, and nothing of the user's is altered.

A copy shares its globals and cells with the original. Its control flow is Python's own, while its calls,
loads, stores and operators go through the `Conversion` of this thread. Reading order:

- `entry`: how a transform calls the user's function, and `scope`: which conversion is in force;
- `rewriting` and `assembly`: from a code object to its converted copy;
- `operators` and `callees`: what the copy's operations and calls do;
- `libraries`, `built_ins` and `numbers`: what stands for NumPy, the built-ins, `math` and floats;
- `opaque`: calls of everything else.
"""

"""Reverse mode on a structured program: gradients through its loops, branches, lists and writes.

The forward pass is the primal program, with a few statements added. The backward pass is new code, which
follows the same control flow in the opposite direction. Reading order:

- `normalization`: the form of control flow that the other modules assume;
- `analysis`: the basic blocks, and which values and storages are active;
- `backward_pass`: how the backward pass retraces jumps and iterations;
- `saved_values`: how it gets the values of the forward pass, by recomputation or from the tape;
- `adjoints`: where gradients are accumulated;
- `rules`: the backward step of each op, which for most is its primitive's `pullback`;
- `checkpoints`: how the tape of a long loop is kept within a memory budget.
"""

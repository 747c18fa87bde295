"""What a kernel computes: the contract between the planner and the code generator.

A description holds structure only. Extents, offsets, strides and scalars arrive at run time, so one
kernel serves every step of a loop. Each becomes a C function of the same type:

    int64_t kernel(char **slots, const int64_t *words, int64_t begin, int64_t end, int64_t chunk);

It does the part `begin <= i < end` of its outermost loop, and returns 0, or one more than the number
of the node that failed. An address is `slots[slot] + offset`. Offsets and strides are in bytes, and
no address need be aligned.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

Stepping = Literal["uniform", "zero", "unit", "strided"]


class Operand(NamedTuple):
    """Memory that a loop nest walks.

    `stepping` is how it moves in the innermost loop: by one element, by any stride, or not at all.
    A uniform operand moves in no loop, and nothing in the kernel writes it unless the rank is 0.
    """

    dtype: str
    stepping: Stepping


class Node(NamedTuple):
    """One step of the loop body, whose `inputs` are the numbers of earlier nodes.

    | op | inputs | meaning |
    |---|---|---|
    | `load` | | the operand's element |
    | `position` | | the operand's offset plus its strides times the loop indices, as an int64 |
    | `gather` | bytes | the element that lies `bytes` (an int64) past the operand's |
    | `store` | value | writes the operand's element |
    | `scatter` | value, bytes | writes `bytes` past the operand's element; the last iteration wins |
    | `accumulate` | value | combines the value into the operand's element by the ufunc `combine` |
    | `reduce` | value | the same, but the element starts from the ufunc's identity and is never read |
    | `check` | index, extent | the int64 index with negatives wrapped; fails when it is out of range |
    | `cast` | value | NumPy's `astype` |
    | `where` | mask, yes, no | selection |
    | `real`, `imag`, `complex` | value; value; re, im | the parts of a complex number, and back |
    | `zero_safe_multiply` | x, y | the product, but 0 wherever a factor is 0 |
    | `scipy.` and a name | its inputs | that function of `scipy.special` |
    | a ufunc's name | its inputs | NumPy's loop for exactly those dtypes |

    `dtype` is the name of the result's dtype, or of the value that is written. Integer `power` fails
    on a negative exponent. A node that fails stops the kernel before any later node takes effect.
    """

    op: str
    dtype: str
    inputs: tuple[int, ...] = ()
    operand: int = -1
    combine: str = ""


class LoopNest(NamedTuple):
    """`rank` nested loops around a list of nodes.

    `words` holds the extents, outermost first and none of them 0, and then for each operand its slot,
    its offset and, unless it is uniform, its stride in each loop. The operand of an `accumulate` or a
    `reduce` is never uniform, and has one more word: a stride that is multiplied by `chunk`, which
    gives each chunk of a split loop a partial result of its own.

    An `accumulate` or `reduce` whose operand has stepping "zero" stays in registers for the `held`
    innermost loops, in which the operand does not move, and touches memory after them. `reduce` occurs
    only in that form. Any other `accumulate` updates memory in each iteration.

    Iterations of the innermost loop run side by side in vector lanes, unless `serial` is set: then each
    sees the writes of those before it. A nest of rank 0 runs its body once.

    With a `band`, every `accumulate` moves in the innermost loop and not in the one around it. That
    loop then runs inside each vector, `band` iterations at a time, and memory is updated once for them.

    `plain_sums` asks for no more precision than the dtype's own. `row_lanes`, unless it is 0, is a power
    of two that the innermost extent does not exceed.

    Each pair in `carried` names a load of a serial nest, and a node that is stored. After the first
    iteration of the innermost loop, the load's element is what that node was in the iteration before.
    """

    rank: int
    operands: tuple[Operand, ...]
    nodes: tuple[Node, ...]
    held: int = 1
    serial: bool = False
    band: int = 0
    plain_sums: bool = False
    row_lanes: int = 0
    carried: tuple[tuple[int, int], ...] = ()


class Product(NamedTuple):
    """A stack of matrix products `c = a @ b` in float32 or float64, tiled in registers.

    The rows of `b` and `c` are contiguous. `words` holds `m, n, k`, none of them 0, and then

        a: slot, offset, stack stride, row stride, column stride
        b: slot, offset, stack stride, row stride
        c: slot, offset, stack stride, row stride

    The outermost loop counts blocks of `rows` rows of `c`: `ceil(m / rows)` for each matrix of the
    stack, in order. A tile is `rows` high and `vectors` machine vectors wide.
    """

    dtype: str
    rows: int
    vectors: int


class Module(NamedTuple):
    """The text of a structured program, which LLVM optimises first. `runtime/frames.c` calls it."""

    text: str


Kernel = LoopNest | Product

"""The cost model: estimates of the work in a ufunc, an op and a program, for choosing how to compile it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndflow.ir.ops import ARITHMETIC, ARRAY_OPS
from ndflow.ir.structured import Loop, Op, Statement, StructuredProgram, View, get_bodies

#: The elements, elements of a costly ufunc, and multiplications from which an outlined region is faster.
_MIN_HEAVY_ELEMENTS, _MIN_HEAVY_COSTLY, _MIN_HEAVY_PRODUCTS = 8192, 2048, 1024
_MAX_UNROLLED, _MAX_UNROLLED_HEAVY = 1500, 6000
_COSTLY_UFUNCS = frozenset(
    """exp exp2 expm1 expit sinh cosh tanh erf log log2 log10 log1p logaddexp power float_power sin cos tan
    arctan arctan2 floor_divide remainder fmod hypot""".split()  # noqa: SIM905
)


def estimate_ufunc_cost(name: str) -> int:
    """About how many instructions an element takes. The name of a SciPy function starts with "scipy."."""
    return 40 if name.startswith("scipy.") else 20 if name in _COSTLY_UFUNCS else 1


def estimate_unrolled_size(body: Sequence[Statement]) -> float:
    """About how many operations a trace of one run would hold. Infinite if that is not known."""
    total = 0.0
    for statement in body:
        if type(statement) is Op:
            is_counted = statement.name not in ARITHMETIC or (
                statement.name == "apply" and statement.results[0].dtype != "bool"
            )
            total += (
                math.inf
                if statement.name == "call"
                else (statement.name not in ("get", "pack", "unpack", "fail")) * is_counted
            )
        elif type(statement) is Loop:
            total += (
                math.inf
                if statement.iterations is None
                else sum(statement.iterations) / 2 * (1 + estimate_unrolled_size(statement.body))
            )
        else:
            total += max(map(estimate_unrolled_size, get_bodies(statement)), default=0)
    return total


def is_heavy(op: Op) -> bool:
    """Whether it is array work of a fixed shape that threads, tiles or vector functions would speed up."""
    arrays = [term for term in (*op.operands, *op.results) if type(term) is View]
    if op.name not in ARRAY_OPS or op.name == "accumulate":
        return False
    if not all(view.is_static for view in arrays) or 0 in (sizes := [math.prod(x.shape) for x in arrays]):
        return False
    if op.name == "matmul" and 1 not in op.results[0].shape[-2:]:
        return bool(sizes[-1] * op.operands[0].shape[-1] >= _MIN_HEAVY_PRODUCTS)
    if op.name == "pointwise" and estimate_ufunc_cost(op.primitive.ufunc.__name__) > 1:
        return bool(sizes[-1] >= _MIN_HEAVY_COSTLY)
    # Indexing visits only what it selects, and a bare fill or copy is as fast inline.
    walked = sizes[1:] if op.name in ("gather", "scatter") else sizes
    is_large = op.name not in ("fill", "iota", "constant") and max(walked, default=0) >= _MIN_HEAVY_ELEMENTS
    return is_large or (op.name == "evaluate" and max(sizes) >= _MIN_HEAVY_COSTLY)


def exceeds_unroll_limit(program: StructuredProgram, growth: int = 1) -> bool:
    """Whether one run has too many operations to be unrolled. Large arrays gain more from that."""
    limit = _MAX_UNROLLED_HEAVY if has_heavy_work(program) else _MAX_UNROLLED
    return growth * estimate_unrolled_size(program.body) > limit


def has_heavy_work(program: StructuredProgram) -> bool:
    return any(type(statement) is Op and is_heavy(statement) for statement in program.statements())


def repeats_heavy_work(program: StructuredProgram) -> bool:
    """Whether its loops have heavy work. With no loop, whether it has any."""
    loops = [statement for statement in program.statements() if type(statement) is Loop]
    return has_heavy_work(StructuredProgram(body=list(loops)) if loops else program)


def has_array_work(program: StructuredProgram) -> bool:
    names = ARRAY_OPS - {"fill", "constant", "cast", "accumulate"}
    return any(
        type(statement) is Op and (statement.name in names or statement.params.get("may_deoptimize"))
        for statement in program.statements()
    )

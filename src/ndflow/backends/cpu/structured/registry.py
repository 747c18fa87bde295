"""The CPU lowering of each structured op, by the op's name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ndflow.backends.cpu.structured.function import StructuredFunction
from ndflow.compiler.llvm.ir import Element
from ndflow.ir.structured import Op

#: It emits the op, and returns its scalar results, or None if it has bound the results itself.
type OpLowering = Callable[[StructuredFunction, Op], Sequence[Element] | None]

_LOWERINGS: dict[str, OpLowering] = {}


def register_lowering[F: OpLowering](*names: str) -> Callable[[F], F]:
    def register(lowering: F) -> F:
        _LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def lower_op(f: StructuredFunction, op: Op) -> None:
    if op.name not in _LOWERINGS:
        raise NotImplementedError(f"the op {op.name!r} at {op.site} has no CPU lowering")
    if results := _LOWERINGS[op.name](f, op):
        f.scalars.update(zip(op.results, results, strict=True))

"""Reductions held in registers: one partial result a lane, folded together after the loops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndflow.compiler.llvm.casts import FLOATS, HALVES, PARTS, cast, register_dtype
from ndflow.compiler.llvm.elements import apply
from ndflow.compiler.llvm.floats import isfinite, two_sum
from ndflow.compiler.llvm.ir import BITS, SIGNED, Element, Function, Value, select

#: A lane adds this many terms of a careful sum in their own dtype. NumPy's pairwise sum adds twice as many.
PLAIN_TERMS = 8


class Accumulator:
    """The state of one reduction is a list of vectors, which the loops carry."""

    def __init__(self, combine: str, dtype: str) -> None:
        self.combine = combine
        self.dtype = dtype
        self.registers = self.parts = 2 if dtype in PARTS else 1
        # Side by side, factors that would have cancelled can overflow in one lane and vanish in another.
        self.needs_order = (dtype in FLOATS or dtype in PARTS) and combine == "multiply"
        self.working = "float32" if dtype in HALVES else dtype

    def start(self, function: Function, lanes: int) -> list[Value]:
        first = function.constant(register_dtype(self.working), self._identity(), lanes)
        return [first] + [first.like(0)] * (self.parts - 1)

    def update(self, state: Sequence[Value], element: Element, mask: Value | None) -> list[Value]:
        if mask is not None:
            element = tuple(select(mask, part, self._identity()) for part in element)
        element, recent = cast(element, self.dtype, self.working), tuple(state[: self.parts])
        return [*self._combine(element, recent, self.working), *state[self.parts :]]

    def settle(self, state: Sequence[Value]) -> list[Value]:
        """The state after a run of at most `PLAIN_TERMS` updates."""
        return list(state)

    def by_lane(self, state: Sequence[Value]) -> Element:
        return cast(tuple(state), self.working, self.dtype)

    def finish(self, state: Sequence[Value], earlier: Element | None) -> Element:
        """The scalar result, combined with the one that was in memory if there is one."""
        return self._folded(tuple(state), self.working, earlier)

    def _folded(self, total: Element, dtype: str, earlier: Element | None) -> Element:
        while (lanes := total[0].lanes) > 1:
            low = tuple(part.shuffle(range(lanes // 2)) for part in total)
            high = tuple(part.shuffle(range(lanes // 2, lanes)) for part in total)
            total = self._combine(low, high, dtype)
        if earlier is not None:
            total = self._combine(cast(earlier, self.dtype, dtype), total, dtype)
        return cast(total, dtype, self.dtype)

    def _combine(self, x: Element, y: Element, dtype: str) -> Element:
        return apply(self.combine, (x, y), (dtype, dtype), dtype)

    def _identity(self) -> float:
        if self.combine == "multiply":
            return 1
        if self.combine in ("logical_and", "bitwise_and"):
            return -1
        if self.combine not in ("maximum", "minimum", "fmax", "fmin"):
            return 0
        wants_largest = self.combine in ("maximum", "fmax")
        if self.dtype in FLOATS:
            return math.nan if self.combine in ("fmax", "fmin") else -math.inf if wants_largest else math.inf
        lowest = -(1 << (BITS[self.dtype] - 1)) if self.dtype in SIGNED else 0
        return lowest if wants_largest else lowest + (1 << BITS[self.dtype]) - 1


class CarefulSum(Accumulator):
    """A long sum of floats. Its latest terms go on to totals in float64.

    If the terms are float64 too, each total keeps its rounding errors beside it.
    """

    def __init__(self, dtype: str) -> None:
        super().__init__("add", dtype)
        self.wide = "complex128" if dtype in PARTS else "float64"
        self.compensated = dtype == self.wide
        self.registers = self.parts * (2 + self.compensated)

    def start(self, function: Function, lanes: int) -> list[Value]:
        totals = [function.constant("float64", 0, lanes)] * (self.registers - self.parts)
        return super().start(function, lanes) + totals

    def settle(self, state: Sequence[Value]) -> list[Value]:
        parts = self.parts
        recent, totals, errors = state[:parts], state[parts : 2 * parts], state[2 * parts :]
        terms, zeros = cast(tuple(recent), self.working, self.wide), [part.like(0) for part in recent]
        if not self.compensated:
            return [*zeros, *self._combine(terms, tuple(totals), self.wide)]
        sums = [two_sum(total, term) for total, term in zip(totals, terms, strict=True)]
        losses = [error + loss for error, (_, loss) in zip(errors, sums, strict=True)]
        return [*zeros, *[total for total, _ in sums], *losses]

    def finish(self, state: Sequence[Value], earlier: Element | None) -> Element:
        totals = tuple(state[self.parts : 2 * self.parts])
        if self.compensated:
            pairs = zip(totals, state[2 * self.parts :], strict=True)
            totals = tuple(select(isfinite(error), part + error, part) for part, error in pairs)
        return self._folded(totals, self.wide, earlier)


def accumulator(combine: str, dtype: str, plain: bool) -> Accumulator:
    is_careful = combine == "add" and (dtype in FLOATS or dtype in PARTS) and not plain
    return CarefulSum(dtype) if is_careful else Accumulator(combine, dtype)

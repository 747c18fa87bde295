"""The elements that each iteration of a loop accesses, and the condition under which they are disjoint.

    for i in range(k + 1, n):           iteration t writes row k + 1 + t, and reads that row and row k,
        a[i, k:] -= r * a[k, k:]        so the rows that are written must not include k

The condition is computed in front of the loop. For most loops it folds to a constant.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ndflow.ir.builder import Builder
from ndflow.ir.ops import WRITING
from ndflow.ir.structured import Loop, Op, Scalar, Statement, Value, View, are_same_sizes, is_same, walk

#: Beyond this many distinct accesses to one array, only the ranges that all of them share are compared.
_MAX_ACCESSES = 40


class AffineIndex(NamedTuple):
    """`slope * iteration + offset`. Neither changes during the loop."""

    slope: Scalar
    offset: Scalar


#: The least and the greatest index on an axis, or None if they are unknown.
IndexRange = tuple[AffineIndex, AffineIndex] | None


class MemoryAccess(NamedTuple):
    op: Op
    #: The array from outside the loop, and a range for each of its axes.
    base: View
    ranges: tuple[IndexRange, ...]
    is_write: bool


class _Subarray(NamedTuple):
    base: View
    ranges: tuple[IndexRange, ...]
    #: For each of its own axes, the base's axis that has the same indices, if there is one.
    axes: tuple[int | None, ...]


class Footprints:
    def __init__(self, loop: Loop, iteration: Sequence[Statement], builder: Builder) -> None:
        self.builder, self._loop = builder, loop
        statements = list(walk(iteration))
        self.ops = [op for op in statements if type(op) is Op]
        self.definitions = {result: op for op in self.ops for result in op.results}
        self._counts = {x.counter: x.count for x in statements if type(x) is Loop and x.counter is not None}
        self._ranges: dict[Value, IndexRange] = {loop.counter: (AffineIndex(1, 0), AffineIndex(1, 0))}  # type: ignore[dict-item]
        self._hoisted: dict[Value, Scalar | None] = {}
        #: The ranges hold only if these conditions do: that certain indices and factors are not negative.
        self.assumptions: list[Scalar] = []

    # Index ranges

    def _apply(self, name: str, a: Scalar, b: Scalar) -> Scalar:
        return self.builder.apply(name, "int64", a, b)

    def _add(self, first: AffineIndex, second: AffineIndex) -> AffineIndex:
        return AffineIndex(*[self._apply("add", *pair) for pair in zip(first, second, strict=True)])

    def _scale(self, affine: AffineIndex, factor: Scalar) -> AffineIndex:
        return AffineIndex(*[self._apply("multiply", term, factor) for term in affine])

    def _compute_bounds(self, affine: AffineIndex) -> tuple[Scalar, Scalar]:
        """The least and the greatest value of `affine` over all iterations."""
        extent = self._apply("multiply", affine.slope, self.builder.subtract(self._loop.count, 1))
        low, high = self.builder.smaller(extent, 0), self.builder.larger(extent, 0)
        return self._apply("add", affine.offset, low), self._apply("add", affine.offset, high)

    def _hoist_invariant(self, x: Scalar) -> Scalar | None:
        """The same value in front of the loop, if it is the same on every iteration."""
        if type(x) is not Value or x not in self.definitions:
            return x
        if x not in self._hoisted:
            op, self._hoisted[x] = self.definitions[x], None
            function = op.params.get("function")
            is_simple = op.name in ("exact", "select", "wrap") or (
                op.name == "apply" and function in ("maximum", "minimum", "less", "less_equal", "logical_not")
            )
            operands = list(map(self._hoist_invariant, op.operands)) if is_simple else [None]
            if x.dtype in ("int64", "bool") and not any(operand is None for operand in operands):
                self._hoisted[x] = (
                    self.builder.apply(function, x.dtype, *operands)
                    if function
                    else self.builder.pure(op.name, x.dtype, *operands)
                )
        return self._hoisted[x]

    def _get_range(self, x: Scalar) -> IndexRange:
        if type(x) is Value and x in self._ranges:
            return self._ranges[x]
        if (invariant := self._hoist_invariant(x)) is not None:
            return AffineIndex(0, invariant), AffineIndex(0, invariant)
        self._ranges[x] = self._compute_range(x)
        return self._ranges[x]

    def _compute_range(self, x: Value) -> IndexRange:
        op = self.definitions[x]
        if x.terms is not None:
            low = high = AffineIndex(0, x.terms[1])
            for atom, factor in x.terms[0].items():
                if (index_range := self._get_range(atom)) is None:
                    return None
                ends = [self._scale(bound, factor) for bound in index_range][:: 1 if factor > 0 else -1]
                low, high = self._add(low, ends[0]), self._add(high, ends[1])
            return low, high
        if x in self._counts:
            return self._compute_slice_range(0, self._counts[x])
        if op.name == "wrap" and (index_range := self._get_range(op.operands[0])) is not None:
            return index_range if self._assume_non_negative(self._compute_bounds(index_range[0])[0]) else None
        if op.name == "exact" and op.params["function"] == "multiply":
            for first, second in itertools.permutations(op.operands):
                if (invariant := self._hoist_invariant(first)) is not None and (
                    index_range := self._get_range(second)
                ):
                    if not self._assume_non_negative(invariant):
                        return None
                    return self._scale(index_range[0], invariant), self._scale(index_range[1], invariant)
        return None

    def _assume_non_negative(self, x: Scalar) -> bool:
        """Returns False, and assumes nothing, if `x` is known to be negative."""
        if (condition := self.builder.compare("less_equal", 0, x)) is not False:
            self.assumptions.append(condition)
        return condition is not False

    def _compute_slice_range(self, start: Scalar, count: Scalar) -> IndexRange:
        """The range of `count` consecutive indices from `start`, if `count` is positive."""
        op = self.definitions.get(count) if type(count) is Value else None
        if op is not None and op.params.get("function") == "maximum" and is_same(op.operands[1], 0):
            count = op.operands[0]
        first, length = self._get_range(start), self._get_range(count)
        if first is None or length is None:
            return None
        return first[0], self._add(self._add(first[1], length[1]), AffineIndex(0, -1))

    # Accesses

    def _apply_key(self, subarray: _Subarray, key: Sequence[Any], shape: Sequence[Scalar]) -> _Subarray:
        ranges, axes, rest = list(subarray.ranges), list[int | None](), iter(subarray.axes)
        for entry in key:
            axis = None if entry is None else next(rest)
            is_slice = type(entry) is tuple
            if axis is not None and not is_slice:
                ranges[axis] = self._get_range(entry)
            elif axis is not None and is_same(entry[1], 1):
                ranges[axis] = self._compute_slice_range(entry[0], shape[len(axes)])
            if is_slice or entry is None:
                axes.append(axis if is_slice and are_same_sizes(entry, (0, 1)) else None)
        return _Subarray(subarray.base, tuple(ranges), tuple(axes))

    def _get_subarray(self, view: View) -> _Subarray:
        op, rank = self.definitions.get(view), len(view.shape)
        if op is None or op.name != "view":
            return _Subarray(view, (None,) * rank, tuple(range(rank)))
        parent, name = self._get_subarray(op.operands[0]), getattr(op.primitive, "name", "")
        if "key" in op.params:
            return self._apply_key(parent, op.params["key"], view.shape)
        if name == "transpose":
            return parent._replace(axes=tuple(parent.axes[axis] for axis in op.params["params"]["axes"]))
        return parent._replace(axes=(None,) * rank)

    def get_base(self, view: View) -> View:
        while (op := self.definitions.get(view)) is not None and op.name == "view":
            view = op.operands[0]
        return view

    def find_accesses(self, base: View) -> list[MemoryAccess]:
        """In program order. Within one op the reads come first."""
        accesses = []
        for op in [op for op in self.ops if op.name != "view"]:
            for position, view in reversed(list(enumerate(op.operands))):
                if type(view) is View and self.get_base(view) is base:
                    subarray = self._get_subarray(view)
                    if op.name in ("load", "store") and "key" in op.params:
                        subarray = self._apply_key(subarray, op.params["key"], ())
                    accesses.append(
                        MemoryAccess(op, base, subarray.ranges, position == 0 and op.name in WRITING)
                    )
        return accesses

    # Conditions

    def _are_ranges_disjoint(self, written: IndexRange, other: IndexRange) -> Scalar:
        """Whether what one iteration writes on an axis lies outside what any other accesses."""
        b = self.builder
        if written is None or other is None or not is_same(slope := written[0].slope, written[1].slope):
            return False
        if is_same(slope, 0):
            return False
        if is_same(other[0].slope, slope) and is_same(other[1].slope, slope):
            step = b.larger(slope, self._apply("subtract", 0, slope))
            gaps = [
                self._apply("subtract", x[1].offset, y[0].offset)
                for x, y in itertools.permutations((written, other))
            ]
            return b.all_of(*[b.compare("less", gap, step) for gap in gaps])
        if not (is_same(other[0].slope, 0) and is_same(other[1].slope, 0)):
            return False
        low, high = self._compute_bounds(written[0])[0], self._compute_bounds(written[1])[1]
        return b.any_of(b.compare("less", other[1].offset, low), b.compare("less", high, other[0].offset))

    def _is_symmetric_pattern(self, pairs: Sequence[tuple[IndexRange, IndexRange]], end: int) -> Scalar:
        """Whether the lesser index of each element, or with `end` the greater, determines its iteration."""
        for index_range in [
            x for x in pairs[0] if x is not None and are_same_sizes(*x) and type(x[0].slope) is int
        ]:
            affine, conditions = index_range[0], [index_range[0].slope != 0]
            for pair in pairs:
                others = [
                    y for x, y in (pair, pair[::-1]) if x and y and all(are_same_sizes(z, affine) for z in x)
                ]
                bound = next((x[end] for x in others if is_same(x[end].slope, affine.slope)), None)
                order = "greater_equal" if end == 0 else "less_equal"
                conditions.append(
                    bound is not None and self.builder.compare(order, bound.offset, affine.offset)
                )
            if (condition := self.builder.all_of(*conditions)) is not False:
                return condition
        return False

    def has_injective_strides(self, base: View) -> Scalar:
        """Whether different indices of `base` are different elements."""
        b, axes = self.builder, [axis for axis, size in enumerate(base.shape) if not is_same(size, 1)]
        steps = [b.larger(x, self._apply("subtract", 0, x)) for x in base.strides]
        conditions = [b.compare("less", 0, steps[axis]) for axis in axes]

        def is_nested(inner: int, outer: int) -> Scalar:
            length = b.subtract(base.shape[inner], int(len(axes) == 2))
            extent = self._apply("multiply", steps[inner], length)
            return b.compare("less" if len(axes) == 2 else "less_equal", extent, steps[outer])

        conditions += [
            b.any_of(is_nested(*pair), is_nested(*pair[::-1])) for pair in itertools.combinations(axes, 2)
        ]
        return b.all_of(*conditions)

    def are_disjoint(self, accesses: Sequence[MemoryAccess]) -> Scalar:
        """Whether no iteration accesses an index of one array that another iteration writes."""
        b, base = self.builder, accesses[0].base
        accessed = list(dict.fromkeys(access.ranges for access in accesses))
        written = list(dict.fromkeys(access.ranges for access in accesses if access.is_write))
        if len(accessed) > _MAX_ACCESSES:
            common = [ranges[0] for ranges in zip(*accessed, strict=True) if len(set(ranges)) == 1]
            return b.any_of(*map(self._are_ranges_disjoint, common, common))
        condition = b.all_of(
            *[b.any_of(*map(self._are_ranges_disjoint, x, y)) for x in written for y in accessed]
        )
        for axes in itertools.combinations(range(len(base.shape)), 2) if condition is False else ():
            pairs = [(ranges[axes[0]], ranges[axes[1]]) for ranges in accessed]
            condition = b.any_of(
                condition, *map(functools.partial(self._is_symmetric_pattern, pairs), (0, 1))
            )
        return condition

    def is_privatizable(self, accesses: Sequence[MemoryAccess], unconditional: Sequence[Statement]) -> Scalar:
        """Whether each iteration overwrites an array before it reads it. Each runs `unconditional`."""
        base, b, filled = accesses[0].base, self.builder, set()
        for position, (op, _, ranges, is_write) in enumerate(accesses):
            if not is_write or op.name not in ("store", "write") or op.params.get("combine"):
                return False
            if op in unconditional and op.name == "write":
                subarray = self._get_subarray(op.operands[0])
                is_whole = subarray.axes == tuple(range(len(base.shape)))
                return is_whole and are_same_sizes(op.operands[0].shape, base.shape)
            if op.operands[0] is not base or len(ranges) != 1 or "key" not in op.params:
                return False
            (index,) = op.params["key"]
            if op in unconditional and type(index) is int:
                filled.add(index)
                if is_same(base.shape[0], len(filled)):
                    return True
                continue
            loops = [x for x in unconditional if type(x) is Loop and x.counter is index and op in x.body]
            if not loops or (count := self._hoist_invariant(loops[0].count)) is None:
                return False
            inside = set(walk(loops[0].body))
            is_alone = not any(access.op in inside for access in accesses[position + 1 :])
            return is_alone and b.compare("equal", count, base.shape[0])
        return False

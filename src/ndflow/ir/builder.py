"""Builds a structured program's scalar operations: folded, shared, and with the bounds of each integer.

Bounds remove most index checks, slice clamps and overflow checks before LLVM sees them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ndflow.core.errors import Site
from ndflow.ir.structured import (
    Assign,
    Bounds,
    MutableVariable,
    Op,
    Scalar,
    Statement,
    StructuredProgram,
    Value,
    get_dtype,
    is_same,
    make_constant,
    numpy_dtype,
)

INT64: Bounds = (-(2**63), 2**63 - 1)
MAX_SIZE = 2**48
#: An integer within this that changes by small steps is taken to stay within it. No run lasts long
#: enough to count from here to an overflow, so counters need no checks.
MAX_COUNTER = 2**56
_SMALL_STEP = 64
_MAX_SAFE = 2**62

Terms = tuple[dict[Value, int], int]

_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
}
#: Each of the other comparisons as one of those: whether it swaps the operands, and whether it negates.
_DERIVED_RELATIONS = {
    "greater": ("less", True, False),
    "greater_equal": ("less_equal", True, False),
    "not_equal": ("equal", False, True),
}


@cache
def get_dtype_bounds(dtype: str) -> Bounds:
    if dtype == "bool":
        return 0, 1
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if "int" in dtype else INT64


def _get_terms(x: Scalar) -> Terms:
    return (x.terms or ({x: 1}, 0)) if type(x) is Value else ({}, x)


def _combine_terms(first: Terms, second: Terms, factor: int) -> Terms:
    terms = dict(first[0])
    for value, count in second[0].items():
        terms[value] = terms.get(value, 0) + factor * count
    return {value: count for value, count in terms.items() if count}, first[1] + factor * second[1]


def _make_key(operand: Scalar) -> Any:
    return operand if type(operand) in (Value, int) else repr(operand)


class Builder:
    def __init__(self, site: Site) -> None:
        self.program = StructuredProgram()
        self.site = site
        #: Where statements go now.
        self.block: list[Statement] = []
        #: What holds on the path to here: results by their operations, truths and tighter bounds by value.
        self.known: dict[Any, Any] = {}
        #: The results that the start of the program computes, and that every path has.
        self.everywhere: dict[Any, Any] = {}
        self.emitted = 0
        self._conditions: dict[Value, tuple[str, Sequence[Scalar]]] = {}

    def emit(self, name: str, operands: Sequence[Any], results: Sequence[Any] = (), **params: Any) -> Op:
        op = Op(name, operands, results, params, self.site)
        self.block.append(op)
        self.emitted += 1
        return op

    def fresh(self, name: str, dtype: str, *operands: Any, **params: Any) -> Value:
        """The one result of an operation that is not shared, since it reads memory."""
        return self.emit(name, operands, (Value(dtype),), **params).results[0]

    def _emit_or_reuse(
        self, key: Any, name: str, dtype: str, operands: Sequence[Scalar], **params: Any
    ) -> Value:
        value = self.known.get(key) or self.everywhere.get(key)
        if value is None:
            value = self.known[key] = self.fresh(name, dtype, *operands, **params)
        return value

    def pure(self, name: str, dtype: str, *operands: Scalar, **params: Any) -> Value:
        key = (name, dtype, *map(_make_key, operands), *params.values())
        return self._emit_or_reuse(key, name, dtype, operands, **params)

    def assign(self, variables: Sequence[MutableVariable], operands: Sequence[Scalar]) -> None:
        if variables:
            self.block.append(Assign(variables, operands))

    def get(self, variable: MutableVariable) -> Value:
        return self.fresh("get", variable.dtype, cell=variable)

    def bounds(self, x: Scalar) -> Bounds:
        if type(x) is not Value:
            return int(x), int(x)
        return self.known.get(("bounds", x)) or x.bounds or get_dtype_bounds(x.dtype)

    def narrow(self, x: Scalar, low: int, high: int) -> Scalar:
        """Note that from here on an integer lies within these bounds."""
        if type(x) is Value:
            before = self.bounds(x)
            if low > before[0] or high < before[1]:
                self.known["bounds", x] = (max(before[0], low), min(before[1], high))
        return x

    def _set_bounds(self, value: Value, low: int, high: int) -> Value:
        """Give a result its bounds: permanently if it is new, since all its uses lie on this path."""
        if value.bounds is None:
            limits = get_dtype_bounds(value.dtype)
            value.bounds = (max(low, limits[0]), min(high, limits[1]))
        return self.narrow(value, low, high)

    def _bound_terms(self, terms: Terms) -> Bounds:
        low = high = terms[1]
        for value, count in terms[0].items():
            ends = sorted(count * end for end in self.bounds(value))
            low, high = low + ends[0], high + ends[1]
        return low, high

    def reach(self, name: str, a: Scalar, b: Scalar) -> Bounds:
        """The bounds of a sum, a difference or a product of int64s, if it did not wrap."""
        first, second = self.bounds(a), self.bounds(b)
        if name == "multiply":
            corners = [x * y for x in first for y in second]
            return min(corners), max(corners)
        second = second if name == "add" else (-second[1], -second[0])
        low, high = first[0] + second[0], first[1] + second[1]
        step, rest = sorted([max(-first[0], first[1]), max(-second[0], second[1])])
        return (
            (max(low, -MAX_COUNTER), min(high, MAX_COUNTER))
            if step <= _SMALL_STEP and rest <= MAX_COUNTER
            else (low, high)
        )

    def is_safe(self, bounds: Bounds) -> bool:
        return bounds[0] >= -_MAX_SAFE and bounds[1] <= _MAX_SAFE

    def exact(self, name: str, a: Scalar, b: Scalar) -> Scalar:
        """A sum, a difference or a product of int64s that is known not to overflow."""
        if name != "multiply":
            terms = _combine_terms(_get_terms(a), _get_terms(b), 1 if name == "add" else -1)
        elif Value is type(a) is type(b):
            product = self._emit_or_reuse((name, frozenset((a, b))), "exact", "int64", (a, b), function=name)
            return self._set_bounds(product, *self.reach(name, a, b))
        else:
            terms = (
                _combine_terms(({}, 0), _get_terms(a), b)
                if type(a) is Value
                else _combine_terms(({}, 0), _get_terms(b), a)
            )
        if not terms[0]:
            return terms[1]
        if terms[1] == 0 and list(terms[0].values()) == [1]:
            return next(iter(terms[0]))
        value = self._emit_or_reuse(
            (frozenset(terms[0].items()), terms[1]), "exact", "int64", (a, b), function=name
        )
        value.terms = terms
        ends = zip(self.reach(name, a, b), self._bound_terms(terms), strict=True)
        return self._set_bounds(value, *[end(pair) for end, pair in zip((max, min), ends, strict=True)])

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        return self.exact("add", a, b)

    def subtract(self, a: Scalar, b: Scalar) -> Scalar:
        return self.exact("subtract", a, b)

    def multiply(self, a: Scalar, b: Scalar) -> Scalar:
        return self.exact("multiply", a, b)

    def _bound_difference(self, a: Scalar, b: Scalar) -> Bounds:
        """The bounds of `a - b`. Those that rest on `MAX_COUNTER` settle no comparison."""
        spans = [
            (low if low > -MAX_COUNTER // 2 else INT64[0], high if high < MAX_COUNTER // 2 else INT64[1])
            if type(x) is Value
            else (x, x)
            for x, (low, high) in ((a, self.bounds(a)), (b, self.bounds(b)))
        ]
        terms = _combine_terms(_get_terms(a), _get_terms(b), -1)
        low, high = spans[0][0] - spans[1][1], spans[0][1] - spans[1][0]
        if abs(terms[1]) < MAX_SIZE:
            by_terms = self._bound_terms(terms)
            low, high = max(low, by_terms[0]), min(high, by_terms[1])
        return low, high

    def compare(self, name: str, a: Scalar, b: Scalar) -> Scalar:
        """A comparison of two scalars of one dtype."""
        if get_dtype(a) != "int64" or get_dtype(b) != "int64":
            return self.apply(name, "bool", a, b)
        if name in _DERIVED_RELATIONS:
            name, swaps, negates = _DERIVED_RELATIONS[name]
            answer = self.compare(name, b, a) if swaps else self.compare(name, a, b)
            return self.negate(answer) if negates else answer
        low, high = self._bound_difference(a, b)
        if _RELATIONS[name](low, 0) == _RELATIONS[name](high, 0) and not (name == "equal" and low < 0 < high):
            return _RELATIONS[name](low, 0)
        key = (name, frozenset((a, b))) if name == "equal" else (name, a, b)
        value = self._emit_or_reuse(key, "apply", "bool", (a, b), function=name)
        self._conditions[value] = (name, (a, b))
        return self.settled(value)

    def are_equal(self, a: Scalar, b: Scalar) -> bool:
        """Whether two int64s are known to be equal here. It emits nothing."""
        return is_same(a, b) or self.known.get(self.known.get(("equal", frozenset((a, b))))) is True

    def settled(self, condition: Scalar) -> Scalar:
        """A bool as a constant, if this path has tested it."""
        return self.known.get(condition, condition) if type(condition) is Value else condition

    def assume(self, condition: Value, truth: bool) -> None:
        self.known[condition] = truth
        name, operands = self._conditions.get(condition, ("", ()))
        if name == "not":
            self.assume(operands[0], not truth)
        elif name == ("and" if truth else "or"):
            for operand in operands:
                self.assume(operand, truth)
        elif name in ("less", "less_equal"):
            (a, b), gap = operands if truth else operands[::-1], int(truth == (name == "less"))
            self.narrow(a, INT64[0], self.bounds(b)[1] - gap)
            self.narrow(b, self.bounds(a)[0] + gap, INT64[1])
        elif name == "equal" and truth:
            self.narrow(operands[0], *self.bounds(operands[1]))
            self.narrow(operands[1], *self.bounds(operands[0]))
        elif name == "equal" and is_same(operands[1], self.bounds(operands[0])[0]):
            self.narrow(operands[0], operands[1] + 1, INT64[1])

    def is_integer_condition(self, condition: Value) -> bool:
        name, operands = self._conditions.get(condition, ("", ()))
        return name in _RELATIONS or (name != "" and all(map(self.is_integer_condition, operands)))

    def is_unlikely(self, condition: Value) -> bool:
        """A guess for a test of sizes: two unknown ones are equal, and an unknown one is large."""
        name, operands = self._conditions.get(condition, ("", ()))
        if name == "not":
            return not self.is_unlikely(operands[0])
        if name == "equal":
            return not all(type(operand) is Value for operand in operands)
        return name in ("less", "less_equal") and type(operands[1]) is not Value

    def negate(self, condition: Scalar) -> Scalar:
        if type(condition := self.settled(condition)) is not Value:
            return not condition
        name, operands = self._conditions.get(condition, ("", ()))
        if name == "not":
            return operands[0]
        value = self.pure("apply", "bool", condition, function="logical_not")
        self._conditions[value] = ("not", (condition,))
        return value

    def _combine_conditions(self, name: str, conditions: Sequence[Scalar]) -> Scalar:
        result: Scalar = name == "and"
        for condition in map(self.settled, conditions):
            if type(condition) is not Value:
                if condition != (name == "and"):
                    return condition
            elif type(result) is not Value or result is condition:
                result = condition
            else:
                operands = (result, condition)
                result = self.pure("apply", "bool", *operands, function=f"logical_{name}")
                self._conditions[result] = (name, operands)
        return self.settled(result)

    def all_of(self, *conditions: Scalar) -> Scalar:
        return self._combine_conditions("and", conditions)

    def any_of(self, *conditions: Scalar) -> Scalar:
        return self._combine_conditions("or", conditions)

    def select(self, condition: Scalar, yes: Scalar, no: Scalar, dtype: str | None = None) -> Scalar:
        if type(condition := self.settled(condition)) is not Value or _make_key(yes) == _make_key(no):
            return yes if condition else no
        value = self.pure("select", dtype or get_dtype(yes), condition, yes, no)
        if value.dtype == "int64":
            ends = self.bounds(yes) + self.bounds(no)
            self._set_bounds(value, min(ends), max(ends))
        return value

    def _emit_extremum(self, choose: Any, name: str, a: Scalar, b: Scalar) -> Scalar:
        low, high = self._bound_difference(a, b)
        if low >= 0 or high <= 0:
            return a if (low >= 0) == (choose is max) else b
        value = self._emit_or_reuse((name, frozenset((a, b))), "apply", "int64", (a, b), function=name)
        return self._set_bounds(value, *map(choose, self.bounds(a), self.bounds(b)))

    def larger(self, a: Scalar, b: Scalar) -> Scalar:
        return self._emit_extremum(max, "maximum", a, b)

    def smaller(self, a: Scalar, b: Scalar) -> Scalar:
        return self._emit_extremum(min, "minimum", a, b)

    def cast(self, x: Scalar, dtype: str) -> Scalar:
        """As NumPy's `astype`."""
        source = get_dtype(x)
        if source == dtype:
            return x
        if type(x) is not Value:
            with np.errstate(all="ignore"):
                real = x.real if "complex" in source and dtype != "bool" and "complex" not in dtype else x
                return make_constant(
                    np.array(real, numpy_dtype(source) if real is x else None).astype(dtype)[()]
                )
        if dtype == "bool" and source == "int64":
            return self.compare("not_equal", x, 0)
        value = self.pure("apply", dtype, x, function="cast")
        if "int" in dtype and ("int" in source or source == "bool"):
            (low, high), limits = self.bounds(x), get_dtype_bounds(dtype)
            if limits[0] <= low and high <= limits[1]:
                self._set_bounds(value, low, high)
        return self.settled(value)

    def apply(self, name: str, dtype: str, *operands: Scalar) -> Scalar:
        """NumPy's ufunc of this name, on scalars that have the dtypes of one of its loops."""
        if Value not in map(type, operands) and isinstance(getattr(np, name, None), np.ufunc):
            with np.errstate(all="ignore"):
                typed = [numpy_dtype(get_dtype(operand)).type(operand) for operand in operands]
                return make_constant(getattr(np, name)(*typed))
        if dtype == "int64" == get_dtype(operands[0]) and len(operands) == 2:
            return self._apply_to_integers(name, *operands)
        value = self.pure("apply", dtype, *operands, function=name)
        if name == "absolute" and dtype == "int64" and self.is_safe(bounds := self.bounds(operands[0])):
            self._set_bounds(value, 0, max(-bounds[0], bounds[1]))
        return self.settled(value)

    def _apply_to_integers(self, name: str, a: Scalar, b: Scalar) -> Scalar:
        if name in ("add", "subtract", "multiply") and self.is_safe(self.reach(name, a, b)):
            return self.exact(name, a, b)
        if name in ("maximum", "minimum"):
            return self.larger(a, b) if name == "maximum" else self.smaller(a, b)
        (low, high), (least, most) = self.bounds(a), self.bounds(b)
        if name in ("floor_divide", "remainder") and type(b) is int and b > 0:
            terms, rest = _get_terms(a)
            if name == "remainder" and all(count % b == 0 for count in terms.values()):
                return rest % b
            if b == 1:
                return a
            if b & (b - 1) == 0:
                is_quotient = name == "floor_divide"
                name, b = ("right_shift", b.bit_length() - 1) if is_quotient else ("bitwise_and", b - 1)
                least = most = b
        # The processor's own division serves where no sign can differ.
        is_natural = name in ("floor_divide", "remainder") and low >= 0 and least > 0
        value = self.pure("natural" if is_natural else "apply", "int64", a, b, function=name)
        if name == "remainder" and least >= 0:
            self._set_bounds(value, 0, max(most - 1, 0))
        elif name == "floor_divide" and least > 0:
            self._set_bounds(value, min(low // least, low // most), max(high // least, high // most))
        elif name == "right_shift" and least >= 0:
            self._set_bounds(value, min(low >> least, 0), max(high >> least, 0))
        elif name == "bitwise_and" and max(low, least) >= 0:
            self._set_bounds(value, 0, min(end for start, end in ((low, high), (least, most)) if start >= 0))
        elif name in ("bitwise_or", "bitwise_xor") and min(low, least) >= 0:
            self._set_bounds(value, 0, 2 ** max(high, most).bit_length() - 1)
        return value

    def product(self, sizes: Sequence[Scalar]) -> Scalar:
        """The number of elements of an array of this shape."""
        total: Scalar = 1
        for size in sizes:
            total = self.multiply(total, size)
        return self.narrow(total, 0, MAX_SIZE) if len(sizes) > 1 else total

    def dense_strides(self, shape: Sequence[Scalar], order: Sequence[int] | None = None) -> list[Scalar]:
        strides: list[Scalar] = [1] * len(shape)
        axes = list(order or range(len(shape)))
        for inner, axis in zip(axes[:0:-1], axes[-2::-1], strict=True):
            strides[axis] = self.multiply(strides[inner], 1 if is_same(shape[inner], 0) else shape[inner])
        return strides

    def dot(self, first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
        total: Scalar = 0
        for a, b in zip(first, second, strict=True):
            total = self.add(total, self.multiply(a, b))
        return total

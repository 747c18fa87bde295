"""The lookalikes of a numeric `Series` and `DataFrame`: an ndflow array, and pandas's own labels.

pandas decides every question about labels. It aligns, selects and shifts an object that holds positions in
place of values, and the values are then gathered from those positions.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

import ndflow.numpy as xp
from ndflow.core import trees
from ndflow.core.array import Array, shared
from ndflow.core.dtypes import INDEX
from ndflow.core.errors import NoGradientError, NotComposable
from ndflow.numpy.lookalikes import (
    Lookalike,
    has_lookalike,
    is_differentiated,
    is_lookalike,
    numbers_of,
    or_by_library,
    without_rule,
)
from ndflow.numpy.registry import function_for
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import constant
from ndflow.scipy.registry import require

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge", "and_", "or_")
#: Each reduction, and the NumPy function that does the same while it skips NaNs.
_REDUCTIONS = {name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "median", "min", "max")}
#: The ufuncs that pandas maps to operators. No other takes a `DataFrame` together with a `Series`.
_OPERATOR_UFUNCS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
    *(np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}
#: These only move values about, or leave gaps.
_MOVES = (
    "head",
    "tail",
    "shift",
    "reindex",
    "sort_index",
    "drop",
    "take",
    "squeeze",
    "to_frame",
)
#: The options of those methods that depend on labels alone. With any other, pandas gets the values.
_LABEL_OPTIONS = {
    *("n", "periods", "freq", "suffix", "labels", "index", "columns", "indices", "axis", "level", "name"),
    *("method", "limit", "tolerance", "errors", "copy"),
    *("ascending", "kind", "na_position", "sort_remaining", "ignore_index", "key"),
}
#: The functions that NumPy hands to a method of pandas's. To all others a pandas object is an array.
_BY_METHOD = {
    *("sum", "prod", "mean", "min", "max", "amin", "amax", "std", "var", "cumsum", "cumprod", "any", "all"),
    *("clip", "round", "around", "argmin", "argmax", "argsort", "transpose", "squeeze", "take", "repeat"),
    *("searchsorted", "ptp", "flip", "split", "array_split"),
}
#: What pandas reads of an object whose numbers it is about to put into another.
_INTERNALS = ("_values", "_references", "_mgr")


def is_plain_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def dtypes_of(value: Any) -> tuple[Any, ...]:
    return tuple(value.dtypes) if value.ndim == 2 else (value.dtype,)


def is_single_block(value: Any) -> bool:
    """Whether pandas stores `value` in one array. `to_numpy` then gives a read-only view, and else a copy."""
    return bool(value._mgr.is_single_block)


class Labelled(Lookalike):
    """`single_block` is false for a frame that pandas stores in several arrays, or may do."""

    def __init__(
        self, values: Any, axes: Sequence[Any], name: Any = None, single_block: bool = False
    ) -> None:
        vars(self).update(
            _numbers=values, axes=list(axes), _name=name, _single_block=single_block or len(axes) == 1
        )

    @classmethod
    def of(cls, value: Any) -> Any:
        if not all(map(is_plain_numbers, dtypes_of(value))) or value.to_numpy().dtype == object:
            return None
        return cls.like(value, shared(value.to_numpy()))

    @classmethod
    def like(cls, value: Any, values: Array) -> Labelled:
        """`values` with the labels and the storage of the pandas object `value`."""
        return cls(values, value.axes, value.name if value.ndim == 1 else None, is_single_block(value))

    @classmethod
    def guarded(cls, value: Any, name: str, array: Callable[..., Array], fixed: Callable[..., None]) -> Any:
        from ndflow._pandas.recorded import recorded  # which builds on this class

        return recorded(value, array, fixed)

    def _arrays(self) -> list[Array]:
        return [self._numbers]

    def _with_values(self, values: Array) -> Labelled:
        return Labelled(values, self.axes, self._name, self._single_block)

    def _holding(self, data: Any) -> Any:
        if self.ndim == 1:
            return pd.Series(data, self.axes[0], name=self._name)
        return pd.DataFrame(data, *self.axes)

    def _build(self, fetch: Callable[[Array], Any]) -> Any:
        built = self._holding(fetch(self._numbers))
        if not self._single_block and self.shape[1] > 1:
            # A replaced column gets a block of its own, so `to_numpy` gives a writeable copy.
            built.isetitem(self.shape[1] - 1, built.iloc[:, -1])
        return built

    def _dense(self) -> Array:
        return self.to_numpy()

    __class__ = property(lambda self: pd.Series if self.ndim == 1 else pd.DataFrame)
    ndim = property(lambda self: len(self.axes))
    shape = property(lambda self: tuple(map(len, self.axes)))
    size = property(lambda self: self._numbers.size)
    index = property(lambda self: self.axes[0])
    values = property(lambda self: self.to_numpy())
    T = property(lambda self: self.transpose())
    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))
    #: pandas leaves an operator to the operand for which this is larger.
    __pandas_priority__ = 5000

    def __getattr__(self, name: str) -> Any:
        if name == ("dtype" if self.ndim == 1 else "columns"):
            return self._numbers.dtype if self.ndim == 1 else self.axes[1]
        if name == "name" and self.ndim == 1:
            return self._name
        if name in _INTERNALS and is_differentiated(self):
            raise NoGradientError(
                f"no rule puts a differentiated {self.__class__.__name__} into a pandas object.\n"
                "Work on the arrays that to_numpy() gives, or pass them through ndflow.stop_gradient."
            )
        is_column = self.ndim == 2 and not hasattr(pd.DataFrame, name) and name in self.axes[1]
        return self[name] if is_column else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_original":
            vars(self)[name] = value
        else:
            self._by_library("__setattr__", name, value)

    def __len__(self) -> int:
        return len(self.axes[0])

    def __iter__(self) -> Any:
        return iter(self._numbers if self.ndim == 1 else self.axes[1])

    def __contains__(self, label: Any) -> bool:
        return label in self.axes[-1]

    @or_by_library
    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Array:
        if copy or not self._single_block:
            return xp.array(self._numbers, dtype)
        values = xp.asarray(self._numbers, dtype)
        if self.ndim == 1 and values.dtype != self._numbers.dtype:
            return values
        # Copy-on-write: the view is read-only, and so is a frame's copy in another dtype.
        return xp.broadcast_to(values, values.shape)

    @or_by_library
    def transpose(self, axes: None = None, /) -> Labelled:
        require(axes is None)
        if self.ndim == 1:
            return self
        return Labelled(self._numbers.T.copy(order="K"), self.axes[::-1], single_block=True)

    def _gathered(self, positions: Any) -> Any:
        """The values at the positions that a pandas object, or a number, holds. NaN marks a gap."""
        places = np.asarray(positions, float)
        gaps, flat = np.isnan(places), self._numbers.reshape(-1)
        require(not gaps.any() or (flat.size and flat.dtype.kind != "b"))
        values = flat[constant(value=np.where(gaps, 0, places).astype(INDEX))]
        values = xp.where(constant(value=gaps), np.nan, values) if gaps.any() else values
        if not places.ndim:
            return values
        gathered = Labelled.like(positions, values)
        return gathered if self._single_block else Labelled(values, gathered.axes, gathered._name)

    def _moved(self, move: Callable[..., Any], *args: Any) -> Any:
        leaves = trees.flatten(args)[0]
        require(not any(map(callable, leaves)))
        keys = trees.map_leaves(_as_key, args)
        return self._gathered(move(self._holding(np.arange(self.size).reshape(self.shape)), *keys))

    @or_by_library
    def __getitem__(self, key: Any) -> Any:
        if self.ndim == 2 and type(key) is str and type(place := self.axes[1].get_loc(key)) is int:
            # Copy-on-write: a later assignment to the frame does not change the column.
            return Labelled(self._numbers[:, place].copy(), self.axes[:1], key)
        return self._moved(operator.getitem, key)

    def _aligned(self, other: Labelled, axis: int | None) -> tuple[Labelled, Labelled]:
        pairs = zip(self.axes if axis is None else [self.axes[axis]], other.axes, strict=True)
        if all(ours.equals(theirs) for ours, theirs in pairs):
            return self, other
        first, second = (x._holding(np.arange(x.size).reshape(x.shape)) for x in (self, other))
        first, second = first.align(second, axis=axis)
        return self._gathered(first), other._gathered(second)

    def _combined(self, function: Any, other: Any, axis: int | None = None, may_align: bool = True) -> Any:
        """`function` of the values and of another operand. A series meets a frame along `axis`."""
        if type(other) is not Labelled:
            require(not has_lookalike(other))
            other = other if is_weak(other) else as_array(other)
            require(np.ndim(other) == 0 or other.shape in (self.shape, self.shape[-1:]))
            require(axis != 0 or np.ndim(other) != 1 or self.ndim == 1)
            return self._with_values(function(self._numbers, other))
        if self.ndim < other.ndim:
            return other._combined(lambda a, b: function(b, a), self, axis, may_align)
        axis = None if self.ndim == other.ndim else 1 if axis is None else axis
        first, second = self._aligned(other, axis)
        require(may_align or first is self)
        values = function(first._numbers, second._numbers[:, None] if axis == 0 else second._numbers)
        name = self._name if self._name == other._name else None
        return Labelled(values, first.axes, name, first._single_block and second._single_block)

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name, rest = function.__name__, [x for x in args if x is not self]
        if any(has_lookalike(x) and type(x) is not Labelled for x in args):
            return NotImplemented
        if function in (operator.matmul, np.matmul) and len(args) == 2 and not kwargs:
            return self.dot(args[1]) if args[0] is self else self.__rmatmul__(args[0])
        if isinstance(function, np.ufunc) or getattr(operator, name, None) is function:
            ours = ufunc_for(function) if isinstance(function, np.ufunc) else function
            if kwargs or getattr(function, "nout", 1) != 1 or len(args) != getattr(function, "nin", 2):
                return NotImplemented
            if not rest:
                return self._with_values(ours(*[self._numbers] * len(args)))
            ordered = ours if args[0] is self else lambda a, b: ours(b, a)
            try:
                require(len(args) == 2)
                if isinstance(function, np.ufunc) and type(rest[0]) is Labelled:
                    require(rest[0].ndim == self.ndim or function in _OPERATOR_UFUNCS)
                return self._combined(ordered, rest[0], may_align=name not in COMPARISONS)
            except NotComposable:
                return NotImplemented
        if isinstance(getattr(function, "__self__", None), np.ufunc):
            return NotImplemented
        if name in _BY_METHOD and args and args[0] is self:
            return getattr(function, "_implementation", function)(*args, **kwargs)
        args, kwargs = trees.map_leaves(lambda x: x._dense() if is_lookalike(x) else x, (args, kwargs))
        return function_for(function)(*args, **kwargs)

    @or_by_library
    def dot(self, other: Any) -> Any:
        if type(other) is Labelled:
            inner, labels = self.axes[-1], other.axes[0]
            require(
                inner.equals(labels) or (labels.is_unique and inner.is_unique and set(inner) == set(labels))
            )
            other = other if inner.equals(labels) else other.reindex(inner)
        right = as_array(other)
        require(right.ndim in (1, 2) and len(right) == self.shape[-1])
        # A row with a gap gives NaN. Were that left to the product, the whole gradient would be NaN too.
        gaps = xp.isnan(self._numbers)
        product = xp.where(gaps, 0, self._numbers) @ right
        has_gap = xp.any(gaps, -1)
        if self._numbers.dtype.kind in "fc":
            product = xp.where(has_gap[..., None] if right.ndim == 2 else has_gap, np.nan, product)
        if not product.ndim or (self.ndim == 1 and type(other) is not Labelled):
            return product if product.ndim else product[()]
        outer = other.axes[1:] if type(other) is Labelled else [pd.RangeIndex(n) for n in right.shape[1:]]
        return Labelled(product, [*self.axes[:-1], *outer])

    __matmul__ = dot

    @or_by_library
    def __rmatmul__(self, other: Any) -> Any:
        if type(other) is Labelled:
            return other.dot(self)
        require(self.ndim == 2 or as_array(other).ndim == 1)
        return self.T.dot(as_array(other).T).T

    def _get_axis_number(self, axis: Any) -> int:
        require(axis in (0, "index", "rows", *[1, "columns"] * (self.ndim - 1)))
        return int(axis in (1, "columns"))

    def _reduced(self, function: Any, axis: Any, **options: Any) -> Any:
        require(self.size)
        axis = axis if axis is None else self._get_axis_number(axis)
        if self.ndim == 1 or axis is None:
            return function_for(function)(self._numbers, **options)
        return Labelled(function_for(function)(self._numbers, axis, **options), [self.axes[1 - axis]])

    def _accumulated(self, function: Any, axis: Any) -> Labelled:
        require(self._numbers.dtype.kind == "f")
        totals = function_for(function)(self._numbers, self._get_axis_number(axis or 0))
        return self._with_values(xp.where(xp.isnan(self._numbers), np.nan, totals))

    @or_by_library
    def cumsum(self, axis: Any = 0, *, dtype: None = None, out: None = None) -> Labelled:
        require(dtype is None and out is None)
        return self._accumulated(np.nancumsum, axis)

    @or_by_library
    def cumprod(self, axis: Any = 0, *, dtype: None = None, out: None = None) -> Labelled:
        require(dtype is None and out is None)
        return self._accumulated(np.nancumprod, axis)

    @or_by_library
    def count(self, axis: Any = ...) -> Any:
        require(axis is ... or self.ndim == 2)
        return self.notna().sum(0 if axis is ... else self._get_axis_number(axis))

    @or_by_library
    def isna(self) -> Labelled:
        return self._with_values(xp.isnan(self._numbers))

    @or_by_library
    def notna(self) -> Labelled:
        return ~self.isna()

    @or_by_library
    def where(self, cond: Any, other: Any = np.nan) -> Labelled:
        require(self._numbers.dtype.kind == "f" and not callable(cond) and not callable(other))
        require(np.shape(cond) == self.shape and np.shape(other) in ((), self.shape))
        holds = self._combined(lambda _, b: b, cond, may_align=False)._numbers
        require(holds.dtype == bool)
        chosen = self._combined(lambda a, b: xp.where(holds, a, b), other, may_align=False)
        return self._with_values(chosen._numbers)

    @or_by_library
    def fillna(self, value: Any) -> Labelled:
        require(not isinstance(value, dict) and np.ndim(value) == 0)
        return self.where(self.notna(), value) if self._numbers.dtype.kind in "fc" else self.copy()

    @or_by_library
    def dropna(self) -> Labelled:
        return self[self.notna() if self.ndim == 1 else self.notna().sum(axis=1) == self.shape[1]]

    @or_by_library
    def clip(self, lower: Any = None, upper: Any = None, *, out: None = None) -> Labelled:
        require(out is None and np.ndim(lower) == np.ndim(upper) == 0 and self._numbers.dtype.kind == "f")
        if lower is not None and upper is not None:
            lower, upper = xp.where(upper < lower, upper, lower), xp.where(upper < lower, lower, upper)
        values = self._numbers
        for bound, passes in ((lower, operator.lt), (upper, operator.gt)):
            if bound is not None:
                values = xp.where(passes(values, bound), as_array(bound, values.dtype), values)
        return self._with_values(values)

    @or_by_library
    def diff(self, periods: int = 1) -> Labelled:
        require(self._numbers.dtype.kind == "f" and not isinstance(periods, float))
        return self - self.shift(periods)

    @or_by_library
    def astype(self, dtype: Any) -> Labelled:
        require(dtype in (float, complex, "float64", "float32", np.float64, np.float32))
        return self._with_values(self._numbers.astype(dtype))

    @or_by_library
    def copy(self, deep: bool = True) -> Labelled:
        # A deep copy consolidates the blocks.
        return Labelled(self._numbers.copy(), self.axes, self._name, self._single_block or deep)

    def _updated(self, function: Any, other: Any) -> Labelled:
        result = function(self, other)
        if self._original is not None or type(result) is not Labelled or result.ndim != self.ndim:
            return self._by_library(f"__i{function.__name__}__", other)
        if not all(ours.equals(theirs) for ours, theirs in zip(self.axes, result.axes, strict=True)):
            result = result.reindex(**dict(zip(("index", "columns"), self.axes, strict=False)))
        vars(self)["_numbers"] = result._numbers
        return self

    def __neg__(self) -> Labelled:
        return ~self if self._numbers.dtype == bool else self._with_values(-self._numbers)

    def __invert__(self) -> Labelled:
        return self._with_values(~self._numbers)

    @or_by_library
    def abs(self) -> Labelled:
        return self._with_values(abs(self._numbers))

    __abs__ = abs


class _Indexer:
    def __init__(self, owner: Labelled, name: str) -> None:
        self._owner, self._name = owner, name

    def __getitem__(self, key: Any) -> Any:
        def select(own: Any, key: Any) -> Any:
            return getattr(own, self._name)[key]

        try:
            return self._owner._moved(select, key)
        except NotComposable:
            return without_rule(f"pandas's {self._name}", select, (self._owner, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign(own: Any, key: Any, value: Any) -> None:
            getattr(own, self._name)[key] = value

        self._owner._in_library(f"{self._name}.__setitem__", assign, (key, value), {})


def _as_key(leaf: Any) -> Any:
    """Labels, positions and masks, as pandas needs them. None of them has a gradient."""
    if is_lookalike(leaf):
        return leaf._plain(numbers_of)
    return numbers_of(leaf) if isinstance(leaf, Array) else leaf


def _install(name: str, method: Callable[..., Any]) -> None:
    method.__name__ = name
    setattr(Labelled, name, or_by_library(method))


def _operator(name: str, prefix: str) -> None:
    function, may_align = getattr(operator, name), name in ARITHMETIC
    ordered = (lambda a, b: function(b, a)) if prefix else function
    stem = prefix + name.rstrip("_")

    def by_symbol(self: Labelled, other: Any) -> Any:
        if prefix and type(other) is Labelled:
            return function(other, self)
        # pandas rejects a logical operand that has no dtype.
        require(name not in ("and_", "or_") or not isinstance(other, (list, tuple)))
        return self._combined(ordered, other, may_align=may_align)

    def by_name(self: Labelled, other: Any, *, axis: Any = ...) -> Any:
        return self._combined(ordered, other, self.ndim - 1 if axis is ... else self._get_axis_number(axis))

    _install(f"__{stem}__", by_symbol)
    if may_align:
        _install(stem, by_name)


def _reduction(name: str, skipping: Any, **defaults: Any) -> None:
    def method(self: Labelled, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        require(options.pop("dtype", None) is None and options.pop("out", None) is None)
        require(options.keys() <= defaults.keys() and isinstance(skipna, (bool, np.bool_)))
        return self._reduced(skipping if skipna else getattr(np, name), axis, **defaults | options)

    _install(name, method)


def _move(name: str) -> None:
    def method(self: Labelled, *args: Any, **options: Any) -> Any:
        require(options.keys() <= _LABEL_OPTIONS and len(args) <= 1)
        return self._moved(lambda own, args, options: getattr(own, name)(*args, **options), args, options)

    _install(name, method)


for _name in ARITHMETIC:
    _operator(_name, "")
    _operator(_name, "r")
    # pandas changes the object itself, which others may hold too.
    setattr(Labelled, f"__i{_name}__", functools.partialmethod(Labelled._updated, getattr(operator, _name)))
for _name in COMPARISONS:
    _operator(_name, "")
for _name, _function in _REDUCTIONS.items():
    _reduction(_name, _function)
_reduction("std", np.nanstd, ddof=1)
_reduction("var", np.nanvar, ddof=1)
for _name in _MOVES:
    _move(_name)
Labelled.leaves_to_library("setitem", "delitem", "bool")

"""A pandas object in a compiled function: each call fetches its numbers and checks its labels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

import ndflow.numpy as xp
from ndflow._pandas.labelled import (
    ARITHMETIC,
    COMPARISONS,
    Labelled,
    dtypes_of,
    is_plain_numbers,
    is_single_block,
)
from ndflow.core.array import Array
from ndflow.numpy.lookalikes import (
    Lookalike,
    numbers_of,
    or_by_library,
    without_rule,
)
from ndflow.primitives.creation import constant
from ndflow.scipy.registry import require


class _Labels:
    """An axis as a guard compares it."""

    def __init__(self, axis: int, value: Any) -> None:
        self._labels = value.axes[axis]
        self._names = self._labels.names

    def __eq__(self, other: Any) -> bool:
        ours, theirs = self._labels, other._labels
        return self._names == other._names and (ours is theirs or ours.identical(theirs))


def _column(position: int, frame: Any) -> Any:
    return frame[frame.columns[position]].to_numpy()


def recorded(value: Any, array: Callable[..., Array], fixed: Callable[..., None]) -> Lookalike | None:
    is_uniform = len(set(dtypes_of(value))) == 1 and is_plain_numbers(dtypes_of(value)[0])
    if type(value) not in (pd.Series, pd.DataFrame):
        return None
    if not (is_uniform or (value.ndim == 2 and value.columns.is_unique)):
        return None
    for axis in range(value.ndim):
        fixed(functools.partial(_Labels, axis))
    fixed(dtypes_of if value.ndim == 2 else lambda series: (series.dtype, series.name))
    if is_uniform:
        fixed(is_single_block)
        return Labelled.like(value, array(operator.methodcaller("to_numpy")))
    columns = {
        label: array(functools.partial(_column, position))
        for position, (label, dtype) in enumerate(zip(value.columns, value.dtypes, strict=True))
        if is_plain_numbers(dtype)
    }
    return _MixedFrame(columns, value.axes) if columns else None


class _MixedFrame(Lookalike):
    """A frame of several dtypes in a compiled function. It gives its numeric columns, and pandas the rest."""

    def __init__(self, columns: dict[Any, Array], axes: Sequence[Any]) -> None:
        self._columns, self._axes = columns, axes

    __class__ = property(lambda self: pd.DataFrame)
    axes = property(lambda self: self._axes if self._original is None else self._original.axes)
    index = property(lambda self: self.axes[0])
    columns = property(lambda self: self.axes[1])
    shape = property(lambda self: tuple(map(len, self.axes)))
    ndim = 2

    def _arrays(self) -> list[Array]:
        return list(self._columns.values()) or [constant(value=np.zeros(1))]

    def _build(self, fetch: Callable[[Array], Any]) -> Any:
        if self._original is not None:
            return self._original
        return pd.DataFrame({label: fetch(x) for label, x in self._columns.items()}, self.index)

    def _dense(self) -> Any:
        kinds = {x.dtype.kind for x in self._columns.values()}
        require(len(self._columns) == len(self.columns) and (len(kinds) == 1 or "b" not in kinds))
        return xp.stack(self._arrays(), 1)

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return NotImplemented

    def _by_library(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        # pandas may change the frame, so from here on it answers for every column.
        own = self._plain(numbers_of)
        self._original, self._columns = own, {}
        return without_rule(f"DataFrame.{name}", lambda *args: getattr(own, name)(*args, **kwargs), args, {})

    @or_by_library
    def to_numpy(self, dtype: Any = None) -> Array:
        return xp.asarray(self._dense(), dtype)

    values = property(lambda self: self.to_numpy())

    @or_by_library
    def dot(self, other: Any) -> Any:
        return Labelled(self._dense(), (self.index, self.columns)).dot(other)

    __matmul__ = dot

    @or_by_library
    def __getitem__(self, key: Any) -> Any:
        labels = key if type(key) is list else [key]
        require(labels and all(type(label) in (str, int) and label in self._columns for label in labels))
        if type(key) is not list:
            return Labelled(self._columns[key].copy(), [self.index], key)
        chosen = _MixedFrame({label: self._columns[label] for label in key}, (self.index, pd.Index(key)))
        require(len(chosen._columns) == len(key))
        is_uniform = len({x.dtype for x in chosen._arrays()}) == 1
        return Labelled(chosen._dense(), (self.index, chosen.columns)) if is_uniform else chosen

    def __getattr__(self, name: str) -> Any:
        is_column = not hasattr(pd.DataFrame, name) and name in self._columns
        return self[name] if is_column else super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.index)


_MixedFrame.leaves_to_library("setitem", "delitem", "bool", "iter", "contains", "neg", "abs", "rmatmul")
_MixedFrame.leaves_to_library(*[name.rstrip("_") for name in COMPARISONS], *ARITHMETIC)
_MixedFrame.leaves_to_library(*[prefix + name for prefix in "ri" for name in ARITHMETIC])

"""Reductions, running reductions, sorting and searching."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ndflow.backends.functional.protocol import NoLowering
from ndflow.core.dtypes import INDEX
from ndflow.jax.elementwise import apply
from ndflow.jax.table import lowerings, lowers

_REDUCERS: dict[np.ufunc, Any] = {
    np.add: jnp.sum,
    np.multiply: jnp.prod,
    np.maximum: jnp.max,
    np.minimum: jnp.min,
}
_OF_BOOLEANS: dict[np.ufunc, Any] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.logical_or, np.bitwise_or), jnp.any),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.logical_and, np.bitwise_and), jnp.all),
}
_ASSOCIATIVE = {*_OF_BOOLEANS, np.logical_xor, np.bitwise_xor, np.logaddexp, np.logaddexp2}
#: Among many elements, a reduction of so few at a time is written out.
_MANY, _FEW = 1024, 4


@lowers("cumulative")
def _cumulative(x: Any, *, combine: np.ufunc, axis: int) -> Any:
    if x.shape[axis] < 2:
        return x
    if combine in (np.add, np.multiply) and x.dtype != bool:
        return (lax.cumsum if combine is np.add else lax.cumprod)(x, axis)
    if combine.__name__ not in lowerings or combine is np.power:
        raise NoLowering
    step = functools.partial(apply, combine.__name__)
    if combine in _ASSOCIATIVE:
        return lax.associative_scan(step, x, axis=axis)
    rows = jnp.moveaxis(x, axis, 0)
    rest = lax.scan(lambda total, row: (step(total, row),) * 2, rows[0], rows[1:])[1]
    return jnp.moveaxis(jnp.concatenate([rows[:1], rest]), 0, axis)


def _at(x: Any, axes: tuple[int, ...], place: tuple[int, ...]) -> Any:
    for axis, position in zip(axes, place, strict=True):
        x = lax.index_in_dim(x, position, axis)
    return x


@lowers("reduce")
def _reduce(x: Any, *, combine: np.ufunc, axes: tuple[int, ...], keepdims: bool) -> Any:
    reducer = (_OF_BOOLEANS if x.dtype == bool else _REDUCERS).get(combine)
    if not axes:
        return x
    sizes = [x.shape[axis] for axis in axes]
    if reducer is not None and math.prod(sizes) <= _FEW and x.size >= _MANY and x.dtype.itemsize >= 4:
        # XLA fuses these with their neighbours, where a reduction would first get its operand in memory.
        parts = [_at(x, axes, place) for place in np.ndindex(*sizes)]
        result = functools.reduce(functools.partial(apply, combine.__name__), parts)
        return result if keepdims else jnp.squeeze(result, axes)
    if reducer is not None and not (x.dtype.kind == "c" and combine in (np.maximum, np.minimum)):
        result = reducer(x, axes, keepdims=keepdims).astype(x.dtype)
        if combine in (np.maximum, np.minimum) and jnp.issubdtype(x.dtype, jnp.floating):
            # XLA's vectorised reductions for the CPU may drop a NaN.
            result = jnp.where(jnp.any(jnp.isnan(x), axes, keepdims=keepdims), math.nan, result)
        return result
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    rows = jnp.transpose(x, [*axes, *kept]).reshape(math.prod(x.shape[axis] for axis in axes), *shape)
    if combine.identity is not None:
        identity = combine.reduce(np.empty(0, x.dtype), dtype=x.dtype)
        rows = jnp.concatenate([jnp.full((1, *shape), identity), rows])
    result = _cumulative(rows, combine=combine, axis=0)[-1]
    return jnp.expand_dims(result, axes) if keepdims else result


@lowers("arg_reduce")
def _arg_reduce(x: Any, *, combine: np.ufunc, axis: int) -> Any:
    if x.dtype.kind == "c":
        extreme = _reduce(x, combine=combine, axes=(axis,), keepdims=True)
        return jnp.argmax((x == extreme) | jnp.isnan(x), axis)
    return (jnp.argmax if combine is np.maximum else jnp.argmin)(x, axis)


@lowers("argsort")
def _argsort(x: Any, *, axis: int, stable: bool, ranks: Any) -> Any:
    keys = [x]
    if x.dtype.kind == "c":
        keys = [2 * jnp.isnan(x.real).astype(np.int8) + jnp.isnan(x.imag), x.real, x.imag]
    return lax.sort([*keys, lax.broadcasted_iota(INDEX, x.shape, axis)], axis, num_keys=len(keys))[-1]


@lowers("sort")
def _sort(x: Any, *, axis: int, **params: Any) -> Any:
    if x.dtype.kind == "c":
        return jnp.take_along_axis(x, _argsort(x, axis=axis, **params), axis)
    return lax.sort(x, axis)


@lowers("search")
def _search(table: Any, values: Any, *, right: bool) -> Any:
    if table.ndim > 1:
        return jax.vmap(functools.partial(_search, right=right))(table, values)
    return jnp.searchsorted(table, values, "right" if right else "left").astype(INDEX)

"""Creation, joining, indexing by arrays and writes. A write is lowered to its destination's new value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ndflow.backends.functional.protocol import NoLowering
from ndflow.core.array import Shape
from ndflow.core.dtypes import INDEX, DType
from ndflow.jax.elementwise import apply, converted
from ndflow.jax.failures import checked, is_symbolic
from ndflow.jax.table import lowers

lowers("iota")(lambda *, size: lax.iota(INDEX, size))
lowers("constant")(lambda *, value: jnp.array(value))
lowers("element", "stop_gradient")(lambda x: x)
lowers("custom_rule")(lambda *values, rule: values[: rule.values])
lowers("cast")(lambda x, *, dtype, order: converted(x, dtype))
lowers("where")(jnp.where)
lowers("concatenate")(lambda *values, axis: jnp.concatenate(values, axis))


@lowers("fill")
def _fill(*, shape: Shape, dtype: DType, value: Any, order: Any) -> Any:
    return lax.full(shape, dtype.type(0) if value is None else value, dtype)


@lowers("write", "assign")
def _write(destination: Any, source: Any, *, combine: np.ufunc | None) -> Any:
    if combine is None:
        return jnp.broadcast_to(source, destination.shape)
    return apply(combine.__name__, destination, source)


def _places(x: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """Indices of one shape. Only those that are used are checked, as in NumPy."""
    pairs = zip(jnp.broadcast_arrays(*indices), x.shape, strict=False)
    return tuple([checked(index, size) for index, size in pairs])


@lowers("gather")
def _gather(x: Any, *indices: Any) -> Any:
    if not indices:
        return x
    places = _places(x, indices)
    if not x.size:
        return jnp.zeros((*places[0].shape, *x.shape[len(places) :]), x.dtype)
    return jnp.asarray(x).at[places].get(mode="clip", wrap_negative_indices=False)


def scatter_flat(rows: Any, places: Any, updates: Any) -> Any:
    """`rows[places] = updates` for a vector of places. The last of repeated ones wins, on every device."""
    turns, count = lax.iota(INDEX, len(places)), len(rows)
    if count <= 16 * len(places):
        wins = jnp.zeros(count, INDEX).at[places].max(turns)[places] == turns
    else:
        ordered, order = lax.sort_key_val(places, turns)
        wins = jnp.zeros(len(places), bool).at[order].set(ordered != jnp.append(ordered[1:], -1))
    return rows.at[jnp.where(wins, places, count)].set(updates, mode="drop")


_METHODS: dict[Any, str] = {
    np.add: "add",
    np.subtract: "subtract",
    np.multiply: "multiply",
    np.maximum: "max",
    np.minimum: "min",
}
_OF_BOOLEANS: dict[Any, str] = {
    **dict.fromkeys((np.add, np.maximum, np.logical_or, np.bitwise_or), "max"),
    **dict.fromkeys((np.multiply, np.minimum, np.logical_and, np.bitwise_and), "min"),
}


@lowers("scatter")
def _scatter(destination: Any, source: Any, *indices: Any, combine: np.ufunc | None) -> Any:
    if not indices:
        return _write(destination, source, combine=combine)
    places, rest = _places(destination, indices), destination.shape[len(indices) :]
    if not (destination.size and places[0].size):
        return destination
    updates = jnp.broadcast_to(source, (*places[0].shape, *rest))
    if combine is None and places[0].size == 1:
        return destination.at[places].set(updates)
    method = (_OF_BOOLEANS if destination.dtype == bool else _METHODS).get(combine)
    if method is not None and not (destination.dtype.kind == "c" and method in ("max", "min")):
        return getattr(destination.at[places], method)(updates)
    flat = jnp.ravel(jnp.ravel_multi_index(places, destination.shape[: len(places)], "clip"))
    rows, updates = destination.reshape(-1, *rest), updates.reshape(-1, *rest)
    if combine is None:
        return scatter_flat(rows, flat, updates).reshape(destination.shape)

    def update(turn: Any, rows: Any) -> Any:
        return rows.at[flat[turn]].set(apply(combine.__name__, rows[flat[turn]], updates[turn]))

    if combine is np.power or getattr(np, combine.__name__, None) is not combine:
        raise NoLowering
    return lax.fori_loop(0, len(flat), update, rows).reshape(destination.shape)


@lowers("nonzero")
def _nonzero(mask: Any) -> tuple[Any, ...]:
    if is_symbolic(mask):
        raise NoLowering
    return jnp.nonzero(mask)


@lowers("noise")
def _noise(key: Any, *parameters: Any, kind: str, shape: Shape, dtype: DType) -> Any:
    if key.ndim > 1:
        return jax.vmap(lambda *row: _noise(*row, kind=kind, shape=shape, dtype=dtype))(key, *parameters)
    key = jax.random.fold_in(jax.random.key(key[0], impl="threefry2x32"), key[1].astype(np.uint32))
    if kind == "bits":
        return (jax.random.bits(key, shape, np.uint64) >> 1).astype(dtype)
    if not math.prod(shape):
        return jnp.zeros(shape, dtype)
    if kind == "binomial":
        return jax.random.binomial(key, *parameters, shape).astype(dtype)
    return getattr(jax.random, kind)(key, *parameters, shape, dtype)

"""Each step of a view, as a read of a value and as an update, which XLA makes in place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ndflow.backends.functional.layouts import expand_ellipsis
from ndflow.backends.functional.protocol import LoweredViewStep
from ndflow.core.layout import inverse
from ndflow.jax.failures import checked, is_symbolic
from ndflow.primitives.views import RUN_TIME


class _Box:
    """What an index step selects: a block of the parent, and on each axis every so many of its elements."""

    def __init__(self, move: LoweredViewStep) -> None:
        given = iter(move.indices)
        entries = [
            entry for entry in expand_ellipsis(move.params["key"], len(move.before)) if entry is not None
        ]
        self.starts: list[Any] = []
        chosen = []
        for entry, size in zip(entries, move.before, strict=True):
            entry = next(given) if entry is RUN_TIME else entry
            if is_symbolic(entry):
                chosen.append(range(1))
                self.starts.append(checked(entry, size))
            else:
                chosen.append(range(size)[entry] if type(entry) is slice else range(size)[int(entry) :][:1])
                self.starts.append(np.int64(min(chosen[-1][0], chosen[-1][-1]) if chosen[-1] else 0))
        self.counts = [len(each) for each in chosen]
        self.steps = [abs(each.step) if len(each) > 1 else 1 for each in chosen]
        self.extents = [(count - 1) * step + 1 for count, step in zip(self.counts, self.steps, strict=True)]
        self.backwards = [axis for axis, each in enumerate(chosen) if each.step < 0]

    def of(self, x: Any) -> Any:
        if any(map(is_symbolic, self.starts)):
            return lax.dynamic_slice(x, self.starts, self.extents, allow_negative_indices=False)
        starts = list(map(int, self.starts))
        return lax.slice(x, starts, [at + extent for at, extent in zip(starts, self.extents, strict=True)])


def _index(x: Any, move: LoweredViewStep) -> Any:
    box = _Box(move)
    if 0 in move.after or 0 in move.before:
        return jnp.zeros(move.after, x.dtype)
    x = x if tuple(box.extents) == move.before and not any(map(is_symbolic, box.starts)) else box.of(x)
    if box.extents != box.counts:
        x = lax.slice(x, [0] * x.ndim, box.extents, box.steps)
    return jnp.reshape(lax.rev(x, box.backwards) if box.backwards else x, move.after)


def _put_index(parent: Any, values: Any, move: LoweredViewStep) -> Any:
    box = _Box(move)
    if 0 in move.after or 0 in move.before:
        return parent
    values = jnp.reshape(values, box.counts)
    values = lax.rev(values, box.backwards) if box.backwards else values
    if box.extents != box.counts:
        gaps = [(0, 0, step - 1) for step in box.steps]
        is_new = lax.pad(jnp.ones(box.counts, bool), np.False_, gaps)
        values = lax.select(is_new, lax.pad(values, values.dtype.type(0), gaps), box.of(parent))
    if values.shape == move.before:
        return values
    updated = lax.dynamic_update_slice(parent, values, box.starts, allow_negative_indices=False)
    if values.size == 1 or any(map(is_symbolic, box.starts)):
        return updated
    # At constant offsets XLA would recompute a later read of `values` from `parent`, and so have to copy it.
    return lax.optimization_barrier(updated)


def _restride(x: Any, move: LoweredViewStep) -> Any:
    if 0 in move.after:
        return jnp.zeros(move.after, x.dtype)
    strides = [math.prod(move.before[axis + 1 :]) for axis in range(len(move.before))]
    positions = jnp.zeros(move.after, np.int64)
    for axis, counts in enumerate(move.params["moves"]):
        stride = sum(count * stride for count, stride in zip(counts, strides, strict=True))
        positions += lax.broadcasted_iota(np.int64, move.after, axis) * stride
    return jnp.ravel(x).at[positions].get(mode="promise_in_bounds")


def reinterpreted(x: Any, dtype: Any, shape: Any) -> Any:
    return jnp.ravel(x).view(dtype).reshape(shape)


def _put_part(parent: Any, values: Any, move: LoweredViewStep) -> Any:
    if move.params["imaginary"]:
        return lax.complex(jnp.real(parent), values)
    return lax.complex(values, jnp.imag(parent))


reads: dict[str, Callable[[Any, LoweredViewStep], Any]] = {
    "index": _index,
    "transpose": lambda x, move: jnp.transpose(x, move.params["axes"]),
    "reshape": lambda x, move: jnp.reshape(x, move.after),
    "broadcast": lambda x, move: jnp.broadcast_to(x, move.after),
    "restride": _restride,
    "part": lambda x, move: (jnp.imag if move.params["imaginary"] else jnp.real)(x),
    "reinterpret": lambda x, move: reinterpreted(x, move.params["dtype"], move.after),
}

writes: dict[str, Callable[[Any, Any, LoweredViewStep], Any]] = {
    "index": _put_index,
    "transpose": lambda parent, x, move: jnp.transpose(x, inverse(move.params["axes"])),
    "reshape": lambda parent, x, move: jnp.reshape(x, move.before),
    "part": _put_part,
    "reinterpret": lambda parent, x, move: reinterpreted(x, parent.dtype, move.before),
}

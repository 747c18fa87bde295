"""Jacobians: a batch of backward or forward passes over a log, in chunks that bound memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ndflow.core.array import Array, Shape
from ndflow.core.dtypes import DType, is_inexact
from ndflow.core.errors import NoGradientError
from ndflow.primitives.creation import convert, empty, full, iota
from ndflow.primitives.views import along, expanded, moved, reshaped, stretched
from ndflow.primitives.writing import write
from ndflow.transforms.autodiff.reverse import Tape
from ndflow.transforms.batching.batcher import run_batched

#: No intermediate of a chunk has many more elements than this.
_CHUNK_ELEMENTS = 1 << 20
#: Forward mode serves a target with at least this many elements, and this many times the sources'.
_TALL_COUNT, _TALL_RATIO = 256, 8

Found = list[Array | None]


def _chunk_for(log: Tape, y: Array) -> int:
    log.keeper.settle()
    sizes = [math.prod(place.layouts[0].shape) for node in log.nodes for place in node.places if place]
    return max(1, _CHUNK_ELEMENTS // max(1, y.size, *sizes))


def _over_basis(function: Callable[[Array], Found], count: int, dtype: DType, chunk: int) -> Found:
    """The function's results for each row of an identity matrix, stacked."""
    results: dict[int, Array] = {}
    for start in range(0, count, chunk):
        size = min(chunk, count - start)
        bases = convert(expanded(iota(size=size) + start, (1,)) == iota(size=count), dtype)
        found = run_batched(function, size, [bases], [True])
        if size == count:
            return found
        for position, rows in enumerate(found):
            if rows is not None:
                if start == 0:
                    results[position] = empty((count, *rows.shape[1:]), rows.dtype)
                write(along(results[position], 0, slice(start, start + size)), rows, combine=None)
    return [results.get(position) for position in range(len(found))]


def _by_rows(log: Tape, y: Array, shape: Shape, sources: Sequence[Array], chunk: int) -> Found:
    def pull_back(basis: Array) -> Found:
        seed = stretched(reshaped(basis, shape), y.shape)
        found = log.backward([(y, seed)], sources)
        if y.dtype.kind != "c":
            return found
        # A seed of 1 differentiates the target's real part. A real source needs the imaginary part too.
        turned = log.backward([(y, seed * 1j)], sources)
        return [
            None if re is None or im is None else re.conj() if re.dtype.kind == "c" else re + 1j * im
            for re, im in zip(found, turned, strict=True)
        ]

    return _over_basis(pull_back, math.prod(shape), y.dtype, chunk)


def _by_columns(log: Tape, y: Array, sources: Sequence[Array], chunk: int) -> Found:
    """The backward pass is linear in its seed, so a second log of it pulls tangents back to the target."""
    seed, transposer = full(y.shape, y.dtype, 0), Tape(watch_variables=False)
    transposer.watch(seed)
    with transposer.recorded():
        gradients = log.backward([(y, seed)], sources)

    def columns_for(g: Array) -> Array | None:
        (columns,) = _over_basis(
            lambda basis: transposer.backward([(g, reshaped(basis, g.shape))], [seed]), g.size, g.dtype, chunk
        )
        return None if columns is None else convert(moved(columns, 0, y.ndim), g.dtype)

    return [None if g is None or not g.size else columns_for(g) for g in gradients]


def _has_own_rules(operations: Iterable[Any]) -> bool:
    """Whether all rules are ndflow's. A user's may be nonlinear, as clipping is, and so have no transpose."""
    for each in operations:
        params = getattr(each, "params", None)
        if params is None or "rule" in params:
            return False
        if "body" in params and not _has_own_rules(params["body"].instructions):
            return False
    return True


def jacobian_rows(log: Tape, y: Array, shape: Shape, sources: Sequence[Array], chunk: int | None) -> Found:
    """For each source, the gradients of the elements of the trailing `shape` of `y`, on leading axes."""
    if chunk is not None and chunk < 1:
        raise ValueError(f"parallel_iterations must be at least 1, not {chunk}")
    if not math.prod(shape) or not is_inexact(y.dtype):
        return [None] * len(sources)
    chunk = chunk or _chunk_for(log, y)
    is_tall = shape == y.shape and y.size >= max(_TALL_COUNT, _TALL_RATIO * sum(x.size for x in sources))
    if is_tall and all(x.dtype.kind != "c" for x in (y, *sources)) and _has_own_rules(log.nodes):
        try:
            return _by_columns(log, y, sources, chunk)
        except NoGradientError:
            # Some rule has no derivative of its own, which rows do not need.
            pass
    return _by_rows(log, y, shape, sources, chunk)

"""The constructors of sparse matrices, for values that a transform follows."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import ndflow.numpy as xp
from ndflow.core import trees
from ndflow.core.dispatch import active_interpreters
from ndflow.core.errors import NotComposable
from ndflow.numpy.lookalikes import adapted, is_followed, is_lookalike, plain, without_rule
from ndflow.primitives.checks import ensure
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, convert, iota
from ndflow.primitives.pointwise import where
from ndflow.scipy.registry import require, rule, takes
from ndflow.scipy.sparse.matrix import Sparse, in_format
from ndflow.scipy.sparse.storage import INDICES, Layout


def sparse_rule(original: Any, body: Callable[..., Any]) -> Any:
    """SciPy's own function serves while no transform follows an argument, and where `body` has no rule."""
    name = f"{original.__module__.partition('._')[0]}.{original.__name__}"

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = trees.flatten((args, kwargs))[0]
        if not is_followed(leaves):
            args, kwargs = plain((args, kwargs))
            made = original(*args, **kwargs)
            is_constant = all(issubclass(type(x), (int, float, complex, str, type, np.dtype)) for x in leaves)
            # A recording has to see its arrays being made.
            is_recorded = not all(each.takes_any_shape for each in active_interpreters())
            if is_constant and is_recorded and getattr(made, "format", None) in INDICES and made.ndim == 2:
                return Sparse.of(made, lambda data: constant(value=data))
            return made
        try:
            require(takes(body, args, kwargs))
            ours, options = trees.map_leaves(adapted, (args, kwargs))
            return body(*ours, **options)
        except NotComposable:
            return without_rule(name, original, args, kwargs)

    return rule(original)(call)


def as_sparse(value: Any) -> Sparse:
    """A dense matrix keeps its zeros, which have derivatives too."""
    if type(value) is Sparse:
        return value
    dense = xp.atleast_2d(as_array(value))
    require(dense.ndim == 2)
    rows, columns = xp.divmod(iota(size=dense.size), max(dense.shape[1], 1))
    return Sparse.from_entries(sparse.coo_matrix, dense.shape, dense.flatten(), rows, columns)


def _sizes(shape: Any) -> Any:
    require(len(shape) == 2)
    sizes = tuple(map(operator.index, shape))
    require(min(sizes) > 0)
    return sizes


def _indices(value: Any) -> Any:
    index = as_array(value)
    require(index.ndim == 1 and index.dtype.kind == "i")
    return convert(index, np.promote_types(index.dtype, np.int32))


def _check_within(index: Any, size: int) -> None:
    message = f"an index of a sparse matrix lies outside an axis of size {size}"
    ensure((index >= 0) & (index < size), error=ValueError, message=message)


def _from_places(cls: type, data: Any, places: Any, shape: Any) -> Sparse:
    require(len(places) == 2)
    values, index = as_array(data), list(map(_indices, places))
    require(values.shape == index[0].shape == index[1].shape and values.size)
    shape = _sizes([x.max() + 1 for x in index] if shape is None else shape)
    for x, size in zip(index, shape, strict=True):
        _check_within(x, size)
    return Sparse(cls, Layout("coo", shape), values if cls._format == "coo" else values.copy(), index, True)  # type: ignore[attr-defined]


def _from_pointers(cls: Any, data: Any, indices: Any, pointers: Any, shape: Any) -> Sparse:
    values, indices, pointers = as_array(data), _indices(indices), _indices(pointers)
    require(values.shape == indices.shape and values.size and pointers.size)
    step = -1 if cls._format == "csc" else 1
    shape = _sizes((len(pointers) - 1, indices.max() + 1)[::step] if shape is None else shape)
    require(len(pointers) == shape[::step][0] + 1)
    _check_within(indices, shape[::step][1])
    rises = (pointers[0] == 0) & (pointers[-1] == len(values)) & (pointers[1:] >= pointers[:-1])
    ensure(rises, error=ValueError, message="index pointers must rise from 0 to the number of values")
    return Sparse(cls, Layout(cls._format, shape), values, (indices, pointers), True)


def _from_bands(cls: type, data: Any, offsets: Any, shape: Any) -> Sparse:
    bands, offsets = xp.atleast_2d(as_array(data)), _indices(xp.atleast_1d(as_array(offsets)))
    require(shape is not None and bands.ndim == 2 and len(bands) == len(offsets))
    differ = xp.sum(offsets[:, None] == offsets) == len(offsets)
    ensure(differ, error=ValueError, message="an offset of a diagonal is given twice")
    return Sparse(cls, Layout("dia", _sizes(shape)), bands.reshape(-1), (offsets.astype(np.int32),), True)


def _constructor(cls: Any) -> Callable[..., Sparse]:
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
        if type(arg1) is not tuple:
            require(is_lookalike(arg1) or np.ndim(arg1) == 2 or issubclass(cls, sparse.spmatrix))
            source = as_sparse(arg1).asformat(cls._format)
            require(shape is None or tuple(shape) == source.shape)
            made = Sparse(cls, source._layout, source._values, source._index, source._is_exact)
        elif len(arg1) == 3:
            require(cls._format in ("csr", "csc"))
            made = _from_pointers(cls, *arg1, shape)
        else:
            require(len(arg1) == 2 and np.ndim(arg1[0]))
            made = (_from_bands if cls._format == "dia" else _from_places)(cls, arg1[0], arg1[1], shape)
        made = made.copy() if copy else made
        return made if dtype is None else made.astype(dtype, copy=False)

    return construct


def _diagonals(cls: type) -> Callable[..., Sparse]:
    def diags(
        diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...
    ) -> Any:
        if np.ndim(offsets) == 0:
            require(len(diagonals) and np.ndim(diagonals[0]) == 0)
            diagonals, offsets = [diagonals], [offsets]
        bands, offsets = [xp.atleast_1d(as_array(x)) for x in diagonals], list(map(operator.index, offsets))
        require(0 < len(bands) == len(offsets) == len(set(offsets)) and all(x.ndim == 1 for x in bands))
        height, width = _sizes((len(bands[0]) + abs(offsets[0]),) * 2 if shape is None else shape)
        parts = []
        for band, offset in zip(bands, offsets, strict=True):
            length = min(height + offset, width - offset, height, width)
            require(length >= 0 and (len(band) >= length or len(band) == 1))
            steps = iota(size=length)
            values = xp.broadcast_to(band[:length], (length,))
            parts.append((values, steps + max(-offset, 0), steps + max(offset, 0)))
        values, rows, columns = map(xp.concatenate, zip(*parts, strict=True))
        if dtype is ...:
            dtype = np.common_type(*[np.empty(0, x.dtype) for x in bands])
        values = values if dtype is None else values.astype(dtype, copy=False)
        return Sparse.from_entries(in_format(cls, format), (height, width), values, rows, columns)

    return diags


def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Sparse:
    shape = (len(data[0]),) * 2 if m is None and n is None else m if n is None else (m, n)
    return _from_bands(sparse.dia_matrix, data, diags, shape).asformat(format)


def _kron(A: Any, B: Any, format: Any = None) -> Sparse:
    first, second = as_sparse(A), as_sparse(B)
    (a, rows, columns), (b, down, across), (height, width) = first.entries(), second.entries(), second.shape
    entries = a[:, None] * b, rows[:, None] * height + down, columns[:, None] * width + across
    is_array = any(issubclass(x._cls, sparse.sparray) for x in (first, second))
    cls = in_format(sparse.coo_array if is_array else sparse.coo_matrix, format)
    return Sparse.from_entries(
        cls, (first.shape[0] * height, first.shape[1] * width), *map(xp.ravel, entries)
    )


def _extents(lines: Any, axis: int) -> list[int]:
    sizes = [{block.shape[axis] for block in line if block is not None} for line in lines]
    require(all(len(each) == 1 for each in sizes))
    return list(itertools.accumulate([each.pop() for each in sizes], initial=0))


def _blocks(blocks: Any, format: Any = None, dtype: Any = None, is_array: bool = False) -> Sparse:
    grid = [[None if block is None else as_sparse(block) for block in row] for row in blocks]
    require(len({len(row) for row in grid}) == 1)
    tops, lefts = _extents(grid, 0), _extents(zip(*grid, strict=True), 1)
    parts, formats = [], set()
    for top, row in zip(tops, grid, strict=False):
        for left, block in zip(lefts, row, strict=False):
            formats.add(None if block is None else block.format)
            if block is not None:
                values, rows, columns = block.entries()
                parts.append((values, rows + top, columns + left))
                is_array |= issubclass(block._cls, sparse.sparray)
    format = format or (formats.pop() if formats in ({"csr"}, {"csc"}) else "coo")
    cls = in_format(sparse.coo_array if is_array else sparse.coo_matrix, format)
    made = Sparse.from_entries(cls, (tops[-1], lefts[-1]), *map(xp.concatenate, zip(*parts, strict=True)))
    return made if dtype is None else made.astype(dtype)


def _block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Sparse:
    grid = [[block if at == row else None for at in range(len(mats))] for row, block in enumerate(mats)]
    return _blocks(grid, format or "coo", dtype)


def _triangle(keeps: Callable[[Any, int], Any]) -> Callable[..., Sparse]:
    def triangle(A: Any, k: int = 0, format: Any = None) -> Sparse:
        whole = as_sparse(A)
        values, rows, columns = whole.entries()
        kept = where(keeps(columns - rows, k), values, values.dtype.type(0))
        return Sparse.from_entries(in_format(whole._cls, format or "coo"), whole.shape, kept, rows, columns)

    return triangle


def _from_sizes_alone(*args: Any, **kwargs: Any) -> Any:
    raise NotComposable("an identity matrix holds no value that could have a derivative")


for _format, _flavour in itertools.product(INDICES, ("array", "matrix")):
    _cls = getattr(sparse, f"{_format}_{_flavour}")
    sparse_rule(_cls, _constructor(_cls))
for _original in (sparse.eye, sparse.eye_array, sparse.identity):
    sparse_rule(_original, _from_sizes_alone)
sparse_rule(sparse.diags, _diagonals(sparse.dia_matrix))
sparse_rule(sparse.diags_array, _diagonals(sparse.dia_array))
sparse_rule(sparse.spdiags, _spdiags)
sparse_rule(sparse.kron, _kron)
sparse_rule(sparse.bmat, _blocks)
sparse_rule(sparse.block_array, lambda blocks, **options: _blocks(blocks, **options, is_array=True))
sparse_rule(sparse.hstack, lambda blocks, format=None, dtype=None: _blocks([blocks], format, dtype))
sparse_rule(
    sparse.vstack, lambda blocks, format=None, dtype=None: _blocks([[x] for x in blocks], format, dtype)
)
sparse_rule(sparse.block_diag, _block_diag)
sparse_rule(sparse.tril, _triangle(operator.le))
sparse_rule(sparse.triu, _triangle(operator.ge))

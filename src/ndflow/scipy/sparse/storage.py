"""How a sparse matrix's values and indices are stored, and SciPy's product with them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import _sparsetools

import ndflow.numpy as xp
from ndflow.core.array import Array, Spec
from ndflow.core.dtypes import INDEX
from ndflow.primitives.creation import convert, iota
from ndflow.primitives.matrices import as_column
from ndflow.primitives.pointwise import conjugated, where
from ndflow.scipy.routines import LinearMap, Routine, rows_at

#: The attributes that hold each format's indices.
INDICES = {
    "csr": ("indices", "indptr"),
    "csc": ("indices", "indptr"),
    "coo": ("row", "col"),
    "dia": ("offsets",),
}
_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


@functools.lru_cache(maxsize=64)
def _blank(format: str, shape: tuple[int, int]) -> tuple[type, dict[str, Any]]:
    template = getattr(sparse, f"{format}_array")(shape)
    return type(template), vars(template) | dict.fromkeys(vars(template).keys() & {"indptr"})


class _Majors(Routine):
    """The row of each value of a CSR matrix. Values past the last row's are padding."""

    ranks = (1, 1)

    def run(self, minors: Any, pointers: Any) -> Sequence[Any]:
        majors = np.zeros(len(minors), INDEX)
        majors[: pointers[-1]] = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
        return (majors,)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return (Spec(operands[0].shape, INDEX),)


class Layout(NamedTuple):
    """In each format the values are one vector. COO may name a place twice, and then means the sum."""

    format: str
    shape: tuple[int, int]

    @property
    def ranks(self) -> tuple[int, ...]:
        return (1,) * (1 + len(INDICES[self.format]))

    def matrix(self, values: Any, *index: Any) -> Any:
        """SciPy's object over these NumPy arrays. Its constructor's checks would cost more than a product."""
        cls, attributes = _blank(*self)
        made: Any = object.__new__(cls)
        vars(made).update(attributes, data=values)
        if self.format == "coo":
            made.coords, made.has_canonical_format = index, False
        elif self.format == "dia":
            made.data, made.offsets = values.reshape(len(index[0]), -1 if len(values) else 0), index[0]
        else:
            made.indices, made.indptr = index
        return made

    def transposed(self, index: Sequence[Any]) -> tuple[Layout, Sequence[Any]]:
        """For the same values. DIA has no such form."""
        layout = Layout(_TRANSPOSED[self.format], self.shape[::-1])
        return layout, index[::-1] if self.format == "coo" else index

    def adjoint(self, values: Any, *index: Any) -> Any:
        values = values.conj() if values.dtype.kind == "c" else values
        if self.format == "dia":
            bands = self.matrix(values, *index)
            # SciPy's transpose would take in values that lie past the last column.
            bands.data = bands.data[:, : self.shape[1]]
            return bands.T
        layout, turned = self.transposed(index)
        return layout.matrix(values, *turned)

    def places(self, count: int, *index: Array) -> tuple[Any, Any, Any]:
        """The row and column of each of `count` values, and which lie in the matrix if not all do."""
        if self.format == "coo":
            return convert(index[0], INDEX), convert(index[1], INDEX), None
        if self.format != "dia":
            majors, minors = _Majors("sparse.tocoo")(*index)[0], convert(index[0], INDEX)
            return (majors, minors, None) if self.format == "csr" else (minors, majors, None)
        columns = iota(size=count // max(index[0].shape[-1], 1))
        rows = columns - as_column(index[0])
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
        found = where(inside, rows, 0), where(inside, columns, 0), inside
        return tuple([x.reshape(*x.shape[:-2], count) for x in found])  # type: ignore[return-value]


class SparseMap(LinearMap):
    """Its operands are the values, the indices, and dense columns. As it stands it is the product."""

    inverts = False

    def __init__(self, name: str, layout: Layout, count: int) -> None:
        super().__init__(name)
        self.layout, self.count, self.ranks = layout, count, (*layout.ranks, 2)

    def matrix(self, *data: Any) -> Any:
        return self.layout.adjoint(*data) if self.is_adjoint else self.layout.matrix(*data)

    def apply(self, *data: Any) -> Any:
        return self.matrix(*data[:-1]) @ data[-1]

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return (Spec((self.layout.shape[self.is_adjoint], operands[-1].shape[1]), operands[-1].dtype),)

    def stored(self, p: Array, q: Array, *places: Array) -> Array:
        rows, columns, inside = self.layout.places(self.count, *places)
        found = xp.sum(rows_at(p, rows) * conjugated(rows_at(q, columns)), -1)
        return found if inside is None else where(inside, found, 0)


class VectorProduct(Routine):
    """The product with one vector. Solvers repeat it so often that it goes straight to SciPy's loop."""

    takes_stacks = True

    def __init__(self, product: SparseMap) -> None:
        super().__init__("sparse.matmul")
        self._product, self.ranks = product, (*product.layout.ranks, 1)
        format, self._shape = product.layout
        if product.is_adjoint:
            format, self._shape = _TRANSPOSED.get(format, ""), self._shape[::-1]
        self._loop = getattr(_sparsetools, f"{format}_matvec") if format in ("csr", "csc") else None

    def run(self, *data: Any) -> Sequence[Any]:
        if self._loop is None or data[0].dtype.kind != "f":
            return (self._product.apply(*data),)
        values, minors, pointers, x = data
        y = np.zeros(self._shape[0], x.dtype)
        self._loop(*self._shape, pointers, minors, values, x, y)
        return (y,)

    def specs(self, *operands: Spec) -> Sequence[Spec]:
        return (Spec(self._shape[:1], operands[-1].dtype),)

    def batch(self, size: int, operands: Any, batched: Any) -> tuple[Array, ...]:
        return (self._product.batch(size, [*operands[:-1], as_column(operands[-1])], batched)[0][..., 0],)

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return self._product.saves(wanted)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        *matrix, x = operands
        gradients: list[Any] = [None] * len(operands)
        if wanted[-1]:
            (gradients[-1],) = VectorProduct(self._product.flipped())(*matrix, g[0])
        if wanted[0]:
            p, q = (x, g[0]) if self._product.is_adjoint else (g[0], x)
            gradients[0] = self._product.stored(as_column(p), as_column(q), *matrix[1:])
        return gradients

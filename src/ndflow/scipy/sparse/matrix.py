"""The lookalike of a sparse matrix or array with two axes.

One that is computed from others is stored as COO with repeated places, whatever format it reports. So sums,
scalings and stacks need no sorting, and their sizes do not depend on data.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

import ndflow.numpy as xp
from ndflow.core.array import Array, shared
from ndflow.core.errors import NotComposable
from ndflow.numpy.lookalikes import Lookalike, is_lookalike, or_by_library, plain
from ndflow.numpy.matrix_class import Matrix
from ndflow.numpy.protocols import is_asked_by_sparse_operator
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import convert, iota
from ndflow.primitives.pointwise import conjugated, where
from ndflow.scipy.registry import require
from ndflow.scipy.sparse import patterns
from ndflow.scipy.sparse.storage import INDICES, Layout, SparseMap, VectorProduct

#: By a name in a compiled function, a class and a shape: how many values such a matrix was recorded with.
_counts: dict[tuple[Any, ...], int] = {}
_MAX_COUNTS = 256
_BY_UFUNC: dict[Any, Any] = {np.matmul: operator.matmul, np.add: operator.add, np.subtract: operator.sub}


@functools.lru_cache(maxsize=512)
def result_class(operation: Callable[..., Any], *classes: Any) -> Any:
    """The class that SciPy gives the result, found on matrices of one element."""
    return type(operation(*[cls(np.ones((1, 1))) for cls in classes]))


def in_format(cls: type, format: str | None) -> Any:
    flavour = "matrix" if issubclass(cls, sparse.spmatrix) else "array"
    require(format is None or hasattr(sparse, f"{format}_{flavour}"))
    return cls if format is None else getattr(sparse, f"{format}_{flavour}")


def _padded(name: str, capacity: int, matrix: Any) -> Any:
    stored = getattr(matrix, name)
    if not capacity // 16 <= len(stored) <= capacity:
        return None
    room = np.zeros(capacity, stored.dtype)
    room[: len(stored)] = stored
    return room


def _flat_values(matrix: Any) -> Any:
    return matrix.data.reshape(-1)


def _is_scalar(value: Any) -> bool:
    return is_weak(value) or (not is_lookalike(value) and as_array(value).ndim == 0)


class Sparse(Lookalike):
    ndim = 2

    def __init__(
        self, cls: Any, layout: Layout, values: Any, index: Sequence[Any], is_exact: bool = False
    ) -> None:
        #: With `_is_exact`, what is stored is what SciPy would store, once repeated places are summed.
        vars(self).update(_cls=cls, _layout=layout, _values=values, _index=tuple(index), _is_exact=is_exact)

    @classmethod
    def from_entries(cls, kind: Any, shape: Any, values: Any, rows: Any, columns: Any) -> Sparse:
        return cls(kind, Layout("coo", tuple(shape)), values, (rows, columns))

    @classmethod
    def of(cls, value: Any, array: Callable[[Any], Array] = shared) -> Any:
        if value.ndim != 2:
            return None
        stored = value if value.format in INDICES else value.tocsr()
        index = [array(getattr(stored, name)) for name in INDICES[stored.format]]
        layout = Layout(stored.format, value.shape)
        return cls(type(value), layout, array(_flat_values(stored)), index, stored is value)

    @classmethod
    def guarded(cls, value: Any, name: str, array: Callable[..., Array], fixed: Callable[..., None]) -> Any:
        if (
            value.ndim != 2
            or value.format not in INDICES
            or getattr(sparse, type(value).__name__, 0) is not type(value)
        ):
            return None
        fixed(operator.attrgetter("shape"))
        key, count = (name, type(value), value.shape), value.data.size
        if len(_counts) > _MAX_COUNTS:
            _counts.clear()
        # Once the count has changed, leave room, so that other patterns need no recording of their own.
        varies = _counts.setdefault(key, count) != count and value.format != "dia"
        capacity = 2 * count + 8
        values, *index = [
            array(functools.partial(_padded, each, capacity) if varies and each != "indptr" else getter)
            for each, getter in [
                ("data", _flat_values if value.format == "dia" else operator.attrgetter("data")),
                *[(each, operator.attrgetter(each)) for each in INDICES[value.format]],
            ]
        ]
        return cls(type(value), Layout(value.format, value.shape), values, index, is_exact=not varies)

    def _arrays(self) -> list[Array]:
        return [self._values, *self._index]

    def _with_values(self, values: Array) -> Sparse:
        return Sparse(self._cls, self._layout, values, self._index, self._is_exact)

    def _build(self, fetch: Callable[[Array], Any]) -> Any:
        made = self._cls(self._layout.matrix(*map(fetch, self._arrays())), copy=True)
        if not self._is_exact and hasattr(made, "eliminate_zeros"):
            made.sum_duplicates()
            made.eliminate_zeros()
        return made

    def _dense(self) -> Array:
        raise NotComposable("a sparse matrix is no array: use its toarray()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        boxed = np.empty((), object)
        boxed[()] = None if is_asked_by_sparse_operator() else plain(self)
        return boxed

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if function in (np.sum, np.mean, np.transpose) and args[0] is self:
            return getattr(self, function.__name__)(*args[1:], **kwargs)
        # NumPy's operators arrive as ufuncs, where SciPy's own class would have had them reflected.
        function = operator.mul if function is np.multiply else _BY_UFUNC.get(function, function)
        name = function.__name__
        if kwargs or len(args) != 2 or getattr(operator, name, None) is not function:
            return NotImplemented
        method = getattr(Sparse, f"__{name}__" if args[0] is self else f"__r{name}__", None)
        return NotImplemented if method is None else method(self, args[args[0] is self])

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # SciPy's operator then leaves the work to the reflected one here.
        return Sparse if is_asked_by_sparse_operator() else self._cls

    shape = property(lambda self: self._layout.shape)
    dtype = property(lambda self: self._values.dtype)
    format = property(lambda self: self._cls._format)
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._with_values(self._values.real))

    def entries(self) -> tuple[Any, Any, Any]:
        """The values, rows and columns."""
        rows, columns, inside = self._layout.places(len(self._values), *self._index)
        return (
            self._values if inside is None else where(inside, self._values, self.dtype.type(0)),
            rows,
            columns,
        )

    def summed(self) -> Sparse:
        """With each place once, in the order of its format."""
        values, *places = self.entries()
        step = -1 if self.format == "csc" else 1
        majors, minors = places[::step]
        *places, positions = patterns.distinct(majors, minors, self.shape[::step][1])
        totals = xp.zeros(len(places[0]), self.dtype)
        xp.add.at(totals, positions, values)
        return Sparse(self._cls, Layout("coo", self.shape), totals, places[::step], self._is_exact)

    def _stored(self, name: str) -> Any:
        """One of the arrays that SciPy stores, such that a write to it changes the matrix."""
        if self.format not in INDICES or name not in ("data", *INDICES[self.format]):
            return self.__getattr__(name)
        if not self._is_exact:
            self._by_library("asformat", self.format)
        elif self._layout.format != self.format:
            values, *places = self.summed().entries()
            step = -1 if self.format == "csc" else 1
            majors, minors = places[::step]
            pointers = xp.searchsorted(majors, iota(size=self.shape[::step][0] + 1))
            index = [x.astype(self._index[0].dtype) for x in (minors, pointers)]
            Sparse.__init__(self, self._cls, Layout(self.format, self.shape), values, index, True)
        if name != "data":
            return self._index[INDICES[self.format].index(name)]
        return self._values.reshape(len(self._index[0]), -1) if self.format == "dia" else self._values

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_original":
            vars(self)[name] = value
        elif name == "data" and value is self._values:
            pass
        elif name == "data" and self._original is None and np.shape(value) == self.data.shape:
            vars(self)["_values"] = as_array(value).reshape(-1)
        else:
            self._by_library("__setattr__", name, value)

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        if format not in INDICES:
            return self._by_library("asformat", format, copy)
        is_exact = self._is_exact and self.format == "coo" and format != "dia"
        return Sparse(in_format(self._cls, format), self._layout, self._values.copy(), self._index, is_exact)

    def copy(self) -> Sparse:
        return Sparse(
            self._cls, self._layout, self._values.copy(), [x.copy() for x in self._index], self._is_exact
        )

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Sparse:
        source = self if np.dtype(dtype).kind in "fc" else self.summed()
        return source._with_values(source._values.astype(dtype, casting=casting, copy=copy))

    def conj(self, copy: bool = True) -> Sparse:
        return self._with_values(conjugated(self._values).copy())

    conjugate = conj

    def transpose(self, axes: None = None, copy: bool = False) -> Sparse:
        cls = result_class(_transposed, self._cls)
        if self._layout.format == "dia":
            values, rows, columns = self.entries()
            return Sparse.from_entries(cls, self.shape[::-1], values, columns, rows)
        layout, index = self._layout.transposed(self._index)
        return Sparse(cls, layout, self._values.copy() if copy else self._values, index, self._is_exact)

    def _in_flavour(self, dense: Array) -> Any:
        return Matrix(dense) if issubclass(self._cls, sparse.spmatrix) else dense

    def toarray(self) -> Array:
        values, *places = self.entries()
        dense = xp.zeros(self.shape, self.dtype)
        xp.add.at(dense, tuple(places), values)
        return dense

    def todense(self) -> Any:
        return self._in_flavour(self.toarray())

    @or_by_library
    def sum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        require(axis in (None, 0, 1, -1, -2) and dtype is None and out is None)
        values, *places = self.entries()
        if axis is None:
            return values.sum()
        kept = 1 - axis % 2
        totals = xp.zeros(self.shape[kept], np.zeros(0, self.dtype).sum().dtype)
        xp.add.at(totals, places[kept], values)
        return Matrix(xp.expand_dims(totals, axis)) if issubclass(self._cls, sparse.spmatrix) else totals

    def mean(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        return self.sum(axis, dtype, out) / (
            self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        )

    def diagonal(self, k: int = 0) -> Array:
        values, rows, columns = self.entries()
        size = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        found = xp.zeros(size + 1, self.dtype)
        xp.add.at(found, where(columns - rows == k, columns if k < 0 else rows, size), values)
        return found[:size]

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def product(self, dense: Any) -> Any:
        """With a vector or a matrix on its right."""
        x = as_array(dense)
        require(x.ndim in (1, 2) and len(x) == self.shape[1])
        dtype = np.result_type(self.dtype, x.dtype)
        require(dtype.char != "e" and dtype.kind != "V")
        product = SparseMap("sparse.matmul", self._layout, len(self._values))
        routine = product if x.ndim == 2 else VectorProduct(product)
        return routine(convert(self._values, dtype), *self._index, convert(x, dtype))[0]

    @or_by_library
    def __matmul__(self, other: Any) -> Any:
        if type(other) is not Sparse:
            return self._in_flavour(self.product(other)) if type(other) is Matrix else self.product(other)
        require(self.shape[1] == other.shape[0])
        (a, rows, inner), (b, outer, columns) = self.entries(), other.entries()
        left, right = patterns.matches(inner, outer)
        cls, shape = result_class(operator.matmul, self._cls, other._cls), (self.shape[0], other.shape[1])
        return Sparse.from_entries(cls, shape, a[left] * b[right], rows[left], columns[right]).summed()

    @or_by_library
    def __rmatmul__(self, other: Any) -> Any:
        if type(other) is Sparse:
            return other @ self
        found = self.T.product(as_array(other).T).T
        return self._in_flavour(found) if type(other) is Matrix else found

    def dot(self, other: Any) -> Any:
        return self * other if _is_scalar(other) else self @ other

    @or_by_library
    def multiply(self, other: Any) -> Sparse:
        if type(other) is Sparse:
            require(self.shape == other.shape)
            (a, rows, columns), (b, down, across) = self.entries(), other.entries()
            left, right = patterns.matches(rows * self.shape[1] + columns, down * self.shape[1] + across)
            cls = result_class(_multiplied, self._cls, other._cls)
            return Sparse.from_entries(cls, self.shape, a[left] * b[right], rows[left], columns[left])
        if _is_scalar(other):
            return self._with_values(self._values * other)
        factors = as_array(other)
        require(factors.size > 1 and factors.ndim <= 2)
        require(all(n in (1, size) for n, size in zip(factors.shape[::-1], self.shape[::-1], strict=False)))
        values, *places = self.entries()
        values = values * xp.broadcast_to(factors, self.shape)[tuple(places)]
        return Sparse.from_entries(in_format(self._cls, "coo"), self.shape, values, *places)

    @or_by_library
    def __mul__(self, other: Any) -> Any:
        is_product = issubclass(self._cls, sparse.spmatrix) and not _is_scalar(other)
        return self @ other if is_product else self.multiply(other)

    @or_by_library
    def __rmul__(self, other: Any) -> Any:
        if type(other) is Sparse:
            return other * self
        is_product = issubclass(self._cls, sparse.spmatrix) and not _is_scalar(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    @or_by_library
    def __truediv__(self, other: Any) -> Sparse:
        require(type(other) is not Sparse)
        if not _is_scalar(other):
            return self.multiply(1 / as_array(other))
        return (self.astype(float, copy=False) if self.dtype.kind != "c" else self).multiply(1 / other)

    @or_by_library
    def __imul__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        require(self._is_exact or self._original is None)
        operator.imul(self._values, other)
        return self

    @or_by_library
    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1.0 / other) if _is_scalar(other) else NotImplemented

    @or_by_library
    def __add__(self, other: Any) -> Any:
        if type(other) is not Sparse:
            if type(other) is int and other == 0:
                return self.copy()
            require(not _is_scalar(other))
            return self._in_flavour(self.toarray() + xp.broadcast_to(as_array(other), self.shape))
        require(self.shape == other.shape)
        joined = map(xp.concatenate, zip(self.entries(), other.entries(), strict=True))
        return Sparse.from_entries(result_class(operator.add, self._cls, other._cls), self.shape, *joined)

    @or_by_library
    def __radd__(self, other: Any) -> Any:
        return other + self if type(other) is Sparse else self + other

    @or_by_library
    def __sub__(self, other: Any) -> Any:
        return self + -other

    @or_by_library
    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def __neg__(self) -> Sparse:
        return self._with_values(-self._values)

    def __abs__(self) -> Sparse:
        source = self.summed()
        return source._with_values(abs(source._values))

    @or_by_library
    def power(self, n: Any) -> Sparse:
        require(type(n) in (int, float) and n > 0)
        source = self.summed()
        return source._with_values(source._values**n)

    @or_by_library
    def __pow__(self, n: Any) -> Sparse:
        if not issubclass(self._cls, sparse.spmatrix):
            return self.power(n)
        require(type(n) is int and n > 1)
        return functools.reduce(operator.matmul, [self] * n)

    @or_by_library
    def __getitem__(self, key: Any) -> Any:
        keys = key if type(key) is tuple else (key, slice(None))
        require(self.format in ("csr", "csc") and len(keys) == 2)
        require(not any(each is None or each is ... for each in keys))
        chosen = [iota(size=size)[each] for size, each in zip(self.shape, keys, strict=True)]
        ranks = tuple(x.ndim for x in chosen)
        values, *places = self.entries()
        if ranks == (0, 0):
            return where((places[0] == chosen[0]) & (places[1] == chosen[1]), values, 0).sum(dtype=self.dtype)
        is_block = ranks == (2, 2) and chosen[0].shape[1] == chosen[1].shape[0] == 1
        require(is_block or (slice in map(type, keys) and max(ranks) == 1))
        require(min(ranks) or issubclass(self._cls, sparse.spmatrix))
        for axis, wanted in enumerate(chosen):
            if not (type(keys[axis]) is slice and keys[axis] == slice(None)):
                kept, positions = patterns.matches(places[axis], wanted.reshape(-1))
                values, places = values[kept], [x[kept] for x in places]
                places[axis] = positions
        return Sparse.from_entries(self._cls, [x.size for x in chosen], values, *places)


def _transposed(matrix: Any) -> Any:
    return matrix.T


def _multiplied(first: Any, second: Any) -> Any:
    return first.multiply(second)


Sparse.leaves_to_library("setitem", "iter", "len", "bool", "eq", "ne", "lt", "le", "gt", "ge", "round")
for _name in INDICES:
    setattr(Sparse, f"to{_name}", functools.partialmethod(Sparse.asformat, _name))
for _name in ("data", "indices", "indptr", "row", "col", "offsets"):
    setattr(Sparse, _name, property(functools.partial(Sparse._stored, name=_name)))

"""`np.matrix` under a transform: always two axes, and `*` is the matrix product."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import trees
from ndflow.core.array import Array, shared
from ndflow.core.dtypes import is_numeric
from ndflow.numpy.lookalikes import Lookalike, adapted, lookalike_class
from ndflow.numpy.registry import function_for
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import as_array

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "std", "var", "all", "any")
_KEEP_THE_CLASS = ("copy", "astype", "conj", "conjugate", "transpose", "reshape", "clip", "cumsum", "dot")
#: NumPy's functions that make a matrix of a matrix, and those that do not.
_GIVE_MATRICES = {
    "dot",
    "inv",
    "pinv",
    "solve",
    "cholesky",
    "matrix_power",
    "concatenate",
    "hstack",
    "vstack",
}
_GIVE_ARRAYS = {
    "asarray",
    "array",
    "ravel",
    "trace",
    "norm",
    "det",
    "diag",
    "shape",
    "ndim",
    "size",
    "einsum",
}
_OPERATORS = ("add", "sub", "mul", "truediv", "matmul", "pow")
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")


def _bare(tree: Any) -> Any:
    return trees.map_leaves(lambda leaf: ours.A if type(ours := adapted(leaf)) is Matrix else leaf, tree)


class Matrix(Lookalike):
    def __init__(self, values: Any) -> None:
        if values.ndim > 2:
            raise ValueError(f"a matrix has two axes, not shape {values.shape}")
        self.A = values if values.ndim == 2 else values.reshape(1, values.size)

    @classmethod
    def of(cls, value: Any) -> Any:
        return cls(shared(np.asarray(value))) if is_numeric(value.dtype) else None

    @classmethod
    def guarded(cls, value: Any, name: str, array: Callable[..., Array], fixed: Callable[..., None]) -> Any:
        return cls(array(np.asarray)) if is_numeric(value.dtype) else None

    def _arrays(self) -> list[Array]:
        return [self.A]

    def _with_values(self, values: Array) -> Matrix:
        return Matrix(values)

    def _build(self, fetch: Callable[[Array], Any]) -> Any:
        return fetch(self.A).view(np.matrix)

    def _in_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if any(lookalike_class(type(each)) not in (None, Matrix) for each in args):
            other = next(each for each in args if lookalike_class(type(each)) not in (None, Matrix))
            return other._in_function(function, args, kwargs)
        if name in (*_REDUCTIONS, "transpose", "reshape") and args[0] is self:
            return getattr(self, name)(*args[1:], **kwargs)
        args, kwargs = _bare((args, kwargs))
        if function is operator.mul:
            factors = [x if np.ndim(x) == 0 else Matrix(as_array(x)).A for x in args]
            return Matrix(function_for(np.dot)(*factors))
        if function is operator.pow:
            return Matrix(function_for(np.linalg.matrix_power)(*args))
        if getattr(operator, name, None) is function:
            return Matrix(function(*[as_array(x) if type(x) is np.ndarray else x for x in args]))
        if isinstance(function, np.ufunc) and function.nout == 1:
            return Matrix(ufunc_for(function)(*args, **kwargs))
        if name in _GIVE_ARRAYS or (name == "solve" and args[1] is not self.A and args[1].ndim == 1):
            return function_for(function)(*args, **kwargs)
        return Matrix(function_for(function)(*args, **kwargs)) if name in _GIVE_MATRICES else NotImplemented

    __class__ = property(lambda self: np.matrix)
    shape = property(lambda self: self.A.shape)
    dtype = property(lambda self: self.A.dtype)
    size = property(lambda self: self.A.size)
    ndim = 2
    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: Matrix(self.A.T))
    H = property(lambda self: Matrix(self.A.T.conj()))
    real = property(lambda self: Matrix(self.A.real))

    @property
    def I(self) -> Matrix:  # noqa: E743
        invert = np.linalg.inv if self.shape[0] == self.shape[1] else np.linalg.pinv
        return Matrix(function_for(invert)(self.A))

    def ravel(self) -> Matrix:
        return Matrix(self.A.ravel())

    def flatten(self) -> Matrix:
        return Matrix(self.A.flatten())

    def trace(self) -> Matrix:
        return Matrix(self.A.trace())

    def diagonal(self) -> Matrix:
        return Matrix(self.A.diagonal())

    def item(self, *index: Any) -> Any:
        return self.A.item(*index)

    def __len__(self) -> int:
        return len(self.A)

    def __float__(self) -> float:
        return float(self.A)

    def __bool__(self) -> bool:
        return bool(self.A)

    def __getitem__(self, key: Any) -> Any:
        found = self.A[_bare(key)]
        is_column = type(key) is tuple and len(key) == 2 and isinstance(key[1], (int, np.integer))
        return found if not found.ndim else Matrix(found[:, None] if found.ndim == 1 and is_column else found)

    def __setitem__(self, key: Any, value: Any) -> None:
        value = _bare(value)
        is_vector = self.A[_bare(key)].ndim == 1 and np.ndim(value) == 2
        self.A[_bare(key)] = as_array(value).ravel() if is_vector else value

    def __neg__(self) -> Matrix:
        return Matrix(-self.A)

    def __abs__(self) -> Matrix:
        return Matrix(abs(self.A))


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Matrix, axis: Any = None, **options: Any) -> Any:
        found = getattr(self.A, name)(axis, keepdims=axis is not None, **options)
        return found if axis is None else Matrix(found)

    return method


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: Matrix(getattr(self.A, name)(*_bare(args), **kwargs))


def _operator(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Matrix, other: Any) -> Any:
        pair = (adapted(other), self) if is_reflected else (self, adapted(other))
        return self._in_function(function, pair, {})

    return method


def _in_place(function: Any) -> Callable[..., Any]:
    def method(self: Matrix, other: Any) -> Matrix:
        self.A[...] = function(self, other).A
        return self

    return method


for _name in _REDUCTIONS:
    setattr(Matrix, _name, _reduction(_name))
for _name in _KEEP_THE_CLASS:
    setattr(Matrix, _name, _method(_name))
for _name in (*_OPERATORS, *_COMPARISONS):
    setattr(Matrix, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in _OPERATORS:
    setattr(Matrix, f"__r{_name}__", _operator(getattr(operator, _name), is_reflected=True))
    setattr(Matrix, f"__i{_name}__", _in_place(getattr(operator, _name)))

"""Primitives that make a storage: from nothing, from a constant, or as a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.dispatch import bind
from ndflow.core.dtypes import INDEX, DType
from ndflow.core.layout import Order, allocate, order_of, with_leading_axis
from ndflow.core.primitive import Primitive

#: Smaller results are not worth the switch to the pool's allocator.
POOLED_SIZE = 4096


class _Source(Primitive):
    """It has no operands, so it is never batched and has nothing to differentiate."""

    makes_scalars = False
    differentiable = False


class _Fill(_Source):
    """An array of one `value`, a NumPy scalar, or of undefined contents when that is None."""

    def evaluate(self, *, shape: Shape, dtype: DType, value: Any, order: Order) -> Any:
        is_zero = value is not None and not any(value.tobytes())
        data = allocate(shape, dtype, order, zeroed=is_zero)
        if value is not None and not is_zero:
            data[...] = value
        return data

    def infer(self, *, shape: Shape, dtype: DType, value: Any, order: Order) -> Spec:
        return Spec(shape, dtype)


class _Iota(_Source):
    def evaluate(self, *, size: int) -> Any:
        return np.arange(size, dtype=INDEX)

    def infer(self, *, size: int) -> Spec:
        return Spec((size,), INDEX)


class _Constant(_Source):
    """A fresh copy of `value`, a NumPy array that nobody else holds."""

    def evaluate(self, *, value: Any) -> Any:
        return value.copy(order="K")

    def infer(self, *, value: Any) -> Spec:
        return Spec(value.shape, value.dtype)


class Identity(Primitive):
    """The result has the operand's values, so the gradient passes through."""

    def infer(self, x: Any, **params: Any) -> Spec:
        return Spec(x.shape, params.get("dtype", x.dtype))

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return ()

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any, **params: Any) -> list[Array]:
        return [g]


class _Cast(Identity):
    """A copy in another dtype or order of axes. The result is never a scalar."""

    makes_scalars = False

    def evaluate(self, x: Any, *, dtype: DType, order: Order) -> Any:
        if order is None and type(x) is np.ndarray and x.size < POOLED_SIZE:
            return x.astype(dtype, "C")
        data = allocate(x.shape, dtype, order)
        data[...] = x if isinstance(x, np.ndarray) else np.asarray(x)
        return data

    def batch(self, size: int, operands: Any, batched: Any, *, dtype: DType, order: Order) -> Array:
        return self(*operands, dtype=dtype, order=with_leading_axis(order))


class _Element(Identity):
    """The scalar that an array with no axes holds now."""

    def evaluate(self, x: Any) -> Any:
        return x[()]

    def batch(self, size: int, operands: Any, batched: Any) -> Array:
        return copy(*operands)


class _StopGradient(Identity):
    differentiable = False

    def evaluate(self, x: Any) -> Any:
        return x.copy(order="K")

    def batch(self, size: int, operands: Any, batched: Any) -> Array:
        return self(*operands)


fill = _Fill("fill")
iota = _Iota("iota")
constant = _Constant("constant")
cast = _Cast("cast")
element = _Element("element")
stop_gradient = _StopGradient("stop_gradient")


def full(shape: Shape, dtype: DType, value: Any, order: Order = None) -> Array:
    """An array of one Python or NumPy scalar."""
    return fill(shape=shape, dtype=dtype, value=dtype.type(value), order=order)


def empty(shape: Shape, dtype: DType, order: Order = None) -> Array:
    return fill(shape=shape, dtype=dtype, value=None, order=order)


def layout_of(x: Array) -> Order:
    if x.ndim < 2 or (data := x._data).flags.c_contiguous:
        return None
    return order_of(data.shape, data.strides)


def copy(x: Array) -> Array:
    """A copy with the same order of axes. A scalar becomes an array with no axes."""
    return bind(cast, (x,), {"dtype": x.dtype, "order": layout_of(x)})


def convert(x: Array, dtype: DType) -> Array:
    """The array itself if it has this dtype, or else a converted copy. A scalar stays a scalar."""
    if x.dtype == dtype:
        return x
    converted = cast(x, dtype=dtype, order=layout_of(x))
    return element(converted) if x._is_scalar else converted

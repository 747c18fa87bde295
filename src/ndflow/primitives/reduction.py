"""Reductions and running reductions. Axes are non-negative, and the result keeps the operand's dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.dispatch import with_shortcut
from ndflow.core.dtypes import INDEX
from ndflow.core.layout import inverse
from ndflow.core.primitive import RESULT, Primitive
from ndflow.primitives.creation import convert, full
from ndflow.primitives.elementary import exp, exp2, isnan
from ndflow.primitives.joining import concatenate
from ndflow.primitives.pointwise import EXTREMES, conjugated, where, zero_safe_multiply
from ndflow.primitives.views import along, expanded, reshaped, stretched, transpose

_REVERSED = slice(None, None, -1)


def _shifted(x: Array, axis: int, distance: int, padding: int) -> Array:
    """Moved towards the end of an axis (its start, if `distance` is negative), and padded."""
    count = min(abs(distance), x.shape[axis])
    pad = full((*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype, padding)
    if distance > 0:
        return concatenate(pad, along(x, axis, slice(x.shape[axis] - count)), axis=axis)
    return concatenate(along(x, axis, slice(count, None)), pad, axis=axis)


def _product_before(x: Array, axis: int) -> Array:
    return cumulative(_shifted(x, axis, 1, 1), combine=np.multiply, axis=axis)


def _product_of_others(x: Array, axes: tuple[int, ...]) -> Array:
    """Found without dividing, so that it is right beside zeros."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    order, last = (*kept, *axes), len(kept)
    turned = transpose(x, axes=order)
    flat = reshaped(turned, (*turned.shape[:last], math.prod(turned.shape[last:])))
    after = along(_product_before(along(flat, last, _REVERSED), last), last, _REVERSED)
    return transpose(reshaped(_product_before(flat, last) * after, turned.shape), axes=inverse(order))


def _reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes
    )


# A view of a scalar's own bytes, which cannot be written.
_filling = with_shortcut(lambda g, shape: np.ndarray(shape, g.dtype, g, 0, (0,) * len(shape)), stretched, 2)


class _Reduce(Primitive):
    def evaluate(self, x: Any, *, combine: np.ufunc, axes: tuple[int, ...], keepdims: bool) -> Any:
        return combine.reduce(x, axes, x.dtype.type, keepdims=keepdims)

    def infer(self, x: Any, *, combine: np.ufunc, axes: tuple[int, ...], keepdims: bool) -> Spec:
        if combine.identity is None and any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(f"the {combine.__name__} of no elements is undefined")
        return Spec(_reduced_shape(x.shape, axes, keepdims), x.dtype)

    def batch(self, size: int, operands: Any, batched: Any, *, axes: tuple[int, ...], **params: Any) -> Array:
        return self(*operands, axes=tuple([axis + 1 for axis in axes]), **params)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return () if params["combine"] is np.add else (0, RESULT)

    def pullback(
        self, g: Array, out: Any, operands: Any, wanted: Any, *, combine: Any, axes: Any, keepdims: bool
    ) -> list[Array]:
        (x,) = operands
        if combine is np.add and g._is_scalar and x.shape and g.dtype.kind == "f":
            return [_filling(g, x.shape)]
        missing = () if keepdims or not g.ndim else axes
        g = expanded(g, missing)
        if combine is np.add:
            return [stretched(g, x.shape)]
        out = expanded(out, missing)
        if combine in EXTREMES:
            # Ties share the gradient equally.
            attains = convert((x == out) | (isnan(x) & isnan(out)), x.dtype)
            return [zero_safe_multiply(g / self(attains, combine=np.add, axes=axes, keepdims=True), attains)]
        if combine is np.multiply:
            return [zero_safe_multiply(g, conjugated(_product_of_others(x, axes)))]
        if combine in (np.logaddexp, np.logaddexp2):
            return [zero_safe_multiply(g, (exp if combine is np.logaddexp else exp2)(x - out))]
        if combine is np.hypot:
            return [zero_safe_multiply(g / out, x)]
        raise NotImplementedError


class _ArgReduce(Primitive):
    """Where the first maximum or minimum of one axis is. A NaN counts as the extreme."""

    differentiable = False

    def evaluate(self, x: Any, *, combine: np.ufunc, axis: int) -> Any:
        return x.argmax(axis) if combine is np.maximum else x.argmin(axis)

    def infer(self, x: Any, *, combine: np.ufunc, axis: int) -> Spec:
        if x.shape[axis] == 0:
            raise ValueError(f"an empty axis has no {combine.__name__} to point at")
        return Spec(_reduced_shape(x.shape, (axis,), False), INDEX)

    def batch(self, size: int, operands: Any, batched: Any, *, combine: np.ufunc, axis: int) -> Array:
        return self(*operands, combine=combine, axis=axis + 1)


def _backward_recurrence(g: Array, links: Array, axis: int) -> Array:
    """Solves `total[i] = g[i] + links[i + 1] * total[i + 1]`, by doubling the reach of each term."""
    links, reach = _shifted(links, axis, -1, 0), 1
    while reach < g.shape[axis]:
        g = g + zero_safe_multiply(links, _shifted(g, axis, -reach, 0))
        links = zero_safe_multiply(links, _shifted(links, axis, -reach, 0))
        reach *= 2
    return g


class _Cumulative(Primitive):
    def evaluate(self, x: Any, *, combine: np.ufunc, axis: int) -> Any:
        return combine.accumulate(x, axis, x.dtype.type)

    def infer(self, x: Any, *, combine: np.ufunc, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def batch(self, size: int, operands: Any, batched: Any, *, combine: np.ufunc, axis: int) -> Array:
        return self(*operands, combine=combine, axis=axis + 1)

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return () if params["combine"] is np.add else (0, RESULT)

    def pullback(
        self, g: Array, out: Any, operands: Any, wanted: Any, *, combine: Any, axis: int
    ) -> list[Array]:
        (x,) = operands
        if combine is np.add:
            return [along(self(along(g, axis, _REVERSED), combine=combine, axis=axis), axis, _REVERSED)]
        if combine is np.multiply:
            onward = _backward_recurrence(g, conjugated(x), axis)
            return [zero_safe_multiply(onward, conjugated(_shifted(out, axis, 1, 1)))]
        if combine in EXTREMES:
            sets_record = x == out
            return [where(sets_record, _backward_recurrence(g, convert(~sets_record, g.dtype), axis), 0)]
        if combine is np.logaddexp:
            onward = _backward_recurrence(g, exp(_shifted(out, axis, 1, 0) - out), axis)
            return [zero_safe_multiply(onward, exp(x - out))]
        raise NotImplementedError


reduce = _Reduce("reduce")
arg_reduce = _ArgReduce("arg_reduce")
cumulative = _Cumulative("cumulative")

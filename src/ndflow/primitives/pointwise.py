"""The family of pointwise primitives: one shape rule, one batching rule and one chain rule for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.dispatch import bind, with_shortcut
from ndflow.core.dtypes import BOOL, DType
from ndflow.core.primitive import RESULT, Primitive
from ndflow.core.promotion import loop_dtypes
from ndflow.core.sizes import UnknownSize
from ndflow.primitives.conversion import as_array, promoted, typed
from ndflow.primitives.creation import POOLED_SIZE, convert
from ndflow.primitives.threaded import decision_for, on_threads
from ndflow.primitives.views import aligned
from ndflow.runtime import _native

#: A partial derivative: 0, 1, -1, or a function whose arguments are named `out`, `x`, `y`, `z` or `w`.
Partial = int | Callable[..., Any]

EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_POSITIONS = {"x": 0, "y": 1, "z": 2, "w": 3, "out": RESULT}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}

rows: dict[np.ufunc, Pointwise] = {}
#: Each makes the row for a ufunc of a library that it knows, or returns None.
row_makers: list[Callable[[np.ufunc], Pointwise | None]] = []


def broadcast_shape(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if type(result[axis]) is not int and isinstance(result[axis], UnknownSize):
                result[axis] = result[axis].broadcast_with(size)  # type: ignore[attr-defined]
            elif type(size) is not int and isinstance(size, UnknownSize):
                result[axis] = size.broadcast_with(result[axis])
            elif result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return tuple(result)


def _reads(partial: Partial) -> tuple[int, ...]:
    if isinstance(partial, int):
        return ()
    code = partial.__code__
    return tuple(_POSITIONS[name] for name in code.co_varnames[: code.co_argcount])


class Pointwise(Primitive):
    """A ufunc with one partial derivative an input. Calling it converts and promotes its operands.

    A partial names only the values that it needs, so the tape keeps no others. With no partials at
    all, a gradient through the ufunc is an error.
    """

    def __init__(self, ufunc: np.ufunc, *partials: Partial, name: str | None = None) -> None:
        super().__init__(name or ufunc.__name__)
        self.ufunc = ufunc
        #: What a kernel calls it.
        self.op = ufunc.__name__
        self.partials = partials
        self.differentiable = not partials or any(partial != 0 for partial in partials)
        self._reads = [_reads(partial) for partial in partials]
        self._saves: dict[tuple[bool, ...], tuple[int, ...]] = {}
        #: For each input that gets a gradient: its position, its partial, and what a function reads.
        self._chain: list[tuple[int, Any, tuple[int, ...] | None]] = [
            (position, partial, None if isinstance(partial, int) else _reads(partial))
            for position, partial in enumerate(partials)
            if partial != 0
        ]
        #: The dtypes that it has a loop for when all its operands have them.
        self._exact: set[DType] = set()
        self.decision = decision_for(ufunc, self)
        self._forward = with_shortcut(ufunc, self._apply, ufunc.nin, self.decision)
        self._forward._uses_threads = True
        rows[ufunc] = self

    def __call__(self, *values: Any) -> Array:
        return self._forward(*values)

    def _apply(self, *values: Any) -> Array:
        first, last = values[0], values[-1]
        is_alike = type(first) is Array is type(last) and first.dtype is last.dtype and len(values) <= 2
        if is_alike and first.dtype in self._exact:
            return bind(self, values, {})
        pairs = [(value, value.dtype) if type(value) is Array else typed(value) for value in values]
        dtypes = loop_dtypes(self.ufunc, tuple([typing for _, typing in pairs]))
        if is_alike and dtypes[0] == first.dtype == dtypes[len(values) - 1]:
            self._exact.add(first.dtype)
        try:
            operands = [
                value if typing is dtype else as_array(value, dtype)
                for (value, typing), dtype in zip(pairs, dtypes, strict=False)
            ]
        except OverflowError:
            if self.ufunc not in _COMPARISONS or any(typing is BOOL for _, typing in pairs):
                raise
            # An integer that the other operand's dtype cannot hold lies beyond all of its values.
            return self(*[_beyond(value) if typing is int else value for value, typing in pairs])
        return bind(self, tuple(operands), {})

    def evaluate(self, *data: Any) -> Any:
        size = max(data[0].size, data[-1].size)
        if size < POOLED_SIZE:
            return self.ufunc(*data)
        if size >= _native.THREADED_ELEMENTS and (result := on_threads(self.ufunc, data)) is not None:
            return result
        return _native.pooled(self.ufunc, *data)

    def result_dtype(self, *dtypes: DType) -> DType:
        return self.ufunc.resolve_dtypes((*dtypes, None))[-1]

    def infer(self, *operands: Any) -> Spec:
        shape = broadcast_shape(*[operand.shape for operand in operands])
        return Spec(shape, self.result_dtype(*[operand.dtype for operand in operands]))

    def batch(self, size: int, operands: Any, batched: Any) -> Array:
        return bind(self, tuple(aligned(operands, batched)), {})

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        wanted = tuple(wanted)
        saves = self._saves.get(wanted)
        if saves is None:
            needed = [reads for reads, is_wanted in zip(self._reads, wanted, strict=False) if is_wanted]
            saves = self._saves[wanted] = sum(needed, ())
        return saves

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        if not self.partials:
            raise NotImplementedError
        values = (*operands, out)
        gradients: list[Array | None] = [None] * len(wanted)
        for position, partial, reads in self._chain:
            if not wanted[position]:
                continue
            if reads is None:
                gradients[position] = g if partial == 1 else -g
                continue
            slope = partial(values[reads[0]]) if len(reads) == 1 else partial(*map(values.__getitem__, reads))
            if isinstance(slope, Array) and slope.dtype.kind == "c":
                slope = conjugated(slope)
            gradients[position] = zero_safe_multiply._forward(g, slope)
        return gradients


def _beyond(number: Any) -> Any:
    return np.float64(np.inf if number > 0 else -np.inf)


class _Where(Primitive):
    makes_scalars = False

    def __call__(self, mask: Any, yes: Any, no: Any) -> Array:
        return bind(self, (convert(as_array(mask), BOOL), *promoted(yes, no)), {})

    def evaluate(self, mask: Any, yes: Any, no: Any) -> Any:
        return _native.pooled(np.where, mask, yes, no)

    def infer(self, mask: Any, yes: Any, no: Any) -> Spec:
        return Spec(broadcast_shape(mask.shape, yes.shape, no.shape), yes.dtype)

    def batch(self, size: int, operands: Any, batched: Any) -> Array:
        return self(*aligned(operands, batched))

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (0,)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        mask = operands[0]
        return [None, self(mask, g, 0) if wanted[1] else None, self(mask, 0, g) if wanted[2] else None]


where = _Where("where")

# The chain rule multiplies by this, so that a branch that `where` did not take contributes exactly
# zero, even where its own derivative is infinite or NaN.
zero_safe_multiply = Pointwise(_native.zero_safe_multiply, lambda y: y, lambda x: x)


def conjugated(x: Any) -> Any:
    return rows[np.conjugate](x) if isinstance(x, Array) and x.dtype.kind == "c" else x


def pointwise_for(ufunc: np.ufunc) -> Pointwise:
    """The row of a ufunc with one output. One that the table lacks gets a row with no derivative."""
    if ufunc in rows:
        return rows[ufunc]
    made = next(filter(None, (make(ufunc) for make in row_makers)), None)
    return made or Pointwise(ufunc, name=f"ufunc {ufunc.__name__}")

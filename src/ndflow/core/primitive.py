"""What every primitive provides, and the registry of them all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndflow.core.array import Array, Shape, Spec
from ndflow.core.dispatch import bind
from ndflow.runtime._native import Decision

registry: dict[str, Primitive] = {}

#: The position by which `Primitive.saves` names the result.
RESULT = -1


class Primitive:
    """An operation with rules of its own. Everything else is composed from these.

    Operands are arrays whose dtypes already agree, and params are static Python values. Rules are
    written in primitives, so each of them can itself be differentiated, batched and compiled.
    """

    #: It returns a tuple of arrays (maybe an empty one), not one array.
    multiple = False
    #: The result is a view of the first operand.
    is_view = False
    #: It writes to operands, which `written` names.
    writes = False
    #: A result with no axes is an immutable scalar.
    makes_scalars = True
    #: It must run, in order, even when nothing uses its results.
    has_effect = False
    #: False where gradients rightly stop. A primitive that only lacks a rule leaves this True.
    differentiable = True
    #: What C may repeat without asking, when the operands are floats of one dtype.
    decision: Decision | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        registry[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any, **params: Any) -> Any:
        return bind(self, operands, params)

    def label(self, params: dict[str, Any]) -> str:
        """What to call one use of it in a message."""
        return self.name

    def written(self, params: dict[str, Any]) -> Sequence[int]:
        """The positions of the operands that it writes to."""
        return (0,) if self.writes else ()

    def differs_by_row(self, params: dict[str, Any]) -> bool:
        """Whether it needs its batching rule even with no batched operand, as a random draw does."""
        return False

    def evaluate(self, *data: Any, **params: Any) -> Any:
        """The result on NumPy arrays and scalars, in fresh dense memory unless it is a view."""
        raise NotImplementedError

    def infer(self, *operands: Any, **params: Any) -> Any:
        """The `Spec` of the result (a tuple of them if `multiple`), with the errors of `evaluate`."""
        raise NotImplementedError

    def batch(self, *size_operands_batched: Any, **params: Any) -> Any:
        """`batch(size, operands, batched, **params)`: the same for `size` rows at once.

        `batched` marks the operands that have a leading axis of rows. Every result has one.
        """
        raise NotImplementedError

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        """The operands, or `RESULT`, whose values `pullback` needs. It sees the others as specs."""
        return (*range(len(wanted)), RESULT)

    def pullback(self, *g_out_operands_wanted: Any, **params: Any) -> Sequence[Array | None]:
        """`pullback(g, out, operands, wanted, **params)`: a gradient, or None, for each operand.

        The tape sums over broadcast axes, and converts to the operand's dtype. A primitive that writes
        gets as `g` the gradient of its destination, and changes it in place to what it was before.
        """
        raise NotImplementedError


class ViewPrimitive(Primitive):
    """A step from an array to a view of it. Transforms replay the step on arrays of their own."""

    is_view = True
    makes_scalars = False

    def preview(self, data: Any, **params: Any) -> Any:
        """The view with each run-time index at 0, which has the right shape and strides."""
        return self.evaluate(data, **params)

    def infer(self, x: Any, *indices: Any, **params: Any) -> Spec:
        view = self.preview(x._data, **params)
        return Spec(view.shape, view.dtype)

    def repeats(self, params: dict[str, Any]) -> bool:
        """Whether an element of the parent may appear in the view more than once."""
        return False

    def covers(self, params: dict[str, Any]) -> bool:
        """Whether `collect` costs no more than the view, which it does if the view is all of the parent."""
        return self.repeats(params)

    def collect(self, g: Array, shape: Shape, /, *args: Any, **params: Any) -> Array:
        """The gradient of a parent of this shape, from the view's. Needed where `covers` can be true."""
        raise NotImplementedError

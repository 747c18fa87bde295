"""Square roots whose squares are smooth at zero.

The chain rule gives `norm(x) ** 2` the second derivative `0 * inf` at the origin, which counts as 0.
So a root remembers its radicand, and its square takes its derivatives from that.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ndflow.core import dispatch, scopes
from ndflow.core.array import Array
from ndflow.core.sizes import same_shape
from ndflow.core.views import path_of, replay
from ndflow.primitives.creation import element
from ndflow.primitives.elementary import sqrt, square
from ndflow.primitives.pointwise import where
from ndflow.primitives.views import index, part


class _Radicand(NamedTuple):
    array: Array
    #: Only the transform that saw it being made knows where it came from.
    interpreter: Callable[[], Any]
    writes_before: int


def squared_magnitude(x: Array) -> Array:
    """`abs(x) ** 2` with no root on the way, and so with no kink at zero."""
    if x.dtype.kind != "c":
        return square(x)
    return square(part(x, imaginary=False)) + square(part(x, imaginary=True))


def root_of(radicand: Array) -> Array:
    root, interpreter = sqrt(radicand), scopes.interpreter.get()
    if interpreter is not None:
        # It is no view, so it has no other use for this field.
        root._step = _Radicand(radicand, weakref.ref(interpreter), dispatch.writes_made)
    return root


def _radicand_of(x: Array) -> Array | None:
    """What `x` is the root of, if it is a root, or a slice of one, that cannot have changed."""
    root = x._root
    known = root._step
    if type(known) is not _Radicand or known.interpreter() is not (scopes.interpreter.get() or False):
        return None
    if not root._is_scalar and (root._exposed or known.writes_before != dispatch.writes_made):
        return None
    steps = [step for _, step in path_of(x)]
    is_slice = same_shape(root.shape, known.array.shape) and all(step.primitive is index for step in steps)
    return replay(known.array, steps) if is_slice else None


def square_of(x: Array) -> Array:
    radicand = _radicand_of(x)
    if radicand is None:
        return square(x)
    # Both are tested, since a write while no transform is active is not counted.
    squared = where((x == 0) & (radicand == 0), radicand, square(x))
    return squared if squared.ndim else element(squared)

"""`GradientTape`: gradients and Jacobians of what a block computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Self

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core import scopes
from ndflow.core.array import Array, Shape, literal, plain_classes
from ndflow.core.dispatch import active_interpreters, settle_deferred
from ndflow.core.dtypes import is_inexact
from ndflow.core.errors import NoValueError
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import element, full
from ndflow.primitives.views import moved, reshaped, stretched
from ndflow.runtime._native import are_alike
from ndflow.transforms.autodiff.jacobians import jacobian_rows
from ndflow.transforms.autodiff.reverse import Tape
from ndflow.transforms.autodiff.variable import Variable
from ndflow.transforms.tracing import Tracer

plain_classes.append(Variable)


def _differentiable(array: Any, role: str) -> Array:
    if not isinstance(array, Array):
        raise TypeError(
            f"{role} must be an ndflow array, not {type(array).__name__}: "
            "make one with ndflow.numpy.asarray, and compute with that"
        )
    if not is_inexact(array.dtype):
        raise TypeError(f"{role} has dtype {array.dtype}, and only floats and complex numbers have gradients")
    return array


class GradientTape:
    """Records what is done with the arrays that it watches, writes included, and differentiates it.

    A tape answers one question unless it is `persistent`. It watches each trainable `Variable` that is
    read unless `watch_accessed_variables` is false. Tapes nest, for higher derivatives.
    """

    __module__ = "ndflow"

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._log = Tape(watch_accessed_variables, sees_itself=persistent)
        self._log.is_bare = True
        self._entered = self._spent = False

    def __enter__(self) -> Self:
        if self._entered:
            raise ValueError("this tape is already recording; nest a second tape instead")
        self._entered = True
        self._log.recording = not self._spent
        self._log.push()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._log.pop()
        finally:
            self._entered = self._log.recording = False

    def watch(self, tensor: Any) -> None:
        """Track an array, or each array in a nested structure, from now on."""
        self._check_not_traced()
        for leaf in trees.opened(tensor)[0]:
            if type(leaf) is not Array or leaf.dtype.kind != "f":
                _differentiable(leaf, "a watched value")
            self._log.watch(leaf)

    def watched_variables(self) -> tuple[Array, ...]:
        """The variables that it has watched, in the order in which it met them."""
        return tuple(self._log.variables)

    def reset(self) -> None:
        """Forget everything, what was watched too."""
        self._log.clear()
        self._spent = False
        self._log.recording = self._entered

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leave a block's operations off the tape."""
        if not self._entered:
            raise RuntimeError("stop_recording belongs inside the tape's with block")
        self._check_not_traced()
        settle_deferred()
        before, self._log.recording = self._log.recording, False
        try:
            yield
        finally:
            self._log.recording = before and not self._spent

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "zero"
    ) -> Any:
        """The gradient of the sum of the targets, in the structure of `sources`.

        `output_gradients` weights each target's elements. A source that no target depends on gets
        zeros, or None if `unconnected_gradients` is "none".
        """
        targets = [target] if type(target) is Array else [as_array(leaf) for leaf in trees.opened(target)[0]]
        if not targets:
            raise TypeError(f"the target holds no array: it is {target!r}")
        weights = [None] * len(targets) if output_gradients is None else _weights(output_gradients, target)
        leaves, rebuilt = trees.opened(sources)
        fill_zeros = self._accept(leaves, unconnected_gradients)
        try:
            seeds = [
                (x, _seed(x, weight))
                for x, weight in zip(targets, weights, strict=True)
                if is_inexact(x.dtype)
            ]
            found = self._log.backward(seeds, leaves)
            for position, x in enumerate(leaves):
                g = found[position]
                if not (are_alike(g, x) and x.ndim):
                    found[position] = _finished(g, x.shape, x, fill_zeros)
            return rebuilt(found)
        finally:
            self._spend()

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: str = "zero",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the derivative of every element: an array of shape `target.shape + source.shape`.

        `parallel_iterations` bounds how many of the target's elements are differentiated at once.
        """
        leaves, structure = trees.flatten(sources)
        chunk = parallel_iterations if experimental_use_pfor else 1

        def of_one(y: Array, fill_zeros: bool) -> Any:
            rows = jacobian_rows(self._log, y, y.shape, leaves, chunk)
            return structure.unflatten(
                [_finished(g, y.shape + x.shape, x, fill_zeros) for g, x in zip(rows, leaves, strict=True)]
            )

        targets, result_structure = trees.flatten(trees.map_leaves(as_array, target))
        fill_zeros = self._accept(leaves, unconnected_gradients)
        try:
            return result_structure.unflatten([of_one(y, fill_zeros) for y in targets])
        finally:
            self._spend()

    def batch_jacobian(
        self,
        target: Any,
        source: Array,
        unconnected_gradients: str = "zero",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each row of the target in the same row of the source. Rows must be independent."""
        y, x = as_array(target), _differentiable(source, "the source")
        if not y.ndim or y.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"batch_jacobian needs one leading size, but the shapes are {y.shape} and {x.shape}"
            )
        fill_zeros = self._accept([x], unconnected_gradients)
        try:
            chunk = parallel_iterations if experimental_use_pfor else 1
            (rows,) = jacobian_rows(self._log, y, y.shape[1:], [x], chunk)
            return _finished(
                None if rows is None else moved(rows, 1, 0), y.shape + x.shape[1:], x, fill_zeros
            )
        finally:
            self._spend()

    def _check_not_traced(self) -> None:
        """A tape sees a traced body only as a whole, so it cannot be steered from inside one."""
        if self._entered and scopes.interpreter.get() is not self._log:
            for interpreter in takewhile(lambda each: each is not self._log, active_interpreters()):
                if isinstance(interpreter, Tracer):
                    raise NoValueError("the body of a batched cond or loop cannot use a tape from around it")

    def _accept(self, sources: Sequence[Any], unconnected: Any) -> bool:
        """Check a question before it spends the tape. Returns whether unconnected sources get zeros."""
        choice = "zero" if unconnected == "zero" else str(getattr(unconnected, "value", unconnected)).lower()
        if choice not in ("zero", "none"):
            raise ValueError(f"unconnected_gradients is 'zero' or 'none', not {unconnected!r}")
        if self._spent:
            raise RuntimeError(
                "this tape has given its gradient; make it with persistent=True to ask it again"
            )
        if scopes.interpreter.get() is not None:
            self._check_not_traced()
            settle_deferred()
        log = self._log
        for position, source in enumerate(sources):
            if type(source) is Array and source._serial in log.since and source.dtype.kind == "f":
                continue
            _differentiable(source, f"source {position}")
            if not log.tracks(source):
                raise ValueError(
                    f"the tape never saw source {position} (shape {source.shape}): "
                    "call tape.watch on it before it is used, or make it a Variable "
                    "(`v = v - step` leaves a plain array, and `v -= step` keeps the variable)"
                )
        log.recording = log.recording and self._persistent
        return choice == "zero"

    def _spend(self) -> None:
        if not self._persistent:
            variables, self._spent = self._log.variables, True
            self._log.clear()
            self._log.variables = variables


def _weights(output_gradients: Any, target: Any) -> list[Any]:
    """One weight, or None, for each array of the target."""
    if isinstance(target, (list, tuple)) and isinstance(output_gradients, (list, tuple)):
        if len(target) != len(output_gradients):
            raise ValueError(f"{len(output_gradients)} output gradients were given for {len(target)} targets")
        return [
            each for weight, y in zip(output_gradients, target, strict=True) for each in _weights(weight, y)
        ]
    if isinstance(target, dict):
        return trees.spread(output_gradients, target)
    if isinstance(output_gradients, list) and len(output_gradients) == 1 and np.ndim(output_gradients[0]):
        output_gradients = (
            output_gradients[0] if np.shape(output_gradients[0]) == np.shape(target) else output_gradients
        )
    return [output_gradients] * len(trees.flatten(target)[0])


def _seed(target: Array, weight: Any) -> Array:
    if weight is None and not target.ndim:
        return literal(target.dtype.type(1))
    seed = as_array(1 if weight is None else weight, target.dtype)
    try:
        return stretched(seed, target.shape)
    except ValueError:
        raise ValueError(
            f"output_gradients has shape {seed.shape}, but its target has shape {target.shape}"
        ) from None


def _finished(g: Array | None, shape: Shape, source: Array, fill_zeros: bool) -> Array | None:
    if g is None and not fill_zeros:
        return None
    g = full(shape, source.dtype, 0) if g is None else g if g.shape == shape else reshaped(g, shape)
    return g if shape or g._is_scalar else element(g)

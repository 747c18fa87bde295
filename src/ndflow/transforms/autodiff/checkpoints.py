"""`recompute_grad`: a function whose intermediates are worked out again for the backward pass.

Under tapes alone its Python runs a second time. Batched or recorded, it becomes the body of a `when`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core import parameters, saving, scopes, trees
from ndflow.core.array import Array, shared
from ndflow.core.dispatch import EVALUATOR, Operands, Params, Use, active_interpreters, read, settle_deferred
from ndflow.core.dtypes import BOOL, is_inexact, is_numeric
from ndflow.core.errors import NotComposable, NoValueError, user_site
from ndflow.core.primitive import Primitive
from ndflow.core.promotion import current_policy
from ndflow.core.saving import Saved
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import constant, copy, element, empty, full, layout_of
from ndflow.primitives.writing import write
from ndflow.transforms.autodiff.accumulation import Gradients, Place
from ndflow.transforms.autodiff.finite_differences import epsilon
from ndflow.transforms.autodiff.recomputing import Recomputed, pull_through
from ndflow.transforms.autodiff.reverse import Observer, Tape, only_tapes_are_active
from ndflow.transforms.conversion.entry import call_converted
from ndflow.transforms.custom.substitution import Substitution
from ndflow.transforms.pickling import portable
from ndflow.transforms.tracing import Below, Tracer, conditional, serial_boundary


class _Witness(Observer):
    """Keeps a run from the tapes, which only save each storage from outside as the run first finds it."""

    def __init__(self, logs: list[Tape]) -> None:
        self.below = EVALUATOR
        self._tapes = scopes.interpreter.get()
        self.first_serial = serial_boundary()
        self.roots: dict[int, Array] = {}
        self.saved: dict[Tape, list[Saved]] = {log: [] for log in logs}
        self.written: set[int] = set()
        self.draws: list[list[Any]] = []

    def meet(self, root: Array) -> None:
        is_outside = root._serial < self.first_serial or root.trainable
        if is_outside and not root._literal and root._serial not in self.roots:
            self.roots[root._serial] = root
            for log, saved in self.saved.items():
                log.tracks(root)
                with scopes.setting(scopes.interpreter, self._tapes):
                    saved.append(log.save(root))

    def preserves(self, root: Array) -> bool:
        with scopes.setting(scopes.interpreter, self._tapes):
            saving.preserve(root, lambda keeper: keeper.first_serial < self.first_serial)
        return True

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        for operand in operands:
            self.meet(operand._root)
        for position in primitive.written(params):
            root = operands[position]._root
            if root._serial in self.roots:
                self.written.add(root._serial)
                if root._pins:
                    self.preserves(root)
        result = self.below.process(primitive, operands, params)
        if primitive.differs_by_row(params):
            self.draws.append([self.below.read(x, Use.DISPLAY).copy(order="K") for x in result])
        return result

    def read(self, array: Array, use: Use) -> Any:
        self.meet(array._root)
        return self.below.read(array, use)


class _Rerun(Substitution):
    """A second run, on the saved storages, with the first one's random draws."""

    def __init__(self, replacements: dict[int, Array], draws: list[list[Any]]) -> None:
        super().__init__(replacements)
        self._draws = iter(draws)

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if primitive.differs_by_row(params) and (drawn := next(self._draws, None)) is not None:
            with Below(self):
                return tuple([constant(value=x) if isinstance(x, np.ndarray) else as_array(x) for x in drawn])
        return super().process(primitive, operands, params)


def _sizes(arrays: Sequence[Array]) -> list[float]:
    """A number for each array, which shows whether two runs computed the same."""
    data = [np.asarray(read(x, Use.DISPLAY)) for x in arrays]
    return [float(np.abs(x[np.isfinite(x)]).sum(dtype=float)) for x in data]


class _Checkpoint(Recomputed):
    __slots__ = ("rerun", "returned")

    rerun: Callable[[list[Array]], Sequence[Array]]
    #: The storages of the results.
    returned: list[int]

    def differentiate(
        self, values: list[Any], wanted: list[bool], onward: dict[int, Array], gradients: Gradients
    ) -> dict[int, Array]:
        of_results = [gradients.take(storage) for storage in self.returned]
        return pull_through(self.rerun, values, self.written, wanted, onward, of_results)


def _is_numbers(leaf: Any) -> bool:
    return isinstance(leaf, Array) or (type(leaf) is np.ndarray and is_numeric(leaf.dtype))


def _under_tapes(name: str, call: Callable[[], Any], logs: list[Tape]) -> Any:
    settle_deferred()
    witness, site, policy = _Witness(logs), user_site(), current_policy()
    with scopes.setting(scopes.interpreter, witness):
        leaves, structure = parameters.flatten(call())
        positions = [position for position, leaf in enumerate(leaves) if _is_numbers(leaf)]
        for position in positions:
            array = as_array(leaves[position])
            leaves[position] = element(array) if array._is_scalar else copy(array)
    results, roots = [leaves[position] for position in positions], list(witness.roots.values())
    written = [position for position, root in enumerate(roots) if root._serial in witness.written]
    outcome = [*results, *[roots[position] for position in written]]
    sizes, tolerance = _sizes(outcome), math.sqrt(epsilon(outcome))
    serials, draws = list(witness.roots), witness.draws

    def rerun(work: list[Array]) -> list[Array]:
        second = _Rerun(dict(zip(serials, work, strict=True)), draws)
        with second.active(), scopes.setting(scopes.policy, policy):
            again = [as_array(leaf) for leaf in parameters.flatten(call())[0] if _is_numbers(leaf)]
        again = list(map(second.resolved, again))
        if any(isinstance(each, Tracer) for each in active_interpreters()):
            return again
        found = _sizes([*again, *[work[position] for position in written]])
        if len(found) != len(sizes) or not np.allclose(found, sizes, tolerance, 0):
            raise RuntimeError(
                f"{name} (called at {site}) gave another result when recompute_grad ran it again. Something "
                "that it reads has changed since, such as a loop variable: pass that as an argument."
            )
        return again

    for log, saved in witness.saved.items():
        tracked = list(map(log.tracks, roots))
        if any(tracked):
            node = _Checkpoint()
            node.site, node.rerun, node.written = site, rerun, written
            node.operands, node.results = [*saved], []
            node.places = [
                Place.of(root) if is_tracked else None
                for root, is_tracked in zip(roots, tracked, strict=True)
            ]
            for position in written:
                if is_inexact(roots[position].dtype):
                    node.places[position] = Place.of(roots[position])
            node.returned = [result._serial for result in results]
            node.made = [array._serial for array in outcome if is_inexact(array.dtype)]
            log.append(node, node.made)
    return structure.unflatten(leaves)


def _as_body(call: Callable[[], Any]) -> Any:
    with conditional(full((), BOOL, True), recompute=True) as tracer:
        leaves, structure = parameters.flatten(call())
        results = {position: as_array(leaf) for position, leaf in enumerate(leaves) if _is_numbers(leaf)}
        for position, result in results.items():
            with Below(tracer):
                leaves[position] = empty(result.shape, result.dtype, layout_of(result))
            write(leaves[position], result, combine=None)
    for position, result in results.items():
        if result._is_scalar:
            leaves[position] = element(leaves[position])
    return structure.unflatten(leaves)


@portable
def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but a tape keeps only what it started from, and runs it again in the backward pass.

    It may read variables and other arrays from around it, write to them, and draw random numbers.
    """

    @functools.wraps(f, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        stack = list(active_interpreters())
        logs = [each for each in stack if isinstance(each, Tape)]
        if only_tapes_are_active() and (len(logs) < len(stack) or not any(log.recording for log in logs)):
            return f(*args, **kwargs)
        leaves, structure = trees.flatten((args, kwargs))
        leaves = [shared(leaf) if type(leaf) is np.ndarray and _is_numbers(leaf) else leaf for leaf in leaves]

        def call() -> Any:
            args, kwargs = structure.unflatten(leaves)
            return call_converted(f, *args, **kwargs)

        if only_tapes_are_active():
            name = getattr(f, "__name__", type(f).__name__)
            return _under_tapes(name, call, [log for log in logs if log.recording])
        try:
            return _as_body(call)
        except (NoValueError, NotComposable):
            pass
        # It needs values, and so runs as any other code does.
        return call()

    return recomputed

"""Reverse mode through `when` and `loop`, which gives only those two again.

With a bound on its iterations, a body stores what its backward pass needs as it runs. Without one, the loop
only counts its iterations, and the backward pass runs it again in stretches that have a bound.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ndflow.core.array import Array, literal
from ndflow.core.dispatch import Operands, Params, Use, active_interpreters, read
from ndflow.core.dtypes import INDEX, is_inexact
from ndflow.core.errors import NoGradientError, NoValueError, user_site
from ndflow.core.primitive import Primitive
from ndflow.core.saving import Saved
from ndflow.primitives.control import Body, loop, when
from ndflow.primitives.creation import copy, element, full, layout_of
from ndflow.primitives.elementary import maximum
from ndflow.primitives.writing import write
from ndflow.transforms import replay
from ndflow.transforms.autodiff import reverse
from ndflow.transforms.autodiff.accumulation import Gradients, Place
from ndflow.transforms.autodiff.nodes import Node
from ndflow.transforms.autodiff.recomputing import Recomputed, pull_through
from ndflow.transforms.autodiff.reverse import Tape
from ndflow.transforms.batching.batcher import Batcher
from ndflow.transforms.control_flow.residuals import Residuals
from ndflow.transforms.tracing import Below, Tracer, conditional, counted, spread

#: A stretch has room for this many iterations, or twice those of the first run, within the bytes beside each.
_USUAL_ITERATIONS, _USUAL_BYTES = 1024, 8 << 20
_MAX_BYTES = 1 << 30


def _tracked_after(body: Body, tracked: Sequence[bool]) -> list[bool]:
    return spread(
        body,
        tracked,
        lambda instruction, is_tracked: is_tracked and instruction.primitive.differentiable,
        lambda var: is_inexact(var.dtype),
    )


class _Stored(Node):
    """Its operands are the predicate or the count of iterations, then what the residuals keep."""

    __slots__ = ("carried", "inner", "iterations", "residuals")

    inner: Tape
    residuals: Residuals
    iterations: int | None
    #: How many of `made` the body wrote. The others are tables.
    carried: int

    def pull_back(self, gradients: Gradients, wanted: list[bool]) -> None:
        if any(storage in gradients for storage in self.made[self.carried :]):
            raise NoGradientError(
                f"one tape cannot differentiate twice through the random draws at {self.site}: nest two tapes"
            )
        head, *saved = [each.array for each in self.operands]  # type: ignore[union-attr]
        steps, live = self._relevant(gradients, wanted)
        buffers = {
            place.storage: gradients.buffer(place) for place in self.places if place and place.storage in live
        }
        with self._reversed(head) as iteration:
            value_of = self.residuals.restored(saved, iteration)
            local = Gradients(buffers)
            for node, node_wants in steps:
                if any(storage in local for storage in node.made):
                    node.with_values(value_of).pull_back(local, node_wants)

    @contextmanager
    def _reversed(self, head: Array) -> Iterator[Array | None]:
        if self.primitive is when:
            with conditional(head):
                yield None
        else:
            last = head - 1
            with counted(head, self.iterations) as (_, iteration):
                yield last - iteration

    def _relevant(
        self, gradients: Gradients, wanted: list[bool]
    ) -> tuple[list[tuple[Node, list[bool]]], set[int]]:
        """The body's nodes, last first, with what each wants; and the storages that gradients reach."""
        reached = {place.storage for place, wants in zip(self.places, wanted, strict=True) if place and wants}
        live = {storage for storage in self.made if storage in gradients}
        size = -1
        while size != (size := len(reached)):
            flags = self.inner.reached_from(reached, 0)
        steps = list(zip(self.inner.nodes, flags, strict=True))[::-1]
        size = -1
        while size != (size := len(live)):
            for node, node_wants in steps:
                if not live.isdisjoint(node.made):
                    live.update(
                        at.storage for at, wants in zip(node.places, node_wants, strict=True) if at and wants
                    )
        return steps, live


class _Repeated(Recomputed):
    """Its last operand is the predicate or the count of iterations."""

    __slots__ = ()

    def differentiate(
        self, values: list[Any], wanted: list[bool], onward: dict[int, Array], gradients: Gradients
    ) -> dict[int, Array]:
        body, head = self.params["body"], values.pop()
        if self.primitive is loop:
            return self._by_stretches(body, head, values, _tracked_after(body, wanted), onward)

        def run(work: list[Array]) -> list[Array]:
            with conditional(head):
                return replay.run(body, work)

        return pull_through(run, values, self.written, wanted, onward)

    def _by_stretches(
        self, body: Body, count: Array, values: list[Array], wanted: list[bool], onward: dict[int, Array]
    ) -> dict[int, Array]:
        length = body.iterations or _stretch_length(body, count)
        totals = {
            position: full(x.shape, x.dtype, 0, layout_of(x))
            for position, x in enumerate(values)
            if wanted[position]
        }
        carried = {position: totals[position] for position in self.written if position in totals}
        for position in carried.keys() & onward.keys():
            write(totals[position], onward[position], combine=None)

        def repeat(times: Array, work: list[Array], iterations: int | None = None) -> list[Array]:
            with counted(times, iterations):
                return replay.run(body, work)

        def pull_stretch(state: list[Array], times: Array) -> None:
            found = pull_through(
                lambda work: repeat(times, work, length), state, self.written, wanted, carried
            )
            for position, total in totals.items():
                if position in carried:
                    write(total, found.get(position, literal(total.dtype.type(0))), combine=None)
                elif position in found:
                    write(total, found[position], combine=np.add)

        if body.iterations:
            pull_stretch(values, count)
            return totals
        with counted((count + (length - 1)) // length) as (_, stretch):
            stop = count - stretch * length
            start = maximum(stop - length, 0)
            state = [copy(x) if position in self.written else x for position, x in enumerate(values)]
            repeat(start, state)
            pull_stretch(state, stop - start)
        return totals


def _stretch_length(body: Body, count: Array) -> int:
    """Any length gives the same gradient, so the count of iterations is only a hint, and needs no guard."""
    rows = math.prod(each.size for each in active_interpreters() if isinstance(each, Batcher))
    fresh = [var for each in body.instructions if not each.primitive.is_view for var in each.results]
    iteration_bytes = max(1, rows * sum(math.prod(var.shape) * var.dtype.itemsize for var in fresh))
    try:
        seen = read(count, Use.DISPLAY)
    except NoValueError:
        seen = None
    hint = 2 * int(seen.max(initial=0)) if isinstance(seen, (np.ndarray, np.generic)) else 0
    return max(
        1, min(_USUAL_ITERATIONS, _USUAL_BYTES // iteration_bytes), min(hint, _MAX_BYTES // iteration_bytes)
    )


@contextmanager
def _emitted(
    primitive: Primitive, head: Array, body: Body
) -> Iterator[tuple[Tracer, Array | None, list[Array]]]:
    """Trace a block as the new body. Yields the iteration's number, and a list for the predicate or count."""
    counter = full((), INDEX, 0) if primitive is loop else None
    tracer, heads = Tracer(), [] if primitive is loop else [element(head)]
    with tracer.active():
        iteration = None if counter is None else element(counter)
        yield tracer, iteration, heads
        if iteration is not None:
            write(counter, iteration + 1, combine=None)
    tracer.emit(primitive, head, body.iterations, body.recompute)
    if counter is not None:
        heads.append(element(counter))


def _stored(log: Tape, primitive: Primitive, operands: Operands, body: Body, marks: list[bool]) -> _Stored:
    head, *captured = operands
    # Two storages over NumPy's memory may overlap unseen, so a write to one may change any of them.
    overlaps = any(captured[position]._root._exposed for position in body.written_inputs())
    node = _Stored()
    with Below(log), _emitted(primitive, head, body) as (tracer, iteration, heads):
        inner = Tape(watch_variables=False, copies_exposed=overlaps)
        for array, mark in zip(captured, marks, strict=True):
            if mark:
                inner.watch(array)
        with inner.recorded():
            replay.run(body, captured)
        inner.keeper.release()
        needed = [array for each in inner.nodes for array in each.values()]
        changing = [array for array in captured if overlaps and array._root._exposed]
        residuals = Residuals(tracer, needed, changing, iteration, body.iterations or 1)
    node.inner, node.residuals, node.iterations = inner, residuals, body.iterations
    node.operands = [log.save(array) for array in (*heads, *residuals.kept, *residuals.tables)]
    node.carried = sum(marks[position] for position in body.written_inputs())
    node.made = [table._serial for table in residuals.tables if log.sees_itself and is_inexact(table.dtype)]
    residuals.kept, residuals.tables = [], []
    return node


def _repeated(log: Tape, primitive: Primitive, operands: Operands, body: Body) -> _Repeated:
    head, *captured = operands
    node = _Repeated()
    node.written, node.made = body.written_inputs(), []
    with Below(log):
        node.operands = [
            Saved(log.snapshot(x)) if position in node.written else log.save(x)
            for position, x in enumerate(captured)
        ]
        with _emitted(primitive, head, body) as (_, _, heads):
            replay.run(body, captured)
    node.operands.append(log.save(heads[0]))
    return node


def _log_control(
    log: Tape, primitive: Primitive, operands: Operands, params: Params, tracked: list[bool]
) -> Any:
    body: Body = params["body"]
    marks = _tracked_after(body, tracked[1:])
    carried = [operands[at + 1]._root._serial for at in body.written_inputs() if marks[at]]
    if not carried:
        return log.below.process(primitive, operands, params)
    is_bounded = primitive is when or body.iterations is not None
    if body.draws() and not is_bounded:
        raise NoValueError(
            f"the gradient of a batched while_loop that draws random numbers (at {user_site()}) "
            "needs a bound on its iterations: give it maximum_iterations."
        )
    node: Node
    # Tables hide from a log how their contents came about, which it must know to differentiate twice.
    if body.draws() or (is_bounded and not body.recompute and not log.sees_itself):
        node = _stored(log, primitive, operands, body, marks)
    else:
        node = _repeated(log, primitive, operands, body)
    node.primitive, node.params, node.site, node.results = primitive, params, user_site(), []
    node.places = [Place.of(x) if mark else None for x, mark in zip(operands[1:], marks, strict=True)]
    node.made = carried + node.made
    log.append(node, node.made)
    return ()


reverse.control_rules.update({when: _log_control, loop: _log_control})

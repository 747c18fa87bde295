"""Branches and loops under batching: the body is traced again, on all rows at once.

Where the predicate differs by row, the body runs while any row is active. An inactive row reads the
values of an active one and writes nothing. So it can meet no bad index, failed check, NaN or endless
inner loop of its own, and none reaches a gradient.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array
from ndflow.core.dispatch import Interpreter, Operands, Params, bind
from ndflow.core.primitive import Primitive
from ndflow.primitives.control import Body, Control, loop, when
from ndflow.primitives.creation import copy, element
from ndflow.primitives.pointwise import where
from ndflow.primitives.reduction import arg_reduce, reduce
from ndflow.primitives.views import RUN_TIME, index
from ndflow.primitives.writing import gather, scatter, write
from ndflow.runtime._native import next_serial
from ndflow.transforms import replay
from ndflow.transforms.batching import batcher as batching
from ndflow.transforms.batching.batcher import Batcher
from ndflow.transforms.tracing import Below, Tracer, spread


class _Mask(Interpreter):
    """Lies on a batcher, and keeps the rows that are not `active` from having any effect."""

    def __init__(self, batcher: Batcher, active: Array) -> None:
        self.below = self._batcher = batcher
        self._active = active
        with Below(batcher):
            self._donor = arg_reduce(batcher.rows_of(active), combine=np.maximum, axis=0)
        self._first_serial = next_serial()
        #: Storages of the body's own that an inner branch or loop wrote, for the active rows alone.
        self._guarded: set[int] = set()

    def _is_outside(self, array: Array) -> bool:
        """Whether inactive rows hold values of their own here."""
        return array._root._serial < self._first_serial or array._root._serial in self._guarded

    def _borrowed(self, array: Array) -> Array:
        """With an active row's values in each inactive row."""
        if not self._batcher.is_batched(array):
            return array
        with Below(self._batcher):
            lent = index(self._batcher.rows_of(array), self._donor, key=(RUN_TIME, ...))
        borrowed = where(self._active, array, lent)
        return element(borrowed) if array._is_scalar else borrowed

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        with Below(self):
            if isinstance(primitive, Control):
                return self._nested(primitive, operands, params)
            # These touch only a part of their first operand, and borrowing would cost all of it.
            first = int(primitive.is_view or primitive.writes or primitive is gather)
            read = [self._borrowed(x) if self._is_outside(x) else x for x in operands[first:]]
            if primitive.writes and self._is_outside(operands[0]):
                return self._write(primitive, operands[0], read[0], read[1:], params["combine"])
            result = bind(primitive, (*operands[:first], *read), params)
            if primitive is gather and self._is_outside(operands[0]):
                return self._borrowed(result)
            return tuple(map(self._borrowed, result)) if primitive.differs_by_row(params) else result

    def _nested(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        head, *captured = operands
        self._guarded.update(operands[position]._root._serial for position in primitive.written(params))
        if primitive is when:
            return bind(when, (head & self._active, *captured), params)
        write(head, head & self._active, combine=None)
        return bind(loop, operands, params)

    def _write(
        self, primitive: Primitive, target: Array, source: Array, indices: list[Array], combine: Any
    ) -> Any:
        if combine is np.add or combine is np.subtract:
            kept = source.dtype.type(-0.0 if combine is np.add else 0.0)
            return primitive(target, where(self._active, source, kept), *indices, combine=combine)
        before = gather(target, *indices) if primitive is scatter else target
        if combine is not None:
            primitive(target, source, *indices, combine=combine)
            source = gather(target, *indices)
        return primitive(target, where(self._active, source, before), *indices, combine=None)


def _any_row(batcher: Batcher, flags: Array) -> Array:
    with Below(batcher):
        return reduce(batcher.rows_of(flags), combine=np.logical_or, axes=(0,), keepdims=False)


def _differs(instruction: Any, reads_rows: bool) -> bool:
    return reads_rows or instruction.primitive.differs_by_row(instruction.params)


def _batch(batcher: Batcher, primitive: Primitive, operands: Operands, params: Params) -> tuple[()]:
    body: Body = params["body"]
    head, *captured = operands
    marks = spread(body, list(map(batcher.is_batched, captured)), _differs, lambda var: True)
    is_masked = batcher.is_batched(head) or any(
        mark and x is head for x, mark in zip(captured, marks, strict=True)
    )
    with Below(batcher):
        for position in body.written_inputs():
            if is_masked or marks[position]:
                batcher.join(captured[position]._root)
            batcher.blank.discard(captured[position]._root._serial)
        if is_masked and batcher.size == 0:
            return ()
        going = copy(_any_row(batcher, head)) if is_masked else head
        tracer = Tracer()
        batcher.below = tracer
        try:
            with scopes.setting(scopes.interpreter, batcher):
                top = _Mask(batcher, element(head)) if is_masked else batcher
                with scopes.setting(scopes.interpreter, top):
                    replay.run(body, captured)
            if is_masked and primitive is loop:
                with tracer.active():
                    write(going, _any_row(batcher, head), combine=None)
        finally:
            batcher.below = tracer.below
        tracer.emit(primitive, going, body.iterations, body.recompute)
    return ()


batching.control_rules.update({when: _batch, loop: _batch})

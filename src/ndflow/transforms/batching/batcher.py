"""Batching: Python runs once, on stand-ins for one row, and each operation on them runs for all rows.

A stand-in's storage has `Rows` for its backing: the real array, with a leading axis. A storage that the
body made itself joins them when batched data is first written to it, and so do its views, whose steps
are replayed on the real array at each use.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core.array import Array, ViewStep
from ndflow.core.devices import Device, device_of
from ndflow.core.dispatch import Interpreter, Operands, Params, Use, active_interpreters
from ndflow.core.errors import NoValueError, RowsDiverge, user_site
from ndflow.core.layout import is_dense, order_of, with_leading_axis
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.core.views import path_of, previewed
from ndflow.primitives.conversion import as_array
from ndflow.primitives.creation import cast, copy, empty, fill, iota, layout_of
from ndflow.primitives.views import EVERYTHING, RUN_TIME, broadcast, index, run_time_axes, transpose
from ndflow.primitives.writing import gather, scatter, write
from ndflow.runtime._native import next_serial, wrap
from ndflow.transforms.autodiff.reverse import Observer
from ndflow.transforms.tracing import Below

#: For a primitive with a body: `rule(batcher, primitive, operands, params)` applies it to all rows.
control_rules: dict[Primitive, Callable[[Batcher, Primitive, Operands, Params], Any]] = {}


class Rows:
    """The backing of a stand-in."""

    def __init__(self, batcher: Batcher, array: Array) -> None:
        self.batcher = batcher
        self.array = array

    @property
    def device(self) -> Device:
        return device_of(self.array)

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        return self.fetch(operands[0], Use.MEMORY)

    def fetch(self, array: Array, use: Use) -> Any:
        raise NoValueError(
            f"an array that stood for one row of a batch is used outside its vmap (at {user_site()}). "
            "Return it from the batched function instead of storing it."
        )


def _first_row(array: Array, is_scalar: bool) -> Any:
    """Data with the layout of one row."""
    data = array._data
    if is_scalar:
        return data.dtype.type(0)
    return data[0, ...] if len(data) else np.empty(data.shape[1:], data.dtype)


class Batcher(Interpreter):
    #: The speculative call of the user's function that is in progress directly above it.
    speculation: Any = None

    def __init__(self, size: int) -> None:
        self.size = size
        #: By the serial of its stand-in, each argument that `roll_back` would restore and is unwritten.
        self.unsaved_arguments: dict[int, Array] = {}
        self._undo_steps: list[Callable[[], Any]] = []
        self._saved_streams: set[Any] = set()
        self._first_serial = next_serial()
        #: The real arrays of the storages that became batched by a write.
        self._joined: dict[int, Array] = {}
        #: The storages whose contents are still undefined, and so need no copying to join.
        self.blank: set[int] = set()

    def stand_in(self, rows: Array, is_scalar: bool) -> Array:
        if is_known(rows.shape[1:]):
            array = wrap(_first_row(rows, is_scalar))
        else:
            array = UnknownSize.empty(rows.shape[1:], rows.dtype, None)
        array._backing = Rows(self, rows)
        return array

    def _storage_rows(self, array: Array) -> Array | None:
        backing = array._backing
        if type(backing) is Rows and backing.batcher is self:
            return backing.array
        return self._joined.get(array._root._serial)

    def is_batched(self, array: Array) -> bool:
        """Whether the array differs by row: its storage does, or a run-time index on the way to it."""
        if self._storage_rows(array) is not None:
            return True
        while array._parent is not None and array._serial >= self._first_serial:
            if type(array._step) is ViewStep and any(map(self.is_batched, array._step.indices)):
                return True
            array = array._parent
        return False

    def join(self, root: Array) -> None:
        """Give each row its own copy of a storage that the body made."""
        if self._storage_rows(root) is None:
            shape, order = (self.size, *root.shape), with_leading_axis(layout_of(root))
            self._joined[root._serial] = (
                empty(shape, root.dtype, order)
                if root._serial in self.blank
                else cast(broadcast(root, shape=shape), dtype=root.dtype, order=order)
            )

    def rows_of(self, array: Array, write_backs: list[Callable[[], Any]] | None = None) -> Array:
        """The real array behind a batched one.

        An index that differs by row selects no strided view, so it gives a copy. For an array that is
        about to be written, `write_backs` collects the calls that return such copies, outermost first.
        """
        rows = self._storage_rows(array)
        if rows is not None and array._parent is None:
            return rows
        current, has_rows = (array._root, False) if rows is None else (rows, True)
        for parent, (primitive, indices, params) in path_of(array):
            if any(map(self.is_batched, indices)):
                source = current if has_rows else parent
                current = self._select(source, has_rows, parent.ndim, indices, params["key"], write_backs)
                has_rows = True
            elif has_rows:
                current = primitive.batch(self.size, (current, *indices), None, **params)
        return current

    def _select(
        self, x: Array, has_rows: bool, ndim: int, indices: Operands, key: Any, write_backs: list[Any] | None
    ) -> Array:
        axes = [0] * has_rows + [axis + has_rows for axis in run_time_axes(key, ndim)]
        front = transpose(x, axes=(*axes, *[axis for axis in range(x.ndim) if axis not in axes]))
        chosen = [self.rows_of(each) if self.is_batched(each) else each for each in indices]
        if has_rows:
            chosen.insert(0, iota(size=self.size))
        taken = gather(front, *chosen)
        # A later reshape must find the order of axes that the stand-in has.
        order = with_leading_axis(order_of(taken.shape[1:], front._data.strides[len(axes) :]))
        if layout_of(taken) != order:
            taken = cast(taken, dtype=taken.dtype, order=order)
        if write_backs is not None:
            write_backs.append(lambda: scatter(front, taken, *chosen, combine=None))
        return index(taken, key=(EVERYTHING, *[entry for entry in key if entry is not RUN_TIME]))

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        try:
            return self._apply_primitive(primitive, operands, params)
        except Exception:
            if self.speculation is not None:
                self.speculation.has_row_error = True
            raise

    def _save_argument(self, root: Array) -> None:
        rows = self.unsaved_arguments.pop(root._serial, None)
        if rows is not None and rows._data.flags.writeable:
            with Below(self):
                self._undo_steps.append(functools.partial(write, rows, copy(rows), combine=None))

    def _save_generator(self, call: Any) -> None:
        stream = getattr(call, "stream", None)
        # A program that is being traced below has recorded the draw, and would repeat it.
        if stream is not None and stream not in self._saved_streams and not self._is_traced():
            self._saved_streams.add(stream)
            self._undo_steps += filter(None, [call.checkpoint()])

    def _is_traced(self) -> bool:
        return not all(isinstance(each, (Batcher, Observer)) for each in active_interpreters())

    def roll_back(self) -> None:
        """Undo the writes to arguments and the random draws."""
        with Below(self):
            while self._undo_steps:
                self._undo_steps.pop()()

    def _apply_primitive(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        batched = [self.is_batched(operand) for operand in operands]
        written = primitive.written(params)
        for position in written:
            self._check_writable(operands[position])
            self._save_argument(operands[position]._root)
        if self.speculation is not None and "call" in params:
            self._save_generator(params["call"])
        if True not in batched and not primitive.differs_by_row(params):
            result = self.below.process(primitive, operands, params)
            if primitive is fill and params["value"] is None:
                self.blank.add(result._serial)
            self.blank.difference_update([operands[position]._root._serial for position in written])
            return result
        if primitive in control_rules:
            return control_rules[primitive](self, primitive, operands, params)
        if primitive.is_view:
            return previewed(primitive, operands, params)
        with Below(self):
            write_backs: list[Callable[[], Any]] = []
            for position in written:
                self.join(operands[position]._root)
            if written:
                batched = [self.is_batched(operand) for operand in operands]
            lowered = [
                self.rows_of(operand, write_backs if position in written else None) if has_rows else operand
                for position, (operand, has_rows) in enumerate(zip(operands, batched, strict=True))
            ]
            result = primitive.batch(self.size, lowered, batched, **params)
            for write_back in reversed(write_backs):
                write_back()
            if primitive.multiple:
                return tuple([self._result(primitive, rows) for rows in result])
            return self._result(primitive, result)

    def _result(self, primitive: Primitive, rows: Array) -> Array:
        # A fresh result is dense in a loop, and whether reshape copies depends on that.
        if rows.ndim > 1 and rows.size and not is_dense(rows._data[0]):
            rows = cast(
                rows,
                dtype=rows.dtype,
                order=with_leading_axis(order_of(rows.shape[1:], rows._data.strides[1:])),
            )
        return self.stand_in(rows, rows.ndim == 1 and primitive.makes_scalars)

    def _check_writable(self, array: Array) -> None:
        root = array._root
        if self._storage_rows(root) is None and (root._serial < self._first_serial or root._exposed):
            raise ValueError(
                f"a batched function writes to an array that all of its rows share (at {user_site()}). "
                "Make the array inside the function, or pass it as a batched argument."
            )

    def read(self, array: Array, use: Use) -> Any:
        if not self.is_batched(array):
            return self.below.read(array, use)
        if use is not Use.DISPLAY:
            raise (RowsDiverge if use is Use.DECISION else NoValueError)(
                f"{use.value} needs one value, but this array differs for each row of the batch "
                f"(at {user_site()}). Use where or ndflow.cond for a branch, ndflow.custom_op for "
                "opaque code, or a Python loop."
            )
        with Below(self):
            return self.below.read(self.rows_of(array), use)


def run_batched(
    function: Callable[..., Any],
    size: int,
    arguments: Sequence[Any],
    batched: Sequence[bool],
    rolls_back: bool = False,
) -> Any:
    """Call a function once for all rows of the arguments that are `batched` along their first axis.

    Each leaf of the result is a fresh array with a leading axis of `size` rows. With `rolls_back`, a call
    that raises an exception leaves the arguments as they were.
    """
    batcher = Batcher(size)
    roots = [
        argument._root._serial for argument, has_rows in zip(arguments, batched, strict=True) if has_rows
    ]
    given = list(arguments)
    for position, rows in enumerate(arguments):
        if batched[position]:
            given[position] = batcher.stand_in(rows, rows.ndim == 1)
            # Another argument may write the same memory under another name.
            given[position]._exposed = rows._root._exposed or roots.count(rows._root._serial) > 1
            if rolls_back:
                batcher.unsaved_arguments[given[position]._serial] = rows
    try:
        with batcher.active():
            leaves, structure = trees.flatten(function(*given))
            leaves = [as_array(leaf) for leaf in leaves]
    except Exception:
        batcher.roll_back()
        raise
    results: list[Array] = []
    with Below(batcher):
        for leaf in leaves:
            rows = (
                batcher.rows_of(leaf)
                if batcher.is_batched(leaf)
                else broadcast(leaf, shape=(size, *leaf.shape))
            )
            is_fresh = (
                leaf._parent is None and rows._root._serial >= batcher._first_serial and rows._parent is None
            )
            results.append(rows if is_fresh and not any(rows is other for other in results) else copy(rows))
    return structure.unflatten(results)

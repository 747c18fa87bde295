"""Host calls: Python functions of NumPy arrays, opaque to every transform but able to run under each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndflow.core import scopes
from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import Use, read
from ndflow.core.dtypes import INDEX
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.layout import is_dense
from ndflow.core.primitive import Primitive
from ndflow.primitives.creation import element, empty
from ndflow.primitives.joining import stacked
from ndflow.primitives.views import along


class HostFunction:
    """Read-only NumPy arrays in, a tuple of NumPy arrays and scalars out."""

    #: Each call gives other results, as a random draw does.
    varies = False
    #: It has no effect, keeps no array, and gives fresh results whose specs follow from its operands'.
    is_pure = False
    #: It changes nothing, so that calling it once more does no harm.
    is_repeatable = False

    def __init__(self, name: str, function: Callable[..., Sequence[Any]]) -> None:
        self.name = name
        self.function = function

    def __repr__(self) -> str:
        return self.name

    def infer(self, *operands: Any) -> tuple[Spec, ...]:
        """The results' specs, found by running the function on ones."""
        with np.errstate(all="ignore"):
            results = self.function(*[np.ones(operand.shape, operand.dtype) for operand in operands])
        return tuple(Spec(result.shape, result.dtype) for result in results)

    def batch(self, size: int, operands: Any, batched: Any) -> tuple[Array, ...] | None:
        """The results for `size` rows at once, or None to be called row by row."""
        return None

    def saves(self, wanted: Sequence[bool]) -> Sequence[int]:
        return ()

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any) -> Sequence[Array | None]:
        """As a primitive's, for a function that has a derivative."""
        raise NotImplementedError

    def objects(self) -> list[Any]:
        """What the latest call gave besides its results that holds floats, such as a masked array."""
        return []

    def checkpoint(self) -> Callable[[], None] | None:
        """Save the state that a call changes, and return what restores it. None if there is none."""
        return None


def _read_only(data: Any) -> Any:
    if not isinstance(data, np.ndarray):
        return data
    view = data.view()
    view.flags.writeable = False
    return view


def _owned(result: Any) -> Any:
    # The function may have kept its result, to use as a scratch buffer next time.
    return (
        np.array(result, order="K" if is_dense(result) else "C") if isinstance(result, np.ndarray) else result
    )


class _HostCall(Primitive):
    multiple = True
    has_effect = True

    def label(self, params: dict[str, Any]) -> str:
        return params["call"].name

    def differs_by_row(self, params: dict[str, Any]) -> bool:
        return params["call"].varies

    def evaluate(self, *data: Any, call: HostFunction) -> tuple[Any, ...]:
        if call.is_pure:
            return tuple(call.function(*data))
        return tuple(map(_owned, call.function(*map(_read_only, data))))

    def infer(self, *operands: Any, call: HostFunction) -> tuple[Spec, ...]:
        return call.infer(*operands)

    def batch(self, size: int, operands: Any, batched: Any, *, call: HostFunction) -> tuple[Array, ...]:
        if (results := call.batch(size, operands, batched)) is not None:
            return results
        if size == 0:
            specs = [Spec(x.shape[has_rows:], x.dtype) for x, has_rows in zip(operands, batched, strict=True)]
            return tuple(empty((0, *spec.shape), spec.dtype) for spec in call.infer(*specs))
        rows = [
            self(
                *[row_of(x, row) if has_rows else x for x, has_rows in zip(operands, batched, strict=True)],
                call=call,
            )
            for row in range(size)
        ]
        if any(a.shape != b.shape for row in rows for a, b in zip(row, rows[0], strict=True)):
            raise ValueError(f"{call.name} gives the rows of a batch different shapes (at {user_site()})")
        return tuple(stacked(results) for results in zip(*rows, strict=True))

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return params["call"].saves(wanted)

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any, *, call: HostFunction) -> Any:
        return call.pullback(g, out, operands, wanted)


def prevent_replay(name: str) -> None:
    """Tell the active transforms that the function `name` uses state that no program can read again."""
    if scopes.interpreter.get() is not None:
        call = HostFunction(name, lambda: (np.zeros(1, np.uint8),))
        call.varies = True
        read(host_call(call=call)[0], Use.MEMORY)


def row_of(x: Array, row: int) -> Array:
    view = along(x, 0, row)
    return view if view.ndim else element(view)


class _Nonzero(Primitive):
    """The indices of the true elements of a boolean array, one array an axis."""

    multiple = True
    differentiable = False

    def evaluate(self, mask: Any) -> tuple[Any, ...]:
        return tuple(np.ascontiguousarray(indices, INDEX) for indices in mask.nonzero())

    def infer(self, mask: Any) -> Any:
        raise NoValueError(
            f"the shape of this result depends on data (at {user_site()}), which a batched function and "
            "the body of a loop cannot allow. Use where(mask, x, 0), which keeps the shape."
        )

    def batch(self, size: int, operands: Any, batched: Any) -> Any:
        return self.infer(*operands)


host_call = _HostCall("host_call")
nonzero = _Nonzero("nonzero")

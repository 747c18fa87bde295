"""`Variable`: an array that tapes watch unasked."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import Use, read
from ndflow.core.errors import NoValueError
from ndflow.core.placeholders import NO_DATA
from ndflow.primitives.conversion import as_array, is_weak
from ndflow.primitives.creation import copy, stop_gradient
from ndflow.primitives.writing import assign


class Variable(Array):
    """An array with memory of its own, which every tape watches from its first use if it is `trainable`.

    Item assignment and `+=` are differentiated, as on any array. `assign` and its kin are not.
    """

    __module__ = "ndflow"

    def __init__(
        self, initial_value: Any, trainable: bool = True, *, name: str | None = None, dtype: Any = None
    ) -> None:
        value = initial_value() if callable(initial_value) else initial_value
        own = stop_gradient(as_array(value, None if dtype is None else np.dtype(dtype)))
        if own._backing is NO_DATA:
            raise NoValueError(
                "a Variable cannot be made in the body of a batched cond or loop: make it before"
            )
        own = copy(own) if own._is_scalar else own
        # It takes the copy's place, in the eyes of any transform that saw the copy being made.
        self._data, self._backing, self._note = own._data, own._backing, own._note
        self.trainable = bool(trainable)
        self.name = "Variable" if name is None else name

    def assign(self, value: Any) -> Self:
        """Replace the contents. No gradient flows back to `value`."""
        return self._update(value, None)

    def assign_add(self, delta: Any) -> Self:
        """Add to the contents. No gradient flows back to `delta`."""
        return self._update(delta, np.add)

    def assign_sub(self, delta: Any) -> Self:
        """Subtract from the contents. No gradient flows back to `delta`."""
        return self._update(delta, np.subtract)

    def _update(self, value: Any, combine: np.ufunc | None) -> Self:
        given = as_array(value)
        if given.ndim and given.shape != self.shape:
            raise ValueError(
                f"{self.name} has shape {self.shape}, and cannot take a value of shape {given.shape}"
            )
        if not np.can_cast(given.dtype, self.dtype, "same_kind") and not (
            (given.dtype.kind in "iu" and self.dtype.kind in "iuV")
            or (given.dtype.kind, self.dtype.kind) == ("f", "V")
        ):
            raise TypeError(f"{self.name} has dtype {self.dtype}, and cannot hold {given.dtype} values")
        assign(self, as_array(value if is_weak(value) else given, self.dtype), combine=combine)
        return self

    def read_value(self) -> Array:
        """A copy of the contents, which later assignments leave alone."""
        return copy(self)

    value = read_value

    def __copy__(self) -> Variable:
        return Variable(self, self.trainable, name=self.name)

    def __deepcopy__(self, memo: Any) -> Variable:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Variable, (np.array(read(self, Use.DISPLAY)), self.trainable), {"name": self.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return f"<ndflow.Variable {self.name!r}: {read(self, Use.DISPLAY)!r}>"

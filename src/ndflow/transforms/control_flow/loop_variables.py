"""The variables of a loop: values in its plain form, and storages that the body writes in its traced one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.core import parameters as trees
from ndflow.core.array import Array
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.promotion import common_dtype
from ndflow.primitives.conversion import as_array, is_weak, typed
from ndflow.primitives.creation import convert, copy, element
from ndflow.primitives.writing import write
from ndflow.runtime._native import next_serial


class _Widened(Exception):
    """A body gave a loop variable a wider dtype, so it has to be traced again."""

    def __init__(self, dtypes: list[np.dtype[Any]]) -> None:
        self.dtypes = dtypes


class Carry:
    """The variables of a loop, which start as copies. It holds them as values, for the plain form."""

    def __init__(self, initial: Any, name: str) -> None:
        self.name = name
        leaves, self.structure = trees.flatten(initial)
        self.arrays = [leaf if leaf._is_scalar else copy(leaf) for leaf in leaves]
        self._first_serial = next_serial()

    def get(self) -> Any:
        self._first_serial = next_serial()
        return self.structure.unflatten(self.arrays)

    def leaves_of(self, result: Any) -> list[Array]:
        leaves, structure = trees.flatten(result)
        if structure != self.structure:
            try:
                leaves = self.structure.flatten_up_to(result)
            except ValueError:
                # As in TensorFlow, a list may stand for a tuple.
                if len(leaves) != len(self.arrays) or "{" in f"{structure}{self.structure}":
                    raise ValueError(
                        f"the body of {self.name} returns {trees.sketch(structure)}, but its variables are "
                        f"{trees.sketch(self.structure)}: return a new value for each, and nothing else"
                    ) from None
        return [
            as_array(leaf, common_dtype(old.dtype, typed(leaf)[1]) if is_weak(leaf) else None)
            for leaf, old in zip(leaves, self.arrays, strict=True)
        ]

    def set(self, result: Any) -> list[Array]:
        # The next iteration may write to a variable, and must not reach the caller's arrays or another
        # variable.
        own = {id(array): array for array in self.arrays}
        leaves, taken = self.leaves_of(result), set()
        for position, leaf in enumerate(leaves):
            storage = leaf._root._serial
            is_free = (storage >= self._first_serial or id(leaf) in own) and storage not in taken
            if not leaf._is_scalar and not (is_free and leaf._data.flags.writeable):
                leaves[position] = copy(leaf)
            taken.add(storage)
        self.arrays = leaves
        return leaves


class _CarryInMemory(Carry):
    """The variables in storages that the traced body writes."""

    def __init__(self, initial: Any, name: str) -> None:
        self.name = name
        leaves, self.structure = trees.flatten(initial)
        self.arrays = list(map(copy, leaves))
        self._are_scalars = [leaf._is_scalar for leaf in leaves]

    def get(self) -> Any:
        pairs = zip(self.arrays, self._are_scalars, strict=True)
        return self.structure.unflatten([element(x) if is_scalar else x for x, is_scalar in pairs])

    def set(self, result: Any) -> list[Array]:
        leaves = self.leaves_of(result)
        pairs = list(zip(self.arrays, leaves, strict=True))
        for old, new in pairs:
            if new.shape != old.shape or not np.can_cast(old.dtype, new.dtype):
                raise NoValueError(
                    f"a variable of {self.name} (at {user_site()}) starts as {old.dtype}{list(old.shape)} "
                    f"and becomes {new.dtype}{list(new.shape)}. Start it as it goes on."
                )
        if any(old.dtype != new.dtype for old, new in pairs):
            raise _Widened([new.dtype for new in leaves])
        storages = {array._serial for array in self.arrays}
        leaves = [
            copy(new) if new is not old and new._root._serial in storages else new for old, new in pairs
        ]
        for old, new in zip(self.arrays, leaves, strict=True):
            if new is not old:
                write(old, new, combine=None)
        self._are_scalars = [new._is_scalar for new in leaves]
        return leaves


def settled[T](initial: Any, name: str, run: Callable[[Carry], T]) -> T:
    """Trace a loop, from variables that are widened until the body keeps their dtypes."""
    while True:
        try:
            return run(_CarryInMemory(initial, name))
        except _Widened as widened:
            leaves, structure = trees.flatten(initial)
            initial = structure.unflatten(list(map(convert, leaves, widened.dtypes)))

"""The flat program of fetches and checks that `runtime/guards.c` runs before each replay.

The first registers hold the call's arguments, and each fetch fills the next one.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest
from types import CodeType
from typing import Any

import numpy as np

from ndflow.core.array import Array

OTHER_ARGUMENTS, OTHER_OVERLAPS = -2, -3
#: How many names of sizes may recur. The last slot takes all further ones.
NAMED_SIZES = 32
_ANY_STRIDE = np.iinfo(np.intp).min

#: What a fetch gives when there is nothing to fetch.
ABSENT = object()


class GuardOpcode(enum.IntEnum):
    CONSTANT, ITEM, ATTRIBUTE, COMPUTE, IS, SAME, EQUAL, TYPE, LENGTH, KEYS, ARRAY = range(11)


_CHANGES = {
    GuardOpcode.IS: "is another object",
    GuardOpcode.SAME: "is another object",
    GuardOpcode.EQUAL: "has another value",
    GuardOpcode.TYPE: "has another type",
    GuardOpcode.LENGTH: "has another length",
    GuardOpcode.KEYS: "has other keys or attributes",
    GuardOpcode.ARRAY: "has another shape, dtype or layout",
}


class GuardProgram:
    def __init__(self, argument_names: Sequence[str]) -> None:
        self.steps: list[tuple[int, int, int, Any]] = []
        self._size_slots: dict[Any, int] = {}
        #: For each register: the register that it was fetched from, and the text that adds to its name.
        self._paths: list[tuple[int | None, str]] = [(None, name) for name in argument_names]
        #: The registers that only tuples, lists and dicts separate from an argument.
        self._in_arguments = set(range(len(argument_names)))

    def _fetch(
        self, op: GuardOpcode, source: int, number: int, operand: Any, path: tuple[int | None, str]
    ) -> int:
        self.steps.append((op, source, number, operand))
        self._paths.append(path)
        return len(self._paths) - 1

    def constant(self, value: Any, name: str = "") -> int:
        return self._fetch(GuardOpcode.CONSTANT, 0, 0, value, (None, name))

    def item(self, source: int, key: Any, text: str | None = None) -> int:
        index = key if type(key) is int and 0 <= key < 2**31 else -1
        register = self._fetch(GuardOpcode.ITEM, source, index, key, (source, text or f"[{key!r}]"))
        if source in self._in_arguments:
            self._in_arguments.add(register)
        return register

    def attribute(self, source: int, name: str, text: str = "") -> int:
        return self._fetch(GuardOpcode.ATTRIBUTE, source, 0, name, (source, text))

    def compute(self, function: Callable[..., Any], first: int, second: int = -1) -> int:
        return self._fetch(GuardOpcode.COMPUTE, first, second, function, (first, ""))

    def alias(self, register: int, name: str) -> int:
        """Give a register a name of its own in messages."""
        self._paths[register] = (None, name)
        return register

    def check(self, op: GuardOpcode, register: int, expected: Any = None, number: int = 0) -> None:
        self.steps.append((op, register, number, expected))

    def invalidate(self) -> None:
        """Make every later call fail, as it would after a first call that initializes state."""
        self.check(GuardOpcode.IS, self.constant(True, "the state of a first call"), ABSENT)

    def _size_code(self, name: Any) -> int:
        """For `guards.c`: the first size of a name sets its slot, and the others have to equal that."""
        is_first = name not in self._size_slots
        slot = self._size_slots.setdefault(name, min(len(self._size_slots), NAMED_SIZES - 1))
        return -1 - slot - NAMED_SIZES * is_first

    def check_array(
        self,
        register: int,
        value: Any,
        names: Sequence[Any] = (),
        order: str = "",
        free_strides: Collection[int] = (),
    ) -> None:
        """Axes with a name may have any size, one for each name. An `order`, C or F, replaces the strides."""
        data = value._data if isinstance(value, Array) else value
        if isinstance(value, Array):
            cls: type = type(value._root)
        else:
            cls = np.memmap if type(value) is np.memmap else Array
        sizes = [
            size if name is None else self._size_code(name) for size, name in zip_longest(data.shape, names)
        ]
        strides = [_ANY_STRIDE if axis in free_strides else item for axis, item in enumerate(data.strides)]
        layout = np.array([*sizes, *strides, ord(order) if order else 0], np.intp).tobytes()
        rank = data.ndim if isinstance(data, np.ndarray) else -1
        self.check(GuardOpcode.ARRAY, register, (cls, data.dtype, layout, cls is Array), rank)
        if cls is not Array and isinstance(value, Array):
            trainable = self.attribute(self.attribute(register, "_root"), "trainable", ".trainable")
            self.check(GuardOpcode.IS, trainable, value._root.trainable)

    def starts_at_argument(self, register: int) -> bool:
        while (source := self._paths[register][0]) is not None:
            register = source
        return register in self._in_arguments

    def name_of(self, register: int) -> str:
        texts: list[str] = []
        source: int | None = register
        while source is not None:
            source, text = self._paths[source]
            texts.append(text)
        name = "".join(reversed(texts)).lstrip(".") or "the function"
        return name if len(name) <= 80 else f"{name[:40]}...{name[-30:]}"

    def explain(self, failure: int) -> str:
        """In words, what `match` found."""
        if failure == OTHER_ARGUMENTS:
            return "the call has other arguments"
        if failure == OTHER_OVERLAPS:
            return "an array that it writes is read-only, or overlaps the others in another way"
        op, register, _, _ = self.steps[failure]
        return f"{self.name_of(register)} {_CHANGES[GuardOpcode(op)]}"

    def is_integer(self, failure: int) -> bool:
        """Whether it was an int that had another value."""
        return (
            failure >= 0
            and self.steps[failure][0] == GuardOpcode.EQUAL
            and type(self.steps[failure][3]) is int
        )

    def is_uninitialized(self, failure: int) -> bool:
        """Whether something has been filled in that was absent, None, False or empty."""
        if failure < 0:
            return False
        op, _, number, expected = self.steps[failure]
        is_empty = (op == GuardOpcode.LENGTH and not number) or (op == GuardOpcode.KEYS and not expected)
        return is_empty or (
            op in (GuardOpcode.IS, GuardOpcode.EQUAL)
            and any(expected is item for item in (ABSENT, None, False))
        )

    def selects(self, failure: int) -> bool:
        """Whether the caller just asked for another variant, by a shape or a static argument."""
        if failure < 0:
            return True
        op, register, _, expected = self.steps[failure]
        if type(expected) is CodeType:  # a function has been edited
            return True
        return register in self._in_arguments and op != GuardOpcode.IS and type(expected) is not float

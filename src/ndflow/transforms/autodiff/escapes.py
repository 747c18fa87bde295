"""Differentiated values whose numbers Python has taken, so that no tape sees what is computed from them.

Inside an opaque call the read is captured, and the call's result gets no derivative rule. Anywhere else it is
an escape: a gradient raises if its target was computed afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ndflow.core import dispatch, scopes
from ndflow.core.array import Array
from ndflow.core.errors import NoGradientError, Site
from ndflow.runtime._native import next_serial
from ndflow.transforms.autodiff.nodes import Node

#: The serial at which the innermost capture began, and the arrays that it has captured.
_capture: ContextVar[tuple[int, list[Array]] | None] = ContextVar("ndflow captured reads", default=None)


@contextmanager
def capture_reads() -> Iterator[list[Array]]:
    """Collect the differentiated arrays whose numbers the block takes. The caller accounts for them."""
    arrays: list[Array] = []
    with scopes.setting(_capture, (next_serial(), arrays)):
        yield arrays


def report_reads(arrays: Sequence[Array], entered_at: int = 0) -> bool:
    """Add `arrays` to the innermost capture, if there is one that began after the serial `entered_at`."""
    capture = _capture.get()
    if capture is None or capture[0] < entered_at:
        return False
    capture[1].extend(arrays)
    return True


class Escape(NamedTuple):
    storage: int
    description: str
    site: Site
    #: It is a write to NumPy's memory, which the tape follows if the array comes back to ndflow.
    is_write: bool
    #: When it happened: the length of the tape, the next array serial and `dispatch.writes_made`.
    node_count: int
    serial: int
    write_count: int

    def precedes(self, target: Array, nodes: Sequence[Node], is_tracked: bool) -> bool:
        """Whether `target` was created or written after the escape."""
        storage = target._root._serial
        if storage >= self.serial:
            return True
        if target._is_scalar or dispatch.writes_made == self.write_count:
            return False
        return not is_tracked or any(storage in node.made for node in nodes[self.node_count :])

    def is_followed(self, targets: Sequence[Array], nodes: Sequence[Node]) -> bool:
        """Whether the storage is a target, or a later operation has read it."""
        readers = [node for node in nodes[self.node_count :] if self.storage not in node.made]
        return any(y._root._serial == self.storage for y in targets) or any(
            self.storage in node.storages for node in readers
        )

    def make_error(self) -> NoGradientError:
        return NoGradientError(
            f"{self.description} took a differentiated value out of ndflow (at {self.site}) before the "
            "target was computed, so the gradient may be incomplete.\nKeep to NumPy's functions on the array "
            "itself, wrap the code in ndflow.custom_op, or pass the value through ndflow.stop_gradient."
        )

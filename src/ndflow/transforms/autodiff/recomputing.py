"""A log node that keeps only what a piece of work started from, and runs it again to differentiate it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ndflow.core.array import Array
from ndflow.primitives.creation import copy, element
from ndflow.transforms.autodiff.accumulation import Gradients
from ndflow.transforms.autodiff.nodes import Node
from ndflow.transforms.autodiff.reverse import Tape


def pull_through(
    run: Callable[[list[Array]], Sequence[Array]],
    values: Sequence[Array],
    written: Collection[int],
    wanted: Sequence[bool],
    onward: dict[int, Array],
    of_results: Sequence[Array | None] = (),
) -> dict[int, Array]:
    """The gradients of the wanted values, by position, through a function that may write to them.

    `onward` has the gradients of written values as they are afterwards. The values stay as they are.
    """
    work = [
        (element(x) if x._is_scalar else copy(x)) if is_wanted or position in written else x
        for position, (x, is_wanted) in enumerate(zip(values, wanted, strict=True))
    ]
    sources = [position for position, is_wanted in enumerate(wanted) if is_wanted]
    log = Tape(watch_variables=False)
    for position in sources:
        log.watch(work[position])
    with log.recorded():
        results = run(work)
    seeds = [(work[position], g) for position, g in onward.items()]
    seeds += [(result, g) for result, g in zip(results, of_results, strict=True) if g is not None]
    found = log.backward(seeds, [work[position] for position in sources])
    log.clear()
    return {position: g for position, g in zip(sources, found, strict=True) if g is not None}


class Recomputed(Node):
    """Its saved operands begin with one for each place, as it was before the work."""

    __slots__ = ("written",)

    #: The positions of the operands that the work writes.
    written: Collection[int]

    def pull_back(self, gradients: Gradients, wanted: list[bool]) -> None:
        onward = {
            position: gradients.take_region(place)
            for position in self.written
            if (place := self.places[position]) is not None and place.storage in gradients
        }
        if any(wanted):
            found = self.differentiate([each.array for each in self.operands], wanted, onward, gradients)  # type: ignore[union-attr]
            self._add([found.get(position) for position in range(len(wanted))], gradients, wanted)

    def differentiate(
        self, values: list[Any], wanted: list[bool], onward: dict[int, Array], gradients: Gradients
    ) -> dict[int, Array]:
        raise NotImplementedError

"""What a log keeps of one operation, and how a gradient passes back through it."""

from __future__ import annotations

import copy as shallow
from collections.abc import Callable, Sequence
from typing import Any

from ndflow.core.array import Array, Spec
from ndflow.core.dispatch import Operands, Params
from ndflow.core.errors import Site, no_rule
from ndflow.core.primitive import RESULT, Primitive
from ndflow.core.saving import Saved
from ndflow.primitives.creation import full
from ndflow.primitives.writing import write
from ndflow.runtime._native import are_alike
from ndflow.transforms.autodiff.accumulation import Gradients, Place, fitted

# Half the time of calling the class.
_spec = tuple.__new__


class Node:
    """One logged operation. It holds the values that its rule needs, and only specs of the others."""

    __slots__ = ("made", "operands", "params", "places", "primitive", "results", "site", "storages")

    primitive: Primitive
    params: Params
    site: Site
    operands: list[Saved | Spec]
    results: list[Saved | Spec]
    #: Of each operand: where it lies, or None if it is not tracked.
    places: list[Place | None]
    #: Of each operand: its storage, or None if it is not tracked.
    storages: list[int | None]
    #: The storages that it made or wrote.
    made: list[int]

    @property
    def runs_own_rule(self) -> bool:
        """Whether its rule is sure to be ndflow's. A user's comes as a subclass, or with many results."""
        return type(self) is Node and (self.primitive.writes or not self.primitive.multiple)

    def keep(self, operands: Operands, results: Operands, save: Callable[[Array], Saved]) -> None:
        """Find the operands' places, and save what the rule will read."""
        tracked = [storage is not None for storage in self.storages]
        saves = self.primitive.saves(tracked, self.params)
        self.operands, self.places, self.results = [], [], []
        for at, x in enumerate(operands):
            self.operands.append(save(x) if at in saves else _spec(Spec, (x.shape, x.dtype)))
            self.places.append(Place.of(x) if tracked[at] else None)
        for x in results:
            self.results.append(save(x) if RESULT in saves else _spec(Spec, (x.shape, x.dtype)))

    def pull_back(self, gradients: Gradients, wanted: list[bool]) -> None:
        """Move the gradient of what it made or wrote to the operands that are wanted."""
        primitive, params = self.primitive, self.params
        operands = [each.array if type(each) is Saved else each for each in self.operands]
        results: list[Any] = [each.array if type(each) is Saved else each for each in self.results]
        g: Any
        if primitive.writes:
            destination = self.places[0]
            assert destination is not None
            if primitive is write and params["combine"] is None and not destination.steps:
                self._add([None, gradients.take(destination.storage)], gradients, wanted)
                return
            g = gradients.region(destination)
        elif primitive.multiple:
            taken = [gradients.take(storage) for storage in self.made]
            g = tuple(
                full(out.shape, out.dtype, 0) if each is None else each
                for each, out in zip(taken, results, strict=True)
            )
        else:
            g = gradients.take(self.made[0])
        if primitive.writes or any(wanted):
            try:
                flowing = primitive.pullback(
                    g, tuple(results) if primitive.multiple else results[0], operands, wanted, **params
                )
            except NotImplementedError:
                raise no_rule(self.primitive.label(self.params), self.site) from None
            self._add(flowing, gradients, wanted)

    def values(self) -> list[Array]:
        """Every array that `pull_back` reads."""
        saved = [each.array for each in (*self.operands, *self.results) if type(each) is Saved]
        return saved + [x for place in self.places if place for step in place.steps for x in step.indices]

    def with_values(self, value_of: Callable[[Array], Array]) -> Node:
        """The same node for another run of its operation, with each of its `values` replaced."""

        def replaced(kept: list[Saved | Spec]) -> list[Saved | Spec]:
            return [Saved(value_of(each.array)) if type(each) is Saved else each for each in kept]

        def moved(place: Place) -> Place:
            steps = [step._replace(indices=tuple(map(value_of, step.indices))) for step in place.steps]
            return place._replace(steps=tuple(steps))

        twin = shallow.copy(self)
        twin.operands, twin.results = replaced(self.operands), replaced(self.results)
        twin.places = [place and moved(place) for place in self.places]
        return twin

    def _add(self, flowing: Sequence[Any], gradients: Gradients, wanted: list[bool]) -> None:
        for place, g, is_wanted in zip(self.places, flowing, wanted, strict=True):
            if is_wanted and g is not None:
                assert place is not None
                gradients.add(place, g)


class LazyNode(Node):
    """A node that holds its operands and its one result themselves, which is far cheaper to make.

    It has no `operands`, `results` or `places` until its keeper settles it, before one of the arrays changes.
    """

    __slots__ = ("arrays",)

    #: The operands and then the result. Empty once it is settled.
    arrays: Operands

    def settle(self, save: Callable[[Array], Saved]) -> None:
        self.keep(self.arrays[:-1], self.arrays[-1:], save)
        self.arrays = ()

    def pull_back(self, gradients: Gradients, wanted: list[bool]) -> None:
        arrays, values = self.arrays, gradients.values
        if not arrays:
            return super().pull_back(gradients, wanted)
        g: Any = values.pop(self.made[0], None)
        if g is None:
            g = gradients.take(self.made[0])
        if True not in wanted:
            return None
        try:
            # A call with `**` is much slower, even when there is nothing to pass.
            if self.params:
                flowing = self.primitive.pullback(g, arrays[-1], arrays[:-1], wanted, **self.params)
            else:
                flowing = self.primitive.pullback(g, arrays[-1], arrays[:-1], wanted)
        except NotImplementedError:
            raise no_rule(self.primitive.label(self.params), self.site) from None
        for at, g in enumerate(flowing):
            if g is None or not wanted[at]:
                continue
            x, storage = arrays[at], self.storages[at]
            assert storage is not None
            # The gradient of a whole storage, while it is a value, needs no place.
            if x._parent is not None or storage in gradients.buffers or type(g) is not Array:
                gradients.add(Place.of(x), g)
                continue
            if not are_alike(g, x):
                g = fitted(g, x)
            values[storage] = values[storage] + g if storage in values else g
        return None

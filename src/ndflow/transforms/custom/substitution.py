"""Runs the user's code with some storages standing for others, since its closures cannot be changed."""

from __future__ import annotations

from typing import Any

from ndflow.core import saving
from ndflow.core.array import Array, ViewStep
from ndflow.core.dispatch import Operands, Params, Use, active_interpreters, bind, read
from ndflow.core.primitive import Primitive
from ndflow.core.views import path_of, replay
from ndflow.runtime._native import wrap_view
from ndflow.transforms.autodiff.reverse import Observer
from ndflow.transforms.tracing import Below, serial_boundary


class Substitution(Observer):
    """`replacements` maps the serial of a root to the array to use in its place, under its views too."""

    def __init__(self, replacements: dict[int, Array]) -> None:
        self._replacements = replacements
        self._first_serial = serial_boundary()

    def resolved(self, array: Array) -> Array:
        root = self._replacements.get(array._root._serial)
        if root is None:
            return array
        with Below(self):
            steps = [
                step._replace(indices=tuple(map(self.resolved, step.indices))) for _, step in path_of(array)
            ]
            return replay(root, steps)

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if primitive.is_view and operands[0]._root._serial in self._replacements:
            # Transforms inside must see a view of the array that they know.
            data = primitive.preview(operands[0]._data, **params)  # type: ignore[attr-defined]
            return wrap_view(data, operands[0], ViewStep(primitive, operands[1:], params))
        with Below(self):
            return bind(primitive, tuple(map(self.resolved, operands)), params)

    def differentiates(self, array: Array) -> bool:
        root = self._replacements.get(array._root._serial)
        with Below(self):
            return root is not None and any(each.differentiates(root) for each in active_interpreters())

    def preserves(self, root: Array) -> bool:
        saving.preserve(root, lambda keeper: keeper.first_serial >= self._first_serial)
        return False

    def read(self, array: Array, use: Use) -> Any:
        with Below(self):
            return read(self.resolved(array), use)

"""Carries the values that a body's backward pass needs from each iteration to its reversed iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ndflow.core.array import Array
from ndflow.core.layout import with_leading_axis
from ndflow.core.program import Program, Var
from ndflow.core.views import path_of
from ndflow.primitives.creation import element, empty, layout_of
from ndflow.primitives.views import RUN_TIME, index
from ndflow.primitives.writing import write
from ndflow.transforms import replay
from ndflow.transforms.tracing import Below, Tracer


def _steady_storages(program: Program, changing: set[Var]) -> set[Var]:
    """The inputs and fresh results that are the same on every iteration."""
    roots = program.roots()
    changing = changing | {
        roots.get(each.operands[position], each.operands[position])
        for each in program.instructions
        for position in each.primitive.written(each.params)
    }
    steady = set(program.inputs) - changing
    for primitive, operands, _, results, _ in program.instructions:
        if not primitive.has_effect and all(var in steady or var.value is not None for var in operands):
            steady.update(var for var in results if var not in changing)
    return steady


class Residuals:
    """What differs by iteration is written to a row of a table. The rest, views too, is recomputed.

    Making one appends the writes to the body that is being traced. `iteration` is None for a branch.
    """

    def __init__(
        self,
        tracer: Tracer,
        needed: Iterable[Array],
        changing: Iterable[Array],
        iteration: Array | None,
        iterations: int,
    ) -> None:
        arrays = {array._serial: array for array in needed if not array._literal}
        self._serials = list(arrays)
        outputs = [tracer.variable(array) for array in arrays.values()]
        for array in list(arrays.values()):
            arrays.update({x._serial: x for _, step in path_of(array) for x in step.indices})
        by_variable = {tracer.variable(array): array for array in arrays.values()}
        program = tracer.program
        roots = program.roots()
        steady = _steady_storages(program, set(map(tracer.variable, changing)))

        missing, instructions = dict.fromkeys(outputs), []
        for each in reversed(program.instructions):
            if any(var in missing and roots.get(var, var) in steady for var in each.results):
                instructions.append(each)
                for var in each.results:
                    missing.pop(var, None)
                missing.update({var: None for var in each.operands if var.value is None})
        fixed = [var for var in missing if var in steady]
        self._varying = [var for var in missing if var not in steady]
        self._recipe = Program([*fixed, *self._varying], instructions[::-1], outputs)

        #: What `restored` must be given: captured arrays, then the tables.
        self.kept = [tracer.captured[var] for var in fixed]
        self.tables: list[Array] = []
        for var in self._varying:
            array = by_variable[var]
            with Below(tracer):
                if iteration is None:
                    table = empty(array.shape, array.dtype, layout_of(array))
                else:
                    table = empty(
                        (iterations, *array.shape), array.dtype, with_leading_axis(layout_of(array))
                    )
            write(_row(table, iteration), array, combine=None)
            self.tables.append(table)

    def restored(self, saved: Sequence[Array], iteration: Array | None) -> Callable[[Array], Array]:
        """A function from each needed array to its value on one iteration, given `kept` and `tables`."""
        count = len(saved) - len(self._varying)
        rows = [
            element(_row(table, iteration)) if var.is_scalar else _row(table, iteration)
            for var, table in zip(self._varying, saved[count:], strict=True)
        ]
        values = dict(zip(self._serials, replay.run(self._recipe, [*saved[:count], *rows]), strict=True))
        return lambda array: array if array._literal else values[array._serial]


def _row(table: Array, iteration: Array | None) -> Array:
    return table if iteration is None else index(table, iteration, key=(RUN_TIME, ...))

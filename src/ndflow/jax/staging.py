"""Records a function without its arguments' values. What does not depend on them runs at once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ndflow.backends.functional.functionalize import make_escape_error
from ndflow.core.array import Array, Spec, literal
from ndflow.core.dispatch import EVALUATOR, Operands, Params, Use
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.layout import order_of
from ndflow.core.placeholders import NO_DATA
from ndflow.core.primitive import Primitive
from ndflow.core.program import Program, Var
from ndflow.core.views import step_of
from ndflow.primitives.creation import constant, fill
from ndflow.primitives.host import nonzero
from ndflow.transforms.tracing import Tracer, placeholder


def _is_traced(array: Array) -> bool:
    return array._backing is NO_DATA


class Stager(Tracer):
    """A tracer under which constants keep their values, so that Python can branch on them."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[Hashable, Var] = {}

    def input(self, spec: Spec) -> Array:
        array = placeholder(spec, not spec.shape)
        self._variables[array._serial] = self._builder.add_input(array)
        return array

    def variable(self, array: Array) -> Var:
        if array._serial in self._variables:
            return self._variables[array._serial]
        if not _is_traced(array):
            return self._constant(array)
        if array._parent is None:
            return NO_DATA.fetch(array, Use.MEMORY)
        # A view from the time when its storage was still a constant.
        parent, step = step_of(array)
        twin = super().process(step.primitive, (parent, *step.indices), step.params)
        return self._variables.setdefault(array._serial, twin._note)

    def _constant(self, array: Array, is_shared: bool = True) -> Var:
        """A variable with the array's present value. One that is to be written is not shared."""
        data = EVALUATOR.read(array, Use.DISPLAY)
        if array._is_scalar:
            return Var(literal(data))
        order, content = order_of(data.shape, data.strides), data.tobytes()
        key = (data.shape, data.dtype, order, content)
        if is_shared and key in self._constants:
            return self._constants[key]
        if content == content[: data.itemsize] * data.size:
            value = data.flat[0] if data.size else None
            params = {"shape": data.shape, "dtype": data.dtype, "value": value, "order": order}
            made = super().process(fill, (), params)
        else:
            made = super().process(constant, (), {"value": np.array(data, order="K")})
        return self._constants.setdefault(key, made._note) if is_shared else made._note

    def _is_own(self, root: Array) -> bool:
        return root._serial >= self._first_serial and not root._exposed and root._backing is None

    def _take_over(self, root: Array) -> None:
        """From now on a storage, and each of its views, is a variable of the program."""
        self._variables[root._serial] = self._constant(root, is_shared=False)
        root._backing = NO_DATA

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        if not any(map(_is_traced, operands)):
            if primitive is fill and params["value"] is None:
                # Whatever the memory held would become a table of the graph.
                params = params | {"value": params["dtype"].type(0)}
            return self.below.process(primitive, operands, params)
        if primitive is nonzero:
            raise NoValueError(
                f"the shape of this result depends on data (at {user_site()}), which JAX cannot allow. "
                "Use where(mask, x, 0), which keeps the shape."
            )
        for position in (0,) if primitive.is_view else primitive.written(params):
            root = operands[position]._root
            if self._is_own(root):
                self._take_over(root)
            elif primitive.writes and not _is_traced(root):
                raise make_escape_error()
        if primitive.is_view and not _is_traced(operands[0]):
            # A view at a traced index of somebody else's array must not pass for a constant.
            snapshot = placeholder(Spec(operands[0].shape, operands[0].dtype), False)
            self._variables[snapshot._serial] = self._constant(operands[0], is_shared=False)
            snapshot._data = np.broadcast_to(operands[0]._data, snapshot.shape)
            operands = (snapshot, *operands[1:])
        return super().process(primitive, operands, params)

    def preserves(self, root: Array) -> bool:
        return True

    def read(self, array: Array, use: Use) -> Any:
        if not _is_traced(array):
            return self.below.read(array, use)
        if use is Use.DISPLAY:
            return super().read(array, use)
        raise NoValueError(
            f"{use.value} needs numbers, but JAX is tracing this array (at {user_site()}). "
            "Use where or ndflow.cond for a branch, ndflow.while_loop for a loop, "
            "and ndflow.custom_op for code that needs real NumPy arrays."
        )


def _frozen(param: Any) -> Any:
    if isinstance(param, Program):
        return fingerprint(param), getattr(param, "iterations", None), getattr(param, "recompute", None)
    if isinstance(param, (np.ndarray, np.generic)):
        return param.shape, param.dtype, param.tobytes()
    if isinstance(param, slice):
        return slice, param.start, param.stop, param.step
    return tuple(map(_frozen, param)) if isinstance(param, (tuple, list)) else (type(param), param)


def fingerprint(program: Program) -> Hashable:
    """Equal for two programs only if they compute the same."""
    numbers = {var: number for number, var in enumerate(program.inputs)}

    def named(variables: Any) -> tuple[Any, ...]:
        return tuple([numbers[var] if var.value is None else _frozen(var.value) for var in variables])

    steps = []
    for primitive, operands, params, results, _ in program.instructions:
        steps.append((primitive, named(operands), *map(_frozen, params.items())))
        for var in results:
            numbers[var] = len(numbers)
    return tuple([(var.shape, var.dtype) for var in program.inputs]), tuple(steps), named(program.outputs)

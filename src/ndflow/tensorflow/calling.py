"""TensorFlow code as a primitive, which ndflow's transforms differentiate with TensorFlow's tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.user_code import call_isolated
from ndflow.core import trees
from ndflow.core.array import Array
from ndflow.core.dtypes import is_numeric
from ndflow.primitives.conversion import WeakScalar, as_array
from ndflow.primitives.host import HostFunction, host_call
from ndflow.tensorflow.conversion import is_tensor
from ndflow.tensorflow.exchange import copied, numpy_data
from ndflow.tensorflow.gradients import carries_gradient
from ndflow.tensorflow.sizes import Number
from ndflow.tensorflow.table import lowers
from ndflow.transforms.conversion.scope import unconverted


def _same_values(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(
        a is b or np.array_equal(numpy_data(a), numpy_data(b), equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def _gradients(
    tape: Any, inputs: Sequence[Any], outputs: Sequence[Any], upstream: Sequence[Any]
) -> list[Any]:
    pairs = [(y, g) for y, g in zip(outputs, upstream, strict=True) if carries_gradient(y)]
    sources = [x for x in inputs if carries_gradient(x)]
    found = tape.gradient([y for y, _ in pairs], sources, [g for _, g in pairs], unconnected_gradients="zero")
    return [tf.convert_to_tensor(g) for g in found]


class _TensorFunction(HostFunction):
    """From a flat list of tensors to another."""

    def __init__(self, name: str, compute: Callable[..., list[Any]]) -> None:
        super().__init__(
            name, lambda *data: [numpy_data(y) for y in call_isolated(self.run, *map(copied, data))]
        )
        self.compute = compute
        #: The tape, inputs and outputs of the last eager run, whose random draws a gradient must see.
        self.last: Any = None

    def taped(self, inputs: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        inputs = [tf.identity(x) for x in inputs]
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch([x for x in inputs if carries_gradient(x)])
            return tape, inputs, self.compute(*inputs)

    def run(self, *inputs: Any) -> list[Any]:
        if not tf.executing_eagerly():
            return self.compute(*inputs)
        self.last = last = self.taped(inputs)
        return last[2]


class _Pullback(_TensorFunction):
    """From a function's inputs and its outputs' gradients to the gradients of its inexact inputs."""

    def __init__(self, forward: _TensorFunction, count: int) -> None:
        super().__init__(
            f"the gradient of {forward.name}",
            lambda *given: _gradients(*forward.taped(given[:count]), given[count:]),
        )
        self.forward, self.count = forward, count

    def run(self, *given: Any) -> list[Any]:
        last = self.forward.last
        if tf.executing_eagerly() and last is not None and _same_values(last[1], given[: self.count]):
            return _gradients(*last, given[self.count :])  # type: ignore[call-arg]
        return self.compute(*given)


class _TensorFlowCall(type(host_call)):  # type: ignore[misc]
    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return range(len(wanted))

    def pullback(self, g: Any, out: Any, operands: Any, wanted: Any, *, call: Any) -> list[Array | None]:
        found = iter(self(*operands, *g, call=_Pullback(call, len(operands))))
        return [None if x.dtype.kind in "biu" else next(found) for x in operands]


tensorflow_call = _TensorFlowCall("tensorflow_call")
lowers("tensorflow_call", keeps_gradient=True)(lambda *tensors, call: call.run(*tensors))


def _is_operand(leaf: Any) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return is_numeric(leaf.dtype)
    return isinstance(leaf, (Array, Number)) or (
        is_tensor(leaf) and getattr(leaf, "dtype", None) != tf.string
    )


def call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, structure = trees.flatten((args, kwargs))
    # A Python float that a recording follows is made a plain one, so that TensorFlow gives it any dtype.
    leaves = [
        float(leaf) if issubclass(type(leaf), WeakScalar) and not isinstance(leaf, Number) else leaf
        for leaf in leaves
    ]
    operands = {position: as_array(leaf) for position, leaf in enumerate(leaves) if _is_operand(leaf)}
    fixed = {position: leaf for position, leaf in enumerate(leaves) if position not in operands}
    positions = list(operands)
    result_structures: list[Any] = []

    def compute(*tensors: Any) -> list[Any]:
        given = fixed | dict(zip(positions, tensors, strict=True))
        args, kwargs = structure.unflatten([given[position] for position in range(len(given))])
        with unconverted():
            results, result_structure = trees.flatten(function(*args, **kwargs))
        result_structures[:] = [result_structure]
        return [tf.convert_to_tensor(result) for result in results]

    name = getattr(function, "__name__", type(function).__name__)
    results = tensorflow_call(*operands.values(), call=_TensorFunction(name, compute))
    return result_structures[0].unflatten([y if y.ndim else y[()] for y in results])

"""TensorFlow as a back end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional import functionalize
from ndflow.backends.functional.protocol import Backend, Graph, NoLowering, Values, loaded_backends
from ndflow.backends.functional.storages import DeviceStorage, get_backend_value, wrap_value
from ndflow.backends.functional.user_code import call_isolated
from ndflow.core.array import Array, Shape, Spec
from ndflow.core.devices import HOST, Device, may_mix
from ndflow.core.dispatch import Operands, Params
from ndflow.core.errors import GradientLostWarning, warn_user
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import is_known
from ndflow.tensorflow import arrays, callbacks, gradients, layouts, placement, private, shapes, table, views
from ndflow.tensorflow.exchange import host_tensor, numpy_data, numpy_dtype
from ndflow.tensorflow.graphs import DeviceGraph
from ndflow.tensorflow.shapes import dims, is_eager
from ndflow.tensorflow.sizes import lowered


class _TensorFlow(Backend):
    name = "TensorFlow"
    lowerings = table.lowerings
    view_reads, view_writes = views.reads, views.writes

    process = functionalize.process
    new_array = arrays.new_array
    upload = staticmethod(host_tensor)
    is_symbolic = staticmethod(tf.is_symbolic_tensor)
    placed = staticmethod(placement.placed)
    view_layout = staticmethod(layouts.view_layout)

    def download(self, value: Any) -> Any:
        if is_eager(value):
            return numpy_data(value)
        constant = tf.get_static_value(value)
        return None if constant is None else np.asarray(constant)

    def describe(self, value: Any, expected: Shape | None) -> Spec:
        return Spec(arrays.shape_of(self, value, expected), numpy_dtype(value))

    def prepare_storage(self, root: Array) -> None:
        if type(root) is Array:
            root.__class__ = arrays.TensorArray

    def as_argument(self, leaf: Any) -> Any:
        return self.array_from(leaf) if isinstance(leaf, tf.Tensor) and leaf.dtype != tf.string else leaf

    def array_from(self, tensor: Any) -> Array:
        device = placement.device_named(self, tensor.device) if is_eager(tensor) else HOST
        return wrap_value(self, tensor, device, is_scalar=True)

    def is_tracing(self) -> bool:
        return not tf.executing_eagerly()

    def is_watched(self) -> bool:
        return private.could_possibly_record() or self.is_tracing()

    def _is_taped(self, operands: Sequence[Array]) -> bool:
        """Whether one of TensorFlow's tapes or accumulators follows any of the operands."""
        backings = [operand._root._backing for operand in operands]
        held = [each.value for each in backings if type(each) is DeviceStorage and each.backend is self]
        return private.could_possibly_record() and bool(held) and private.should_record_backprop(held)

    def must_lower(self, primitive: Primitive, operands: Operands, params: Params) -> bool:
        if all(operand._backing is None for operand in operands) and is_known(params.values()):
            return False
        if self.is_tracing():
            return True
        if not (primitive.writes and operands[0]._root._exposed):
            # A gradient buffer joins the gradients that it collects.
            return self._is_taped(operands) or (primitive.writes and may_mix.get())
        if self._is_taped(operands):
            warn_user(
                "a tensor that TensorFlow differentiates is written to memory that NumPy shares, so no "
                "gradient flows through it. Make the buffer with ndflow.numpy, "
                "or use ndflow.tensorflow.wrap.",
                GradientLostWarning,
            )
        return False

    def compute(
        self, primitive: Primitive, operands: Operands, params: Params, shapes: list[Any] | None
    ) -> tuple[Values, Any]:
        try:
            return self._lowered(primitive, operands, params, shapes)
        except tf.errors.InvalidArgumentError as error:
            if (failure := getattr(primitive, "failure", None)) is not None:
                raise np.linalg.LinAlgError(failure) from error
            raise ValueError(f"{primitive.label(params)}: {error.message}") from error

    def _lowered(self, primitive: Primitive, operands: Operands, params: Params, expected: Any) -> Any:
        tensors = [get_backend_value(self, operand) for operand in operands]
        lowering = self.lowerings.get(primitive.name)
        try:
            if lowering is None:
                raise NoLowering
            results = lowering.function(*tensors, **params)
            results = list(results) if isinstance(results, (tuple, list)) else [results]
        except NoLowering:
            (results, expected), lowering = callbacks.run(primitive, operands, tensors, params), None
        if primitive.differentiable and lowering is not None and lowering.keeps_gradient(*operands, **params):
            return results, expected
        return gradients.with_own_rule(
            self, primitive, operands, params, tensors, results, expected
        ), expected

    def lacks_layout(self, parent: Array, params: Params) -> bool:
        return type(parent) is arrays.SymbolicArray or not is_known(params.values())

    def positions(self, value: Any) -> Any:
        return shapes.reshape(shapes.counting(math.prod(dims(value))), dims(value))

    def scatter_flat(self, value: Any, positions: Any, updates: Any) -> Any:
        flat = shapes.scatter_flat(*[tf.reshape(each, [-1]) for each in (value, positions, updates)])
        return shapes.reshape(flat, dims(value))

    def branch(self, pred: Any, advance: Callable[[Values], Values], state: Values) -> Values:
        state = list(map(tf.identity, state))
        # tf.cond needs a result, and a body may hold only checks.
        return tf.nest.flatten(tf.cond(pred, lambda: [*advance(state), 0], lambda: [*state, 0]))[:-1]

    def repeat(
        self, flag: int, advance: Callable[[Values], Values], state: Values, iterations: int | None
    ) -> Values:
        return tf.while_loop(
            lambda tensors: tensors[flag],
            lambda tensors: [advance(tensors)],
            [list(map(tf.identity, state))],
            # XLA can differentiate only a loop that has a bound.
            maximum_iterations=None if iterations is None else tf.cast(lowered(iterations), tf.int32),
        )[0]

    def compile(
        self, run: Callable[..., Values], values: Values, device: Device, spare: Collection[int]
    ) -> Graph:
        def without_rules(*tensors: Any) -> Values:
            gradients.rules_wanted.set(False)
            return run(*tensors)

        return DeviceGraph(functools.partial(call_isolated, without_rules), device)


TENSORFLOW = _TensorFlow()
loaded_backends.append(TENSORFLOW)

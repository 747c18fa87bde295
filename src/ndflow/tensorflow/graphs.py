"""A compiled function on one of TensorFlow's devices: one `tf.function`, under XLA if it can."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ndflow.backends.functional.protocol import GraphExecutionError, Values
from ndflow.core.devices import Device
from ndflow.tensorflow import private
from ndflow.tensorflow.callbacks import NeedsPython
from ndflow.tensorflow.placement import worker_of


def _called_on(device: Device, function: Any, *tensors: Any) -> Any:
    with tf.device(device.name):
        return function(*tensors)


class DeviceGraph:
    """Whether XLA takes it shows only in a run, so the first one decides."""

    donates = False

    def __init__(self, run: Callable[..., Values], device: Device) -> None:
        self._run: Callable[..., Values] | None = run
        self._device = device
        self._graph: Any = None
        self.description = "has yet to run"

    def _traced(self, run: Callable[..., Values], tensors: Values, jit: bool) -> Any:
        function = tf.function(lambda *given: run(*given), autograph=False, jit_compile=jit)
        if jit and not self._device.name.startswith("/job:localhost/"):
            # A worker takes an XLA function only as a step of an ordinary one.
            function = tf.function(functools.partial(_called_on, self._device, function), autograph=False)
        return function.get_concrete_function(*[tf.TensorSpec(each.shape, each.dtype) for each in tensors])

    def _first_run(self, run: Callable[..., Values], tensors: Values) -> Sequence[Any]:
        try:
            kind, graph = "XLA", self._traced(run, tensors, jit=True)
            results = private.call_flat(graph, tensors, graph.captured_inputs)
            # A remote device reports a failure only later.
            private.wait_for_devices()
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, NeedsPython):
            kind, graph = "TensorFlow", self._traced(run, tensors, jit=False)
            results = private.call_flat(graph, tensors, graph.captured_inputs)
        self._graph, self.description = graph, f"runs as one {kind} function"
        self._run = None
        return results

    def __call__(self, tensors: Values, /) -> Sequence[Any]:
        if worker_of(self._device) is not None:
            # With all of its inputs there, no part of the call is left to wait on this side.
            tensors = [each if each.device == self._device.name else tf.identity(each) for each in tensors]
        try:
            if (run := self._run) is not None:
                return self._first_run(run, tensors)
            return private.call_flat(self._graph, tensors, self._graph.captured_inputs)
        except tf.errors.InvalidArgumentError as error:
            raise GraphExecutionError from error

"""Every name of TensorFlow's that ndflow needs and that is not public."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import tensorflow as tf


def _found(module: str, name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"ndflow needs {module}.{name}, which TensorFlow {tf.__version__} does not have. "
            "It is tested with TensorFlow 2.22: install that, or a later release of ndflow."
        ) from error


CompositeTensor = _found("tensorflow", "__internal__.CompositeTensor")
CompositeTensorGradient = _found(
    "tensorflow.python.framework.composite_tensor_gradient", "CompositeTensorGradient"
)
autograph_config = _found("tensorflow.python.autograph.core", "config")
DoNotConvert = _found("tensorflow.python.autograph.core.config", "DoNotConvert")
could_possibly_record = _found("tensorflow.python.eager.record", "could_possibly_record")
should_record_backprop = _found("tensorflow.python.eager.record", "should_record_backprop")
pack_tangents = _found("tensorflow.python.eager.forwardprop_util", "pack_tangents")
wait_for_devices = _found("tensorflow.python.eager.context", "async_wait")
is_in_xla_context = _found("tensorflow.python.ops.control_flow_util", "GraphOrParentsInXlaContext")
#: An eager tensor's numbers, uncopied.
own_memory = _found("tensorflow.python.framework.ops", "EagerTensor._numpy")
#: Calls a concrete function on a list of tensors and its captured ones, with no binding of arguments.
call_flat = _found(
    "tensorflow.python.eager.polymorphic_function.concrete_function", "ConcreteFunction._call_flat"
)

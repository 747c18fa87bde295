"""What to write in place of a name that TensorFlow, JAX or NumPy has and `ndflow` has not."""

import difflib
from collections.abc import Sequence

import numpy as np

#: TensorFlow's names for what NumPy calls something else.
_NUMPY_NAMES = {
    "cast": "astype",
    "clip_by_value": "clip",
    "fill": "full",
    "gather": "take",
    "range": "arange",
    "rank": "ndim",
    "reverse": "flip",
}
_ADVICE = {
    "jacfwd": "use ndflow.jacobian, or ndflow.jvp for one direction",
    "jacrev": "use ndflow.jacobian",
    "gradients": "use ndflow.grad or ndflow.GradientTape",
    "keras": "import keras itself, and hand it NumPy code through ndflow.tensorflow.wrap",
    "math": "the array functions are in ndflow.numpy, under NumPy's names",
    "nn": "write the layer with ndflow.numpy, or call TensorFlow's through ndflow.tensorflow.call",
    "numpy_function": "use ndflow.custom_op",
    "py_function": "use ndflow.custom_op",
    "tensor_scatter_nd_add": "arrays can be written, so use ndflow.numpy.add.at(x, indices, updates)",
    "tensor_scatter_nd_update": "arrays can be written, so use x[indices] = updates",
}


def missing(name: str, public: Sequence[str]) -> AttributeError:
    """The error for `ndflow.name`, with the remedy where there is one."""
    in_numpy = _NUMPY_NAMES.get(name, name.removeprefix("reduce_"))
    message = f"module 'ndflow' has no attribute {name!r}"
    if name in _ADVICE:
        message += f": {_ADVICE[name]}"
    elif in_numpy in np.__all__:
        message += f": the array functions are in ndflow.numpy, so use ndflow.numpy.{in_numpy}"
    elif similar := difflib.get_close_matches(name, public, n=1, cutoff=0.8):
        message += f": the nearest name is ndflow.{similar[0]}"
    return AttributeError(message)

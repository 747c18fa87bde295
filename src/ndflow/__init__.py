"""NumPy code as it stands, writes and views included: differentiated, batched and compiled."""

# ruff: noqa: E402, F405

import importlib as _importlib
import typing as _typing

_importlib.import_module("ndflow._eager_imports")

from ndflow import _moved as _moved
from ndflow import config, experimental, jax, numpy, tensorflow, torch, tree
from ndflow._coverage import coverage
from ndflow._version import __version__
from ndflow.core.array import Array
from ndflow.core.devices import device
from ndflow.core.errors import CompileError, CompileWarning, GradientLostWarning, NoGradientError
from ndflow.core.promotion import promotion
from ndflow.core.specs import TensorSpec
from ndflow.core.threads import get_num_threads, set_num_threads
from ndflow.numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ndflow.numpy.tensors import constant, convert_to_tensor, ones, reduce_mean, reduce_sum, zeros

if _typing.TYPE_CHECKING:
    from ndflow._transforms import *  # noqa: F403

Tensor = Array
newaxis = None

__all__ = [
    "Array",
    "CompileError",
    "CompileWarning",
    "GradientLostWarning",
    "GradientTape",
    "NoGradientError",
    "Tensor",
    "TensorSpec",
    "Variable",
    "__version__",
    "adopt",
    "bool",
    "check_gradients",
    "check_jit",
    "complex64",
    "complex128",
    "cond",
    "config",
    "constant",
    "convert_to_tensor",
    "coverage",
    "custom_gradient",
    "custom_op",
    "device",
    "disable_jit",
    "experimental",
    "float16",
    "float32",
    "float64",
    "function",
    "get_num_threads",
    "grad",
    "hessian",
    "hvp",
    "int8",
    "int16",
    "int32",
    "int64",
    "jacobian",
    "jax",
    "jit",
    "jvp",
    "map_fn",
    "newaxis",
    "numpy",
    "ones",
    "promotion",
    "recompute_grad",
    "reduce_mean",
    "reduce_sum",
    "scan",
    "set_num_threads",
    "stop_gradient",
    "tensorflow",
    "torch",
    "tree",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vectorized_map",
    "vjp",
    "vmap",
    "while_loop",
    "zeros",
]


def __getattr__(name: str) -> _typing.Any:
    """Load on first use what is slow to import: the transforms, with the compiler, and `bfloat16`."""
    if name == "bfloat16":
        return numpy.bfloat16
    if name not in __all__:
        if name.startswith("_"):
            raise AttributeError(f"module 'ndflow' has no attribute {name!r}")
        raise _importlib.import_module("ndflow._missing_names").missing(name, __all__)
    transforms = _importlib.import_module("ndflow._transforms")
    globals().update({each: getattr(transforms, each) for each in transforms.__all__})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, "bfloat16"})

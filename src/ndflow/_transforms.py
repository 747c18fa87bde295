"""The public transforms. They load together, when the first is named, so that none loads inside another."""

from ndflow._jit.check_jit import check_jit
from ndflow._jit.disabling import disable_jit
from ndflow._jit.function import function, jit
from ndflow.transforms.autodiff.checking import check_gradients
from ndflow.transforms.autodiff.checkpoints import recompute_grad
from ndflow.transforms.autodiff.functional import (
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from ndflow.transforms.autodiff.tape import GradientTape
from ndflow.transforms.autodiff.variable import Variable
from ndflow.transforms.batching.mapping import vectorized_map, vmap
from ndflow.transforms.control_flow.functional import cond, map_fn, scan, while_loop
from ndflow.transforms.custom.gradients import custom_gradient
from ndflow.transforms.custom.operations import custom_op
from ndflow.transforms.ownership import adopt

__all__ = [
    "GradientTape",
    "Variable",
    "adopt",
    "check_gradients",
    "check_jit",
    "cond",
    "custom_gradient",
    "custom_op",
    "disable_jit",
    "function",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "map_fn",
    "recompute_grad",
    "scan",
    "stop_gradient",
    "value_and_grad",
    "vectorized_map",
    "vjp",
    "vmap",
    "while_loop",
]

"""What has no TensorFlow ops runs in NumPy: at once on eager tensors, and as a Python callback in a graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.functionalize import is_inferring_shapes
from ndflow.backends.functional.user_code import make_callback
from ndflow.core import scopes
from ndflow.core.array import Spec
from ndflow.core.dispatch import Operands, Params
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.primitive import Primitive
from ndflow.core.sizes import UnknownSize, is_known
from ndflow.tensorflow.exchange import copied, numpy_data, tensor_dtype
from ndflow.tensorflow.shapes import is_under_xla
from ndflow.tensorflow.sizes import NOMINAL, nominal
from ndflow.transforms.conversion.scope import unconverted


class NeedsPython(TypeError):
    """A graph that XLA is to compile would have to call back into Python."""


def _probed(evaluate: Callable[..., Any], operands: Operands) -> list[Spec]:
    """The results' specs from two runs on ones, with other values for the unknown sizes in each."""
    unknown = {nominal(n): n for x in reversed(operands) for n in x.shape if isinstance(n, UnknownSize)}

    def on_ones(growth: int) -> list[Any]:
        sizes = [[nominal(n) + growth * isinstance(n, UnknownSize) for n in x.shape] for x in operands]
        with np.errstate(all="ignore"):
            return evaluate(*[np.ones(shape, x.dtype) for shape, x in zip(sizes, operands, strict=True)])

    def size(first: int, second: int) -> Any:
        return first if first == second else unknown.get(first) if second == first + NOMINAL else None

    pairs = zip(on_ones(0), on_ones(NOMINAL), strict=True)
    return [Spec(tuple(map(size, first.shape, second.shape)), first.dtype) for first, second in pairs]


def _specs(primitive: Primitive, operands: Operands, params: Params, evaluate: Any) -> list[Spec]:
    if primitive.writes:
        return [Spec(operands[0].shape, operands[0].dtype)]
    try:
        with scopes.setting(is_inferring_shapes, True), unconverted():
            specs = primitive.infer(*operands, **params)
    except NoValueError:
        if all(is_known(x.shape) for x in operands):
            raise
        return _probed(evaluate, operands)
    return list(specs) if primitive.multiple else [specs]


def run(
    primitive: Primitive, operands: Operands, tensors: Sequence[Any], params: Params
) -> tuple[list[Any], Any]:
    """The results, and their shapes where the tensors do not show them."""
    evaluate = make_callback(primitive, operands, params)
    if tf.executing_eagerly():
        return [copied(result) for result in evaluate(*map(numpy_data, tensors))], None
    name = primitive.label(params)
    problem = (
        f"{name} has no TensorFlow ops and runs as a Python callback (at {user_site()}), "
        "which XLA cannot compile and a SavedModel cannot hold."
    )
    graph = tf.compat.v1.get_default_graph()
    if is_under_xla():
        raise NeedsPython(problem)
    while graph.building_function:
        graph.mark_as_unsaveable(problem)
        graph = graph.outer_graph
    specs = _specs(primitive, operands, params, evaluate)
    dtypes = [tensor_dtype(spec.dtype) for spec in specs]
    results = tf.numpy_function(
        lambda *given: [np.array(result, order="C") for result in evaluate(*given)],
        list(tensors),
        dtypes,
        name=re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "callback",
    )
    checked = [
        tf.ensure_shape(result, [size if type(size) is int else None for size in spec.shape])
        for result, spec in zip(tf.nest.flatten(results) if specs else [], specs, strict=True)
    ]
    return checked, [spec.shape for spec in specs]

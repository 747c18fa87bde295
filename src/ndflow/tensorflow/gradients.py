"""Gives TensorFlow's tapes ndflow's own derivative rules.

They differ from TensorFlow's at ties, in branches that `where` did not take, and wherever a user gave
one. The rule runs on arrays that hold tensors, so it is itself made of ops that have rules.
"""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ndflow.backends.functional.protocol import Backend
from ndflow.backends.functional.storages import get_backend_value, wrap_value
from ndflow.backends.functional.user_code import call_isolated
from ndflow.core.array import Array
from ndflow.core.devices import HOST
from ndflow.core.dispatch import Operands, Params
from ndflow.core.errors import no_rule, user_site
from ndflow.core.primitive import Primitive
from ndflow.tensorflow import private
from ndflow.tensorflow.elementwise import NEVER_FLAT, guards_first_only
from ndflow.transforms.autodiff.accumulation import fitted

#: False while a graph is built that TensorFlow will never differentiate.
rules_wanted: contextvars.ContextVar[bool] = contextvars.ContextVar("ndflow attaches rules", default=True)


def carries_gradient(tensor: Any) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_complex


def with_own_rule(
    backend: Backend,
    primitive: Primitive,
    operands: Operands,
    params: Params,
    tensors: Sequence[Any],
    results: list[Any],
    shapes: Sequence[Any] | None,
) -> list[Any]:
    """The results of a lowering, which TensorFlow is to differentiate by the primitive's rule."""
    if not (operands and rules_wanted.get() and any(map(carries_gradient, results))):
        return results
    if tf.executing_eagerly() and not private.could_possibly_record():
        return results
    if not primitive.differentiable:
        return [tf.stop_gradient(result) for result in results]
    wanted = [x._backing is not None and carries_gradient(t) for x, t in zip(operands, tensors, strict=True)]
    if not any(wanted):
        return results
    if not tf.executing_eagerly():
        # The gradient of tf.cond loses an input that it reaches both as an outer tensor and as its capture.
        here = tf.compat.v1.get_default_graph()
        tensors = [tf.identity(t) if tf.is_symbolic_tensor(t) and t.graph is not here else t for t in tensors]
    # Later writes must not reach the rule, so it keeps tensors and not the operands.
    literals = [x if x._literal else None for x in operands]
    given_shapes, site = [x.shape for x in operands], user_site()
    shapes = shapes or [None] * len(results)

    def pull_back(upstream: Sequence[Any]) -> list[Any]:
        guards_first_only.set(primitive.name in NEVER_FLAT)
        inputs = [
            wrap_value(backend, tensor, HOST, shape, is_scalar=True) if literal is None else literal
            for literal, tensor, shape in zip(literals, tensors, given_shapes, strict=True)
        ]
        out = [
            wrap_value(backend, result, HOST, shape, is_scalar=True)
            for result, shape in zip(outputs, shapes, strict=True)
        ]
        g = [
            wrap_value(
                backend, tf.zeros_like(result) if each is None else tf.convert_to_tensor(each), HOST, y.shape
            )
            for each, result, y in zip(upstream, outputs, out, strict=True)
        ]
        if primitive.writes:
            # As on ndflow's tape, the rule sees the destination as it is after the write.
            inputs[0] = out[0]
        pair = (tuple(g), tuple(out)) if primitive.multiple and not primitive.writes else (g[0], out[0])
        try:
            flowing = primitive.pullback(*pair, inputs, wanted, **params)
        except NotImplementedError:
            raise no_rule(primitive.label(params), site) from None
        if primitive.writes:
            flowing = [g[0], *flowing[1:]]
        return [
            None if each is None or not is_wanted else _as_gradient(backend, each, x)
            for each, x, is_wanted in zip(flowing, inputs, wanted, strict=True)
        ]

    @tf.autograph.experimental.do_not_convert
    def rule(*upstream: Any) -> list[Any]:
        return call_isolated(pull_back, upstream[: len(results)])

    if ("rule" in params or "call" in params) and _in_vectorized_map():
        sources = [tensor for tensor, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]
        results = _refusing_gradients(results, sources, f"{primitive.label(params)} (called at {site})")
    # Forward mode calls the rule before the call returns.
    outputs = results
    outputs = list(tf.custom_gradient(lambda *_: (results, rule))(*tensors))
    return outputs


def _in_vectorized_map() -> bool:
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and "loop_body" not in graph.get_name_scope():
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def _refusing_gradients(results: list[Any], sources: list[Any], name: str) -> list[Any]:
    """The same values, with a path to the sources that raises when a gradient takes it.

    `tf.vectorized_map` rebuilds each op without its custom gradient, so that a tape around it would
    differentiate the ops in place of the rule. It cannot convert PreventGradient, but it does convert
    CheckNumerics, and the slope of a square root at zero is infinite.
    """
    message = (
        f"tf.vectorized_map drops the gradient rule of {name}. "
        "Use ndflow.vectorized_map, or put the tape inside the mapped function."
    )
    zero = tf.add_n(
        [tf.reduce_sum(tf.cast(tf.math.real(tf.reshape(x, [-1])[:0]), tf.float32)) for x in sources]
    )
    zero = tf.sqrt(tf.debugging.check_numerics(zero, message))
    return [y - tf.cast(zero, y.dtype) if carries_gradient(y) else y for y in results]


def _as_gradient(backend: Backend, g: Any, x: Array) -> Any:
    return get_backend_value(backend, fitted(g if isinstance(g, Array) else g.dense(x.shape), x))

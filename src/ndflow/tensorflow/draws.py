"""Random draws as TensorFlow's, so that a graph draws anew on each run and exports."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from ndflow.backends.functional.draws import (
    GraphRandomState,
    KeyedDrawInterpreter,
    replace_draws_below_transforms,
)
from ndflow.core.array import Array
from ndflow.core.dispatch import active_interpreters
from ndflow.core.dtypes import DType
from ndflow.tensorflow import shapes
from ndflow.tensorflow.exchange import tensor_dtype
from ndflow.tensorflow.execution import TENSORFLOW
from ndflow.tensorflow.table import lowers


@lowers("noise")
def _noise(key: Any, *parameters: Any, kind: str, shape: Sequence[Any], dtype: DType) -> Any:
    size, wanted = shapes.vector(shape), tensor_dtype(dtype)
    if kind == "bits":
        return tf.random.stateless_uniform(size, key, 0, tf.int64.max, tf.int64)
    if kind == "binomial":
        return tf.random.stateless_binomial(size, key, *parameters, wanted)
    return getattr(tf.random, f"stateless_{kind}")(size, key, *parameters, dtype=wanted)


def _fresh_key() -> Array:
    return TENSORFLOW.array_from(tf.cast(tf.random.uniform([2], 0, tf.int32.max, tf.int32), tf.int64))


def new_streams() -> GraphRandomState:
    return GraphRandomState(_fresh_key)


_streams_of: weakref.WeakKeyDictionary[Any, GraphRandomState] = weakref.WeakKeyDictionary()


def in_present_graph() -> AbstractContextManager[None] | None:
    """What makes the draws of a `tf.function` TensorFlow's, outside `wrap` too. None if they need nothing."""
    if not tf.inside_function() or any(
        isinstance(each, KeyedDrawInterpreter) for each in active_interpreters()
    ):
        return None
    graph = tf.compat.v1.get_default_graph()
    while graph.outer_graph.building_function:
        graph = graph.outer_graph
    if graph not in _streams_of:
        _streams_of[graph] = new_streams()
    return replace_draws_below_transforms(_streams_of[graph])

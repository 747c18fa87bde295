"""NumPy code as a function of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.draws import replace_draws
from ndflow.backends.functional.functionalize import first_own_serial
from ndflow.backends.functional.source.calls import call_in_graph
from ndflow.backends.functional.storages import get_backend_value
from ndflow.core import scopes, trees
from ndflow.core.array import Array
from ndflow.core.dtypes import is_numeric
from ndflow.core.sizes import is_known
from ndflow.primitives.conversion import WeakScalar, as_array
from ndflow.runtime._native import next_serial
from ndflow.tensorflow import conversion, private
from ndflow.tensorflow.conversion import array_from, is_tensor, tensor_from
from ndflow.tensorflow.draws import new_streams
from ndflow.tensorflow.execution import TENSORFLOW
from ndflow.tensorflow.shapes import is_under_xla
from ndflow.transforms.conversion.entry import call_converted


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, Array) or (isinstance(leaf, (np.ndarray, np.generic)) and is_numeric(leaf.dtype))


def _as_tensor(leaf: Any) -> Any:
    return tensor_from(as_array(leaf)) if _is_data(leaf) else leaf


def _as_argument(leaf: Any) -> Any:
    # A Keras variable names its dtype with a string.
    takes = is_tensor(leaf) and conversion.is_numeric(leaf := tf.convert_to_tensor(leaf))
    return array_from(leaf) if takes else leaf


def _as_result(leaf: Any) -> Any:
    return _as_tensor(as_array(leaf) if isinstance(leaf, (WeakScalar, int, float, complex)) else leaf)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if tf.executing_eagerly():
        return call_converted(function, *args, **kwargs)
    # XLA cannot always differentiate a loop over unknown sizes, nor can forward mode follow one with rules.
    arrays = [leaf for leaf in trees.flatten((args, kwargs))[0] if isinstance(leaf, Array)]
    has_tangents = private.pack_tangents([get_backend_value(TENSORFLOW, x) for x in arrays]).tangents
    keeps_loops = not has_tangents and not (is_under_xla() and not is_known([x.shape for x in arrays]))
    return call_in_graph(function, args, kwargs, keeps_loops)


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        given = trees.map_leaves(_as_tensor, (args, kwargs))
        with (
            scopes.setting(scopes.interpreter, None),
            scopes.setting(first_own_serial, next_serial()),
            replace_draws(new_streams(), is_graph=not tf.executing_eagerly()),
        ):
            args, kwargs = trees.map_leaves(_as_argument, given)
            return trees.map_leaves(_as_result, _call(function, args, kwargs))

    # Keras saves a function by its name, and passes `training` only to a signature that has it.
    result = functools.wraps(function, updated=())(wrapped)
    result.autograph_info__ = None  # type: ignore[attr-defined]
    return result

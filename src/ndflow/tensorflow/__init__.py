"""NumPy code inside TensorFlow, and TensorFlow code inside ndflow.

Importing this does not import TensorFlow: the first call that needs it does. To read the package, start
at `ndflow.backends`, then `execution` (TensorFlow as a back end), `table` and `gradients`.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from ndflow.core import devices, scopes
from ndflow.core.array import Array
from ndflow.core.errors import MissingExtra, check_callable, import_extra
from ndflow.core.import_hooks import after_import
from ndflow.primitives.conversion import foreign_converters

__all__ = ["call", "wrap"]


@functools.cache
def _backend() -> Any:
    try:
        import_extra("tensorflow", "TensorFlow")
    except AttributeError as error:
        # TensorFlow 2.22 sets an attribute on `np.issubdtype`, which is a builtin in NumPy 2.6.
        if "_tf_api_names" not in str(error):
            raise
        raise MissingExtra(
            'this needs TensorFlow, which fails to import with this version of NumPy: pip install "numpy<2.6"'
        ) from error
    return importlib.import_module("ndflow.tensorflow.backend")


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy code as a function from tensors to tensors, built from TensorFlow's own ops.

    It serves wherever TensorFlow or Keras takes a function, and exports to a SavedModel. Inside, a size
    that the graph does not know yet is a symbolic entry of `.shape`, with an integer's arithmetic.
    """
    check_callable(f, "wrap")
    return _backend().wrap(f)


def call(tf_function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call TensorFlow code with arrays for its tensors. ndflow's tapes differentiate it in those arrays."""
    if not callable(tf_function):
        raise TypeError(f"call takes a function first, not {type(tf_function).__name__}")
    return _backend().call(tf_function, args, kwargs)


def connect_to_cluster(cluster: Any, *, timeout: float = 60, client_address: str | None = None) -> None:
    """Join running `tf.distribute.Server`s, given as `{"worker": ["host:port", ...]}` or a `ClusterSpec`.

    Their devices are then listed, and take work as local ones do. A worker that does not answer within
    `timeout` seconds is a `ConnectionError`. `client_address` is where workers can reach this process.
    """
    _backend().connect(cluster, timeout, client_address)


def _listed_devices(physical: bool) -> list[devices.Device]:
    try:
        return _backend().listed(physical)
    except MissingExtra:
        return []


def _array_from(value: Any) -> Array | None:
    # No tensor can exist before TensorFlow is imported.
    return None if sys.modules.get("tensorflow") is None else _backend().array_from(value)


def _tensor_from(array: Array, dtype: Any = None, name: str | None = None) -> Any:
    return _backend().tensor_from(array, dtype)


def _graph_draws() -> Any:
    is_building = getattr(sys.modules.get("tensorflow"), "inside_function", None)
    return _backend().in_present_graph() if is_building is not None and is_building() else None


def _extend_watch(tf: Any) -> None:
    """`tf.GradientTape.watch` refuses all but its own types, and offers no protocol for adding one."""
    if not hasattr(tf, "GradientTape"):  # it is still being imported, or is something else of that name
        return
    watch = tf.GradientTape.watch

    @functools.wraps(watch)
    def watch_arrays_too(self: Any, tensor: Any) -> None:
        leaves = tf.nest.flatten(tensor)
        if any(isinstance(leaf, Array) for leaf in leaves):
            tensor = [_backend().watchable(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves]
        watch(self, tensor)

    tf.GradientTape.watch = tf.autograph.experimental.do_not_convert(watch_arrays_too)


after_import("tensorflow", _extend_watch)
scopes.graph_builders.append(_graph_draws)
devices.providers.append(_listed_devices)
foreign_converters.append(_array_from)
Array.__tf_tensor__ = _tensor_from  # type: ignore[attr-defined]

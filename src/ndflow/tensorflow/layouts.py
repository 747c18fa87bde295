"""The shape and layout of a view that involves unknown sizes, where NumPy cannot be asked as it stands."""

from __future__ import annotations

import math
from typing import Any

from ndflow.backends.functional.functionalize import is_inferring_shapes
from ndflow.backends.functional.layouts import expand_ellipsis
from ndflow.backends.functional.storages import make_layout
from ndflow.core import scopes
from ndflow.core.array import Array, Shape
from ndflow.core.dispatch import Params
from ndflow.core.sizes import holds_unknown, nominal_shape
from ndflow.primitives.pointwise import broadcast_shape
from ndflow.primitives.views import RUN_TIME
from ndflow.tensorflow.sizes import nominal
from ndflow.tensorflow.views import span


def _indexed_shape(shape: Shape, key: tuple[Any, ...]) -> Shape:
    sizes, result = iter(shape), []
    for entry in expand_ellipsis(key, len(shape)):
        if entry is None:
            result.append(1)
        elif type(entry) is slice:
            result.append(span(entry, next(sizes))[1])
        else:
            size = next(sizes)
            if not (entry is RUN_TIME or holds_unknown((entry, size)) or -size <= entry < size):
                raise IndexError(f"index {entry} is out of bounds for an axis of size {size}")
    return tuple(result)


def _view_shape(name: str, parent: Array, params: Params) -> Shape:
    shape = parent.shape
    if name == "index":
        return _indexed_shape(shape, params["key"])
    if name == "transpose":
        return tuple([shape[axis] for axis in params["axes"]])
    if name == "reinterpret" and params["dtype"].itemsize != parent.itemsize:
        return (*shape[:-1], shape[-1] * parent.itemsize // params["dtype"].itemsize)
    wanted = params.get("shape", shape)
    with scopes.setting(is_inferring_shapes, True):
        if name == "broadcast" and broadcast_shape(shape, wanted) != wanted:
            raise ValueError(f"shape {shape} cannot be broadcast to {wanted}")
        if name == "reshape" and math.prod(shape) != math.prod(wanted):
            raise ValueError(f"an array of shape {shape} cannot take the shape {wanted}")
    return wanted


def _nominal(param: Any) -> Any:
    if type(param) is slice:
        return slice(*_nominal((param.start, param.stop, param.step)))
    return tuple(map(_nominal, param)) if isinstance(param, tuple) else nominal(param)


def view_layout(primitive: Any, parent: Array, params: Params) -> tuple[Any, Shape]:
    """The view's data, for nominal sizes, and its true shape."""
    shape = _view_shape(primitive.name, parent, params)
    try:
        data = primitive.preview(parent._data, **{name: _nominal(value) for name, value in params.items()})
    except (IndexError, ValueError):
        data = None
    if data is None or data.shape != nominal_shape(shape):
        # The step does not suit the nominal sizes, though it may suit the real ones.
        data = make_layout(shape, params.get("dtype", parent.dtype if data is None else data.dtype))
        data.flags.writeable = (
            parent._data.flags.writeable and primitive.name != "broadcast" and params.get("writeable", True)
        )
    return data, shape

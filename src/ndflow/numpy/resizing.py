"""`x.shape = ...` and `x.resize(...)`, which change an array object itself."""

from __future__ import annotations

import gc
import math
import sys
from typing import Any

import numpy as np

from ndflow.core import saving
from ndflow.core.array import Array, ViewStep, operators
from ndflow.core.dispatch import active_interpreters
from ndflow.core.errors import user_site
from ndflow.core.versions import HAS_NUMPY_2_6
from ndflow.core.views import replay, step_of
from ndflow.numpy.creation import sizes_of
from ndflow.numpy.methods import python_method
from ndflow.numpy.rearranging import resolved_shape
from ndflow.primitives.creation import copy
from ndflow.primitives.views import reshape
from ndflow.primitives.writing import write
from ndflow.runtime._native import wrap_view


def _views_of(x: Array) -> list[Array]:
    """An array keeps no list of its views, since only this module would use one."""
    return [each for each in gc.get_referrers(x) if issubclass(type(each), Array) and each._parent is x]


def _become(x: Array, view: Array) -> None:
    x._data, x._root, x._parent, x._step, x._note = (
        view._data,
        view._root,
        view._parent,
        view._step,
        view._note,
    )
    x._step_is_key = False


def set_shape(x: Array, shape: Any) -> None:
    """Give an array another shape. Its views keep theirs, and still share its memory."""
    if x._is_scalar:
        raise AttributeError("a scalar has no shape to set")
    before, shape = x.shape, resolved_shape(shape, x.size)
    if shape == before:
        return
    try:
        data = x._data.reshape(shape, copy=False)
    except ValueError:
        raise AttributeError(f"these strides allow shape {shape} only in a copy; use reshape") from None
    if x._root._pins:
        saving.preserve(x._root)
    views, transforms = _views_of(x), list(active_interpreters())
    for view in views:
        step_of(view)
    views = _views_of(x) if views else views
    # A transform that is strict about shapes has its own idea of each storage made inside it.
    is_inner = any(x._serial >= each.entered_at for each in transforms if not each.takes_any_shape)
    if x._parent is not None:
        parent, step = step_of(x)
        former = replay(parent, [step])
        _become(x, reshape(former, shape=shape))
    elif x._backing is None and not is_inner:
        if transforms and x._data.flags.writeable:
            # A write to the whole storage is where a tape lets the gradient change its shape too.
            values, x._data = reshape(copy(x), shape=shape), data
            write(x, values, combine=None)
        x._data = data
        former = wrap_view(data.reshape(before), x, ViewStep(reshape, (), {"shape": before}))
    elif is_inner and not views and not x._exposed:
        former = copy(x)
        _become(x, reshape(former, shape=shape))
    else:
        raise NotImplementedError(
            f"this transform cannot change the shape of an array that others see (at {user_site()}). "
            "Write x = x.reshape(...) instead."
        )
    for view in views:
        view._parent = former


def _is_held_elsewhere(x: Array) -> bool:
    """Whether a NumPy array, a buffer or a tensor outside ndflow can still reach the memory."""
    if not x._exposed:
        return False
    # Each object has two references of ours: that of its holder, and the argument.
    if sys.getrefcount(x._data) > 2:
        return True
    if x._data.base is None:
        return False
    return (
        type(x._data.base) is not np.ndarray
        or x._data.base.base is not None
        or sys.getrefcount(x._data.base) > 2
    )


@python_method
def resize(self: Array, *new_shape: Any, refcheck: bool = True) -> None:
    """Change the shape in place, dropping the last elements in memory or adding zeros after them."""
    if not new_shape or new_shape[0] is None:
        return
    shape = sizes_of(new_shape[0] if len(new_shape) == 1 else new_shape)
    if self._is_scalar:  # NumPy resizes a temporary copy
        return
    if HAS_NUMPY_2_6 and not self._data.flags.writeable:
        raise ValueError("a read-only array cannot be resized")
    if not self._data.flags.forc:
        raise ValueError("only a contiguous array can be resized")
    if shape == self.shape or (math.prod(shape) == self.size and self._data.flags.c_contiguous):
        return set_shape(self, shape)
    if self._parent is not None or self._backing is not None or _views_of(self) or any(active_interpreters()):
        raise ValueError("an array that a view or a transform depends on cannot be resized; use numpy.resize")
    if refcheck and _is_held_elsewhere(self):
        raise ValueError(
            "an array whose memory something else shares cannot be resized; use numpy.resize, "
            "or refcheck=False to give it memory of its own"
        )
    if self._pins:
        saving.preserve(self)
    data = np.array(self._data, order="A")
    data.resize(shape, refcheck=False)
    data.flags.writeable = self._data.flags.writeable
    self._data, self._exposed = data, False


operators["set_shape"] = set_shape

"""Host memory as a tensor, and a tensor as NumPy data, without copies where that is safe.

TensorFlow assumes that a tensor never changes. So only memory that ndflow alone owns is lent, and a
storage moves to fresh memory if it is written while a tensor still uses the old.
"""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.core import saving
from ndflow.core.array import Array
from ndflow.core.dtypes import DType
from ndflow.primitives.creation import copy
from ndflow.runtime._native import address, pooled
from ndflow.tensorflow import private

#: TensorFlow aborts the process when it computes on a buffer that is aligned less well.
_ALIGNMENT = 64


def tensor_dtype(dtype: DType) -> Any:
    if dtype.kind in "iu":
        # `longlong` is a type of its own to NumPy, though it has the layout of int64.
        dtype = np.dtype(f"{dtype.kind}{dtype.itemsize}")
    if dtype.type in (np.longdouble, np.clongdouble):
        raise TypeError(f"TensorFlow has no dtype {dtype}; convert the array with astype first")
    return tf.as_dtype(dtype.type)


def numpy_dtype(tensor: Any) -> DType:
    return np.dtype(tensor.dtype.as_numpy_dtype)


def copied(data: Any) -> Any:
    dtype = tensor_dtype(data.dtype)
    # Eager TensorFlow keeps an aligned array that it is given, so it gets one that nobody else has.
    return tf.constant(np.array(data, dtype.as_numpy_dtype, order="C"), dtype)


def numpy_data(tensor: Any) -> Any:
    """An eager tensor's numbers, read-only, in its own memory if that is the host's."""
    data = np.asarray(private.own_memory(tensor)).view()
    data.flags.writeable = False
    return data


def _owner(data: Any) -> Any:
    return data.base if isinstance(data.base, np.ndarray) else data


class _Loans(saving.Keeper):
    """Pins each storage whose memory a tensor uses, so that a write to it comes here first."""

    def __init__(self) -> None:
        super().__init__(copy)
        self._lock = threading.RLock()
        #: For each lent storage, by serial: one finalizer for each tensor.
        self._open: dict[int, dict[int, Any]] = {}

    def lend(self, array: Array) -> Any:
        data, root = array._data, array._root
        # DLPack does not carry bfloat16 out of NumPy.
        lent = data.view(np.uint16 if data.dtype.kind == "V" else data.dtype).reshape(-1).reshape(data.shape)
        with self._lock:
            root._pins += 1
            finalizer = weakref.finalize(lent, self._close, root, id(lent))
            self._open.setdefault(root._serial, {})[id(lent)] = finalizer
        tensor = tf.experimental.dlpack.from_dlpack(lent.__dlpack__())
        return tf.bitcast(tensor, tf.bfloat16) if data.dtype.kind == "V" else tensor

    def _close(self, root: Array, loan: int) -> None:
        with self._lock:
            loans = self._open.get(root._serial, {})
            if loans.pop(loan, None) is not None:
                root._pins -= 1
            if not loans:
                self._open.pop(root._serial, None)

    def preserve(self, root: Array) -> None:
        with self._lock:
            loans = self._open.pop(root._serial, {})
            root._pins -= len(loans)
            living = sum(finalizer.detach() is not None for finalizer in loans.values())
        if loans and root._backing is None:
            _move(root, living)


def _move(root: Array, loans: int) -> None:
    """Give a storage, and every view of it, a copy of its memory."""
    old = _owner(root._data)
    new = pooled(np.array, old, order="K")
    memory = new.ravel(order="K").view(np.uint8)

    def redirect(array: Array) -> None:
        data = array._data
        if _owner(data) is old and data.size:
            moved = np.ndarray(data.shape, data.dtype, memory, address(data) - address(old), data.strides)
            moved.flags.writeable = data.flags.writeable
            array._data = moved

    redirect(root)
    # A storage keeps no list of its views, so the collector finds them, youngest first. The search
    # ends when only the loans, this function and `getrefcount` refer to the old memory.
    for generation in (0, 1, None):
        if sys.getrefcount(old) <= loans + 2:
            return
        for each in gc.get_referrers(root) if generation is None else gc.get_objects(generation):
            if issubclass(type(each), Array) and each._root is root and each._backing is None:
                redirect(each)


_loans = _Loans()


def _can_lend(array: Array) -> bool:
    data = array._data
    if array._is_scalar or array._root._exposed or not data.size or not data.dtype.isnative:
        return False
    flags = data.flags
    return flags.c_contiguous and flags.writeable and address(data) % _ALIGNMENT == 0 and _moves(array._root)


def _moves(root: Array) -> bool:
    """Whether `_move` can find all of the storage's memory."""
    return _owner(root._data).flags.owndata or _owner(root._data).base is None


def host_tensor(array: Array) -> Any:
    """A tensor with a host array's present value."""
    if tf.executing_eagerly() and _can_lend(array):
        tensor_dtype(array.dtype)
        return _loans.lend(array)
    return copied(array._data)

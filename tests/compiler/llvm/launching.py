"""Calls generated kernels on NumPy arrays through ctypes."""

import ctypes
import mmap
import sys

import ml_dtypes  # noqa: F401  (registers the name "bfloat16")
import numpy as np

from ndflow.compiler.llvm import jit
from ndflow.compiler.llvm.kernel import LoopNest, Node, Operand

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3)
# Slots point this far before the data, so that a kernel which ignored an offset would be caught.
OFFSET = 24


def call(kernel, arrays, words, begin, end, chunk=0, target=None):
    (code,) = jit.load([kernel], target)
    slots = np.array([array.ctypes.data - OFFSET for array in arrays], np.uint64)
    words = np.array(words, np.int64)
    return SIGNATURE(code.address)(slots.ctypes.data, words.ctypes.data, begin, end, chunk)


def run(nest, shape, arrays, target=None, span=None, chunk=0, chunk_stride=0):
    """Runs the nest with each array broadcast to `shape`."""
    combined = {node.operand for node in nest.nodes if node.combine}
    words = list(shape)
    for slot, (operand, array) in enumerate(zip(nest.operands, arrays, strict=True)):
        words += [slot, OFFSET]
        if operand.stepping != "uniform":
            words += np.broadcast_to(array, shape).strides
        if slot in combined:
            words.append(chunk_stride)
    return call(nest, arrays, words, *(span or (0, shape[0] if shape else 1)), chunk, target)


def evaluate(operations, inputs, target=None, serial=False):
    """The result of each `(op, input numbers, dtype)` on the 1-D inputs, all from one kernel."""
    operands = [Operand(array.dtype.name, "unit") for array in inputs]
    nodes = [Node("load", operand.dtype, operand=number) for number, operand in enumerate(operands)]
    outputs = []
    for op, numbers, dtype in operations:
        nodes += [Node(op, dtype, numbers), Node("store", dtype, (len(nodes),), len(operands))]
        operands.append(Operand(dtype, "unit"))
        outputs.append(np.zeros(len(inputs[0]), dtype))
    nest = LoopNest(1, tuple(operands), tuple(nodes), serial=serial)
    assert run(nest, inputs[0].shape, [*inputs, *outputs], target) == 0
    return outputs


def before_a_forbidden_page(values):
    """A copy whose last byte is the last that may be touched."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + size)
    length = ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(guard, length, 1, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(guard, length, 0) == 0
    copy = pages[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy

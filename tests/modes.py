"""The ways in which a function of arrays can run. Each takes and returns plain NumPy values."""

import contextlib
from unittest import mock

import numpy as np

import ndflow as nf
from ndflow._jit.policy import force_front_end
from ndflow.core import trees
from ndflow.core.array import shared
from ndflow.core.dispatch import Interpreter
from ndflow.core.errors import RowsDiverge
from ndflow.primitives.conversion import WeakArray


class _PassThrough(Interpreter):
    def process(self, primitive, operands, params):
        return self.below.process(primitive, operands, params)


@contextlib.contextmanager
def composing():
    """Inside, functions run as compositions of primitives and are not handed to NumPy."""
    interpreter = _PassThrough()
    interpreter.push()
    try:
        yield
    finally:
        interpreter.pop()


def plain(result):
    return trees.map_leaves(lambda leaf: leaf.numpy() if isinstance(leaf, nf.Array) else leaf, result)


def _copies(arrays):
    """Copies that keep the order and the direction of each axis."""
    flips = [(*[slice(None, None, -1 if stride < 0 else 1) for stride in a.strides], ...) for a in arrays]
    return [a[flip].copy(order="K")[flip] for a, flip in zip(arrays, flips, strict=True)]


def _fresh(arrays):
    return [shared(a) for a in _copies(arrays)]


def eager(function, *arrays):
    return plain(function(*_fresh(arrays)))


def composed(function, *arrays):
    with composing():
        result = function(*_fresh(arrays))
    return plain(trees.map_leaves(lambda leaf: leaf.item() if isinstance(leaf, WeakArray) else leaf, result))


def compiled(function, *arrays):
    """The second call, since the first runs while it is recorded."""
    fast = nf.function(function, strict=True)
    fast(*_fresh(arrays))
    result = fast(*_fresh(arrays))
    assert fast.experimental_get_tracing_count() == 1
    return plain(result)


def compiled_once(function, front_end, decorator=nf.function):
    """A runner of one compiled function on one input after another. It gives the result and the operands.

    The function gets plain NumPy arrays, and nothing is wrapped around it, so calls go the way a user's do.
    """
    fast = decorator(function, strict=True)

    def run(*arrays):
        with force_front_end(front_end):
            return run_twice(*arrays)

    def run_twice(*arrays):
        before = fast.experimental_get_tracing_count()
        result = fast(*(given := _copies(arrays)))
        if fast.experimental_get_tracing_count() > before:
            # That call ran while it was recorded.
            result = fast(*(given := _copies(arrays)))
            assert fast.experimental_get_tracing_count() == before + 1
        return plain(result), given

    return run


def expose_batching_errors():
    """A context in which `vmap` raises the error of a batching rule, which its loop over rows would hide."""
    return mock.patch("ndflow.transforms.batching.mapping._RETRIED_ERRORS", RowsDiverge)


def batched(function, *arrays):
    """The last row of a batch of two."""
    with expose_batching_errors():
        result = nf.vmap(function)(*[shared(np.stack([a, a])) for a in arrays])
    return trees.map_leaves(lambda rows: rows[1], plain(result))


MODES = {"eager": eager, "composed": composed, "compiled": compiled, "batched": batched}


def numerical_gradient(function, x, step=1e-6):
    """Central differences of a real function of one NumPy array; dL/dx + i dL/dy for a complex one."""
    gradient = np.zeros_like(x)
    for place in np.ndindex(x.shape):
        for direction in (1, 1j) if x.dtype.kind == "c" else (1,):
            above, below = x.copy(), x.copy()
            above[place] += step * direction
            below[place] -= step * direction
            gradient[place] += direction * (float(function(above)) - float(function(below))) / (2 * step)
    return gradient

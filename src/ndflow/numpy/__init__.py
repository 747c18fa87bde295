"""NumPy's namespace, on ndflow's arrays."""

import numpy as _numpy

from ndflow.core.array import Array as ndarray
from ndflow.numpy import _topics  # noqa: F401
from ndflow.numpy.namespace import mirror as _mirror
from ndflow.numpy.tensors import experimental_enable_numpy_behavior

__all__ = ["experimental_enable_numpy_behavior", "ndarray"]
__all__ += [name for name in _numpy.__all__ if name != "ndarray"]
__getattr__, __dir__ = _mirror(_numpy, globals())

"""`numpy.lib`, with `stride_tricks` on ndflow's arrays."""

import numpy as _numpy

from ndflow.numpy.namespace import mirror as _mirror

__all__ = [*_numpy.lib.__all__]
__getattr__, __dir__ = _mirror(_numpy.lib, globals())

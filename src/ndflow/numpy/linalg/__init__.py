"""NumPy's linear algebra, on ndflow's arrays."""

import numpy.linalg as _linalg

from ndflow.numpy.linalg import _factorisations, _norms, _products, _systems  # noqa: F401
from ndflow.numpy.namespace import mirror as _mirror

__all__ = [*_linalg.__all__]
__getattr__, __dir__ = _mirror(_linalg, globals())

"""The installed release of NumPy. Where the supported releases differ, ndflow follows the installed one."""

from __future__ import annotations

import numpy as np

HAS_NUMPY_2_6 = np.lib.NumpyVersion(np.__version__) >= "2.6.0.dev0"

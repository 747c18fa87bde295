"""NumPy's random numbers, as ndflow arrays. The legacy functions share NumPy's global state."""

import numpy.random as _random

from ndflow.numpy.namespace import mirror as _mirror
from ndflow.numpy.random._generators import Generator, RandomState, adopted, default_rng
from ndflow.numpy.registry import native as _native

__all__ = [*_random.__all__, "Generator", "RandomState", "adopted", "default_rng"]
__all__ = sorted({*__all__})
__getattr__, __dir__ = _mirror(_random, globals())

_global = adopted(_random.mtrand._rand)
for _name in _random.mtrand.__all__:
    _method = "random_sample" if _name in ("ranf", "sample") else _name
    if hasattr(RandomState, _method):
        _native[getattr(_random, _name)] = getattr(_global, _method)
_native[_random.default_rng] = default_rng  # type: ignore[assignment]

"""`ndflow.coverage`: which functions of NumPy and of SciPy ndflow composes from its own operations."""

from __future__ import annotations

from ndflow.numpy.coverage import numpy_coverage


def coverage(library: str = "numpy") -> dict[str, str]:
    """For each of NumPy's functions, such as "sum" or "linalg.solve", either "native" or "host".

    A native function differentiates, batches and compiles. A host call runs in NumPy, under every transform,
    but has no derivative and is not fused. `coverage("scipy")` does the same for those of SciPy's
    functions that ndflow knows, such as "special.logsumexp" and "stats.norm".
    """
    if library == "numpy":
        return numpy_coverage()
    if library != "scipy":
        raise ValueError(f"coverage knows 'numpy' and 'scipy', not {library!r}")
    from ndflow.scipy.lookup import scipy_coverage

    return scipy_coverage()


coverage.__module__ = "ndflow"

"""The operations that have rules of their own, one file a family."""

from ndflow.primitives import (
    checks,
    control,
    elementary,
    fourier,
    host,
    linalg,
    products,
    reduction,
    sorting,
    special,
    spectra,
    writing,
)

__all__ = [
    "checks",
    "control",
    "elementary",
    "fourier",
    "host",
    "linalg",
    "products",
    "reduction",
    "sorting",
    "special",
    "spectra",
    "writing",
]

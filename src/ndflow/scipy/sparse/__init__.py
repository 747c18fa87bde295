"""`scipy.sparse`. SciPy multiplies and solves, and primitives do the rest of the work on the values."""

from ndflow.scipy.sparse import construction  # noqa: F401

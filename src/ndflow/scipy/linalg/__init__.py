"""`scipy.linalg`. Small matrices use NumPy's LAPACK loops, which compile and batch with no call of Python."""

from ndflow.scipy.linalg import factorisations, functions, special_matrices, spectra, systems  # noqa: F401

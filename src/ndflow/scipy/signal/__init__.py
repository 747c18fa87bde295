"""`scipy.signal`: convolutions, recursive filters and spectra."""

from ndflow.scipy.signal import convolution, recursion, spectra  # noqa: F401

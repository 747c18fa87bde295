"""`scipy.ndimage`: linear filters, and sampling between the pixels."""

from ndflow.scipy.ndimage import filters, sampling  # noqa: F401

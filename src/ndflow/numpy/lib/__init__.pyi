# Generated for NumPy 2.6 by `python -m tests.numpy.listings`.
# ruff: noqa
# fmt: off
from ndflow.numpy.lib import (stride_tricks as stride_tricks)
from numpy.lib import (Arrayterator as Arrayterator, NumpyVersion as NumpyVersion,
    add_docstring as add_docstring, add_newdoc as add_newdoc, array_utils as array_utils, format as format,
    introspect as introspect, mixins as mixins, npyio as npyio, scimath as scimath,
    tracemalloc_domain as tracemalloc_domain)

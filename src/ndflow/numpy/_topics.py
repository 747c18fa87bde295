"""Imports each topic, which registers its functions and methods."""

# ruff: noqa: F401

import ndflow.numpy.applying
import ndflow.numpy.attributes
import ndflow.numpy.bits
import ndflow.numpy.calculus
import ndflow.numpy.clipping
import ndflow.numpy.comparisons
import ndflow.numpy.contraction
import ndflow.numpy.convolution
import ndflow.numpy.covariance
import ndflow.numpy.creation
import ndflow.numpy.flat
import ndflow.numpy.flat_indices
import ndflow.numpy.grids
import ndflow.numpy.histograms
import ndflow.numpy.inspection
import ndflow.numpy.interpolation
import ndflow.numpy.iterators
import ndflow.numpy.joining
import ndflow.numpy.mask_idioms
import ndflow.numpy.moments
import ndflow.numpy.object_model
import ndflow.numpy.operators
import ndflow.numpy.padding
import ndflow.numpy.polynomials
import ndflow.numpy.products
import ndflow.numpy.protocols
import ndflow.numpy.putting
import ndflow.numpy.quantiles
import ndflow.numpy.ranges
import ndflow.numpy.rearranging
import ndflow.numpy.reductions
import ndflow.numpy.repeating
import ndflow.numpy.resizing
import ndflow.numpy.rounding
import ndflow.numpy.scalar_types
import ndflow.numpy.selecting
import ndflow.numpy.sets
import ndflow.numpy.signals
import ndflow.numpy.skipping_nans
import ndflow.numpy.sorting
import ndflow.numpy.special_values
import ndflow.numpy.splitting
import ndflow.numpy.subscripts
import ndflow.numpy.triangles
from ndflow.numpy import methods

methods.install_functions()

"""`scipy.interpolate`. An interpolant that is made inside a transform is differentiable in its data too."""

from ndflow.scipy.interpolate import grids, lines, splines  # noqa: F401

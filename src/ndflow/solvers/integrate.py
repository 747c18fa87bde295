"""Loads every rule for `scipy.integrate`."""

from ndflow.scipy import quadrature  # noqa: F401
from ndflow.solvers import equations, integrals  # noqa: F401

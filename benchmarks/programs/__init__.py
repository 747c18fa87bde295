"""Scientific programs in plain NumPy, written with no compiler in mind."""

from benchmarks.programs import discrete, factorisations, fluids, networks, simulations, stencils
from benchmarks.programs.catalogue import Program

PROGRAMS: list[Program] = [
    program
    for module in (stencils, fluids, factorisations, simulations, discrete, networks)
    for program in module.catalogue.programs
]

__all__ = ["PROGRAMS", "Program"]

"""Scientific programs whose loops and branches depend on their data, written with no compiler in mind."""

from benchmarks.loops import (
    dynamic,
    elimination,
    filters,
    graphs,
    integrators,
    searching,
    solvers,
    stochastic,
)
from benchmarks.programs.catalogue import Program

PROGRAMS: list[Program] = [
    program
    for module in (solvers, integrators, elimination, searching, graphs, dynamic, filters, stochastic)
    for program in module.catalogue.programs
]

__all__ = ["PROGRAMS"]

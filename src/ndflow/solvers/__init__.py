"""Rules for those of SciPy's solvers that take a function. They lie above the transforms, which they use.

SciPy computes each result. `closures` turns the user's function into a pure one, `driving` runs the solver
with it, and `roots`, `integrals` and `equations` (through `flows`) attach the derivatives.
"""

"""Rules for SciPy's functions, so that code which says `import scipy` is transformed as it stands.

`registry` declares a rule, and `lookup` finds one. Each other module holds the rules for the part of SciPy
that it is named after, and is loaded only once the user has imported that part.
"""

from ndflow.scipy.lookup import counterpart

__all__ = ["counterpart"]

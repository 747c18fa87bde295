"""For the few results whose dtype or shape NumPy picks by looking at the numbers."""

from __future__ import annotations

import numpy as np

from ndflow.core.array import Array
from ndflow.core.errors import NoValueError
from ndflow.primitives.matrices import imaginary
from ndflow.primitives.reduction import reduce


def all_hold(conditions: Array, *, if_unknown: bool) -> bool:
    """Whether every element is true. A compiled function guards the answer.

    The rows of a batch and the turns of a loop must agree on dtypes and shapes, so they all get
    `if_unknown`, which should be the answer that suits any numbers.
    """
    try:
        return bool(
            reduce(conditions, combine=np.logical_and, axes=tuple(range(conditions.ndim)), keepdims=False)
        )
    except NoValueError:
        return if_unknown


def is_real(values: Array) -> bool:
    """Whether no complex value has an imaginary part. Where that is unknown, they have to stay complex."""
    return all_hold(imaginary(values) == 0, if_unknown=False)

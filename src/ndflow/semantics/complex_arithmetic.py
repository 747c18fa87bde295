"""Python's mixed-mode arithmetic: a real operand is not converted to complex, as it is in NumPy.

The two differ where a part is infinite or a signed zero: `2.0 * complex(inf, 1)` is `inf+2j`, not `inf+nanj`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

#: By operator and by whether the left operand is the complex one. Each takes the real operand and the two
#: parts of the complex one, and gives the two parts of the result.
MIXED_OPERATORS: dict[tuple[Any, bool], Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    (operator.add, True): lambda x, real, imag: (real + x, imag),
    (operator.add, False): lambda x, real, imag: (x + real, imag),
    (operator.sub, True): lambda x, real, imag: (real - x, imag),
    (operator.sub, False): lambda x, real, imag: (x - real, -imag),
    (operator.mul, True): lambda x, real, imag: (real * x, imag * x),
    (operator.mul, False): lambda x, real, imag: (x * real, x * imag),
    (operator.truediv, True): lambda x, real, imag: (real / x, imag / x),
}

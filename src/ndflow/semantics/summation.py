"""`math.prod`, and `sum` and `math.sumprod`, which compensate the rounding errors of Python floats.

The AST front end inlines these functions, and the tracer runs converted copies of them.
"""

from __future__ import annotations

import math
from typing import Any


def _add_error(total: Any, error: Any) -> Any:
    if error is None:
        return total
    # After an overflow the error is NaN, which `max` and `min` turn into 0 without a branch. The two
    # subtractions keep the sign of a total of -0.0.
    return total - (0.0 - max(0.0, error) - min(0.0, error))


def sum_items(iterable: Any, /, start: Any = 0) -> Any:
    total, error = start, None
    for item in iterable:
        if (type(item) is float or type(item) is int or type(item) is bool) and type(total) is float:
            rounded = total + item
            added = rounded - total
            lost = (total - (rounded - added)) + (item - added)
            total, error = rounded, lost if error is None else error + lost
        else:
            total, error = _add_error(total, error) + item, None
    return _add_error(total, error)


def _generate_terms(first: list[Any], second: list[Any]) -> Any:
    for a, b in zip(first, second):  # noqa: B905
        product = a * b
        yield product
        if type(product) is float and math.isfinite(product):
            yield math.fma(a, b, -product)


def sum_products(p: Any, q: Any, /) -> Any:
    first, second = list(p), list(q)
    if len(first) != len(second):
        raise ValueError("Inputs are not the same length")
    return sum_items(_generate_terms(first, second))


def multiply_items(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


#: By the function that each defines.
DEFINITIONS: dict[Any, Any] = {sum: sum_items, math.sumprod: sum_products, math.prod: multiply_items}

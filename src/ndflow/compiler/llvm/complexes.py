"""Complex arithmetic on pairs of real and imaginary parts."""

from __future__ import annotations

import math
from collections.abc import Callable

from ndflow.compiler.llvm import exponentials, floats, trigonometry
from ndflow.compiler.llvm.casts import truth
from ndflow.compiler.llvm.ir import Element, Value, fma, select
from ndflow.core.versions import HAS_NUMPY_2_6


def multiply(x: Element, y: Element) -> Element:
    # NumPy's vector loop fuses the same two products.
    return fma(x[0], y[0], -(x[1] * y[1])), fma(x[0], y[1], x[1] * y[0])


def zero_safe_multiply(x: Element, y: Element) -> Element:
    neither_is_zero = truth(x) & truth(y)
    return tuple(select(neither_is_zero, part, 0) for part in multiply(x, y))


def _smith_terms(y: Element) -> tuple[Value, Value, Value]:
    """Whether the real part is the larger, the smaller over the larger, and `|y|^2` over the larger."""
    wide = abs(y[0]) >= abs(y[1])
    larger, smaller = select(wide, y[0], y[1]), select(wide, y[1], y[0])
    ratio = smaller / larger
    return wide, ratio, larger + smaller * ratio


def divide(x: Element, y: Element) -> Element:
    """Smith's method, which does not overflow on the way."""
    wide, ratio, denominator = _smith_terms(y)
    factor = 1 / denominator
    real = select(wide, x[0] + x[1] * ratio, x[0] * ratio + x[1]) * factor
    imaginary = select(wide, x[1] - x[0] * ratio, x[1] * ratio - x[0]) * factor
    nonzero = truth(y)
    return select(nonzero, real, x[0] * math.inf), select(nonzero, imaginary, x[1] * math.inf)


def reciprocal(x: Element) -> Element:
    wide, ratio, denominator = _smith_terms(x)
    real, imaginary = select(wide, 1, ratio) / denominator, -select(wide, ratio, 1) / denominator
    # The reciprocal of zero is inf + nan j in NumPy 2.6, and nan + nan j in 2.5.
    return select(truth(x), real, math.inf) if HAS_NUMPY_2_6 else real, imaginary


def exp(x: Element) -> Element:
    real, angle = x
    sine, cosine = trigonometry.sin_and_cos(angle)
    # The modulus may overflow where a part does not, so a large one is applied as two factors.
    large = real > floats.by_precision(real, 88, 709)
    first = exponentials.exp(select(large, real * 0.5, real))
    second = select(large, first, 1)
    no_angle = floats.isinf(real) & ~floats.isfinite(angle)
    imaginary = select(no_angle & (real < 0), 0, sine * first * second)
    return select(no_angle, first, cosine * first * second), select(angle.equals(0), angle, imaginary)


def equal(x: Element, y: Element) -> Value:
    return x[0].equals(y[0]) & x[1].equals(y[1])


def isnan(x: Element) -> Value:
    return x[0].compare("uno", x[1])


def compare_modulus(relation: Callable[[Value, Value], Value], x: Element, limit: Value) -> Value:
    """`relation(abs(x), limit)`, by squares. Only a close call takes the division and the root."""
    square, bound = fma(x[0], x[0], x[1] * x[1]), limit * limit
    margin = bound * floats.by_precision(limit, 2.0**-16, 2.0**-44)
    is_clear = (abs(square - bound) > margin) & (limit > 1e-12) & (limit < 1e12)
    function = limit.function
    return function.when(
        function.any_active(~is_clear),
        lambda: [relation(floats.hypot(*x), limit)],
        [relation(square, bound)],
        rare=True,
    )[0]

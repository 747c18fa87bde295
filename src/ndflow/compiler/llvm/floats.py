"""NumPy's algebraic operations on floats, and the facts of the two formats."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndflow.compiler.llvm.ir import Value, fma, select, to_float32
from ndflow.compiler.llvm.lanes import each_lane, libm, patch

FRACTION_BITS = {"float32": 23, "float64": 52}
EXPONENT_BIAS = {"float32": 127, "float64": 1023}


def bits_of(x: Value) -> Value:
    return x.view(f"int{x.bits}")


def by_precision(x: Value, single: float, double: float) -> float:
    return single if x.dtype == "float32" else double


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with a long polynomial's higher terms in two chains that run side by side."""
    if len(coefficients) > 8:
        square = x * x
        even, odd = (_horner(square, coefficients[start::2]) for start in (2, 3))
        return fma(fma(fma(odd, x, even), x, coefficients[1]), x, coefficients[0])
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def nearest_integer(x: Value, factor: float) -> tuple[Value, Value]:
    """`x * factor` rounded, as a float and in the low bits of an integer. It must be well below 2^22."""
    shifter = 1.5 * 2.0 ** FRACTION_BITS[x.dtype]
    shifted = x + shifter if factor == 1 else fma(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)


def two_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded sum and what the rounding lost."""
    total = x + y
    share = total - x
    return total, (x - (total - share)) + (y - share)


def copysign(magnitude: Value, source: Value) -> Value:
    return magnitude.intrinsic("copysign", source)


def signbit(x: Value) -> Value:
    return bits_of(x) < 0


def isinf(x: Value) -> Value:
    return abs(x).equals(math.inf)


def isfinite(x: Value) -> Value:
    return abs(x) < math.inf


def sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def maximum(x: Value, y: Value) -> Value:
    return select(x.is_nan(), x, y.at_least(x))


def minimum(x: Value, y: Value) -> Value:
    return select(x.is_nan(), x, y.at_most(x))


def fmax(x: Value, y: Value) -> Value:
    return select(y.is_nan(), x, y.at_least(x))


def fmin(x: Value, y: Value) -> Value:
    return select(y.is_nan(), x, y.at_most(x))


def heaviside(x: Value, at_zero: Value) -> Value:
    return select(x.equals(0), at_zero, select(x > 0, 1, select(x < 0, 0, x)))


def _pi(x: Value) -> float:
    return by_precision(x, to_float32(math.pi), math.pi)


def radians(x: Value) -> Value:
    return x * (_pi(x) / 180)


def degrees(x: Value) -> Value:
    return x * (180 / _pi(x))


def zero_safe_multiply(x: Value, y: Value) -> Value:
    return select(x.differs(0) & y.differs(0), x * y, 0)


def hypot(x: Value, y: Value) -> Value:
    x, y = abs(x), abs(y)
    ordered = x > y
    larger, smaller = select(ordered, x, y), select(ordered, y, x)
    ratio = select(smaller.equals(0), 0, smaller / larger)
    length = larger * fma(ratio, ratio, 1).intrinsic("sqrt")
    return select(x.equals(math.inf) | y.equals(math.inf), math.inf, length)


def fmod(x: Value, y: Value) -> Value:
    if not x.function.target.has_fma:
        return each_lane(libm("fmod"), x, y)
    dividend, divisor = abs(x), abs(y)
    # While the quotient is a whole float it is right or one too large, and the fused remainder is exact.
    quotient = (dividend / divisor).intrinsic("trunc")
    rest = fma(-quotient, divisor, dividend)
    rest = copysign(select(rest < 0, rest + divisor, rest), x)
    usual = (quotient < 2.0 ** FRACTION_BITS[x.dtype]) & (divisor < math.inf)
    return patch(rest, ~usual, libm("fmod"), x, y)


def _has_wrong_sign(rest: Value, y: Value) -> Value:
    return rest.differs(0) & ((y < 0) ^ (rest < 0))


def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    return copysign(select(_has_wrong_sign(rest, y), rest + y, rest), y)


def floor_divide(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    quotient = (x - rest) / y
    quotient = select(_has_wrong_sign(rest, y), quotient - 1, quotient)
    whole = quotient.intrinsic("floor")
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    plain = x / y
    return select(y.equals(0), plain, select(quotient.equals(0), copysign(x.like(0), plain), whole))

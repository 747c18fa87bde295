"""Logarithms and powers, within 4 ULP.

Each writes its argument as `m 2^e` with `3/4 <= m < 3/2`. In float64, `log(m) = 2 atanh(s)` with
`s = (m - 1) / (m + 1)` needs far fewer terms than a polynomial of `m - 1`.
"""

from __future__ import annotations

import math

from ndflow.compiler.llvm import coefficients
from ndflow.compiler.llvm.exponentials import LN2_PARTS, LOG2_E, exp, exp2, scale
from ndflow.compiler.llvm.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    bits_of,
    copysign,
    isfinite,
    maximum,
    nearest_integer,
    polynomial,
)
from ndflow.compiler.llvm.ir import Value, fma, select
from ndflow.compiler.llvm.lanes import avx512, each_lane, fills_avx512_registers, libm, patch

_LN2 = 0.6931471805599453
_LOG10_E = 0.4342944819032518
_LOG10_2_PARTS = {
    "float32": (0.301025390625, 4.605038981195214e-06),
    "float64": (0.30102999566361177, 3.694239077158931e-13),
}
_TWO_THIRDS_PARTS = (0.6666666666666666, 3.700743415417188e-17)


def _split(x: Value) -> tuple[Value, Value]:
    """`m` and `e`. Where the logarithm is infinite or NaN, so is `e + m`."""
    if fills_avx512_registers(x):
        # The immediate asks for the interval from 3/4, and for NaN if x is negative.
        mantissa = avx512("getmant", x, immediate=0b1111)
        return mantissa, avx512("getexp", x) - avx512("getexp", mantissa)
    width, bias = FRACTION_BITS[x.dtype], EXPONENT_BIAS[x.dtype]
    subnormal = x < 2.0 ** (1 - bias)
    bits = bits_of(select(subnormal, x * 2.0**width, x))
    biased = (bits + (1 << (width - 1))).binary("lshr", width)
    mantissa = (bits - ((biased - bias) << width)).view(x.dtype)
    exponent = biased.to("int32").to(x.dtype) - select(subnormal, x.like(bias + width), bias)
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return mantissa, select((x > 0) & (x < math.inf), exponent, special)


def _log1p_near_zero(x: Value) -> Value:
    if x.dtype == "float32":
        return fma(x * x, polynomial(x, coefficients.LOG[x.dtype]), x)
    ratio = x / (x + 2)
    square = ratio * ratio
    # 2 s = x - s x, which keeps the division's rounding out of the leading term.
    return fma(ratio, fma(square, polynomial(square, coefficients.ATANH[x.dtype]), -x), x)


def log(x: Value) -> Value:
    mantissa, exponent = _split(x)
    return fma(exponent, _LN2, _log1p_near_zero(mantissa - 1))


def log2(x: Value) -> Value:
    mantissa, exponent = _split(x)
    return fma(_log1p_near_zero(mantissa - 1), LOG2_E, exponent)


def log10(x: Value) -> Value:
    mantissa, exponent = _split(x)
    # Two parts make the logarithm of a power of ten a whole number.
    high, low = _LOG10_2_PARTS[x.dtype]
    return fma(exponent, high, fma(_log1p_near_zero(mantissa - 1), _LOG10_E, exponent * low))


def log1p(x: Value) -> Value:
    mantissa, exponent = _split(x + 1)
    return copysign(fma(exponent, _LN2, _log1p_near_zero(select(exponent.equals(0), x, mantissa - 1))), x)


def logaddexp(x: Value, y: Value) -> Value:
    # Equal infinities have no difference.
    gap = select(x.equals(y), 0, abs(x - y))
    return maximum(x, y) + log1p(exp(-gap))


def power(x: Value, y: Value) -> Value:
    """Accurate enough before its last rounding that a result which is a float comes out exactly."""
    if x.dtype == "float64" and not x.function.target.has_fma:
        return each_lane(libm("pow"), x, y)
    is_zero = x.equals(0)
    base = select(is_zero, 1, abs(x))
    size = _power_float32(base, y) if x.dtype == "float32" else _power_float64(base, y)
    size = select(is_zero & y.differs(0), select(y > 0, x.like(0), math.inf), size)
    is_whole, half = y.intrinsic("trunc").equals(y), y * 0.5
    signed = select(is_whole & half.intrinsic("trunc").differs(half), copysign(size, x), size)
    result = select((x < 0) & ~is_whole, math.nan, signed)
    return patch(result, ~(isfinite(x) & isfinite(y)), libm("pow"), x, y)


def _power_float32(x: Value, y: Value) -> Value:
    mantissa, exponent = (part.to("float64") for part in _split(x))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = [term * LOG2_E for term in (2, *coefficients.ATANH["float32"])]
    logarithm = fma(ratio, polynomial(ratio * ratio, series), exponent)
    return exp2(logarithm * y.to("float64"), precision="float32").to("float32")


def _exact_product(x: Value, y: Value | float) -> tuple[Value, Value]:
    product = x * y
    return product, fma(x, y, -product)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _log_in_two_parts(x: Value) -> tuple[Value, Value]:
    """The logarithm to 64 bits, since the exponential magnifies its error up to 700 times."""
    mantissa, exponent = _split(x)
    offset = mantissa - 1
    inverse = 1 / (mantissa + 1)
    ratio = offset * inverse
    ratio_low = fma(-ratio, offset, fma(ratio, -2, offset)) * inverse
    square, square_low = _exact_product(ratio, ratio)
    cube, cube_low = _exact_product(square, ratio)
    cube_low = fma(square_low, ratio, cube_low)
    two_thirds, two_thirds_low = _TWO_THIRDS_PARTS
    cubic, low = _exact_product(cube, two_thirds)
    low = fma(cube, two_thirds_low, fma(cube_low, two_thirds, low))
    # The derivative of 2 atanh(s) is 2 (1 + s^2 + s^4 + ...).
    low = fma(ratio_low * 2, fma(square, square + 1, 1), low)
    ln2_high, ln2_low = LN2_PARTS["float64"]
    low = fma(exponent, ln2_low, low)
    low = fma(cube * square, polynomial(square, coefficients.ATANH_TAIL["float64"]), low)
    high, first_loss = _exact_sum(exponent * ln2_high, ratio * 2)
    high, second_loss = _exact_sum(high, cubic)
    return _exact_sum(high, low + (first_loss + second_loss))


def _power_float64(x: Value, y: Value) -> Value:
    log_high, log_low = _log_in_two_parts(x)
    high, low = _exact_product(log_high, y)
    low = select(abs(high) < 750, fma(log_low, y, low), 0)
    whole, low_bits = nearest_integer(high := high.at_least(-750).at_most(750), LOG2_E)
    ln2_high, ln2_low = LN2_PARTS["float64"]
    rest_high, rest_low = fma(whole, -ln2_high, high), fma(whole, -ln2_low, low)
    rest = rest_high + rest_low
    leading, loss = _exact_sum(x.like(1), rest_high)
    trailing = fma(rest * rest, polynomial(rest, coefficients.EXPM1["float64"]), loss + rest_low)
    return scale(leading + trailing, whole, low_bits)

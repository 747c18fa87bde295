"""The exponential function and those built on it, within 4 ULP.

Each writes its argument as `n log(2) + r` with a whole `n`, takes a polynomial of `r` and scales by 2^n.
"""

from __future__ import annotations

from ndflow.compiler.llvm import coefficients
from ndflow.compiler.llvm.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    by_precision,
    copysign,
    nearest_integer,
    polynomial,
)
from ndflow.compiler.llvm.ir import Value, fma, select
from ndflow.compiler.llvm.lanes import avx512, fills_avx512_registers, libm, patch

LOG2_E = 1.4426950408889634
# log(2) in two parts, the first so short that its product with any exponent is exact.
LN2_PARTS = {
    "float32": (0.693145751953125, 1.4286068203094173e-06),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}


def _power_of_two(exponent: Value, dtype: str) -> Value:
    """2^n for a normal result, from an integer whose low bits hold n."""
    return ((exponent + EXPONENT_BIAS[dtype]) << FRACTION_BITS[dtype]).view(dtype)


def scale(x: Value, whole: Value, low_bits: Value) -> Value:
    """`x * 2^n`, rounded once, given both results of `nearest_integer`."""
    if fills_avx512_registers(x):
        return avx512("scalef", x, whole)
    # 2^n itself may be out of range when the product is not.
    half = low_bits.binary("lshr", 1)
    return x * _power_of_two(half, x.dtype) * _power_of_two(low_bits - half, x.dtype)


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    whole, low_bits = nearest_integer(x, LOG2_E)
    high, low = LN2_PARTS[x.dtype]
    return fma(whole, -low, fma(whole, -high, x)), whole, low_bits


def _exp_in_range(x: Value) -> Value:
    rest, whole, low_bits = _reduce(x)
    return scale(polynomial(rest, (1, 1, *coefficients.EXP[x.dtype])), whole, low_bits)


def exp(x: Value) -> Value:
    # Lanes that vanish are computed on 0 instead, because an underflow costs a hundred cycles.
    matters = x.compare("uge", by_precision(x, -104, -746))
    return select(matters, _exp_in_range(select(matters, x.at_most(by_precision(x, 89, 710)), 0)), 0)


def exp2(x: Value, precision: str | None = None) -> Value:
    matters = x.compare("uge", by_precision(x, -151, -1076))
    x = select(matters, x.at_most(by_precision(x, 129, 1025)), 0)
    whole, low_bits = nearest_integer(x, 1)
    near_one = polynomial(x - whole, (1, *coefficients.EXP2[precision or x.dtype]))
    return select(matters, scale(near_one, whole, low_bits), 0)


def _expm1_parts(x: Value) -> tuple[Value, Value, Value]:
    rest, whole, low_bits = _reduce(x)
    return fma(rest * rest, polynomial(rest, coefficients.EXPM1[x.dtype]), rest), whole, low_bits


def expm1(x: Value) -> Value:
    small, whole, low_bits = _expm1_parts(x.at_least(-40).at_most(by_precision(x, 89, 710)))
    # Half of 2^n, which is finite for the largest n too.
    half = _power_of_two(low_bits - 1, x.dtype)
    return copysign(select(whole.equals(0), small, fma(half, small, half - 0.5) * 2), x)


def _expm1_in_range(x: Value) -> Value:
    small, _, low_bits = _expm1_parts(x)
    factor = _power_of_two(low_bits, x.dtype)
    return fma(factor, small, factor - 1)


def tanh(x: Value) -> Value:
    grown = _expm1_in_range((abs(x) * 2).at_most(40))
    return copysign(grown / (grown + 2), x)


def _nearly_overflows(x: Value) -> Value:
    return abs(x) > by_precision(x, 86, 707)


def sinh(x: Value) -> Value:
    grown = _expm1_in_range(abs(x))
    return patch(copysign((grown + grown / (grown + 1)) * 0.5, x), _nearly_overflows(x), libm("sinh"), x)


def cosh(x: Value) -> Value:
    grown = _exp_in_range(abs(x))
    return patch(fma(grown, 0.5, 0.5 / grown), _nearly_overflows(x), libm("cosh"), x)


def expit(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def erf(x: Value) -> Value:
    size = abs(x).at_most(by_precision(x, 4, 6))
    near_zero = fma(size, polynomial(size * size, coefficients.ERF[x.dtype]), size)
    near_one = 1 - _exp_in_range(polynomial(size - 1, coefficients.LOG_ERFC[x.dtype]))
    return copysign(select(size >= 1, near_one, near_zero), x)

"""Circular functions, within 4 ULP.

The argument is reduced by a whole number of quarter turns. One too large for that goes to the C library.
"""

from __future__ import annotations

import math
from fractions import Fraction

from ndflow.compiler.llvm import coefficients
from ndflow.compiler.llvm.floats import (
    bits_of,
    by_precision,
    copysign,
    nearest_integer,
    polynomial,
    signbit,
)
from ndflow.compiler.llvm.ir import Value, fma, select
from ndflow.compiler.llvm.lanes import libm, patch

_QUARTER_TURN = Fraction("1.5707963267948966192313216916397514420985846996875529104874722961539")


def _quarter_turn_in_parts(*widths: int) -> list[float]:
    """Floats of so many bits each, whose sum is pi / 2."""
    rest, parts = _QUARTER_TURN, []
    for width in widths:
        mantissa, exponent = math.frexp(rest)
        parts.append(math.ldexp(round(mantissa * 2**width), exponent - width))
        rest -= Fraction(parts[-1])
    return parts


_FUSED_PARTS = {"float32": _quarter_turn_in_parts(24, 24, 24), "float64": _quarter_turn_in_parts(53, 53, 53)}
# Short enough for exact products without a fused multiply-add.
_SHORT_PARTS = _quarter_turn_in_parts(29, 29, 29, 53)


def _too_large(x: Value) -> Value:
    return abs(x) > by_precision(x, 2.0**17, 2.0**23)


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """The sine and cosine of what is left of `|x|`, and the quarter turns in an integer's low bits."""
    rest = abs(x)
    whole, turns = nearest_integer(rest, 2 / math.pi)
    if x.function.target.has_fma:
        parts = _FUSED_PARTS[x.dtype]
    else:
        rest, whole, parts = rest.to("float64"), whole.to("float64"), _SHORT_PARTS
    for part in parts:
        rest = fma(whole, -part, rest)
    rest = rest.to(x.dtype)
    square = rest * rest
    sine = fma(rest * square, polynomial(square, coefficients.SIN[x.dtype]), rest)
    return sine, polynomial(square, (1, *coefficients.COS[x.dtype])), turns


def _flip(x: Value, sign_source: Value) -> Value:
    """Negates `x` where the integer `sign_source` is negative."""
    return (bits_of(x) ^ (sign_source & (1 << (x.bits - 1)))).view(x.dtype)


def _sine_from(x: Value, sine: Value, cosine: Value, turns: Value) -> Value:
    result = _flip(select((turns & 1).equals(0), sine, cosine), (turns << (x.bits - 2)) ^ bits_of(x))
    return patch(result, _too_large(x), libm("sin"), x)


def _cosine_from(x: Value, sine: Value, cosine: Value, turns: Value) -> Value:
    result = _flip(select((turns & 1).equals(0), cosine, sine), (turns + 1) << (x.bits - 2))
    return patch(result, _too_large(x), libm("cos"), x)


def sin(x: Value) -> Value:
    return _sine_from(x, *_reduce(x))


def cos(x: Value) -> Value:
    return _cosine_from(x, *_reduce(x))


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    reduced = _reduce(x)
    return _sine_from(x, *reduced), _cosine_from(x, *reduced)


def tan(x: Value) -> Value:
    sine, cosine, turns = _reduce(x)
    even = (turns & 1).equals(0)
    result = _flip(select(even, sine, cosine) / select(even, cosine, -sine), bits_of(x))
    return patch(result, _too_large(x), libm("tan"), x)


def _first_quadrant_angle(rise: Value, run: Value) -> Value:
    steep = rise > run
    slope = select(steep, run, rise) / select(steep, rise, run)
    # Two zeros or two infinities have an angle too.
    slope = select(rise.equals(run), select(rise.equals(0), rise, 1), slope)
    square = slope * slope
    angle = fma(slope * square, polynomial(square, coefficients.ARCTAN[rise.dtype]), slope)
    return select(steep, math.pi / 2 - angle, angle)


def arctan(x: Value) -> Value:
    return copysign(_first_quadrant_angle(abs(x), x.like(1)), x)


def arctan2(y: Value, x: Value) -> Value:
    angle = _first_quadrant_angle(abs(y), abs(x))
    return copysign(select(signbit(x), math.pi - angle, angle), y)

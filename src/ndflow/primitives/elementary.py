"""The table of pointwise operations: a ufunc, and its partial derivative in each input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.core.array import Array
from ndflow.core.dispatch import with_shortcut
from ndflow.core.dtypes import FLOAT32, FLOAT64
from ndflow.core.primitive import RESULT
from ndflow.primitives.creation import convert
from ndflow.primitives.pointwise import Pointwise, where, zero_safe_multiply
from ndflow.primitives.threaded import decision_for
from ndflow.primitives.views import part
from ndflow.runtime import _native

LN2, LN10 = math.log(2), math.log(10)


def _composed_share(winner: Array, loser: Array) -> Array:
    return (convert(winner > loser, winner.dtype) + (winner >= loser)) * 0.5


_float_share = with_shortcut(_native.share, _composed_share, 2, decision_for(_native.share))


def _share(winner: Array, loser: Array) -> Array:
    """1 where `winner` is larger, and one half at a tie. An eager ReLU's gradient takes one pass for it."""
    return (_float_share if winner.dtype in (FLOAT32, FLOAT64) else _composed_share)(winner, loser)


def _over(numerator: Any, denominator: Array) -> Array:
    """The quotient, but 0 wherever the numerator is: the convention at the kink of a norm."""
    return zero_safe_multiply(numerator, 1 / denominator)


def _over_square(numerator: Array, denominator: Array) -> Array:
    """Two divisions, since the square may overflow or vanish where the quotient does not."""
    return _over(_over(numerator, denominator), denominator)


def _softmax(chosen: Array, other: Array, scale: float) -> Array:
    return 1 / (1 + exp(where(chosen == other, _tied(other - chosen), other - chosen) * scale))


def _tied(difference: Array) -> Array:
    # Equal infinities tie too, though their difference is NaN.
    return where(isnan(difference), 0, difference)


class _Conjugate(Pointwise):
    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        return [self(g)]


class _Absolute(Pointwise):
    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        return [zero_safe_multiply(g, sign(operands[0]))]


class _Sign(Pointwise):
    """Flat on real numbers; on complex ones it turns with its operand."""

    def saves(self, wanted: Sequence[bool], params: dict[str, Any]) -> Sequence[int]:
        return (0, RESULT)

    def pullback(self, g: Array, out: Any, operands: Any, wanted: Any) -> list[Array | None]:
        if out.dtype.kind != "c":
            return [None]
        turning = part(conjugate(out) * g, imaginary=True)
        return [_over(1j * out * turning, absolute(operands[0]))]


add = Pointwise(np.add, 1, 1)
subtract = Pointwise(np.subtract, 1, -1)
multiply = Pointwise(np.multiply, lambda y: y, lambda x: x)
divide = Pointwise(np.divide, lambda y: 1 / y, lambda out, y: -out / y)
negative = Pointwise(np.negative, -1)
positive = Pointwise(np.positive, 1)
reciprocal = Pointwise(np.reciprocal, lambda out: -out * out)
square = Pointwise(np.square, lambda x: 2 * x)
sqrt = Pointwise(np.sqrt, lambda out: 0.5 / out)
cbrt = Pointwise(np.cbrt, lambda out: 1 / (3 * out * out))
_POWER = (
    lambda x, y: zero_safe_multiply(y, x ** (y._data - 1 if y._literal else y - 1)),
    lambda out, x: zero_safe_multiply(out, log(x)),
)
power = Pointwise(np.power, *_POWER)
float_power = Pointwise(np.float_power, *_POWER)
remainder = Pointwise(np.remainder, 1, lambda x, y: -(x // y))
fmod = Pointwise(np.fmod, 1, lambda out, x, y: rint((out - x) / y))
hypot = Pointwise(np.hypot, lambda out, x: _over(x, out), lambda out, y: _over(y, out))
ldexp: Pointwise = Pointwise(np.ldexp, lambda out, y: ldexp(out.dtype.type(1), y), 0)

exp = Pointwise(np.exp, lambda out: out)
exp2 = Pointwise(np.exp2, lambda out: out * LN2)
expm1 = Pointwise(np.expm1, lambda x: exp(x))
log: Pointwise = Pointwise(np.log, lambda x: 1 / x)
log2 = Pointwise(np.log2, lambda x: 1 / (x * LN2))
log10 = Pointwise(np.log10, lambda x: 1 / (x * LN10))
log1p = Pointwise(np.log1p, lambda x: 1 / (1 + x))
logaddexp = Pointwise(np.logaddexp, lambda x, y: _softmax(x, y, 1), lambda x, y: _softmax(y, x, 1))
logaddexp2 = Pointwise(np.logaddexp2, lambda x, y: _softmax(x, y, LN2), lambda x, y: _softmax(y, x, LN2))

sin = Pointwise(np.sin, lambda x: cos(x))
cos: Pointwise = Pointwise(np.cos, lambda x: -sin(x))
tan = Pointwise(np.tan, lambda out: 1 + out * out)
arcsin = Pointwise(np.arcsin, lambda x: 1 / sqrt((1 - x) * (1 + x)))
arccos = Pointwise(np.arccos, lambda x: -1 / sqrt((1 - x) * (1 + x)))
arctan = Pointwise(np.arctan, lambda x: 1 / (1 + x * x))
arctan2 = Pointwise(
    np.arctan2, lambda x, y: _over_square(y, hypot(x, y)), lambda x, y: _over_square(-x, hypot(x, y))
)
sinh = Pointwise(np.sinh, lambda x: cosh(x))
cosh: Pointwise = Pointwise(np.cosh, lambda x: sinh(x))
tanh = Pointwise(np.tanh, lambda out: 1 - out * out)
arcsinh = Pointwise(np.arcsinh, lambda out: 1 / cosh(out))
arccosh = Pointwise(np.arccosh, lambda out: 1 / sinh(out))
arctanh = Pointwise(np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)))
deg2rad = Pointwise(np.deg2rad, lambda: math.pi / 180)
radians = Pointwise(np.radians, lambda: math.pi / 180)
rad2deg = Pointwise(np.rad2deg, lambda: 180 / math.pi)
degrees = Pointwise(np.degrees, lambda: 180 / math.pi)

fma = Pointwise(_native.fma, lambda y: y, lambda x: x, 1)
maximum = Pointwise(np.maximum, lambda x, y: _share(x, y), lambda x, y: _share(y, x))
minimum = Pointwise(np.minimum, lambda x, y: _share(y, x), lambda x, y: _share(x, y))
fmax = Pointwise(np.fmax, lambda x, y: _share(x, y) + isnan(y), lambda x, y: _share(y, x) + isnan(x))
fmin = Pointwise(np.fmin, lambda x, y: _share(y, x) + isnan(y), lambda x, y: _share(x, y) + isnan(x))
absolute = _Absolute(np.absolute, lambda x: sign(x))
fabs = Pointwise(np.fabs, lambda x: sign(x))
sign: Pointwise = _Sign(np.sign)
conjugate = _Conjugate(np.conjugate, 1)
copysign = Pointwise(np.copysign, lambda out, x: sign(out) * sign(x), 0)
heaviside = Pointwise(np.heaviside, 0, lambda x: x == 0)
nextafter = Pointwise(np.nextafter, 1, 0)

floor = Pointwise(np.floor, 0)
ceil = Pointwise(np.ceil, 0)
trunc = Pointwise(np.trunc, 0)
rint: Pointwise = Pointwise(np.rint, 0)
isnan: Pointwise = Pointwise(np.isnan, 0)

for _flat in (
    *(np.floor_divide, np.spacing, np.gcd, np.lcm, np.signbit, np.isinf, np.isfinite),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.bitwise_count),
    *(np.left_shift, np.right_shift),
):
    Pointwise(_flat, *(0,) * _flat.nin)

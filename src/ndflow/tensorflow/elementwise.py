"""The pointwise primitives as TensorFlow ops, with NumPy's results where TensorFlow's differ.

Each ufunc has a formula for real floats, one for integers and one for complex numbers, as far as it
takes them. Booleans and narrow types are widened first, so one formula serves a whole kind.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.protocol import NoLowering
from ndflow.core.array import Array
from ndflow.core.primitive import registry
from ndflow.primitives.elementary import LN2, LN10
from ndflow.tensorflow import shapes
from ndflow.tensorflow.exchange import numpy_dtype, tensor_dtype
from ndflow.tensorflow.table import Lowering, lowerings

Formula = Callable[..., Any]

#: Their slope is zero only by overflow or underflow, so their rule guards one factor: one op for three.
NEVER_FLAT = frozenset(
    ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "tanh", "ufunc expit")
)
guards_first_only: ContextVar[bool] = ContextVar("ndflow guards only the gradient", default=False)


def _like(x: Any, number: Any) -> Any:
    return tf.constant(number, x.dtype)


def _truth(x: Any) -> Any:
    return x if x.dtype == tf.bool else tf.not_equal(x, _like(x, 0))


def _signbit(x: Any) -> Any:
    return tf.bitcast(x, tf.int32 if x.dtype == tf.float32 else tf.int64) < 0


def _copysign(x: Any, y: Any) -> Any:
    return tf.where(tf.equal(_signbit(x), _signbit(y)), x, -x)


def _is_finite_constant(x: Any) -> bool:
    if x.shape.rank or not (shapes.is_eager(x) or x.op.type == "Const"):
        return False
    value = tf.get_static_value(x)
    return bool(np.isfinite(value) and value != 0)


def _zero_safe_multiply(x: Any, y: Any) -> Any:
    if _is_finite_constant(x) or _is_finite_constant(y):
        return x * y
    if guards_first_only.get():
        return tf.math.multiply_no_nan(y, x)
    return tf.where(tf.equal(y, _like(y, 0)), _like(y, 0), tf.math.multiply_no_nan(y, x))


def _remainder(x: Any, y: Any) -> Any:
    rest = tf.raw_ops.Mod(x=x, y=y)
    return tf.where(tf.equal(rest, 0), _copysign(rest, y), tf.where((rest < 0) ^ (y < 0), rest + y, rest))


def _floor_divide(x: Any, y: Any) -> Any:
    # Flooring x / y is wrong where the division rounds up to an integer.
    rest = tf.raw_ops.Mod(x=x, y=y)
    crosses = tf.not_equal(rest, 0) & ((rest < 0) ^ (y < 0))
    quotient = tf.math.rint((x - rest) / y - tf.cast(crosses, x.dtype))
    return tf.where(
        tf.equal(y, 0), x / y, tf.where(tf.equal(quotient, 0), _copysign(quotient, x / y), quotient)
    )


def _logaddexp(x: Any, y: Any, scale: float = 1.0) -> Any:
    gap = tf.where(tf.equal(x, y), _like(x, 0), tf.abs(x - y))
    tail = tf.math.log1p(tf.exp(gap * -scale))
    return tf.maximum(x, y) + (tail if scale == 1 else tail / scale)


def _cbrt(x: Any) -> Any:
    root = _copysign(tf.abs(x) ** (1 / 3), x)
    return tf.where(tf.math.is_finite(x) & _truth(x), root - (root - x / (root * root)) / 3, x)


def _ldexp(x: Any, count: Any) -> Any:
    # In three factors, each of which is a normal number.
    reach = 3 * (np.finfo(numpy_dtype(x)).maxexp - 2)
    count = tf.clip_by_value(tf.cast(count, x.dtype), -reach, reach)
    third = tf.math.rint(count / 3)
    return x * _like(x, 2) ** third * _like(x, 2) ** third * _like(x, 2) ** (count - 2 * third)


def _spacing(x: Any) -> Any:
    away = tf.where(x < 0, _like(x, -math.inf), _like(x, math.inf))
    return tf.math.nextafter(x, away) - x


def _heaviside(x: Any, at_zero: Any) -> Any:
    return tf.where(tf.math.is_nan(x), x, tf.where(tf.equal(x, 0), at_zero, tf.cast(x > 0, x.dtype)))


def _dividing(operation: Formula, by_minus_one: Formula) -> Formula:
    """NumPy gives 0 for a zero divisor. The least integer over -1 would trap."""

    def divide(x: Any, y: Any) -> Any:
        if x.dtype.is_unsigned:
            return tf.where(_truth(y), operation(x, tf.where(_truth(y), y, _like(y, 1))), _like(x, 0))
        result = operation(x, tf.where(_truth(y) & tf.not_equal(y, -1), y, _like(y, 1)))
        return tf.where(_truth(y), tf.where(tf.equal(y, -1), by_minus_one(x), result), _like(x, 0))

    return divide


def _magnitude(x: Any) -> Any:
    return x if x.dtype.is_unsigned else tf.abs(x)


_whole_quotient = _dividing(tf.math.floordiv, tf.negative)
_whole_remainder = _dividing(lambda x, y: x - tf.math.floordiv(x, y) * y, tf.zeros_like)


def _gcd(x: Any, y: Any) -> Any:
    start = (x + tf.zeros_like(y), y + tf.zeros_like(x))
    found, _ = tf.while_loop(
        lambda a, b: tf.reduce_any(_truth(b)),
        lambda a, b: (tf.where(_truth(b), b, a), _whole_remainder(a, b)),
        start,
        (start[0].shape,) * 2,
    )
    return _magnitude(found)


def _shift(operation: Formula, beyond: Formula) -> Formula:
    def shift(x: Any, count: Any) -> Any:
        inside = (count >= 0) & (count < 8 * x.dtype.size)
        return tf.where(inside, operation(x, tf.where(inside, count, _like(count, 0))), beyond(x))

    return shift


def _signed(operation: Formula) -> Formula:
    """For an operation whose bits do not depend on signedness, and that has no unsigned kernel."""
    return lambda *xs: operation(*[tf.cast(x, tf.int64) if x.dtype.is_unsigned else x for x in xs])


def _whole_power(x: Any, y: Any) -> Any:
    if x.dtype.is_unsigned:
        # Powers modulo 2**64 repeat every 2**62, so a smaller exponent that int64 can hold serves.
        y = tf.where(y >= 2**63, tf.bitwise.bitwise_and(y, 2**62 - 1) + 2**62, y)
    return _signed(tf.pow)(x, y)


def _extreme(operation: Formula) -> Formula:
    """XLA's maximum and minimum drop NaN."""
    return lambda x, y: (
        tf.where(tf.math.is_nan(x) | tf.math.is_nan(y), x + y, operation(x, y))
        if shapes.is_under_xla()
        else operation(x, y)
    )


def _of_parts(test: Formula, join: Formula) -> Formula:
    return lambda z: join(test(tf.math.real(z)), test(tf.math.imag(z)))


_complex_isnan = _of_parts(tf.math.is_nan, tf.logical_or)


def _in_order(strict: Formula, last: Formula) -> Formula:
    """Complex numbers compare by real part, and then by imaginary part."""

    def compare(x: Any, y: Any) -> Any:
        a, b = tf.math.real(x), tf.math.real(y)
        ordered = strict(a, b) | (tf.equal(a, b) & last(tf.math.imag(x), tf.math.imag(y)))
        return ordered & ~_complex_isnan(x) & ~_complex_isnan(y)

    return compare


def _complex_extreme(comparison: str, skips_nan: bool) -> Formula:
    return lambda x, y: tf.where(_COMPLEX[comparison](x, y) | _complex_isnan(y if skips_nan else x), x, y)


def _complex_power(x: Any, y: Any) -> Any:
    return tf.where(_truth(y), tf.where(_truth(x) | (tf.math.real(y) <= 0), tf.pow(x, y), x), _like(x, 1))


def _turned(function: Formula) -> Formula:
    """`function(iz) / i`, with the signs of zeros kept, as they choose the side of a branch cut."""

    def apply(z: Any) -> Any:
        w = function(tf.complex(-tf.math.imag(z), tf.math.real(z)))
        return tf.complex(tf.math.imag(w), -tf.math.real(w))

    return apply


_EVERY_KIND: dict[str, Formula] = {
    "add": tf.add,
    "subtract": tf.subtract,
    "multiply": tf.multiply,
    "negative": tf.negative,
    "positive": tf.identity,
    "square": tf.square,
    "absolute": _magnitude,
    "sign": tf.sign,
    "conjugate": tf.math.conj,
    "equal": tf.equal,
    "not_equal": tf.not_equal,
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "logical_not": lambda x: ~_truth(x),
}
_ORDERED: dict[str, Formula] = {
    "less": tf.less,
    "less_equal": tf.less_equal,
    "greater": tf.greater,
    "greater_equal": tf.greater_equal,
    "maximum": tf.maximum,
    "minimum": tf.minimum,
}
_INEXACT: dict[str, Formula] = {
    **{name: getattr(tf.math, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "reciprocal")},
    **{name: getattr(tf.math, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": getattr(tf.math, f"a{name}") for name in ("sinh", "cosh", "tanh")},
    "divide": tf.realdiv,
    "exp2": lambda x: tf.pow(_like(x, 2), x),
    "log2": lambda x: tf.math.log(x) / LN2,
    "log10": lambda x: tf.math.log(x) / LN10,
    "zero_safe_multiply": _zero_safe_multiply,
}
_REAL: dict[str, Formula] = {
    **_EVERY_KIND,
    **_ORDERED,
    **_INEXACT,
    **{f"arc{name}": getattr(tf.math, f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"is{name}": getattr(tf.math, f"is_{name}") for name in ("nan", "inf", "finite")},
    **{name: getattr(tf.math, name) for name in ("floor", "ceil", "rint")},
    **dict.fromkeys(("power", "float_power"), tf.pow),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "maximum": _extreme(tf.maximum),
    "minimum": _extreme(tf.minimum),
    "trunc": lambda x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x)),
    "cbrt": _cbrt,
    "remainder": _remainder,
    "fmod": lambda x, y: tf.raw_ops.Mod(x=x, y=y),
    "floor_divide": _floor_divide,
    "hypot": lambda x, y: tf.abs(tf.complex(x, y)),
    "ldexp": _ldexp,
    "logaddexp": _logaddexp,
    "logaddexp2": functools.partial(_logaddexp, scale=LN2),
    "fmax": lambda x, y: tf.where((x >= y) | tf.math.is_nan(y), x, y),
    "fmin": lambda x, y: tf.where((x <= y) | tf.math.is_nan(y), x, y),
    "fabs": tf.abs,
    "copysign": _copysign,
    "signbit": _signbit,
    "heaviside": _heaviside,
    "nextafter": tf.math.nextafter,
    "spacing": _spacing,
}
_WHOLE: dict[str, Formula] = {
    **_EVERY_KIND,
    **_ORDERED,
    **{name: getattr(tf.bitwise, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")},
    **dict.fromkeys(("floor", "ceil", "trunc", "conjugate"), tf.identity),
    **dict.fromkeys(("isnan", "isinf"), lambda x: tf.zeros_like(x, tf.bool)),
    "isfinite": lambda x: tf.ones_like(x, tf.bool),
    "negative": _signed(tf.negative),
    "square": _signed(tf.square),
    "power": _whole_power,
    "sign": lambda x: _truth(x) if x.dtype.is_unsigned else tf.sign(x),
    "reciprocal": lambda x: tf.where(tf.equal(_magnitude(x), 1), x, _like(x, 0)),
    "fmax": tf.maximum,
    "fmin": tf.minimum,
    "floor_divide": _whole_quotient,
    "remainder": _whole_remainder,
    "fmod": _dividing(lambda x, y: x - tf.truncatediv(x, y) * y, tf.zeros_like),
    "gcd": _gcd,
    "lcm": lambda x, y: _whole_quotient(_magnitude(x), _gcd(x, y)) * _magnitude(y),
    "left_shift": _shift(tf.bitwise.left_shift, tf.zeros_like),
    "right_shift": _shift(tf.bitwise.right_shift, lambda x: tf.cast(-tf.cast(x < 0, tf.int64), x.dtype)),
    "bitwise_count": lambda x: tf.raw_ops.PopulationCount(
        x=tf.cast(_magnitude(x), tf.uint64 if x.dtype.size == 8 else tf.uint32)
    ),
}
_COMPLEX: dict[str, Formula] = {
    **_EVERY_KIND,
    **_INEXACT,
    "power": _complex_power,
    "float_power": _complex_power,
    "arcsin": _turned(tf.asinh),
    "arctan": _turned(tf.atanh),
    "arccos": lambda z: math.pi / 2 - _turned(tf.asinh)(z),
    "rint": _of_parts(tf.math.rint, tf.complex),
    "isnan": _complex_isnan,
    "isinf": _of_parts(tf.math.is_inf, tf.logical_or),
    "isfinite": _of_parts(tf.math.is_finite, tf.logical_and),
    "less": _in_order(tf.less, tf.less),
    "less_equal": _in_order(tf.less, tf.less_equal),
    "greater": _in_order(tf.greater, tf.greater),
    "greater_equal": _in_order(tf.greater, tf.greater_equal),
    "maximum": _complex_extreme("greater_equal", False),
    "minimum": _complex_extreme("less_equal", False),
    "fmax": _complex_extreme("greater_equal", True),
    "fmin": _complex_extreme("less_equal", True),
}
_BOOLEAN: dict[str, Formula] = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or", "logical_or"), tf.logical_or),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and", "logical_and"), tf.logical_and),
    **dict.fromkeys(("not_equal", "bitwise_xor", "logical_xor"), tf.not_equal),
    **dict.fromkeys(("invert", "logical_not"), tf.logical_not),
}


def widened(x: Any) -> Any:
    """In a dtype of its kind that every kernel takes. Booleans become integers."""
    if x.dtype.is_floating:
        return tf.cast(x, tf.float32) if x.dtype.size < 4 else x
    return x if x.dtype.is_complex or x.dtype in (tf.int32, tf.uint64) else tf.cast(x, tf.int64)


def converted(x: Any, dtype: Any) -> Any:
    if dtype == tf.bool:
        return _truth(x)
    if x.dtype.is_complex and not dtype.is_complex:
        x = tf.math.real(x)
    if x.dtype.is_floating and dtype.is_integer and dtype.size < 8:
        # As in NumPy, a float beyond a narrow integer's range wraps around.
        x = tf.cast(x, tf.int64)
    return tf.cast(x, dtype)


def _compare_signed_with_unsigned(formula: Formula, x: Any, y: Any) -> Any:
    is_negative = (y if x.dtype.is_unsigned else x) < 0
    answer = formula(1, 0) if x.dtype.is_unsigned else formula(0, 1)
    return tf.where(is_negative, answer, formula(tf.cast(x, tf.uint64), tf.cast(y, tf.uint64)))


def apply(name: str, *tensors: Any) -> Any:
    """The ufunc of this name, on tensors in the dtypes of one of its loops."""
    row: Any = registry.get(name)
    first = tensors[0].dtype
    if first == tf.bool and name in _BOOLEAN:
        return shapes.pointwise(_BOOLEAN[name], *tensors)
    formula = (_REAL if first.is_floating else _COMPLEX if first.is_complex else _WHOLE).get(name)
    if formula is None or (name in ("nextafter", "spacing") and first.size < 4):
        raise NoLowering
    if first.is_integer and first != tensors[-1].dtype:
        formula = functools.partial(_compare_signed_with_unsigned, formula)
    dtype = tensor_dtype(row.result_dtype(*map(numpy_dtype, tensors)))
    return tf.cast(shapes.pointwise(formula, *map(widened, tensors)), dtype)


def _is_plain_number(x: Array) -> bool:
    return x._literal and bool(np.isfinite(x._data) and x._data != 0)


#: A slope that is finite and not zero needs no guard, so TensorFlow's own gradient is right.
_KEEPS_GRADIENT: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("add", "subtract", "negative", "positive", "conjugate"), lambda *operands: True),
    **dict.fromkeys(("multiply", "zero_safe_multiply"), lambda *pair: any(map(_is_plain_number, pair))),
    "divide": lambda x, y: _is_plain_number(y),
}

for _name in {*_REAL, *_WHOLE, *_COMPLEX}:
    lowerings[_name] = Lowering(
        functools.partial(apply, _name), _KEEPS_GRADIENT.get(_name, lambda *operands: False)
    )

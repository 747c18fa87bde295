"""NumPy's integer operations where they differ from the processor's."""

from __future__ import annotations

from ndflow.compiler.llvm.ir import Value, select
from ndflow.compiler.llvm.lanes import patch


def sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def left_shift(x: Value, count: Value) -> Value:
    return select(count.compare("ult", x.bits), x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    within = count.compare("ult", x.bits)
    return x >> select(within, count, x.bits - 1) if x.is_signed else select(within, x >> count, 0)


def _divide_scalars(x: Value, divisor: Value) -> Value:
    if not x.is_signed:
        return x.binary("udiv", divisor)
    # The most negative number divided by -1 would trap.
    negates = divisor.equals(-1)
    return select(negates, -x, x.binary("sdiv", select(negates, 1, divisor)))


def _divide(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient rounded towards zero, and its remainder, which is 0 where `y` is."""
    divisor = select(y.equals(0), 1, y)
    if x.lanes == 1:
        quotient = _divide_scalars(x, divisor)
    else:
        # There is no vector division of integers, but that of floats is exact enough while they fit.
        real, whole = ("float32", "int32") if x.bits <= 16 else ("float64", "int64")
        ratio = x.to(real) / divisor.to(real)
        if x.bits == 32:
            wrapped = select(ratio >= 2.0**31, ratio.intrinsic("trunc") - 2.0**32, ratio)
            quotient = wrapped.to("int32").view(x.dtype)
        else:
            quotient = ratio.to(whole).to(x.dtype)
        if x.bits == 64:
            quotient = patch(quotient, abs(x).compare("uge", 1 << 52), _divide_scalars, x, divisor)
    return quotient, x - quotient * divisor


def _rounded_up(rest: Value, y: Value) -> Value:
    return rest.differs(0) & ((rest ^ y) < 0)


def floor_divide(x: Value, y: Value) -> Value:
    quotient, rest = _divide(x, y)
    if x.is_signed:
        quotient = quotient - _rounded_up(rest, y).to(x.dtype)
    return select(y.equals(0), 0, quotient)


def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    return select(_rounded_up(rest, y), rest + y, rest) if x.is_signed else rest


def fmod(x: Value, y: Value) -> Value:
    return _divide(x, y)[1]


def power(base: Value, exponent: Value) -> Value:
    function = base.function
    if exponent.is_signed:
        function.fail_where(exponent < 0)

    def take_one_bit(state: list[Value]) -> tuple[list[Value], Value]:
        product, square, bits = state
        product = select((bits & 1).differs(0), product * square, product)
        bits = bits.binary("lshr", 1)
        return [product, square * square, bits], function.any_active(bits.differs(0))

    return function.repeat([base.like(1), base, exponent], take_one_bit)[0]


def check(index: Value, extent: Value) -> Value:
    wrapped = select(index < 0, index + extent, index)
    index.function.fail_where(wrapped.compare("uge", extent))
    return wrapped

"""Scalars at run time, with Python's arithmetic for Python's numbers and NumPy's for NumPy's.

A variable such as `total` in `total = 0.0; total += x[i]` is a Python float on some paths and a NumPy one on
others. The two have the same bits, so it is one `NumberProxy` with a run-time flag, and only the checks that
Python makes, and NumPy does not, look at the flag.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ndflow.core.dtypes import kernel_dtype
from ndflow.core.promotion import loop_dtypes
from ndflow.core.sizes import UnknownSize
from ndflow.ir.builder import INT64, MAX_COUNTER, get_dtype_bounds
from ndflow.ir.checked_builder import CheckedBuilder, Unsupported
from ndflow.ir.structured import (
    ADDRESS,
    PYTHON_DTYPES,
    REFERENCE,
    Scalar,
    Value,
    dtype_name,
    get_dtype,
    make_constant,
    numpy_dtype,
)
from ndflow.primitives.conversion import WeakScalar
from ndflow.semantics import operators
from ndflow.semantics.complex_arithmetic import MIXED_OPERATORS

PYTHON_TYPES = {dtype: cls for cls, dtype in PYTHON_DTYPES.items()}
#: With these alone, a Python number promotes as the NumPy scalar of its dtype does.
WIDE = ("int64", "float64", "complex128")

COMPARISONS: dict[Any, np.ufunc] = {op.function: op.ufunc for op in operators.COMPARISONS.values()}
UFUNCS: dict[Any, np.ufunc] = COMPARISONS | {
    op.function: op.ufunc
    for op in (*operators.ARITHMETIC.values(), *operators.UNARY_OPERATORS.values())
    if op.ufunc is not np.matmul
}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_MAX_UNROLLED_POWER = 6
#: A float64 holds every integer up to this magnitude.
_MAX_EXACT_INTEGER = 2**53


class NumberProxy(WeakScalar):
    """`python` says whether it is Python's number or NumPy's, and may itself be known only at run time.

    NumPy's functions are given only those that are Python's, and compute on them by the operators here.
    """

    __slots__ = ("builder", "python", "value")
    # NumPy's scalars then leave their operators to it.
    __array_priority__ = 1000

    def __init__(self, builder: CheckedBuilder, value: Scalar, is_python: Scalar) -> None:
        self.builder, self.value, self.python = builder, value, is_python

    @property
    def python_type(self) -> type:  # type: ignore[override]
        return PYTHON_TYPES[get_dtype(self.value)]

    @property
    def array(self) -> Any:  # type: ignore[override]
        return self.builder.tracer.weak_scalar(self.value)

    def __repr__(self) -> str:
        return "?"

    def __bool__(self) -> bool:
        return self.builder.decide(to_bool(self.builder, self))

    def _reject_conversion(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported("a number that is only known at run time is needed as a constant")

    __hash__ = __index__ = __int__ = __float__ = __complex__ = __array__ = _reject_conversion


class IntegerProxy(NumberProxy, UnknownSize):
    """A Python int, which may also be the size of an array."""

    __slots__ = ()
    nominal = 2

    def _as_size(self) -> IntegerProxy:
        return self

    def is_same(self, other: Any) -> bool:
        return isinstance(other, IntegerProxy) and self.builder.are_equal(self.value, other.value)

    def at_least(self, bound: Any) -> Any:
        return make_integer(self.builder, self.builder.larger(self.value, split_number(bound)[0]))

    def broadcast_with(self, other: Any) -> Any:
        builder, (a, b) = self.builder, (self.value, split_number(other)[0])
        if builder.are_equal(b, 1) or builder.are_equal(a, b):
            return self if isinstance(other, IntegerProxy) or other == 1 else other
        units = [builder.compare("equal", size, 1) for size in (a, b)]
        fits = builder.any_of(builder.compare("equal", a, b), *units)
        message = "operands could not be broadcast together with sizes {} and {}"
        builder.fail_if(builder.negate(fits), ValueError, message, a, b)
        return make_integer(builder, builder.select(units[0], b, a) if type(b) is Value else b)


def _make_operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: NumberProxy, *others: Any) -> Any:
        if not all(map(is_number, others)):
            return NotImplemented
        return apply_operator(self.builder, function, *((*others, self) if reflected else (self, *others)))

    return method


for _function, _ufunc in UFUNCS.items():
    setattr(NumberProxy, f"__{_function.__name__.rstrip('_')}__", _make_operator(_function))
    if _ufunc.nin == 2 and _function not in COMPARISONS:
        setattr(
            NumberProxy, f"__r{_function.__name__.rstrip('_')}__", _make_operator(_function, reflected=True)
        )


def is_number(x: Any) -> bool:
    cls = type(x)
    if cls in PYTHON_DTYPES or cls is NumberProxy or cls is IntegerProxy:
        return True
    return issubclass(cls, np.generic) and kernel_dtype(x.dtype) != ""


def split_number(x: Any) -> tuple[Scalar, Scalar]:
    """The scalar of a number, constant or not, and whether it is Python's."""
    if isinstance(x, NumberProxy):
        return x.value, x.builder.settled(x.python)
    if type(x) is int and not INT64[0] <= x <= INT64[1]:
        raise Unsupported("an integer of more than 64 bits meets a run-time value")
    return make_constant(x), type(x) in PYTHON_DTYPES


def make_number(builder: CheckedBuilder, value: Scalar, is_python: Scalar) -> Any:
    """A constant if all of it is known, and else a `NumberProxy`."""
    dtype = get_dtype(value)
    if Value not in (type(value), type(is_python)):
        return value if is_python else numpy_dtype(dtype).type(value)
    return (IntegerProxy if is_python is True and dtype == "int64" else NumberProxy)(
        builder, value, is_python
    )


def make_integer(builder: CheckedBuilder, value: Scalar) -> Any:
    return make_number(builder, value, True)


def zero_of(dtype: str) -> Scalar:
    """The constant zero of a dtype, which for a pointer is null."""
    return 0 if dtype in (REFERENCE, ADDRESS) else make_constant(numpy_dtype(dtype).type(0))


def get_kind(x: Any) -> str:
    """ "b", "i", "f" or "c" for a number."""
    dtype = get_dtype(split_number(x)[0]) if type(x) is not int else "int64"
    return "b" if dtype == "bool" else "i" if "int" in dtype else "f" if "float" in dtype else "c"


def to_bool(builder: CheckedBuilder, x: Any) -> Scalar:
    return builder.settled(builder.cast(split_number(x)[0], "bool"))


def to_index(builder: CheckedBuilder, x: Any) -> Scalar:
    """What `operator.index` gives, as an int64."""
    if not is_number(x) or get_kind(x) not in "ib":
        raise Unsupported(f"{x!r} is used as an integer")
    value, is_python = split_number(x)
    if get_kind(x) == "b" and not builder.decide(is_python):
        builder.fail(TypeError, "'numpy.bool' object cannot be interpreted as an integer")
    if get_dtype(value) == "uint64":
        builder.deoptimize_if(builder.compare("greater", value, np.uint64(INT64[1])))
    return builder.cast(value, "int64")


def make_sample_number(builder: CheckedBuilder, x: Any) -> Any:
    """A constant of the type that a number has, for asking NumPy or Python what they would do with it."""
    if not isinstance(x, NumberProxy):
        return x
    dtype = get_dtype(x.value)
    return PYTHON_TYPES[dtype](1) if builder.decide(x.python) else numpy_dtype(dtype).type(1)


def is_out_of_range(builder: CheckedBuilder, value: Scalar, dtype: str) -> Scalar:
    """Whether the int64 `value` does not fit in the integer `dtype`."""
    low, high = get_dtype_bounds(dtype)
    is_below = builder.compare("less", value, low)
    return builder.any_of(is_below, builder.compare("greater", value, min(high, INT64[1])))


def cast_checked(builder: CheckedBuilder, value: Scalar, dtype: str, when: Scalar = True) -> Scalar:
    """An integer in another dtype, with NumPy's error, if `when` is true and it does not fit."""
    if "int" in dtype and get_dtype(value) == "int64":
        fails = builder.all_of(when, is_out_of_range(builder, value, dtype))
        builder.fail_if(fails, OverflowError, f"Python integer {{}} out of bounds for {dtype}", value)
    return builder.cast(value, dtype)


def truncate_to_int(builder: CheckedBuilder, value: Scalar, on_overflow: Callable[[], NoReturn]) -> Scalar:
    """What `int` gives for a float, as an int64."""
    value = builder.cast(value, "float64")
    size = builder.apply("absolute", "float64", value)

    def emit_failure() -> NoReturn:
        builder.fail_if(
            builder.apply("isnan", "bool", value), ValueError, "cannot convert float NaN to integer"
        )
        builder.fail_if(
            builder.apply("isinf", "bool", value), OverflowError, "cannot convert float infinity to integer"
        )
        on_overflow()

    known, builder.known = builder.known, dict(builder.known)
    builder.check(builder.negate(builder.compare("less", size, 2.0**63)), emit_failure)
    builder.known = known
    return builder.pure("truncate", "int64", value) if type(value) is Value else int(value)


def apply_scalar_ufunc(builder: CheckedBuilder, ufunc: np.ufunc, dtype: str, *values: Scalar) -> Scalar:
    """A ufunc on scalars that have the dtypes of one of its loops."""
    name = ufunc.__name__
    if ufunc in COMPARISONS.values():
        return builder.compare(name, *values)
    if ufunc is np.power:
        base, exponent = values
        if "int" in dtype:
            message = "Integers to negative integer powers are not allowed."
            builder.fail_if(builder.compare("less", exponent, builder.cast(0, dtype)), ValueError, message)
        if type(exponent) is not Value and exponent in range(1, _MAX_UNROLLED_POWER + 1):
            return _unroll_power(
                lambda a, b: builder.apply("multiply", dtype, a, b), base, int(exponent.real)
            )
    if getattr(np, name, None) is not ufunc:
        return builder.pure("apply", dtype, *values, function=name, ufunc=ufunc)
    return builder.apply(name, dtype, *values)


def _unroll_power(multiply: Callable[[Scalar, Scalar], Scalar], base: Scalar, exponent: int) -> Scalar:
    if exponent == 1:
        return base
    root = _unroll_power(multiply, base, exponent // 2)
    return multiply(multiply(root, root), base) if exponent % 2 else multiply(root, root)


def _apply_checked(builder: CheckedBuilder, name: str, a: Scalar, b: Scalar, is_python: Scalar) -> Scalar:
    """Python's integers do not wrap, so the call deoptimizes where an int64 would."""
    if is_python is False or builder.is_safe(builder.reach(name, a, b)):
        return builder.apply(name, "int64", a, b)
    if Value not in (type(a), type(b)):
        builder.deoptimize_if(
            builder.all_of(is_python, not INT64[0] <= builder.reach(name, a, b)[0] <= INT64[1])
        )
    else:
        builder.deoptimize_if(
            builder.all_of(is_python, builder.pure("overflows", "bool", a, b, function=name))
        )
    return builder.exact(name, a, b) if is_python is True else builder.apply(name, "int64", a, b)


def _apply_to_python_ints(
    builder: CheckedBuilder, ufunc: np.ufunc, values: list[Scalar], is_python: Scalar
) -> Scalar:
    a, b = values[0], values[-1]
    if ufunc in (np.add, np.subtract, np.multiply):
        return _apply_checked(builder, ufunc.__name__, a, b, is_python)
    if ufunc is np.negative:
        return _apply_checked(builder, "subtract", 0, a, is_python)
    if ufunc in (np.absolute, np.floor_divide):
        wraps = builder.all_of(
            builder.compare("equal", a, INT64[0]), ufunc is np.absolute or builder.compare("equal", b, -1)
        )
        builder.deoptimize_if(
            builder.all_of(is_python, wraps) if not builder.is_safe(builder.bounds(a)) else False
        )
    if ufunc in (np.left_shift, np.right_shift):
        builder.fail_if(
            builder.all_of(is_python, builder.compare("less", b, 0)), ValueError, "negative shift count"
        )
    if ufunc is np.left_shift and type(b) is int and 0 <= b < 63:
        return _apply_checked(builder, "multiply", a, 1 << b, is_python)
    if ufunc is np.power and type(b) is int and 1 <= b <= _MAX_UNROLLED_POWER:
        return _unroll_power(lambda x, y: _apply_checked(builder, "multiply", x, y, is_python), a, b)
    result = apply_scalar_ufunc(builder, ufunc, "int64", *values)
    if ufunc is np.left_shift:
        (low, high), max_shift = builder.bounds(a), builder.bounds(b)[1]
        if (
            is_python is True
            and max_shift < 63
            and builder.is_safe(reach := (min(low << max_shift, low), max(high << max_shift, high)))
        ):
            return builder.narrow(result, *reach)
        loses_bits = builder.compare("not_equal", builder.apply("right_shift", "int64", result, b), a)
        builder.deoptimize_if(builder.all_of(is_python, loses_bits))
    if ufunc is np.power:
        size = builder.apply("power", "float64", builder.cast(a, "float64"), builder.cast(b, "float64"))
        is_large = builder.compare("greater", builder.apply("absolute", "float64", size), 2.0**62)
        builder.deoptimize_if(builder.all_of(is_python, is_large))
    return result


def _resolve_loop_dtypes(
    builder: CheckedBuilder, ufunc: np.ufunc, values: list[Scalar], flags: list[Scalar]
) -> list[str]:
    """The dtypes that an operator converts its operands to, and that of its result."""
    dtypes = [get_dtype(value) for value in values]
    is_wide = all(dtype in WIDE or dtype == "bool" for dtype in dtypes) and set(dtypes) != {"bool"}
    if is_wide or all(map(builder.decide, flags)):
        keeps_bools = ufunc in _BITWISE or is_wide
        typings: list[Any] = [
            numpy_dtype("int64" if name == "bool" and not keeps_bools else name) for name in dtypes
        ]
    else:
        typings = [
            PYTHON_TYPES[name] if builder.decide(flag) else numpy_dtype(name)
            for name, flag in zip(dtypes, flags, strict=True)
        ]
        if (
            ufunc in COMPARISONS.values()
            and any(typing is int for typing in typings)
            and "int"
            in "".join(name for name, typing in zip(dtypes, typings, strict=True) if typing is not int)
        ):
            # A Python int beyond the other dtype still compares.
            typings = [numpy_dtype("int64") if typing is int else typing for typing in typings]
    try:
        return list(map(dtype_name, loop_dtypes(ufunc, tuple(typings))))
    except TypeError as error:
        builder.fail(TypeError, str(error))


def _apply_mixed(builder: CheckedBuilder, mixed: Callable[..., Any], real: Scalar, pair: Scalar) -> Scalar:
    """One of `MIXED_OPERATORS`, on a real scalar and a complex one."""
    parts = [
        builder.pure("apply", "float64", pair, function=name) if type(pair) is Value else getattr(pair, name)
        for name in ("real", "imag")
    ]
    with np.errstate(all="ignore"):
        results = mixed(
            *[make_number(builder, operand, False) for operand in (builder.cast(real, "float64"), *parts)]
        )
    return builder.pure(
        "apply", "complex128", *[split_number(result)[0] for result in results], function="complex"
    )


def _get_max_magnitude(builder: CheckedBuilder, value: Scalar) -> Any:
    if get_dtype(value) == "float64":
        return math.inf if type(value) is Value else abs(value)
    return max(map(abs, builder.bounds(value)))


def _compare_int_with_float(
    builder: CheckedBuilder, name: str, values: list[Scalar], is_python: Scalar
) -> Scalar:
    """Python compares the exact values, where NumPy rounds the int. Only a tie after rounding can differ."""
    is_int_first = get_dtype(values[0]) == "int64"
    integer, real = values if is_int_first else values[::-1]
    rounded = [builder.cast(value, "float64") for value in values]
    is_in_range = builder.compare("less", builder.apply("absolute", "float64", real), 2.0**63)
    nearest = builder.select(is_in_range, real, 0.0)
    truncated = builder.pure("truncate", "int64", nearest) if type(nearest) is Value else int(nearest)
    beyond = builder.select(builder.compare("greater", real, 0.0), INT64[1], INT64[0])
    # Every int64 is below 2.0**63.
    integer = builder.select(builder.compare("equal", real, 2.0**63), 0, integer)
    exact = [integer, builder.select(is_in_range, truncated, beyond)]
    return builder.select(
        builder.all_of(is_python, builder.compare("equal", *rounded)),
        builder.compare(name, *(exact if is_int_first else exact[::-1])),
        builder.compare(name, *rounded),
    )


def _check_exact_division(builder: CheckedBuilder, a: Scalar, b: Scalar, is_python: Scalar) -> None:
    """Python rounds the quotient of two ints once, so an operand that needs rounding deoptimizes."""
    is_scaling = type(b) is int and abs(b).bit_count() == 1
    for value in () if is_scaling else (a, b):
        # A check on sizes, counters and their sums would keep ordinary loops from being vectorized.
        if get_dtype(value) == "int64" and _get_max_magnitude(builder, value) > 16 * MAX_COUNTER:
            is_large = builder.any_of(
                builder.compare("greater", value, _MAX_EXACT_INTEGER),
                builder.compare("less", value, -_MAX_EXACT_INTEGER),
            )
            builder.deoptimize_if(builder.all_of(is_python, is_large))


def apply_operator(builder: CheckedBuilder, function: Callable[..., Any], *numbers: Any) -> Any:
    """One of Python's operators on numbers, at least one of which is a run-time value."""
    ufunc = UFUNCS[function]
    values, flags = map(list, zip(*map(split_number, numbers), strict=True))
    *dtypes, dtype = _resolve_loop_dtypes(builder, ufunc, values, flags)
    is_python = builder.all_of(*flags)
    if dtypes[0] == "complex128" and function in COMPARISONS and function not in (operator.eq, operator.ne):
        builder.fail_if(is_python, TypeError, "complex numbers have no order")
    is_fraction = ufunc is np.power and dtype == "int64" and is_python is not False
    if is_fraction and builder.decide(
        builder.all_of(is_python, builder.compare("less", builder.cast(values[1], "int64"), 0))
    ):
        dtypes, dtype = ["float64"] * 2, "float64"
    if ufunc in _DIVISIONS and is_python is not False:
        is_zero = builder.negate(builder.cast(values[1], "bool"))
        builder.fail_if(builder.all_of(is_python, is_zero), ZeroDivisionError, "division by zero")
    if is_python is not False:
        operand_dtypes = set(map(get_dtype, values))
        if ufunc is np.divide and operand_dtypes == {"int64"}:
            _check_exact_division(builder, values[0], values[1], is_python)
        if (
            function in COMPARISONS
            and operand_dtypes == {"int64", "float64"}
            and all(_get_max_magnitude(builder, value) >= _MAX_EXACT_INTEGER for value in values)
        ):
            return make_number(
                builder, _compare_int_with_float(builder, ufunc.__name__, values, is_python), is_python
            )
    is_complex = [get_dtype(value) == "complex128" for value in values]
    mixed = MIXED_OPERATORS.get((function, is_complex[0])) if len(set(is_complex)) == 2 else None
    if mixed is not None and builder.decide(is_python):
        return make_number(
            builder, _apply_mixed(builder, mixed, *(values if is_complex[1] else values[::-1])), True
        )
    values = [
        cast_checked(builder, value, name, flag) if flag is not False else builder.cast(value, name)
        for value, flag, name in zip(values, flags, dtypes, strict=True)
    ]
    if dtype == "int64" and is_python is not False:
        return make_number(builder, _apply_to_python_ints(builder, ufunc, values, is_python), is_python)
    result = apply_scalar_ufunc(builder, ufunc, dtype, *values)
    if dtype == "complex128" and ufunc in (np.multiply, np.divide) and is_python is not False:
        # Where an infinite operand gives NaN, Python computes an infinity or a zero in another way.
        has_infinity = builder.any_of(*[builder.apply("isinf", "bool", value) for value in values])
        builder.deoptimize_if(builder.all_of(is_python, builder.apply("isnan", "bool", result), has_infinity))
    if ufunc is np.power and is_python is not False:
        # Python raises, or gives a complex number, where the C library gives an infinity or a NaN.
        finite = [builder.apply("isfinite", "bool", operand) for operand in (result, *values)]
        is_special = builder.all_of(is_python, builder.negate(finite[0]), *finite[1:])
        if type(values[1]) is float and values[1] > 0 and values[1].is_integer():
            builder.fail_if(is_special, OverflowError, "Numerical result out of range")
        else:
            builder.deoptimize_if(is_special)
    return make_number(builder, result, is_python)


def call_ufunc_on_numbers(builder: CheckedBuilder, ufunc: np.ufunc, numbers: tuple[Any, ...]) -> Any:
    """A ufunc called by its name, which gives one of NumPy's scalars whatever it is given."""
    values, flags = zip(*map(split_number, numbers), strict=True)
    dtypes = list(map(get_dtype, values))
    is_wide = all(dtype in WIDE or dtype == "bool" for dtype in dtypes)
    typings = tuple(
        PYTHON_TYPES[name] if not is_wide and builder.decide(flag) else numpy_dtype(name)
        for name, flag in zip(dtypes, flags, strict=True)
    )
    *dtypes, dtype = map(dtype_name, loop_dtypes(ufunc, typings))
    converted = []
    for value, flag, name in zip(values, flags, dtypes, strict=True):
        if ufunc in COMPARISONS.values() and flag is not False and "int" in name and name != "int64":
            raise Unsupported(f"{ufunc.__name__} compares a Python int with a {name}")
        converted.append(cast_checked(builder, value, name, flag))
    return make_number(builder, apply_scalar_ufunc(builder, ufunc, dtype, *converted), False)

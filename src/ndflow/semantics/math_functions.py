"""The functions of `math` on real numbers. One `define` makes a function compile, batch and differentiate.

A definition receives `xp`, a namespace of ufuncs by their NumPy names, and float64 scalars that have NumPy's
operators. Each front end supplies its own. A definition must not branch on a value.
"""

from __future__ import annotations

import cmath
import functools
import math
import sys
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from ndflow.primitives.elementary import fma


class Check(NamedTuple):
    """Python raises `error(message)` where `condition` is true."""

    condition: Any
    error: type[Exception] = ValueError
    message: str = "math domain error"


class MathFunction(NamedTuple):
    #: `compute(xp, *arguments)` gives a float64 or a bool.
    compute: Callable[..., Any]
    argument_counts: Container[int]
    #: `list_checks(xp, result, *arguments)` gives the checks in order. Each implies a non-finite result.
    list_checks: Callable[..., Iterable[Check]] | None = None
    #: The checks cost more than a test of the result, which should therefore come first.
    has_costly_checks: bool = False


MATH_FUNCTIONS: dict[Any, MathFunction] = {}
#: The ufuncs that definitions may use and that give a bool.
PREDICATES = frozenset({"isnan", "isinf", "isfinite", "signbit"})
#: Those that NumPy lacks and ndflow has.
OWN_UFUNCS = {"fma": fma.ufunc}
#: The functions of `cmath` that equal NumPy's ufunc of the same name wherever the result is finite.
COMPLEX_FUNCTIONS = [
    getattr(cmath, name) for name in ("exp", "sqrt", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")
]
#: The functions that compiled code leaves to Python, each with an example of its result's type.
CALLBACK_FUNCTIONS: dict[Any, Any] = {
    **dict.fromkeys((math.factorial, math.comb, math.perm, math.isqrt, math.lcm), 1),
    **dict.fromkeys((math.ldexp, math.remainder, math.nextafter, math.ulp, math.fsum, cmath.phase), 1.0),
    math.modf: (1.0, 1.0),
    math.frexp: (1.0, 1),
}


def call_ufunc(name: str) -> Callable[..., Any]:
    return lambda xp, *arguments: getattr(xp, name)(*arguments)


def define(
    name: str,
    compute: Callable[..., Any] | str,
    argument_counts: Container[int] = (1,),
    list_checks: Callable[..., Iterable[Check]] | None = None,
    has_costly_checks: bool = False,
) -> None:
    """Define `math.<name>`, if this version of Python has it. `compute` may be the name of a ufunc."""
    if hasattr(math, name):
        compute = call_ufunc(compute) if isinstance(compute, str) else compute
        MATH_FUNCTIONS[getattr(math, name)] = MathFunction(
            compute, argument_counts, list_checks, has_costly_checks
        )


def _all_true(conditions: Iterable[Any]) -> Any:
    return functools.reduce(lambda first, second: first & second, conditions)


def check_overflow(xp: Any, result: Any, *arguments: Any) -> list[Check]:
    is_overflow = xp.isinf(result) & _all_true(map(xp.isfinite, arguments))
    return [Check(is_overflow, OverflowError, "math range error")]


def _define_by_result(
    name: str, compute: Callable[..., Any] | str, argument_count: int, is_pole: Callable[..., Any] | bool
) -> None:
    """A new NaN is a domain error. A new infinity is one at a pole, and an overflow elsewhere."""

    def list_checks(xp: Any, result: Any, *arguments: Any) -> list[Check]:
        is_new_nan = xp.isnan(result) & _all_true(~xp.isnan(item) for item in arguments)
        (overflow,) = check_overflow(xp, result, *arguments)
        at_pole = is_pole(xp, *arguments) if callable(is_pole) else is_pole
        return [Check(is_new_nan | (overflow.condition & at_pole)), overflow]

    define(name, compute, (argument_count,), list_checks, has_costly_checks=True)


def _check_positive(xp: Any, result: Any, x: Any) -> list[Check]:
    return [Check(x <= 0.0, message="expected a positive input")]


def _compute_log(xp: Any, x: Any, base: Any = None) -> Any:
    return xp.log(x) if base is None else xp.log(x) / xp.log(base)


def _check_log(xp: Any, result: Any, x: Any, base: Any = None) -> list[Check]:
    checks = _check_positive(xp, result, x)
    if base is not None:
        checks += [
            *_check_positive(xp, result, base),
            Check(base == 1.0, ZeroDivisionError, "division by zero"),
        ]
    return checks


def _compute_hypot(xp: Any, first: Any, *others: Any) -> Any:
    return functools.reduce(xp.hypot, others, first) if others else xp.fabs(first)


def _check_finite(xp: Any, result: Any, x: Any) -> list[Check]:
    return [Check(xp.isinf(x), message="expected a finite input")]


def _is_gamma_pole(xp: Any, x: Any) -> Any:
    return (x <= 0.0) & (xp.floor(x) == x)


for _name in ("tanh", "erf", "erfc", "cbrt", "fabs", "degrees", "radians", *sorted(PREDICATES)):
    define(_name, _name)
for _name in ("copysign", "fmax", "fmin"):
    define(_name, _name, (2,))
for _name in ("sin", "cos", "tan"):
    define(_name, _name, list_checks=_check_finite)
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    define(_name, _name, list_checks=check_overflow)
for _name in ("log2", "log10"):
    define(_name, _name, list_checks=_check_positive)
for _name in ("asin", "acos", "acosh", "atanh"):
    _define_by_result(_name, f"arc{_name[1:]}", 1, is_pole=True)
for _name in ("gamma", "lgamma"):
    _define_by_result(_name, _name, 1, _is_gamma_pole)

define("atan", "arctan")
define("asinh", "arcsinh")
define("atan2", "arctan2", (2,))
define("hypot", _compute_hypot, range(1, sys.maxsize))
define("log", _compute_log, (1, 2), _check_log)
define(
    "sqrt", "sqrt", list_checks=lambda xp, result, x: [Check(x < 0.0, message="expected a nonnegative input")]
)
define("isnormal", lambda xp, x: xp.isfinite(x) & (xp.fabs(x) >= sys.float_info.min))
define("issubnormal", lambda xp, x: (x != 0.0) & (xp.fabs(x) < sys.float_info.min))
_define_by_result("log1p", "log1p", 1, is_pole=True)
_define_by_result("fmod", "fmod", 2, is_pole=True)
_define_by_result("pow", "power", 2, is_pole=lambda xp, base, exponent: base == 0.0)
_define_by_result("fma", "fma", 3, is_pole=False)

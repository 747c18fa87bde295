"""`math`, `cmath`, and the built-in functions of numbers, with Python's results and errors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndflow.frontend.ast import operators, prelude
from ndflow.frontend.ast.context import Context
from ndflow.frontend.ast.values import narrow
from ndflow.ir.checked_builder import Unsupported
from ndflow.ir.proxies.arrays import ArrayProxy, load_element
from ndflow.ir.proxies.numbers import (
    get_kind,
    is_number,
    make_integer,
    make_number,
    split_number,
    to_index,
    truncate_to_int,
)
from ndflow.ir.structured import Exit, Scalar, get_dtype
from ndflow.semantics.math_functions import (
    CALLBACK_FUNCTIONS,
    COMPLEX_FUNCTIONS,
    MATH_FUNCTIONS,
    OWN_UFUNCS,
    PREDICATES,
    MathFunction,
)

#: By the function that each stands for. Each takes the interpreter, and then that function's arguments.
RULES: dict[Any, Callable[..., Any]] = {}


def rule(*functions: Any) -> Callable[[Any], Any]:
    def register(implementation: Any) -> Any:
        RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _to_number(ctx: Context, x: Any) -> Any:
    x = narrow(ctx, x)
    if type(x) is ArrayProxy and not x.ndim:
        return make_number(ctx, load_element(ctx, x.term), False)
    if x is None:
        ctx.fail(TypeError, "a number is required, not None")
    if not is_number(x):
        raise Unsupported(f"{ctx.describe_value(x)} is used as a number")
    return x


def _to_real(ctx: Context, x: Any) -> Scalar:
    if get_kind(x := _to_number(ctx, x)) == "c":
        raise Unsupported("a complex number is used as a real one")
    return ctx.cast(split_number(x)[0], "float64")


def _apply_predicate(ctx: Context, name: str, x: Scalar) -> Scalar:
    return ctx.apply(name, "bool", x)


class _ScalarNamespace:
    """The `xp` of a `MathFunction`: each ufunc emits one scalar operation."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def __getattr__(self, name: str) -> Callable[..., Any]:
        ctx = self._ctx

        def emit(*numbers: Any) -> Any:
            values = [split_number(item)[0] for item in numbers]
            if name in PREDICATES:
                return make_number(ctx, _apply_predicate(ctx, name, *values), False)
            options = {"ufunc": OWN_UFUNCS[name]} if name in OWN_UFUNCS else {}
            return make_number(ctx, ctx.pure("apply", "float64", *values, function=name, **options), False)

        return emit


def _call_math_function(name: str, definition: MathFunction, ctx: Context, *args: Any) -> Any:
    if len(args) not in definition.argument_counts:
        raise Unsupported(f"math.{name} is given {len(args)} arguments")
    xp, arguments = _ScalarNamespace(ctx), [make_number(ctx, _to_real(ctx, item), False) for item in args]
    result = definition.compute(xp, *arguments)

    def emit_checks() -> None:
        for condition, error, message in definition.list_checks(xp, result, *arguments):  # type: ignore[misc]
            ctx.fail_if(split_number(condition)[0], error, message)

    if definition.has_costly_checks:
        ctx.branch(_apply_predicate(ctx, "isfinite", split_number(result)[0]), lambda: None, emit_checks)
    elif definition.list_checks is not None:
        emit_checks()
    return make_number(ctx, split_number(result)[0], True)


for _function, _definition in MATH_FUNCTIONS.items():
    RULES[_function] = functools.partial(_call_math_function, _function.__name__, _definition)


def _round_to_int(ctx: Context, rounding: str | None, x: Any) -> Any:
    x = _to_number(ctx, x)
    if get_kind(x) in "ib":
        return make_integer(
            ctx, to_index(ctx, x) if get_kind(x) == "i" else ctx.cast(split_number(x)[0], "int64")
        )
    value = _to_real(ctx, x)
    value = value if rounding is None else ctx.apply(rounding, "float64", value)
    return make_integer(ctx, truncate_to_int(ctx, value, lambda: ctx.leave(Exit.DEOPTIMIZED)))


RULES[int] = RULES[math.trunc] = lambda ctx, x: _round_to_int(ctx, None, x)
RULES[math.floor] = lambda ctx, x: _round_to_int(ctx, "floor", x)
RULES[math.ceil] = lambda ctx, x: _round_to_int(ctx, "ceil", x)
RULES[float] = lambda ctx, x: make_number(ctx, _to_real(ctx, x), True)
RULES[bool] = lambda ctx, x: make_number(ctx, operators.evaluate_truth(ctx, x), True)
RULES[abs] = lambda ctx, x: operators.apply_unary(ctx, operator.abs, x)
RULES[pow] = lambda ctx, x, y, modulus=None: (
    operators.apply_binary(ctx, operator.pow, x, y)
    if modulus is None
    else ctx.call_python(pow, (x, y, modulus), 1)
)
RULES[operator.index] = lambda ctx, x: make_integer(ctx, to_index(ctx, _to_number(ctx, x)))


@rule(round)
def _round(ctx: Context, x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _round_to_int(ctx, "rint", x)
    x = _to_number(ctx, x)
    if not ctx.decide(split_number(x)[1]):
        return ctx.call(np.round, (x, ndigits), {})
    return ctx.call_python(round, (x, ndigits), 1.0 if get_kind(x) == "f" else 1)


@rule(complex)
def _complex(ctx: Context, real: Any, imag: Any = None) -> Any:
    if imag is None:
        return make_number(ctx, ctx.cast(split_number(_to_number(ctx, real))[0], "complex128"), True)
    return make_number(
        ctx,
        ctx.pure("apply", "complex128", _to_real(ctx, real), _to_real(ctx, imag), function="complex"),
        True,
    )


@rule(divmod)
def _divmod(ctx: Context, x: Any, y: Any) -> Any:
    return operators.apply_binary(ctx, operator.floordiv, x, y), operators.apply_binary(
        ctx, operator.mod, x, y
    )


def _call_complex_function(name: str, ctx: Context, x: Any) -> Any:
    value = ctx.cast(split_number(_to_number(ctx, x))[0], "complex128")
    result = ctx.apply(name, "complex128", value)
    ctx.deoptimize_if(ctx.negate(_apply_predicate(ctx, "isfinite", result)))
    return make_number(ctx, result, True)


def _call_in_python(function: Any, ctx: Context, *args: Any) -> Any:
    return ctx.call_python(function, args, CALLBACK_FUNCTIONS[function])


for _function in COMPLEX_FUNCTIONS:
    RULES[_function] = functools.partial(_call_complex_function, _function.__name__)
for _function in CALLBACK_FUNCTIONS:
    RULES[_function] = functools.partial(_call_in_python, _function)


def call_number_method(ctx: Context, x: Any, name: str) -> Any:
    """A method of a number that takes no arguments, or None."""
    value, python = split_number(x)
    if name == "item":
        wide = {"b": "bool", "i": "int64", "f": "float64", "c": "complex128"}[get_kind(x)]
        return make_number(ctx, to_index(ctx, x) if wide == "int64" else ctx.cast(value, wide), True)
    if name in ("conjugate", "conj") and get_kind(x) != "b":
        return make_number(ctx, ctx.apply("conjugate", get_dtype(value), value), python)
    if name == "is_integer" and get_kind(x) == "f":
        is_whole = ctx.compare("equal", ctx.apply("floor", get_dtype(value), value), value)
        return make_number(ctx, ctx.all_of(is_whole, _apply_predicate(ctx, "isfinite", value)), True)
    if name == "bit_length" and ctx.decide(python):
        return ctx.call(prelude.bit_length, (x,), {})
    return None

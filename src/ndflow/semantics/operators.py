"""Python's operators: their special methods and ufuncs, the order of the methods, and errors on floats."""

from __future__ import annotations

import ast
import operator
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ndflow.semantics.math_functions import Check, MathFunction, call_ufunc, check_overflow


class Operator(NamedTuple):
    function: Callable[..., Any]
    ufunc: np.ufunc
    node_type: type[ast.AST] | None
    #: The special methods: of the left or only operand, of the right one, and of an augmented assignment.
    forward: str
    reflected: str = ""
    in_place: str = ""


def _define(name: str, ufunc: np.ufunc, node_type: type[ast.AST] | None, reflected: str = "") -> Operator:
    return Operator(getattr(operator, f"__{name}__"), ufunc, node_type, f"__{name}__", reflected)


#: These tables are keyed by symbol.
COMPARISONS = {
    "==": _define("eq", np.equal, ast.Eq, "__eq__"),
    "!=": _define("ne", np.not_equal, ast.NotEq, "__ne__"),
    "<": _define("lt", np.less, ast.Lt, "__gt__"),
    "<=": _define("le", np.less_equal, ast.LtE, "__ge__"),
    ">": _define("gt", np.greater, ast.Gt, "__lt__"),
    ">=": _define("ge", np.greater_equal, ast.GtE, "__le__"),
}
ARITHMETIC = {
    symbol: _define(name, ufunc, node_type, f"__r{name}__")
    for symbol, name, ufunc, node_type in (
        ("+", "add", np.add, ast.Add),
        ("-", "sub", np.subtract, ast.Sub),
        ("*", "mul", np.multiply, ast.Mult),
        ("/", "truediv", np.divide, ast.Div),
        ("//", "floordiv", np.floor_divide, ast.FloorDiv),
        ("%", "mod", np.remainder, ast.Mod),
        ("**", "pow", np.power, ast.Pow),
        ("@", "matmul", np.matmul, ast.MatMult),
        ("<<", "lshift", np.left_shift, ast.LShift),
        (">>", "rshift", np.right_shift, ast.RShift),
        ("&", "and", np.bitwise_and, ast.BitAnd),
        ("|", "or", np.bitwise_or, ast.BitOr),
        ("^", "xor", np.bitwise_xor, ast.BitXor),
    )
}
UNARY_OPERATORS = {
    "-": _define("neg", np.negative, ast.USub),
    "+": _define("pos", np.positive, ast.UAdd),
    "~": _define("invert", np.invert, ast.Invert),
    "abs": _define("abs", np.absolute, None),
}
BINARY_OPERATORS = COMPARISONS | ARITHMETIC
for _symbol, _op in ARITHMETIC.items():
    _name = f"__i{_op.forward[2:]}"
    BINARY_OPERATORS[f"{_symbol}="] = _op._replace(function=getattr(operator, _name), in_place=_name)

#: Python tries the concatenation or repetition of a built-in sequence after every numeric method.
_SEQUENCE_METHODS = [
    getattr(cls, name) for cls in (list, tuple, str, bytes, deque) for name in ("__add__", "__mul__")
]


class MethodAttempt(NamedTuple):
    name: str
    #: It is a method of the right operand.
    is_reflected: bool = False
    #: Its result is to be negated, as the `__ne__` of `object` negates that of `__eq__`.
    is_negated: bool = False


def list_method_attempts(op: Operator, left: type, right: type) -> list[MethodAttempt]:
    """The methods that `op` calls on operands of these types, until one does not give `NotImplemented`."""
    forward, reflected = (
        MethodAttempt("__eq__", is_reflected, is_negated=True)
        if name == "__ne__" and cls.__ne__ is object.__ne__
        else MethodAttempt(name, is_reflected)
        for cls, name, is_reflected in ((left, op.forward, False), (right, op.reflected, True))
    )
    in_place = [MethodAttempt(op.in_place)] if op.in_place else []
    is_comparison = op in COMPARISONS.values()
    if left is right:
        return [forward, reflected] if is_comparison else [*in_place, forward]
    if getattr(left, op.forward, None) in _SEQUENCE_METHODS:
        return [reflected, *in_place, forward] if left in (list, deque) else [*in_place, reflected, forward]
    is_overridden = getattr(left, op.reflected, None) is not getattr(right, op.reflected, None)
    if left in right.__mro__ and (is_comparison or is_overridden):
        return [*in_place, reflected, forward]
    return [*in_place, forward, reflected]


def _check_divisor(xp: Any, result: Any, dividend: Any, divisor: Any) -> list[Check]:
    return [Check(divisor == 0.0, ZeroDivisionError, "division by zero")]


def _check_power(xp: Any, result: Any, base: Any, exponent: Any) -> list[Check]:
    is_pole = (base == 0.0) & (exponent < 0.0) & xp.isfinite(exponent)
    is_complex = xp.isnan(result) & xp.isfinite(base) & xp.isfinite(exponent)
    return [
        Check(is_pole, ZeroDivisionError, "zero to a negative power"),
        *check_overflow(xp, result, base, exponent),
        Check(is_complex, OverflowError, "a negative float to a fractional power is complex"),
    ]


_FLOAT_CHECKS = {"/": _check_divisor, "//": _check_divisor, "%": _check_divisor, "**": _check_power}
#: The arithmetic operators that Python floats have, each with its value and its errors.
FLOAT_ARITHMETIC = {
    op: MathFunction(call_ufunc(op.ufunc.__name__), (2,), _FLOAT_CHECKS.get(symbol))
    for symbol, op in ARITHMETIC.items()
    if hasattr(float, op.forward)
}


def install_operator_methods(
    cls: type, number_type: type, make_method: Callable[[Operator, bool], Callable[..., Any]]
) -> None:
    """Give the proxy `cls` each binary operator of `number_type`, as `make_method(op, is_reflected)`."""
    for op in (*COMPARISONS.values(), *ARITHMETIC.values()):
        if op.forward in vars(number_type):
            setattr(cls, op.forward, make_method(op, False))
            if op in ARITHMETIC.values():
                setattr(cls, op.reflected, make_method(op, True))

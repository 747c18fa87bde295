"""Which operations have generated code, for which dtypes, and the code of each."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from ndflow.compiler.llvm import complexes, exponentials, floats, integers, logarithms, special, trigonometry
from ndflow.compiler.llvm.casts import DTYPES, FLOATS, INTEGERS, PARTS, cast, round_to, truth
from ndflow.compiler.llvm.ir import Element, Value, select

Rule = Callable[..., Element]
Table = dict[str, Callable[..., Any]]


def _same(x: Any) -> Any:
    return x


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


def _always(answer: bool) -> Callable[[Value], Value]:
    return lambda x: x.function.constant("bool", answer, x.lanes)


COMPARISONS: Table = {
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_LOGICAL: Table = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
_ARITHMETIC: Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": _same,
    "conjugate": _same,
    "absolute": abs,
    "square": lambda x: x * x,
}
_WHOLE: Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    **dict.fromkeys(("floor", "ceil", "trunc", "absolute"), _same),
}
_BOOL: Table = {
    **_WHOLE,
    **dict.fromkeys(("add", "maximum", "fmax"), operator.or_),
    **dict.fromkeys(("multiply", "zero_safe_multiply", "minimum", "fmin"), operator.and_),
}
_INTEGER: Table = {
    **_WHOLE,
    **_ARITHMETIC,
    **dict.fromkeys(("maximum", "fmax"), Value.at_least),
    **dict.fromkeys(("minimum", "fmin"), Value.at_most),
    "clip": lambda x, low, high: x.at_least(low).at_most(high),
    "zero_safe_multiply": operator.mul,
    "sign": integers.sign,
    "left_shift": integers.left_shift,
    "right_shift": integers.right_shift,
    "floor_divide": integers.floor_divide,
    "remainder": integers.remainder,
    "fmod": integers.fmod,
    "power": integers.power,
}
_TRANSCENDENTAL: Table = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "expit": exponentials.expit,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "erf": exponentials.erf,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "logaddexp": logarithms.logaddexp,
    "power": logarithms.power,
    "float_power": logarithms.power,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
}
_FLOAT: Table = {
    **_ARITHMETIC,
    **_TRANSCENDENTAL,
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs")},
    **dict.fromkeys(("deg2rad", "radians"), floats.radians),
    **dict.fromkeys(("rad2deg", "degrees"), floats.degrees),
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "maximum": floats.maximum,
    "minimum": floats.minimum,
    "fmax": floats.fmax,
    "fmin": floats.fmin,
    "clip": lambda x, low, high: floats.minimum(high, floats.maximum(low, x)),
    "zero_safe_multiply": floats.zero_safe_multiply,
    "sign": floats.sign,
    "copysign": floats.copysign,
    "heaviside": floats.heaviside,
    "fma": lambda x, y, z: x.intrinsic("fma", y, z),
    "hypot": floats.hypot,
    "floor_divide": floats.floor_divide,
    "remainder": floats.remainder,
    "fmod": floats.fmod,
}
_COMPLEX: Table = {
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "subtract": lambda x, y: (x[0] - y[0], x[1] - y[1]),
    "negative": lambda x: (-x[0], -x[1]),
    "positive": _same,
    "conjugate": lambda x: (x[0], -x[1]),
    "rint": lambda x: (x[0].intrinsic("rint"), x[1].intrinsic("rint")),
    "square": lambda x: complexes.multiply(x, x),
    "multiply": complexes.multiply,
    "zero_safe_multiply": complexes.zero_safe_multiply,
    "divide": complexes.divide,
    "reciprocal": complexes.reciprocal,
    "exp": complexes.exp,
}
_COMPLEX_TO_REAL: Table = {
    "real": lambda x: x[0],
    "imag": lambda x: x[1],
    "absolute": lambda x: floats.hypot(*x),
}
_WHOLE_TESTS: Table = {
    **COMPARISONS,
    "isnan": _always(False),
    "isinf": _always(False),
    "isfinite": _always(True),
}
_FLOAT_TESTS: Table = {
    **COMPARISONS,
    "isnan": Value.is_nan,
    "isinf": floats.isinf,
    "isfinite": floats.isfinite,
    "signbit": floats.signbit,
}
_COMPLEX_TESTS: Table = {
    "equal": complexes.equal,
    "not_equal": lambda x, y: ~complexes.equal(x, y),
    "isnan": complexes.isnan,
    "isinf": lambda x: floats.isinf(x[0]) | floats.isinf(x[1]),
    "isfinite": lambda x: floats.isfinite(x[0]) & floats.isfinite(x[1]),
}

_BINARY = frozenset(
    f"""{" ".join(COMPARISONS)} add subtract multiply zero_safe_multiply divide floor_divide remainder fmod
    power float_power maximum minimum fmax fmin logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor left_shift right_shift copysign heaviside hypot logaddexp arctan2 complex check""".split()
)
_COMBINERS = frozenset(
    {"add", "multiply", "maximum", "minimum", "fmax", "fmin"}
    | {f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")}
)


def supports(op: str, input_dtypes: tuple[str, ...], dtype: str) -> bool:
    """Whether a node that computes `op` has generated code. `"reduce:add"` asks about a combining ufunc."""
    if op.startswith("reduce:"):
        name = op.removeprefix("reduce:")
        return name in _COMBINERS and input_dtypes == (dtype,) and supports(name, (dtype, dtype), dtype)
    return _find_rule(op, input_dtypes, dtype) is not None


def apply(op: str, inputs: Sequence[Element], input_dtypes: tuple[str, ...], dtype: str) -> Element:
    rule = _find_rule(op, input_dtypes, dtype)
    if rule is None:
        raise ValueError(f"there is no generated code for {op}({', '.join(input_dtypes)}) -> {dtype}")
    return rule(*inputs)


@lru_cache(maxsize=4096)
def _find_rule(op: str, input_dtypes: tuple[str, ...], dtype: str) -> Rule | None:
    if op.startswith(special.PREFIX):
        code = special.code_for(op, input_dtypes, dtype)
        return None if code is None else lambda *inputs: (code(*(value for (value,) in inputs)),)
    arity = 3 if op in ("where", "clip", "fma") else 2 if op in _BINARY else 1
    if len(input_dtypes) != arity or not DTYPES.issuperset((*input_dtypes, dtype)):
        return None
    source = input_dtypes[0]
    if op == "cast":
        return lambda x: cast(x, source, dtype)
    if op == "where":
        return _where if input_dtypes[1:] == (dtype, dtype) else None
    if op in _LOGICAL:
        return (lambda *inputs: (_LOGICAL[op](*map(truth, inputs)),)) if dtype == "bool" else None
    if op in COMPARISONS and set(input_dtypes) == {"int64", "uint64"} and dtype == "bool":
        return lambda x, y: (_compare_mixed(COMPARISONS[op], x[0], y[0]),)
    if len(set(input_dtypes)) > 1:
        return None
    if op == "complex":
        return operator.add if PARTS.get(dtype) == source else None
    return _complex_rule(op, source, dtype) if source in PARTS else _real_rule(op, source, dtype)


def _real_rule(op: str, source: str, dtype: str) -> Rule | None:
    table: Table = {}
    if dtype == "bool":
        table |= _FLOAT_TESTS if source in FLOATS else _WHOLE_TESTS
    if dtype == source:
        table |= _FLOAT if source in FLOATS else _INTEGER if source in INTEGERS else _BOOL
    if dtype == source == "bfloat16":
        # ml_dtypes keeps the sign of a zero, where NumPy drops it.
        table["sign"] = lambda x: floats.copysign(floats.sign(x), x)
    if dtype == source == "int64":
        table["check"] = integers.check
    if dtype == "uint8" and source in INTEGERS:
        table["bitwise_count"] = lambda x: abs(x).intrinsic("ctpop").to("uint8")
    if op not in table:
        return None
    compute = table[op]
    return lambda *inputs: (round_to(compute(*(value for (value,) in inputs)), dtype),)


def _complex_rule(op: str, source: str, dtype: str) -> Rule | None:
    if dtype == source:
        return _COMPLEX.get(op)
    table = _COMPLEX_TESTS if dtype == "bool" else _COMPLEX_TO_REAL if dtype == PARTS[source] else {}
    return (lambda *inputs: (table[op](*inputs),)) if op in table else None


def _where(mask: Element, yes: Element, no: Element) -> Element:
    chosen = truth(mask)
    return tuple(select(chosen, *parts) for parts in zip(yes, no, strict=True))


def _compare_mixed(relation: Callable[..., Any], x: Value, y: Value) -> Value:
    """Compares an int64 with a uint64, in either order."""
    negative, answer = (x < 0, (-1, 0)) if x.is_signed else (y < 0, (0, -1))
    if_negative = relation(*(x.function.constant("int8", number, x.lanes) for number in answer))
    return select(negative, if_negative, relation(x.view("uint64"), y.view("uint64")))

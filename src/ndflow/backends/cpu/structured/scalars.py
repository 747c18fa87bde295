"""Operations on scalars. The elementary functions are the C library's, as those of Python's `math` are."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndflow.backends.cpu.structured.function import ITEMS, RUNTIME_MEMORY, Index, StructuredFunction
from ndflow.backends.cpu.structured.registry import register_lowering
from ndflow.compiler.llvm import elements, special
from ndflow.compiler.llvm.casts import itemsize
from ndflow.compiler.llvm.ir import Element, Value, select, type_name
from ndflow.ir.structured import Op, get_dtype, numpy_dtype
from ndflow.primitives.threaded import inner_loop

_LIBM = {name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot")}
_LIBM |= {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "lgamma")}
_LIBM |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_LIBM |= {"power": "pow", "float_power": "pow", "gamma": "tgamma"}
_INSTRUCTIONS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "floor_divide": "udiv",
    "remainder": "urem",
}


def call_inner_loop(
    f: StructuredFunction,
    ufunc: np.ufunc,
    dtypes: Sequence[str],
    addresses: Sequence[Value],
    sizes: Sequence[Index],
    steps: Sequence[Index],
    checks: bool = False,
) -> Value:
    """One of NumPy's own loops, with steps in bytes. One that `checks` returns whether it was invalid."""
    loop = inner_loop(ufunc, tuple(map(numpy_dtype, dtypes)))
    if loop is None:
        raise NotImplementedError(f"{ufunc.__name__} has no loop for {', '.join(dtypes)}")
    arrays = []
    for values in (addresses, sizes, steps):
        arrays.append(f.stack(8 * len(values)))
        for position, value in enumerate(values):
            f.set(f.offset_by(arrays[-1], "int64", position), f.integer(value), ITEMS)
    function, data = map(f.link_address, loop)
    if checks:
        return f.helper("call_loop", "int64", function, *arrays, data)
    return f.call_address(function, "", [*arrays, data])


def _find_element_op(name: str, dtypes: Sequence[str], dtype: str, ufunc: np.ufunc | None) -> str | None:
    """What the generated code for an operation is called, if there is any."""
    names = [name] if ufunc is None or ufunc is getattr(np, name, None) else [name, special.PREFIX + name]
    return next(
        (candidate for candidate in names if elements.supports(candidate, tuple(dtypes), dtype)), None
    )


def has_vector_code(name: str, dtypes: Sequence[str], dtype: str, ufunc: np.ufunc | None = None) -> bool:
    return _find_element_op(name, dtypes, dtype, ufunc) is not None


def _is_in_libm(name: str, dtypes: Sequence[str], ufunc: np.ufunc | None) -> bool:
    is_numpys = ufunc is None or ufunc is getattr(np, name, None)
    return name in _LIBM and is_numpys and dtypes[0] in ("float32", "float64")


def apply(
    f: StructuredFunction,
    name: str,
    inputs: Sequence[Element],
    dtypes: Sequence[str],
    dtype: str,
    ufunc: Any = None,
) -> Element:
    if _is_in_libm(name, dtypes, ufunc) and inputs[0][0].lanes == 1:
        symbol, kind = _LIBM[name] + "f" * (dtype == "float32"), type_name(dtype, 1)
        declaration = (
            f"declare {kind} @{symbol}({', '.join([kind] * len(inputs))}) nounwind willreturn memory(none)"
        )
        f.linkage.declarations[symbol] = declaration
        return (f.call(symbol, dtype, 1, [value for (value,) in inputs]),)
    if node := _find_element_op(name, dtypes, dtype, ufunc):
        return elements.apply(node, inputs, tuple(dtypes), dtype)
    buffers = [f.stack(itemsize(element_dtype)) for element_dtype in (*dtypes, dtype)]
    for buffer, origin, element in zip(buffers, dtypes, inputs, strict=False):
        f.write(buffer, origin, element)
    call_inner_loop(f, ufunc or getattr(np, name), (*dtypes, dtype), buffers, [1], [0] * len(buffers))
    return f.read(buffers[-1], dtype)


def wrap_index(f: StructuredFunction, index: Value, size: Value) -> Value:
    """A branch, since an index is seldom negative and a selection would delay every access."""
    return f.when(index.compare("uge", size), lambda: [index + size], [index], rare=True)[0]


@functools.cache
def _find_random_function(symbol: str) -> int:
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0


@register_lowering("draw")
def _lower_draw(f: StructuredFunction, op: Op) -> list[Element]:
    values = f.load_operands(op)
    state = f.emit("pointer", 1, f"inttoptr {values[0]} to ptr")
    symbol, dtype = op.params["symbol"], op.results[0].dtype
    if symbol == "random_standard_uniform":
        # The generator's own state, and its function for a double, are its first and fourth words.
        own, function = (f.get(f.offset_by(state, "int64", position), "pointer") for position in (0, 3))
        return [(f.call_address(function, dtype, [own], RUNTIME_MEMORY),)]
    if symbol == "legacy_normal":
        return [(f.helper(symbol, dtype, state, attributes=RUNTIME_MEMORY),)]
    arguments = [f"i1 zeroext {x.name}" if x.dtype == "bool" else x for x in values[1:]]
    return [
        (
            f.call_address(
                f.link_address(_find_random_function(symbol)), dtype, [state, *arguments], RUNTIME_MEMORY
            ),
        )
    ]


@register_lowering("select")
def _lower_select(f: StructuredFunction, op: Op) -> list[Element]:
    (condition,) = f.element(op.operands[0])
    yes, no = (f.element(operand, op.results[0].dtype) for operand in op.operands[1:])
    return [tuple(select(condition, *pair) for pair in zip(yes, no, strict=True))]


@register_lowering("stop_gradient")
def _lower_stop_gradient(f: StructuredFunction, op: Op) -> list[Element]:
    return [f.element(op.operands[0])]


@register_lowering("apply")
def _lower_apply(f: StructuredFunction, op: Op) -> list[Element]:
    inputs, dtypes = list(map(f.element, op.operands)), list(map(get_dtype, op.operands))
    return [apply(f, op.params["function"], inputs, dtypes, op.results[0].dtype, op.params.get("ufunc"))]


@register_lowering("overflows")
def _lower_overflows(f: StructuredFunction, op: Op) -> list[Element]:
    a, b = f.load_operands(op)
    intrinsic = f"llvm.s{_INSTRUCTIONS[op.params['function']]}.with.overflow.i64"
    f.linkage.declarations[intrinsic] = f"declare {{i64, i1}} @{intrinsic}(i64, i64)"
    pair = f.emit("int64", 1, f"call {{i64, i1}} @{intrinsic}({a}, {b})")
    return [(f.emit("bool", 1, f"extractvalue {{i64, i1}} {pair.name}, 1"),)]


@register_lowering("exact", "natural")
def _lower_integer_arithmetic(f: StructuredFunction, op: Op) -> list[Element]:
    a, b = f.load_operands(op)
    return [(a.binary(_INSTRUCTIONS[op.params["function"]] + " nsw" * (op.name == "exact"), b),)]


@register_lowering("outside")
def _lower_outside(f: StructuredFunction, op: Op) -> list[Element]:
    index, size = f.load_operands(op)
    return [(index.compare("uge", size),)]


register_lowering("wrap")(lambda f, op: [(wrap_index(f, *f.load_operands(op)),)])
register_lowering("truncate")(lambda f, op: [(f.load_operands(op)[0].to("int64"),)])
register_lowering("same")(lambda f, op: [(Value.equals(*f.load_operands(op)),)])

"""SciPy's special functions inside a kernel. A node's op names one as "scipy.gammaln".

Those that are logarithms at heart have vector code. Each other one calls SciPy's own C function for every
lane that is in use, by a symbol that is bound when the kernel is linked, so that its code can be cached.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import re
from collections.abc import Callable

from ndflow.compiler.llvm.exponentials import exp
from ndflow.compiler.llvm.floats import polynomial
from ndflow.compiler.llvm.ir import Value, fma, select
from ndflow.compiler.llvm.lanes import each_lane, patch
from ndflow.compiler.llvm.logarithms import log, log1p

PREFIX = "scipy."

_SYMBOL = "ndflow_scipy_"
#: From here on Stirling's series gives every digit with these terms, which are in odd powers of 1 / x.
_STIRLING_FROM = 10
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_TAYLOR_TERMS = 26

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _exported() -> dict[str, tuple[int, int]]:
    """The number of arguments and the address of each function of doubles in SciPy's interface for Cython."""
    found = {}
    for name, capsule in importlib.import_module("scipy.special.cython_special").__pyx_capi__.items():
        signature = _capsule_name(capsule)
        if match := re.fullmatch(rb"double \(((?:double, )+)int __pyx_skip_dispatch\)", signature):
            function = re.sub(r"^__pyx_fuse_\d+(_\d+)*", "", name)
            found[function] = (match[1].count(b","), _capsule_pointer(capsule, signature))
    return found


def symbols_in(object_code: bytes) -> dict[str, int]:
    """The address of each of SciPy's functions that this machine code calls."""
    names = {name.decode() for name in re.findall(_SYMBOL.encode() + rb"(\w+)", object_code)}
    return {_SYMBOL + name: _exported()[name][1] for name in names}


def _call(name: str, *scalars: Value) -> Value:
    function = scalars[0].function
    return function.call(_SYMBOL + name, "float64", 1, [*scalars, function.constant("int32", 0)])


def _by_scipy(name: str, *arguments: Value) -> Value:
    first = arguments[0]
    active = first.function.active
    if active is None or first.lanes == 1:
        return each_lane(functools.partial(_call, name), *arguments)

    def if_active(x: Value, is_active: Value, *others: Value) -> Value:
        return x.function.when(is_active, lambda: [_call(name, x, *others)], [x])[0]

    return each_lane(if_active, first, active, *arguments[1:])


@functools.cache
def _taylor_at_two() -> tuple[float, ...]:
    """The series of `gammaln(2 + t) / t`."""
    special = importlib.import_module("scipy.special")
    higher = [(-1) ** power * float(special.zetac(power)) / power for power in range(2, _TAYLOR_TERMS + 1)]
    return (float(special.psi(2)), *higher)


def _gammaln(x: Value) -> Value:
    """A small argument is carried to within a half of 2 by the recurrence, so one logarithm serves all."""
    whole = x.intrinsic("rint")
    factors = x.like(1)
    for step in range(1, _STIRLING_FROM - 1):
        factors = select(whole >= step + 2, factors * (x - step), factors)
    is_large, is_below = x >= _STIRLING_FROM, whole < 2
    factors = select(is_below, select(whole < 1, fma(x, x, x), x), factors)
    logarithm, offset, inverse = log(select(is_large, x, factors)), x - whole, 1 / x
    small = fma(offset, polynomial(offset, _taylor_at_two()), select(is_below, -logarithm, logarithm))
    correction = fma(inverse, polynomial(inverse * inverse, _STIRLING), math.log(math.tau) / 2)
    result = select(is_large, fma(x - 0.5, logarithm, -x) + correction, small)
    return patch(result, ~((x > 1e-300) & (x < 1e300)), functools.partial(_call, "gammaln"), x)


def _times(x: Value, logarithm: Value, y: Value) -> Value:
    return select(x.equals(0) & ~y.is_nan(), 0, x * logarithm)


_IN_VECTORS: dict[str, Callable[..., Value]] = {
    "gammaln": _gammaln,
    "xlogy": lambda x, y: _times(x, log(y), y),
    "xlog1py": lambda x, y: _times(x, log1p(y), y),
    "entr": lambda x: select(x < 0, -math.inf, _times(-x, log(x), x)),
    "log_expit": lambda x: x.at_most(0) - log1p(exp(-abs(x))),
}


def code_for(op: str, input_dtypes: tuple[str, ...], dtype: str) -> Callable[..., Value] | None:
    """What writes the function's code, if it has any for these dtypes. Like SciPy's, it works in float64."""
    name = op.removeprefix(PREFIX)
    if {*input_dtypes} != {dtype} or dtype not in ("float32", "float64"):
        return None
    if _exported().get(name, (0,))[0] != len(input_dtypes):
        return None
    compute = _IN_VECTORS.get(name) or functools.partial(_by_scipy, name)
    return lambda *inputs: compute(*[each.to("float64") for each in inputs]).to(dtype)

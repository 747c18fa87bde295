"""The pointwise primitives: the function of `jax.numpy` with the same name, unless NumPy's results differ."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from ndflow.backends.functional.protocol import NoLowering
from ndflow.core.dtypes import FLOAT32, DType, kind
from ndflow.core.primitive import registry
from ndflow.jax.failures import note_clamp, require
from ndflow.jax.table import lowerings
from ndflow.primitives.pointwise import rows

Formula = Callable[..., Any]


def _zero_safe_multiply(x: Any, y: Any) -> Any:
    if any(isinstance(each, np.number) and np.isfinite(each) and each != 0 for each in (x, y)):
        return jnp.multiply(x, y)
    return jnp.where((x == 0) | (y == 0), 0, jnp.multiply(x, y))


def _power(x: Any, y: Any) -> Any:
    if isinstance(y, np.generic) and y in (-1, 0, 1, 2, 3, 4):
        return lax.integer_pow(jnp.asarray(x), int(y.real))
    if x.dtype.kind == "c":
        return jnp.where((x == 0) & (y.real > 0), 0, jnp.power(x, y))
    return jnp.power(x, y)


def _whole_power(x: Any, y: Any) -> Any:
    if isinstance(y, np.integer) and y >= 0:
        return lax.integer_pow(jnp.asarray(x), int(y))
    require(y >= 0, ValueError, "integers cannot be raised to negative integer powers")

    def square(_: Any, state: Any) -> Any:
        result, base, rest = state
        return jnp.where(rest & 1, result * base, result), base * base, rest >> 1

    x, y = jnp.broadcast_arrays(x, y)
    return lax.fori_loop(0, 8 * y.dtype.itemsize, square, (jnp.ones_like(x), x, y))[0]


def _dividing(operation: Formula) -> Formula:
    """NumPy gives 0 for a zero divisor."""
    return lambda x, y: jnp.where(y == 0, 0, operation(x, jnp.where(y == 0, 1, y)))


def _remainder(x: Any, y: Any) -> Any:
    rest = jnp.remainder(x, y)
    return jnp.where(rest == 0, jnp.copysign(rest, y), rest)


def _floor_divide(x: Any, y: Any) -> Any:
    quotient, exact = jnp.floor_divide(x, y), jnp.divide(x, y)
    return jnp.where(y == 0, exact, jnp.where(quotient == 0, jnp.copysign(quotient, exact), quotient))


def _gcd(x: Any, y: Any) -> Any:
    # The least integer has no magnitude of its own dtype.
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return jnp.gcd(*[jnp.abs(each).astype(unsigned) for each in (x, y)])


def _lcm(x: Any, y: Any) -> Any:
    divisor = _gcd(x, y)
    first, second = (jnp.abs(each).astype(divisor.dtype) for each in (x, y))
    return first // jnp.maximum(divisor, 1) * second


def _same(x: Any) -> Any:
    return x


_REAL: dict[str, Formula] = {
    "zero_safe_multiply": _zero_safe_multiply,
    "power": _power,
    "float_power": _power,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "heaviside": lambda x, at_zero: jnp.where(jnp.isnan(x), x, jnp.heaviside(x, at_zero)),
    "spacing": lambda x: jnp.nextafter(x, jnp.where(x < 0, -math.inf, math.inf).astype(x.dtype)) - x,
}
_WHOLE: dict[str, Formula] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "conjugate"), _same),
    **{name: _dividing(getattr(jnp, name)) for name in ("floor_divide", "remainder", "fmod")},
    "power": _whole_power,
    "reciprocal": lambda x: jnp.where(jnp.abs(x) == 1, x, 0),
    "gcd": _gcd,
    "lcm": _lcm,
}
_BY_KIND = {"f": _REAL, "c": {name: _REAL[name] for name in ("zero_safe_multiply", "power", "float_power")}}


def converted(x: Any, dtype: DType) -> Any:
    x = jnp.asarray(x)
    if x.dtype == dtype:
        return x
    if dtype.kind == "b":
        return x != 0
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real
    if kind(x.dtype) == "f" and dtype.kind in "iu" and dtype.itemsize < 8:
        # As in NumPy, a float beyond a narrow integer's range wraps around.
        x = x.astype(np.int64)
    return x.astype(dtype)


def _compare_signed_with_unsigned(formula: Formula, x: Any, y: Any) -> Any:
    is_negative = (y if x.dtype.kind == "u" else x) < 0
    answer = formula(1, 0) if x.dtype.kind == "u" else formula(0, 1)
    return jnp.where(is_negative, answer, formula(x.astype(np.uint64), y.astype(np.uint64)))


def apply(name: str, *values: Any) -> Any:
    """The ufunc of this name, on values in the dtypes of one of its loops."""
    row: Any = registry[name]
    first, dtype = values[0].dtype, row.result_dtype(*[x.dtype for x in values])
    formula = _BY_KIND.get(kind(first), _WHOLE).get(name) or getattr(jnp, name)
    if first.kind in "iu" and first != values[-1].dtype:
        formula = functools.partial(_compare_signed_with_unsigned, formula)
    if kind(first) == "f" and first.itemsize < 4 and name not in ("nextafter", "spacing"):
        values = tuple([x.astype(FLOAT32) if x.dtype == first else x for x in values])
    result = converted(formula(*values), dtype)
    if name in ("maximum", "minimum") and dtype.kind == "i":
        note_clamp(max if name == "maximum" else min, values, result)
    return result


def _special(formula: Formula, *values: Any) -> Any:
    if any(x.dtype.char not in "fd" for x in values):
        raise NoLowering
    return formula(*values)


for _row in list(rows.values()):
    if _row.name in _REAL or hasattr(jnp, _row.name):
        lowerings[_row.name] = functools.partial(apply, _row.name)

#: Those of `scipy.special` for which JAX has the same values, at the edges too.
SPECIAL: dict[str, Formula] = {
    **{name: getattr(jax.scipy.special, name) for name in ("erf", "erfc", "erfcx", "erfinv", "dawsn")},
    **{name: getattr(jax.scipy.special, name) for name in ("ndtr", "ndtri", "log_ndtr", "expit", "logit")},
    **{name: getattr(jax.scipy.special, name) for name in ("gamma", "gammaln", "gammasgn", "entr")},
    **{name: getattr(jax.scipy.special, name) for name in ("xlogy", "xlog1py", "boxcox", "boxcox1p")},
    **{name: getattr(jax.scipy.special, name) for name in ("i0", "i0e", "i1", "i1e")},
    **{name: getattr(jnp, name) for name in ("exp2", "expm1", "log1p", "cbrt")},
    "psi": lambda x: jnp.where(x == 0, -1 / x, jax.scipy.special.digamma(x)),
    "log_expit": jax.nn.log_sigmoid,
}
for _name, _formula in SPECIAL.items():
    lowerings[f"ufunc {_name}"] = functools.partial(_special, _formula)

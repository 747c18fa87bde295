"""Unknown sizes, and the Python numbers computed from them.

A size is a polynomial in atoms, so `2 * n // 2` is `n` again and a reshape can be checked while the
graph is built. Its tensor is made anew at each use, because a use may lie in another branch or loop body.

A comparison that algebra cannot settle gives the user a symbolic boolean. ndflow's own code asks in
order to validate or to take a shortcut, and gets the answer for a size that is neither 0 nor 1.
"""

from __future__ import annotations

import itertools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from ndflow.backends.functional.functionalize import is_inferring_shapes
from ndflow.core.array import Array
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.sizes import UnknownSize
from ndflow.numpy.ufuncs import ufunc_for
from ndflow.primitives.conversion import WeakScalar, as_array

#: What an unknown size counts as in the layout of an array. It has many divisors, for reshapes.
NOMINAL = 60

_OWN_CODE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_serials = itertools.count()


class Atom:
    """An integer that is no sum or product of others. Equal keys mean equal values."""

    def __init__(self, key: str, nominal: int, tensor: Callable[[], Any], signed: bool = False) -> None:
        self.key, self.nominal, self.tensor, self.signed = key, nominal, tensor, signed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


Terms = dict[tuple[Atom, ...], int]


def _terms(value: Any) -> Terms:
    return value.terms if isinstance(value, Size) else {(): int(value)} if value else {}


def _size(terms: Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)


def _is_integer(value: Any) -> bool:
    return isinstance(value, (Size, int, np.integer))


def nominal(size: Any) -> Any:
    return size.nominal if isinstance(size, Size) else size


def lowered(size: Any) -> Any:
    """An int as it is, or an unknown size as an int64 tensor."""
    return size.tensor() if isinstance(size, Size) else size


def never_negative(size: Any) -> bool:
    return all(
        factor > 0 and not any(atom.signed for atom in atoms) for atoms, factor in _terms(size).items()
    )


def unknown(tensor: Callable[[], Any], signed: bool = False) -> Size:
    """A size that is unrelated to all others."""
    return Size({(Atom(f"n{next(_serials)}", NOMINAL, tensor, signed),): 1})


def derived(name: str, sizes: Iterable[Any], value: int, lower: Any, signed: bool = False) -> Size:
    """A function of sizes, with this nominal value, that `lower` computes from int64 tensors."""
    sizes = tuple(sizes)

    def tensor() -> Any:
        return lower(*[tf.convert_to_tensor(lowered(size), tf.int64) for size in sizes])

    return Size({(Atom(f"{name}({', '.join(map(str, sizes))})", value, tensor, signed),): 1})


def _add(first: Any, second: Any) -> Any:
    terms = dict(_terms(first))
    for atoms, factor in _terms(second).items():
        terms[atoms] = terms.get(atoms, 0) + factor
    return _size(terms)


def _multiply(first: Any, second: Any) -> Any:
    terms: Terms = {}
    for (left, a), (right, b) in itertools.product(_terms(first).items(), _terms(second).items()):
        atoms = tuple(sorted(left + right, key=lambda atom: atom.key))
        terms[atoms] = terms.get(atoms, 0) + a * b
    return _size(terms)


def _exact_quotient(first: Any, second: Any) -> Any:
    """None unless algebra shows that there is no remainder."""
    if not _terms(second):
        raise ZeroDivisionError("integer division or modulo by zero")
    divisor, scale = max(_terms(second).items(), key=lambda term: len(term[0]))
    terms: Terms = {}
    for atoms, factor in _terms(first).items():
        rest = list(atoms)
        if all(atom in rest and not rest.remove(atom) for atom in divisor):  # type: ignore[func-returns-value]
            terms[tuple(rest)] = factor // scale
    quotient = _size(terms)
    return quotient if _terms(_multiply(quotient, second)) == _terms(first) else None


def _floor_divide(first: Any, second: Any) -> Any:
    quotient = _exact_quotient(first, second)
    if quotient is not None:
        return quotient
    signed = not (never_negative(first) and never_negative(second))
    value = nominal(first) // (nominal(second) or 1)
    return derived("div", (first, second), value, tf.math.floordiv, signed)


def _asked_by_ndflow() -> bool:
    frame = sys._getframe(1)
    while frame.f_code.co_filename == __file__ and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(_OWN_CODE)


def _arithmetic(operation: Any, on_sizes: Any = None, reflected: bool = False) -> Any:
    def apply(self: Number, other: Any) -> Any:
        pair = (other, self) if reflected else (self, other)
        if on_sizes is not None and all(map(_is_integer, pair)):
            return on_sizes(*pair)
        if not isinstance(other, (Number, int, float)) or isinstance(other, np.generic):
            return NotImplemented
        return Number(lambda: operation(*[tf.convert_to_tensor(each, tf.float64) for each in pair]))

    return apply


def _both_ways(operation: Any, on_sizes: Any = None) -> tuple[Any, Any]:
    return _arithmetic(operation, on_sizes), _arithmetic(operation, on_sizes, reflected=True)


def _comparison(operation: Any) -> Any:
    def compare(self: Number, other: Any) -> Any:
        if isinstance(self, Size) and _is_integer(other):
            answer = self.settle(operation, other)
            if answer is not None:
                return answer
        elif not isinstance(other, (Number, int, float)):
            return NotImplemented
        return operation(as_array(self), other)

    return compare


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Size) or exponent < 0:
        return (base * 1.0) ** exponent
    return math.prod([base] * exponent)


class Number(WeakScalar):
    """A Python float that depends on an unknown size, such as `1 / x.shape[0]`."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Callable[[], Any]) -> None:
        self._tensor = tensor

    def tensor(self) -> Any:
        return self._tensor()

    @property
    def array(self) -> Array:  # type: ignore[override]
        return as_array(self.tensor())

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.tensor() if dtype is None else tf.cast(self.tensor(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        ours = ufunc_for(ufunc)
        return (ours if method == "__call__" else getattr(ours, method))(*inputs, **options)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NoValueError(
            f"Python needs a size that is unknown until the graph runs (at {user_site()}). "
            "Keep to arithmetic on x.shape[axis] (not len(x), range or int), use axis arguments, "
            "or fix the size in the input signature or with batch_size."
        )

    __index__ = __int__ = __float__ = __bool__ = __array__ = __round__ = _refuse
    __add__, __radd__ = _both_ways(tf.add, _add)
    __sub__, __rsub__ = _both_ways(tf.subtract, lambda a, b: _add(a, _multiply(b, -1)))
    __mul__, __rmul__ = _both_ways(tf.multiply, _multiply)
    __floordiv__, __rfloordiv__ = _both_ways(tf.math.floordiv, _floor_divide)
    __mod__, __rmod__ = _both_ways(tf.math.floormod, lambda a, b: a - _floor_divide(a, b) * b)
    __truediv__, __rtruediv__ = _both_ways(tf.divide)
    __pow__, __rpow__ = _both_ways(tf.pow, _power)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return self * -1

    def __hash__(self) -> int:
        return id(self)


class Size(Number, UnknownSize):
    """An entry of `.shape` that is known only when the graph runs."""

    __slots__ = ("terms",)
    python_type = int

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def tensor(self) -> Any:
        parts = []
        for atoms, factor in self.terms.items():
            factors = [atom.tensor() for atom in atoms] + [factor] * (factor != 1 or not atoms)
            parts.append(math.prod(factors[1:], start=factors[0]))
        return sum(parts[1:], parts[0])

    @property
    def nominal(self) -> int:
        return sum(factor * math.prod(atom.nominal for atom in atoms) for atoms, factor in self.terms.items())

    def _as_size(self) -> Size:
        return self

    def is_same(self, other: Any) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def broadcast_with(self, other: Any) -> Any:
        if not isinstance(other, Size):
            return self if other == 1 else other
        if self.is_same(other):
            return self
        pair = sorted((self, other), key=str)
        value = max(map(nominal, pair))
        return derived("broadcast", pair, value, lambda a, b: tf.where(tf.equal(a, 1), b, a))

    def at_least(self, bound: Any) -> Any:
        if never_negative(self - bound) or never_negative(bound - self):
            return self if never_negative(self - bound) else bound
        signed = not (never_negative(self) or never_negative(bound))
        return derived("max", (self, bound), max(nominal(self), nominal(bound)), tf.maximum, signed)

    def settle(self, comparison: Any, other: Any) -> bool | None:
        """The outcome of a comparison with an integer, or None if it has to wait for the run."""
        gap = self - other
        if not isinstance(gap, Size):
            return comparison(gap, 0)
        for sign in (1, -1):
            least = _terms(sign * gap).get((), 0)
            if never_negative(sign * gap) and comparison(sign * least, 0) == comparison(sign, 0):
                return comparison(sign, 0)
        if not _asked_by_ndflow():
            return None
        if not isinstance(other, Size) and other <= 1:
            return comparison(max(nominal(self), 2), other)
        if comparison not in (operator.eq, operator.ne):
            return None
        equal = is_inferring_shapes.get() or (isinstance(other, Size) and nominal(gap) == 0)
        if equal and not is_inferring_shapes.get():
            message = f"two sizes must be equal (at {user_site()})"
            tf.debugging.assert_equal(self.tensor(), other.tensor(), message)
        return equal == (comparison is operator.eq)

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self != 0)

    def __abs__(self) -> Any:
        return self.at_least(-self)

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        terms = [
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.key for atom in atoms])
            for atoms, factor in self.terms.items()
        ]
        return " + ".join(sorted(terms, reverse=True))

"""Under either front end, an operator calls the special methods that Python calls, in Python's order."""

import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndflow as nf


class Base:
    def __add__(self, other):
        return 1.0

    def __radd__(self, other):
        return 2.0

    def __lt__(self, other):
        return 3.0

    def __gt__(self, other):
        return 4.0

    def __rmul__(self, other):
        return 5.0

    def __rmod__(self, other):
        return "reflected"


class Inheriting(Base):
    pass


class Overriding(Base):
    def __radd__(self, other):
        return 6.0


class Declining(Base):
    def __iadd__(self, other):
        return NotImplemented

    def __radd__(self, other):
        return NotImplemented


class Deferred(Base):
    __array_ufunc__ = None


class AlwaysEqual:
    def __eq__(self, other):
        return True


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other[0], self.y + other[1])

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return Vector(-self.x, -self.y)

    def __lt__(self, other):
        return self.y < other[1]

    def __eq__(self, other):
        return True

    def __contains__(self, value):
        return self.x <= value <= self.y

    def __bool__(self):
        return bool(self.y > 100.0)


class Pair(NamedTuple):
    first: float
    second: float


CASES = {
    "subclass overrides the reflected method": lambda x: Base() + Overriding(),
    "subclass inherits the reflected method": lambda x: Base() + Inheriting(),
    "subclass compares first": lambda x: Base() < Inheriting(),
    "reflected method declines": lambda x: Base() + Declining(),
    "in-place method declines": lambda x: operator.iadd(Declining(), 1.0),
    "reflected method before concatenation": lambda x: (1.0, 2.0) + Base(),  # noqa: RUF005
    "reflected method before extension": lambda x: operator.iadd([1.0], Base()),
    "reflected method before a named tuple's": lambda x: Pair(1.0, 2.0) + Base(),
    "inequality negates equality": lambda x: AlwaysEqual() != AlwaysEqual(),
    "array defers": lambda x: x * Deferred(),
    "named tuple adds": lambda x: (Vector(x[0], 2.0) + Vector(x[1], 3.0))[-1],
    "constant named tuple adds": lambda x: len(Vector(1.0, 2.0) + Vector(2.0, 3.0)),
    "named tuple scales": lambda x: (2 * Vector(x[0], 2.0))[-1],
    "named tuple repeats": lambda x: len(Vector(x[0], 2.0) * 2),
    "named tuple negates": lambda x: (-Vector(x[0], 2.0))[0],
    "named tuple compares": lambda x: Vector(x[0], 5.0) < Vector(x[1], 3.0),
    "named tuple compares first": lambda x: (x[1], 5.0) > Vector(x[2], 3.0),
    "named tuple inherits inequality": lambda x: Vector(x[0], 5.0) != Vector(x[1], 3.0),
    "named tuple contains": lambda x: x[1] in Vector(x[0], 5.0),
    "named tuple is false": lambda x: bool(Vector(x[0], 5.0)),
    "plain named tuple concatenates": lambda x: len(Pair(x[0], 2.0) + Pair(x[1], 3.0)),
    "product": lambda x: math.prod([x[0], 2.5, x[2]], start=2),
    "keyword of combinations": lambda x: sum(a * b for a, b in itertools.combinations(range(4), r=2)),
}


@pytest.mark.parametrize("name", CASES)
def test_result_is_pythons(name, compile_function):
    def scale(x):
        return x * case(x)

    case = CASES[name]
    compiled = compile_function(scale)
    for x in (np.arange(1.0, 4.0), np.arange(2.0, 5.0)):
        assert_array_equal(compiled(x), scale(x))


def scale_by_elements(x):
    while x[0] == 123.0:
        x[0] += 1
    return x * Base()


def format_object(x):
    while x[0] == 123.0:
        x[0] += 1
    return x * len("%.0s" % Base())  # noqa: UP031


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("function", [scale_by_elements, format_object])
def test_built_in_method_precedes_a_reflected_one(function, has_source, request):
    if not has_source:
        request.getfixturevalue("without_source")
    x = np.arange(1.0, 4.0)
    assert repr(nf.jit(function)(x)) == repr(function(x))

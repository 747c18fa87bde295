"""Under either front end, a call with other values gives what Python gives."""

import collections
import enum

import numpy as np
import pytest
from numpy.testing import assert_array_equal

SCALE = 2.0
Pair = collections.namedtuple("Pair", "first second")


class Mode(enum.Enum):
    SLOW, FAST = 1, 2


class Model:
    def __init__(self, weight):
        self.weight = weight

    def apply(self, x):
        return x * self.weight


def make_scaler(factor):
    return lambda x: x * factor


CASES = {
    "None and bool": (lambda x, flag: x * (1.0 if flag is None else 2.0 + flag), [None, True, False]),
    "enum": (lambda x, mode: x * (1.0 if mode is Mode.SLOW else 2.0), [Mode.SLOW, Mode.FAST]),
    "equal ranges": (lambda x, steps: x * steps.stop, [range(0, 10, 3), range(0, 11, 3)]),
    "signed zero": (lambda x, z: x * np.sqrt(z).imag, [complex(-4, 0.0), complex(-4, -0.0)]),
    "NumPy scalar": (lambda x, factor: x * factor, [np.float32(2), np.float32(3), np.int8(4)]),
    "tuple": (lambda x, items: x * items[-1], [(1.0, 2.0), (1.0, 3.0), (4.0,), Pair(5.0, 6.0)]),
    "library function": (lambda x, function: function(x), [np.negative, np.cumsum, abs]),
    "closure": (lambda x, function: function(x), [make_scaler(2.0), make_scaler(3.0), lambda x: -x]),
    "bound method": (lambda x, method: method(x), [Model(2.0).apply, Model(3.0).apply]),
    "globals as an argument": (lambda x, names: x * names["SCALE"] + SCALE, [globals(), {"SCALE": 5.0}]),
}


@pytest.mark.parametrize("name", CASES)
def test_other_argument_gives_pythons_result(name, compile_function):
    function, arguments = CASES[name]
    compiled, x = compile_function(function), np.arange(1.0, 4.0)
    for argument in arguments * 2:
        assert_array_equal(compiled(x, argument), function(x, argument))


@pytest.mark.parametrize("is_aliased_first", [True, False])
def test_store_is_seen_only_through_an_alias(is_aliased_first, compile_function):
    def update(x, first, second):
        first.weight = first.weight + 1.0
        return x * second.weight

    compiled, x = compile_function(update), np.ones(2)
    for is_aliased in [is_aliased_first, not is_aliased_first] * 2:
        model = Model(1.0)
        assert_array_equal(
            compiled(x, model, model if is_aliased else Model(5.0)), x * (2 if is_aliased else 5)
        )

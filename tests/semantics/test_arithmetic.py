"""Sums of Python floats, and arithmetic between real and complex numbers, are exactly Python's."""

import itertools
import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf

TERMS = [[1e16, 1.0, -1e16], [0.1, 0.2, 0.3], [1e308, 1e308, -1.0], [math.inf, 1.0, 2.0], [-0.0, -0.0, -0.0]]
SUMS = {
    "list": lambda x: sum(x.tolist()),
    "generator": lambda x: sum(float(value) for value in x),
    "start": lambda x: sum(x.tolist(), -0.0),
    "with ints": lambda x: sum([float(x[0]), 1, float(x[2]), True]),
    "NumPy scalars": lambda x: sum(value for value in x),
    "mixed": lambda x: sum([float(x[0]), float(x[1]), x[2], 1.0]),
    "sumprod": lambda x: math.sumprod(x.tolist(), [1.0, 0.1, 1.0]),
    "sumprod of arrays": lambda x: math.sumprod(x, x[::-1]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SUMS)
def test_sum_has_pythons_bits(name, compile_function):
    compiled = compile_function(SUMS[name])
    for terms in TERMS * 2:
        assert repr(compiled(np.array(terms))) == repr(SUMS[name](np.array(terms)))


def test_fsum_is_exact(compile_function):
    compiled = compile_function(lambda x: math.fsum(x))
    assert [compiled(np.array([1e100, term, -1e100])) for term in (1.0, 2.0, 3.0)] == [1.0, 2.0, 3.0]


@pytest.mark.parametrize("function", [*SUMS.values(), math.fsum], ids=[*SUMS, "fsum"])
def test_sum_differentiates_and_batches(function):
    x = np.array([0.7, 1.3, 2.1])
    expected = [(function(x + 1e-6 * e) - function(x - 1e-6 * e)) / 2e-6 for e in np.eye(3)]
    gradient = nf.grad(lambda x: function(x))
    assert_allclose([gradient(x), nf.jit(gradient, strict=True)(x)], [expected] * 2, atol=1e-6)
    assert_allclose(nf.vmap(lambda x: function(x))(np.array([x, 2 * x])), [function(x), function(2 * x)])


@pytest.mark.parametrize("is_real_first", [True, False])
@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_real_operand_is_not_converted_to_complex(function, is_real_first):
    def combine(x):
        real, number = float(x[0]), complex(x[1], x[2])
        while x[0] == 123.0:
            x[0] += 1
        return function(real, number) if is_real_first else function(number, real)

    compiled = nf.jit(combine, strict=True)
    for values in itertools.product([2.0, -math.inf], [0.5, math.inf], [0.0, -0.0, math.inf]):
        actual, expected = compiled(np.array(values)), combine(np.array(values))
        is_exact = function is not operator.truediv or not is_real_first
        assert repr(actual) == repr(expected) if is_exact else repr(actual + 0j) == repr(expected + 0j)


def test_traced_float_times_complex_keeps_an_infinite_part_apart(without_source):
    compiled = nf.jit(lambda x: (float(x[0]) * complex(math.inf, 1.0)).imag, strict=True)
    assert [compiled(np.array([value])) for value in (2.0, 3.0)] == [2.0, 3.0]

"""Each function in the table gives Python's result or exception in both front ends, and differentiates."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ndflow as nf
from ndflow.semantics.math_functions import MATH_FUNCTIONS
from tests.frontend.ast.comparing import assert_alike, outcome

VALUES = (0.0, -0.0, 0.3, 1.0, -1.0, -2.5, 7.0, 1e-310, 1e300, math.inf, -math.inf, math.nan)
SIGNATURES = [
    pytest.param(function, count, id=f"{function.__name__}-{count}")
    for function, definition in MATH_FUNCTIONS.items()
    for count in (1, 2, 3)
    if count in definition.argument_counts
]


def call_in_loop(function, count):
    def apply_function(rows):
        result, index = None, 0
        while rows[index, 0] != 123.0:  # a loop on data, which selects the AST front end
            result = function(*[rows[index, column] for column in range(count)])
            index += 1
        return result

    compiled = nf.jit(apply_function, strict=True)
    return lambda *values: compiled(np.array([values, [123.0] * count]))


def call_in_batch(function, count):
    """`vmap` has no data at hand, so the definition alone finds the errors."""
    batched = nf.vmap(lambda row: function(*row))
    return lambda *values: batched(np.array([values, values]))[0].item()


@pytest.mark.parametrize("make_caller", [call_in_loop, call_in_batch])
@pytest.mark.parametrize(("function", "count"), SIGNATURES)
def test_special_values_give_pythons_result_or_exception(function, count, make_caller):
    caller = make_caller(function, count)
    for values in itertools.islice(itertools.product(VALUES, repeat=count), 0, None, 7 if count == 3 else 1):
        actual, expected = (outcome(each, values, 0)[0] for each in (caller, function))
        assert type(actual) is type(expected), f"{values}: {actual!r}, expected {expected!r}"
        assert_alike(actual, expected)


@pytest.mark.parametrize(("function", "count"), SIGNATURES)
def test_gradient_matches_finite_differences(function, count):
    def compute_loss(x):
        return function(*[x[index] for index in range(count)]) * x[0]

    x = np.array([1.4 if function is math.acosh else 0.7, 0.3, 0.9])
    expected = [(compute_loss(x + 1e-6 * e) - compute_loss(x - 1e-6 * e)) / 2e-6 for e in np.eye(3)]
    compiled = nf.jit(nf.grad(compute_loss), strict=True)
    assert_allclose([nf.grad(compute_loss)(x), compiled(x), compiled(x)], [expected] * 3, atol=1e-6)


def evaluate_polynomial(coefficients, x):
    total = 0.0
    for coefficient in coefficients:
        if coefficient != 0:
            total = math.fma(total, x, coefficient)
    return total


def test_fma_rounds_once():
    coefficients, x = np.array([1 + 2.0**-30, -(1 + 2.0**-29)]), 1 + 2.0**-30
    in_loop, traced = nf.jit(evaluate_polynomial, strict=True), nf.jit(lambda c, x: math.fma(c[0], x, c[1]))
    for _ in range(2):
        assert in_loop(coefficients, x) == traced(coefficients, x) == 2.0**-60


def test_fma_in_a_loop_differentiates_in_both_modes():
    coefficients = np.array([2.0, 3.0, 4.0])
    assert nf.jit(nf.grad(evaluate_polynomial, 1), strict=True)(coefficients, 5.0) == 23.0
    forward = nf.jit(lambda x: nf.jvp(lambda x: evaluate_polynomial(coefficients, x), (x,), (1.0,))[1])
    assert forward(5.0) == 23.0

"""The pair that `cho_factor` returns: a factor with zeros in its other triangle, and `lower` as an array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import ndflow as nf

pytestmark = pytest.mark.parametrize("lower", [False, True])
MATRIX = np.array([[4.0, 1.0], [2.0, 5.0]])


def test_the_pair_has_scipys_values_and_types(lower):
    compiled = nf.jit(lambda a: linalg.cho_factor(a, lower), strict=True)
    for _ in range(2):
        for found, expected in zip(compiled(MATRIX), linalg.cho_factor(MATRIX, lower), strict=True):
            assert type(found) is type(expected)
            assert_allclose(found, expected, strict=True)


def test_a_loop_on_data_compiles_with_its_gradient(lower):
    def sum_solutions(x, rows):
        total = 0.0
        for row in rows:
            if row @ x > 0:
                factor, is_lower = linalg.cho_factor(np.outer(x, x) + MATRIX, lower)
                total += linalg.cho_solve((factor, is_lower), row).sum()
                total += linalg.solve_triangular(factor, row, lower=is_lower).sum()
        return total

    rng = np.random.default_rng(0)
    rows, compiled = rng.normal(size=(50, 2)), nf.jit(nf.value_and_grad(sum_solutions), strict=True)
    for x in rng.normal(size=(3, 2)):
        value, gradient = compiled(x, rows)
        assert_allclose(value, sum_solutions(x, rows))
        assert_allclose(gradient, nf.grad(sum_solutions)(x, rows))
    assert compiled.experimental_get_tracing_count() == 1


def test_a_batch_of_pairs_is_solved(lower):
    matrices, b = np.stack([MATRIX, 2 * MATRIX]), np.array([1.0, 2.0])
    pairs = nf.vmap(lambda a: linalg.cho_factor(a, lower))(matrices)
    expected = [linalg.cho_solve(linalg.cho_factor(a, lower), b) for a in matrices]
    assert_allclose(nf.vmap(lambda pair: linalg.cho_solve(pair, b))(pairs), expected)

"""The inlined functions against a wider format, over every exponent and densely where they bend."""

import math

import numpy as np
import pytest

from tests.compiler.llvm.launching import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = 12_000
UNARY = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sinh", "cosh", "tanh"]
UNARY += ["sin", "cos", "tan", "arctan", "erf", "expit"]
BINARY = ["power", "arctan2", "hypot"]
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-40, 5e-324]


def reference(name, *inputs):
    if name == "erf":
        return np.array(list(map(math.erf, inputs[0].tolist())))
    wide = [x.astype(np.float64 if x.dtype == np.float32 else np.longdouble) for x in inputs]
    if name == "expit":
        # As in SciPy, the result is 0 once exp(-x) overflows.
        return np.where(np.isinf(np.exp(-inputs[0])), 0, 1 / (1 + np.exp(-wide[0])))
    return getattr(np, name)(*wide)


def worst_error(actual, exact):
    """In ULP. Infinities, NaNs and the signs of zeros must agree."""
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[rounded == 0]), np.signbit(rounded[rounded == 0]))
    return float(np.max(abs(actual[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))))


def any_bits(rng, dtype, count):
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return values[~np.isnan(values)]


def sample(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    pieces = [SPECIAL, any_bits(rng, dtype, count), np.finfo(dtype).tiny * rng.uniform(0, 2, count // 10)]
    pieces += [rng.uniform(-limit, limit, count) for limit in (1, 2, 7, 160, 1100)]
    pieces += [
        rng.normal(size=count) * 2.0 ** rng.integers(-30, 26, count),
        1 + rng.normal(size=count) / 1000,
    ]
    pieces += [np.pi / 2 * np.round(2 ** rng.uniform(0, 24, count))]
    return np.concatenate([np.asarray(piece).astype(dtype) for piece in pieces])


def pairs(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    x = sample(dtype, count, seed)
    # Exponents that spread the power over the whole range, where the logarithm's error counts most.
    spread = rng.uniform(-1.06, 1.01, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
    left, right = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    return (
        np.concatenate([left, x, abs(x), x]).astype(dtype),
        np.concatenate([right, rng.permutation(x), spread, np.round(spread)]).astype(dtype),
    )


def errors(names, inputs, target):
    dtype = inputs[0].dtype.name
    if dtype == "float64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("needs a float wider than float64")
    results = evaluate([(name, tuple(range(len(inputs))), dtype) for name in names], inputs, target)
    return {name: worst_error(y, reference(name, *inputs)) for name, y in zip(names, results, strict=True)}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_one_argument_are_within_4_ulp(dtype, target):
    found = errors(UNARY, [sample(dtype, COUNT)], target)
    assert all(error <= 4 for error in found.values()), found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_arguments_are_within_4_ulp(dtype, target):
    found = errors(BINARY, pairs(dtype, COUNT // 4), target)
    assert all(error <= 4 for error in found.values()), found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_that_are_whole_numbers_are_exact(dtype, target):
    digits = np.finfo(dtype).nmant
    cases = [(b, e) for b in range(-300, 300) for e in range(digits) if abs(b) ** e < 2**digits]
    base, exponent = np.array(cases, dtype).T.copy()
    (power,) = evaluate([("power", (0, 1), dtype)], [base, exponent], target)
    assert power.tolist() == [b**e for b, e in cases]

    whole = np.arange(11 if dtype == "float32" else 23).astype(dtype)
    inputs = [
        whole,
        np.array([2**n for n in whole.tolist()], dtype),
        np.array([10**n for n in whole.tolist()], dtype),
    ]
    exp2, log2, log10 = evaluate(
        [("exp2", (0,), dtype), ("log2", (1,), dtype), ("log10", (2,), dtype)], inputs, target
    )
    np.testing.assert_array_equal([exp2, log2, log10], [inputs[1], whole, whole])

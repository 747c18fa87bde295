"""Under `nf.jit` a result has exactly NumPy's type, and promotes as that type does."""

import numpy as np
import pytest

import ndflow as nf
from conformance.numpy_calls_replay import compare_values, define_function
from ndflow._jit.policy import FrontEnd, force_front_end
from ndflow.numpy.random._distributions import _CONTINUOUS, _DISCRETE

pytestmark = pytest.mark.filterwarnings("ignore::ndflow.CompileWarning", "ignore::DeprecationWarning")

_ARGUMENTS = {
    **dict.fromkeys(("geometric", "logseries"), "0.5"),
    **dict.fromkeys(("binomial", "negative_binomial"), "5, 0.5"),
    **dict.fromkeys(("integers", "randint", "random_integers"), "1, 9"),
    "triangular": "1, 2, 4",
    "hypergeometric": "5, 6, 3",
}
DRAWS = [
    f"{owner}.{name}({_ARGUMENTS.get(name, ', '.join('234'[: len(parameters.split())]))})"
    for name, parameters in (_CONTINUOUS | _DISCRETE).items()
    for owner, cls in (("rng", np.random.Generator), ("legacy", np.random.RandomState))
    if hasattr(cls, name)
] + [
    *("np.random.rand()", "np.random.randn()", "np.random.randint(5)", "np.random.normal(x[0], 2)"),
    *("rng.random(dtype=np.float32)", "rng.random(())", "rng.uniform(x[0], 9)", "rng.poisson(x[0] ** 2)"),
    *("rng.integers(5, dtype=int)", "rng.integers(2, dtype=bool)", "rng.integers(5, dtype=np.int8)"),
    *("legacy.randint(2, dtype=bool)", "legacy.randint(5, dtype=np.int64)", "legacy.randint(5, size=())"),
    *("rng.choice(5)", "legacy.choice(5)", "rng.choice(x)", "legacy.choice(x)", "rng.choice([1, 2])"),
    *("rng.choice(3, p=[0.5, 0.25, 0.25])", "legacy.choice(3, p=[0.5, 0.25, 0.25])"),
    *("rng.choice(5, replace=False)", "legacy.choice(5, replace=False)", "rng.choice(5, size=())"),
]
PREDICATES = [
    *("np.allclose(x[0], 0, atol=0.5)", "np.array_equal(x > 0, x > -0.5)", "np.array_equiv(x[:1] > 0, True)"),
    *("np.array_equal(x, x[1:])", "np.isscalar(x[0])", "np.isscalar(x[0, ...])", "np.iscomplexobj(x)"),
    *("np.shares_memory(x, x[1:])", "np.may_share_memory(x, x + 1)", "np.isclose(x[0], 0)", "np.any(x > 1)"),
    *("np.count_nonzero(x > 0)", "np.size(x)", "np.ndim(x)", "np.linalg.matrix_rank(x)", "0.5 in x"),
    *("np.searchsorted(x, 0.1)", "np.argmax(x)", "np.where(x[0] > 0, 1, 2)", "np.isreal(x[0])"),
]
#: Each has run-time values of types float, int and bool in `u`, `k` and `b`.
USES = [
    *("u < 0.5", "(u < 0.5) + (u < 0.7)", "-(u < 0.5)", "(u < 0.5) & (k > 1)", "(u < 0.5) | x.any()"),
    *("b + b", "b is True", "b - True", "b * 0.5", "not b", "k / 2", "k // 2", "7 % (k + 1)", "1 / (k - k)"),
    *("u / 0", "(-u) ** 0.5", "u**2", "(k + 2) ** 70", "(k + 1) ** -1", "(-1) ** k", "k << 70", "k & 1"),
    *("(k + 2) * 2**62", "k + 2**70", "~k", "abs(-u)", "divmod(k, 2)", "divmod(7.0, u)", "round(u, 2)"),
    *("round(u)", "u * 1j", "u * 1j * x", "repr(u)", "f'{k!r} {u:.3f}'", "type(u), type(k), type(b)"),
    *("np.result_type(u, x), np.result_type(k, np.int8)", "np.isscalar(u)", "u * x[0]", "np.sqrt(u)"),
    *("min(u, 0.5), max(k, 2)", "sum([u, u]), sum([k, b])", "float(k), int(u), bool(k)", "[u, {'k': k}]"),
    *("np.int8([1, 100]) < k + 255", "np.uint8([1, 9]) + (k - 2)", "np.uint8([1, 9]) == k - 255"),
    *("np.array([u, k])", "np.full(2, k)", "np.where(x > 0, u, x)", "np.clip(x, u, 2)", "x[k % 2]"),
]


def assert_same_outcome(function, front_end):
    compiled = nf.jit(function)
    for seed in range(4):
        outcomes = []
        for candidate in (compiled, function):
            np.random.seed(seed)
            x = np.random.default_rng(seed).normal(size=3).astype(np.float32)
            try:
                with force_front_end(front_end):
                    outcomes.append(candidate(x, np.random.default_rng(seed), np.random.RandomState(seed)))
            except ArithmeticError as error:
                outcomes.append(type(error))
        assert compare_values(*outcomes, "result") is None


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("expression", DRAWS + PREDICATES)
def test_result_has_numpys_type_and_promotion(expression, front_end):
    body = [f"result = {expression}", "return result, result * x, result * np.int8(2), result + result"]
    assert_same_outcome(define_function(["x", "rng", "legacy"], ["import numpy as np"], body), front_end)


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("expression", USES)
def test_python_number_keeps_pythons_semantics(expression, front_end):
    body = ["u, k, b = rng.random(), rng.poisson(2), np.allclose(x[0], 0, atol=0.5)", f"return {expression}"]
    assert_same_outcome(define_function(["x", "rng", "legacy"], ["import numpy as np"], body), front_end)


def test_arithmetic_on_draws_needs_one_trace():
    def step(x, rng):
        radius, sign = rng.random() ** (1 / 3), 2 * rng.binomial(1, 0.5) - 1
        return x + sign * radius / (1 + rng.poisson(2)) + (rng.random() < 0.5)

    compiled = nf.jit(step, strict=True)
    with force_front_end(FrontEnd.TRACER):
        for seed in range(8):
            actual, expected = (
                f(np.ones(2, np.float32), np.random.default_rng(seed)) for f in (compiled, step)
            )
            assert compare_values(actual, expected, "result") is None
    assert compiled.experimental_get_tracing_count() == 1


def test_batched_predicates_add_as_python_bools():
    def count_matches(x):
        return np.allclose(x, 1) + np.array_equal(x, x[::-1])

    rows = np.array([[1.0, 1.0], [2.0, 2.0], [1.0, 2.0]])
    np.testing.assert_array_equal(nf.vmap(count_matches)(rows), [2, 1, 0])


@pytest.mark.parametrize("front_end", FrontEnd)
@pytest.mark.parametrize("function", [np.shares_memory, np.may_share_memory])
def test_overlap_of_arguments_is_tested_on_each_call(function, front_end):
    compiled = nf.jit(lambda a, b: function(a, b))
    for start in (4, 4, 4, 1, 0, 4, 2):
        x = np.arange(8.0)
        with force_front_end(front_end):
            assert compiled(x[:3], x[start : start + 3]) is (start < 3)
